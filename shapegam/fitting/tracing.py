"""Tracing a regularisation path: a penalised estimate for each alpha, each from the last."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, special

from shapegam.design.problem import Problem
from shapegam.design.rebasing import standardise
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate, Options
from shapegam.selection.lasso import negligible_effect
from shapegam.solvers.backends import backend_for, solve_natively
from shapegam.solvers.program import Program, Solution
from shapegam.solvers.ranked import RankedSolver, dual_norm
from shapegam.solvers.sup_norm import SupSolver
from shapegam.support.arrays import Array
from shapegam.support.progress import progress
from shapegam.support.runtime import computing
from shapegam.terms.effect import Effect, total
from shapegam.terms.penalties import Lasso, SortedL1, SupNorm

PENALTIES = ("slope", "spam", "lasso", "sup")
STEPS = 100


@dataclass(frozen=True, eq=False)
class PathOptions:
    """The arguments of `path` that steer the computation."""

    penalty: str = "slope"
    standardize: bool = True
    q: float = 0.1
    lambdas: Array | None = None
    free_linear: bool = False
    solver: str = "native"


class Tracer:
    """Solves one problem of dense columns at any alpha."""

    def __init__(self, problem: Problem, options: PathOptions) -> None:
        self.options, self.rebased = options, standardise(problem, options.standardize)
        self.problem = problem = self.rebased.problem
        penalty, lasso = options.penalty, Lasso(problem.total_weight, options.free_linear)
        given = problem.weights, problem.nobs, lasso if penalty == "lasso" else None
        live = ((j, term) for j, term in enumerate(problem.terms) if not term.constant)
        parts = [(j, b) for j, term in live for b in term.path_bases(*given, options.standardize)]
        self.owners, self.bases = [j for j, _ in parts], tuple(basis for _, basis in parts)
        self._heights = np.maximum(problem.columns.max(axis=1), -problem.columns.min(axis=1))
        self.sizes = self._heights.copy() if penalty == "sup" else np.ones(problem.width)
        self.sizes[: problem.has_intercept] = 0.0
        self.count = (problem.width - problem.has_intercept) * problem.outputs + len(parts)
        if not self.count:
            raise InputError("The formula has no term to penalise; a path needs a predictor.")
        self.ranked = penalty in ("slope", "spam") or (penalty == "lasso" and not parts)
        self._backend = backend_for(options.solver, problem)
        self._unit = Program(problem, self.bases).penalised(Lasso(self.sizes))
        self._last: Solution | None = None
        self._flat = tuple(term.flat() for term in problem.terms)

    @cached_property
    def lambdas(self) -> Array:
        """The weights of the sorted-l1 norm."""
        options = self.options
        if options.penalty != "slope":
            return np.ones(self.count)
        if options.lambdas is None:
            return -special.ndtri(options.q * np.arange(1, self.count + 1) / (2 * self.count))
        if len(options.lambdas) != self.count:
            sizes = f"{len(options.lambdas)} values, but the model has {self.count} penalised parts"
            raise InputError(f"lambdas has {sizes}; give one for each.")
        return options.lambdas

    def program(self, alpha: float) -> Program:
        """The program at this alpha."""
        weight, bases = alpha * self.problem.total_weight, self.bases
        if self.ranked:
            return self._unit.penalised(SortedL1(weight * self.lambdas))
        if self.options.penalty == "sup":
            bases = tuple(basis.penalised(SupNorm(weight)) for basis in bases)
        else:
            free = self.options.free_linear
            bases = tuple(b.penalised(Lasso(alpha * b.weight(Lasso), free)) for b in bases)
        return Program(self.problem, bases).penalised(Lasso(weight * self.sizes))

    @cached_property
    def null(self) -> Solution:
        """The fit of the parts that have no penalty."""
        lines = tuple(line for basis in self.bases if (line := basis.exempt_part()))
        level = self.problem.with_level_only(self.problem.has_intercept)
        return solve_natively(Program(level, lines))

    @cached_property
    def _native(self) -> RankedSolver | SupSolver | None:
        kind = RankedSolver if self.ranked else SupSolver if self.options.penalty == "sup" else None
        return kind(self.program(1.0)) if kind else None

    @cached_property
    def largest_alpha(self) -> float:
        """The least alpha at which everything penalised is zero: the score's dual norm."""
        problem, native, penalised = self.problem, self._native, self.sizes > 0
        score, n = problem.working(self.null.eta)[1], problem.total_weight
        if isinstance(native, RankedSolver):
            return dual_norm(native.pulls(score), self.lambdas) / n
        plain = np.abs(score @ problem.columns.T)[:, penalised] / self.sizes[penalised] / n
        if native is None:
            terms = [b.entry_weight(problem.weights, score) / b.weight(Lasso) for b in self.bases]
        else:
            terms = [ball(score)[0] / n for ball in native.balls]
        return float(max([plain.max(initial=0.0), *terms]))

    def solve(self, alpha: float) -> Estimate:
        """The fit at one alpha."""
        # At the largest alpha itself, rounding must not let a term in.
        program = self.program(alpha * (1 + 1e-10) if alpha >= self.largest_alpha else alpha)
        problem, solver = self.problem, self.options.solver
        solve = self._backend if solver != "native" or self._native is None else self._native.solve
        self._last = solution = solve(program, self._last)
        if solver != "native":  # an interior point is never exactly zero
            kept = np.abs(solution.beta) * self._heights > self._negligible / 10
            solution = replace(solution, beta=np.where(kept, solution.beta, 0.0))
        pattern, effects = self._read(solution) if self._flat else ((), ())
        own: Any = {"pattern": pattern, "effects": effects, "penalty": self.options.penalty}
        cost, options = solution.penalty / problem.total_weight, Options(alpha=alpha, solver=solver)
        return Estimate.of_solution(solution, self.rebased, cost, options=options, **own)

    @cached_property
    def _negligible(self) -> float:
        return negligible_effect(self.problem) * (1e-4 if self.options.solver == "native" else 1.0)

    def _read(self, solution: Solution) -> tuple[tuple[str, ...], tuple[Effect, ...]]:
        """Each term's shape, and the sum of its parts."""
        parts: dict[int, list[Effect]] = {}
        for j, part in zip(self.owners, solution.effects, strict=True):
            if np.abs(part.values).max() > self._negligible:
                parts.setdefault(j, []).append(part)
        pattern, effects = ["zero"] * len(self._flat), list(self._flat)
        for j, term in enumerate(self.problem.terms):
            if j in parts:
                effects[j], menu = total(parts[j]), [name for name in term.menu if name != "zero"]
                pattern[j] = effects[j].nearest_shape(menu, self._negligible)[0]
            elif solution.beta[term.output, list(term.columns)].any():
                pattern[j] = term.menu[-1]
        return tuple(pattern), tuple(effects)

    @computing
    def trace(self, alphas: Iterable[float] | None = None) -> list[Estimate]:
        """The fits at the given alphas; by default, down a geometric sequence until it settles."""
        floor, points = 1e-2 if self.problem.nobs < self.count else 1e-4, []
        default = (self.largest_alpha or 1.0) * np.geomspace(1, floor, STEPS)
        for alpha in progress("path", default.tolist() if alphas is None else alphas):
            points.append(self.solve(alpha))
            if alphas is None and len(points) > 1 and self._settled(points[-2:]):
                break
        return points

    def _settled(self, last: Sequence[Estimate]) -> bool:
        """Whether the deviance has stopped changing, or the curves have begun to interpolate."""
        if sum(len(effect.knots[2:]) for effect in last[1].effects) > self.problem.nobs / 2:
            return True
        before, after = (point.deviance for point in last)
        return after <= 1e-3 * self.null.deviance or abs(before - after) < 1e-5 * before

    @computing
    def reach(self, alpha: float) -> Estimate:
        """The fit at one alpha, approached from the top in a few steps."""
        top = self.largest_alpha
        if alpha < top and self.options.solver == "native":
            for step in np.geomspace(top, max(alpha, 1e-4 * top), 6)[1:-1].tolist():
                self.solve(step)
        return self.solve(alpha)

    @computing
    def within(self, bound: float) -> Estimate:
        """The fit whose penalty equals the bound; the penalty falls as alpha rises."""

        def excess(log_alpha: float) -> float:
            return self.solve(float(np.exp(log_alpha))).cost / float(np.exp(log_alpha)) - bound

        if not (self.largest_alpha and bound):
            return self.solve(self.largest_alpha)
        for low in np.log(self.largest_alpha) - np.arange(1, 20):
            if excess(low) > 0:
                low = optimize.brentq(excess, low, low + 1, xtol=1e-11) + 2e-11
                break
        return self.solve(float(np.exp(low)))


def with_null_loss(problem: Problem) -> Problem:
    """The problem with any parameter of its loss fixed at the null fit."""
    if not problem.loss.estimated:
        return problem
    return replace(problem, loss=standardise(problem, False).problem.reestimated(0 * problem.y))
