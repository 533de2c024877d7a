"""AC/DC screening: an additive convex fit, then a concave one for each variable it left out.

If the truth is convex, additive or not, no variable that matters is missed by both stages (Xu,
Chen and Lafferty 2016).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.design.problem import Problem
from shapegam.selection.lasso import negligible_effect
from shapegam.solvers.program import Backend, Program
from shapegam.solvers.sup_norm import SupSolver
from shapegam.support.arrays import Array
from shapegam.support.runtime import computing
from shapegam.terms.base import Candidate
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import SupNorm

_NULL_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Screened:
    """Each term's effect, its sup norm, and the stage ("AC", "DC" or "") that selected it."""

    alpha: float
    effects: tuple[Effect, ...]
    norms: Array
    stages: tuple[str, ...]
    converged: bool


def _norm(effect: Effect) -> float:
    return float(np.abs(effect.values).max(initial=0.0))


def _noise_threshold(solver: SupSolver) -> float:
    """The alpha that keeps every term out on nearly all draws of unit noise."""
    problem, bases = solver.problem, solver.program.bases
    rng, reaches = np.random.default_rng(0), []
    for b in np.arange(_NULL_DRAWS) * len(bases) // _NULL_DRAWS:
        noise = np.empty(problem.n)  # dealt out by rank, so that the rows' order plays no part
        noise[np.argsort(bases[b].term.axis.x, kind="stable")] = rng.standard_normal(problem.n)
        reaches.append(solver.balls[b]((noise * np.sqrt(problem.weights))[None])[0])
    # The reach is about the root of a gamma variable, whose tail is extrapolated.
    squares = np.square(reaches)
    scale = squares.var() / squares.mean()
    false_alarms = np.clip((100 / problem.n) ** 3, 1e-4, 0.01)  # more rows can afford fewer
    tail = special.gammainccinv(squares.mean() / scale, false_alarms / len(bases))
    return float(np.sqrt(scale * tail)) / problem.total_weight


def _default_alpha(solver: SupSolver, program: Callable[[float], Program]) -> float:
    """The noise threshold times the spread of the residuals at that same alpha."""
    problem, threshold = solver.problem, _noise_threshold(solver)
    spread = first = np.sqrt(problem.null_deviance / problem.n)
    for _ in range(30):
        deviance = solver.solve(program(threshold * spread)).deviance
        before, spread = spread, max(np.sqrt(deviance / problem.n), 1e-3 * first)
        if spread >= 0.995 * before:
            break
    return float(threshold * spread)


@computing
def screen(
    problem: Problem, terms: Sequence[Candidate], alpha: float | None, backend: Backend | None
) -> Screened:
    """Screen terms beside a gaussian problem's columns. With no backend the native solver runs."""
    bases = {j: t.screened_basis("cvx") for j, t in enumerate(terms) if len(t.axis.values) > 1}

    def convex(weight: float) -> Program:
        penalty = SupNorm(weight * problem.total_weight)
        return Program(problem, tuple(basis.penalised(penalty) for basis in bases.values()))

    native = SupSolver(convex(1.0))
    if alpha is None:
        alpha = _default_alpha(native, convex) if bases else 0.0
    fitted = (backend or native.solve)(convex(alpha), None)
    penalty = SupNorm(alpha * problem.total_weight)
    effects, stages, converged = [t.flat() for t in terms], [""] * len(terms), fitted.converged
    negligible = negligible_effect(problem) * (1e-4 if backend is None else 1.0)
    rest = replace(problem.with_level_only(False), offset=problem.offset + fitted.eta)
    score = problem.working(fitted.eta)[1]
    for j, effect in zip(bases, fitted.effects, strict=True):
        stage = "AC"
        if _norm(effect) <= negligible:
            basis = terms[j].screened_basis("ccv").penalised(penalty)
            if backend is None and basis.unit_ball(problem.weights)(score)[0] <= penalty.weight:
                continue
            program = Program(rest, (basis,))
            concave = (backend or SupSolver(program).solve)(program, None)
            stage, effect, converged = "DC", concave.effects[0], converged and concave.converged
        if _norm(effect) > negligible:
            effects[j], stages[j] = effect, stage
    norms = np.array(list(map(_norm, effects)))
    return Screened(alpha, tuple(effects), norms, tuple(stages), converged)
