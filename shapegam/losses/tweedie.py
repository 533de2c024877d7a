"""Tweedie responses: for a power between 1 and 2, sums of a Poisson number of gammas."""

from typing import Any

import numpy as np
from scipy import optimize, special

from shapegam.errors import InputError
from shapegam.kernels.series import log_series
from shapegam.losses.glm import GLM
from shapegam.support.arrays import Array

_MANY_GAMMAS = 100
_LONGEST_SERIES = 1e6
_POWER_ROWS = 20_000  # the density is costly, and this many rows pin the power down


def _own_density(rates: Array, power: float) -> Array:
    """The log density of log y at its own mean, where the number of gammas has these means."""
    shape, most = (2 - power) / (power - 1), rates.max(initial=0.0)
    counts = np.arange(1, most + 9 * np.sqrt(most) + 30)
    costs = special.gammaln(counts + 1) + special.gammaln(counts * shape)
    slopes = (1 + shape) * np.log(rates) + shape * np.log(shape)
    return log_series(slopes, costs, rates.astype(np.intp)) - (1 + shape) * rates


def _summed_cdf(rate: Array, shape: float, y: Array) -> Array:
    """The chance that a Poisson number of gammas of scale 1 add up to at most y.

    Far from zero gammas, the terms change smoothly over a width s. Every h-th of them then gives
    the sum to exp(-2 pi^2 s^2 / h^2), as in the trapezoid rule.
    """
    stride = np.where(rate > 35, np.maximum(np.sqrt(rate / (1 + shape)) // 1.5, 1), 1)
    count, rows = np.maximum(np.floor(rate - 7 * np.sqrt(rate) - 7), 1), np.arange(len(rate))
    result, logs = np.exp(-rate), np.log(rate)
    while len(rows):
        k, mean = count[rows], rate[rows]
        below = special.gammainc(k * shape, y[rows])
        terms = np.exp(k * logs[rows] - mean - special.gammaln(k + 1)) * below
        result[rows] += stride[rows] * terms
        count[rows] += stride[rows]
        rows = rows[np.where(k > mean, terms, below) > 1e-14 * result[rows]]  # both only fall
    return result


class Tweedie(GLM):
    """Its variance is proportional to mean^power."""

    name, statsmodels_name, keyword, parameter_tolerance = "tweedie", "Tweedie", "var_power", 2e-3

    def variance_power(self, eta: Array) -> float:
        return float(self.glm.var_power)

    def __init__(self, glm: Any, estimated: bool = False) -> None:
        super().__init__(glm, estimated)
        self.takes_zero = glm.var_power < 2

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        return float(copies @ self._log_density(y[0], self.mean(eta[0]), scale / weights))

    def _log_density(self, y: Array, mean: Array, scale: Array) -> Array:
        """By its series; where that is long, the saddlepoint is all but exact."""
        power, positive = self.glm.var_power, np.maximum(y, 1e-300)
        with np.errstate(all="ignore"):
            density = -self.glm._resid_dev(y, mean) / (2 * scale)
            logs, counts = np.log(positive), positive ** (2 - power) / scale
            rest = -(np.log(2 * np.pi * scale) + power * logs) / 2
            if 1 < power < 2:
                few = (y > 0) & (counts > 0) & (counts < min(1e4, _LONGEST_SERIES * (2 - power)))
                rest[few] = _own_density(counts[few] / (2 - power), power) - logs[few]
        return density + (y > 0) * rest

    def reestimated(self, y: Array, eta: Array, weights: Array, copies: Array) -> GLM:
        """Maximum likelihood over the power and the dispersion, on rows spread over the means."""
        y, mean, nobs = y[0], self.mean(eta[0]), int(copies.sum())
        order, places = np.lexsort((y, mean)), np.arange(0, nobs, 1 + nobs // _POWER_ROWS)
        rows = order[np.searchsorted(np.cumsum(copies[order]), places, side="right")]
        unit = np.average(y, weights=weights * copies)
        if not unit:  # zeros alone say nothing about the power
            return self.of(self.glm.link, 1.5, estimated=True)
        y, mean, weights = y[rows] / unit, mean[rows] / unit, weights[rows] / weights.mean()

        def misfit(guess: Array) -> float:
            density = self.of(None, guess[0])._log_density(y, mean, np.exp(guess[1]) / weights)
            return -float(density.sum()) / len(y) if np.isfinite(density.sum()) else 1e10

        start = [1.5, np.log(np.mean(weights * (y - mean) ** 2 / mean**1.5) + 1e-12)]
        bounds = [(1.02, 1.98), (-40, 40)]
        best = optimize.minimize(misfit, start, bounds=bounds, options={"ftol": 1e-10})
        return self.of(self.glm.link, float(best.x[0]), estimated=True)

    def _compound(self, mean: Array, scale: Array | float) -> tuple[Array, float, Array]:
        """The Poisson rate, and the gammas' shape and scale."""
        power = self.glm.var_power
        if not 1 < power < 2:
            raise InputError(f"This needs a tweedie power between 1 and 2, not {power:g}.")
        rate = mean ** (2 - power) / (scale * (2 - power))
        return rate, (2 - power) / (power - 1), scale * (power - 1) * mean ** (power - 1)

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        rate, shape, size = self._compound(self.mean(eta), scale / weights)
        return rng.gamma(shape * rng.poisson(rate), size)

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        """A sum over the number of gammas; with many, the gamma with the same three moments."""
        rate, shape, size = self._compound(mean, scale / weights)
        order = rate * shape * (shape + 1) / (shape + 2) ** 2 * 4
        shifted = (y - rate * shape * size) / (size * (shape + 2) / 2) + order
        rate, scaled, order, shifted = np.broadcast_arrays(rate, y / size, order, shifted)
        result, few = np.empty(rate.shape), rate < _MANY_GAMMAS
        result[~few] = special.gammainc(order[~few], np.maximum(shifted[~few], 0))
        result[few] = _summed_cdf(np.maximum(rate[few], 1e-300), shape, scaled[few])
        return result

    def chance_below(self, y: Array, mean: Array, weights: Array, scale: float) -> Array:
        return np.where(y == 0, 0.0, self.cdf(y, mean, weights, scale))
