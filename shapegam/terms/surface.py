"""A smooth function of two variables, with a shape along either or neither."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from shapegam import constants as tuned
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms.axis import Axis
from shapegam.terms.base import Basis, Term
from shapegam.terms.grid import Grid, Side
from shapegam.terms.grid_basis import GridBasis
from shapegam.terms.knots import spread_knots


def _knots(axis: Axis, count: int) -> Array:
    """A side needs two even if its argument is constant, as it can be in one level of `by`."""
    knots = np.unique(spread_knots(axis.quantiles, count, tuned.EVEN_GRID_SHARE))
    return knots if len(knots) > 1 else knots[0] + np.array([0, 1 + abs(knots[0])])


class SurfaceTerm(Term):
    """Beside a main curve of one of its arguments, its host, it is what that curve leaves."""

    ordered = False
    follows: ClassVar[bool] = False  # its hosts' shapes
    knot_rule: ClassVar[tuple[float, int]] = tuned.GRID_KNOTS

    @property
    def constant(self) -> bool:
        return all(len(axis.quantiles) < 2 for axis in self.axis.margins)

    def _alone(self, count: int, weights: Array) -> GridBasis:
        return self._on([_knots(axis, count) for axis in self.axis.margins], weights, {})

    def flat(self) -> Grid:
        return self._alone(2, np.ones(len(self.axis.x))).grid

    def _rows(self, weights: Array, nobs: int) -> float:
        """The observations in which it plays a part."""
        by = self.axis.by
        return nobs if by is None else nobs * float(np.average(by != 0, weights=weights))

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> Basis:
        (rate, least), rows = self.knot_rule, self._rows(weights, nobs)
        count = max(rate * rows**0.25, least * np.sqrt(rows / nobs))
        count = int(np.clip(round(count), 3, tuned.MOST_GRID_KNOTS))
        return self._alone(self.knots if isinstance(self.knots, int) else count, weights)

    def beside(self, own: Any, bases: Mapping[Any, Any], weights: Array) -> Basis:
        """A surface can bend only where its host can make up for that, so they share knots."""
        hosts, knots = list(map(bases.get, self.hosts)), [side.knots for side in own.sides]
        for a, host in enumerate(hosts):
            if host and (self.follows or len(host.knots) > 2):
                nearest = np.abs(host.knots[:, None] - knots[a]).argmin(axis=0)
                knots[a] = host.knots[np.unique([0, *nearest, len(host.knots) - 1])]
        return self._on(knots, weights, bases) if any(hosts) else own

    def test_basis(self, bases: Mapping[Any, Any], weights: Array, nobs: int) -> GridBasis:
        count, knots = int(np.clip(self._rows(weights, nobs) ** 0.25, *tuned.TEST_GRID_RANGE)), []
        for axis, host in zip(self.axis.margins, map(bases.get, self.hosts), strict=True):
            ends = len(axis.quantiles) < 2 or (self.follows and host and len(host.knots) < 3)
            knots.append(_knots(axis, 2) if ends else evenly_ranked(axis.quantiles, count))
        basis = self._on(knots, weights, bases)
        return replace(basis, sides=tuple(replace(side, shape="s") for side in basis.sides))

    def _on(self, knots: list[Array], weights: Array, bases: Mapping[Any, Any]) -> GridBasis:
        sides, hosts = [], list(map(bases.get, self.hosts))
        for own, shape, number, host in zip(knots, self.shapes, self.hosts, hosts, strict=True):
            side = Side(
                own, own, shape, flat=self.flat_beyond or bool(host and host.term.flat_beyond)
            )
            if host:
                shape = host.shape.name if self.follows else shape
                side = replace(side, shape=shape, host=number, follows=self.follows)
            sides.append(side)
        return GridBasis.of(self, sides, hosts, weights)

    def stand_in(self, weights: Array) -> Array:
        """A coarser grid without a penalty, bar what its hosts hold."""
        count = int(np.clip(round(len(self.axis.present) ** 0.25), 2, tuned.MOST_STAND_IN_KNOTS))
        grid, factors = self._alone(count, weights).grid, []
        for side, other in zip(grid.sides, self.hosts[::-1], strict=True):
            own = np.eye(len(side.knots))
            factors.append(own if other is None else (own - side.shares)[:, 1:])
        return self.axis.times((grid.design(self.axis.x) @ np.kron(*factors)).T)

    def probes(self, bend: int, degree: int = 2) -> Array:
        """The lines that no host holds, and from degree 2 their product."""
        x, z = (axis.x - np.median(axis.quantiles) for axis in self.axis.margins)
        lines = [own for own, host in zip((x, z), self.hosts, strict=True) if host is None]
        return self.axis.times(np.array([*lines, x * z])[: (0, len(lines), 3)[degree]])


class PairTerm(SurfaceTerm):
    """An interaction that the data found. With it, predictions keep the shapes of both curves."""

    follows = True
    knot_rule = tuned.PAIR_KNOTS

    @classmethod
    def of(cls, terms: Sequence[Term], hosts: tuple[int, int]) -> "PairTerm":
        """The surface of two curves. It is zero where either plays no part."""
        first, second = (terms[j] for j in hosts)
        by = first.axis.by if second.axis.by is None else first.axis.times(second.axis.by)
        axis, name = Axis(np.c_[first.axis.x, second.axis.x], by), f"{first.name},{second.name}"
        return cls(name, axis, ("s",), shapes=("s", "s"), hosts=hosts)
