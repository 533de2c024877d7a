"""Patterns scored on one set of cross-products, at a cost that does not depend on n."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem
from shapegam.design.products import Reduced
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.solvers.irls import Working
from shapegam.support.cholesky import invert
from shapegam.terms.base import Basis


class Quadratic:
    """A weighted least-squares model over a pool of terms; `basis` gives a term's, for a shape."""

    def __init__(
        self, problem: Problem, pool: Sequence[int], basis: Callable[[int, str], Basis]
    ) -> None:
        bases = [basis(j, "s") for j in pool]
        self._tables = {(j, "s"): each.table() for j, each in zip(pool, bases, strict=True)}
        self.layout, self._basis = Layout(problem, bases, list(self._tables.values())), basis
        # Random effects may have many slots, which are then solved for once and for all.
        self._solved = self.layout.plain if problem.random else 0
        self._plain = gen.new_table(
            np.zeros(self.layout.plain - self._solved), gen.PLAIN, gen.EITHER
        )
        edges = [self._solved, *self.layout.start.tolist()]
        self._slots = dict(zip([-1, *pool], map(np.arange, edges, edges[1:]), strict=True))

    def load(self, working: Working, ridge: float) -> "Quadratic":
        """Take the cross-products of this model."""
        layout, solved = self.layout, self._solved
        own, eliminated = np.split(layout.problem.ridges, [layout.rows.width])
        net = Reduced(working.products(layout.rows), eliminated)
        self._gram, self._moment, self._gain = net.gram, net.moment, net.gain
        for b, masses in enumerate(layout.masses if ridge else ()):
            self._gram[layout.slots(b), layout.slots(b)] += ridge * masses.squares
        squares = np.maximum(np.diag(net.whole_gram), 1e-300)
        self._tolerance = 1e-11 * np.sqrt(np.sum(self._moment**2 / squares) + 2 * net.gain)
        if solved:
            inverse = invert(self._gram[:solved, :solved] + np.diag(own))
            cross, pull = self._gram[solved:, :solved], inverse @ self._moment[:solved]
            self._gain += float(self._moment[:solved] @ pull) / 2
            self._gram = self._gram[solved:, solved:] - cross @ inverse @ cross.T
            self._moment = self._moment[solved:] - cross @ pull
        return self

    def minimum(self, shapes: Mapping[int, str]) -> tuple[float, bool]:
        """The least value, relative to all coefficients zero, and whether it was reached."""
        keys = [key for key in shapes.items() if key[1] != "zero"]
        for key in keys:
            if key not in self._tables:
                self._tables[key] = self._basis(*key).table()
        parts = [self._plain, *(self._tables[key] for key in keys)]
        slots = np.concatenate([self._slots[-1], *(self._slots[j] for j, _ in keys)])
        table, start = np.concatenate(parts), np.cumsum([len(part) for part in parts])
        if not len(table):
            return -self._gain, True
        left = slots - self._solved
        gram = self._gram.take(left, axis=0).take(left, axis=1)
        system = gen.restate(gram, self._moment[left], table, start, self.layout.share[slots])
        value, solved = active_set.minimise(*system, table, self._tolerance)
        for key, first, stop in zip(keys, start, start[1:], strict=False):
            self._tables[key] = table[first:stop]  # the next fit with this shape starts here
        return value - self._gain, solved
