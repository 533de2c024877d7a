"""Rows that dominate a fit."""

from dataclasses import replace

import numpy as np
from scipy import special

from shapegam.constants import MOST_DOMINANT, OUTLIER_RATE
from shapegam.design.problem import Problem
from shapegam.kernels.spread import add_line_odds, far_row
from shapegam.support.arrays import Array


def dominant_rows(problem: Problem, eta: Array, used: float, jointly: bool = False) -> Array:
    """The few rows that are clear outliers and either steer the fit or swamp its residuals.

    A row steers the fit if its Cook's distance is above 1, and swamps it if it has more
    deviance than all the rest. Leverages are those of straight lines, which need no inverse; a
    curve is not bound to pass a far row, so there they do not magnify the residual. The
    noise is measured without the suspects, so that they cannot hide each other. `jointly` lets
    several outliers swamp the rest together.
    """
    few = min(MOST_DOMINANT, 1 + problem.nobs // 20)
    df = problem.nobs - used - few
    single = problem.loss.timed or (
        problem.has_classes and (problem.weights == problem.copies).all()
    )
    if df < MOST_DOMINANT or single:
        return np.zeros(0, np.intp)
    if problem.rest:  # its sample holds the ends of each column, which stand for themselves alone
        problem = replace(problem, rest=None)
    unit = problem.unit_deviance(eta)
    deviance = problem.prior_weights * unit
    lines = [t.axis for t in problem.terms if t.menu == ("lin",) and t.ordered]
    columns = problem.predictors
    # A row stands out by its residual, or hides that by holding much of a straight line.
    typical = (problem.weights @ unit) / (problem.nobs + 50 * few)
    large = np.flatnonzero(deviance > special.chdtri(1, OUTLIER_RATE / problem.nobs) / 2 * typical)
    ends = [far_row(x, problem.weights) for x in (*(a.times(a.x) for a in lines), *columns)]
    rows = np.union1d(large, [row for row in ends if row >= 0]).astype(np.intp)
    if not len(rows):
        return rows

    weights, score = problem.working(eta)
    weight, squares = np.einsum("kkn->n", weights), problem.per_copy(np.sum(score**2, axis=0))
    own, copies = problem.per_copy(weight), problem.copies[rows]
    odds, bent = own[rows] / (weight.sum() - (1 - 1e-12) * own[rows] + 1e-300), np.zeros(len(rows))
    for axis in dict.fromkeys(t.axis for t in problem.terms if t.ordered):
        into = odds if axis in lines else bent
        add_line_odds(axis.x, axis.times(weight, 2), axis.times(own, 2), rows, into)
    for column in columns:
        add_line_odds(column, weight, own, rows, odds)
    for factor in problem.factors:
        leverage = problem.per_copy(factor.leverages(weight))[rows]
        odds += leverage / np.where(leverage < 1 - 1e-11, 1 - leverage, np.inf)
    studentised = deviance[rows] * (1 + odds)
    # The model may be wrong about the size of a row's noise, but its pull on the fit is its score.
    pull = squares[rows] / (weight[rows] + 1e-100) * (odds * (1 + odds) + bent / (1 + bent))

    order = np.argsort(-studentised)
    suspects = order[np.cumsum(copies[order]) <= few]
    least = 1e-10 * problem.null_deviance / problem.nobs if problem.loss.has_dispersion else 1.0
    parts = (problem.weights * unit, squares, weight, problem.copies)
    totals = np.array([part.sum() for part in parts])
    while len(suspects):  # a suspect that is cleared counts towards the noise again
        rest, seen, expected, count = totals - [part[rows[suspects]].sum() for part in parts]
        # The other rows' residuals are partly the suspects' doing.
        undone = max(1 - (odds * deviance[rows] * copies)[suspects].sum() / max(rest, 1e-300), 0.1)
        spread = undone * max(seen / max(expected, 1e-300) * count, rest) / (count - used)
        dispersion = max(spread, least, 1e-300)
        critical = special.fdtri(1, count - used, 1 - OUTLIER_RATE / problem.nobs)
        outlying = studentised[suspects] > critical * dispersion
        own_deviance = deviance[rows[suspects]]
        swamping = (own_deviance * copies[suspects]) @ outlying if jointly else own_deviance
        guilty = outlying & ((pull[suspects] > used * dispersion) | (swamping > rest))
        if guilty.all():
            break
        suspects = suspects[guilty]
    return rows[suspects]
