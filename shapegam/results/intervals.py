"""Intervals for coefficients, predictions, curves and peaks, from the reference posterior.

An interval is the reference model's, widened where needed to hold the fit itself.
"""

from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from shapegam.design.predictor import parametric_matrix
from shapegam.errors import InputError, check_choice
from shapegam.formula.column import from_days
from shapegam.formula.rows import Rows
from shapegam.inference.posterior import Posterior
from shapegam.inference.uncertainty import Statistics
from shapegam.results.model import Model
from shapegam.support.arrays import Array, Sparse
from shapegam.terms.effect import Effect
from shapegam.terms.shapes import SHAPES

_DRAWS = 4_000


def critical_value(level: float, df: Any) -> Any:
    """The two-sided quantile of Student's t, or of the normal for infinite df."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return special.stdtrit(df, (1 + level) / 2)


def coefficient_table(model: Model, posterior: Posterior | None, level: float) -> pd.DataFrame:
    """Estimate, standard error, statistic, p-value and interval of each parametric coefficient."""
    estimate = model.beta.ravel()
    names = [model.spec.with_output(n, k) for k in range(len(model.beta)) for n in model.spec.names]
    error, centre, df = np.full(len(estimate), np.nan), estimate, np.full(len(estimate), np.inf)
    if posterior is not None and posterior.adjusted:
        unknown = model.aliased.copy()
        unknown[[column for term in model.spec.terms for column in term.columns]] = True
        unknown = np.tile(unknown, len(model.beta)) | (posterior.beta_variance <= 0)
        error = np.sqrt(np.where(unknown, np.nan, posterior.beta_variance))
        centre, df = posterior.beta.ravel(), posterior.beta_df
    margin, statistic = critical_value(level, df) * error, centre / error
    low, high = np.minimum(centre - margin, estimate), np.maximum(centre + margin, estimate)
    columns = {"estimate": estimate, "std_error": error, "lower": low, "upper": high}
    columns |= {"statistic": statistic, "p_value": 2 * special.stdtr(df, -np.abs(statistic))}
    return pd.DataFrame(columns, names)


def _term_design(model: Model, j: int, reference: Effect, rows: Rows, mix: Array) -> Sparse:
    """A zero term may yet matter a little. Where the rows lack it, it stays at its mean."""
    if model.pattern[j] != "zero":
        term = model.term(j, rows)
        x, by = term.argument(model.effects[j]), term.axis.times(mix[term.output])
        return reference.design(x, by)
    try:
        term = rows.term(model.spec.terms[j])
    except InputError:
        return sparse.csr_array((rows.n, len(reference.values)))
    x = np.clip(np.nan_to_num(term.axis.x), *model.effects[j].knots[[0, -1]])
    by = np.nan_to_num(term.axis.times(1.0 * ~np.isnan(term.axis.x)))
    return reference.design(x, by * mix[term.output])


def _reference_rows(
    model: Model, posterior: Posterior, rows: Rows, mix: Array
) -> tuple[Array, Array]:
    """The reference's value and error of sum_k mix[k] * link k."""
    spec, effects = model.spec, {j: effect for j, effect in enumerate(posterior.effects) if effect}
    needed = [not model.aliased[span].all() for span in spec.spans]
    columns = parametric_matrix(*rows.parametric(list(compress(spec.blocks, needed))))
    places = np.flatnonzero(np.repeat(needed, [len(block.names) for block in spec.blocks]))
    entries = columns.data, places[columns.indices], columns.indptr
    columns = sparse.csr_array(entries, (rows.n, len(spec.names)))
    parts = [sparse.diags_array(own) @ columns for own in mix]
    parts += [_term_design(model, j, effect, rows, mix) for j, effect in effects.items()]
    design = sparse.hstack(parts, format="csr")
    values = np.concatenate([posterior.beta.ravel(), *(e.values for e in effects.values())])
    return design @ values + mix.sum(axis=0) * rows.offset(), posterior.errors(design)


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
    for j in model.live:
        if posterior.effects[j] is None:
            why = f"the joint term {model.spec.terms[j].label} has no smooth posterior"
            raise InputError(f"The model has no intervals: {why}. Use additive terms.")
    eta, critical, loss = model.link(rows), critical_value(level, posterior.df), model.loss
    if model.spec.outputs:
        if kind == "prediction":
            raise InputError("kind='prediction' has no meaning for classes; use predict().")
        return _class_intervals(model, posterior, rows, index, eta, critical)
    centre, error = _reference_rows(model, posterior, rows, np.ones((1, rows.n)))
    fit = loss.mean(eta[0])
    scale = loss.predictive_scale(statistics.dispersion, posterior.dispersion)
    if kind == "confidence":
        ends = [fit, *(loss.mean(centre + sign * critical * error) for sign in (-1, 1))]
    elif loss.quadratic:
        df = max(model.nobs - statistics.total_edf, 1.0)
        margin = np.hypot(critical * error, critical_value(level, df) * np.sqrt(scale))
        ends = [fit, centre - margin, centre + margin]
    else:
        known, ends = np.isfinite(centre), [np.full(rows.n, np.nan), np.full(rows.n, np.nan)]
        for end, chance in zip(ends, ((1 - level) / 2, (1 + level) / 2), strict=True):
            if known.any():
                end[known] = loss.predictive_quantile(centre[known], error[known], scale, chance)
    columns = {"fit": fit, "lower": np.min(ends, axis=0), "upper": np.max(ends, axis=0)}
    unit = model.spec.response.kind
    return pd.DataFrame({name: from_days(each, unit) for name, each in columns.items()}, index)


