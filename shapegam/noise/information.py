"""The curvature of a smooth fit at its solution, which gives its degrees of freedom and noise."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shapegam.kernels import generators as gen
from shapegam.noise.smoother import Smoother
from shapegam.noise.variance import Noise
from shapegam.solvers.constrained import held_inverse
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert


class Information:
    """Matrices are over the generators. `face` marks those that no constraint holds at 0."""

    def __init__(self, program: Program, solution: Solution, solver: Solver | None = None) -> None:
        """`solver` is the one that found the solution, if it is still at hand."""
        self.problem, self.solution = program.problem, solution
        self.solver = solver = solver or Solver(program, solution.tables)
        self.table, self.layout = solver.table, solver.layout
        mapped = solution.beta[:, : self.layout.rows.width]
        self.table[: mapped.size, gen.COEF] = mapped.ravel()
        self.system = solver.system_at(solution.eta)
        self.penalty, self.pull = solver.quadratic_penalty(self.table)
        self.penalised, self.used = self.system.gram + self.penalty, gen.in_use(self.table)
        self.face = (self.table[:, gen.SIGN] == gen.EITHER) | (self.table[:, gen.COEF] != 0)

    @cached_property
    def smoother(self) -> Smoother:
        """The fit as a linear map, with the binding constraints held."""
        face, system = np.ix_(self.face, self.face), self.system
        inverse, table = invert(self.penalised[face]), self.table
        if rules := self.solver.rules:
            size = system.working.size(system.working.target)
            inverse = held_inverse(inverse, self.face, table, self.layout.start, rules, size)
        return Smoother(self.layout, system.reduced, table, self.face, system.gram[face], inverse)

    @cached_property
    def edf(self) -> list[float]:
        """Each basis's effective degrees of freedom: its part of that map's trace."""
        parts = np.zeros(len(self.table))
        if len(self.layout.bases):
            parts[self.face] = np.sum(self.smoother.inverse * self.smoother.gram, axis=1)
        edf = np.array([parts[self.layout.slots(b)].sum() for b in range(len(self.layout.bases))])
        if self.solver.rules and edf.min() < 0:  # rules that tie two terms blur whose freedom it is
            edf = np.maximum(edf, 0) * max(edf.sum(), 0) / (np.maximum(edf, 0).sum() or 1.0)
        return edf.tolist()

    @cached_property
    def noise(self) -> Noise:
        """The noise around the solution."""
        return Noise(self.smoother, self.solution.eta)

    @cached_property
    def to_values(self) -> Array:
        """The matrix from generators to slots."""
        return gen.value_matrix(self.table, self.layout.start, self.layout.share)

    def prior_noise(self, scales: Sequence[float]) -> Array:
        """The penalty as the scores' variance that it stands for, given each block's dispersion.

        Random effects are left out: `Noise` counts them as noise.
        """
        each = np.repeat(scales, np.diff(self.layout.start, prepend=0))
        each[np.flatnonzero(self.problem.ridges[: self.layout.rows.width])] = 0.0
        return each[:, None] * self.penalty
