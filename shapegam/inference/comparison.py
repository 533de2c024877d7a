"""Tests of a fit against a smaller one, under the noise that the larger one found."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.rebasing import net_of, orthonormalise
from shapegam.errors import InputError
from shapegam.fitting.estimate import Options
from shapegam.fitting.mixed import marginal_deviance
from shapegam.fitting.pipeline import fit_problem
from shapegam.losses import Loss, resolve_loss
from shapegam.noise.scaling import rao_scott
from shapegam.noise.variance import Noise
from shapegam.support.arrays import Array
from shapegam.support.progress import run_jobs
from shapegam.support.runtime import computing

Models = list[tuple[Problem, Options]]

# Webb's weights have mean 0 and variance 1, and give few clusters many more draws than signs do.
_WILD = np.sqrt([0.5, 1.0, 1.5]) * np.array([[-1.0], [1.0]])


@computing
def robust_p_value(small: Problem, large: Problem, gain: float, df: int, noise: Noise) -> float:
    """The gain in deviance of `df` more parametric columns, against the noise along them.

    NaN if too few clusters measure that noise.
    """
    weight, outer, outputs = noise.weight.sum(axis=0), orthonormalise(large).problem, large.outputs
    count = min(df // outputs, max(2**23 // large.n, 16))
    sizes = np.hstack([outer.columns**2 @ weight, *(f.sums(weight, 2) for f in outer.factors)])
    mixes = np.random.default_rng(0).standard_normal((count, outer.width)) / np.sqrt(sizes)
    added = net_of(orthonormalise(small).problem, weight, [outer.link(mixes, ())])[0]
    added = np.linalg.eigh(added * weight @ added.T)[1].T @ added
    directions = np.einsum("kl,mn->kmln", np.eye(outputs), added).reshape(-1, *large.y.shape)
    return rao_scott(gain, df, noise.along(directions, conventional=True))[1]


def _improvement(models: Models, **response: Any) -> float:
    """What the second model gains over the first; free of the dispersion where there is one."""
    drawn = ((replace(problem, **response), options) for problem, options in models)
    smaller, larger = (marginal_deviance(p, fit_problem(p, options)) for p, options in drawn)
    return (smaller - larger) / (max(larger, 1e-300) if models[0][0].loss.has_dispersion else 1.0)


@dataclass(frozen=True, eq=False)
class Null:
    """The smaller fit. Its random effects are the part `levels` of eta, with these `deviations`."""

    loss: Loss
    eta: Array
    dispersion: float
    levels: Array
    deviations: tuple[float, ...]
    edf: float

    def new_link(self, problem: Problem, rng: np.random.Generator) -> Array:
        """The linear predictor with new effects for the levels."""
        eta = self.eta - self.levels
        for factor, deviation in zip(problem.random, self.deviations, strict=False):
            eta += factor.times(rng.normal(0, deviation, (1, factor.width)))
        return eta


def _drawn(models: Models, fit: Null, seed: np.random.SeedSequence) -> float:
    null, rng = models[0][0], np.random.default_rng(seed)
    eta, dispersion = fit.new_link(null, rng), fit.dispersion
    if null.loss.timed:
        sets = null.hazards(fit.eta - null.offset).drawn(eta[0], rng)
        return _improvement(models, y=1.0 * sets.event[None], risk=sets)
    trials = np.ones(null.n) if null.cov_type == "weighted" else null.weights
    return _improvement(models, y=null.loss.sample(eta, trials, dispersion, rng))


def _wild(models: Models, fit: Null, seed: np.random.SeedSequence) -> float:
    null, rng = models[0][0], np.random.default_rng(seed)
    units = np.arange(null.n) if null.groups is None else null.groups
    factors = rng.choice(_WILD.ravel(), units.max() + 1)
    if null.random and null.groups is None:  # the residuals lack what the levels absorbed
        eta = fit.new_link(null, rng)
        residuals = (null.y - fit.eta) * np.sqrt(null.n / max(null.n - fit.edf, 1.0))
    else:  # a cluster's residuals hold its levels' effects
        eta = fit.eta - fit.levels
        residuals = null.y - eta
    return _improvement(models, y=eta + factors[units] * residuals)


def _linearised(models: Models, eta: Array) -> Models:
    """The models as weighted least squares around eta, where any response is possible."""
    null = models[0][0]
    if null.outputs > 1 or null.loss.timed:
        raise InputError(
            f"anova() cannot resample a {null.loss.name} model with shape terms under robust or "
            "clustered noise. Use term_tests(), which allows for both."
        )
    weight, score = null.working(eta - null.offset)
    weights = np.maximum(weight[0, 0], 1e-12 * weight.mean())
    fields = {"y": eta + score / weights, "weights": weights, "loss": resolve_loss("gaussian")}
    return [(replace(problem, **fields), options) for problem, options in models]


def simulated_p_value(
    models: Models,
    null: Null,
    noise: Noise,
    runs: int,
    seed: int,
    n_jobs: int | None,
) -> float:
    """How often responses drawn from the first model favour the second as much as the data do.

    `null` is the first model's fit, whose random effects are drawn anew. Under the model's own
    variance, responses come from the family. Otherwise each row's or cluster's residuals are
    multiplied by a random number, which keeps their size and their likeness: a wild bootstrap.
    """
    loss, verdict = copy.copy(null.loss), noise.verdict
    loss.estimated = False  # held at the null's value, so that the deviances compare
    first = models[0][0]
    counts = first.weights if verdict.rule == "tally" else first.copies
    # The larger model's verdict holds in every refit, as its costs and penalties rest on it.
    rule = verdict.rule if verdict.robust else "nonrobust"
    held: Any = {"loss": loss, "cov_type": rule, "repeats": counts}
    models = [(replace(p, **held).expanded("anova"), replace(o, cov_type=rule)) for p, o in models]
    eta, levels = np.repeat([null.eta, null.levels], counts.astype(np.intp), axis=2)
    null = replace(null, eta=eta, levels=levels)
    if verdict.robust and rule != "weighted":
        models = _linearised(models, eta)
        draw = partial(_wild, models, null)
    else:
        draw = partial(_drawn, models, null)
    observed, seeds = _improvement(models), np.random.SeedSequence(seed).spawn(runs)
    gains = np.array(run_jobs("anova", draw, seeds, n_jobs))
    return float(1 + np.sum(gains >= observed - 1e-9 * abs(observed))) / (runs + 1)
