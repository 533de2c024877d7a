"""The linear inequalities that give surfaces their shapes.

A shape along an axis says that some differences are at least zero. A surface without a host must
satisfy them in each row of its grid. A host curve and its surfaces must satisfy them in sum,
whichever row each surface is in; so the curve's difference, plus each surface's least, is at least
zero. Both are rules of one form: a sum of minima over groups of linear forms.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.kernels.generators import EITHER
from shapegam.support.arrays import Array, Sparse, spans
from shapegam.terms.effect import Effect
from shapegam.terms.grid import Grid
from shapegam.terms.grid_basis import GridBasis
from shapegam.terms.shapes import SHAPES, Shape

# A surface's place among the parts, its grid, and the number of a side.
_Along = tuple[int, Grid | GridBasis, int]


@dataclass(frozen=True, eq=False)
class Inequalities:
    """`forms` has a linear form of the values in each row.

    Rule r has the groups from `groups[r, g, 0]` up to `groups[r, g, 1]`, of which the last may be
    empty. `hosts` holds the shape that each curve must have together with its `surfaces`.
    """

    forms: Sparse
    groups: Array
    hosts: dict[int, str]
    surfaces: tuple[int, ...]

    def slack(self, values: Array) -> Array:
        """What each rule has to spare, at these values of the forms."""
        least = np.minimum.reduceat(np.append(values, 0.0), self.groups.ravel())[::2]
        return np.sum(least.reshape(len(self.groups), -1) * (np.ptp(self.groups, axis=2) > 0), 1)

    def binding(self, values: Array, near: Array) -> Sparse:
        """The forms that the rules hold at zero, where each form's value is known to within `near`.

        A rule that binds holds the sum of its groups' least forms, and any ties for the least.
        """
        mixes = []
        for rule in self.groups[self.slack(values) <= self.slack(near)]:
            groups = [np.arange(*ends) for ends in rule if ends[1] > ends[0]]
            leasts = [group[values[group].argmin()] for group in groups]
            mixes.append(dict.fromkeys(leasts, 1.0))
            for group, least in zip(groups, leasts, strict=True):
                ties = group[(values[group] - values[least] <= near[group]) & (group != least)]
                mixes += [{tie: 1.0, least: -1.0} for tie in ties]
        matrix = np.zeros((len(mixes), len(values)))
        for row, mix in zip(matrix, mixes, strict=True):
            row[list(mix)] = list(mix.values())
        return sparse.csr_array(matrix) @ self.forms

    def with_singles(self, forms: Sparse) -> "Inequalities":
        """With a further rule for each of these forms: that it is at least zero."""
        more = np.zeros((forms.shape[0], *self.groups.shape[1:]), np.int64)
        more[:, 0] = self.forms.shape[0] + np.arange(len(more))[:, None] + [0, 1]
        both = sparse.vstack([self.forms, forms], format="csr")
        return replace(self, forms=both, groups=np.concatenate([self.groups, more]))


def differences(knots: Array, shape: Shape) -> tuple[Array, Array]:
    """The matrix of what a shape keeps from below zero, and the x at which each row starts.

    The rows are slopes, or else changes of slope and the slope at the end where it is least.
    """
    slopes = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None]
    if shape.monotone_only:
        return shape.slope * slopes, knots[:-1]
    if abs(shape.bend) != 1:
        return slopes[:0], knots[:0]
    bends, places = shape.bend * np.diff(slopes, axis=0), knots[1:-1]
    if shape.slope == EITHER:
        return bends, places
    least = shape.slope * slopes[0 if shape.slope == shape.bend else -1]
    return np.vstack([least, bends]), np.append(-np.inf, places)


class _Builder:
    def __init__(self, sizes: Sequence[int], first: int) -> None:
        self._slots, self._width = spans(sizes, first), first + sum(sizes)
        self.forms: list[Sparse] = []
        self.rules: list[list[tuple[int, int]]] = []
        self.surfaces: set[int] = set()
        self._count = 0

    def _add(self, part: int, matrix: Any) -> int:
        """Place some forms of one part's values; returns the number of the first."""
        own, first = sparse.csr_array(matrix), self._count
        entries = own.data, own.indices + self._slots[part].start, own.indptr
        self.forms.append(sparse.csr_array(entries, (own.shape[0], self._width)))
        self._count += own.shape[0]
        return first

    def _add_surface(self, along: _Along, shape: Shape) -> tuple[int, Array, int]:
        """The first form's number, the differences' places, and how many forms each one has."""
        part, grid, a = along
        self.surfaces.add(part)
        matrix, places = differences(grid.sides[a].knots, shape)
        sizes = [len(side.knots) for side in grid.sides]
        forms = np.einsum("di,jk->djki" if a else "di,jk->djik", matrix, np.eye(sizes[1 - a]))
        return self._add(part, forms.reshape(-1, sizes[0] * sizes[1])), places, sizes[1 - a]

    def alone(self, along: _Along, shape: Shape) -> None:
        first = self._add_surface(along, shape)[0]
        self.rules += [[(form, form + 1)] for form in range(first, self._count)]

    def hosted(self, host: int, knots: Array, surfaces: Sequence[_Along], shape: Shape) -> None:
        matrix, places = differences(knots, shape)
        parts = [(self._add(host, matrix), places, 1)]
        parts += [self._add_surface(along, shape) for along in surfaces]
        for place in np.unique(np.concatenate([places for _, places, _ in parts])):
            self.rules.append(rule := [])
            for first, own, size in parts:
                # A slope holds up to the next knot, and a bend only at its own.
                row = max(int(np.searchsorted(own, place, side="right")) - 1, 0)
                if len(own) and (shape.monotone_only or own[row] == place):
                    rule.append((first + row * size, first + (row + 1) * size))


