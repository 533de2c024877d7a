"""What a fit needs to know of its response."""

import math
from typing import Any

import numpy as np
from scipy import special

from shapegam.errors import InputError
from shapegam.support.arrays import Array


class Loss:
    """A deviance, as a function of K linear predictors. Responses and predictors are (K, n).

    A subclass needs `name`, `working` and `unit_deviance`. The defaults suit a response on the
    predictor's own scale, and refuse by name whatever needs its whole distribution.
    """

    name: str
    link_name = "identity"
    increasing = True  # as the link must be, for shapes to mean what they say
    has_dispersion = True  # the variance has a free scale
    quadratic = False  # one least-squares step solves it
    canonical = False  # the weights of `working` are the deviance's own curvature
    categorical = False  # responses are classes, or shares of them
    discrete = False  # responses are counts over their weights
    tolerance = 1e-14  # of the objective; Fisher scoring shrinks the error, and Newton squares it
    parameter: float | None = None  # of the distribution's shape, such as a tweedie power
    estimated = False  # that parameter comes from the data, by `reestimated`
    parameter_tolerance = 1e-8  # what `reestimated` can resolve

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        """Fisher weights (K, K, n), and the score (K, n): minus half the deviance's gradient."""
        raise NotImplementedError

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        """Each row's deviance (n,) at weight one."""
        raise NotImplementedError

    @np.errstate(all="ignore")  # a trial step may overflow; IRLS then shortens it
    def deviance(self, y: Array, eta: Array, weights: Array) -> float:
        """The weighted deviance."""
        total = float(weights @ self.unit_deviance(y, eta))
        return np.inf if math.isnan(total) else max(total, 0.0)

    def curvature(self, eta: Array, weight: Array, score: Array) -> Array:
        """The weights for the next step, given those of `working`."""
        return weight

    def start(self, average: Array) -> Array:
        """A finite linear predictor (K, 1) that suits the average response (K, 1)."""
        eta = np.zeros(average.shape)
        for _ in range(100):  # scoring steps, which at most double it
            weight, score = self.working(average, eta, np.ones(1))
            eta += np.clip(score / weight[0], -1 - abs(eta), 1 + abs(eta))
        return eta

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    def variance(self, mean: Array) -> Array:
        """The variance at weight and dispersion one."""
        return np.ones_like(mean)

    def kurtosis(self, eta: Array) -> Array:
        """The excess kurtosis (n,) at weight and dispersion one."""
        return np.zeros(eta.shape[1])

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        """The log likelihood of so many copies of each weighted row, as R's `logLik` gives it."""
        return np.nan

    def outside(self, y: Array) -> tuple[Array, str]:
        """Which responses (n,) the loss cannot take, and what it needs in words."""
        return np.zeros(len(y), dtype=bool), ""

    def separates(self, y: Array, eta: Array) -> bool:
        """Whether this fit shows that the deviance can fall to zero, at infinity."""
        return False

    def unreachable(self, y: Array) -> bool:
        """Whether some response is a mean that no finite predictor gives."""
        return False

    def reestimated(self, y: Array, eta: Array, weights: Array, copies: Array) -> "Loss":
        """The loss with its parameter fitted at this linear predictor."""
        return self

    def responses(self, eta: Array) -> Array:
        """What `predict` gives, a row for each of its columns."""
        return self.mean(eta)

    def probabilities(self, eta: Array) -> Array:
        """Each class's probability."""
        raise self._lacks("classes, as the binomial and multinomial have")

    def residuals(self, y: Array, eta: Array, weights: Array) -> Array:
        """Deviance residuals."""
        squares = weights * np.maximum(self.unit_deviance(y, eta), 0)
        return np.sign(y - self.mean(eta)) * np.sqrt(squares)

    def sample(self, eta: Array, weights: Array, scale: float, rng: np.random.Generator) -> Array:
        """A response (K, n) drawn from the model, at dispersion `scale`."""
        raise self._lacks("distribution to draw from")

    def cdf(self, y: Array, mean: Array, weights: Array | float, scale: float) -> Array:
        """P(Y <= y)."""
        raise self._lacks("distribution function")

    def chance_below(self, y: Array, mean: Array, weights: Array, scale: float) -> Array:
        """P(Y < y)."""
        return self.cdf(y - 1 / weights if self.discrete else y, mean, weights, scale)

    def ranks(self, y: Array, eta: Array, weights: Array, scale: float, jitter: Array) -> Array:
        """Each response's place in its distribution; `jitter` in [0, 1] fills the jumps."""
        given = y[0], self.mean(eta)[0], weights, scale
        below = self.chance_below(*given)
        return below + (self.cdf(*given) - below) * jitter

    def predictive_scale(self, own: float, seen: float) -> float:
        """The dispersion of new rows, from the model's own and the one that the rows show."""
        return own

    def predictive_quantile(self, eta: Array, error: Array, scale: float, chance: float) -> Array:
        """A quantile of a new response of weight one, whose predictor (n,) has a normal error.

        Gauss-Hermite quadrature mixes the distributions; bisection starts from Chebyshev's bounds.
        """
        nodes, shares = special.roots_hermitenorm(9)
        means = self.mean((eta[:, None] + error[:, None] * nodes).ravel()).reshape(-1, len(nodes))
        reach = 2 / min(chance, 1 - chance) ** 0.5 * np.sqrt(scale * self.variance(means))
        low, high = (means - reach).min(axis=1) - 1, (means + reach).max(axis=1) + 1
        for _ in range(50):
            middle = (low + high) / 2
            reached = self.cdf(middle[:, None], means, 1.0, scale) @ shares >= chance * shares.sum()
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.rint(high) + 0.0 if self.discrete else high

    @property
    def title(self) -> str:
        """The family and its link, in words."""
        return f"{self.name}, {self.link_name} link"

    def remark(self, response: str, classes: tuple[Any, ...]) -> str:
        """What else a summary should say of the family."""
        return ""

    def state(self) -> dict[str, Any]:
        """Plain values from which `restore_loss` makes this loss again."""
        return {"name": self.name}

    def _lacks(self, what: str) -> InputError:
        return InputError(f"The {self.name} family has no {what}.")
