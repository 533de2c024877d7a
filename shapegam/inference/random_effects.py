"""The spread of each random effect, its test, and what doubt about it adds to intervals."""

import numpy as np
from scipy import special

from shapegam.constants import HARMLESS_WIDTH
from shapegam.design.problem import Problem
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.noise.variance import Noise
from shapegam.smoothing.variances import likelihood_ratios
from shapegam.solvers.native import Solver
from shapegam.support.arrays import Array, Sparse

_MOST_CELLS = 2**22  # of the errors that doubt adds


def _in_users_order(problem: Problem, values: Array) -> tuple[float, ...]:
    return tuple(values[np.argsort([factor.key for factor in problem.random])].tolist())


def spreads(model: SmoothModel | None) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each random effect's standard deviation, and each one's effective degrees of freedom."""
    if model is None:
        return (), ()
    noise = model.information.noise
    problem, ratios = noise.problem, noise.ratios
    deviations, edf = np.sqrt(noise.level_scale * ratios), noise.components.edf * (ratios > 0)
    return _in_users_order(problem, deviations), _in_users_order(problem, edf)


def variance_tests(model: SmoothModel) -> tuple[float, ...]:
    """The p-value of each variance against zero; NaN if the other terms span its columns.

    Zero is on the boundary, so half of the null distribution of the restricted likelihood ratio
    lies there, and the rest is chi-square on 1 df (Self and Liang 1987).
    """
    smoothed, noise = model.modal, model.information.noise
    problem = noise.problem
    noisy = noise.verdict.robust and not (problem.has_classes or problem.loss.timed)
    solver, scaled = Solver(smoothed.program), problem.loss.has_dispersion or noisy
    losses = likelihood_ratios(solver, smoothed.solution.eta, scaled)
    p_values = np.where(losses > 0, special.chdtrc(1, losses) / 2, 1.0)
    return _in_users_order(problem, np.where(noise.components.seen, p_values, np.nan))


def doubt_errors(noise: Noise, root: Array, own: Sparse) -> Array | None:
    """Further loadings (slots, m) for the variances that rest on few levels.

    The levels' effects u bring the slots an error of Cov(slots, u) u / variance. Its share is
    widened from a normal's 95% interval to that of t on the variance's own df, while errors that
    arise within the levels stay as they are. `root` and `own` are the slots' covariance.
    """
    parts, components = [], noise.components
    for factor, df in zip(noise.problem.random, components.between_df, strict=True):
        width = special.stdtrit(max(df, 1.0), 0.975) / special.ndtri(0.975)
        if width > HARMLESS_WIDTH and factor.ratio and factor.width * len(root) <= _MOST_CELLS:
            levels = slice(factor.key, factor.key + factor.width)
            covariance = root @ root[levels].T + (0.0 if own is None else own[:, levels].toarray())
            parts.append(covariance * np.sqrt((width**2 - 1) / (noise.level_scale * factor.ratio)))
    return np.hstack(parts) if parts else None
