"""The negative binomial alpha and the tweedie power, by maximum likelihood at given means."""

import numpy as np
from scipy import optimize, special

from shapegam.curve import Array
from shapegam.families import Family, statsmodels_family
from shapegam.problem import Problem

_POWER_ROWS = 20_000  # the tweedie density is costly, and this many rows pin its power down


def _alpha(problem: Problem, mean: Array) -> float:
    y, weights = problem.y[0], problem.weights

    def score(log_alpha: float) -> float:
        size = np.exp(-log_alpha)
        terms = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        return float(weights @ (terms + (mean - y) / (size + mean)))

    low, high = np.log(1e-5), np.log(1e4)
    if score(low) >= 0 or score(high) <= 0:
        return float(np.exp(low if score(low) >= 0 else high))
    return float(np.exp(optimize.brentq(score, low, high, xtol=1e-10)))


def _power(problem: Problem, mean: Array) -> float:
    y, weights = problem.y[0], problem.prior_weights
    order = np.lexsort((y, mean))
    places = np.arange(0, problem.nobs, 1 + problem.nobs // _POWER_ROWS)
    rows = order[np.searchsorted(np.cumsum(problem.copies[order]), places, side="right")]
    unit = np.average(y, weights=problem.weights)
    if not unit:  # zeros alone say nothing about the power
        return 1.5
    y, mean, weights = y[rows] / unit, mean[rows] / unit, weights[rows] / weights.mean()

    def loss(guess: Array) -> float:
        family = statsmodels_family("tweedie", parameter=guess[0])
        value = -family.tweedie_log_density(y, mean, np.exp(guess[1]) / weights).sum()
        return float(value) / len(y) if np.isfinite(value) else 1e10

    start = [1.5, np.log(np.mean(weights * (y - mean) ** 2 / mean**1.5) + 1e-12)]
    return float(
        optimize.minimize(loss, start, bounds=[(1.02, 1.98), (-40, 40)], options={"ftol": 1e-10}).x[
            0
        ]
    )


def reestimate(problem: Problem, eta: Array) -> Family:
    """The problem's family with its parameter fitted at this linear predictor."""
    family = problem.family
    estimator = _power if family.name == "tweedie" else _alpha
    value = estimator(problem, family.mean(eta + problem.offset)[0])
    return statsmodels_family(family.name, family.glm.link, value, estimated=True)
