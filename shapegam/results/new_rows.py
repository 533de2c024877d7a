"""Prediction intervals: where the responses of new rows will fall."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from shapegam.errors import InputError
from shapegam.formula.frame import Frame
from shapegam.formula.response import read_trials, read_weights
from shapegam.formula.rows import Rows
from shapegam.formula.table import Table
from shapegam.inference.spread import Scatter
from shapegam.inference.uncertainty import Statistics
from shapegam.results.model import Model
from shapegam.results.source import Source, critical_value
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.support.runtime import computing

_MOST_LEVELS = 50  # that stand for all of a factor's


def check_trials(model: Model, kind: str, trials: Any) -> None:
    """Refuse `trials` where it has no meaning, and a prediction interval for classes."""
    if trials is not None and (model.spec.outputs or not model.loss.categorical):
        raise InputError(f"trials= is for family='binomial', not {model.loss.name!r}.")
    if trials is not None and kind != "prediction":
        why = "The interval of a probability does not depend on the trials to come"
        raise InputError(f"trials= needs kind='prediction'. {why}.")
    if model.loss.timed and kind == "prediction":
        raise InputError("kind='prediction' has no meaning for a hazard ratio; use survival().")
    if model.loss.quantiles and kind == "prediction":
        advice = "For 90% of new rows, fit quantiles=[0.05, 0.95] and use predict()"
        raise InputError(f"kind='prediction' needs a whole distribution, not quantiles. {advice}.")
    if model.spec.outputs and kind == "prediction":
        raise InputError("kind='prediction' has no meaning for classes; use predict().")


def named_weights(model: Model, table: Table) -> Array:
    """The trials times the weights in the columns that the fit used, if the table has them."""
    spec = model.spec
    weights = read_weights(spec.weights if spec.weights in table.names else None, table)
    if spec.trials is not None and all(name in table.names for name in spec.trials.columns):
        weights = weights * read_trials(spec.trials, table, model.loss, None)
    return weights


def row_weights(
    model: Model, scatter: Scatter | None, newdata: Any, frame: Frame | None, trials: Any
) -> Array:
    """The new rows' weights, which for a binomial are their trials.

    They are `trials`, or else those of the training `frame` if it stands for `newdata`, or else
    the columns that the fit took them from, or else 1. A file without a `Scatter` skips to 1.
    """
    table = Table(newdata if frame is None else pd.DataFrame(index=frame.index), "newdata")
    spec, weights = model.spec, np.ones(table.n)
    if frame is not None and isinstance(trials, str):
        if trials != spec.weights:
            raise InputError(f"trials={trials!r} names a column, so pass its table as newdata.")
        trials = frame.problem.prior_weights.round(9)
    if trials is not None:
        return _stated_trials(trials, table)
    if scatter is None or not (scatter.weighted or spec.trials):
        return weights
    weights = named_weights(model, table) if frame is None else frame.problem.prior_weights
    return np.ceil(weights - 1e-9) if model.loss.categorical else weights


def _stated_trials(trials: Any, table: Table) -> Array:
    column = table.vector(
        np.full(table.n, trials) if isinstance(trials, Real) else trials, "trials"
    )
    name = f"trials={trials!r}" if isinstance(trials, str) else "trials"
    if column.kind != "number":
        raise InputError(f"{name} must hold numbers: how many trials each row has.")
    values = column.values
    bad = ((values < 0) | np.isinf(values) | (values != np.rint(values))) & ~np.isnan(values)
    if bad.any():
        found = f"{name} is {values[bad][0]:.12g} in row {table.label(bad.argmax())!r}"
        raise InputError(f"{found}; trials must be whole counts.")
    return values


def _between_levels(source: Source, rows: Rows) -> Array:
    """How far an unseen level may lie from the average one, as one more like those seen.

    It is in the posterior's units: t on the levels' own df gives the interval's margin.
    """
    model, variance = source.model, np.zeros(rows.n)
    for f in rows.unseen_features():
        shares, codes = np.array(model.spec.features[f].shares), rows.raw(f)
        count, some = len(shares), evenly_ranked(np.arange(len(shares)), _MOST_LEVELS)
        each = (rows.with_features({f: np.where(codes == count, level, codes)}) for level in some)
        squares = np.mean([(model.link(own) - model.link(rows))[0] ** 2 for own in each], axis=0)
        own, usual = critical_value(source.level, [max(count - 1, 1), source.posterior.df])
        variance += squares * (count + 1) / max(count - 1, 1) * (own / usual) ** 2
    return np.sqrt(variance)


@computing
def interval(
    source: Source, statistics: Statistics, scatter: Scatter | None, rows: Rows, weights: Array
) -> Array:
    """The fit and both ends (3, 1, n); NaN if a row lacks a predictor or has no weight."""
    rows = rows.in_new_groups()  # a response belongs to some group, named or not
    model, links, level, df = source.model, source.links(rows), source.level, source.posterior.df
    loss, chances, (low, high) = model.loss, ((1 - level) / 2, (1 + level) / 2), source.ends(links)
    # The linear predictor is taken as normal, with the posterior's own interval at this level.
    centre, error = (low + high)[0] / 2, (high - low)[0] / (2 * critical_value(level, df))
    error = np.hypot(error, _between_levels(source, rows))
    result, known = np.full((3, 1, rows.n), np.nan), np.isfinite(centre + error) & (weights > 0)
    result[0] = loss.mean(links.estimate)
    if not known.any():
        return result
    eta, centre, error, weights = (v[known] for v in (links.estimate[0], centre, error, weights))
    scale = loss.predictive_scale(statistics.dispersion, source.posterior.dispersion)
    if scatter and scatter.residuals:
        found = [scatter.residuals.quantile(loss, centre, error, df, weights, c) for c in chances]
    elif loss.quadratic:
        residual_df = max(model.nobs - statistics.total_edf, 1.0)
        critical, own = special.stdtrit([df, residual_df], chances[1])
        margin = np.hypot(critical * error, own * np.sqrt(scale / weights))
        found = [np.minimum(centre - margin, eta), np.maximum(centre + margin, eta)]
    else:
        given = centre, error, weights, scale, scatter.correlation if scatter else 0.0
        found = [loss.predictive_quantile(*given, chance) for chance in chances]
    result[1:, 0, known] = np.sort(found, axis=0)
    return result
