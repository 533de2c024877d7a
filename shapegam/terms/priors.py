"""A smooth curve's prior: a Bayesian average of models for its increments between knots.

Each model is a trend, plus a random function of one of a few kinds and of one size, plus perhaps
some kinks and steps. All are normal, so each one's marginal likelihood has a closed form, and
weighs it in the average. docs/methods.md gives the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from shapegam import constants as tuned
from shapegam.kernels.averaging import explore, sample
from shapegam.kernels.generators import EITHER
from shapegam.support.arrays import Array
from shapegam.support.cholesky import cholesky, definite
from shapegam.terms import cycle_priors
from shapegam.terms.shapes import SHAPES, Shape
from shapegam.terms.warp import Warp

_CLEAREST = 1e6


@dataclass(frozen=True)
class Breadth:
    """Which models there are. A fit needs the likely ones, and an interval also the possible.

    Kinks lie at `pieces` places in each cell; within one, a kink is its chord. `kink_odds` and
    `smoothest` multiply the usual. `end_odds` are those of a square-root scale from either end,
    where few rows speak for a curve, and roots and logs turn sharply.
    """

    pieces: int = 1
    kink_odds: float = 1.0
    smoothest: float = 1.0
    end_odds: float = 0.0


_FOR_FITS, _FOR_DRAWS = Breadth(), Breadth(*tuned.DRAWN_BREADTH)


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on a curve's increments."""

    mean: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`y` is `whiten` times the increments, plus white noise. `shape` is the one fitted.

    A cyclic curve has a `period`.
    """

    whiten: Array
    y: Array
    shape: str
    period: float = 0.0


@dataclass(frozen=True, eq=False)
class _Found:
    """What `explore` was given for one kind, and found, along the `axes` of its random function.

    That function's increments are `root` times standard normals, which `turned` takes to the axes.
    """

    root: Array
    turned: Array
    axes: Array
    spectrum: Array
    given: tuple[Array, ...]
    evidence: Array
    dual: Array
    mean: Array
    square: Array


@dataclass(frozen=True, eq=False)
class _Kind:
    """A trend, and the root of a random function's covariance, with its prior weight."""

    trend: Array
    root: Array
    weight: float


def _kinds(scale: Array, odds: float = 1.0) -> list[_Kind]:
    """On one scale of x: the slope is a random walk, or the curvature is."""
    gaps = np.diff(scale)
    widths = (gaps[1:] + gaps[:-1]) / 2
    kinks = gaps[:, None] * np.tri(len(gaps), len(widths), -1)
    bends = np.tri(len(widths)) * widths[:, None]
    bends[:, 1:] -= np.outer(widths, bends[:, 1:].sum(axis=0) / widths.sum())
    # The first column is a parabola, which this kind lets through almost freely.
    spread = np.sqrt(np.append(10.0, gaps[1:-1]))
    return [
        _Kind(gaps, kinks * np.sqrt(widths), odds),
        _Kind(gaps, kinks @ bends * spread, 1.5 * odds),
    ]


def _scales(knots: Array) -> list[Array]:
    """The knots on [0, 1]; if they are skewed, then also on a shifted log scale."""
    unit = (knots - knots[0]) / (knots[-1] - knots[0])
    warp = Warp.of(knots)
    return [unit, warp.forward(knots)] if warp.shift and len(knots) > 5 else [unit]


