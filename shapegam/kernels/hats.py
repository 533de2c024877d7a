"""Passes over the rows of a design that is stored as dense columns and strands.

A strand gives each row two neighbouring slots. Its `position` is the first one's number, counted
from start[a], plus the share that goes to the second; both are multiplied by by[by_row[a]], or by
1 where by_row[a] < 0. A curve or a factor is one strand, and any sparse row is a few.

Column j of linear predictor k has slot k * width + j, and start[-1] is the number of slots. A row
on a last knot touches the next slot with weight zero, so arrays over slots carry one spare.
"""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel

_CHUNK = 1024
# position, by, by_row, start, each strand's linear predictor, the dense columns, and width.
Design = tuple[Array, Array, Array, Array, Array, Array, int]


@kernel
def _cells(x: Array, knots: Array, cells: Array) -> None:
    """The last knot up to each x, or the first. All bisect in step, so that none waits."""
    cells[:], span = 0, len(knots)
    while span > 1:
        half = np.uint64(span >> 1)
        for i in range(len(x)):
            cells[i] += half * np.uint64(knots[cells[i] + half] <= x[i])
        span -= span >> 1


@kernel
def locate(x: Array, knots: Array, stepped: bool, position: Array) -> None:
    """Fill `position`; x beyond the knots takes the nearer end."""
    last, cells = len(knots) - 1, np.empty(min(_CHUNK, len(x)), np.uint64)
    for base in range(0, len(x), _CHUNK):
        part = x[base : base + _CHUNK]
        _cells(part, knots, cells)
        for i, value in enumerate(part):
            cell = np.int64(cells[i])
            if stepped or cell == last or value <= knots[cell]:
                position[base + i] = cell
            else:
                position[base + i] = cell + (value - knots[cell]) / (knots[cell + 1] - knots[cell])


@kernel
def interpolate(x: Array, knots: Array, values: Array, slopes: Array) -> Array:
    """The lines through these values, with the slope to the right of each knot, at any x."""
    result, cells = np.empty(len(x)), np.empty(min(_CHUNK, len(x)), np.uint64)
    for base in range(0, len(x), _CHUNK):
        part = x[base : base + _CHUNK]
        _cells(part, knots, cells)
        for i, value in enumerate(part):
            result[base + i] = values[cells[i]] + slopes[cells[i]] * (value - knots[cells[i]])
    return result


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


def slot_sums(bands: Array) -> Array:
    """The row sums of that matrix: the weights, shared out among the slots."""
    sums = bands[0, :-1] + bands[1, :-1]
    sums[1:] += bands[1, :-2]
    return sums


@kernel
def _add_few(
    design: Design,
    weight: Array,
    target: Array,
    strands: tuple[Array, Array, Array],
    a: int,
    base: int,
    rows: Array,
    gram: Array,
    moment: Array,
) -> None:
    """Strand a's part of `cross_products` a row at a time, where it is zero in most of a chunk."""
    (cell, low, high), output, columns, width = strands, design[4], design[5], design[6]
    for i in rows:
        for end, size in enumerate((low[a, i], high[a, i])):
            slot, w = int(cell[a, i]) + end, weight[output[a], :, base + i]
            moment[slot] += size * target[output[a], base + i]
            for k in range(len(target)):
                for j in range(len(columns)):
                    gram[slot, k * width + j] += size * w[k] * columns[j, base + i]
            for b in range(a + 1):
                own = size * w[output[b]] * (0.5 if a == b else 1.0)
                gram[slot, int(cell[b, i])] += own * low[b, i]
                gram[slot, int(cell[b, i]) + 1] += own * high[b, i]


@kernel
def cross_products(
    design: Design, weight: Array, target: Array, first: int, stop: int
) -> tuple[Array, Array]:
    """Half of B'WB (add its transpose) and B'(Wz) over some rows, bar the dense block."""
    position, by, by_row, start, output, columns, width = design
    curves, slots = len(position), start[-1] + 1
    gram, moment = np.zeros((slots, slots)), np.zeros(slots)
    flat = gram.reshape(slots * slots)
    cell = np.empty((curves, _CHUNK), np.uint64)
    low, high = np.empty((curves, _CHUNK)), np.empty((curves, _CHUNK))
    stride, one = np.uint64(slots), np.uint64(1)  # unsigned indices skip the wrap-around check
    live = np.empty(_CHUNK, np.int64)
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
            size = 0
            for i in range(count if by_row[a] >= 0 else 0):
                live[size] = i
                size += by[by_row[a], base + i] != 0
            if by_row[a] >= 0 and size < count // 8:
                strands = cell, low, high
                _add_few(design, weight, target, strands, a, base, live[:size], gram, moment)
                continue
            z = target[output[a], base:]
            for i in range(count):
                moment[cell[a, i]] += low[a, i] * z[i]
                moment[cell[a, i] + one] += high[a, i] * z[i]
            for k in range(len(target)):
                w = weight[output[a], k, base:]
                for j in range(len(columns)):
                    row, column = gram[k * width + j], columns[j, base:]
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
def add_strands(design: Design, values: Array, eta: Array, first: int, stop: int) -> None:
    """Add every strand to its linear predictor, over some rows."""
    position, by, by_row, start, output, _, _ = design
    for b in range(len(position)):
        own, row = values[start[b] :], eta[output[b]]
        for i in range(first, stop):
            cell = int(position[b, i])
            value = own[cell] + (position[b, i] - cell) * (own[cell + 1] - own[cell])
            row[i] += value * by[by_row[b], i] if by_row[b] >= 0 else value


@kernel
def add_quadratic_form(design: Design, matrix: Array, result: Array, first: int, stop: int) -> None:
    """Add b'Mb for each linear predictor's row b of the design, bar the dense block."""
    position, by, by_row, start, output, columns, width = design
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
                at = output[a] * width + j
                total += 2 * columns[j, i] * (low[a] * left[at] + high[a] * right[at])
            for b in range(a + 1):
                if output[b] == output[a]:
                    at = cell[b]
                    pair = low[a] * (low[b] * left[at] + high[b] * left[at + 1])
                    pair += high[a] * (low[b] * right[at] + high[b] * right[at + 1])
                    total += pair if a == b else 2 * pair
            result[output[a], i] += total


@kernel
def group_sums(
    design: Design, rows: Array, sizes: Array, groups: Array, sums: Array, first: int, stop: int
) -> None:
    """Add B'(rows x sizes) over each group to its row of `sums`, over some rows."""
    position, by, by_row, start, output, columns, width = design
    for i in range(first, stop):
        own = sums[groups[i]]
        for k in range(len(rows)):
            for j in range(len(columns)):
                own[k * width + j] += columns[j, i] * rows[k, i] * sizes[i]
        for b in range(len(position)):
            cell = int(position[b, i])
            value = rows[output[b], i] * sizes[i] * (by[by_row[b], i] if by_row[b] >= 0 else 1.0)
            high = (position[b, i] - cell) * value
            own[start[b] + cell] += value - high
            own[start[b] + cell + 1] += high


@kernel
def add_columns(coef: Array, columns: Array, eta: Array) -> None:
    """Add coef @ columns a column at a time, so that a row's rounding ignores its batch."""
    for k in range(len(eta)):
        for j in range(len(columns)):
            for i in range(eta.shape[1]):
                eta[k, i] += coef[k, j] * columns[j, i]
