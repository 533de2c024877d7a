"""The reference model and its errors, on the user's columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.inference.covariance import Errors
from shapegam.noise.verdict import Verdict
from shapegam.support.arrays import Array, Sparse, block_diagonal, spans
from shapegam.support.cholesky import resolved
from shapegam.terms.effect import Effect


def slot_errors(errors: Errors, loadings: Array, levels: Array) -> tuple[Array, Any, Sparse]:
    """`covariance`, `loadings` and `own` for slots of which `levels` (L, K) were eliminated."""
    if not levels.size:
        return loadings @ errors.gram @ loadings.T, None, None
    own, crossed = errors.own, errors.crossed.swapaxes(0, 1)
    if crossed.any():  # regress the levels' errors on the generators', to leave independent ones
        slopes = crossed @ resolved(errors.gram, np.diag(errors.gram))[1]
        loadings[levels] += slopes
        own = own - slopes @ crossed.swapaxes(1, 2)
    placed = sparse.eye_array(len(loadings), format="csr")[levels.ravel()]
    return errors.gram, loadings, (placed.T @ block_diagonal(own) @ placed).tocsr()


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its slots are the flattened beta, then each effect's values.

    Their covariance is `covariance`. Beside a long factor that would be too large, so it is then
    loadings @ covariance @ loadings' + own, where `own` is sparse.

    `df` is that of Student's t for bands, or infinite, and `beta_df` that for each coefficient.
    `adjusted` says that the terms the search dropped are allowed for in beta. `dispersion` is a
    typical row's under the verdict.
    """

    beta: Array
    effects: tuple[Effect | None, ...]
    covariance: Array
    loadings: Array | None
    own: Sparse
    beta_variance: Array
    beta_df: Array
    df: float
    adjusted: bool
    verdict: Verdict
    dispersion: float

    @cached_property
    def slots(self) -> list[slice]:
        """Each effect's slots."""
        sizes = (len(effect.values) if effect else 0 for effect in self.effects)
        return spans(sizes, self.beta.size)

    def block(self, slots: slice) -> Array:
        """The covariance of some slots."""
        if self.loadings is None:
            return self.covariance[slots, slots]
        loadings = self.loadings[slots]
        return loadings @ self.covariance @ loadings.T + self.own[slots, slots]

    def errors(self, design: Sparse) -> Array:
        """The standard deviation of each row of design @ slots."""
        variance, spread, loadings = np.zeros(design.shape[0]), self.covariance, self.loadings
        if loadings is not None:
            variance, spread = (design @ self.own * design).sum(axis=1), loadings @ spread
        step = max(2**22 // max(len(self.covariance), 1), 1)
        for rows in (slice(first, first + step) for first in range(0, len(variance), step)):
            left = design[rows] if loadings is None else design[rows] @ loadings
            variance[rows] += (left * (design[rows] @ spread)).sum(axis=1)
        return np.sqrt(np.maximum(variance, 0))
