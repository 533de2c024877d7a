"""The native solver for the sup-norm penalty.

A curve of sup norm t is t times a mixture of centred curves in [-1, 1]. So the program is a
non-negative lasso over such curves, which are generated as the residual asks for them. The best
one's product with the residual is the dual norm, which gives the duality gap.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.products import dense_products
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.solvers.irls import Working, irls
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect, total
from shapegam.terms.penalties import Lasso, SupNorm

_EXCESS = 1e-7  # of the dual norm over 1; the relative duality gap is smaller still
_STALLED = 1e-4  # accepted once rounding stops all progress
_MAX_ROUNDS = 5_000


@dataclass(eq=False)
class _Atom:
    """A function from the unit ball of basis `owner`, and its value in each row."""

    owner: int
    effect: Effect
    rows: Array


class _Columns:
    """Dense columns, each of one linear predictor, with cross-products that grow as they do."""

    def __init__(self, problem: Problem, working: Working) -> None:
        self.working, self.classes = working, np.arange(problem.outputs)
        self.rows, self.outputs = problem.columns[:0], self.classes[:0]
        self.gram, self.moment = np.zeros((0, 0)), np.zeros(0)
        outputs = np.repeat(self.classes, len(problem.columns))
        self.add(np.tile(problem.columns, (problem.outputs, 1)), outputs)

    def add(self, rows: Array, outputs: Array) -> None:
        old, weight = len(self.rows), self.working.weight
        self.rows, self.outputs = np.vstack([self.rows, rows]), np.append(self.outputs, outputs)
        self.moment = np.append(self.moment, np.sum(rows * self.working.target[outputs], axis=1))
        self.gram = np.pad(self.gram, (0, len(rows)))
        self.gram[:, old:] = dense_products(self.rows, self.outputs, rows, outputs, weight)
        self.gram[old:] = self.gram[:, old:].T

    def keep(self, kept: Array) -> None:
        self.rows, self.outputs = self.rows[kept], self.outputs[kept]
        self.gram, self.moment = self.gram[np.ix_(kept, kept)], self.moment[kept]

    def predict(self, coef: Array) -> Array:
        return (coef * (self.outputs == self.classes[:, None])) @ self.rows


class SupSolver:
    """Solves programs that differ only in their weights, each from the solution of the last."""

    def __init__(self, program: Program) -> None:
        program.check("The sup-norm solver", {Lasso}, {SupNorm})
        self.program, self.problem = program, program.problem
        self.balls = [basis.unit_ball(self.problem.weights) for basis in program.bases]
        self.atoms: list[_Atom] = []
        self.table = program.plain_table(self.problem.width)
        self.plain = len(self.table)
        self.last: Solution | None = None

    def _costs(self, atoms: list[_Atom]) -> Array:
        return np.array([self.program.bases[atom.owner].weight(SupNorm) for atom in atoms])

    def _entering(
        self, residual: Array, among: set[int], floor: float
    ) -> tuple[list[_Atom], float]:
        """The best functions of the most violated bases, and the largest relative violation."""
        found, bases = [], self.program.bases
        for b in sorted(among):
            (reach, make), cost = self.balls[b](residual), bases[b].weight(SupNorm)
            if reach > cost * (1 + _EXCESS) + floor:
                found.append(((reach - cost) / reach, b, make))
        found.sort(key=lambda item: -item[0])
        best = ((b, make()) for _, b, make in found[: 10 + 2 * len({a.owner for a in self.atoms})])
        atoms = [_Atom(b, effect, bases[b].term.contribution(effect)) for b, effect in best]
        return atoms, found[0][0] if found else 0.0

    def step(self, working: Working) -> Solution:
        """Minimise the quadratic model plus the penalty."""
        problem, bases, size = self.problem, self.program.bases, working.size(working.target)
        floor = 1e-12 * size * np.sqrt(working.mean_weight * problem.n)
        columns, new, value = _Columns(problem, working), self.atoms, np.inf
        for round_ in range(_MAX_ROUNDS):
            if new:
                outputs = np.array([bases[atom.owner].term.output for atom in new])
                columns.add(np.array([atom.rows for atom in new]), outputs)
            before = value
            value = active_set.minimise(columns.gram, columns.moment, self.table, 1e-13 * size)[0]
            keep = (self.table[:, gen.COEF] != 0) | (np.arange(len(self.table)) < self.plain)
            self.atoms = list(compress(self.atoms, keep[self.plain :]))
            self.table = self.table[keep]
            columns.keep(keep)
            eta = columns.predict(self.table[:, gen.COEF])
            residual = working.target - working.weigh(eta)
            # Finish the terms that are in the model before looking at all the others.
            new, excess = self._entering(residual, {atom.owner for atom in self.atoms}, floor)
            if not new or value >= before:
                new, excess = self._entering(residual, set(range(len(bases))), floor)
            if not new or (value >= before and excess < _STALLED) or round_ == _MAX_ROUNDS - 1:
                break
            self.atoms, costs = [*self.atoms, *new], self._costs(new)
            self.table = np.vstack([self.table, gen.new_table(0 * costs, gen.PLAIN, 1, costs)])
        coef = self.table[:, gen.COEF]
        parts: dict[int, list[Effect]] = {}
        for atom, weight in zip(self.atoms, coef[self.plain :], strict=True):
            parts.setdefault(atom.owner, []).append(atom.effect.scaled(weight))
        effects = tuple(total(parts.get(b) or [basis.term.flat()]) for b, basis in enumerate(bases))
        beta = coef[: self.plain].reshape(problem.outputs, -1).copy()
        values = problem.deviance(eta), float(self.table[:, gen.COST] @ np.abs(coef))
        return Solution(beta, effects, eta, *values, excess < _STALLED, violation=excess)

    def solve(self, program: Program, start: Solution | None = None) -> Solution:
        """The solution for new weights. It keeps its own start."""
        self.program = program
        self.table[:, gen.COST] = np.append(program.by_column(Lasso), self._costs(self.atoms))
        working = Working.at(self.problem, self.last.eta if self.last else None)
        self.last = irls(self.problem, self.step, working)
        return self.last
