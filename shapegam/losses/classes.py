"""Binomial and multinomial responses."""

from typing import Any

import numpy as np
from scipy import special

from shapegam.losses.glm import GLM, Canonical
from shapegam.losses.mixtures import beta_binomial_quantile
from shapegam.support.arrays import Array


class Binomial(GLM):
    """With any link. A response is a share of as many trials as its weight."""

    name, statsmodels_name, support = "binomial", "Binomial", (0.0, 1.0)
    has_dispersion, categorical, discrete = False, True, True
    needs = "0/1, two labels, or proportions with weights"

    def start(self, average: Array) -> Array:
        return self.link((average + 1e-6) / (1 + 1e-6 * (len(average) + 1)))

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        hits, misses = weights * y, weights * (1 - y)
        ways = -special.betaln(hits + 1, misses + 1) - np.log1p(weights)
        saturated = ways + special.xlogy(hits, y) + special.xlogy(misses, 1 - y)
        return float(np.sum(copies * saturated)) - self.deviance(y, eta, weights * copies) / 2

    def probabilities(self, eta: Array) -> Array:
        return np.vstack([1 - self.mean(eta), self.mean(eta)])

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        trials = np.maximum(np.rint(weights), 1).astype(int)
        return rng.binomial(trials, self.mean(eta)) / trials

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        return special.betaincc(y + 1, np.maximum(weights - y, 1e-300), mean)

    def predictive_quantile(
        self, eta: Array, error: Array, weights: Array, scale: float, alike: float, chance: float
    ) -> Array:
        """Beta-binomial: a row's trials share its own chance, and the error of the fit."""
        means, shares = self._means(eta, error)
        means = np.clip(means, 0, 1)
        mean = np.minimum(means @ shares, 1)
        doubt = (means - mean[:, None]) ** 2 @ shares / (mean * (1 - mean) + 1e-300)
        return beta_binomial_quantile(weights, mean, alike + (1 - alike) * doubt, chance) / weights

    def remark(self, response: str, classes: tuple[Any, ...]) -> str:
        if response.startswith("cbind("):
            return "models the chance of the first count"
        return f"models P({response} = {classes[-1]})"


def _odds(eta: Array) -> tuple[Array, Array, Array]:
    """Odds and their total with the baseline's, divided by exp(top) against overflow; and top."""
    top = np.maximum(eta.max(axis=0), 0.0)
    odds = np.exp(eta - top)
    return odds, odds.sum(axis=0) + np.exp(-top), top


class Logistic(Canonical, Binomial):
    """With the logit link, written for the log odds of any number of classes against a baseline."""

    link_name = "logit"

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def link(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean.sum(axis=0)))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        odds, total, top = _odds(eta)
        mean, own = odds / total, np.eye(len(eta), dtype=bool)
        rates = own[:, :, None] - mean
        if len(eta) > 1:  # 1 - mean can round to 0, which would leave the weights indefinite
            rates[own] = ~own @ mean + np.exp(-top) / total
        return (weights * mean)[:, None] * rates, weights * (y - mean)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        _, total, top = _odds(eta)
        loss = np.log(total) + (top - (y * eta).sum(axis=0))
        if (y * y != y).any():
            rest = np.maximum(1 - y.sum(axis=0), 0.0)
            loss -= special.entr(y).sum(axis=0) + special.entr(rest)
        return 2 * loss

    def separates(self, y: Array, eta: Array) -> bool:
        """Whether each row's own class ranks first."""
        first = (y * eta).sum(axis=0) == np.maximum(eta.max(axis=0), 0)
        return bool(first.all() and eta.any() and (y * y == y).all())


class Multinomial(Logistic):
    """The last class is the baseline."""

    name = "multinomial"

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        return -self.deviance(y, eta, weights * copies) / 2

    def mean(self, eta: Array) -> Array:
        odds, total, _ = _odds(eta)
        return odds / total

    def probabilities(self, eta: Array) -> Array:
        odds, total, top = _odds(eta)
        return np.vstack([odds, np.exp(-top)]) / total

    responses = probabilities

    def residuals(self, y: Array, eta: Array, weights: Array) -> Array:
        """Indicators minus probabilities."""
        return np.vstack([y, 1 - y.sum(axis=0)]) - self.probabilities(eta)

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        drawn = (rng.random(len(weights)) > np.cumsum(self.mean(eta), axis=0)).sum(axis=0)
        return (drawn == np.arange(len(eta))[:, None]).astype(float)

    def ranks(self, y: Array, eta: Array, weights: Array, scale: float, jitter: Array) -> Array:
        chances, observed = self.probabilities(eta), np.vstack([y, 1 - y.sum(axis=0)])
        return np.sum((np.cumsum(chances, axis=0) - jitter * chances) * observed, axis=0)

    def remark(self, response: str, classes: tuple[Any, ...]) -> str:
        return f"baseline class {classes[-1]}"
