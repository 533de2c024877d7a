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

    The new columns are `back.T @ old`. `level` (K, new) holds the coefficients of that level.
    """

    problem: Problem
    back: Array
    level: Array
    constant: bool  # whether the first new column is the intercept

    def coefficients(self, beta: Array) -> Array:
        """Coefficients of the user's columns."""
        return (beta + self.level) @ self.back.T

    @property
    def aliased(self) -> Array:
        """Which of the user's columns were left out, as combinations of earlier ones."""
        return ~self.back.any(axis=1)


def _centred(problem: Problem) -> tuple[Array, Array, bool]:
    """Columns centred on an intercept in the first, if there is one, and the map back."""
    columns, back = problem.columns, np.eye(len(problem.columns))
    constant = len(columns) > 0 and bool((columns[0] == 1).all())
    if constant and len(columns) > 1:
        # Subtracting a member first makes a constant column exactly zero.
        shifted = columns - columns[:, :1]
        means = shifted @ problem.weights / problem.total_weight
        back[0, 1:] = -(columns[:, 0] + means)[1:]
        columns = shifted
        columns -= means[:, None]
        columns[0] = 1.0
    return columns, back, constant


def _rebased(problem: Problem, columns: Array, back: Array, constant: bool) -> Rebased:
    share = problem.weights / problem.total_weight
    mean = problem.y @ share
    if not problem.family.quadratic:  # stay inside the family when every response is at its edge
        mean = np.where(mean == 0, 0.1 / problem.n, mean)
        if problem.family.name == "binomial":
            mean = np.minimum(mean, 1 - 0.1 / problem.n)
    overall = problem.family.link(mean[:, None])[:, 0] - problem.offset @ share
    level = np.outer(overall, np.eye(1, len(columns))[0] if constant else columns @ share)
    offset = problem.offset + (overall[:, None] if constant else level @ columns)
    return Rebased(replace(problem, columns=columns, offset=offset), back, level, constant)


def orthonormalise(problem: Problem) -> Rebased:
    """Columns that are uncorrelated and of unit mean square. Aliased ones are left out."""
    columns, back, constant = _centred(problem)
    if len(columns) == int(constant):
        return _rebased(problem, columns, back, constant)
    weighted = (columns * np.sqrt(problem.weights / problem.total_weight)).T
    triangle = np.linalg.qr(weighted, mode="r")
    kept = _independent(triangle)
    if len(kept) < len(columns):
        triangle = np.linalg.qr(triangle[:, kept], mode="r")
    triangle = triangle * np.sign(np.diag(triangle))[:, None]
    inverse = solve_triangular(triangle, np.eye(len(kept)))
    return _rebased(problem, inverse.T @ columns[kept], back[:, kept] @ inverse, constant)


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
    columns, back, constant = _centred(problem)
    if scale:
        squares = np.einsum("jn,jn,n->j", columns, columns, problem.weights)
        spread = np.where(squares > 0, np.sqrt(squares / problem.total_weight), 1.0)
        spread[: int(constant)] = 1.0
        columns, back = columns / spread[:, None], back / spread
    rebased = _rebased(problem, columns, back, constant)
    if constant:
        return rebased
    return Rebased(replace(problem, columns=columns), back, 0 * rebased.level, constant)
