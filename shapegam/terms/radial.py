"""A smooth function of several variables, which is a joint term in the reference model.

It is the cubic radial spline through its values at some centres (Duchon 1977). It has no shape:
folding.py gives each of its posterior draws one.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from shapegam.constants import JOINT_CENTRES, MOST_CENTRES
from shapegam.support.arrays import Array
from shapegam.terms import priors
from shapegam.terms.base import Basis, Term
from shapegam.terms.effect import Effect
from shapegam.terms.folding import Folding, Yardstick
from shapegam.terms.knots import Knots
from shapegam.terms.penalties import Masses
from shapegam.terms.radial_prior import RadialModels
from shapegam.terms.region import Region
from shapegam.terms.shapes import SHAPES, Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Radial(Effect):
    """`knots` (m, d) are the centres, as places in the `region`, about `spacing` apart."""

    region: Region
    spacing: float

    def _features(self, x: Array) -> tuple[Array, Array]:
        """The radial functions at x, and the trends: planes on the region's scales and on x's."""
        places, (low, high) = self.region.forward(x), self.region.ends
        plain = ((x - low) / np.where(high > low, high - low, np.inf))[:, self._warped]
        return cdist(places, self.knots) ** 3, np.column_stack([np.ones(len(x)), places, plain])

    @property
    def _warped(self) -> Array:
        return self.region.warps[:, 2] > 0

    @cached_property
    def _cardinal(self) -> Array:
        """From values to the features' coefficients. The centres may not tell all trends apart."""
        radial, trends = self._features(self.region.back(self.knots))
        unseen = np.linalg.pinv(trends, 1e-8)
        free = np.eye(len(radial)) - trends @ unseen
        weights = np.linalg.solve(free @ radial @ free + trends @ unseen, free)
        return np.vstack([weights, unseen - unseen @ radial @ weights])

    def entries(self, x: Array) -> tuple[Array, Array]:
        sizes = self._cardinal.T @ np.hstack(self._features(x)).T
        return np.broadcast_to(np.arange(len(sizes))[:, None], sizes.shape), sizes

    def bends(self, shape: Shape) -> bool:
        return True

    def projection(self, shape: Shape, centre: Array, root: Array) -> Folding:
        nodes = self.region.nodes(self.knots, self.spacing)
        at_nodes = self.entries(self.region.back(nodes))[1].T
        return Folding(Yardstick(self.region, nodes, shape, at_nodes, root), centre, root)


@dataclass(frozen=True, eq=False)
class Centres(Knots):
    """The values at the centres, as a free curve over their numbers with a prior of its own.

    The functions of the centres add up to one, like a curve's hats, but each is a strand.
    """

    flat: Radial = field(kw_only=True)

    @classmethod
    def of(cls, term: Term, nobs: int) -> "Centres | None":
        """The term's basis, or None if its rows are all at one point."""
        region, (factor, power) = Region.of(term.axis), JOINT_CENTRES
        if not region.sides.any():
            return None
        # Half of the rows are kept for the noise, but a plane must have its centres.
        width = len(region.sides)
        count = max(min(factor * width * nobs**power, MOST_CENTRES, nobs / 2), 2 * width + 1)
        if len(np.unique(term.axis.present, axis=0)) == 2:  # a line, as a curve would be
            count = 2
        centres, spacing = region.centres(term.axis.present, round(count))
        flat = Radial(centres, np.zeros(len(centres)), region=region, spacing=spacing)
        return cls(term, SHAPES["s"], np.arange(float(len(centres))), steps=True, flat=flat)

    @cached_property
    def _sizes(self) -> Array:
        return self.flat.entries(self.term.axis.x)[1]

    def multipliers(self) -> list[Array | None]:
        return list(self.term.axis.times(self._sizes))

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        positions[:], axis = self.knots[:, None], self.term.axis
        squares = self._sizes * axis.times(weights, 2) @ self._sizes.T
        return Masses.of(squares, squares.sum(axis=0) * (axis.centred / (squares.sum() or 1.0)))

    def effect(self, table: Array, values: Array, surface: Any = None) -> Any:
        return replace(self.flat, values=values)

    @cached_property
    def _models(self) -> RadialModels:
        return RadialModels(self.flat.knots, self.flat.region.back(self.flat.knots))

    def with_pilot(self, precision: Array, signal: float) -> Basis:
        return self._with_prior(self._models.pilot(precision, signal), 1.0)

    def with_learnt(
        self, precision: Array, moment: Array, excess: Array | None, dispersion: float
    ) -> Basis:
        likelihood = precision, moment, excess
        prior, _ = priors.learn_prior(
            self.knots, self.shape, *likelihood, average=self._models.average
        )
        return self._with_prior(prior, dispersion)
