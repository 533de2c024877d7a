"""Tests of a fit against a smaller one, under the noise that the larger one found."""

from dataclasses import replace
from functools import partial

import numpy as np

from shapegam.curve import Array
from shapegam.distributions import sample
from shapegam.errors import InputError
from shapegam.estimation.linear import invert
from shapegam.estimation.noise import Noise
from shapegam.estimation.significance import robust_tail
from shapegam.families import Family, resolve_family
from shapegam.pipeline import Options, fit_problem
from shapegam.problem import Problem
from shapegam.progress import run_jobs
from shapegam.solvers.runtime import computing

Models = list[tuple[Problem, Options]]

# Webb's weights have mean 0 and variance 1, and give few clusters many more draws than signs do.
_WILD = np.sqrt([0.5, 1.0, 1.5]) * np.array([[-1.0], [1.0]])


@computing
def robust_p_value(small: Problem, large: Problem, gain: float, df: int, noise: Noise) -> float:
    """The gain in deviance of `df` more parametric columns, against the noise along them.

    This is Rao and Scott's second-order correction. NaN if too few clusters measure that noise.
    """
    root = np.sqrt(noise.weight.sum(axis=0))

    def basis(problem: Problem) -> Array:
        columns = problem.columns * root
        columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
        _, sizes, rows = np.linalg.svd(columns, full_matrices=False)
        return rows[sizes > 1e-9]

    inner, outer = basis(small), basis(large)
    added = np.linalg.svd(outer - (outer @ inner.T) @ inner, full_matrices=False)[2]
    added = added[: df // large.outputs] / np.maximum(root, 1e-150)
    directions = np.einsum("kl,mn->kmln", np.eye(large.outputs), added).reshape(-1, *large.y.shape)
    spread = noise.along(directions, conventional=True)
    effects = invert(spread.model) @ spread.covariance
    return robust_tail(
        gain, np.trace(effects), 2 * np.vdot(effects, effects.T), spread.typical_df()
    )


def _improvement(models: Models, y: Array) -> float:
    """What the second model gains over the first; free of the dispersion where there is one."""
    smaller, larger = (
        fit_problem(replace(problem, y=y), options).deviance for problem, options in models
    )
    return (smaller - larger) / (max(larger, 1e-300) if models[0][0].family.has_dispersion else 1.0)


def _drawn(models: Models, eta: Array, dispersion: float, seed: np.random.SeedSequence) -> float:
    null, rng = models[0][0], np.random.default_rng(seed)
    trials = np.ones(null.n) if null.cov_type == "weighted" else null.weights
    return _improvement(models, sample(null.family, eta, trials, dispersion, rng))


def _wild(models: Models, eta: Array, residuals: Array, seed: np.random.SeedSequence) -> float:
    null = models[0][0]
    units = np.arange(null.n) if null.groups is None else null.groups
    factors = np.random.default_rng(seed).choice(_WILD.ravel(), units.max() + 1)
    return _improvement(models, eta + factors[units] * residuals)


def _linearised(models: Models, eta: Array) -> Models:
    """The models as weighted least squares around eta, where any response is possible."""
    null = models[0][0]
    if null.outputs > 1:
        raise InputError(
            "anova() cannot resample a multinomial with shape terms under robust or clustered "
            "noise. Use term_tests(), which allows for both."
        )
    weight, score = null.working(eta - null.offset)
    weights = np.maximum(weight[0, 0], 1e-12 * weight.mean())
    fields = {"y": eta + score / weights, "weights": weights, "family": resolve_family("gaussian")}
    return [(replace(problem, **fields), options) for problem, options in models]


def simulated_p_value(
    models: Models,
    null: tuple[Family, Array, float],
    noise: Noise,
    runs: int,
    seed: int,
    n_jobs: int | None,
) -> float:
    """How often responses drawn from the first model favour the second as much as the data do.

    `null` is the first model's family, linear predictor and dispersion. Under the model's own
    variance, responses come from the family. Otherwise each row's or cluster's residuals are
    multiplied by a random number, which keeps their size and their likeness: a wild bootstrap.
    """
    (family, eta, dispersion), verdict = null, noise.verdict
    if family.estimated:  # held at the null's value, so that the deviances compare
        family = Family(family.name, family.glm)
    first = models[0][0]
    counts = first.weights if verdict.rule == "tally" else first.copies
    # The larger model's verdict holds in every refit, as its costs and penalties rest on it.
    rule = verdict.rule if verdict.robust else "nonrobust"
    models = [
        (
            replace(problem, family=family, cov_type=rule, repeats=counts).expanded("anova"),
            replace(options, cov_type=rule),
        )
        for problem, options in models
    ]
    eta = np.repeat(eta, counts.astype(np.intp), axis=1)
    if verdict.robust and rule != "weighted":
        models = _linearised(models, eta)
        draw = partial(_wild, models, eta, models[0][0].y - eta)
    else:
        draw = partial(_drawn, models, eta, dispersion)
    observed, seeds = _improvement(models, models[0][0].y), np.random.SeedSequence(seed).spawn(runs)
    gains = np.array(run_jobs("anova", draw, seeds, n_jobs))
    return float(1 + np.sum(gains >= observed - 1e-9 * abs(observed))) / (runs + 1)
