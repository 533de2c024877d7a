"""Jointly convex and concave terms, alone or beside others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from shapegam.curve import Array, Curve, Planes
from shapegam.errors import InputError
from shapegam.estimation.native import Solver
from shapegam.estimation.parametric import orthonormalise
from shapegam.estimation.smoothing import Smoothed
from shapegam.families import resolve_family
from shapegam.problem import Axis, Problem, Variable
from shapegam.program import Component, Program, Solution
from shapegam.shapes import EITHER, SHAPES
from shapegam.solvers import active_set
from shapegam.solvers import generators as gen
from shapegam.solvers.interior import Surface, minimise_joint

MAX_POINTS = 6_000
_TRACE_RIDGE = 1e-10  # picks one among equally good gradients
_RIDGES = (1e-3, 1e-2, 1e-1)
_TUNING_ROWS = 240


class JointSolver(Solver):
    """A surface has a free value at each of its points, and the interior-point method ties them."""

    def __init__(self, program: Program, generators: Sequence[Array | None] = ()) -> None:
        self.surfaces: dict[int, Surface] = {}
        for b, component in enumerate(program.components):
            if component.variable.joint:
                points, _, spread = component.variable.axis.points
                if len(points) > MAX_POINTS:
                    raise InputError(
                        f"The joint term {component.variable.name} has "
                        f"{len(points):,} distinct points; the "
                        f"limit is {MAX_POINTS:,}. Round its columns, "
                        "use fewer rows, or use additive terms."
                    )
                self.surfaces[b] = Surface(
                    (points - points.mean(axis=0)) / spread, 0, component.shape.bend, 0.0
                )
        self._edf: dict[int, float] = {}
        self._unit, self._gap = 1.0, 0.0
        super().__init__(program, generators)

    def _grows(self, component: Component) -> bool:
        return not component.variable.joint and super()._grows(component)

    def _first_table(self, component: Component, warm: Array | None) -> Array:
        if not component.variable.joint:
            return super()._first_table(component, warm)
        return gen.new_table(np.arange(len(component.variable.axis.points[0])), gen.PLAIN, EITHER)

    def _placement(self, b: int, table: Array) -> tuple[int, Array, Array, bool]:
        if b not in self.surfaces:
            return super()._placement(b, table)
        return (
            b,
            self.program.components[b].variable.axis.points[1].astype(float),
            table[:, gen.KNOT],
            True,
        )

    def _minimise(self, gram: Array, moment: Array, tolerance: float) -> bool:
        table, layout, problem = self.table, self.layout, self.problem
        in_surface = np.zeros(len(table), dtype=bool)
        for b in self.surfaces:
            in_surface[layout.slots(b)] = True
        used = np.flatnonzero(gen.in_use(table) & ((np.diag(gram) > 0) | in_surface))
        # In units where a row weighs 1, a value is about 1, and any other generator has norm 1.
        assert self._system is not None
        weight = self._system.working.mean_weight
        self._unit = np.sqrt(max(problem.null_deviance, 0.0) / (weight * problem.n)) or 1.0
        scale = np.where(
            in_surface[used], 1.0, np.sqrt(weight / np.maximum(np.diag(gram)[used], 1e-300))
        )
        scaled = gram[np.ix_(used, used)] * np.outer(scale, scale / weight)
        spans = {}
        for b, surface in self.surfaces.items():
            surface.first = int(np.searchsorted(used, layout.start[b]))
            surface.ridge = max(self.program.components[b].ridge / weight, _TRACE_RIDGE)
            spans[b] = span = slice(surface.first, surface.first + len(surface.points))
            if self.program.components[b].variable.axis.centred:  # which hides the level; pin it
                scaled[span, span] += 1 / len(surface.points)
        target = moment[used] * scale / (weight * self._unit)
        coef, factor, converged, self._gap = minimise_joint(
            scaled, target, table[used, gen.SIGN], list(self.surfaces.values())
        )
        influence = lapack.dpotri(factor, lower=True)[0]
        products = np.tril(influence * scaled)
        for b, span in spans.items():
            trace = (products.sum(axis=0) + products.sum(axis=1) - np.diag(products))[span].sum()
            # The pinned level is no freedom of a centred surface.
            self._edf[b] = max(float(trace) - self.program.components[b].variable.axis.centred, 0.0)
        table[used, gen.COEF] = coef * scale * self._unit
        # The active set then gives the other terms their exact zeros.
        rest, others = table[~in_surface], np.flatnonzero(~in_surface)
        rest[:, gen.COEF] = 0.0
        left = moment[others] - gram[np.ix_(others, in_surface)] @ table[in_surface, gen.COEF]
        solved = active_set.minimise(gram[np.ix_(others, others)], left, rest, tolerance)[1]
        table[others] = rest
        return bool(converged and solved)

    def _unmet(self, gram: Array, moment: Array) -> float:
        """The interior-point method's own gap, in the units of the residual's norm."""
        return self._gap * self._unit

    def _penalty(self, beta: Array, curves: Sequence[Curve | Planes], values: Array) -> float:
        components = self.program.components
        squares = sum(
            components[b].ridge * np.sum((self._unit * s.gradients) ** 2)
            for b, s in self.surfaces.items()
        )
        return super()._penalty(beta, curves, values) + float(squares) / 2

    def _curve(self, b: int, values: Array) -> Curve | Planes:
        if b not in self.surfaces:
            return super()._curve(b, values)
        surface, own = self.surfaces[b], values[self.layout.slots(b)]
        points, _, spread = self.program.components[b].variable.axis.points
        heights, gradients = surface.least_gradients(surface.sign * own / self._unit)
        scale = surface.sign * self._unit
        return Planes(
            points, scale * heights, scale * gradients / spread, surface.sign, self._edf[b]
        )


def gradient_ridge(variable: Variable, smoothed: Smoothed | None) -> float:
    """The ridge on a smooth joint term's subgradients, by cross-validation on some of the rows.

    `smoothed` is the model with a quadratic surface in the term's place, which gives the part of
    the working response that is the term's to explain.
    """
    if not variable.smooth or smoothed is None:
        return 0.0
    problem, solution, k = smoothed.program.problem, smoothed.solution, variable.output
    weight, score = problem.working(solution.eta)
    typical = float(weight[k, k].mean())
    if variable.sp is not None or problem.n < 12:
        return typical * (_RIDGES[1] if variable.sp is None else variable.sp)
    quadratic = np.vstack([np.ones(problem.n), variable.axis.quadratic_columns()]).T
    weights = np.maximum(weight[k, k] / typical, 0.05)
    y = quadratic @ np.linalg.lstsq(quadratic, solution.eta[k])[0] + score[k] / (weights * typical)
    order = np.lexsort((y, *variable.axis.x.T))  # so that the order of the rows plays no part
    rows = np.random.default_rng(0).permutation(order)[:_TUNING_ROWS]
    own = replace(variable, axis=Axis(variable.axis.x), output=0)
    alone = Problem(
        y[None],
        weights,
        np.zeros((1, problem.n)),
        resolve_family("gaussian"),
        np.ones((1, problem.n)),
        (own,),
    )
    losses = np.zeros(len(_RIDGES))
    for fold in range(3):
        held, rebased = (
            rows[fold::3],
            orthonormalise(alone.take(np.delete(rows, slice(fold, None, 3)))),
        )
        for r, ridge in enumerate(_RIDGES):
            component = Component(
                rebased.problem.variables[0], SHAPES[variable.menu[0]], ridge=ridge
            )
            fitted: Solution = JointSolver(Program(rebased.problem, (component,))).solve()
            guess = rebased.coefficients(fitted.beta)[0, 0] + fitted.curves[0](
                variable.axis.x[held]
            )
            losses[r] += weights[held] @ (y[held] - guess) ** 2
    # More rows need less shrinkage than the folds did.
    return typical * _RIDGES[int(losses.argmin())] * np.sqrt(len(rows) * 2 / 3 / problem.n)
