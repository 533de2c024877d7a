"""A feature in SQL: its value, the rows where it is missing, and those that `predict` refuses."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

import numpy as np
from sqlglot import exp

from shapegam.formula.column import Form
from shapegam.formula.features import MISSING_LEVEL, Feature
from shapegam.formula.ids import as_id, stripped_ids
from shapegam.formula.special import spellings
from shapegam.formula.vocabulary import SEES_MISSING, SETS_MISSING
from shapegam.results.sql import nodes as q
from shapegam.results.sql import values
from shapegam.results.sql.engines import DAY, Engine
from shapegam.results.sql.expressions import Translator
from shapegam.results.sql.functions import HUGE
from shapegam.results.sql.nodes import Node, Untranslatable
from shapegam.results.sql.pieces import Pieces
from shapegam.results.sql.values import Value
from shapegam.support.arrays import Array


class Encoded:
    """`voids` are conditions under which a row has no prediction. Its SQL is for the other rows."""

    def __init__(self, engine: Engine, feature: Feature, any_level: bool = False) -> None:
        self.engine, self.feature, expression = engine, feature, feature.expression
        if not expression.rowwise:
            raise Untranslatable("it depends on all the rows at once")
        self._any_level = any_level
        self.voids: list[Node] = []
        self._gaps: dict[str, Node] = {}
        needed = set() if expression.words & SEES_MISSING else expression.needed
        columns = {name: self._column(name, name in needed) for name in expression.columns}
        result = Translator(engine, expression, columns).result()
        self.basis = result if isinstance(result, Pieces) else None
        self.value = Value(result.x) if isinstance(result, Pieces) else result

        gaps = [gap for name, gap in self._gaps.items() if name in needed]
        refused = self._stripped() if any_level else self._refused()
        if not expression.bare:
            gaps.append(undefined := q.is_null(self.value.sql))
            if feature.fill is not None and not expression.words & (SEES_MISSING | SETS_MISSING):
                refused.append(reduce(q.both, map(q.negation, self._gaps.values()), undefined))
        if special := feature.special:
            self._source = columns[special.column]
            ordinary = values.truth(self.coded(), False).test
            gaps, refused = ([q.both(test, ordinary) for test in own] for own in (gaps, refused))
            self.voids += [self.coded(special.unseen)] if special.unseen else []
        self.missing = reduce(q.either, gaps)
        if feature.fill is None:
            self.voids += gaps + refused
        else:
            complete = [q.negation(self._gaps[name]) for name in self._gaps if name in needed]
            self.voids += [reduce(q.both, [*complete, test]) for test in refused]

    def coded(self, which: Iterable[int] | None = None) -> Node:
        """Whether a row has one of the special codes with these numbers, by default any."""
        assert self.feature.special is not None
        codes = self.feature.special.codes
        chosen = codes if which is None else [codes[k] for k in which]
        return values.among(self.engine, self._source, [s for c in chosen for s in spellings(c)])

    @property
    def off_curve(self) -> list[Node]:
        """The conditions under which a curve of it adds nothing."""
        missing = [] if self.feature.fill is None else [self.missing]
        return missing + ([self.coded()] if self.feature.special else [])

    def _form(self, name: str) -> Form:
        """A bare column keeps no form, but its feature tells it."""
        feature = self.feature
        own = ("category", self._labels, "") if feature.levels else (feature.kind, (), "")
        return feature.expression.forms.get(name, own)

    @property
    def _labels(self) -> tuple[object, ...]:
        """The levels that a row can hold."""
        levels, filled = self.feature.levels, self.feature.fill is not None
        return levels[:-1] if filled and MISSING_LEVEL in levels[-1:] else levels

    def _column(self, name: str, needed: bool) -> Value:
        engine, form = self.engine, self._form(name)
        value = screened = values.read(engine, name, form)
        if value.kind == "number":
            screened = replace(value, sql=engine.without_nan(value.sql))
        self._gaps[name] = q.is_null(screened.sql)
        if value.column is not None and (odd := engine.not_a_number(value.column)) is not None:
            self.voids.append(odd)
        if form[0] == "ordered" and not self.feature.expression.bare:
            self.voids.append(q.negation(values.among(engine, screened, form[1])))
        return value if needed else screened

    def _stripped(self) -> list[Node]:
        """A group's label is refused only if it is a known one without its leading zeros."""
        numbers = stripped_ids(self._labels) if self.value.kind == "text" else []
        return [values.among(self.engine, self.value, numbers)] if numbers else []

    def _refused(self) -> list[Node]:
        if self.feature.kind == "factor":
            return [q.negation(values.among(self.engine, self.value, self._labels))]
        if self.basis is not None and self.basis.outside is not None:
            return [self.basis.outside]
        infinite = q.at_least(exp.Abs(this=self.value.sql), HUGE)
        return [infinite] if self.value.kind == "number" else []

    @property
    def number(self) -> Node:
        """Its number where it is not missing: dates are days, and levels count from 0."""
        if self.feature.kind == "factor":
            return values.codes(self.engine, self.value, self._labels)
        timed = self.value.kind in ("date", "duration")
        return q.divide(self.value.sql, DAY) if timed else self.value.sql

    def or_else(self, sql: Node, stand_in: Node | float) -> Node:
        """Something made from its value, with a stand-in if missing values are scored."""
        return sql if self.feature.fill is None else q.case([(self.missing, stand_in)], sql)

    def times(self, weights: Array) -> Node:
        """A weighted sum of its columns, if it is a basis."""
        assert self.basis is not None
        stand_in = (self.feature.fill or 0.0) * np.sum(weights)
        return self.or_else(self.basis.times(self.engine, weights), stand_in)

    def by_level(self, entries: dict[int, Node]) -> Node:
        """The entry for each row's level code, or 0 if there is none."""
        labels = tuple(map(as_id, self._labels)) if self._any_level else self._labels
        table = {labels[code]: entry for code, entry in entries.items() if code < len(labels)}
        return self.or_else(
            values.mapped(self.engine, self.value, table, 0), entries.get(len(labels), 0)
        )
