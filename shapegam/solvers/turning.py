"""Newton's method for curves whose norms are penalised together.

Near a curve of norm s and direction d, the norm of g is t + |g - td|^2 / 2s to second order, where
t = <d, g>. So a step is least squares with a ridge across each direction, and with the sizes t
under the sorted-l1 penalty. To leave only signs as constraints, t is a variable of its own: the
curve is g + (t - <d, g>)d, and a stiff spring holds t - <d, g> near zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem
from shapegam.kernels import generators as gen
from shapegam.kernels.sorted_l1 import minimise_ranked
from shapegam.solvers.irls import Working
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis


class Direction(NamedTuple):
    """A curve of unit norm: its generators, and its values in its slots and in the rows."""

    table: Array
    values: Array
    rows: Array


class Turn:
    """One step. `plain` is the table of the columns, and `tables` are of curves of unit norm."""

    def __init__(
        self, problem: Problem, bases: Sequence[Basis], plain: Array, tables: Sequence[Array]
    ) -> None:
        self.layout = layout = Layout(problem, bases, tables)
        self.table = np.concatenate([plain, *tables])
        self._slots = [layout.slots(b) for b in range(len(bases))]
        owner = np.repeat(np.arange(-1, len(bases)), np.diff(layout.start, prepend=0))
        self._member = (owner[:, None] == np.arange(len(bases))).astype(float)
        self._before = self._after = self.table[:, gen.COEF]

    def _values(self, table: Array) -> Array:
        return gen.to_values(table, self.layout.start, self.layout.share)[:-1]

    def _duals(self, values: Array) -> Array:
        """A column for each curve, whose product with the slots' values is <curve, .>."""
        duals = np.zeros(self._member.shape)
        for b, (slots, masses) in enumerate(zip(self._slots, self.layout.masses, strict=True)):
            duals[slots, b] = masses.squares @ values[slots]
        return duals / self.layout.problem.total_weight

    def solve(self, working: Working, sizes: Array, pulls: Array, weights: Array) -> Array:
        """Step from these sizes, at which the penalty has these slopes.

        Returns for each curve the weighted residual (n,) that is left to pull on its generators.
        """
        layout, count, ridges = self.layout, len(sizes), pulls / sizes
        problem, products = layout.problem, layout.rows.products(working.weight, working.target)
        unit = self._values(self.table)
        d, u = unit[:, None] * self._member, self._duals(unit)
        crossed, along = products.gram @ d, products.moment @ d
        own = d.T @ crossed
        springs = own.diagonal() + ridges
        own += np.diag(springs)
        # The sizes go before the slots, as further plain coefficients.
        gram, half = np.pad(products.gram, (count, 0)), u @ (own - np.diag(ridges)) / 2 - crossed
        gram[:count, :count], gram[count:, :count] = own, crossed - u @ own
        gram[:count, count:], inner = gram[count:, :count].T, gram[count:, count:]
        inner += np.hstack([u, half]) @ np.hstack([half, u]).T
        for slots, masses, ridge in zip(self._slots, layout.masses, ridges, strict=True):
            inner[slots, slots] += ridge / problem.total_weight * masses.squares
        table = np.concatenate([gen.new_table(sizes, gen.PLAIN, 1, 1), self.table])
        table[:count, gen.COEF] = sizes
        table[count + layout.plain :, gen.COEF] *= self._member[layout.plain :] @ sizes
        self._before, self._after = table[count:, gen.COEF].copy(), table[count:, gen.COEF]
        generators = table, layout.start + count, np.append(0 * sizes, layout.share)
        moment = np.append(along, products.moment - u @ along)
        gram, moment = gen.restate(gram, moment, *generators)
        # The order of the sizes is revised between steps, where that needs no large factorisation.
        minimise_ranked(gram, False, moment, table, weights, 0.0, 1)
        values = self._values(table[count:])
        lengths = values @ u
        stretch = table[:count, gen.COEF] - lengths
        fitted = values + d @ stretch
        slopes = along - fitted @ crossed - springs * stretch
        held = values * (self._member @ ridges) + d @ (slopes - ridges * lengths)
        eta = layout.rows.predict(np.append(fitted, 0.0), np.zeros(0))
        residual = (working.target - working.weigh(eta))[[b.term.output for b in layout.bases]]
        return residual - problem.weights / problem.total_weight * layout.apart(held)

    def directions(self, share: float) -> list[Direction | None]:
        """Where each curve points after this share of the step, unless it is flat there."""
        table = self.table.copy()
        table[:, gen.COEF] = (1 - share) * self._before + share * self._after
        values = self._values(table)
        norms = np.sqrt(np.maximum(values @ self._duals(values), 0))
        scale = self._member @ (1 / np.where(norms > 0, norms, 1))
        table[:, gen.COEF] *= scale
        values *= scale
        each = zip(self._slots, self.layout.apart(values), norms, strict=True)
        return [Direction(table[s], values[s], rows) if norm else None for s, rows, norm in each]
