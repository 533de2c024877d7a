"""Passes over event times, which are in order within each stratum.

Arrays over the times carry one spare at the end, for the rows whose place is -1.
"""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel


@kernel
def sum_later(values: Array, opens: Array) -> None:
    """Add to each time's row (T + 1, m) those of the later times in its stratum."""
    for t in range(len(opens) - 1, 0, -1):
        if not opens[t]:
            for j in range(values.shape[1]):
                values[t - 1, j] += values[t, j]


@kernel
def sum_so_far(values: Array, opens: Array) -> Array:
    """Cumulative sums (T + 1,) within each stratum, with 0 in the spare place."""
    sums = np.zeros(len(opens) + 1)
    for t in range(len(opens)):
        sums[t] = values[t] + (0.0 if opens[t] else sums[t - 1])
    return sums


@kernel
def efron(shares: Array, counts: Array) -> Array:
    """Means (3, T) over a time's d events, which hold this share p of the risk.

    Before event k, the part f = k / d of each has gone. The means are of log(1 - fp), of
    a = f / (1 - fp) and of a^2.
    """
    means = np.zeros((3, len(shares)))
    for t in range(len(shares)):
        for k in range(1, int(counts[t])):
            left = 1 - k / counts[t] * shares[t]
            gone = k / counts[t] / left
            means[0, t] += np.log(left) / counts[t]
            means[1, t] += gone / counts[t]
            means[2, t] += gone * gone / counts[t]
    return means


@kernel
def _add(tree: Array, rank: int, weight: float) -> None:
    rank += 1
    while rank < len(tree):
        tree[rank] += weight
        rank += rank & -rank


@kernel
def _below(tree: Array, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total


@kernel
def pair_counts(rows: Array, steps: Array, ranks: Array, weights: Array) -> Array:
    """For each row, the weight (2, n) of concordant less discordant partners, and of all.

    Time runs backwards through `steps`: 0 puts a row at risk, 1 is its event, and 2 takes it away.
    One Fenwick tree over the ranks holds the rows at risk, and another the events so far.
    """
    size = ranks.max() + 1
    trees, counts = np.zeros((2, size + 1)), np.zeros((2, len(ranks)))
    totals = np.zeros(2)
    for k in range(len(rows)):
        i, event = rows[k], int(steps[k] == 1)
        others, sign = 1 - event, -1.0 if steps[k] == 0 else 1.0
        lower = _below(trees[others], ranks[i])
        higher = totals[others] - _below(trees[others], ranks[i] + 1)
        counts[0, i] += sign * (lower - higher if event else higher - lower)
        counts[1, i] += sign * totals[others]
        change = -weights[i] if steps[k] == 2 else weights[i]
        _add(trees[event], ranks[i], change)
        totals[event] += change
    return counts
