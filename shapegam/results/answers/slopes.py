"""Marginal effects: how fast a prediction changes with one column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, check_choice
from shapegam.formula.rows import Rows
from shapegam.results import columns
from shapegam.results.answers.parametric import parametric_interval, without_curves
from shapegam.results.intervals import by_output
from shapegam.results.linear import Linear, rate
from shapegam.results.source import Source, Sources
from shapegam.support.arrays import Array


def _link_slopes(source: Source, rows: Rows, name: str, x: Array, features: list[int]) -> Linear:
    """The mean of the slopes just left and just right of x, which passes over a jump at x."""
    model, spec = source.model, source.model.spec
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
    features = [f for f in columns.holders(model.spec, name) if not model.spec.features[f].levels]
    if not features:
        raise InputError(f"The model only jumps with {name}. Use effect() or contrast() for it.")
    blocks, terms = columns.pieces(model.spec, features, whole=False)
    links, change = source.links(rows), _link_slopes(source, rows, name, x, features)
    predicted = model.loss.responses if kind == "response" else np.asarray
    plain = kind == "link" or model.loss.quadratic or bool(model.loss.quantiles)

    def marginal(both: Array) -> Array:
        eta, slope = both[:outputs], both[outputs:]
        if not plain:
            rates = (rate(predicted, eta, k, source.unit, 1e-5) for k in range(outputs))
            slope = np.sum([r * own for r, own in zip(rates, slope, strict=True)], axis=0)
        with np.errstate(all="ignore"):
            return slope / predicted(eta) if elasticity else slope + 0 * eta[:1]

    linear = links.joined(change * x if elasticity else change)
    asked: Any = linear, marginal, source.unit
    if weights is not None:
        asked, index = (source.average(linear, marginal, weights), np.asarray, 1.0), [name]
    lines_only = not terms and plain and not elasticity
    straight = without_curves(source, *asked) if lines_only else None
    values = parametric_interval(source, straight)[:3] if straight else source.interval(*asked)
    if blocks and not terms and all(model.aliased[model.spec.spans[b]].all() for b in blocks):
        values[1:] = np.nan
    return by_output(model, values, ("estimate", "lower", "upper"), index)
