"""Repeating the whole procedure: on folds, and on resampled rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from shapegam.design.problem import Problem
from shapegam.fitting.estimate import Options
from shapegam.fitting.pipeline import fit_problem
from shapegam.fitting.tracing import PathOptions, Tracer
from shapegam.support.arrays import Array
from shapegam.support.progress import run_jobs
from shapegam.support.runtime import computing


def _resampled_pattern(
    problem: Problem, options: Options, seed: np.random.SeedSequence
) -> tuple[str, ...]:
    rng, groups = np.random.default_rng(seed), problem.groups
    if problem.cov_type == "tally":
        problem = replace(problem, repeats=problem.weights, cov_type=None)
    if groups is None and problem.random:
        groups = np.unique(min(problem.random, key=lambda f: f.width).codes, return_inverse=True)[1]
    if groups is None:
        drawn = problem.repeated(rng.multinomial(problem.nobs, problem.copies / problem.nobs))
    else:  # a cluster that is drawn twice counts as two
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        chosen = [members[g] for g in rng.integers(len(members), size=len(members))]
        renamed = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        drawn = problem.take(np.concatenate(chosen))
        drawn = drawn if problem.groups is None else replace(drawn, groups=renamed)
        drawn = _with_new_levels(drawn, [f.lies_within(groups) for f in problem.random], renamed)
    return fit_problem(drawn, replace(options, most_pairs=0)).pattern


def _with_new_levels(drawn: Problem, nested: list[bool], clusters: Array) -> Problem:
    """Each copy of a cluster gets levels of its own, of the random effects nested in it."""
    random = []
    for factor, inside in zip(drawn.random, nested, strict=True):
        cells, codes = np.unique(
            factor.codes + inside * factor.width * clusters, return_inverse=True
        )
        random.append(replace(factor, codes=codes, width=len(cells)))
    fixed = tuple(factor for factor in drawn.factors if not factor.ridge)
    return replace(drawn, factors=fixed).with_factors(random) if random else drawn


def bootstrap_patterns(
    problem: Problem, options: Options, runs: int, seed: int, n_jobs: int | None
) -> list[tuple[str, ...]]:
    """The pattern chosen on each resample of the rows, or of the clusters or random levels."""
    seeds = np.random.SeedSequence(seed).spawn(runs)
    return run_jobs("bootstrap", partial(_resampled_pattern, problem, options), seeds, n_jobs)


@computing
def _held_out(
    problem: Problem, options: PathOptions, alphas: Array, fold: tuple[Array, Array]
) -> Array:
    train, test = map(problem.repeated, fold)
    if options.lambdas is not None:  # a curve may be constant in this fold
        count = Tracer(train, replace(options, lambdas=None)).count
        options = replace(options, lambdas=options.lambdas[:count])
    points = Tracer(train, options).trace(alphas.tolist())
    return np.array([test.deviance(point.link_on(test)) for point in points]) / test.total_weight


def held_out_deviances(
    problem: Problem,
    options: PathOptions,
    alphas: Array,
    folds: list[tuple[Array, Array]],
    n_jobs: int | None,
) -> Array:
    """Deviance per observation (folds, alphas). Each fold learns its own knots and scaling."""
    work = partial(_held_out, problem, options, alphas)
    return np.array(run_jobs("cross-validation", work, folds, n_jobs))
