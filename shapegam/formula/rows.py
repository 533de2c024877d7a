"""A table seen through a specification. The same code encodes the training rows and new ones."""

import re
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.design.problem import Problem, check_cells
from shapegam.formula.column import Column
from shapegam.formula.curve_options import is_bound
from shapegam.formula.features import NEW_GROUP
from shapegam.formula.random_terms import random_columns
from shapegam.formula.spec import Block, ShapeTerm, Spec
from shapegam.formula.special import mark, marked
from shapegam.formula.table import Table
from shapegam.losses import Loss
from shapegam.support.arrays import Array, Sparse, spans
from shapegam.terms import TERMS
from shapegam.terms.axis import Axis
from shapegam.terms.base import Term
from shapegam.terms.factor import Factor
from shapegam.terms.shapes import SHAPES

_OPTIONS = "menu output smooth knots sp may_escape columns shapes hosts pairable"


@dataclass(frozen=True, eq=False)
class _Blend(Factor):
    """Sparse columns of new rows, where row i is `sizes[i]` times row `codes[i]` of `cells`."""

    cells: Sparse = field(kw_only=True)

    def times(self, coef: Array) -> Array:
        return super().times((self.cells @ coef.T).T)

    def matrix(self) -> Sparse:
        return Factor(self.codes, self.sizes, self.cells.shape[0]).matrix() @ self.cells


