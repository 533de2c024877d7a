"""The steps of a fit that only random effects need."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate, Options
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.noise.information import Information
from shapegam.selection.choose import Choice
from shapegam.smoothing.marginal import LevelsAlone
from shapegam.solvers.irls import Working
from shapegam.support.arrays import Array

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
        problem = problem.with_ridges_of(SmoothModel(problem, pilot).modal.program.problem)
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
    eta = model.modal.solution.eta
    if not model.rebased.problem.random:
        return eta
    noise = Information(model.modal.program, model.modal.solution).noise
    stretch = np.maximum(noise.row_retained, 0.1) ** -0.5 - 1
    return eta - stretch * noise.score / (noise.weight + 1e-300)


def with_levels_of(problem: Problem, model: SmoothModel) -> Problem:
    """The problem with a smooth fit's variances and tilt, for curves that have no prior.

    Those could follow a push without end where the loss levels off, as it does beyond a count of 0.
    Stretching such a row instead gives it the same score.
    """
    learnt = model.smoothed.program.problem
    problem, tilt = problem.with_ridges_of(learnt), learnt.tilt
    if tilt is None:
        return problem
    score = problem.loss.working(problem.y, tilt.centre, problem.weights)[1]
    edge = (problem.y == 0) | (problem.loss.categorical & (problem.y == 1))
    more = np.divide(tilt.push, score, out=0 * score, where=edge & (tilt.push * score > 0))
    tilt = replace(tilt, stretch=tilt.stretch + more[0], push=tilt.push - more * score)
    return replace(problem, tilt=tilt)


def marginal_deviance(problem: Problem, estimate: Estimate) -> float:
    """The deviance with the random effects integrated out, as in smoothing/marginal.py.

    A dispersion is profiled out, and the result is the deviance that would be as likely.
    """
    if estimate.mixed_model is None or estimate.eta is None:
        return estimate.deviance
    learnt = estimate.mixed_model.smoothed.program.problem
    eta = estimate.eta - problem.offset
    if learnt.n > problem.n:  # some term had the repeated rows written out
        eta, problem = np.repeat(eta, problem.copies.astype(np.intp), 1), problem.expanded("anova")
    problem = replace(problem.with_ridges_of(learnt), loss=estimate.loss, tilt=learnt.tilt)
    total = problem.deviance(eta) + float(problem.ridges @ estimate.beta[0] ** 2)
    spread = LevelsAlone(problem).log_narrowing(problem, Working.curved(problem, eta).weight)
    return total * np.exp(spread / problem.nobs) if problem.loss.has_dispersion else total + spread
