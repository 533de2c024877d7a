"""Piecewise polynomials, which is what curves, `poly` and the splines all are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sqlglot import exp

from shapegam.results.sql import nodes as q
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.nodes import Node
from shapegam.support.arrays import Array

_FLAT_SEARCH = 24  # pieces; more are found in two stages
_INEXACT = exp.Ln, exp.Exp, exp.Sin, exp.Cos, exp.Tan, exp.Asin, exp.Acos, exp.Atan, exp.Atan2


@dataclass(frozen=True, eq=False)
class Pieces:
    """Columns that are polynomials in x - `origins[k]`, from `breaks[k - 1]` up to `breaks[k]`.

    `coefficients` is (pieces, powers, columns). They have no value in rows that are `outside`.
    """

    x: Node
    breaks: Array
    origins: Array
    coefficients: Array
    outside: Node = None

    def times(self, engine: Engine, weights: Array) -> Node:
        """A weighted sum of the columns."""
        rows = self.coefficients @ weights
        level = np.count_nonzero(rows[:, 1:], axis=1) == 0
        new = np.append(True, ~(level[1:] & level[:-1] & (rows[1:, 0] == rows[:-1, 0])))
        kept = zip(self.origins[new], rows[new].tolist(), strict=True)
        parts = [q.polynomial(q.shifted(self.x, origin), row) for origin, row in kept]
        breaks = self.breaks[new[1:]]
        if level.all() and len(breaks):  # at a step, the last bit of x decides
            return _search(self.x, [*map(engine.exact, _eased(self.x, breaks))], parts)
        return _search(self.x, [*map(q.number, breaks)], parts)


def _eased(x: Node, breaks: Array) -> Array:
    """Steps moved down a hair if x has a function, such as log, that libraries round apart."""
    if not any(isinstance(n, _INEXACT) or n.name == "POWER" for n in x.find_all(exp.Func)):
        return breaks
    hair = 1e-14 * (np.abs(breaks) + np.median(np.abs(breaks)))
    return breaks - np.minimum(hair, np.diff(breaks, prepend=-np.inf) / 2)


def _search(x: Node, breaks: Sequence[Node], parts: Sequence[Node]) -> Node:
    def first(ends: Sequence[Node], among: Sequence[Node]) -> Node:
        return q.case(zip((q.less(x, end) for end in ends), among[:-1], strict=True), among[-1])

    if len(parts) <= _FLAT_SEARCH:
        return first(breaks, parts)
    size = math.isqrt(len(parts)) + 1
    starts = range(0, len(parts), size)
    groups = [first(breaks[k : k + size - 1], parts[k : k + size]) for k in starts]
    return first(breaks[size - 1 :: size], groups)


def interpolated(
    x: Node, columns: Callable[[Array], Array], knots: Array, degree: int, tails: bool
) -> Pieces:
    """A spline basis, recovered from its values. With `tails` it runs on straight at both ends."""
    knots, span = np.unique(knots), np.ptp(knots)
    cells = [(low, high - low, degree) for low, high in pairwise(knots)]
    if tails:
        cells = [(knots[0], -span, 1), *cells, (knots[-1], span, 1)]
    found = []
    for origin, width, own in cells:
        points = origin + width * (np.polynomial.chebyshev.chebpts1(own + 1) + 1) / 2
        powers = np.vander((points - origin) / width, increasing=True)
        solved = np.linalg.solve(powers, columns(points)) / width ** np.arange(own + 1)[:, None]
        found.append(np.pad(solved, ((0, degree - own), (0, 0))))
    origins = np.array([cell[0] for cell in cells])
    return Pieces(x, origins[1:], origins, np.array(found))
