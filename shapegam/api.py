"""The entry points: check the arguments, then call the layers below in order."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from shapegam.design.rebasing import orthonormalise
from shapegam.errors import InputError, check_choice
from shapegam.fitting.estimate import Options
from shapegam.fitting.pipeline import fit_problem
from shapegam.fitting.resampling import held_out_deviances
from shapegam.fitting.smooth_model import with_pattern
from shapegam.fitting.tracing import PENALTIES, PathOptions, Tracer, with_null_loss
from shapegam.formula.folds import read_folds
from shapegam.formula.frame import Frame, build_frame
from shapegam.formula.reading import Reading
from shapegam.formula.table import Table, is_partitioned
from shapegam.losses import resolve_loss
from shapegam.noise.verdict import COV_TYPES
from shapegam.results.cross_validation import CrossValidation
from shapegam.results.fit import Fit, fit_of
from shapegam.results.path import Path
from shapegam.results.screening import Screening
from shapegam.selection.acdc import screen
from shapegam.selection.choose import METHODS
from shapegam.solvers.backends import SOLVERS, backend_for
from shapegam.support.arrays import Array
from shapegam.terms.shapes import MENUS

_GO_BETWEENS = ("shapegam", "sklearn", "joblib")
_TIME_LIMIT, _Q = 60, 0.1


def _caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called in, past scikit-learn's wrappers; formulas may use them."""
    caller = sys._getframe()
    while caller.f_back and caller.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
        caller = caller.f_back
    own = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    return ChainMap(own, caller.f_globals)


def _check_number(name: str, value: Any, optional: bool = False) -> None:
    valid = isinstance(value, Real) and float(value) >= 0 and not (optional and value == np.inf)
    if not (valid or (optional and value is None)):
        or_none = ", or None" if optional else ""
        raise InputError(f"{name}={value!r} must be a number from 0 up{or_none}.")


def _frame(formula: str, data: Any, family: Any, how: dict[str, bool], **rows: Any) -> Frame:
    """`how` holds the options of `build_frame`, and `rows` those of `Reading`."""
    table = Table(data)
    reading = Reading(formula, table, resolve_loss(family), _caller_scope(), **rows)
    return _checked(build_frame(reading, table, **how))


def _checked(frame: Frame) -> Frame:
    if frame.spec.terms and not frame.problem.loss.increasing:
        raise InputError(
            f"The {frame.problem.loss.link_name} link is decreasing, so it would turn every shape "
            "around. Use an increasing link such as the log, as family='gamma' and 'tweedie' do."
        )
    return frame


