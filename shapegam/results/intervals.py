"""Intervals for coefficients, predictions, curves and peaks, from the reference posterior.

An interval is the reference model's, widened where needed to hold the fit itself.
"""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from shapegam.curve import Array, Curve, hat_matrix
from shapegam.distributions import predictive_quantile
from shapegam.errors import InputError, check_choice
from shapegam.estimation.inference import sparse_design
from shapegam.formula.column import from_days
from shapegam.formula.spec import Rows
from shapegam.problem import Axis
from shapegam.results.model import Model
from shapegam.results.tables import with_class
from shapegam.shapes import SHAPES
from shapegam.uncertainty import Posterior, Statistics

_DRAWS = 4_000


def critical_value(level: float, df: Any) -> Any:
    """The two-sided quantile of Student's t, or of the normal for infinite df."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return special.stdtrit(df, (1 + level) / 2)


def coefficient_table(model: Model, posterior: Posterior | None, level: float) -> pd.DataFrame:
    """Estimate, standard error, statistic, p-value and interval of each parametric coefficient."""
    estimate = model.beta.ravel()
    names = [
        with_class(model, name, k) for k in range(len(model.beta)) for name in model.spec.names
    ]
    error, centre, df = np.full(len(estimate), np.nan), estimate, np.full(len(estimate), np.inf)
    if posterior is not None and posterior.adjusted:
        unknown = model.aliased.copy()
        unknown[[column for term in model.spec.terms for column in term.columns]] = True
        variance = posterior.beta_variance
        error = np.sqrt(
            np.where(np.tile(unknown, len(model.beta)) | (variance <= 0), np.nan, variance)
        )
        centre, df = posterior.beta.ravel(), posterior.beta_df
    margin, statistic = critical_value(level, df) * error, centre / error
    columns = {
        "estimate": estimate,
        "std_error": error,
        "lower": np.minimum(centre - margin, estimate),
        "upper": np.maximum(centre + margin, estimate),
        "statistic": statistic,
        "p_value": 2 * special.stdtr(df, -np.abs(statistic)),
    }
    return pd.DataFrame(columns, names)


def _spread(design: Any, covariance: Array) -> Array:
    """The standard deviation of each row of a sparse design."""
    step = max(2**22 // max(len(covariance), 1), 1)
    chunks = (design[first : first + step] for first in range(0, design.shape[0], step))
    variance = [
        np.asarray(chunk.multiply(chunk @ covariance).sum(axis=1)).ravel() for chunk in chunks
    ]
    return np.sqrt(np.maximum(np.concatenate([np.zeros(0), *variance]), 0))


def _dropped_axis(model: Model, j: int, rows: Rows) -> Axis | None:
    """A zero term may yet matter a little. Where the rows lack it, it stays at its mean."""
    try:
        axis = rows.axis(model.spec.terms[j])
    except InputError:
        return None
    by = np.nan_to_num(axis.times(1.0 * ~np.isnan(axis.x)))
    return Axis(np.clip(np.nan_to_num(axis.x), *model.curves[j].knots[[0, -1]]), by)


def _reference_rows(
    model: Model, posterior: Posterior, rows: Rows, mix: Array
) -> tuple[Array, Array]:
    """The reference's value and error of sum_k mix[k] * link k."""
    columns = np.zeros((len(model.spec.names), rows.n))
    for block, span in zip(model.spec.blocks, model.spec.spans, strict=True):
        if not model.aliased[span].all():
            columns[span] = rows.block(block)
    beta, live = posterior.beta, set(model.live_terms)
    curves = [(j, curve) for j, curve in enumerate(posterior.curves) if curve is not None]
    placed = [
        (
            model.axis(j, rows) if j in live else _dropped_axis(model, j, rows),
            curve.knots,
            model.spec.terms[j].output,
        )
        for j, curve in curves
    ]
    design = sparse_design(columns, len(beta), placed, mix)
    values = np.concatenate([beta.ravel(), *(curve.values for _, curve in curves)])
    return design @ values + mix.sum(axis=0) * rows.offset(), _spread(design, posterior.covariance)


