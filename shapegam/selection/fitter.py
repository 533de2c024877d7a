"""Fits of whole patterns, remembered, for every method of choosing one."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from shapegam.constants import SELECTION_RIDGE
from shapegam.design.problem import Problem
from shapegam.noise.information import Information
from shapegam.noise.variance import Noise
from shapegam.selection.quadratic import Quadratic
from shapegam.solvers.irls import Working
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis
from shapegam.terms.penalties import Ridge

Pattern = tuple[str, ...]

_POOLED = 64  # terms up to which one set of cross-products holds them all


def changed(pattern: Pattern, *moves: tuple[int, str]) -> Pattern:
    """The pattern with some shapes replaced."""
    shapes = list(pattern)
    for j, shape in moves:
        shapes[j] = shape
    return tuple(shapes)


def correlations(problem: Problem) -> Array:
    """Absolute correlations between the terms' arguments, with a zero diagonal."""
    stride = 1 + problem.n // 20_000
    x = np.array([t.axis.times(t.axis.x)[::stride] for t in problem.terms])
    copies = problem.copies[::stride]
    x = (x - np.average(x, axis=1, weights=copies, keepdims=True)) * np.sqrt(copies)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300)
    x = x.astype(np.float32)
    correlation = np.abs(x @ x.T)
    np.fill_diagonal(correlation, 0)
    return correlation


class Fitter:
    """The value of a pattern is its least deviance / 2, plus the ridge outside the gaussian.

    Each term has its compared basis, or its coarse one if `coarse`.
    """

    def __init__(self, problem: Problem, coarse: bool = False) -> None:
        self.problem, self.null = problem, Working.at(problem)
        self.terms = [seen for term in problem.terms if (seen := term.candidate(coarse))]
        self.coarse = all(term.candidate(True) is term for term in self.terms)
        self.knots = [term.coarse_knots(problem.nobs) for term in self.terms]
        fisher = self.null.mean_weight * problem.n / problem.total_weight
        self.ridge = Ridge(0.0 if problem.loss.quadratic else SELECTION_RIDGE * fisher)
        self._bases: dict[tuple[int, str], Basis] = {}
        self.values: dict[Pattern, float] = {}
        self.forecasts: dict[tuple[Pattern, Pattern], float] = {}  # of values, around a pattern
        self.all_converged = True
        self._solutions: dict[Pattern, Solution] = {}
        self._tables: dict[tuple[int, str], Array | None] = {}
        self._latest: Solution | None = None
        self._solver: Solver | None = None
        self._scans: dict[Pattern, list[dict[str, float]]] = {}
        self._singles: dict[int, Quadratic] = {}

    def _coarse_basis(self, j: int, shape: str) -> Basis:
        return self.terms[j].coarse_basis(shape, self.knots[j])

    def basis(self, j: int, shape: str) -> Basis:
        """Term j with this shape, as the objective has it."""
        if (j, shape) not in self._bases:
            basis = self.terms[j].compared_basis(shape, self.knots[j])
            self._bases[j, shape] = basis.penalised(self.ridge)
        return self._bases[j, shape]

    @cached_property
    def _pooled(self) -> Quadratic | None:
        problem = self.problem
        if (
            not (problem.loss.quadratic or problem.rest)
            or not self.coarse
            or len(self.terms) > _POOLED
        ):
            return None
        return self.quadratic(range(len(self.terms)), self.null)

    @property
    def instant(self) -> bool:
        """Whether a value costs no pass over the rows."""
        return self._pooled is not None

    def quadratic(self, pool: Iterable[int], working: Working) -> Quadratic:
        """The quadratic model of the deviance over these terms' coarse knots."""
        model = Quadratic(self.problem, sorted(pool), self._coarse_basis)
        return model.load(working, self.ridge.weight)

    def value(self, pattern: Pattern) -> float:
        """The pattern's value, before the costs of its shapes."""
        if pattern not in self.values:
            if self._pooled is None:
                self.solution(pattern)
            else:
                gain, solved = self._pooled.minimum(dict(enumerate(pattern)))
                self.values[pattern] = max(self.problem.null_deviance / 2 + gain, 0.0)
                self.all_converged &= solved
        return self.values[pattern]

    def solution(self, pattern: Pattern) -> Solution:
        """The fit on the rows. Its curves are those of the shapes other than zero."""
        solution = self._solutions.pop(pattern, None)
        if solution is None:
            keys = [key for key in enumerate(pattern) if key[1] != "zero"]
            program = Program(self.problem, tuple(self.basis(*key) for key in keys))
            solver = Solver(program, [self._tables.get(key) for key in keys])
            working = self.null
            if self._latest is not None and not self.problem.loss.quadratic:
                working = Working.at(self.problem, self._latest.eta)
            self._latest = solution = solver.iterate(working)
            self._solver = solver
            self._tables.update(zip(keys, solution.tables, strict=True))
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
        """For each term and shape (and `s`), the value with only that curve refitted.

        Values are on coarse knots and relative to the term's present shape.
        """
        if pattern in self._scans:
            return self._scans[pattern]
        if self.instant and len(pattern) <= 12:
            rest = self.value(pattern)
            each = enumerate({*term.menu, "s"} for term in self.terms)
            scans = [{s: self.value(changed(pattern, (j, s))) - rest for s in m} for j, m in each]
            return self._scans.setdefault(pattern, scans)
        solution = self.solution(pattern)
        working = Working.at(self.problem, solution.eta)
        score = (
            self.problem.working(solution.eta)[1] if self.problem.loss.quadratic else working.score
        )
        if self.problem.random:  # they are refitted too, as they hold what an absent term would
            score = score + working.weigh(self.problem.random_link(solution.beta))
        curves, scans = iter(solution.effects), []
        for j, term in enumerate(self.terms):
            target = score
            if pattern[j] != "zero":
                own = np.zeros(score.shape)
                own[term.output] = term.contribution(next(curves))
                target = score + working.weigh(own)
            if j not in self._singles:
                self._singles[j] = Quadratic(self._level_only, [j], self._coarse_basis)
            single = self._singles[j].load(working.towards(target), self.ridge.weight)
            values = {s: single.minimum({j: s})[0] for s in {*term.menu, "s", pattern[j]}}
            scans.append({shape: value - values[pattern[j]] for shape, value in values.items()})
        return self._scans.setdefault(pattern, scans)

    @cached_property
    def _level_only(self) -> Problem:
        problem = self.problem
        columns = np.ones((1, problem.n)) if problem.factors else problem.columns[:1]
        return replace(problem, columns=columns, factors=()).with_factors(problem.random)

    @cached_property
    def correlation(self) -> Array:
        """`correlations` of the problem."""
        return correlations(self.problem)

    def free_gains(self, pattern: Pattern) -> list[float]:
        """What each term's free curve adds to the rest of a pattern."""
        if self.instant and set(pattern) <= {"s", "zero"}:  # no search will reuse this scan
            free = [changed(pattern, (j, "s")) for j in range(len(pattern))]
            return [self.value(changed(p, (j, "zero"))) - self.value(p) for j, p in enumerate(free)]
        return [max(scan.values()) - scan["s"] for scan in self.scan(pattern)]
