"""The ridge on a surface's subgradients."""

from shapegam.constants import GRADIENT_RIDGE
from shapegam.design.problem import Problem
from shapegam.support.arrays import Array
from shapegam.terms.base import Term


def gradient_ridge(term: Term, problem: Problem, eta: Array) -> float:
    """The term's `sp`, per unit of Fisher weight at a smooth fit eta (K, n)."""
    typical = float(problem.working(eta)[0][term.output, term.output].mean())
    return typical * (GRADIENT_RIDGE if term.sp is None else term.sp)
