"""A model's coefficients and curves as pandas objects."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from shapegam.fitting.estimate import Estimate
from shapegam.formula.spec import ShapeTerm
from shapegam.results.model import Model
from shapegam.results.predictions import by_class
from shapegam.results.random_effects import curve_rows
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect


def _value_names(model: Model, term: ShapeTerm, effect: Effect) -> list[str]:
    if effect.places is None:
        return list(map(str, range(len(effect.values))))
    shown = model.shown(term, effect.places)
    if shown.dtype.kind == "M":
        shown = np.datetime_as_string(shown, unit="auto")
    names = [f"{x:.6g}" for x in shown] if shown.dtype.kind == "f" else list(map(str, shown))
    return names if len(set(names)) == len(names) else list(map(repr, effect.places.tolist()))


def coefficient_array(model: Model, fits: Sequence[Estimate]) -> tuple[list[str], Array]:
    """Names and values (fits, K, names): parametric, then each term's at every knot in use."""
    spec, outputs = model.spec, len(model.beta)
    names, values = list(spec.names), [np.array([fit.beta for fit in fits])]
    for j, term in list(enumerate(spec.terms))[::outputs]:
        term_fits = [effect for fit in fits for effect in fit.effects[j : j + outputs]]
        effects = term_fits[0].aligned(term_fits)
        label = term.label.removesuffix(spec.with_output("", 0))
        names += [f"{label}[{name}]" for name in _value_names(model, term, effects[0])]
        values.append(np.reshape([effect.values for effect in effects], (len(fits), outputs, -1)))
    return names, np.concatenate(values, axis=2)


def coefficients(model: Model) -> Any:
    """The parametric coefficients, then each curve's value at each knot."""
    names, values = coefficient_array(model, [model])
    return by_class(model, values[0], names, "coef")


def _parametric_rows(model: Model, output: int) -> Iterator[dict[str, Any]]:
    spec = model.spec
    for block, span in zip(spec.fixed_blocks, spec.spans, strict=False):
        beta, row = model.beta[output, span], {"term": block.term, "slope": 0.0}
        if block.code is not None and (special := spec.features[block.features[0]].special):
            yield row | {"x": special.codes[block.code], "value": beta[0], "kind": "special"}
        elif not block.features or block.indicator:
            yield row | {"value": beta[0], "kind": "missing" if block.indicator else "intercept"}
        elif block.main_contrast is not None:
            levels = spec.features[block.features[0]].levels
            pairs = zip(levels, block.main_contrast @ beta, strict=True)
            yield from (row | {"value": v, "kind": "level", "level": level} for level, v in pairs)
        else:
            # A missing number is scored at its fill, so the line is stated around that.
            x = (spec.features[block.features[0]].fill if len(block.features) == 1 else None) or 0.0
            for name, slope in zip(block.names, beta, strict=True):
                yield {"term": name, "x": x, "value": slope * x, "slope": slope, "kind": "line"}


def curve_table(model: Model) -> pd.DataFrame:
    """One tidy table from which the link can be rebuilt; docs/results.md gives the rule."""
    spec = model.spec
    parts = [(k, pd.DataFrame(_parametric_rows(model, k))) for k in range(len(model.beta))]
    parts += curve_rows(model)
    for term, effect in zip(spec.terms, model.effects, strict=True):
        features = [spec.features[f] for f in term.features]
        own = effect.table([f.label for f in features], features[0].levels, term.extrapolate)
        parts.append((term.output, pd.DataFrame({"term": term.label, **own})))
    if spec.outputs:
        name = "quantile" if model.loss.quantiles else "class"
        parts = [(k, part.assign(**{name: spec.outputs[k]})) for k, part in parts]
    frames = [part for _, part in parts if len(part)]
    table = pd.concat(frames or [pd.DataFrame()], ignore_index=True)
    first = ["term", "x", "value", "slope", "kind", "level", "extrapolate"]
    return table.reindex(columns=list(dict.fromkeys([*first, *table])))
