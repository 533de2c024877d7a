"""Penalties, on a term or on the parametric columns. A solver refuses those that it lacks."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from shapegam.kernels import generators as gen
from shapegam.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Masses:
    """How a term's slots weigh in the rows.

    `bands` holds the diagonals of the matrix of its weighted sum of squares, the main one first.
    `share` is each slot's part in its weighted mean, or zeros if that is not taken out.
    """

    bands: Array
    share: Array

    @classmethod
    def of(cls, squares: Array, share: Array) -> "Masses":
        """From that matrix."""
        return cls(np.array([np.roll(row, -k) for k, row in enumerate(squares)]).T, share)

    @cached_property
    def squares(self) -> Array:
        """That matrix."""
        size = len(self.share)
        flat = np.zeros(size * size)
        for d, band in enumerate(self.bands[:size]):
            flat[d :: size + 1][: size - d] = flat[d * size :: size + 1] = band[: size - d]
        return flat.reshape(size, size)


@dataclass(frozen=True, eq=False)
class Penalty:
    """On the parametric columns, `weight` holds a number for each."""

    weight: Any


class Quadratic(Penalty):
    """A penalty that the active-set solver takes as it is."""

    def quadratic(self, table: Array, masses: Masses) -> tuple[Array, Array]:
        """S and s, where it is c'Sc / 2 - s'c plus a constant in the table's coefficients."""
        raise NotImplementedError

    def value(self, table: Array, values: Array, masses: Masses) -> float:
        """The penalty at these values of the slots."""
        raise NotImplementedError


class Ridge(Quadratic):
    """Times half the term's weighted sum of squares over the rows, or each squared coefficient."""

    def quadratic(self, table: Array, masses: Masses) -> tuple[Array, Array]:
        start, pull = np.array([0, len(table)]), np.zeros(len(table))
        return gen.restate(self.weight * masses.squares, pull, table, start, masses.share)

    def value(self, table: Array, values: Array, masses: Masses) -> float:
        return float(self.weight * (values @ masses.squares @ values) / 2)


@dataclass(frozen=True, eq=False)
class Roughness(Quadratic):
    """|weight @ slopes - anchor|^2 / 2, over the slopes between a curve's knots."""

    anchor: Array | float = 0.0

    def quadratic(self, table: Array, masses: Masses) -> tuple[Array, Array]:
        root = self.weight @ gen.slope_matrix(table)
        return root.T @ root, (root.T * self.anchor).sum(axis=1)

    def value(self, table: Array, values: Array, masses: Masses) -> float:
        misfit = self.weight @ (np.diff(values) / np.diff(table[:, gen.KNOT])) - self.anchor
        return float(misfit @ misfit / 2)


@dataclass(frozen=True, eq=False)
class Lasso(Penalty):
    """Times each absolute coefficient; a curve's straight line is exempt if `free_line`."""

    free_line: bool = False


class SupNorm(Penalty):
    """Times the term's largest absolute value."""


class GradientRidge(Penalty):
    """Times half the sum of a surface's squared subgradients, in standardised units."""


class SortedL1(Penalty):
    """Times the `Lasso` sizes of the columns and the terms' norms, sorted together, largest first.

    Columns of `Lasso` weight zero stay free.
    """


@dataclass(frozen=True, eq=False)
class Penalised:
    """Whatever carries penalties: at most one of each class."""

    penalties: dict[type[Penalty], Any] = field(default_factory=dict, kw_only=True)

    def weight(self, kind: type[Penalty]) -> Any:
        """The weight of this class of penalty, or 0."""
        return self.penalties[kind].weight if kind in self.penalties else 0.0

    @property
    def quadratics(self) -> list[Quadratic]:
        """Those of its penalties that are quadratic."""
        return [penalty for penalty in self.penalties.values() if isinstance(penalty, Quadratic)]

    def penalised(self, *penalties: Penalty) -> Self:
        """A copy with these penalties in place of any of their class. A weight of 0 removes one."""
        merged = self.penalties | {type(penalty): penalty for penalty in penalties}
        kept = {k: p for k, p in merged.items() if isinstance(p.weight, np.ndarray) or p.weight}
        twin = object.__new__(type(self))  # `replace` takes longer than a small fit's step
        vars(twin).update(vars(self), penalties=kept)
        return twin
