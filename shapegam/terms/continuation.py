"""What a drawn curve may do where its knots say nothing. Every step keeps its shape."""

import numpy as np

from shapegam.constants import BEYOND_BEND
from shapegam.kernels.generators import EITHER
from shapegam.support.arrays import Array
from shapegam.terms.shapes import Shape

_BEYOND, _PIECES = 12, 4  # a draw's knots past each end, and its pieces between two of the fit's


def between_and_beyond(
    knots: Array, draws: Array, shape: Shape, noise: Array, seen: float
) -> tuple[Array, Array]:
    """More knots, and the draws (knots, n) there, given standard normals (2, n) for the ends.

    Over any distance beyond an end, a curve may bend as it did over that distance within. No other
    term makes up for its changes between knots, so those are only a share `seen` of their size.
    """
    slopes = np.diff(draws, axis=0) / np.diff(knots)[:, None]
    bends, reach = np.diff(slopes, axis=0), np.ptp(knots) * np.linspace(0, 1, _BEYOND + 1) ** 2
    finer, values = _between(knots, draws, slopes, seen * bends)
    parts = []
    for end, outward, normals in zip((0, -1), (-1, 1), noise, strict=True):
        passed = np.abs(knots[1:-1] - knots[end]) <= (reach[1:] + reach[:-1])[:, None] / 2
        turn = outward * _signed(BEYOND_BEND * normals * (shape.bend or 1), shape.bend)
        beyond = _signed(slopes[end] + turn * (passed @ np.abs(bends)), shape.slope)
        parts.append(values[end] + outward * np.cumsum(beyond * np.diff(reach)[:, None], axis=0))
    wider = np.r_[knots[0] - reach[:0:-1], finer, knots[-1] + reach[1:]]
    return wider, np.vstack([parts[0][::-1], values, parts[1]])


def _between(knots: Array, draws: Array, slopes: Array, bends: Array) -> tuple[Array, Array]:
    """Bends of one sign at both ends of a cell may stand for one kink inside it.

    So where they are larger than its neighbours', the cell follows those until they meet.
    """
    bends, gaps = np.pad(bends, ((1, 1), (0, 0))), np.diff(knots)[:, None]
    left, right = np.abs(bends[:-1]), np.abs(bends[1:])
    shared = np.pad(np.minimum(left, right) * (bends[:-1] * bends[1:] > 0), ((1, 1), (0, 0)))
    taken = np.sign(bends[1:]) * ((shared[1:-1] > shared[:-2]) & (shared[1:-1] >= shared[2:]))
    finer, values = np.repeat(knots, _PIECES), np.repeat(draws, _PIECES, axis=0)[: 1 - _PIECES]
    for piece in range(1, _PIECES):
        share = piece / _PIECES
        sag = taken * np.minimum(left * share, right * (1 - share))
        values[piece::_PIECES] += gaps * (slopes * share - sag)
        finer[piece:-_PIECES:_PIECES] += gaps[:, 0] * share
    return finer[: 1 - _PIECES], values


def _signed(values: Array, sign: int) -> Array:
    """The nearest values of a sign."""
    return values if sign == EITHER else sign * np.maximum(sign * values, 0)
