"""How well a Cox model ranks its rows, and whether its hazards are proportional."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from shapegam.design.problem import Problem
from shapegam.kernels import risk
from shapegam.losses.risk_sets import Hazards, RiskSets
from shapegam.noise.verdict import Verdict
from shapegam.support.arrays import Array, spans
from shapegam.support.cholesky import resolved


@dataclass(frozen=True)
class DriftTest:
    """A test that a term's effect is the same at all times."""

    term: str
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True)
class HazardChecks:
    """Harrell's concordance with its standard error; a test of each term, and then of all."""

    concordance: float
    error: float
    tests: tuple[DriftTest, ...]


def is_robust(problem: Problem) -> bool:
    """Whether the problem's rule for noise sets the model's own variance aside."""
    return Verdict(problem.cov_type or "model").robust


def _by_unit(problem: Problem, parts: Array) -> Array:
    """Rows' parts (m, n) of some sums, as independent parts whose squares add up."""
    if problem.groups is None:
        return parts / np.sqrt(problem.copies)
    return np.array([np.bincount(problem.groups, row) for row in parts])


def concordance(problem: Problem, link: Array) -> tuple[float, float]:
    """The share of pairs in which the earlier event has the higher link (n,), and its error.

    A pair is an event and a row that is at risk then without one. The error is the jackknife's.
    """
    sets, weights = problem.risk, problem.weights
    assert sets is not None
    # A column's rounding must not break a tie.
    ranks = np.unique(np.round(link / (np.ptp(link) or 1.0), 12), return_inverse=True)[1]
    rows = np.flatnonzero(sets.exit >= 0)
    events = rows[sets.event[rows]]
    entry = np.maximum.accumulate(np.arange(len(sets.opens)) * sets.opens)[sets.exit[rows]] - 1
    entry = entry if sets.entry is None else np.maximum(entry, sets.entry[rows])
    # Backwards in time: rows leave, the censored join, events count, and then those join too.
    times = [4 * sets.exit[rows] + 2 * ~sets.event[rows], 4 * sets.exit[events] + 1, 4 * entry + 3]
    order = np.argsort(-np.concatenate(times), kind="stable")
    steps = np.repeat([0, 1, 2], [len(rows), len(events), len(rows)])[order]
    lead, pairs = risk.pair_counts(np.r_[rows, events, rows][order], steps, ranks, weights)
    if not (total := float(weights @ pairs)) > 0:
        return np.nan, np.nan
    somers = float(weights @ lead) / total
    parts = _by_unit(problem, weights * (lead - somers * pairs)[None] / total)
    return (1 + somers) / 2, float(np.linalg.norm(parts))


def hazard_errors(problem: Problem, hazards: Hazards, times: Array) -> tuple[Array, float]:
    """For the log of the baseline hazard summed over the marked times (T,).

    Returns how fast it falls as each row's link rises, and its variance with the links held.
    """
    sets, total = hazards.sets, hazards.steps @ times
    rate = times * hazards.mass / hazards.total / hazards.total / total
    spared = hazards.gone + hazards.share * hazards.gone_squared
    squares = rate * (1 + hazards.share * (hazards.gone + spared))
    shares = hazards.risk * sets.while_at_risk(squares, -rate * spared)
    if not is_robust(problem):
        return shares, float(squares.sum() / total)
    own = problem.weights * sets.while_at_risk(0 * rate, times * hazards.steps / hazards.mass)
    return shares, float(np.sum(_by_unit(problem, (own / total - shares)[None]) ** 2))


def time_scale(sets: RiskSets, copies: Array) -> Array:
    """At each event time, the share of all rows that Kaplan and Meier give an earlier event."""
    whole = RiskSets(sets.start, sets.stop, sets.event, 0 * sets.strata)
    whole = whole if sets.strata.any() else sets
    left = np.cumprod(1 - whole.over_events(copies) / whole.over_sets(copies))
    return 1 - np.append(1.0, left)[np.searchsorted(whole.times, sets.times)]


class Drift:
    """Scores and information for changes over time in the effects of some columns (q, n).

    `residuals` (q, T) are Schoenfeld's, summed over each time's events.
    """

    def __init__(self, hazards: Hazards, columns: Array) -> None:
        columns = columns - columns.mean(axis=1, keepdims=True)
        self.hazards, self.columns = hazards, columns
        means, moves = map(np.array, zip(*map(hazards.means, columns), strict=True))
        self._centres = means + hazards.gone * moves
        self._moves = moves * np.sqrt(np.maximum(hazards.gone_squared - hazards.gone**2, 0))
        seen = np.array([hazards.sets.over_events(hazards.weights * x) for x in columns])
        self.residuals = seen - hazards.mass * self._centres

    def information(self, factors: Array) -> Array:
        """The columns' covariance (q, q) in each risk set, summed with these factors (T,)."""
        own, x = self.hazards, self.columns
        rows = own.risk * own.sets.while_at_risk(factors * own.steps, -factors * own.spared)
        means = (each * (factors * own.mass) @ each.T for each in (self._centres, self._moves))
        return x * rows @ x.T - sum(means)


def drift_tests(
    problem: Problem, hazards: Hazards, terms: dict[str, Array]
) -> tuple[DriftTest, ...]:
    """Score tests for an effect that is linear in `time_scale` (Grambsch and Therneau).

    Each term is its columns (q, n). Under robust noise, the scores' variance is the rows' own.
    """
    if not terms:
        return ()
    drift = Drift(hazards, np.vstack(list(terms.values())))
    time = time_scale(hazards.sets, problem.copies)
    time -= np.average(time, weights=hazards.mass)
    level, crossed, whole = (drift.information(time**power) for power in range(3))
    sizes = drift.columns**2 @ hazards.working()[0][0, 0] + 1e-300
    follows = crossed @ resolved(level, sizes)[1]
    score = drift.residuals @ time - follows @ drift.residuals.sum(axis=1)
    variance, units = whole - follows @ crossed, np.inf
    if is_robust(problem):
        changing, constant = ([hazards.scores(x, f) for x in drift.columns] for f in (time, 1.0))
        parts = _by_unit(problem, changing - follows @ constant)
        variance, units = parts @ parts.T, parts.shape[1]
        sizes = sizes * problem.total_weight / problem.nobs
    places: Sequence[slice] = [*spans(map(len, terms.values())), slice(None)]
    tests = []
    for name, own in zip([*terms, "GLOBAL"], places, strict=True):
        seen, inverse = resolved(variance[own, own], sizes[own])
        statistic, df = float(score[own] @ inverse @ score[own]), round(np.sum(seen * inverse))
        p_value = float(special.chdtrc(df, statistic)) if 0 < df < units - 1 else np.nan
        tests.append(DriftTest(name, statistic, df, p_value))
    return tuple(tests)
