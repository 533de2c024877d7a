"""Quantiles on the response scale: every level of a term in one panel, over the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from shapegam.losses.quantile import middle_of
from shapegam.results.plots import effects
from shapegam.results.plots.data import rug
from shapegam.results.plots.figures import FAINT, INK
from shapegam.results.plots.heights import whole
from shapegam.results.plots.panels import Panel, panels_of
from shapegam.results.subjects import Subject
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms.shapes import SHAPES

_MOST_BANDS, _MOST_LISTED = 5, 9  # levels; more bands would merge, and more names fill the panel


class Fan(effects.Painter):
    """Each group of a `by=` or an interaction has a panel, as two fans would hide each other."""

    def _quantity(self, output: int) -> str:
        spec = self.heights.model.spec
        if self.heights.style.scale == "link":
            return super()._quantity(output)
        return spec.response.label + (" at offset 0" if spec.offsets else "")

    def _groups(self) -> dict[str, dict[str, Panel]]:
        """The panels under each term's name."""
        model, found = self.heights.model, dict[str, dict[str, Panel]]()
        every, middle = panels_of(model, False), middle_of(model.loss.quantiles)
        for name, panel in every.items():
            bare = _without(name, model.spec.with_output("", panel.output))
            if panel.picture != "line":
                found.setdefault(bare, {})[name] = panel
            elif panel.output == middle and not any(bare in group for group in found.values()):
                found[bare] = dict(self._fans(bare, panel))
        return found

    def _fans(self, name: str, panel: Panel) -> Iterator[tuple[str, Panel]]:
        model = self.heights.model
        for group, subject in panel.subjects.items():
            own = [j - subject.output + k for j in subject.terms for k in range(len(model.beta))]
            title = _without(panel.title, model.spec.with_output("", panel.output))
            if shapes := [model.pattern[j] for j in own]:
                group = group.removesuffix(f": {model.pattern[subject.terms[0]]}")
                if len(set(shapes)) > 1:
                    title = f"{name}: {', '.join(shapes)}, from the lowest level"
                elif len(panel.subjects) > 1:
                    title = f"{name}: {SHAPES[shapes[0]].meaning}"
            title += f"; {panel.legend} = {group}" if group else ""
            live = set(shapes) != {"zero"} if shapes else panel.live
            fan = replace(panel, picture="fan", title=title, subjects={"": subject}, live=live)
            yield f"{name}[{group}]" if group else name, fan

    def _panels(self) -> tuple[dict[str, Panel], int]:
        return {name: p for group in self._groups().values() for name, p in group.items()}, 1

    def figure(self, terms: str | Sequence[str] | None) -> Figure:
        groups, names = self._groups(), [terms] if isinstance(terms, str) else terms
        return super().figure(names and [own for name in names for own in groups.get(name, [name])])

    def _values(self, shown: Subject, x: Array) -> Array:
        """(levels, 1 or 3, places), in order as predictions are."""
        heights, model, count = self.heights, self.heights.model, len(self.heights.model.beta)
        heights = heights if count <= _MOST_BANDS else replace(heights, sources=None)
        values = np.array([heights.of(replace(shown, output=k), x) for k in range(count)])
        if order := model.loss.order:
            values[:, 0] = order.applied(
                values[:, 0], lambda own: model.live_part(shown.rows(x), {*own} & {*shown.terms})
            )
        return values

    def _data(self, axes: Any, own: Subject, shown: Subject, x: Array, middle: Array) -> Array:
        """Each response, less what the other terms add to its middle level."""
        model = self.heights.model
        if self.data is None:
            return np.zeros(0)
        rows, places = self.data.of(shown, own.fixed)
        if shown.axis.kind != "factor":
            rug(axes, places, "black")
        if not (len(rows) and self.heights.style.residuals):
            return np.zeros(0)
        live = [j for j in shown.terms if j in model.live]
        part = model.part(shown.rows(x), shown.blocks, live)[shown.output]
        origin = float(np.median(part - middle))
        self.data.residuals(axes, shown, rows, places, FAINT, origin)
        return np.quantile(np.asarray(axes.collections[-1].get_offsets())[:, 1], [0.005, 0.995])

    def fan(self, panel: Panel, axes: Any) -> None:
        """The other terms are at their average."""
        heights, own = self.heights, panel.subjects[""]
        shown, levels = whole(own, heights.statistics), heights.model.loss.quantiles
        x = heights.grid(shown)
        values = self._values(shown, x)
        points = self._data(axes, own, shown, x, values[own.output, 0])
        colours = colormaps["plasma"](np.linspace(0.05, 0.8, len(levels)))
        stepped = any(heights.model.effects[j].stepped for j in shown.terms)
        width = 1.6 if len(levels) <= _MOST_LISTED else 0.6
        lines, drawn = [], [points, values[:, 0].ravel()]
        for each, colour in zip(values, colours if len(levels) > 1 else [INK], strict=True):
            if shown.axis.levels and not own.terms:
                lines.append(effects.points_with_bars(axes, x, each, colour))
            else:
                lines += effects.curve(axes, x, each, colour, stepped, lw=width)
        if (special := shown.special) and special.seen:
            for k, line in enumerate(lines):
                curve = [(replace(shown, output=k), x, line.get_color())]
                drawn += [found[0] for found in self._codes(axes, curve, values.shape[1])]
        effects.frame_heights(axes, np.hstack(list(values)), points)
        low, high = np.sort(np.concatenate([axes.get_ylim(), *drawn]))[[0, -1]]
        axes.set_ylim(low, high)
        listed = evenly_ranked(np.arange(len(levels)), _MOST_LISTED)[::-1]
        names = [f"{levels[k]:g}" for k in listed]
        axes.legend([lines[k] for k in listed], names, title="quantile", **effects.LEGEND)
        self._label(axes, panel, shown.axis, shown.axis.levels)


def _without(text: str, ending: str) -> str:
    """The text without the last mention of a level."""
    return "".join(text.rpartition(ending)[::2]) if ending else text
