"""How the dispersion changes with the predictors and the fit."""

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.noise import Noise
from shapegam.problem import evenly_ranked

_MOST_STEPS = 15
_WILDEST = 6.0  # a squared residual counts for at most so many of its own variances
_SETTLED = 0.5  # a score statistic


def relative_dispersion(noise: Noise) -> Array:
    """Each row's dispersion over the typical one, from a log-linear model of the squared scores.

    The candidate with the largest score statistic takes a Newton step, and so on. A new one must
    pass 2 log(candidates), which the best of that many useless ones seldom does.
    """
    problem, precision = noise.problem, noise.square_precision
    weight, columns = problem.copies * precision, _candidates(noise)
    columns -= (columns @ weight / weight.sum())[:, None]
    information = np.einsum("jn,jn,n->j", columns, columns, weight) + 1e-12 * weight.sum()
    seen = noise.squares[0] / (noise.weight[0] * np.maximum(noise.row_retained, 0.1) + 1e-300)
    seen *= precision / noise.pooled[0]
    level, threshold = np.zeros(problem.n), np.full(len(columns), 2 * np.log(len(columns)))
    for _ in range(_MOST_STEPS):
        excess = np.minimum(seen * np.exp(-level), _WILDEST)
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


def _candidates(noise: Noise) -> Array:
    """The curves' arguments and the fit, also as ranks and squared ranks; weights; the rest."""
    problem = noise.problem
    eta, axes = noise.eta[0] + problem.offset[0], dict.fromkeys(v.axis for v in problem.variables)
    octiles = np.quantile(eta, np.linspace(0, 1, 9), weights=problem.repeats, method="inverted_cdf")
    ranks = [axis.times(_ranks(axis.x, evenly_ranked(axis.quantiles, 9))) for axis in axes]
    ranks.append(_ranks(eta, octiles))
    return np.vstack(
        [
            *ranks,
            *map(np.square, ranks),
            *(
                axis.times(axis.x - axis.quantiles[0]) / (np.ptp(axis.quantiles) or 1.0)
                for axis in axes
            ),
            np.log(problem.prior_weights),
            problem.offset[0],
            *problem.predictors,
        ]
    )


def _ranks(x: Array, places: Array) -> Array:
    return np.interp(x, places, np.linspace(-1, 1, len(places)))
