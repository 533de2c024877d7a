"""Finding the pairs of curves that interact, from the scores of a fit without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from shapegam.constants import PAIR_RATE, SCREENED_PAIRS
from shapegam.design.problem import Problem
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.noise.added_terms import AddedTerms
from shapegam.noise.variance import Noise
from shapegam.support.arrays import Array
from shapegam.terms.base import Term
from shapegam.terms.surface import PairTerm


@dataclass(frozen=True)
class Pair:
    """Two curves by their numbers, and the p-value that let their surface in, before any allowance.

    `strength` is that surface's standard deviation over the rows.
    """

    curves: tuple[int, int]
    p_value: float
    strength: float = np.nan


def with_pairs(problem: Problem, pairs: Sequence[Pair]) -> Problem:
    """The problem with a surface for each pair."""
    more = (PairTerm.of(problem.terms, pair.curves) for pair in pairs)
    return replace(problem, terms=(*problem.terms, *more))


def without_pairs(problem: Problem, pairs: Sequence[Pair]) -> Problem:
    """The inverse."""
    return replace(problem, terms=problem.terms[: len(problem.terms) - len(pairs)])


def _waves(term: Term, weight: Array) -> Array:
    """(3, n): uncorrelated polynomials in the rank of its argument, of unit size or else zero."""
    axis = term.axis
    ranks = np.interp(axis.x, axis.quantiles, np.linspace(-1, 1, len(axis.quantiles)))
    powers = axis.times(np.array([ranks**0, ranks, ranks * ranks, ranks * ranks * ranks]))
    triangle = np.asarray(np.linalg.qr((powers * np.sqrt(weight / weight.sum())).T, mode="r"))
    seen = min(len(axis.quantiles), len(triangle))
    waves = np.zeros(powers.shape, np.float32)
    waves[:seen] = np.linalg.pinv(triangle[:seen, :seen]).T @ powers[:seen]
    return waves[1:]


def _screened(
    problem: Problem, curves: Sequence[int], pairs: list[tuple[int, int]], noise: Noise
) -> list[tuple[int, int]]:
    """The most promising pairs, by the scores of their polynomials' products taken one by one."""
    if len(pairs) <= SCREENED_PAIRS:
        return pairs
    weight = noise.weight[0] + 1e-300
    waves = np.vstack([_waves(problem.terms[j], weight) for j in curves])
    score, squares = ((v / weight.mean()).astype(np.float32) for v in (noise.score[0], weight))
    moments = (waves * score) @ waves.T
    waves *= waves
    gains = moments.astype(float) ** 2 / ((waves * squares) @ waves.T + 1e-20)
    gains = gains.reshape(len(curves), 3, len(curves), 3) * weight.mean() / noise.overall
    gains = np.max([gains[:, :d, :, :d].sum(axis=(1, 3)) - 2 * d * d for d in (1, 2, 3)], axis=0)
    place = {j: k for k, j in enumerate(curves)}
    return sorted(pairs, key=lambda pair: -gains[place[pair[0]], place[pair[1]]])[:SCREENED_PAIRS]


def further_pairs(problem: Problem, model: SmoothModel, count: int, most: int) -> list[Pair]:
    """Up to `most` more pairs for a model that has `count` already, best first.

    Of m possible pairs, the k-th to enter needs a p-value below k PAIR_RATE / m, as in Benjamini
    and Hochberg's rule. So if none interacts, the chance of any entering is at most PAIR_RATE.
    """
    program, noise, terms = model.smoothed.program, model.information.noise, problem.terms
    bases = dict(zip(model.numbers, program.bases, strict=True))
    curves, present = [j for j in bases if terms[j].pairable], {frozenset(t.hosts) for t in terms}
    pairs = [pair for pair in combinations(curves, 2) if frozenset(pair) not in present]
    if not pairs or noise.verdict.rule == "exact" or noise.residual_df < 3:
        return []
    level, pairs = PAIR_RATE / (len(pairs) + count), _screened(problem, curves, pairs, noise)
    added = [PairTerm.of(terms, p).test_basis(bases, problem.weights, problem.nobs) for p in pairs]
    scores, left = AddedTerms(program, model.smoothed.solution, added), set(range(len(pairs)))
    found: list[Pair] = []
    while left and len(found) < most:
        bar = level * (count + len(found) + 1)
        rough, a = min((scores.p_value(a, noise, below=0.0), a) for a in left)
        if rough > bar**0.5:  # noise is seldom so much less than usual where a pair lies
            break
        left.remove(a)
        if (p_value := scores.p_value(a, noise, below=bar**0.5)) < bar:
            found.append(Pair(pairs[a], p_value))
            scores.include(a)
    return found
