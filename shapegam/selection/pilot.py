"""The criterion for a problem, from pilot fits that measure the noise."""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.constants import AMPLE_DF, FEW_GROUPS, PILOT_LENIENCE
from shapegam.design.problem import Problem
from shapegam.noise.influence import dominant_rows
from shapegam.noise.term_noise import Scale, TermNoise, term_noise
from shapegam.noise.variance import Noise
from shapegam.selection.criterion import Criterion, Menus, entry_level
from shapegam.selection.fitter import Fitter, Pattern
from shapegam.selection.reweighting import evening_factors
from shapegam.selection.search import search
from shapegam.support.arrays import Array

_MOST_KNOTS = 600  # in a pilot of free curves


@dataclass(frozen=True, eq=False)
class Pilot:
    """The criterion, its twin on coarse knots, a pattern to start from, and the overall noise."""

    criterion: Criterion
    coarse: Criterion
    start: Pattern | None
    noise: Noise


def run_pilot(problem: Problem, menus: Menus, alpha: float | None) -> Pilot:
    """Measure the noise, and set the costs by it.

    Where rows are noisier than their family says, patterns are compared with each row weighted by
    its precision. That makes the noise even again, which the costs assume, and loses far less
    power than allowing for uneven noise under the old weights would.
    """
    fitter = Fitter(problem, coarse=True)
    pattern, noise = _first_fit(fitter, menus)
    rule = noise.verdict.rule
    if alpha is None and problem.rest and rule not in ("weighted", "cluster"):
        if noise.verdict.robust and len(rows := dominant_rows(problem, noise.eta, noise.used)):
            fitter = Fitter(replace(problem, rest=problem.rest.without(problem, rows)), coarse=True)
            pattern, noise = _first_fit(fitter, menus)
    elif alpha is None and noise.verdict.robust and rule != "weighted" and not problem.coupled:
        if len(rows := dominant_rows(problem, noise.eta, noise.used)):
            factors = np.ones(problem.n)
            factors[rows] = 1e-12
            fitter = _reweighted(problem, factors, noise, pattern, rule)
            pattern, noise = _first_fit(fitter, menus)
        if rule != "cluster" and not problem.has_classes and noise.residual_df >= AMPLE_DF:
            # Useless curves in the fit would pass their wiggles on to the weights.
            pattern, noise = _searched_fit(fitter, menus, pattern, noise)
            factors = evening_factors(noise)
            if (factors != 1).any():
                fitter = _reweighted(fitter.problem, factors, noise, pattern, rule)
                noise = fitter.noise(pattern)
    others, free = None, _free(menus)
    if not _roomy(fitter):
        # Several real terms can each keep a search from finding the others.
        others = [fitter.noise(free)] if problem.nobs <= FEW_GROUPS else []
    scales = term_noise(noise, problem.terms, entry_level(problem.terms), others)
    coarse = Criterion(fitter, menus, alpha, scales, fitter.free_gains(pattern))
    same = all(term.candidate(coarse=True) is term for term in problem.terms)
    criterion = coarse if same else replace(coarse, fitter=Fitter(fitter.problem))
    return Pilot(criterion, coarse, None if pattern == free else pattern, noise)


def _free(menus: Menus) -> Pattern:
    return tuple("zero" if menu == ("zero",) else "s" for menu in menus)


def _roomy(fitter: Fitter) -> bool:
    problem = fitter.problem
    size = sum(len(knots) - 1 for knots in fitter.knots) + problem.fixed_width
    return size <= min(problem.nobs / 2, problem.nobs - AMPLE_DF, _MOST_KNOTS)


def _first_fit(fitter: Fitter, menus: Menus) -> tuple[Pattern, Noise]:
    """Free curves in all the terms if the rows can carry them, or else searches from nothing."""
    if _roomy(fitter):
        return _free(menus), fitter.noise(_free(menus))
    pattern = tuple(menu[0] for menu in menus)
    noise = fitter.noise(pattern)
    for _ in range(8):
        before, (pattern, noise) = noise.pooled[0], _searched_fit(fitter, menus, pattern, noise)
        if noise.pooled[0] > 0.95 * before:
            break
    return pattern, noise


def _searched_fit(
    fitter: Fitter, menus: Menus, start: Pattern | None, noise: Noise
) -> tuple[Pattern, Noise]:
    scale = Scale(PILOT_LENIENCE * noise.pooled[0])
    criterion = Criterion(fitter, menus, None, [TermNoise(scale, scale)] * len(menus))
    pattern = search(criterion, start, rough=_roomy(fitter))
    return pattern, fitter.noise(pattern)


def _reweighted(
    problem: Problem, factors: Array, noise: Noise, pattern: Pattern, rule: str
) -> Fitter:
    """The new weights change the dispersion, so the ridges follow it and the variances stay."""
    fitter = Fitter(replace(problem, weights=problem.weights * factors, cov_type=rule), coarse=True)
    if not problem.random:
        return fitter
    change = fitter.noise(pattern).level_scale / noise.level_scale
    return Fitter(fitter.problem.with_ridges_of(problem, change), coarse=True)
