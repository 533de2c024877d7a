"""A fitted model without its rows: all that is saved, and all that prediction needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from shapegam.design.predictor import linear_predictor
from shapegam.errors import InputError, check_choice
from shapegam.fitting.estimate import Estimate
from shapegam.formula.features import UNSEEN_RULES
from shapegam.formula.frame import Frame
from shapegam.formula.rows import Rows
from shapegam.formula.spec import ShapeTerm, Spec
from shapegam.formula.table import Table
from shapegam.results.baseline import Baseline
from shapegam.support.arrays import Array
from shapegam.terms.base import Term


@dataclass(eq=False, kw_only=True)
class Model(Estimate):
    """An estimate with its formula, the counts of its rows, and its notes."""

    spec: Spec
    nobs: int
    incomplete: int
    unweighted: int
    notes: tuple[str, ...] = ()
    extents: dict[str, tuple[float, ...]] = field(default_factory=dict)  # see columns.py
    baseline: Baseline | None = None

    @classmethod
    def of(cls, estimate: Estimate, frame: Frame) -> "Model":
        """The model of an estimate on a frame's rows."""
        own = {each.name: getattr(estimate, each.name) for each in fields(Estimate)}
        dropped: Any = {"incomplete": frame.incomplete, "unweighted": frame.unweighted}
        if frame.problem.loss.timed:
            own["baseline"] = Baseline.of(frame.problem, np.asarray(estimate.eta))
        return cls(**own | dropped, spec=frame.spec, nobs=frame.problem.nobs)

    def rows(self, data: Any, unseen: str = "raise") -> tuple[Rows, Any]:
        """New rows under this model's specification, and their index."""
        check_choice("unseen", unseen, UNSEEN_RULES)
        table = Table(data, "newdata")
        return Rows(self.spec, table.n, table, {}, unseen), table.index

    @property
    def named_pattern(self) -> list[str]:
        """Each term's shape as users see it."""
        return [e.named(shape) for e, shape in zip(self.effects, self.pattern, strict=True)]

    @cached_property
    def live_blocks(self) -> list[int]:
        """The parametric blocks with a coefficient; the columns of the others need not exist."""
        used = np.count_nonzero(self.beta, axis=0)
        return [b for b, span in enumerate(self.spec.spans) if used[span].any()]

    def term(self, j: int, rows: Rows) -> Term:
        """Term j on these rows, which must lie in its range if it has extrapolate="raise"."""
        written, term = self.spec.terms[j], rows.term(self.spec.terms[j])
        if written.extrapolate == "raise":
            (low, high), x = self.effects[j].knots[[0, -1]], term.axis.x
            beyond = np.abs(x - np.clip(x, low, high)) > 1e-9 * (high - low)
            outside = term.axis.times(beyond, 2) > 0
            if outside.any():
                value, low, high = self.shown(written, np.array([x[outside][0], low, high]))
                raise InputError(
                    f"{term.name} is {value}, outside its training range from {low} to {high}, and "
                    "the term has extrapolate='raise'. Use 'linear' or 'flat' to predict there."
                )
        return term

    def contribution(self, j: int, rows: Rows) -> Array:
        """What term j adds to its linear predictor (n,)."""
        term, effect = self.spec.terms[j], self.effects[j]
        return rows.averaged(term, lambda each: self.term(j, each).contribution(effect))

    def shown(self, term: ShapeTerm, x: Array) -> Array:
        """Places on a term's axis as the user knows them: numbers, dates or levels."""
        return self.spec.features[term.features[0]].shown(x)

    def part(self, rows: Rows, blocks: Sequence[int], terms: Sequence[int]) -> Array:
        """What some parametric blocks and some terms add to the linear predictors (K, n)."""
        beta = np.hstack([self.beta[:, :0], *(self.beta[:, self.spec.spans[b]] for b in blocks)])
        columns, factors = rows.parametric([self.spec.blocks[b] for b in blocks])
        eta = linear_predictor(beta, columns, factors, ())
        for j in terms:
            eta[self.spec.terms[j].output] += self.contribution(j, rows)
        return eta

    def live_part(self, rows: Rows, terms: Iterable[int]) -> Array:
        """The same for some terms alone, of which any may be absent."""
        return self.part(rows, (), sorted({*terms} & {*self.live}))

    def link(self, rows: Rows) -> Array:
        """The linear predictors (K, n); NaN where a predictor is missing."""
        eta = self.part(rows, self.live_blocks, self.live)
        if order := self.loss.order:
            eta = order.applied(eta, partial(self.live_part, rows))
        return eta + rows.offset() if self.spec.offsets else eta
