"""How noisy a fit's data are, in any direction. Selection, smoothing and inference all ask here.

A direction c (K, n) names the sum of c times the rows' scores. Its variance is the model's own or
the empirical one, as verdict.py decides. A fit absorbs part of the noise, so empirical variances
are scaled up by what it absorbs, and come with Satterthwaite's degrees of freedom. That is HC2
for rows; clusters.py does the same for clusters. Random effects add their own variance to a
direction, and bring the degrees of freedom of their levels.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapegam.constants import SELF_FITTED
from shapegam.design.products import Products, Reduced
from shapegam.noise.clusters import Clusters, cluster_products
from shapegam.noise.components import Components
from shapegam.noise.coupled import RiskScores, Scores, TableScores
from shapegam.noise.mixed_clusters import MixedClusters, with_levels
from shapegam.noise.risk_clusters import RiskClusters, event_squares
from shapegam.noise.smoother import Smoother
from shapegam.noise.verdict import Verdict, judge
from shapegam.solvers.irls import Working
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms.factor import Factor

_TYPICAL = 8  # columns, and curves, that stand for all of them


@dataclass(frozen=True, eq=False)
class Spread:
    """The covariance (m, m) of the sums along m directions, and the `model`'s at dispersion 1.

    `df` (m,) is that of each variance, or 0 where the data cannot measure it. `retained` (m,) is
    the share of each direction's noise that is left in the residuals.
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
        self.layout, self.problem = smoother.layout, smoother.layout.problem
        self.terms, self.used = [basis.term for basis in self.layout.bases], smoother.used
        self.residual_df = max(self.problem.nobs - self.used, 0.0)

    @cached_property
    def _working(self) -> tuple[Array, Array]:
        problem, model = self.problem, self._model
        if problem.rest:  # the sample's own residuals show how rows scatter
            return model.weight, problem.loss.working(
                problem.y, self.eta + problem.offset, problem.weights
            )[1]
        return model.weight, model.score

    @cached_property
    def _model(self) -> Working:
        problem, eta = self.problem, self.eta
        return Working.at(problem, eta) if problem.coupled else Working(*problem.working(eta), eta)

    @cached_property
    def _coupled(self) -> Scores | None:
        if self.problem.rest:
            hidden = np.zeros(self._working[0].shape)
            if self.verdict.robust and self.verdict.rule not in ("cluster", "weighted"):
                seen = self._absorbed * self.problem.per_copy(self.score[:, None] * self.score)
                high = (self.row_retained < 0.9 / self._absorbed) & ~self._anchored
                hidden = high * (self._row_filling(self.verdict.rule == "HC1") - seen)
            return TableScores(self.smoother, self.problem.rest, self._absorbed, hidden)
        return RiskScores(self.smoother, self.eta, self.overall) if self.problem.risk else None

    def weigh(self, directions: Array) -> Array:
        """The model's curvature times directions (m, K, n)."""
        return np.array([self._model.weigh(direction) for direction in directions])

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
            return self._known * self.weight
        rest = self.problem.rest
        squares = rest.squares.copy() if rest else self.problem.per_copy(self.score**2)
        if self.problem.anchors is not None:  # which show no noise, so they get the others'
            held, real = self._anchored, ~self._anchored
            ratio = (squares[:, real].sum() + 1e-100) / (self.weight[:, real].sum() + 1e-100)
            squares[:, held] = ratio * self.weight[:, held]
        return squares

    @property
    def _known(self) -> Array:
        """Each row's dispersion under the rule "weighted"."""
        stated = self.problem.dispersions
        return self.problem.prior_weights if stated is None else stated

    @cached_property
    def _anchored(self) -> Array:
        """Which rows have an anchor."""
        anchors = self.problem.anchors
        return np.isin(np.arange(self.problem.n), () if anchors is None else anchors.rows)

    @cached_property
    def dispersion(self) -> float:
        """The model's own."""
        if not self.problem.loss.has_dispersion:
            return 1.0
        return max(self.problem.dispersion(self.eta, self.used), self._least)

    @cached_property
    def verdict(self) -> Verdict:
        """Which variance to use."""
        groups, rule = self.problem.groups, self.problem.cov_type
        if self._given is not None:
            return self._given
        if rule is not None:
            return Verdict(rule, clusters=0 if groups is None else int(groups.max()) + 1)
        rows = self.weight[0], self.squares[0]
        if rows[1].sum() <= 10 * self._least * rows[0].sum():
            return Verdict("exact")
        kept = self._left_by_levels if self.problem.random else None
        return judge(self.problem, self.eta, *rows, self.dispersion, self.residual_df, kept)

    @property
    def _left_by_levels(self) -> Array:
        """About `row_retained`. Small groups keep less of their noise, by no fault of the model."""
        problem = self.problem
        if len(problem.random) > 1:
            return np.maximum(self.row_retained, 1e-6)
        kept = 1 + 1e-6 - problem.per_copy(problem.random[0].leverages(self.weight[0]))
        return kept * (max(self.residual_df, 1e-6) / (problem.copies @ kept))

    @cached_property
    def components(self) -> Components:
        """What the fit says of its random effects' variances."""
        return Components(self.smoother)

    @property
    def ratios(self) -> Array:
        """Those variances (R,), over `level_scale`."""
        return np.array([factor.ratio for factor in self.problem.random])

    @property
    def level_scale(self) -> float:
        """The dispersion against which they were learnt, whatever the verdict."""
        return self.dispersion if self.problem.loss.has_dispersion else self.problem.unit_weight

    def between(self, directions: Array) -> Array:
        """The covariance (R, m, m) along directions (m, 1, n) of each effect, at variance 1."""
        weighed = self.weigh(directions)[:, 0]
        sums = (factor.sums(weighed) for factor in self.problem.random)
        return np.array([own @ own.T for own in sums])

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
        if problem.loss.quadratic:
            return np.full(problem.n, 0.5)
        kurtosis = problem.loss.kurtosis(self.eta + problem.offset) * self.dispersion
        return 1 / np.maximum(2 + kurtosis / problem.prior_weights, 1.0)

    @cached_property
    def pooled(self) -> tuple[float, float]:
        """The best estimate of one dispersion for all rows under the verdict, and its df.

        Squared Pearson residuals are weighted by their precision. Heavy tails lower the df.
        """
        if not self.verdict.robust or self.problem.has_classes:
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
        if not problem.has_classes:
            mean = np.abs(problem.y[0]) @ problem.weights / problem.total_weight
            if problem.loss.quadratic:
                floor += 1e-28 * mean**2
            elif (variance := problem.loss.variance(np.array([mean]))[0]) > 0:
                floor += 1e-12 * mean**2 / variance
        return max(1e-10 * problem.null_deviance, floor * problem.total_weight) / problem.nobs

    @property
    def df(self) -> float:
        """The degrees of freedom of `overall`."""
        estimated = self.verdict.robust or self.problem.loss.has_dispersion
        return self.residual_df if estimated and self.verdict.rule != "weighted" else np.inf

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
        return list(map(self._along_curve, range(len(self.terms))))

    def _along_curve(self, b: int) -> tuple[Array, Array]:
        k = self.terms[b].output
        mass, seen = (self.layout.slot_sums(b, rows[k]) for rows in (self.weight, self.squares))
        mass += 1e-9 * mass.sum() + 1e-100  # a knot may have no rows
        seen, near = (np.convolve(each, np.ones(3))[1:-1] for each in (seen, mass))
        if self.verdict.rule == "weighted":
            return mass, seen / near
        typical_row = np.minimum(mass, mass.sum() / self.problem.nobs)
        leverage = self.smoother.knot_variances(b) * typical_row
        return mass, seen / near * self._absorbed / np.maximum(1 - leverage, 0.1)

    @cached_property
    def row_retained(self) -> Array:
        """1 - leverage, for one observation of each row."""
        problem, variances = self.problem, self.smoother.row_variances()
        if problem.rest:  # a sampled row's number of copies is only an estimate
            own = problem.loss.working(problem.y, problem.rest.centre, problem.prior_weights)[0]
            return 1 - np.einsum("kkn,kn->n", own, variances) / problem.outputs
        return 1 - self.problem.per_copy((self.weight * variances).mean(axis=0))

    def _row_filling(self, conventional: bool) -> Array:
        """The covariance (K, K, n) of each row's scores."""
        problem, (weight, score) = self.problem, self._working
        if not self.verdict.robust:
            return self.dispersion * weight
        if self.verdict.rule == "weighted":
            return self._known * weight
        products = problem.per_copy(score[:, None] * score)
        if conventional and self.verdict.rule == "HC1":
            scaled = products * (self._absorbed if problem.loss.quadratic else 1.0)
            # Only a row with a coefficient to itself, as others have residuals of their own.
            shown = self.row_retained > 1e-6
        else:
            scaled = products / np.maximum(self.row_retained, SELF_FITTED)
            shown = self.row_retained > SELF_FITTED
        return np.where(shown & ~self._anchored, scaled, self.overall * weight)

    @property
    def _prior_filling(self) -> Array | None:
        """The covariance (K, K, n) of the scores of priors on thin levels, which no rows show."""
        if (risk := self.problem.risk) and risk.prior is not None:
            return self.overall * np.maximum(risk.prior, 0)[None, None]
        return self.overall * self._working[0] * self._anchored if self.problem.anchors else None

    @cached_property
    def typical(self) -> tuple[float, bool]:
        """The df of a typical prediction, and whether the noise in the overall level shows."""
        problem, weight = self.problem, self.weight.sum(axis=0)
        axes = (axis for term in self.terms[:_TYPICAL] for axis in term.axis.margins)
        lines = [axis.times(axis.x - np.average(axis.x, weights=weight)) for axis in axes]
        lines = [np.ones(problem.n), *problem.columns[1:_TYPICAL], *lines]
        for factor in (f for f in problem.factors[-1:] if not f.ridge):
            some = evenly_ranked(np.arange(factor.width), _TYPICAL)
            lines += [factor.sizes * (factor.codes == level) for level in some]
        spread = self.along(np.array([[line] * problem.outputs for line in lines]), True)
        df = spread.typical_df(measured_only=True) or self.verdict.clusters - 1.0
        return df, bool(spread.df[0])

    def filling(self, reduced: Reduced, corrected: bool) -> Products:
        """The covariance of the scores of the slots, net of the levels, and of the levels.

        Clusters' scores are scaled up by what the fit absorbs of them only if `corrected`.
        """
        rows, factors = self.layout.rows, None
        if self.verdict.rule == "cluster":
            factors = np.ones(self._clusters.count)
            if corrected and (np.isinf(self.typical[0]) or not self.typical[1]):
                factors *= np.sqrt(self._clusters.usual_factor)
            elif corrected:
                factors /= np.sqrt(np.maximum(self._clusters.level_retained, SELF_FITTED))
        if self._coupled:
            total = self._coupled.filling(reduced, factors)
        elif factors is None:
            return reduced.net(rows.products(self._row_filling(True), self.eta))
        else:
            score = self.score * factors[self.problem.groups]
            score = score + self._clusters.unseen_scores() if corrected else score
            total = cluster_products(*self.smoother.cluster_sums(score, reduced), reduced)
        if (priors := self._prior_filling) is None:
            return total
        more = reduced.net(rows.products(priors, self.eta))
        return replace(
            more,
            gram=total.gram + more.gram,
            crossed=total.crossed + more.crossed,
            own=total.own + more.own,
        )

    def along_levels(
        self, factor: Factor, k: int, model: Array, shared: Array
    ) -> tuple[Array, Array]:
        """What to multiply the uncorrected `filling` by for each level's coefficient, and its df.

        Of the coefficient's `model` variance, a part is that of its own rows' mean. The rest is
        about the same for all levels, such as the reference level's, along the direction `shared`.
        """
        weight, clustered = self.weight[k], self.verdict.rule == "cluster"
        rest = self.along(shared[None], conventional=not clustered)
        own = np.clip(1 - rest.model[0] / (model + 1e-300), 0.0, 1.0)
        if not clustered:
            shares = self.problem.per_copy(factor.leverages(weight) ** 2)
            doubt = own**2 * np.bincount(factor.codes, shares * self._doubt, factor.width)
            df = np.clip(1 / (doubt + (1 - own) ** 2 / rest.df + 1e-300), 1, max(self.df, 1))
            return own**0, np.where(np.isinf(rest.df), np.inf, df)
        table, rows = self.problem.rest, self.layout.rows
        cells = table.level_weights(rows, k) if table and factor is rows.factor else None
        retained, own_df, hidden = self._clusters.of_levels(factor, weight, cells)
        df = 1 / (own**2 / own_df + (1 - own) ** 2 / np.maximum(rest.df, 1))
        df = np.minimum(df, np.maximum(own_df, rest.df))  # both parts may rest on the same clusters
        df[own * hidden + (1 - own) * (rest.df == 0) > 0.1] = 0.0
        retained = np.maximum(own * retained + (1 - own) * rest.retained, SELF_FITTED)
        retained, df = self._clusters.usual_where_ample(retained, df)
        return 1 / retained, df

    @cached_property
    def _doubt(self) -> Array:
        """How uncertain each row's variance is. One that fits itself gets the known overall one."""
        kept = self.row_retained
        return np.where(kept > SELF_FITTED, 1 / np.maximum(kept, SELF_FITTED), 0.0)

    def along(self, directions: Array, conventional: bool = False, among: int = 1) -> Spread:
        """The noise along directions (m, K, n).

        `conventional` keeps the familiar formulas and z tests where they serve: for "HC1", and
        for many clusters of which none stands out. `among` counts these with any yet to come.
        """
        problem, count = self.problem, len(directions)
        flat = directions.reshape(count, -1)

        def covariance(filling: Array) -> Array:
            return np.einsum("kln,mln->mkn", filling, directions).reshape(count, -1) @ flat.T

        weighed = self.weigh(directions)
        model = weighed.reshape(count, -1) @ flat.T
        if problem.random:
            between = self.between(directions)
            model += (levels := np.tensordot(self.ratios, between, 1))
        if self.verdict.rule == "cluster":
            marginal = with_levels(problem, directions, weighed)
            if self._coupled:
                sums = self._coupled.by_cluster(marginal)
            else:
                sums = self._clusters.sums(np.einsum("mkn,kn->mn", marginal, self.score))
            among = max(among, count)
            shares, retained, df = self._clusters.design(directions, conventional, among)
            sums /= np.sqrt(np.maximum(retained, SELF_FITTED))
            seen = sums @ sums.T
            seen += 0.0 if (priors := self._prior_filling) is None else covariance(priors)
            return Spread(seen, model, df, np.sum(shares * retained, axis=1))
        if not self._coupled:
            seen = covariance(self._row_filling(conventional))
        elif self.verdict.robust:
            seen = self._coupled.covariance(directions)
            seen += 0.0 if (priors := self._prior_filling) is None else covariance(priors)
        else:
            seen = self.dispersion * (model - levels if problem.random else model)
        df, retained = np.full(count, self.df), np.full(count, self.residual_df / problem.nobs)
        if conventional and self.verdict.rule == "HC1":
            df[:] = np.inf
        elif self.verdict.robust and np.isfinite(self.df) and problem.risk:
            squares = event_squares(problem, problem.hazards(self.eta), directions) + 1e-100
            df = squares.sum(axis=1) ** 2 / problem.per_copy(squares**2).sum(axis=1)
        elif self.verdict.robust and np.isfinite(self.df):
            shares = np.einsum("mkn,kln,mln->mn", directions, self._working[0], directions)
            shares /= np.maximum(np.diag(model), 1e-300)[:, None]
            doubt = np.einsum("mn,mn,n->m", shares, shares, problem.per_copy(self._doubt))
            df = np.clip(1 / np.maximum(doubt, 1e-300), 1, max(self.df, 1))
            retained = shares @ self.row_retained
        if problem.random:
            rates = np.einsum("rmm->mr", between) / np.maximum(np.diag(model), 1e-300)[:, None]
            seen, df = seen + self.level_scale * levels, np.minimum(df, self.components.df(rates))
            retained = retained + rates @ self.ratios
        return Spread(seen, model, df, retained)

    @cached_property
    def _clusters(self) -> Clusters:
        if self.problem.risk:
            return RiskClusters(self.smoother, self.problem.hazards(self.eta), self.overall)
        given = self.smoother, *self._working, self.overall
        if self.problem.random:
            return MixedClusters(*given, self.used - self.components.edf.sum())
        return Clusters(*given, self.used)
