"""Weights under which noisy rows can be compared by the ordinary costs."""

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.noise import Noise
from shapegam.estimation.variance_function import relative_dispersion
from shapegam.solvers.spread import add_line_odds

_MOST_GAIN = 4.0  # deviance / dispersion that one row may give an exact curve
_MOST_LEVERAGE = 0.05  # as odds: each row of a straight line is outweighed by 20 others


def evening_factors(noise: Noise) -> Array:
    """Factors on the weights: each row's precision, and less where that cannot be trusted."""
    factors = 1 / relative_dispersion(noise)
    factors *= _leverage_factors(noise, factors)
    return factors * _outlier_factors(noise, factors)


def _leverage_factors(noise: Noise, precision: Array) -> Array:
    """Further factors on the weights of rows so far out that too few others show their noise."""
    problem, factors, rows = noise.problem, np.ones(noise.problem.n), np.arange(noise.problem.n)
    most = max(_MOST_LEVERAGE, 4 / problem.nobs)  # the ends of an even spread have 3 / n
    for axis in (v.axis for v in problem.variables if len(v.menu) > 1 and not v.columns):
        weight, odds = axis.times(noise.weight[0] * precision, 2), np.zeros(problem.n)
        add_line_odds(axis.x, weight, problem.per_copy(weight), rows, odds)
        factors = np.minimum(factors, most / np.maximum(odds, most))
    return factors


def _outlier_factors(noise: Noise, precision: Array) -> Array:
    """Further factors on the weights, so that no outlier can earn an exact curve by itself.

    Such a curve can bend to its last rows, and a row then gains its share of their deviance.
    """
    problem, share = noise.problem, np.zeros(noise.problem.n)
    for axis in (v.axis for v in problem.variables if not (v.smooth or v.columns)):
        weight = axis.times(noise.weight[0] * precision, 2)
        totals = np.bincount(axis.rank, weight)
        beyond = np.minimum(np.cumsum(totals), np.cumsum(totals[::-1])[::-1])[axis.rank]
        share = np.maximum(share, problem.per_copy(weight) / (beyond + 1e-300))
    unit = problem.family.unit_deviance(problem.y, noise.eta + problem.offset)
    gain = share * precision * problem.prior_weights * unit / noise.pooled[0]
    return _MOST_GAIN / np.maximum(gain, _MOST_GAIN)
