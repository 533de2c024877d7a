"""What a panel shows of the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.formula.frame import Frame
from shapegam.results import columns
from shapegam.results.model import Model
from shapegam.results.plots.figures import dots, thinned
from shapegam.results.subjects import Subject
from shapegam.support.arrays import Array

_MOST_BINS, _BIN_ROWS = 30, 25


def binned(x: Array, copies: Array, weights: Array, sums: Array) -> list[Array]:
    """In bins of about equal rows: the weighted mean of x, sums / weight, and the weight."""
    count = int(np.clip(copies.sum() // _BIN_ROWS, 8, _MOST_BINS))
    edges = np.unique(x)
    if len(edges) > count:
        edges = np.unique(
            np.quantile(x, np.arange(count) / count, weights=copies, method="inverted_cdf")
        )
    bins = np.searchsorted(edges, x, side="right") - 1
    total = np.bincount(bins, weights)
    return [np.bincount(bins, each) / total for each in (weights * x, sums)] + [total]


@dataclass(frozen=True, eq=False)
class Data:
    """A model's rows."""

    model: Model
    frame: Frame

    @cached_property
    def _eta(self) -> Array:
        problem = self.frame.problem
        return problem.row_links(self.model.link(self.frame.rows) - problem.offset)

    @cached_property
    def _working(self) -> tuple[Array, Array]:
        problem = self.frame.problem
        weight, score = self.model.loss.working(problem.y, self._eta, problem.weights)
        return np.einsum("kkn->kn", weight) + 1e-300, score

    def of(self, subject: Subject, fixed: dict[int, float]) -> tuple[Array, Array]:
        """The rows that have these fixed features and a place on the subject's axis, and that x."""
        rows, f = self.frame.rows, subject.feature
        if f is None:
            x = columns.values_of(rows, subject.axis.label)
        else:
            x = (
                rows.filled(f)
                if subject.axis.kind == "factor" and not subject.terms
                else rows.raw(f)
            )
        # Under a numeric multiplier other than its own, a row is not on the curve's scale.
        kept = np.all([np.isfinite(x), *(rows.filled(f) == v for f, v in fixed.items())], axis=0)
        return np.flatnonzero(kept), subject.on_cycle(x[kept])

    def residuals(
        self, axes: Any, subject: Subject, rows: Array, x: Array, colour: str, origin: float
    ) -> Array:
        """Draw partial residuals, and return the heights that the panel should hold."""
        model, k = self.model, subject.output
        live = [j for j in subject.terms if j in model.live]
        effect = model.part(self.frame.rows, subject.blocks, live)[k, rows] - origin
        weight, score = (each[k, rows] for each in self._working)
        if not model.loss.discrete:
            some = thinned(len(rows))
            heights = (effect + score / weight)[some]
            dots(axes, _jittered(subject, x[some]), heights, colour)
            return np.quantile(heights, [0.0, 1.0] if model.loss.quadratic else [0.05, 0.95])
        if subject.axis.kind == "factor" and not subject.terms:  # each level's is zero
            return np.zeros(0)
        x, heights, total = binned(
            x, self.frame.problem.copies[rows], weight, weight * effect + score
        )
        marks(axes, x, heights, total, colour)
        return heights

    def responses(self, axes: Any, subject: Subject, rows: Array, x: Array, colour: str) -> Array:
        """The same for the responses, as they would be with no offset."""
        problem, loss = self.frame.problem, self.model.loss
        y = np.vstack([problem.y, 1 - problem.y.sum(axis=0)])[
            subject.output, rows
        ]  # or a baseline's
        offset = problem.offset[0, rows]
        eta, weights = self._eta[:, rows], problem.weights[rows]
        if loss.timed:  # the baseline hazard is an exposure too
            offset = offset + eta[0] - self.model.link(self.frame.rows)[0, rows]
        if loss.quadratic:
            y = y - offset
        elif offset.any():
            exposure = (loss.responses(eta) / loss.responses(eta - offset))[subject.output]
            y, weights = y / exposure, weights * exposure
        if loss.discrete and (offset.any() or np.isin(y, (0, 1)).all()):
            x, y, total = binned(x, problem.copies[rows], weights, weights * y)
            marks(axes, x, y, total, colour)
            return y
        some = thinned(len(rows))
        dots(axes, _jittered(subject, x[some]), y[some], colour)
        return y[some]


def marks(axes: Any, x: Array, y: Array, weight: Array, colour: str) -> None:
    """A bin of little weight says little, and is drawn small."""
    size = np.clip(14 * np.sqrt(weight / weight.mean()), 2, 30)
    axes.scatter(x, y, s=size, facecolors="white", edgecolors=colour, linewidths=0.9, zorder=2.5)


def _jittered(subject: Subject, x: Array) -> Array:
    if subject.axis.kind != "factor":
        return x
    return x + np.random.default_rng(0).uniform(-0.12, 0.12, len(x))


def rug(axes: Any, x: Array, colour: str) -> None:
    """Where the rows lie."""
    x, style = x[thinned(len(x))], {"color": colour, "alpha": 0.3, "ms": 5, "mew": 0.5}
    axes.plot(x, np.full(len(x), 0.012), "|", transform=axes.get_xaxis_transform(), **style)
