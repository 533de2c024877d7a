"""The talks' programs, stated once in cvxpy for MOSEK, SCIP and Clarabel.

A curve has a value at each distinct x and a slope between neighbours, as in the talks. x is
scaled to unit range and a gaussian response to unit spread, for the solvers' tolerances.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from shapegam.design.predictor import parametric_matrix
from shapegam.design.problem import Problem
from shapegam.errors import SolverError
from shapegam.kernels.generators import EITHER, OFF
from shapegam.solvers import outside
from shapegam.solvers.backends import solve_natively
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.terms import inequalities
from shapegam.terms.all_values import AllValues
from shapegam.terms.base import Basis
from shapegam.terms.curve import Cone
from shapegam.terms.effect import Effect
from shapegam.terms.factor import LevelBasis, Levels
from shapegam.terms.grid_basis import GridBasis
from shapegam.terms.penalties import GradientRidge, Lasso, Ridge, Roughness, SortedL1, SupNorm
from shapegam.terms.planes import Planes, Points
from shapegam.terms.shapes import Shape

MAX_JOINT_POINTS = 1_000


def check_solver(solver: str, problem: Problem, integers: bool = False) -> None:
    """Refuse, before any work, what this solver cannot do."""
    family, way_out = problem.loss, "or use solver='native'."
    if solver.upper() not in cp.installed_solvers():
        install = f"pip install {'pyscipopt' if solver == 'scip' else solver}"
        raise SolverError(f"solver={solver!r} is not installed. Run `{install}`, {way_out}")
    if not family.canonical or family.timed:
        raise SolverError(
            f"solver={solver!r} takes the gaussian, binomial, poisson and multinomial families "
            f"with their usual links, not {family.name} with the {family.link_name} link. "
            "Use solver='native'."
        )
    if solver == "scip" and not family.quadratic:
        raise SolverError(
            f"solver='scip' has no exponential cone, which a {family.name} model needs. "
            f"Use solver='mosek'{'' if integers else ' or ' + repr('clarabel')}, {way_out}"
        )
    if solver == "clarabel" and integers:
        other = "'scip' or 'mosek'" if family.quadratic else "'mosek'"
        why = "has no integer variables, which method='misocp' needs"
        raise SolverError(f"solver='clarabel' {why}. Use solver={other}, {way_out}")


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
    read: Callable[[], Effect]
    values: Any = None


class Statement:
    """A cvxpy program under construction. Its variables are the true ones divided by `unit`."""

    def __init__(self, program: Program, spread: float | None = None) -> None:
        on_bases = {GradientRidge, Lasso, Ridge, Roughness, SupNorm}
        program.check("An outside solver", {Lasso, Ridge, SortedL1}, on_bases)
        self.problem = problem = program.problem
        spread = spread or np.sqrt(problem.null_deviance / problem.total_weight)
        self.unit = float(spread) if problem.loss.quadratic and spread > 0 else 1.0
        self.constraints: list[Any] = []
        self.penalties: list[Any] = []
        self.parts: list[list[Any]] = [[cp.Constant(np.zeros(problem.n))] for _ in problem.y]
        self.beta, sizes = cp.Variable((problem.outputs, max(problem.width, 1))), []
        if problem.width:
            columns = parametric_matrix(problem.columns, problem.factors)
            for k, part in enumerate(self.parts):
                part.append(columns @ self.beta[k])
            ridge, lasso = program.by_column(Ridge), program.by_column(Lasso)
            if ridge.any():
                squares = cp.sum_squares(cp.multiply(np.sqrt(ridge), self.beta))
                self.penalties.append(self.unit**2 * squares / 2)
            sizes = [lasso[k, j] * cp.abs(self.beta[k, j]) for k, j in np.argwhere(lasso).tolist()]
        self.functions = [self.add(basis) for basis in program.bases]
        slots = [np.zeros(0) if each.values is None else each.values for each in self.functions]
        if rules := inequalities.of_bases(program.bases, [each.size for each in slots], 0):
            self._keep(rules, cp.hstack([each for each in slots if each.size]))
        if SortedL1 in program.penalties:
            sizes += [function.norm / np.sqrt(problem.total_weight) for function in self.functions]
            ranked = cp.dotsort(cp.hstack(sizes), program.weight(SortedL1))
            self.penalties.append(self.unit * ranked)
        elif sizes:
            self.penalties.append(self.unit * cp.sum(cp.hstack(sizes)))

    def add(self, basis: Basis) -> _Stated:
        """Add a function to its linear predictor."""
        if not isinstance(basis, Points | Cone | LevelBasis):
            raise SolverError(f"Only solver='native' can fit {basis.term.name}.")
        if isinstance(basis, GridBasis):
            stated = self._grid(basis)
        else:
            stated = self._surface(basis) if isinstance(basis, Points) else self._curve(basis)
        if Ridge in basis.penalties:
            squares = cp.sum_squares(cp.multiply(np.sqrt(self.problem.weights), stated.rows))
            self.penalties.append(basis.weight(Ridge) * self.unit**2 * squares / 2)
        self.parts[basis.term.output].append(stated.rows)
        return stated

    def _centre(self, basis: Basis, rows: Any, pinned: Any = None) -> Any:
        """Constrain the mean, or a `pinned` value, to zero; return the weighted norm."""
        weights, axis = self.problem.weights, basis.term.axis
        if pinned is not None:
            self.constraints.append(pinned == 0)
        elif axis.centred:
            self.constraints.append(axis.times(weights / weights.mean()) @ rows == 0)
        return cp.norm(cp.multiply(np.sqrt(weights), rows))

    def _curve(self, basis: Cone | LevelBasis) -> _Stated:
        axis, shape, exact = basis.term.axis, basis.shape, isinstance(basis, AllValues)
        knots = axis.values if exact or isinstance(basis, LevelBasis) else basis.knots
        stepped = isinstance(basis, LevelBasis) or (exact and basis.by_steps)
        kind: Any = Levels if isinstance(basis, LevelBasis) else basis.curve
        zero = None if isinstance(basis, LevelBasis) else basis.at_zero(knots, stepped)
        design = kind(knots, knots).design(axis.snapped if exact else axis.x)
        values, slopes = cp.Variable(len(knots)), cp.Variable(len(knots) - 1)
        rows = sparse.diags(axis.times(np.ones(self.problem.n))) @ design @ values
        norm = self._centre(basis, rows, None if zero is None else zero @ values)
        span = float(np.ptp(knots))
        gaps = np.ones(len(knots) - 1) if stepped else np.diff(knots) / span
        self.constraints.append(_differences(values) == cp.multiply(gaps, slopes))
        self.constraints += _signed(slopes, shape.slope) + _signed(_differences(slopes), shape.bend)
        if lasso := basis.penalties.get(Lasso):
            variation = cp.norm1(slopes) if stepped else self._bending(slopes, lasso) / span
            self.penalties.append(lasso.weight * self.unit * variation)
        if roughness := basis.penalties.get(Roughness):
            bent = roughness.weight @ slopes * (self.unit / span)
            self.penalties.append(cp.sum_squares(bent - roughness.anchor) / 2)
        if SupNorm in basis.penalties:
            self.penalties.append(basis.weight(SupNorm) * self.unit * cp.norm(values, "inf"))

        def read() -> Effect:
            tidy = _tidy(shape, np.asarray(slopes.value))
            heights = np.asarray(values.value)[0] + np.append(0.0, np.cumsum(tidy * gaps))
            mass = axis.times(self.problem.weights, 2)
            heights -= axis.centred * mass @ (design @ heights) / mass.sum()
            heights -= 0.0 if zero is None else zero @ heights
            keep = np.r_[True, np.abs(tidy[:-1] if stepped else np.diff(tidy)) > 1e-7, True]
            keep |= not exact
            return kind(knots[keep], heights[keep] * self.unit, stepped)

        return _Stated(rows, norm, read, values)

    def _grid(self, basis: GridBasis) -> _Stated:
        axis, values, prior = (
            basis.term.axis,
            cp.Variable(len(basis.knots)),
            basis.penalties[Roughness],
        )
        rows = basis.grid.design(axis.x, axis.times(np.ones(self.problem.n))) @ values
        misfit = self.unit * prior.weight @ _differences(values) - prior.anchor
        self.penalties.append(cp.sum_squares(misfit) / 2)

        def read() -> Effect:
            return replace(basis.grid, values=self.unit * np.asarray(values.value))

        return _Stated(rows, self._centre(basis, rows), read, values)

    def _keep(self, rules: inequalities.Inequalities, values: Any) -> None:
        """Each group's least form is a variable below them all. Rules keep a little to spare."""
        rule, place = np.nonzero(np.ptp(rules.groups, axis=2))
        members = [np.arange(*ends) for ends in rules.groups[rule, place]]
        sizes = np.zeros(len(rules.groups))
        np.maximum.at(sizes, rule, abs(rules.forms).sum(axis=1)[rules.groups[rule, place, 0]])
        least, group = (
            cp.Variable(len(rule)),
            np.repeat(np.arange(len(rule)), list(map(len, members))),
        )
        forms = sparse.diags_array(1 / sizes[rule[group]]) @ rules.forms[np.concatenate(members)]
        sums = sparse.csr_array((np.ones(len(rule)), (rule, np.arange(len(rule)))))
        self.constraints += [least[group] <= forms @ values, sums @ least >= 1e-8]

    def _bending(self, slopes: Any, lasso: Lasso) -> Any:
        """The least l1 norm of the hinges, and of any line that is not free, with these slopes."""
        if slopes.size == 1:
            return cp.Constant(0) if lasso.free_line else cp.norm1(slopes)
        if lasso.free_line:
            return cp.norm1(_differences(slopes))
        right, left, line = cp.Variable(slopes.size), cp.Variable(slopes.size), cp.Variable()
        self.constraints += [slopes == right + left + line, right[0] == 0, left[-1] == 0]
        return cp.norm1(_differences(right)) + cp.norm1(_differences(left)) + cp.abs(line)

    def _surface(self, basis: Points) -> _Stated:
        points, place, spread = basis.points
        if len(points) > MAX_JOINT_POINTS:
            raise SolverError(
                f"{basis.term.name} has {len(points):,} points; the all-pairs program takes "
                f"{MAX_JOINT_POINTS:,} at most. Use solver='native'."
            )
        values, gradients = cp.Variable(len(points)), cp.Variable(points.shape)
        first, second = np.nonzero(~np.eye(len(points), dtype=bool))
        runs = (points[second] - points[first]) / spread
        rises = cp.sum(cp.multiply(gradients[first], runs), axis=1)
        self.constraints.append(basis.shape.bend * (values[second] - values[first] - rises) >= 0)
        self.constraints += _signed(gradients, basis.shape.slope)
        squares = self.unit**2 * cp.sum_squares(gradients)
        self.penalties.append(basis.weight(GradientRidge) * squares / 2)
        rows = cp.multiply(basis.term.axis.times(np.ones(len(place))), values[place])

        def read() -> Effect:
            return basis.planes(*(self.unit * np.asarray(v.value) for v in (values, gradients)))

        return _Stated(rows, self._centre(basis, rows), read)

    def cvxpy_problem(self) -> Any:
        """The program, whose value is (deviance / 2 + penalties) / `scale`, up to a constant."""
        problem, weights = self.problem, self.problem.counted
        fits = [sum(part[1:], part[0]) for part in self.parts]
        etas = [self.unit * fit + offset for fit, offset in zip(fits, problem.offset, strict=True)]
        if problem.loss.quadratic:
            residual = (problem.y[0] - problem.offset[0]) / self.unit - fits[0]
            shares = weights / problem.weights.mean()
            squares = cp.sum_squares(cp.multiply(np.sqrt(shares), residual))
            loss = self.scale * squares / 2
        else:
            if problem.loss.name == "poisson":
                cumulant: Any = cp.exp(etas[0])
            else:
                cumulant = cp.log_sum_exp(cp.vstack([*etas, np.zeros(problem.n)]), axis=0)
            seen = sum((weights * y) @ eta for y, eta in zip(problem.y, etas, strict=True))
            loss = weights @ cumulant - seen
        if (anchors := problem.anchors) is not None:
            gaps = cp.vstack([eta[anchors.rows] for eta in etas]) - anchors.centre
            spectrum, axes = np.linalg.eigh(anchors.precision.T)
            for root in (axes * np.sqrt(np.maximum(spectrum, 0))[:, None]).T:
                loss += cp.sum_squares(cp.sum(cp.multiply(root, gaps), axis=0)) / 2
        return cp.Problem(cp.Minimize(sum(self.penalties, loss) / self.scale), self.constraints)

    @property
    def scale(self) -> float:
        """What one unit of the cvxpy objective is worth in half deviances."""
        return self.unit**2 * float(self.problem.weights.mean())

    def solution(self, program: Program, converged: bool) -> Solution:
        """Read the solved variables."""
        problem = self.problem
        beta = self.unit * np.asarray(self.beta.value) if problem.width else problem.y[:, :0]
        effects = tuple(function.read() for function in self.functions)
        eta = problem.link(beta, zip((b.term for b in program.bases), effects, strict=True))
        values = problem.deviance(eta), float(sum(term.value for term in self.penalties))
        breach = max((float(np.max(each.violation())) for each in self.constraints), default=0.0)
        return Solution(beta, effects, eta, *values, converged, violation=breach)


