"""Surfaces that are bilinear between the points of a grid.

Along one axis such a surface is a blend of two neighbouring rows of the grid. So it has a shape at
every value of the other axis exactly if each row has it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shapegam.kernels.generators import EITHER
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect
from shapegam.terms.shapes import SHAPES, Shape


@dataclass(frozen=True, eq=False)
class Side:
    """One axis of a grid: its `knots`, their `shares` of the rows, and the shape along it.

    A `host` is the number of the term that holds the main effect of this axis. The shape is then
    that of their sum, and the host's own if it `follows`. A `flat` side is level beyond its knots.
    """

    knots: Array
    shares: Array
    shape: str = "s"
    host: int | None = None
    follows: bool = False
    flat: bool = False

    def cells(self, x: Array) -> tuple[Array, Array]:
        """Each x's cell, and how far across it lies, from 0 to 1."""
        cell = np.searchsorted(self.knots[1:-1], x, side="right")
        return cell, np.clip((x - self.knots[cell]) / np.diff(self.knots)[cell], 0, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Grid(Effect):
    """`values` runs along the second side first. `knots` (2, 2) holds the two outer corners.

    Beyond the grid it adds a straight line along each axis, with one slope for all values of the
    other, since a slope that varied could undo the other's shape. `near` marks the cells of an
    even raster that have rows near them.
    """

    sides: tuple[Side, ...]
    near: Array

    def entries(self, x: Array) -> tuple[Array, Array]:
        """Those of the grid alone, which is all of it within its corners."""
        (i, s), (j, t) = (side.cells(own) for side, own in zip(self.sides, x.T, strict=True))
        step = len(self.sides[1].knots)
        slots = i * step + j + np.array([[0], [1], [step], [step + 1]])
        return slots, np.array([(1 - s) * (1 - t), (1 - s) * t, s * (1 - t), s * t])

    def _beyond(self, x: Array) -> Array:
        """How far (4, n) each row lies below and above the first side, and then the second."""
        outside = x.T[:, None] - self.knots.T[:, :, None]
        return np.stack([np.minimum(outside[:, 0], 0), np.maximum(outside[:, 1], 0)], 1).reshape(
            4, -1
        )

    def _slopes(self, values: Array, a: int) -> Array:
        """(cells, other knots, ...) along side a, for values (size, ...)."""
        table = values.reshape(*(len(side.knots) for side in self.sides), *values.shape[1:])
        return (np.diff(table.swapaxes(0, a), axis=0).T / np.diff(self.sides[a].knots)).T

    def edges(self, values: Array) -> Array:
        """The four slopes beyond: the mean at the edge, or the nearest that a bend allows."""
        found = []
        for a, side in enumerate(self.sides):
            slopes, shape = self._slopes(values, a), SHAPES[side.shape]
            sign, bend = shape.slope, shape.bend
            for edge, outward in ((slopes[0], -bend), (slopes[-1], bend)):
                mean = self.sides[1 - a].shares @ edge
                mean = np.where(sign * mean < 0, 0.0, mean)
                slope = outward * (outward * edge).max(axis=0) if abs(bend) == 1 else mean
                found.append(0 * slope if side.flat else slope)
        return np.array(found)

    def __call__(self, x: Array) -> Array:
        inside, beyond = super().__call__(x), self._beyond(x)
        return inside + (self.edges(self.values) * beyond.T).sum(axis=1) if beyond.any() else inside

    def bends(self, shape: Shape) -> bool:
        return True

    def among(self, shapes: Sequence[Shape]) -> Self:
        sides = (
            replace(side, shape=shapes[side.host].name)
            if side.follows and side.host is not None
            else side
            for side in self.sides
        )
        return replace(self, sides=tuple(sides))

    def finish_draws(self, free: Array, shaped: Array, noise: Array) -> None:
        """Mend draws (size, n) that were moved from `free` to the nearest `shaped` ones, in place.

        The nearest monotone surface is hardly ever level, since some part of the noise rises. But
        one that does not rise on average must be, so such draws are averaged along that side, which
        keeps the shape of the other. On a plateau the move also takes out the spread and leaves
        the bias which that covered. So the typical loss of variance returns as a random level, from
        standard normals (n,).
        """
        sizes = [len(side.knots) for side in self.sides]
        for a, (side, other) in enumerate((self.sides, self.sides[::-1])):
            if abs(sign := SHAPES[side.shape].slope) == 1 and side.host is None:
                before, after = (v.reshape(*sizes, -1).swapaxes(0, a) for v in (free, shaped))
                line = side.shares * (np.cumsum(side.shares) - side.shares / 2 - 0.5)
                idle = sign * np.einsum("i,j,ijn->n", line, other.shares, before) <= 0
                after[:, :, idle] = np.einsum("i,ijn->jn", side.shares, after[:, :, idle])
        lost = np.median(free.var(axis=1) - shaped.var(axis=1))
        shaped += np.sqrt(max(lost, 0.0)) * noise

    def continued(
        self, draws: Array, shape: Shape, noise: Array, seen: float
    ) -> tuple[Effect, Array]:
        """Beyond an edge the slope may change by as much as it varies within."""
        edges = self.edges(draws)
        for a, side in enumerate(self.sides):
            own, turn = SHAPES[side.shape], noise * self._slopes(draws, a).std(axis=(0, 1))
            if side.host is None and not side.flat:  # a host's draws turn already
                turn = turn if own.bend == EITHER else own.bend * np.abs(turn) * [[-1], [1]]
                turned = edges[2 * a : 2 * a + 2] + turn
                edges[2 * a : 2 * a + 2] = np.where(own.slope * turned < 0, 0.0, turned)
        values = np.vstack([draws, edges])
        return _Drawn(self.knots, 0 * values[:, 0], sides=self.sides, near=self.near), values

    def named(self, shape: str) -> str:
        return ",".join(side.shape for side in self.sides)

    @property
    def extent(self) -> Array:
        """Each argument's least, middle and largest value."""
        return np.array([self.knots[0], self.knots.mean(axis=0), self.knots[1]])

    def supported(self, x: Array) -> Array:
        return self.near[*raster_cells(x, self.knots, len(self.near))]

    def table(self, names: Sequence[str], levels: Sequence[Any], rule: str) -> dict[str, Any]:
        x, z = (each.ravel() for each in np.meshgrid(*(s.knots for s in self.sides), indexing="ij"))
        (x_ends, z_ends), gap, none = self.knots.T, np.full(2, np.nan), np.zeros(len(x))
        return {
            "x": np.r_[x, x_ends, gap],
            "z": np.r_[z, gap, z_ends],
            "value": np.r_[self.values, np.zeros(4)],
            "slope": np.r_[none, self.edges(self.values)],
            "kind": "surface",
            "extrapolate": rule,
        }

    def picture(self, slopes: bool) -> str | None:
        return None if slopes else "contours"


class _Drawn(Grid):
    """A grid whose last four values are its slopes beyond, which makes it linear everywhere."""

    def entries(self, x: Array) -> tuple[Array, Array]:
        (slots, sizes), beyond = super().entries(x), self._beyond(x)
        last = np.broadcast_to(len(self.values) - 4 + np.arange(4)[:, None], beyond.shape)
        return np.vstack([slots, last]), np.vstack([sizes, beyond])


def raster_cells(x: Array, corners: Array, count: int) -> Array:
    """(2, n): the cells of an even raster between two corners."""
    places = (x - corners[0]) / (corners[1] - corners[0]) * count
    return np.clip(places, 0, count - 1).astype(np.intp).T
