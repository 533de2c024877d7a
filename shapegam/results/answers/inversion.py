"""Where a monotone prediction reaches a value.

The interval is where the band of `predict_interval` holds that value. For a straight line that is
Fieller's, and for a monotone curve it spans the central draws' own crossings.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError
from shapegam.formula.rows import Rows
from shapegam.formula.table import Table
from shapegam.results import columns
from shapegam.results.intervals import mean_interval
from shapegam.results.source import Sources
from shapegam.support.arrays import Array

_GRID, _REFINEMENTS = 129, 3


def _crossing(excess: Callable[[Array], Array], x: Array, values: Array) -> float:
    """The first of the places x where `excess`, which has these values, reaches 0; NaN if none."""
    for refinement in range(_REFINEMENTS + 1):
        if not (values >= 0).any():
            return float(x[-1]) if refinement else np.nan
        if not (first := int(np.argmax(values >= 0))):
            return float(x[0])
        ends, heights = x[first - 1 : first + 1], values[first - 1 : first + 1]
        if refinement < _REFINEMENTS:
            values = excess(x := np.linspace(ends[0], ends[1], _GRID))
    return float(np.interp(0, heights, ends))


def invert(sources: Sources, name: str, value: float, others: Table, level: float) -> Any:
    """`_inverted`, with a column for each of a list of quantiles."""
    each = partial(_inverted, sources, name, value, others, level)
    outputs = sources.model.loss.outputs
    return pd.DataFrame({own: each(k) for k, own in enumerate(outputs)}) if outputs else each(0)


def _inverted(
    sources: Sources, name: str, value: float, others: Table, level: float, k: int
) -> pd.Series:
    """`x`, `lower` and `upper`, within the training range; an end beyond it is infinite."""
    model, spec = sources.model, sources.model.spec
    axis, (low, high) = columns.as_feature(spec, name), columns.extent(model, name)
    if (spec.outputs and model.loss.categorical) or not isinstance(value, Real):
        raise InputError("invert() needs one prediction a row, and a number as its value.")
    if others.n != 1:
        raise InputError(f"at= has {others.n} rows; give one value for each other predictor.")
    source, features = sources.source(level), columns.holders(spec, name)

    def band(x: Array) -> Array:
        rows = Rows(spec, len(x), others.at(np.zeros(len(x), np.intp)), {})
        return mean_interval(source, source.links(columns.moved(rows, name, x, features)))[:, k]

    needed: list[Any] = [set(spec.blocks[b].features) - spec.groupers for b in model.live_blocks]
    needed += [spec.offsets, *((*spec.terms[j].features, spec.terms[j].by) for j in model.live)]
    wanted = (spec.features[f].expression.columns for own in needed for f in own if f is not None)
    if absent := sorted({c for own in wanted for c in own} - {name, *others.names}):
        example = ", ".join(f"{column!r}: ..." for column in absent[:4])
        raise InputError(
            f"The prediction depends on other columns. Fix them with at={{{example}}}."
        )
    x = low + (high - low) * np.union1d(np.linspace(0, 1, _GRID), np.geomspace(1e-6, 1, _GRID))
    values = band(x := np.clip(x, low, high))
    fit, sign = values[0], 1.0 if values[0, -1] >= values[0, 0] else -1.0
    if np.isnan(fit).any():
        raise InputError("at= has a missing value, so there is no prediction to invert.")
    if (sign * np.diff(fit) < -1e-9 * np.abs(fit).max()).any():
        advice = "Give it a shape such as inc() or dec(); for a turning point, see peak()."
        subject = spec.with_output("The prediction", k)
        raise InputError(f"{subject} is not monotone in {name}. {advice}")
    if not fit.min() <= value <= fit.max():
        if len(model.beta) > 1:  # other levels may reach it
            return pd.Series(np.nan, ["x", "lower", "upper"])
        reach = f"it runs from {fit[0]:.4g} to {fit[-1]:.4g} over the training range of {name}"
        raise InputError(f"The prediction never reaches {value:g}: {reach}.")
    ahead, behind = (
        (2, 1) if sign > 0 else (1, 2)
    )  # the band's edge that gets there first, and last

    def first(edge: int, way: int) -> float:
        def excess(heights: Array) -> Array:
            return way * sign * (heights[edge] - value)

        found = _crossing(lambda at: excess(band(at)), x[::way], excess(values)[::way])
        return -way * np.inf if edge and found == x[::way][0] else found

    places = np.array([first(0, 1), first(ahead, 1), first(behind, -1)])
    finite = np.where(np.isfinite(places), places, np.nan)
    return pd.Series(
        places if axis.kind == "number" else axis.shown(finite), ["x", "lower", "upper"], name=name
    )
