"""Poisson and negative binomial responses."""

import numpy as np
from scipy import optimize, special

from shapegam.losses.glm import GLM, LOG_RANGE, Canonical
from shapegam.support.arrays import Array


class Poisson(GLM):
    """With any link."""

    name, statsmodels_name, has_dispersion, discrete = "poisson", "Poisson", False, True

    def variance(self, mean: Array) -> Array:
        return mean

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        saturated = special.xlogy(y, y) - y - special.gammaln(y + 1)
        return float(weights * copies @ saturated[0]) - self.deviance(y, eta, weights * copies) / 2

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        return rng.poisson(self.mean(eta) * weights) / weights

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        if scale > 1:  # the negative binomial with that variance
            return special.betainc(mean * weights / (scale - 1), y + 1, 1 / scale)
        return special.pdtr(y, mean * weights)

    def predictive_scale(self, own: float, seen: float) -> float:
        return max(seen, 1.0)


class LogPoisson(Canonical, Poisson):
    """With the log link."""

    link_name = "log"

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, LOG_RANGE))

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        mean = self.mean(eta)
        return (weights * mean)[None], weights * (y - mean)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (y * (np.log(np.maximum(y, 1e-300)) - eta - 1) + self.mean(eta))[0]


class NegativeBinomial(GLM):
    """Its variance is mean + alpha x mean^2."""

    name, statsmodels_name, keyword = "negative_binomial", "NegativeBinomial", "alpha"
    has_dispersion, discrete = False, True

    def variance_power(self, eta: Array) -> Array:
        return 2 - 1 / (1 + self.glm.alpha * self.mean(eta))

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        size = weights / self.glm.alpha
        return rng.poisson(weights * rng.gamma(size, self.mean(eta) / size)) / weights

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        return special.betainc(weights / self.glm.alpha, y + 1, 1 / (1 + self.glm.alpha * mean))

    def reestimated(self, y: Array, eta: Array, weights: Array, copies: Array) -> GLM:
        """Maximum likelihood, from the root of the score in 1 / alpha."""
        y, mean, total = y[0], self.mean(eta[0]), weights * copies

        def score(log_alpha: float) -> float:
            size = np.exp(-log_alpha)
            terms = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
            return float(total @ (terms + (mean - y) / (size + mean)))

        low, high = np.log(1e-5), np.log(1e4)
        if score(low) >= 0 or score(high) <= 0:
            best = low if score(low) >= 0 else high
        else:
            best = optimize.brentq(score, low, high, xtol=1e-10)
        return self.of(self.glm.link, float(np.exp(best)), estimated=True)
