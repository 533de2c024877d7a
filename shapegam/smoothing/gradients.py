"""The ridge on a surface's subgradients, by cross-validation on some of the rows."""

from dataclasses import replace

import numpy as np

from shapegam.constants import GRADIENT_RIDGES, RIDGE_TUNING_ROWS
from shapegam.design.problem import Problem
from shapegam.design.rebasing import orthonormalise
from shapegam.losses import resolve_loss
from shapegam.solvers.backends import solve_natively
from shapegam.solvers.program import Program
from shapegam.support.arrays import Array
from shapegam.terms.axis import Axis
from shapegam.terms.base import Basis
from shapegam.terms.penalties import GradientRidge


def gradient_ridge(basis: Basis, problem: Problem, eta: Array, part: Array) -> float:
    """The weight, from a smooth fit eta (K, n) in which the term's function is `part` (n,)."""
    term, k, (weight, score) = basis.term, basis.term.output, problem.working(eta)
    typical, ones = float(weight[k, k].mean()), np.ones((1, problem.n))
    if term.sp is not None or problem.n < 12:
        return typical * (GRADIENT_RIDGES[1] if term.sp is None else term.sp)
    weights = np.maximum(weight[k, k] / typical, 0.05)
    y = part + score[k] / (weights * typical)
    order = np.lexsort((y, *term.axis.x.T))  # so that the order of the rows plays no part
    rows = np.random.default_rng(0).permutation(order)[:RIDGE_TUNING_ROWS]
    own = replace(term, axis=Axis(term.axis.x), output=0)
    alone = Problem(y[None], weights, 0 * ones, resolve_loss("gaussian"), ones, terms=(own,))
    errors = np.zeros(len(GRADIENT_RIDGES))
    for fold in (slice(first, None, 3) for first in range(3)):
        held, rebased = alone.take(rows[fold]), orthonormalise(alone.take(np.delete(rows, fold)))
        for r, ridge in enumerate(GRADIENT_RIDGES):
            trial = replace(basis, term=rebased.problem.terms[0]).penalised(GradientRidge(ridge))
            fitted = solve_natively(Program(rebased.problem, (trial,)))
            pairs = zip(held.terms, fitted.effects, strict=True)
            errors[r] += held.deviance(held.link(rebased.coefficients(fitted.beta), pairs))
    # More rows need less shrinkage than the folds did.
    return typical * GRADIENT_RIDGES[int(errors.argmin())] * np.sqrt(len(rows) * 2 / 3 / problem.n)
