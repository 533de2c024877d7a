"""What each label costs. The objective is a pattern's value plus its labels' costs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from shapegam.selection.fitter import Fitter, Pattern
from shapegam.shapes import EITHER, SHAPES

Menus = tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Criterion:
    """With `alpha`, each non-zero open term costs that; without, the calibrated costs apply."""

    fitter: Fitter
    menus: Menus
    alpha: float | None
    dispersion: float

    @cached_property
    def multiplicity(self) -> float:
        """2 log p, for p open terms."""
        return 2 * np.log(max(sum(len(v.menu) > 1 for v in self.fitter.variables), 1))

    def default_cost(self, j: int, label: str) -> float:
        """The calibrated cost, in units of deviance / dispersion; see docs/methods.md."""
        fitter, shape = self.fitter, SHAPES[label]
        log_n, knots = np.log(fitter.problem.n), len(fitter.knots[j])
        if label == "zero":
            return 0.0
        line = log_n / 2 + self.multiplicity + 3
        if fitter.variables[j].columns:  # as rare under noise as a line, on more degrees of freedom
            return float(chdtri(knots - 1, np.exp(-line / 2) / np.sqrt(np.pi * line / 2)))
        if label == "lin":
            return line
        bent = line + (log_n / 2 + 5 if fitter.exact[j] else log_n + 0.4)
        if label == "s":
            return bent + float(chdtri(max(knots - 3, 1), 0.004))
        if shape.monotone_only:
            return bent + (2 * log_n - 2 if fitter.exact[j] else knots / 2)
        return bent if shape.slope == EITHER else bent - 2

    @cached_property
    def costs(self) -> list[dict[str, float]]:
        """Each variable's cost of each label, in half deviances. Ties go to the smaller cone."""
        problem = self.fitter.problem
        tie = 1e-11 * problem.null_deviance + 1e-300
        shared: dict[object, dict[str, float]] = {}
        result = []
        for j, variable in enumerate(self.fitter.variables):
            key = (
                variable.menu,
                self.fitter.exact[j],
                len(self.fitter.knots[j]),
                bool(variable.columns),
            )
            if key not in shared:
                shared[key] = {
                    label: self._cost(j, label) + tie * (SHAPES[label].size - 1)
                    if len(variable.menu) > 1
                    else 0.0
                    for label in {*variable.menu, "s"}
                }
            result.append(shared[key])
        return result

    def _cost(self, j: int, label: str) -> float:
        if self.alpha is None:
            return self.dispersion * self.default_cost(j, label) / 2
        return self.alpha * self.fitter.problem.total_weight * (label != "zero")

    def cost(self, pattern: Pattern) -> float:
        """The sum of the labels' costs."""
        return sum(costs[label] for costs, label in zip(self.costs, pattern, strict=True))

    def total(self, pattern: Pattern) -> float:
        """The objective, times the sum of the weights."""
        return self.fitter.value(pattern) + self.cost(pattern)

    def within(self, pattern: Pattern | None = None) -> Pattern:
        """The pattern, with the smallest cone on the menu wherever its label is not on it."""
        labels = pattern or [""] * len(self.menus)
        return tuple(
            label if label in menu else menu[0]
            for label, menu in zip(labels, self.menus, strict=True)
        )

    def with_menu(self, j: int, menu: tuple[str, ...]) -> "Criterion":
        """The criterion with one variable's menu replaced."""
        return replace(self, menus=(*self.menus[:j], menu, *self.menus[j + 1 :]))

    def inside(self, pattern: Pattern) -> "Criterion":
        """The criterion whose menus keep only the cones inside the pattern's."""
        menus = tuple(
            tuple(label for label in menu if self.fitter.contains(j, pattern[j], label))
            for j, menu in enumerate(self.menus)
        )
        return replace(self, menus=menus)
