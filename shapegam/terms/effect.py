"""What a fit leaves of a term: a function of its argument."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from shapegam.support.arrays import Array, Sparse
from shapegam.terms.shapes import Shape


class Projection(Protocol):
    """Gives one set of draws a shape, in two steps, between which other terms may move them."""

    def change(self, rises: Array) -> Array:
        """What the shape adds to the increments (size - 1, n) of an effect's values."""

    def finished(self, draws: Array) -> tuple["Effect", Array]:
        """The values (size, n) as those of an effect that has the shape exactly."""


@dataclass(frozen=True, eq=False)
class Effect:
    """A function that is linear in its `values`, over the range of its `knots`.

    A subclass needs `entries`. This class itself has no values, and is zero.
    """

    knots: Array = field(default_factory=lambda: np.zeros(0))
    values: Array = field(default_factory=lambda: np.zeros(0))
    stepped: bool = False  # it is level between its knots

    def entries(self, x: Array) -> tuple[Array, Array]:
        """Each row's m non-zeros: which values they multiply (m, n), and their sizes (m, n)."""
        return np.zeros((0, len(x)), np.intp), np.zeros((0, len(x)))

    def __call__(self, x: Array) -> Array:
        """The function at x."""
        slots, sizes = self.entries(x)
        return np.sum(self.values[slots] * sizes, axis=0)

    def design(self, x: Array, by: Array | float = 1.0) -> Sparse:
        """The matrix that takes `values` to the function at x, times a number for each row."""
        slots, sizes = self.entries(x)
        parts = (sizes * by).T.ravel(), slots.T.ravel(), len(slots) * np.arange(len(x) + 1)
        return sparse.csr_array(parts, shape=(len(x), len(self.values)))

    def cone(self, shape: Shape) -> tuple[Array, Array] | None:
        """The generators of a shape, and the matrix from them to its values' increments.

        None means that it cannot bend, so that a normal posterior describes it.
        """
        return None

    def bends(self, shape: Shape) -> bool:
        """Whether its intervals need draws."""
        return self.cone(shape) is not None

    def among(self, shapes: Sequence[Shape]) -> Self:
        """The same effect in a model whose terms have these shapes."""
        return self

    def projection(self, shape: Shape, centre: Array, root: Array) -> Projection | None:
        """For a shape that `cone` cannot state, given its values' posterior mean and root."""
        return None

    def continued(
        self, draws: Array, shape: Shape, noise: Array, seen: float
    ) -> tuple["Effect", Array]:
        """Draws of its values (size, n), between and beyond its knots, given normals (2, n).

        `seen` is from 0 to 1: 0 if other terms can undo all that it does in the rows.
        """
        return self, draws

    def dimension(self, centred: bool) -> float:
        """The degrees of freedom that it took, if no penalty held it back."""
        return float(np.count_nonzero(self.values))

    def scaled(self, factor: float) -> Self:
        """This multiple of it."""
        return replace(self, values=factor * self.values)

    def aligned(self, fits: Sequence["Effect"]) -> Sequence["Effect"]:
        """Fits of the same term, restated so that their values mean the same."""
        return fits

    def nearest_shape(self, menu: Sequence[str], negligible: float) -> tuple[str, float]:
        """The shape on the menu that it breaks least, and by what share of its variation."""
        return menu[0 if np.ptp(self.values) <= negligible else -1], 0.0

    def named(self, shape: str) -> str:
        """Its shape as users see it, given the one in the pattern."""
        return shape

    def supported(self, x: Array) -> Array:
        """Whether training rows lie near each x, as far as it knows."""
        return np.ones(len(x), dtype=bool)

    @property
    def places(self) -> Array | None:
        """The x of each value, if it has one."""
        return None

    def table(self, names: Sequence[str], levels: Sequence[Any], rule: str) -> dict[str, Any]:
        """Its columns in `curves()`, given its arguments' names, levels and extrapolation rule."""
        return {"value": self.values, "kind": "coefficient"}

    def picture(self, slopes: bool) -> str | None:
        """How it, or its slope, is drawn: as a "line", as "contours", or not at all."""
        return "line" if len(self.values) and not slopes else None

    def private(self) -> Self:
        """The same function, stated so that no training row shows."""
        return self


def total(effects: Sequence[Effect]) -> Effect:
    """The sum of fits of one term."""
    first, *rest = effects[0].aligned(effects) if len(effects) > 1 else effects
    return replace(first, values=sum((each.values for each in rest), first.values))
