"""Score tests of a few free directions, added to a smooth fit.

The scores of the new coefficients are taken net of all that the fit can follow under its priors.
Their variance is then the Schur complement of the penalised information, which also allows for
what the smoothing left unfitted.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapegam.kernels import generators as gen
from shapegam.noise.information import Information
from shapegam.noise.scaling import mixture_tail, rao_scott
from shapegam.noise.variance import Noise
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array, spans
from shapegam.support.cholesky import invert

_DEGREES = 1, 2, np.inf  # a simple effect is lost among many directions, so each set is tried


class AddedTerms:
    """Each added basis has `directions`. They may stand in for the fit's basis `replaced`."""

    def __init__(
        self, program: Program, solution: Solution, added: Sequence[Any], replaced: int = -1
    ) -> None:
        tables, count = (*solution.tables, *[None] * len(added)), len(program.bases)
        larger = replace(program, bases=(*program.bases, *added))
        self.info = info = Information(larger, replace(solution, tables=tables))
        layout, coef, kept = info.layout, info.table[:, gen.COEF].copy(), info.used.copy()
        kept[layout.start[count] :], pull, fitted = False, info.pull.copy(), 0 * coef
        if replaced >= 0:  # bar its level
            at = slice(layout.start[replaced] + 1, layout.start[replaced + 1])
            fitted[at], coef[at], pull[at], kept[at] = coef[at], 0.0, 0.0, False
        values, self._degrees = zip(*(basis.directions() for basis in added), strict=True)
        self._own = spans(map(len, values))
        mix = np.vstack([np.zeros((self._own[-1].stop, len(coef))), fitted])
        for b, (own, each) in enumerate(zip(self._own, values, strict=True), count):
            mix[own, layout.slots(b)][:, 1:] = np.diff(each, axis=1)
        whole = mix @ info.system.gram
        norms = np.sqrt(np.sum(whole * mix, axis=1) + 1e-100)
        mix[:, kept] -= whole[:, kept] @ invert(info.penalised[np.ix_(kept, kept)])
        mix, whole = mix / norms[:, None], whole / norms[:, None]
        self._information, self._values = whole @ mix.T, mix @ info.to_values.T
        self._score = mix @ (info.system.moment + pull - info.penalised @ coef)
        # A shape, such as the wrong one, may keep the fit from what free directions would gain.
        gained = 2 * norms[-1] * self._score[-1] - norms[-1] ** 2 * self._information[-1, -1]
        shaped = replaced >= 0 and any(s.name != "s" for s in program.bases[replaced].shapes)
        self._most = max(gained, 0.0) if shaped else np.inf

    def _axes(self, a: int, among: Array, net_of: Array | None = None) -> Array:
        """Mixes of some of basis a's directions with unit information, bar any that is unseen."""
        information, rows = self._information[self._own[a], self._own[a]], np.eye(len(among))[among]
        if net_of is not None:
            rows -= rows @ information @ net_of.T @ net_of
        spectrum, axes = np.linalg.eigh(rows @ information @ rows.T)
        seen = spectrum > 1e-8
        return (axes[:, seen] / np.sqrt(spectrum[seen])).T @ rows

    def _sets(self, a: int) -> list[Array]:
        """The nested sets of basis a's directions, each net of those of degree 0."""
        degrees = self._degrees[a]
        held, tops = self._axes(a, degrees == 0), np.unique(np.minimum(_DEGREES, degrees.max()))
        sets = (self._axes(a, (degrees > 0) & (degrees <= top), held) for top in tops)
        return [axes for axes in sets if len(axes)]

    def p_value(self, a: int, noise: Noise, below: float = np.inf) -> float:
        """Whether basis a adds anything.

        Uneven noise takes passes over the rows, so it is allowed for only in sets whose p-value
        under even noise is `below` this.
        """
        found, own = [], self._own[a]
        for axes in self._sets(a):
            gain = min(float(np.sum((axes @ self._score[own]) ** 2)), self._most)
            found.append(mixture_tail(gain / noise.overall, np.array([len(axes)]), noise.df))
            if noise.verdict.robust and found[-1] < below:
                rows = self.info.layout.rows
                spread = noise.along(
                    rows.directions(axes @ self._values[own], self.info.system.reduced)
                )
                found[-1] = rao_scott(gain, len(axes), spread, pooled=True)[1]
        measured = [p for p in found if not np.isnan(p)]
        return min(min(measured) * len(measured), 1.0) if measured else np.nan if found else 1.0

    def include(self, a: int) -> None:
        """Let the model hold basis a too."""
        own, axes = self._own[a], self._axes(a, self._degrees[a] >= 0)
        shared = axes @ self._information[own]
        self._score -= shared.T @ (axes @ self._score[own])
        self._values -= shared.T @ (axes @ self._values[own])
        self._information -= shared.T @ shared
