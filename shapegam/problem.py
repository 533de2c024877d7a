"""A model as arrays: what the formula layer hands down, and all that the layers below see."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapegam.curve import Array
from shapegam.errors import InputError
from shapegam.families import Family

TIE_TOLERANCE = 1e-9  # of the interquartile range
MOST_WRITTEN_OUT = 50_000_000  # rows


@dataclass(frozen=True, eq=False)
class Axis:
    """The argument of a curve, and the number that multiplies the curve in each row.

    `x` is (n,), or (n, d) for a joint term. Rows whose multiplier is 0 play no part. An axis of
    `steps` tells apart all values that differ by more than rounding: a step has no slope.
    """

    x: Array
    by: Array | None = None
    centred: bool = True
    steps: bool = False

    @property
    def present(self) -> Array:
        """x in the rows that play a part."""
        return self.x if self.by is None else self.x[self.by != 0]

    def distinct(self) -> Array:
        """The sorted distinct values; each group of near ties is its smallest member."""
        ordered = np.sort(self.present)
        if not len(ordered):
            return np.zeros(1)
        if self.steps:
            return ordered[np.append(True, np.diff(ordered) > 4 * np.abs(np.spacing(ordered[1:])))]
        quarter = (len(ordered) - 1) // 4
        spread = ordered[-1 - quarter] - ordered[quarter] or ordered[-1] - ordered[0]
        return ordered[np.append(True, np.diff(ordered) > TIE_TOLERANCE * spread)]

    @cached_property
    def values(self) -> Array:
        """`distinct()`, kept for the exact fit, which needs it again and again."""
        return self.distinct()

    @cached_property
    def rank(self) -> Array:
        """Each row's place in `values`."""
        order = np.argsort(self.x)
        rank = np.empty(len(order), np.intp)
        rank[order] = np.searchsorted(self.values[1:], self.x[order], side="right")
        return rank

    @cached_property
    def snapped(self) -> Array:
        """x with near ties made exact."""
        return self.x if len(self.values) == len(self.x) else self.values[self.rank]

    @cached_property
    def _landmarks(self) -> tuple[Array, Array, Array]:
        values = self.distinct()
        ranks = len(values) // 1024 // 3 ** np.arange(1, 8)
        ranks = ranks[ranks >= 3]
        return evenly_ranked(values, 1025), values[ranks], values[-1 - ranks]

    @property
    def quantiles(self) -> Array:
        """Up to 1,025 evenly ranked distinct values, from which knots are chosen."""
        return self._landmarks[0]

    @property
    def tails(self) -> tuple[Array, Array]:
        """In a large table, a few values inside the first and the last gap of `quantiles`."""
        return self._landmarks[1:]

    @cached_property
    def points(self) -> tuple[Array, Array, Array]:
        """For a joint term: the distinct points, each row's place among them, and the spreads."""
        spread = np.where(np.ptp(self.x, axis=0) > 0, self.x.std(axis=0), 1.0)
        cells = np.rint((self.x - self.x.min(axis=0)) / (TIE_TOLERANCE * spread))
        _, first, place = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        return self.x[first], place.ravel(), spread

    def quadratic_columns(self) -> Array:
        """For a joint term: its standardised arguments, their squares and their products."""
        x = ((self.x - self.x.mean(axis=0)) / self.points[2]).T
        first, second = np.triu_indices(len(x))
        return self.times(np.vstack([x, x[first] * x[second]]))

    def times(self, rows: Array, power: int = 1) -> Array:
        """Row values multiplied by a power of the multiplier."""
        return rows if self.by is None else rows * self.by**power

    def take(self, rows: Array) -> "Axis":
        """The same axis on some rows."""
        return replace(self, x=self.x[rows], by=None if self.by is None else self.by[rows])


def evenly_ranked(values: Array, count: int) -> Array:
    """At most `count` of the sorted values, evenly spaced in rank, with both ends."""
    if len(values) <= count:
        return values
    return values[np.rint(np.linspace(0, len(values) - 1, count)).astype(np.intp)]


def written_out(repeats: Array, purpose: str) -> Array:
    """Each row's number, as many times as it stands."""
    if repeats.sum() > MOST_WRITTEN_OUT:
        raise InputError(
            f"{purpose} needs the rows written out, and freq_weights adds up to "
            f"{repeats.sum():,.0f}; the limit is {MOST_WRITTEN_OUT:,}."
        )
    return np.repeat(np.arange(len(repeats)), repeats.astype(np.intp))


