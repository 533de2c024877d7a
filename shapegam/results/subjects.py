"""The parts of a model that can be shown against one variable."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapegam.errors import InputError, listing, suggestion
from shapegam.formula.curve_options import code_names
from shapegam.formula.features import Feature
from shapegam.formula.rows import Rows
from shapegam.formula.spec import ShapeTerm
from shapegam.formula.special import Special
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
        varied |= {spec.blocks[b].features[0] for b in set(self.with_codes) - set(self.blocks)}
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
        return source.part(self.rows(x), self.with_codes, self.terms).only(self.output)

    @property
    def _written(self) -> list[ShapeTerm]:
        return [self.model.spec.terms[j] for j in self.terms]

    def _on_axis(self, term: ShapeTerm) -> bool:
        """Whether a term's argument is the axis itself, and no function of it."""
        own = self.model.spec.features[term.features[0]]
        return self.feature is not None or own.expression.bare

    @property
    def special(self) -> Special | None:
        """The special codes of its curves. It is read at one by that code's mark."""
        return columns.special_of(self.model.spec, (term.features[0] for term in self._written))

    @property
    def with_codes(self) -> list[int]:
        """Its blocks, and those of its codes."""
        spec = self.model.spec
        names = {name for term in self._written for name in code_names(spec.features, term)}
        own = (b for b, block in enumerate(spec.blocks) if block.indicator and block.term in names)
        return sorted({*self.blocks, *own}) if names else self.blocks

    @property
    def zero_at(self) -> float | None:
        """The place on its axis where its curves are zero, if they name just one."""
        places = {term.zero_at for term in self._written if self._on_axis(term)} - {None}
        return places.pop() if len(places) == 1 else None

    @property
    def cycle(self) -> tuple[float, float] | None:
        """The ends of the one period that is shown, if all of it repeats with that period.

        It starts at 0, bar for dates and for data that fit in one period only from elsewhere.
        """
        periods = {term.period if self._on_axis(term) else 0.0 for term in self._written}
        blocks, expression = (self.model.spec.blocks[b] for b in self.blocks), self.axis.expression
        moving = (not b.indicator and set(b.features) - set(self.fixed) for b in blocks)
        if len(periods) != 1 or not (period := periods.pop()) or any(moving):
            return None
        seen = self.model.extents.get(expression.columns[0], (0.0,)) if expression.bare else (0.0,)
        elsewhere = seen[-1] - seen[0] <= period and (seen[0] < 0 or seen[-1] > period)
        start = seen[0] if elsewhere or self.axis.kind == "date" else 0.0
        return start, start + period

    @property
    def two_values(self) -> tuple[float, ...]:
        """Its column's values, if that has only two, as an indicator has."""
        plain = self.axis.expression.bare and not self.axis.levels
        values = self.model.extents.get(self.axis.expression.columns[0], ()) if plain else ()
        return values if len(values) == 2 else ()

    def on_cycle(self, x: Array) -> Array:
        """Places, moved by whole periods into its `cycle` if it has one."""
        if not (cycle := self.cycle) or self.axis.levels:
            return x
        return np.where(
            (x < cycle[0]) | (x > cycle[1]), cycle[0] + (x - cycle[0]) % np.ptp(cycle), x
        )

    def grid(self, statistics: Statistics, count: int = _GRID) -> Array:
        """Its levels, or so many places across its training range."""
        if self.axis.kind == "factor":
            return np.arange(float(len(self.axis.levels)))
        if cycle := self.cycle:
            low, high = cycle
        elif self.feature is None:
            low, high = columns.extent(self.model, self.axis.label)
        elif self.terms:
            low, high = self.model.effects[self.terms[0]].knots[[0, -1]]
        else:
            low, _, high = statistics.ranges[self.model.spec.spans[self.blocks[0]].start]
        if (zero := self.zero_at) is None or (cycle and not low <= zero <= high):
            return np.linspace(low, high, count)
        x = np.linspace(min(low, zero), max(high, zero), count)
        nearest = int(np.abs(x - zero).argmin())
        inner = 0 < nearest < count - 1
        return np.union1d(np.delete(x, nearest) if inner else x, [zero])

    def encode(self, given: Any, argument: str) -> Array:
        """A user's places as numbers."""
        x = self.axis.places(given, argument)
        if (special := self.special) and self.axis.expression.bare:
            special.check_known(x := special.with_marks(x))
        return x

    def shown(self, x: Array) -> Array:
        """The inverse."""
        return self.axis.shown(self.special.with_codes(x) if self.special else x)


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
        others = f" The model has {listing(found)}." if found else ""
        hint = f"{suggestion(name, found)}{others} For other terms, use contrast() or slopes()."
        raise InputError(f"There is no curve, line or factor {name!r}.{hint}")
    return found[name]
