"""The exact quantile: the least pinball loss, as a linear program, plus any quadratic penalties."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import linalg

from shapegam.design.predictor import parametric_matrix
from shapegam.design.problem import Problem
from shapegam.errors import SolverError
from shapegam.kernels import generators as gen
from shapegam.losses.quantile import pinball
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array, Sparse

_FAR = 1e3  # a residual of so many scales is sure of its sign, and its size would cost digits
_ON_THE_FIT = 1e-6  # scales
_MAX_ROUNDS, _PRECISION = 200, 1e-8  # of a generator's gradient, over its norm and the slopes'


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
        plain = not any(basis.penalties or basis.surface() for basis in program.bases)
        if solver == "native" and plain and not (problem.random or program.penalties):
            solution = _by_generators(own, level, near, scales, unit)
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


def _by_generators(
    program: Program, level: float, near: Array, scales: Array, unit: float
) -> Solution:
    """Solve over a few generators of each curve. The rows' slopes then price all the others."""
    problem, solver = program.problem, Solver(program)
    layout, y, weights = (
        solver.layout,
        problem.y[0] / unit,
        problem.weights / problem.weights.mean(),
    )
    if not (problem.width or program.bases):
        return Solution(problem.y[:, :0], (), 0 * problem.y, 0.0)
    pricers = {
        b: p for b, basis in enumerate(program.bases) if (p := basis.pricer(weights, None, 0.0))
    }
    if pricers:  # least squares has knots in about the right places
        solver.solve()
    table, eta, least, bar = solver.table, near[0], np.inf, _PRECISION * np.sqrt(problem.n)
    for _ in range(_MAX_ROUNDS):
        used, (slots, levels) = gen.in_use(table), layout.rows.matrices()
        to_values = gen.value_matrix(table, layout.start, layout.share)[:, used]
        columns = sparse.hstack([sparse.csr_array(slots @ to_values), levels], "csr")
        signs = np.append(table[used, gen.SIGN], np.full(levels.shape[1], gen.EITHER))
        coef, slopes = _by_the_dual(
            columns, signs, y, weights, level, (problem.y[0] - eta) / scales
        )
        table[:, gen.COEF], eta = 0.0, unit * (columns @ coef)
        table[used, gen.COEF], loss = (
            unit * coef[: used.sum()],
            weights @ pinball(y - eta / unit, level),
        )
        values, slots = (
            gen.to_values(table, layout.start, layout.share),
            map(layout.slots, range(len(program.bases))),
        )
        own = [(table[at].copy(), values[at]) for at in slots]
        priced = {}
        for b, price in pricers.items():
            held = own[b][0].copy()
            held[:, gen.COEF] += loss >= least * (1 - 1e-12)  # dropping idle ones could then cycle
            priced[b] = price(held, own[b][1], (weights * slopes)[None], bar)
        least, worst = min(least, loss), max((each for _, each in priced.values()), default=0.0)
        beta = np.append(values[: layout.plain], unit * coef[used.sum() :])[None]
        if worst <= bar:
            break
        layout.place(moved := {b: each for b, (each, _) in priced.items()})
        table = np.concatenate(
            [table[: layout.plain], *(moved.get(b, t) for b, (t, _) in enumerate(own))]
        )
    effects = tuple(basis.effect(*each) for basis, each in zip(program.bases, own, strict=True))
    gap = abs(loss - weights @ (slopes * (y - eta / unit))) / (loss + 1e-9 * problem.n)
    return Solution(beta, effects, eta[None], 0.0, converged=worst <= bar, violation=float(gap))


def _by_the_dual(
    columns: Sparse, signs: Array, y: Array, weights: Array, level: float, guess: Array
) -> tuple[Array, Array]:
    """Coefficients of those signs, and the rows' slopes a, which maximise y'Wa.

    That has a constraint on X'Wa for each column, and none for a row. Rows whose residual is far
    from zero by the `guess` keep its sign, unless the solution refutes it (Portnoy and Koenker).
    """
    slopes, ranks, either = (
        level - (guess < 0),
        np.argsort(np.argsort(np.abs(guess))),
        signs == gen.EITHER,
    )
    scale = np.where(either, 1.0, signs) / (np.sqrt((columns * columns).mean(axis=0)) + 1e-100)
    columns, count = sparse.csr_array(columns * scale), 200 + np.sqrt(len(y) * len(signs))
    free = ranks < count
    while True:
        held, matrix = columns.T @ (weights * slopes * ~free), columns[free].T.tocsr()
        rules = matrix[~either], -held[~either], matrix[either], -held[either]
        box = np.outer(weights[free], [level - 1, level])
        found = optimize.linprog(-y[free], *rules, box, options={"presolve": False})
        if found.status:
            if free.all():
                raise SolverError(
                    f"The linear program failed: {found.message} Try another solver=."
                )
            free |= ranks < (count := 2 * count)
            continue
        coef = np.empty(len(signs))
        coef[either], coef[~either] = (
            -found.eqlin.marginals,
            np.maximum(-found.ineqlin.marginals, 0),
        )
        if not (wrong := ~free & ((y - columns @ coef) * slopes < -1e-12)).any():
            break
        free |= wrong
    slopes[free] = found.x / weights[free]
    return coef * scale, slopes
