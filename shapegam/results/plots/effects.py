"""Drawing a fit's panels."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib.dates
import numpy as np
from matplotlib.figure import Figure

from shapegam.errors import InputError, listing, suggestion
from shapegam.formula.features import Feature
from shapegam.results.intervals import coefficient_table
from shapegam.results.plots.codes import code_places, marks, name_codes
from shapegam.results.plots.contours import SIDE, contours, near_rows
from shapegam.results.plots.data import Data, rug
from shapegam.results.plots.figures import FAINT, GROUP_COLOURS, INK, panels, text, thinned
from shapegam.results.plots.heights import Heights, whole
from shapegam.results.plots.levels import caterpillar
from shapegam.results.plots.panels import Panel, panels_of, with_baseline
from shapegam.results.subjects import Subject
from shapegam.support.arrays import Array, evenly_ranked

_MOST_PANELS = 36
_NARROW_LEVELS, _MOST_NAMES, _LONGEST_NAME = 10, 70, 22
LEGEND = {"fontsize": 8, "title_fontsize": 8, "edgecolor": "none", "handlelength": 1.2}


def _name_places(axes: Any, names: Sequence[Any]) -> None:
    """Name the places 0, 1, ... along x; of very many, only some."""
    places = evenly_ranked(np.arange(len(names)), len(names) if len(names) <= _MOST_NAMES else 40)
    shown = [str(names[k]) for k in places]
    if len({name[:_LONGEST_NAME] for name in shown}) == len(shown):
        shown = [n if len(n) <= _LONGEST_NAME + 1 else n[:_LONGEST_NAME] + "…" for n in shown]
    tilt: dict[str, Any] = {}
    if max(map(len, shown)) * len(shown) > (30 if len(names) <= _NARROW_LEVELS else 110):
        tilt = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        tilt = {"rotation": 90, "fontsize": 7.5} if len(shown) > 30 else tilt
    axes.set_xticks(places, list(map(text, shown)), **tilt)
    margin = max(0.5, 0.01 * len(names))
    axes.set_xlim(-margin, len(names) - 1 + margin)


def _mark_axis(side: Any, feature: Feature) -> None:
    side.set_label_text(text(feature.label) + (" (days)" if feature.kind == "duration" else ""))
    if feature.kind == "date":  # matplotlib too counts days from 1970
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
        formatter = matplotlib.dates.ConciseDateFormatter(locator)
        side.set(major_locator=locator, major_formatter=formatter)
    elif not (feature.levels or feature.special) and side.axis_name == "x":
        longest = max(len(f"{tick:g}") for tick in side.get_majorticklocs())
        if longest > 4:  # such labels would run into each other
            side.get_major_locator().set_params(nbins=24 // longest)


def points_with_bars(axes: Any, x: Array, values: Array, colour: Any) -> Any:
    """Draw estimates, and their intervals if they have them."""
    size = min(1.0, (30 / len(x)) ** 0.35)
    if len(values) > 1:
        axes.vlines(x, *values[1:], color=colour, lw=1.5 * size**2, alpha=size, zorder=3)
    return axes.plot(x, values[0], "o", color=colour, ms=5 * size, zorder=3)[0]


def curve(
    axes: Any, x: Array, values: Array, colour: Any, steps: bool, slopes: bool = False, **look: Any
) -> Any:
    """Draw a fit, and its band if it has one."""
    if len(values) > 1:
        band = {"color": colour, "alpha": 0.18, "lw": 0, "zorder": 2}
        axes.fill_between(x, *values[1:], step="post" if slopes else None, **band)
    look["drawstyle"] = "steps-post" if steps else "default"
    return axes.plot(x, values[0], color=colour, zorder=3, **look)


def frame_heights(axes: Any, values: Array, points: Array) -> None:
    """Hold the fit, and whatever of the band and the points would not flatten it."""
    fit, rest = values[0], np.append(values[1:], points)
    widths = np.diff(values[1:], axis=0).ravel()
    usual = np.median(widths) if np.isfinite(widths).any() and np.isfinite(widths).all() else 0.0
    reach = max(np.ptp(fit), 3 * usual) or np.inf
    near = np.clip(rest[np.isfinite(rest)], fit.min() - reach, fit.max() + reach)
    low, high = min(fit.min(), near.min(initial=np.inf)), max(fit.max(), near.max(initial=-np.inf))
    pad = 0.06 * (high - low) or 1.0
    axes.set_ylim(low - pad, high + pad)


@dataclass(frozen=True, eq=False)
class Painter:
    """`line`, `contours` and `coefficients` are the pictures that a panel can ask for."""

    heights: Heights
    data: Data | None

    def _quantity(self, output: int) -> str:
        spec, loss, style = self.heights.model.spec, self.heights.model.loss, self.heights.style
        response, link = spec.response.label, loss.link_name
        if loss.timed:
            ratio = "log hazard ratio" if style.scale == "link" else "hazard ratio"
            return f"slope of {ratio}" if style.slopes else ratio
        if style.scale == "link":
            quantity = {"identity": response, "logit": "log odds"}.get(link, f"{link} {response}")
            return f"{'slope of' if style.slopes else 'effect on'} {quantity}"
        offsets = [spec.features[f].label.removeprefix("np.") for f in spec.offsets]
        if link == "log" and len(offsets) == 1 and offsets[0].startswith("log("):
            return f"rate: {response} per unit of {offsets[0][4:-1]}"
        shares = spec.trials or (spec.weights and not spec.response.levels)
        modelled = spec.classes if spec.outputs else () if shares else spec.classes[-1:]
        quantity = f"P({response} = {modelled[output]})" if modelled else f"mean {response}"
        quantity = "share of successes" if spec.trials is not None else quantity
        return quantity + (" at offset 0" if offsets else "")

    def _finish(self, axes: Any, panel: Panel, wide: bool = False) -> None:
        low, high = axes.get_ylim()
        if self.heights.style.scale == "link" and low < 0 < high:
            axes.axhline(0, color=FAINT, lw=0.6, ls=":", zorder=0)
        axes.set_title(text(textwrap.fill(panel.title, 110 if wide else 38)), fontsize=10)
        axes.set_ylabel(text(textwrap.fill(self._quantity(panel.output), 40)), fontsize=9)

    def _rows(self, axes: Any, own: Subject, shown: Subject, places: Any, colour: str) -> Array:
        """Draw the rug and the points, and return the heights to hold."""
        model, style, data = self.heights.model, self.heights.style, self.data
        if data is None or len(shown.axis.levels) > _MOST_NAMES:
            return np.zeros(0)
        rows, x = data.of(shown, own.fixed)
        if shown.axis.kind == "factor":
            x = places[x.astype(np.intp)]
        else:
            rug(axes, x, "black" if colour == FAINT else colour)
        # Rows seldom have a number's chosen values, and would hide the levels of two factors.
        grouped = all(model.spec.features[f].levels for f in own.fixed) and not shown.axis.levels
        if (
            not (len(rows) and style.residuals)
            or style.slopes
            or (own.blocks and own.fixed and not grouped)
        ):
            return np.zeros(0)
        if style.scale == "link":
            return data.residuals(axes, shown, rows, x, colour, self.heights.origin(shown))
        blocks = {b for b in model.live_blocks if model.spec.blocks[b].features}
        alone = blocks <= set(shown.blocks) and set(model.live) <= set(shown.terms)
        if not (alone and shown.fixed == own.fixed):
            return np.zeros(0)
        return data.responses(axes, shown, rows, x, colour)

    def _codes(
        self, axes: Any, curves: list[tuple[Subject, Array, str]], depth: int
    ) -> list[Array]:
        """Draw the special codes of these curves, each with its grid and colour."""
        special, found = curves[0][0].special, []
        if special is None or not special.seen or self.heights.style.slopes:
            return []
        x = np.concatenate([grid for _, grid, _ in curves])
        for g, (subject, _, colour) in enumerate(curves):
            found.append(self.heights.of(subject, marks(special))[:depth])
            shift = 0.6 * ((g + 0.5) / len(curves) - 0.5)
            points_with_bars(axes, code_places(special, x, shift), found[-1], colour)
        name_codes(axes, special, x)
        return found

    def line(self, panel: Panel, axes: Any) -> None:
        """Curves, lines or levels; one for each group."""
        heights, style, count = self.heights, self.heights.style, len(panel.subjects)
        crowded, lines, drawn, points = count > len(GROUP_COLOURS), [], [], [np.zeros(0)]
        spanned = []
        for g, own in enumerate(panel.subjects.values()):
            shown = whole(own, heights.statistics) if style.scale == "response" else own
            x = heights.grid(own if shown.feature == own.feature else shown)
            values = heights.of(shown, x)[: 1 if crowded else 3]
            colour, levels = INK if crowded else GROUP_COLOURS[g], shown.axis.levels
            places = x + (levels != () and not own.terms) * 0.6 * ((g + 0.5) / count - 0.5)
            if levels and not own.terms:
                if _by_size(panel):
                    places = np.argsort(np.argsort(values[0], kind="stable")).astype(float)
                    levels = tuple(levels[k] for k in np.argsort(places))
                lines.append(points_with_bars(axes, places, values, colour))
            else:
                steps = style.slopes or any(heights.model.effects[j].stepped for j in shown.terms)
                look = {"lw": 0.8, "alpha": 0.6} if crowded else {"lw": 1.8}
                lines += curve(axes, x, values, colour, steps, style.slopes, **look)
            drawn.append(values)
            spanned.append((shown, x, colour))
            if not crowded:
                points.append(self._rows(axes, own, shown, places, colour if count > 1 else FAINT))
        drawn += self._codes(axes, spanned, len(drawn[0]))
        frame_heights(axes, np.hstack(drawn), np.concatenate(points))
        if not heights.model.loss.discrete or style.scale == "response":
            low, high = np.sort(np.concatenate([axes.get_ylim(), *points]))[[0, -1]]
            pad = 0.03 * (high - low) * (len(np.concatenate(points)) > 0)
            axes.set_ylim(low - pad, high + pad)
        if 1 < count <= len(GROUP_COLOURS):
            axes.legend(lines, map(text, panel.subjects), title=text(panel.legend), **LEGEND)
        self._label(axes, panel, shown.axis, levels)

    def _label(self, axes: Any, panel: Panel, axis: Feature, levels: Sequence[Any]) -> None:
        if levels:
            _name_places(axes, levels)
        _mark_axis(axes.xaxis, axis)
        self._finish(axes, panel, _is_wide(panel, self.heights))

    def coefficients(self, panel: Panel, axes: Any) -> None:
        """A term that has no one axis."""
        model, sources = self.heights.model, self.heights.sources
        posterior = sources.posterior if sources else None
        table = coefficient_table(model, posterior, self.heights.style.level)
        own = table[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, *model.beta.shape)
        own, names = (
            own[:, panel.output, model.spec.spans[panel.number]],
            model.spec.blocks[panel.number].names,
        )
        points_with_bars(axes, np.arange(len(names)), own, INK)
        _name_places(axes, names)
        self._finish(axes, panel, _is_wide(panel, self.heights))
        axes.set_ylabel("coefficient", fontsize=9)

    def levels(self, panel: Panel, axes: Any) -> None:
        """A random effect, which is always on the link scale."""
        heights, spec = self.heights, self.heights.model.spec
        slope = spec.blocks[panel.number].features[-1] not in spec.groupers
        style = replace(heights.style, scale="link", slopes=slope)
        caterpillar(heights, panel.number, panel.output, axes)
        Painter(replace(heights, style=style), None)._finish(axes, panel)

    def contours(self, panel: Panel, axes: Any) -> None:
        """A term's first two variables, with any others at their median."""
        model, j = self.heights.model, panel.number
        extent = model.effects[j].extent  # type: ignore[attr-defined]
        sides = np.meshgrid(*(np.linspace(x.min(), x.max(), SIDE) for x in extent.T[:2]))
        grid = np.tile(extent[1], (sides[0].size, 1))
        grid[:, 0], grid[:, 1] = sides[0].ravel(), sides[1].ravel()
        heights = model.effects[j](grid)
        if self.heights.style.scale == "response":
            eta = np.repeat(self.heights.population[1], len(grid), axis=1)
            eta[panel.output] += heights
            heights = model.loss.mean(eta)[panel.output]
        near = model.effects[j].supported(grid)
        if self.data is not None and near.all():  # it may keep no record of its rows
            near = near_rows(grid, self.data.frame.problem.terms[j].axis.present)
        bar = contours(axes, sides, heights, near, self.heights.style.scale == "link")
        bar.set_label(text(self._quantity(panel.output)), fontsize=9)
        if self.data is not None:
            problem = self.data.frame.problem
            points = problem.terms[j].axis.x[thinned(problem.n), :2]
            axes.plot(*points.T, ".", color="black", ms=1.5, alpha=0.3, mew=0)
        axes.set_title(text(textwrap.fill(panel.title, 32)), fontsize=10)
        for side, f in zip((axes.xaxis, axes.yaxis), model.spec.terms[j].features, strict=False):
            _mark_axis(side, feature := model.spec.features[f])
            if feature.levels:
                side.set_ticks(
                    range(len(feature.levels)), list(map(text, map(str, feature.levels)))
                )

    def _panels(self) -> tuple[dict[str, Panel], int]:
        """By name, and how many of them a term has."""
        model = self.heights.model
        return panels_of(model, self.heights.style.slopes), len(model.beta)

    def figure(self, terms: str | Sequence[str] | None) -> Figure:
        """Draw the chosen terms."""
        model, columns = self.heights.model, None
        known, outputs = self._panels()
        names = [name for name, panel in known.items() if panel.listed]
        names = names if terms is None else [terms] if isinstance(terms, str) else list(terms)
        for name in names:
            if name not in known:
                hint = f"{suggestion(name, known)} The model has {listing(known)}."
                raise InputError(f"There is no term {name!r} to plot.{hint}")
        if terms is None and len(names) > 12:
            names = [name for name in names if known[name].live] or names[:12]
        if not names:
            raise InputError("The model has no term to plot; see plot_diagnostics().")
        shown = [known[name] for name in (names if terms is not None else names[:_MOST_PANELS])]
        hidden = len(names) - len(shown)
        classes = model.spec.outputs and model.loss.categorical
        if terms is None and classes and self.heights.style.scale == "response":
            shown, outputs = with_baseline(model, shown), outputs + 1
        if 1 < outputs <= 5 and terms is None:
            columns = 4 if outputs == 2 and len(shown) > 6 else outputs
        wide = [k for k, panel in enumerate(shown) if _is_wide(panel, self.heights)]
        figure, axes = panels(len(shown), columns, wide=wide)
        for panel, each in zip(shown, axes, strict=True):
            getattr(self, panel.picture)(panel, each)
        if hidden:
            title = f"The first {_MOST_PANELS} of {len(names)} terms; choose others with terms="
            figure.suptitle(title, fontsize=10)
        return figure


def _is_wide(panel: Panel, heights: Heights) -> bool:
    if panel.picture == "coefficients":
        return len(heights.model.spec.blocks[panel.number].names) > _NARROW_LEVELS
    return any(len(each.axis.levels) > _NARROW_LEVELS for each in panel.subjects.values())


def _by_size(panel: Panel) -> bool:
    """Whether a factor's levels are many, and in no order but the alphabet's."""
    levels = next(iter(panel.subjects.values())).axis.levels
    names = [level for level in levels if isinstance(level, str)]
    unordered = len(names) == len(levels) and names[:-1] == sorted(names[:-1])
    return len(panel.subjects) == 1 and len(levels) > (_NARROW_LEVELS if unordered else _MOST_NAMES)
