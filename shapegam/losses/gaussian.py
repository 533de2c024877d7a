"""Normal responses."""

import numpy as np
from scipy import special

from shapegam.losses.base import Loss
from shapegam.losses.glm import GLM, Canonical
from shapegam.support.arrays import Array


class Gaussian(GLM):
    """With any link."""

    name, statsmodels_name, support = "gaussian", "Gaussian", (-np.inf, np.inf)
    kurtosis = Loss.kurtosis

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        spread = float(copies @ np.log(2 * np.pi * scale / weights))
        return -(spread + self.deviance(y, eta, weights * copies) / scale) / 2

    def loglik_scale(self, deviance: float, weight: float, nobs: int, pearson: float) -> float:
        return max(deviance, 1e-100) / nobs

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        return rng.normal(self.mean(eta), np.sqrt(scale / weights))

    def cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        return special.ndtr((y - mean) / np.sqrt(scale / weights))


class LeastSquares(Canonical, Gaussian):
    """With the identity link."""

    quadratic = True
    mean = Loss.mean

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        return weights[None, None], weights * (y - eta)

    def deviance(self, y: Array, eta: Array, weights: Array) -> float:
        return float(weights @ self.unit_deviance(y, eta))  # no step of it can overflow

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return (y[0] - eta[0]) ** 2
