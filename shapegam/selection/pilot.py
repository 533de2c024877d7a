"""The criterion for a problem, from a pilot fit that measures the noise."""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.inference import Information
from shapegam.estimation.influence import dominant_rows
from shapegam.estimation.noise import Noise
from shapegam.estimation.term_noise import Scale, TermNoise, term_noise
from shapegam.problem import Problem
from shapegam.program import Program
from shapegam.selection.costs import ENTRY_RATE
from shapegam.selection.criterion import Criterion, Menus, open_count
from shapegam.selection.fitter import Fitter, Pattern
from shapegam.selection.search import search

_MOST_KNOTS = 600  # in a pilot of free curves
_MOST_LEVERAGE = 0.25
_MOST_GAIN = 4.0  # deviance / dispersion: a residual of two standard deviations, fitted exactly


@dataclass(frozen=True, eq=False)
class Pilot:
    """The criterion, its twin on coarse knots, a pattern to start from, and the overall noise."""

    criterion: Criterion
    coarse: Criterion
    start: Pattern | None
    noise: Noise


class _Trial:
    """Free curves in all the terms if the rows can carry them, or else a searched pattern."""

    def __init__(self, problem: Problem, menus: Menus) -> None:
        self.fitter = fitter = Fitter(problem, coarse=True)
        self.free = tuple("zero" if menu == ("zero",) else "s" for menu in menus)
        self.knots = sum(map(len, fitter.knots)) + len(problem.columns) - len(menus)
        self.roomy = self.knots <= min(problem.nobs / 2, _MOST_KNOTS)
        if self.roomy:
            self.pattern, self.noise = self.free, self.noise_at(self.free)
            return
        self.pattern = tuple(menu[0] for menu in menus)
        self.noise = self.noise_at(self.pattern)
        for _ in range(8):
            # Terms that are still out inflate the noise, so the search is a little lenient.
            before, scale = self.noise.overall, Scale(0.8 * self.noise.overall)
            lenient = Criterion(fitter, menus, None, [TermNoise(scale, scale)] * len(menus))
            self.pattern = search(lenient, self.pattern)
            self.noise = self.noise_at(self.pattern)
            if self.noise.overall > 0.95 * before:
                break

    def noise_at(self, pattern: Pattern) -> Noise:
        fitter = self.fitter
        components = tuple(fitter.component(*key) for key in enumerate(pattern) if key[1] != "zero")
        program = Program(fitter.problem, components)
        return Information(program, fitter.solution(pattern)).noise


def run_pilot(problem: Problem, menus: Menus, alpha: float | None) -> Pilot:
    """Measure the noise, and set the costs by it."""
    trial = _Trial(problem, menus)
    rule = trial.noise.verdict.rule
    if alpha is None and trial.noise.verdict.robust and rule != "weighted":
        for reweigh in (_without_dominant_rows, _with_bounded_influence):
            factors = np.maximum(reweigh(trial), 1e-12)
            if factors.min() < 1:
                problem = replace(problem, weights=problem.weights * factors, cov_type=rule)
                trial = _Trial(problem, menus)
    coarse, others = trial.fitter, []
    if not trial.roomy:
        # A search has taken the luckiest terms out of its residuals; other fits have not.
        small = trial.knots <= min(problem.nobs + len(menus), _MOST_KNOTS)
        others = [trial.noise_at(trial.free) if small else trial.noise]
    level = ENTRY_RATE / open_count(problem.variables)
    noise = term_noise(trial.noise, problem.variables, level, others)
    gains = coarse.free_gains(trial.pattern)
    on_knots = Criterion(coarse, menus, alpha, noise, gains)
    exact = not all(v.smooth or v.columns for v in problem.variables)
    criterion = replace(on_knots, fitter=Fitter(problem)) if exact else on_knots
    return Pilot(criterion, on_knots, None if trial.roomy else trial.pattern, trial.noise)


def _without_dominant_rows(trial: _Trial) -> Array:
    noise, factors = trial.noise, np.ones(trial.noise.problem.n)
    factors[dominant_rows(noise.problem, noise.eta, noise.used)] = 0.0
    return factors


def _with_bounded_influence(trial: _Trial) -> Array:
    """Factors on the weights, so that no row can earn a curve by itself.

    A convex curve can bend to any row at the end of its range, and the residual then hides that
    row's noise. So a row's leverage in each curve is bounded, and so is the gain that it can give.
    """
    noise, fitter = trial.noise, trial.fitter
    problem, factors = fitter.problem, np.ones(fitter.problem.n)
    unit = problem.family.unit_deviance(problem.y, noise.eta + problem.offset)
    outlying = problem.per_copy(problem.weights) * unit / noise.overall
    for variable, knots in zip(problem.variables, fitter.knots, strict=True):
        if len(variable.menu) == 1:
            continue
        axis, weight = variable.axis, variable.axis.times(noise.weight[variable.output], 2)
        place = np.interp(axis.x, knots, np.arange(len(knots)))
        cell, high = place.astype(np.intp), place % 1
        hats = [(cell, weight * (1 - high) ** 2), (cell + 1, weight * high**2)]
        mass = sum(np.bincount(at, part, len(knots) + 1) for at, part in hats) + 1e-300
        leverage = problem.per_copy(sum(part / mass[at] for at, part in hats))
        most = max(_MOST_LEVERAGE, 4 * len(knots) / problem.nobs)
        if most < 1 and not variable.columns:
            bound = most / (1 - most) * (1 - leverage) / np.maximum(leverage, 1e-12)
            factors = np.minimum(factors, np.maximum(bound, 1e-3))
        if not (variable.smooth or variable.columns):  # an exact curve follows its last rows
            totals = np.bincount(axis.rank, weight)
            beyond = np.minimum(np.cumsum(totals), np.cumsum(totals[::-1])[::-1])[axis.rank]
            leverage = np.maximum(leverage, problem.per_copy(weight) / (beyond + 1e-300))
        factors = np.minimum(factors, _MOST_GAIN / np.maximum(leverage * outlying, 1e-12))
    return factors
