"""The talks' programs, stated once in cvxpy for MOSEK, SCIP and Clarabel.

A curve has a value at each distinct x and a slope between neighbours, as in the talks. x is
scaled to unit range and a gaussian response to unit spread, for the solvers' tolerances.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from shapegam.curve import Array, Curve, Planes, hat_matrix
from shapegam.errors import SolverError
from shapegam.problem import Problem
from shapegam.program import Component, Program, Solution, contribution
from shapegam.shapes import EITHER, OFF
from shapegam.solvers import outside

MAX_JOINT_POINTS = 1_000


def check_solver(solver: str, problem: Problem, integers: bool = False) -> None:
    """Refuse, before any work, what this solver cannot do."""
    family, way_out = problem.family, "or use solver='native'."
    if solver.upper() not in cp.installed_solvers():
        install = f"pip install {'pyscipopt' if solver == 'scip' else solver}"
        raise SolverError(f"solver={solver!r} is not installed. Run `{install}`, {way_out}")
    if not family.canonical:
        raise SolverError(
            f"solver={solver!r} takes the gaussian, binomial, "
            "poisson and multinomial families with "
            f"their usual links, not {family.name} with the {family.link_name} link. "
            "Use solver='native'."
        )
    if solver == "scip" and not family.quadratic:
        raise SolverError(
            f"solver='scip' has no exponential cone, which a {family.name} model needs. "
            f"Use solver='mosek'{'' if integers else ' or ' + repr('clarabel')}, {way_out}"
        )
    if solver == "clarabel" and integers:
        other = "'scip' or 'mosek'" if family.quadratic else "'mosek'"
        raise SolverError(
            "solver='clarabel' has no integer variables, which method='misocp' needs. "
            f"Use solver={other}, {way_out}"
        )


def _signed(expression: Any, sign: int) -> list[Any]:
    if sign == EITHER or not expression.size:
        return []
    return [expression == 0] if sign == OFF else [sign * expression >= 0]


def _differences(vector: Any) -> Any:
    return vector[1:] - vector[:-1] if vector.size > 1 else np.zeros(0)


@dataclass(frozen=True, eq=False)
class _Stated:
    """One function: its value in each row, its weighted norm, and how to read it afterwards."""

    rows: Any
    norm: Any
    read: Callable[[], Curve | Planes]


class Statement:
    """A cvxpy program under construction. Its variables are the true ones divided by `unit`."""

    def __init__(self, program: Program, spread: float | None = None) -> None:
        self.problem = problem = program.problem
        spread = spread or np.sqrt(problem.null_deviance / problem.total_weight)
        self.unit = float(spread) if problem.family.quadratic and spread > 0 else 1.0
        self.constraints: list[Any] = []
        self.penalties: list[Any] = []
        self.parts: list[list[Any]] = [[cp.Constant(np.zeros(problem.n))] for _ in problem.y]
        self.beta = cp.Variable((problem.outputs, max(len(problem.columns), 1)))
        sizes = []
        if len(problem.columns):
            for k, part in enumerate(self.parts):
                part.append(problem.columns.T @ self.beta[k])
            ridge, lasso = (
                np.zeros(self.beta.shape) + each for each in (program.ridge, program.lasso)
            )
            if ridge.any():
                self.penalties.append(
                    self.unit**2 * cp.sum_squares(cp.multiply(np.sqrt(ridge), self.beta)) / 2
                )
            sizes = [lasso[k, j] * cp.abs(self.beta[k, j]) for k, j in np.argwhere(lasso).tolist()]
        self.functions = [self.add(component) for component in program.components]
        if program.ranked is not None:
            sizes += [function.norm / np.sqrt(problem.total_weight) for function in self.functions]
            self.penalties.append(self.unit * cp.dotsort(cp.hstack(sizes), program.ranked))
        elif sizes:
            self.penalties.append(self.unit * cp.sum(cp.hstack(sizes)))

    def add(self, component: Component) -> _Stated:
        """Add a function to its linear predictor."""
        stated = self._surface(component) if component.variable.joint else self._curve(component)
        self.parts[component.variable.output].append(stated.rows)
        return stated

    def _centre(self, component: Component, rows: Any) -> Any:
        """Constrain the mean to zero; return the weighted norm."""
        weights, axis = self.problem.weights, component.variable.axis
        if axis.centred:
            self.constraints.append(axis.times(weights / weights.mean()) @ rows == 0)
        return cp.norm(cp.multiply(np.sqrt(weights), rows))

    def _curve(self, component: Component) -> _Stated:
        axis, shape = component.variable.axis, component.shape
        knots, x = (
            (axis.values, axis.snapped) if component.knots is None else (component.knots, axis.x)
        )
        span, values = float(np.ptp(knots)) or 1.0, cp.Variable(len(knots))
        basis = sparse.diags(axis.times(np.ones(len(x)))) @ hat_matrix(x, knots)
        rows, slopes = basis @ values, cp.Variable(max(len(knots) - 1, 1))
        norm = self._centre(component, rows)
        if len(knots) > 1:
            gaps = np.ones(len(knots) - 1) if component.stepped else np.diff(knots) / span
            self.constraints.append(_differences(values) == cp.multiply(gaps, slopes))
            self.constraints += _signed(slopes, shape.slope) + _signed(
                _differences(slopes), shape.bend
            )
        if component.variation:
            scale = self.unit / (1.0 if component.stepped else span)
            self.penalties.append(component.variation * scale * self._variation(component, slopes))
        if component.roughness is not None:
            bent = component.roughness @ slopes * (self.unit / span)
            self.penalties.append(cp.sum_squares(bent - component.anchor) / 2)
        if component.ridge:
            squares = cp.sum_squares(cp.multiply(np.sqrt(self.problem.weights), rows))
            self.penalties.append(component.ridge * self.unit**2 * squares / 2)
        if component.sup:
            self.penalties.append(component.sup * self.unit * cp.norm(values, "inf"))

        def read() -> Curve:
            if len(knots) == 1:
                return Curve(knots, np.asarray(values.value) * self.unit)
            curve = _tidy(
                component, knots, np.asarray(slopes.value), gaps, float(np.asarray(values.value)[0])
            )
            mass = axis.times(self.problem.weights, 2)
            level = mass @ curve(x) / mass.sum() if axis.centred else 0.0
            return Curve(curve.knots, (curve.values - level) * self.unit, curve.stepped)

        return _Stated(rows, norm, read)

    def _variation(self, component: Component, slopes: Any) -> Any:
        """The total variation: the range of the rising part plus that of the falling part."""
        if component.stepped:
            return cp.norm1(slopes)
        if slopes.size == 1:
            return cp.Constant(0) if component.free_line else cp.norm1(slopes)
        if component.free_line:
            return cp.norm1(_differences(slopes))
        right, left, line = cp.Variable(slopes.size), cp.Variable(slopes.size), cp.Variable()
        self.constraints += [slopes == right + left + line, right[0] == 0, left[-1] == 0]
        return cp.norm1(_differences(right)) + cp.norm1(_differences(left)) + cp.abs(line)

    def _surface(self, component: Component) -> _Stated:
        axis, sign = component.variable.axis, component.shape.bend
        points, place, spread = axis.points
        if len(points) > MAX_JOINT_POINTS:
            raise SolverError(
                f"{component.variable.name} has {len(points):,} points; "
                "the all-pairs program takes "
                f"{MAX_JOINT_POINTS:,} at most. Use solver='native'."
            )
        values, gradients = cp.Variable(len(points)), cp.Variable(points.shape)
        first, second = np.nonzero(~np.eye(len(points), dtype=bool))
        rises = cp.sum(
            cp.multiply(gradients[first], (points[second] - points[first]) / spread), axis=1
        )
        self.constraints.append(sign * (values[second] - values[first] - rises) >= 0)
        self.penalties.append(component.ridge * self.unit**2 * cp.sum_squares(gradients) / 2)
        rows = cp.multiply(axis.times(np.ones(len(place))), values[place])

        def read() -> Planes:
            return Planes(
                points,
                np.asarray(values.value) * self.unit,
                np.asarray(gradients.value) * self.unit / spread,
                sign,
            )

        return _Stated(rows, self._centre(component, rows), read)

    def cvxpy_problem(self) -> Any:
        """The program, whose value is (deviance / 2 + penalties) / `scale`, up to a constant."""
        problem, weights = self.problem, self.problem.weights
        fits = [sum(part[1:], part[0]) for part in self.parts]
        etas = [self.unit * fit + offset for fit, offset in zip(fits, problem.offset, strict=True)]
        if problem.family.quadratic:
            residual = (problem.y[0] - problem.offset[0]) / self.unit - fits[0]
            loss = (
                self.unit**2
                * weights.mean()
                * cp.sum_squares(cp.multiply(np.sqrt(weights / weights.mean()), residual))
                / 2
            )
        else:
            if problem.family.name == "poisson":
                cumulant: Any = cp.exp(etas[0])
            else:
                cumulant = cp.log_sum_exp(cp.vstack([*etas, np.zeros(problem.n)]), axis=0)
            loss = weights @ cumulant - sum(
                (weights * y) @ eta for y, eta in zip(problem.y, etas, strict=True)
            )
        return cp.Problem(cp.Minimize(sum(self.penalties, loss) / self.scale), self.constraints)

    @property
    def scale(self) -> float:
        """What one unit of the cvxpy objective is worth in half deviances."""
        return self.unit**2 * float(self.problem.weights.mean())

    def solution(self, program: Program, converged: bool) -> Solution:
        """Read the solved variables."""
        problem = self.problem
        beta = (
            self.unit * np.asarray(self.beta.value)
            if len(problem.columns)
            else np.zeros((problem.outputs, 0))
        )
        curves, eta = tuple(function.read() for function in self.functions), beta @ problem.columns
        for component, curve in zip(program.components, curves, strict=True):
            eta[component.variable.output] += contribution(component.variable, curve)
        penalty = float(sum(term.value for term in self.penalties))
        breach = max((float(np.max(each.violation())) for each in self.constraints), default=0.0)
        return Solution(
            beta, curves, eta, problem.deviance(eta), penalty, converged, violation=breach
        )


def _tidy(component: Component, knots: Array, slopes: Array, gaps: Array, first: float) -> Curve:
    """Clear the solver's tolerance from the slopes, so that the shape holds to rounding."""
    shape = component.shape
    if abs(shape.bend) == 1:
        slopes = shape.bend * np.maximum.accumulate(shape.bend * slopes)
    if shape.slope != EITHER:
        slopes = np.where(shape.slope * slopes > 0, slopes, 0.0) * (shape.slope != OFF)
    values = first + np.append(0.0, np.cumsum(slopes * gaps))
    if component.knots is not None:
        return Curve(knots, values)
    changes = slopes[:-1] if component.stepped else np.diff(slopes)
    keep = np.r_[True, np.abs(changes) > 1e-7, True]
    return Curve(knots[keep], values[keep], component.stepped)


