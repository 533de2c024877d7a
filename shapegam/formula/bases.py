"""R's `poly` and `ns`, as transforms that learn from the training rows in patsy's way."""

from typing import Any

import numpy as np
import patsy

from shapegam.support.arrays import Array


class _Learner:
    """All the training rows come in one chunk."""

    def memorize_finish(self) -> None:
        """Nothing is left to do."""


class Polynomial(_Learner):
    """Powers of x made orthonormal on the training rows, by their three-term recurrence."""

    def memorize_chunk(self, x: Any, degree: int = 1, raw: bool = False) -> None:
        """Learn the recurrence."""
        if np.ndim(degree) or degree != int(degree) or degree < 1:
            raise ValueError("the degree must be a whole number; for two variables, multiply polys")
        x = np.asarray(x, float)
        if degree >= len(np.unique(x)) and not raw:
            raise ValueError("the degree must be less than the number of distinct values")
        self.centres, self.norms = np.zeros(int(degree)), np.full(int(degree) + 1, len(x) ** 0.5)
        before, current = np.zeros(len(x)), np.full(len(x), 1 / self.norms[0])
        for k in range(0 if raw else int(degree)):
            self.centres[k] = (x * current) @ current
            following = (x - self.centres[k]) * current - self.norms[k] * before
            self.norms[k + 1] = np.linalg.norm(following)
            before, current = current, following / self.norms[k + 1]

    def transform(self, x: Any, degree: int = 1, raw: bool = False) -> Array:
        """The columns at x."""
        x = np.asarray(x, float)
        if raw:
            return x[:, None] ** np.arange(1, degree + 1)
        columns = [np.zeros(len(x)), np.full(len(x), 1 / self.norms[0])]
        for k, centre in enumerate(self.centres):
            following = (x - centre) * columns[-1] - self.norms[k] * columns[-2]
            columns.append(following / self.norms[k + 1])
        return np.column_stack(columns[2:])


class NaturalSpline(_Learner):
    """Cubic B-splines, combined so that they have no curvature at the ends and run on straight."""

    def memorize_chunk(
        self,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        intercept: bool = False,
        Boundary_knots: Any = None,
    ) -> None:
        """Place the knots: as given, or at quantiles."""
        x = np.asarray(x, float)
        low, high = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
        if knots is None:
            inner = max(int(df or 1) - 1 - intercept, 0)
            knots = np.quantile(x[(x >= low) & (x <= high)], np.arange(1, inner + 1) / (inner + 1))
        elif df is not None:
            raise ValueError("give df or knots, not both")
        knots = np.sort(np.atleast_1d(knots))
        if not (low < high and ((knots > low) & (knots < high)).all()):
            raise ValueError("a knot lies on or beyond an end; lower df, or give knots")
        self.knots = np.r_[[low] * 4, knots, [high] * 4].astype(float)
        self.first = int(not intercept)

    def transform(self, x: Any, *arguments: Any, **options: Any) -> Array:
        """The columns at x."""
        from scipy.interpolate import BSpline  # slow to import

        x, ends = np.asarray(x, float), self.knots[[0, -1]]
        splines = BSpline(self.knots, np.eye(len(self.knots) - 4)[:, self.first :], 3)
        inside = np.clip(x, *ends)
        values = splines(inside) + (x - inside)[:, None] * splines(inside, 1)
        return values @ np.linalg.qr(splines(ends, 2).T, mode="complete")[0][:, 2:]


poly, ns = patsy.stateful_transform(Polynomial), patsy.stateful_transform(NaturalSpline)
