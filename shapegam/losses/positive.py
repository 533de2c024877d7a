"""Gamma and inverse gaussian responses."""

import numpy as np
from scipy import special

from shapegam.losses.glm import GLM
from shapegam.support.arrays import Array


class Gamma(GLM):
    """Its standard deviation is proportional to its mean."""

    name, statsmodels_name, takes_zero = "gamma", "Gamma", False

    def variance_power(self, eta: Array) -> float:
        return 2.0

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        return rng.gamma(weights / scale, self.mean(eta) * scale / weights)

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        return special.gammainc(weights / scale, y * weights / (mean * scale))


class InverseGaussian(GLM):
    """Its variance is proportional to the cube of its mean."""

    name, statsmodels_name, takes_zero = "inverse_gaussian", "InverseGaussian", False

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        return rng.wald(self.mean(eta), weights / scale)

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        root = np.sqrt(weights / scale) / np.sqrt(y)
        tail = 2 * weights / (scale * mean) + special.log_ndtr(-root * (y / mean + 1))
        return special.ndtr(root * (y / mean - 1)) + np.exp(tail)
