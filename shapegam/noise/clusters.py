"""How much of each cluster's noise a fit leaves in its residuals, and what df that gives.

This is Bell and McCaffrey's correction, worked out for one direction at a time so that it needs
no matrix of a cluster's rows.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from shapegam.constants import ENOUGH_CLUSTER_DF, MANY_CLUSTERS, SELF_FITTED
from shapegam.design.products import Products, Reduced
from shapegam.noise.smoother import Smoother
from shapegam.support.arrays import Array, Sparse, block_diagonal
from shapegam.terms.factor import Factor

_EXACT_WORK = 2e9  # operations, beyond which only a cluster's mean is followed through the fit


def _shares_of(parts: Array) -> Array:
    """Each row of parts over its sum."""
    return parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)


class Clusters:
    """The clusters of a fit with Fisher weights (K, K, n), scores (K, n) and a rows' dispersion."""

    def __init__(
        self, smoother: Smoother, weight: Array, score: Array, dispersion: float, used: float
    ) -> None:
        """`used` is the degrees of freedom that the fit takes from the clusters' residuals."""
        self.problem = problem = smoother.layout.problem
        assert problem.groups is not None
        self._smoother, self._groups = smoother, problem.groups
        self._weight, self._score, self._dispersion = weight, score, dispersion
        self._sizes = np.bincount(problem.groups, problem.copies)
        self.count = len(self._sizes)
        # What statsmodels and Stata multiply the variance by.
        rows = (problem.nobs - 1) / max(problem.nobs - used, 1.0)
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
        shares, layout = _shares_of(variances), self._smoother.layout
        between = (means / variances) * (means / self._masses)  # the share in a cluster's mean
        work = self.count * len(self._smoother.gram) ** 2
        work += self.problem.columns.size + layout.rows.position.size
        # Where the clusters' means keep nearly all their noise, so does every smooth direction.
        if among * work < _EXACT_WORK and (conventional or self.level_retained.mean() < 0.9):
            each = map(self._absorption, directions, variances)
            retained, df = map(np.array, zip(*each, strict=True))
        else:
            retained = 1 - np.maximum(between * (1 - self.level_retained), shares)
            df = 1 / np.sum(shares**2 / np.maximum(retained, SELF_FITTED), axis=1)
        # Where rows are alike, large clusters count for more still (Imbens and Kolesar).
        alike = _shares_of(variances + self._likeness * means**2)
        df = np.maximum(df * np.minimum(np.sum(shares**2, 1) / np.sum(alike**2, 1), 1), 1)
        # The variance would leave out the noise of clusters that the fit reproduces.
        # A shift that a cluster's rows share counts once for each of them.
        shifts = between * (self.level_retained < SELF_FITTED) * self._sizes
        hidden = np.maximum(retained < SELF_FITTED, shifts)
        df[np.sum(shares * hidden, axis=1) > 0.1] = 0.0
        retained, df = self.usual_where_ample(retained, df) if conventional else (retained, df)
        return shares, retained, df

    def usual_where_ample(self, retained: Array, df: Array) -> tuple[Array, Array]:
        """The same, with the usual formula and a z test in each direction where those serve."""
        plain = (df >= ENOUGH_CLUSTER_DF) & (self.count >= MANY_CLUSTERS)
        retained[plain], df[plain] = 1 / self.usual_factor, np.inf
        return retained, df

    def of_levels(
        self, factor: Factor, weight: Array, cells: Sparse = None
    ) -> tuple[Array, Array, Array]:
        """For each level's mean: the share of its noise that shows, its df, and the hidden share.

        A cluster that holds a share h of the level's weight keeps 1 - h of its noise. `cells`
        (G, levels) has those weights, where these rows are too few to show them.
        """
        if cells is None:
            cells = sparse.coo_array((factor.leverages(weight), (self._groups, factor.codes)))
        else:
            cells = sparse.coo_array(cells / (cells.sum(axis=0) + 1e-300))
        cells.sum_duplicates()
        shares, kept = cells.data, np.maximum(1 - cells.data, SELF_FITTED)
        parts = shares * kept, shares**2 / kept, shares * (kept == SELF_FITTED)
        retained, doubt, hidden = (np.bincount(cells.col, each, factor.width) for each in parts)
        return retained, 1 / doubt, hidden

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

    def unseen_scores(self) -> Array:
        """Scores (K, n) of the size that independent rows give, in clusters that fit themselves."""
        sizes = (self.level_retained < SELF_FITTED) * np.sqrt(self._dispersion / self._masses)
        return self._weight.sum(axis=1) * sizes[self._groups]

    def _absorption(self, direction: Array, variances: Array) -> tuple[Array, float]:
        """For independent rows, the clusters' residual sums have covariance diag(variances) - TH.

        Its diagonal says how much of each cluster's noise shows, and its norm gives the df.
        """
        smoother = self._smoother
        rows = np.einsum("kln,ln->kn", self._weight, direction)
        sums, levels = smoother.cluster_sums(rows, smoother.reduced)
        t = smoother.to_generators(sums)
        h = smoother.inverse @ t.T
        h = 2 * h - smoother.inverse @ (smoother.gram @ h)
        absorbed = np.einsum("gp,pg->g", t, h)
        if levels is not None:  # eliminated levels are further columns of T, which stay sparse
            solved = levels @ block_diagonal(smoother.reduced.inverse)
            absorbed += (levels * solved).sum(axis=1)
        retained = np.clip(1 - absorbed / variances, 0.0, 1.0)
        shares = (retained >= SELF_FITTED) * variances / variances.sum()
        scale = shares / (variances * np.maximum(retained, SELF_FITTED))
        across = squared_trace(t * scale[:, None], h) - np.sum((scale * absorbed) ** 2)
        if levels is not None:
            scaled = sparse.diags_array(scale) @ levels
            across += squared_trace(scaled, solved.T)
            across += 2 * np.vdot(scaled.T @ t, solved.T @ (h.T * scale[:, None]))
        return retained, shares.sum() ** 2 / max(shares @ shares + across, 1e-300)


def cluster_products(sums: Array, levels: Sparse, reduced: Reduced) -> Products:
    """The covariance of the scores whose `Smoother.cluster_sums` these are."""
    crossed, own, outputs = (
        np.zeros(reduced.pull.shape),
        np.zeros(reduced.inverse.shape),
        len(reduced.pull),
    )
    for k, other in np.ndindex(outputs, outputs if levels is not None else 0):
        crossed[k] = levels[:, k::outputs].T @ sums
        own[:, k, other] = (levels[:, k::outputs] * levels[:, other::outputs]).sum(axis=0)
    return Products(sums.T @ sums, np.zeros(0), crossed, own, np.zeros(0))


def squared_trace(left: Array, right: Array) -> float:
    """The trace of (left @ right)^2, through the smaller of the two products."""
    product = left @ right if left.shape[0] < right.shape[0] else right @ left
    return float((product * product.T).sum())
