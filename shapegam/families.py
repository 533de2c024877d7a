"""Response distributions. Responses and linear predictors are (K, n); only a multinomial has K > 1.

The four canonical families have closed forms for what each IRLS step needs. Everything else
comes from statsmodels, which is imported on first use.
"""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from shapegam.curve import Array
from shapegam.errors import InputError, check_choice

_LOG_RANGE = 150.0
_STATSMODELS_NAMES = {
    "gaussian": "Gaussian",
    "binomial": "Binomial",
    "poisson": "Poisson",
    "gamma": "Gamma",
    "tweedie": "Tweedie",
    "negative_binomial": "NegativeBinomial",
    "inverse_gaussian": "InverseGaussian",
}


def _statsmodels() -> Any:
    from statsmodels.genmod import families

    return families


def link_class(link: Any) -> type:
    """A link's class; for statsmodels' old lower-case aliases, the class that they stand for."""
    kind = type(link)
    alias = kind.__module__.startswith("statsmodels") and kind.__name__[0].islower()
    return kind.__mro__[1] if alias else kind


class Family:
    """Any statsmodels family with its link.

    `estimated` says that the tweedie power or negative binomial alpha comes from the data.
    """

    canonical = False
    quadratic = False

    def __init__(self, name: str, glm: Any = None, estimated: bool = False) -> None:
        self.name, self.estimated = name, estimated
        if glm is not None:
            self.glm = glm

    @cached_property
    def glm(self) -> Any:
        """The statsmodels family."""
        return getattr(_statsmodels(), _STATSMODELS_NAMES[self.name])()

    @cached_property
    def link_name(self) -> str:
        """The link, as R names it."""
        return link_class(self.glm.link).__name__.lower()

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance has a free scale."""
        return self.name not in ("binomial", "poisson", "multinomial", "negative_binomial")

    @property
    def parameter(self) -> float | None:
        """The tweedie power, or the negative binomial alpha."""
        attribute = {"tweedie": "var_power", "negative_binomial": "alpha"}.get(self.name)
        return None if attribute is None else float(getattr(self.glm, attribute))

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        with np.errstate(over="ignore"):  # in links such as cloglog, on the way to a finite mean
            return self.glm.link.inverse(self._bounded(eta))

    def _bounded(self, eta: Array) -> Array:
        """A log mean whose powers neither overflow nor vanish."""
        return np.clip(eta, -_LOG_RANGE, _LOG_RANGE) if self.link_name == "log" else eta

    def link(self, mean: Array) -> Array:
        """The link."""
        return self.glm.link(mean)

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        """Fisher weights (K, K, n), and the score (K, n): minus half the deviance's gradient."""
        with np.errstate(over="ignore"):
            mean, rate = self.mean(eta), self.glm.link.inverse_deriv(self._bounded(eta))
        factor = weights * rate / self.glm.variance(mean)
        return (factor * rate)[None], factor * (y - mean)

    @cached_property
    def convex(self) -> bool:
        """Whether the deviance is convex in eta, so that Newton's method is safe."""
        power = {"gamma": 2.0, "negative_binomial": 1.0, "tweedie": self.parameter}.get(self.name)
        return self.canonical or (self.link_name == "log" and 1 <= (power or 0) <= 2)

    def curvature(self, eta: Array, weight: Array, score: Array) -> Array:
        """The observed information, where the deviance is convex; otherwise Fisher's `weight`."""
        if self.canonical or not self.convex:
            return weight
        power: Any = self.parameter or 2.0  # of the mean, in the variance
        if self.name == "negative_binomial":
            power = 2 - 1 / (1 + self.glm.alpha * self.mean(eta))
        return np.maximum(weight + (power - 1) * score, 1e-6 * weight)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        """Each row's deviance at weight one; infinite where the mean leaves the family."""
        mean = self.mean(eta[0])
        low, high = self._range
        return np.where((mean >= low) & (mean <= high), self.glm._resid_dev(y[0], mean), np.inf)

    def deviance(self, y: Array, eta: Array, weights: Array) -> float:
        """The weighted deviance."""
        with np.errstate(all="ignore"):  # a trial step may overflow; IRLS then shortens it
            total = float(weights @ self.unit_deviance(y, eta))
        return np.inf if np.isnan(total) else max(total, 0.0)

    def pearson(self, y: Array, eta: Array, weights: Array) -> Array:
        """Pearson residuals (K, n)."""
        weight, score = self.working(y, eta, weights)
        return score / np.sqrt(np.maximum(np.einsum("kkn->kn", weight), 1e-300))

    def variance(self, mean: Array) -> Array:
        """The variance function."""
        return self.glm.variance(mean)

    def kurtosis(self, eta: Array) -> Array:
        """The excess kurtosis (n,) at weight and dispersion one: V'' + V'^2 / V."""
        if self.name == "gaussian":
            return np.zeros(eta.shape[1])
        mean = np.clip(self.mean(eta[0]), 1e-12, self._range[1] - 1e-3)
        below, at, above = (self.variance(mean * factor) for factor in (0.999, 1.0, 1.001))
        return (above - 2 * at + below + (above - below) ** 2 / (4 * at)) / (1e-3 * mean) ** 2

    def loglik(
        self, y: Array, eta: Array, weights: Array, copies: Array, dispersion: float
    ) -> float:
        """The log likelihood as R's `logLik` gives it, for so many copies of each weighted row."""
        y, mean, total = y[0], self.mean(eta[0]), weights * copies
        if self.name == "tweedie":
            return float(copies @ self.tweedie_log_density(y, mean, dispersion / weights))
        deviance = max(self.deviance(y[None], eta, total), 1e-100)
        if self.name == "gaussian":
            spread = np.log(2 * np.pi * deviance / copies.sum())
            return float(np.sum(copies * (np.log(weights) - spread - 1))) / 2
        if self.name == "binomial":
            hits, misses = weights * y, weights * (1 - y)
            ways = -special.betaln(hits + 1, misses + 1) - np.log1p(weights)
            saturated = special.xlogy(hits, y) + special.xlogy(misses, 1 - y)
            return float(np.sum(copies * (ways + saturated))) - deviance / 2
        if self.name == "poisson":
            return float(total @ (special.xlogy(y, y) - y - special.gammaln(y + 1))) - deviance / 2
        scale = deviance / total.sum() if self.has_dispersion else 1.0
        return float(total @ self.glm.loglike_obs(y, mean, scale=max(scale, 1e-12)))

    def tweedie_log_density(self, y: Array, mean: Array, scale: Array) -> Array:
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

    @property
    def _range(self) -> tuple[float, float]:
        return {"gaussian": (-np.inf, np.inf), "binomial": (0.0, 1.0)}.get(self.name, (0.0, np.inf))

    def outside(self, y: Array) -> tuple[Array, str]:
        """Which responses the family cannot take, and what it needs in words."""
        if self.name in ("gamma", "inverse_gaussian") or (
            self.name == "tweedie" and self.glm.var_power >= 2
        ):
            return y <= 0, "values above 0"
        low, high = self._range
        needs = "0/1, two labels, or proportions with weights" if high == 1 else "values from 0 up"
        return (y < low) | (y > high), needs


