"""The exact quantile: the least pinball loss, as a linear program, plus any quadratic penalties."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize
from scipy.sparse import linalg

from shapegam.design.predictor import parametric_matrix
from shapegam.design.problem import Problem
from shapegam.errors import SolverError
from shapegam.losses.quantile import pinball
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array

_FAR = 1e3  # a residual of so many scales is sure of its sign, and its size would cost digits
_ON_THE_FIT = 1e-6  # scales


def solve_exactly(
    program: Program, level: float, solver: str, near: Array, scales: Array
) -> tuple[Solution, Array]:
    """The solution, and each row's slope of the loss there.

    `near` (1, n) is a fit close to it, and `scales` (n,) the size of each row's noise.
    """
    problem = program.problem
    rest, reach = problem.y - problem.offset, _FAR * scales
    unit = float(np.median(scales) + 1e-3 * near.std())
    while True:
        # Only the sign of a residual matters, so a far response may come closer on its own side.
        y = np.clip(rest, near - reach, near + reach)
        own = replace(program, problem=replace(problem, y=y, offset=0 * y))
        if solver == "native" and not (program.bases or problem.random):
            solution = _by_the_dual(own.problem, level, (y - near)[0] / scales, unit)
        else:
            from shapegam.solvers.pinball_conic import solve  # imports cvxpy

            solution = solve(own, level, solver, unit)
        if (np.abs(solution.eta - near) < reach / 2)[y != rest].all():
            deviance = 2 * float(problem.weights @ pinball(rest - solution.eta, level)[0])
            residuals = (rest - solution.eta)[0] / scales
            solution = replace(solution, deviance=deviance, effects=_sized(solution, residuals))
            return solution, _slopes(problem, level, residuals)
        reach = reach * _FAR


def _sized(solution: Solution, residuals: Array) -> tuple[Any, ...]:
    """The effects. One that cannot tell its df gets those of the rows on the fit that are left."""
    effects: Any = solution.effects
    sizes = np.array([effect.dimension(True) for effect in effects])
    left = np.sum(np.abs(residuals) < _ON_THE_FIT) - solution.beta.size - np.nansum(sizes)
    edf = float(max(left, 0) / max(np.isnan(sizes).sum(), 1))
    return tuple(
        replace(e, edf=edf) if np.isnan(s) else e for e, s in zip(effects, sizes, strict=True)
    )


def _slopes(problem: Problem, level: float, residuals: Array) -> Array:
    """Rows on the fit have whatever slopes balance the columns. Not every solver reports them."""
    on, slopes = np.abs(residuals) < _ON_THE_FIT, level - (residuals < 0)
    if on.any() and problem.width:
        columns = parametric_matrix(problem.columns, problem.factors).T * problem.weights
        slopes[on] = linalg.lsqr(columns.tocsc()[:, on], -(columns @ (slopes * ~on)))[0]
    return slopes


def _by_the_dual(problem: Problem, level: float, guess: Array, unit: float) -> Solution:
    """Maximise y'Wa where X'Wa = 0, which has a constraint for each column and not for each row.

    Rows whose residual is far from zero by the `guess` keep its sign, unless the solution refutes
    it (Portnoy and Koenker 1997).
    """
    y, slopes = problem.y[0] / unit, level - (guess < 0)
    if not problem.width:
        return Solution(problem.y[:, :0], (), 0 * problem.y, 0.0)
    columns = parametric_matrix(problem.columns, problem.factors)
    weights, ranks = problem.weights / problem.weights.mean(), np.argsort(np.argsort(np.abs(guess)))
    count = 200 + 4 * np.sqrt(problem.n * problem.width)
    free = ranks < count
    while True:
        held, box = (
            columns.T @ (weights * slopes * ~free),
            np.outer(weights[free], [level - 1, level]),
        )
        found = optimize.linprog(-y[free], A_eq=columns[free].T, b_eq=-held, bounds=box)
        if found.status:
            if free.all():
                raise SolverError(
                    f"The linear program failed: {found.message} Try another solver=."
                )
            free |= ranks < (count := 2 * count)
            continue
        beta = -found.eqlin.marginals
        residuals = y - columns @ beta
        if not (wrong := ~free & (residuals * slopes < 0)).any():
            break
        free |= wrong
    slopes[free] = found.x / weights[free]
    loss = weights @ pinball(residuals, level)
    gap = abs(loss - weights @ (slopes * residuals)) / (loss + 1e-9 * problem.n)
    beta = unit * beta[None]
    return Solution(beta, (), problem.link(beta, ()), 0.0, violation=float(gap))
