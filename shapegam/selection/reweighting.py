"""Weights under which noisy rows can be compared by the ordinary costs."""

from typing import Any

import numpy as np

from shapegam.constants import MOST_LEVERAGE, MOST_ROW_GAIN
from shapegam.kernels.spread import add_line_odds
from shapegam.noise.variance import Noise
from shapegam.noise.variance_function import relative_dispersion
from shapegam.support.arrays import Array


def evening_factors(noise: Noise) -> Array:
    """Factors on the weights: each row's precision, and less where that cannot be trusted."""
    factors = 1 / relative_dispersion(noise)
    factors *= _leverage_factors(noise, factors)
    return factors * _outlier_factors(noise, factors)


def _leverage_factors(noise: Noise, precision: Array) -> Array:
    """Further factors on the weights of rows so far out that too few others show their noise."""
    problem, factors, rows = noise.problem, np.ones(noise.problem.n), np.arange(noise.problem.n)
    most = max(MOST_LEVERAGE, 4 / problem.nobs)  # the ends of an even spread have 3 / n
    for axis in (t.axis for t in problem.terms if len(t.menu) > 1 and t.ordered):
        weight, odds = axis.times(noise.weight[0] * precision, 2), np.zeros(problem.n)
        add_line_odds(axis.x, weight, problem.per_copy(weight), rows, odds)
        factors = np.minimum(factors, most / np.maximum(odds, most))
    return factors


def _outlier_factors(noise: Noise, precision: Array) -> Array:
    """Further factors on the weights, so that no outlier can earn an exact curve by itself.

    Such a curve can bend to its last rows, and a row then gains its share of their deviance.
    """
    problem, weight = noise.problem, noise.weight[0] * precision
    freedom: Any = 0.0
    for term in problem.terms:
        freedom = np.maximum(freedom, term.end_shares(weight))
    share, unit = problem.per_copy(weight) * freedom, problem.unit_deviance(noise.eta)
    gain = share * precision * problem.prior_weights * unit / noise.pooled[0]
    return MOST_ROW_GAIN / np.maximum(gain, MOST_ROW_GAIN)
