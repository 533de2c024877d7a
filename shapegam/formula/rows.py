"""A table seen through a specification. The same code encodes the training rows and new ones."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from shapegam.design.problem import Problem, check_cells
from shapegam.formula.column import Column
from shapegam.formula.spec import Block, ShapeTerm, Spec
from shapegam.formula.table import Table
from shapegam.losses import Loss
from shapegam.support.arrays import Array, spans
from shapegam.terms import TERMS
from shapegam.terms.axis import Axis
from shapegam.terms.base import Term
from shapegam.terms.factor import Factor
from shapegam.terms.shapes import SHAPES

_OPTIONS = "menu", "output", "smooth", "knots", "sp", "may_escape", "columns"


class Rows:
    """A feature is computed when first needed."""

    def __init__(self, spec: Spec, n: int, table: Table | None, known: dict[int, Array]) -> None:
        self.spec, self.n, self._table, self._known = spec, n, table, known
        self._axes: dict[tuple[Any, ...], Axis] = {}

    def raw(self, feature: int) -> Array:
        """A feature's numbers, NaN where missing."""
        if feature not in self._known:
            assert self._table is not None
            self._known[feature] = self.spec.features[feature].encode(self._table)
        return self._known[feature]

    def column(self, name: str) -> Column:
        """A column of the table. Training rows keep only those that expressions read."""
        assert self._table is not None
        return self._table[name]

    def with_features(self, known: dict[int, Array]) -> "Rows":
        """The same rows with other numbers for some features."""
        twin = copy(self)
        twin._known, twin._axes = self._known | known, {}
        return twin

    def filled(self, feature: int) -> Array:
        """The same, with the stand-in for missing values where there is one."""
        values, fill = self.raw(feature), self.spec.features[feature].fill
        return values if fill is None else np.where(np.isnan(values), fill, values)

    def _by_level(self, feature: int, table: Array, missing: float = np.nan) -> Array:
        """Each row's entry of a table (..., levels)."""
        padded = np.concatenate([table, np.full((*table.shape[:-1], 1), missing)], axis=-1)
        return padded[..., np.nan_to_num(self.filled(feature), nan=-1).astype(np.intp)]

    def _dense(self, block: Block) -> Array | float:
        if block.indicator:
            return np.atleast_2d(np.isnan(self.raw(block.features[0]).T))[:1]
        product = None
        for feature, matrix in zip(block.features, block.contrasts, strict=True):
            part = self.filled(feature).T if matrix is None else self._by_level(feature, matrix.T)
            part = np.atleast_2d(part)
            product = part if product is None else np.vstack([part[:0], *part[:, None] * product])
        if product is None:
            return 1.0
        return product if len(product) == len(block.names) else np.nan  # a basis of no complete row

    def _sparse(self, block: Block, first: int) -> Factor:
        codes, sizes, width = np.zeros(self.n), np.ones(self.n), 1
        for feature, contrast in zip(block.features, block.contrasts, strict=True):
            if contrast is None:
                sizes *= self.filled(feature)
            else:
                codes += width * self._by_level(feature, contrast @ np.arange(contrast.shape[1]), 0)
                sizes *= self._by_level(feature, contrast.sum(axis=1))
                width *= contrast.shape[1]
        return Factor(codes.astype(np.intp), sizes, width, first)

    def parametric(self, blocks: Sequence[Block]) -> tuple[Array, tuple[Factor, ...]]:
        """The dense columns (d, n) and the sparse ones of these blocks, laid end to end."""
        dense = [block for block in blocks if not block.sparse]
        columns = np.empty((sum(len(block.names) for block in dense), self.n))
        for block, span in zip(dense, spans(len(block.names) for block in dense), strict=True):
            columns[span] = self._dense(block)
        placed = zip(blocks, spans(len(block.names) for block in blocks), strict=True)
        return columns, tuple(self._sparse(block, at.start) for block, at in placed if block.sparse)

    def problem(
        self, y: Array, weights: Array, loss: Loss, clusters: Array | None, repeats: Array | None
    ) -> Problem:
        """The arrays for the layers below, given the response feature's numbers."""
        spec, y = self.spec, self.spec.encode_response(y)
        check_cells(sum(len(block.names) for block in spec.blocks if not block.sparse), self.n)
        groups = None if clusters is None else np.unique(clusters, return_inverse=True)[1]
        weights = weights if repeats is None else weights * repeats
        response = y, weights, np.tile(self.offset(), (len(y), 1))
        design = *self.parametric(spec.blocks), tuple(map(self.term, spec.terms))
        return Problem(*response, loss, *design, groups, spec.smooth, repeats)

    def offset(self) -> Array:
        """The sum of the offsets."""
        return sum((self.raw(feature) for feature in self.spec.offsets), np.zeros(self.n))

    def term(self, written: ShapeTerm) -> Term:
        """A shape term on these rows."""
        shared = {name: getattr(written, name) for name in _OPTIONS}
        shared["flat_beyond"] = written.extrapolate == "flat"
        return TERMS[written.kind](written.label, self._axis(written), **shared)

    def _axis(self, term: ShapeTerm) -> Axis:
        """A term's argument and multiplier. The classes of a multinomial share it."""
        steps = not term.smooth and all(SHAPES[s].monotone_only for s in term.menu if s != "zero")
        key = (term.features, term.by, term.level, term.centred, steps)
        if key not in self._axes:
            by = None if term.by is None else self.filled(term.by)
            if by is not None and term.level is not None:
                by = np.where(np.isnan(by), np.nan, by == term.level)
            for feature in term.features:
                if self.spec.features[feature].fill is not None and not term.columns:
                    by = ~np.isnan(self.raw(feature)) * (1.0 if by is None else by)
            first, *more = map(self.filled, term.features)
            x = np.column_stack([first, *more]) if more else np.ascontiguousarray(first).view()
            x.flags.writeable = False  # new rows come read-only, so one compiled kernel serves
            levels = self.spec.features[term.features[0]].kind == "factor"
            shared = term.level is not None and self.spec.shares_argument(term)
            self._axes[key] = Axis(x, by, term.centred, steps, levels, shared)
        return self._axes[key]
