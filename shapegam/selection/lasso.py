"""The convexity and isotonic pattern lassos, and reading a pattern off their curves."""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern
from shapegam.selection.search import search
from shapegam.solvers.irls import Working
from shapegam.solvers.program import Backend, Program, Solution
from shapegam.terms.penalties import Lasso

_ALPHAS = np.geomspace(1, 1e-4, 33)
_PATIENCE = 7


def negligible_effect(problem: Problem) -> float:
    """The size, on the link scale, below which a curve is an outside solver's zero."""
    information = Working.at(problem).mean_weight * problem.n
    return 1e-5 * float(np.sqrt(problem.null_deviance / information))


@dataclass(frozen=True)
class Decoded:
    """A lasso fit's pattern, each term's share of the other sign, its alpha and objective."""

    pattern: Pattern
    mixed: tuple[float, ...]
    alpha: float
    objective: float


def _decode_at(
    criterion: Criterion, alpha: float, backend: Backend, start: Solution | None
) -> tuple[Decoded, Solution]:
    fitter, problem, menus = criterion.fitter, criterion.fitter.problem, criterion.menus
    lasso = Lasso(alpha * problem.total_weight)
    bases = tuple(
        replace(term, menu=menu).lasso_basis(problem.weights, lasso).penalised(fitter.ridge)
        if len(menu) > 1
        else fitter.basis(j, menu[0])
        for j, (term, menu) in enumerate(zip(fitter.terms, menus, strict=True))
    )
    solution, negligible = backend(Program(problem, bases), start), negligible_effect(problem)
    read = (e.nearest_shape(m, negligible) for e, m in zip(solution.effects, menus, strict=True))
    pattern, mixed = zip(*read, strict=True)
    return Decoded(pattern, mixed, alpha, solution.objective / problem.total_weight), solution


def lasso_pattern(criterion: Criterion, alpha: float | None, backend: Backend) -> Decoded:
    """Decode at `alpha`, or at the alpha whose pattern scores best once pruned by the criterion."""
    if alpha is not None:
        return _decode_at(criterion, alpha, backend, None)[0]
    problem, score = criterion.fitter.problem, criterion.fitter.null.score
    # No generator has a standard deviation above 1, so this alpha keeps every term out.
    largest = np.sqrt(np.sum(score**2 / problem.weights) / problem.total_weight)
    best, best_total, solution, waited = None, np.inf, None, 0
    empty: Pattern = ()
    for candidate in (largest * _ALPHAS).tolist():
        decoded, solution = _decode_at(criterion, candidate, backend, solution)
        pruned = search(criterion.inside(decoded.pattern))
        total = criterion.total(pruned)
        if best is None or total < best_total:
            best, best_total, waited = replace(decoded, pattern=pruned), total, 0
        empty = empty or decoded.pattern
        waited += decoded.pattern != empty
        crowded = sum(len(effect.knots) - 2 for effect in solution.effects) > problem.nobs / 3
        if waited > _PATIENCE or crowded:
            break
    assert best is not None
    return best
