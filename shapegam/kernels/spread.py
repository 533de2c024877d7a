"""Passes over the rows for the noise: where it lies, and which rows have leverage."""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel


@kernel
def _centre(x: Array, weight: Array) -> tuple[float, float]:
    total, moment = 1e-300, 0.0
    for i in range(len(x)):
        total += weight[i]
        moment += weight[i] * x[i]
    return moment / total, total


@kernel
def side_sums(x: Array, weight: Array, squares: Array, variance: Array) -> Array:
    """Sums (4, 3) of q * weight, q * squares and q^2 * variance, for four weightings q.

    They are the rows above the mean of x and those below it, alike and by squared distance.
    """
    centre, _ = _centre(x, weight)
    sums, tie = np.empty((4, 3)), 0.0
    for i in range(0, len(x), 1 + len(x) // 1000):
        tie = max(tie, 1e-9 * abs(x[i]))  # rounding must not give a side to a row at the mean
    for side in range(2):
        sign = 1.0 - 2.0 * side
        a = b = c = far_a = far_b = far_c = 0.0
        for i in range(len(x)):
            distance = max(sign * (x[i] - centre), 0.0)
            inside, far = 1.0 if distance > tie else 0.0, distance * distance
            a += inside * weight[i]
            b += inside * squares[i]
            c += inside * variance[i]
            far_a += far * weight[i]
            far_b += far * squares[i]
            far_c += far * far * variance[i]
        sums[side, 0], sums[side, 1], sums[side, 2] = a, b, c
        sums[2 + side, 0], sums[2 + side, 1], sums[2 + side, 2] = far_a, far_b, far_c
    return sums


@kernel
def add_line_odds(x: Array, weight: Array, own: Array, rows: Array, odds: Array) -> None:
    """Add h / (1 - h) for some rows, h being the leverage in a straight line of a weight `own`.

    An observation that fixes the line by itself adds nothing, since no other can contradict it.
    """
    centre, total = _centre(x, weight)
    squares = 1e-300
    for i in range(len(x)):
        squares += weight[i] * (x[i] - centre) ** 2
    for place, i in enumerate(rows):
        slope = own[i] * (x[i] - centre) ** 2 / squares
        rest = 1 - slope - own[i] / total
        odds[place] += slope / rest if rest > 1e-11 else 0.0


@kernel
def far_row(x: Array, weight: Array) -> int:
    """The row that holds over a quarter of the weighted squares of x about its mean, or -1."""
    centre, _ = _centre(x, weight)
    squares = 0.0
    for i in range(len(x)):
        squares += weight[i] * (x[i] - centre) ** 2
    row, most = -1, squares / 4
    for i in range(len(x)):
        if weight[i] * (x[i] - centre) ** 2 > most:
            row, most = i, weight[i] * (x[i] - centre) ** 2
    return row
