"""The mixed-integer program on an outside solver, which brings the branch and cut."""

import time

import numpy as np

from shapegam.program import contribution
from shapegam.selection.branch import Proof
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern
from shapegam.selection.search import search
from shapegam.solvers import conic, outside

_HEADROOM = 10.0


def norm_bound(criterion: Criterion, pattern: Pattern) -> float:
    """B: well above the norm of the response, and of every curve that the search found."""
    fitter, problem = criterion.fitter, criterion.fitter.problem
    present = [v for v, label in zip(fitter.variables, pattern, strict=True) if label != "zero"]
    curves = zip(present, fitter.solution(pattern).curves, strict=True)
    squares = [problem.weights @ contribution(variable, curve) ** 2 for variable, curve in curves]
    response = problem.null_deviance * problem.weights.mean() / fitter.null.mean_weight
    return _HEADROOM * float(np.sqrt(max([response, *squares])))


def state(
    criterion: Criterion, bound: float, fixed: Pattern | None = None
) -> tuple[conic.Statement, list[dict]]:
    """The program of a criterion. With one alpha, a cone inside another adds nothing."""
    fitter = criterion.fitter

    def needed(j: int, label: str) -> bool:
        larger = any(
            other != label and fitter.contains(j, other, label) for other in criterion.menus[j]
        )
        return criterion.alpha is None or label == "zero" or not larger

    choices = [
        {
            label: (
                None if label == "zero" else fitter.component(j, label),
                criterion.costs[j][label],
            )
            for label in menu
            if needed(j, label)
        }
        for j, menu in enumerate(criterion.menus)
    ]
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
    found = tuple(max(own, key=lambda label: float(own[label].value)) for own in binaries)
    pattern = min(search(criterion.inside(found), found), incumbent, key=criterion.total)
    total, bound = criterion.total(pattern), (program.value - report.shortfall) * statement.scale
    # cvxpy's objective leaves out a constant, bar the gaussian's.
    bound += (
        0.0
        if criterion.fitter.problem.family.quadratic
        else criterion.total(found) - program.value * statement.scale
    )
    lower = total if report.optimal else float(np.clip(bound, 0, total))
    return Proof(pattern, lower, report.optimal, report.nodes)
