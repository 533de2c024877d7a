"""A function of two variables as filled contours."""

from collections.abc import Sequence
from typing import Any

import matplotlib.ticker
import numpy as np
from scipy.spatial import KDTree

from shapegam.constants import NEAR_ROWS
from shapegam.support.arrays import Array

SIDE = 80  # points along each side
_BLANK = "0.88"


def contours(axes: Any, sides: Sequence[Array], heights: Array, near: Array, signed: bool) -> Any:
    """Draw the heights where rows are `near`, and return the colour bar.

    A `signed` effect is red above zero and blue below. The outer hundredths share the last colours,
    so that one wild corner does not wash out the rest.
    """
    low, high = np.quantile(heights[near], [0.01, 0.99])
    ends = (low, high) if high - low > 1e-9 * abs(high) else (low - 1, high + 1)
    levels = matplotlib.ticker.MaxNLocator(12).tick_values(*ends)
    reach = np.abs(levels).max()
    look = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {"cmap": "viridis"}
    shown = np.ma.masked_array(heights, ~near).reshape(SIDE, SIDE)
    axes.set_facecolor(_BLANK)
    filled = axes.contourf(*sides, shown, levels, extend="both", **look)
    return axes.figure.colorbar(filled, ax=axes)


def near_rows(grid: Array, rows: Array) -> Array:
    """Whether some row lies near each point of the grid, in the two arguments that are drawn."""
    grid, rows = grid[:, :2], rows[:, :2]
    sides = np.where(np.ptp(grid, axis=0) > 0, np.ptp(grid, axis=0), 1.0)
    return np.asarray(KDTree(rows / sides).query(grid / sides)[0] <= NEAR_ROWS)