class Rows:
    """A feature is computed when first needed.

    A level that training never saw has the code after the last. It stands for a blend of the
    levels: by their shares if `unseen` is "average", and by NaN if that is "nan".
    """

    def __init__(
        self,
        spec: Spec,
        n: int,
        table: Table | None,
        known: dict[int, Array],
        unseen: str | None = None,
    ) -> None:
        self.spec, self.n, self._table, self._known, self._unseen = spec, n, table, known, unseen
        self._axes: dict[tuple[Any, ...], Axis] = {}

    def raw(self, feature: int) -> Array:
        """A feature's numbers, NaN where missing or special."""
        values = self._marked(feature)
        return (
            np.where(marked(values), np.nan, values)
            if self.spec.features[feature].special
            else values
        )

    def _marked(self, feature: int) -> Array:
        if feature not in self._known:
            assert self._table is not None
            unseen = NEW_GROUP if feature in self.spec.groupers else self._unseen
            self._known[feature] = self.spec.features[feature].encode(self._table, unseen)
        return self._known[feature]

    def _left_out(self, block: Block) -> list[int]:
        """The groupings of a random effect for which the table has no column."""
        if self._table is None:
            return []
        asked = (f for f in block.features if f in self.spec.groupers and f not in self._known)
        columns = {f: self.spec.features[f].expression.columns for f in asked}
        return [f for f, own in columns.items() if not any(c in self._table.names for c in own)]

    def in_new_groups(self) -> "Rows":
        """The same rows, in a new level of each grouping that the table leaves out."""
        absent = (f for block in self.spec.random_blocks for f in self._left_out(block))
        counts = {f: float(len(self.spec.features[f].levels)) for f in absent}
        return self.with_features({f: np.full(self.n, count) for f, count in counts.items()})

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
        values, fill = self._marked(feature), self.spec.features[feature].fill
        if special := self.spec.features[feature].special:
            values = np.where(marked(values), special.stand_in, values)
        return values if fill is None else np.where(np.isnan(values), fill, values)

    def _has_unseen(self, feature: int) -> bool:
        count = len(self.spec.features[feature].levels)
        blends = count and self._unseen in ("average", "nan") and feature not in self.spec.groupers
        return bool(blends and (self.raw(feature) == count).any())

    def unseen_features(self) -> list[int]:
        """Of the features that have been computed, those with an unseen level."""
        return list(filter(self._has_unseen, list(self._known)))

    def _blend(self, feature: int) -> Array:
        """Each level's part in an unseen one."""
        shares = np.array(self.spec.features[feature].shares)
        return shares if self._unseen == "average" else shares * np.nan

    def _codes(self, feature: int) -> Array:
        """`filled`, with NaN for an unseen level."""
        values, count = self.filled(feature), len(self.spec.features[feature].levels)
        return np.where(values == count, np.nan, values) if self._has_unseen(feature) else values

    def _by_level(self, feature: int, table: Array, missing: float = np.nan) -> Array:
        """Each row's entry of a table (..., levels)."""
        blended = [table @ self._blend(feature)[:, None]] if self._has_unseen(feature) else []
        absent = np.full((*table.shape[:-1], 1), missing)
        padded = np.concatenate([table, *blended, absent], axis=-1)
        return padded[..., np.nan_to_num(self.filled(feature), nan=-1).astype(np.intp)]

    def _dense(self, block: Block) -> Array | float:
        if block.code is not None:
            coded = self._marked(block.features[0]) == mark(block.code)
            return reduce(np.multiply, map(self.filled, block.features[1:]), coded[None])
        if block.indicator:
            return np.atleast_2d(np.isnan(self._marked(block.features[0]).T))[:1]
        product = None
        for feature, matrix in zip(block.features, block.contrasts, strict=True):
            part = self.filled(feature).T if matrix is None else self._by_level(feature, matrix.T)
            part = np.atleast_2d(part)
            if matrix is None and len(part) == 1 and len(block.names) > 1:
                # A basis of no complete row comes as one column; the last name tells its width.
                label = re.escape(self.spec.features[feature].label)
                last = re.search(rf"(?:^|:){label}\[(\d+)\]", block.names[-1])
                part = np.repeat(part, int(last[1]) + 1, axis=0) if last else part
            product = part if product is None else np.vstack([part[:0], *part[:, None] * product])
        return 1.0 if product is None else product

    def _sparse(self, block: Block, first: int) -> Factor:
        if block.cells is not None:
            if self._left_out(block):  # the population, in which the effect is 0
                zeros = np.zeros(self.n)
                return Factor(zeros.astype(np.intp), zeros, len(block.names), first, np.nan, first)
            unseen = np.nan if self._unseen == "nan" else 1.0
            return random_columns(block, list(map(self.filled, block.features)), first, unseen)
        if any(map(self._has_unseen, block.features)):
            return self._blended(block, first)
        codes, sizes, width = np.zeros(self.n), np.ones(self.n), 1
        for feature, contrast in zip(block.features, block.contrasts, strict=True):
            if contrast is None:
                sizes *= self.filled(feature)
            else:
                codes += width * self._by_level(feature, contrast @ np.arange(contrast.shape[1]), 0)
                sizes *= self._by_level(feature, contrast.sum(axis=1))
                width *= contrast.shape[1]
        return Factor(codes.astype(np.intp), sizes, width, first)

    def _blended(self, block: Block, first: int) -> Factor:
        """A cell for each combination of levels, unseen ones included, keeps the rows sparse."""
        codes, sizes, width, tables = np.zeros(self.n), np.ones(self.n), 1, []
        for feature, contrast in zip(block.features, block.contrasts, strict=True):
            values = self.filled(feature)
            sizes *= values if contrast is None else 1 + 0 * values
            if contrast is not None:
                tables.append(sparse.vstack([contrast, (self._blend(feature) @ contrast)[None]]))
                codes += width * np.nan_to_num(values)
                width *= tables[-1].shape[0]
        cells = sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, "csr"), tables[::-1]))
        return _Blend(codes.astype(np.intp), sizes, len(block.names), first, cells=cells)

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
        """A shape term on these rows. Its argument is NaN at an unseen level; see `averaged`."""
        shared = {name: getattr(written, name) for name in _OPTIONS.split()}
        shared["flat_beyond"] = written.extrapolate == "flat"
        return TERMS[written.kind](written.label, self._axis(written), **shared)

    def averaged(self, written: ShapeTerm, compute: Callable[["Rows"], Any]) -> Any:
        """What `compute` gives for a term, an entry or a matrix's row for each row.

        A curve's average is not its value at any one place. So a row whose argument is an unseen
        level is computed at every level, and the results are blended.
        """
        feature = next(filter(self._has_unseen, written.features), None)
        if feature is None:
            return compute(self)
        blend = self._blend(feature)
        unseen = self.raw(feature) == len(blend)
        source = np.repeat(np.arange(self.n), np.where(unseen, len(blend), 1))
        needed = [f for f in (*written.features, written.by) if f is not None]
        known, parts = {f: self.raw(f)[source] for f in needed}, np.ones(len(source))
        known[feature][unseen[source]] = np.tile(np.arange(len(blend)), unseen.sum())
        parts[unseen[source]] = np.tile(blend, unseen.sum())
        mix = sparse.csr_array((parts, (source, np.arange(len(source)))))
        spread = Rows(self.spec, len(source), None, known, self._unseen)
        return mix @ spread.averaged(written, compute)

    def _axis(self, term: ShapeTerm) -> Axis:
        """A term's argument and multiplier. The classes of a multinomial share it."""
        steps = not term.smooth and all(SHAPES[s].monotone_only for s in term.menu if s != "zero")
        options = term.centred, steps, term.period, term.zero_at, term.hosts
        if (key := (term.features, term.by, term.level, *options)) not in self._axes:
            by = None
            if term.by is not None and term.level is not None:
                levels = np.arange(len(self.spec.features[term.by].levels))
                by = self._by_level(term.by, 1.0 * (levels == term.level))
            elif term.by is not None:
                by = self.filled(term.by)
            for feature in (f for f in term.features if f not in term.filled):
                if self.spec.features[feature].fill is not None and not term.columns:
                    by = ~np.isnan(self.raw(feature)) * (1.0 if by is None else by)
                if special := self.spec.features[feature].special:
                    values = self._marked(feature)
                    unknown = special.unknown(values) & (self._unseen == "nan")
                    by = np.where(unknown, np.nan, ~marked(values)) * (1.0 if by is None else by)
            first, *more = map(self._codes, term.features)
            first = first % term.period if term.period else first
            x = np.column_stack([first, *more]) if more else np.ascontiguousarray(first).view()
            x.flags.writeable = False  # new rows come read-only, so one compiled kernel serves
            ordinal = self.spec.features[term.features[0]].kind == "factor"
            shared = term.level is not None and self.spec.shares_argument(term)
            own = term.period, term.zero_at, is_bound(self.spec, term)
            self._axes[key] = Axis(x, by, term.centred, steps, ordinal, shared, *own)
        return self._axes[key]
