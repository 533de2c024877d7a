"""Degrees of freedom and covariances of a smooth fit."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.curve import Array, hat_matrix
from shapegam.estimation import cones
from shapegam.estimation.irls import Working
from shapegam.estimation.native import Solver
from shapegam.estimation.smoothing import invert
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


class Information:
    """The curvature of a program at its solution, over the generators in use."""

    def __init__(
        self, program: Program, solution: Solution, generators: Sequence[Array | None]
    ) -> None:
        self.problem, self.solution = program.problem, solution
        self.solver = solver = Solver(program, generators)
        solver.table[: solver.layout.plain, gen.COEF] = solution.beta.ravel()
        self.table, self.layout = solver.table, solver.layout
        self.system = solver.system(Working.at(self.problem, solution.eta))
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
        return np.sum(self._inverse_on(self.face) * self.system.gram, axis=1)

    @cached_property
    def to_values(self) -> Array:
        """The matrix from generators to slots."""
        return cones.value_matrix(self.table, self.layout.start, self.layout.share)

    def score_variance(self, cov_type: str, used: float) -> Array:
        """The sandwich's filling over the generators, with statsmodels' small-sample factors."""
        problem, layout, n = self.problem, self.layout, self.problem.n
        curves = [
            (v.axis, knots, v.output)
            for v, knots in zip(layout.variables, layout.knots, strict=True)
        ]
        scores = sparse_design(
            problem.columns, problem.outputs, curves, problem.working(self.solution.eta)[1]
        )
        factor = n / max(n - used, 1.0) if problem.family.quadratic else 1.0
        if cov_type == "cluster":
            assert problem.groups is not None
            clusters = len(np.unique(problem.groups))
            scores = sparse.csr_array((np.ones(n), (problem.groups, np.arange(n)))) @ scores
            factor = clusters / (clusters - 1) * (n - 1) / max(n - used, 1.0)
        return factor * self.to_values.T @ (scores.T @ scores).toarray() @ self.to_values

    def _observed(self) -> Array:
        """The penalised Hessian itself, where the link makes it differ from its expectation."""
        problem, eta = self.problem, self.solution.eta
        if problem.family.canonical:
            return self.penalised
        step = 1e-6 * (np.abs(eta + problem.offset).mean() or 1.0)
        weight = (problem.working(eta - step)[1] - problem.working(eta + step)[1]) / (2 * step)
        return self.solver.system(Working(weight[None], 0 * eta, eta)).gram + self.penalty

    def _inverse_on(self, generators: Array) -> Array:
        inverse, block = np.zeros(self.penalised.shape), np.ix_(generators, generators)
        inverse[block] = invert(self.penalised[block])
        return inverse

    def covariances(self, dispersion: float, cov_type: str | None) -> tuple[Array, Array]:
        """Over the slots: the covariance for coefficients, and the one for bands.

        The first ignores the constraints. Bands from it are too wide where constraints bind and
        too narrow at kinks, so the second leans towards the binding face and allows for bias.
        """
        if cov_type is not None:
            bread, block = np.zeros(self.penalised.shape), np.ix_(self.used, self.used)
            bread[block] = invert(self._observed()[block])
            filling = self.score_variance(cov_type, self.edf.sum()) + dispersion * self.penalty
            free = bands = bread @ filling @ bread
        else:
            inverse = self._inverse_on(self.used)
            free = bands = dispersion * inverse
            if len(self.layout.knots):
                bias = inverse @ (self.penalty @ self.table[:, gen.COEF])
                face = dispersion * self._inverse_on(self.face)
                bands = (1 - _FACE_SHARE) * free + _FACE_SHARE * face + 4 * np.outer(bias, bias)
        return self.to_values @ free @ self.to_values.T, self.to_values @ bands @ self.to_values.T
