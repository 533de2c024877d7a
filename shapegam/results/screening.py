"""The result of `acdc`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from shapegam.errors import ConvergenceWarning, check_choice, warn
from shapegam.fitting.estimate import Options
from shapegam.fitting.pipeline import fit_problem
from shapegam.formula.frame import Frame
from shapegam.results import report
from shapegam.results.fit import Fit, fit_of
from shapegam.results.summary import Section, Summarised, Summary
from shapegam.selection.acdc import Screened
from shapegam.terms.shapes import SHAPES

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
        return list(self.table.index[self.table["stage"] != ""])

    def refit(self, shape: str | None = None) -> Fit:
        """The default additive fit of the selected variables, with no penalty on their size.

        Each is convex if AC selected it and concave if DC did, unless `shape` names one for all.
        """
        check_choice("shape", shape, [None, *list(SHAPES)[1:]])
        frame, found = self._frame, {"AC": shape or "cvx", "DC": shape or "ccv", "": "zero"}
        given = []
        for term, stage in zip(frame.problem.terms, self._screened.stages, strict=True):
            unordered = stage and not term.ordered
            given.append(replace(term, menu=term.menu[-1:] if unordered else (found[stage],)))
        # The frame keeps its open menus, so that the fit knows its terms were selected.
        return fit_of(frame, fit_problem(replace(frame.problem, terms=tuple(given)), Options()))

    def summary(self) -> Summary:
        """The selected variables, largest first."""
        frame, table = self._frame, self.table
        penalty = f"Penalty: sup norm at alpha {self.alpha:.4g}; {self._solver} solver"
        heading = Section(lines=(*report.heading_lines(frame, frame.problem.loss), penalty))
        kept = table[table["stage"] != ""].sort_values("norm", ascending=False)
        caution = (
            "No variable is missed only if the truth is convex; "
            "other interactions can hide from an additive fit."
        )
        title = f"Selected {len(kept)} of {len(table)}"
        chosen = Section(title, kept if len(kept) else None, (caution,))
        return Summary("AC/DC screening", (heading, *report.dot_section(frame.spec), chosen))

    def plot(self) -> "Figure":
        """Every variable's norm, and the curves of those selected."""
        from shapegam.results.plots import paths  # imports matplotlib

        return paths.plot_screening(self.table, self._screened.effects)
