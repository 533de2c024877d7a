"""Tweedie responses: for a power between 1 and 2, sums of a Poisson number of gammas."""

from typing import Any

import numpy as np
from scipy import optimize, special

from shapegam.errors import InputError
from shapegam.losses.glm import GLM
from shapegam.support.arrays import Array

_MANY_GAMMAS = 100
_POWER_ROWS = 20_000  # the density is costly, and this many rows pin the power down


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
        """By its series; where that overflows or is slow, the saddlepoint is all but exact."""
        power, positive = self.glm.var_power, np.maximum(y, 1e-300)
        with np.errstate(all="ignore"):
            density = -self.glm._resid_dev(y, mean) / (2 * scale)
            density -= (y > 0) * (np.log(2 * np.pi * scale) + power * np.log(positive)) / 2
            few = (y > 0) & (positive ** (2 - power) < 1e4 * scale)
            if 1 < power < 2 and few.any():
                series = self.glm.loglike_obs(y[few], mean[few], var_weights=1 / scale[few])
                density[few] = np.where(np.isfinite(series), series, density[few])
        return density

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
        many = special.gammainc(order, np.maximum(shifted, 0))
        few, rate = rate < _MANY_GAMMAS, np.clip(rate, 1e-300, _MANY_GAMMAS)
        reach = 7 * np.sqrt(rate) + 7
        first, result = np.maximum(np.floor(rate - reach), 1), np.exp(-rate)
        for step in range(int(2 * reach[few].max(initial=0))):
            k = first + step
            chance = np.exp(k * np.log(rate) - rate - special.gammaln(k + 1))
            result = result + chance * special.gammainc(k * shape, y / size)
        return np.where(few, result, many)

    def chance_below(self, y: Array, mean: Array, weights: Array, scale: float) -> Array:
        return np.where(y == 0, 0.0, self.cdf(y, mean, weights, scale))
