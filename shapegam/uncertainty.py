"""From a problem and its outcome to plain records: fit statistics, posterior and tests.

Intervals and tests come from a reference model: the smooth fit in which every discovered term
is a free spline. The search then has no say in them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from shapegam.curve import Array, Curve, Planes
from shapegam.estimation import significance
from shapegam.estimation.inference import Information
from shapegam.estimation.noise import Noise
from shapegam.estimation.parametric import Rebased
from shapegam.estimation.significance import TermTest
from shapegam.estimation.smoothing import Smoothed
from shapegam.estimation.term_noise import curve_scales
from shapegam.estimation.verdict import Verdict, with_cov_type
from shapegam.pipeline import Outcome, smooth_stand_in, with_labels
from shapegam.problem import Problem
from shapegam.solvers.runtime import computing

_MOST_DROPPED = 200


@dataclass(frozen=True, eq=False)
class Statistics:
    """Numbers of the fit itself. `edf` is per variable; `total_edf` is of the whole model."""

    edf: tuple[float, ...]
    total_edf: float
    dispersion: float
    loglik: float
    null_deviance: float
    average_link: Array  # (K,), without the offset
    ranges: tuple[tuple[float, float, float], ...]  # of each parametric column: least, mean, most


@dataclass(frozen=True, eq=False)
class Posterior:
    """The reference model, with the covariance of beta and then each curve's values.

    `df` is that of Student's t for bands, or infinite, and `beta_df` that for each coefficient.
    `adjusted` says that the terms the search dropped are allowed for in beta. `dispersion` is
    that of a typical row under the verdict.
    """

    beta: Array
    curves: tuple[Curve | None, ...]
    covariance: Array
    beta_variance: Array
    df: float
    adjusted: bool
    beta_df: Array
    verdict: Verdict
    dispersion: float

    @cached_property
    def slots(self) -> list[slice]:
        """Each curve's place in the covariance."""
        edges = np.cumsum(
            [self.beta.size, *(len(c.knots) if c else 0 for c in self.curves)]
        ).tolist()
        return list(map(slice, edges, edges[1:]))


def _counted_edf(curve: Curve | Planes, centred: bool) -> float:
    """The dimension of the face on which an exact curve lies."""
    if isinstance(curve, Planes):
        return curve.edf
    if curve.stepped:
        return float(np.count_nonzero(np.diff(curve.values)) + (not centred))
    slopes = curve.slopes[:-1]
    negligible = 1e-9 * np.ptp(curve.values) / (np.ptp(curve.knots) or 1.0)
    new = np.abs(np.diff(slopes, prepend=np.inf)) > negligible
    return float(np.sum(new & (np.abs(slopes) > negligible)) + (not centred))


def _information(smoothed: Smoothed) -> Information:
    return Information(smoothed.program, smoothed.solution)