def _inequalities(
    sides: Sequence[tuple[_Along, int | None]],
    knots: Sequence[Any],
    sizes: Sequence[int],
    first: int,
) -> Inequalities | None:
    builder, hosts = _Builder(sizes, first), dict[tuple[int, str], None]()
    for along, host in sides:
        if (name := along[1].sides[along[2]].shape) in ("s", "lin"):
            continue
        if host is None:
            builder.alone(along, SHAPES[name])
        elif (host, name) not in hosts:
            hosts[host, name] = None
            builder.hosted(host, knots[host], [a for a, h in sides if h == host], SHAPES[name])
    if not builder.rules:
        return None
    width = max(map(len, builder.rules))
    groups = np.array([rule + [(0, 0)] * (width - len(rule)) for rule in builder.rules], np.int64)
    forms = sparse.vstack(builder.forms, format="csr")
    return Inequalities(forms, groups, dict(list(hosts)), tuple(sorted(builder.surfaces)))


def _sides(grids: Mapping[int, Grid | GridBasis]) -> Iterator[_Along]:
    return ((part, grid, a) for part, grid in grids.items() for a in range(2))


def of_bases(bases: Sequence[Any], sizes: Sequence[int], first: int) -> Inequalities | None:
    """The rules, if any, for bases with so many slots, which start at `first`."""
    grids = {b: basis for b, basis in enumerate(bases) if isinstance(basis, GridBasis)}
    if not grids:
        return None
    place = {basis.term.name: b for b, basis in enumerate(bases)}
    hosts = (((b, grid, a), bases[b].hosts[a]) for b, grid, a in _sides(grids))
    sides = [(along, host and place[host.term.name]) for along, host in hosts]
    return _inequalities(sides, [getattr(basis, "knots", None) for basis in bases], sizes, first)


def of_effects(effects: Sequence[Effect | None], first: int) -> Inequalities | None:
    """The same for the effects of all the terms."""
    grids = {j: effect for j, effect in enumerate(effects) if isinstance(effect, Grid)}
    sides = [((j, grid, a), grid.sides[a].host) for j, grid, a in _sides(grids)]
    sizes = [len(effect.values) if effect else 0 for effect in effects]
    return _inequalities(sides, [effect and effect.knots for effect in effects], sizes, first)
