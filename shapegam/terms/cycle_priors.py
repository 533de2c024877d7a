"""The models among which a cyclic curve's prior is averaged; priors.py weighs them.

Each is the same at every phase, so none knows where the seam is. Phases run from 0 to 1, and a
function is given by its increments from the first knot to the last.
"""

import numpy as np

from shapegam import constants as tuned
from shapegam.support.arrays import Array

_HARMONICS = 32, 2048  # the fewest and the most that are summed


def _gaps(phases: Array) -> Array:
    return np.diff(phases, append=phases[0] + 1)


def random_functions(phases: Array) -> list[Array]:
    """The square root of each one's covariance. The first is that of a cyclic cubic spline.

    Harmonic j has the variance j^-4 if the slope is a random walk, and j^-6 if the curvature is.
    Some kinds let the first through almost freely, as an open curve does its line. Others are level
    up to a corner, for a cycle that rises and falls several times, or hold just a few harmonics.
    """
    resolution = 1 / np.median(_gaps(phases))
    j = np.arange(1.0, np.clip(round(2 * resolution), *_HARMONICS) + 1)
    spectra = [j**-4, j**-6]
    spectra += [j**-4 * np.where(j == 1, boost, 1.0) for boost in tuned.FIRST_HARMONIC]
    corners = (corner for corner in tuned.CYCLE_CORNERS if corner < resolution / 3)
    spectra += [(1 + (j / corner) ** 2) ** -tuned.CORNER_POWER for corner in corners]
    # The floor keeps the squares of the last harmonics from underflowing.
    spectra += [np.exp(-np.minimum((j / width) ** 2, 200)) for width in tuned.FEW_HARMONICS]
    angles = 2 * np.pi * np.outer(j, phases)
    waves = np.diff([np.cos(angles), np.sin(angles)])
    scaled = (np.vstack(waves * np.sqrt(spectrum)[:, None]) for spectrum in spectra)
    # Knots may be too close for the harmonics to tell apart, so the rows are made up with zeros.
    square = np.zeros((len(phases) - 1,) * 2)
    return [np.asarray(np.linalg.qr(np.vstack([each, square]), mode="r")).T for each in scaled]


def features(phases: Array, pieces: int) -> list[Array]:
    """Groups of rows of increments: kinks at `pieces` places in each cell, steps, and bumps.

    A kink or a step is made up for evenly around the cycle, which gives a parabola or a sawtooth.
    """
    gaps = _gaps(phases)

    def since(places: Array) -> Array:
        return (phases - places.reshape(-1, 1)) % 1

    kinks = since(phases[:, None] + gaps[:, None] * np.arange(pieces) / pieces)
    groups = [kinks * (1 - kinks), since(phases + gaps / 2)]
    away = np.sin(np.pi * since(phases)) / np.pi
    groups += [np.exp(-((away / width) ** 2) / 2) for width in tuned.BUMP_WIDTHS]
    return [np.diff(group) for group in groups]
