"""Sign-constrained, l1-penalised least squares on a Gram matrix, by an active-set method.

This is Lawson and Hanson's (1974) method: add what violates optimality, solve on the active set,
and step back to the first coefficient that changes sign. The Cholesky factor is updated in place.
"""

import numpy as np

from shapegam.kernels.generators import COEF, COST, EITHER, OFF, SIGN
from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel, visit_python

# Squared distances of a column from those before it, relative to its squared norm.
_DEPENDENT = 1e-10
_SMALLEST_PIVOT = 1e-14
_LARGE = 1_000  # columns, from which a pass over the factor takes far longer than a visit to Python


@kernel
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@kernel
def _solve_four(factor: Array, gram: Array, active: Array, size: int, four: Array) -> None:
    """Start the next rows of the factor for four columns, which share one pass over it."""
    a, b, c, d = factor[size], factor[size + 1], factor[size + 2], factor[size + 3]
    for i in range(size):
        row, j = factor[i], active[i]
        p, q, r, s = gram[four[0], j], gram[four[1], j], gram[four[2], j], gram[four[3], j]
        for k in range(i):
            p, q, r, s = p - row[k] * a[k], q - row[k] * b[k], r - row[k] * c[k], s - row[k] * d[k]
        a[i], b[i], c[i], d[i] = p / row[i], q / row[i], r / row[i], s / row[i]


@kernel
def _append(factor: Array, gram: Array, active: Array, size: int, new: Array, least: float) -> int:
    """Extend the Cholesky factor by those new columns that are not dependent; return its size."""
    for first in range(0, len(new), 4):
        if size > _LARGE:
            visit_python()
        group = new[first : first + 4]
        done = size if len(group) == 4 else 0
        if done:
            _solve_four(factor, gram, active, size, group)
        for place, j in enumerate(group):
            row, started = factor[size], factor[done + place]
            for i in range(done):
                row[i] = started[i]
            for i in range(done, size):
                row[i] = (gram[j, active[i]] - _dot(factor[i], row, i)) / factor[i, i]
            pivot = gram[j, j] - _dot(row, row, size)
            if not pivot <= least * gram[j, j]:
                row[size] = np.sqrt(max(pivot, _SMALLEST_PIVOT * gram[j, j]))
                active[size], size = j, size + 1
    return size


@kernel
def _remove(factor: Array, active: Array, size: int, place: int, turns: Array) -> None:
    """Delete one column from the factor. Givens rotations restore it, a row at a time."""
    if size > _LARGE:
        visit_python()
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
    new, waiting, solved = np.empty(count, np.int64), 0, False
    for j in range(count):
        coef[j] = 0.0
        if gram[j, j] > 0 and table[j, COEF] != 0:
            new[waiting], waiting = j, waiting + 1
    size = _append(factor, gram, active, np.int64(0), new[:waiting], 10 * _SMALLEST_PIVOT)
    for j in active[:size]:
        coef[j], direction[j] = table[j, COEF], 1.0 if table[j, COEF] > 0 else -1.0
    sound, sound_doubt, progress = np.inf, 0.0, 0.0
    for sweep in range(50 + 5 * count):
        reach, current = 0.0, 0.0
        for j in range(count):
            gradient[j] = moment[j] - _dot(gram[j], coef, count)
            reach += abs(coef[j]) * np.sqrt(abs(gram[j, j]))
            current += table[j, COST] * abs(coef[j]) - coef[j] * (moment[j] + gradient[j]) / 2
        # Past the rank of the Gram matrix, steps can blow up on rounding; keep the last sound one.
        doubt = 1e-15 * reach * reach
        if not current + doubt <= sound + 1e-9 * abs(sound) + 4 * sound_doubt:
            break
        sound, sound_doubt = current, doubt
        for j in range(count):
            wrong = table[j, SIGN] != EITHER and table[j, SIGN] * coef[j] < 0
            table[j, COEF] = 0.0 if wrong else coef[j]
        threshold = tolerance + 4e-15 * reach  # what rounding alone can put into a gradient
        best, top = threshold, -1
        for j in range(count):
            step[j] = 0.0
            if direction[j] == 0 and table[j, SIGN] != OFF and gram[j, j] > 0:
                sign = np.sign(gradient[j]) if table[j, SIGN] == EITHER else table[j, SIGN]
                step[j] = (sign * gradient[j] - table[j, COST]) / np.sqrt(gram[j, j])
                if step[j] > best:
                    best, top = step[j], j
        # With no progress, rounding and not the data made the last violator.
        if (top < 0 and sweep > 0) or (progress <= 0 and sweep > 1):
            solved = True
            break
        # Violators enter together, the worst first. Only it may depend on the others.
        before, new[0], waiting = size, top, 1
        for j in range(count):
            if direction[j] == 0 and step[j] > threshold and j != top:
                new[waiting], waiting = j, waiting + 1
        if top >= 0:
            size = _append(factor, gram, active, size, new[:1], -np.inf if sweep else _DEPENDENT)
            size = _append(factor, gram, active, size, new[1:waiting], _DEPENDENT)
        for j in active[before:size]:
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
    return sound, solved


@kernel
def minimise_each(gram: Array, moments: Array, table: Array, coefs: Array) -> None:
    """`minimise` for each row of `moments`, from the feasible row of `coefs`, and into it."""
    own = table.copy()
    for i in range(len(coefs)):
        for j in range(len(own)):
            own[j, COEF] = coefs[i, j]
        minimise(gram, moments[i], own, 1e-9)
        for j in range(len(own)):
            coefs[i, j] = own[j, COEF]


@kernel
def largest_violation(gram: Array, moment: Array, table: Array) -> float:
    """How far the table's coefficients are from optimal: the largest gradient over its norm."""
    coef, largest = table[:, COEF].copy(), 0.0
    for j in range(len(moment)):
        if table[j, SIGN] != OFF and gram[j, j] > 0:
            gradient = moment[j] - _dot(gram[j], coef, len(coef))
            if coef[j] != 0:
                unmet = abs(gradient - np.sign(coef[j]) * table[j, COST])
            else:
                sign = np.sign(gradient) if table[j, SIGN] == EITHER else table[j, SIGN]
                unmet = sign * gradient - table[j, COST]
            largest = max(largest, unmet / np.sqrt(gram[j, j]))
    return largest


@kernel
def project_each(gram: Array, moments: Array, table: Array, tolerance: float) -> Array:
    """For each row of moments, twice what `minimise` gains and how many generators it uses."""
    found = np.empty((2, len(moments)))
    for k in range(len(moments)):
        own = table.copy()
        found[0, k] = -2 * minimise(gram, moments[k], own, tolerance)[0]
        found[1, k] = np.count_nonzero(own[:, COEF])
    return found
