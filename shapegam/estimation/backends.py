"""Who solves a program."""

from functools import partial

from shapegam.estimation.isotonic import is_isotonic, solve_isotonic
from shapegam.estimation.joint import JointSolver
from shapegam.estimation.native import Solver
from shapegam.problem import Problem
from shapegam.program import Backend, Program, Solution

SOLVERS = ("native", "mosek", "clarabel", "scip")


def solve_natively(program: Program, start: Solution | None = None) -> Solution:
    """The active-set solver; with an interior-point step for joint terms."""
    if is_isotonic(program):
        return solve_isotonic(program)
    kind = JointSolver if any(c.variable.joint for c in program.components) else Solver
    return kind(program, start.generators if start else ()).solve(start)


def backend_for(solver: str, problem: Problem, integers: bool = False) -> Backend:
    """The named solver, once it is known to take this problem."""
    if solver == "native":
        return solve_natively
    from shapegam.solvers import conic  # imports cvxpy

    conic.check_solver(solver, problem, integers)
    return partial(conic.solve, solver)
