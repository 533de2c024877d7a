"""Weighted cross-products, and the elimination of one factor from them.

Write the design as [B Z], where Z is the widest factor's L columns. Z'WZ is diagonal, bar a K x K
block D for each level, so the levels' best coefficients follow from the others' values v:

    u = D^-1 Z't - Hv,   H = D^-1 Z'WB.

Putting that in leaves a problem in v alone, with Gram matrix B'WB - H'DH (a Schur complement). So
solvers never see the levels, and cost and memory are linear in their number.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.support.arrays import Array

# A direction that the levels can follow wholly keeps this much of its curvature, so that rounding
# cannot pass for information about it.
_TRACE = 1e-12


def dense_products(left: Array, lefts: Any, right: Array, rights: Any, weight: Array) -> Array:
    """left W right' for dense columns (a, n) and (b, n), of the linear predictors (a,) and (b,)."""
    if len(weight) > 1:
        gram = np.empty((len(left), len(right)))
        for k, own in enumerate(weight):
            gram[lefts == k] = left[lefts == k] @ (right * own[rights]).T
        return gram
    if left is right and len(left) > 8 and weight.min() >= 0:  # BLAS then does half the work
        left = left * np.sqrt(weight[0, 0])
        return left @ left.T
    return left @ (right * weight[0, 0]).T


@dataclass(eq=False)
class Products:
    """B'WB (p, p), B't (p,), Z'WB (K, L, p), Z'WZ (L, K, K) and Z't (K, L). Sets of rows add up.

    Under a `Coupling` U, the levels' own products are `own` less C'C, for `coupled` C = UZ.
    """

    gram: Array
    moment: Array
    crossed: Array
    own: Array
    pulled: Array
    coupled: Array | None = None

    def __add__(self, other: "Products") -> "Products":
        return deepcopy(self).__iadd__(other)

    def __iadd__(self, other: "Products") -> "Products":
        for name, mine in vars(self).items():
            if mine is not None:
                mine += getattr(other, name)
        return self


class Reduced:
    """Products whose levels are eliminated, under a ridge on each level.

    `gram` and `moment` are what is left, and `gain` is what the levels take from the objective by
    themselves. `inverse` is D^-1 and `pull` is H.
    """

    def __init__(self, whole: Products, ridge: Array | float = 0.0, trace: float = _TRACE) -> None:
        self.whole_gram, self.gram, self.moment = whole.gram, whole.gram, whole.moment
        self.inverse, self.pull, self._alone = whole.own, whole.crossed, whole.pulled
        self.own, self.ridge, self.gain, self.edf = whole.own, whole.own, 0.0, 0.0
        self._log_coupled = 0.0
        if len(whole.own):
            padding = ridge + 1e-14 * np.einsum("lkk->l", whole.own) + 1e-200
            self.ridge = padding[:, None, None] * np.eye(len(self.pull))
            # Through a root of D^-1, so that a nearly singular block spoils only its own direction.
            spectrum, axes = np.linalg.eigh(whole.own + self.ridge)
            root = axes / np.sqrt(np.maximum(spectrum, padding[:, None]))[:, None]
            crossed, pulled = (_times(root.mT, each) for each in (whole.crossed, whole.pulled))
            self.inverse, self.gain = root @ root.mT, float(np.vdot(pulled, pulled)) / 2
            self.pull, self._alone = _times(root, crossed), _times(root, pulled)
            self.gram = whole.gram - (1 - trace) * _summed(crossed, crossed)
            self.moment = whole.moment - _summed(crossed, pulled)
            if whole.coupled is not None:
                self._couple(whole, root[:, 0, 0], trace)
            self.edf = float(np.vdot(self.own, self.inverse))

    def _couple(self, whole: Products, root: Array, trace: float) -> None:
        """By Woodbury's identity, the levels' inverse gains E'E. `inverse` keeps its diagonal."""
        assert whole.coupled is not None
        _, sizes, axes = np.linalg.svd(whole.coupled * root, full_matrices=False)
        left = np.maximum(1 - sizes**2, _TRACE)
        more = axes * root * (sizes / np.sqrt(left))[:, None]
        crossed, pulled = more @ whole.crossed[0], more @ whole.pulled[0]
        self.pull, self._alone = self.pull + more.T @ crossed, self._alone + more.T @ pulled
        self.gram = self.gram - (1 - trace) * crossed.T @ crossed
        self.moment, self.gain = self.moment - crossed.T @ pulled, self.gain + pulled @ pulled / 2
        growth = np.sum((more / root) ** 2, axis=0)[:, None, None]
        self.inverse = self.inverse * (1 + growth)
        self.own = np.maximum(whole.own - growth * self.ridge, 0.0) / (1 + growth)
        self._log_coupled = float(np.log(left).sum() + np.log1p(growth).sum())

    @property
    def log_determinant(self) -> float:
        """That of the levels' penalised products, for one linear predictor."""
        return self._log_coupled - float(np.log(self.inverse).sum())

    def levels(self, values: Array) -> Array:
        """u (K, L) at these values of the slots."""
        return self._alone - self.pull @ values

    @cached_property
    def kept(self) -> Array:
        """For one linear predictor, the diagonal of Z'WZ that the ridge leaves to the residuals."""
        return (self.ridge * self.inverse * self.own)[:, 0, 0]

    @cached_property
    def pull_squares(self) -> Array:
        """G'G, where G is the ridge times H."""
        pull = self.ridge[:, 0] * self.pull[0]
        return pull.T @ pull

    @cached_property
    def kept_pull_squares(self) -> Array:
        """The same, weighted by `kept`."""
        pull = self.ridge[:, 0] * np.sqrt(self.kept)[:, None] * self.pull[0]
        return pull.T @ pull

    def net(self, other: Products) -> Products:
        """Products under other weights, of the columns B - ZH that this elimination leaves."""
        if not len(other.own):
            return other
        crossed = other.crossed - _times(other.own, self.pull)
        gram = other.gram - _summed(other.crossed, self.pull) - _summed(self.pull, crossed)
        return Products(gram, other.moment, crossed, other.own, other.pulled)


def _times(blocks: Array, sums: Array) -> Array:
    """Each level's block (L, K, K) times its sums (K, L, ...)."""
    return np.einsum("lab,bl...->al...", blocks, sums)


def _summed(left: Array, right: Array) -> Array:
    """The product of (K, L, p) and (K, L, ...) over their first two axes."""
    return np.tensordot(left, right, ((0, 1), (0, 1)))