def _tidy(shape: Shape, slopes: Array) -> Array:
    """Clear the solver's tolerance from the slopes, so that the shape holds to rounding."""
    if abs(shape.bend) == 1:
        slopes = shape.bend * np.maximum.accumulate(shape.bend * slopes)
    if shape.slope != EITHER:
        slopes = np.where(shape.slope * slopes > 0, slopes, 0.0) * (shape.slope != OFF)
    return slopes


def solve(solver: str, program: Program, start: Solution | None = None) -> Solution:
    """Solve a convex program. Interior-point solvers make no use of `start`."""
    problem, spread = program.problem, None
    if not (program.bases or problem.width):
        return Solution(problem.y[:, :0], (), 0 * problem.y, problem.null_deviance)
    for _ in range(2 if solver == "scip" else 1):
        statement = Statement(program, spread)
        report = outside.run(statement.cvxpy_problem(), solver)
        solution = statement.solution(program, report.optimal)
        # SCIP's tolerance on the loss is absolute, so a close fit is solved again in smaller units.
        spread = max(np.sqrt(solution.deviance / problem.total_weight), 1e-4 * statement.unit)
        if spread > 0.1 * statement.unit:
            break
    if not any(isinstance(effect, Planes) for effect in solution.effects):
        return solution
    # Outside solvers do not report a surface's degrees of freedom.
    pairs = zip(solution.effects, solve_natively(program).effects, strict=True)
    effects = (replace(a, edf=b.dimension(True)) if isinstance(a, Planes) else a for a, b in pairs)
    return replace(solution, effects=tuple(effects))


def mixed_integer(
    problem: Problem,
    choices: Sequence[Mapping[str, tuple[Basis | None, float]]],
    bound: float,
    fixed: Sequence[str] | None = None,
) -> tuple[Statement, list[dict[str, Any]]]:
    """The MISOCP, and each term's binaries by shape.

    `choices` gives each term's shapes their basis and cost. A function's norm is at most
    `bound` times its binary, and one binary of each term is 1. `fixed` sets the binaries.
    """
    statement, binaries = Statement(Program(problem)), []
    for j, choice in enumerate(choices):
        chosen = fixed[j] if fixed else next(iter(choice)) if len(choice) == 1 else None
        own: dict[str, Any] = {}
        for shape, (basis, cost) in choice.items():
            held = cp.Constant(float(shape == chosen))
            own[shape] = cp.Variable(boolean=True) if chosen is None else held
            statement.penalties.append(cost * own[shape])
            if basis is not None and chosen in (None, shape):
                norm = statement.add(basis).norm
                statement.constraints.append(norm <= bound / statement.unit * own[shape])
        if chosen is None:
            statement.constraints.append(sum(own.values()) == 1)
        binaries.append(own)
    return statement, binaries
