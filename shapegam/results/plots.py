"""A panel for each term of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.colors
import matplotlib.dates
import numpy as np
from matplotlib.figure import Figure

from shapegam.curve import Array, Curve, Planes
from shapegam.errors import InputError, check_choice, listing, suggestion
from shapegam.formula.features import Feature
from shapegam.formula.frame import Frame
from shapegam.formula.spec import Block
from shapegam.results import intervals
from shapegam.results.figures import FAINT, INK, dots, panels, text, thinned
from shapegam.results.model import Model
from shapegam.results.tables import level_contrast, with_class
from shapegam.shapes import SHAPES
from shapegam.uncertainty import Posterior, Statistics

_MOST_PANELS = 36


@dataclass(frozen=True)
class Style:
    """The options of `Fit.plot`."""

    band: str | None
    level: float
    scale: str
    slopes: bool
    residuals: bool


class _Painter:
    def __init__(
        self,
        model: Model,
        posterior: Posterior | None,
        statistics: Statistics,
        frame: Frame | None,
        style: Style,
    ) -> None:
        self.model, self.posterior, self.statistics, self.frame, self.style = (
            model,
            posterior,
            statistics,
            frame,
            style,
        )
        self.residuals = None
        if frame is not None:
            problem, self.sample = frame.problem, thinned(frame.problem.n)
            if style.residuals and style.scale == "link" and not style.slopes:
                eta = model.link(frame.rows)[:, self.sample]
                weight, score = model.family.working(
                    problem.y[:, self.sample], eta, problem.weights[self.sample]
                )
                self.residuals = score / np.maximum(np.einsum("kkn->kn", weight), 1e-300)

    def _scaled(self, values: Array, output: int) -> Array:
        if self.style.scale == "link":
            return values
        eta = np.repeat(self.statistics.average_link[:, None], len(values), axis=1)
        eta[output] += values
        return self.model.family.mean(eta)[output]

    def _band(
        self, design: Array, values: Array, slots: slice, fit: Array, output: int
    ) -> tuple[Array, Array]:
        assert self.posterior is not None
        covariance, simultaneous = (
            self.posterior.covariance[slots, slots],
            self.style.band == "simultaneous",
        )
        low, high = intervals.band(
            design, values, covariance, self.posterior.df, self.style.level, simultaneous
        )
        return self._scaled(np.minimum(low, fit), output), self._scaled(
            np.maximum(high, fit), output
        )

    def _finish(
        self,
        axes: Any,
        feature: Feature,
        title: str,
        output: int,
        x: Array | None,
        effect: Callable[[Array], Array],
        keep: Any = slice(None),
    ) -> None:
        """Rug, partial residuals and labels."""
        if x is not None:
            x = x[self.sample][keep]
            shown = (
                x + np.random.default_rng(0).uniform(-0.15, 0.15, len(x))
                if feature.kind == "factor"
                else x
            )
            if self.residuals is not None and len(x):
                partial_residuals = effect(np.nan_to_num(x)) + self.residuals[output][keep]
                low, high = axes.get_ylim()
                dots(axes, shown, partial_residuals)
                # Working residuals can be huge; they must not flatten the curve.
                tail = 0.0 if self.model.family.quadratic else 0.05
                least, most = np.quantile(partial_residuals, [tail, 1 - tail])
                pad = 0.06 * (max(high, most) - min(low, least))
                axes.set_ylim(min(low, least - pad), max(high, most + pad))
            if feature.kind != "factor":
                axes.plot(
                    shown,
                    np.full(len(x), 0.012),
                    "|",
                    color="black",
                    alpha=0.3,
                    ms=5,
                    mew=0.5,
                    transform=axes.get_xaxis_transform(),
                )
        if self.style.scale == "link":
            axes.axhline(0, color=FAINT, lw=0.6, ls=":", zorder=0)
        axes.set_title(text(title), fontsize=10)
        axes.set_xlabel(text(feature.label) + " (days)" * (feature.kind == "duration"))
        axes.set_ylabel(text(self._quantity(output)), fontsize=9)
        if feature.kind == "factor":
            tilt = (
                {"rotation": 30, "ha": "right"}
                if sum(len(str(level)) for level in feature.levels) > 28
                else {}
            )
            axes.set_xticks(range(len(feature.levels)), list(map(text, feature.levels)), **tilt)
        elif feature.kind == "date":  # matplotlib too counts days from 1970
            locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
            axes.xaxis.set(
                major_locator=locator,
                major_formatter=matplotlib.dates.ConciseDateFormatter(locator),
            )

    def _quantity(self, output: int) -> str:
        model, response = self.model, self.model.spec.response.label
        if self.style.scale == "response":
            classes = model.spec.classes
            return (
                f"P({response} = {classes[output if model.multinomial else -1]})"
                if classes
                else f"mean {response}"
            )
        link = model.family.link_name
        quantity = (
            response
            if link == "identity"
            else "log odds"
            if link == "logit"
            else f"{link} {response}"
        )
        return f"{'slope of' if self.style.slopes else 'effect on'} {quantity}"

    def curve(self, j: int, axes: Any) -> None:
        """A shape term of one variable."""
        model, slopes = self.model, self.style.slopes
        term, curve, label = model.spec.terms[j], model.curves[j], model.labels[j]
        assert isinstance(curve, Curve)
        reference = self.posterior.curves[j] if self.posterior and label != "zero" else None
        grid = np.union1d(curve.knots, np.linspace(curve.knots[0], curve.knots[-1], 120))
        fit = (
            curve.slopes[np.searchsorted(curve.knots[1:], grid, side="right")]
            if slopes
            else curve(grid)
        )
        if slopes and curve.stepped:
            raise InputError(
                f"{term.label} is a step function, which has no slope "
                "to plot. Fit it with smooth=True."
            )
        if self.posterior and reference:
            design = intervals.curve_design(reference, grid, slopes)
            ends = self._band(design, reference.values, self.posterior.slots[j], fit, term.output)
            axes.fill_between(
                grid, *ends, color=INK, alpha=0.18, lw=0, step="post" if slopes else None, zorder=2
            )
        steps = "steps-post" if slopes or curve.stepped else "default"
        axes.plot(
            grid, self._scaled(fit, term.output), color=INK, lw=1.8, drawstyle=steps, zorder=3
        )
        if label == "zero" and self.style.scale == "link" and self.residuals is None:
            axes.set_ylim(-1, 1)
        x: Array | None = None
        keep: Any = slice(None)
        if self.frame is not None:
            axis = self.frame.rows.axis(term)
            # Under a numeric multiplier, a row's residual is not on the curve's scale.
            x, keep = axis.x, slice(None) if axis.by is None else axis.by[self.sample] == 1
        title = f"{term.label}: {SHAPES[label].meaning}{' (discovered)' * (len(term.menu) > 1)}"
        if model.choice is not None and j in model.choice.undecided:
            title = f"{term.label}: undecided, so left out"
        self._finish(
            axes, model.spec.features[term.features[0]], title, term.output, x, curve, keep
        )

    def surface(self, j: int, axes: Any) -> None:
        """Contours over a joint term's first two variables, with any others at their median."""
        term, planes = self.model.spec.terms[j], self.model.curves[j]
        assert isinstance(planes, Planes)
        sides = np.meshgrid(*(np.linspace(x.min(), x.max(), 60) for x in planes.extent.T[:2]))
        grid = np.tile(planes.extent[1], (sides[0].size, 1))
        grid[:, 0], grid[:, 1] = sides[0].ravel(), sides[1].ravel()
        heights = self._scaled(planes(grid), term.output).reshape(sides[0].shape)
        levels = np.unique(np.quantile(heights, np.linspace(0, 1, 11)))
        levels = levels if len(levels) > 1 else levels + np.array([-1.0, 1.0])
        filled = axes.contourf(
            *sides, heights, levels, cmap="Blues", norm=matplotlib.colors.BoundaryNorm(levels, 220)
        )
        axes.figure.colorbar(filled, ax=axes, format="%.2g").set_label(
            text(self._quantity(term.output)), fontsize=9
        )
        if self.frame is not None:
            points = self.frame.rows.axis(term).x[self.sample, :2]
            axes.plot(*points.T, ".", color="black", ms=1.5, alpha=0.5)
        axes.set_title(
            text(f"{term.label}: jointly {SHAPES[self.model.labels[j]].meaning}"), fontsize=10
        )
        names = [text(self.model.spec.features[f].label) for f in term.features]
        axes.set(xlabel=names[0], ylabel=names[1])

    def parametric(self, block: Block, span: slice, output: int, axes: Any) -> None:
        """A straight line or a factor, centred like the curves."""
        model, contrast = self.model, level_contrast(self.model, block)
        least, mean, most = np.array(self.statistics.ranges[span]).T
        grid = (
            np.linspace(least[0], most[0], 60)
            if contrast is None
            else np.arange(len(contrast), dtype=float)
        )
        design = (grid[:, None] if contrast is None else contrast) - mean
        design = np.ones_like(design) if self.style.slopes else design
        fit = design @ model.beta[output, span]
        shown = low = high = self._scaled(fit, output)
        if self.posterior and self.posterior.adjusted:
            first = output * len(model.spec.names)
            slots = slice(first + span.start, first + span.stop)
            low, high = self._band(design, self.posterior.beta[output, span], slots, fit, output)
        if contrast is None:
            axes.fill_between(grid, low, high, color=INK, alpha=0.18, lw=0, zorder=2)
            axes.plot(grid, shown, color=INK, lw=1.8, zorder=3)
        else:
            axes.vlines(grid, low, high, color=INK, lw=1.5, zorder=3)
            axes.plot(grid, shown, "o", color=INK, ms=5, zorder=3)
            axes.set_xlim(-0.5, len(grid) - 0.5)
        x = None if self.frame is None else self.frame.rows.filled(block.features[0])
        title = (
            f"{with_class(model, block.term, output)}: "
            f"{'straight' if contrast is None else 'factor'}"
        )
        self._finish(
            axes,
            model.spec.features[block.features[0]],
            title,
            output,
            x,
            lambda at: np.interp(at, grid, fit),
        )

    def jobs(self) -> dict[str, tuple[Callable[[Any], None], bool]]:
        """For each term that has a picture: how to draw it, and whether it has any effect."""
        model = self.model
        jobs: dict[str, tuple[Callable[[Any], None], bool]] = {}
        for j, term in enumerate(model.spec.terms):
            if not term.columns and not (self.style.slopes and len(term.features) > 1):
                draw = self.surface if isinstance(model.curves[j], Planes) else self.curve
                jobs[term.label] = partial(draw, j), model.labels[j] != "zero"
        for block, span in zip(model.spec.blocks, model.spec.spans, strict=True):
            is_factor = level_contrast(model, block) is not None
            drawable = not self.style.slopes if is_factor else len(block.names) == 1
            if len(block.features) == 1 and block.names and drawable and not block.indicator:
                for k, beta in enumerate(model.beta):
                    jobs[with_class(model, block.term, k)] = (
                        partial(self.parametric, block, span, k),
                        bool(beta[span].any()),
                    )
        return jobs


