"""The native solver for SLOPE and sparse additive models.

Plain columns go to the sorted-l1 kernel through a screened working set. A curve enters it as one
more column, its direction. That starts as the residual's projection on the cone, and Newton's
method then turns it, while pricing adds the generators that it lacks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.products import dense_products
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.kernels.sorted_l1 import minimise_ranked
from shapegam.solvers.irls import Working, irls
from shapegam.solvers.native import ACCEPTED, Solver, pricer_of
from shapegam.solvers.program import Program, Solution
from shapegam.solvers.turning import Direction, Turn
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis, Pricer
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Lasso, SortedL1

_TOLERANCE = 1e-9
_EXCESS = 1e-6  # of the dual norm over 1, that rounding may leave
_LAST_GAIN = 1e-8  # of the squared residual; a Newton step leaves about the square of its gain
_MAX_ROUNDS, _MAX_ORDERS = 300, 2_000
_UNSCREENED = 256
_COSTLY_GRAM = 2e7  # multiplications


class _Block:
    """One curve: its size, its direction, and its last projection."""

    def __init__(self, problem: Problem, basis: Basis) -> None:
        self.problem, self.basis, self.output = problem, basis, basis.term.output
        self._projector = Solver(Program(problem, (self.basis,)))
        self._weight = np.eye(problem.outputs)[:, :, None] * problem.weights
        self.size, self.seen, self.reach = 0.0, np.zeros(problem.n), 0.0
        self.point(Direction(self._projector.table, np.zeros(0), self.seen))

    def _norm(self, rows: Array) -> float:
        return float(np.sqrt(self.problem.weights @ rows**2 / self.problem.total_weight))

    def point(self, direction: Direction) -> None:
        """Take this direction. Pricing adds to `offered` the generators that it lacks."""
        self.table, self.values, self.rows = direction
        self.offered = self.table

    def bound(self, residual: Array) -> float:
        """No less than `project` would give, as a projection moves no further than its argument."""
        moved = (residual[self.output] - self.seen) / self.problem.weights
        return self.reach + self.problem.total_weight * self._norm(moved)

    def project(self, residual: Array) -> float:
        """Point where the residual has its largest product with a unit curve, and return that."""
        projected = self._projector.step(Working(self._weight, residual, np.zeros(residual.shape)))
        rows, layout = projected.eta[self.output], self._projector.layout
        if norm := self._norm(rows):
            table = self._projector.table.copy()
            table[:, gen.COEF] /= norm
            values = gen.to_values(table, layout.start, layout.share)[:-1]
            self.point(Direction(table, values, rows / norm))
        self.seen, self.reach = residual[self.output], self.problem.total_weight * norm
        return self.reach

    def curve(self) -> Effect:
        """Its fit."""
        if not self.size:
            return self.basis.term.flat()
        return self.basis.effect(self.table, self.size * self.values)


def dual_norm(pulls: Array, weights: Array) -> float:
    """The dual of the sorted-l1 norm."""
    totals = np.cumsum(weights[: len(pulls)])
    return float(np.max(np.cumsum(np.sort(pulls)[::-1]) / np.maximum(totals, 1e-300), initial=0.0))


class RankedSolver:
    """Solves programs that differ only in `ranked`, each from the solution of the last."""

    def __init__(self, program: Program) -> None:
        program.check("The sorted-l1 solver", {Lasso, SortedL1}, set())
        self.problem = problem = program.problem
        self.weights, bare = program.weight(SortedL1), problem.with_level_only(False)
        self.blocks = [_Block(bare, basis) for basis in program.bases]
        self.beta = np.zeros((problem.outputs, problem.width))
        penalised = program.by_column(Lasso).ravel() > 0
        self.free, self.penalised = np.flatnonzero(~penalised), np.flatnonzero(penalised)
        self.screened = len(self.penalised) > _UNSCREENED
        self._use(self.penalised[:0] if self.screened else self.penalised)
        self.working = Working.at(problem)
        self.last: Solution | None = None
        self._pulls, self._excess = np.zeros(len(self.penalised)), 0.0

    def _use(self, chosen: Array) -> None:
        """Make these flat indices into beta the working set."""
        self.chosen = np.append(self.free, chosen)
        self.outputs, which = np.divmod(self.chosen, max(self.beta.shape[1], 1))
        self.columns = self.problem.columns[which]
        self._cached: tuple[Array, Array] | None = None

    def pulls(self, residual: Array) -> Array:
        """The size of the gradient in each penalised coefficient, then in each curve."""
        plain = np.abs(residual @ self.problem.columns.T).ravel()[self.penalised]
        return np.append(plain, [block.project(residual) for block in self.blocks])

    def _screen(self, pulls: Array, weights: Array, keep: Array) -> bool:
        """Set the working set to `keep` and the columns that may be non-zero; say if any is new.

        This is the strong rule for SLOPE (Larsson, Bogdan and Wallin 2020).
        """
        likely = np.flatnonzero(pulls >= weights[-1])
        likely = likely[np.argsort(-pulls[likely])]
        # Curves may outrank every column, which leaves the columns smaller weights.
        surplus = np.cumsum(pulls[likely] - (1 - 1e-7) * weights[len(self.blocks) :][: len(likely)])
        count = np.flatnonzero(surplus >= 0)[-1] + 1 if (surplus >= 0).any() else 0
        new = self.penalised[likely[:count]]
        new = new[~np.isin(new, keep)][: max(100, len(keep) // 2)]
        if len(new) or len(keep) != len(self.chosen) - len(self.free):
            self._use(np.append(keep, new))
        return bool(len(new))

    def _table(self) -> Array:
        """The working set, of which those with a cost are ranked."""
        table = np.zeros((len(self.chosen), 5))
        table[len(self.free) :, gen.COST], table[:, gen.COEF] = 1.0, self.beta.take(self.chosen)
        return table

    def _sizes(self, working: Working, blocks: list[_Block]) -> Array:
        """Optimise the working set and the curves' sizes, and return eta."""
        columns, outputs, table, plain = self.columns, self.outputs, self._table(), len(self.chosen)
        weight, weights, single = working.weight, self.weights, len(working.weight) == 1
        if blocks:
            columns = np.vstack([columns, *(block.rows for block in blocks)])
            outputs = np.append(outputs, [block.output for block in blocks])
            table = np.vstack([table, [(0, gen.PLAIN, 1, 1, block.size) for block in blocks]])
        lasso = len(weights) and weights[0] == weights[-1]  # which needs no order
        # A cluster can hold any number of columns. Its own products, in each of about ten rounds,
        # then cost less than half of all the columns' do once.
        wide = len(columns) > self.problem.n and single and not lasso and weight.min() >= 0
        clusters = len(np.unique(np.abs(table[:, gen.COEF]))) if wide else np.inf
        if rooted := bool(10 * clusters**2 < len(columns) ** 2 / 2):
            gram = columns * np.sqrt(weight[0, 0])
        elif blocks or self._cached is None or self._cached[0] is not weight:
            gram = dense_products(columns, outputs, columns, outputs, weight)
            self._cached = self._cached if blocks else (weight, gram)
        else:
            gram = self._cached[1]
        moments = working.target @ columns.T
        moment = moments[0] if single else moments[outputs, np.arange(len(outputs))]
        if lasso:
            table[:, gen.COST] *= weights[0]
            tolerance = 1e-13 * working.size(working.target)
            excess = float(not active_set.minimise(gram, moment, table, tolerance)[1])
        else:
            excess = minimise_ranked(gram, rooted, moment, table, weights, _TOLERANCE, _MAX_ORDERS)
        coef, self._excess = table[:, gen.COEF], excess
        self.beta.put(self.chosen, coef[:plain])
        for block, size in zip(blocks, coef[plain:].tolist(), strict=True):
            block.size = size
        spread = coef[None] if single else coef * (outputs == np.arange(len(weight))[:, None])
        return spread @ columns

    def _turn(
        self, working: Working, eta: Array, pricer: Callable[[Basis], Pricer | None], scale: float
    ) -> tuple[Array, float, float]:
        """A Newton step. Returns eta, a whole step's gain if above rounding, and the violation."""
        blocks, problem = [block for block in self.blocks if block.size], self.problem
        which, places = np.unique(self.chosen % max(self.beta.shape[1], 1), return_inverse=True)
        plain = gen.new_table(np.zeros(problem.outputs * len(which)), gen.PLAIN, gen.OFF)
        plain[self.outputs * len(which) + places] = self._table()
        own = replace(problem, columns=problem.columns[which])
        turn = Turn(own, [b.basis for b in blocks], plain, [b.offered for b in blocks])
        residual, penalty = working.target - working.weigh(eta), self._penalty(self.weights)
        pulls = np.maximum([residual[b.output] @ b.rows for b in blocks], 0.0)
        gradients = turn.solve(working, np.array([b.size for b in blocks]), pulls, self.weights)
        rounding = 1e-14 * (working.size(working.target) * scale + penalty)
        for halvings in range(30):
            for block, direction in zip(blocks, turn.directions(0.5**halvings), strict=True):
                if direction:
                    block.point(direction)
            new = self._sizes(working, blocks)
            gain = np.vdot(new - eta, residual - working.weigh(new - eta) / 2)
            if (gain := gain + penalty - self._penalty(self.weights)) >= -rounding:
                break
        violation, tolerance = 0.0, _TOLERANCE * scale
        for block, gradient in zip(blocks, gradients, strict=True):
            if block.size and (price := pricer(block.basis)):
                rows = gradient[None].repeat(len(eta), axis=0)
                block.offered, worst = price(block.table, block.values, rows, tolerance)
                violation = max(violation, worst / scale)
        return new, float(gain) * 2**halvings if gain > rounding else 0.0, violation

    def _entering(self, residual: Array, floor: float) -> bool:
        """Whether a curve at zero would grow. Only those whose bounds allow it are projected."""
        idle, weights = [block for block in self.blocks if not block.size], self.weights + floor
        live = [residual[block.output] @ block.rows for block in self.blocks if block.size]
        reaches = np.array([block.bound(residual) for block in idle])

        def violated() -> bool:
            pulls = np.concatenate([self._pulls, live, reaches])
            return dual_norm(pulls, weights) > 1 + 10 * _TOLERANCE

        for k in np.argsort(-reaches).tolist():
            if reaches[k] <= weights[-1] or not violated():
                break
            reaches[k] = idle[k].project(residual)
        return reaches.max(initial=0.0) > weights[-1] and violated()

    def _penalty(self, weights: Array) -> float:
        sizes = np.abs(self.beta.take(self.chosen[len(self.free) :]))
        sizes = np.append(sizes, [block.size for block in self.blocks]) if self.blocks else sizes
        return float(np.sort(sizes)[::-1] @ weights[: len(sizes)])

    def _candidates(self) -> list[_Block]:
        return [block for block in self.blocks if block.size or block.reach > self.weights[-1]]

    def _settle(self, working: Working, eta: Array) -> tuple[Array, float]:
        """Go on from `_sizes` until nothing is violated. Returns eta, and the violation left."""
        problem, size = self.problem, working.size(working.target)
        pricer = cache(partial(pricer_of, problem=problem, working=working))
        unit = np.sqrt(working.mean_weight * problem.n)  # the Fisher norm of a direction
        turned, violation, gain = False, 0.0, np.inf
        for _ in range(_MAX_ROUNDS):
            residual = working.target - working.weigh(eta)
            scale = working.size(residual) + 1e-4 * size
            self._pulls = np.abs(residual @ problem.columns.T).ravel()[self.penalised]
            keep = self.chosen[len(self.free) :]
            if not (self.screened and self._screen(self._pulls, self.weights, keep)):
                if not turned and any(block.size for block in self.blocks):
                    before, (eta, gain, violation) = gain, self._turn(working, eta, pricer, scale)
                    stalled = not (gain or before)  # the generators on offer gave only rounding
                    turned = stalled or (gain <= _LAST_GAIN * scale**2 and violation <= _TOLERANCE)
                    continue
                if not (self.blocks and self._entering(residual, _TOLERANCE * scale * unit)):
                    return eta, violation
            eta = self._sizes(working, self._candidates())
            turned, violation, gain = False, 0.0, np.inf
        return eta, 1.0

    def step(self, working: Working) -> Solution:
        """Minimise the quadratic model plus the penalty."""
        weights, problem = self.weights, self.problem
        if self._cached is not None and problem.n * len(self.chosen) ** 2 > _COSTLY_GRAM:
            stale, fresh = self._cached[0], working.weight  # near weights give a near step
            if stale is not fresh and np.abs(fresh - stale).sum() < 0.1 * np.abs(stale).sum():
                working = replace(working, weight=stale)
        eta, violation = self._sizes(working, self._candidates()), 0.0
        if self.screened or self.blocks:
            eta, violation = self._settle(working, eta)
        beta, curves = self.beta.copy(), tuple(block.curve() for block in self.blocks)
        values = problem.deviance(eta), self._penalty(weights)
        solved = self._excess <= _EXCESS and violation <= ACCEPTED
        return Solution(beta, curves, eta, *values, solved, violation=max(self._excess, violation))

    def solve(self, program: Program, start: Solution | None = None) -> Solution:
        """The solution for new weights. It keeps its own start."""
        old, new, incumbent = self.weights, program.weight(SortedL1), self.last
        self.weights = new
        if self.screened:  # a gradient seldom moves faster than its weight
            nonzero = self.penalised[self.beta.ravel()[self.penalised] != 0]
            lowered = np.maximum(new - 0.5 * np.clip(old - new, 0, 0.2 * new), 0)
            self._screen(self._pulls, lowered, nonzero)
        if incumbent is not None and not self.problem.loss.quadratic:
            self.working = Working.at(self.problem, incumbent.eta)
            incumbent = replace(incumbent, penalty=self._penalty(new))
        self.last = irls(self.problem, self.step, self.working, incumbent)
        return self.last
