"""Repeating the whole procedure: on folds, on resampled rows, and on responses drawn from a fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from shapegam.curve import Array
from shapegam.distributions import sample
from shapegam.families import Family
from shapegam.paths import PathOptions, PathSolver
from shapegam.pipeline import Options, fit_problem
from shapegam.problem import Problem
from shapegam.progress import run_jobs
from shapegam.solvers.runtime import computing


def _resampled_labels(
    problem: Problem, options: Options, seed: np.random.SeedSequence
) -> tuple[str, ...]:
    units = np.arange(problem.n) if problem.groups is None else problem.groups
    count = units.max() + 1
    times = np.bincount(np.random.default_rng(seed).integers(count, size=count), minlength=count)[
        units
    ]
    # As weights: repeated rows would pass for independent support of the same accident.
    drawn = problem.take(np.flatnonzero(times))
    return fit_problem(replace(drawn, weights=drawn.weights * times[times > 0]), options).labels


def bootstrap_labels(
    problem: Problem, options: Options, runs: int, seed: int, n_jobs: int | None
) -> list[tuple[str, ...]]:
    """The pattern chosen on each resample of the rows, or of the clusters if there are any."""
    seeds = np.random.SeedSequence(seed).spawn(runs)
    return run_jobs("bootstrap", partial(_resampled_labels, problem, options), seeds, n_jobs)


def _improvement(models: list[tuple[Problem, Options]], y: Array) -> float:
    """What the second model gains over the first; free of the dispersion where there is one."""
    smaller, larger = (
        fit_problem(replace(problem, y=y), options).deviance for problem, options in models
    )
    return (smaller - larger) / (max(larger, 1e-300) if models[0][0].family.has_dispersion else 1.0)


def _null_improvement(
    models: list[tuple[Problem, Options]],
    eta: Array,
    dispersion: float,
    seed: np.random.SeedSequence,
) -> float:
    null = models[0][0]
    return _improvement(
        models, sample(null.family, eta, null.weights, dispersion, np.random.default_rng(seed))
    )


def simulated_p_value(
    models: list[tuple[Problem, Options]],
    family: Family,
    eta: Array,
    dispersion: float,
    runs: int,
    seed: int,
    n_jobs: int | None,
) -> float:
    """How often responses drawn from the first model favour the second as much as the data do."""
    if family.estimated:  # held at the null's value, so that the deviances compare
        family = Family(family.name, family.glm)
    models = [(replace(problem, family=family), options) for problem, options in models]
    observed, seeds = _improvement(models, models[0][0].y), np.random.SeedSequence(seed).spawn(runs)
    null = np.array(
        run_jobs("anova", partial(_null_improvement, models, eta, dispersion), seeds, n_jobs)
    )
    return float(1 + np.sum(null >= observed - 1e-9 * abs(observed))) / (runs + 1)


@computing
def _held_out(
    problem: Problem, options: PathOptions, alphas: Array, fold: tuple[Array, Array]
) -> Array:
    train, test = (problem.take(rows) for rows in fold)
    if options.lambdas is not None and len(options.lambdas) != (
        count := PathSolver(train, replace(options, lambdas=None)).count
    ):
        options = replace(
            options, lambdas=options.lambdas[:count]
        )  # a curve is constant in this fold
    points = PathSolver(train, options).trace(alphas.tolist())
    return np.array([test.deviance(point.link(test)) for point in points]) / test.total_weight


def held_out_deviances(
    problem: Problem,
    options: PathOptions,
    alphas: Array,
    folds: list[tuple[Array, Array]],
    n_jobs: int | None,
) -> Array:
    """Deviance per observation (folds, alphas). Each fold learns its own knots and scaling."""
    return np.array(
        run_jobs("cross-validation", partial(_held_out, problem, options, alphas), folds, n_jobs)
    )
