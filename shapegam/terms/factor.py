"""Factors: as sparse parametric columns, and as a term that selection keeps or drops whole."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.kernels import generators as gen
from shapegam.support.arrays import Array, Sparse
from shapegam.terms.base import Basis, Candidate, Hats, Tuning, UnitBall
from shapegam.terms.costs import Costs, factor_costs
from shapegam.terms.effect import Effect
from shapegam.terms.knots import box_ball
from shapegam.terms.penalties import Lasso
from shapegam.terms.shapes import SHAPES

NO_VARIANCE = 1e60  # the ridge that stands for it, as arithmetic with infinity would give NaN


@dataclass(frozen=True, eq=False)
class Factor:
    """`width` parametric columns, from place `first` on, with at most one non-zero a row.

    Row i has `sizes[i]` in column `codes[i]`. No two columns share a row, so their Gram matrix is
    diagonal.

    A random effect has a `ridge` on each column: the dispersion over its variance, or NaN until
    that is learnt. `key` is then its first place among the user's columns.
    """

    codes: Array
    sizes: Array
    width: int
    first: int = 0
    ridge: float = 0.0
    key: int = 0

    @property
    def ratio(self) -> float:
        """A random effect's variance over the dispersion."""
        return 0.0 if self.ridge >= NO_VARIANCE else 1 / self.ridge

    @property
    def places(self) -> Array:
        """Its columns' places among the parametric ones."""
        return np.arange(self.first, self.first + self.width)

    def times(self, coef: Array) -> Array:
        """Coefficients (m, width) times the columns, (m, n)."""
        return coef[:, self.codes] * self.sizes

    def sums(self, rows: Array, power: int = 1) -> Array:
        """Row values (..., n) times a power of each column, summed to (..., width)."""
        flat = (rows * self.sizes**power).reshape(-1, len(self.codes))
        sums = [np.bincount(self.codes, row, self.width) for row in flat]
        return np.reshape(sums, (*rows.shape[:-1], self.width))

    def leverages(self, weight: Array) -> Array:
        """Each row's share of the weight of its column."""
        return weight * self.sizes**2 / (self.sums(weight, 2) + (self.ridge or 1e-300))[self.codes]

    def lies_within(self, groups: Array) -> bool:
        """Whether each column's rows are all in one of these groups."""
        own = np.zeros(self.width, groups.dtype)
        own[self.codes] = groups
        return bool((own[self.codes] == groups).all())

    def matrix(self) -> Sparse:
        """The columns, (n, width)."""
        rows = len(self.codes)
        return sparse.csr_array((self.sizes, self.codes, np.arange(rows + 1)), (rows, self.width))

    def take(self, rows: Array | slice) -> "Factor":
        """The same columns on some rows."""
        return replace(self, codes=self.codes[rows], sizes=self.sizes[rows])

    def keep(self, kept: Array, first: int) -> "Factor":
        """The columns that a mask marks, moved to place `first`."""
        codes = np.maximum(np.cumsum(kept) - 1, 0)[self.codes]
        sizes = self.sizes * kept[self.codes]
        return replace(self, codes=codes, sizes=sizes, width=int(kept.sum()), first=first)


class Levels(Effect):
    """A value for each of the level codes in `knots`."""

    def entries(self, x: Array) -> tuple[Array, Array]:
        return np.searchsorted(self.knots, x)[None], np.ones((1, len(x)))


class LevelBasis(Hats):
    """Any centred values. Its generators are differences between levels, which a lasso fuses."""

    def table(self) -> Array:
        table = gen.new_table(self.term.axis.values, gen.STEP, gen.EITHER, self.weight(Lasso))
        table[0, gen.KIND : gen.COEF] = gen.CONSTANT, gen.OFF, 0.0
        return table

    def locate(self, table: Array, position: Array) -> None:
        position[:] = self.term.axis.rank

    def effect(self, table: Array, values: Array, surface: Any = None) -> Levels:
        return Levels(self.term.axis.values, values)

    def unit_ball(self, weights: Array) -> UnitBall:
        return box_ball(self, Levels(self.term.axis.values, 0 * self.term.axis.values), weights)


class FactorTerm(Candidate):
    """x holds level codes. Once it is kept, its parametric `columns` carry it."""

    ordered = False

    def flat(self) -> Effect:
        return Effect()

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> None:
        return None

    def final_basis(self, shape: str, tuning: Tuning) -> None:
        return None

    def stand_in(self, weights: Array) -> Array:
        return np.empty((0, len(weights)))

    def path_bases(
        self, weights: Array, nobs: int, lasso: Lasso | None, scale: bool
    ) -> list[Basis]:
        return []

    def probes(self, bend: int, degree: int = 2) -> Array:
        """Its indicators."""
        return (self.axis.x == self.axis.values[1 : None if degree else 1, None]).astype(float)

    def coarse_knots(self, nobs: int) -> Array:
        return self.axis.values

    def screened_basis(self, shape: str) -> Basis:
        return LevelBasis(self, SHAPES["s"])

    def coarse_basis(self, shape: str, knots: Array) -> Basis:
        return self.screened_basis(shape)

    def lasso_basis(self, weights: Array, lasso: Lasso, scale: bool = True) -> Basis:
        return self.screened_basis("s").penalised(lasso)

    def costs(self, knots: int, open_terms: int, nobs: int) -> Costs:
        return factor_costs(knots, open_terms)
