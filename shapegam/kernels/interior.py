"""An interior-point method for least squares with jointly convex functions.

Point i of a surface has a value and a gradient, and each pair (i, j) asks that the plane of i
stay below point j. Pairs are added as they are violated, while the method runs. The gradients
are eliminated from each Newton step, which leaves one dense system over the values.

A monotone surface also has a sign on every gradient. Its planes are then monotone, and so is
their envelope, everywhere.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.optimize import nnls
from scipy.spatial import KDTree

from shapegam.support.arrays import Array, Sparse, block_diagonal
from shapegam.support.cholesky import JITTERS, cholesky
from shapegam.support.runtime import kernel

_MAX_STEPS = 300
_FEASIBLE = 1e-8
_STIFFEST = 1e5


@kernel
def _highest(points: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
    """Each point's worst overshoot and its partner: by a plane (row 0), of its own (row 1)."""
    count = len(values)
    over, partner, rise = np.zeros((2, count)), np.zeros((2, count), np.int64), np.empty(count)
    for i in range(count):
        for j in range(count):
            rise[j] = values[i] - values[j]
        for c in range(len(points)):
            for j in range(count):
                rise[j] += gradients[i, c] * (points[c, j] - points[c, i])
        for j in range(count):
            if rise[j] > over[0, j]:
                over[0, j], partner[0, j] = rise[j], i
            if rise[j] > over[1, i]:
                over[1, i], partner[1, i] = rise[j], j
    return over, partner


