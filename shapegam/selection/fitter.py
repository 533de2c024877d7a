"""Fits of whole patterns, remembered, for every method of choosing one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.inference import Information
from shapegam.estimation.irls import Working
from shapegam.estimation.knots import coarse_knots
from shapegam.estimation.layout import Layout
from shapegam.estimation.native import Solver
from shapegam.estimation.noise import Noise
from shapegam.problem import Problem
from shapegam.program import Component, Program, Solution, contribution
from shapegam.selection.quadratic import Quadratic
from shapegam.shapes import SHAPES

Pattern = tuple[str, ...]

RIDGE = 1e-4  # times the mean Fisher weight of the null model, on each curve's sum of squares
_POOLED = 64  # variables up to which one set of cross-products holds them all


def changed(pattern: Pattern, *moves: tuple[int, str]) -> Pattern:
    """The pattern with some labels replaced."""
    labels = list(pattern)
    for j, label in moves:
        labels[j] = label
    return tuple(labels)


def correlations(problem: Problem) -> Array:
    """Absolute correlations between the variables' arguments, with a zero diagonal."""
    stride = 1 + problem.n // 20_000
    x = np.array([v.axis.times(v.axis.x)[::stride] for v in problem.variables])
    copies = problem.copies[::stride]
    x = (x - np.average(x, axis=1, weights=copies, keepdims=True)) * np.sqrt(copies)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300)
    x = x.astype(np.float32)
    correlation = np.abs(x @ x.T)
    np.fill_diagonal(correlation, 0)
    return correlation


