"""The exact quantile with curves, stated by conic.py."""

import cvxpy as cp
import numpy as np

from shapegam.errors import SolverError
from shapegam.solvers import outside
from shapegam.solvers.conic import Statement, check_solver
from shapegam.solvers.program import Program, Solution
from shapegam.terms.penalties import Ridge


def solve(program: Program, level: float, solver: str, unit: float) -> Solution:
    """See pinball.py. The native choice is HiGHS, or Clarabel if some penalty is quadratic."""
    problem = program.problem
    if problem.random:
        program = program.penalised(Ridge(np.minimum(problem.ridges, 1e12 / unit**2)))
    penalised = any(each.penalties for each in (program, *program.bases))
    if not (native := solver == "native"):
        check_solver(solver, problem)
    else:
        solver = "clarabel" if penalised else "scipy"
    statement, mean = Statement(program, unit), problem.weights.mean()
    above, below = cp.Variable(problem.n, nonneg=True), cp.Variable(problem.n, nonneg=True)
    split = sum(statement.parts[0], above - below) == problem.y[0] / unit
    loss = problem.weights / mean @ (level * above + (1 - level) * below)
    total = loss + sum(statement.penalties) / (unit * mean) if penalised else loss
    whole = cp.Problem(cp.Minimize(total), [split, *statement.constraints])
    try:
        report = outside.run(whole, solver)
    except SolverError as error:
        if not native:
            raise
        advice = "Use smooth=True, or another solver=."
        raise SolverError(f"The exact quantile's program could not be solved. {advice}") from error
    return statement.solution(program, report.optimal)
