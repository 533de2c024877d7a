"""Clusters that hold the levels of random effects whole.

A cluster's noise then includes its levels' effects, so its residual is from the fixed part alone.
"""

from functools import cached_property

import numpy as np

from shapegam.constants import SELF_FITTED
from shapegam.design.problem import Problem
from shapegam.noise.clusters import Clusters, squared_trace
from shapegam.support.arrays import Array


def with_levels(problem: Problem, directions: Array, weighed: Array) -> Array:
    """What multiplies the rows' scores, so that their sum takes in the levels' effects.

    `weighed` is the curvature times the directions (m, K, n).
    """
    levels = (f.ratio * f.times(f.sums(weighed[:, 0]))[:, None] for f in problem.random)
    return sum(levels, directions)


class MixedClusters(Clusters):
    """Directions are those of one linear predictor."""

    def marginal(self, directions: Array) -> Array:
        """`with_levels` under the rows' weights."""
        return with_levels(self.problem, directions, directions * self._weight[0])

    def _variances(self, directions: Array) -> Array:
        return self.sums((directions * self._weight[0] * self.marginal(directions))[:, 0]) + 1e-300

    def design(
        self, directions: Array, conventional: bool, among: int
    ) -> tuple[Array, Array, Array]:
        variances = self._variances(directions)
        each = map(self._absorption, directions, variances)
        retained, df = map(np.array, zip(*each, strict=True))
        shares, df = variances / variances.sum(axis=1, keepdims=True), np.maximum(df, 1)
        df[np.sum(shares * (retained < SELF_FITTED), axis=1) > 0.1] = 0.0
        retained, df = self.usual_where_ample(retained, df) if conventional else (retained, df)
        return shares, retained, df

    @cached_property
    def level_retained(self) -> Array:
        level = 1 / np.maximum(self.marginal(np.ones((1, *self._score.shape))), 1)
        return self._absorption(level[0], self._variances(level)[0])[0]

    def unseen_scores(self) -> Array:
        return np.zeros(self._score.shape)  # a level's prior speaks for it

    def _absorption(self, direction: Array, variances: Array) -> tuple[Array, float]:
        smoother = self._smoother
        sums, levels = smoother.cluster_sums(self._weight[0] * direction, smoother.reduced)
        t = smoother.to_generators(sums)
        h = smoother.inverse @ t.T
        absorbed = followed = np.einsum("gp,pg->g", t, h)
        if levels is not None:
            absorbed = followed + levels**2 @ smoother.reduced.inverse[:, 0, 0]
        retained = np.clip(1 - absorbed / variances, 0.0, 1.0)
        shares = (retained >= SELF_FITTED) * variances / variances.sum()
        scale = shares / (variances * np.maximum(retained, SELF_FITTED))
        across = squared_trace(t * scale[:, None], h) - np.sum((scale * followed) ** 2)
        return retained, shares.sum() ** 2 / max(shares @ shares + across, 1e-300)
