"""A model as arrays: what the formula layer hands down, and all that the layers below see."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from shapegam.constants import POOLED_TIMES
from shapegam.design.coupling import Coupling
from shapegam.design.predictor import dense_places, linear_predictor, parametric_matrix
from shapegam.errors import InputError
from shapegam.losses import Loss
from shapegam.losses.risk_sets import Hazards, RiskSets
from shapegam.support.arrays import Array
from shapegam.terms.base import Term
from shapegam.terms.effect import Effect
from shapegam.terms.factor import Factor

if TYPE_CHECKING:
    from shapegam.design.remainder import Remainder

MAX_WRITTEN_OUT = 50_000_000  # rows
MAX_CELLS = 400_000_000
_COUPLED_CELLS = 2**24  # event times by coefficients


def check_cells(columns: int, rows: int, advice: str = "Use fewer levels or interactions") -> None:
    """Refuse dense columns that could exhaust memory."""
    if columns * rows > MAX_CELLS:
        limit = f"the limit of {MAX_CELLS:,} cells. {advice}"
        raise InputError(f"{columns:,} dense columns on {rows:,} rows exceed {limit}.")


def written_out(repeats: Array, purpose: str) -> Array:
    """Each row's number, as many times as it stands."""
    if repeats.sum() > MAX_WRITTEN_OUT:
        total = f"freq_weights adds up to {repeats.sum():,.0f}; the limit is {MAX_WRITTEN_OUT:,}"
        raise InputError(f"{purpose} needs the rows written out, and {total}.")
    return np.repeat(np.arange(len(repeats)), repeats.astype(np.intp))


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each row's code among `size` levels, of which each has a coefficient to itself.

    It crosses `order` factors, and its columns start at place `first`. `missing` is the level of
    missing values, or -1.
    """

    key: int
    first: int
    codes: Array
    size: int
    missing: int
    order: int


class Groupings(Protocol):
    """What only the formula knows of a problem's levels."""

    def take(self, rows: Array) -> "Groupings":
        """The same on some rows."""

    def listed(self, missing_only: bool) -> list[Grouping]:
        """All of them, or those with a level of missing values."""

    def name(self, grouping: Grouping, level: int) -> str:
        """A level's name."""

    def to_average(
        self,
        rows: Array,
        thin: Sequence[tuple[Grouping, Array]],
        beta: Array,
        effects: Mapping[int, Effect],
    ) -> Array:
        """How a fit's links (K, rows) change if each marked level is the average of the others."""


@dataclass(frozen=True, eq=False)
class Anchors:
    """Normal observations of some rows' links: their `centre` (K, h) and `precision` (K, K, h).

    They take the place of those rows' responses, bar the ones that are `kept`.
    """

    rows: Array
    kept: Array
    centre: Array
    precision: Array

    def score(self, link: Array) -> Array:
        """Their score (K, h) at the links (K, n)."""
        return np.einsum("klh,lh->kh", self.precision, self.centre - link[:, self.rows])


@dataclass(frozen=True, eq=False)
class Tilt:
    """What integrating the random effects out does to the rows' losses, near the links `centre`.

    Each is multiplied by its `stretch` (n,) and its score gains `push` (1, n). The deviance gains
    `rest` at the centre. `dispersion` was found with them. See smoothing/marginal.py.
    """

    centre: Array
    stretch: Array
    push: Array
    rest: float
    dispersion: float


