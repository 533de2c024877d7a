"""Passes over the rows in the hat basis, where a curve has two non-zeros a row.

A row's `position` on a curve is the index of the knot to its left plus the fraction of the way
to the next. Curve b owns the slots start[b] to start[b + 1], after the K x d parametric slots.
Its multiplier is by[by_row[b]], or 1 where by_row[b] < 0. A row on a curve's last knot touches
the next slot with weight zero, so arrays over slots carry one spare.
"""

import numpy as np

from shapegam.curve import Array
from shapegam.solvers.runtime import kernel

_CHUNK = 1024


@kernel
def locate(x: Array, knots: Array, stepped: bool, position: Array) -> None:
    """Fill `position`; x beyond the knots takes the nearer end."""
    last = len(knots) - 1
    for i in range(len(x)):
        value, cell, span = x[i], 0, last + 1
        while span > 1:  # bisection without branches
            half = span >> 1
            cell += half * (knots[cell + half] <= value)
            span -= half
        if stepped or cell == last or value <= knots[cell]:
            position[i] = cell
        else:
            position[i] = cell + (value - knots[cell]) / (knots[cell + 1] - knots[cell])


@kernel
def own_products(position: Array, weights: Array, size: int) -> Array:
    """One curve's tridiagonal Gram matrix: rows are its diagonal and the band above it."""
    bands = np.zeros((2, size + 1))
    for i in range(len(position)):
        cell = int(position[i])
        high = position[i] - cell
        low = 1.0 - high
        bands[0, cell] += weights[i] * low * low
        bands[0, cell + 1] += weights[i] * high * high
        bands[1, cell] += weights[i] * low * high
    return bands


@kernel
def cross_products(
    position: Array,
    by: Array,
    by_row: Array,
    start: Array,
    output: Array,
    columns: Array,
    weight: Array,
    target: Array,
    first: int,
    stop: int,
) -> tuple[Array, Array]:
    """Half of B'WB (add its transpose) and B'(Wz) over some rows, bar the parametric block."""
    curves, slots = len(position), start[-1] + 1
    gram, moment = np.zeros((slots, slots)), np.zeros(slots)
    flat = gram.reshape(slots * slots)
    cell = np.empty((curves, _CHUNK), np.uint64)
    low, high = np.empty((curves, _CHUNK)), np.empty((curves, _CHUNK))
    stride, one = np.uint64(slots), np.uint64(1)  # unsigned indices skip the wrap-around check
    for base in range(first, stop, _CHUNK):
        count = min(_CHUNK, stop - base)
        for a in range(curves):
            for i in range(count):
                whole = int(position[a, base + i])
                scale = by[by_row[a], base + i] if by_row[a] >= 0 else 1.0
                cell[a, i] = start[a] + whole
                high[a, i] = (position[a, base + i] - whole) * scale
                low[a, i] = scale - high[a, i]
        for a in range(curves):
            z = target[output[a], base:]
            for i in range(count):
                moment[cell[a, i]] += low[a, i] * z[i]
                moment[cell[a, i] + one] += high[a, i] * z[i]
            for k in range(len(target)):
                w = weight[output[a], k, base:]
                for j in range(len(columns)):
                    row, column = gram[k * len(columns) + j], columns[j, base:]
                    for i in range(count):
                        row[cell[a, i]] += w[i] * column[i] * low[a, i]
                        row[cell[a, i] + one] += w[i] * column[i] * high[a, i]
            for b in range(a + 1):
                w, share = weight[output[a], output[b], base:], 0.5 if a == b else 1.0
                for i in range(count):
                    at = cell[a, i] * stride + cell[b, i]
                    left, right = share * w[i] * low[a, i], share * w[i] * high[a, i]
                    flat[at] += left * low[b, i]
                    flat[at + one] += left * high[b, i]
                    flat[at + stride] += right * low[b, i]
                    flat[at + stride + one] += right * high[b, i]
    return gram, moment


@kernel
def add_curves(
    position: Array,
    by: Array,
    by_row: Array,
    start: Array,
    output: Array,
    values: Array,
    eta: Array,
    first: int,
    stop: int,
) -> None:
    """Add every curve to its linear predictor, over some rows."""
    for b in range(len(position)):
        own, row = values[start[b] :], eta[output[b]]
        for i in range(first, stop):
            cell = int(position[b, i])
            value = own[cell] + (position[b, i] - cell) * (own[cell + 1] - own[cell])
            row[i] += value * by[by_row[b], i] if by_row[b] >= 0 else value


@kernel
def add_quadratic_form(
    position: Array,
    by: Array,
    by_row: Array,
    start: Array,
    output: Array,
    columns: Array,
    matrix: Array,
    result: Array,
    first: int,
    stop: int,
) -> None:
    """Add b'Mb for each linear predictor's row b of the design, bar the parametric block."""
    curves = len(position)
    cell, low, high = np.empty(curves, np.int64), np.empty(curves), np.empty(curves)
    for i in range(first, stop):
        for a in range(curves):
            whole = int(position[a, i])
            scale = by[by_row[a], i] if by_row[a] >= 0 else 1.0
            cell[a], high[a] = start[a] + whole, (position[a, i] - whole) * scale
            low[a] = scale - high[a]
            left, right, total = matrix[cell[a]], matrix[cell[a] + 1], 0.0
            for j in range(len(columns)):
                at = output[a] * len(columns) + j
                total += 2 * columns[j, i] * (low[a] * left[at] + high[a] * right[at])
            for b in range(a + 1):
                if output[b] == output[a]:
                    at = cell[b]
                    pair = low[a] * (low[b] * left[at] + high[b] * left[at + 1])
                    pair += high[a] * (low[b] * right[at] + high[b] * right[at + 1])
                    total += pair if a == b else 2 * pair
            result[output[a], i] += total


@kernel
def knot_sums(position: Array, rows: Array, size: int) -> Array:
    """The rows' values, each shared between the knots on either side."""
    sums = np.zeros(size + 1)
    for i in range(len(position)):
        cell = int(position[i])
        high = (position[i] - cell) * rows[i]
        sums[cell] += rows[i] - high
        sums[cell + 1] += high
    return sums[:size]


@kernel
def group_sums(
    position: Array,
    by: Array,
    by_row: Array,
    start: Array,
    output: Array,
    columns: Array,
    rows: Array,
    groups: Array,
    sums: Array,
) -> None:
    """Add B'(rows) over each group to its row of `sums`."""
    for k in range(len(rows)):
        for j in range(len(columns)):
            for i in range(len(groups)):
                sums[groups[i], k * len(columns) + j] += columns[j, i] * rows[k, i]
    for b in range(len(position)):
        for i in range(len(groups)):
            cell = int(position[b, i])
            value = rows[output[b], i] * (by[by_row[b], i] if by_row[b] >= 0 else 1.0)
            high = (position[b, i] - cell) * value
            sums[groups[i], start[b] + cell] += value - high
            sums[groups[i], start[b] + cell + 1] += high
