"""A curve's special codes, drawn as points to the right of it."""

from typing import Any

import numpy as np

from shapegam.formula.special import Special, mark, written
from shapegam.results.plots.figures import FAINT
from shapegam.support.arrays import Array


def marks(special: Special) -> Array:
    """Where a subject is read for the codes that have a coefficient."""
    return np.array([mark(k) for k in special.seen])


def code_places(special: Special, x: Array, shift: float = 0.0) -> Array:
    """Where they are drawn beside a curve over x; `shift` is in the gaps between them."""
    gap = (np.ptp(x) or 1.0) * min(0.17, 0.7 / len(special.seen))
    return x.max() + gap * (np.arange(len(special.seen)) + 1 + shift)


def name_codes(axes: Any, special: Special, x: Array) -> None:
    """End the scale of x at a rule, and name the codes beyond it."""
    rule, end = code_places(special, x, -0.6)[0], code_places(special, x, 0.6)[-1]
    axes.set_xlim(left := x.min() - (rule - x.max()), end)
    ticks = [tick for tick in axes.get_xticks() if left <= tick <= x.max() + 1e-2 * np.ptp(x)]
    names = [written(special.codes[k]) for k in special.seen]
    axes.set_xticks([*ticks, *code_places(special, x)], [*(f"{t:z.10g}" for t in ticks), *names])
    for label in axes.get_xticklabels()[len(ticks) :]:
        label.set(rotation=90 * (len(names) > 1 or len(names[0]) > 4), fontstyle="italic")
    axes.axvline(rule, color=FAINT, lw=0.8)
