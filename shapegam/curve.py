"""Fitted terms. Each is called on its argument, and knows its knots and values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Curve:
    """Values at increasing knots, joined by lines or by steps that hold from each knot on."""

    knots: Array
    values: Array
    stepped: bool = False

    @property
    def slopes(self) -> Array:
        """The slope to the right of each knot."""
        if self.stepped or len(self.knots) == 1:
            return np.zeros(len(self.knots))
        inner = np.diff(self.values) / np.diff(self.knots)
        return np.append(inner, inner[-1])

    def __call__(self, x: Array) -> Array:
        """The curve at x, continued in a straight line beyond the knots."""
        if self.stepped:
            return self.values[np.searchsorted(self.knots[1:], x, side="right")]
        result = np.interp(x, self.knots, self.values)
        for end, beyond in ((0, x < self.knots[0]), (-1, x > self.knots[-1])):
            if beyond.any():
                result[beyond] += self.slopes[end] * (x[beyond] - self.knots[end])
        return result


@dataclass(frozen=True, eq=False)
class Planes:
    """A jointly convex (sign 1) or concave (sign -1) function: the envelope of planes.

    Plane k passes through `values[k]` at `knots[k]` with gradient `slopes[k]`. `box` (3, d) holds
    each argument's least, median and largest value, once the knots no longer show them.
    """

    knots: Array
    values: Array
    slopes: Array
    sign: int
    edf: float = np.nan
    box: Array | None = None

    @property
    def extent(self) -> Array:
        """Each argument's least, median and largest training value."""
        return np.quantile(self.knots, [0, 0.5, 1], axis=0) if self.box is None else self.box

    def without_points(self) -> "Planes":
        """The same function with every plane stated at one place, so that no training row shows."""
        centre = self.extent[[0, 2]].mean(axis=0)
        values = self.values + np.sum(self.slopes * (centre - self.knots), axis=1)
        order, knots = np.argsort(values), np.tile(centre, (len(values), 1))
        return replace(
            self, knots=knots, values=values[order], slopes=self.slopes[order], box=self.extent
        )

    def __call__(self, x: Array) -> Array:
        """The envelope at each row of x."""
        centre = self.knots.mean(axis=0)
        slopes = self.sign * self.slopes
        heights = self.sign * self.values - np.sum(slopes * (self.knots - centre), axis=1)
        batches = np.array_split(x - centre, 1 + len(x) * len(heights) // 2**22)
        return self.sign * np.concatenate([(b @ slopes.T + heights).max(axis=1) for b in batches])


def sum_of_curves(curves: Sequence[Curve]) -> Curve:
    """The sum of curves over one range. Steps added to lines become lines between all knots."""
    knots = np.unique(np.concatenate([curve.knots for curve in curves]))
    stepped = all(curve.stepped for curve in curves)
    return Curve(knots, np.sum([curve(knots) for curve in curves], axis=0), stepped)


def hat_matrix(x: Array, knots: Array) -> Any:
    """The sparse matrix that takes values at the knots to a curve's values at x."""
    if len(knots) == 1:
        return sparse.csr_array(np.ones((len(x), 1)))
    cell = np.searchsorted(knots[1:-1], x, side="right")
    high = (x - knots[cell]) / np.diff(knots)[cell]
    entries, columns = np.column_stack([1 - high, high]), np.column_stack([cell, cell + 1])
    starts = np.arange(0, 2 * len(x) + 1, 2)
    return sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape=(len(x), len(knots)))
