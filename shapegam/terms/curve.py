"""Functions of one variable that are straight, or level, between knots."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shapegam.kernels import generators as gen
from shapegam.kernels import hats
from shapegam.kernels.generators import EITHER, OFF
from shapegam.support.arrays import Array
from shapegam.terms.base import Hats
from shapegam.terms.continuation import between_and_beyond
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Lasso, Masses
from shapegam.terms.shapes import SHAPES, Shape

_NO_LASSO = Lasso(0.0)


class Curve(Effect):
    """Values at increasing knots, joined by lines or by steps that hold from each knot on."""

    @property
    def slopes(self) -> Array:
        """The slope to the right of each knot."""
        if self.stepped or len(self.knots) == 1:
            return np.zeros(len(self.knots))
        inner = np.diff(self.values) / np.diff(self.knots)
        return np.append(inner, inner[-1])

    def entries(self, x: Array) -> tuple[Array, Array]:
        if self.stepped or len(self.knots) == 1:
            return np.searchsorted(self.knots[1:], x, side="right")[None], (0 * x + 1)[None]
        cell = np.searchsorted(self.knots[1:-1], x, side="right")
        high = (x - self.knots[cell]) / np.diff(self.knots)[cell]
        return np.array([cell, cell + 1]), np.array([1 - high, high])

    def __call__(self, x: Array) -> Array:
        """The curve at x, continued in a straight line beyond the knots."""
        if self.stepped or len(self.knots) == 1:
            return super().__call__(x)
        given = (np.require(each, float, ["C", "W"]) for each in (x, self.knots, self.values))
        return hats.interpolate(*given, self.slopes)

    def cone(self, shape: Shape) -> tuple[Array, Array] | None:
        if len(self.knots) < 3 and shape.slope == EITHER:
            return None
        table = _generators(self.knots, shape, shape.monotone_only, _NO_LASSO, free=False)
        used = gen.in_use(table)
        return table[used], gen.slope_matrix(table)[:, used] * np.diff(self.knots)[:, None]

    def continued(
        self, draws: Array, shape: Shape, noise: Array, seen: float
    ) -> tuple[Effect, Array]:
        if len(self.knots) < 3:
            return self, draws
        knots, values = between_and_beyond(self.knots, draws, shape, noise, seen)
        return Curve(knots, np.zeros(len(knots))), values

    def dimension(self, centred: bool) -> float:
        """That of the face of the cone on which it lies (Meyer and Woodroofe 2000)."""
        if self.stepped:
            return float(np.count_nonzero(np.diff(self.values)) + (not centred))
        slopes = self.slopes[:-1]
        negligible = 1e-9 * np.ptp(self.values) / (np.ptp(self.knots) or 1.0)
        new = np.abs(np.diff(slopes, prepend=np.inf)) > negligible
        return float(np.sum(new & (np.abs(slopes) > negligible)) + (not centred))

    def aligned(self, fits: Sequence[Effect]) -> Sequence[Effect]:
        """On the knots of them all. Beside lines, steps become lines."""
        knots = np.unique(np.concatenate([fit.knots for fit in fits]))
        stepped = all(fit.stepped for fit in fits)
        return [Curve(knots, fit(knots), stepped) for fit in fits]

    def nearest_shape(self, menu: Sequence[str], negligible: float) -> tuple[str, float]:
        rises = np.diff(self.values)
        if len(menu) == 1 or np.abs(rises).sum() <= negligible:
            return menu[0], 0.0
        bends = np.diff(self.slopes[:-1]) * np.ptp(self.knots)
        bends[np.abs(bends) <= max(10 * negligible, 1e-6 * np.abs(rises).sum())] = 0.0
        shapes = (SHAPES[name] for name in menu if name != "zero")
        breaches = {s.name: _against(rises, s.slope) + _against(bends, s.bend) for s in shapes}
        # A larger cone must earn its place, or `s`, which nothing breaks, would always win.
        best = min(breaches, key=lambda name: breaches[name] + 0.03 * SHAPES[name].size)
        return best, 0.0 if best == "lin" else breaches[best]

    @property
    def places(self) -> Array:
        return self.knots

    def table(self, names: Sequence[str], levels: Sequence[Any], rule: str) -> dict[str, Any]:
        slopes = self.slopes
        if rule == "flat":
            slopes[-1] = 0.0
        level = np.array(levels, object)[np.rint(self.knots).astype(int)] if levels else None
        numbers = {"x": self.knots, "value": self.values, "slope": slopes}
        return numbers | {"kind": "curve", "level": level, "extrapolate": rule}

    def picture(self, slopes: bool) -> str:
        return "line"


def _against(changes: Array, sign: int) -> float:
    """The share of the changes that go against a sign."""
    total = np.abs(changes).sum()
    if sign == EITHER or not total:
        return 0.0
    return 1.0 if sign == OFF else float(np.maximum(-sign * changes, 0).sum() / total)


@dataclass(frozen=True, eq=False)
class Cone(Hats):
    """The curves of one shape, as signed combinations of hinges, or of steps.

    A convex curve is a line plus hinges with coefficients from 0 up, and a rising one is a
    constant plus such steps. `steps` makes them the generators of an unconstrained curve too.
    Only a `final` one heeds a `zero_at` that is no constraint, so no shape or prior depends on it.
    """

    knots: Array
    steps: bool = False
    final: bool = field(default=False, kw_only=True)

    @property
    def by_steps(self) -> bool:
        """Whether steps (or ramps, between fixed knots) generate the cone."""
        return self.steps or self.shape.monotone_only

    def table(self) -> Array:
        free = not self.term.axis.centred and self.shape.name != "zero"
        lasso = self.penalties.get(Lasso, _NO_LASSO)
        return _generators(self.knots, self.shape, self.by_steps, lasso, free)

    def curve(self, knots: Array, values: Array, stepped: bool = False) -> Curve:
        """The function with these values."""
        return Curve(knots, values, stepped)

    def zeroed(self) -> "Cone":
        axis = self.term.axis
        return self if axis.zero_at is None or axis.bound else replace(self, final=True)

    def at_zero(self, knots: Array, stepped: bool = False) -> Array | None:
        """Each knot's part in the value that `zero_at` fixes, or None if the mean is fixed."""
        axis = self.term.axis
        if axis.zero_at is None or not (axis.bound or self.final):
            return None
        x = np.clip(axis.zero_at, *knots[[0, -1]]) if self.term.flat_beyond else axis.zero_at
        # A table may list a place twice, and the curve takes its value from the later.
        kept = np.flatnonzero(np.append(knots[1:] > knots[:-1], True))
        slots, sizes = self.curve(knots[kept], knots[kept], stepped).entries(np.array([x]))
        return np.bincount(kept[slots.ravel()], sizes.ravel(), len(knots))

    @property
    def stepped(self) -> bool:
        """Whether its curves are level between their knots."""
        return False

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        masses = super().place(table, weights, positions)
        share = self.at_zero(table[:, gen.KNOT], self.stepped)
        return masses if share is None else Masses(masses.bands, share)


def _generators(knots: Array, shape: Shape, by_steps: bool, lasso: Lasso, free: bool) -> Array:
    """A cone's table, whose constant is in use if it is `free`."""
    if by_steps:
        table, constant = gen.new_table(knots, gen.STEP, shape.slope, lasso.weight), 0
    else:
        table, constant = gen.new_table(knots, gen.RIGHT, shape.bend, lasso.weight), -1
        # The hinge towards the nearer end is the shorter, which keeps the columns apart.
        (right, left), nearer_left = shape.hinge_signs, knots < (knots[0] + knots[-1]) / 2
        table[(right == OFF) | (nearer_left & (left != OFF)), gen.KIND] = gen.LEFT
        line_cost = 0.0 if lasso.free_line else lasso.weight
        table[0, gen.KIND : gen.COEF] = gen.RIGHT, shape.slope, line_cost
    table[constant, gen.KIND : gen.COEF] = gen.CONSTANT, EITHER if free else OFF, 0.0
    return table