class _Canonical(Family):
    canonical = True

    @cached_property
    def link_name(self) -> str:
        return {"gaussian": "identity", "poisson": "log"}.get(self.name, "logit")


class _Gaussian(_Canonical):
    quadratic = True

    def mean(self, eta: Array) -> Array:
        return eta

    def link(self, mean: Array) -> Array:
        return mean

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        return weights[None, None], weights * (y - eta)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return (y[0] - eta[0]) ** 2


class _Poisson(_Canonical):
    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, _LOG_RANGE))

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def variance(self, mean: Array) -> Array:
        return mean

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        mean = self.mean(eta)
        return (weights * mean)[None], weights * (y - mean)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (y * (np.log(np.maximum(y, 1e-300)) - eta - 1) + self.mean(eta))[0]


class _Logit(_Canonical):
    """Log odds of K classes against a baseline. The binomial is the case K = 1."""

    def _odds(self, eta: Array) -> tuple[Array, Array, Array]:
        """Odds and their total with the baseline's, divided by exp(top) against overflow."""
        top = np.maximum(eta.max(axis=0), 0.0)
        odds = np.exp(eta - top)
        return odds, odds.sum(axis=0) + np.exp(-top), top

    def mean(self, eta: Array) -> Array:
        if self.name == "binomial":
            return special.expit(eta)
        odds, total, _ = self._odds(eta)
        return odds / total

    def link(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean.sum(axis=0)))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        odds, total, _ = self._odds(eta)
        mean = odds / total
        weight = (weights * mean)[:, None] * (np.eye(len(mean))[:, :, None] - mean)
        return weight, weights * (y - mean)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        _, total, top = self._odds(eta)
        loss = np.log(total) + (top - (y * eta).sum(axis=0))
        if (y * y != y).any():
            rest = np.maximum(1 - y.sum(axis=0), 0.0)
            loss -= special.entr(y).sum(axis=0) + special.entr(rest)
        return 2 * loss

    def loglik(
        self, y: Array, eta: Array, weights: Array, copies: Array, dispersion: float
    ) -> float:
        if self.name == "multinomial":
            return -self.deviance(y, eta, weights * copies) / 2
        return super().loglik(y, eta, weights, copies, dispersion)


_CANONICAL = {"gaussian": _Gaussian, "binomial": _Logit, "poisson": _Poisson, "multinomial": _Logit}


def statsmodels_family(
    name: str, link: Any = None, parameter: float | None = None, estimated: bool = False
) -> Family:
    """The named family with a statsmodels link, by default the log."""
    families = _statsmodels()
    keyword = {"tweedie": "var_power", "negative_binomial": "alpha"}.get(name)
    options = {keyword: parameter} if keyword else {}
    link = link or families.links.Log()
    glm = getattr(families, _STATSMODELS_NAMES[name])(link=link, check_link=False, **options)
    return Family(name, glm, estimated)


def resolve_family(family: Any) -> Family:
    """The Family for a name or for a statsmodels family."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str):
        check_choice("family", family, [*_CANONICAL, "gamma", "tweedie", "negative_binomial"])
        if family in _CANONICAL:
            return _CANONICAL[family](family)
        first_guess = {"tweedie": 1.5, "negative_binomial": 0.1}.get(family)
        return statsmodels_family(family, parameter=first_guess, estimated=family != "gamma")
    for name, class_name in _STATSMODELS_NAMES.items():
        if isinstance(family, getattr(_statsmodels(), class_name)):
            glm = copy.copy(family)
            if name == "binomial":  # a fit by statsmodels leaves its numbers of trials behind
                glm.n = 1
            general = Family(name, glm)
            if name in _CANONICAL and general.link_name == resolve_family(name).link_name:
                return resolve_family(name)
            return general
    raise InputError(
        f"family={family!r} is neither a name such as 'binomial' nor a statsmodels family "
        "such as sm.families.Binomial()."
    )