class Fitter:
    """The value of a pattern is its least deviance / 2, plus the ridge outside the gaussian.

    A smooth variable lives on coarse knots; any other is fitted exactly, unless `coarse`.
    """

    def __init__(self, problem: Problem, coarse: bool = False) -> None:
        self.problem, self.variables = problem, problem.variables
        self.exact = [not (coarse or v.smooth or v.columns) for v in self.variables]
        self.knots = [coarse_knots(v, problem.nobs) for v in self.variables]
        self.null = Working.at(problem)
        fisher = self.null.mean_weight * problem.n / problem.total_weight
        self.ridge = 0.0 if problem.family.quadratic else RIDGE * fisher
        self.values: dict[Pattern, float] = {}
        self.all_converged = True
        self._solutions: dict[Pattern, Solution] = {}
        self._generators: dict[tuple[int, str], Array | None] = {}
        self._latest: Solution | None = None
        self._solver: Solver | None = None
        self._scans: dict[Pattern, list[dict[str, float]]] = {}
        self._singles: dict[int, Quadratic] = {}

    def coarse_component(self, j: int, label: str) -> Component:
        """Variable j with this label, on its coarse knots."""
        variable = self.variables[j]
        shape = SHAPES["s" if variable.columns and label != "zero" else label]
        return Component(variable, shape, self.knots[j], ridge=self.ridge)

    def component(self, j: int, label: str) -> Component:
        """Variable j with this label, as the objective has it."""
        component = self.coarse_component(j, label)
        if label == "lin" and not self.variables[j].columns:
            return replace(component, knots=np.unique(self.knots[j][[0, -1]]))
        return replace(component, knots=None) if self.exact[j] and label != "s" else component

    def contains(self, j: int, outer: str, inner: str) -> bool:
        """Whether every fit of variable j with the inner label is open to the outer one."""
        if self.exact[j] and outer == "s":  # a fixed basis holds no exact cone
            return inner in ("s", "lin", "zero")
        return SHAPES[outer].contains(SHAPES[inner])

    @cached_property
    def _pooled(self) -> Quadratic | None:
        if not self.problem.family.quadratic or any(self.exact) or len(self.variables) > _POOLED:
            return None
        return self.quadratic(range(len(self.variables)), self.null)

    @property
    def instant(self) -> bool:
        """Whether a value costs no pass over the rows."""
        return self._pooled is not None

    def quadratic(self, pool: Iterable[int], working: Working) -> Quadratic:
        """The quadratic model of the deviance over these variables' coarse knots."""
        return self._unloaded(self.problem, sorted(pool)).load(
            working.weight, working.target, self.ridge
        )

    def _unloaded(self, problem: Problem, pool: Sequence[int]) -> Quadratic:
        layout = Layout.on_knots(
            problem, [self.variables[j] for j in pool], [self.knots[j] for j in pool]
        )
        return Quadratic(layout, {j: b for b, j in enumerate(pool)}, self.coarse_component)

    def value(self, pattern: Pattern) -> float:
        """The pattern's value, before the costs of its labels."""
        if pattern not in self.values:
            if self._pooled is None:
                self.solution(pattern)
            else:
                gain, solved = self._pooled.minimum(dict(enumerate(pattern)))
                self.values[pattern] = max(self.problem.null_deviance / 2 + gain, 0.0)
                self.all_converged &= solved
        return self.values[pattern]

    def solution(self, pattern: Pattern) -> Solution:
        """The fit on the rows. Its curves are those of the labels other than zero."""
        solution = self._solutions.pop(pattern, None)
        if solution is None:
            keys = [key for key in enumerate(pattern) if key[1] != "zero"]
            program = Program(self.problem, tuple(self.component(*key) for key in keys))
            solver = Solver(program, [self._generators.get(key) for key in keys])
            working = self.null
            if self._latest is not None and not self.problem.family.quadratic:
                working = Working.at(self.problem, self._latest.eta)
            self._latest = solution = solver.iterate(working)
            self._solver = solver
            self._generators.update(zip(keys, solution.generators, strict=True))
            self.values.setdefault(pattern, solution.objective)
            self.all_converged &= solution.converged
        self._solutions[pattern] = solution
        if len(self._solutions) > 3:  # each holds a row vector
            del self._solutions[next(iter(self._solutions))]
        return solution

    def noise(self, pattern: Pattern) -> Noise:
        """The noise around a pattern's fit."""
        self._solutions.pop(pattern, None)  # so that the latest solver is this pattern's
        solution = self.solution(pattern)
        assert self._solver is not None
        return Information(self._solver.program, solution, self._solver).noise

    def scan(self, pattern: Pattern) -> list[dict[str, float]]:
        """For each variable and label (and `s`), the value with only that curve refitted.

        Values are on coarse knots and relative to the variable's present label.
        """
        if pattern in self._scans:
            return self._scans[pattern]
        if self.instant and len(pattern) <= 12:
            rest = self.value(pattern)
            scans = [
                {label: self.value(changed(pattern, (j, label))) - rest for label in {*v.menu, "s"}}
                for j, v in enumerate(self.variables)
            ]
            return self._scans.setdefault(pattern, scans)
        solution = self.solution(pattern)
        weight, score = self.problem.working(solution.eta)
        curves, scans = iter(solution.curves), []
        for j, variable in enumerate(self.variables):
            target = score
            if pattern[j] != "zero":
                target = score + weight[:, variable.output] * contribution(variable, next(curves))
            if j not in self._singles:
                self._singles[j] = self._unloaded(self._level_only, [j])
            single = self._singles[j].load(weight, target, self.ridge)
            values = {
                label: single.minimum({j: label})[0] for label in {*variable.menu, "s", pattern[j]}
            }
            scans.append({label: value - values[pattern[j]] for label, value in values.items()})
        return self._scans.setdefault(pattern, scans)

    @cached_property
    def _level_only(self) -> Problem:
        return replace(self.problem, columns=self.problem.columns[:1])

    @cached_property
    def correlation(self) -> Array:
        """`correlations` of the problem."""
        return correlations(self.problem)

    def free_gains(self, pattern: Pattern) -> list[float]:
        """What each variable's free curve adds to the rest of a pattern."""
        if self.instant and set(pattern) <= {"s", "zero"}:  # no search will reuse this scan
            free = [changed(pattern, (j, "s")) for j in range(len(pattern))]
            return [self.value(changed(p, (j, "zero"))) - self.value(p) for j, p in enumerate(free)]
        return [max(scan.values()) - scan["s"] for scan in self.scan(pattern)]