def _dictionary(scale: Array, shape: Shape, breadth: Breadth) -> tuple[Array, Array, Array]:
    """Kinks, steps and exponentials as rows of increments, their signs and log prior odds."""
    gaps, cells = np.diff(scale), np.arange(len(scale) - 1)
    centres = np.linspace(0, len(gaps), tuned.SOFT_FEATURES)
    ends = np.clip(centres + np.array([[-0.1], [0.0], [0.1]]) * len(gaps), 0, len(gaps))
    low, middle, high = np.interp(ends, np.arange(len(scale)), scale)
    widths = (high - low) / (ends[2] - ends[0]) * 0.2 * len(gaps)
    rises = np.tanh((scale - middle[:, None]) / widths[:, None])
    pieces = breadth.pieces
    kinks = np.arange(pieces, pieces * (len(gaps) - 1) + 1)[:, None] / pieces
    groups = [gaps * np.clip(cells + 1 - kinks, 0, 1), gaps * (2 + rises[:, 1:] + rises[:, :-1])]
    signs = [shape.bend, shape.bend]
    if shape.bend == EITHER:
        groups += [np.eye(len(gaps)), np.diff(rises, axis=1)]
        signs += [shape.slope, shape.slope]
    odds = np.append(np.full(len(groups), tuned.FEATURE_ODDS / len(groups)), tuned.EXPONENTIAL_ODDS)
    odds[0] *= breadth.kink_odds
    groups.append(np.diff(np.exp(np.outer(tuned.EXPONENTIAL_RATES, scale)), axis=1))
    signs.append(shape.bend)
    sizes = np.array([len(group) for group in groups])
    return np.concatenate(groups), np.repeat(signs, sizes), np.repeat(np.log(odds / sizes), sizes)


def _beyond_trend(kind: _Kind, precision: Array) -> Array:
    """The kind's root without its part along the trend, scaled to a signal of one."""
    pulled, root = precision @ kind.trend, kind.root
    if kind.trend.any():
        root = root - np.outer(kind.trend, pulled @ root / (pulled @ kind.trend))
    return root / np.sqrt(max(np.vdot(root, precision @ root), 1e-300))


def floored(covariance: Array, precision: Array, period: float = 0.0) -> Array:
    """Add a trace of freedom to each increment, so that the inverse is well conditioned."""
    if period:  # a part of the cycle may have no rows, and so no precision to measure a trace by
        trace = 1e-5 / np.diag(precision).max() + 1e-10 * np.diag(covariance).max()
        return covariance + trace * (np.eye(len(covariance)) - 1 / (len(covariance) + 1))
    return covariance + np.diag(1e-5 / np.diag(precision) + 1e-10 * np.diag(covariance))


def _cyclic_kinds(phases: Array) -> list[_Kind]:
    """A cycle has no trend."""
    return [_Kind(np.zeros(len(r)), r, 1.0) for r in cycle_priors.random_functions(phases)]


def pilot_prior(knots: Array, precision: Array, signal: float, period: float = 0.0) -> Prior:
    """A prior that needs no data: it leaves a curve a handful of degrees of freedom."""
    covariance = np.zeros(precision.shape)
    if period:
        root = _beyond_trend(_cyclic_kinds(knots / period)[0], precision)
        covariance += 4 * signal * root @ root.T  # as much as an open curve with its line
    for each in () if period else _scales(knots):
        kind = _kinds(each)[0]
        root, trend = _beyond_trend(kind, precision), kind.trend
        line = 3 * np.outer(trend, trend) / (trend @ precision @ trend)
        covariance += signal * (root @ root.T + line)
    return Prior(np.zeros(len(precision)), floored(covariance, precision, period))


def _summed(weights: Array, values: Array) -> Array:
    return weights.ravel() @ values.reshape(weights.size, -1)


def _open_models(
    knots: Array, shape: Shape, breadth: Breadth
) -> tuple[list[_Kind], Array, Array, Array]:
    """The kinds, and the `_dictionary`."""
    scales = [(scale, 1.0) for scale in _scales(knots)]
    if breadth.end_odds:
        unit = scales[0][0]
        scales += [(root, breadth.end_odds) for root in (unit**0.5, 1 - (1 - unit) ** 0.5)]
    kinds = [kind for scale, odds in scales for kind in _kinds(scale, odds)]
    return kinds, *_dictionary(scales[0][0], shape, breadth)


