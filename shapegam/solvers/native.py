"""The native solver: IRLS around an active set of generators, to which a basis may add its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem
from shapegam.design.products import Products, Reduced
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.solvers.constrained import minimise_within
from shapegam.solvers.irls import Working, irls
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.support.runtime import across_cores
from shapegam.terms import inequalities
from shapegam.terms.base import Basis, Pricer
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Lasso, Penalty, Quadratic, Ridge, Roughness

_MAX_ROUNDS = 500
# Scaled gradients, over the residual's norm: the aim, and what is accepted when rounding stops
# the solver first. A generator could still gain the square of that share of the deviance.
_PRECISION, ACCEPTED = 1e-9, 3e-5


def pricer_of(basis: Basis, problem: Problem, working: Working) -> Pricer | None:
    """The basis's pricer under this quadratic model."""
    # The floor keeps rounding in rows of no weight from looking like a violation.
    floor = 1e-8 * working.mean_weight * problem.n / problem.total_weight
    return basis.pricer(problem.weights, None if problem.loss.quadratic else working.weight, floor)


@dataclass(eq=False)
class System:
    """The unpenalised weighted least squares, over the slots and over the current generators."""

    working: Working
    reduced: Reduced
    gram: Array
    moment: Array


class Solver:
    """Holds a program's generators and cross-products between steps."""

    takes: ClassVar[set[type[Penalty]]] = {Lasso, Quadratic}

    def __init__(self, program: Program, tables: Sequence[Array | None] = ()) -> None:
        """`tables` are those of an earlier solution, to start from."""
        self.program, self.problem = program, program.problem
        starts = zip(program.bases, tables or [None] * len(program.bases), strict=True)
        own = [basis.resumed(earlier) for basis, earlier in starts]
        self.layout = Layout(self.problem, program.bases, own)
        self.table = np.concatenate([program.plain_table(self.layout.rows.width), *own])
        self._system: System | None = None
        self.rules, self._breach = self._surface_rules(), 0.0
        self._whole: tuple[Working, Products] | None = None
        self._reduced: Reduced | None = None  # of those
        self.use(program)

    def use(self, program: Program) -> None:
        """Go on with a program that differs only in its quadratic penalties and its ridges."""
        on_columns: set[type[Penalty]] = {Ridge} if self.problem.factors else {Ridge, Lasso}
        program.check("The active-set solver", on_columns, self.takes)
        problem = program.problem
        if program.penalties != self.program.penalties or problem is not self.problem:
            self._system = self._reduced = None  # eliminated levels hold their ridge
        self.program, self.problem, self._ridge = program, problem, program.by_column(Ridge)
        self.layout.use(problem)
        if problem.random:
            self._ridge = np.where(problem.ridges, problem.ridges, self._ridge)
        self._quadratic: tuple[Array, Array] | None = None

    def _surface_rules(self) -> inequalities.Inequalities | None:
        sizes = np.diff(self.layout.start).tolist()
        return inequalities.of_bases(self.layout.bases, sizes, self.layout.plain)

    @property
    def tables(self) -> list[Array]:
        """Each basis's part of the table."""
        return [self.table[first:stop] for first, stop in pairwise(self.layout.start.tolist())]

    def free_table(self) -> Array:
        """The table without the shapes' constraints."""
        own = (basis.free_table() for basis in self.program.bases)
        return np.concatenate([self.table[: self.layout.plain], *own])

    def restate(self, gram: Array, moment: Array, table: Array) -> tuple[Array, Array]:
        """Cross-products over the slots, restated over the generators of a table."""
        return gen.restate(gram, moment, table, self.layout.start, self.layout.share)

    def reduced(self, working: Working) -> Reduced:
        """The cross-products over the slots. Other ridges need no new pass over the rows."""
        rows, ridge = self.layout.rows, self._ridge[0, self.layout.rows.width :]
        if not self.problem.random:
            return Reduced(working.products(rows), ridge)
        if self._whole is None or self._whole[0] is not working:
            self._whole = working, working.products(rows)
            self._reduced = None
        self._reduced = self._reduced or Reduced(self._whole[1], ridge)
        return self._reduced

    def working_at(self, eta: Array | None) -> Working:
        """The quadratic model around eta; one whose products are known, if that will do."""
        if self._whole is not None and self.problem.loss.quadratic:
            return self._whole[0]
        return Working.at(self.problem, eta)

    def system(self, working: Working) -> System:
        """The cross-products for this quadratic model; one pass over the rows, then cached."""
        if self._system is None or self._system.working is not working:
            net = self.reduced(working)
            self._system = System(working, net, *self.restate(net.gram, net.moment, self.table))
        return self._system

    def system_at(self, eta: Array) -> System:
        """The cross-products around eta, which for a gaussian response are those of any eta."""
        if self._system is not None and self.problem.loss.quadratic:
            return self._system
        return self.system(self.working_at(eta))

    def quadratic_penalty(self, table: Array) -> tuple[Array, Array]:
        """S and s of the penalties c'Sc / 2 - s'c, over the generators of a table."""
        layout, matrix, pull = self.layout, np.zeros((len(table), len(table))), np.zeros(len(table))
        matrix[np.diag_indices(layout.plain)] = self._ridge[:, : layout.rows.width].ravel()
        for b, basis in enumerate(self.program.bases):
            for penalty in basis.quadratics:
                slots = layout.slots(b)
                own_matrix, own_pull = penalty.quadratic(table[slots], layout.masses[b])
                matrix[slots, slots] += own_matrix
                pull[slots] += own_pull
        return matrix, pull

    def _penalised(self, system: System) -> tuple[Array, Array]:
        holders = self.program, *self.program.bases
        if not (self.problem.random or any(each.quadratics for each in holders)):
            return system.gram, system.moment
        self._quadratic = self._quadratic or self.quadratic_penalty(self.table)
        return system.gram + self._quadratic[0], system.moment + self._quadratic[1]

    def _minimise(self, gram: Array, moment: Array, tolerance: float) -> bool:
        if self.rules is None:
            return bool(active_set.minimise(gram, moment, self.table, tolerance)[1])
        assert self._system is not None
        size, start = self._system.working.size(self._system.working.target), self.layout.start
        self._breach = minimise_within(gram, moment, self.table, start, self.rules, size)
        return self._breach <= _PRECISION * size

    def _unmet(self, gram: Array, moment: Array) -> float:
        """The largest scaled gradient that a generator of the table could still follow."""
        if self.rules is not None:
            return self._breach
        return float(active_set.largest_violation(gram, moment, self.table))

    def fitted(self, table: Array, reduced: Reduced) -> tuple[Array, Array, Array]:
        """The slots' values, beta (K, width) and eta (K, n), at the coefficients of a table."""
        layout = self.layout
        values = gen.to_values(table, layout.start, layout.share)
        plain, levels = values[: layout.plain], reduced.levels(values[:-1])
        beta = np.concatenate([plain.reshape(len(levels), -1), levels], axis=1)
        return values, beta, layout.rows.predict(values, levels)

    def step(self, working: Working) -> Solution:
        """Minimise the quadratic model plus the penalties, until no generator is violated."""
        problem, layout, size = self.problem, self.layout, working.size(working.target)
        tolerance, scale = 1e-13 * size, size
        found = (pricer_of(basis, problem, working) for basis in layout.bases)
        pricers = {b: p for b, p in enumerate(found) if p}

        def price(b: int) -> tuple[Array, float]:
            return pricers[b](tables[b], values[layout.slots(b)], residual, tolerance)

        for round_ in range(_MAX_ROUNDS):
            system, idle = self.system(working), self.table[:, gen.COEF] == 0
            gram, moment = self._penalised(system)
            solved = self._minimise(gram, moment, tolerance / 10)
            (values, beta, eta), tables = self.fitted(self.table, system.reduced), self.tables
            if not pricers:
                violation = self._unmet(gram, moment)
                break
            residual = working.target - working.weigh(eta)
            scale = working.size(residual) + 1e-4 * size
            tolerance = _PRECISION * scale
            priced = dict(zip(pricers, across_cores(price, pricers, problem.n), strict=True))
            violation = max(worst for _, worst in priced.values())
            stalled = round_ > 0 and not self.table[idle, gen.COEF].any()
            if violation <= tolerance or stalled or round_ == _MAX_ROUNDS - 1:
                break
            moved = {b: table for b, (table, worst) in priced.items() if worst > tolerance}
            tables = [moved.get(b, table) for b, table in enumerate(tables)]
            self.table = np.concatenate([self.table[: layout.plain], *tables])
            layout.place(moved)
            self.rules = self.rules and self._surface_rules()
            self._system = self._quadratic = self._whole = None
        violation /= scale or 1.0
        own = [(table, values[layout.slots(b)]) for b, table in enumerate(tables)]
        return Solution(
            beta=beta,
            effects=tuple(self._effect(b, *each) for b, each in enumerate(own)),
            eta=eta,
            deviance=problem.deviance(eta),
            penalty=self._penalty(beta, own),
            converged=solved and (violation <= ACCEPTED or not pricers),
            violation=violation,
            tables=tuple(table.copy() for table in tables),
        )

    def penalty(self, beta: Array, own: Sequence[tuple[Array, Array]]) -> float:
        """The quadratic penalties, at these coefficients and each basis's table and values."""
        total = np.vdot(self._ridge * beta, beta) / 2
        for basis, each, masses in zip(self.program.bases, own, self.layout.masses, strict=True):
            total += sum(penalty.value(*each, masses) for penalty in basis.quadratics)
        return float(total)

    def _penalty(self, beta: Array, own: Sequence[tuple[Array, Array]]) -> float:
        costs = self.table[:, gen.COST] @ np.abs(self.table[:, gen.COEF])
        return self.penalty(beta, own) + float(costs)

    def _effect(self, b: int, table: Array, values: Array) -> Effect:
        return self.program.bases[b].effect(table, values)

    def solve(self, start: Solution | None = None) -> Solution:
        """Run IRLS to the end."""
        return self.iterate(Working.at(self.problem, None if start is None else start.eta))

    def iterate(self, working: Working, tolerance: float | None = None) -> Solution:
        """Run IRLS from a quadratic model."""
        return irls(self.problem, self.step, working, None, tolerance, self.null_penalty)

    @property
    def null_penalty(self) -> float:
        """The penalty when every coefficient is zero."""
        rough = (basis.penalties.get(Roughness) for basis in self.program.bases)
        return sum(float(np.vdot(each.anchor, each.anchor)) for each in rough if each) / 2
