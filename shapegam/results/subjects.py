"""The parts of a model that can be shown against one variable."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, listing, suggestion
from shapegam.formula.features import Feature
from shapegam.formula.rows import Rows
from shapegam.formula.table import Table
from shapegam.inference.uncertainty import Statistics
from shapegam.results import columns
from shapegam.results.linear import Linear
from shapegam.results.model import Model
from shapegam.results.source import Source
from shapegam.support.arrays import Array

_GRID = 101


@dataclass(frozen=True, eq=False)
class Subject:
    """Some blocks and terms of one linear predictor, as a function of one `axis`.

    That is the model's feature number `feature`, or else a column from which theirs are computed.
    Other features of theirs are `fixed`; a factor's code after the last is its average.
    """

    model: Model
    axis: Feature
    feature: int | None
    blocks: list[int]
    terms: list[int]
    output: int
    fixed: dict[int, float] = field(default_factory=dict)

    @property
    def features(self) -> set[int]:
        """All that its blocks and terms hold."""
        spec = self.model.spec
        terms = [spec.terms[j] for j in self.terms]
        held = {f for b in self.blocks for f in spec.blocks[b].features}
        return held | {f for term in terms for f in (*term.features, term.by) if f is not None}

    def rows(self, x: Array) -> Rows:
        """Rows at these places."""
        spec, varied = self.model.spec, self.features - set(self.fixed)
        fixed = {f: np.full(len(x), float(value)) for f, value in self.fixed.items()}
        rows = Rows(spec, len(x), None, fixed, "average")
        if self.feature is None:
            return columns.moved(rows, self.axis.label, x, varied)
        return rows.with_features(dict.fromkeys(varied, x))

    def mean_columns(self, statistics: Statistics) -> Array:
        """The training means (1, width) of its parametric columns, with zeros for the others."""
        means = np.zeros((1, len(statistics.ranges)))
        for span in (self.model.spec.spans[b] for b in self.blocks):
            means[0, span] = statistics.ranges[span, 1]
        return means

    def at(self, source: Source, x: Array) -> Linear:
        """What it adds to its linear predictor there."""
        return source.part(self.rows(x), self.blocks, self.terms).only(self.output)

    @property
    def two_values(self) -> tuple[float, ...]:
        """Its column's values, if that has only two, as an indicator has."""
        plain = self.axis.expression.bare and not self.axis.levels
        values = self.model.extents.get(self.axis.expression.columns[0], ()) if plain else ()
        return values if len(values) == 2 else ()

    def grid(self, statistics: Statistics, count: int = _GRID) -> Array:
        """Its levels, or so many places across its training range."""
        if self.axis.kind == "factor":
            return np.arange(float(len(self.axis.levels)))
        if self.feature is None:
            low, high = columns.extent(self.model, self.axis.label)
        elif self.terms:
            low, high = self.model.effects[self.terms[0]].knots[[0, -1]]
        else:
            low, _, high = statistics.ranges[self.model.spec.spans[self.blocks[0]].start]
        return np.linspace(low, high, count)

    def encode(self, given: Any, argument: str) -> Array:
        """A user's places as numbers."""
        given = [given] if np.ndim(given) == 0 else given
        if self.axis.kind == "date" and not pd.api.types.is_numeric_dtype(pd.Series(given)):
            given = pd.to_datetime(pd.Series(given), errors="coerce", format="mixed")
        table = Table({argument: given}, argument)
        if not table.n or not np.isfinite(table[argument].values).all():
            raise InputError(f"{argument}= needs values of {self.axis.label}, with none missing.")
        return self.axis.numbers(table[argument], table)


def alone(model: Model, name: str) -> tuple[list[int], list[int]]:
    """The blocks and the terms that depend on a column and on nothing else."""
    spec = model.spec
    own = (f for f in columns.holders(spec, name) if len(spec.features[f].expression.columns) == 1)
    blocks, terms = columns.pieces(spec, own, whole=True)
    terms = [j for j in terms if len(spec.terms[j].features) == 1 and not spec.terms[j].columns]
    return [b for b in blocks if not spec.blocks[b].indicator], terms


def term_subjects(model: Model) -> dict[str, Subject]:
    """Each term of one variable, by its label."""
    spec, found = model.spec, {}
    for j, term in enumerate(spec.terms):
        if len(term.features) == 1 and not term.columns:
            # A `by=` curve is in its own level, or has a multiplier of 1.
            by = {} if term.by is None else {term.by: 1.0 if term.level is None else term.level}
            own = term.features[0]
            found[term.label] = Subject(model, spec.features[own], own, [], [j], term.output, by)
    for b, block in enumerate(spec.blocks):
        if len(block.features) != 1 or block.indicator or not block.names:
            continue
        axis, f = spec.features[block.features[0]], None
        if axis.kind == "factor" or len(block.names) == 1:
            f = block.features[0]
        elif len(names := axis.expression.columns) == 1 and names[0] in model.extents:
            axis = columns.as_feature(spec, names[0])  # a basis, such as poly(x, 2)
        else:
            continue
        for k in range(len(model.beta)):
            found.setdefault(spec.with_output(block.term, k), Subject(model, axis, f, [b], [], k))
    return found


def subject_of(model: Model, name: str) -> Subject:
    """A column with every term of it alone, or else the term with this label."""
    spec, found = model.spec, term_subjects(model)
    for each in list(found.values()):
        used, k = each.axis.expression.columns, each.output
        if len(used) != 1 or spec.with_output(used[0], k) != name:
            continue
        blocks, terms = alone(model, used[0])
        terms = [j for j in terms if spec.terms[j].output == k]
        numeric = columns.between_values(each.axis) and used[0] in model.extents
        if numeric and blocks + terms:
            return Subject(model, columns.as_feature(spec, used[0]), None, blocks, terms, k)
        if len(blocks + terms) == 1 and (each.blocks, each.terms) == (blocks, terms):
            return each
    if name not in found:
        hint = f"{suggestion(name, found)} The model has {listing(found)}; see also contrast()."
        raise InputError(f"There is no curve, line or factor {name!r}.{hint}")
    return found[name]
