"""Generators of the cones, and running sums that map between them and values at knots.

A curve is a table with one generator per knot, in the order of the knots. One of them is the
constant, which is switched off for a centred curve. No step divides by a gap between knots.
"""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel

# Columns of a table.
KNOT, KIND, SIGN, COST, COEF = range(5)
# Kinds: the slot itself, (x - t)+, (t - x)+, 1{x >= t} and 1.
PLAIN, RIGHT, LEFT, STEP, CONSTANT = range(5)
# Signs: what a coefficient may be, besides +1 (from 0 up) and -1 (from 0 down).
EITHER, OFF = 0, 2


@kernel
def to_generators(matrix: Array, table: Array, start: Array, share: Array) -> Array:
    """T'M: rows that stand for hats become rows that stand for centred generators.

    `share` is each hat's part of its curve's weight, or zero for an uncentred curve.
    """
    width = matrix.shape[1]
    result = np.zeros((len(table), width))
    for k in range(start[0]):
        for c in range(width):
            result[k, c] = matrix[k, c]
    for b in range(len(start) - 1):
        first, last = start[b], start[b + 1] - 1
        total = np.zeros(width)
        for k in range(first, last + 1):
            for c in range(width):
                total[c] += matrix[k, c]
        for side in (RIGHT, LEFT):
            step, hinge = np.zeros(width), np.zeros(width)
            k, move = (last, -1) if side == RIGHT else (first, 1)
            previous = table[k, KNOT]
            for _ in range(last + 1 - first):
                gap, previous = abs(table[k, KNOT] - previous), table[k, KNOT]
                for c in range(width):
                    hinge[c] += gap * step[c]
                    step[c] += matrix[k, c] - share[k] * total[c]
                kind = table[k, KIND]
                if kind == side or (side == RIGHT and kind != LEFT):
                    source = hinge if kind == side else step if kind == STEP else total
                    for c in range(width):
                        own = matrix[k, c] - share[k] * total[c]
                        result[k, c] = own if kind == PLAIN else source[c]
                k += move
    return result


@kernel
def to_values(table: Array, start: Array, share: Array) -> Array:
    """T @ coefficients: each curve's centred values at its knots, and one spare slot."""
    values = np.zeros(len(table) + 1)
    for k in range(len(table)):
        if table[k, KIND] == PLAIN:
            values[k] = table[k, COEF]
    for b in range(len(start) - 1):
        first, last = start[b], start[b + 1] - 1
        level, slope, shift = 0.0, 0.0, 0.0
        for k in range(first, last + 1):
            if k > first:
                level += slope * (table[k, KNOT] - table[k - 1, KNOT])
            kind, coef = table[k, KIND], table[k, COEF]
            level += coef if kind == STEP else 0.0
            slope += coef if kind == RIGHT else 0.0
            shift += coef if kind == CONSTANT else 0.0
            values[k] += level
        level, slope = 0.0, 0.0
        for k in range(last, first - 1, -1):
            if k < last:
                level += slope * (table[k + 1, KNOT] - table[k, KNOT])
            slope += table[k, COEF] if table[k, KIND] == LEFT else 0.0
            values[k] += level
            shift -= share[k] * values[k]
        for k in range(first, last + 1):
            values[k] += shift
    return values


@kernel
def price(
    residual: Array, weight: Array, values: Array, kind: int, sign: int, cost: float, centred: bool
) -> Array:
    """By how much each generator of one kind violates optimality, over its norm.

    `residual` and `weight` are summed over the rows at each distinct value. The result is
    signed like the coefficient that would help, and zero where none would.
    """
    count = len(values)
    violation = np.zeros(count)
    total = 0.0
    for v in range(count):
        total += weight[v]
    inverse = 1.0 / total if centred and total > 0 else 0.0
    mass, first_moment, second_moment, step, hinge = 0.0, 0.0, 0.0, 0.0, 0.0
    v, move = (0, 1) if kind == LEFT else (count - 1, -1)
    previous = values[v]
    for _ in range(count - 1):
        gap, previous = abs(values[v] - previous), values[v]
        hinge += gap * step
        second_moment += gap * (2 * first_moment + gap * mass)
        first_moment += gap * mass
        step += residual[v]
        mass += weight[v]
        if kind == STEP:
            gradient, square = step, mass - mass * mass * inverse
        else:
            gradient, square = hinge, second_moment - first_moment * first_moment * inverse
        excess = (abs(gradient) if sign == EITHER else sign * gradient) - cost
        if excess > 0 and square > 0:
            violation[v] = np.copysign(excess / np.sqrt(square), gradient)
        v += move
    return violation


