"""How noisy a fit's data are, in any direction. Selection, smoothing and inference all ask here.

A direction c (K, n) names the sum of c times the rows' scores. Its variance is the model's own or
the empirical one, as verdict.py decides. A fit absorbs part of the noise, so empirical variances
are scaled up by what it absorbs, and come with Satterthwaite's degrees of freedom. That is HC2
for rows; clusters.py does the same for clusters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.clusters import SELF_FITTED, Clusters, shares_of
from shapegam.estimation.smoother import Smoother
from shapegam.estimation.verdict import Verdict, judge
from shapegam.solvers import hats

_TYPICAL = 8  # columns, and curves, that stand for all of them


@dataclass(frozen=True, eq=False)
class Spread:
    """The noise along m directions.

    Attributes
    ----------
    covariance, model
        (m, m): the covariance of their sums, and the model's at dispersion 1.
    df
        (m,): the degrees of freedom of each variance; 0 where the data cannot measure it.
    retained
        (m,): the share of each direction's noise that is left in the residuals.
    """

    covariance: Array
    model: Array
    df: Array
    retained: Array

    @property
    def ratio(self) -> Array:
        """Each direction's variance over the model's: its own dispersion."""
        return np.diag(self.covariance) / np.maximum(np.diag(self.model), 1e-300)

    def typical_df(self, measured_only: bool = False) -> float:
        """The df of a direction, averaged by variance; 0 if any is unmeasured, unless skipped."""
        measured = self.df > 0
        if not (measured.any() if measured_only else measured.all()):
            return 0.0
        inverse = np.average(1 / self.df[measured], weights=self.ratio[measured] + 1e-300)
        return float(1 / inverse) if inverse else np.inf


class Noise:
    """The noise around a fit's linear predictor; under another fit's `verdict` if one is given."""

    def __init__(self, smoother: Smoother, eta: Array, verdict: Verdict | None = None) -> None:
        self.smoother, self.eta, self._given = smoother, eta, verdict
        self.layout, self.problem, self.used = (
            smoother.layout,
            smoother.layout.problem,
            smoother.used,
        )
        self.residual_df = max(self.problem.nobs - self.used, 0.0)

    @cached_property
    def _working(self) -> tuple[Array, Array]:
        return self.problem.working(self.eta)

    @cached_property
    def weight(self) -> Array:
        """Each row's Fisher weight in each linear predictor, (K, n)."""
        return np.einsum("kkn->kn", self._working[0])

    @property
    def score(self) -> Array:
        """Each row's scores, (K, n)."""
        return self._working[1]

    @cached_property
    def squares(self) -> Array:
        """Each row's squared scores (K, n), summed over its copies. A class's are known."""
        if self.problem.cov_type == "weighted":
            return self.problem.prior_weights * self.weight
        return self.problem.per_copy(self.score**2)

    @cached_property
    def dispersion(self) -> float:
        """The model's own."""
        if not self.problem.family.has_dispersion:
            return 1.0
        return max(self.problem.dispersion(self.eta, self.used), self._least)

    @cached_property
    def verdict(self) -> Verdict:
        """Which variance to use."""
        groups = self.problem.groups
        if self._given is not None:
            return self._given
        if self.problem.cov_type is not None:
            return Verdict(
                self.problem.cov_type, clusters=0 if groups is None else int(groups.max()) + 1
            )
        rows = self.weight[0], self.squares[0]
        if rows[1].sum() <= 10 * self._least * rows[0].sum():
            return Verdict("exact")
        return judge(self.problem, self.eta, *rows, self.dispersion, self.residual_df)

    @cached_property
    def overall(self) -> float:
        """The dispersion of a typical row, under the verdict."""
        if not self.verdict.robust:
            return self.dispersion
        ratio = float(self.squares.sum() / (self.weight.sum() + 1e-300)) * self._absorbed
        return max(ratio, self._least)

    @cached_property
    def square_precision(self) -> Array:
        """1 / the variance that the model gives each row's squared Pearson residual."""
        problem = self.problem
        if problem.family.quadratic:
            return np.full(problem.n, 0.5)
        kurtosis = problem.family.kurtosis(self.eta + problem.offset) * self.dispersion
        return 1 / np.maximum(2 + kurtosis / problem.prior_weights, 1.0)

    @cached_property
    def pooled(self) -> tuple[float, float]:
        """The best estimate of one dispersion for all rows under the verdict, and its df.

        Squared Pearson residuals are weighted by their precision. Heavy tails lower the df.
        """
        if not self.verdict.robust or self.problem.has_labels:
            return self.overall, self.df
        shares = self.square_precision / (self.square_precision @ self.problem.copies)
        squares = self.squares[0] / (self.weight[0] + 1e-300)
        mean = max(float(shares @ (self.problem.copies * squares)), self._least)
        variance = float(self.problem.copies @ (shares * (squares / mean - 1)) ** 2)
        return mean * self._absorbed, min(self.df, 2 / max(variance, 1e-300))

    @cached_property
    def _least(self) -> float:
        """A dispersion so small that rounding would pass for noise."""
        problem, floor = self.problem, 1e-100
        if not problem.has_labels:
            mean = np.abs(problem.y[0]) @ problem.weights / problem.total_weight
            if problem.family.quadratic:
                floor += 1e-28 * mean**2
            elif (variance := problem.family.variance(np.array([mean]))[0]) > 0:
                floor += 1e-12 * mean**2 / variance
        return max(1e-10 * problem.null_deviance, floor * problem.total_weight) / problem.nobs

    @property
    def df(self) -> float:
        """The degrees of freedom of `overall`."""
        known = self.verdict.rule == "weighted" or not (
            self.verdict.robust or self.problem.family.has_dispersion
        )
        return np.inf if known else self.residual_df

    @property
    def _absorbed(self) -> float:
        """The factor by which the fit shrinks an average squared score."""
        if self.verdict.rule == "weighted":
            return 1.0
        return self.problem.nobs / max(self.problem.nobs - self.used / self.problem.outputs, 1.0)

    @cached_property
    def by_knot(self) -> list[tuple[Array, Array]]:
        """Around each knot of each curve: the rows' Fisher weight, and their dispersion.

        A knot with few rows can follow them and hide their noise. So each dispersion takes in the
        neighbouring knots, and is scaled up by the leverage of a typical row at the knot.
        """
        return list(map(self._along_curve, range(len(self.layout.variables))))

    def _along_curve(self, b: int) -> tuple[Array, Array]:
        layout, variable = self.layout, self.layout.variables[b]
        size, k = len(layout.knots[b]), variable.output
        mass, seen = (
            hats.knot_sums(layout.position[b], variable.axis.times(rows[k], 2), size)
            for rows in (self.weight, self.squares)
        )
        mass += 1e-9 * mass.sum() + 1e-100  # a knot may have no rows
        seen, near = (np.convolve(each, np.ones(3))[1:-1] for each in (seen, mass))
        if self.verdict.rule == "weighted":
            return mass, seen / near
        leverage = self.smoother.knot_variances(b) * np.minimum(
            mass, mass.sum() / self.problem.nobs
        )
        return mass, seen / near * self._absorbed / np.maximum(1 - leverage, 0.1)

    @cached_property
    def row_retained(self) -> Array:
        """1 - leverage, for one observation of each row."""
        variances = self.smoother.row_variances()
        return 1 - self.problem.per_copy((self.weight * variances).mean(axis=0))

    def _row_filling(self, conventional: bool) -> Array:
        """The covariance (K, K, n) of each row's scores."""
        problem, (weight, score) = self.problem, self._working
        if not self.verdict.robust:
            return self.dispersion * weight
        if self.verdict.rule == "weighted":
            return problem.prior_weights * weight
        products = problem.per_copy(score[:, None] * score)
        if conventional and self.verdict.rule == "HC1":
            return products * (self._absorbed if problem.family.quadratic else 1.0)
        shown = self.row_retained > SELF_FITTED
        scaled = products / np.maximum(self.row_retained, SELF_FITTED)
        return np.where(shown, scaled, self.overall * weight)

    def filling(self) -> tuple[Array, float]:
        """The covariance of the scores of all the slots, and the df of a typical prediction."""
        problem, weight = self.problem, self.weight.sum(axis=0)
        lines = [
            v.axis.times(v.axis.x - np.average(v.axis.x, weights=weight))
            for v in self.layout.variables
        ]
        lines = [np.ones(problem.n), *problem.columns[1:_TYPICAL], *lines[:_TYPICAL]]
        directions = np.repeat(np.array(lines)[:, None], problem.outputs, axis=1)
        spread = self.along(directions, conventional=True)
        df = spread.typical_df(measured_only=True) or self.verdict.clusters - 1.0
        if self.verdict.rule != "cluster":
            return self.layout.products(self._row_filling(True), self.eta)[0], df
        scores = self.layout.group_sums(self.score)
        if np.isinf(df) or not spread.df[0]:  # the second: each cluster has a level of its own
            return self._clusters.usual_factor * scores.T @ scores, df
        scores /= np.sqrt(np.maximum(self._clusters.level_retained, SELF_FITTED))[:, None]
        return scores.T @ scores, df

    def along(self, directions: Array, conventional: bool = False, among: int = 1) -> Spread:
        """The noise along directions (m, K, n).

        `conventional` keeps the familiar formulas and z tests where they serve: for "HC1", and
        for many clusters of which none stands out. `among` counts these with any yet to come.
        """
        problem, count = self.problem, len(directions)
        flat = directions.reshape(count, -1)

        def covariance(filling: Array) -> Array:
            return np.einsum("kln,mln->mkn", filling, directions).reshape(count, -1) @ flat.T

        model = covariance(self._working[0])
        if self.verdict.rule == "cluster":
            sums = self._clusters.sums(np.einsum("mkn,kn->mn", directions, self.score))
            shares, retained, df = self._clusters.design(
                directions, conventional, max(among, count)
            )
            sums /= np.sqrt(np.maximum(retained, SELF_FITTED))
            return Spread(sums @ sums.T, model, df, np.sum(shares * retained, axis=1))
        df, retained = np.full(count, self.df), np.full(count, self.residual_df / problem.nobs)
        if conventional and self.verdict.rule == "HC1":
            df[:] = np.inf
        elif self.verdict.robust and np.isfinite(self.df):
            shares = shares_of(
                np.einsum("mkn,kln,mln->mn", directions, self._working[0], directions)
            )
            kept = self.row_retained
            # A row that fits itself is given the overall variance, which is all but known.
            doubt = np.where(kept > SELF_FITTED, 1 / np.maximum(kept, SELF_FITTED), 0.0)
            df = 1 / np.maximum(problem.per_copy(shares**2) @ doubt, 1e-300)
            df, retained = np.clip(df, 1, max(self.df, 1)), shares @ kept
        return Spread(covariance(self._row_filling(conventional)), model, df, retained)

    @cached_property
    def _clusters(self) -> Clusters:
        return Clusters(self.smoother, *self._working, self.overall)
