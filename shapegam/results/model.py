"""A fitted model without its rows: all that is saved, and all that prediction needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.curve import Array, Curve, Planes
from shapegam.errors import InputError
from shapegam.families import Family
from shapegam.formula.spec import Block, Rows, ShapeTerm, Spec
from shapegam.formula.table import Table
from shapegam.pipeline import Options
from shapegam.problem import Axis
from shapegam.selection.choose import Choice


@dataclass(frozen=True, eq=False)
class Model:
    """`penalty` names a path's penalty, which `objective` then includes."""

    spec: Spec
    family: Family
    options: Options
    labels: tuple[str, ...]
    beta: Array
    curves: tuple[Curve | Planes, ...]
    aliased: Array
    deviance: float
    objective: float
    nobs: int
    incomplete: int
    unweighted: int
    converged: bool
    violation: float
    choice: Choice | None
    notes: tuple[str, ...]
    penalty: str | None = None

    @property
    def multinomial(self) -> bool:
        """Whether results have a column per class."""
        return self.family.name == "multinomial"

    def rows(self, data: Any) -> tuple[Rows, Any]:
        """New rows under this model's specification, and their index."""
        table = Table(data, "newdata")
        return Rows(self.spec, table.n, table, {}), table.index

    @cached_property
    def live_blocks(self) -> list[tuple[Block, slice]]:
        """The parametric blocks with a coefficient; the columns of the others need not exist."""
        used = np.count_nonzero(self.beta, axis=0)
        return [
            (b, span)
            for b, span in zip(self.spec.blocks, self.spec.spans, strict=True)
            if used[span].any()
        ]

    @cached_property
    def live_terms(self) -> list[int]:
        """The curves that are not zero."""
        return [
            j
            for j, term in enumerate(self.spec.terms)
            if self.labels[j] != "zero" and not term.columns
        ]

    def axis(self, j: int, rows: Rows) -> Axis:
        """Where curve j is read for these rows, under its rule for going beyond the knots."""
        term, axis, knots = self.spec.terms[j], rows.axis(self.spec.terms[j]), self.curves[j].knots
        if term.extrapolate == "linear":
            return axis
        inside = np.clip(axis.x, knots[0], knots[-1])
        beyond = np.flatnonzero(
            axis.times(np.abs(axis.x - inside) > 1e-9 * (knots[-1] - knots[0]), 2) > 0
        )
        if term.extrapolate == "raise" and len(beyond):
            value, low, high = self.shown(term, np.array([axis.x[beyond[0]], knots[0], knots[-1]]))
            raise InputError(
                f"{term.label} is {value}, outside its training range "
                f"from {low} to {high}, and the "
                "term has extrapolate='raise'. Use 'linear' or 'flat' to predict there."
            )
        return replace(axis, x=inside)

    def shown(self, term: ShapeTerm, x: Array) -> Array:
        """Places on a term's axis as the user knows them: numbers, dates or levels."""
        return self.spec.features[term.features[0]].shown(x)

    def effect(self, j: int, rows: Rows, curve: Curve | Planes | None = None) -> Array:
        """What term j, or another curve in its place, adds in each row; NaN where x is missing."""
        axis, curve = self.axis(j, rows), curve or self.curves[j]
        values = curve(axis.x)
        if isinstance(curve, Curve) and (curve.stepped or len(curve.knots) == 1):
            values = np.where(np.isnan(axis.x), np.nan, values)
        return axis.times(values)

    def link(self, rows: Rows) -> Array:
        """The linear predictors (K, n)."""
        eta = np.tile(rows.offset(), (len(self.beta), 1))
        for block, span in self.live_blocks:
            # Column by column, so that a row's rounding does not depend on its batch.
            for coef, column in zip(self.beta.T[span], rows.block(block), strict=True):
                eta += coef[:, None] * column
        for j in self.live_terms:
            eta[self.spec.terms[j].output] += self.effect(j, rows)
        return eta

    def probabilities(self, eta: Array) -> Array:
        """Each class's probability, in the order of `spec.classes`."""
        mean = self.family.mean(eta)
        if self.multinomial:
            return np.vstack(
                [
                    mean,
                    np.exp(-np.logaddexp.reduce(np.nan_to_num(eta), axis=0, initial=0.0))
                    + 0 * mean[0],
                ]
            )
        return np.vstack([1 - mean, mean])
