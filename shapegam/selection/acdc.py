"""AC/DC screening: an additive convex fit, then a concave one for each variable it left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.curve import Array, Curve, Planes
from shapegam.estimation.knots import coarse_knots
from shapegam.estimation.sup_norm import SupSolver, UnitBall
from shapegam.problem import Problem, Variable
from shapegam.program import Backend, Component, Program, Solution, flat_curve
from shapegam.selection.lasso import negligible_effect
from shapegam.shapes import SHAPES
from shapegam.solvers.runtime import computing

_NULL_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Screened:
    """Each variable's curve, its sup norm, and the stage ("AC", "DC" or "") that selected it."""

    alpha: float
    curves: tuple[Curve | Planes, ...]
    norms: Array
    stages: tuple[str, ...]
    converged: bool


def _component(problem: Problem, variable: Variable, label: str, alpha: float) -> Component:
    """A factor has no order, so its levels are free."""
    knots = coarse_knots(variable, problem.n) if variable.columns else None
    return Component(
        variable,
        SHAPES["s" if variable.columns else label],
        knots,
        sup=alpha * problem.total_weight,
    )


def _noise_threshold(problem: Problem, balls: list[UnitBall]) -> float:
    """The alpha that keeps every variable out on nearly all draws of unit noise."""
    rng, reaches = np.random.default_rng(0), []
    for draw in range(_NULL_DRAWS):
        ball = balls[draw * len(balls) // _NULL_DRAWS]
        noise = np.empty(
            problem.n
        )  # dealt out by rank, so that the order of the rows plays no part
        noise[np.argsort(ball.component.variable.axis.x, kind="stable")] = rng.standard_normal(
            problem.n
        )
        reaches.append(ball.reach((noise * np.sqrt(problem.weights))[None])[0])
    # The reach is about the root of a gamma variable, whose tail is extrapolated.
    squares = np.square(reaches)
    scale = squares.var() / squares.mean()
    false_alarms = np.clip((100 / problem.n) ** 3, 1e-4, 0.01)  # more rows can afford fewer
    tail = special.gammainccinv(squares.mean() / scale, false_alarms / len(balls))
    return float(np.sqrt(scale * tail)) / problem.total_weight


@computing
def screen(problem: Problem, alpha: float | None, backend: Backend | None) -> Screened:
    """Screen a gaussian problem. With no backend the native solver runs."""
    live = [j for j, variable in enumerate(problem.variables) if len(variable.axis.values) > 1]

    def convex(weight: float) -> Program:
        return Program(
            problem, tuple(_component(problem, problem.variables[j], "cvx", weight) for j in live)
        )

    native = SupSolver(convex(1.0))
    if alpha is None:
        alpha = _default_alpha(problem, native, convex) if live else 0.0
    fitted = native.solve(convex(alpha)) if backend is None else backend(convex(alpha), None)
    curves: list[Curve | Planes] = list(map(flat_curve, problem.variables))
    stages, converged = [""] * len(curves), fitted.converged
    negligible = negligible_effect(problem) * (1e-4 if backend is None else 1.0)
    rest = replace(problem, offset=problem.offset + fitted.eta, columns=problem.columns[:0])
    score = problem.working(fitted.eta)[1]
    for j, curve in zip(live, fitted.curves, strict=True):
        stage = "AC"
        if np.abs(curve.values).max() <= negligible:
            program = Program(rest, (_component(problem, problem.variables[j], "ccv", alpha),))
            if (
                backend is None
                and UnitBall(problem, program.components[0]).reach(score)[0]
                <= program.components[0].sup
            ):
                continue
            concave: Solution = (
                SupSolver(program).solve(program) if backend is None else backend(program, None)
            )
            stage, curve, converged = "DC", concave.curves[0], converged and concave.converged
        if np.abs(curve.values).max() > negligible:
            curves[j], stages[j] = curve, stage
    norms = np.array([np.abs(curve.values).max() for curve in curves])
    return Screened(alpha, tuple(curves), norms, tuple(stages), converged)


def _default_alpha(
    problem: Problem, solver: SupSolver, program: Callable[[float], Program]
) -> float:
    """The noise threshold times the spread of the residuals at that same alpha."""
    threshold, spread = (
        _noise_threshold(problem, solver.balls),
        np.sqrt(problem.null_deviance / problem.n),
    )
    floor = 1e-3 * spread
    for _ in range(30):
        before, spread = (
            spread,
            max(np.sqrt(solver.solve(program(threshold * spread)).deviance / problem.n), floor),
        )
        if spread >= 0.995 * before:
            break
    return float(threshold * spread)
