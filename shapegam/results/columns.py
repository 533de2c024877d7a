"""A model as a function of the table's own numeric columns, through every expression of them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from shapegam.errors import InputError, listing, suggestion
from shapegam.formula.column import Column
from shapegam.formula.features import Feature, column_feature
from shapegam.formula.rows import Rows
from shapegam.formula.spec import Spec
from shapegam.formula.special import Special, marked
from shapegam.formula.table import Table
from shapegam.results.model import Model
from shapegam.support.arrays import Array


def holders(spec: Spec, name: str) -> list[int]:
    """The features that are computed from a column."""
    return [f for f, feature in enumerate(spec.features) if name in feature.expression.columns]


def pieces(spec: Spec, features: Iterable[int], whole: bool) -> tuple[list[int], list[int]]:
    """The blocks and the terms that hold any of these features, or if `whole` no others."""
    chosen = set(features)

    def counts(own: set[int | None]) -> bool:
        return bool(own & chosen) and (not whole or own <= {None, *chosen})

    blocks = [b for b, block in enumerate(spec.blocks) if counts({*block.features})]
    return blocks, [j for j, term in enumerate(spec.terms) if counts({*term.features, term.by})]


def between_values(feature: Feature) -> bool:
    """Whether a feature has a value at any number, as a condition has and C(x) has not."""
    return all(isinstance(level, bool) for level in feature.levels)


def _kind(spec: Spec, name: str) -> str | None:
    """The kind of a column that the model reads as a number, a date or a duration."""
    for feature in (spec.features[f] for f in holders(spec, name)):
        kind = feature.expression.forms.get(name, (feature.kind,))[0]
        if between_values(feature) and kind in ("number", "date", "duration"):
            return kind
    return None


def as_feature(spec: Spec, name: str) -> Feature:
    """A numeric column of the model, as a feature of its own."""
    if kind := _kind(spec, name):
        return column_feature(name, kind)
    if holders(spec, name):
        raise InputError(f"{name} is a factor in this model. Use effect() or contrast() for it.")
    known = dict.fromkeys(c for feature in spec.features for c in feature.expression.columns)
    hint = f"{suggestion(name, known)} It has {listing(known)}."
    raise InputError(f"The model has no predictor {name!r}.{hint}")


def special_of(spec: Spec, features: Iterable[int]) -> Special | None:
    """The special codes of some features of one column, on which they all agree."""
    return next(filter(None, (spec.features[f].special for f in features)), None)


def values_of(rows: Rows, name: str) -> Array:
    """A numeric column's values in these rows, NaN where it is missing or special."""
    features = {f: rows.spec.features[f] for f in holders(rows.spec, name)}
    bare = (f for f, each in features.items() if each.expression.bare and each.kind != "factor")
    if (f := next(bare, None)) is not None:
        return rows.raw(f)
    values = as_feature(rows.spec, name).encode(Table.of({name: rows.column(name)}))
    special = special_of(rows.spec, features)
    return np.where(marked(special.with_marks(values)), np.nan, values) if special else values


def moved(rows: Rows, name: str, values: Array, features: Iterable[int]) -> Rows:
    """The rows with these features computed from other values of a numeric column.

    Only a mark stands for a special code, so that a grid can pass over one that lies in its range.
    """
    spec, known = rows.spec, {}
    for f in features:
        expression, own = spec.features[f].expression, values
        if special := special_of(spec, holders(spec, name)):
            off = spec.features[f].special is not None
            own = np.where(marked(values), np.nan, values) if off else special.with_codes(values)
        zone = expression.forms.get(name, ("",))[-1] or None
        columns = {name: Column(own, as_feature(spec, name).kind, zone=zone)}
        columns |= {other: rows.column(other) for other in expression.columns if other != name}
        if spec.features[f].special:
            plain = replace(spec.features[f], special=None).encode(Table.of(columns))
            known[f] = np.where(marked(values), values, plain)
        else:
            known[f] = spec.features[f].encode(Table.of(columns))
    return rows.with_features(known)


def extents(rows: Rows) -> dict[str, tuple[float, ...]]:
    """Each numeric column's least, mean and largest value; or its two values, if it has no more."""
    found: dict[str, tuple[float, ...]] = {}
    for f, feature in enumerate(rows.spec.features):
        bare = feature.expression.bare and not feature.levels
        for name in feature.expression.columns:
            if name not in found and (bare or _kind(rows.spec, name)):
                values = rows.raw(f) if bare else values_of(rows, name)
                if len(values := values[np.isfinite(values)]):
                    low, high = float(values.min()), float(values.max())
                    between = ((values > low) & (values < high)).any()
                    found[name] = (low, float(values.mean()), high) if between else (low, high)
    return found


def extent(model: Model, name: str) -> tuple[float, float]:
    """A numeric column's training range, out to any place where a curve of it is zero."""
    if name not in model.extents:
        raise InputError(f"This model's file lacks the range of {name}. Fit the model again.")
    own = (f for f in holders(model.spec, name) if model.spec.features[f].expression.bare)
    features = {(f,) for f in own if not model.spec.features[f].levels}
    terms = (term for term in model.spec.terms if term.features in features and not term.period)
    zeros = [t.zero_at for t in terms if t.zero_at is not None]
    return min([model.extents[name][0], *zeros]), max([model.extents[name][-1], *zeros])
