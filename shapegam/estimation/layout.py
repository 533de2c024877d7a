"""Rows placed on the knots of several curves: a design matrix that is never built."""

from collections.abc import Sequence

import numpy as np

from shapegam.curve import Array
from shapegam.errors import InputError
from shapegam.problem import Problem, Variable
from shapegam.solvers import hats
from shapegam.solvers.runtime import across_cores, row_ranges

MAX_SLOTS = 12_000


def check_slots(slots: int) -> None:
    """Refuse a Gram matrix that could exhaust memory."""
    if slots > MAX_SLOTS:
        raise InputError(
            f"The model needs {slots:,} coefficients at once; the limit is {MAX_SLOTS:,}. "
            "Use fewer terms, levels or knots, or let auto(.) choose the terms."
        )


class Layout:
    """Slots are the K x d parametric coefficients, then each curve's value at each knot."""

    def __init__(self, problem: Problem, variables: Sequence[Variable]) -> None:
        self.problem, self.variables = problem, variables
        self.position = np.empty((len(variables), problem.n))
        self.plain = problem.outputs * len(problem.columns)
        self.knots: list[Array] = [np.empty(0)] * len(variables)
        self.bands: list[Array] = [np.empty(0)] * len(variables)
        self._shares: list[Array] = [np.empty(0)] * len(variables)
        multiplied = np.array([v.axis.by is not None for v in variables], dtype=bool)
        multipliers = [v.axis.by for v in variables if v.axis.by is not None]
        self._by = np.array(multipliers, dtype=float).reshape(-1, problem.n)
        self._by_row = np.where(multiplied, np.cumsum(multiplied) - 1, -1)
        self._output = np.array([v.output for v in variables], dtype=np.int64)

    @classmethod
    def on_knots(
        cls, problem: Problem, variables: Sequence[Variable], knots: Sequence[Array]
    ) -> "Layout":
        """The layout of curves that are straight between fixed knots."""
        layout = cls(problem, variables)
        layout.place([(b, variables[b].axis.x, knots[b], False) for b in range(len(knots))])
        return layout

    def place(self, moves: Sequence[tuple[int, Array, Array, bool]]) -> None:
        """Give curves new knots. A move is the curve's index, its x, the knots, and `stepped`."""
        across_cores(self._place, moves, self.problem.n)
        self.start = np.cumsum([self.plain, *map(len, self.knots)])
        self.share = np.concatenate([np.zeros(self.plain), *self._shares])
        check_slots(self.start[-1])

    def _place(self, move: tuple[int, Array, Array, bool]) -> None:
        b, x, knots, stepped = move
        axis = self.variables[b].axis
        self.knots[b] = knots = np.array(knots)
        hats.locate(x, knots, stepped, self.position[b])
        weights = axis.times(self.problem.weights, 2)
        self.bands[b] = bands = hats.own_products(self.position[b], weights, len(knots))
        mass = bands[0, :-1] + bands[1, :-1]
        mass[1:] += bands[1, :-2]
        self._shares[b] = mass * (axis.centred / (mass.sum() or 1.0))

    def slots(self, b: int) -> slice:
        """The slots of curve b."""
        return slice(self.start[b], self.start[b + 1])

    def own_gram(self, b: int) -> Array:
        """The matrix of the weighted sum of squares of curve b, over its values at the knots."""
        diagonal, above = self.bands[b][0, :-1], self.bands[b][1, :-2]
        size = len(diagonal)
        gram = np.zeros(size * size)
        gram[:: size + 1], gram[1 :: size + 1], gram[size :: size + 1] = diagonal, above, above
        return gram.reshape(size, size)

    def parametric_products(self, weight: Array, target: Array) -> tuple[Array, Array]:
        """The parametric block of `products`."""
        columns, outputs = self.problem.columns, len(target)
        gram = np.empty((outputs, len(columns), outputs, len(columns)))
        for k, other in np.ndindex(outputs, outputs):
            gram[k, :, other] = (columns * weight[k, other]) @ columns.T
        return gram.reshape(self.plain, self.plain), (target @ columns.T).ravel()

    def products(
        self, weight: Array, target: Array, parametric: tuple[Array, Array] | None = None
    ) -> tuple[Array, Array]:
        """B'WB and B'target over the slots."""
        rows = (*self._curves, self.problem.columns, weight, target)
        parts = across_cores(
            lambda span: hats.cross_products(*rows, *span),
            row_ranges(self.problem.n),
            self.problem.n,
        )
        half, moment = parts[0]
        for more_half, more_moment in parts[1:]:
            half += more_half
            moment += more_moment
        gram, moment = half[:-1, :-1] + half[:-1, :-1].T, moment[:-1]
        gram[: self.plain, : self.plain], moment[: self.plain] = (
            parametric or self.parametric_products(weight, target)
        )
        return gram, moment

    def predict(self, values: Array) -> Array:
        """The linear predictors (K, n) for values over the slots and the spare one."""
        problem = self.problem
        eta = values[: self.plain].reshape(problem.outputs, -1) @ problem.columns
        across_cores(
            lambda span: hats.add_curves(*self._curves, values, eta, *span),
            row_ranges(problem.n),
            problem.n,
        )
        return eta

    def directions(self, values: Array) -> Array:
        """The linear predictors (m, K, n) for m rows of values over the slots."""
        problem, count = self.problem, len(values)
        beta = values[:, : self.plain].reshape(count * problem.outputs, len(problem.columns))
        etas = (beta @ problem.columns).reshape(count, problem.outputs, problem.n)
        for own, eta in zip(values, etas, strict=True):
            hats.add_curves(*self._curves, np.append(own, 0.0), eta, 0, problem.n)
        return etas

    def quadratic_form(self, matrix: Array) -> Array:
        """b'Mb (K, n) for each linear predictor's row b of the design."""
        problem, columns = self.problem, self.problem.columns
        blocks = np.arange(self.plain).reshape(problem.outputs, -1)
        result = np.array(
            [np.einsum("jn,jn->n", matrix[np.ix_(own, own)] @ columns, columns) for own in blocks]
        )
        padded = np.pad(matrix, (0, 1))
        across_cores(
            lambda span: hats.add_quadratic_form(*self._curves, columns, padded, result, *span),
            row_ranges(problem.n),
            problem.n,
        )
        return result

    def group_sums(self, rows: Array) -> Array:
        """B'(rows) within each cluster, (clusters, slots)."""
        groups = self.problem.groups
        assert groups is not None
        sums = np.zeros((groups.max() + 1, self.start[-1] + 1))
        hats.group_sums(*self._curves, self.problem.columns, rows, groups, sums)
        return sums[:, :-1]

    @property
    def _curves(self) -> tuple[Array, ...]:
        return self.position, self._by, self._by_row, self.start, self._output
