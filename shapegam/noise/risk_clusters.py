"""The clusters of a Cox model.

A row's expected events are no guide to its share of the noise: they grow without limit in someone
of high risk who lives long, who can still have only one. So the shares are those of the events.
"""

from functools import cached_property

import numpy as np

from shapegam.constants import MANY_CLUSTERS, SELF_FITTED
from shapegam.design.problem import Problem
from shapegam.losses.risk_sets import Hazards
from shapegam.noise.clusters import Clusters
from shapegam.noise.mixed_clusters import with_levels
from shapegam.noise.smoother import Smoother
from shapegam.support.arrays import Array


def event_squares(problem: Problem, hazards: Hazards, directions: Array) -> Array:
    """What each row's event adds (m, n) to the variance along directions (m, 1, n)."""
    events = problem.weights * problem.prior_weights * hazards.sets.event
    centres = [np.append(hazards.means(own)[0], 0.0)[hazards.sets.exit] for own in directions[:, 0]]
    return events * (directions[:, 0] - centres) ** 2 * (problem.nobs / problem.total_weight)


class RiskClusters(Clusters):
    """From MANY_CLUSTERS on, errors are those of R's coxph wherever no few clusters dominate."""

    def __init__(self, smoother: Smoother, hazards: Hazards, dispersion: float) -> None:
        super().__init__(smoother, *hazards.working(), dispersion, 0.0)
        self._hazards, self.usual_factor = hazards, 1.0

    @cached_property
    def level_retained(self) -> Array:
        if self.count >= MANY_CLUSTERS or self.problem.random:
            return 1 - self._masses / self._masses.sum()
        return self._absorption(np.ones(self._score.shape), self._masses)[0]

    def design(
        self, directions: Array, conventional: bool, among: int
    ) -> tuple[Array, Array, Array]:
        weighed = directions * self._weight[0]
        squares = event_squares(self.problem, self._hazards, directions)
        levels = (with_levels(self.problem, directions, weighed) - directions) * weighed
        means = self.sums(weighed[:, 0]) ** 2 / self._masses
        # The intercept has no events of its own, so it keeps its weights.
        overall = np.sum(weighed, axis=2) ** 2 / self._masses.sum() ** 2 * self._masses
        variances = self.sums(squares + levels[:, 0]) + overall + 1e-300
        shares = variances / variances.sum(axis=1, keepdims=True)
        between = means / self._variances(directions)
        retained = 1 - np.maximum(between * (1 - self.level_retained), shares)
        df = np.maximum(1 / np.sum(shares**2 / np.maximum(retained, SELF_FITTED), axis=1), 1)
        df[np.sum(shares * (retained < SELF_FITTED), axis=1) > 0.1] = 0.0
        return shares, *(self.usual_where_ample(retained, df) if conventional else (retained, df))
