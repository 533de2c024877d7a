"""The objective of a pattern: its value plus its labels' costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shapegam.estimation.term_noise import TermNoise
from shapegam.problem import Variable
from shapegam.selection.costs import ENTRY_RATE, FREE_RATE, bend_rate, factor_costs, label_costs
from shapegam.selection.fitter import Fitter, Pattern
from shapegam.shapes import SHAPES

Menus = tuple[tuple[str, ...], ...]


def open_count(variables: Sequence[Variable]) -> int:
    """The number of terms whose label is to be chosen."""
    return max(sum(len(variable.menu) > 1 for variable in variables), 1)


def entry_level(variables: Sequence[Variable]) -> float:
    """The level at which to allow for an estimated dispersion: one term's share of twice the rate.

    On very few df the allowance grows so fast that the rate itself would erase plain effects.
    """
    return 2 * ENTRY_RATE / open_count(variables)


@dataclass(frozen=True, eq=False)
class Criterion:
    """With `alpha`, each non-zero open term costs that; without, the costs of costs.py apply.

    `noise` is each variable's, and `gains` what its free curve explains of half the deviance.
    """

    fitter: Fitter
    menus: Menus
    alpha: float | None
    noise: Sequence[TermNoise]
    gains: Sequence[float] = ()

    @cached_property
    def entry_level(self) -> float:
        """`entry_level` of the variables."""
        return entry_level(self.fitter.variables)

    @cached_property
    def default_costs(self) -> list[dict[str, float]]:
        """Each variable's cost of each label on its whole menu and of `s`, in half deviances."""
        fitter, count = self.fitter, open_count(self.fitter.variables)
        nobs = fitter.problem.nobs
        shared: dict[object, dict[str, float]] = {}
        result = []
        for j, (variable, noise) in enumerate(zip(fitter.variables, self.noise, strict=True)):
            knots = len(fitter.knots[j])
            exact = len(variable.axis.values) if fitter.exact[j] else knots
            key = (variable.menu, knots, exact, bool(variable.columns), noise)
            if key not in shared:
                parts = (
                    factor_costs(knots, count)
                    if variable.columns
                    else label_costs(variable.menu, knots, exact, count, nobs)
                )
                scales = (
                    noise.entry(self.entry_level),
                    *map(noise.bend.at, (bend_rate(nobs), FREE_RATE)),
                )
                shared[key] = {label: float(part @ scales) / 2 for label, part in parts.items()}
            # A kink between knots lets a free curve win up to this share of the term's gain.
            slack = self.gains[j] / max(knots - 1, 1) ** 3 if self.gains else 0.0
            result.append(shared[key] | {"s": shared[key]["s"] + slack})
        return result

    @cached_property
    def costs(self) -> list[dict[str, float]]:
        """Each variable's cost of each label, in half deviances. Ties go to the smaller cone."""
        tie = 1e-11 * self.fitter.problem.null_deviance + 1e-300
        ties = {label: tie * (shape.size - 1) for label, shape in SHAPES.items()}
        return [
            {label: self._cost(j, label) + ties[label] for label in variable.menu}
            if len(variable.menu) > 1
            else {variable.menu[0]: 0.0}
            for j, variable in enumerate(self.fitter.variables)
        ]

    def _cost(self, j: int, label: str) -> float:
        default = self.default_costs[j]
        if self.alpha is None:
            return default[label]
        cost = self.alpha * self.fitter.problem.total_weight * (label != "zero")
        if label == "s" and self.fitter.variables[j].may_escape:  # else it would always win
            cost += default["s"] - default["cvx"]
        return cost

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

    def inside(self, pattern: Pattern) -> "Criterion":
        """The criterion whose menus keep only the cones inside the pattern's."""
        menus = tuple(
            tuple(label for label in menu if self.fitter.contains(j, pattern[j], label))
            for j, menu in enumerate(self.menus)
        )
        return replace(self, menus=menus)
