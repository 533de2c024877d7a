"""The one loop of iteratively reweighted least squares, for every family and penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapegam.design.coupling import Coupling
from shapegam.design.problem import Problem
from shapegam.design.products import Products
from shapegam.design.remainder import Remainder
from shapegam.design.rows import RowSource
from shapegam.solvers.program import Solution
from shapegam.support.arrays import Array

_MAX_STEPS = 100


@dataclass(frozen=True, eq=False)
class Working:
    """The quadratic model of half the deviance around eta, from weights (K, K, n) and score."""

    weight: Array
    score: Array
    eta: Array
    coupling: Coupling | Remainder | None = None  # what the curvature lacks of those weights

    @classmethod
    def at(cls, problem: Problem, eta: Array | None = None) -> "Working":
        """The model around eta, or around the offset alone."""
        if eta is None or problem.loss.quadratic:
            eta = np.zeros(problem.y.shape)
        if coupling := problem.coupling(eta):
            return cls(*coupling.hazards.working(), eta, coupling)
        return cls(*problem.working(eta), eta, problem.rest)

    @classmethod
    def curved(cls, problem: Problem, eta: Array) -> "Working":
        """The model around eta, with the loss's own curvature in place of the Fisher weights."""
        if problem.coupled:
            return cls.at(problem, eta)
        weight, score = problem.working(eta)
        own = score if problem.tilt is None else score - problem.tilt.push
        curvature = problem.loss.curvature(eta + problem.offset, weight, own)
        if problem.anchors is not None:
            curvature = curvature.copy()
            curvature[:, :, problem.anchors.rows] = weight[:, :, problem.anchors.rows]
        return cls(curvature, score, eta)

    def weigh(self, eta: Array) -> Array:
        """The curvature times eta."""
        own = self.weight[0] * eta if len(eta) == 1 else np.einsum("kln,ln->kn", self.weight, eta)
        return own if self.coupling is None else own - self.coupling.absorbed(eta)

    @cached_property
    def target(self) -> Array:
        """The weights times the working response."""
        return self.score + self.weigh(self.eta)

    def products(self, rows: RowSource) -> Products:
        """Its cross-products over a design."""
        if self.coupling is not None:
            return self.coupling.products(rows, self.weight, self.target)
        return rows.products(self.weight, self.target)

    def towards(self, target: Array) -> "Working":
        """The model with the same curvature, and this weighted response."""
        return replace(self, score=target, eta=np.zeros(target.shape))

    @cached_property
    def mean_weight(self) -> float:
        """The typical Fisher weight of a row."""
        return max(float(np.trace(self.weight.mean(axis=2))) / len(self.weight), 1e-300)

    def size(self, residual: Array) -> float:
        """The norm of a weighted residual, on the scale of the root of a deviance."""
        return float(np.sqrt(np.vdot(residual, residual) / self.mean_weight))

    def damped(self, halvings: int) -> "Working":
        """A stiffer model, whose minimum is at most 2^-halvings as far from eta."""
        unit = self.mean_weight * np.eye(len(self.weight))[:, :, None]
        if self.coupling:  # which may take nearly all the weights, so the floor starts lower
            weight = 2.0**halvings * (self.weight + 1e-6 * 2.0**halvings * unit)
            return replace(self, weight=weight, coupling=self.coupling.scaled(2.0**halvings))
        return replace(self, weight=self.weight + (2.0**halvings - 1) * (self.weight + 0.01 * unit))


def irls(
    problem: Problem,
    step: Callable[[Working], Solution],
    working: Working,
    incumbent: Solution | None = None,
    tolerance: float | None = None,
    null_penalty: float = 0.0,
) -> Solution:
    """Minimise deviance / 2 + penalty, where `step` minimises a quadratic model + penalty.

    `incumbent` is a feasible solution at `working.eta`. Without one, the first step only has to
    beat the offset alone, whose penalty is `null_penalty`.
    """
    if problem.loss.quadratic:
        return step(working)
    step = np.errstate(over="ignore", invalid="ignore")(step)  # a wild step is refused below
    for _ in range(_MAX_STEPS):
        to_beat = incumbent.objective if incumbent else problem.null_deviance / 2 + null_penalty
        slack = (tolerance or problem.loss.tolerance) * (abs(to_beat) + 0.05)
        candidate = step(working)
        if incumbent is None and not candidate.objective <= to_beat + slack:
            working = Working.at(problem)
            candidate = step(working)
        for halvings in range(1, 60, 2):
            if candidate.objective <= to_beat + slack:
                break
            candidate = step(working.damped(halvings))
        else:
            return replace(incumbent or candidate, converged=False)
        if incumbent is not None and to_beat - candidate.objective <= slack:
            return replace(candidate, diverged=_still_moving(working, candidate))
        incumbent, working = candidate, Working.curved(problem, candidate.eta)
    assert incumbent is not None
    return replace(incumbent, converged=False)


def _still_moving(working: Working, solution: Solution) -> bool:
    """Whether a step that gained nothing still moved rows by much: the sign of an infinite fit."""
    unsettled = np.einsum("kkn->kn", working.weight) > 1e-25
    return bool((np.abs(solution.eta - working.eta)[unsettled] > 0.3).any())
