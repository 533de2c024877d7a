"""Well-conditioned stand-ins for the parametric columns, and the way back to the user's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from shapegam.curve import Array
from shapegam.problem import Problem

_ALIASED = 1e-7  # as in R's lm


@dataclass(frozen=True, eq=False)
class Rebased:
    """A problem on new columns, with the overall level moved into its offset.

    The new columns are `back.T @ (old - means)`; a vector `back` is a diagonal matrix. `level`
    (K, new) holds the coefficients of that overall level.
    """

    problem: Problem
    back: Array
    means: Array
    level: Array

    def unscale(self, beta: Array) -> Array:
        """The linear map from the new coefficients to the user's, along the last axis."""
        old = beta @ self.back.T if self.back.ndim == 2 else beta * self.back
        old[:, :1] -= (old @ self.means)[:, None]
        return old

    def coefficients(self, beta: Array) -> Array:
        """Coefficients of the user's columns."""
        return self.unscale(beta + self.level)

    @property
    def aliased(self) -> Array:
        """Which of the user's columns were left out, as combinations of earlier ones."""
        return np.asarray(~self.back.any(axis=1) if self.back.ndim == 2 else self.back == 0)


def _centred(problem: Problem) -> tuple[Array, Array]:
    """Columns centred on an intercept in the first, if there is one, and their means."""
    columns = problem.columns
    if not problem.has_intercept or len(columns) == 1:
        return columns, np.zeros(len(columns))
    # Subtracting a member first makes a constant column exactly zero.
    centred = columns - columns[:, :1]
    rest = centred @ problem.weights / problem.total_weight
    centred -= rest[:, None]
    centred[0] = 1.0
    return centred, np.append(0.0, (columns[:, 0] + rest)[1:])


def _rebased(problem: Problem, columns: Array, back: Array, means: Array, level: Array) -> Rebased:
    """`level` holds the coefficients of the new columns that come nearest to a constant."""
    share = problem.weights / problem.total_weight
    mean = problem.y @ share
    if problem.family.name in ("binomial", "multinomial"):  # stay finite when a class is absent
        mean = (mean + 1e-6) / (1 + 1e-6 * (len(mean) + 1))
    elif not problem.family.quadratic:
        mean = np.where(mean == 0, 1e-6, mean)
    overall = problem.family.link(mean[:, None]) - (problem.offset @ share)[:, None]
    offset = problem.offset + (overall if problem.has_intercept else overall * (level @ columns))
    return Rebased(replace(problem, columns=columns, offset=offset), back, means, overall * level)


def orthonormalise(problem: Problem) -> Rebased:
    """Columns that are uncorrelated and of unit mean square. Aliased ones are left out."""
    (columns, means), share = _centred(problem), problem.weights / problem.total_weight
    back = np.eye(len(columns))
    if len(columns) > problem.has_intercept:
        triangle = np.asarray(np.linalg.qr((columns * np.sqrt(share)).T, mode="r"))
        kept = _independent(triangle)
        if len(kept) < len(columns):
            triangle = np.asarray(np.linalg.qr(triangle[:, kept], mode="r"))
        inverse = solve_triangular(
            triangle * np.sign(np.diag(triangle))[:, None], np.eye(len(kept))
        )
        columns, back = inverse.T @ columns[kept], back[:, kept] @ inverse
    if not problem.has_intercept:
        return _rebased(problem, columns, back, means, columns @ share)
    columns[0] = 1.0
    return _rebased(problem, columns, back, means, np.eye(1, len(columns))[0])


def _independent(triangle: Array) -> Array:
    """Columns of a QR factor that are no combination of earlier ones."""
    norms = np.linalg.norm(triangle, axis=0)
    if len(triangle) == len(norms) and (np.abs(np.diag(triangle)) > _ALIASED * norms).all():
        return np.arange(len(norms))
    kept: list[int] = []
    basis = np.zeros((len(triangle), len(triangle)))
    for j, column in enumerate(triangle.T):
        used = basis[: len(kept)]
        rest = column - (used @ column) @ used
        rest -= (used @ rest) @ used
        if len(kept) < len(basis) and np.linalg.norm(rest) > _ALIASED * norms[j]:
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(j)
    return np.array(kept, dtype=np.intp)


def standardise(problem: Problem, scale: bool) -> Rebased:
    """Columns centred, and divided by their population standard deviation if asked."""
    columns, means = _centred(problem)
    squares = np.einsum("jn,jn,n->j", columns, columns, problem.weights) / problem.total_weight
    back = (squares > 0) / np.sqrt(np.where(scale & (squares > 0), squares, 1.0))
    back[: problem.has_intercept] = 1.0
    level = np.eye(1, len(columns))[0] * problem.has_intercept
    return _rebased(problem, columns * back[:, None], back, means, level)
