"""A smooth function of two variables, with a shape along either or neither."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from shapegam import constants as tuned
from shapegam.kernels import hats
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms import surface_priors
from shapegam.terms.axis import Axis
from shapegam.terms.base import Basis, Term
from shapegam.terms.grid import Grid, Side, raster_cells
from shapegam.terms.knots import Knots
from shapegam.terms.penalties import Masses
from shapegam.terms.shapes import SHAPES

_RASTER = 40


def _spread_knots(axis: Axis, count: int) -> Array:
    values = axis.quantiles
    if len(values) <= count:
        return values if len(values) > 1 else values[0] + np.array([0, 1 + abs(values[0])])
    blend = np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)
    places = np.interp(np.linspace(0, 2, count), blend, np.arange(len(values)))
    return np.unique(values[np.rint(places).astype(np.intp)])


@dataclass(frozen=True, eq=False, kw_only=True)
class GridBasis(Knots):
    """Its slots are a grid's values, in their order, and its `knots` merely count them.

    `hosts` are the bases that its sides name.
    """

    grid: Grid
    hosts: tuple[Basis | None, ...]
    positions: Array  # (2, n): each row's place among the knots of each side
    mass: Array  # the rows' weight, shared out among the slots

    def multipliers(self) -> list[Array | None]:
        """Each of the two rows of the grid that a point lies between is one strand."""
        share = self.positions[0] - self._rows
        return [self.term.axis.times(1 - share), self.term.axis.times(share)]

    @cached_property
    def _rows(self) -> Array:
        return np.minimum(np.floor(self.positions[0]), len(self.grid.sides[0].knots) - 2)

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        step = len(self.grid.sides[1].knots)
        positions[0] = self._rows * step + self.positions[1]
        positions[1] = positions[0] + step
        return Masses(self.mass[None], self.mass * self.term.axis.centred / (self.mass.sum() or 1))

    def effect(self, table: Array, values: Array, surface: Any = None) -> Any:
        return replace(self.grid, values=values)

    def with_pilot(self, precision: Array, signal: float) -> Basis:
        return self._with_prior(surface_priors.pilot_prior(self.grid.sides, precision, signal), 1.0)

    def with_learnt(
        self, precision: Array, moment: Array, excess: Array | None, dispersion: float
    ) -> Basis:
        prior = surface_priors.learn_prior(self.grid.sides, precision, moment)
        return self._with_prior(prior, dispersion)

    def coarse(self, weights: Array, nobs: int) -> "GridBasis":
        assert isinstance(self.term, SurfaceTerm)
        hosts = {j: host for j, host in zip(self.term.hosts, self.hosts, strict=True) if host}
        return self.term.test_basis(hosts, weights, nobs)

    def directions(self) -> tuple[Array, Array]:
        """Values (m, slots) that span it, as products of polynomials in the knots' ranks.

        With them comes each one's degree, which is 0 for a main effect that a host holds.
        """
        powers = []
        for side in self.grid.sides:
            ranks = np.linspace(-1, 1, len(side.knots))
            powers.append(np.polynomial.legendre.legvander(ranks, len(ranks) - 1).T)
        first, second = np.indices([len(each) for each in powers]).reshape(2, -1)
        degrees, (x, z) = np.maximum(first, second), self.grid.sides
        degrees[((x.host is not None) & (second == 0)) | ((z.host is not None) & (first == 0))] = 0
        return np.kron(*powers)[1:], degrees[1:]


@dataclass(frozen=True, eq=False)
class SurfaceTerm(Term):
    """Beside a main curve of one of its arguments, its host, it is what that curve leaves."""

    ordered = False
    follows: ClassVar[bool] = False  # its hosts' shapes
    knot_rate: ClassVar[float] = tuned.GRID_KNOTS

    @property
    def constant(self) -> bool:
        return all(len(axis.quantiles) < 2 for axis in self.axis.margins)

    def flat(self) -> Grid:
        return self._on([_spread_knots(axis, 2) for axis in self.axis.margins], None, {}).grid

    def _count(self, weights: Array, nobs: int) -> int:
        rows = nobs * (1.0 if self.axis.by is None else np.average(self.axis.by != 0, 0, weights))
        return int(np.clip(round(self.knot_rate * rows**0.25), 3, tuned.MOST_GRID_KNOTS))

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> Basis:
        return self.beside(Basis(self, SHAPES["s"]), {}, weights, nobs)

    def beside(self, own: Basis, bases: Mapping[int, Any], weights: Array, nobs: int) -> Basis:
        """A surface can bend only where its host can make up for that, so they share knots."""
        count, knots = self.knots if isinstance(self.knots, int) else self._count(weights, nobs), []
        for axis, number in zip(self.axis.margins, self.hosts, strict=True):
            knots.append(_spread_knots(axis, count))
            host = None if number is None else bases.get(number)
            if host and (self.follows or len(host.knots) > 2):
                nearest = np.abs(host.knots[:, None] - knots[-1]).argmin(axis=0)
                knots[-1] = host.knots[np.unique([0, *nearest, len(host.knots) - 1])]
        return self._on(knots, weights, bases)

    def test_basis(self, bases: Mapping[Any, Basis], weights: Array, nobs: int) -> GridBasis:
        """A coarse grid without shapes."""
        count, knots = int(np.clip(nobs**0.25, *tuned.TEST_GRID_RANGE)), []
        for axis, number in zip(self.axis.margins, self.hosts, strict=True):
            straight = self.follows and number is not None and bases[number].shape.name == "lin"
            values = (
                _spread_knots(axis, 2) if straight or len(axis.quantiles) < 2 else axis.quantiles
            )
            knots.append(evenly_ranked(values, count))
        basis = self._on(knots, weights, bases)
        sides = tuple(replace(side, shape="s") for side in basis.grid.sides)
        return replace(basis, grid=replace(basis.grid, sides=sides))

    def _on(self, knots: list[Array], weights: Array | None, bases: Mapping[int, Any]) -> GridBasis:
        axis, positions = self.axis, np.empty((2, len(self.axis.x)))
        weights = axis.times(np.ones(len(axis.x)) if weights is None else weights, 2)
        sides, hosts = [], [None if j is None else bases.get(j) for j in self.hosts]
        for a, (margin, own, host) in enumerate(zip(axis.margins, knots, hosts, strict=True)):
            hats.locate(margin.x, np.array(own), False, positions[a])
            shares = hats.slot_sums(hats.own_products(positions[a], weights, len(own)))
            side = Side(own, shares / (shares.sum() or 1.0), self.shapes[a], flat=self.flat_beyond)
            if host:
                side = replace(side, host=self.hosts[a], follows=self.follows)
                side = replace(side, flat=side.flat or host.term.flat_beyond)
            sides.append(replace(side, shape=host.shape.name) if host and self.follows else side)
        corners, size = np.transpose([own[[0, -1]] for own in knots]), len(knots[0]) * len(knots[1])
        grid = Grid(corners, np.zeros(size), sides=tuple(sides), near=self._near(corners))
        slots, sizes = grid.entries(axis.x)
        mass = np.bincount(slots.ravel(), (sizes * weights).ravel(), size)
        order = np.arange(float(size))
        return GridBasis(
            self,
            SHAPES["s"],
            order,
            True,
            grid=grid,
            hosts=tuple(hosts),
            positions=positions,
            mass=mass,
        )

    def _near(self, corners: Array) -> Array:
        empty = np.ones((_RASTER, _RASTER), dtype=bool)
        empty[*raster_cells(self.axis.present, corners, _RASTER)] = False
        return ndimage.distance_transform_edt(empty) <= tuned.NEAR_ROWS * _RASTER

    def stand_in(self, weights: Array) -> Array:
        """A coarser grid without a penalty, bar what its hosts hold."""
        count = int(np.clip(round(len(self.axis.present) ** 0.25), 2, tuned.MOST_STAND_IN_KNOTS))
        basis = self._on([_spread_knots(axis, count) for axis in self.axis.margins], weights, {})
        factors = []
        for side, other in zip(basis.grid.sides, self.hosts[::-1], strict=True):
            own = np.eye(len(side.knots))
            factors.append(own if other is None else (own - side.shares)[:, 1:])
        return self.axis.times((basis.grid.design(self.axis.x) @ np.kron(*factors)).T)

    def probes(self, bend: int, degree: int = 2) -> Array:
        """The lines that no host holds, and their product."""
        x, z = (axis.x - np.median(axis.quantiles) for axis in self.axis.margins)
        lines = [own for own, host in zip((x, z), self.hosts, strict=True) if host is None]
        return self.axis.times(
            np.array([*lines, x * z][: (0, len(lines), 3)[degree]]).reshape(-1, len(x))
        )


class PairTerm(SurfaceTerm):
    """An interaction that the data found. With it, predictions keep the shapes of both curves."""

    follows = True
    knot_rate = tuned.PAIR_KNOTS

    @classmethod
    def of(cls, terms: Sequence[Term], hosts: tuple[int, int]) -> "PairTerm":
        """The surface of two curves. It is zero where either plays no part."""
        first, second = (terms[j] for j in hosts)
        by = first.axis.by if second.axis.by is None else first.axis.times(second.axis.by)
        axis, name = Axis(np.c_[first.axis.x, second.axis.x], by), f"{first.name},{second.name}"
        return cls(name, axis, ("s",), shapes=("s", "s"), hosts=hosts)
