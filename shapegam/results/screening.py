"""The result of `acdc`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from shapegam.errors import ConvergenceWarning, check_choice, warn
from shapegam.formula.frame import Frame
from shapegam.pipeline import Options, fit_problem
from shapegam.results import report
from shapegam.results.fit import Fit, fit_of
from shapegam.results.summary import Section, Summarised, Summary
from shapegam.selection.acdc import Screened
from shapegam.shapes import SHAPES

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Screening(Summarised):
    """The variables that AC/DC keeps. Get one from `shapegam.acdc`; it is immutable."""

    def __init__(self, frame: Frame, screened: Screened, solver: str) -> None:
        self._frame, self._screened, self._solver = frame, screened, solver
        if not screened.converged:
            warn("The solver stopped short of the optimum; try a larger alpha.", ConvergenceWarning)

    @property
    def alpha(self) -> float:
        """The weight of the sup-norm penalty."""
        return self._screened.alpha

    @property
    def table(self) -> pd.DataFrame:
        """For each variable: its sup `norm`, and the `stage` that kept it ("AC", "DC" or "")."""
        names = pd.Index([term.label for term in self._frame.spec.terms], name="variable")
        return pd.DataFrame({"norm": self._screened.norms, "stage": self._screened.stages}, names)

    @property
    def selected(self) -> list[str]:
        """The selected columns, in the order of the formula."""
        return [
            term.label
            for term, stage in zip(self._frame.spec.terms, self._screened.stages, strict=True)
            if stage
        ]

    def refit(self, shape: str | None = None) -> Fit:
        """The default additive fit of the selected variables, with no penalty on their size.

        Each is convex if AC selected it and concave if DC did, unless `shape` names one for all.
        """
        check_choice("shape", shape, [None, *list(SHAPES)[1:]])
        frame, found = self._frame, {"AC": shape or "cvx", "DC": shape or "ccv", "": "zero"}
        labels = [
            "lin" if term.columns and stage else found[stage]
            for term, stage in zip(frame.spec.terms, self._screened.stages, strict=True)
        ]
        problem = frame.problem
        given = tuple(
            replace(v, menu=(label,)) for v, label in zip(problem.variables, labels, strict=True)
        )
        # The frame keeps its open menus, so that the fit knows its terms were selected.
        return fit_of(frame, fit_problem(replace(problem, variables=given), Options()), Options())

    def summary(self) -> Summary:
        """The selected variables, largest first."""
        frame, table = self._frame, self.table
        lines = report.heading_lines(
            frame.spec, frame.problem.family, frame.problem.n, frame.incomplete, frame.unweighted
        )
        heading = Section(
            lines=(*lines, f"Penalty: sup norm at alpha {self.alpha:.4g}; {self._solver} solver")
        )
        kept = table[table["stage"] != ""].sort_values("norm", ascending=False)
        caution = (
            "No variable is missed only if the truth is convex; "
            "other interactions can hide from an additive fit."
        )
        chosen = Section(
            f"Selected {len(kept)} of {len(table)}", kept if len(kept) else None, (caution,)
        )
        return Summary("AC/DC screening", (heading, *report.dot_section(frame.spec), chosen))

    def plot(self) -> Figure:
        """Every variable's norm, and the curves of those selected."""
        from shapegam.results import path_plots  # imports matplotlib

        return path_plots.plot_screening(self.table, self._screened.curves)
