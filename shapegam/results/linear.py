"""Quantities of a fit, with how they move with the posterior's slots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from shapegam.kernels.tails import combine
from shapegam.support.arrays import Array, Sparse

# From A quantities in each of m places (A, m) to C others (C, m), one place at a time.
Function = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Linear:
    """A quantities in each of m places, such as the linear predictors in some rows.

    `estimate` (A, m) is the fit's own. In the posterior, quantity a is designs[a] @ slots +
    offset[a], plus `rest[a]` (m, draws) if an average has left some that is not linear.
    """

    estimate: Array
    designs: Sequence[Sparse]
    offset: Array
    rest: Array | None = None

    def __len__(self) -> int:
        return self.estimate.shape[1]

    def take(self, places: Array | slice) -> "Linear":
        """The same in some of the places."""
        designs = [design[places] for design in self.designs]
        rest = None if self.rest is None else self.rest[:, places]
        return Linear(self.estimate[:, places], designs, self.offset[:, places], rest)

    def only(self, a: int) -> "Linear":
        """One of the quantities."""
        return Linear(self.estimate[[a]], [self.designs[a]], self.offset[[a]])

    def joined(self, other: "Linear") -> "Linear":
        """These quantities, and then another's."""
        estimate, offset = np.r_[self.estimate, other.estimate], np.r_[self.offset, other.offset]
        rest = None if self.rest is None else np.r_[self.rest, other.rest]
        return Linear(estimate, [*self.designs, *other.designs], offset, rest)

    def plus(self, known: Array) -> "Linear":
        """With numbers added that have no error."""
        return replace(self, estimate=self.estimate + known, offset=self.offset + known)

    def __add__(self, other: "Linear") -> "Linear":
        """`other` may have one place, which then serves for all."""
        other = other if len(other) == len(self) else other.take(np.zeros(len(self), np.intp))
        designs = [a + b for a, b in zip(self.designs, other.designs, strict=True)]
        return Linear(self.estimate + other.estimate, designs, self.offset + other.offset)

    def __mul__(self, factor: Array | float) -> "Linear":
        """Times a number for each place."""
        by = sparse.diags_array(factor * np.ones(len(self)), format="csr")
        return Linear(self.estimate * factor, [by @ d for d in self.designs], self.offset * factor)

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1.0

    def mean(self, shares: Array) -> "Linear":
        """The weighted mean over the places, as one place."""
        designs = [sparse.csr_array(shares[None]) @ design for design in self.designs]
        return Linear(self.estimate @ shares[:, None], designs, self.offset @ shares[:, None])

    def tangent(self, function: Function, unit: float) -> "Linear":
        """A function of the quantities, straightened at the estimate: the delta method.

        The function must be smooth over small shares of each quantity, or of `unit` if more.
        """
        value, (count, places) = function(self.estimate), self.estimate.shape
        rates = [rate(function, self.estimate, a, unit, 1e-4) for a in range(count)]
        offset = value + np.einsum("acm,am->cm", rates, self.offset - self.estimate)
        designs = [sparse.csr_array((places, self.designs[0].shape[1]))] * len(value)
        for design, own in zip(self.designs, rates, strict=True):
            pairs = zip(designs, own, strict=True)
            designs = [so_far + sparse.diags_array(r, format="csr") @ design for so_far, r in pairs]
        return Linear(value, designs, offset)

    def at(self, slots: Array, places: slice = slice(None)) -> Array:
        """The quantities (A, m, n) for n columns of slots, in a run of the places."""
        offsets = self.offset[:, places].astype(float)
        values = np.empty((*offsets.shape, slots.shape[1]))
        for own, design, offset in zip(values, self.designs, offsets, strict=True):
            if isinstance(slots, np.ndarray):
                assert design.format == "csr" and design.shape == (len(self), len(slots))
                rows = design.indptr[places.start :], design.indices, design.data
                combine(*rows, offset, np.ascontiguousarray(slots), own)
            else:  # the draws of very many levels are made on demand
                np.add(design[places] @ slots, offset[:, None], out=own)
        return values if self.rest is None else values + self.rest[:, places]


def rate(function: Function, points: Array, a: int, unit: float, share: float) -> Array:
    """A function's derivative (C, m) in quantity a, by central differences."""
    up, down = points.copy(), points.copy()
    step = share * np.maximum(np.abs(points[a]), unit or 1e-100)
    up[a] += step
    down[a] -= step
    return (function(up) - function(down)) / (up[a] - down[a])


def over_draws(function: Function | None, values: Array) -> Array:
    """A function of quantities (A, m, n), in each of the n draws."""
    if function is None:
        return values
    result = function(values.reshape(len(values), -1))
    return result.reshape(len(result), *values.shape[1:])
