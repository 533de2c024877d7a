"""Regularisation paths, from arrays to plain records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from shapegam.curve import Array, Curve, sum_of_curves
from shapegam.errors import InputError
from shapegam.estimation import cones
from shapegam.estimation.backends import backend_for
from shapegam.estimation.family_parameter import reestimate
from shapegam.estimation.knots import coarse_knots
from shapegam.estimation.parametric import standardise
from shapegam.estimation.ranked import RankedSolver, dual_norm
from shapegam.estimation.sup_norm import SupSolver
from shapegam.pipeline import is_constant
from shapegam.problem import Problem, Variable
from shapegam.program import Component, Program, Solution, contribution, flat_curve
from shapegam.progress import progress
from shapegam.selection.lasso import decode, lasso_component, negligible_effect
from shapegam.shapes import SHAPES
from shapegam.solvers.runtime import computing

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


@dataclass(frozen=True, eq=False)
class Point:
    """The fit at one alpha. `cost` is alpha x penalty, and `gap` the relative duality gap."""

    alpha: float
    labels: tuple[str, ...]
    beta: Array
    curves: tuple[Curve, ...]
    deviance: float
    cost: float
    converged: bool
    gap: float

    def link(self, problem: Problem) -> Array:
        """The linear predictors on a problem's rows, without the offset."""
        eta = self.beta @ problem.columns
        for variable, label, curve in zip(problem.variables, self.labels, self.curves, strict=True):
            if label != "zero" and not variable.columns:
                eta[variable.output] += contribution(variable, curve)
        return eta


def _parts(variable: Variable, n: int) -> list[Component]:
    """A component for each largest cone on the menu: an open term has both its parts."""
    shapes = [SHAPES[label] for label in variable.menu if label != "zero"]
    largest = [a for a in shapes if not any(b is not a and b.contains(a) for b in shapes)]
    knots = {"s": coarse_knots(variable, n), "lin": variable.axis.values[[0, -1]]}
    return [Component(variable, shape, knots.get(shape.name)) for shape in largest]


