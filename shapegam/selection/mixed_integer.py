"""The mixed-integer program on an outside solver, which brings the branch and cut."""

import time

import numpy as np

from shapegam.selection.branch import Proof
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern
from shapegam.selection.search import search
from shapegam.solvers import conic, outside
from shapegam.terms.base import Basis

_HEADROOM = 10.0


def norm_bound(criterion: Criterion, pattern: Pattern) -> float:
    """B: well above the norm of the response, and of every curve that the search found."""
    fitter, problem = criterion.fitter, criterion.fitter.problem
    present = [t for t, shape in zip(fitter.terms, pattern, strict=True) if shape != "zero"]
    curves = zip(present, fitter.solution(pattern).effects, strict=True)
    squares = [problem.weights @ term.contribution(curve) ** 2 for term, curve in curves]
    response = problem.null_deviance * problem.weights.mean() / fitter.null.mean_weight
    return _HEADROOM * float(np.sqrt(max([response, *squares])))


def state(
    criterion: Criterion, bound: float, fixed: Pattern | None = None
) -> tuple[conic.Statement, list[dict]]:
    """The program of a criterion. With one alpha, a cone inside another adds nothing."""
    fitter = criterion.fitter

    def offered(j: int, shape: str) -> bool:
        larger = (s != shape and fitter.terms[j].holds(s, shape) for s in criterion.menus[j])
        return criterion.alpha is None or shape == "zero" or not any(larger)

    def choice(j: int, shape: str) -> tuple[Basis | None, float]:
        return None if shape == "zero" else fitter.basis(j, shape), criterion.costs[j][shape]

    menus = enumerate(criterion.menus)
    choices = [{s: choice(j, s) for s in menu if offered(j, s)} for j, menu in menus]
    return conic.mixed_integer(fitter.problem, choices, bound, fixed)


def branch_and_cut(
    criterion: Criterion, incumbent: Pattern, deadline: float, solver: str, bound: float
) -> Proof:
    """The solver's best pattern with norms up to `bound`; the incumbent if that is better."""
    statement, binaries = state(criterion, bound)
    program = statement.cvxpy_problem()
    report = outside.run(program, solver, max(deadline - time.monotonic(), 0.01))
    if program.value is None:
        return Proof(incumbent, 0.0, False, report.nodes)
    found = tuple(max(own, key=lambda shape: float(own[shape].value)) for own in binaries)
    pattern = min(search(criterion.inside(found), found), incumbent, key=criterion.total)
    total, bound = criterion.total(pattern), (program.value - report.shortfall) * statement.scale
    if not criterion.fitter.problem.loss.quadratic:  # cvxpy's objective leaves out a constant
        bound += criterion.total(found) - program.value * statement.scale
    lower = total if report.optimal else float(np.clip(bound, 0, total))
    return Proof(pattern, lower, report.optimal, report.nodes)
