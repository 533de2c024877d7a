"""The look that all figures share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

INK, ACCENT, FAINT = "#1f4e79", "#c0502e", "#8a8f98"
MOST_POINTS = 2_000


def text(label: object) -> str:
    """A user's text, safe from being read as mathematics."""
    return str(label).replace("$", r"\$")


def panels(
    count: int, columns: int | None = None, size: tuple[float, float] = (3.4, 2.8)
) -> tuple[Figure, list[Any]]:
    """A figure with this many plain axes."""
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4)
    rows = -(-count // columns)
    inches = size[0] * columns + 0.4, size[1] * rows + 0.2
    figure = plt.figure(figsize=inches, layout="constrained")
    axes = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8.5)
    return figure, axes


def thinned(count: int) -> Any:
    """A seeded sample of the rows, small enough to draw."""
    if count <= MOST_POINTS:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MOST_POINTS, replace=False))


def dots(axes: Any, x: Any, y: Any) -> None:
    """Data points, which stay behind the lines."""
    alpha = 0.45 if len(x) < 400 else 0.25
    axes.scatter(x, y, s=7, color=FAINT, alpha=alpha, linewidths=0, zorder=1)
