"""How the dispersion changes with the predictors and the fit."""

import numpy as np

from shapegam.constants import AMPLE_DF, WILDEST_SQUARE
from shapegam.design.problem import Problem
from shapegam.noise.variance import Noise
from shapegam.support.arrays import Array, evenly_ranked

_MOST_STEPS = 15
_SETTLED = 0.5  # a score statistic


def relative_dispersion(noise: Noise) -> Array:
    """Each row's dispersion over the typical one, from a log-linear model of the squared scores."""
    seen = noise.squares[0] / (noise.weight[0] * np.maximum(noise.row_retained, 0.1) + 1e-300)
    seen *= noise.square_precision / noise.pooled[0]
    return log_linear(noise.problem, noise.eta, seen, noise.square_precision)


def log_linear(
    problem: Problem, eta: Array, seen: Array, precision: Array, bar: float = 0
) -> Array:
    """Each row's mean over the typical one, of values that are `seen` times their precision.

    The candidate with the largest score statistic takes a Newton step, and so on. A new one must
    pass 2 log(candidates), which the best of that many useless ones seldom does, by `bar`.
    """
    weight, columns = problem.copies * precision, _candidates(problem, eta, seen, precision)
    columns -= (columns @ weight / weight.sum())[:, None]
    information = np.einsum("jn,jn,n->j", columns, columns, weight) + 1e-12 * weight.sum()
    level, threshold = np.zeros(problem.n), np.full(len(columns), 2 * np.log(len(columns)) + bar)
    for _ in range(_MOST_STEPS):
        excess = np.minimum(seen * np.exp(-level), WILDEST_SQUARE)
        mean = (problem.copies @ excess) / weight.sum() + 1e-300
        level += np.log(mean)
        residual = excess / mean - precision
        score = columns @ (problem.copies * residual)
        spread = max(problem.copies @ residual**2 / weight.sum(), 1.0)
        statistic = score**2 / (information * spread * threshold)
        best = int(np.argmax(statistic))
        if statistic[best] < 1:
            break
        threshold[best] = _SETTLED
        level += np.clip(score[best] / information[best] * columns[best], -1.5, 1.5)
    if threshold.min() > _SETTLED:
        return np.ones(problem.n)
    return np.exp(level - np.average(level, weights=problem.copies))


def _candidates(problem: Problem, eta: Array, seen: Array, expected: Array) -> Array:
    """The curves' arguments and the fit, also as ranks and squared ranks; weights; the rest."""
    eta = eta[0] + problem.offset[0]
    axes = dict.fromkeys(axis for term in problem.terms for axis in term.axis.margins)
    octiles = np.quantile(eta, np.linspace(0, 1, 9), weights=problem.repeats, method="inverted_cdf")
    ranks = [axis.times(_ranks(axis.x, evenly_ranked(axis.quantiles, 9))) for axis in axes]
    ranks.append(_ranks(eta, octiles))
    lines = [a.times(a.x - a.quantiles[0]) / (np.ptp(a.quantiles) or 1.0) for a in axes]
    rest = [np.log(problem.prior_weights), problem.offset[0], *problem.predictors]
    for factor in problem.factors:  # what the level's other rows show, beside some typical rows
        sums = (factor.sums(problem.copies * v, 0)[factor.codes] - v for v in (seen, expected))
        rest.append(np.log(np.divide(*(each + AMPLE_DF / 2 for each in sums))))
    return np.vstack([*ranks, *map(np.square, ranks), *lines, *rest])


def _ranks(x: Array, places: Array) -> Array:
    return np.interp(x, places, np.linspace(-1, 1, len(places)))
