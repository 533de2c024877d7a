"""Between a linear predictor on some rows and the coefficients of a design that spans it."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from shapegam.design.products import Products
from shapegam.design.rows import RowSource
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert

_MAX_STEPS, _MAX_HALVINGS = 30, 30
_UNSEEN = 1e-11  # of a column's square; less is rounding
_SLACK = 0.1  # of one row's weight: what a total may miss by, for a factor of e on its rows


def _diagonal(values: Array) -> Array:
    """Values (K, n) as weights (K, K, n)."""
    return np.eye(len(values))[:, :, None] * values


def _diagonal_of(products: Products) -> Array:
    return np.append(np.diag(products.gram), np.einsum("lkk->kl", products.own))


def applied(products: Products, coef: Array) -> Array:
    """Their whole matrix times coefficients (slots + K x levels, q)."""
    (outputs, count, width), q = products.crossed.shape, coef.shape[1]
    slots, levels = coef[:width], coef[width:]
    crossed = products.crossed.reshape(outputs * count, width)
    own = np.einsum("lab,blq->alq", products.own, levels.reshape(outputs, count, q))
    return np.r_[
        products.gram @ slots + crossed.T @ levels, crossed @ slots + own.reshape(levels.shape)
    ]


class _Solver:
    """Solves by cross-products, ignoring what the rows cannot tell apart."""

    def __init__(self, products: Products, ridge: Array | None = None) -> None:
        """A `ridge` makes them definite."""
        (outputs, count, width), squares = products.crossed.shape, _diagonal_of(products)
        self._crossed = products.crossed.reshape(outputs * count, width)
        squares = np.where(squares > 0, squares + (0.0 if ridge is None else ridge), np.inf)
        self._inverse = 1 / squares[width:, None]
        net = products.gram - self._crossed.T @ (self._inverse * self._crossed)
        if ridge is not None:
            self._slots = invert(net + np.diag(ridge[:width] + np.isinf(squares[:width])))
            return
        scale = np.where(np.isinf(squares), 1.0, squares)[:width, None] ** -0.5
        spectrum, axes = np.linalg.eigh(scale * net * scale.T)
        axes, seen = scale * axes, spectrum > _UNSEEN
        self._slots = (axes[:, seen] / spectrum[seen]) @ axes[:, seen].T
        self.null_space = np.r_[axes[:, ~seen], -self._inverse * (self._crossed @ axes[:, ~seen])]

    def __call__(self, sums: Array) -> Array:
        width = len(self._slots)
        alone = self._inverse * sums[width:]
        slots = self._slots @ (sums[:width] - self._crossed.T @ alone)
        return np.r_[slots, alone - self._inverse * (self._crossed @ slots)]


class Span:
    """Coefficients are a design's slots, then its last factor's levels in each linear predictor."""

    def __init__(self, rows: RowSource) -> None:
        self.rows, ones = rows, np.ones(rows.problem.y.shape)
        self._solve = _Solver(rows.products(_diagonal(ones), ones))
        self._maps: WeakKeyDictionary[RowSource, tuple[Array, Array]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[RowSource]]:
        return Span, (self.rows,)

    def coefficients(self, eta: Array) -> Array:
        """Those (size, 1) that come nearest to a linear predictor (K, n)."""
        return self._solve(self.rows.totals(eta)[:, None])

    def with_totals(self, totals: Array) -> Array:
        """The row values (K, n) in the span whose sums over the design are these (size, 1)."""
        return self.rows.at(self._solve(totals)[:, 0])

    def unseen(self, products: Products) -> Array:
        """Coefficients (size, r) of functions that are zero in these rows, but not in others'."""
        ties = self._solve.null_space
        ties = ties / np.sqrt(_diagonal_of(products) @ ties**2 + 1e-300)
        spectrum, axes = np.linalg.eigh(ties.T @ applied(products, ties))
        return ties @ axes[:, spectrum > 1e-7]

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.hstack(self.rows.matrices()).T.tocsr()

    def of_design(self, rows: RowSource) -> tuple[Array, Array]:
        """The coefficients (size, q) of another design's slots, and of its last factor's columns.

        If that factor is this one's, or part of it, the second is instead each level's number here.
        """
        if rows not in self._maps:
            slots, levels = rows.matrices()
            own = self._same_levels(rows)
            own = self._solve((self._transposed @ levels).toarray()) if own is None else own
            self._maps[rows] = self._solve((self._transposed @ slots).toarray()), own
        return self._maps[rows]

    def _same_levels(self, rows: RowSource) -> Array | None:
        mine, theirs = self.rows.factor, rows.factor
        if theirs is None or mine is None:
            return np.zeros(0, np.intp) if theirs is None else None
        live, empty = theirs.sizes != 0, np.flatnonzero(mine.sums(np.ones(len(mine.codes)), 2) == 0)
        numbers = np.full(theirs.width, empty[0] if len(empty) else -1)
        numbers[theirs.codes[live]] = mine.codes[live]
        whole = mine.sizes * np.isin(mine.codes, mine.codes[live])
        same = (numbers[theirs.codes] == mine.codes)[live].all() and (whole == theirs.sizes).all()
        used = numbers[np.unique(theirs.codes[live])]
        return (
            numbers if same and numbers.min() >= 0 and len(np.unique(used)) == len(used) else None
        )

    def restated(self, products: Products, rows: RowSource) -> Products:
        """Cross-products of this design, as those of another on the same rows; without moments."""
        (slots, levels), (outputs, count, width) = self.of_design(rows), products.crossed.shape
        moved, q = applied(products, slots), slots.shape[1]
        if levels.ndim == 1:
            crossed, own = moved[width:].reshape(outputs, count, q)[:, levels], products.own[levels]
        else:
            crossed = (levels.T @ moved).reshape(outputs, levels.shape[1] // outputs, q)
            each = (a.reshape(len(a), outputs, -1) for a in (levels, applied(products, levels)))
            own = np.einsum("sal,sbl->lab", *each)
        return Products(slots.T @ moved, np.zeros(q), crossed, own, np.zeros((outputs, len(own))))

    def raked(self, base: Array, totals: Array) -> Array:
        """Factors on positive row values (K, n), that give them about these sums over the design.

        They are the least change in entropy (Deming and Stephan), and so log-linear in the design.
        """
        rows, coef, logs = self.rows, np.zeros(len(totals)), np.zeros(base.shape)
        sizes = [_diagonal_of(rows.products(_diagonal(base**power), base)) for power in (1, 2)]
        ridge = _SLACK * sizes[1] / (sizes[0] + 1e-300)

        @np.errstate(over="ignore", invalid="ignore")
        def objective(coef: Array, logs: Array) -> float:
            return float(np.sum(base * np.expm1(logs)) + coef @ (ridge * coef / 2 - totals))

        for _ in range(_MAX_STEPS):
            values = base * np.exp(logs)
            lacking = (totals - rows.totals(values) - ridge * coef) * (ridge > 0)
            step = _Solver(rows.products(_diagonal(values), base), ridge)(lacking[:, None])[:, 0]
            move, before = rows.at(step), objective(coef, logs)
            for _ in range(_MAX_HALVINGS):
                if objective(coef + step, logs + move) <= before:
                    coef, logs = coef + step, logs + move
                    break
                step, move = step / 2, move / 2
            if step @ lacking <= 1e-7 * values.sum():  # the next step would be its square
                break
        return np.exp(np.maximum(logs, -20))
