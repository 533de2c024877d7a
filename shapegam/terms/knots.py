"""A curve on fixed knots: where they go, its prior, and its extreme curves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from shapegam.constants import (
    EVEN_KNOT_SHARE,
    GAP_PIECES,
    KNOT_BUDGET,
    MOST_KNOTS,
    SMOOTH_KNOTS,
    WIDE_GAP,
)
from shapegam.kernels import generators as gen
from shapegam.kernels import hats
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.support.cholesky import cholesky
from shapegam.terms import priors
from shapegam.terms.axis import TIE_TOLERANCE, Axis
from shapegam.terms.base import Basis, UnitBall
from shapegam.terms.curve import Cone, Curve
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Roughness
from shapegam.terms.warp import Warp


def spread_knots(values: Array, count: int, even: float) -> Array:
    """Up to `count` of the sorted values: evenly in rank, bar a share that is `even` in range."""
    if len(values) <= count:
        return values
    ranks = np.linspace(0, 1, len(values))
    blend = (1 - even) * ranks + even * (values - values[0]) / np.ptp(values)
    places = np.interp(np.linspace(0, 1, count), blend, np.arange(len(values)))
    return values[np.rint(places).astype(np.intp)]


def smooth_knots(axis: Axis, wanted: int | tuple[float, ...] | None, n: int, curves: int) -> Array:
    """The user's knots, or more as n grows and fewer as curves multiply: mostly at quantiles."""
    values = axis.quantiles
    if isinstance(wanted, tuple):
        return np.union1d(values[[0, -1]], [t for t in wanted if values[0] < t < values[-1]])
    if wanted is not None:
        return evenly_ranked(values, wanted)
    most = min(MOST_KNOTS, max(KNOT_BUDGET / curves, 3))
    count, span = int(min(SMOOTH_KNOTS[0] * n ** SMOOTH_KNOTS[1], most)), np.ptp(values)
    knots = spread_knots(values, count, EVEN_KNOT_SHARE)
    # With many rows, even the outermost thousandth can be long enough to bend.
    ends = zip(axis.tails, (values[:2], values[-2:]), strict=True)
    tails = [tail for tail, gap in ends if np.ptp(gap) > span / count]
    knots = np.unique(np.concatenate([knots, *tails]))
    if axis.levels or len(knots) < 3 or (np.diff(values) == 1).all():  # nothing lies between counts
        return knots
    filled = _gaps_filled(knots, values)
    return filled if len(filled) <= most else knots


def _gaps_filled(knots: Array, values: Array) -> Array:
    """With more knots across each wide gap between values, on a log scale if they are skewed."""
    warp = Warp.of(knots)
    seen = warp.forward(values)
    wide = seen[:-1][seen[1:] - seen[:-1] > WIDE_GAP * (1 + 1e-6)]
    if not len(wide):
        return knots
    places, more = warp.forward(knots), [knots]
    for cell in np.unique(np.searchsorted(places, wide, side="right") - 1).tolist():
        low, high = places[cell : cell + 2]
        pieces = min(int(np.ceil((high - low) / WIDE_GAP - 1e-6)), GAP_PIECES)
        more.append(warp.back(np.linspace(low, high, pieces + 1)[1:-1]))
    return np.unique(np.concatenate(more))


def with_knot(knots: Array, place: float) -> Array:
    """With a knot there. An inner one that is much nearer than its neighbours gives way."""
    k = int(np.abs(knots - place).argmin())
    inner = 0 < k < len(knots) - 1
    near = np.diff(knots[k - 1 : k + 2]).min() / 4 if inner else TIE_TOLERANCE * np.ptp(knots)
    return np.union1d(np.delete(knots, k) if abs(knots[k] - place) <= near else knots, [place])


def through_zero(axis: Axis, knots: Array, bridged: bool = False) -> Array:
    """With a knot at a `zero_at` that is a constraint, and if `bridged` more on the way there."""
    if not axis.bound or axis.zero_at is None:
        return knots
    end, more = np.clip(axis.zero_at, *knots[[0, -1]]), with_knot(knots, axis.zero_at)
    if not bridged or axis.levels:
        return more
    pieces = min(np.ceil(abs(end - axis.zero_at) / (WIDE_GAP * np.ptp(more))), GAP_PIECES)
    return np.union1d(more, np.linspace(end, axis.zero_at, int(pieces) + 1)[1:-1])


def fixed_roughness(sp: float, weights: Array, knots: Array, span: float) -> Array:
    """What multiplies the change of slope at each inner knot, in the penalty that `sp=` sets."""
    return span * np.sqrt(sp * weights.sum() * 2 * span / (knots[2:] - knots[:-2]))


class Knots(Cone):
    """A curve that is straight between fixed knots."""

    def locate(self, table: Array, position: Array) -> None:
        hats.locate(self.term.axis.x, np.array(self.knots), False, position)

    def effect(self, table: Array, values: Array, surface: Any = None) -> Curve:
        return self.curve(self.knots, values)

    @property
    def learns(self) -> bool:
        return len(self.knots) > 2 and Roughness not in self.penalties

    def free_table(self) -> Array:
        """Its level, if it has one, and its increments."""
        table = gen.new_table(self.knots, gen.STEP, gen.EITHER)
        if self.term.axis.centred:
            table[0, gen.SIGN] = gen.OFF
        return table

    def with_pilot(self, precision: Array, signal: float) -> Basis:
        prior = priors.pilot_prior(self.knots, precision, signal, self.term.axis.period)
        return self._with_prior(prior, 1.0)

    def with_learnt(
        self, precision: Array, moment: Array, excess: Array | None, dispersion: float
    ) -> Basis:
        data = precision, moment, excess
        prior, likelihood = priors.learn_prior(self.knots, self.shape, *data, self.term.axis.period)
        return replace(self._with_prior(prior, dispersion), likelihood=likelihood)

    def _with_prior(self, prior: priors.Prior, dispersion: float) -> Basis:
        covariance = prior.covariance / dispersion
        factor = cholesky(covariance, (each * np.diag(covariance) for each in (0, 1e-9)))
        root = lapack.dtrtri(factor, lower=True)[0]
        return self.penalised(Roughness(root * np.diff(self.knots), root @ prior.mean))

    def unit_ball(self, weights: Array) -> UnitBall:
        straight = self.shape.bend == gen.OFF
        return box_ball(self, Curve(self.knots, 0 * self.knots), weights, straight)


def box_ball(basis: Basis, flat: Effect, weights: Array, straight: bool = False) -> UnitBall:
    """The unit ball of a basis whose values are free, or on a line."""
    axis = basis.term.axis
    to_slots = flat.design(axis.x).T.tocsr()
    mass = to_slots @ axis.times(weights, 2)
    share = mass / mass.sum() * axis.centred

    def reach(residual: Array) -> tuple[float, Callable[[], Effect]]:
        pull = to_slots @ axis.times(residual[basis.term.output])
        heights = np.where(pull < 0, -1.0, 1.0)
        if straight:
            line = flat.knots - share @ flat.knots
            heights = np.sign(line @ pull) * line / np.abs(line).max()
        elif axis.centred:  # raise the values of best gain per weight until half the weight is up
            order = np.argsort(-pull / np.maximum(share, 1e-300))
            part = np.maximum(share[order], 1e-300)
            heights[order] = 2 * np.clip((0.5 - np.cumsum(part) + part) / part, 0, 1) - 1
        return float(heights @ pull), partial(type(flat), flat.knots, heights)

    return reach
