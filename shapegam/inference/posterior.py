"""The reference model's posterior before its shapes are imposed, on the user's columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from shapegam.noise.verdict import Verdict
from shapegam.smoothing.covariance import Errors
from shapegam.support.arrays import Array, Sparse, block_diagonal, spans
from shapegam.support.cholesky import resolved, square_root
from shapegam.terms.effect import Effect
from shapegam.terms.priors import Likelihood

_EXACT_CELLS = 20_000


def slot_errors(errors: Errors, loadings: Array, levels: Array) -> tuple[Array, Sparse]:
    """`root` and `own` for the slots that `loadings` gives, of which `levels` were eliminated."""
    own, crossed, loadings = errors.own, errors.crossed.swapaxes(0, 1), loadings.copy()
    if crossed.any():  # regress the levels' errors on the generators', to leave independent ones
        slopes = crossed @ resolved(errors.gram, np.diag(errors.gram))[1]
        loadings[levels] += slopes
        own = own - slopes @ crossed.swapaxes(1, 2)
    root = loadings @ square_root(errors.gram)
    if not levels.size:
        return root, None
    placed = sparse.eye_array(len(loadings), format="csr")[levels.ravel()]
    return root, (placed.T @ block_diagonal(own) @ placed).tocsr()


def differenced(rows: Array, slots: list[slice]) -> Array:
    """Within each of these, every row but the first less the row before."""
    result = rows.copy()
    for own in slots:
        result[own][1:] -= rows[own][:-1]
    return result


def accumulated(rows: Array, slots: list[slice]) -> Array:
    """The inverse of `differenced`, in place."""
    for own in slots:
        np.cumsum(rows[own], axis=0, out=rows[own])
    return rows


def _rounded(rows: Array, sizes: Array, bits: int) -> Array:
    unit = np.ldexp(1.0, np.frexp(sizes)[1] - bits)
    return np.rint(rows / unit) * unit + 0.0


def compacted(
    root: Array, slots: list[slice], levels: Array, likelihoods: list[Likelihood | None]
) -> tuple[Array, list[Likelihood | None]]:
    """A large root and its likelihoods with fewer digits, which makes a saved file small.

    The draws' own chance error is far larger. Rounding here, and not on saving, gives a loaded
    model the very same draws. Each increment keeps its digits of the error that earlier ones leave
    it, and the other slots keep their regression on the increments.
    """
    steps = np.r_[tuple(slice(own.start + 1, own.stop) for own in slots)].astype(np.intp)
    if root.size <= _EXACT_CELLS or len(steps) > root.shape[1]:
        return root, likelihoods
    axes, triangle = np.linalg.qr(root[steps].T, mode="complete")
    signs = np.where(np.diag(triangle) < 0, -1.0, 1.0)
    root, exact = root @ axes, triangle[: len(steps)].T * signs
    short = _rounded(exact, np.diag(exact)[:, None], 8)
    root[:, : len(steps)] = (
        root[:, : len(steps)] * signs @ solve_triangular(exact, short, lower=True)
    )
    root[steps] = np.pad(short, ((0, 0), (0, root.shape[1] - len(steps))))
    root[levels] = _rounded(root[levels], np.linalg.norm(root[levels], axis=1)[:, None], 12)
    return root, [e and replace(e, whiten=_rounded(e.whiten, e.whiten, 18)) for e in likelihoods]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its slots are the flattened beta, then each effect's values.

    Without the shapes they are normal, or t on `df`, around the reference fit plus `shift`. Their
    covariance is R R' + `own`, which is sparse and holds a long factor's part. `root` is R, with
    each effect's rows `differenced`. An old file has no `shift`: its covariance allows for the
    shapes already. `likelihoods` are those that chose each effect's prior, if any did, and
    `knot_rows` those of one_sided.py. `seen` is near 0 for an effect that other terms can undo.

    `beta_variance` and `beta_df` are each coefficient's. `adjusted` says that they allow for the
    terms that the search dropped. `dispersion` is a typical row's under the verdict. `doubt`
    has further columns of `root`, for intervals alone, where a random effect has few levels.
    """

    beta: Array
    effects: tuple[Effect | None, ...]
    likelihoods: tuple[Likelihood | None, ...]
    knot_rows: tuple[Array | None, ...]
    seen: tuple[float, ...]
    shift: Array | None
    root: Array
    own: Sparse
    beta_variance: Array
    beta_df: Array
    df: float
    adjusted: bool
    verdict: Verdict
    dispersion: float
    doubt: Array | None = None

    @cached_property
    def slots(self) -> list[slice]:
        """Each effect's slots."""
        sizes = (len(effect.values) if effect else 0 for effect in self.effects)
        return spans(sizes, self.beta.size)

    @cached_property
    def values(self) -> Array:
        """The reference fit's slots."""
        return np.concatenate([self.beta.ravel(), *(e.values for e in self.effects if e)])

    @cached_property
    def unknown(self) -> bool:
        """Whether the fit left nothing from which to measure its noise."""
        return bool(np.isnan(self.root).any())

    @cached_property
    def _whole_root(self) -> Array:
        parts = [self.root] if self.doubt is None else [self.root, self.doubt]
        return accumulated(np.hstack(parts), self.slots)

    def of_effect(self, j: int) -> tuple[Array, Array]:
        """Effect j's part of the centre, and of R."""
        centre = self.values + (0.0 if self.shift is None else self.shift)
        return centre[self.slots[j]], self._whole_root[self.slots[j]]

    def errors(self, design: Sparse) -> Array:
        """The standard deviation of each row of design @ slots, without the shapes.

        The design may end before the slots do.
        """
        size = design.shape[1]
        variance = np.sum((design @ self._whole_root[:size]) ** 2, axis=1)
        if self.own is not None:
            variance += (design @ self.own[:size, :size] * design).sum(axis=1)
        return np.sqrt(np.maximum(variance, 0))

    def leading(self, width: int) -> "Posterior":
        """That of the first so many coefficients of each linear predictor, and no others."""
        at = np.arange(self.beta.size).reshape(self.beta.shape)[:, :width].ravel()
        own = {name: getattr(self, name)[at] for name in ("root", "beta_variance", "beta_df")}
        own["own"] = None if self.own is None else self.own[at][:, at]
        return replace(self, beta=self.beta[:, :width], effects=(), doubt=None, **own)

    def beta_covariance(self) -> Array:
        """That of the flattened beta, scaled to have `beta_variance` on its diagonal."""
        size = self.beta.size
        covariance = self.root[:size] @ self.root[:size].T
        if self.own is not None:
            covariance += self.own[:size, :size]
        sizes, errors = np.sqrt(np.maximum(np.diag(covariance), 1e-200)), self.beta_variance**0.5
        correlation = np.clip(covariance / sizes / sizes[:, None], -1, 1)
        np.fill_diagonal(correlation, 1.0)
        return correlation * errors * errors[:, None]
