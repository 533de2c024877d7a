"""The caterpillar plot of a random effect: its levels in order of size, with their intervals."""

from typing import Any

import numpy as np
from scipy import special

from shapegam.formula.random_terms import level_names
from shapegam.results.intervals import coefficient_errors
from shapegam.results.plots.figures import FAINT, INK, text
from shapegam.results.plots.heights import Heights
from shapegam.results.random_effects import level_spans
from shapegam.results.source import critical_value

_MOST_NAMED, _MOST_BARS = 30, 100  # more would merge into a block
_LONGEST_NAME = 16


def caterpillar(heights: Heights, b: int, k: int, axes: Any) -> None:
    """Draw block b of output k. Many levels get a line against normal quantiles, and some bars."""
    model, style, span = heights.model, heights.style, level_spans(heights.model)[b]
    order = np.argsort(model.beta[k, span], kind="stable")
    values, count = model.beta[k, span][order], len(order)
    x = (
        np.arange(count)
        if count <= _MOST_NAMED
        else special.ndtri((np.arange(count) + 0.5) / count)
    )
    some = np.arange(count)
    if count > _MOST_BARS:  # evenly along the axis, where ranks would crowd the middle
        some = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], _MOST_BARS * 2 // 3)))
    if heights.sources is not None:
        posterior = heights.sources.posterior
        level = style.level ** (1 / count if style.band == "simultaneous" else 1)
        errors = coefficient_errors(model, posterior).reshape(model.beta.shape)[k, span]
        margin = critical_value(level, posterior.df) * errors[order[some]]
        axes.vlines(x[some], values[some] - margin, values[some] + margin, color=FAINT, lw=0.9)
    if count <= _MOST_NAMED:
        axes.plot(x, values, "o", color=INK, ms=4, zorder=3)
        names = level_names(model.spec.blocks[b], model.spec.features)
        shown = [text(str(names[at])[:_LONGEST_NAME]) for at in order]
        crowded = sum(len(name) + 1 for name in shown) > 30
        look = {"rotation": 90, "fontsize": 7} if crowded else {}
        axes.set_xticks(x, shown, **look)
    else:
        axes.plot(x, values, color=INK, lw=1.0, zorder=3)
        axes.plot(x[some], values[some], "o", color=INK, ms=2, zorder=3)
        axes.set_xlabel(f"normal quantile, of {count:,} levels")
