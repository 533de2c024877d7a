"""The steps of a fit that only random effects need."""

from collections.abc import Callable, Sequence

import numpy as np

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem
from shapegam.design.products import Reduced
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate, Options
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.selection.choose import Choice
from shapegam.support.arrays import Array
from shapegam.support.determinant import log_determinant

_MOST_SEARCHES = 4


def check_options(problem: Problem, options: Options) -> None:
    """Refuse the ways of fitting that cannot take random effects."""
    if problem.random and options.solver != "native":
        raise InputError(f"solver={options.solver!r} takes no random effects. Use solver='native'.")
    if problem.random and options.method == "backfit":
        raise InputError(
            "method='backfit' takes no random effects: held still, they would hide every term that "
            "is constant within their levels. Use method='search'."
        )


def choose_beside_levels(
    problem: Problem, pilot: Sequence[str], choose: Callable[[Problem], Choice]
) -> Choice:
    """Choose under the variances of a pilot fit, which are then the same for every pattern.

    A pilot that lacks a term takes its effect for variance, so it is made again with those found.
    """
    for _ in range(_MOST_SEARCHES if problem.random else 0):
        problem = problem.with_ridges_of(SmoothModel(problem, pilot).smoothed.program.problem)
        choice = choose(problem)
        wider = [s if was == "zero" else was for was, s in zip(pilot, choice.pattern, strict=True)]
        if wider == list(pilot):
            break
        pilot = wider
    return choice if problem.random else choose(problem)


def unfitted_link(model: SmoothModel) -> Array:
    """The linear predictor around which to measure a loss's own parameter.

    The levels follow much of their rows' noise, so this gives the residuals their full variance.
    """
    eta = model.smoothed.solution.eta
    if not model.rebased.problem.random:
        return eta
    noise = model.information.noise
    stretch = np.maximum(noise.row_retained, 0.1) ** -0.5 - 1
    return eta - stretch * noise.score / (noise.weight + 1e-300)


def marginal_deviance(problem: Problem, estimate: Estimate) -> float:
    """The deviance with the random effects integrated out, by Laplace's approximation.

    A dispersion is profiled out, and the result is the deviance that would be as likely.
    """
    if estimate.mixed_model is None or estimate.eta is None:
        return estimate.deviance
    problem = problem.with_ridges_of(estimate.mixed_model.smoothed.program.problem)
    total = estimate.deviance + float(problem.ridges @ estimate.beta[0] ** 2)
    weight = estimate.loss.working(problem.y, estimate.eta, problem.weights)[0]
    alone = problem.with_level_only(False).with_factors(problem.random)
    rows = Layout(alone, (), ()).rows
    own, ridge = np.split(alone.ridges, [rows.width])
    net = Reduced(rows.products(weight, alone.y), ridge)
    spread = log_determinant(net.gram + np.diag(own)) - np.log(net.inverse).sum()
    spread -= np.log(alone.ridges).sum()
    return total * np.exp(spread / problem.nobs) if problem.loss.has_dispersion else total + spread
