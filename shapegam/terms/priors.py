"""A smooth curve's prior: a Bayesian average of models for its increments between knots.

Each model is a trend, plus a random function of one of a few kinds and of one size, plus perhaps
some kinks and steps. All are normal, so each one's marginal likelihood has a closed form, and
weighs it in the average. docs/methods.md gives the steps.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from shapegam import constants as tuned
from shapegam.kernels.averaging import explore
from shapegam.kernels.generators import EITHER
from shapegam.support.arrays import Array
from shapegam.support.cholesky import cholesky, definite
from shapegam.terms.shapes import Shape

_CLEAREST = 1e6


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on a curve's increments."""

    mean: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class _Kind:
    """A trend, and the root of a random function's covariance, with its prior weight."""

    trend: Array
    root: Array
    weight: float


def _unit(knots: Array) -> Array:
    return (knots - knots[0]) / (knots[-1] - knots[0])


def _kinds(scale: Array) -> list[_Kind]:
    """On one scale of x: the slope is a random walk, or the curvature is."""
    gaps = np.diff(scale)
    widths = (gaps[1:] + gaps[:-1]) / 2
    kinks = gaps[:, None] * np.tri(len(gaps), len(widths), -1)
    bends = np.tri(len(widths)) * widths[:, None]
    bends[:, 1:] -= np.outer(widths, bends[:, 1:].sum(axis=0) / widths.sum())
    # The first column is a parabola, which this kind lets through almost freely.
    spread = np.sqrt(np.append(10.0, gaps[1:-1]))
    return [_Kind(gaps, kinks * np.sqrt(widths), 1.0), _Kind(gaps, kinks @ bends * spread, 1.5)]


def _log_scale(scale: Array) -> Array | None:
    """A shifted log on which skewed knots are about symmetric; None if they already are."""
    low, middle, high = np.interp([0.1, 0.5, 0.9], np.linspace(0, 1, len(scale)), scale)
    below, above = middle - low, high - middle
    if len(scale) < 6 or max(below, above) < 1.5 * min(below, above):
        return None
    if below > above:
        mirrored = _log_scale(1 - scale[::-1])
        return None if mirrored is None else 1 - mirrored[::-1]
    shift = max((middle**2 - low * high) / (above - below), scale[1] / 2)
    return np.log1p(scale / shift) / np.log1p(1 / shift)


def _dictionary(scale: Array, shape: Shape) -> tuple[Array, Array, Array]:
    """Kinks, steps and exponentials as rows of increments, their signs and log prior odds."""
    gaps, cells = np.diff(scale), np.arange(len(scale) - 1)
    centres = np.linspace(0, len(gaps), tuned.SOFT_FEATURES)
    ends = np.clip(centres + np.array([[-0.1], [0.0], [0.1]]) * len(gaps), 0, len(gaps))
    low, middle, high = np.interp(ends, np.arange(len(scale)), scale)
    widths = (high - low) / (ends[2] - ends[0]) * 0.2 * len(gaps)
    rises = np.tanh((scale - middle[:, None]) / widths[:, None])
    groups = [gaps * (cells >= cells[1:, None]), gaps * (2 + rises[:, 1:] + rises[:, :-1])]
    signs = [shape.bend, shape.bend]
    if shape.bend == EITHER:
        groups += [np.eye(len(gaps)), np.diff(rises, axis=1)]
        signs += [shape.slope, shape.slope]
    odds = np.append(np.full(len(groups), tuned.FEATURE_ODDS / len(groups)), tuned.EXPONENTIAL_ODDS)
    groups.append(np.diff(np.exp(np.outer(tuned.EXPONENTIAL_RATES, scale)), axis=1))
    signs.append(shape.bend)
    sizes = np.array([len(group) for group in groups])
    return np.concatenate(groups), np.repeat(signs, sizes), np.repeat(np.log(odds / sizes), sizes)


def _beyond_trend(kind: _Kind, precision: Array) -> Array:
    """The kind's root without its part along the trend, scaled to a signal of one."""
    pulled = precision @ kind.trend
    root = kind.root - np.outer(kind.trend, pulled @ kind.root / (pulled @ kind.trend))
    return root / np.sqrt(max(np.vdot(root, precision @ root), 1e-300))