def fit(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    quantiles: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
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
        A pandas, polars or Arrow table, a dict of columns or a list of records. It is only read.
        A Dask DataFrame is fitted in a few passes over its partitions.
    family
        "gaussian", "binomial", "poisson", "multinomial", "gamma", "tweedie",
        "negative_binomial", "quantile", "cox" for a `Surv(time, event)` response, or a
        statsmodels family with its link.
    quantiles
        For "quantile": a level, by default 0.5, or an increasing list of them, which never cross.
    weights
        Prior weights as in R's glm: a column name or an array. 0 deletes a row.
    freq_weights
        How many identical rows each row stands for: a column name or an array of whole numbers.
        The result is that of the table written out.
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
        The class of a binomial response that is modelled; by default the last. For "cox", the
        code of an event, if it is not 1 (or 2 in R's coding); any other counts as censored.
    cov_type, groups
        The noise that selection, smoothing, intervals and tests allow for. None is the model's
        own variance unless the data clearly contradict it, and then a robust one. "nonrobust" is
        the model's own whatever the data say, and "HC1" always robust. "cluster" lets rows be
        alike within `groups`, a column name or an array.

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
    check_choice("cov_type", cov_type, COV_TYPES)
    _check_number("alpha", alpha, optional=True)
    _check_number("time_limit", time_limit)
    if not isinstance(smooth, bool | np.bool_):
        raise InputError(
            f"smooth={smooth!r} must be True or False. For a fixed amount, write cvx(x, sp=0.01)."
        )
    if (cov_type == "cluster") != (groups is not None):
        raise InputError("cov_type='cluster' and groups= go together: give both, or neither.")
    if quantiles is not None:
        family = resolve_loss(family).with_quantiles(quantiles)
    rows = {"weights": weights, "freq_weights": freq_weights, "missing": missing, "event": event}
    if is_partitioned(data):
        from shapegam.partitions import passes, scan  # imports Dask

        given = formula, scan.heading(data), resolve_loss(family), _caller_scope()
        reading = Reading(*given, groups=groups, **rows)
        scan.check_request(reading, bool(smooth), method, solver)
        scanned = scan.scan(reading, data)
        frame = _checked(scanned.frame)
    else:
        frame = _frame(formula, data, family, {"smooth": bool(smooth)}, groups=groups, **rows)
    if frame.problem.groups is not None and not frame.problem.groups.any():
        raise InputError(
            "groups has one value in all rows; clustered errors need at least two clusters."
        )
    searched, open_terms = any(len(t.menu) > 1 for t in frame.spec.terms), "auto() and mono() terms"
    if method == "backfit" and (frame.most_pairs or any(t.hosts for t in frame.spec.terms)):
        raise InputError("method='backfit' cannot fit surfaces or pairs(). Use method='search'.")
    for name, idle, needs in (
        ("alpha", alpha is not None and not searched, f"{open_terms}; path() penalises others"),
        ("method", method in ("misocp", "lasso") and not searched, open_terms),
        ("time_limit", time_limit != _TIME_LIMIT and method != "misocp", "method='misocp'"),
    ):
        if idle:
            raise InputError(f"{name}= would do nothing here: it is for {needs}.")
    alpha = None if alpha is None else float(alpha)
    options = Options(method, alpha, solver, float(time_limit), cov_type, frame.most_pairs)
    if is_partitioned(data) and not scanned.complete:
        return passes.fit_in_passes(scanned, options)
    estimate = fit_problem(frame.problem, options)
    return fit_of(frame.with_pairs(estimate.pairs), estimate)


def _decreasing(name: str, values: Any) -> Array | None:
    """A sequence of penalties as an array, checked."""
    if values is None:
        return None
    array = np.atleast_1d(values)
    numbers = array.ndim == 1 and array.dtype.kind in "fiu" and len(array)
    if not (numbers and np.isfinite(array).all() and array.min() >= 0):
        raise InputError(f"{name}={values!r:.60} must be a list of numbers from 0 up.")
    if name == "lambdas" and (not array[0] or (np.diff(array) > 0).any()):
        raise InputError(f"lambdas={values!r:.60} must start above 0 and never increase.")
    return array.astype(float)


def _path(frame: Frame, alphas: Any, options: PathOptions) -> Path:
    penalty, standardize, q, lambdas, free_linear, solver = vars(options).values()
    check_choice("penalty", penalty, PENALTIES)
    check_choice("solver", solver, SOLVERS)
    if not (isinstance(q, Real) and 0 < float(q) < 1):
        raise InputError(f"q={q!r} must lie between 0 and 1, such as 0.1.")
    for name, given, needs in (
        ("lambdas", lambdas is not None, "slope"),
        ("q", q != _Q, "slope"),
        ("free_linear", free_linear, "lasso"),
    ):
        if given and penalty != needs:
            raise InputError(f"{name}= is for penalty={needs!r}, not {penalty!r}.")
    if q != _Q and lambdas is not None:
        raise InputError("q= sets the default weights, which lambdas= replaces. Give one of them.")
    if not standardize and penalty == "sup":
        raise InputError("standardize= would do nothing: a sup norm is free of a column's units.")
    lambdas, grid = _decreasing("lambdas", lambdas), _decreasing("alphas", alphas)
    options = PathOptions(penalty, bool(standardize), float(q), lambdas, bool(free_linear), solver)
    frame = replace(frame, problem=with_null_loss(frame.problem))
    tracer = Tracer(frame.problem, options)
    points = tracer.trace(None if grid is None else grid.tolist())
    return Path(frame, options, points, tracer.null.deviance)


def path(
    formula: str,
    data: Any,
    *,
    penalty: str = "slope",
    family: Any = "gaussian",
    weights: Any = None,
    freq_weights: Any = None,
    alphas: Any = None,
    standardize: bool = True,
    q: float = 0.1,
    lambdas: Any = None,
    free_linear: bool = False,
    solver: str = "native",
    missing: str = "drop",
    event: Any = None,
) -> Path:
    """Minimise deviance / (2n) + alpha x penalty along a sequence of alphas.

    Parameters
    ----------
    formula, data, family, weights, freq_weights, solver, missing, event
        As in `fit`. Plain columns, factors and shape terms are penalised together.
    penalty
        "slope" (sorted l1 of the parts' norms), "spam" (their sum), "lasso" (total variation)
        or "sup" (the sum of the sup norms).
    alphas
        By default 100 geometric steps down from the largest useful one, stopping early when
        the deviance stops changing.
    standardize
        Penalise each column in units of its standard deviation.
    q, lambdas
        For "slope": the rate in its default weights, or the weights themselves.
    free_linear
        For "lasso": leave each curve's straight line unpenalised, as published.

    Examples
    --------
    >>> import shapegam as sg
    >>> path = sg.path("bodyfat ~ .", sg.datasets.load("bodyfat"))
    >>> round(float(path.alphas[0]), 3)
    2.549
    """
    rows = {"weights": weights, "freq_weights": freq_weights, "missing": missing, "event": event}
    frame = _frame(formula, data, family, {"penalised": True}, **rows)
    return _path(frame, alphas, PathOptions(penalty, standardize, q, lambdas, free_linear, solver))


def cross_validate(
    formula: str,
    data: Any,
    *,
    penalty: str = "slope",
    folds: Any = 10,
    groups: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    family: Any = "gaussian",
    weights: Any = None,
    freq_weights: Any = None,
    alphas: Any = None,
    standardize: bool = True,
    q: float = 0.1,
    lambdas: Any = None,
    free_linear: bool = False,
    solver: str = "native",
    missing: str = "drop",
    event: Any = None,
) -> CrossValidation:
    """Choose a path's alpha by held-out deviance. Other arguments are those of `path`.

    Parameters
    ----------
    folds
        A count, for shuffled folds that are stratified for classes. Or your own: a label for
        each row, a column's name, (train, test) pairs of positions, or a scikit-learn splitter.
    groups
        A column name or an array. A count of folds keeps each group whole; a splitter gets them.
    seed
        Of the shuffle.
    n_jobs
        The number of joblib workers; folds run on the active joblib backend.
    """
    rows = {"weights": weights, "freq_weights": freq_weights, "missing": missing, "event": event}
    frame = _frame(
        formula, data, family, {"penalised": True}, groups=groups, reserved=(folds,), **rows
    )
    for term in frame.spec.terms:
        if term.extrapolate == "raise":
            raise InputError(
                f"{term.label} has extrapolate='raise', but some fold always holds out its ends."
            )
    pairs = read_folds(folds, frame, data, seed)
    whole = _path(frame, alphas, PathOptions(penalty, standardize, q, lambdas, free_linear, solver))
    problem = whole._frame.problem
    deviances = held_out_deviances(problem, whole._options, whole.alphas, pairs, n_jobs)
    weights = problem.prior_weights
    return CrossValidation(whole, deviances, np.array([weights @ test for _, test in pairs]))


def acdc(
    formula: str,
    data: Any,
    *,
    alpha: float | None = None,
    weights: Any = None,
    solver: str = "native",
    missing: str = "drop",
) -> Screening:
    """Find the variables on which a convex regression function depends, additive or not.

    Parameters
    ----------
    formula
        Such as "y ~ .". Each main effect is a candidate; interactions and C() terms are
        adjusted for.
    alpha
        The weight of the sup-norm penalty. None sets it just above what noise would reach.
    data, weights, solver, missing
        As in `fit`.
    """
    check_choice("solver", solver, SOLVERS)
    _check_number("alpha", alpha, optional=True)
    frame = _frame(formula, data, "gaussian", {"all_open": True}, weights=weights, missing=missing)
    problem, terms = frame.problem, [c for term in frame.problem.terms if (c := term.candidate())]
    if not 0 < len(terms) == len(problem.terms):
        raise InputError("acdc() needs single columns to screen, as in 'y ~ x1 + x2' or 'y ~ .'.")
    for term, written in zip(terms, frame.spec.terms, strict=True):
        if term.ordered and term.menu not in (MENUS["auto"], ("cvx",)):
            raise InputError(
                f"acdc() tries each column as convex and then as concave, so it cannot honour the "
                f"shapes of {written.function}({term.name}). Write {term.name} alone."
            )
    adjusted = orthonormalise(with_pattern(problem, ["zero"] * len(terms))).problem
    backend = None if solver == "native" else backend_for(solver, problem)
    return Screening(frame, screen(adjusted, terms, alpha, backend), solver)
