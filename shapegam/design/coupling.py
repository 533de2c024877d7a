"""The part of a partial likelihood's curvature that ties rows together.

That curvature is diag(m) - U'U, where a row of U takes values on the rows to their mean in one risk
set, times the root of its events' weight. A time with tied events has a second row. The means are
taken less their overall one, which leaves a curvature along the intercept. The likelihood is flat
there, so nothing else changes, and the intercept stays a harmless column.

Neighbouring times may be pooled. That drops the change of the mean within a pool, and so overstates
the curvature slightly. The score and the deviance stay exact, and with them the optimum.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from shapegam.design.products import Products
from shapegam.errors import InputError
from shapegam.kernels import risk
from shapegam.losses.risk_sets import Hazards
from shapegam.support.arrays import Array

if TYPE_CHECKING:
    from shapegam.design.rows import RowSource

_MOST_CELLS = 50_000_000
# Takes row weights (n,), each row's group and the number of groups, to sums (groups, m).
Summed = Callable[[Array, Array, int], Array]


def _dense_sums(values: Array, weights: Array, groups: Array, count: int) -> Array:
    return np.stack([np.bincount(groups, row * weights, count) for row in values], axis=1)


class Coupling:
    """U at some hazards, with the times in about `most` pools, and at least one for a stratum."""

    def __init__(self, hazards: Hazards, most: int) -> None:
        sets, mass = hazards.sets, hazards.mass
        self.hazards, self._exact = hazards, len(mass) <= most
        firsts = np.ones(len(mass), bool)
        if not self._exact:
            # The mean moves fastest in the last risk sets, which are small, so those pool least.
            left = np.sqrt(np.cumsum(mass[::-1])[::-1] / mass.sum())
            firsts = sets.opens | (np.diff(np.floor(most * left), prepend=-1) != 0)
        pools, self._opens = np.cumsum(firsts) - 1, sets.opens[firsts]
        self._pools, self._firsts, count = np.append(pools, firsts.sum()), firsts, firsts.sum()
        self._root = np.sqrt(np.bincount(pools, mass, count))
        # Each row of U mixes its pool's sum over the risk set with that over what rows escape.
        self._at = np.arange(count)
        self._mix = np.array([np.bincount(pools, hazards.steps, count), -np.ones(count)])
        self._mix /= self._root
        if self._exact and len(tied := np.flatnonzero(hazards.counts > 1)):
            spread = np.sqrt(mass * np.maximum(hazards.gone_squared - hazards.gone**2, 0))
            mix = np.array([hazards.share[tied], -1 / hazards.spared[tied]])
            self._mix = np.c_[self._mix, mix * (spread / hazards.total)[tied]]
            self._at, self._root = np.r_[self._at, tied], np.r_[self._root, 0 * tied]

    @cached_property
    def _ends(self) -> list[tuple[Array, Array, Array | None]]:
        """For exits and then entries: each row's pool, its signed risk, and the risk it escapes."""
        hazards, sets = self.hazards, self.hazards.sets
        later = np.append(hazards.steps, 0.0)[:, None]
        risk.sum_later(later, self._firsts)
        later = later[:, 0] - np.append(hazards.steps, 0.0)
        escaped = later[sets.exit] + sets.while_at_risk(0 * hazards.spared, hazards.spared)
        ends = [(sets.exit, hazards.risk, escaped)]
        if sets.entry is not None:
            ends.append((sets.entry, -hazards.risk, later[sets.entry]))
        return [(self._pools[at], own, own * s if s.any() else None) for at, own, s in ends]

    def of_sums(self, summed: Summed) -> Array:
        """U times the columns (n, m) whose sums these are."""
        count = len(self._opens) + 1
        whole = np.sum([summed(own, at, count) for at, own, _ in self._ends], axis=0)
        risk.sum_later(whole, self._opens)
        product = whole[self._at] * self._mix[0, :, None]
        for at, _, escaped in self._ends:
            if escaped is not None:
                product += summed(escaped, at, count)[self._at] * self._mix[1, :, None]
        return self._centred(product)

    def _centred(self, values: Array) -> Array:
        root = self._root
        return values - np.multiply.outer(root, root @ values / max(root @ root, 1e-300))

    def products(self, rows: "RowSource", weight: Array, target: Array) -> Products:
        """A design's cross-products, less this part."""
        total = rows.products(weight, target)
        slots = self.of_sums(lambda own, *groups: rows.group_sums(own[None], *groups))
        total.gram -= slots.T @ slots
        if factor := rows.factor:

            def level_sums(own: Array, groups: Array, count: int) -> Array:
                if factor.width * count > _MOST_CELLS:
                    sizes = (
                        f"{count - 1:,} strata beside a random effect of {factor.width:,} levels"
                    )
                    raise InputError(f"{sizes} are too many. Use cov_type='cluster' in its place.")
                cells = own * factor.sizes, (groups, factor.codes)
                return sparse.coo_array(cells, (count, factor.width)).toarray()

            total.coupled = self.of_sums(level_sums)
            total.crossed -= total.coupled.T @ slots
        return total

    def scaled(self, factor: float) -> "Coupling":
        """The same with U'U so many times as large."""
        twin = copy(self)
        twin._mix = self._mix * np.sqrt(factor)
        return twin

    def times(self, values: Array) -> Array:
        """U times each of some rows' values (m, n), as (R, m)."""
        return self.of_sums(partial(_dense_sums, values))

    def absorbed(self, eta: Array) -> Array:
        """U'U times one linear predictor (1, n)."""
        values, count = self.times(eta)[:, 0], len(self._opens) + 1
        whole, part = (np.bincount(self._at, values * mix, count) for mix in self._mix)
        whole, result = risk.sum_so_far(whole, self._opens), np.zeros(eta.shape)
        for at, own, escaped in self._ends:
            result += own * whole[at] + (0.0 if escaped is None else escaped * part[at])
        return result
