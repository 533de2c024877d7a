"""The one rule for noise: the model's own variance, unless the data clearly contradict it.

Estimates and tests are sums of the rows' scores, so what matters is the variance of such a sum.
The model says it is the sum of the Fisher weights, times the dispersion. The checks therefore
compare sums of squared scores with sums of weights. Pearson's statistic averages their ratios
instead, which person-time rows inflate although their likelihood is right.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.constants import (
    FALSE_ALARM,
    HARMLESS_RATIO,
    LEAST_DF,
    LEAST_DF_FOR_LESS,
    OVERDISPERSION_ALARM,
)
from shapegam.design.problem import Problem
from shapegam.kernels.spread import side_sums
from shapegam.support.arrays import Array

COV_TYPES = (None, "nonrobust", "HC1", "cluster")


@dataclass(frozen=True)
class Verdict:
    """Which variance is used, and why.

    The model's own: "model" (the data agree), "unchecked" (too few rows to say), "exact" (no
    residual is left), "classes" or "tally" (which cannot contradict it), or "nonrobust". Another:
    "HC1", "cluster", "weighted" (classes with sampling weights), or what a check found: "overall",
    "uneven" or "tails". Then `ratio` is the variance seen over the model's (for "tails", in the
    worst row), and `term` or else `column` says where "uneven" noise was seen. A quantile
    reports "weighted" as "density".
    """

    rule: str
    ratio: float = 1.0
    term: str = ""
    column: int = -1
    clusters: int = 0

    @property
    def robust(self) -> bool:
        """Whether the model's own variance is set aside."""
        return self.rule not in ("model", "unchecked", "exact", "classes", "tally", "nonrobust")


def with_cov_type(problem: Problem, cov_type: str | None) -> Problem:
    """The problem with the user's rule, or with the one that its kind of response settles."""
    if cov_type is None and problem.cov_type == "tally":  # which only the table could show
        return problem
    if cov_type is None and (problem.has_classes or problem.loss.timed):
        cov_type = "weighted" if (problem.prior_weights != 1).any() else "classes"
    return replace(problem, cov_type=cov_type)


def judge(
    problem: Problem,
    eta: Array,
    weight: Array,
    squares: Array,
    dispersion: float,
    df: float,
    retained: Array | None = None,
) -> Verdict:
    """Check one linear predictor's Fisher weights (n,) against its squared scores (n,).

    `retained` is each row's share of its noise that shows, where the rows differ much in that.
    """
    if df < LEAST_DF:
        return Verdict("unchecked")
    loss, own = problem.loss, problem.per_copy(weight)
    prior = problem.prior_weights
    kurtosis: Array | float = 0.0
    if not loss.quadratic:
        kurtosis = dispersion / prior * loss.kurtosis(eta + problem.offset)
    # What the model says of each row's squared score: its variance, over dispersion^2.
    variance = weight * own * np.maximum(2 + kurtosis, 0.0)
    squares, harmless = squares * (problem.nobs / df / dispersion), HARMLESS_RATIO
    if retained is not None:
        relative = retained * (problem.nobs / df)
        if not loss.quadratic:  # a leverage is then only roughly what the fit absorbs
            harmless /= min(weight @ retained / weight.sum(), df / problem.nobs)
        weight, variance = weight * relative, variance * relative
    total_df = np.inf
    if loss.has_dispersion:
        total_df = 2 * df / (2 + np.sum(problem.copies * kurtosis) / problem.nobs)

    def worst(sums: Array, larger: float = FALSE_ALARM / 2) -> tuple[int, float] | None:
        ratio, above, below = _compare(sums, df / problem.nobs, total_df, harmless)
        surprise = np.minimum(above / larger, below / (FALSE_ALARM / 2)) * len(sums)
        at = int(np.argmin(surprise * (1 + 1e-6 * (ratio < 1))))  # of two equal sides, the noisier
        return (at, float(ratio[at])) if surprise[at] < 1 else None

    largest = np.max(prior * problem.unit_deviance(eta)) / dispersion
    wild = special.chdtrc(1, max(largest, 0.0)) < FALSE_ALARM / problem.nobs
    if wild and loss.has_dispersion and largest > df / 2:  # it explains whatever else is found
        return Verdict("tails", float(largest))
    overall = worst(np.array([[weight.sum(), squares.sum(), variance.sum()]]), OVERDISPERSION_ALARM)
    if overall and not loss.has_dispersion:
        return Verdict("overall", overall[1])
    places = _places(problem, weight, squares, variance)
    if places and (uneven := worst(np.vstack([sums for sums, _ in places]))):
        ends = np.cumsum([len(sums) for sums, _ in places])
        return replace(places[int(np.sum(ends <= uneven[0]))][1], ratio=uneven[1])
    if overall:
        return Verdict("overall", overall[1])
    return Verdict("tails", float(largest)) if wild else Verdict("model")


def _places(problem: Problem, *rows: Array) -> list[tuple[Array, Verdict]]:
    """Sums (m, 3) of weights, squares and their variances over parts of each predictor's range."""
    places, powers = [], list(zip(rows, (2, 2, 4), strict=True))
    for term in problem.terms:
        for axis in term.axis.margins:
            sums = side_sums(axis.x, *(axis.times(*each) for each in powers))
            places.append((sums, Verdict("uneven", term=term.name)))
    for j, column in enumerate(problem.predictors, problem.has_intercept):
        places.append((side_sums(column, *rows), Verdict("uneven", column=j)))
    for factor in (f for f in problem.factors if not f.ridge):
        sums = np.transpose([factor.sums(*each) for each in powers])
        places.append((sums, Verdict("uneven", column=factor.first)))
    return places


def _compare(
    sums: Array, residual_share: float, total_df: float, harmless: float
) -> tuple[Array, ...]:
    """Each sum's variance ratio, and the chances of a larger and a smaller one; 1 if harmless.

    A ratio is taken as chi-square over its degrees of freedom, which match its variance. Against a
    dispersion from the same rows, it is a share of the total, and so a beta term.
    """
    expected, seen, variance = sums.T + 1e-150
    ratio, df = seen / expected, 2 * residual_share * expected**2 / variance
    if np.isinf(total_df):
        above, below = special.chdtrc(df, df * ratio), special.chdtr(df, df * ratio)
    else:
        df = np.minimum(df, total_df / HARMLESS_RATIO)
        beta = (df / 2, (total_df - df) / 2, np.minimum(ratio * df / total_df, 1.0))
        above, below = special.betaincc(*beta), special.betainc(*beta)
    # Very rare events have too few degrees of freedom for either law, whose tail is then about df.
    above = np.where((ratio > harmless) & (df >= 0.1), above, 1.0)
    below = np.where((ratio < 1 / harmless) & (df >= LEAST_DF_FOR_LESS), below, 1.0)
    return ratio, above, below
