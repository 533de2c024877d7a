"""Noticing that a given shape has flattened a strong trend the other way."""

import numpy as np

from shapegam.constants import STRONG_TREND
from shapegam.design.problem import Problem
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis
from shapegam.terms.effect import Effect

_ROWS = 20_000


def opposing_trend(problem: Problem, eta: Array, basis: Basis, curve: Effect) -> str:
    """The word for a residual trend that outweighs the curve and breaks its shape, if any."""
    axis, k, shape = basis.term.axis, basis.term.output, basis.shape
    rows = slice(None, None, 1 if problem.rest else 1 + problem.n // _ROWS)
    link = problem.row_links(eta)[:, rows]
    weight, score = problem.loss.working(problem.y[:, rows], link, problem.weights[rows])
    by = 1.0 if axis.by is None else axis.by[rows]
    weight, score, x = weight[k, k] * by * by, score[k] * by, axis.x[rows]
    low, high = axis.quantiles[[len(axis.quantiles) // 50, -1 - len(axis.quantiles) // 50]]
    share = weight / (weight.sum() or 1.0)
    line = np.clip(x, low, high) - low
    line -= share @ line
    bowl = line**2 - share @ line**2 - line * (share @ line**3) / (share @ line**2 or 1.0)
    fitted = curve(x)
    size = weight @ (fitted - share @ fitted) ** 2
    trends = (line, ("falls", "rises")), (bowl, ("is concave", "is convex"))
    for sign, (trend, words) in zip((shape.slope, shape.bend), trends, strict=True):
        terms = score * trend
        variance = np.sum(terms**2 / problem.copies[rows])
        if problem.groups is not None:
            variance = np.sum(np.bincount(problem.groups[rows], terms) ** 2)
        if problem.rest:  # the sample shows the noise, and the whole table the trend
            terms, variance = (
                problem.working(eta)[1][k] * by * trend,
                terms @ problem.per_copy(terms),
            )
        against = -sign * terms.sum() if abs(sign) == 1 else 0.0
        if against > STRONG_TREND * np.sqrt(variance) and against**2 > size * (weight @ trend**2):
            return words[sign < 0]
    return ""
