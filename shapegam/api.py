"""The entry points: check the arguments, then call the layers below in order."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from shapegam.errors import InputError, check_choice
from shapegam.estimation.backends import SOLVERS
from shapegam.families import resolve_family
from shapegam.formula.frame import Frame, build_frame
from shapegam.pipeline import Options, fit_problem
from shapegam.results.fit import Fit, fit_of
from shapegam.selection.choose import METHODS


def _caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the entry point; formulas may use them."""
    caller = sys._getframe(2)
    return ChainMap(dict(caller.f_locals) if caller.f_locals is not caller.f_globals else {}, caller.f_globals)


def _check_number(name: str, value: Any, optional: bool = False) -> None:
    if not ((optional and value is None) or (isinstance(value, Real) and float(value) >= 0)) or (optional and value == np.inf):
        raise InputError(f"{name}={value!r} must be a number from 0 up{', or None' * optional}.")


def _frame(formula: str, data: Any, family: Any, scope: Mapping[str, Any], **options: Any) -> Frame:
    frame = build_frame(formula, data, resolve_family(family), scope, **options)
    family = frame.problem.family
    if frame.spec.terms and not family.canonical and family.glm.link.deriv(np.array([0.5]))[0] < 0:
        raise InputError(
            f"The {family.link_name} link is decreasing, so it would turn every shape around. Use an "
            "increasing link such as the log, which family='gamma' and 'tweedie' have."
        )
    return frame


def fit(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    weights: Any = None,
    method: str = "search",
    alpha: float | None = None,
    smooth: bool = True,
    solver: str = "native",
    time_limit: float = 60,
    missing: str = "drop",
    event: Any = None,
    cov_type: str | None = None,
    groups: Any = None,
) -> Fit:
    """Fit an additive model whose curves have the shapes asked for, or the shapes it discovers.

    Parameters
    ----------
    formula
        Such as "y ~ cvx(x1) + inc(x2) + auto(x3) + group".
    data
        A pandas or polars DataFrame, or a dict of columns. It is never modified.
    family
        "gaussian", "binomial", "poisson", "multinomial", "gamma", "tweedie",
        "negative_binomial", or a statsmodels family with its link.
    weights
        Prior weights as in R's glm: a column name or an array. 0 deletes a row.
    method
        How the shapes of auto and mono terms are chosen: "search", "misocp", "backfit" or
        "lasso". "backfit" also fits the curves by backfitting.
    alpha
        That method's penalty in deviance / (2n) + alpha x penalty. None chooses it from the data.
    smooth
        True gives each curve a roughness penalty chosen from the data. False is the exact
        least-squares or maximum-likelihood fit over all functions of the shape.
    solver
        "native", or through cvxpy "mosek", "clarabel" or "scip".
    time_limit
        Seconds after which "misocp" returns its best pattern, with the gap.
    missing
        "drop" incomplete rows, "raise", or "level": a missing predictor gets a coefficient.
    event
        The class of a binomial response that is modelled; by default the last.
    cov_type, groups
        "HC1" for robust errors, or "cluster" with `groups`, a column name or an array.

    Examples
    --------
    >>> import shapegam as sg
    >>> pima = sg.datasets.load("pima")
    >>> model = sg.fit("test ~ inc(glucose) + auto(age)", pima, family="binomial")
    >>> model.pattern["age"]
    'ccv'
    """
    check_choice("method", method, METHODS)
    check_choice("solver", solver, SOLVERS)
    check_choice("cov_type", cov_type, (None, "HC1", "cluster"))
    _check_number("alpha", alpha, optional=True)
    _check_number("time_limit", time_limit)
    if not isinstance(smooth, bool | np.bool_):
        raise InputError(f"smooth={smooth!r} must be True or False. For a fixed amount, write cvx(x, sp=0.01).")
    if (cov_type == "cluster") != (groups is not None):
        raise InputError("cov_type='cluster' and groups= go together: give both, or neither.")
    frame = _frame(formula, data, family, _caller_scope(), weights=weights, missing=missing, event=event, groups=groups, smooth=bool(smooth))
    if frame.problem.groups is not None and not frame.problem.groups.any():
        raise InputError("groups has one value in all rows; clustered errors need at least two clusters.")
    options = Options(method, None if alpha is None else float(alpha), solver, float(time_limit), cov_type)
    return fit_of(frame, fit_problem(frame.problem, options), options)
