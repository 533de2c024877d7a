"""Quantiles of a residual that change smoothly along some axes, from histograms at knots.

The residual is first freed of its local centre and scale, which all rows help to estimate. Only
the shape is then left to the quantiles. Each is taken over a window of neighbouring knots, which
is the wider the thinner the tail that is asked for.
"""

from dataclasses import dataclass
from itertools import cycle
from typing import Self

import numpy as np

from shapegam.constants import AMPLE_TAIL, LEAST_TAIL, MOST_SPREAD_KNOTS, SPREAD_KNOTS
from shapegam.support.arrays import Array

PASSES = 2  # a local average flattens a trend, and a second one restores most of it (twicing)
_CELL, _CELLS = 0.004, 3_000  # a cell's width in asinh(z), and their number either side of 0
_DEEPEST = 9  # halvings of the chance; a smaller tail is extrapolated
_WILD = 20  # local scales; a residual beyond says nothing of the other rows' deviation
_BLUR = 1.5  # a quantile is the mean of so many rows either side, so that it gives none away


def knots_of(x: Array, copies: Array, count: int = 0) -> Array:
    """Distinct quantiles of x. They crowd towards the ends, where x changes fastest with rank."""
    count = count or int(np.clip(SPREAD_KNOTS * np.cbrt(copies.sum()), 1, MOST_SPREAD_KNOTS))
    even = (np.arange(count) + 0.5) / count
    ranks = (even + np.sin(np.pi / 2 * even) ** 2) / 2
    knots = np.quantile(x, ranks, weights=copies, method="inverted_cdf")
    rounding = 1e-9 * np.ptp(knots) + 1e-13 * np.abs(knots).max()
    return knots[np.diff(knots, prepend=-np.inf) > rounding]


class Hats:
    """Each row's two neighbouring knots. Beyond the knots, everything stays as at the last."""

    def __init__(self, x: Array, knots: Array) -> None:
        self.count = len(knots)
        self.place = np.interp(x, knots, np.arange(self.count))
        self.left = self.place.astype(np.intp)
        self.right, self.share = np.minimum(self.left + 1, self.count - 1), self.place - self.left

    def read(self, values: Array, *column: Array) -> Array:
        """Values at the knots, or a column of them for each row, interpolated to the rows."""
        left = values[self.left, *column]
        return left + self.share * (values[self.right, *column] - left)

    def sums(self, values: Array, cell: Array | int = 0, cells: int = 1) -> Array:
        """The rows' values summed by knot and cell, (knots, cells)."""
        size, right = self.count * cells, self.share * values
        sums = np.bincount(self.left * cells + cell, values - right, size)
        return (sums + np.bincount(self.right * cells + cell, right, size)).reshape(-1, cells)


class _Histograms:
    """The mass and the sum of z in fine cells at each knot. No sorting is needed."""

    def __init__(self, z: Array, copies: Array, hats: Hats) -> None:
        cell = np.clip(np.rint(np.arcsinh(z) / _CELL), -_CELLS, _CELLS).astype(np.intp) + _CELLS
        both = np.array([hats.sums(each, cell, 2 * _CELLS + 1) for each in (copies, copies * z)])
        self._both, self._rows = both[..., both[0].any(axis=0)], both[0].sum(axis=1)

    def tail(self, chance: float, side: int) -> "_Tail":
        """The low (1) or high (-1) end, over windows that suit a tail of this chance."""
        own, ends = self._rows, np.cumsum(self._rows)
        width = np.clip(AMPLE_TAIL / chance, own, ends[-1])
        first = np.clip(ends - (own + width) / 2, 0, ends[-1] - width)[:, None]
        overlap = np.minimum(ends, first + width[:, None]) - np.maximum(ends - own, first)
        mixed = np.maximum(overlap / own, 0) @ self._both
        return _Tail(*np.pad(mixed[..., ::side], ((0, 0), (0, 0), (1, 0))).cumsum(axis=2))


