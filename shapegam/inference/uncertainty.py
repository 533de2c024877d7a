"""From a problem and its estimate to plain records: fit statistics, posterior and tests.

Intervals and tests come from a reference model: the smooth fit in which every discovered term
is a free spline. The search then has no say in them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.design.problem import Problem
from shapegam.fitting.estimate import Estimate
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.inference import significance
from shapegam.inference.factor_tests import FactorTest, Hypothesis, factor_tests
from shapegam.inference.hazard_checks import HazardChecks
from shapegam.inference.one_sided import knot_rows
from shapegam.inference.posterior import Posterior, compacted, differenced, slot_errors
from shapegam.inference.random_effects import doubt_errors, spreads, variance_tests
from shapegam.inference.significance import TermTest
from shapegam.inference.spread import Scatter, learn_scatter
from shapegam.noise.added_terms import AddedTerms
from shapegam.noise.information import Information
from shapegam.noise.term_noise import curve_scales
from shapegam.noise.variance import Noise
from shapegam.noise.verdict import with_cov_type
from shapegam.smoothing.covariance import Covariances
from shapegam.support.arrays import Array, spans
from shapegam.support.runtime import computing

_MOST_DROPPED = 200


@dataclass(frozen=True, eq=False)
class Statistics:
    """Numbers of the fit itself. `edf` is per term; `total_edf` is of the whole model."""

    edf: tuple[float, ...]
    total_edf: float
    dispersion: float
    loglik: float
    null_deviance: float
    average_link: Array  # (K,), without the offset
    ranges: Array  # (width, 3): each parametric column's least, mean and largest value
    random_sd: tuple[float, ...] = ()
    random_edf: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Stored:
    """What `Uncertainty` computes, for a model that no longer has its rows."""

    statistics: Statistics
    posterior: Posterior | None
    tests: tuple[TermTest, ...]
    factors: tuple[FactorTest, ...]
    scatter: Scatter | None = None
    variance_tests: tuple[float, ...] = ()
    hazards: HazardChecks | None = None


def column_ranges(problem: Problem) -> Array:
    """Each parametric column's least, mean and largest value."""
    share, columns = problem.weights / problem.total_weight, problem.columns
    ranges = np.zeros((problem.width, 3))
    ranges[problem.places] = np.c_[columns.min(axis=1), columns @ share, columns.max(axis=1)]
    for factor in problem.factors:
        np.minimum.at(ranges[factor.first :, 0], factor.codes, factor.sizes)
        np.maximum.at(ranges[factor.first :, 2], factor.codes, factor.sizes)
        ranges[factor.places, 1] = factor.sums(share)
    return ranges


def _likelihoods(problem: Problem, link: Array, copies: Array, scale: float) -> tuple[float, float]:
    """The log likelihood of so many copies of each row, and the deviance of the overall level."""
    loss, eta = problem.loss, link - problem.offset
    if loss.has_dispersion:
        scale = loss.loglik_scale(problem.deviance(eta), problem.total_weight, problem.nobs, scale)
    if rest := problem.rest:
        return rest.totals.loglik - rest.change(link) / (2 * scale), rest.totals.null_deviance
    level = replace(problem.without_priors().with_level_only(problem.has_intercept), terms=())
    null = SmoothModel(level, ()).smoothed.solution.deviance
    if loss.timed:
        return problem.hazards(eta).loglik, null
    return loss.loglik(problem.y, link, problem.prior_weights, copies, scale), null


def _seen(info: Information, b: int, root: Array) -> float:
    """The errors of basis b's values if it stood alone, over those of its `root`; at most 1."""
    fisher = info.noise.weight[info.layout.bases[b].term.output]
    spread = info.layout.slot_sums(b, fisher) @ np.sum(root**2, axis=1) + 1e-300
    return float(min(np.sqrt(len(root) * info.noise.overall / spread), 1.0))