def prediction_intervals(
    model: Model,
    posterior: Posterior,
    statistics: Statistics,
    rows: Rows,
    index: Any,
    level: float,
    kind: str,
) -> pd.DataFrame:
    """`fit`, `lower` and `upper` on the response scale; for a multinomial, under each class."""
    check_choice("kind", kind, ("confidence", "prediction"))
    if any(len(term.features) > 1 for term in model.spec.terms):
        raise InputError(
            "A model with a joint term has no intervals: it has no "
            "smooth posterior. Use additive terms."
        )
    eta, critical, family = model.link(rows), critical_value(level, posterior.df), model.family
    if model.multinomial:
        if kind == "prediction":
            raise InputError(
                "kind='prediction' has no meaning for classes; predict() gives their probabilities."
            )
        return _class_intervals(model, posterior, rows, index, eta, critical)
    centre, error = _reference_rows(model, posterior, rows, np.ones((1, rows.n)))
    fit, dispersion = family.mean(eta[0]), statistics.dispersion
    if family.name == "poisson":
        dispersion = max(posterior.dispersion, 1.0)
    if kind == "confidence":
        ends = [family.mean(centre + sign * critical * error) for sign in (-1, 1)]
    elif family.quadratic:
        df = max(model.nobs - statistics.total_edf, 1.0)
        margin = np.hypot(critical * error, critical_value(level, df) * np.sqrt(dispersion))
        ends = [centre - margin, centre + margin]
    else:
        known, ends = np.isfinite(centre), [np.full(rows.n, np.nan), np.full(rows.n, np.nan)]
        for end, chance in zip(ends, ((1 - level) / 2, (1 + level) / 2), strict=True):
            end[known] = (
                predictive_quantile(family, centre[known], error[known], dispersion, chance)
                if known.any()
                else 0
            )
    held = [*ends, fit] if kind == "confidence" or family.quadratic else ends
    columns = {"fit": fit, "lower": np.min(held, axis=0), "upper": np.max(held, axis=0)}
    return pd.DataFrame(
        {name: from_days(each, model.spec.response.kind) for name, each in columns.items()}, index
    )


def _class_intervals(
    model: Model, posterior: Posterior, rows: Rows, index: Any, eta: Array, critical: float
) -> pd.DataFrame:
    """By the delta method on each class's log odds against all the others."""
    chances, parts = model.probabilities(eta), {}
    for c, name in enumerate(model.spec.classes):
        others = np.where(np.arange(len(chances))[:, None] == c, 0.0, chances + 1e-300)
        mix = np.eye(len(chances))[c, :-1, None] - (others / others.sum(axis=0))[:-1]
        centre, error = _reference_rows(model, posterior, rows, mix)
        shift = centre - (mix * eta).sum(axis=0)
        odds = np.log(chances[c] + 1e-300) - np.log(others.sum(axis=0))
        low, high = np.minimum(shift - critical * error, 0), np.maximum(shift + critical * error, 0)
        parts[name] = pd.DataFrame(
            {
                "fit": chances[c],
                "lower": special.expit(odds + low),
                "upper": special.expit(odds + high),
            },
            index,
        )
    return pd.concat(parts, axis=1)


def _noise(covariance: Array) -> Array:
    """Seeded draws, one a column."""
    if np.isnan(covariance).any():
        raise InputError("The fit leaves no residual degrees of freedom, so its noise is unknown.")
    spectrum, axes = np.linalg.eigh(covariance)
    return (
        axes
        * np.sqrt(np.maximum(spectrum, 0))
        @ np.random.default_rng(0).standard_normal((len(spectrum), _DRAWS))
    )


def band(
    design: Array, values: Array, covariance: Array, df: float, level: float, simultaneous: bool
) -> tuple[Array, Array]:
    """The band of `design @ values`: at each row, or holding at all rows at once."""
    error = np.sqrt(np.maximum(np.sum((design @ covariance) * design, axis=1), 0))
    critical = critical_value(level, df)
    if simultaneous:
        floored = (
            np.maximum(error, 1e-6 * np.sqrt(np.abs(covariance).max()) * np.abs(design).max())
            + 1e-100
        )
        worst = (np.abs(design @ _noise(covariance)) / floored[:, None]).max(axis=0)
        critical *= float(np.quantile(worst, level)) / critical_value(level, np.inf)
    return design @ values - critical * error, design @ values + critical * error


def curve_design(curve: Curve, x: Array, slopes: bool = False) -> Array:
    """The matrix from a curve's values at its knots to its values, or its slopes, at x."""
    if not slopes:
        return hat_matrix(x, curve.knots).toarray()
    rises = np.diff(np.eye(len(curve.knots)), axis=0) / np.diff(curve.knots)[:, None]
    return rises[np.searchsorted(curve.knots[1:-1], x, side="right")]


def peak(model: Model, posterior: Posterior, j: int, level: float) -> pd.Series:
    """Where a concave curve is highest or a convex one lowest, from posterior draws."""
    term, curve, reference = model.spec.terms[j], model.curves[j], posterior.curves[j]
    sign = -SHAPES[model.labels[j]].bend
    if abs(sign) != 1 or reference is None:
        raise InputError(
            f"{term.label} is {model.labels[j]}; peak() needs a convex "
            "or concave curve of one variable."
        )
    critical_value(level, posterior.df)
    slots, knots = posterior.slots[j], reference.knots
    draws = reference.values[:, None] + _noise(posterior.covariance[slots, slots])
    low, high = np.quantile(
        (sign * draws).argmax(axis=0), [(1 - level) / 2, (1 + level) / 2], method="nearest"
    )
    # A draw peaks at a knot, so the truth may lie up to halfway to the next.
    middles = np.r_[knots[0], (knots[1:] + knots[:-1]) / 2, knots[-1]]
    best = int(np.argmax(sign * curve.values))
    x = curve.knots[best]
    places = model.shown(term, np.array([x, min(middles[low], x), max(middles[high + 1], x)]))
    return pd.Series(
        {**dict(zip(("x", "lower", "upper"), places, strict=True)), "value": curve.values[best]},
        name=term.label,
    )
