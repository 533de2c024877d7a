"""A model's coefficients, curves and predictions as pandas objects."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from shapegam.curve import Array, Curve, Planes
from shapegam.errors import InputError, check_choice
from shapegam.formula.column import from_days
from shapegam.formula.spec import Block, Rows, ShapeTerm
from shapegam.results.model import Model


def with_class(model: Model, name: str, output: int) -> str:
    """A name, with the class added for a multinomial."""
    return f"{name}[{model.spec.classes[output]}]" if model.multinomial else name


def by_class(model: Model, values: Array, index: Any, name: str) -> Any:
    """A Series, or for a multinomial a DataFrame with a column per row of `values`."""
    if model.multinomial:
        return pd.DataFrame(values.T, index, list(model.spec.classes[: len(values)]))
    return pd.Series(values[0], index, name=name)


def _knot_names(model: Model, term: ShapeTerm, label: str, knots: Array) -> list[str]:
    if knots.ndim == 2:
        return [f"{label}[{k}]" for k in range(len(knots))]
    shown = model.shown(term, knots)
    if shown.dtype.kind == "M":
        shown = np.datetime_as_string(shown, unit="auto")
    names = [f"{x:.6g}" for x in shown] if shown.dtype.kind == "f" else list(map(str, shown))
    if len(set(names)) < len(names):
        names = list(map(repr, knots.tolist()))
    return [f"{label}[{name}]" for name in names]


def coefficient_array(
    model: Model, fits: Sequence[tuple[Array, Sequence[Curve | Planes]]]
) -> tuple[list[str], Array]:
    """Names and values (fits, K, names): parametric, then curves at every knot in use."""
    names, values, outputs = (
        list(model.spec.names),
        [np.array([beta for beta, _ in fits])],
        len(model.beta),
    )
    for first in range(0, len(model.curves), outputs):
        term, curves = (
            model.spec.terms[first],
            [c for _, own in fits for c in own[first : first + outputs]],
        )
        if not term.columns:
            knots = (
                curves[0].knots
                if len(term.features) > 1
                else np.unique(np.concatenate([c.knots for c in curves]))
            )
            names += _knot_names(
                model, term, term.label.removesuffix(with_class(model, "", 0)), knots
            )
            heights = np.array(
                [c.values if len(c.knots) == len(knots) else c(knots) for c in curves]
            )
            values.append(heights.reshape(len(fits), outputs, -1))
    return names, np.concatenate(values, axis=2)


def coefficients(model: Model) -> Any:
    """The parametric coefficients, then each curve's value at each knot."""
    names, values = coefficient_array(model, [(model.beta, model.curves)])
    return by_class(model, values[0], names, "coef")


def level_contrast(model: Model, block: Block) -> Array | None:
    """The contrast matrix, if the block is the main effect of a factor."""
    return block.contrasts[0] if len(block.features) == 1 else None


def _parametric_rows(model: Model, output: int) -> Iterator[dict[str, Any]]:
    spec = model.spec
    for block, span in zip(spec.blocks, spec.spans, strict=True):
        beta, contrast = model.beta[output, span], level_contrast(model, block)
        if not block.features:
            yield {"term": "Intercept", "value": beta[0], "slope": 0.0, "kind": "intercept"}
        elif block.indicator:
            yield {"term": block.term, "value": beta[0], "slope": 0.0, "kind": "missing"}
        elif contrast is not None:
            for level, value in zip(
                spec.features[block.features[0]].levels, contrast @ beta, strict=True
            ):
                yield {
                    "term": block.term,
                    "value": value,
                    "slope": 0.0,
                    "kind": "level",
                    "level": level,
                }
        else:
            # A missing number is scored at its fill, so the line is stated around that.
            fill = spec.features[block.features[0]].fill if len(block.features) == 1 else None
            for name, slope in zip(block.names, beta, strict=True):
                yield {
                    "term": name,
                    "x": fill or 0.0,
                    "value": slope * (fill or 0.0),
                    "slope": slope,
                    "kind": "line",
                }


def _curve_rows(model: Model, term: ShapeTerm, curve: Curve | Planes) -> pd.DataFrame:
    if isinstance(curve, Planes):
        names = [model.spec.features[f].label for f in term.features]
        plane = np.repeat(np.arange(len(curve.values)), len(names))
        kind = "max_plane" if curve.sign > 0 else "min_plane"
        columns = {
            "x": curve.knots.ravel(),
            "value": curve.values[plane],
            "slope": curve.slopes.ravel(),
        }
        return pd.DataFrame(
            {
                "term": term.label,
                **columns,
                "kind": kind,
                "level": names * len(curve.values),
                "plane": plane,
            }
        )
    slopes = curve.slopes
    slopes[-1] *= term.extrapolate != "flat"
    columns = {"x": curve.knots, "value": curve.values, "slope": slopes}
    ordered = model.spec.features[term.features[0]].kind == "factor"
    level = model.shown(term, curve.knots) if ordered else None
    return pd.DataFrame(
        {
            "term": term.label,
            **columns,
            "kind": "curve",
            "level": level,
            "extrapolate": term.extrapolate,
        }
    )


def curve_table(model: Model) -> pd.DataFrame:
    """One tidy table from which the link can be rebuilt; docs/results.md gives the rule."""
    parts = [(k, pd.DataFrame(_parametric_rows(model, k))) for k in range(len(model.beta))]
    pairs = zip(model.spec.terms, model.curves, strict=True)
    parts += [
        (term.output, _curve_rows(model, term, curve)) for term, curve in pairs if not term.columns
    ]
    frames = [
        part.assign(**{"class": model.spec.classes[k]}) if model.multinomial else part
        for k, part in parts
    ]
    table = pd.concat(frames, ignore_index=True)
    return table.reindex(
        columns=list(
            dict.fromkeys(["term", "x", "value", "slope", "kind", "level", "extrapolate", *table])
        )
    )


def term_effects(model: Model, rows: Rows) -> dict[str, Array]:
    """What each term adds to the link: shape terms first, without intercept and offset."""
    effects = {term.label: np.zeros(rows.n) for term in model.spec.terms}
    for j in model.live_terms:
        effects[model.spec.terms[j].label] = model.effect(j, rows)
    live = dict(model.live_blocks)
    for block in model.spec.blocks:
        for k in range(len(model.beta) if block.features else 0):
            name = with_class(model, block.term, k)
            part = (
                model.beta[k, live[block]] @ rows.block(block)
                if block in live
                else np.zeros(rows.n)
            )
            effects[name] = effects.get(name, 0.0) + part
    return effects


def predictions(model: Model, rows: Rows, index: Any, kind: str) -> Any:
    """Predictions of one kind, on the rows' index."""
    check_choice("type", kind, ("response", "link", "class", "terms"))
    if kind == "terms":
        return pd.DataFrame(term_effects(model, rows), index)
    if kind == "class" and not model.spec.classes:
        raise InputError(
            f"type='class' needs a binomial or multinomial model, not a {model.family.name} one."
        )
    eta, name = model.link(rows), model.spec.response.label
    if kind == "class":
        chosen = np.array(model.spec.classes, dtype=object)[model.probabilities(eta).argmax(axis=0)]
        return pd.Series(
            np.where(np.isnan(eta).any(axis=0), np.nan, chosen), index, name=name
        ).infer_objects()
    if kind == "link":
        return by_class(model, eta, index, name)
    mean = model.probabilities(eta) if model.multinomial else model.family.mean(eta)
    return by_class(
        model, mean if model.multinomial else from_days(mean, model.spec.response.kind), index, name
    )
