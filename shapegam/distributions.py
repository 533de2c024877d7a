"""Each family's full distribution, for simulation, quantile residuals and prediction intervals."""

import numpy as np
from scipy import special

from shapegam.curve import Array
from shapegam.errors import InputError
from shapegam.families import Family

DISCRETE = ("binomial", "poisson", "negative_binomial")
_MANY_GAMMAS = 100


def _compound(family: Family, mean: Array, scale: Array) -> tuple[Array, float, Array]:
    """A tweedie response as a Poisson number of gammas: the rate, and their shape and scale."""
    power = family.parameter or 0.0
    if not 1 < power < 2:
        raise InputError(f"This needs a tweedie power between 1 and 2, not {power:g}.")
    rate = mean ** (2 - power) / (scale * (2 - power))
    return rate, (2 - power) / (power - 1), scale * (power - 1) * mean ** (power - 1)


def sample(
    family: Family, eta: Array, weights: Array, dispersion: float, rng: np.random.Generator
) -> Array:
    """A response (K, n) drawn from the model."""
    mean, scale = family.mean(eta), dispersion / weights
    match family.name:
        case "gaussian":
            return rng.normal(mean, np.sqrt(scale))
        case "binomial":
            trials = np.maximum(np.rint(weights), 1).astype(int)
            return rng.binomial(trials, mean) / trials
        case "multinomial":
            drawn = (rng.random(len(weights)) > np.cumsum(mean, axis=0)).sum(axis=0)
            return (drawn == np.arange(len(mean))[:, None]).astype(float)
        case "poisson":
            return rng.poisson(mean * weights) / weights
        case "negative_binomial":
            size = weights / (family.parameter or 1.0)
            return rng.poisson(weights * rng.gamma(size, mean / size)) / weights
        case "gamma":
            return rng.gamma(1 / scale, mean * scale)
        case "inverse_gaussian":
            return rng.wald(mean, 1 / scale)
    rate, shape, size = _compound(family, mean, scale)
    return rng.gamma(shape * rng.poisson(rate), size)


def cdf(family: Family, y: Array, mean: Array, weights: Array | float, dispersion: float) -> Array:
    """P(Y <= y). For the discrete families, Y is a count over its weight."""
    scale = np.asarray(dispersion / weights)
    if family.name == "gaussian":
        return special.ndtr((y - mean) / np.sqrt(scale))
    above = np.maximum(y, 1e-300)
    count = np.floor(above * weights + 1e-9)
    match family.name:
        case "binomial":
            result = special.betaincc(count + 1, np.maximum(weights - count, 1e-300), mean)
        case "poisson" if dispersion > 1:  # the negative binomial with that variance
            result = special.betainc(mean * weights / (dispersion - 1), count + 1, 1 / dispersion)
        case "poisson":
            result = special.pdtr(count, mean * weights)
        case "negative_binomial":
            alpha = family.parameter or 1.0
            result = special.betainc(weights / alpha, count + 1, 1 / (1 + alpha * mean))
        case "gamma":
            result = special.gammainc(1 / scale, above / (mean * scale))
        case "inverse_gaussian":
            root = np.sqrt(1 / (scale * above))
            tail = 2 / (scale * mean) + special.log_ndtr(-root * (above / mean + 1))
            result = special.ndtr(root * (above / mean - 1)) + np.exp(tail)
        case _:
            result = _tweedie_cdf(above, *_compound(family, mean, scale))
    return np.where(y < 0, 0.0, result)


def _tweedie_cdf(y: Array, rate: Array, shape: float, size: Array) -> Array:
    """A sum over the number of gammas; with many of them, the gamma with the same three moments."""
    spread = size * (shape + 2)
    order = rate * shape * (shape + 1) / (shape + 2) ** 2 * 4
    shifted = (y - rate * shape * size) / (spread / 2) + order
    many = special.gammainc(order, np.maximum(shifted, 0))
    few, rate = rate < _MANY_GAMMAS, np.clip(rate, 1e-300, _MANY_GAMMAS)
    reach = 7 * np.sqrt(rate) + 7
    first, result = np.maximum(np.floor(rate - reach), 1), np.exp(-rate)
    for step in range(int(2 * reach[few].max(initial=0))):
        k = first + step
        chance = np.exp(k * np.log(rate) - rate - special.gammaln(k + 1))
        result = result + chance * special.gammainc(k * shape, y / size)
    return np.where(few, result, many)


def quantile_residuals(
    family: Family,
    y: Array,
    mean: Array,
    weights: Array,
    dispersion: float,
    rng: np.random.Generator,
) -> Array:
    """Standard normal if the model is right. Jumps of the distribution are filled at random."""
    high = cdf(family, y, mean, weights, dispersion)
    low = np.where(y == 0, 0.0, high) if family.name == "tweedie" else high
    if family.name in DISCRETE:
        low = cdf(family, y - 1 / weights, mean, weights, dispersion)
    return special.ndtri(np.clip(low + (high - low) * rng.random(len(y)), 1e-12, 1 - 1e-12))


def predictive_quantile(
    family: Family, eta: Array, error: Array, dispersion: float, chance: float
) -> Array:
    """A quantile of a new response of weight one, whose linear predictor is itself uncertain."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(9)
    means = family.mean((eta[:, None] + error[:, None] * nodes).ravel()).reshape(-1, len(nodes))
    reach = 2 / min(chance, 1 - chance) ** 0.5 * np.sqrt(dispersion * family.glm.variance(means))
    low, high = (means - reach).min(axis=1) - 1, (means + reach).max(axis=1) + 1
    for _ in range(50):
        middle = (low + high) / 2
        reached = (
            cdf(family, middle[:, None], means, 1.0, dispersion) @ shares >= chance * shares.sum()
        )
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.rint(high) + 0.0 if family.name in DISCRETE else high
