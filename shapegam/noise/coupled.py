"""The robust covariance of scores that are not each row's own: a Cox model's, a large table's."""

from typing import Protocol

import numpy as np
from scipy import sparse

from shapegam.design.products import Products, Reduced
from shapegam.design.remainder import Remainder
from shapegam.design.span import applied
from shapegam.noise.clusters import cluster_products
from shapegam.noise.smoother import Smoother
from shapegam.support.arrays import Array


class Scores(Protocol):
    """Directions are (m, K, n)."""

    def covariance(self, directions: Array) -> Array:
        """That (m, m) of the sums along them, from independent rows."""

    def by_cluster(self, directions: Array) -> Array:
        """Each cluster's part (m, G) of those sums."""

    def filling(self, reduced: Reduced, factors: Array | None) -> Products:
        """`Noise.filling`: of rows, or of clusters whose scores are scaled by these factors."""


class RiskScores:
    """A row's part in a score is measured from the mean of those who were at risk with it."""

    def __init__(self, smoother: Smoother, eta: Array, dispersion: float) -> None:
        self._rows, self._problem = smoother.layout.rows, smoother.layout.problem
        self._hazards, self._dispersion = self._problem.hazards(eta), dispersion
        weight, self._score = self._hazards.working()
        self._shares = weight[0, 0] / (weight.sum() + 1e-300)

    def _by_row(self, directions: Array) -> Array:
        # The coupling leaves a curvature along the intercept, so that keeps its noise too.
        levels = directions @ self._shares
        return (
            np.array([self._hazards.scores(own) for own in directions[:, 0]]) + levels * self._score
        )

    def covariance(self, directions: Array) -> Array:
        scores = self._by_row(directions)
        return self._problem.per_copy(scores) @ scores.T

    def by_cluster(self, directions: Array) -> Array:
        groups = np.asarray(self._problem.groups)
        return np.array([np.bincount(groups, row) for row in self._by_row(directions)])

    def filling(self, reduced: Reduced, factors: Array | None) -> Products:
        """Each slot takes a pass. Random effects are part of a cluster's noise."""
        rows, problem, size, parts = self._rows, self._problem, len(reduced.gram), []
        for slot, values in enumerate(np.eye(size, size + 1)):
            if factors is None:
                eta = rows.predict(values, -reduced.pull[:, :, slot])
                parts.append(self._by_row(eta[None])[0] / np.sqrt(problem.copies))
            else:
                fixed = slot >= rows.width or not problem.ridges[slot]
                eta = rows.predict(values * fixed, 0 * reduced.pull[:, :, slot])
                parts.append(self.by_cluster(eta[None])[0] * factors)
        whole, own = np.array(parts), self._dispersion * reduced.own
        return Products(whole @ whole.T, np.zeros(0), 0 * reduced.pull, own, np.zeros(0))


class TableScores:
    """From sums over the whole table. `growth` makes up for the noise that the fit absorbs.

    `hidden` (K, K, n) is what it absorbs beyond that in rows of high leverage, which are sampled.
    """

    def __init__(self, smoother: Smoother, rest: Remainder, growth: float, hidden: Array) -> None:
        self._smoother, self._rest, self._growth, self._hidden = smoother, rest, growth, hidden

    def _coefficients(self, directions: Array) -> Array:
        return np.hstack([self._rest.span.coefficients(each) for each in directions])

    def covariance(self, directions: Array) -> Array:
        assert self._rest.filling is not None
        coef = self._coefficients(directions)
        hidden = np.einsum("mkn,kln,oln->mo", directions, self._hidden, directions, optimize=True)
        return self._growth * coef.T @ applied(self._rest.filling, coef) + hidden

    def _by_cluster(self, coef: Array) -> Array:
        assert self._rest.clusters is not None
        slots, levels, _ = self._rest.clusters
        return slots @ coef[: slots.shape[1]] + levels @ coef[slots.shape[1] :]

    def by_cluster(self, directions: Array) -> Array:
        return self._by_cluster(self._coefficients(directions)).T

    def filling(self, reduced: Reduced, factors: Array | None) -> Products:
        rest, rows = self._rest, self._smoother.layout.rows
        if factors is None:
            assert rest.filling is not None
            whole = rest.span.restated(rest.filling, rows)
            for part in whole.gram, whole.crossed, whole.own:
                part *= self._growth
            return reduced.net(whole + rows.products(self._hidden, 0 * rest.centre))
        assert rest.clusters is not None
        (slots, own), outputs, scale = (
            rest.span.of_design(rows),
            len(reduced.pull),
            factors[:, None],
        )
        if own.ndim == 1:
            places = own[:, None] + np.arange(outputs) * len(rest.sums.own)
            levels = rest.clusters[1][:, places.ravel()]
        else:
            order = np.arange(own.shape[1]).reshape(outputs, -1).T.ravel()
            levels = sparse.csr_array(self._by_cluster(own[:, order]))
        sums = self._by_cluster(slots) * scale, sparse.csr_array(levels * scale)
        return cluster_products(*self._smoother.net_sums(*sums, reduced), reduced)
