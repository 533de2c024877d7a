"""The linear predictors in SQL. `formula/rows.py` and `Model.link` are what this follows."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from shapegam.errors import InputError
from shapegam.formula.spec import Block, ShapeTerm
from shapegam.results.model import Model
from shapegam.results.sql import nodes as q
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.features import Encoded
from shapegam.results.sql.nodes import Node, Untranslatable
from shapegam.results.sql.pieces import Pieces
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect


class Predictor:
    """Its SQL assumes a row that has a prediction. `guarded` gives the other rows NULL."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.spec, self.engine = model, model.spec, engine
        self._features: dict[int, Encoded] = {}
        self._voids: list[Node] = []

    def link(self, output: int, only: Sequence[int] | None = None, parametric: bool = True) -> Node:
        """One linear predictor, or `only` some terms of it, with or without all the rest."""
        model, spec = self.model, self.spec
        live = (j for j in model.live if only is None or j in only)
        blocks = ((spec.blocks[b], model.beta[output, spec.spans[b]]) for b in model.live_blocks)
        parts = [self._block(block, beta) for block, beta in blocks if parametric]
        grouped: dict[int, dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
        for term, effect in ((spec.terms[j], model.effects[j]) for j in live):
            if term.output == output:
                sql = self._term(term, effect)
                plain = term.by is None or term.level is None
                (parts if plain else grouped[term.by or 0][term.level or 0]).append(sql)
        for by, curves in grouped.items():
            parts.append(self._features[by].by_level({k: q.total(v) for k, v in curves.items()}))
        offsets = spec.offsets if parametric else ()
        parts += [self._feature(f, f"offset({spec.features[f].label})").number for f in offsets]
        return q.total(parts)

    def guarded(self, sql: Node) -> Node:
        """NULL where `predict` gives NaN or refuses the row, given the links made so far."""
        names: dict[str, str] = {}
        for name in (c for f in self._features for c in self.spec.features[f].expression.columns):
            if (other := names.setdefault(name.lower(), name)) != name:
                raise InputError(
                    f"SQL may not tell the columns {other!r} and {name!r} apart. Rename one."
                )
        voids = [void for each in self._features.values() for void in each.voids] + self._voids
        # By their text, since sqlglot's own equality may ignore case.
        distinct = {void.sql(self.engine.dialect): void for void in voids}
        return q.case([(void, q.NULL) for void in distinct.values()], sql)

    def _feature(self, index: int, term: str) -> Encoded:
        if index not in self._features:
            try:
                feature, any_level = self.spec.features[index], index in self.spec.groupers
                self._features[index] = Encoded(self.engine, feature, any_level)
            except Untranslatable as error:
                raise _refusal(term, str(error)) from None
        return self._features[index]

    def _filled(self, each: Encoded) -> Node:
        return each.or_else(each.number, each.feature.fill or 0.0)

    def _block(self, block: Block, beta: Array) -> Node:
        features = [self._feature(f, block.term) for f in block.features]
        if block.code is not None:
            size = q.case([(features[0].coded([block.code]), beta[0])], 0)
            return reduce(q.multiply, map(self._filled, features[1:]), size)
        if block.indicator:
            return q.case([(features[0].missing, beta[0])], 0)
        if block.cells is not None:
            slopes = map(self._filled, features[len(block.cells) :])
            return reduce(q.multiply, slopes, _by_cell(block.cells, beta[:-1], features))
        widths = [
            c.shape[1] if c is not None else f.basis.coefficients.shape[2] if f.basis else 1
            for f, c in zip(features, block.contrasts, strict=True)
        ]
        table = beta.reshape(widths, order="F")  # the first feature's columns vary fastest
        for axis, contrast in enumerate(block.contrasts):
            if contrast is not None:
                moved = np.moveaxis(table, axis, 0)
                decoded = contrast @ moved.reshape(len(moved), -1)
                table = np.moveaxis(decoded.reshape(-1, *moved.shape[1:]), 0, axis)
        factors = [k for k, contrast in enumerate(block.contrasts) if contrast is not None]
        factors.sort(key=lambda k: table.shape[k])  # the longest is then a table of constants
        axes = factors + [k for k, each in enumerate(features) if each.basis]
        numbers = [k for k in range(len(features)) if k not in axes]
        table = table.transpose(axes + numbers).reshape([table.shape[k] for k in axes])
        coefficient = _contracted(table, [features[k] for k in axes])
        return reduce(q.multiply, [self._filled(features[k]) for k in numbers], coefficient)

    def _term(self, term: ShapeTerm, effect: Effect) -> Node:
        """A shape term, bar the choice among the levels of `by`."""
        name = f"{term.function}({term.label})"
        features = [self._feature(f, name) for f in term.features]
        by = None if term.by is None else self._feature(term.by, name)
        if term.extrapolate == "raise":
            self._voids.append(self._outside(term, effect, features[0], by))
        if len(features) == 1 and features[0].feature.levels:
            codes = np.arange(len(features[0].feature.levels), dtype=float)
            codes = np.clip(codes, *effect.knots[[0, -1]]) if term.extrapolate == "flat" else codes
            sql = features[0].by_level(dict(enumerate(map(q.number, effect(codes)))))
        else:
            table = effect.table([each.feature.label for each in features], (), term.extrapolate)
            if table["kind"] not in _EFFECTS:
                raise _refusal(name, "its effect is no curve, surface or set of planes")
            filled = [self._features[f] for f in term.filled]
            x = [self._filled(each) if each in filled else each.number for each in features]
            off = [(test, 0) for each in features if each not in filled for test in each.off_curve]
            sql = q.case(off, _EFFECTS[table["kind"]](self.engine, table, x))
        return sql if by is None or term.level is not None else q.multiply(sql, self._filled(by))

    def _outside(self, term: ShapeTerm, effect: Effect, x: Encoded, by: Encoded | None) -> Node:
        """The rows that extrapolate="raise" refuses."""
        low, high = effect.knots[[0, -1]]
        ends = map(self.engine.exact, (low - 1e-9 * (high - low), high + 1e-9 * (high - low)))
        tests = [q.either(q.less(x.number, next(ends)), q.greater(x.number, next(ends)))]
        tests += map(q.negation, x.off_curve)
        if by is not None:
            size = (
                self._filled(by) if term.level is None else by.by_level({term.level: q.number(1)})
            )
            tests.append(q.unequal(size, 0))
        return reduce(q.both, tests)


def _refusal(term: str, reason: str) -> InputError:
    return InputError(f"The term {term} cannot be written in SQL, because {reason}.")


def _by_cell(cells: Array, beta: Array, features: Sequence[Encoded]) -> Node:
    """A random effect's value, by one grouping after another; 0 for a new level."""
    codes = cells[0].astype(int)
    if len(cells) == 1:
        return features[0].by_level(dict(zip(codes.tolist(), map(q.number, beta), strict=True)))
    parts = np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1)
    inner = {int(codes[at[0]]): _by_cell(cells[1:, at], beta[at], features[1:]) for at in parts}
    return features[0].by_level(inner)


