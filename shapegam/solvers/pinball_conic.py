"""The exact quantile with curves, stated by conic.py."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from shapegam.solvers import outside
from shapegam.solvers.conic import Statement, check_solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.terms.penalties import Ridge


def solve(program: Program, level: float, solver: str, unit: float) -> tuple[Solution, Array]:
    """See pinball.py. The native choice is HiGHS, or Clarabel if some penalty is quadratic."""
    problem = program.problem
    if problem.random:
        program = program.penalised(Ridge(np.minimum(problem.ridges, 1e12 / unit**2)))
    if solver != "native":
        check_solver(solver, problem)
    elif program.quadratics or any(basis.penalties for basis in program.bases):
        solver = "clarabel"
    statement, mean = Statement(program, unit), problem.weights.mean()
    above, below = cp.Variable(problem.n, nonneg=True), cp.Variable(problem.n, nonneg=True)
    split = sum(statement.parts[0], above - below) == problem.y[0] / unit
    loss = problem.weights / mean @ (level * above + (1 - level) * below)
    total = loss + sum(statement.penalties) / (unit * mean)
    whole = cp.Problem(cp.Minimize(total), [split, *statement.constraints])
    report = outside.run(whole, "scipy" if solver == "native" else solver)
    solution = statement.solution(program, report.optimal)
    residuals = (problem.y - solution.eta)[0]
    slopes = level - (residuals < 0)
    if split.dual_value is not None:
        slopes = np.clip(-split.dual_value * mean / problem.weights, level - 1, level)
    return replace(solution, violation=solution.violation), slopes
