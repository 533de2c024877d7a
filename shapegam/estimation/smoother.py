"""A fit as a linear map of its rows, which says how much of their noise it follows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapegam.curve import Array
from shapegam.estimation import cones
from shapegam.estimation.layout import Layout
from shapegam.solvers import generators as gen


@dataclass(frozen=True, eq=False)
class Smoother:
    """The information `gram` of the generators that `kept` marks, and its penalised `inverse`."""

    layout: Layout
    table: Array
    kept: Array
    gram: Array
    inverse: Array

    @cached_property
    def used(self) -> float:
        """The effective degrees of freedom."""
        return float(np.vdot(self.gram, self.inverse))

    def to_generators(self, sums: Array) -> Array:
        """Rows of sums over the slots, restated over the kept generators."""
        layout = self.layout
        return gen.to_generators(sums.T.copy(), self.table, layout.start, layout.share)[self.kept].T

    def row_variances(self) -> Array:
        """The variance (K, n) of each fitted linear predictor, at dispersion 1."""
        values = cones.value_matrix(self.table, self.layout.start, self.layout.share)[:, self.kept]
        return self.layout.quadratic_form(values @ self.inverse @ values.T)

    def knot_variances(self, b: int) -> Array:
        """The same for curve b at each of its knots."""
        slots, kept = self.layout.slots(b), self.kept[self.layout.slots(b)]
        start = np.array([0, len(kept)])
        values = cones.value_matrix(self.table[slots], start, self.layout.share[slots])[:, kept]
        own = (np.cumsum(self.kept) - 1)[slots][kept]
        return np.sum((values @ self.inverse[np.ix_(own, own)]) * values, axis=1)
