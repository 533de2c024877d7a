"""The result of `path`."""

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shapegam.errors import ConvergenceWarning, InputError, warn
from shapegam.fitting.estimate import Estimate
from shapegam.fitting.tracing import PathOptions, Tracer
from shapegam.formula.frame import Frame
from shapegam.results import report
from shapegam.results.coefficients import coefficient_array
from shapegam.results.fit import Fit, fit_of
from shapegam.results.model import Model
from shapegam.results.summary import Section, Summarised, Summary
from shapegam.support.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Path(Summarised):
    """Penalised fits along a sequence of alphas. Get one from `shapegam.path`; it is immutable."""

    def __init__(
        self, frame: Frame, options: PathOptions, points: Sequence[Estimate], null_deviance: float
    ) -> None:
        self._frame, self._options, self._points = frame, options, tuple(points)
        self._null_deviance = null_deviance
        if len(short := self.alphas[[not point.converged for point in points]]):
            where = f"{len(short)} alphas, the largest being {max(short):.4g}"
            warn(f"The solver stopped short at {where}.", ConvergenceWarning)

    @property
    def alphas(self) -> Array:
        """The alphas."""
        return np.array([point.options.alpha for point in self._points])

    @property
    def deviance(self) -> Array:
        """The deviance per observation at each alpha."""
        return np.array([p.deviance for p in self._points]) / self._frame.problem.total_weight

    @property
    def patterns(self) -> pd.DataFrame:
        """The shape of each term at each alpha; a plain term is `lin` or `zero`."""
        spec, beta = self._frame.spec, self._standardised()
        shapes = np.array([point.pattern for point in self._points], dtype=object).T
        present: dict[str, Any] = {}
        blocks = list(zip(spec.blocks, spec.spans, strict=True))[spec.has_intercept :]
        for k in range(beta.shape[1]):
            for block, span in blocks:
                name = spec.with_output(block.term, k)
                present[name] = present.get(name, False) | beta[:, k, span].any(axis=1)
        columns = dict(zip((term.label for term in spec.terms), shapes, strict=True))
        for name, kept in present.items():
            columns.setdefault(name, np.where(kept, "lin", "zero").astype(object))
        return pd.DataFrame(columns, pd.Index(self.alphas, name="alpha"))

    def _standardised(self) -> Array:
        """The coefficients (alphas, K, columns) per standard deviation of their column."""
        columns = self._frame.problem.columns
        spreads = np.where(np.ptp(columns, axis=1) > 0, columns.std(axis=1), 0.0)
        return np.array([point.beta for point in self._points]) * spreads

    def _counts(self) -> Array:
        """The number of non-zero coefficients and curves at each alpha, without intercepts."""
        first = self._frame.spec.has_intercept
        return np.array([np.count_nonzero(p.beta[:, first:]) + len(p.live) for p in self._points])

    def at(self, alpha: float | None = None, *, bound: float | None = None) -> Fit:
        """The fit at any alpha, or the best whose penalty is at most `bound`."""
        given = bound if alpha is None else alpha
        valid = isinstance(given, Real) and 0 <= given < np.inf
        if given is None or not valid or (alpha is None) == (bound is None):
            got = f"got alpha={alpha!r}, bound={bound!r}"
            raise InputError(f"Give either alpha or bound=, as a number from 0 up; {got}.")
        point = next((point for point in self._points if point.options.alpha == alpha), None)
        if point is None:
            tracer = Tracer(self._frame.problem, self._options)
            point = tracer.reach(float(given)) if bound is None else tracer.within(float(given))
        return fit_of(self._frame, point)

    def coef(self, alpha: float | None = None) -> Any:
        """The coefficients at one alpha, as `Fit.coef` gives them; or a row for every alpha.

        Along the path, curves are read at every knot that any fit uses, and a multinomial has
        the class as the outer level of the columns.
        """
        if alpha is not None:
            return self.at(alpha).coef()
        names, values = coefficient_array(Model.of(self._points[0], self._frame), self._points)
        outputs, index = self._frame.spec.outputs, pd.Index(self.alphas, name="alpha")
        columns = pd.MultiIndex.from_product([outputs, names]) if outputs else names
        return pd.DataFrame(values.reshape(len(values), -1), index, columns)

    def predict(
        self,
        newdata: Any = None,
        alpha: float | None = None,
        type: str = "response",
        *,
        unseen: str = "raise",
    ) -> Any:
        """Predictions at one alpha, as `Fit.predict` gives them; or a column for every alpha."""
        if alpha is not None:
            return self.at(alpha).predict(newdata, type, unseen=unseen)
        fits = (fit_of(self._frame, point) for point in self._points)
        each = [fit.predict(newdata, type, unseen=unseen) for fit in fits]
        return pd.concat(each, axis=1, keys=self.alphas, names=["alpha"])

    def _heading(self) -> list[Section]:
        frame, options = self._frame, self._options
        lines = report.heading_lines(frame, frame.problem.loss)
        alphas = f"{len(self._points)} alphas from {self.alphas[0]:.4g} to {self.alphas[-1]:.4g}"
        penalty = f"Penalty: {options.penalty}; {alphas}; {options.solver} solver"
        return [Section(lines=(*lines, penalty)), *report.dot_section(frame.spec)]

    def summary(self) -> Summary:
        """The steps at which the set of terms changes, and the last."""
        present = self.patterns != "zero"
        marks, changes = present.to_numpy(bool), []
        for now, then in zip(marks, [marks[0] & False, *marks], strict=False):
            moves = ("+", now & ~then), ("-", then & ~now)
            text = " ".join(sign + name for sign, moved in moves for name in present.columns[moved])
            changes.append(text if len(text) < 60 else text[:56] + " ...")
        null = (self._null_deviance or 1.0) / self._frame.problem.total_weight
        columns = {"alpha": self.alphas, "non-zero": self._counts(), "deviance": self.deviance}
        table = pd.DataFrame(columns, pd.RangeIndex(1, len(changes) + 1, name="step"))
        table["explained"] = np.round(1 - self.deviance / null, 3)
        table["terms in and out"] = changes
        shown = [bool(text) or k in (0, len(changes) - 1) for k, text in enumerate(changes)]
        return Summary("Regularisation path", (*self._heading(), Section("Steps", table[shown])))

    def plot(self) -> "Figure":
        """Standardised coefficients and curves' sizes against alpha; a panel per class."""
        from shapegam.results.plots import paths  # imports matplotlib

        spec, terms = self._frame.spec, self._frame.problem.terms
        by_output = self._standardised().transpose(1, 2, 0)
        panels = [dict(zip(spec.names, lines, strict=True)) for lines in by_output]
        for step, point in enumerate(self._points):
            for j in point.live:
                line = panels[terms[j].output].setdefault(terms[j].name, 0 * self.alphas)
                line[step] = terms[j].contribution(point.effects[j]).std()
        titles = [f"{name} against {spec.classes[-1]}" for name in spec.outputs] or [""]
        return paths.plot_path(self.alphas, dict(zip(titles, panels, strict=True)))
