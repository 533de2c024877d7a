"""Degrees of freedom and covariances of a smooth fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.curve import Array, hat_matrix
from shapegam.estimation import cones
from shapegam.estimation.irls import Working
from shapegam.estimation.linear import invert
from shapegam.estimation.native import Solver
from shapegam.estimation.noise import Noise
from shapegam.estimation.smoother import Smoother
from shapegam.problem import Axis
from shapegam.program import Program, Solution
from shapegam.shapes import EITHER
from shapegam.solvers import generators as gen

_FACE_SHARE = 0.95  # set by benchmarks/calibration.py


def sparse_design(
    columns: Array, outputs: int, curves: Sequence[tuple[Axis | None, Array, int]], mix: Array
) -> Any:
    """The rows of sum_k mix[k] * (linear predictor k), over the slots.

    A curve is its axis (None leaves it out), its knots and its output.
    """
    parts = [sparse.csr_array((columns * mix[k]).T) for k in range(outputs)]
    for axis, knots, output in curves:
        if axis is None:
            parts.append(sparse.csr_array((columns.shape[1], len(knots))))
        else:
            parts.append(sparse.diags_array(axis.times(mix[output])) @ hat_matrix(axis.x, knots))
    return sparse.hstack(parts, format="csr")


@dataclass(frozen=True, eq=False)
class Covariances:
    """The bands' covariance over the slots, and some contrasts' variances, each with its df."""

    bands: Array
    df: float
    variance: Array
    contrast_df: Array


class Information:
    """The curvature of a program at its solution, over the generators in use."""

    def __init__(self, program: Program, solution: Solution, solver: Solver | None = None) -> None:
        """`solver` is the one that found the solution, if it is still at hand."""
        self.problem, self.solution = program.problem, solution
        self.solver = solver = solver or Solver(program, solution.generators)
        solver.table[: solver.layout.plain, gen.COEF] = solution.beta.ravel()
        self.table, self.layout = solver.table, solver.layout
        self.system = solver.system_at(solution.eta)
        self.penalty, self.pull = solver.quadratic_penalty() or (
            0 * self.system.gram,
            0 * self.system.moment,
        )
        self.penalised = self.system.gram + self.penalty
        self.used = gen.in_use(self.table)
        self.face = (self.table[:, gen.SIGN] == EITHER) | (self.table[:, gen.COEF] != 0)

    @cached_property
    def edf(self) -> Array:
        """Each generator's effective degrees of freedom, on the face of the binding constraints."""

        if not self.penalty.any() and not len(self.layout.knots):
            return np.ones(len(self.table))
        edf = np.zeros(len(self.table))
        edf[self.face] = np.sum(self._face_inverse * self._face_gram, axis=1)
        return edf

    @cached_property
    def _face_gram(self) -> Array:
        return self.system.gram[np.ix_(self.face, self.face)]

    @cached_property
    def _face_inverse(self) -> Array:
        return invert(self.penalised[np.ix_(self.face, self.face)])

    @cached_property
    def noise(self) -> Noise:
        """The noise around the solution."""
        matrices = self._face_gram, self._face_inverse
        return Noise(Smoother(self.layout, self.table, self.face, *matrices), self.solution.eta)

    @cached_property
    def to_values(self) -> Array:
        """The matrix from generators to slots."""
        return cones.value_matrix(self.table, self.layout.start, self.layout.share)

    def _observed(self) -> Array:
        """The penalised Hessian itself, where the link makes it differ from its expectation."""
        problem, eta = self.problem, self.solution.eta
        if problem.family.canonical:
            return self.penalised
        step = 1e-6 * (np.abs(eta + problem.offset).mean() or 1.0)
        weight = (problem.working(eta - step)[1] - problem.working(eta + step)[1]) / (2 * step)
        return self.solver.system(Working(weight[None], 0 * eta, eta)).gram + self.penalty

    def _inverse_on(self, matrix: Array, generators: Array) -> Array:
        inverse, block = np.zeros(matrix.shape), np.ix_(generators, generators)
        inverse[block] = invert(matrix[block])
        return inverse

    def prior_noise(self, scales: Sequence[float]) -> Array:
        """The penalty as the scores' variance that it stands for, given each block's dispersion."""
        return np.repeat(scales, np.diff(self.layout.start, prepend=0))[:, None] * self.penalty

    def covariances(self, scales: Sequence[float], contrasts: Array) -> Covariances:
        """The covariance for bands, and the variances of `contrasts` (m, parametric slots).

        Those ignore the constraints. Bands that did so would be too wide where constraints bind
        and too narrow at kinks, so they lean towards the binding face and allow for bias.
        """
        noise, plain, to_values = self.noise, self.layout.plain, self.to_values
        curvature = self._observed() if noise.verdict.robust else self.penalised
        inverse = self._inverse_on(curvature, self.used)
        pulls = contrasts @ inverse[:plain]
        if noise.verdict.robust:
            prior, (filling, df) = self.prior_noise([noise.overall, *scales]), noise.filling()
            filling = to_values.T @ filling @ to_values + prior
            variance, contrast_df = self._along(pulls @ to_values.T)
            variance += np.sum((pulls @ prior) * pulls, axis=1)
        else:
            df = noise.df if self.problem.family.quadratic else np.inf
            variance = noise.dispersion * np.sum(pulls[:, :plain] * contrasts, axis=1)
            contrast_df = np.full(len(contrasts), df)

        def covariance(bread: Array) -> Array:
            return bread @ filling @ bread if noise.verdict.robust else noise.dispersion * bread

        bands = covariance(inverse)
        if len(self.layout.knots):
            bias = inverse @ (self.penalty @ self.table[:, gen.COEF])
            face = covariance(self._inverse_on(curvature, self.face))
            bands = (1 - _FACE_SHARE) * bands + _FACE_SHARE * face + 4 * np.outer(bias, bias)
        return Covariances(to_values @ bands @ to_values.T, df, variance, contrast_df)

    def _along(self, values: Array) -> tuple[Array, Array]:
        """The variance and df of the score along each row of values, a few at a time."""
        step = max(2**24 // self.solution.eta.size, 1)
        variance, df = np.zeros((2, len(values)))
        for part in (slice(first, first + step) for first in range(0, len(values), step)):
            directions = self.layout.directions(values[part])
            spread = self.noise.along(directions, conventional=True, among=len(values))
            variance[part], df[part] = np.diag(spread.covariance), spread.df
        return variance, df
