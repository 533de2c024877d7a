"""The native solver: least squares over generators, with exact curves growing their own knots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from shapegam.curve import Array, Curve, Planes
from shapegam.estimation import cones
from shapegam.estimation.irls import Working, irls
from shapegam.estimation.layout import Layout
from shapegam.program import Component, Program, Solution
from shapegam.shapes import OFF
from shapegam.solvers import active_set
from shapegam.solvers import generators as gen
from shapegam.solvers.runtime import across_cores

_MAX_ROUNDS = 500
# Scaled gradients, over the residual's norm: the aim, and what is accepted when rounding stops
# the solver first. A generator could still gain the square of that share of the deviance.
_PRECISION, _ACCEPTED = 1e-9, 3e-5


@dataclass(eq=False)
class System:
    """The unpenalised weighted least squares, over hats and over the current generators."""

    working: Working
    hats: tuple[Array, Array]
    gram: Array
    moment: Array


class Solver:
    """Holds a program's generators and cross-products between steps."""

    def __init__(self, program: Program, generators: Sequence[Array | None] = ()) -> None:
        self.program, self.problem = program, program.problem
        components = program.components
        self.layout = Layout(self.problem, [component.variable for component in components])
        self.growing = [b for b, component in enumerate(components) if self._grows(component)]
        tables = [
            self._first_table(component, warm)
            for component, warm in zip(
                components, generators or [None] * len(components), strict=True
            )
        ]
        self.table = cones.parametric_table(program)
        self._install(tables, range(len(components)))
        self._parametric: tuple[Working, tuple[Array, Array]] | None = None

    def _grows(self, component: Component) -> bool:
        return component.knots is None

    def _first_table(self, component: Component, warm: Array | None) -> Array:
        table = cones.first_table(component)
        if warm is None or (component.knots is not None and len(warm) != len(table)):
            return table
        warm = warm.copy()
        warm[:, gen.COST] = component.variation
        warm[[0, -1], gen.COST] = table[[0, -1], gen.COST]
        return warm

    def _placement(self, b: int, table: Array) -> tuple[int, Array, Array, bool]:
        component = self.program.components[b]
        axis = component.variable.axis
        x = axis.snapped if component.knots is None else axis.x
        return b, x, table[:, gen.KNOT], component.stepped

    def _install(self, tables: Sequence[Array], moved: Sequence[int]) -> None:
        self.layout.place([self._placement(b, tables[b]) for b in moved])
        self.table = np.concatenate([self.table[: self.layout.plain], *tables])
        self._system: System | None = None

    @property
    def tables(self) -> list[Array]:
        """Each curve's part of the table."""
        start = self.layout.start.tolist()
        return [self.table[first:stop] for first, stop in pairwise(start)]

    def system(self, working: Working) -> System:
        """The cross-products for this quadratic model; one pass over the rows, then cached."""
        if self._system is None or self._system.working is not working:
            layout = self.layout
            if self._parametric is None or self._parametric[0] is not working:
                self._parametric = (
                    working,
                    layout.parametric_products(working.weight, working.target),
                )
            gram, moment = layout.products(working.weight, working.target, self._parametric[1])
            reduced = cones.reduce_system(gram, moment, self.table, layout.start, layout.share)
            self._system = System(working, (gram, moment), *reduced)
        return self._system

    def system_at(self, eta: Array) -> System:
        """The cross-products around eta, which for a gaussian response are those of any eta."""
        if self._system is not None and self.problem.family.quadratic:
            return self._system
        return self.system(Working.at(self.problem, eta))

    def quadratic_penalty(self) -> tuple[Array, Array] | None:
        """S and s of the penalties c'Sc / 2 - s'c over the generators, if there are any."""
        layout, program = self.layout, self.program
        components = dict(enumerate(program.components))
        ridges = {b: c.ridge for b, c in components.items() if c.ridge and not c.variable.joint}
        rough = {b: c.roughness for b, c in components.items() if c.roughness is not None}
        if not (ridges or rough or np.any(program.ridge)):
            return None
        matrix, pull = np.zeros((len(self.table), len(self.table))), np.zeros(len(self.table))
        for b, ridge in ridges.items():
            matrix[layout.slots(b), layout.slots(b)] = ridge * layout.own_gram(b)
        if ridges:
            matrix, _ = cones.reduce_system(matrix, pull, self.table, layout.start, layout.share)
        plain = np.arange(layout.plain).reshape(self.problem.outputs, -1)
        matrix[plain, plain] = program.ridge
        for b, roughness in rough.items():
            root = roughness @ gen.slope_matrix(self.table[layout.slots(b)])
            matrix[layout.slots(b), layout.slots(b)] += root.T @ root
            pull[layout.slots(b)] = (root.T * components[b].anchor).sum(axis=1)
        return matrix, pull

    def _minimise(self, gram: Array, moment: Array, tolerance: float) -> bool:
        return bool(active_set.minimise(gram, moment, self.table, tolerance)[1])

    def _unmet(self, gram: Array, moment: Array) -> float:
        """The largest scaled gradient that a generator of the table could still follow."""
        return float(active_set.largest_violation(gram, moment, self.table))

    def step(self, working: Working) -> Solution:
        """Minimise the quadratic model plus the penalties, until no generator is violated."""
        layout, size = self.layout, working.size(working.target)
        floor = 1e-13 * size
        tolerance, violation, scale = floor, 0.0, size
        masses = {b: self._mass(b, working) for b in self.growing}
        for round_ in range(_MAX_ROUNDS):
            system, quadratic = self.system(working), self.quadratic_penalty()
            idle = self.table[:, gen.COEF] == 0
            gram, moment = system.gram, system.moment
            if quadratic is not None:
                gram, moment = gram + quadratic[0], moment + quadratic[1]
            solved = self._minimise(gram, moment, tolerance / 10)
            values = gen.to_values(self.table, layout.start, layout.share)
            eta = layout.predict(values)
            if not self.growing:
                violation = self._unmet(gram, moment)
                break
            residual = working.target - working.weigh(eta)
            scale = working.size(residual) + 1e-4 * size
            tolerance = _PRECISION * scale
            tables = self.tables
            refine = partial(self._refine, tables, values, residual, masses, tolerance)
            priced = across_cores(
                refine,
                self.growing,
                self.problem.n,
            )
            violation = max(worst for _, worst in priced)
            stalled = round_ > 0 and not self.table[idle, gen.COEF].any()
            if violation <= tolerance or stalled or round_ == _MAX_ROUNDS - 1:
                break
            moved = []
            for b, (table, worst) in zip(self.growing, priced, strict=True):
                if worst > tolerance:
                    tables[b] = table
                    moved.append(b)
            self._install(tables, moved)
        violation /= scale or 1.0
        beta = values[: layout.plain].reshape(self.problem.outputs, -1)
        curves = tuple(self._curve(b, values) for b in range(len(self.program.components)))
        return Solution(
            beta=beta,
            curves=curves,
            eta=eta,
            deviance=self.problem.deviance(eta),
            penalty=self._penalty(beta, curves, values),
            converged=solved and (violation <= _ACCEPTED or not self.growing),
            violation=violation,
            generators=tuple(table.copy() for table in self.tables),
        )

    def _penalty(self, beta: Array, curves: Sequence[Curve | Planes], values: Array) -> float:
        squares = np.sum(self.program.ridge * beta**2)
        for b, (component, curve) in enumerate(zip(self.program.components, curves, strict=True)):
            if component.roughness is not None:
                squares += np.sum((component.roughness @ curve.slopes[:-1] - component.anchor) ** 2)
            if component.ridge and not component.variable.joint:
                own = values[self.layout.slots(b)]
                squares += component.ridge * (own @ self.layout.own_gram(b) @ own)
        return float(squares / 2 + self.table[:, gen.COST] @ np.abs(self.table[:, gen.COEF]))

    def _curve(self, b: int, values: Array) -> Curve | Planes:
        slots = self.layout.slots(b)
        return cones.table_curve(self.program.components[b], self.table[slots], values[slots])

    def _mass(self, b: int, working: Working) -> tuple[Array, Array]:
        """Working and prior weights, summed at each distinct value."""
        component = self.program.components[b]
        axis, k = component.variable.axis, component.variable.output
        prior = np.bincount(axis.rank, axis.times(self.problem.weights, 2), len(axis.values))
        if self.problem.family.quadratic:
            return prior * (1 + component.ridge), prior
        fisher = np.bincount(axis.rank, axis.times(working.weight[k, k], 2), len(axis.values))
        # The floor keeps rounding in rows of no weight from looking like a violation.
        floor = 1e-8 * working.mean_weight * self.problem.n / self.problem.total_weight
        return fisher + (component.ridge + floor) * prior, prior

    def _pull(self, b: int, values: Array, residual: Array, prior: Array) -> Array:
        """Minus the objective's gradient in the curve's value at each distinct x."""
        component = self.program.components[b]
        axis, output = component.variable.axis, component.variable.output
        pull: Array = np.bincount(axis.rank, axis.times(residual[output]), len(axis.values))
        if component.ridge:
            pull -= component.ridge * prior * self._curve(b, values)(axis.values)
        return pull

    def _refine(
        self,
        tables: list[Array],
        values: Array,
        residual: Array,
        masses: dict[int, tuple[Array, Array]],
        tolerance: float,
        b: int,
    ) -> tuple[Array, float]:
        component, table, mass = self.program.components[b], tables[b], masses[b]
        axis, shape, cost = component.variable.axis, component.shape, float(component.variation)
        pull = self._pull(b, values, residual, mass[1])
        if axis.centred:
            pull -= mass[1] * (pull.sum() / (mass[1].sum() or 1.0))
        if component.by_steps:
            kind, sign, sides = gen.STEP, shape.slope, (shape.slope, OFF)
        else:
            kind, sign, sides = gen.RIGHT, shape.bend, shape.hinge_signs
        right, left = (
            np.zeros(len(pull))
            if side_sign == OFF
            else gen.price(pull, mass[0], axis.values, side, side_sign, cost, axis.centred)
            for side, side_sign in zip((kind, gen.LEFT), sides, strict=True)
        )
        return gen.refine(table, axis.values, right, left, kind, sign, cost, tolerance)

    def solve(self, start: Solution | None = None) -> Solution:
        """Run IRLS to the end."""
        return self.iterate(Working.at(self.problem, None if start is None else start.eta))

    def iterate(self, working: Working, tolerance: float | None = None) -> Solution:
        """Run IRLS from a quadratic model."""
        anchors = sum(float(np.vdot(c.anchor, c.anchor)) for c in self.program.components)
        return irls(self.problem, self.step, working, None, tolerance, anchors / 2)
