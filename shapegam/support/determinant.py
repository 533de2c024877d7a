"""The log determinant of a definite matrix."""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.cholesky import cholesky


def log_determinant(matrix: Array) -> float:
    """Accurate however unequal the diagonal is."""
    if not len(matrix):
        return 0.0
    scale = np.sqrt(np.maximum(np.diag(matrix), 1e-50))
    return 2 * float(np.log(np.diag(cholesky(matrix / np.outer(scale, scale))) * scale).sum())