def plot_terms(
    model: Model,
    posterior: Posterior | None,
    statistics: Statistics,
    frame: Frame | None,
    terms: str | Sequence[str] | None,
    style: Style,
) -> Figure:
    """Draw the chosen terms."""
    check_choice("band", style.band, ("pointwise", "simultaneous", None))
    check_choice("scale", style.scale, ("link", "response"))
    if style.slopes and style.scale != "link":
        raise InputError("slopes=True needs scale='link', the scale on which the shapes hold.")
    jobs = _Painter(model, posterior, statistics, frame, style).jobs()
    names = list(jobs) if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for name in names:
        if name not in jobs:
            raise InputError(
                f"There is no term {name!r} to plot.{suggestion(name, jobs)} "
                f"The model has {listing(jobs)}."
            )
    if terms is None and len(names) > 12:
        names = [name for name in names if jobs[name][1]] or names[:12]
    if not names:
        raise InputError("The model has no curve or main effect to plot; see plot_diagnostics().")
    shown = names if terms is not None else names[:_MOST_PANELS]
    outputs = len(model.beta)
    figure, axes = panels(
        len(shown),
        outputs * (1 + (outputs == 2 and len(shown) > 6))
        if 1 < outputs <= 5 and terms is None
        else None,
    )
    for name, each in zip(shown, axes, strict=True):
        jobs[name][0](each)
    if len(shown) < len(names):
        figure.suptitle(
            f"The first {len(shown)} of {len(names)} terms; choose others with terms=", fontsize=10
        )
    return figure
