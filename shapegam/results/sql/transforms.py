"""The transforms that learn from the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from shapegam.formula.vocabulary import TRANSFORMS
from shapegam.results.sql import nodes as q
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.functions import FUNCTIONS
from shapegam.results.sql.nodes import Node, Untranslatable
from shapegam.results.sql.pieces import Pieces, interpolated
from shapegam.results.sql.values import Value, constant

_NAMES = {function.__patsy_stateful_transform__: name for name, function in TRANSFORMS.items()}


def name_of(learnt: Any) -> str:
    """What formulas call a transform."""
    return _NAMES.get(type(learnt), type(learnt).__name__)


def transformed(
    engine: Engine, learnt: Any, x: Value, arguments: list[Any], options: dict[str, Any]
) -> Value | Pieces:
    """A transform's value, or its columns."""

    def columns(points: Any) -> Any:
        return np.asarray(learnt.transform(points, *arguments, **options))

    name = name_of(learnt)
    if x.kind not in ("number", "boolean"):
        raise Untranslatable(f"it is translated for numbers, and is given {x.kind}")
    if name == "center":
        return Value(q.subtract(x.sql, engine.exact(-columns(np.zeros(1)).item())))
    if name in ("scale", "standardize"):
        return Value(_standardized(engine, learnt, x.sql, *arguments, **options))
    if name == "poly":
        return _polynomials(learnt, x.sql, *arguments, **options)
    if name in ("ns", "cr"):
        knots = learnt.knots if name == "ns" else learnt._all_knots
        return interpolated(x.sql, columns, knots, 3, tails=True)
    if name not in ("bs", "cc"):
        raise Untranslatable("it has no translation")
    low, high = np.sort(learnt._all_knots)[[0, -1]]
    if name == "cc":
        turn = FUNCTIONS["mod"](engine, Value(q.shifted(x.sql, low)), constant(engine, high - low))
        return interpolated(q.shifted(turn.sql, -low), columns, learnt._all_knots, 3, tails=False)
    outside = q.either(q.less(x.sql, engine.exact(low)), q.greater(x.sql, engine.exact(high)))
    pieces = interpolated(x.sql, columns, learnt._all_knots, learnt._degree, tails=False)
    return replace(pieces, outside=outside)


def _standardized(
    engine: Engine, learnt: Any, x: Node, center: bool = True, rescale: bool = True, ddof: int = 0
) -> Node:
    x = q.subtract(x, engine.exact(learnt.current_mean.item())) if center else x
    spread = np.sqrt(learnt.current_M2 / (learnt.current_n - ddof)).item()
    return q.divide(x, engine.exact(spread)) if rescale else x


def _polynomials(learnt: Any, x: Node, degree: int = 1, raw: bool = False) -> Pieces:
    """The recurrence of `poly`, run on coefficients. About the mean, few digits cancel."""
    origin, table = learnt.centres[0], np.eye(int(degree) + 1)[:, 1:]
    before, current = Polynomial([0.0]), Polynomial([1 / learnt.norms[0]])
    for k, centre in enumerate([] if raw else learnt.centres):
        following = Polynomial([origin - centre, 1]) * current - learnt.norms[k] * before
        before, current = current, following / learnt.norms[k + 1]
        table[: k + 2, k] = current.coef
    return Pieces(x, np.zeros(0), np.array([origin]), table[None])
