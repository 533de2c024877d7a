"""A fit as a linear map of its rows, which says how much of their noise it follows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from shapegam.design.layout import Layout
from shapegam.design.products import Reduced
from shapegam.kernels import generators as gen
from shapegam.solvers.irls import Working
from shapegam.support.arrays import Array, Sparse


@dataclass(frozen=True, eq=False)
class Smoother:
    """The information `gram` of the generators that `kept` marks, and its penalised `inverse`.

    Both are net of the levels that `reduced` eliminated.
    """

    layout: Layout
    reduced: Reduced
    table: Array
    kept: Array
    gram: Array
    inverse: Array

    @cached_property
    def used(self) -> float:
        """The effective degrees of freedom."""
        used = float(np.vdot(self.gram, self.inverse)) + self.reduced.edf
        if self.shrunken_pull is None:
            return used
        ridge = self.layout.problem.factors[-1].ridge
        return used - float(np.vdot(self.inverse, self.shrunken_pull)) / ridge

    @cached_property
    def shrunken_pull(self) -> Array | None:
        """`Reduced.pull_squares` over the generators, if the eliminated levels are random.

        Over the ridge, that is the part of `gram` which is their prior's and not the rows'.
        """
        ridge = self.layout.problem.factors[-1].ridge if len(self.reduced.own) else 0.0
        return self.restated(self.reduced.pull_squares) if ridge else None

    def restated(self, gram: Array) -> Array:
        """Products over the slots, restated over the kept generators."""
        given = self.table, self.layout.start, self.layout.share
        gram = gen.restate(gram, np.zeros(len(gram)), *given)[0]
        return gram[np.ix_(self.kept, self.kept)]

    def to_generators(self, sums: Array) -> Array:
        """Rows of sums over the slots, restated over the kept generators."""
        layout = self.layout
        return gen.to_generators(sums.T.copy(), self.table, layout.start, layout.share)[self.kept].T

    def coefficients(self, working: Working) -> Array:
        """The parametric ones (K, width) that it gives a quadratic model, without any pull."""
        layout, table = self.layout, self.table.copy()
        net = Reduced(working.products(layout.rows), self.reduced.ridge[:, 0, 0])
        table[:, gen.COEF] = 0.0
        table[self.kept, gen.COEF] = self.inverse @ self.to_generators(net.moment[None])[0]
        values = gen.to_values(table, layout.start, layout.share)
        return np.hstack(
            [values[: layout.plain].reshape(len(working.eta), -1), net.levels(values[:-1])]
        )

    def row_variances(self) -> Array:
        """The variance (K, n) of each fitted linear predictor, at dispersion 1."""
        values = gen.value_matrix(self.table, self.layout.start, self.layout.share)[:, self.kept]
        return self.layout.rows.variances(values @ self.inverse @ values.T, self.reduced)

    def knot_variances(self, b: int) -> Array:
        """The same for basis b in each of its slots."""
        slots, kept = self.layout.slots(b), self.kept[self.layout.slots(b)]
        start = np.array([0, len(kept)])
        values = gen.value_matrix(self.table[slots], start, self.layout.share[slots])[:, kept]
        own = (np.cumsum(self.kept) - 1)[slots][kept]
        return np.sum((values @ self.inverse[np.ix_(own, own)]) * values, axis=1)

    def cluster_sums(self, rows: Array, reduced: Reduced) -> tuple[Array, Sparse]:
        """Rows (K, n) summed by cluster: over the slots, net of the levels; and over the levels.

        The second is (clusters, L x K), with a level's linear predictors side by side. Random
        effects are part of a cluster's noise, so they have no sums.
        """
        source, groups = self.layout.rows, self.layout.problem.groups
        assert groups is not None
        sums, outputs = source.group_sums(rows, groups, groups.max() + 1), len(rows)
        factor, levels = source.factor, None
        if factor and not factor.ridge:
            places = factor.codes * outputs + np.arange(outputs)[:, None]
            cells = np.broadcast_to(groups, rows.shape).ravel(), places.ravel()
            shape = len(sums), factor.width * outputs
            levels = sparse.csr_array(((rows * factor.sizes).ravel(), cells), shape)
        return self.net_sums(sums, levels, reduced)

    def net_sums(self, sums: Array, levels: Sparse, reduced: Reduced) -> tuple[Array, Sparse]:
        """The same from the clusters' plain sums."""
        source = self.layout.rows
        sums[:, np.flatnonzero(self.layout.problem.ridges[: source.width])] = 0.0
        if source.factor is None or source.factor.ridge:
            return sums, None
        return sums - levels @ reduced.pull.swapaxes(0, 1).reshape(levels.shape[1], -1), levels
