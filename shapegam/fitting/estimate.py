"""The one record of a fit, whether from `fit`, from a path or from a file."""

from dataclasses import dataclass, field
from typing import Any

from shapegam.design.problem import Problem
from shapegam.design.rebasing import Rebased
from shapegam.fitting.pairs import Pair
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.fitting.thin_levels import Thin
from shapegam.losses import Loss
from shapegam.selection.choose import Choice
from shapegam.solvers.program import Solution
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that steer the computation."""

    method: str = "search"
    alpha: float | None = None
    solver: str = "native"
    time_limit: float = 60.0
    cov_type: str | None = None
    most_pairs: int = 0


@dataclass(frozen=True, eq=False)
class Level:
    """One quantile: the least-squares problem that stands for it, its fit, and its noise's df.

    `first` is such a problem and fit around the pilot, before the level has followed its own noise.
    A `flat` level lies on a heap of equal responses, where no term lowers its loss.
    """

    problem: Problem
    estimate: "Estimate"
    df: float
    first: tuple[Problem, "Estimate"]
    flat: bool


@dataclass(eq=False, kw_only=True)  # a path makes hundreds, and freezing each is slow
class Estimate:
    """A shape and an effect for each term, and beta (K, width) on the user's columns.

    `objective` is deviance / (2n) + `cost`, which is alpha times a path's `penalty`.
    """

    options: Options
    loss: Loss
    pattern: tuple[str, ...]
    beta: Array
    effects: tuple[Effect, ...]
    aliased: Array
    deviance: float
    objective: float
    converged: bool
    violation: float
    choice: Choice | None = None
    penalty: str | None = None
    pairs: tuple[Pair, ...] = ()  # whose surfaces are the last terms
    # The rest serves the notes and the inference, and is not saved.
    cost: float = 0.0
    eta: Array | None = None  # (K, n), with the offset
    tuned: tuple[int, ...] = ()  # the terms whose prior was learnt, or set
    smooth_model: SmoothModel | None = None  # if that is the whole fit
    mixed_model: SmoothModel | None = None  # which learnt the random effects' variances
    diverged: bool = False
    separable: bool = False
    thin: tuple[Thin, ...] = ()  # the levels that a prior holds
    constant: tuple[int, ...] = ()  # terms
    opposed: dict[int, str] = field(default_factory=dict)  # a trend that a term's shape flattened
    opposed_arguments: dict[int, int] = field(default_factory=dict)  # the same, of a joint term
    dominant: tuple[int, ...] = ()  # rows that steer the fit
    levels: tuple[Level, ...] = ()  # of a quantile loss
    shared: tuple[int, ...] = ()  # terms whose effect all those levels have

    @staticmethod
    def of_solution(
        solution: Solution, rebased: Rebased, cost: float = 0.0, **own: Any
    ) -> "Estimate":
        """A solution on the user's columns."""
        problem, deviance = rebased.problem, solution.deviance
        if problem.anchors or problem.risk or (problem.random and not problem.loss.quadratic):
            deviance = problem.without_priors().deviance(solution.eta)
        own |= {"deviance": deviance, "objective": deviance / (2 * problem.total_weight) + cost}
        own |= {"converged": solution.converged, "violation": solution.violation, "cost": cost}
        beta = rebased.coefficients(solution.beta)
        return Estimate(loss=problem.loss, beta=beta, aliased=rebased.aliased, **own)

    @property
    def live(self) -> list[int]:
        """The terms that add an effect of their own."""
        pairs = enumerate(zip(self.pattern, self.effects, strict=True))
        return [j for j, (shape, effect) in pairs if shape != "zero" and len(effect.values)]

    def link_on(self, problem: Problem) -> Array:
        """The linear predictors (K, n) on a problem's rows, without the offset."""
        return problem.link(self.beta, ((problem.terms[j], self.effects[j]) for j in self.live))
