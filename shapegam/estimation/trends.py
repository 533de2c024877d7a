"""Noticing that a given shape has flattened a strong trend the other way."""

import numpy as np

from shapegam.curve import Array, Curve, Planes
from shapegam.problem import Problem, Variable
from shapegam.shapes import Shape

_ROWS = 20_000
_STRONG = 3.5  # standard errors


def opposing_trend(
    problem: Problem, eta: Array, variable: Variable, shape: Shape, curve: Curve | Planes
) -> str:
    """The word for a residual trend that outweighs the curve and breaks its shape, if any."""
    rows, axis, k = slice(None, None, 1 + problem.n // _ROWS), variable.axis, variable.output
    weight, score = problem.family.working(
        problem.y[:, rows], eta[:, rows] + problem.offset[:, rows], problem.weights[rows]
    )
    by = 1.0 if axis.by is None else axis.by[rows]
    weight, score, x = weight[k, k] * by * by, score[k] * by, axis.x[rows]
    low, high = axis.quantiles[[len(axis.quantiles) // 50, -1 - len(axis.quantiles) // 50]]
    share = weight / (weight.sum() or 1.0)
    line = np.clip(x, low, high) - low
    line -= share @ line
    bowl = line**2 - share @ line**2 - line * (share @ line**3) / (share @ line**2 or 1.0)
    fitted = curve(x)
    size = weight @ (fitted - share @ fitted) ** 2
    for sign, trend, words in (
        (shape.slope, line, ("falls", "rises")),
        (shape.bend, bowl, ("is concave", "is convex")),
    ):
        terms = score * trend
        variance = np.sum(terms**2 / problem.copies[rows])
        if problem.groups is not None:
            variance = np.sum(np.bincount(problem.groups[rows], terms) ** 2)
        against = -sign * terms.sum() if abs(sign) == 1 else 0.0
        if against > _STRONG * np.sqrt(variance) and against**2 > size * (weight @ trend**2):
            return words[sign < 0]
    return ""
