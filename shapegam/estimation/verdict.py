"""The one rule for noise: the model's own variance, unless the data clearly contradict it.

Estimates and tests are sums of the rows' scores, so what matters is the variance of such a sum.
The model says it is the sum of the Fisher weights, times the dispersion. The checks therefore
compare sums of squared scores with sums of weights. Pearson's statistic averages their ratios
instead, which person-time rows inflate although their likelihood is right.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.curve import Array
from shapegam.problem import Problem
from shapegam.solvers.spread import side_sums

COV_TYPES = (None, "nonrobust", "HC1", "cluster")
CLEARLY = 0.01  # each check's chance of a false alarm
_OVERDISPERSED = 0.025  # the same for overdispersion, which misleads every test when it is missed
LEAST_DF = 3  # residual degrees of freedom; fewer cannot tell noise from a poor fit
_HARMLESS = 1.1  # a variance that is off by less keeps a 5% test within 4% to 6%
_LEAST_DF_FOR_LESS = 10  # on fewer, a variance near zero is a row that fits itself


@dataclass(frozen=True)
class Verdict:
    """Which variance is used, and why.

    Attributes
    ----------
    rule
        The model's own variance: "model" (the data agree), "unchecked" (too few rows to say),
        "exact" (no residual is left),
        "labels" (a class cannot contradict it), "tally" (nor can counts of classes) or
        "nonrobust". Another: "HC1", "cluster", "weighted" (classes with sampling weights), or
        what the checks found: "overall", "uneven" or "tails".
    ratio
        The variance seen over the model's, where a check failed; for "tails", in the worst row.
    variable, column
        Where "uneven" noise was seen: a curve's name, or else a parametric column's number.
    clusters
        Their number, under "cluster".
    """

    rule: str
    ratio: float = 1.0
    variable: str = ""
    column: int = -1
    clusters: int = 0

    @property
    def robust(self) -> bool:
        """Whether the model's own variance is set aside."""
        return self.rule not in ("model", "unchecked", "exact", "labels", "tally", "nonrobust")


def with_cov_type(problem: Problem, cov_type: str | None) -> Problem:
    """The problem with the user's rule, or with the one that its kind of response settles."""
    if cov_type is None and problem.cov_type == "tally":  # which only the table could show
        return problem
    if cov_type is None and problem.has_labels:
        cov_type = "weighted" if (problem.prior_weights != 1).any() else "labels"
    return replace(problem, cov_type=cov_type)


def judge(
    problem: Problem, eta: Array, weight: Array, squares: Array, dispersion: float, df: float
) -> Verdict:
    """Check one linear predictor's Fisher weights (n,) against its squared scores (n,)."""
    if df < LEAST_DF:
        return Verdict("unchecked")
    family, own = problem.family, problem.per_copy(weight)
    prior = problem.prior_weights
    kurtosis: Array | float = 0.0
    if not family.quadratic:
        kurtosis = dispersion / prior * family.kurtosis(eta + problem.offset)
    # What the model says of each row's squared score: its variance, over dispersion^2.
    variance = weight * own * np.maximum(2 + kurtosis, 0.0)
    squares = squares * (problem.nobs / df / dispersion)
    total_df = np.inf
    if family.has_dispersion:
        total_df = 2 * df / (2 + np.sum(problem.copies * kurtosis) / problem.nobs)

    def worst(sums: Array, larger: float = CLEARLY / 2) -> tuple[int, float] | None:
        ratio, above, below = _compare(sums, df / problem.nobs, total_df)
        surprise = np.minimum(above / larger, below / (CLEARLY / 2)) * len(sums)
        at = int(surprise.argmin())
        return (at, float(ratio[at])) if surprise[at] < 1 else None

    largest = np.max(prior * family.unit_deviance(problem.y, eta + problem.offset)) / dispersion
    wild = special.chdtrc(1, max(largest, 0.0)) < CLEARLY / problem.nobs
    if wild and family.has_dispersion and largest > df / 2:  # it explains whatever else is found
        return Verdict("tails", float(largest))
    overall = worst(np.array([[weight.sum(), squares.sum(), variance.sum()]]), _OVERDISPERSED)
    if overall and not family.has_dispersion:
        return Verdict("overall", overall[1])
    sums = [side_sums(*each) for each in _predictors(problem, weight, squares, variance)]
    if sums and (uneven := worst(np.vstack(sums))):
        j = uneven[0] // 4 - len(problem.variables)
        if j < 0:
            return Verdict("uneven", uneven[1], problem.variables[j].name)
        return Verdict("uneven", uneven[1], column=j + problem.has_intercept)
    if overall:
        return Verdict("overall", overall[1])
    return Verdict("tails", float(largest)) if wild else Verdict("model")


def _predictors(
    problem: Problem, weight: Array, squares: Array, variance: Array
) -> Iterator[tuple[Array, ...]]:
    for axis in (variable.axis for variable in problem.variables):
        yield axis.x, axis.times(weight, 2), axis.times(squares, 2), axis.times(variance, 4)
    for column in problem.predictors:
        yield column, weight, squares, variance


def _compare(sums: Array, residual_share: float, total_df: float) -> tuple[Array, ...]:
    """Each sum's variance ratio, and the chances of a larger and a smaller one; 1 if harmless.

    A ratio is taken as chi-square over its degrees of freedom, which match its variance. Against a
    dispersion from the same rows, it is a share of the total, and so a beta variable.
    """
    expected, seen, variance = sums.T + 1e-150
    ratio, df = seen / expected, 2 * residual_share * expected**2 / variance
    if np.isinf(total_df):
        above, below = special.chdtrc(df, df * ratio), special.chdtr(df, df * ratio)
    else:
        df = np.minimum(df, total_df / _HARMLESS)
        beta = (df / 2, (total_df - df) / 2, np.minimum(ratio * df / total_df, 1.0))
        above, below = special.betaincc(*beta), special.betainc(*beta)
    # Very rare events have too few degrees of freedom for either law, whose tail is then about df.
    above = np.where((ratio > _HARMLESS) & (df >= 0.1), above, 1.0)
    below = np.where((ratio < 1 / _HARMLESS) & (df >= _LEAST_DF_FOR_LESS), below, 1.0)
    return ratio, above, below
