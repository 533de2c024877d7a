"""A smooth curve that repeats: its last knot is joined to its first, one period on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.constants import COARSE_CYCLE, WIDE_GAP
from shapegam.kernels import hats
from shapegam.support.arrays import Array
from shapegam.terms.axis import TIE_TOLERANCE, Axis
from shapegam.terms.base import Basis
from shapegam.terms.curve import Curve
from shapegam.terms.effect import Effect
from shapegam.terms.knots import Knots, fixed_roughness, smooth_knots, with_knot
from shapegam.terms.penalties import Masses, Roughness
from shapegam.terms.shapes import SHAPES, Shape
from shapegam.terms.smooth_curve import CurveTerm


@dataclass(frozen=True, eq=False)
class Cycle(Curve):
    """Its knots lie from 0 up to the period."""

    period: float = field(kw_only=True)

    @cached_property
    def _one_turn(self) -> Curve:
        """The open curve from the first knot to its return."""
        knots = np.append(self.knots, self.knots[0] + self.period)
        return Curve(knots, np.append(self.values, self.values[0]))

    def _within(self, x: Array) -> Array:
        phase = x % self.period
        return np.where(phase < self.knots[0], phase + self.period, phase)

    @property
    def slopes(self) -> Array:
        return self._one_turn.slopes[:-1]

    def entries(self, x: Array) -> tuple[Array, Array]:
        slots, sizes = self._one_turn.entries(self._within(x))
        return slots % len(self.knots), sizes

    def __call__(self, x: Array) -> Array:
        return self._one_turn(self._within(x))

    def continued(
        self, draws: Array, shape: Shape, noise: Array, seen: float
    ) -> tuple[Effect, Array]:
        """Nothing lies beyond its knots."""
        return self, draws

    def aligned(self, fits: Sequence[Effect]) -> Sequence[Effect]:
        return fits

    def table(self, names: Sequence[str], levels: Sequence[Any], rule: str) -> dict[str, Any]:
        own = {"kind": "cycle", "extrapolate": None, "period": self.period}
        return super().table(names, levels, rule) | own


class Ring(Knots):
    """The cell that closes the cycle joins two slots that are no neighbours, so a row's two
    non-zeros are a strand each."""

    def curve(self, knots: Array, values: Array, stepped: bool = False) -> Cycle:
        return Cycle(knots, values, period=self.term.axis.period)

    @cached_property
    def _entries(self) -> tuple[Array, Array]:
        return self.curve(self.knots, self.knots).entries(self.term.axis.x)

    def multipliers(self) -> list[Array | None]:
        return list(self.term.axis.times(self._entries[1]))

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        axis, (slots, sizes), size = self.term.axis, self._entries, len(table)
        positions[:], own = slots, axis.times(weights, 2)
        unrolled, bands = (
            hats.own_products(slots[0] + sizes[1], own, size + 1),
            np.zeros((size,) * 2),
        )
        bands[:2] = unrolled[:, :size]
        bands[0, 0] += unrolled[0, size]
        bands[-1, 0] += unrolled[1, size - 1]
        mass = np.bincount(
            slots.ravel(), (sizes * (weights if self.overall else own)).ravel(), size
        )
        share = self.at_zero(self.knots)
        return Masses(bands, mass * (axis.centred / mass.sum()) if share is None else share)


class CyclicTerm(CurveTerm):
    """Its axis has a `period`, and holds each row's phase. Its one shape is `s`."""

    @cached_property
    def _turn(self) -> Array:
        """The distinct phases, from the end of the widest gap round to there again.

        The data then decide where the knots go, and the place of the seam does not.
        """
        values, period = self.axis.values, self.axis.period
        gaps = np.diff(values, prepend=values[-1] - period)
        values, gaps = (each[gaps > TIE_TOLERANCE * period] for each in (values, gaps))
        first = int(np.argmax(gaps > gaps.max() - TIE_TOLERANCE * period))
        return np.append(values[first:], values[: first + 1] + period)

    @property
    def constant(self) -> bool:
        return len(self._turn) < 3

    def flat(self) -> Cycle:
        return Cycle(np.zeros(1), np.zeros(1), period=self.axis.period)

    def _knots(self, wanted: int | tuple[float, ...] | None, nobs: int, curves: int) -> Array:
        axis, turn = self.axis, self._turn
        if isinstance(wanted, tuple):
            knots = np.unique(np.array(wanted) % axis.period)
        else:
            unrolled = Axis(turn, levels=axis.levels)
            knots = smooth_knots(unrolled, wanted and wanted + 1, nobs, curves)
            if wanted is None and not axis.levels:
                knots = _filled(knots, turn)
            knots = np.sort(knots[:-1] % axis.period)
        if axis.bound and axis.zero_at is not None:
            knots = with_knot(knots, axis.zero_at % axis.period)
        return knots[np.diff(knots, append=knots[0] + axis.period) > TIE_TOLERANCE * axis.period]

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> Basis:
        knots, period = self._knots(self.knots, nobs, curves), self.axis.period
        ring = Ring(self, SHAPES["s"], knots, steps=True, overall=self.axis.shared)
        if self.sp is None or len(knots) < 3:
            return ring
        around = np.r_[knots[-1] - period, knots, knots[0] + period]
        closing = -np.diff(knots) / (around[1] - around[0])  # the slope that undoes all the others
        bends = np.diff(np.vstack([closing, np.eye(len(knots) - 1), closing]), axis=0)
        root = fixed_roughness(self.sp, weights, around, period)
        return ring.penalised(Roughness(root[:, None] * bends))

    def candidate(self, coarse: bool = False) -> Any:
        return None if self.constant else self

    def stand_in(self, weights: Array) -> Array:
        return np.empty((0, len(weights)))

    def coarse_knots(self, nobs: int) -> Array:
        """More than an open curve has, as selection would credit its misfit to other terms."""
        share = len(self.axis.present) / len(self.axis.x)
        count = int(np.clip(np.sqrt(share * nobs), *COARSE_CYCLE))
        return self._knots(self.knots or count, nobs, 1)

    def coarse_basis(self, shape: str, knots: Array) -> Basis:
        return Ring(self, SHAPES["s"], knots, steps=True)

    def probes(self, bend: int, degree: int = 2) -> Array:
        """The first harmonic."""
        angle = 2 * np.pi * (self.axis.x - self._turn[0]) / self.axis.period
        waves = np.array([np.cos(angle), np.sin(angle)])
        return self.axis.times(waves[: min(degree, len(self._turn) - 2)])


def _filled(knots: Array, turn: Array) -> Array:
    """With knots all along any part of the cycle that the data leave out, and where they end."""
    widest = WIDE_GAP * np.ptp(turn)
    if turn[-1] - turn[-2] <= max(widest, 1.0 * (np.diff(turn).min() == 1)):  # counts have no gaps
        return knots
    pieces = int(np.ceil((turn[-1] - turn[-2]) / widest - 1e-6))
    return np.append(knots[knots < turn[-2]], np.linspace(turn[-2], turn[-1], pieces + 1))
