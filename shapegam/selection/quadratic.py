"""Patterns scored on one set of cross-products, at a cost that does not depend on n."""

from collections.abc import Callable, Mapping

import numpy as np

from shapegam.curve import Array
from shapegam.estimation import cones
from shapegam.estimation.layout import Layout
from shapegam.program import Component
from shapegam.shapes import EITHER
from shapegam.solvers import active_set
from shapegam.solvers import generators as gen


class Quadratic:
    """A weighted least-squares model over a pool of variables on fixed knots.

    `pool` maps a variable's number to its place in the layout.
    """

    def __init__(
        self,
        layout: Layout,
        pool: Mapping[int, int],
        component: Callable[[int, str], Component],
    ) -> None:
        self.layout, self.pool, self._component = layout, pool, component
        self._plain = gen.new_table(np.zeros(layout.plain), gen.PLAIN, EITHER)
        self._tables: dict[tuple[int, str], Array] = {}
        edges = [0, *layout.start.tolist()]
        self._slots = list(map(np.arange, edges, edges[1:]))

    def load(self, weight: Array, target: Array, ridge: float) -> "Quadratic":
        """Take the cross-products for these weights and this weighted response."""
        layout = self.layout
        self._gram, self._moment = layout.products(weight, target)
        for b in range(len(self.pool) if ridge else 0):
            self._gram[layout.slots(b), layout.slots(b)] += ridge * layout.own_gram(b)
        squares = np.diag(self._gram)
        self._tolerance = 1e-11 * np.sqrt(np.sum(self._moment**2 / np.maximum(squares, 1e-300)))
        return self

    def minimum(self, labels: Mapping[int, str]) -> tuple[float, bool]:
        """The least value, relative to all coefficients zero, and whether it was reached."""
        keys = [key for key in labels.items() if key[1] != "zero"]
        for key in keys:
            if key not in self._tables:
                self._tables[key] = cones.first_table(self._component(*key))
        parts = [self._plain, *(self._tables[key] for key in keys)]
        slots = np.concatenate([self._slots[0], *(self._slots[1 + self.pool[j]] for j, _ in keys)])
        table, start = np.concatenate(parts), np.cumsum([len(part) for part in parts])
        gram = self._gram.take(slots, axis=0).take(slots, axis=1)
        system = cones.reduce_system(
            gram, self._moment[slots], table, start, self.layout.share[slots]
        )
        result: tuple[float, bool] = active_set.minimise(*system, table, self._tolerance)
        for key, first, stop in zip(keys, start, start[1:], strict=False):
            self._tables[key] = table[first:stop]  # the next fit with this label starts here
        return result
