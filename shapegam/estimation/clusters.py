"""How much of each cluster's noise a fit leaves in its residuals, and what df that gives.

This is Bell and McCaffrey's correction, worked out for one direction at a time so that it needs
no matrix of a cluster's rows.
"""

from functools import cached_property

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.smoother import Smoother

SELF_FITTED = 0.01  # a row or cluster that keeps less of its own noise cannot show it
# From so many clusters and degrees of freedom, the usual formula's 5% test errs in under 7%.
_MANY, _ENOUGH_DF = 50, 25
_EXACT_WORK = 2e9  # operations, beyond which only a cluster's mean is followed through the fit


def shares_of(parts: Array) -> Array:
    """Each row of parts over its sum."""
    return parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)


class Clusters:
    """The clusters of a fit with Fisher weights (K, K, n), scores (K, n) and a rows' dispersion."""

    def __init__(self, smoother: Smoother, weight: Array, score: Array, dispersion: float) -> None:
        self.problem = problem = smoother.layout.problem
        assert problem.groups is not None
        self._smoother, self._groups = smoother, problem.groups
        self._weight, self._score, self._dispersion = weight, score, dispersion
        self._sizes = np.bincount(problem.groups, problem.copies)
        self.count = len(self._sizes)
        # What statsmodels and Stata multiply the variance by.
        rows = (problem.nobs - 1) / max(problem.nobs - smoother.used, 1.0)
        self.usual_factor = self.count / max(self.count - 1, 1) * rows

    def sums(self, rows: Array) -> Array:
        """Values (m, n) summed to (m, clusters)."""
        return np.array([np.bincount(self._groups, row) for row in rows])

    def _variances(self, directions: Array) -> Array:
        rows = np.einsum("mkn,kln,mln->mn", directions, self._weight, directions)
        return self.sums(rows) + 1e-300

    def design(
        self, directions: Array, conventional: bool, among: int
    ) -> tuple[Array, Array, Array]:
        """Each cluster's share (m, G) of each direction, how much of it shows (m, G), and df."""
        variances = self._variances(directions)
        means = self.sums(np.einsum("mkn,kkn->mn", directions, self._weight))
        shares, layout = shares_of(variances), self._smoother.layout
        between = (means / variances) * (
            means / self._masses
        )  # the share that a cluster's mean holds
        work = self.count * len(self._smoother.gram) ** 2
        work += self.problem.columns.size + layout.position.size
        # Where the clusters' means keep nearly all their noise, so does every smooth direction.
        if among * work < _EXACT_WORK and (conventional or self.level_retained.mean() < 0.9):
            each = map(self._absorption, directions, variances)
            retained, df = map(np.array, zip(*each, strict=True))
        else:
            retained = 1 - np.maximum(between * (1 - self.level_retained), shares)
            df = 1 / np.sum(shares**2 / np.maximum(retained, SELF_FITTED), axis=1)
        # Where rows are alike, large clusters count for more still (Imbens and Kolesar).
        alike = shares_of(variances + self._likeness * means**2)
        df = np.maximum(df * np.minimum(np.sum(shares**2, 1) / np.sum(alike**2, 1), 1), 1)
        # The variance would leave out the noise of clusters that the fit reproduces.
        # A shift that a cluster's rows share counts once for each of them.
        shifts = between * (self.level_retained < SELF_FITTED) * self._sizes
        hidden = np.maximum(retained < SELF_FITTED, shifts)
        df[np.sum(shares * hidden, axis=1) > 0.1] = 0.0
        if conventional and self.count >= _MANY:
            plain = df >= _ENOUGH_DF
            retained[plain], df[plain] = 1 / self.usual_factor, np.inf
        return shares, retained, df

    @cached_property
    def _likeness(self) -> float:
        """The variance of a random intercept for each cluster, over the rows' own dispersion."""
        rows = np.array([self._score.sum(axis=0), np.einsum("kkn->n", self._weight)])
        own = self.problem.per_copy(rows**2).sum(axis=1)
        products, pairs = np.sum(self.sums(rows) ** 2, axis=1) - own
        between = max(products, 0.0) / max(pairs, 1e-9 * own[1], 1e-300)
        within = self._dispersion - between * own[1] / rows[1].sum()
        return float(between / max(within, 0.01 * self._dispersion))

    @cached_property
    def _masses(self) -> Array:
        return self._variances(np.ones((1, *self._score.shape)))[0]

    @cached_property
    def level_retained(self) -> Array:
        """The share of the noise in each cluster's mean that shows."""
        return self._absorption(np.ones(self._score.shape), self._masses)[0]

    def _absorption(self, direction: Array, variances: Array) -> tuple[Array, float]:
        """For independent rows, the clusters' residual sums have covariance diag(variances) - TH.

        Its diagonal says how much of each cluster's noise shows, and its norm gives the df.
        """
        smoother = self._smoother
        sums = smoother.layout.group_sums(np.einsum("kln,ln->kn", self._weight, direction))
        t = smoother.to_generators(sums)
        h = smoother.inverse @ t.T
        h = 2 * h - smoother.inverse @ (smoother.gram @ h)
        retained = np.clip(1 - np.einsum("gp,pg->g", t, h) / variances, 0.0, 1.0)
        shares = (retained >= SELF_FITTED) * variances / variances.sum()
        scaled = t * (shares / (variances * np.maximum(retained, SELF_FITTED)))[:, None]
        product = scaled @ h if len(t) < len(h) else h @ scaled
        across = np.sum(product * product.T) - np.sum(np.einsum("gp,pg->g", scaled, h) ** 2)
        return retained, shares.sum() ** 2 / max(shares @ shares + across, 1e-300)
