"""The centred curve with values in [-1, 1] that has the largest product with a residual.

The extreme convex curves in that range are the constant 1, and -1 plus a left hinge and a right
hinge that each reach 1 at their end; for rising curves, -1 plus a step. Running sums price them
all. The mean is held at zero by its multiplier, found by cutting planes, so the answer is a
mixture of two extreme curves.
"""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel


@kernel
def _products(mass: Array, values: Array, stepped: bool) -> Array:
    """Each knot's left hinge (row 0) and right hinge or step (row 1), of height 1, times `mass`."""
    count = len(values)
    products = np.zeros((2, count))
    step, hinge = 0.0, 0.0
    for v in range(1, count):
        step += mass[v - 1]
        hinge += step * (values[v] - values[v - 1])
        products[0, v] = hinge / (values[v] - values[0])
    step, hinge = 0.0, 0.0
    for v in range(count - 2, -1, -1):
        step += mass[v + 1]
        hinge += step * (values[v + 1] - values[v])
        products[1, v] = step if stepped else hinge / (values[-1] - values[v])
    return products


@kernel
def best_curve(
    pull: Array, share: Array, values: Array, left: bool, right: bool, stepped: bool
) -> tuple[float, Array]:
    """The largest product, and the mixture: rows of (weight, level, left knot, right knot).

    `share` is each value's part of the weight, or zeros for an uncentred curve. A step rises
    just after its knot.
    """
    last = len(values) - 1
    gains, means = _products(pull, values, stepped), _products(share, values, stepped)
    total, centred = 0.0, 0.0
    for v in range(last + 1):
        total, centred = total + pull[v], centred + share[v]
    parts, gain, mean = np.zeros((2, 4)), np.empty(2), np.empty(2)
    for k in range(2):  # part 0 has a positive mean, part 1 a negative one
        parts[k, 1], parts[k, 3] = 1 - 2 * k, last
        gain[k], mean[k] = parts[k, 1] * total, parts[k, 1]
    best = 0.0
    for _ in range(100):
        price = (gain[0] - gain[1]) / (mean[0] - mean[1]) if centred > 0 else 0.0
        best = gain[0] - price * mean[0]
        top, first, second, left_top, left_at = 0.0, 0, last, 0.0, 0
        for v in range(last + 1):
            if left and gains[0, v] - price * means[0, v] > left_top:
                left_top, left_at = gains[0, v] - price * means[0, v], v
            both = left_top + (gains[1, v] - price * means[1, v] if right else 0.0)
            if both > top:
                top, first, second = both, left_at, v if right else last
        new_gain = 2 * (gains[0, first] + gains[1, second]) - total
        new_mean = 2 * (means[0, first] + means[1, second]) - 1
        if new_gain - price * new_mean <= best + 1e-13 * abs(best):
            break
        k = 0 if new_mean > 0 or centred == 0 else 1
        gain[k], mean[k] = new_gain, new_mean
        parts[k, 1], parts[k, 2], parts[k, 3] = -1.0, first, second
    parts[0, 0] = mean[1] / (mean[1] - mean[0]) if centred > 0 else 1.0
    parts[1, 0] = 1 - parts[0, 0]
    return best, parts
