"""Sign-constrained, l1-penalised least squares on a Gram matrix, by an active-set method."""

import numpy as np

from shapegam.curve import Array
from shapegam.shapes import EITHER, OFF
from shapegam.solvers.generators import COEF, COST, SIGN
from shapegam.solvers.runtime import kernel

# Squared distances of a column from those before it, relative to its squared norm.
_DEPENDENT = 1e-10
_SMALLEST_PIVOT = 1e-14


@kernel
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@kernel
def _append(factor: Array, gram: Array, active: Array, size: int, j: int, force: bool) -> int:
    """Extend the Cholesky factor by column j unless it is dependent; return the new size."""
    row = factor[size]
    for i in range(size):
        row[i] = (gram[j, active[i]] - _dot(factor[i], row, i)) / factor[i, i]
    pivot = gram[j, j] - _dot(row, row, size)
    if not force and pivot <= _DEPENDENT * gram[j, j]:
        return size
    row[size] = np.sqrt(max(pivot, _SMALLEST_PIVOT * gram[j, j]))
    active[size] = j
    return size + 1


@kernel
def _remove(factor: Array, active: Array, size: int, place: int, turns: Array) -> None:
    """Delete one column from the factor. Givens rotations restore it, a row at a time."""
    for i in range(place, size - 1):
        source, row = factor[i + 1], factor[i]
        for k in range(place):
            row[k] = source[k]
        carried = source[place]
        for k in range(place, i):
            row[k] = turns[0, k] * carried + turns[1, k] * source[k + 1]
            carried = turns[0, k] * source[k + 1] - turns[1, k] * carried
        row[i] = np.sqrt(carried * carried + source[i + 1] * source[i + 1])
        turns[0, i], turns[1, i] = carried / row[i], source[i + 1] / row[i]
        active[i] = active[i + 1]


@kernel
def _newton_step(factor: Array, active: Array, size: int, gradient: Array, step: Array) -> None:
    for i in range(size):
        step[i] = (gradient[active[i]] - _dot(factor[i], step, i)) / factor[i, i]
    for i in range(size - 1, -1, -1):
        step[i] /= factor[i, i]
        row, value = factor[i], step[i]
        for k in range(i):
            step[k] -= row[k] * value


@kernel
def minimise(gram: Array, moment: Array, table: Array, tolerance: float) -> tuple[float, bool]:
    """Minimise c'Gc/2 - m'c + cost'|c| under the table's signs, from its feasible coefficients.

    Writes the coefficients into the table. Returns the minimum, and whether no idle generator's
    gradient exceeds `tolerance` times its norm.
    """
    count = len(moment)
    factor, turns = np.empty((count, count)), np.empty((2, count))
    coef, gradient, step = np.empty(count), np.empty(count), np.empty(count)
    direction, active = np.zeros(count), np.empty(count, np.int64)
    size, solved = np.int64(0), False
    for j in range(count):
        coef[j] = table[j, COEF] if gram[j, j] > 0 else 0.0
        if coef[j] != 0:
            direction[j] = 1.0 if coef[j] > 0 else -1.0
            size = _append(factor, gram, active, size, j, coef[j] != 0)
    for sweep in range(50 + 5 * count):
        best, top = tolerance, -1
        for j in range(count):
            gradient[j] = moment[j] - _dot(gram[j], coef, count)
            step[j] = 0.0
            if direction[j] == 0 and table[j, SIGN] != OFF and gram[j, j] > 0:
                gain = (
                    abs(gradient[j]) if table[j, SIGN] == EITHER else table[j, SIGN] * gradient[j]
                )
                step[j] = (gain - table[j, COST]) / np.sqrt(gram[j, j])
                if step[j] > best:
                    best, top = step[j], j
        if top < 0 and sweep > 0:
            solved = True
            break
        # Violators enter together, the worst first. Only it may depend on the others.
        for turn in range(-1 if top >= 0 else count, count):
            j = top if turn < 0 else turn
            if direction[j] == 0 and step[j] > tolerance:
                before = size
                size = _append(factor, gram, active, size, j, turn < 0 and sweep > 0)
                if size > before:
                    direction[j] = 1.0 if gradient[j] > 0 else -1.0
        for i in range(size):
            gradient[active[i]] -= table[active[i], COST] * direction[active[i]]
        progress = 0.0
        while size > 0:
            _newton_step(factor, active, size, gradient, step)
            length, blocking = 1.0, -1
            for i in range(size):
                j = active[i]
                bounded = table[j, SIGN] != EITHER or table[j, COST] > 0
                if bounded and direction[j] * step[i] < 0 and -coef[j] / step[i] <= length:
                    length, blocking = -coef[j] / step[i], i
            for i in range(size):
                progress += length * step[i] * gradient[active[i]]
                coef[active[i]] += length * step[i]
                gradient[active[i]] *= 1.0 - length
            if blocking < 0:
                break
            for i in range(size - 1, -1, -1):
                j = active[i]
                stuck = length == 0 and coef[j] == 0 and direction[j] * step[i] < 0
                if i == blocking or (stuck and (table[j, SIGN] != EITHER or table[j, COST] > 0)):
                    coef[j], direction[j] = 0.0, 0.0
                    _remove(factor, active, size, i, turns)
                    size -= 1
        if progress <= 0 and sweep > 0:  # rounding, not the data, made the last violator
            solved = True
            break
    value = 0.0
    for j in range(count):
        if table[j, SIGN] != EITHER and table[j, SIGN] * coef[j] < 0:
            coef[j] = 0.0
        table[j, COEF] = coef[j]
    for j in range(count):
        if coef[j] != 0:
            value += coef[j] * (_dot(gram[j], coef, count) / 2 - moment[j])
            value += table[j, COST] * abs(coef[j])
    return value, solved
