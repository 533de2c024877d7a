"""The frozen model specification. The same code encodes the training rows and new ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.curve import Array
from shapegam.families import Family
from shapegam.formula.expressions import Expression
from shapegam.formula.features import Feature
from shapegam.formula.table import Table
from shapegam.problem import Axis, Problem, Variable
from shapegam.shapes import SHAPES


@dataclass(frozen=True, eq=False)
class Block:
    """Parametric columns: products of features, each factor through its contrast matrix.

    No features is the intercept. An `indicator` marks where its one feature is missing.
    """

    term: str
    names: tuple[str, ...]
    features: tuple[int, ...] = ()
    contrasts: tuple[Array | None, ...] = ()
    indicator: bool = False


@dataclass(frozen=True, eq=False)
class ShapeTerm:
    """One curve or surface, or a factor that is kept or dropped whole (which has `columns`)."""

    label: str
    function: str
    features: tuple[int, ...]
    menu: tuple[str, ...]
    by: int | None = None
    level: int | None = None
    centred: bool = True
    output: int = 0
    extrapolate: str = "linear"
    columns: tuple[int, ...] = ()
    smooth: bool = True
    knots: int | tuple[float, ...] | None = None
    sp: float | None = None
    may_escape: bool = False


@dataclass(frozen=True, eq=False)
class Spec:
    """Everything that the formula and the training rows fixed.

    `classes` are the response's labels: the event last for a binomial, the baseline last for a
    multinomial. `dotted` lists the features that `.` brought in. `trials` counts those of a
    cbind() response. `lacking` says what the dropped rows lack, and in how many. `unnamed` lists
    the arguments that were given as arrays, which another table cannot supply.
    """

    formula: str
    response: Feature
    classes: tuple[Any, ...]
    features: tuple[Feature, ...]
    blocks: tuple[Block, ...]
    terms: tuple[ShapeTerm, ...]
    offsets: tuple[int, ...]
    dotted: tuple[int, ...]
    weights: str | None
    groups: str | None
    smooth: bool
    freq_weights: str | None
    trials: Expression | None
    lacking: tuple[tuple[str, int], ...]
    unnamed: tuple[str, ...]

    @cached_property
    def names(self) -> list[str]:
        """The names of the parametric columns."""
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def spans(self) -> list[slice]:
        """Each block's place among the parametric columns."""
        edges = np.cumsum([0, *(len(block.names) for block in self.blocks)]).tolist()
        return list(map(slice, edges, edges[1:]))

    @property
    def has_intercept(self) -> bool:
        """Whether the first parametric column is the intercept."""
        return bool(self.blocks) and not self.blocks[0].features

    def encode_response(self, values: Array, multinomial: bool) -> Array:
        """The (K, n) response from the response feature's numbers."""
        if self.response.kind != "factor":
            return np.array(values[None])
        modelled = self.classes[:-1] if multinomial else self.classes[-1:]
        return np.array([values == self.response.levels.index(label) for label in modelled], float)


class Rows:
    """A table seen through a specification. A feature is computed when first needed."""

    def __init__(self, spec: Spec, n: int, table: Table | None, known: dict[int, Array]) -> None:
        self.spec, self.n, self._table, self._known = spec, n, table, known
        self._axes: dict[tuple[Any, ...], Axis] = {}

    def raw(self, feature: int) -> Array:
        """A feature's numbers, NaN where missing."""
        if feature not in self._known:
            assert self._table is not None
            self._known[feature] = self.spec.features[feature].encode(self._table)
        return self._known[feature]

    def filled(self, feature: int) -> Array:
        """The same, with the stand-in for missing values where there is one."""
        values, fill = self.raw(feature), self.spec.features[feature].fill
        return values if fill is None else np.where(np.isnan(values), fill, values)

    def block(self, block: Block) -> Array:
        """A block's columns, (width, n)."""
        if block.indicator:
            return (
                np.isnan(self.raw(block.features[0]))
                .reshape(self.n, -1 if self.n else 1)
                .T[:1]
                .astype(float)
            )
        product = None
        for feature, contrast in zip(block.features, block.contrasts, strict=True):
            values = self.filled(feature)
            if contrast is None:
                part = values[None] if values.ndim == 1 else values.T
            else:
                padded = np.vstack([contrast, np.full(contrast.shape[1], np.nan)])
                part = padded.T[:, np.nan_to_num(values, nan=-1).astype(np.intp)]
            # As in patsy, the first feature's columns vary fastest.
            product = (
                part
                if product is None
                else (part[:, None] * product).reshape(len(part) * len(product), self.n)
            )
        if product is not None and len(product) != len(block.names):  # a basis of no complete row
            return np.full((len(block.names), self.n), np.nan)
        return np.ones((1, self.n)) if product is None else product

    def columns(self) -> Array:
        """All parametric columns, (d, n)."""
        matrix = np.empty((len(self.spec.names), self.n))
        for block, span in zip(self.spec.blocks, self.spec.spans, strict=True):
            matrix[span] = self.block(block)
        return matrix

    def problem(
        self,
        response: Array,
        weights: Array,
        family: Family,
        clusters: Array | None,
        repeats: Array | None,
    ) -> Problem:
        """The arrays for the layers below, given the response feature's numbers."""
        spec = self.spec
        y = spec.encode_response(response, family.name == "multinomial")
        variables = tuple(
            Variable(
                t.label,
                self.axis(t),
                t.menu,
                t.output,
                t.smooth,
                t.knots,
                t.sp,
                t.may_escape,
                t.columns,
                t.extrapolate == "flat",
            )
            for t in spec.terms
        )
        groups = None if clusters is None else np.unique(clusters, return_inverse=True)[1]
        offset = np.tile(self.offset(), (len(y), 1))
        weights = weights if repeats is None else weights * repeats
        return Problem(
            y, weights, offset, family, self.columns(), variables, groups, spec.smooth, repeats
        )

    def offset(self) -> Array:
        """The sum of the offsets."""
        return sum((self.raw(feature) for feature in self.spec.offsets), np.zeros(self.n))

    def axis(self, term: ShapeTerm) -> Axis:
        """A term's argument and multiplier. The classes of a multinomial share it."""
        steps = not term.smooth and all(
            SHAPES[name].monotone_only for name in term.menu if name != "zero"
        )
        key = (term.features, term.by, term.level, term.centred, steps)
        if key not in self._axes:
            by = None if term.by is None else self.filled(term.by)
            if by is not None and term.level is not None:
                by = np.where(np.isnan(by), np.nan, by == term.level)
            for feature in term.features:
                if self.spec.features[feature].fill is not None and not term.columns:
                    by = ~np.isnan(self.raw(feature)) * (1.0 if by is None else by)
            arguments = [self.filled(feature) for feature in term.features]
            x = (
                np.column_stack(arguments)
                if len(arguments) > 1
                else np.ascontiguousarray(arguments[0]).view()
            )
            x.flags.writeable = (
                False  # new rows come read-only, and one compiled kernel then serves
            )
            self._axes[key] = Axis(x, by, term.centred, steps)
        return self._axes[key]
