"""What a fit says of its random effects' variances.

Each variance is the dispersion times a ratio, which is 1 / the ridge on its levels. Let Z_r be the
columns of effect r, and P take a response to its weighted residuals. Restricted maximum likelihood
needs the trace of Z_r'PZ_r, and its information needs the squared norm of each Z_r'PZ_s (Harville
1977). All follow from the inverse V over the generators, and the eliminated levels' pull H.
"""

from functools import cached_property

import numpy as np

from shapegam.noise.smoother import Smoother
from shapegam.support.arrays import Array

_UNSEEN = 1e-7  # a share of information that is only rounding


class Components:
    """Arrays (R,) follow `problem.random`."""

    def __init__(self, smoother: Smoother) -> None:
        self.smoother, layout = smoother, smoother.layout
        self.problem, self.factors = layout.problem, layout.problem.random
        self.ridges = np.array([factor.ridge for factor in self.factors])
        held = [factor for factor in self.factors if factor.first < layout.rows.width]
        self._pulled = smoother.shrunken_pull
        self.slots = [(np.cumsum(smoother.kept) - 1)[factor.places] for factor in held]

    @cached_property
    def traces(self) -> Array:
        """The trace of each Z_r'PZ_r."""
        inverse, gram = self.smoother.inverse, self.smoother.gram
        pairs = zip(self.ridges, self.slots, strict=False)
        traces = [ridge * np.vdot(inverse[own], gram[own]) for ridge, own in pairs]
        if self._pulled is not None:
            traces.append(self.smoother.reduced.kept.sum() - np.vdot(inverse, self._pulled))
        return np.maximum(traces, 0.0)

    @property
    def edf(self) -> Array:
        """Each effect's effective degrees of freedom."""
        return self.traces / self.ridges

    @cached_property
    def _norms(self) -> Array:
        """The squared norm of each Z_r'PZ_s."""
        inverse, ridges = self.smoother.inverse, self.ridges
        norms = np.zeros((len(ridges), len(ridges)))
        moved = inverse @ self._pulled if self._pulled is not None else inverse
        for r, own in enumerate(self.slots):
            for s, other in enumerate(self.slots[: r + 1]):
                block = ridges[r] * (inverse[own] @ self.smoother.gram[:, other])
                norms[r, s] = norms[s, r] = np.vdot(block, block)
            if self._pulled is not None:
                norms[r, -1] = norms[-1, r] = ridges[r] ** 2 * np.vdot(moved[own], inverse[own])
        if self._pulled is not None:
            reduced = self.smoother.reduced
            across = np.vdot(inverse, self.smoother.restated(reduced.kept_pull_squares))
            norms[-1, -1] = reduced.kept @ reduced.kept - 2 * across + np.vdot(moved, moved.T)
        return norms

    @property
    def free(self) -> float:
        """The observations that the fixed part leaves."""
        return max(self.problem.nobs - self.smoother.used + float(self.edf.sum()), 1e-3)

    def information(self, scaled: bool) -> Array:
        """Twice that on the ratios (R, R); net of the dispersion's, if that is `scaled` too."""
        return self._norms - scaled * np.outer(self.traces, self.traces) / self.free

    def covariance(self, information: Array) -> Array:
        """The inverse of such a matrix, which is large along what the rows cannot tell apart."""
        scale = np.outer(*[np.maximum(np.diag(self._norms), 1e-200) ** -0.5] * 2)
        spectrum, axes = np.linalg.eigh(information * scale)
        return (axes / np.maximum(spectrum, _UNSEEN)) @ axes.T * scale

    @cached_property
    def _masses(self) -> list[Array]:
        """The diagonal of each Z_r'WZ_r."""
        reduced = self.smoother.reduced
        whole = np.append(np.diag(reduced.whole_gram)[: self.smoother.layout.plain], reduced.own)
        return [whole[factor.places] for factor in self.factors]

    @property
    def heaviest(self) -> Array:
        """The most information that the rows of any one level hold."""
        return np.array([own.max() for own in self._masses])

    @cached_property
    def seen(self) -> Array:
        """Whether the other columns leave anything of each effect."""
        pairs = zip(self._masses, self.ridges, strict=True)
        return self.traces > [_UNSEEN * np.sum(own / (1 + own / ridge)) for own, ridge in pairs]

    @property
    def between_df(self) -> Array:
        """The df between each effect's levels: in a balanced design, what fixed terms leave."""
        return self.traces**2 / np.maximum(np.diag(self._norms), 1e-300)

    def rates(self, pulls: Array) -> Array:
        """How fast variances grow with each ratio (m, R), for rows (m, kept) of loadings x V."""
        pairs = zip(self.ridges, self.slots, strict=False)
        rates = [np.sum((ridge * pulls[:, own]) ** 2, axis=1) for ridge, own in pairs]
        if self._pulled is not None:
            rates.append(np.sum(pulls @ self._pulled * pulls, axis=1))
        return np.transpose(rates)

    def df(self, rates: Array) -> Array:
        """Satterthwaite's df (m,) of variances whose logs grow at these rates (m, R)."""
        scaled = self.problem.loss.has_dispersion
        rates = rates - scaled * self.traces / self.free
        live = np.outer(self.seen, self.seen)
        covariance = self.covariance(self.information(scaled) * live) * live
        return 1 / (np.sum(rates @ covariance * rates, axis=1) + scaled / self.free + 1e-300)