def _cyclic_models(
    phases: Array, whiten: Array, breadth: Breadth
) -> tuple[list[_Kind], Array, Array, Array]:
    """The same for a cycle, where the features of a group have a mean signal of one.

    They share one prior size. Sized by its own signal, one that no row sees would be huge.
    """
    groups = cycle_priors.features(phases, breadth.pieces)
    sizes = np.array([len(group) for group in groups])
    odds = np.full(len(groups), tuned.FEATURE_ODDS / len(groups))
    odds[0] *= breadth.kink_odds
    rows = np.vstack([g / np.sqrt(np.sum((g @ whiten.T) ** 2) / len(g) + 1e-100) for g in groups])
    return (
        _cyclic_kinds(phases),
        rows,
        np.full(len(rows), EITHER),
        np.repeat(np.log(odds / sizes), sizes),
    )


class Models:
    """All the models of a curve, weighed by a likelihood."""

    def __init__(self, knots: Array, shape: Shape, data: Likelihood, breadth: Breadth) -> None:
        self._data, whiten, y = data, data.whiten, data.y
        self._kinds, self._features, signs, odds = (
            _cyclic_models(knots / data.period, whiten, breadth)
            if data.period
            else _open_models(knots, shape, breadth)
        )
        self._precision, signal = whiten.T @ whiten, max(y @ y - len(y), 0.0) + 4
        smallest, largest = min(tuned.SMOOTHEST * signal, 0.3), tuned.ROUGHEST * signal
        smallest *= breadth.smoothest
        self._sizes = np.geomspace(smallest, largest, 1 + round(np.log(largest / smallest) / 1.6))
        rows = np.vstack([y, self._features @ whiten.T, y])
        shares = np.append(tuned.TREND_SIZE, np.full(len(signs), tuned.FEATURE_SIZE))
        signs, odds, self._found = np.append(0, signs), np.append(0.0, odds), []
        for kind in self._kinds:
            root = _beyond_trend(kind, self._precision)
            white_root, rows[0] = whiten @ root, whiten @ kind.trend
            spectrum, axes = np.linalg.eigh(white_root @ white_root.T)
            own = 1.0 if data.period else np.maximum(np.sum(rows[:-1] ** 2, axis=1), 1e-300)
            slab = own / (shares * signal)
            spectrum, given = np.maximum(spectrum, 0), (rows @ axes, slab, signs, odds)
            explored = explore(spectrum, self._sizes, *given)
            self._found.append(_Found(root, axes.T @ white_root, axes, spectrum, given, *explored))
        pairs = zip(self._found, self._kinds, strict=True)
        evidence = np.array([found.evidence + np.log(kind.weight) for found, kind in pairs])
        self._weights = np.exp(evidence - evidence.max())  # by kind, size and number of features
        self._weights /= self._weights.sum()

    def average(self) -> tuple[Array, Array]:
        """The mean of the models' estimates, and of their prior covariances."""
        features, covariance = self._features, np.zeros(self._precision.shape)
        estimate, squares = np.zeros(len(covariance)), np.zeros(len(features))
        for kind, found, weight in zip(self._kinds, self._found, self._weights, strict=True):
            sized, slab = weight * self._sizes[:, None], found.given[1][0]
            coef = _summed(weight, found.mean)
            wiggle = found.root @ (_summed(sized, found.dual) @ found.turned)
            estimate += coef[0] * kind.trend + coef[1:] @ features + wiggle
            covariance += weight.sum() / slab * np.outer(kind.trend, kind.trend)
            covariance += sized.sum() * found.root @ found.root.T
            squares += _summed(weight, found.square)[1:]
        covariance += (features.T * squares) @ features
        return estimate, floored(covariance, self._precision, self._data.period)

    def draws(self, noise: Array, widths: Array, rng: np.random.Generator) -> Array:
        """Increments (n, k), each from the posterior of a model drawn by its weight.

        A draw from the model's prior, plus its fit to what that leaves of the data plus `noise`
        (n, k), is a draw from its posterior. `widths` (n,) scale the prior's draws.
        """
        count, totals = len(noise), np.cumsum(self._weights)
        picked = np.searchsorted(totals[:-1], (rng.permutation(count) + rng.random()) / count)
        wiggles = rng.standard_normal((count, self._found[0].root.shape[1])) * widths[:, None]
        slabs = rng.standard_normal((count, self._weights.shape[2])) * widths[:, None]
        chances, result = rng.random(count), np.empty(noise.shape)
        for cell in np.unique(picked).tolist():
            k, t, depth = map(int, np.unravel_index(cell, self._weights.shape))
            own, found, size = picked == cell, self._found[k], self._sizes[t]
            wiggle, spread = wiggles[own] * np.sqrt(size), 1 + size * found.spectrum
            left = (self._data.y + noise[own]) @ found.axes - wiggle @ found.turned.T
            coef = sample(spread, *found.given, depth, left, slabs[own], chances[own])
            wiggle += size * (left - coef @ found.given[0][:-1]) / spread @ found.turned
            trend = np.outer(coef[:, 0], self._kinds[k].trend)
            result[own] = trend + coef[:, 1:] @ self._features + wiggle @ found.root.T
        return result


