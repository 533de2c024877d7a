"""Plots of paths, cross-validation and screening."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from shapegam.results.plots.figures import ACCENT, FAINT, INK, panels, text
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect

_NAMED = 14


def _alpha_axis(axes: Any, alphas: Any) -> None:
    """Alpha falls to the right, so that the model grows as one reads."""
    axes.set(xscale="log" if np.min(alphas) > 0 else "linear", xlabel="alpha")
    axes.invert_xaxis()


def plot_path(alphas: Array, by_panel: Mapping[str, Mapping[str, Array]]) -> Figure:
    """A line for each coefficient or curve; the largest are named at their ends."""
    figure, all_axes = panels(len(by_panel), min(len(by_panel), 2), size=(5.6, 3.9))
    last = int(np.argmin(alphas))
    for axes, (title, lines) in zip(all_axes, by_panel.items(), strict=True):
        names = [name for name in lines if lines[name].any()]
        names.sort(key=lambda name: -np.abs(lines[name]).max())
        if rest := [lines[name] for name in names[_NAMED:]]:
            axes.plot(alphas, np.transpose(rest), color=FAINT, lw=0.6, alpha=0.6)
        colours = {n: axes.plot(alphas, lines[n], lw=1.4)[0].get_color() for n in names[:_NAMED]}
        axes.axhline(0, color=FAINT, lw=0.6, ls=":")
        low, high = axes.get_ylim()
        ordered = sorted(colours, key=lambda name: lines[name][last])
        # Labels keep their order, and move apart only as far as they must.
        spacing = 0.045 * np.arange(len(ordered))
        wanted = np.array([(lines[name][last] - low) / (high - low) for name in ordered]) - spacing
        lowest = isotonic_regression(wanted).x if ordered else wanted
        heights = np.clip(lowest, 0.04, 1 - spacing.max(initial=0)) + spacing
        style = {"fontsize": 8, "va": "center", "transform": axes.transAxes}
        for name, height in zip(ordered, heights, strict=True):
            axes.text(1.0, height, text(name), color=colours[name], **style)
        _alpha_axis(axes, alphas)
        axes.set(ylabel="effect per standard deviation", title=text(title))
    return figure


def plot_scores(scores: pd.DataFrame, marks: Mapping[str, float]) -> Figure:
    """The cross-validation curve."""
    figure, (axes,) = panels(1, size=(5.2, 3.4))
    style = {"fmt": "o", "ms": 2.5, "color": INK, "ecolor": FAINT, "elinewidth": 0.7}
    axes.errorbar(scores["alpha"], scores["deviance"], scores["std_error"], **style)
    for (name, alpha), dashes in zip(marks.items(), ("--", ":"), strict=True):
        axes.axvline(alpha, color=ACCENT, lw=1, ls=dashes, label=f"{name}: {alpha:.3g}")
    axes.legend(frameon=False, fontsize=9)
    _alpha_axis(axes, scores["alpha"])
    axes.set_ylabel("held-out deviance per observation")
    return figure


def plot_screening(table: pd.DataFrame, curves: Sequence[Effect]) -> Figure:
    """The norms, and then the largest selected curves."""
    chosen = [j for j in np.argsort(-table["norm"].to_numpy())[:11] if table["stage"].iloc[j]]
    figure, (overview, *rest) = panels(1 + len(chosen))
    colours = table["stage"].map({"AC": INK, "DC": ACCENT, "": FAINT}).tolist()
    overview.vlines(np.arange(1, len(table) + 1), 0, table["norm"], color=colours, lw=1)
    overview.scatter(np.arange(1, len(table) + 1), table["norm"], s=9, color=colours)
    overview.set(xlabel="variable", ylabel="sup norm")
    overview.xaxis.get_major_locator().set_params(integer=True)
    overview.set_title(f"{(table['stage'] != '').sum()} of {len(table)} selected", fontsize=10)
    for axes, j in zip(rest, chosen, strict=True):
        axes.plot(curves[j].knots, curves[j].values, color=colours[j], lw=1.8)
        axes.set_xlabel(text(table.index[j]))
        axes.set_title(f"{text(table.index[j])}: {table['stage'].iloc[j]} stage", fontsize=10)
    return figure