@dataclass(eq=False)
class Surface:
    """Points (m, d) whose values, times `sign` and over `unit`, are unknowns from `first` on.

    `slope` is the sign of the convex function's gradients, or 0 if they are free.
    """

    points: Array
    sign: int
    slope: int = 0
    first: int = 0
    ridge: float = 0.0
    unit: float = 1.0
    edf: float = np.nan
    pairs: Array = field(init=False)  # i * m + j
    gradients: Array = field(init=False)

    def __post_init__(self) -> None:
        count, width = self.points.shape
        ranks = list(range(1, min(4 * width + 1, count) + 1))
        near = KDTree(self.points).query(self.points, k=ranks)[1]
        self.pairs = (np.arange(count)[:, None] * count + near[:, 1:]).ravel()
        self.gradients = np.zeros(self.points.shape)

    @property
    def span(self) -> slice:
        """Its place among the unknowns."""
        return slice(self.first, self.first + len(self.points))

    @property
    def size(self) -> int:
        """The number of its constraints: the gradients' signs, and then the pairs."""
        return abs(self.slope) * self.points.size + len(self.pairs)

    def _signs(self) -> Array:
        """The rows (d or 0, d) whose products with a gradient must not be negative."""
        width = self.points.shape[1]
        return self.slope * np.eye(abs(self.slope) * width, width)

    def _owners(self) -> Array:
        """The point whose gradient each constraint holds."""
        count = len(self.points)
        return np.r_[np.repeat(np.arange(count), len(self._signs())), self.pairs // count]

    def values(self, unknowns: Array) -> Array:
        """The convex function's values."""
        return self.sign * unknowns[self.span]

    def violated(self, unknowns: Array, threshold: float) -> tuple[Array, Array]:
        """The worst pairs that are not yet in use, and by how much they are violated."""
        count, own = len(self.points), np.arange(len(self.points))
        over, partner = _highest(self.points.T.copy(), self.values(unknowns), self.gradients)
        worst = np.r_[partner[0] * count + own, own * count + partner[1]]
        pairs, place = np.unique(worst, return_index=True)
        new = (over.ravel()[place] > threshold) & ~np.isin(pairs, self.pairs)
        return pairs[new], over.ravel()[place][new]

    def constraints(self, size: int) -> tuple[Sparse, Sparse, Array]:
        """Its rows over the unknowns and over the gradients, and the latter's entries (rows, d)."""
        (count, width), rows = self.points.shape, self.size
        i, j = np.divmod(self.pairs, count)
        runs = np.vstack([np.tile(self._signs(), (count, 1)), self.points[i] - self.points[j]])
        signs, starts = np.tile([1.0, -1.0], len(i)) * self.sign, np.arange(rows + 1)
        ends, paired = self.first + np.column_stack([j, i]).ravel(), starts - (rows - len(i))
        over_values = sparse.csr_array((signs, ends, 2 * np.maximum(paired, 0)), shape=(rows, size))
        columns = (self._owners()[:, None] * width + np.arange(width)).ravel()
        entries = runs.ravel(), columns, starts * width
        over_gradients = sparse.csr_array(entries, shape=(rows, count * width))
        return over_values, over_gradients, runs

    def inverse_blocks(self, runs: Array, stiffness: Array) -> Sparse:
        """The inverse of the gradients' own block-diagonal part of the Newton system."""
        (count, width), rows = self.points.shape, len(runs)
        entries = stiffness, self._owners(), np.arange(rows + 1)
        squares = (runs[:, :, None] * runs[:, None, :]).reshape(rows, width**2)
        by_point = sparse.csc_array(entries, shape=(count, rows))
        blocks = (by_point @ squares).reshape(-1, width, width)
        ridges = self.ridge + 1e-14 * np.trace(blocks, axis1=1, axis2=2)
        inverses = np.linalg.inv(blocks + ridges[:, None, None] * np.eye(width))
        return block_diagonal(inverses)

    def least_gradients(self, values: Array, trend: Array | float = 0.0) -> tuple[Array, Array]:
        """The values made exactly convex, and at each point the subgradient nearest to `trend`."""
        values = values + _highest(self.points.T.copy(), values, self.gradients)[0][0]
        gradients, target = self.gradients.copy(), np.eye(self.points.shape[1] + 1)[-1]
        rest = values - np.sum(self.points * trend, axis=1)
        signs = np.vstack([self._signs().T, -np.sum(self._signs() * trend, axis=1)])
        for i, point in enumerate(self.points):
            # The least-distance problem, through its non-negative least-squares dual.
            system = np.vstack([(point - self.points).T, rest[i] - rest - 1e-10])
            system = np.hstack([system, signs])
            residual = system @ nnls(system, target)[0] - target
            if residual[-1] < -1e-9:
                gradients[i] = trend + residual[:-1] / -residual[-1]
        return values, gradients


def _longest(values: Array, change: Array) -> float:
    return 1 / max(float(np.max(-change / values, initial=0.0)), 1.0)


class _Newton:
    """One factorised Newton system, with the gradients eliminated."""

    def __init__(
        self, gram: Array, bounds: Sparse, surfaces: list[Surface], slack: Array, dual: Array
    ) -> None:
        self.slack, self.dual, stiffness = slack, dual, dual / slack
        parts = [surface.constraints(len(gram)) for surface in surfaces]
        self.over_values = sparse.vstack([bounds, *(part[0] for part in parts)], format="csr")
        blocks = [sparse.csr_array((bounds.shape[0], 0)), *(part[1] for part in parts)]
        self.over_gradients = sparse.block_diag(blocks, format="csr")
        edges = np.cumsum([bounds.shape[0], *(surface.size for surface in surfaces)])
        own = np.split(stiffness, edges)[1:-1]
        blocks = [s.inverse_blocks(p[2], d) for s, p, d in zip(surfaces, parts, own, strict=True)]
        self.inverse = sparse.block_diag(blocks, format="csr")
        weighted = self.over_values.T.multiply(stiffness).tocsr()
        self.coupling = weighted @ self.over_gradients
        whole = weighted @ self.over_values
        matrix = (whole - self.coupling @ self.inverse @ self.coupling.T).toarray() + gram
        np.fill_diagonal(matrix, diagonal := np.abs(np.diag(matrix)))
        # Late on, the subtraction's rounding can exceed all that it leaves of an entry.
        sizes = diagonal, diagonal + whole.diagonal()
        self.factor = cholesky(matrix, (jitter * size for size in sizes for jitter in JITTERS))

    def direction(
        self, pulls: tuple[Array, Array], short: Array, aim: Array | float
    ) -> tuple[Array, Array, Array, Array]:
        """Changes of values, gradients, slacks and duals that bring slack x dual to `aim`."""
        force = (aim - self.dual * short) / self.slack
        for_gradients = pulls[1] + self.over_gradients.T @ force
        right = pulls[0] + self.over_values.T @ force
        right -= self.coupling @ (self.inverse @ for_gradients)
        values = lapack.dpotrs(self.factor, right, lower=True)[0]
        gradients = self.inverse @ (for_gradients - self.coupling.T @ values)
        slack = self.over_values @ values + self.over_gradients @ gradients + short
        return values, gradients, slack, (aim - self.dual * slack) / self.slack - self.dual


def minimise_joint(
    gram: Array, moment: Array, signs: Array, surfaces: list[Surface]
) -> tuple[Array, Array, bool, float]:
    """Minimise c'Gc/2 - m'c + the gradients' ridge, with c signed where `signs` is not 0.

    The problem must be scaled so that values and weights are of order 1. Returns c, the Cholesky
    factor of the curvature with the binding constraints held, whether it converged, and its gap.
    The surfaces keep their gradients and pairs.
    """
    bounds = sparse.diags_array(signs, format="csr")[np.flatnonzero(signs)]
    coef = np.zeros(len(moment))
    for surface in surfaces:
        surface.gradients = np.zeros(surface.points.shape)
    ridge = np.concatenate([np.full(s.points.size, s.ridge) for s in surfaces])
    slack = np.ones(bounds.shape[0] + sum(s.size for s in surfaces))
    dual, converged, entered = slack.copy(), False, 0
    for _ in range(_MAX_STEPS):
        newton = _Newton(gram, bounds, surfaces, slack, dual)
        mu = float(slack @ dual) / max(len(slack), 1)
        gradients = np.concatenate([s.gradients.ravel() for s in surfaces])
        short = newton.over_values @ coef + newton.over_gradients @ gradients - slack
        pulls = moment - gram @ coef, -ridge * gradients
        if not entered and mu < 1e-11 and np.abs(short).max(initial=0) < _FEASIBLE:
            converged = True
            break

        # Mehrotra's predictor and corrector, held back while pairs are still entering.
        _, _, d_slack, d_dual = newton.direction(pulls, short, 0.0)
        length = min(_longest(slack, d_slack), _longest(dual, d_dual))
        centring = max((1 - length) ** 2, min(0.9, 3 * entered / len(coef)), 0.02)
        aim = max(centring * mu, 3e-12) - length * d_slack * d_dual
        d_coef, d_gradients, d_slack, d_dual = newton.direction(pulls, short, aim)
        length = 0.99 * min(_longest(slack, d_slack), _longest(dual, d_dual))
        coef, slack, dual = coef + length * d_coef, slack + length * d_slack, dual + length * d_dual
        gradients, mu = gradients + length * d_gradients, float(slack @ dual) / max(len(slack), 1)
        end, entered = bounds.shape[0], 0
        for surface in surfaces:
            own, gradients = np.split(gradients, [surface.points.size])
            surface.gradients = own.reshape(surface.points.shape)
            pairs, over = surface.violated(coef, max(_FEASIBLE, mu))
            end += surface.size
            room = np.maximum(over, np.sqrt(mu))
            slack, dual = np.insert(slack, end, room), np.insert(dual, end, mu / room)
            surface.pairs = np.append(surface.pairs, pairs)
            end, entered = end + len(pairs), entered + len(pairs)
    # Binding constraints are infinitely stiff, and rounding at that scale would swamp the data.
    held = _Newton(gram, bounds, surfaces, np.maximum(slack, dual / _STIFFEST), dual)
    gap = max(float(slack @ dual), float(np.abs(short).max(initial=0)))
    return coef, held.factor, converged, gap