class Uncertainty:
    """Computes each record when first asked for."""

    def __init__(self, problem: Problem, outcome: Outcome, cov_type: str | None) -> None:
        self._problem, self.outcome, self._cov_type = problem, outcome, cov_type
        self.discovered = [
            len(v.menu) > 1 and j not in outcome.constant for j, v in enumerate(problem.variables)
        ]

    @cached_property
    def problem(self) -> Problem:
        """The problem with its fitted family and its rule for noise."""
        return with_cov_type(replace(self._problem, family=self.outcome.family), self._cov_type)

    def _saturated(self, used: float) -> bool:
        """Whether the fit leaves nothing from which to estimate a dispersion that it needs."""
        return self.problem.family.has_dispersion and self.problem.nobs - used <= 0.5

    @cached_property
    @computing
    def statistics(self) -> Statistics:
        """Degrees of freedom, dispersion, log likelihood and null deviance."""
        problem, outcome = self.problem, self.outcome
        edf = [
            _counted_edf(curve, variable.axis.centred or label == "zero")
            for curve, variable, label in zip(
                outcome.curves, problem.variables, outcome.labels, strict=True
            )
        ]
        parametric = float(np.sum(~outcome.aliased) * problem.outputs)
        if outcome.penalised:
            parametric = float(np.count_nonzero(outcome.beta))
        if outcome.smoothed is not None:
            info = _information(outcome.smoothed[1])
            for b, j in enumerate(with_labels(problem, outcome.labels)[1]):
                edf[j] = float(info.edf[info.layout.slots(b)].sum())
        elif not outcome.penalised:
            for j, variable in enumerate(problem.variables):
                if (
                    outcome.labels[j] != "zero"
                    and not (variable.joint or variable.columns)
                    and (variable.smooth or outcome.labels[j] == "s")
                ):
                    info, curves = self._reference_information, self._reference[2]
                    edf[j] = float(info.edf[info.layout.slots(curves.index(j))].sum())
        total = parametric + sum(edf)
        for j, variable in enumerate(problem.variables):
            edf[j] += len(variable.columns) * (outcome.labels[j] != "zero")
        dispersion = problem.dispersion(outcome.eta - problem.offset, total)
        dispersion = np.nan if self._saturated(total) else dispersion
        loglik = problem.family.loglik(
            problem.y, outcome.eta, problem.prior_weights, problem.copies, dispersion
        )
        level = problem.columns[: problem.has_intercept]
        null = smooth_stand_in(replace(problem, columns=level, variables=()), ())[1].solution
        share, columns = problem.weights / problem.total_weight, problem.columns
        ranges = zip(
            columns.min(axis=1).tolist(),
            (columns @ share).tolist(),
            columns.max(axis=1).tolist(),
            strict=True,
        )
        average = (outcome.eta - problem.offset) @ share
        return Statistics(
            tuple(edf), total, dispersion, loglik, null.deviance, average, tuple(ranges)
        )

    @cached_property
    def _adjusted(self) -> bool:
        dropped = sum(
            found and label == "zero"
            for found, label in zip(self.discovered, self.outcome.labels, strict=True)
        )
        return dropped <= min(self.problem.nobs / 5, _MOST_DROPPED)

    @cached_property
    def _reference(self) -> tuple[Rebased, Smoothed, list[int]]:
        outcome = self.outcome
        if outcome.smoothed is not None and not any(self.discovered):
            return *outcome.smoothed, with_labels(self.problem, outcome.labels)[1]
        roomy = 20 * sum(self.discovered) <= min(self.problem.nobs, 400)
        dropped = "s" if roomy else "lin" if self._adjusted else "zero"
        labels = [
            label if not found else dropped if label == "zero" else "s"
            for found, label in zip(self.discovered, outcome.labels, strict=True)
        ]
        return smooth_stand_in(self.problem, labels)

    @cached_property
    def _reference_information(self) -> Information:
        return _information(self._reference[1])

    @cached_property
    @computing
    def noise(self) -> Noise:
        """The noise around the reference model."""
        return self._reference_information.noise

    @cached_property
    def _scales(self) -> list[float]:
        return curve_scales(self.noise)

    @cached_property
    @computing
    def posterior(self) -> Posterior:
        """The reference model and its covariance, on the user's columns."""
        rebased, smoothed, present = self._reference
        problem, noise = self.problem, self.noise
        # A dropped factor is allowed for, and then held at its mean like a dropped curve.
        held = np.eye(len(rebased.means), len(problem.columns))
        dropped = np.flatnonzero(self.outcome.aliased & problem.has_intercept)
        held[dropped, dropped], held[dropped, :1] = 0.0, rebased.means[dropped, None]
        back = block_diag(
            *[(rebased.unscale(np.eye(rebased.back.shape[1])) @ held).T] * problem.outputs
        )
        found = self._reference_information.covariances(self._scales, back)
        unknown = np.nan if self._saturated(noise.used) else 1.0
        plain, covariance = smoothed.solution.beta.size, unknown * found.bands
        covariance = np.vstack([back @ covariance[:plain], covariance[plain:]])
        covariance = np.hstack([covariance[:, :plain] @ back.T, covariance[:, plain:]])
        curves = {
            j: c
            for j, c in zip(present, smoothed.solution.curves, strict=True)
            if isinstance(c, Curve)
        }
        return Posterior(
            rebased.coefficients(smoothed.solution.beta) @ held,
            tuple(curves.get(j) for j in range(len(problem.variables))),
            covariance,
            np.where(found.contrast_df > 0, unknown * np.maximum(found.variance, 1e-300), np.nan),
            max(found.df, 1.0),
            self._adjusted,
            np.maximum(found.contrast_df, 1.0),
            self._verdict,
            noise.overall,
        )

    @property
    def _verdict(self) -> Verdict:
        """The reference's verdict, with a column numbered as the user's are."""
        verdict, kept = self.noise.verdict, np.flatnonzero(~self._reference[0].aliased)
        return verdict if verdict.column < 0 else replace(verdict, column=int(kept[verdict.column]))

    @cached_property
    @computing
    def tests(self) -> tuple[TermTest, ...]:
        """Tests of each given shape. A discovered one has none: the search used up the evidence."""
        variables, results = self.problem.variables, {}
        given = [
            j
            for j, v in enumerate(variables)
            if not (self.discovered[j] or v.joint or self.outcome.labels[j] == "zero")
        ]
        if given and not self.outcome.penalised and not self._saturated(self.noise.used):
            _, smoothed, present = self._reference
            found = significance.term_tests(
                smoothed, [present.index(j) for j in given], self.noise, self._scales
            )
            results = dict(zip(given, found, strict=True))
        return tuple(results.get(j, TermTest()) for j in range(len(variables)))
