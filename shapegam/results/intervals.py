"""Intervals for coefficients, predictions and peaks, and draws of predictions."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from shapegam.errors import InputError, check_choice
from shapegam.formula.column import from_days
from shapegam.formula.rows import Rows
from shapegam.inference.posterior import Posterior
from shapegam.losses import Loss
from shapegam.results.model import Model
from shapegam.results.source import Source, Sources, critical_value, holding
from shapegam.support.arrays import Array
from shapegam.terms.shapes import SHAPES


def _coefficient_names(model: Model) -> list[str]:
    return [model.spec.with_output(n, k) for k in range(len(model.beta)) for n in model.spec.names]


def coefficient_errors(model: Model, posterior: Posterior | None) -> Array:
    """The posterior's root mean square about each of the fit's own coefficients.

    Where a search dropped terms, the fit differs from the reference, and that counts as error.
    """
    if posterior is None or not posterior.adjusted:
        return np.full(model.beta.size, np.nan)
    unknown = np.tile(model.aliased, len(model.beta)) | (posterior.beta_variance <= 0)
    squares = posterior.beta_variance + (model.beta - posterior.beta).ravel() ** 2
    return np.sqrt(np.where(unknown, np.nan, squares))


def coefficient_table(model: Model, posterior: Posterior | None, level: float) -> pd.DataFrame:
    """Estimate, standard error, statistic, p-value and interval of each parametric coefficient."""
    estimate, error = model.beta.ravel(), coefficient_errors(model, posterior)
    df = np.inf if posterior is None else posterior.beta_df
    margin, statistic = critical_value(level, df) * error, estimate / error
    columns = {"estimate": estimate, "std_error": error}
    columns |= {"lower": estimate - margin, "upper": estimate + margin, "statistic": statistic}
    table = pd.DataFrame(columns, _coefficient_names(model))
    table["p_value"] = 2 * special.stdtr(df, -np.abs(statistic))
    # The search has used the evidence for a factor that it kept.
    kept = np.zeros(model.beta.shape, bool)
    kept[:, [column for term in model.spec.terms for column in term.columns]] = True
    table.loc[kept.ravel(), "p_value"] = np.nan
    return table


def coefficient_covariance(model: Model, posterior: Posterior) -> pd.DataFrame:
    """The matrix whose diagonal gives `coefficient_errors`."""
    apart, names = (model.beta - posterior.beta).ravel(), _coefficient_names(model)
    covariance = posterior.beta_covariance() + np.outer(apart, apart)
    unknown = np.isnan(coefficient_errors(model, posterior))
    covariance[unknown] = covariance[:, unknown] = np.nan
    return pd.DataFrame(covariance, names, names)


def _log_odds(loss: Loss, eta: Array) -> Array:
    """Of each class against all the others."""
    chances = loss.probabilities(eta) + 1e-300
    return np.log(chances) - np.log((1 - np.eye(len(chances))) @ chances)


def mean_interval(source: Source, links: Any, simultaneous: bool = False) -> Array:
    """The estimate and both ends (3, C, m) of the mean response, or of each class's chance."""
    loss, interval = source.model.loss, source.simultaneous if simultaneous else source.interval
    classes = bool(source.model.spec.outputs) and loss.categorical
    if classes and source.draws and not simultaneous:
        fit = loss.probabilities(links.estimate)  # quantiles need no logarithms
        return holding(fit, *source.quantiles(links, loss.probabilities))
    if classes:
        return special.expit(interval(links, partial(_log_odds, loss)))
    fit, *ends = map(loss.mean, interval(links))
    return np.array([fit, np.min(ends, axis=0), np.max(ends, axis=0)])


def by_output(model: Model, values: Array, names: Any, index: Any) -> pd.DataFrame:
    """Values (names, C, m) as a table; for a multinomial, with the names under each class."""
    tables = [pd.DataFrame(own.T, index, list(names)) for own in values.swapaxes(0, 1)]
    if not model.spec.outputs:
        return tables[0]
    return pd.concat(dict(zip(model.spec.classes, tables, strict=False)), axis=1)


def prediction_draws(sources: Sources, rows: Rows, count: int, kind: str, seed: int) -> Array:
    """(count, rows), and for a multinomial a last axis over the classes."""
    check_choice("type", kind, ("response", "link"))
    for name, value, least in (("n", count, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name}={value!r} must be a whole number from {least} up.")
    sources.check(range(len(sources.shapes)))
    model, draws = sources.model, sources.draw(count, seed)
    source = Source(model, sources.posterior, 0.95, draws)
    values = source.values(source.links(rows), None if kind == "link" else model.loss.responses)
    if order := model.loss.order:
        values = order.applied(values, lambda terms: source.values(source.part(rows, (), terms)))
    values = values.T if model.spec.outputs else values[0].T
    return values if kind == "link" else from_days(values, model.spec.response.kind)


def peak(sources: Sources, j: int, level: float) -> pd.Series:
    """Where a concave curve is highest or a convex one lowest, from posterior draws."""
    model, reference = sources.model, sources.posterior.effects[j]
    term, curve, sign = model.spec.terms[j], model.effects[j], -SHAPES[model.pattern[j]].bend
    if abs(sign) != 1 or reference is None or reference.places is None:
        needs = "peak() needs a convex or concave curve of one variable"
        raise InputError(f"{term.label} is {model.pattern[j]}; {needs}.")
    draws = sources.source(level, [j], drawn=True).draws
    assert draws is not None
    knots, values = draws.of_effect(j)
    inside = (knots >= reference.knots[0]) & (knots <= reference.knots[-1])
    knots, heights = knots[inside], sign * values[inside]
    # A draw that is level on top peaks all along there.
    tops = heights >= heights.max(axis=0) - 1e-9 * np.ptp(heights, axis=0)
    low = np.quantile(tops.argmax(axis=0), (1 - level) / 2, method="nearest")
    high = len(knots) - np.quantile(tops[::-1].argmax(axis=0), (1 - level) / 2, method="nearest")
    # A draw peaks at a knot, so the truth may lie up to halfway to the next.
    middles = np.r_[knots[0], (knots[1:] + knots[:-1]) / 2, knots[-1]]
    best = int(np.argmax(sign * curve.values))
    x = curve.knots[best]
    places = model.shown(term, np.array([x, min(middles[low], x), max(middles[high], x)]))
    names = ["x", "lower", "upper", "value"]
    return pd.Series([*places, curve.values[best]], names, name=term.label)
