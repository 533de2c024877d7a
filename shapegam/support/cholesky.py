"""The one Cholesky factorisation, and inverses that survive rank deficiency."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy.linalg import lapack, solve_triangular

from shapegam.errors import SolverError
from shapegam.support.arrays import Array

JITTERS = 1e-14, 1e-11, 1e-8, 1e-5, 1e-2


def cholesky(matrix: Array, jitters: Iterable[Array | float] = JITTERS) -> Array:
    """The lower factor of a symmetric matrix, plus the first of the diagonals that allows one.

    Raises SolverError if none does, where LAPACK would return half a factor.
    """
    for jitter in jitters:
        padded = matrix.copy()
        padded.flat[:: len(matrix) + 1] += jitter
        factor, failed = lapack.dpotrf(padded.T, lower=True, overwrite_a=True)
        if not failed and np.isfinite(factor.trace()):
            return factor
    raise SolverError(
        "A matrix of the fit is not positive definite. Columns or weights of wildly different "
        "sizes can cause this; rescale them, or look for a code that stands for missing."
    )


def invert(matrix: Array) -> Array:
    """The inverse of a positive semidefinite matrix, huge but finite along its null space."""
    if not len(matrix):
        return matrix
    scale = 1 / np.sqrt(np.maximum(np.diag(matrix), 1e-50))
    scaling = np.outer(scale, scale)
    half = lapack.dpotri(cholesky(matrix * scaling), lower=True, overwrite_c=True)[0]
    return (half + np.tril(half, -1).T) * scaling


def square_root(matrix: Array) -> Array:
    """R with RR' a semidefinite matrix: its Cholesky factor, bar the columns of no variance."""
    scale = np.sqrt(np.maximum(np.diag(matrix), 0))
    live = np.flatnonzero(scale)
    root = np.zeros((len(matrix), len(live)))
    if len(live):
        unit = matrix[np.ix_(live, live)] / scale[live] / scale[live, None]
        try:
            factor = cholesky(unit, JITTERS[:3])
        except SolverError:  # a sandwich of ill-conditioned matrices can be indefinite
            factor = cholesky(resolved(np.clip(unit, -1, 1), np.ones(len(unit)))[0])
        root[live] = factor * scale[live, None]
    return root


def definite(matrix: Array, like: Array | None = None) -> Array:
    """A matrix that rounding, or knots without rows, left semidefinite, made definite."""
    diagonal = np.diag(matrix if like is None else like)
    padding = np.maximum(diagonal, 1e-6 * abs(diagonal.max())) + 1e-50
    for jitter in (1e-8, 1e-6, 1e-4, 1e-2):
        with suppress(SolverError):
            cholesky(matrix, [jitter * padding])
            return matrix + np.diag(jitter * padding)
    return np.diag(1e-8 * padding)  # rounding is all that there was, so the data say nothing


def resolved(matrix: Array, before: Array) -> tuple[Array, Array]:
    """What a subtraction from a matrix with the diagonal `before` left above its rounding.

    Returns that part, which is semidefinite, and its pseudo-inverse.
    """
    scale = np.sqrt(np.maximum(before, 1e-50))
    spectrum, axes = np.linalg.eigh(matrix / np.outer(scale, scale))
    kept = spectrum > max(1e-10, -10 * spectrum[0])
    root = axes[:, kept].T * np.sqrt(spectrum[kept, None]) * scale
    inverse_root = axes[:, kept].T / np.sqrt(spectrum[kept, None]) / scale
    return root.T @ root, inverse_root.T @ inverse_root


def null_space(matrix: Array, tolerance: float) -> Array:
    """Rows that span the null space of a semidefinite matrix, by Cholesky's method with pivots."""
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=tolerance)
    rank = int(np.sum(np.diag(factor)[:rank] ** 2 > tolerance))  # the first goes untested
    ties = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    return np.hstack([-ties.T, np.eye(len(matrix) - rank)])[:, np.argsort(pivots)]
