"""Inverses that survive rank deficiency."""

import numpy as np
from scipy.linalg import lapack

from shapegam.curve import Array


def invert(matrix: Array) -> Array:
    """The inverse of a positive semidefinite matrix, huge but finite along its null space."""
    if not len(matrix):
        return matrix
    scale = 1 / np.sqrt(np.maximum(np.diag(matrix), 1e-50))
    scaling = np.outer(scale, scale)
    for jitter in (1e-14, 1e-11, 1e-8, 1e-5, 1e-2):
        factor, failed = lapack.dpotrf(matrix * scaling + jitter * np.eye(len(scale)), lower=True)
        if not failed:
            break
    half = lapack.dpotri(factor, lower=True)[0]
    return (half + np.tril(half, -1).T) * scaling


def definite(matrix: Array, like: Array | None = None) -> Array:
    """A matrix that rounding, or knots without rows, left semidefinite, made definite."""
    diagonal = np.diag(matrix if like is None else like)
    padding = np.maximum(diagonal, 1e-9 * abs(diagonal.max())) + 1e-50
    for jitter in (1e-8, 1e-6, 1e-4, 1e-2):
        if not lapack.dpotrf(padded := matrix + np.diag(jitter * padding))[1]:
            return padded
    return np.diag(1e-8 * padding)  # rounding is all that there was, so the data say nothing
