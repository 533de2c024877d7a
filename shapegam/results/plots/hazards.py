"""Each term's effect over time, which is level if the hazards are proportional."""

import numpy as np
from matplotlib.figure import Figure
from scipy import special
from scipy.interpolate import CubicSpline

from shapegam.errors import InputError
from shapegam.formula.frame import Frame
from shapegam.inference.hazard_checks import Drift, HazardChecks, is_robust, time_scale
from shapegam.results.model import Model
from shapegam.results.plots.data import binned, marks
from shapegam.results.plots.figures import ACCENT, FAINT, INK, panels, text
from shapegam.results.survival import term_columns
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert

_KNOTS, _MOST_PANELS = 4, 24


def _smoothed(drift: Drift, time: Array, grid: Array) -> tuple[Array, Array]:
    """One scoring step for a natural spline in time that multiplies the column, and its error."""
    knots = np.linspace(time.min(), time.max(), min(_KNOTS, len(np.unique(time))))
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    basis, shown = spline(time).T, spline(grid)
    information = np.array([[drift.information(a * b)[0, 0] for a in basis] for b in basis])
    inverse = invert(information)
    variances = np.maximum(np.sum(shown @ inverse * shown, axis=1), 0)
    return shown @ inverse @ (basis @ drift.residuals[0]), np.sqrt(variances)


def plot_hazards(model: Model, frame: Frame, checks: HazardChecks) -> Figure:
    """A panel for each term, with its scaled Schoenfeld residuals in groups."""
    problem, terms = frame.problem, term_columns(model, frame.rows)
    hazards = problem.hazards(model.link(frame.rows) - problem.offset)
    time = time_scale(hazards.sets, problem.copies)
    if not terms or not np.ptp(time) or model.spec.follow_up is None:
        raise InputError("A plot of effects over time needs a term, and events at several times.")
    p_values = {test.term: test.p_value for test in checks.tests}
    worst = sorted(terms, key=lambda name: np.nan_to_num(p_values[name], nan=1.0))[:_MOST_PANELS]
    figure, axes = panels(len(worst))
    grid, order = np.linspace(time.min(), time.max(), 100), np.argsort(hazards.sets.times)
    ticks = np.interp(np.linspace(grid[0], grid[-1], 6), time[order], hazards.sets.times[order])
    ticks = np.unique([float(f"{tick:.2g}") for tick in ticks])
    unit = (
        problem.weights @ problem.prior_weights / problem.total_weight if is_robust(problem) else 1
    )
    for panel, name in zip(axes, (name for name in terms if name in worst), strict=True):
        columns, beta = terms[name]
        line = len(beta) == 1 and name not in (term.label for term in model.spec.terms)
        drift, fitted = Drift(hazards, columns if line else beta[None] @ columns), beta[0] ** line
        change, error = _smoothed(drift, time, grid)
        margin = special.ndtri(0.975) * error * np.sqrt(unit)
        panel.fill_between(
            grid, *(fitted + change + [-margin, margin]), color=INK, alpha=0.15, lw=0
        )
        panel.plot(grid, fitted + change, color=INK)
        panel.axhline(fitted, color=ACCENT, lw=1)
        panel.axhline(0, color=FAINT, lw=0.6, ls=":")
        typical = drift.information(time**0)[0, 0] / hazards.mass.sum() + 1e-300
        x, y, total = binned(time, hazards.counts, hazards.mass, drift.residuals[0] / typical)
        marks(panel, x, fitted + y, total, INK)
        places = np.interp(ticks, hazards.sets.times[order], time[order])
        panel.set_xticks(places, [f"{tick:g}" for tick in ticks])
        panel.set_title(text(f"{name}: p = {p_values[name]:.2g}"), fontsize=10)
        panel.set_xlabel(text(model.spec.follow_up.times[-1].label), fontsize=9)
        panel.set_ylabel(
            "log hazard ratio" if line else "multiple of the fitted effect", fontsize=9
        )
    return figure
