"""A term's argument in each row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapegam.support.arrays import Array, evenly_ranked

TIE_TOLERANCE = 1e-9  # of the interquartile range


@dataclass(frozen=True, eq=False)
class Axis:
    """`x` is (n,), or (n, d) for several arguments; `by` (n,) multiplies the term.

    Rows whose multiplier is 0 play no part. An axis of `steps` tells apart all values that differ
    by more than rounding: a step has no slope.
    """

    x: Array
    by: Array | None = None
    centred: bool = True
    steps: bool = False
    levels: bool = False  # x counts ordered levels, between which nothing lies
    shared: bool = False  # other terms follow x too, so all rows count in its mean

    @property
    def present(self) -> Array:
        """x in the rows that play a part."""
        return self.x if self.by is None else self.x[self.by != 0]

    @property
    def margins(self) -> list["Axis"]:
        """An axis for each argument."""
        if self.x.ndim == 1:
            return [self]
        return [replace(self, x=np.ascontiguousarray(x)) for x in self.x.T]

    def distinct(self) -> Array:
        """The sorted distinct values; each group of near ties is its smallest member."""
        ordered = np.sort(self.present)
        if not len(ordered):
            return np.zeros(1)
        if self.steps:
            return ordered[np.append(True, np.diff(ordered) > 4 * np.abs(np.spacing(ordered[1:])))]
        quarter = (len(ordered) - 1) // 4
        spread = ordered[-1 - quarter] - ordered[quarter] or ordered[-1] - ordered[0]
        return ordered[np.append(True, np.diff(ordered) > TIE_TOLERANCE * spread)]

    @cached_property
    def values(self) -> Array:
        """`distinct()`, kept for the exact fit, which needs it again and again."""
        return self.distinct()

    @cached_property
    def rank(self) -> Array:
        """Each row's place in `values`."""
        order = np.argsort(self.x)
        rank = np.empty(len(order), np.intp)
        rank[order] = np.searchsorted(self.values[1:], self.x[order], side="right")
        return rank

    @cached_property
    def snapped(self) -> Array:
        """x with near ties made exact."""
        return self.x if len(self.values) == len(self.x) else self.values[self.rank]

    @cached_property
    def _landmarks(self) -> tuple[Array, Array, Array]:
        values = self.distinct()
        ranks = len(values) // 1024 // 3 ** np.arange(1, 8)
        ranks = ranks[ranks >= 3]
        return evenly_ranked(values, 1025), values[ranks], values[-1 - ranks]

    @property
    def quantiles(self) -> Array:
        """Up to 1,025 evenly ranked distinct values, from which knots are chosen."""
        return self._landmarks[0]

    @property
    def tails(self) -> tuple[Array, Array]:
        """In a large table, a few values inside the first and the last gap of `quantiles`."""
        return self._landmarks[1:]

    def times(self, rows: Array, power: int = 1) -> Array:
        """Row values multiplied by a power of the multiplier."""
        return rows if self.by is None else rows * self.by**power

    def take(self, rows: Array) -> "Axis":
        """The same axis on some rows."""
        return replace(self, x=self.x[rows], by=None if self.by is None else self.by[rows])

    def totals(self, rows: Array, power: int = 1) -> Array:
        """The same, summed at each of `values`."""
        return np.bincount(self.rank, self.times(rows, power), len(self.values))
