"""The null distribution of a usual statistic under robust noise (Rao and Scott)."""

from dataclasses import replace

import numpy as np
from scipy import special

from shapegam.noise.variance import Noise, Spread
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert

LEAST_DF = 1  # of the noise, for a p-value


def mixture_tail(statistic: float, dimensions: Array, df: float) -> float:
    """The upper tail of an even mixture of chi-squares, or of F's for finite df."""
    free, statistic = dimensions[dimensions > 0], max(statistic, 0.0)
    if statistic < 1e-8:
        return 1.0
    if np.isinf(df):
        return float(special.chdtrc(free, statistic).sum() / len(dimensions))
    return float(special.fdtrc(free, df, statistic / free).sum() / len(dimensions))


def robust_tail(statistic: float, mean: float, variance: float, df: float) -> float:
    """The upper tail of the scaled chi-square with these moments, or of its F for finite df."""
    if df < LEAST_DF:
        return np.nan
    free = 2 * mean**2 / max(variance, 1e-300)
    return mixture_tail(statistic * free / max(mean, 1e-300), np.array([free]), df)


def rao_scott(gain: float, df: int, spread: Spread, pooled: bool = False) -> tuple[float, float]:
    """The mean noise ratio over `df` added directions, and the p-value of their gain in deviance.

    The second-order correction needs the ratios' mean and variance. Where there are too many
    directions, a `spread` over a random subspace gives both. NaN if it could not be measured.
    If `pooled`, each direction that counts brings its own estimate of the noise (Thomas and Rao).
    """
    ratios, seen = invert(spread.model) @ spread.covariance, len(spread.df)
    mean, squares = max(float(np.trace(ratios)) / seen, 1e-100), float(np.vdot(ratios, ratios.T))
    # A random subspace shrinks the ratios' scatter by this factor.
    shrunk = (seen - 1) * (seen + 2) / ((df - 1) * (df + 2)) if seen > 1 else 1.0
    squares = df * mean**2 + max(squares - seen * mean**2, 0.0) / shrunk
    estimates = max((df * mean) ** 2 / squares, 1.0) if pooled else 1.0
    return mean, robust_tail(gain, df * mean, 2 * squares, spread.typical_df() * estimates)


def restored(spread: Spread, information: Array, noise: Noise) -> Spread:
    """The spread, with the part of a null fit's `information` that the fit itself has lost.

    Rows that are fitted with near certainty have neither weight nor residual, but under the null
    they would. They are taken to be as noisy as the rest, and no less so than the model says.
    """
    if noise.problem.loss.quadratic:
        return spread
    scale = np.sqrt(np.maximum(np.diag(information) + np.diag(spread.model), 1e-100))
    spectrum, axes = np.linalg.eigh((information - spread.model) / np.outer(scale, scale))
    root = scale[:, None] * axes * np.sqrt(np.maximum(spectrum, 0))
    own = noise.overall if noise.verdict.rule == "weighted" else noise.dispersion
    ratio = np.trace(spread.covariance) / max(np.trace(spread.model), 1e-300)
    lost, ratio = root @ root.T, max(ratio, noise.overall, own)
    return replace(spread, covariance=spread.covariance + ratio * lost, model=spread.model + lost)
