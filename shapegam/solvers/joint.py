"""The native solver where some basis has a `surface`, whose constraints need an interior point."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from shapegam.errors import SolverError
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.kernels.interior import Surface, minimise_joint
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import GradientRidge

_TRACE_RIDGE = 1e-10  # picks one among equally good gradients


class JointSolver(Solver):
    """A surface has a free value at each of its points, and the interior-point method ties them.

    Its degrees of freedom are the trace of the hat matrix with the binding constraints held.
    """

    takes = Solver.takes | {GradientRidge}

    def __init__(
        self, program: Program, surfaces: dict[int, Surface], tables: Sequence[Array | None]
    ) -> None:
        self.surfaces, self._gap = surfaces, 0.0
        super().__init__(program, tables)
        if self.rules:
            raise SolverError(
                "A joint term with sp= or smooth=False cannot stand beside a shaped surface."
            )

    def _minimise(self, gram: Array, moment: Array, tolerance: float) -> bool:
        table, layout, problem, bases = self.table, self.layout, self.problem, self.program.bases
        in_surface = np.zeros(len(table), dtype=bool)
        for b in self.surfaces:
            in_surface[layout.slots(b)] = True
        used = np.flatnonzero(gen.in_use(table) & ((np.diag(gram) > 0) | in_surface))
        # In units where a row weighs 1, a value is about 1, and any other generator has norm 1.
        assert self._system is not None
        weight = self._system.working.mean_weight
        unit = np.sqrt(max(problem.null_deviance, 0.0) / (weight * problem.n)) or 1.0
        scale = np.where(in_surface, 1.0, np.sqrt(weight / np.maximum(np.diag(gram), 1e-300)))[used]
        scaled = gram[np.ix_(used, used)] * np.outer(scale, scale / weight)
        for b, surface in self.surfaces.items():
            surface.first, surface.unit = int(np.searchsorted(used, layout.start[b])), unit
            surface.ridge = max(bases[b].weight(GradientRidge) / weight, _TRACE_RIDGE)
            if bases[b].term.axis.centred:  # which hides the level; pin it
                scaled[surface.span, surface.span] += 1 / len(surface.points)
        target, surfaces = moment[used] * scale / (weight * unit), list(self.surfaces.values())
        signs = table[used, gen.SIGN]
        coef, factor, converged, gap = minimise_joint(scaled, target, signs, surfaces)
        products = np.tril(lapack.dpotri(factor, lower=True)[0] * scaled)
        traces = products.sum(axis=0) + products.sum(axis=1) - np.diag(products)
        for b, surface in self.surfaces.items():  # the pinned level is no freedom
            surface.edf = max(float(traces[surface.span].sum()) - bases[b].term.axis.centred, 0.0)
        table[used, gen.COEF], self._gap = coef * scale * unit, gap * unit
        # The active set then gives the other terms their exact zeros.
        rest, others = table[~in_surface], np.flatnonzero(~in_surface)
        rest[:, gen.COEF] = 0.0
        left = moment[others] - gram[np.ix_(others, in_surface)] @ table[in_surface, gen.COEF]
        solved = active_set.minimise(gram[np.ix_(others, others)], left, rest, tolerance)[1]
        table[others] = rest
        return bool(converged and solved)

    def _unmet(self, gram: Array, moment: Array) -> float:
        """The interior-point method's own gap, in the units of the residual's norm."""
        return self._gap

    def _penalty(self, beta: Array, own: Sequence[tuple[Array, Array]]) -> float:
        weighted = (
            (self.layout.bases[b].weight(GradientRidge), s) for b, s in self.surfaces.items()
        )
        squares = sum(weight * np.sum((s.unit * s.gradients) ** 2) for weight, s in weighted)
        return super()._penalty(beta, own) + float(squares) / 2

    def _effect(self, b: int, table: Array, values: Array) -> Effect:
        return self.program.bases[b].effect(table, values, self.surfaces.get(b))
