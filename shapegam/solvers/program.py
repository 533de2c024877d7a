"""The convex program that every solver takes, and the solution that every solver returns.

    minimise  deviance / 2  +  penalties

over the parametric coefficients and a function in each basis.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shapegam.design.problem import Problem
from shapegam.errors import SolverError
from shapegam.kernels import generators as gen
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Lasso, Penalised, Penalty


@dataclass(frozen=True, eq=False)
class Program(Penalised):
    """A rebased problem and its bases. Its own penalties are on the parametric columns."""

    problem: Problem
    bases: tuple[Basis, ...] = ()

    def check(self, solver: str, own: set[type[Penalty]], of_bases: set[type[Penalty]]) -> None:
        """Refuse any penalty but those that this solver takes on the columns and on the bases."""
        for holder, taken in ((self, own), *((basis, of_bases) for basis in self.bases)):
            for kind in (k for k in holder.penalties if taken.isdisjoint(k.__mro__)):
                raise SolverError(f"{solver} cannot take the penalty {kind.__name__} here.")

    def by_column(self, kind: type[Penalty]) -> Array:
        """A penalty's weight on each parametric coefficient, (K, width)."""
        return np.zeros((self.problem.outputs, self.problem.width)) + self.weight(kind)

    def plain_table(self, width: int) -> Array:
        """The coefficients of the first so many columns, as free generators."""
        costs = self.by_column(Lasso)[:, :width].ravel()
        return gen.new_table(np.zeros(len(costs)), gen.PLAIN, gen.EITHER, costs)


@dataclass(frozen=True, eq=False)
class Solution:
    """Parametric coefficients (K, width), an effect for each basis, and their sum eta (K, n).

    `violation` is the largest scaled gradient that a generator left out still has.
    `diverged` says that the optimum lies at infinity. `tables` restart the native solver.
    """

    beta: Array
    effects: tuple[Effect, ...]
    eta: Array
    deviance: float
    penalty: float = 0.0
    converged: bool = True
    diverged: bool = False
    violation: float = 0.0
    tables: tuple[Array | None, ...] = ()

    @property
    def objective(self) -> float:
        """The program's value."""
        return self.deviance / 2 + self.penalty


# A program, and optionally a solution to start from, whose effects follow the same bases.
Backend = Callable[[Program, Solution | None], Solution]