def learn_prior(
    knots: Array,
    shape: Shape,
    precision: Array,
    moment: Array,
    excess: Array | None,
    period: float = 0.0,
    average: Callable[[Likelihood], tuple[Array, Array]] | None = None,
) -> tuple[Prior, Likelihood]:
    """The normal prior that stands for the average over all the models, and what weighed them.

    The log likelihood of increments d is moment'd - d'(precision)d / 2. The prior's covariance is
    the average one, and its mean makes the unconstrained fit equal the average fit.
    `excess` is the variance, beyond what `precision` allows, of the data's value at each knot.
    `average` is that of other models than a curve's.
    """
    stated = precision, moment
    if excess is not None:
        rises = np.diff(np.eye(len(knots)), axis=0)
        doubt = np.eye(len(moment)) + precision @ (rises * excess) @ rises.T
        both = np.linalg.solve(doubt, np.column_stack([precision, moment]))
        precision, moment = definite((both[:, :-1] + both[:, :-1].T) / 2), both[:, -1]
    whiten = cholesky(precision, [0.0]).T
    y = solve_triangular(whiten, moment, trans="T", check_finite=False)
    # Data with next to no noise are treated as slightly noisy, which keeps the sums in range.
    dimming = min(1.0, _CLEAREST / max(y @ y, 1.0))
    data = Likelihood(whiten * dimming**0.5, y * dimming**0.5, shape.name, period)
    estimate, covariance = (
        average(data) if average else Models(knots, shape, data, _FOR_FITS).average()
    )
    pull = dimming * (stated[1] - stated[0] @ estimate)
    return Prior(estimate - covariance @ pull, covariance), data


def redraw(
    knots: Array,
    shape: Shape,
    data: Likelihood,
    normal: Array,
    widths: Array,
    rng: np.random.Generator,
) -> Array:
    """Draws of increments (n, k) under the learnt normal prior, made into draws from the models.

    The noise in the data that would have given each is recovered, as far as it shows, and fitted
    again. So the draws keep their ties to other terms, and any robust variance.
    """
    estimate, covariance = Models(knots, SHAPES[data.shape], data, _FOR_FITS).average()
    hidden = cholesky(np.eye(len(data.y)) + data.whiten @ covariance @ data.whiten.T)
    unseen = solve_triangular(hidden, rng.standard_normal(normal.shape).T, lower=True, trans="T")
    noise = (normal - estimate) @ data.whiten.T + (unseen * widths).T
    return Models(knots, shape, data, _FOR_DRAWS).draws(noise, widths, rng)
