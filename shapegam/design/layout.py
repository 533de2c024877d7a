"""Which coefficient has which slot, and where each row falls among the slots."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from shapegam.design.problem import MAX_CELLS, Problem
from shapegam.design.rows import RowSource
from shapegam.errors import InputError
from shapegam.kernels import hats
from shapegam.support.arrays import Array, spans
from shapegam.support.runtime import across_cores
from shapegam.terms.base import Basis

MAX_SLOTS = 12_000


def check_slots(slots: int) -> None:
    """Refuse a Gram matrix that could exhaust memory."""
    if slots > MAX_SLOTS:
        raise InputError(
            f"The model needs {slots:,} coefficients at once; the limit is {MAX_SLOTS:,}. "
            "Use fewer terms, levels or knots, or let auto(.) choose the terms."
        )


def check_levels(problem: Problem) -> None:
    """Refuse random effects whose levels, bar those of the widest factor, are too many."""
    *others, widest = sorted(factor.width for factor in problem.factors)
    if problem.random and (sum(others) > MAX_SLOTS or sum(others) * widest > MAX_CELLS):
        raise InputError(
            f"Beside the {widest:,} columns of the longest factor or random effect, the others "
            f"have {sum(others):,}; the limit is {min(MAX_SLOTS, MAX_CELLS // widest):,}. Only "
            "the longest may have any number of levels, so leave out one of the others."
        )


class Layout:
    """Slots are the `plain` parametric coefficients of each linear predictor, then each basis's.

    The problem's dense columns must come first and its widest factor last, as rebasing leaves
    them. Basis b has the slots from `start[b]`, and `share` is that of kernels/generators.py.
    """

    def __init__(self, problem: Problem, bases: Sequence[Basis], tables: Sequence[Array]) -> None:
        self.problem, self.bases = problem, bases
        factors = [(f, k) for f in problem.factors[:-1] for k in range(problem.outputs)]
        own = [[(by, basis.term.output) for by in basis.multipliers()] for basis in bases]
        strands = [(factor.sizes, k) for factor, k in factors]
        self.rows = rows = RowSource(problem, [*strands, *(each for some in own for each in some)])
        for a, (factor, k) in enumerate(factors):
            rows.position[a], rows.start[a] = factor.codes, k * rows.width + factor.first
        self.plain = problem.outputs * rows.width
        self._strands = spans(map(len, own), len(factors))
        self.masses: list[Any] = [None] * len(bases)
        self.place(dict(enumerate(tables)))

    def use(self, problem: Problem) -> None:
        """Go on with a problem that differs only in its ridges."""
        self.problem = self.rows.problem = problem

    def place(self, tables: Mapping[int, Array]) -> None:
        """Give some bases the slots of new tables."""
        weights = self.problem.weights if self.problem.centring is None else self.problem.centring

        def move(b: int) -> None:
            positions = self.rows.position[self._strands[b]]
            self.masses[b] = self.bases[b].place(tables[b], weights, positions)

        across_cores(move, tables, self.problem.n)
        starts = list(accumulate((len(m.share) for m in self.masses), initial=self.plain))
        self.start = np.array(starts)
        self.share = np.concatenate([np.zeros(self.plain), *(m.share for m in self.masses)])
        for strands, first in zip([*self._strands, slice(-1, None)], starts, strict=True):
            self.rows.start[strands] = first
        check_slots(self.start[-1])

    def slot_sums(self, b: int, weight: Array) -> Array:
        """Row weights (n,) shared out among the slots of basis b."""
        size, positions = len(self.masses[b].share), self.rows.position[self._strands[b]]
        strands = zip(positions, self.bases[b].multipliers(), strict=True)
        weights = ((at, weight if by is None else weight * by**2) for at, by in strands)
        return np.sum([hats.slot_sums(hats.own_products(*each, size)) for each in weights], axis=0)

    def largest_near(self, b: int, values: Array) -> Array:
        """For each row, the largest of these values (slots,) of basis b on any of its strands."""
        strands = zip(
            self.rows.position[self._strands[b]], self.bases[b].multipliers(), strict=True
        )
        each = ((np.interp(at, np.arange(len(values)), values), by) for at, by in strands)
        return np.max([near if by is None else near * (by != 0) for near, by in each], axis=0)

    def apart(self, values: Array) -> Array:
        """What each basis adds to its linear predictor (bases, n), at these values of the slots."""
        counts = np.diff([0, self._strands[0].start, *(each.stop for each in self._strands)])
        return self.rows.apart(np.append(values, 0.0), np.repeat(range(len(counts)), counts))[1:]

    def slots(self, b: int) -> slice:
        """The slots of basis b."""
        return slice(self.start[b], self.start[b + 1])
