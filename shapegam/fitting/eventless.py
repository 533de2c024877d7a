"""A prior for groups of rows that were at risk and had no event.

Their log hazard ratio would run to minus infinity, with an error that runs faster. Jeffreys' prior
gives such a group half an event, as in Firth's method. Here it also gets half an expected one, so
that a group too small to expect any stays near the average.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.support.arrays import Array


def _groups(problem: Problem) -> Iterator[tuple[str | int, Array]]:
    """Levels without events, by name; then by its place, each column's rows beyond all events."""
    events, groupings = problem.y[0] > 0, problem.groupings
    for g in groupings.listed(False) if groupings else ():
        assert groupings is not None
        for level in np.setdiff1d(g.codes, g.codes[events]).tolist():
            yield groupings.name(g, level), g.codes == level
    for place, column in zip(problem.places.tolist(), problem.columns, strict=True):
        seen = column[events]
        if not np.ptp(seen) and (seen[0] == column.min()) != (seen[0] == column.max()):
            yield place, column != seen[0]


def eventless(problem: Problem) -> list[tuple[str | int, Array]]:
    """Those groups that were at risk, each with its rows; none is just a union of earlier ones."""
    found, at_risk = [], problem.risk is not None and problem.risk.exit >= 0
    for name, rows in _groups(problem) if problem.risk else ():
        if (rows & at_risk).any():
            found.append((name, np.flatnonzero(rows)))
            at_risk = at_risk & ~rows
    return found


def with_event_prior(problem: Problem) -> Problem:
    """The problem with those half events, which each stratum's other rows give up."""
    if problem.risk is None or not (groups := eventless(problem)):
        return problem
    expected, strata = problem.working(0 * problem.y)[0][0, 0], problem.risk.strata
    half, prior = problem.total_weight / problem.nobs / 2, np.zeros(problem.n)
    for _, rows in groups:
        prior[rows] += expected[rows] * half / (expected[rows].sum() + half)
    rest = expected * (prior == 0)
    prior -= rest * (np.bincount(strata, prior) / (np.bincount(strata, rest) + 1e-300))[strata]
    return replace(problem, risk=replace(problem.risk, prior=prior))