def _contracted(table: Array, features: Sequence[Encoded]) -> Node:
    """A table with an axis for each factor, then for each basis, read in each row."""
    if not features:
        return q.number(float(table))
    first, *rest = features
    if first.basis and not rest:
        return first.times(table)
    entries = {k: _contracted(row, rest) for k, row in enumerate(table) if row.any()}
    if not first.basis:
        return first.by_level(entries)
    return q.total([q.multiply(first.times(np.eye(len(table))[k]), v) for k, v in entries.items()])


def _curve(engine: Engine, table: dict[str, Any], x: Sequence[Node]) -> Node:
    knots, lines = table["x"], np.column_stack([table["value"], table["slope"]])
    if table["extrapolate"] == "flat":
        knots, lines = np.append(knots[0], knots), np.vstack([[lines[0, 0], 0.0], lines])
    return Pieces(x[0], knots[1:], knots, lines[:, :, None]).times(engine, np.ones(1))


def _cycle(engine: Engine, table: dict[str, Any], x: Sequence[Node]) -> Node:
    period = engine.exact(table["period"])
    phase = q.subtract(x[0], q.multiply(period, q.floor(q.divide(x[0], period))))
    # Before the first knot, the last cell of the turn before still runs.
    turn = {key: np.append(table[key][-1], table[key]) for key in ("x", "value", "slope")}
    turn["x"][0] -= table["period"]
    return engine.let(phase, lambda own: _curve(engine, table | turn, [own]))


def _planes(engine: Engine, table: dict[str, Any], x: Sequence[Node]) -> Node:
    knots, slopes, heights = (table[key].reshape(-1, len(x)) for key in ("x", "slope", "value"))
    centre = knots.mean(axis=0)  # about which few digits cancel
    heights = heights[:, 0] + np.sum(slopes * (centre - knots), axis=1)
    away = list(map(q.shifted, x, centre))
    rows = np.unique(np.column_stack([heights, slopes]), axis=0).tolist()
    planes = [q.total([q.number(row[0]), *map(q.multiply, row[1:], away)]) for row in rows]
    return engine.extreme(table["kind"] == "max_plane", planes)


def _surface(engine: Engine, table: dict[str, Any], x: Sequence[Node]) -> Node:
    """Each row of the grid as a curve in z, times that row's hat in x; and the lines beyond."""
    first, second = (np.unique(table[name][:-4]) for name in "xz")

    def line(along: Node, knots: Array, values: Array, beyond: Any = (0.0, 0.0)) -> Node:
        slopes = np.r_[beyond[0], np.diff(values) / np.diff(knots), beyond[1]]
        lines = np.c_[np.append(values[0], values), slopes][:, :, None]
        return Pieces(along, knots, np.append(knots[0], knots), lines).times(engine, np.ones(1))

    rows = zip(np.eye(len(first)), table["value"][:-4].reshape(len(first), -1), strict=True)
    parts = [q.multiply(line(x[0], first, hat), line(x[1], second, row)) for hat, row in rows]
    edges = zip(x, (first, second), table["slope"][-4:].reshape(2, 2), strict=True)
    parts += [line(own, knots[[0, -1]], np.zeros(2), slopes) for own, knots, slopes in edges]
    return q.total(parts)


_EFFECTS = {"curve": _curve, "cycle": _cycle, "surface": _surface}
_EFFECTS |= {"max_plane": _planes, "min_plane": _planes}
