"""Quantiles of a response whose mean is itself uncertain."""

from collections.abc import Callable

import numpy as np
from scipy import special

from shapegam.support.arrays import Array

_GRID = 33, 5, 25  # points along the predictor, its error and the log weight
_MANY_ROWS = 5_000
_SUMMED = 100  # expected successes up to which a beta-binomial is summed term by term


def least_root(surplus: Callable[..., Array], low: Array, high: Array) -> Array:
    """Where each row's rising `surplus(y, rows)` reaches 0; `low` itself if it has by then."""
    from scipy.optimize.elementwise import find_root

    found, rows = low.copy(), np.flatnonzero(surplus(low, np.arange(len(low))) < 0)
    if len(rows):
        options = {"args": (rows,), "tolerances": {"xrtol": 1e-11}, "maxiter": 100}
        root = find_root(surplus, (low[rows], high[rows]), **options)
        found[rows] = np.where(np.isnan(root.x), high[rows], root.x)
    return found


def least_count(
    surplus: Callable[..., Array], low: Array, high: Array, weights: Array, guess: Array
) -> Array:
    """The same among whole counts over their weights, by bisection in steps that start small."""
    low, high = np.ceil(low * weights) - 1, np.ceil(high * weights)
    tried = np.clip(np.rint(guess * weights), low + 1, high - 1)
    for turn in range(1_100):
        if not len(rows := np.flatnonzero(high - low > np.maximum(1, 1e-12 * high))):
            break
        at = tried[rows]
        reached = surplus(at / weights[rows], rows) >= 0
        high[rows[reached]], low[rows[~reached]] = at[reached], at[~reached]
        step = 2.0 ** min(turn**2, 1_000)
        tried[rows] = np.clip((low[rows] + high[rows]) // 2, at - step, at + step)
    return high / weights


def on_a_grid(solve: Callable[..., Array], *axes: Array) -> Array:
    """A costly, smooth function of the rows; for many rows, interpolated from a grid.

    Rows in the outer thousandths of an axis would stretch the grid, and are solved one by one.
    """
    from scipy.interpolate import RegularGridInterpolator  # slow to import

    if len(axes[0]) < _MANY_ROWS:
        return solve(*axes)
    rare = min(1e-3, 100 / len(axes[0]))
    limits = [np.quantile(x, [rare, 1 - rare]) for x in axes]
    inner = np.all([(a <= x) & (x <= b) for x, (a, b) in zip(axes, limits, strict=True)], axis=0)
    grid = [np.unique(np.linspace(a, b, k)) for (a, b), k in zip(limits, _GRID, strict=True)]
    points = np.meshgrid(*grid, indexing="ij")
    values = solve(*(each.ravel() for each in points)).reshape(points[0].shape)
    found = np.empty(len(inner))
    found[inner] = RegularGridInterpolator(grid, values)(np.transpose(axes)[inner])
    if not inner.all():
        found[~inner] = solve(*(x[~inner] for x in axes))
    return found


def beta_binomial_quantile(trials: Array, mean: Array, correlation: Array, chance: float) -> Array:
    """The least count whose cdf reaches `chance`, for correlated trials with this mean.

    Terms are summed from the rarer outcome's end. Where that would take long, the counts are
    fine enough for the beta with the same mean and variance.
    """
    flipped = mean > 0.5
    mean, target = np.where(flipped, 1 - mean, mean), np.where(flipped, 1 - chance, chance)
    size = 1 / np.clip(correlation, 1e-9, 1 - 1e-9) - 1
    counts, rows = np.full(len(mean), np.nan), np.flatnonzero(trials * mean <= _SUMMED)
    m, a, b = trials[rows], (mean * size)[rows] + 1e-300, ((1 - mean) * size)[rows]
    term = np.exp(special.betaln(a, b + m) - special.betaln(a, b))
    lacking = target[rows] - term
    for k in range(4 * _SUMMED):
        going = (lacking > 0) & (m > k)
        if not going.all():
            counts[rows[~going]] = k
            rows, m, a, b, term, lacking = (each[going] for each in (rows, m, a, b, term, lacking))
        term *= (m - k) * (a + k) / ((k + 1) * (b + m - k - 1))
        lacking -= term
    rest = np.isnan(counts)
    m, mean = trials[rest], mean[rest]
    size = m / (1 + (m - 1) / (size[rest] + 1)) - 1
    counts[rest] = np.rint(m * special.betaincinv(mean * size, (1 - mean) * size, target[rest]))
    return np.where(flipped, trials - counts, counts)