@dataclass(frozen=True, eq=False)
class Variable:
    """One curve to find: the labels it may take, and the linear predictor it adds to."""

    name: str
    axis: Axis
    menu: tuple[str, ...]
    output: int = 0
    smooth: bool = True
    knots: int | tuple[float, ...] | None = None
    sp: float | None = None
    may_escape: bool = False  # to `s`, where nothing on the menu fits
    # For a factor that is kept or dropped whole: its parametric columns. x holds level codes.
    columns: tuple[int, ...] = ()
    flat_beyond: bool = False  # the knots, in other rows

    @property
    def joint(self) -> bool:
        """Whether the term has several arguments."""
        return self.axis.x.ndim == 2


@dataclass(frozen=True, eq=False)
class Problem:
    """Response (K, n), positive weights (n,), offset (K, n), parametric columns (d, n), curves.

    A row with `repeats` stands for that many identical observations, and its weight is their sum.
    `cov_type` is a rule of estimation/verdict.py.
    """

    y: Array
    weights: Array
    offset: Array
    family: Family
    columns: Array
    variables: tuple[Variable, ...] = ()
    groups: Array | None = None  # cluster codes
    smooth: bool = True
    repeats: Array | None = None
    cov_type: str | None = None

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.weights)

    @cached_property
    def nobs(self) -> int:
        """The number of observations."""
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
    def has_labels(self) -> bool:
        """Whether each response is one class, as opposed to a share of trials."""
        classes = self.family.name in ("binomial", "multinomial")
        return classes and bool((self.y * self.y == self.y).all())

    @property
    def outputs(self) -> int:
        """K, the number of linear predictors."""
        return len(self.y)

    @cached_property
    def has_intercept(self) -> bool:
        """Whether the first parametric column is all ones."""
        return len(self.columns) > 0 and bool((self.columns[0] == 1).all())

    @property
    def predictors(self) -> Array:
        """The parametric columns bar the intercept; read-only, as kernels are compiled for."""
        columns = self.columns[int(self.has_intercept) :]
        columns.flags.writeable = False
        return columns

    @cached_property
    def total_weight(self) -> float:
        """The n of deviance / (2n)."""
        return float(self.weights.sum())

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the offset alone."""
        return self.deviance(np.zeros(self.y.shape))

    def deviance(self, eta: Array) -> float:
        """The deviance of a linear predictor that does not yet hold the offset."""
        return self.family.deviance(self.y, eta + self.offset, self.weights)

    def working(self, eta: Array) -> tuple[Array, Array]:
        """Fisher weights and score at such a linear predictor."""
        return self.family.working(self.y, eta + self.offset, self.weights)

    def dispersion(self, eta: Array, used: float) -> float:
        """Pearson's estimate after `used` degrees of freedom; 1 if the family has none."""
        if not self.family.has_dispersion:
            return 1.0
        if self.family.quadratic:
            squares = self.deviance(eta)
        else:
            pearson = self.family.pearson(self.y, eta + self.offset, self.weights)
            squares = float(np.vdot(pearson, pearson))
        return max(squares / max(self.nobs - used, 1.0), 1e-300)

    def with_joint_terms_as_quadratics(self) -> "Problem":
        """The problem with a free quadratic surface, as parametric columns, for each joint term."""
        columns = [self.columns]
        for axis in dict.fromkeys(v.axis for v in self.variables if v.joint):
            surface = axis.quadratic_columns()
            if axis.centred:
                by = axis.times(np.ones(self.n))
                surface -= np.outer(surface @ (self.weights * by) / (self.weights @ by**2), by)
            columns.append(surface)
        if len(columns) == 1:
            return self
        curves = tuple(v for v in self.variables if not v.joint)
        return replace(self, columns=np.vstack(columns), variables=curves)

    def take(self, rows: Array) -> "Problem":
        """The same model on some rows."""
        axes = {variable.axis for variable in self.variables}
        taken = {axis: axis.take(rows) for axis in axes}
        return Problem(
            np.ascontiguousarray(self.y[:, rows]),
            self.weights[rows],
            np.ascontiguousarray(self.offset[:, rows]),
            self.family,
            np.ascontiguousarray(self.columns[:, rows]),
            tuple(replace(variable, axis=taken[variable.axis]) for variable in self.variables),
            None if self.groups is None else self.groups[rows],
            self.smooth,
            None if self.repeats is None else self.repeats[rows],
            self.cov_type,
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
