"""The rows of a large table that are not in memory, as a quadratic model of their deviance.

The problem's own rows are then a sample. Every linear predictor of the model is a function in one
`Span`, and the sample is rich enough to tell which. So its values in the sample give its
coefficients, and the whole table's sums over that span give its deviance, score and curvature.
"""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.products import Products
from shapegam.design.rows import RowSource
from shapegam.design.span import Span, applied
from shapegam.support.arrays import Array, Sparse


@dataclass(frozen=True, eq=False)
class Totals:
    """The whole table's numbers at one fit."""

    nobs: int
    deviance: float
    pearson: float
    loglik: float
    null_deviance: float


@dataclass(frozen=True, eq=False)
class Remainder:
    """`sums` holds the curvature and the score at the links `centre` (K, n) of the sample.

    The scores' robust covariance is `filling`, or comes from `clusters`: each one's scores in the
    slots and in the levels, and its weight in each level. The sample's `own` rows are not in any
    of these, and count by their own loss.

    `shown` (K, K, n) and `squares` (K, n) are Fisher weights and squared scores for the sample,
    which add up to the table's along each column of the span. They say where the noise lies.

    Shapes and priors are chosen on the `earlier` problem, if there is one.
    """

    span: Span
    centre: Array
    sums: Products
    filling: Products | None
    clusters: tuple[Array, Sparse, Sparse] | None
    own: Array
    shown: Array
    squares: Array
    totals: Totals
    stiffness: float = 1.0
    earlier: Problem | None = None

    @property
    def _gradient(self) -> Array:
        return np.append(self.sums.moment, self.sums.pulled)[:, None]

    def change(self, link: Array) -> float:
        """How far the deviance rises from the centre to these links."""
        move = self.span.coefficients(link - self.centre)
        return float(np.vdot(move, applied(self.sums, move) - 2 * self._gradient))

    def distance(self, link: Array) -> float:
        """The square of that move, in the curvature's metric."""
        move = self.span.coefficients(link - self.centre)
        return float(np.vdot(move, applied(self.sums, move)))

    def score(self, link: Array) -> Array:
        """Row values (K, n) whose sum along any function is the table's score along it."""
        move = self.span.coefficients(link - self.centre)
        return self.span.with_totals(self._gradient - applied(self.sums, move))

    def absorbed(self, eta: Array) -> Array:
        """What `shown` times eta has over the true curvature times it."""
        whole = self.span.with_totals(applied(self.sums, self.span.coefficients(eta)))
        return self.stiffness * (np.einsum("kln,ln->kn", self.shown, eta) - whole)

    def products(self, rows: RowSource, weight: Array, target: Array) -> Products:
        """A design's cross-products, with the true curvature in place of `shown`."""
        total = self.span.restated(self.sums, rows)
        for part in total.gram, total.crossed, total.own:
            part *= self.stiffness
        total += rows.products(weight - self.stiffness * self.shown, target)
        return total

    def without(self, problem: Problem, rows: Array) -> "Remainder":
        """The same without some rows of the sample, each taken to stand for itself alone."""
        marked, design = np.isin(np.arange(problem.n), rows), self.span.rows
        given = problem.y, self.centre, problem.prior_weights * marked
        weight, score = problem.loss.working(*given)
        filling = self.filling and self.filling + design.products(-score[:, None] * score, score)
        squares = self.squares * max(1 - np.sum(score**2) / self.squares.sum(), 1e-12)
        deviance = self.totals.deviance - problem.loss.deviance(*given)
        pearson = self.totals.pearson - np.sum(score**2 / (weight[0] + 1e-300))
        totals = replace(self.totals, deviance=deviance, pearson=pearson)
        sums = self.sums + design.products(-weight, -score)
        return replace(self, sums=sums, filling=filling, squares=squares, totals=totals)

    def level_weights(self, rows: RowSource, k: int) -> Sparse:
        """Each cluster's weight in the levels of a design's last factor, if that is the span's."""
        own = self.span.of_design(rows)[1]
        if self.clusters is None or own.ndim > 1:
            return None
        return self.clusters[2][:, own + k * len(self.sums.own)]

    def scaled(self, factor: float) -> "Remainder":
        """The same with a curvature so many times as large."""
        return replace(self, stiffness=self.stiffness * factor)
