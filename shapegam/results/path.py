"""The result of `path`."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import optimize

from shapegam.curve import Array
from shapegam.errors import ConvergenceWarning, InputError, warn
from shapegam.formula.frame import Frame
from shapegam.paths import PathOptions, PathSolver, Point
from shapegam.pipeline import Options, Outcome
from shapegam.program import contribution
from shapegam.results import report
from shapegam.results.fit import Fit, fit_of
from shapegam.results.summary import Section, Summarised, Summary
from shapegam.results.tables import coefficient_array
from shapegam.solvers.runtime import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Path(Summarised):
    """Penalised fits along a sequence of alphas. Get one from `shapegam.path`; it is immutable."""

    def __init__(
        self, frame: Frame, options: PathOptions, points: Sequence[Point], null_deviance: float
    ) -> None:
        self._frame, self._options, self._points, self._null_deviance = (
            frame,
            options,
            tuple(points),
            null_deviance,
        )
        if short := [point.alpha for point in points if not point.converged]:
            warn(
                f"The solver stopped short at {len(short)} alphas, "
                f"the largest being {max(short):.4g}.",
                ConvergenceWarning,
            )

    @property
    def alphas(self) -> Array:
        """The alphas."""
        return np.array([point.alpha for point in self._points])

    @property
    def deviance(self) -> Array:
        """The deviance per observation at each alpha."""
        return (
            np.array([point.deviance for point in self._points]) / self._frame.problem.total_weight
        )

    @property
    def patterns(self) -> pd.DataFrame:
        """The shape of each term at each alpha; a plain term is `lin` or `zero`."""
        spec = self._frame.spec
        labels = np.array([point.labels for point in self._points], dtype=object).T
        columns = dict(zip((term.label for term in spec.terms), labels, strict=True))
        for name, sizes in self._sizes(by_column=False).items():
            columns.setdefault(name, np.where(sizes != 0, "lin", "zero").astype(object))
        return pd.DataFrame(columns, pd.Index(self.alphas, name="alpha"))

    def _sizes(self, by_column: bool, output: int | None = None) -> dict[str, Array]:
        """Along the path: standardised coefficients by column, or their size by term."""
        spec, problem = self._frame.spec, self._frame.problem
        beta = np.array([point.beta for point in self._points])
        beta = beta * np.where(
            np.ptp(problem.columns, axis=1) > 0, problem.columns.std(axis=1), 0.0
        )
        sizes: dict[str, Array] = {}
        for k in range(problem.outputs) if output is None else [output]:
            suffix = (
                f"[{spec.classes[k]}]"
                if problem.family.name == "multinomial" and output is None
                else ""
            )
            for block, span in list(zip(spec.blocks, spec.spans, strict=True))[
                spec.has_intercept :
            ]:
                if by_column:
                    sizes |= dict(zip(block.names, beta[:, k, span].T, strict=True))
                else:
                    sizes[block.term + suffix] = sizes.get(block.term + suffix, 0.0) + np.abs(
                        beta[:, k, span]
                    ).sum(axis=1)
        return sizes

    def _counts(self) -> Array:
        """The number of non-zero coefficients and curves at each alpha, without intercepts."""
        spec = self._frame.spec
        curves = [j for j, term in enumerate(spec.terms) if not term.columns]
        return np.array(
            [
                np.count_nonzero(p.beta[:, spec.has_intercept :])
                + sum(p.labels[j] != "zero" for j in curves)
                for p in self._points
            ]
        )

    def at(self, alpha: float | None = None, *, bound: float | None = None) -> Fit:
        """The fit at any alpha, or the best whose penalty is at most `bound`."""
        given = bound if alpha is None else alpha
        if (alpha is None) == (bound is None) or not (
            isinstance(given, Real) and 0 <= given < np.inf
        ):
            raise InputError(
                "Give either alpha or bound=, as a number from 0 up; "
                f"got alpha={alpha!r}, bound={bound!r}."
            )
        point = next((point for point in self._points if point.alpha == alpha), None)
        if point is None:
            solver = PathSolver(self._frame.problem, self._options)
            point = solver.reach(float(given)) if bound is None else _within(solver, float(bound))
        problem = self._frame.problem
        outcome = Outcome(
            point.labels,
            point.beta,
            point.curves,
            point.link(problem) + problem.offset,
            point.deviance,
            problem.family,
            aliased=np.zeros(len(problem.columns), dtype=bool),
            converged=point.converged,
            penalised=True,
            violation=point.gap,
        )
        options = Options(alpha=point.alpha, solver=self._options.solver)
        return fit_of(self._frame, outcome, options, self._options.penalty, point.cost)

    def coef(self, alpha: float | None = None) -> Any:
        """The coefficients at one alpha, as `Fit.coef` gives them; or a row for every alpha.

        Along the path, curves are read at every knot that any fit uses, and a multinomial has
        the class as the outer level of the columns.
        """
        if alpha is not None:
            return self.at(alpha).coef()
        model, outputs = self.at(self._points[0].alpha)._model, self._frame.problem.outputs
        names, values = coefficient_array(
            model, [(point.beta, point.curves) for point in self._points]
        )
        columns = (
            pd.MultiIndex.from_product([model.spec.classes[:outputs], names])
            if model.multinomial
            else names
        )
        return pd.DataFrame(
            values.reshape(len(values), -1), pd.Index(self.alphas, name="alpha"), columns
        )

    def predict(
        self, newdata: Any = None, alpha: float | None = None, type: str = "response"
    ) -> Any:
        """Predictions at one alpha, as `Fit.predict` gives them; or a column for every alpha."""
        if alpha is not None:
            return self.at(alpha).predict(newdata, type)
        each = [self.at(point.alpha).predict(newdata, type) for point in self._points]
        return pd.concat(each, axis=1, keys=self.alphas, names=["alpha"])

    def _heading(self) -> list[Section]:
        frame, options = self._frame, self._options
        lines = report.heading_lines(
            frame.spec, frame.problem.family, frame.problem.nobs, frame.incomplete, frame.unweighted
        )
        penalty = (
            f"Penalty: {options.penalty}; {len(self._points)} alphas from {self.alphas[0]:.4g} "
            f"to {self.alphas[-1]:.4g}; {options.solver} solver"
        )
        return [Section(lines=(*lines, penalty)), *report.dot_section(frame.spec)]

    def summary(self) -> Summary:
        """The steps at which the set of terms changes, and the last."""
        present = self.patterns != "zero"
        before = present.shift(fill_value=False)
        changes = [
            " ".join(
                [
                    *(f"+{name}" for name in present.columns[now & ~then]),
                    *(f"-{name}" for name in present.columns[then & ~now]),
                ]
            )
            for now, then in zip(present.to_numpy(bool), before.to_numpy(bool), strict=True)
        ]
        explained = 1 - self.deviance * self._frame.problem.total_weight / (
            self._null_deviance or 1.0
        )
        table = pd.DataFrame(
            {
                "alpha": self.alphas,
                "non-zero": self._counts(),
                "deviance": self.deviance,
                "explained": np.round(explained, 3),
                "terms in and out": [
                    text if len(text) < 60 else text[:56] + " ..." for text in changes
                ],
            },
            pd.RangeIndex(1, len(changes) + 1, name="step"),
        )
        shown = [bool(text) or k in (0, len(changes) - 1) for k, text in enumerate(changes)]
        return Summary("Regularisation path", (*self._heading(), Section("Steps", table[shown])))

    def plot(self) -> Figure:
        """Standardised coefficients and curves' sizes against alpha; a panel per class."""
        from shapegam.results import path_plots  # imports matplotlib

        spec, problem = self._frame.spec, self._frame.problem
        panels = {}
        for k in range(problem.outputs):
            lines = self._sizes(by_column=True, output=k)
            for j, variable in enumerate(problem.variables):
                if variable.output == k and not variable.columns:
                    lines[variable.name] = np.array(
                        [
                            contribution(variable, p.curves[j]).std()
                            if p.labels[j] != "zero"
                            else 0.0
                            for p in self._points
                        ]
                    )
            panels[
                f"{spec.classes[k]} against {spec.classes[-1]}"
                if problem.family.name == "multinomial"
                else ""
            ] = lines
        return path_plots.plot_path(self.alphas, panels, "effect per standard deviation")


@computing
def _within(solver: PathSolver, bound: float) -> Point:
    """The fit whose penalty equals the bound; the penalty falls as alpha rises."""
    top = solver.largest_alpha

    def excess(log_alpha: float) -> float:
        point = solver.solve(float(np.exp(log_alpha)))
        return point.cost / point.alpha - bound

    if not (top and bound):
        return solver.solve(top)
    high = np.log(top)
    for low in high - np.arange(1, 20):
        if excess(low) > 0:
            return solver.solve(
                float(np.exp(optimize.brentq(excess, low, low + 1, xtol=1e-11) + 2e-11))
            )
    return solver.solve(float(np.exp(low)))  # the bound does not bind
