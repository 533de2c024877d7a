"""Inverse links in SQL."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special
from sqlglot import exp

from shapegam.errors import InputError
from shapegam.losses import Loss
from shapegam.losses.glm import LOG_RANGE
from shapegam.results.sql import nodes as q
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.functions import power
from shapegam.results.sql.nodes import Node
from shapegam.results.sql.values import Value, constant

_POWERS = {"identity": 1.0, "sqrt": 0.5, "inversepower": -1.0, "inversesquared": -2.0}


def exponential(engine: Engine, x: Node, reach: float = 700.0) -> Node:
    """Within a range, since some engines raise an error at overflow or underflow."""
    return exp.Exp(this=engine.extreme(False, [engine.extreme(True, [x, -reach]), reach]))


def _normal(z: Node) -> Node:
    """The normal distribution function, which few engines have, to 12 digits in either tail.

    The tail is exp(-z^2 / 2) t g(t), where t = 4 / (4 + |z|), and g is smooth on [0, 1].
    """

    def g(u: Any) -> Any:
        t = (u + 1) / 2
        return special.erfcx((4 / t - 4) / np.sqrt(2)) / (2 * t)

    t = q.divide(4, q.add(exp.Abs(this=z), 4))
    series = chebyshev.cheb2poly(chebyshev.chebinterpolate(g, 20)).tolist()
    smooth = q.multiply(q.polynomial(q.subtract(q.multiply(t, 2), 1), series), t)
    tail = q.multiply(smooth, exp.Exp(this=q.divide(q.multiply(z, z), -2)))
    ends = [(q.less(z, -37), 0), (q.greater(z, 37), 1)]
    return q.case([*ends, (q.less(z, 0), tail)], q.subtract(1, tail))


def mean(engine: Engine, loss: Loss, eta: Node) -> Node:
    """The mean response at a linear predictor."""
    refusal = InputError(f"The link {loss.link_name} cannot be written in SQL. Use type='link'.")
    try:
        (parameter,) = loss.state().get("link_arguments") or [_POWERS.get(loss.link_name, 1.0)]
    except InputError:  # the user's own link, whatever its name
        raise refusal from None
    if loss.link_name in (*_POWERS, "power"):
        if parameter == -1:
            return q.divide(1, q.call("NULLIF", eta, 0))
        return (
            eta
            if parameter == 1
            else power(engine, Value(eta), constant(engine, 1 / parameter)).sql
        )

    def e(x: Node) -> Node:
        return exponential(engine, x)

    down = q.negative(eta)
    inverses: dict[str, Callable[[], Node]] = {
        "log": lambda: exponential(engine, eta, LOG_RANGE),
        "logit": lambda: q.divide(1, q.add(1, e(down))),
        "probit": lambda: engine.let(eta, _normal),
        "cauchy": lambda: q.add(0.5, q.divide(exp.Atan(this=eta), np.pi)),
        "cloglog": lambda: q.subtract(1, e(q.negative(e(eta)))),
        "loglog": lambda: e(q.negative(e(down))),
        "logc": lambda: q.subtract(1, e(eta)),
        "negativebinomial": lambda: q.divide(
            1 / parameter, q.call("NULLIF", q.subtract(e(down), 1), 0)
        ),
    }
    if loss.link_name not in inverses:
        raise refusal
    return inverses[loss.link_name]()
