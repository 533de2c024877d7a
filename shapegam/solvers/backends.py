"""Who solves a program."""

from functools import partial

from shapegam.design.problem import Problem
from shapegam.solvers.isotonic import is_isotonic, solve_isotonic
from shapegam.solvers.joint import JointSolver
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Backend, Program, Solution

SOLVERS = ("native", "mosek", "clarabel", "scip")


def solve_natively(program: Program, start: Solution | None = None) -> Solution:
    """The active-set solver; with an interior-point step for joint terms."""
    if is_isotonic(program):
        return solve_isotonic(program)
    tables = start.tables if start else ()
    surfaces = {b: s for b, basis in enumerate(program.bases) if (s := basis.surface())}
    solver = JointSolver(program, surfaces, tables) if surfaces else Solver(program, tables)
    return solver.solve(start)


def backend_for(solver: str, problem: Problem, integers: bool = False) -> Backend:
    """The named solver, once it is known to take this problem."""
    if solver == "native":
        return solve_natively
    from shapegam.solvers import conic  # imports cvxpy

    conic.check_solver(solver, problem, integers)
    return partial(conic.solve, solver)
