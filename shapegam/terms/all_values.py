"""A curve that may bend or step at every value of x, though its table holds only those in use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shapegam.kernels import generators as gen
from shapegam.kernels import hats
from shapegam.kernels.bounded_cone import best_curve
from shapegam.kernels.generators import EITHER, OFF
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis, Pricer, UnitBall
from shapegam.terms.curve import Cone, Curve
from shapegam.terms.knots import Knots
from shapegam.terms.penalties import Lasso, Ridge


class AllValues(Cone):
    """`knots` are the two ends, from which it grows by support reduction.

    Running sums price every generator, and the worst between each pair in use comes in
    (Groeneboom, Jongbloed and Wellner 2008).
    """

    def table(self) -> Array:
        table = super().table()
        if self.by_steps:
            table[-1, gen.SIGN] = OFF  # holds the end of the range; pricing adds the steps
        return table

    def resumed(self, earlier: Array | None) -> Array:
        if earlier is None:
            return self.table()
        table = earlier.copy()
        table[:, gen.COST] = cost = self.weight(Lasso)
        if cost:
            table[[0, -1], gen.COST] = self.table()[:, gen.COST]
        return table

    def locate(self, table: Array, position: Array) -> None:
        hats.locate(self.term.axis.snapped, table[:, gen.KNOT].copy(), self.by_steps, position)

    def effect(self, table: Array, values: Array, surface: Any = None) -> Curve:
        """It keeps only the knots where it changes."""
        keep = table[:, gen.COEF] != 0
        keep[0] = keep[-1] = True
        knots, values = table[keep, gen.KNOT], values[keep]
        last_of_its_place = np.append(knots[1:] > knots[:-1], True)
        return Curve(knots[last_of_its_place], values[last_of_its_place], self.by_steps)

    @property
    def stepped(self) -> bool:
        return self.by_steps

    @property
    def isotonic(self) -> bool:
        return self.shape.monotone_only and self.term.axis.by is None

    @property
    def _sides(self) -> dict[int, int]:
        """The sign of each kind of generator, the one that runs to the right first."""
        if self.by_steps:
            return {gen.STEP: self.shape.slope, gen.LEFT: OFF}
        return dict(zip((gen.RIGHT, gen.LEFT), self.shape.hinge_signs, strict=True))

    def pricer(self, weights: Array, fisher: Array | None, floor: float) -> Pricer:
        """`fisher` (K, K, n) is None if it equals the weights; `floor` times those is added."""
        axis, k, ridge = self.term.axis, self.term.output, self.weight(Ridge)
        prior, cost, sides = axis.totals(weights, 2), float(self.weight(Lasso)), self._sides
        mass = prior if fisher is None else axis.totals(fisher[k, k], 2) + floor * prior
        mass = mass + ridge * prior if ridge else mass
        if (share := self.at_zero(axis.values, self.stepped)) is not None:
            # A generator's spread is then within a factor of 2 of its size about the zero.
            mass = mass + mass.sum() * np.clip(share, 0, 1)
        else:
            share = prior * (axis.centred / (prior.sum() or 1.0))
        (kind, right), (_, left) = sides.items()
        sign = self.shape.slope if self.by_steps else self.shape.bend
        cone = share, mass, axis.values, kind, (right, left, sign), cost, axis.centred

        def refine(table: Array, values: Array, residual: Array, tolerance: float) -> Any:
            pull = axis.totals(residual[k])
            if ridge:
                pull -= ridge * prior * self.effect(table, values)(axis.values)
            return gen.reprice(table, pull, *cone, tolerance)

        return refine

    def exempt_part(self) -> Basis | None:
        free = self.penalties[Lasso].free_line if Lasso in self.penalties else False
        return Knots(self.term, self.shape, self.knots) if free and not self.by_steps else None

    def entry_weight(self, weights: Array, score: Array) -> float:
        """The largest gradient of any generator, in the direction that it may take."""
        axis = self.term.axis
        pull, mass = axis.totals(score[self.term.output]), axis.totals(weights, 2)
        start, share, largest = np.array([0, len(pull)]), axis.centred * mass / mass.sum(), 0.0
        if (pinned := self.at_zero(axis.values, self.stepped)) is not None:
            share = pinned
        for kind, sign in self._sides.items():
            table = gen.new_table(axis.values, kind, sign)
            if kind == gen.RIGHT:
                table[0, gen.SIGN] = self.shape.slope  # the straight line
            gradient = gen.to_generators(pull[:, None], table, start, share)[:, 0]
            signs = table[:, gen.SIGN]
            gains = np.where(signs == EITHER, np.abs(gradient), signs * gradient)
            largest = max(largest, float(gains[signs != OFF].max(initial=0.0)))
        return largest

    def unit_ball(self, weights: Array) -> UnitBall:
        axis, (right, left) = self.term.axis, self._sides.values()
        mass, options = axis.totals(weights, 2), (left != OFF, right != OFF, self.by_steps)
        share = mass / mass.sum() * axis.centred
        # Turn the cone over, if need be, so that it is convex or rising.
        sign = self.shape.slope if self.by_steps else self.shape.bend

        def reach(residual: Array) -> tuple[float, Callable[[], Curve]]:
            pull = sign * axis.totals(residual[self.term.output])
            product, recipe = best_curve(pull, share, axis.values, *options)
            return product, partial(self._mixture, recipe, sign)

        return reach

    def _mixture(self, recipe: Array, sign: int) -> Curve:
        """The curve that `best_curve` describes."""
        x, places = self.term.axis.values, recipe[:, 2:].astype(np.intp)
        changes = np.minimum(places[:, 1] + 1, len(x) - 1) if self.by_steps else places.ravel()
        knots = x[sorted({0, len(x) - 1, *changes.tolist()})]
        heights = np.zeros(len(knots))
        for (weight, level), (low, high) in zip(recipe[:, :2].tolist(), x[places], strict=True):
            left = np.maximum(low - knots, 0) / (low - x[0] or 1.0)
            right = np.maximum(knots - high, 0) / (x[-1] - high or 1.0)
            heights += weight * (level + 2 * (left + (knots > high if self.by_steps else right)))
        return Curve(knots, sign * heights, self.by_steps)
