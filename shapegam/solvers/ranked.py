"""The native solver for SLOPE and sparse additive models.

Plain columns go to the sorted-l1 kernel through a screened working set. A curve enters it as one
more column, its direction. Directions come from exact fits under the ridge that the penalty
amounts to at the present norms, and from projecting the residual on the cone.
"""

from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.products import dense_products
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.kernels.sorted_l1 import minimise_ranked
from shapegam.solvers.irls import Working, irls
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Lasso, Ridge, SortedL1

_TOLERANCE = 1e-9
_CURVE_GAP = 1e-7  # duality gap, relative to the objective
_UNSCREENED = 256
_COSTLY_GRAM = 2e7  # multiplications


class _Block:
    """One curve: its size, its direction of unit norm, and its last projection."""

    def __init__(self, problem: Problem, basis: Basis) -> None:
        self.problem, self.basis, self.output = problem, basis, basis.term.output
        self.size, self.ridge = 0.0, 0.0
        self.curve, self.rows = basis.term.flat(), np.zeros(problem.n)
        self.table: Array | None = None
        self._projector = Solver(Program(problem, (self.basis,)))
        self._weight = np.eye(problem.outputs)[:, :, None] * problem.weights
        self.seen, self.reach = np.zeros(problem.n), 0.0

    def _norm(self, rows: Array) -> float:
        return float(np.sqrt(self.problem.weights @ rows**2 / self.problem.total_weight))

    def point(self, curve: Effect) -> None:
        """Take this curve's direction, unless it is flat."""
        rows = self.basis.term.contribution(curve)
        if (norm := self._norm(rows)) > 0:
            self.curve, self.rows = curve.scaled(1 / norm), rows / norm

    def pull(self, residual: Array, at_least: float = 0.0) -> float:
        """The residual's largest product with a unit curve, or a bound below `at_least`."""
        own, problem = residual[self.output], self.problem
        # A projection moves no further than its argument does.
        bound = self.reach + problem.total_weight * self._norm((own - self.seen) / problem.weights)
        if bound < at_least:
            return bound
        projected = self._projector.step(Working(self._weight, residual, np.zeros(residual.shape)))
        self.seen, self.reach = own, problem.total_weight * self._norm(projected.eta.sum(axis=0))
        if not self.size:
            self.point(projected.effects[0])
        return self.reach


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
        self._pulls = np.zeros(len(self.penalised))

    def _use(self, chosen: Array) -> None:
        """Make these flat indices into beta the working set."""
        self.chosen = np.append(self.free, chosen)
        self.outputs, which = np.divmod(self.chosen, max(self.beta.shape[1], 1))
        self.columns = self.problem.columns[which]
        self._cached: tuple[Array, Array] | None = None

    def pulls(self, residual: Array) -> Array:
        """The size of the gradient in each penalised coefficient, then in each curve."""
        plain = np.abs(residual @ self.problem.columns.T).ravel()[self.penalised]
        return np.append(plain, [block.pull(residual) for block in self.blocks])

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

    def _sizes(self, working: Working, blocks: list[_Block], weights: Array) -> tuple[Array, float]:
        """Optimise the working set and the curves' sizes. Returns eta, and the kernel's excess."""
        flat, free, plain = self.beta.ravel(), len(self.free), len(self.chosen)
        columns, outputs = self.columns, self.outputs
        coef, weight = flat[self.chosen], working.weight
        if blocks:
            columns = np.vstack([columns, *(block.rows for block in blocks)])
            outputs = np.append(outputs, [block.output for block in blocks])
            coef = np.append(coef, [block.size for block in blocks])
        if blocks or self._cached is None or self._cached[0] is not weight:
            gram = dense_products(columns, outputs, columns, outputs, weight)
            self._cached = self._cached if blocks else (weight, gram)
        else:
            gram = self._cached[1]
        moments, single = working.target @ columns.T, len(weight) == 1
        moment = moments[0] if single else moments[outputs, np.arange(len(outputs))]
        if len(weights) and weights[0] == weights[-1]:  # the lasso needs no order
            table = gen.new_table(np.zeros(len(coef)), gen.PLAIN, gen.EITHER, weights[0])
            table[:free, gen.COST], table[plain:, gen.SIGN], table[:, gen.COEF] = 0.0, 1, coef
            tolerance = 1e-13 * working.size(working.target)
            _, solved = active_set.minimise(gram, moment, table, tolerance)
            coef, excess = table[:, gen.COEF], float(not solved)
        else:
            excess = minimise_ranked(gram, moment, coef, free, plain, weights, _TOLERANCE)
        flat[self.chosen] = coef[:plain]
        for block, size in zip(blocks, coef[plain:].tolist(), strict=True):
            block.size = size
        spread = coef[None] if single else coef * (outputs == np.arange(len(weight))[:, None])
        return spread @ columns, excess

    def _turn(self, working: Working, eta: Array, residual: Array, stride: float) -> None:
        """New directions for the non-zero curves, with the plain columns held still."""
        blocks, problem = [block for block in self.blocks if block.size], self.problem
        plain = eta.copy()
        for block in blocks:
            plain[block.output] -= block.size * block.rows
            pull = max(float(residual[block.output] @ block.rows), 0.0)
            ridge = pull / (problem.total_weight * block.size)
            block.ridge = ridge**stride * block.ridge ** (1 - stride) if block.ridge else ridge
        bases = tuple(block.basis.penalised(Ridge(block.ridge)) for block in blocks)
        program = Program(problem.with_level_only(problem.has_intercept), bases)
        rest = Working(working.weight, working.target - working.weigh(plain), np.zeros(eta.shape))
        fitted = Solver(program, [block.table for block in blocks]).step(rest)
        for block, curve, table in zip(blocks, fitted.effects, fitted.tables, strict=True):
            block.table = table
            block.point(curve)

    def _penalty(self, weights: Array) -> float:
        sizes = np.abs(self.beta.take(self.chosen[len(self.free) :]))
        sizes = np.append(sizes, [block.size for block in self.blocks]) if self.blocks else sizes
        return float(np.sort(sizes)[::-1] @ weights[: len(sizes)])

    def step(self, working: Working) -> Solution:
        """Minimise the quadratic model plus the penalty, until the duality gap closes."""
        weights, problem = self.weights, self.problem
        if self._cached is not None and problem.n * len(self.chosen) ** 2 > _COSTLY_GRAM:
            stale, fresh = self._cached[0], working.weight  # near weights give a near step
            if stale is not fresh and np.abs(fresh - stale).sum() < 0.1 * np.abs(stale).sum():
                working = replace(working, weight=stale)
        blocks, gap, stride = [block for block in self.blocks if block.size], np.inf, 1.0
        for _ in range(300):
            eta, excess = self._sizes(working, blocks, weights)
            deviance, penalty = problem.deviance(eta), self._penalty(weights)
            if not (self.screened or self.blocks):
                gap = excess
                break
            residual = working.target - working.weigh(eta)
            self._pulls = np.abs(residual @ problem.columns.T).ravel()[self.penalised]
            if self.screened and self._screen(self._pulls, weights, self.chosen[len(self.free) :]):
                continue
            if not self.blocks:
                gap = excess
                break
            reaches = [b.pull(residual, 0.0 if b.size else weights[-1]) for b in self.blocks]
            # The residual times `shrink` is feasible for the dual.
            shrink = 1 / max(dual_norm(np.append(self._pulls, reaches), weights), 1.0)
            previous, loss = gap, min(deviance, problem.null_deviance) / 2
            gap = ((1 - shrink) * penalty + (1 - shrink) ** 2 * loss) / (loss + penalty or 1.0)
            if not weights[0]:  # with no penalty the dual gives no scale; the gradient must vanish
                scale = working.mean_weight * problem.n * problem.null_deviance
                gap = 1e6 * max(reaches) ** 2 / (scale or 1.0)
            if gap <= _CURVE_GAP:
                break
            if any(block.size for block in self.blocks):
                # Curves of equal size trade their weights back and forth unless slowed.
                stride = max(stride / 2, 0.02) if gap > previous else min(1.1 * stride, 1.0)
                self._turn(working, eta, residual, stride)
            pairs = zip(self.blocks, reaches, strict=True)
            blocks = [block for block, reach in pairs if block.size or reach > weights[-1]]
        beta, curves = self.beta.copy(), tuple(b.curve.scaled(b.size) for b in self.blocks)
        return Solution(beta, curves, eta, deviance, penalty, gap <= 1e-6, violation=gap)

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
