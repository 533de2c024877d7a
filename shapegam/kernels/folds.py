"""Soft maxima of planes, in many places."""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel


@kernel
def soft_maxima(points: Array, planes: Array, starts: Array) -> Array:
    """(n, folds): the log sum exp of each fold's planes, which are rows of gradient and height."""
    count, width = points.shape
    result, heights = np.empty((count, len(starts) - 1)), np.empty(len(planes))
    for i in range(count):
        for k in range(len(starts) - 1):
            top, rest = starts[k], 0.0
            for p in range(starts[k], starts[k + 1]):
                heights[p] = planes[p, width]
                for c in range(width):
                    heights[p] += planes[p, c] * points[i, c]
                if heights[p] > heights[top]:
                    top = p
            for p in range(starts[k], starts[k + 1]):
                if p != top:
                    rest += np.exp(heights[p] - heights[top])
            result[i, k] = heights[top] + np.log1p(rest)
    return result
