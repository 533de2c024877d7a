"""The sum of a series whose terms rise to one peak and then fall ever faster."""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel, visit_python


@kernel
def log_series(slopes: Array, costs: Array, peaks: Array) -> Array:
    """For each slope, log sum_j exp((j + 1) slope - costs[j]), given a j near the largest term.

    The costs must be convex. Each term then follows from its neighbour by two products.
    """
    sums, last = np.empty(len(slopes)), len(costs) - 1
    decay = np.zeros(len(costs))
    for j in range(1, last):
        decay[j] = np.exp(2 * costs[j] - costs[j - 1] - costs[j + 1])
    for i, slope in enumerate(slopes):
        if (i + 1) % 50_000 == 0:
            visit_python()
        peak, total = peaks[i], 1.0
        while peak < last and costs[peak + 1] - costs[peak] < slope:
            peak += 1
        while peak > 0 and costs[peak] - costs[peak - 1] > slope:
            peak -= 1
        for move in (-1, 1):
            j = peak + move
            if 0 <= j <= last:
                term = ratio = np.exp(move * slope + costs[peak] - costs[j])
                while term > 1e-17:  # the decay is zero at either end
                    total, ratio, j = total + term, ratio * decay[j], j + move
                    term *= ratio
        sums[i] = (peak + 1) * slope - costs[peak] + np.log(total)
    return sums
