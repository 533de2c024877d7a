"""The bins in which a curve is tested, where `zero_at` is a constraint.

That place gets a bin of its own, whose value is 0 whether or not it has rows. Otherwise a curve
that had risen to its plateau before the first row would seem to have no effect.
"""

from dataclasses import replace

import numpy as np

from shapegam.support.arrays import Array
from shapegam.terms.axis import Axis


def _zero(axis: Axis) -> float:
    assert axis.zero_at is not None
    return axis.zero_at % axis.period if axis.period else axis.zero_at


def binned_axis(axis: Axis, edges: Array) -> tuple[Axis, int]:
    """Each row's bin, and the number of bins. Each edge is the start of one."""
    if axis.bound:
        zero = _zero(axis)
        edges = np.union1d(edges, [zero, np.nextafter(zero, np.inf)])
        used = np.unique(np.searchsorted(edges, np.append(axis.present, zero), side="right"))
        edges = edges[used[1:] - 1]
    bins = Axis(np.searchsorted(edges, axis.x, side="right").astype(float), axis.by, axis.centred)
    if axis.bound:
        bins = replace(bins, zero_at=float(np.searchsorted(edges, zero, side="right")), bound=True)
    return bins, len(edges) + 1


def bin_means(axis: Axis, bins: Axis, mass: Array, fitted: Array) -> list[Array]:
    """The weighted means of x and of a fit, in each bin."""
    which, rows = bins.x.astype(np.intp), [axis.x, fitted]
    if bins.zero_at is not None:
        which, mass = np.append(which, int(bins.zero_at)), np.append(mass, 1.0)
        rows = [np.append(axis.x, _zero(axis)), np.append(fitted, 0.0)]
    return [np.bincount(which, mass * v) / np.bincount(which, mass) for v in rows]