def _class_intervals(
    model: Model, posterior: Posterior, rows: Rows, index: Any, eta: Array, critical: float
) -> pd.DataFrame:
    """By the delta method on each class's log odds against all the others."""
    chances, parts = model.loss.probabilities(eta), {}
    for c, name in enumerate(model.spec.classes):
        others = np.where(np.arange(len(chances))[:, None] == c, 0.0, chances + 1e-300)
        mix = np.eye(len(chances))[c, :-1, None] - (others / others.sum(axis=0))[:-1]
        centre, error = _reference_rows(model, posterior, rows, mix)
        shift = centre - (mix * eta).sum(axis=0)
        odds = np.log(chances[c] + 1e-300) - np.log(others.sum(axis=0))
        low, high = np.minimum(shift - critical * error, 0), np.maximum(shift + critical * error, 0)
        ends = {"lower": special.expit(odds + low), "upper": special.expit(odds + high)}
        parts[name] = pd.DataFrame({"fit": chances[c], **ends}, index)
    return pd.concat(parts, axis=1)


def _noise(covariance: Array) -> Array:
    """Seeded draws, one a column."""
    if np.isnan(covariance).any():
        raise InputError("The fit leaves no residual degrees of freedom, so its noise is unknown.")
    spectrum, axes = np.linalg.eigh(covariance)
    normals = np.random.default_rng(0).standard_normal((len(spectrum), _DRAWS))
    return axes * np.sqrt(np.maximum(spectrum, 0)) @ normals


def band(
    design: Array, values: Array, covariance: Array, df: float, level: float, simultaneous: bool
) -> tuple[Array, Array]:
    """The band of `design @ values`: at each row, or holding at all rows at once."""
    error = np.sqrt(np.maximum(np.sum((design @ covariance) * design, axis=1), 0))
    critical = critical_value(level, df)
    if simultaneous:
        floor = 1e-6 * np.sqrt(np.abs(covariance).max()) * np.abs(design).max()
        floored = np.maximum(error, floor) + 1e-100
        worst = (np.abs(design @ _noise(covariance)) / floored[:, None]).max(axis=0)
        critical *= float(np.quantile(worst, level)) / critical_value(level, np.inf)
    return design @ values - critical * error, design @ values + critical * error


def peak(model: Model, posterior: Posterior, j: int, level: float) -> pd.Series:
    """Where a concave curve is highest or a convex one lowest, from posterior draws."""
    term, curve, reference = model.spec.terms[j], model.effects[j], posterior.effects[j]
    sign = -SHAPES[model.pattern[j]].bend
    if abs(sign) != 1 or reference is None:
        needs = "peak() needs a convex or concave curve of one variable"
        raise InputError(f"{term.label} is {model.pattern[j]}; {needs}.")
    critical_value(level, posterior.df)
    slots, knots = posterior.slots[j], reference.knots
    draws = reference.values[:, None] + _noise(posterior.block(slots))
    peaks, ends = (sign * draws).argmax(axis=0), [(1 - level) / 2, (1 + level) / 2]
    low, high = np.quantile(peaks, ends, method="nearest")
    # A draw peaks at a knot, so the truth may lie up to halfway to the next.
    middles = np.r_[knots[0], (knots[1:] + knots[:-1]) / 2, knots[-1]]
    best = int(np.argmax(sign * curve.values))
    x = curve.knots[best]
    places = model.shown(term, np.array([x, min(middles[low], x), max(middles[high + 1], x)]))
    names = ["x", "lower", "upper", "value"]
    return pd.Series([*places, curve.values[best]], names, name=term.label)