class Uncertainty:
    """Computes each record when first asked for."""

    def __init__(
        self, problem: Problem, estimate: Estimate, hypotheses: Callable[[], Iterable[Hypothesis]]
    ) -> None:
        self._problem, self.estimate, self._hypotheses = problem, estimate, hypotheses
        self.discovered = {j for j, term in enumerate(problem.terms) if len(term.menu) > 1}
        self.discovered -= set(estimate.constant)

    @cached_property
    def problem(self) -> Problem:
        """The problem with its fitted loss and its rule for noise."""
        problem = replace(self._problem, loss=self.estimate.loss)
        return with_cov_type(problem, self.estimate.options.cov_type)

    @cached_property
    def certain(self) -> Array:
        """The rows of thin levels that maximum likelihood would fit exactly, at infinity."""
        rows = ((t.endless & ~t.kept)[t.grouping.codes] for t in self.estimate.thin)
        return np.any([np.zeros(self._problem.n, bool), *rows], axis=0)

    @cached_property
    @computing
    def statistics(self) -> Statistics:
        """Degrees of freedom, dispersion, log likelihood and null deviance."""
        problem, estimate = self.problem, self.estimate
        eta = estimate.link_on(problem) + problem.offset if estimate.eta is None else estimate.eta
        edf = [0.0] * len(problem.terms)
        for j in estimate.live:
            if j in estimate.tuned:
                source = estimate.smooth_model or self._reference
                edf[j] = source.information.edf[source.numbers.index(j)]
            else:
                edf[j] = estimate.effects[j].dimension(problem.terms[j].axis.centred)
        random = spreads(estimate.mixed_model)
        fixed = slice(int(problem.loss.timed), problem.fixed_width)
        free = np.sum(~estimate.aliased[fixed]) * problem.outputs + sum(random[1])
        total = float(np.count_nonzero(estimate.beta) if estimate.penalty else free) + sum(edf)
        for j, shape in enumerate(estimate.pattern):
            edf[j] += 0 if shape == "zero" else len(problem.terms[j].columns)
        tilt = estimate.mixed_model.smoothed.program.problem.tilt if estimate.mixed_model else None
        tilted = replace(problem, tilt=tilt) if tilt else problem
        scale = tilted.dispersion(eta - problem.offset, total)
        scale = np.nan if problem.saturated(total) else scale
        copies = problem.copies * ~self.certain
        loglik, null = _likelihoods(problem, eta, copies, scale)
        average = (eta - problem.offset) @ problem.weights / problem.total_weight
        return Statistics(
            tuple(edf), total, scale, loglik, null, average, column_ranges(problem), *random
        )

    @cached_property
    def _adjusted(self) -> bool:
        dropped = sum(self.estimate.pattern[j] == "zero" for j in self.discovered)
        return dropped <= min(self.problem.nobs / 5, _MOST_DROPPED)

    @cached_property
    def _reference(self) -> SmoothModel:
        if self.estimate.smooth_model is not None and not self.discovered:
            return self.estimate.smooth_model
        roomy = 20 * len(self.discovered) <= min(self.problem.nobs, 400)
        dropped = "s" if roomy else "lin" if self._adjusted else "zero"
        pattern = list(self.estimate.pattern)
        for j in self.discovered:
            pattern[j] = dropped if pattern[j] == "zero" else "s"
        return SmoothModel(self.problem, pattern)

    @cached_property
    @computing
    def noise(self) -> Noise:
        """The noise around the reference model."""
        return self._reference.information.noise

    @cached_property
    @computing
    def scatter(self) -> Scatter:
        """How new rows scatter around the reference model."""
        return learn_scatter(self.noise, self.statistics.dispersion)

    @cached_property
    def _scales(self) -> list[float]:
        return curve_scales(self.noise)

    def _on_users_columns(self, beta: Array) -> Array:
        """Without stand-ins, and with each dropped factor held at its mean like a dropped curve."""
        dropped = np.flatnonzero(self.estimate.aliased & self.problem.has_intercept)
        beta[:, :1] += beta[:, dropped] @ self._reference.rebased.means[dropped, None]
        beta[:, dropped] = 0.0
        return beta

    @cached_property
    @computing
    def posterior(self) -> Posterior:
        """The reference model and its errors."""
        model, noise, outputs = self._reference, self.noise, self.problem.outputs
        rebased, info, width = model.rebased, model.information, self.problem.width
        found, plain = Covariances(info, self._scales), info.layout.plain
        back = self._on_users_columns(rebased.unscale(np.eye(info.layout.rows.width)))
        levels = rebased.places[info.layout.rows.width :]
        loadings = back.T @ info.to_values[:plain].reshape(outputs, len(back), len(info.table))
        loadings[:, levels] -= found.reduced.pull @ info.to_values
        variance, df = (v[:, :width].ravel() for v in found.coefficients(loadings, rebased.places))
        loadings = np.vstack([*loadings[:, :width], info.to_values[plain:]])
        slots = levels[:, None] + width * np.arange(outputs)
        shift, errors = found.unconstrained()
        root, own = slot_errors(errors, loadings, slots)
        curves = spans(np.diff(info.layout.start).tolist(), outputs * width)
        doubt = doubt_errors(noise, root, own) if self.problem.random else None
        seen = [_seen(info, b, root[own]) for b, own in enumerate(curves)]
        likelihoods = [basis.likelihood for basis in model.smoothed.program.bases]
        if model.numbers:
            root, likelihoods = compacted(
                differenced(root, curves), curves, slots.ravel(), likelihoods
            )
        unknown, verdict = np.nan if self.problem.saturated(noise.used) else 1.0, noise.verdict
        if verdict.column >= 0:  # all that a long factor leaves of an intercept is its first level
            first = verdict.column == 0 and self.problem.has_intercept
            first = first and not any(factor.ridge for factor in rebased.problem.factors[-1:])
            verdict = replace(verdict, column=int(rebased.places[-1 if first else verdict.column]))
        solution = model.smoothed.solution

        def by_term(values: Sequence[Any]) -> tuple[Any, ...]:
            own = dict(zip(model.numbers, values, strict=True))
            return tuple(map(own.get, range(len(self.problem.terms))))

        return Posterior(
            beta=self._on_users_columns(rebased.coefficients(solution.beta))[:, :width],
            effects=by_term(solution.effects),
            likelihoods=by_term(likelihoods),
            knot_rows=by_term([knot_rows(info, b) for b in range(len(model.numbers))]),
            seen=by_term(seen),
            shift=loadings @ shift,
            root=unknown * root,
            own=own,
            beta_variance=np.where(df > 0, unknown * np.maximum(variance, 1e-300), np.nan),
            beta_df=np.maximum(df, 1.0),
            df=max(found.df, 1.0),
            adjusted=self._adjusted,
            verdict=verdict,
            dispersion=noise.overall,
            doubt=None if doubt is None else differenced(doubt, curves),
        )

    @cached_property
    @computing
    def variance_tests(self) -> tuple[float, ...]:
        """The p-value of each random effect."""
        return variance_tests(self._reference) if self.problem.random else ()

    @cached_property
    @computing
    def tests(self) -> tuple[TermTest, ...]:
        """Tests of each given shape. A discovered one has none: the search used up the evidence."""
        results, written = {}, len(self.problem.terms) - len(self.estimate.pairs)
        given = [j for j in self.estimate.live if j < written and j not in self.discovered]
        if given and not self.estimate.penalty and not self.problem.saturated(self.noise.used):
            smoothed, problem, tested = self._reference.smoothed, self.problem, {}
            bases = dict(zip(self._reference.numbers, smoothed.program.bases, strict=True))
            for b, j in ((b, j) for b, j in enumerate(bases) if j in given):
                if coarse := problem.terms[j].test_basis(bases, problem.weights, problem.nobs):
                    scores = AddedTerms(smoothed.program, smoothed.solution, [coarse], b)
                    results[j] = TermTest(scores.p_value(0, self.noise))
                else:
                    tested[j] = b
            found = significance.term_tests(smoothed, [*tested.values()], self.noise, self._scales)
            results |= dict(zip(tested, found, strict=True))
        return tuple(results.get(j, TermTest()) for j in range(len(self.problem.terms)))

    @cached_property
    @computing
    def factors(self) -> tuple[FactorTest, ...]:
        """Tests of the parametric terms with a factor or with several columns."""
        if self.estimate.penalty:
            return ()
        lacking = "" if self._adjusted else "too many terms were searched to allow for them all"
        if self.problem.saturated(self.noise.used):
            lacking = "the fit leaves no residual degrees of freedom"
        return tuple(factor_tests(self.problem, self._reference, self._hypotheses(), lacking))
