"""A panel for each term of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.colors
import matplotlib.dates
import numpy as np
from matplotlib.figure import Figure

from shapegam.errors import InputError, check_choice, listing, suggestion
from shapegam.formula.features import Feature
from shapegam.formula.frame import Frame
from shapegam.formula.spec import Block
from shapegam.inference.posterior import Posterior
from shapegam.inference.uncertainty import Statistics
from shapegam.results import intervals
from shapegam.results.model import Model
from shapegam.results.plots.figures import FAINT, INK, dots, panels, text, thinned
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms.shapes import SHAPES

_MOST_PANELS, _MOST_TICKS = 36, 20


@dataclass(frozen=True)
class Style:
    """The options of `Fit.plot`."""

    band: str | None
    level: float
    scale: str
    slopes: bool
    residuals: bool

    def __post_init__(self) -> None:
        check_choice("band", self.band, ("pointwise", "simultaneous", None))
        check_choice("scale", self.scale, ("link", "response"))
        if self.slopes and self.scale != "link":
            raise InputError("slopes=True needs scale='link', the scale on which the shapes hold.")


def _mark_axis(axes: Any, feature: Feature) -> None:
    """Name the x axis, and show its levels or dates."""
    axes.set_xlabel(text(feature.label) + (" (days)" if feature.kind == "duration" else ""))
    if feature.kind == "factor":
        count = len(feature.levels)
        places = evenly_ranked(np.arange(count), count if count <= _MOST_TICKS else 8)
        names = [text(feature.levels[k]) for k in places]
        tilt = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 28 else {}
        axes.set_xticks(places, names, **tilt)
    elif feature.kind == "date":  # matplotlib too counts days from 1970
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
        formatter = matplotlib.dates.ConciseDateFormatter(locator)
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)


@dataclass(eq=False)
class Painter:
    """`line` and `contours` are the pictures that an effect can ask for."""

    model: Model
    posterior: Posterior | None
    statistics: Statistics
    frame: Frame | None
    style: Style

    def __post_init__(self) -> None:
        self.residuals, style = None, self.style
        if self.frame is not None:
            problem, self.sample = self.frame.problem, thinned(self.frame.problem.n)
            if style.residuals and style.scale == "link" and not style.slopes:
                y, eta = problem.y[:, self.sample], self.model.link(self.frame.rows)[:, self.sample]
                weight, score = self.model.loss.working(y, eta, problem.weights[self.sample])
                self.residuals = score / np.maximum(np.einsum("kkn->kn", weight), 1e-300)

    def _scaled(self, values: Array, output: int) -> Array:
        if self.style.scale == "link":
            return values
        eta = np.repeat(self.statistics.average_link[:, None], len(values), axis=1)
        eta[output] += values
        return self.model.loss.mean(eta)[output]

    def _band(self, design: Array, values: Array, slots: slice, fit: Array, k: int) -> list[Array]:
        assert self.posterior is not None
        errors = self.posterior.block(slots), self.posterior.df
        whole = self.style.band == "simultaneous"
        low, high = intervals.band(design, values, *errors, self.style.level, whole)
        return [self._scaled(end, k) for end in (np.minimum(low, fit), np.maximum(high, fit))]

    def _show_rows(
        self, axes: Any, feature: Feature, k: int, x: Array, effect: Any, keep: Any
    ) -> None:
        """The rug, and partial residuals."""
        shown = x = x[self.sample][keep]
        if feature.kind == "factor":
            shown = x + np.random.default_rng(0).uniform(-0.15, 0.15, len(x))
        else:
            style = {"color": "black", "alpha": 0.3, "ms": 5, "mew": 0.5}
            axes.plot(x, np.full(len(x), 0.012), "|", transform=axes.get_xaxis_transform(), **style)
        if self.residuals is not None and len(x):
            partial_residuals = effect(np.nan_to_num(x)) + self.residuals[k][keep]
            low, high = axes.get_ylim()
            dots(axes, shown, partial_residuals)
            # Working residuals can be huge; they must not flatten the curve.
            tail = 0.0 if self.model.loss.quadratic else 0.05
            least, most = np.quantile(partial_residuals, [tail, 1 - tail])
            pad = 0.06 * (max(high, most) - min(low, least))
            axes.set_ylim(min(low, least - pad), max(high, most + pad))

    def _finish(self, axes: Any, feature: Feature, title: str, output: int) -> None:
        if self.style.scale == "link":
            axes.axhline(0, color=FAINT, lw=0.6, ls=":", zorder=0)
        axes.set_title(text(title), fontsize=10)
        axes.set_ylabel(text(self._quantity(output)), fontsize=9)
        _mark_axis(axes, feature)

    def _quantity(self, output: int) -> str:
        spec, link = self.model.spec, self.model.loss.link_name
        response = spec.response.label
        if self.style.scale == "response":
            modelled = spec.outputs or spec.classes[-1:]
            return f"P({response} = {modelled[output]})" if modelled else f"mean {response}"
        quantity = {"identity": response, "logit": "log odds"}.get(link, f"{link} {response}")
        return f"{'slope of' if self.style.slopes else 'effect on'} {quantity}"

    def line(self, j: int, axes: Any) -> None:
        """A term of one variable."""
        model, slopes, posterior = self.model, self.style.slopes, self.posterior
        term, effect, shape = model.spec.terms[j], model.effects[j], model.pattern[j]
        k, feature = term.output, model.spec.features[term.features[0]]
        grid = np.union1d(effect.knots, np.linspace(effect.knots[0], effect.knots[-1], 120))
        fit = effect.slope_design(grid) @ effect.values if slopes else effect(grid)
        if posterior and shape != "zero" and (reference := posterior.effects[j]):
            design = reference.slope_design(grid) if slopes else reference.design(grid).toarray()
            ends = self._band(design, reference.values, posterior.slots[j], fit, k)
            step = "post" if slopes else None
            axes.fill_between(grid, *ends, color=INK, alpha=0.18, lw=0, step=step, zorder=2)
        steps = "steps-post" if slopes or effect.stepped else "default"
        axes.plot(grid, self._scaled(fit, k), color=INK, lw=1.8, drawstyle=steps, zorder=3)
        if shape == "zero" and self.style.scale == "link" and self.residuals is None:
            axes.set_ylim(-1, 1)
        if self.frame is not None:
            axis = self.frame.problem.terms[j].axis
            # Under a numeric multiplier, a row's residual is not on the curve's scale.
            keep = slice(None) if axis.by is None else axis.by[self.sample] == 1
            self._show_rows(axes, feature, k, axis.x, effect, keep)
        title = SHAPES[shape].meaning + (" (discovered)" if len(term.menu) > 1 else "")
        if model.choice is not None and j in model.choice.undecided:
            title = "undecided, so left out"
        self._finish(axes, feature, f"{term.label}: {title}", k)

    def contours(self, j: int, axes: Any) -> None:
        """A term's first two variables, with any others at their median."""
        term, effect = self.model.spec.terms[j], self.model.effects[j]
        extent = effect.extent  # type: ignore[attr-defined]
        sides = np.meshgrid(*(np.linspace(x.min(), x.max(), 60) for x in extent.T[:2]))
        grid = np.tile(extent[1], (sides[0].size, 1))
        grid[:, 0], grid[:, 1] = sides[0].ravel(), sides[1].ravel()
        heights = self._scaled(effect(grid), term.output).reshape(sides[0].shape)
        levels = np.unique(np.quantile(heights, np.linspace(0, 1, 11)))
        levels = levels if len(levels) > 1 else levels + np.array([-1.0, 1.0])
        norm = matplotlib.colors.BoundaryNorm(levels, 220)
        filled = axes.contourf(*sides, heights, levels, cmap="Blues", norm=norm)
        bar = axes.figure.colorbar(filled, ax=axes, format="%.2g")
        bar.set_label(text(self._quantity(term.output)), fontsize=9)
        if self.frame is not None:
            points = self.frame.problem.terms[j].axis.x[self.sample, :2]
            axes.plot(*points.T, ".", color="black", ms=1.5, alpha=0.5)
        meaning = SHAPES[self.model.pattern[j]].meaning
        axes.set_title(text(f"{term.label}: jointly {meaning}"), fontsize=10)
        names = [text(self.model.spec.features[f].label) for f in term.features]
        axes.set(xlabel=names[0], ylabel=names[1])

    def _parametric(self, block: Block, span: slice, k: int, axes: Any) -> None:
        """A straight line or a factor, centred like the curves."""
        model, contrast, spec = self.model, block.main_contrast, self.model.spec
        feature = spec.features[block.features[0]]
        least, mean, most = self.statistics.ranges[span].T
        levels = np.arange(len(feature.levels))
        grid = np.linspace(least[0], most[0], 60) if contrast is None else levels
        design = (grid[:, None] if contrast is None else contrast) - mean[None]
        design = np.ones_like(design) if self.style.slopes else design
        fit = design @ model.beta[k, span]
        shown = low = high = self._scaled(fit, k)
        if self.posterior and self.posterior.adjusted:
            slots = slice(k * len(spec.names) + span.start, k * len(spec.names) + span.stop)
            low, high = self._band(design, self.posterior.beta[k, span], slots, fit, k)
        if contrast is None:
            axes.fill_between(grid, low, high, color=INK, alpha=0.18, lw=0, zorder=2)
            axes.plot(grid, shown, color=INK, lw=1.8, zorder=3)
        else:
            size = min(1.0, (_MOST_TICKS / len(grid)) ** 0.35)
            axes.vlines(grid, low, high, color=INK, lw=1.5 * size**2, zorder=3)
            axes.plot(grid, shown, "o", color=INK, ms=5 * size, zorder=3)
            axes.set_xlim(-0.5, len(grid) - 0.5)
        if self.frame is not None:
            x = self.frame.rows.filled(block.features[0])
            effect = partial(np.interp, xp=grid, fp=fit)
            self._show_rows(axes, feature, k, x, effect, slice(None))
        title = f"{spec.with_output(block.term, k)}: {'straight' if contrast is None else 'factor'}"
        self._finish(axes, feature, title, k)

    def _jobs(self) -> dict[str, tuple[Callable[[Any], None], bool]]:
        """For each term that has a picture: how to draw it, and whether it has any effect."""
        model, spec = self.model, self.model.spec
        jobs: dict[str, tuple[Callable[[Any], None], bool]] = {}
        for j, (term, effect) in enumerate(zip(spec.terms, model.effects, strict=True)):
            if picture := effect.picture(self.style.slopes):
                jobs[term.label] = partial(getattr(self, picture), j), model.pattern[j] != "zero"
        for block, span in zip(spec.blocks, spec.spans, strict=True):
            is_line = block.main_contrast is None
            drawable = len(block.names) == 1 if is_line else not self.style.slopes
            if len(block.features) == 1 and block.names and drawable and not block.indicator:
                for k, beta in enumerate(model.beta):
                    draw = partial(self._parametric, block, span, k)
                    jobs[spec.with_output(block.term, k)] = draw, bool(beta[span].any())
        return jobs

    def figure(self, terms: str | Sequence[str] | None) -> Figure:
        """Draw the chosen terms."""
        jobs, outputs, columns = self._jobs(), len(self.model.beta), None
        names = list(jobs) if terms is None else [terms] if isinstance(terms, str) else list(terms)
        for name in names:
            if name not in jobs:
                hint = f"{suggestion(name, jobs)} The model has {listing(jobs)}."
                raise InputError(f"There is no term {name!r} to plot.{hint}")
        if terms is None and len(names) > 12:
            names = [name for name in names if jobs[name][1]] or names[:12]
        if not names:
            raise InputError(
                "The model has no curve or main effect to plot; see plot_diagnostics()."
            )
        shown = names if terms is not None else names[:_MOST_PANELS]
        if 1 < outputs <= 5 and terms is None:
            columns = 4 if outputs == 2 and len(shown) > 6 else outputs
        figure, axes = panels(len(shown), columns)
        for name, each in zip(shown, axes, strict=True):
            jobs[name][0](each)
        if len(shown) < len(names):
            title = f"The first {len(shown)} of {len(names)} terms; choose others with terms="
            figure.suptitle(title, fontsize=10)
        return figure