@dataclass(frozen=True, eq=False)
class Problem:
    """Response (K, n), positive weights (n,) and offset (K, n), with what is to explain them.

    The parametric part is the dense `columns` (d, n) and the sparse `factors`. A row with `repeats`
    stands for that many identical observations, and its weight is their sum. `cov_type` is a rule
    of noise/verdict.py.
    """

    y: Array
    weights: Array
    offset: Array
    loss: Loss
    columns: Array
    factors: tuple[Factor, ...] = ()
    terms: tuple[Term, ...] = ()
    groups: Array | None = None  # cluster codes
    smooth: bool = True
    repeats: Array | None = None
    cov_type: str | None = None
    groupings: Groupings | None = None
    anchors: Anchors | None = None  # part of `deviance` and `working`
    tilt: Tilt | None = None  # likewise
    centring: Array | None = None  # the weights under which curves average 0, if not `weights`
    dispersions: Array | None = None  # each row's under cov_type="weighted", if not its weight
    risk: RiskSets | None = None  # of a timed loss; the intercept then means nothing
    rest: "Remainder | None" = None  # the whole of a table of which these rows are a sample

    @property
    def coupled(self) -> bool:
        """Whether the deviance is more than a sum over these rows, each by itself."""
        return self.risk is not None or self.rest is not None

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.weights)

    @cached_property
    def nobs(self) -> int:
        """The number of observations."""
        if self.rest is not None:
            return self.rest.totals.nobs
        return self.n if self.repeats is None else int(self.repeats.sum())

    @property
    def copies(self) -> Array:
        """The number of observations in each row."""
        return np.broadcast_to(1.0, self.n) if self.repeats is None else self.repeats

    def per_copy(self, totals: Array) -> Array:
        """One observation's share of each row's value."""
        return totals if self.repeats is None else totals / self.repeats

    @property
    def prior_weights(self) -> Array:
        """The weight of one observation in each row."""
        return self.per_copy(self.weights)

    @cached_property
    def counted(self) -> Array:
        """The weights of the responses, which are 0 where an anchor takes their place."""
        weights = self.weights if self.tilt is None else self.weights * self.tilt.stretch
        if self.anchors is None:
            return weights
        weights = weights.copy()
        weights[self.anchors.rows] *= self.anchors.kept
        return weights

    @cached_property
    def total_weight(self) -> float:
        """The n of deviance / (2n)."""
        return float(self.weights.sum())

    @cached_property
    def has_classes(self) -> bool:
        """Whether each response is one class, as opposed to a share of trials."""
        return self.loss.categorical and bool((self.y * self.y == self.y).all())

    @property
    def outputs(self) -> int:
        """K, the number of linear predictors."""
        return len(self.y)

    @cached_property
    def width(self) -> int:
        """The number of parametric columns, dense and sparse."""
        return len(self.columns) + sum(factor.width for factor in self.factors)

    @cached_property
    def places(self) -> Array:
        """The dense columns' places among those."""
        return dense_places(self.columns, self.factors)

    @cached_property
    def random(self) -> tuple[Factor, ...]:
        """The factors that are random effects."""
        return tuple(factor for factor in self.factors if factor.ridge)

    @property
    def fixed_width(self) -> int:
        """The number of parametric columns that are not theirs."""
        return self.width - sum(factor.width for factor in self.random)

    @cached_property
    def ridges(self) -> Array:
        """Their ridge on each parametric column, and 0 on the others."""
        ridges = np.zeros(self.width)
        for factor in self.random:
            ridges[factor.places] = factor.ridge
        return ridges

    def with_ridges(self, ridges: Mapping[int, float]) -> "Problem":
        """The model with other ridges for the random effects of these keys."""
        own = (replace(f, ridge=f.ridge and ridges.get(f.key, f.ridge)) for f in self.factors)
        return replace(self, factors=tuple(own))

    def with_ridges_of(self, other: "Problem", times: float = 1.0) -> "Problem":
        """The model with another's ridges, or a multiple of them."""
        ridges = {f.key: f.ridge * (times if f.ratio else 1.0) for f in other.random}
        return self.with_ridges(ridges) if ridges else self

    def random_link(self, beta: Array) -> Array:
        """What the random effects add to the linear predictor."""
        parts = (factor.times(beta[:, factor.places]) for factor in self.random)
        return sum(parts, np.zeros(self.y.shape))

    @property
    def unit_weight(self) -> float:
        """The weight that counts as one observation where the family has no dispersion."""
        if self.cov_type != "weighted":
            return 1.0
        return float(self.weights @ self.prior_weights) / self.total_weight

    @cached_property
    def has_intercept(self) -> bool:
        """Whether the first parametric column is all ones."""
        first = len(self.columns) > 0 and all(factor.first for factor in self.factors)
        return first and bool((self.columns[0] == 1).all())

    @property
    def predictors(self) -> Array:
        """The dense columns bar the intercept; read-only, as kernels are compiled for."""
        columns = self.columns[int(self.has_intercept) :]
        columns.flags.writeable = False
        return columns

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the offset alone."""
        return self.deviance(np.zeros(self.y.shape))

    def link(self, beta: Array, fitted: Iterable[tuple[Term, Effect]]) -> Array:
        """The linear predictor on these rows, without the offset."""
        return linear_predictor(beta, self.columns, self.factors, fitted)

    def hazards(self, eta: Array) -> Hazards:
        """The risk sets at such a linear predictor."""
        assert self.risk is not None
        return Hazards(self.risk, (eta + self.offset)[0], self.weights, self.copies)

    def row_links(self, eta: Array) -> Array:
        """The links at which the loss sees each row by itself: with the offset and any baseline."""
        if self.risk is None:
            return eta + self.offset
        hazards = self.hazards(eta)
        return eta + self.offset - hazards.top + np.log(hazards.exposure + 1e-200)

    def coupling(self, eta: Array) -> Coupling | None:
        """What the curvature lacks of the weights of `working`, where rows share risk sets."""
        if self.risk is None:
            return None
        most = _COUPLED_CELLS // (self.width + 32 * len(self.terms) + 1)
        if self.factors:  # whose elimination costs the square of the lesser of levels and pools
            levels = self.factors[-1].width
            most = min(
                most, max(_COUPLED_CELLS // levels**2, int((_COUPLED_CELLS / levels) ** 0.5))
            )
        # Without late entry, a risk set differs from the next only by the few rows that leave.
        nested = self.risk.entry is None and (self.terms or self.factors)
        return Coupling(self.hazards(eta), min(most, POOLED_TIMES) if nested else most)

    def deviance(self, eta: Array) -> float:
        """The deviance of such a linear predictor."""
        if self.risk is not None:
            return self.hazards(eta).deviance
        link, anchors = eta + self.offset, self.anchors
        if (rest := self.rest) is None:
            total = self.loss.deviance(self.y, link, self.counted)
        else:
            own = self.y[:, rest.own], link[:, rest.own], self.counted[rest.own]
            total = max(self.loss.deviance(*own) + rest.totals.deviance + rest.change(link), 0.0)
        if anchors is not None:
            total += float(np.vdot(anchors.score(link), anchors.centre - link[:, anchors.rows]))
        if self.tilt is not None:
            total += self.tilt.rest - 2 * float(np.vdot(self.tilt.push, link - self.tilt.centre))
        return total

    def unit_deviance(self, eta: Array) -> Array:
        """The same for each row, at weight one."""
        return self.loss.unit_deviance(self.y, self.row_links(eta))

    def working(self, eta: Array) -> tuple[Array, Array]:
        """Fisher weights (K, K, n) and score (K, n) at such a linear predictor."""
        if self.risk is not None:
            return self.hazards(eta).working()
        link = eta + self.offset
        if (rest := self.rest) is None:
            weight, score = self.loss.working(self.y, link, self.counted)
        else:
            weight, score = rest.shown.copy(), rest.score(link)
            own = self.loss.working(self.y[:, rest.own], link[:, rest.own], self.counted[rest.own])
            weight[:, :, rest.own] += own[0]
            score[:, rest.own] += own[1]
        if self.anchors is not None:
            weight = weight.copy()  # it may be the problem's own weights
            weight[:, :, self.anchors.rows] += self.anchors.precision
            score[:, self.anchors.rows] += self.anchors.score(link)
        return weight, score if self.tilt is None else score + self.tilt.push

    def reestimated(self, eta: Array) -> Loss:
        """The loss, with any parameter of its own fitted at such a linear predictor."""
        return self.loss.reestimated(self.y, eta + self.offset, self.prior_weights, self.copies)

    def dispersion(self, eta: Array, used: float) -> float:
        """Pearson's estimate after `used` degrees of freedom; 1 if the family has none."""
        if not self.loss.has_dispersion:
            return 1.0
        if self.tilt is not None:
            return self.tilt.dispersion
        return max(self.pearson(eta) / max(self.nobs - used, 1.0), 1e-300)

    def saturated(self, used: float) -> bool:
        """Whether a fit leaves nothing from which to estimate a dispersion that it needs."""
        return self.loss.has_dispersion and self.nobs - used <= 0.5

    def pearson(self, eta: Array) -> float:
        """The sum of the squared Pearson residuals."""
        if self.loss.quadratic:
            return self.deviance(eta)
        if self.rest is not None:
            return self.rest.totals.pearson + self.rest.change(eta + self.offset)
        weight, score = self.working(eta)
        return float(np.sum(score * (score / np.maximum(weight[0], 1e-300))))

    def as_earlier(self) -> "Problem":
        """The model under the earlier sums on which a large table's choices rest, if any do."""
        earlier = self.rest and self.rest.earlier
        if not earlier:
            return self
        return replace(self, rest=earlier.rest, weights=earlier.weights, repeats=earlier.repeats)

    def without_priors(self) -> "Problem":
        """The model with its rows' likelihood alone."""
        held = self.risk is not None and self.risk.prior is not None
        risk = replace(self.risk, prior=None) if self.risk and held else self.risk
        return replace(self, anchors=None, tilt=None, risk=risk)

    def with_level_only(self, level: bool) -> "Problem":
        """The model with an intercept, or not, as its whole parametric part."""
        return replace(self, columns=np.ones((int(level), self.n)), factors=(), groupings=None)

    def with_columns(self, more: Iterable[Array]) -> "Problem":
        """The model with further dense columns, in the last places."""
        more = [block for block in more if len(block)]
        return replace(self, columns=np.vstack([self.columns, *more])) if more else self

    def with_factors(self, more: Iterable[Factor]) -> "Problem":
        """The model with further factors in the last places, the widest of them last."""
        factors, first = list(self.factors), self.width
        for factor in sorted(more, key=lambda factor: factor.width):
            factors.append(replace(factor, first=first))
            first += factor.width
        return replace(self, factors=tuple(factors))

    def all_dense(self) -> "Problem":
        """The same model with its fixed factors as dense columns."""
        fixed = np.flatnonzero(self.ridges == 0)
        check_cells(len(fixed), self.n, "Centre the numbers that are nearly aliased with a factor")
        columns = parametric_matrix(self.columns, self.factors)[:, fixed].T.toarray("C")
        return replace(self, columns=columns, factors=self.random)

    def without_columns(self, places: set[int]) -> "Problem":
        """The model with zeros in the dense columns at these places."""
        kept = np.array([place not in places for place in self.places.tolist()])
        return replace(self, columns=self.columns * kept[:, None]) if places else self

    def take(self, rows: Array) -> "Problem":
        """The same model on some rows."""
        taken = {axis: axis.take(rows) for axis in {term.axis for term in self.terms}}
        return replace(
            self,
            y=self.y.take(rows, axis=1),
            weights=self.weights[rows],
            offset=self.offset.take(rows, axis=1),
            columns=self.columns.take(rows, axis=1),
            factors=tuple(factor.take(rows) for factor in self.factors),
            terms=tuple(replace(term, axis=taken[term.axis]) for term in self.terms),
            groups=None if self.groups is None else self.groups[rows],
            repeats=None if self.repeats is None else self.repeats[rows],
            groupings=None if self.groupings is None else self.groupings.take(rows),
            anchors=None,
            tilt=None,
            rest=None,
            risk=None if self.risk is None else self.risk.take(rows),
            centring=None,
            dispersions=None if self.dispersions is None else self.dispersions[rows],
        )

    def take_single(self, rows: Array) -> "Problem":
        """The same model on one observation from each of these rows."""
        return replace(self, weights=self.prior_weights, repeats=None).take(rows)

    def repeated(self, times: Array) -> "Problem":
        """The same model with each row standing for this many observations, which may be none."""
        rows = np.flatnonzero(times)
        repeats = times[rows].astype(float)
        weights = self.prior_weights[rows] * repeats
        return replace(self.take(rows), weights=weights, repeats=repeats)

    def expanded(self, purpose: str) -> "Problem":
        """The same model with a row for each observation."""
        if self.repeats is None:
            return self
        return self.take_single(written_out(self.repeats, purpose))