def solve(solver: str, program: Program, start: Solution | None = None) -> Solution:
    """Solve a convex program. Interior-point solvers make no use of `start`."""
    if not (program.components or len(program.problem.columns)):
        eta = np.zeros(program.problem.y.shape)
        return Solution(eta[:, :0], (), eta, program.problem.null_deviance)
    spread = None
    for _ in range(2 if solver == "scip" else 1):
        statement = Statement(program, spread)
        solution = statement.solution(
            program, outside.run(statement.cvxpy_problem(), solver).optimal
        )
        # SCIP's tolerance on the loss is absolute, so a close fit is solved again in smaller units.
        spread = max(
            np.sqrt(solution.deviance / program.problem.total_weight), 1e-4 * statement.unit
        )
        if spread > 0.1 * statement.unit:
            break
    return solution


def mixed_integer(
    problem: Problem,
    choices: Sequence[Mapping[str, tuple[Component | None, float]]],
    bound: float,
    fixed: Sequence[str] | None = None,
) -> tuple[Statement, list[dict[str, Any]]]:
    """The MISOCP, and each variable's binaries by label.

    `choices` gives each variable's labels their component and cost. A function's norm is at most
    `bound` times its binary, and one binary of each variable is 1. `fixed` sets the binaries.
    """
    statement = Statement(Program(problem, ()))
    binaries = []
    for j, choice in enumerate(choices):
        chosen = fixed[j] if fixed else next(iter(choice)) if len(choice) == 1 else None
        own = {
            label: cp.Variable(boolean=True)
            if chosen is None
            else cp.Constant(float(label == chosen))
            for label in choice
        }
        for label, (component, cost) in choice.items():
            statement.penalties.append(cost * own[label])
            if component is not None and chosen in (None, label):
                statement.constraints.append(
                    statement.add(component).norm <= bound / statement.unit * own[label]
                )
        if chosen is None:
            statement.constraints.append(sum(own.values()) == 1)
        binaries.append(own)
    return statement, binaries
