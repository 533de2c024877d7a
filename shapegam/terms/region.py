"""Where a joint term's rows lie, stated without any of them."""

from dataclasses import dataclass

import numpy as np

from shapegam.constants import NODES_PER_CENTRE
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms.axis import Axis
from shapegam.terms.warp import Warp

_WARP_KNOTS = 25  # as for a curve: finer ones would let one close pair of rows set the scale
_CANDIDATES = 2_000


@dataclass(frozen=True, eq=False)
class Region:
    """The box of the rows, on scales where each argument is about symmetric and has sd 1.

    Both go by its distinct values, so that repeating a row changes nothing.

    `warps` (d, 3) holds each argument's `Warp`, and `sides` (d,) the box's sides on those scales.
    """

    warps: Array
    sides: Array

    @classmethod
    def of(cls, axis: Axis) -> "Region":
        """That of the rows that play a part. A constant argument has a side of 0."""
        warps, sides = [], []
        for margin in axis.margins:
            values = evenly_ranked(margin.quantiles, _WARP_KNOTS)
            warp = Warp.of(values) if len(values) > 1 else Warp(values[0], 1.0)
            warps.append([warp.origin, warp.span, warp.shift])
            sides.append(1 / warp.forward(margin.quantiles).std() if len(values) > 1 else 0.0)
        return cls(np.array(warps), np.array(sides))

    @property
    def ends(self) -> Array:
        """Each argument's least and largest value, (2, d)."""
        return self.back(np.array([0 * self.sides, self.sides]))

    def forward(self, x: Array) -> Array:
        """The places (n, d) of the nearest points in the box."""
        pairs = zip(self.warps, np.clip(x, *self.ends).T, strict=True)
        return np.transpose([Warp(*warp).forward(own) for warp, own in pairs]) * self.sides

    def back(self, places: Array) -> Array:
        """The inverse."""
        pairs = zip(self.warps, (places / np.maximum(self.sides, 1e-300)).T, strict=True)
        return np.transpose([Warp(*warp).back(own) for warp, own in pairs])

    def units(self, places: Array) -> Array:
        """How far each argument moves (n, d) for a step of 1 from these places."""
        step = 1e-3 * self.sides
        change = self.back(places + step) - self.back(places)
        return np.divide(change, step, out=np.ones(change.shape), where=step > 0)

    def centres(self, x: Array, count: int) -> tuple[Array, float]:
        """Up to so many places, spread evenly among the points x and between them; their spacing.

        Each is the farthest from those before it (Gonzalez 1985). They are then moved to a lattice
        about as coarse as they are apart, so that none gives a row away.
        """
        places = np.unique(np.round(self.forward(x), 9), axis=0)
        pairs = np.random.default_rng(0).integers(len(places), size=(2, _CANDIDATES))
        places = np.vstack([places, places[pairs].mean(axis=0)])
        chosen, away = [0], np.full(len(places), np.inf)
        for _ in range(count):
            away = np.minimum(away, np.sum((places - places[chosen[-1]]) ** 2, axis=1))
            chosen.append(int(np.round(away, 9).argmax()))
        spacing = max(float(np.sqrt(away.max())), float(self.sides.max()) / count, 1e-300)
        cells = np.ceil(self.sides * np.sqrt(len(self.sides) / 2) / spacing)
        steps = np.where(cells > 0, self.sides / np.maximum(cells, 1), 1.0)
        return np.unique(np.rint(places[chosen[:-1]] / steps + 1e-6), axis=0) * steps, spacing

    def nodes(self, centres: Array, spacing: float) -> Array:
        """Places that stand for the rows: some around each centre, and a few all over the box."""
        rng, (count, width) = np.random.default_rng(0), centres.shape
        near = np.tile(centres, (NODES_PER_CENTRE, 1))
        near += rng.normal(0, spacing / np.sqrt(2 * width), near.shape)
        anywhere = rng.random((count, width)) * self.sides
        return np.clip(np.vstack([centres, near, anywhere]), 0, self.sides)
