"""Marginal effects: how fast a prediction changes with one column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, check_choice
from shapegam.formula.rows import Rows
from shapegam.results import columns
from shapegam.results.intervals import by_output
from shapegam.results.linear import Linear, rate
from shapegam.results.source import Source, Sources
from shapegam.support.arrays import Array


def _link_slopes(source: Source, rows: Rows, name: str, x: Array) -> Linear:
    """The mean of the slopes just left and just right of x, which passes over a jump at x."""
    model, spec = source.model, source.model.spec
    features = [f for f in columns.holders(spec, name) if spec.features[f].kind != "factor"]
    blocks, terms = columns.pieces(spec, features, whole=False)
    for j in terms:
        if model.effects[j].stepped and model.pattern[j] != "zero":
            label = spec.terms[j].label
            raise InputError(f"{label} is a step function, which has no slope. Use smooth=True.")
    # A row at the end of its range is not beyond it, although its neighbours here are.
    open_ended = (
        replace(t, extrapolate="linear") if t.extrapolate == "raise" else t for t in spec.terms
    )
    source = replace(source, model=replace(model, spec=replace(spec, terms=tuple(open_ended))))
    span = float(np.ptp(model.extents.get(name, (0, 1)))) or 1.0
    step = np.maximum(1e-6 * np.clip(np.abs(x), 1e-3 * span, span), 1e-13 * np.abs(x))

    def link(place: Array) -> Linear:
        near = columns.moved(rows, name, place, features)
        return source.part(near, blocks, terms).plus(near.offset())

    a, b, c, d = (x + times * step for times in (-2, -1, 1, 2))
    return (link(b) - link(a) + (link(d) - link(c))) * (1 / (b - a + (d - c)))


def slopes(
    sources: Sources,
    rows: Rows,
    index: Any,
    name: str,
    weights: Array | None,
    elasticity: bool,
    kind: str,
    level: float,
) -> pd.DataFrame:
    """`estimate`, `lower` and `upper` in each row, or their mean under `weights` if given."""
    check_choice("type", kind, ("response", "link"))
    model, outputs = sources.model, len(sources.model.beta)
    if columns.as_feature(model.spec, name).kind == "date" and elasticity:
        raise InputError(f"{name} is a date, which has no zero, and so no elasticity.")
    source, x = sources.source(level), columns.values_of(rows, name)
    links, change = source.links(rows), _link_slopes(source, rows, name, x)
    predicted = model.loss.responses if kind == "response" else np.asarray

    def marginal(both: Array) -> Array:
        eta, slope = both[:outputs], both[outputs:]
        if kind == "response" and not model.loss.quadratic:
            rates = (rate(predicted, eta, k, source.unit, 1e-5) for k in range(outputs))
            slope = np.sum([r * own for r, own in zip(rates, slope, strict=True)], axis=0)
        with np.errstate(all="ignore"):
            return slope / predicted(eta) if elasticity else slope + 0 * eta[:1]

    linear = links.joined(change * x if elasticity else change)
    if weights is None:
        values = source.interval(linear, marginal, source.unit)
    else:
        values, index = source.interval(source.average(linear, marginal, weights)), [name]
    return by_output(model, values, ("estimate", "lower", "upper"), index)