def _floored(covariance: Array, precision: Array) -> Array:
    """Add a trace of freedom to each increment, so that the inverse is well conditioned."""
    return covariance + np.diag(1e-5 / np.diag(precision) + 1e-10 * np.diag(covariance))


def pilot_prior(knots: Array, precision: Array, signal: float) -> Prior:
    """A prior that needs no data: it leaves a curve a handful of degrees of freedom."""
    scale = _unit(knots)
    warped = _log_scale(scale)
    covariance = np.zeros(precision.shape)
    for each in (scale,) if warped is None else (scale, warped):
        kind = _kinds(each)[0]
        root, trend = _beyond_trend(kind, precision), kind.trend
        line = 3 * np.outer(trend, trend) / (trend @ precision @ trend)
        covariance += signal * (root @ root.T + line)
    return Prior(np.zeros(len(precision)), _floored(covariance, precision))


def learn_prior(
    knots: Array, shape: Shape, precision: Array, moment: Array, excess: Array | None
) -> Prior:
    """The normal prior that stands for the average over all the models.

    The log likelihood of increments d is moment'd - d'(precision)d / 2. The prior's covariance is
    the average one, and its mean makes the unconstrained fit equal the average fit.
    `excess` is the variance, beyond what `precision` allows, of the data's value at each knot.
    """
    stated = precision, moment
    if excess is not None:
        rises = np.diff(np.eye(len(knots)), axis=0)
        doubt = np.eye(len(moment)) + precision @ (rises * excess) @ rises.T
        both = np.linalg.solve(doubt, np.column_stack([precision, moment]))
        precision, moment = definite((both[:, :-1] + both[:, :-1].T) / 2), both[:, -1]
    scale = _unit(knots)
    warped = _log_scale(scale)
    kinds = _kinds(scale) + ([] if warped is None else _kinds(warped))
    features, signs, odds = _dictionary(scale, shape)
    whiten = cholesky(precision, [0.0]).T
    y = solve_triangular(whiten, moment, trans="T", check_finite=False)
    # Data with next to no noise are treated as slightly noisy, which keeps the sums in range.
    dimming = min(1.0, _CLEAREST / max(y @ y, 1.0))
    whiten, y, precision = whiten * dimming**0.5, y * dimming**0.5, precision * dimming
    signal = max(y @ y - len(y), 0.0) + 4
    smallest, largest = min(tuned.SMOOTHEST * signal, 0.3), tuned.ROUGHEST * signal
    sizes = np.geomspace(smallest, largest, 1 + round(np.log(largest / smallest) / 1.6))
    rows = np.vstack([y, features @ whiten.T, y])
    shares = np.append(tuned.TREND_SIZE, np.full(len(features), tuned.FEATURE_SIZE))
    signs, odds = np.append(0, signs), np.append(0.0, odds)

    evidences, estimates, covariances, squares = [], [], [], []
    for kind in kinds:
        root = _beyond_trend(kind, precision)
        white_root, rows[0] = whiten @ root, whiten @ kind.trend
        spectrum, axes = np.linalg.eigh(white_root @ white_root.T)
        slab = np.maximum(np.sum(rows[:-1] ** 2, axis=1), 1e-300) / (shares * signal)
        given = np.maximum(spectrum, 0), sizes, rows @ axes, slab, signs, odds
        evidence, dual, mean, square = explore(*given)
        weight = np.exp(evidence - evidence.max()).ravel()
        evidences.append(evidence.max() + np.log(weight.sum() * kind.weight))
        weight /= weight.sum()
        sized = weight * np.repeat(sizes, evidence.shape[1])
        coef = weight @ mean.reshape(len(weight), -1)
        wiggle = root @ (white_root.T @ (axes @ (sized @ dual.reshape(len(weight), -1))))
        estimates.append(coef[0] * kind.trend + coef[1:] @ features + wiggle)
        covariances.append(np.outer(kind.trend, kind.trend) / slab[0] + sized.sum() * root @ root.T)
        squares.append(weight @ square.reshape(len(weight), -1)[:, 1:])

    weight = np.exp(np.array(evidences) - max(evidences))
    weight /= weight.sum()
    estimate = weight @ estimates
    covariance = np.tensordot(weight, covariances, 1) + (features.T * (weight @ squares)) @ features
    covariance = _floored(covariance, precision)
    pull = dimming * (stated[1] - stated[0] @ estimate)
    return Prior(estimate - covariance @ pull, covariance)
