"""What a fit needs to know of its response."""

import math
from typing import Any

import numpy as np
from scipy import special

from shapegam.errors import InputError
from shapegam.losses.mixtures import least_count, least_root, on_a_grid
from shapegam.losses.order import Order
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
    adds_up = True  # a fit needs only sums over the rows, which may then lie in partitions
    timed = False  # responses are events, which a problem compares within its risk sets
    support = -np.inf, np.inf  # of the mean
    tolerance = 1e-14  # of the objective; Fisher scoring shrinks the error, and Newton squares it
    parameter: float | None = None  # of the distribution's shape, such as a tweedie power
    estimated = False  # that parameter comes from the data, by `reestimated`
    parameter_tolerance = 1e-8  # what `reestimated` can resolve
    quantiles: tuple[float, ...] = ()  # the levels that it fits, if it fits no mean
    outputs: tuple[Any, ...] = ()  # the names of its linear predictors, if it names them itself
    order: Order | None = None  # that its linear predictors must keep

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

    @property
    def convex(self) -> bool:
        """Whether the deviance is known to be finite and convex in eta, on the whole line."""
        return self.canonical

    def curvature(self, eta: Array, weight: Array, score: Array) -> Array:
        """The weights for the next step, given those of `working`."""
        return weight

    def start(self, average: Array) -> Array:
        """A finite linear predictor (K, 1) that suits the average response (K, 1)."""
        eta = np.zeros(average.shape)
        for _ in range(100):  # scoring steps, which at most double it
            weight, score = self.working(average, eta, np.ones(average.shape[-1]))
            eta += np.clip(score / weight[0], -1 - abs(eta), 1 + abs(eta))
        return eta

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    def variance(self, mean: Array) -> Array:
        """The variance at weight and dispersion one, as `working` implies it near the mean."""
        flat = mean.reshape(1, -1)
        step = 1e-3 * np.where(flat == 0, 1.0, flat)
        weight, score = self.working(flat + step, self.start(flat), np.ones(flat.size))
        return (weight[0] * (step / score) ** 2).reshape(mean.shape)

    def kurtosis(self, eta: Array) -> Array:
        """The excess kurtosis (n,) at weight and dispersion one."""
        return np.zeros(eta.shape[1])

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        """The log likelihood of so many copies of each weighted row, as R's `logLik` gives it."""
        return np.nan

    def loglik_scale(self, deviance: float, weight: float, nobs: int, pearson: float) -> float:
        """The dispersion at which R takes that, given the total weight and Pearson's estimate."""
        return pearson

    def outside(self, y: Array) -> tuple[Array, str]:
        """Which responses (n,) the loss cannot take, and what it needs in words."""
        return np.zeros(len(y), dtype=bool), ""

    def bounds(self, y: Array) -> tuple[float, float]:
        """The limits of new responses: those of the mean, if these responses (n,) keep to them."""
        with np.errstate(all="ignore"):
            low, high = np.sort(self.mean(np.array([-np.inf, np.inf])))
        return (low, high) if low <= y.min() < y.max() <= high else self.support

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

    def predictive_quantile(
        self, eta: Array, error: Array, weights: Array, scale: float, alike: float, chance: float
    ) -> Array:
        """A quantile of new responses (n,), whose predictors have a normal error.

        `alike` is the correlation between a row's trials, for a family that has them.
        """
        if self.discrete:
            return self._mixed_quantile(eta, error, weights, scale, chance)

        def ratio(eta: Array, square: Array, log_weights: Array) -> Array:
            weights = np.exp(log_weights)
            found = self._mixed_quantile(eta, np.sqrt(square), weights, scale, chance)
            origin, unit = self._yardstick(eta, weights)
            return (found - origin) / unit

        origin, unit = self._yardstick(eta, weights)
        return origin + unit * on_a_grid(ratio, eta, error**2, np.log(weights))

    def _yardstick(self, eta: Array, weights: Array) -> tuple[Array | float, Array]:
        """An origin and a unit in which quantiles change slowly, and zeros stay exact."""
        mean = self.mean(eta)
        return (0.0, mean + 1e-300) if self.support[0] == 0 else (mean, weights**-0.5)

    def _means(self, eta: Array, error: Array) -> tuple[Array, Array]:
        """Gauss-Hermite nodes (n, 9) for the means, and their shares (9,)."""
        nodes, shares = special.roots_hermitenorm(9)
        means = self.mean((eta[:, None] + error[:, None] * nodes).ravel())
        return means.reshape(-1, len(nodes)), shares / shares.sum()

    def _mixed_quantile(
        self, eta: Array, error: Array, weights: Array, scale: float, chance: float
    ) -> Array:
        """Of the mixture over those means, sought within Chebyshev's bounds."""
        means, shares = self._means(eta, error)

        def surplus(y: Array, rows: Array) -> Array:
            return self.cdf(y[:, None], means[rows], weights[rows, None], scale) @ shares - chance

        reach = np.sqrt(scale * self.variance(means) / weights[:, None] / min(chance, 1 - chance))
        low = np.maximum((means - reach).min(axis=1), self.support[0])
        high = (means + reach).max(axis=1)
        if self.discrete:
            mean = means @ shares
            spread = np.sqrt(scale * self.variance(mean) / weights)
            return least_count(surplus, low, high, weights, mean + special.ndtri(chance) * spread)
        return least_root(surplus, low, high)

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

    def restored(self, **state: Any) -> "Loss":
        """The loss of its kind with the rest of such a state."""
        return self

    def with_quantiles(self, quantiles: Any) -> "Loss":
        """The loss at other levels."""
        raise InputError(f"quantiles= is for family='quantile', not {self.name!r}.")

    def _lacks(self, what: str) -> InputError:
        return InputError(f"The {self.name} family has no {what}.")
