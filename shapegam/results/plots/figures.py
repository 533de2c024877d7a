"""The look that all figures share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

INK, ACCENT, FAINT = "#1f4e79", "#c0502e", "#8a8f98"
GROUP_COLOURS = INK, ACCENT, "#2e8b57", "#d19a00", "#7b4fa3", "#3aa6c9", "#c2569b", "#555555"
MOST_POINTS = 2_000


def text(label: object) -> str:
    """A user's text, safe from being read as mathematics."""
    return str(label).replace("$", r"\$")


def panels(
    count: int,
    columns: int | None = None,
    size: tuple[float, float] = (3.4, 2.8),
    wide: Sequence[int] = (),
) -> tuple[Figure, list[Any]]:
    """A figure with this many plain axes. Those listed as `wide` get a row each, at the bottom."""
    narrow = [k for k in range(count) if k not in wide]
    few = len(narrow)
    columns = columns or (few if few <= 3 else 2 if few == 4 else 3 if few <= 9 else 4) or 1
    above = -(-few // columns)
    heights = [1.0] * above + [1.25] * len(wide)
    inches = size[0] * max(columns, 3 * bool(wide)) + 0.4, size[1] * sum(heights) + 0.2
    figure = plt.figure(figsize=inches, layout="constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    places = {k: grid[at] for at, k in enumerate(narrow)}
    places |= {k: grid[row, :] for row, k in enumerate(wide, above)}
    axes = [figure.add_subplot(places[k]) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8.5)
    return figure, axes


def thinned(count: int) -> Any:
    """A seeded sample of the rows, small enough to draw."""
    if count <= MOST_POINTS:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MOST_POINTS, replace=False))


def dots(axes: Any, x: Any, y: Any, colour: str = FAINT) -> None:
    """Data points, which stay behind the lines."""
    size, alpha = (16, 0.7) if len(x) < 60 else (7, 0.45) if len(x) < 400 else (7, 0.25)
    axes.scatter(x, y, s=size, color=colour, alpha=alpha, linewidths=0, zorder=1)
