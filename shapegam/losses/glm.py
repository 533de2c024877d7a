"""Exponential families with any link, on statsmodels, which is imported on first use."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from shapegam.errors import InputError, listing
from shapegam.losses.base import Loss
from shapegam.support.arrays import Array

LOG_RANGE = 150.0  # within it, the powers of a mean neither overflow nor vanish
# The links that a saved model may name, and the attribute that holds any parameter of theirs.
_PLAIN = "CLogLog Cauchy Identity InversePower InverseSquared Log LogC LogLog Logit Probit Sqrt"
LINKS = dict.fromkeys(_PLAIN.split(), "") | {"NegativeBinomial": "alpha", "Power": "power"}


def statsmodels_families() -> Any:
    """The module."""
    from statsmodels.genmod import families

    return families


class GLM(Loss):
    """The statsmodels family `glm`, whose class has the name `statsmodels_name`."""

    statsmodels_name = ""
    keyword = ""  # statsmodels' name for `parameter`
    support = 0.0, np.inf
    takes_zero, needs = True, "values from 0 up"

    def __init__(self, glm: Any, estimated: bool = False) -> None:
        self.glm, self.estimated = glm, estimated
        self.parameter = float(getattr(glm, self.keyword)) if self.keyword else None
        # statsmodels' old lower-case aliases stand for the class that they derive from.
        link = type(glm.link)
        alias = link.__module__.startswith("statsmodels") and link.__name__[0].islower()
        self._link_class = link.__mro__[1] if alias else link
        self.link_name = self._link_class.__name__.lower()
        self.increasing = bool(glm.link.deriv(np.array([0.5]))[0] >= 0)
        self.tolerance = 1e-10 if self._convex else Loss.tolerance

    @classmethod
    def of(cls, link: Any = None, parameter: float | None = None, estimated: bool = False) -> Self:
        """The family with a statsmodels link, by default the log."""
        families = statsmodels_families()
        options = {cls.keyword: parameter} if cls.keyword else {}
        family = getattr(families, cls.statsmodels_name)
        return cls(family(link or families.links.Log(), check_link=False, **options), estimated)

    def variance_power(self, eta: Array) -> Array | float:
        """The slope of the log variance in the log mean, where a log link is to use it."""
        return 0.0

    @cached_property
    def _convex(self) -> bool:
        """Whether the deviance is convex in eta, so that Newton's method is safe."""
        return self.link_name == "log" and bool(1 <= self.variance_power(np.zeros(1)) <= 2)

    @property
    def convex(self) -> bool:
        if self.canonical:
            return True
        if self.categorical:
            return self.link_name in ("logit", "probit", "cloglog", "loglog")
        return self._convex

    def _bounded(self, eta: Array) -> Array:
        return np.clip(eta, -LOG_RANGE, LOG_RANGE) if self.link_name == "log" else eta

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):  # in links such as cloglog, on the way to a finite mean
            return self.glm.link.inverse(self._bounded(eta))

    def link(self, mean: Array) -> Array:
        """The link."""
        return self.glm.link(mean)

    def start(self, average: Array) -> Array:
        return average if self.quadratic else self.link(np.where(average == 0, 1e-6, average))

    def variance(self, mean: Array) -> Array:
        return self.glm.variance(mean)

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            mean, rate = self.mean(eta), self.glm.link.inverse_deriv(self._bounded(eta))
        factor = weights * rate / self.variance(mean)
        return (factor * rate)[None], factor * (y - mean)

    def curvature(self, eta: Array, weight: Array, score: Array) -> Array:
        """The observed information, where the deviance is convex."""
        if self.canonical or not self._convex:
            return weight
        return np.maximum(weight + (self.variance_power(eta) - 1) * score, 1e-6 * weight)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        mean, (low, high) = self.mean(eta[0]), self.support
        return np.where((mean >= low) & (mean <= high), self.glm._resid_dev(y[0], mean), np.inf)

    def kurtosis(self, eta: Array) -> Array:
        """V'' + V'^2 / V, by differences."""
        mean = np.clip(self.mean(eta[0]), 1e-12, self.support[1] - 1e-3)
        below, at, above = (self.variance(mean * factor) for factor in (0.999, 1.0, 1.001))
        return (above - 2 * at + below + (above - below) ** 2 / (4 * at)) / (1e-3 * mean) ** 2

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        return float(weights * copies @ self.glm.loglike_obs(y[0], self.mean(eta[0]), scale=scale))

    def loglik_scale(self, deviance: float, weight: float, nobs: int, pearson: float) -> float:
        return pearson if self.keyword else max(deviance / weight, 1e-12)

    def outside(self, y: Array) -> tuple[Array, str]:
        if not self.takes_zero:
            return y <= 0, "values above 0"
        return (y < self.support[0]) | (y > self.support[1]), self.needs

    def bounds(self, y: Array) -> tuple[float, float]:
        return self.support

    def unreachable(self, y: Array) -> bool:
        return self.link_name == "log" and not y.all()

    def cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        above = np.maximum(y, 1e-300)
        if self.discrete:
            above = np.floor(above * weights + 1e-9)
        return np.where(y < 0, 0.0, self.positive_cdf(above, mean, weights, scale))

    def positive_cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        """`cdf` at y above 0, or at the count y of a discrete family."""
        raise NotImplementedError

    def remark(self, response: str, classes: tuple[Any, ...]) -> str:
        if self.parameter is None:
            return ""
        source = "estimated" if self.estimated else "given"
        return f"{self.keyword.removeprefix('var_')} {self.parameter:.4g} ({source})"

    def state(self) -> dict[str, Any]:
        if self.canonical:
            return super().state()
        link = self._link_class.__name__
        if link not in LINKS or not type(self.glm.link).__module__.startswith("statsmodels"):
            raise InputError(
                f"The link {link} cannot be saved as JSON; {listing(LINKS, 13)} can. Use pickle."
            )
        arguments = [getattr(self.glm.link, LINKS[link])] if LINKS[link] else []
        own = {"link": link, "link_arguments": arguments, "parameter": self.parameter}
        return super().state() | own | {"estimated": self.estimated}


class Canonical(GLM):
    """A family with its usual link, whose closed forms need no statsmodels."""

    canonical, tolerance = True, 1e-8

    def __init__(self) -> None:
        """There is nothing to choose."""