class PathSolver:
    """Solves one problem at any alpha, each time from the last solution."""

    def __init__(self, problem: Problem, options: PathOptions) -> None:
        for variable in problem.variables:
            if variable.joint:
                raise InputError(
                    f"A path cannot penalise the joint term {variable.name}. "
                    "Use fit(), or additive terms."
                )
        self.original, self.options = problem, options
        self.rebased = standardise(problem, options.standardize)
        self.problem = problem = self.rebased.problem
        curves = [j for j, v in enumerate(problem.variables) if not (v.columns or is_constant(v))]
        if options.penalty == "lasso":
            parts = [
                (
                    j,
                    lasso_component(
                        problem, problem.variables[j], 1.0, options.standardize, options.free_linear
                    ),
                )
                for j in curves
            ]
        else:
            parts = [
                (j, part) for j in curves for part in _parts(problem.variables[j], problem.nobs)
            ]
        self.owners, self.components = [j for j, _ in parts], tuple(part for _, part in parts)
        self.lasso = (
            np.abs(problem.columns).max(axis=1)
            if options.penalty == "sup"
            else np.ones(len(problem.columns))
        )
        self.lasso[: problem.has_intercept] = 0.0
        self.count = (len(problem.columns) - problem.has_intercept) * problem.outputs + len(parts)
        if not self.count:
            raise InputError(
                "The formula has no term to penalise; a path needs at least one predictor."
            )
        self.ranked = options.penalty in ("slope", "spam") or (
            options.penalty == "lasso" and not parts
        )
        self._backend = backend_for(options.solver, problem)
        self._native = (
            RankedSolver(self.program(1.0))
            if self.ranked
            else SupSolver(self.program(1.0))
            if options.penalty == "sup"
            else None
        )
        self._last: Solution | None = None
        self._flat = tuple(map(flat_curve, problem.variables))

    @cached_property
    def lambdas(self) -> Array:
        """The weights of the sorted-l1 norm."""
        options = self.options
        if options.penalty != "slope":
            return np.ones(self.count)
        if options.lambdas is None:
            return -special.ndtri(options.q * np.arange(1, self.count + 1) / (2 * self.count))
        if len(options.lambdas) != self.count:
            raise InputError(
                f"lambdas has {len(options.lambdas)} values, but the model has "
                f"{self.count} penalised parts; give one for each."
            )
        return options.lambdas

    def program(self, alpha: float) -> Program:
        """The program at this alpha."""
        weight = alpha * self.problem.total_weight
        if self.ranked:
            return Program(
                self.problem, self.components, lasso=self.lasso, ranked=weight * self.lambdas
            )
        sup = weight * (self.options.penalty == "sup")
        components = tuple(
            replace(c, variation=alpha * c.variation, sup=sup) for c in self.components
        )
        return Program(self.problem, components, lasso=weight * self.lasso)

    @cached_property
    def null(self) -> Solution:
        """The fit of the parts that have no penalty."""
        problem = self.problem
        lines = [
            replace(c, knots=c.variable.axis.values[[0, -1]], variation=0.0)
            for c in self.components
            if self.options.free_linear and not c.by_steps
        ]
        level = replace(problem, columns=problem.columns[: problem.has_intercept])
        return backend_for("native", problem)(Program(level, tuple(lines)), None)

    @cached_property
    def largest_alpha(self) -> float:
        """The least alpha at which everything penalised is zero."""
        problem, native = self.problem, self._native
        score = problem.working(self.null.eta)[1]
        if isinstance(native, RankedSolver):
            return dual_norm(native.pulls(score), self.lambdas) / problem.total_weight
        plain = np.abs(score @ problem.columns.T)[:, self.lasso > 0] / self.lasso[self.lasso > 0]
        if native is None:
            curves = [
                cones.largest_gradient(c, problem.weights, score)
                / c.variation
                * problem.total_weight
                for c in self.components
            ]
        else:
            curves = [ball.reach(score)[0] for ball in native.balls]
        return max([plain.max(initial=0.0), *curves]) / problem.total_weight

    def default_alphas(self) -> Array:
        """A geometric sequence down from the largest useful alpha."""
        floor = 1e-2 if self.problem.nobs < self.count else 1e-4
        return (self.largest_alpha or 1.0) * np.geomspace(1, floor, STEPS)

    def solve(self, alpha: float) -> Point:
        """The fit at one alpha."""
        # At the largest alpha itself, rounding must not let a term in.
        program = self.program(alpha * (1 + 1e-10) if alpha >= self.largest_alpha else alpha)
        if self._native is not None and self.options.solver == "native":
            solution = self._native.solve(program)
        else:
            self._last = solution = self._backend(program, self._last)
        beta = solution.beta
        if self.options.solver != "native":  # an interior point is never exactly zero
            beta = np.where(
                np.abs(beta) * np.abs(self.problem.columns).max(axis=1) > self._negligible / 10,
                beta,
                0.0,
            )
        beta = self.rebased.coefficients(beta)
        labels, curves = self._read(solution, beta) if self._flat else ((), ())
        cost = solution.penalty / self.problem.total_weight
        return Point(
            alpha,
            labels,
            beta,
            curves,
            solution.deviance,
            cost,
            solution.converged,
            solution.violation,
        )

    @cached_property
    def _negligible(self) -> float:
        return negligible_effect(self.problem) * (1e-4 if self.options.solver == "native" else 1.0)

    def _read(self, solution: Solution, beta: Array) -> tuple[tuple[str, ...], tuple[Curve, ...]]:
        """Each variable's label and whole curve."""
        parts: dict[int, list[Curve]] = {}
        for j, curve in zip(self.owners, solution.curves, strict=True):
            if isinstance(curve, Curve) and np.abs(curve.values).max() > self._negligible:
                parts.setdefault(j, []).append(curve)
        labels, curves = ["zero"] * len(self._flat), list(self._flat)
        for j, variable in enumerate(self.problem.variables):
            if j in parts:
                curves[j] = parts[j][0] if len(parts[j]) == 1 else sum_of_curves(parts[j])
                labels[j] = decode(
                    curves[j],
                    tuple(name for name in variable.menu if name != "zero"),
                    self._negligible,
                )[0]
            elif beta[variable.output, list(variable.columns)].any():
                labels[j] = "lin"
        return tuple(labels), tuple(curves)

    @computing
    def trace(self, alphas: Iterable[float] | None = None) -> list[Point]:
        """The fits at the given alphas; by default, down the sequence until it settles."""
        points: list[Point] = []
        for alpha in progress("path", self.default_alphas().tolist() if alphas is None else alphas):
            points.append(self.solve(alpha))
            if (
                alphas is None
                and len(points) > 1
                and _settled(points, self.null.deviance, self.problem.nobs)
            ):
                break
        return points

    @computing
    def reach(self, alpha: float) -> Point:
        """The fit at one alpha, approached from the top in a few steps."""
        top = self.largest_alpha
        for step in (
            np.geomspace(top, max(alpha, 1e-4 * top), 6)[1:-1]
            if alpha < top and self.options.solver == "native"
            else ()
        ):
            self.solve(float(step))
        return self.solve(alpha)


def _settled(points: Sequence[Point], null: float, n: int) -> bool:
    """Whether the deviance has stopped changing, or the curves have begun to interpolate."""
    if sum(len(curve.knots) - 2 for curve in points[-1].curves) > n / 2:
        return True
    before, after = points[-2].deviance, points[-1].deviance
    return after <= 1e-3 * null or abs(before - after) < 1e-5 * before


def with_null_family(problem: Problem) -> Problem:
    """The problem with any family parameter that needs estimating fixed at the null fit."""
    if not problem.family.estimated:
        return problem
    level = standardise(problem, False).problem
    return replace(problem, family=reestimate(level, np.zeros(problem.y.shape)))
