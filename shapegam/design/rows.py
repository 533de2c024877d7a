"""The row source: every sum over the rows of a design that is never built as a matrix."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import count, product
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.design.problem import Problem
from shapegam.design.products import Products, Reduced, dense_products
from shapegam.kernels import hats
from shapegam.support.arrays import Array, Sparse
from shapegam.support.runtime import across_cores, row_ranges


class RowSource:
    """Rows in memory, as the dense columns and strands of kernels/hats.py.

    A pass is one function on each part of the rows, whose results add up. The problem's last
    factor has no slots: its products are kept apart, to be eliminated.
    """

    def __init__(self, problem: Problem, strands: Sequence[tuple[Array | None, int]]) -> None:
        """A strand is given as its multiplier and its linear predictor; `Layout` places it."""
        self.problem, self.factor = problem, problem.factors[-1] if problem.factors else None
        self.width = self.factor.first if self.factor else problem.width
        self.position = np.empty((len(strands), problem.n))
        self.start = np.zeros(len(strands) + 1, np.int64)
        numbers = count()
        by = np.array([by for by, _ in strands if by is not None], float).reshape(-1, problem.n)
        by_row = np.array([-1 if by is None else next(numbers) for by, _ in strands], np.int64)
        output = np.array([k for _, k in strands], dtype=np.int64)
        self._design = self.position, by, by_row, self.start, output, problem.columns, self.width
        self._parts = row_ranges(problem.n)
        self._dense: tuple[Array, Array] | None = None

    def _over_parts(self, work: Callable[[int, int], Any], gather: Any = list) -> Any:
        return across_cores(lambda ends: work(*ends), self._parts, self.problem.n, gather)

    def products(self, weight: Array, target: Array) -> Products:
        """The cross-products under weights (K, K, n), with a weighted response (K, n)."""
        known = self._dense if self._dense and self._dense[0] is weight else None
        accumulate = partial(self._accumulate, weight, target, known is None)
        total = self._over_parts(accumulate, partial(reduce, iadd))
        if known:  # an exact fit moves its knots many times under the same weights
            self._dense_block(total.gram)[:] = known[1]
        elif len(self.problem.columns) > 1:
            self._dense = weight, self._dense_block(total.gram).copy()
        return total

    def _dense_block(self, gram: Array) -> Array:
        """A view (K, d, K, d) of the dense columns' products with each other."""
        outputs, width, d = self.problem.outputs, self.width, len(self.problem.columns)
        plain = gram[: outputs * width, : outputs * width]
        return plain.reshape(outputs, width, outputs, width)[:, :d, :, :d]

    def _accumulate(self, weight: Array, target: Array, dense: bool, *ends: int) -> Products:
        """The one accumulator: the products of the rows between two ends."""
        rows, outputs = slice(*ends), len(target)
        half, moment = hats.cross_products(self._design, weight, target, *ends)
        gram, columns = half[:-1, :-1] + half[:-1, :-1].T, self.problem.columns[:, rows]
        plain = moment[: outputs * self.width].reshape(outputs, -1)
        plain[:, : len(columns)] = target[:, rows] @ columns.T
        for k, other in product(range(outputs if dense and len(columns) else 0), repeat=2):
            pair = weight[k, None, other, None, rows]
            self._dense_block(gram)[k, :, other] = dense_products(columns, k, columns, other, pair)
        crossed = np.zeros((outputs, self.factor.width if self.factor else 0, len(moment)))
        own, pulled = np.zeros((0, outputs, outputs)), np.zeros((outputs, 0))
        if factor := self.factor:
            for k, sums in enumerate(crossed):
                hats.group_sums(self._design, weight[k], factor.sizes, factor.codes, sums, *ends)
            part = factor.take(rows)
            own, pulled = part.sums(weight[:, :, rows], 2).T, part.sums(target[:, rows])
        return Products(gram, moment[:-1], crossed[:, :, :-1], own, pulled)

    def predict(self, values: Array, levels: Array) -> Array:
        """The linear predictors (K, n) for values over the slots and the spare one, and levels'."""
        problem = self.problem
        plain = values[: problem.outputs * self.width].reshape(problem.outputs, -1)
        eta = plain[:, : len(problem.columns)] @ problem.columns
        if len(self.position):
            self._over_parts(partial(hats.add_strands, self._design, values, eta))
        if self.factor:
            eta += self.factor.times(levels)
        return eta

    def apart(self, values: Array, owners: Array) -> Array:
        """What the strands add to the predictors, summed in a row for each of their `owners`."""
        sums = np.zeros((owners.max() + 1, self.problem.n))
        design = *self._design[:4], owners, *self._design[5:]
        self._over_parts(partial(hats.add_strands, design, values, sums))
        return sums

    def directions(self, values: Array, reduced: Reduced) -> Array:
        """How the linear predictors (m, K, n) move with m rows of values, as the levels follow."""
        etas = np.empty((len(values), *self.problem.y.shape))
        for own, eta in zip(values, etas, strict=True):
            eta[:] = self.predict(np.append(own, 0.0), -reduced.pull @ own)
        return etas

    def variances(self, covariance: Array, reduced: Reduced) -> Array:
        """Each fitted linear predictor's variance (K, n), given the slots' covariance V.

        For a row b with z in level l, that is (b - zH_l)'V(b - zH_l) + z^2 / D_l.
        """
        columns, outputs = self.problem.columns, range(self.problem.outputs)
        blocks = self._dense_block(covariance)
        result = np.array([np.sum(blocks[k, :, k] @ columns * columns, axis=0) for k in outputs])
        padded = np.pad(covariance, (0, 1))
        self._over_parts(partial(hats.add_quadratic_form, self._design, padded, result))
        if factor := self.factor:
            moved = reduced.pull @ padded[:-1]
            own = np.sum(moved[:, :, :-1] * reduced.pull, 2) + np.einsum("lkk->kl", reduced.inverse)
            position, by, by_row, start, output, *_ = self._design
            crossed = np.zeros(result.shape)  # b'VH_l
            for k, j in np.ndindex(blocks.shape[:2]):
                crossed[k] += columns[j] * moved[k, factor.codes, k * self.width + j]
            for at, row, first, k in zip(position, by_row, start, output, strict=False):
                low, high = (moved[k, factor.codes, first + at.astype(int) + end] for end in (0, 1))
                crossed[k] += (low + at % 1 * (high - low)) * (by[row] if row >= 0 else 1.0)
            result += factor.sizes * (factor.times(own) - 2 * crossed)
        return result

    def group_sums(self, rows: Array, groups: Array, count: int) -> Array:
        """B'(rows) within each group, (count, slots), for rows (K, n)."""
        sums, n = np.zeros((count, self.start[-1] + 1)), self.problem.n
        hats.group_sums(self._design, rows, np.ones(n), groups, sums, 0, n)
        return sums[:, :-1]

    def totals(self, rows: Array) -> Array:
        """Rows (K, n) summed over each slot, and then over each level in each linear predictor."""
        slots = self.group_sums(rows, np.zeros(self.problem.n, np.intp), 1)
        return np.append(slots, self.factor.sums(rows) if self.factor else ())

    def at(self, coef: Array) -> Array:
        """The linear predictors (K, n) of coefficients in that order."""
        slots, levels = np.split(coef, self.start[-1:])
        return self.predict(np.append(slots, 0.0), levels.reshape(self.problem.outputs, -1))

    def matrices(self) -> tuple[Sparse, Sparse]:
        """The slots' columns and the levels', with a row for each row of each linear predictor."""
        position, by, by_row, start, output, columns, _ = self._design
        outputs, n = self.problem.y.shape
        dense = sparse.csr_array(columns.T)
        dense.resize(n, self.width)
        slots = sparse.block_diag([dense] * outputs, "csr")
        slots.resize(outputs * n, start[-1] + 1)
        cells = position.astype(np.intp)
        sizes = (
            np.array([1 - (position - cells), position - cells])
            * np.r_[by, np.ones((1, n))][by_row]
        )
        places = np.broadcast_arrays(
            output[:, None] * n + np.arange(n), cells + start[:-1, None] + [[[0]], [[1]]]
        )
        slots += sparse.csr_array((sizes.ravel(), [each.ravel() for each in places]), slots.shape)
        levels = self.factor.matrix() if self.factor else sparse.csr_array((n, 0))
        return sparse.csr_array(slots)[:, :-1], sparse.csr_array(
            sparse.block_diag([levels] * outputs)
        )
