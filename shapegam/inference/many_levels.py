"""Posterior draws beside a random effect of so many levels that theirs would fill the memory.

The eliminated levels are a linear function of the normals behind the other slots, plus errors of
their own. So those normals are drawn in their place, and a level's draws are made when asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.inference.draws import Draws, draw
from shapegam.inference.posterior import Posterior
from shapegam.losses import Loss
from shapegam.support.arrays import Array, Sparse
from shapegam.terms.shapes import Shape

_MOST_CELLS = 2**23  # of levels times draws, held at once


@dataclass(frozen=True, eq=False)
class _Slots:
    """Stands for the array (slots, draws), to be sliced from its end or multiplied by a design.

    `drawn` holds the slots before the `levels`, the normals, and the slots after. A level's own
    errors are a row of `noise`, rotated along the draws so that no two levels share them.
    """

    drawn: Array
    levels: slice
    centre: Array
    loadings: Array
    deviations: Array
    noise: Array

    __array_ufunc__ = None  # so that a sparse matrix leaves the product to `__rmatmul__`

    @property
    def shape(self) -> tuple[int, int]:
        """That of the array."""
        return len(self.drawn) - self.loadings.shape[1] + len(self.centre), self.drawn.shape[1]

    def __getitem__(self, last: slice) -> Array:
        return self.drawn[last]

    def __rmatmul__(self, design: Sparse) -> Array:
        own = design[:, self.levels].tocsr()
        used = np.unique(own.indices)
        parts = design[:, : self.levels.start], own @ self.loadings, design[:, self.levels.stop :]
        ends = self.levels.start, self.levels.start + self.loadings.shape[1]
        result: Any = sum(a @ b for a, b in zip(parts, np.split(self.drawn, ends), strict=True))
        own = (own @ sparse.diags_array(self.deviations)).tocsc()
        for turns in np.unique(used // len(self.noise)).tolist():
            some = own[:, turns * len(self.noise) : (turns + 1) * len(self.noise)].tocsr()
            rows = np.flatnonzero(np.diff(some.indptr))
            result[rows] += np.roll(some[rows] @ self.noise[: some.shape[1]], turns, axis=1)
        return result + (design[:, self.levels] @ self.centre)[:, None]


def draw_beside_levels(
    posterior: Posterior, shapes: Sequence[Shape], loss: Loss, count: int, seed: int
) -> Draws:
    """`draw`, for a posterior of one linear predictor."""
    own, width = posterior.own, posterior.beta.size
    if own is None or own.nnz * count <= _MOST_CELLS or own.nnz <= posterior.root.shape[1]:
        return draw(posterior, shapes, loss, count, seed)
    assert posterior.shift is not None
    levels = slice(int(own.indices.min()), int(own.indices.max()) + 1)
    doubt = posterior.root[:, :0] if posterior.doubt is None else posterior.doubt
    loadings = np.hstack([posterior.root[levels], doubt[levels]])
    normals, zeros = np.eye(loadings.shape[1]), np.zeros(loadings.shape[1])

    def swapped(rows: Array, new: Array) -> Array:
        return np.concatenate([rows[: levels.start], new, rows[levels.stop :]])

    roots = np.split(normals, [posterior.root.shape[1]], axis=1)
    small = replace(
        posterior,
        beta=swapped(posterior.values[:width], zeros)[None],
        shift=swapped(posterior.shift, zeros),
        root=swapped(posterior.root, roots[0]),
        doubt=swapped(doubt, roots[1]),
        own=None,
    )
    draws, size = draw(small, shapes, loss, count, seed), len(loadings)
    rows = max(min(_MOST_CELLS // count, size), -(-size // count))
    noise = np.random.default_rng([seed, 1]).standard_normal((rows, count))
    centre = (posterior.values + posterior.shift)[levels]
    deviations = np.sqrt(np.maximum(own.diagonal()[levels], 0))
    slots: Any = _Slots(draws.values, levels, centre, loadings, deviations, noise)
    return replace(draws, values=slots)
