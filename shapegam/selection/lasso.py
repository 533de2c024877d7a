"""The convexity and isotonic pattern lassos, and reading a pattern off their curves."""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.curve import Array, Curve, Planes
from shapegam.estimation.irls import Working
from shapegam.problem import Problem, Variable
from shapegam.program import Backend, Component, Program, Solution
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern
from shapegam.selection.search import search
from shapegam.shapes import EITHER, OFF, SHAPES

_ALPHAS = np.geomspace(1, 1e-4, 33)
_PATIENCE = 7


def lasso_component(
    problem: Problem,
    variable: Variable,
    alpha: float,
    standardize: bool = True,
    free_line: bool = False,
) -> Component:
    """A curve under the total-variation penalty. An open one has both its parts."""
    shapes = [SHAPES[label] for label in variable.menu if label != "zero"] or [SHAPES["zero"]]
    steps = bool(variable.columns) or all(shape.monotone_only for shape in shapes)
    shape = shapes[0] if len(shapes) == 1 and not variable.columns else SHAPES["s"]
    unit = 1.0 if steps or not standardize else spread(problem, variable)
    weight = alpha * problem.total_weight * unit
    return Component(variable, shape, variation=weight, free_line=free_line, steps=steps)


def spread(problem: Problem, variable: Variable) -> float:
    """The population standard deviation of a curve's argument."""
    axis = variable.axis
    weights = problem.weights if axis.by is None else problem.weights * (axis.by != 0)
    share = weights / (weights.sum() or 1.0)
    return float(np.sqrt(share @ (axis.x - share @ axis.x) ** 2)) or 1.0


def negligible_effect(problem: Problem) -> float:
    """The size, on the link scale, below which a curve is an outside solver's zero."""
    return 1e-5 * float(
        np.sqrt(problem.null_deviance / (Working.at(problem).mean_weight * problem.n))
    )


def decode(curve: Curve | Planes, menu: tuple[str, ...], negligible: float) -> tuple[str, float]:
    """The label on the menu that the curve breaks least, and the share of its minor part."""
    rises = np.diff(curve.values)
    if len(menu) == 1 or np.abs(rises).sum() <= negligible:
        return menu[0], 0.0
    bends = np.diff(curve.slopes[:-1]) * np.ptp(curve.knots)
    bends = np.where(np.abs(bends) > max(10 * negligible, 1e-6 * np.abs(rises).sum()), bends, 0.0)

    def against(changes: Array, sign: int) -> float:
        total = np.abs(changes).sum()
        if sign == EITHER or not total:
            return 0.0
        return 1.0 if sign == OFF else float(np.maximum(-sign * changes, 0).sum() / total)

    def breach(label: str) -> float:
        return against(rises, SHAPES[label].slope) + against(bends, SHAPES[label].bend)

    # A larger cone must earn its place, or `s`, which nothing breaks, would always win.
    label = min(
        (name for name in menu if name != "zero"),
        key=lambda name: breach(name) + 0.03 * SHAPES[name].size,
    )
    return label, 0.0 if label == "lin" else breach(label)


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
    fitter, problem = criterion.fitter, criterion.fitter.problem
    components = tuple(
        lasso_component(problem, replace(variable, menu=menu), alpha)
        if len(menu) > 1
        else fitter.component(j, menu[0])
        for j, (variable, menu) in enumerate(zip(fitter.variables, criterion.menus, strict=True))
    )
    components = tuple(replace(component, ridge=fitter.ridge) for component in components)
    solution = backend(Program(problem, components), start)
    negligible = negligible_effect(problem)
    labels, mixed = zip(
        *(decode(c, m, negligible) for c, m in zip(solution.curves, criterion.menus, strict=True)),
        strict=True,
    )
    return Decoded(labels, mixed, alpha, solution.objective / problem.total_weight), solution


def lasso_pattern(criterion: Criterion, alpha: float | None, backend: Backend) -> Decoded:
    """Decode at `alpha`, or at the alpha whose pattern scores best once pruned by the criterion."""
    if alpha is not None:
        return _decode_at(criterion, alpha, backend, None)[0]
    fitter = criterion.fitter
    # No generator has a standard deviation above 1, so this alpha keeps every term out.
    largest = float(
        np.sqrt(np.sum(fitter.null.score**2 / fitter.problem.weights) / fitter.problem.total_weight)
    )
    best, best_total, solution, waited = None, np.inf, None, 0
    empty: Pattern = ()
    for candidate in largest * _ALPHAS:
        decoded, solution = _decode_at(criterion, float(candidate), backend, solution)
        pruned = search(criterion.inside(decoded.pattern))
        total = criterion.total(pruned)
        if best is None or total < best_total:
            best, best_total, waited = replace(decoded, pattern=pruned), total, 0
        empty = empty or decoded.pattern
        waited += decoded.pattern != empty
        crowded = sum(len(curve.knots) - 2 for curve in solution.curves) > fitter.problem.nobs / 3
        if waited > _PATIENCE or crowded:
            break
    assert best is not None
    return best