@dataclass(frozen=True, eq=False)
class _Tail:
    """Running masses and sums from one end, (knots, cells + 1)."""

    masses: Array
    sums: Array

    @property
    def rows(self) -> Array:
        return self.masses[:, -1]

    def mean(self, first: Array, last: Array) -> Array:
        """At each knot, the mean of the rows between two ranks."""
        knots = zip(np.c_[first, last], self.masses, self.sums, strict=True)
        return np.array([np.diff(np.interp(*each))[0] for each in knots]) / (last - first)

    def quantile(self, chance: float) -> tuple[Array, Array]:
        """The value that a new row passes with this chance, and the mean of the rows beyond it.

        A new row is as likely to fall in any of the n + 1 gaps between n exchangeable ones.
        """
        rank = chance * (self.rows + 1) - 0.5
        return self.mean(rank - _BLUR, rank + _BLUR), self.mean(0 * rank, rank)


def _centre_and_scale(histograms: _Histograms) -> Array:
    """(2, knots): the mean of the middle half, and the gap between the trimmed halves' means."""
    tail = histograms.tail(1.0, 1)
    spans = (0.05, 0.5), (0.25, 0.75), (0.5, 0.95)
    low, middle, high = (tail.mean(first * tail.rows, last * tail.rows) for first, last in spans)
    return np.array([middle, np.maximum(high - low, _CELL)])  # tied rows may leave no gap


def _quantile_table(histograms: _Histograms, rows: float) -> Array:
    """(knots, 2 d + 1): the median, between the quantiles of tails of 1/4, 1/8, ... 1/2^(d+1).

    The last is that of an exponential tail, and sets the slope beyond. After k rows in such a
    tail, a new one's expected excess is k / (k - 1) times their mean.
    """
    depth = min(int(np.log2(rows / LEAST_TAIL)), _DEEPEST)
    chances, sides = 0.5 ** np.arange(1, depth + 1), []
    for side in (1, -1):
        found = [histograms.tail(chance, side).quantile(chance) for chance in chances]
        last, beyond = found[-1]
        excess = (beyond - last) / (1 - 1 / (rows * chances[-1]))
        sides.append([*(quantile for quantile, _ in found), last + np.log(2) * excess])
    return np.sort(np.column_stack([*sides[0][::-1], *sides[1][1:]]), axis=1)


@dataclass(frozen=True, eq=False)
class LocalQuantiles:
    """Each axis's `knots`; centres and scales (2, knots) to take out, along each axis in turn;
    and the `table` of what is left, along the first axis, with its standard deviation.
    """

    knots: tuple[Array, ...]
    stages: tuple[Array, ...]
    table: Array
    deviation: float

    @classmethod
    def of(cls, residuals: Array, axes: list[Array], copies: Array) -> Self:
        """From at least 4 x LEAST_TAIL residuals."""
        knots = tuple(knots_of(x, copies) for x in axes)
        hats, sizes = list(map(Hats, axes, knots)), np.abs(residuals)
        some = sizes > 0
        unit = np.exp(copies[some] @ np.log(sizes[some]) / max(copies[some].sum(), 1))
        z, stages = residuals / unit, []
        for along in hats * PASSES:
            centre, scale = stage = _centre_and_scale(_Histograms(z, copies, along))
            z = (z - along.read(centre)) / along.read(scale)
            stages.append(stage)
        stages[0] *= unit
        table = _quantile_table(_Histograms(z, copies, hats[0]), copies.sum())
        deviation = np.sqrt(np.cov(np.clip(z, -_WILD, _WILD), aweights=copies, ddof=0))
        return cls(knots, tuple(stages), table, float(deviation))

    def at(self, axes: list[Array], chances: list[Array]) -> list[Array]:
        """The rows' quantiles for each array of chances, and then their standard deviations."""
        hats, found = list(map(Hats, axes, self.knots)), []
        centre, scale, middle = np.zeros(1), np.ones(1), self.table.shape[1] // 2
        for along, stage in zip(cycle(hats), self.stages):
            centre, scale = centre + scale * along.read(stage[0]), scale * along.read(stage[1])
        for chance in chances:
            place = middle + np.sign(0.5 - chance) * np.log2(2 * np.minimum(chance, 1 - chance))
            column = np.clip(place, 0, 2 * middle - 1).astype(np.intp)
            low, high = (hats[0].read(self.table, column + step) for step in (0, 1))
            found.append(centre + scale * (low + (place - column) * (high - low)))
        return [*found, scale * self.deviation]
