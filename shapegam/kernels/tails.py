"""Sums of draws, and their order statistics, without sorting."""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel

_FEW = 16  # values that are quicker to sort than to narrow down
_MAX_CUTS = 30


@kernel
def combine(
    starts: Array, slots: Array, sizes: Array, offset: Array, draws: Array, sums: Array
) -> None:
    """Write offset + design @ draws, for a design in compressed rows."""
    for i in range(len(sums)):
        row, stop = sums[i], starts[i + 1]
        for n in range(len(row)):
            row[n] = offset[i]
        for k in range(starts[i], stop - 1, 2):  # a curve has two slots in each row
            first, second, a, b = draws[slots[k]], draws[slots[k + 1]], sizes[k], sizes[k + 1]
            for n in range(len(row)):
                row[n] += a * first[n] + b * second[n]
        if (stop - starts[i]) % 2:
            first, a = draws[slots[stop - 1]], sizes[stop - 1]
            for n in range(len(row)):
                row[n] += a * first[n]


@kernel
def _least(row: Array, sign: float, rank: int, cut: float, step: float, few: Array) -> float:
    """The rank-th least of sign x row, or NaN if no cuts near the given one set it apart.

    Counting the values below a cut needs no branches, and so is far faster than moving them.
    """
    low, high, below, within = -np.inf, np.inf, 0, len(row)
    for _ in range(_MAX_CUTS):
        count = 0
        for n in range(len(row)):
            count += sign * row[n] < cut
        if count < rank:
            low, below = cut, count
        else:
            high, within = cut, count
        if within - below <= _FEW:
            break
        # Aim a little past the rank, so that the next cut closes the other side.
        aim = rank + (_FEW / 4 if count < rank else -_FEW / 4)
        cut, step = cut + step * np.log(max(aim, 0.5) / (count + 0.5)), 1.5 * step
        cut = cut if low < cut < high else (low + high) / 2
    else:
        return np.nan
    size = 0
    for first in range(0, len(row), 32):
        part, count = row[first : first + 32], 0
        for n in range(len(part)):
            count += (low <= sign * part[n]) & (sign * part[n] < high)
        for n in range(len(part) if count else 0):
            few[size] = sign * part[n]
            size += (low <= few[size]) & (few[size] < high)
    for i in range(size):
        count = below
        for k in range(size):
            count += (few[k] < few[i]) | ((few[k] == few[i]) & (k <= i))
        if count == rank:
            return few[i]
    return np.nan


@kernel
def _both_ends(values: Array, rank: int, ends: Array) -> None:
    few, reach = np.empty(_FEW + 1), np.sqrt(2 * np.log(0.2 * values.shape[1] / rank + 1))
    for i in range(len(values)):
        row, total, squares = values[i], 0.0, 0.0
        for n in range(len(row)):
            total, squares = total + (row[n] - row[0]), squares + (row[n] - row[0]) ** 2
        mean = total / len(row)
        spread = np.sqrt(squares / len(row) - mean**2)
        for side, sign in enumerate((1.0, -1.0)):
            cut = sign * (row[0] + mean) - reach * spread
            ends[i, side] = sign * _least(row, sign, rank, cut, spread / (1 + reach), few)


def order_statistics(values: Array, rank: int) -> Array:
    """The rank-th least and the rank-th greatest along the last axis, as a new last axis."""
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
    ends = np.empty((len(rows), 2))
    _both_ends(rows, rank, ends)
    tied = np.isnan(ends).any(axis=1)  # or not finite
    ends[tied] = np.sort(rows[tied])[:, [rank - 1, -rank]]
    return ends.reshape(*values.shape[:-1], 2)
