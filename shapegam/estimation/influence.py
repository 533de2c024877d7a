"""Rows that dominate a fit."""

import numpy as np
from scipy import special

from shapegam.curve import Array
from shapegam.problem import Problem
from shapegam.solvers.spread import add_line_odds

_FEW = 5
_OUTLYING = 1e-4  # the chance that honest noise has such a row


def dominant_rows(problem: Problem, eta: Array, used: float) -> Array:
    """The few rows that are clear outliers and either steer the fit or swamp its residuals.

    A row steers the fit if its Cook's distance is above 1, and swamps it if it has more
    deviance than all the rest. Leverages are those of straight lines, which need no inverse; a
    curve is not bound to pass a far row, so there they do not magnify the residual. The
    noise is measured without the suspects, so that they cannot hide each other.
    """
    few = min(_FEW, 1 + problem.nobs // 20)
    df = problem.nobs - used - few
    if df < _FEW or (problem.has_labels and (problem.weights == problem.copies).all()):
        return np.zeros(0, np.intp)
    weights, score = problem.working(eta)
    weight, squares = np.einsum("kkn->n", weights), problem.per_copy(np.sum(score**2, axis=0))
    own = problem.per_copy(weight)
    odds, bent = own / np.maximum(weight.sum() - own, 1e-300), np.zeros(problem.n)
    for variable in {v.axis: v for v in problem.variables if not (v.joint or v.columns)}.values():
        axis, into = variable.axis, odds if variable.menu == ("lin",) else bent
        add_line_odds(axis.x, axis.times(weight, 2), axis.times(own, 2), into)
    for column in problem.columns[int(problem.has_intercept) :]:
        column.flags.writeable = False  # like an axis, so that one compiled kernel serves
        add_line_odds(column, weight, own, odds)
    unit = problem.family.unit_deviance(problem.y, eta + problem.offset)
    deviance = problem.per_copy(problem.weights) * unit
    studentised = deviance * (1 + odds)

    top = np.argpartition(-studentised, min(few, problem.n - 1))[: few + 1]
    ranked = np.sort(
        np.repeat(studentised[top], np.minimum(problem.copies[top], few + 1).astype(int))
    )
    suspects = top[studentised[top] > ranked[-few - 1]]
    # The model may be wrong about the size of a row's noise, but its pull on the fit is its score.
    pull = problem.per_copy(squares) / (own + 1e-300) * (odds * (1 + odds) + bent / (1 + bent))
    least = 1e-10 * problem.null_deviance / problem.nobs if problem.family.has_dispersion else 1.0
    while len(suspects):  # a suspect that is cleared counts towards the noise again
        rest = np.ones(problem.n)
        rest[suspects] = 0.0
        total, count = deviance @ (rest * problem.copies), problem.copies @ rest
        ratio = (squares @ rest) / max(weight @ rest, 1e-300)
        dispersion = max(max(ratio * count, total) / (count - used), least, 1e-300)
        critical = special.fdtri(1, count - used, 1 - _OUTLYING / problem.nobs)
        guilty = (studentised[suspects] > critical * dispersion) & (
            (pull[suspects] > used * dispersion) | (deviance[suspects] > total)
        )
        if guilty.all():
            break
        suspects = suspects[guilty]
    return suspects[np.argsort(-studentised[suspects])]
