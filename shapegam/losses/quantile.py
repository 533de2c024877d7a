"""The pinball loss, whose minimum is a quantile, and the smoothed one that curves are fitted by."""

from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from shapegam.constants import TETHER
from shapegam.errors import InputError, listing
from shapegam.losses.base import Loss
from shapegam.losses.order import Order, Part
from shapegam.support.arrays import Array


def pinball(residuals: Array, level: Array | float) -> Array:
    """Each residual's loss."""
    return residuals * (level - (residuals < 0))


def middle_of(levels: tuple[float, ...]) -> int:
    """The place of the level nearest the median."""
    return int(np.abs(np.array(levels) - 0.5).round(12).argmin())


class Pinball(Loss):
    """A linear predictor for each level. The deviance is twice the loss, summed over them."""

    name, has_dispersion, adds_up = "quantile", False, False

    def __init__(self, quantiles: Any = 0.5, order: Order | None = None) -> None:
        several = np.iterable(quantiles) and not isinstance(quantiles, str)
        levels = list(quantiles) if several else [quantiles]
        if not (levels and all(isinstance(q, Real) and 0 < float(q) < 1 for q in levels)):
            needs = "a number between 0 and 1, or a list of them such as [0.1, 0.5, 0.9]"
            raise InputError(f"quantiles={quantiles!r:.60} must be {needs}.")
        # Twelve digits, so that the 0.30000000000000004 of a range names a column 0.3.
        self.quantiles = tuple(float(f"{float(q):.12g}") for q in levels)
        if (np.diff(self.quantiles) <= 0).any():
            raise InputError(f"quantiles={quantiles!r:.60} must increase, with no level twice.")
        self.outputs, self.order = self.quantiles if several else (), order

    def with_quantiles(self, quantiles: Any) -> "Pinball":
        return Pinball(quantiles)

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return 2 * pinball(y - eta, np.array(self.quantiles)[:, None]).sum(axis=0)

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        """The loss has no curvature. This makes a plot's working residuals the plain ones."""
        return np.eye(len(y))[:, :, None] * weights, weights * (y - eta)

    def residuals(self, y: Array, eta: Array, weights: Array) -> Array:
        return y - eta

    def loglik(self, y: Array, eta: Array, weights: Array, copies: Array, scale: float) -> float:
        """Each level's asymmetric Laplace likelihood, at its best scale."""
        levels, n = np.array(self.quantiles), copies.sum()
        mean = pinball(y - eta, levels[:, None]) @ (weights * copies) / n
        return float(n * np.sum(np.log(levels * (1 - levels) / np.maximum(mean, 1e-300)) - 1))

    @property
    def title(self) -> str:
        return f"quantile, at {listing(self.quantiles, 20)}"

    def state(self) -> dict[str, Any]:
        order = self.order and astuple(self.order)
        return {"name": self.name, "quantiles": self.outputs or self.quantiles[0], "order": order}

    def restored(self, **state: Any) -> "Pinball":
        order = state["order"]
        order = order and Order(order[0], tuple(Part(*part) for part in order[1]))
        return Pinball(state["quantiles"], order)


@dataclass(frozen=True, eq=False)
class Blur:
    """The pinball loss averaged over logistic noise, whose scale in each row is `width`.

    It is divided by its expected curvature `density`, so that it is half a square on average.
    """

    level: float
    width: Array
    density: Array

    def loss(self, residuals: Array) -> Array:
        """Its value."""
        rounded = self.width * np.log1p(np.exp(-np.abs(residuals) / self.width))
        return (pinball(residuals, self.level) + rounded) / self.density

    def pull(self, residuals: Array) -> Array:
        """Its slope: the residual in the least-squares problem that it stands for."""
        return (self.level - special.expit(-residuals / self.width)) / self.density

    def curvature(self, pulls: Array) -> Array:
        """Its curvature where it has these slopes."""
        below = self.level - pulls * self.density
        return np.maximum(below * (1 - below), 0) / (self.width * self.density)


@dataclass(frozen=True, eq=False)
class Tethered(Loss):
    """A `Blur` of some rows, mixed with a little of the least squares that stands for it.

    A prior that was learnt from those `targets` holds only near them. Both have the same slope
    where the targets were made, so the mixture does not move a fit that has settled.
    """

    blur: Blur
    targets: Array

    name, tolerance = "smoothed quantile", 1e-8

    def working(self, y: Array, eta: Array, weights: Array) -> tuple[Array, Array]:
        pulls = TETHER * (self.targets - eta) + (1 - TETHER) * self.blur.pull(y - eta)
        return weights[None, None], weights * pulls

    def curvature(self, eta: Array, weight: Array, score: Array) -> Array:
        pulls = (score / weight[0] - TETHER * (self.targets - eta)) / (1 - TETHER)
        return weight * (TETHER + (1 - TETHER) * self.blur.curvature(pulls))

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        return (TETHER * (self.targets - eta) ** 2 + 2 * (1 - TETHER) * self.blur.loss(y - eta))[0]
