"""A surface on a grid, as the solvers see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from shapegam.constants import NEAR_ROWS
from shapegam.kernels import hats
from shapegam.support.arrays import Array
from shapegam.terms import surface_priors
from shapegam.terms.base import Basis, Term
from shapegam.terms.grid import Grid, Side, raster_cells
from shapegam.terms.knots import Knots
from shapegam.terms.penalties import Masses
from shapegam.terms.shapes import SHAPES, Shape

_RASTER = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class GridBasis(Knots):
    """Its slots are a grid's values, in their order, and its `knots` merely count them.

    `hosts` are the bases that its sides name, and `positions` (2, n) is each row's place among the
    knots of each side.
    """

    sides: tuple[Side, ...]
    hosts: tuple[Basis | None, ...]
    positions: Array

    @classmethod
    def of(
        cls, term: Term, sides: Sequence[Side], hosts: Sequence[Basis | None], weights: Array
    ) -> "GridBasis":
        """The basis on these sides, whose shares it fills in."""
        positions, weights, own = np.empty((2, len(weights))), term.axis.times(weights, 2), []
        for side, axis, position in zip(sides, term.axis.margins, positions, strict=True):
            hats.locate(axis.x, np.array(side.knots), False, position)
            mass = hats.slot_sums(hats.own_products(position, weights, len(side.knots)))
            own.append(replace(side, shares=mass / (mass.sum() or 1.0)))
        order = np.arange(float(len(own[0].knots) * len(own[1].knots)))
        grid: Any = {"sides": tuple(own), "hosts": tuple(hosts), "positions": positions}
        return cls(term, SHAPES["s"], order, steps=True, **grid)

    def on(self, term: Term) -> "GridBasis":
        return self.of(term, self.sides, (None, None), np.ones(len(term.axis.x)))

    @cached_property
    def grid(self) -> Grid:
        """Its effect when every value is zero."""
        corners = np.transpose([side.knots[[0, -1]] for side in self.sides])
        empty = np.ones((_RASTER, _RASTER), dtype=bool)
        empty[*raster_cells(self.term.axis.present, corners, _RASTER)] = False
        # An experiment speaks for what lies between its few settings.
        settings = (axis.quantiles for axis in self.term.axis.margins)
        gaps = [np.diff(v).max() / np.ptp(v) if 1 < len(v) < _RASTER / 2 else 0 for v in settings]
        near = ndimage.distance_transform_edt(
            empty, 1 / np.maximum(0.8 * np.array(gaps), NEAR_ROWS)
        )
        near = near <= _RASTER
        return Grid(corners, 0 * self.knots, sides=self.sides, near=near)

    @property
    def shapes(self) -> list[Shape]:
        return [SHAPES[side.shape] for side in self.sides]

    def _between(self) -> tuple[Array, Array]:
        """The row of the grid below each point, and how far the point lies towards the next."""
        row = np.minimum(np.floor(self.positions[0]), len(self.sides[0].knots) - 2)
        return row, self.positions[0] - row

    def multipliers(self) -> list[Array | None]:
        """Each of those two rows is one strand."""
        share = self._between()[1]
        return [self.term.axis.times(1 - share), self.term.axis.times(share)]

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        """Each slot's mass is lumped on itself, since no ridge ever needs the rest."""
        (row, share), step, axis = self._between(), len(self.sides[1].knots), self.term.axis
        positions[0] = row * step + self.positions[1]
        positions[1] = positions[0] + step
        strands = zip(positions, axis.times(weights, 2) * [1 - share, share], strict=True)
        mass = hats.slot_sums(np.sum([hats.own_products(*s, len(table)) for s in strands], axis=0))
        return Masses(mass[None], mass * axis.centred / (mass.sum() or 1.0))

    def effect(self, table: Array, values: Array, surface: Any = None) -> Any:
        return replace(self.grid, values=values)

    @cached_property
    def _kinds(self) -> surface_priors.Kinds:
        return surface_priors.kinds(self.sides)

    def with_pilot(self, precision: Array, signal: float) -> Basis:
        return self._with_prior(surface_priors.pilot_prior(self._kinds[0], precision, signal), 1.0)

    def with_learnt(
        self, precision: Array, moment: Array, excess: Array | None, dispersion: float
    ) -> Basis:
        prior = surface_priors.learn_prior(self._kinds, precision, moment)
        return self._with_prior(prior, dispersion)

    def directions(self) -> tuple[Array, Array]:
        """Values (m, slots) that span it, as products of polynomials in the knots' ranks.

        With them comes each one's degree, which is 0 for a main effect that a host holds.
        """
        powers = []
        for side in self.sides:
            ranks = np.linspace(-1, 1, len(side.knots))
            powers.append(np.polynomial.legendre.legvander(ranks, len(ranks) - 1).T)
        first, second = np.indices([len(each) for each in powers]).reshape(2, -1)
        degrees, (x, z) = np.maximum(first, second), self.sides
        degrees[((x.host is not None) & (second == 0)) | ((z.host is not None) & (first == 0))] = 0
        return np.kron(*powers)[1:], degrees[1:]