@kernel
def refine(
    table: Array,
    values: Array,
    right: Array,
    left: Array,
    kind: int,
    sign: int,
    cost: float,
    tolerance: float,
) -> tuple[Array, float]:
    """Drop idle generators, and add the most violated one between each pair that remain.

    `right` prices generators of the given kind, `left` the left hinges. Returns the new table,
    which keeps its first row and a last row of constant, and the largest violation.
    """
    result = np.empty((2 * len(table) + 1, 5))
    size, v, worst = 0, 0, 0.0
    for k in range(len(table)):
        if 0 < k < len(table) - 1 and table[k, COEF] == 0:
            continue
        best, place, best_kind = 0.0, 0, kind
        while k > 0 and v < len(values) and values[v] <= table[k, KNOT]:
            if abs(right[v]) > best:
                best, place, best_kind = abs(right[v]), v, kind
            if abs(left[v]) > best:
                best, place, best_kind = abs(left[v]), v, LEFT
            v += 1
        worst = max(worst, best)
        if best > tolerance:
            result[size, KNOT], result[size, KIND] = values[place], best_kind
            result[size, SIGN], result[size, COST], result[size, COEF] = sign, cost, 0.0
            size += 1
        for c in range(5):
            result[size, c] = table[k, c]
        size += 1
    return result[:size], worst


@kernel
def reprice(
    table: Array,
    residual: Array,
    share: Array,
    weight: Array,
    values: Array,
    kind: int,
    signs: tuple[int, int, int],
    cost: float,
    centred: bool,
    tolerance: float,
) -> tuple[Array, float]:
    """`price` both sides, and `refine`. The signs are those of each side and of a new generator.

    The residual first loses its total, in each value's `share`.
    """
    total, right, left = 0.0, np.zeros(len(values)), np.zeros(len(values))
    for v in range(len(values)):
        total += residual[v]
    for v in range(len(values)):
        residual[v] -= share[v] * total
    if signs[0] != OFF:
        right = price(residual, weight, values, kind, signs[0], cost, centred)
    if signs[1] != OFF:
        left = price(residual, weight, values, np.int64(LEFT), signs[1], cost, centred)
    return refine(table, values, right, left, kind, signs[2], cost, tolerance)


def new_table(knots: Array, kind: Array | int, sign: Array | int, cost: Array | float = 0) -> Array:
    """A table whose coefficients are zero."""
    table = np.zeros((len(knots), 5))
    table[:, KNOT], table[:, KIND], table[:, SIGN], table[:, COST] = knots, kind, sign, cost
    return table


def restate(gram: Array, moment: Array, *generators: Array) -> tuple[Array, Array]:
    """Cross-products over slots, restated over the `table, start, share` of `to_generators`."""
    twice = to_generators(to_generators(gram, *generators).T.copy(), *generators)
    return twice, to_generators(moment.reshape(-1, 1), *generators).ravel()


def value_matrix(table: Array, start: Array, share: Array) -> Array:
    """T, which takes coefficients to the values of the slots."""
    return to_generators(np.eye(len(table)), table, start, share).T


def slope_matrix(table: Array) -> Array:
    """Each generator's slope (columns) between each pair of neighbouring knots (rows)."""
    segment, slot, kind = np.arange(len(table) - 1)[:, None], np.arange(len(table)), table[:, KIND]
    ramps = ((kind == STEP) & (segment == slot - 1)) / np.diff(table[:, KNOT])[:, None]
    return ramps + ((kind == RIGHT) & (segment >= slot)) - ((kind == LEFT) & (segment < slot))


def in_use(table: Array) -> Array:
    """Which generators may have a coefficient."""
    return table[:, SIGN] != OFF
