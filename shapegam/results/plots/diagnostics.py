"""Residual plots."""

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from shapegam.errors import InputError
from shapegam.formula.frame import Frame
from shapegam.results.model import Model
from shapegam.results.plots.figures import ACCENT, INK, dots, panels, thinned


def plot_diagnostics(model: Model, frame: Frame, dispersion: float, seed: int) -> Figure:
    """Quantile residuals are standard normal under a right model, whatever the family."""
    if np.isnan(dispersion):
        raise InputError("The fit leaves no residual degrees of freedom, so its noise is unknown.")
    problem, rng = frame.problem, np.random.default_rng(seed)
    eta = model.link(frame.rows)
    if problem.repeats is not None:
        ends = np.cumsum(problem.repeats)
        drawn = np.searchsorted(ends, thinned(problem.nobs), side="right")
        problem, eta = problem.take_single(drawn), eta[:, drawn]
    y, mean = problem.y, model.loss.mean(eta)
    chances = model.loss.ranks(y, eta, problem.weights, dispersion, rng.random(problem.n))
    residuals = special.ndtri(np.clip(chances, 1e-12, 1 - 1e-12))
    figure, (normal, against, spread, calibration) = panels(4)

    ranks = np.unique(np.r_[thinned(problem.n), 0, problem.n - 1])
    expected = special.ndtri((ranks + 0.5) / problem.n)
    normal.plot(expected, np.sort(residuals)[ranks], ".", color=INK, ms=3)
    normal.axline((0, 0), slope=1, color=ACCENT, lw=1)
    normal.set(xlabel="normal quantile", ylabel="quantile residual")

    rows = thinned(problem.n)
    dots(against, eta[0, rows], residuals[rows])
    against.axhline(0, color=ACCENT, lw=1)
    against.set(xlabel="linear predictor", ylabel="quantile residual")

    grid = np.linspace(-4, 4, 100)
    spread.hist(residuals, bins=30, density=True, color=INK, alpha=0.35)
    spread.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=ACCENT, lw=1)
    spread.set(xlabel="quantile residual", ylabel="density")

    weights = np.tile(problem.weights, len(y))
    count = min(int(np.clip(problem.n // 30, 5, 25)), problem.n)
    groups = np.array_split(np.argsort(mean.ravel()), count)
    fitted, seen = ([np.average(v.ravel()[g], None, weights[g]) for g in groups] for v in (mean, y))
    calibration.plot(fitted, seen, "o", color=INK, ms=4)
    calibration.axline((fitted[0], fitted[0]), slope=1, color=ACCENT, lw=1)
    calibration.set(xlabel="fitted mean, in groups", ylabel="observed mean")
    return figure
