"""The objective of a pattern: its value plus its shapes' costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapegam.constants import ENTRY_RATE, FREE_RATE
from shapegam.noise.term_noise import TermNoise
from shapegam.selection.fitter import Fitter, Pattern
from shapegam.terms.base import Term
from shapegam.terms.costs import bend_rate
from shapegam.terms.shapes import SHAPES

Menus = tuple[tuple[str, ...], ...]


def open_count(terms: Sequence[Term]) -> int:
    """The number of terms whose shape is to be chosen."""
    return max(sum(term.searches for term in terms if len(term.menu) > 1), 1)


def entry_level(terms: Sequence[Term]) -> float:
    """The level at which to allow for an estimated dispersion: one term's share of twice the rate.

    On very few df the allowance grows so fast that the rate itself would erase plain effects.
    """
    return 2 * ENTRY_RATE / open_count(terms)


@dataclass(frozen=True, eq=False)
class Criterion:
    """With `alpha`, each non-zero open term costs that; without, the costs of costs.py apply.

    `noise` is each term's, and `gains` what its free curve explains of half the deviance.
    """

    fitter: Fitter
    menus: Menus
    alpha: float | None
    noise: Sequence[TermNoise]
    gains: Sequence[float] = ()

    @cached_property
    def entry_level(self) -> float:
        """`entry_level` of the terms."""
        return entry_level(self.fitter.terms)

    @cached_property
    def default_costs(self) -> list[dict[str, float]]:
        """Each term's cost of each shape on its whole menu and of `s`, in half deviances."""
        fitter, count = self.fitter, open_count(self.fitter.terms)
        nobs, result = fitter.problem.nobs, []
        shared: dict[object, dict[str, float]] = {}
        for j, (term, noise) in enumerate(zip(fitter.terms, self.noise, strict=True)):
            knots = len(fitter.knots[j])
            if (key := (term.costs(knots, count, nobs), noise)) not in shared:
                rates = bend_rate(nobs), FREE_RATE
                scales = noise.entry(self.entry_level), *map(noise.bend.at, rates)
                shared[key] = {shape: float(np.dot(parts, scales)) / 2 for shape, parts in key[0]}
            # A kink between knots lets a free curve win up to this share of the term's gain.
            slack = self.gains[j] / max(knots - 1, 1) ** 3 if self.gains else 0.0
            result.append(shared[key] | {"s": shared[key]["s"] + slack})
        return result

    @cached_property
    def costs(self) -> list[dict[str, float]]:
        """Each term's cost of each shape, in half deviances. Ties go to the smaller cone."""
        tie = 1e-11 * self.fitter.problem.null_deviance + 1e-300
        ties = {name: tie * (shape.size - 1) for name, shape in SHAPES.items()}
        return [
            {s: self._cost(j, s) + ties[s] if len(term.menu) > 1 else 0.0 for s in term.menu}
            for j, term in enumerate(self.fitter.terms)
        ]

    def _cost(self, j: int, shape: str) -> float:
        default = self.default_costs[j]
        if self.alpha is None:
            return default[shape]
        cost = self.alpha * self.fitter.problem.total_weight if shape != "zero" else 0.0
        if shape == "s" and self.fitter.terms[j].may_escape:  # else it would always win
            cost += default["s"] - default["cvx"]
        return cost

    def cost(self, pattern: Pattern) -> float:
        """The sum of the shapes' costs."""
        return sum(costs[shape] for costs, shape in zip(self.costs, pattern, strict=True))

    def total(self, pattern: Pattern) -> float:
        """The objective, times the sum of the weights."""
        return self.fitter.value(pattern) + self.cost(pattern)

    def within(self, pattern: Pattern | None = None) -> Pattern:
        """The pattern, with the smallest cone on the menu wherever its shape is not on it."""
        shapes = pattern or [""] * len(self.menus)
        return tuple(s if s in m else m[0] for s, m in zip(shapes, self.menus, strict=True))

    def inside(self, pattern: Pattern) -> "Criterion":
        """The criterion whose menus keep only the cones inside the pattern's."""
        each = zip(self.fitter.terms, pattern, self.menus, strict=True)
        menus = tuple(tuple(s for s in menu if t.holds(outer, s)) for t, outer, menu in each)
        return replace(self, menus=menus)
