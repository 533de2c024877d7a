"""The frozen model specification."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.formula.expressions import Expression
from shapegam.formula.features import Feature
from shapegam.formula.follow_up import FollowUp
from shapegam.support.arrays import Array, spans


@dataclass(frozen=True, eq=False)
class Block:
    """Parametric columns: products of features, each factor through its contrast matrix.

    No features is the intercept. An `indicator` marks where its one feature is missing. A `sparse`
    block has one non-zero a row, and sparse contrast matrices. A random effect has `cells` (m, L):
    the codes of its first m features in each of its levels.
    """

    term: str
    names: tuple[str, ...]
    features: tuple[int, ...] = ()
    contrasts: tuple[Any, ...] = ()
    indicator: bool = False
    sparse: bool = False
    code: int | None = None  # it indicates this special code instead, times any second feature
    cells: Array | None = None

    @property
    def main_contrast(self) -> Any:
        """The contrast matrix, if the block is the main effect of a factor."""
        return self.contrasts[0] if len(self.features) == 1 else None


@dataclass(frozen=True, eq=False)
class ShapeTerm:
    """A term as the formula states it. `kind` is a key of `TERMS`; see `Term` for the options."""

    kind: str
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
    shapes: tuple[str, ...] = ()
    hosts: tuple[int | None, ...] = ()
    pairable: bool = False
    period: float = 0.0
    zero_at: float | None = None

    @property
    def filled(self) -> tuple[int, ...]:
        """Arguments that are read at their mean where missing, so that the other still counts."""
        return tuple(
            f for f, host in zip(self.features, self.hosts[::-1], strict=False) if host is None
        )


@dataclass(frozen=True, eq=False)
class Spec:
    """Everything that the formula and the training rows fixed.

    `classes` are the response's labels: the event last for a binomial, the baseline last for a
    multinomial, whose linear predictors are named by `outputs`. A list of quantiles is both.
    `dotted` lists the features that `.` brought in. `trials` counts those of a cbind() response.
    `lacking` says what the dropped rows lack, and in how many. `unnamed` lists the arguments that
    were given as arrays.
    """

    formula: str
    response: Feature
    classes: tuple[Any, ...]
    outputs: tuple[Any, ...]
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
    follow_up: FollowUp | None = None  # of a Surv() response, whose event is `response`

    @cached_property
    def names(self) -> list[str]:
        """The names of the parametric columns."""
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def spans(self) -> list[slice]:
        """Each block's place among the parametric columns."""
        return spans(len(block.names) for block in self.blocks)

    @cached_property
    def random_blocks(self) -> tuple[Block, ...]:
        """The random effects, which are the last blocks."""
        return tuple(block for block in self.blocks if block.cells is not None)

    @cached_property
    def fixed_blocks(self) -> tuple[Block, ...]:
        """The others."""
        return self.blocks[: len(self.blocks) - len(self.random_blocks)]

    @cached_property
    def groupers(self) -> set[int]:
        """The features that name the levels of random effects, and serve nothing else."""
        return {
            f for block in self.random_blocks for f in block.features if self.features[f].levels
        }

    @property
    def has_intercept(self) -> bool:
        """Whether the first parametric column is the intercept."""
        return bool(self.blocks) and not self.blocks[0].features

    def shares_argument(self, term: ShapeTerm) -> bool:
        """Whether a line, or a curve with another `by`, follows a term's columns too."""
        rivals = [
            t.features
            for t in self.terms
            if t.by != term.by and (t.by is None or t.level is not None)
        ]
        rivals += [b.features for b in self.blocks if b.main_contrast is None and not b.indicator]
        own = self.features[term.features[0]].expression.columns
        return any(len(f) == 1 and self.features[f[0]].expression.columns == own for f in rivals)

    def with_output(self, name: str, k: int) -> str:
        """A name, with that of linear predictor k if they have names."""
        return f"{name}[{self.outputs[k]}]" if self.outputs else name

    def encode_response(self, values: Array) -> Array:
        """The (K, n) response from the response feature's numbers."""
        if self.response.kind != "factor":
            return np.tile(values, (len(self.outputs) or 1, 1))
        modelled = (self.follow_up.event,) if self.follow_up else self.outputs or self.classes[-1:]
        return np.array([values == self.response.levels.index(name) for name in modelled], float)
