"""What the layers above ask of a term, and of the basis in which they fit it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from shapegam.errors import InputError
from shapegam.kernels import generators as gen
from shapegam.kernels import hats
from shapegam.kernels.interior import Surface
from shapegam.support.arrays import Array
from shapegam.terms.axis import Axis
from shapegam.terms.costs import Costs
from shapegam.terms.effect import Effect
from shapegam.terms.penalties import Lasso, Masses, Penalised
from shapegam.terms.priors import Likelihood
from shapegam.terms.shapes import SHAPES, Shape

# From a table, its values, the weighted residual (K, n) and a tolerance, to a better table and
# the largest violation.
Pricer = Callable[[Array, Array, Array, float], tuple[Array, float]]
# From a weighted residual (K, n) to its largest product with a centred function within [-1, 1],
# and a way to make that function.
UnitBall = Callable[[Array], tuple[float, Callable[[], Effect]]]


@dataclass(frozen=True, eq=False)
class Basis(Penalised):
    """A term with one shape, as the solvers see it: slots for its values, rows, and constraints.

    This class takes its rows from the term's `flat()` effect, and leaves every value free.
    """

    term: "Term"
    shape: Shape
    likelihood: Likelihood | None = field(default=None, kw_only=True)  # that chose its prior

    def table(self) -> Array:
        """A generator for each slot, with its sign and its cost; see kernels/generators.py."""
        slots = np.arange(len(self.term.flat().values))
        return gen.new_table(slots, gen.PLAIN, gen.EITHER, self.weight(Lasso))

    def on(self, term: "Term") -> "Basis":
        """The same slots for that term on other rows."""
        return replace(self, term=term)

    def resumed(self, earlier: Array | None) -> Array:
        """`table`, starting from the one with which an earlier fit ended."""
        table = self.table()
        if earlier is not None and len(earlier) == len(table):
            table[:, gen.COEF] = earlier[:, gen.COEF]
        return table

    def multipliers(self) -> list[Array | None]:
        """Each strand's multiplier in each row, or None for 1; see kernels/hats.py."""
        axis = self.term.axis
        return list(axis.times(self.term.flat().entries(axis.x)[1]))

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        """Write each row's position on each strand into `positions`."""
        axis, flat = self.term.axis, self.term.flat()
        positions[:], design = flat.entries(axis.x)[0], flat.design(axis.x)
        squares = (design.T * axis.times(weights, 2) @ design).toarray()
        return Masses.of(squares, np.zeros(len(table)))

    def effect(self, table: Array, values: Array, surface: Any = None) -> Effect:
        """The function of a solved table, whose slots have these values."""
        return replace(self.term.flat(), values=values)

    def pricer(self, weights: Array, fisher: Array | None, floor: float) -> Pricer | None:
        """What finds generators that the table lacks, if there are too many to list."""
        return None

    def surface(self) -> Surface | None:
        """Constraints between its values that the signs of generators cannot state."""
        return None

    @property
    def shapes(self) -> list[Shape]:
        """Its shape along each argument."""
        return [self.shape] * len(self.term.axis.margins)

    @property
    def projected(self) -> bool:
        """Whether no program fits it, and `of_centre` gives its effect."""
        return False

    def of_centre(self, projection: Any, values: Array, smoother: Array) -> Effect:
        """The effect of its smooth basis's values, after their `Projection` has changed them.

        `smoother` is how the smooth fit's increments follow those of the truth.
        """
        raise NotImplementedError

    @property
    def isotonic(self) -> bool:
        """Whether it is any monotone function of x, which pooling adjacent violators fits."""
        return False

    @property
    def learns(self) -> bool:
        """Whether it has yet to be given a prior, by `with_pilot` and then `with_learnt`."""
        return False

    def free_table(self) -> Array:
        """Generators without constraints, in which its prior is stated."""
        return self.table()

    def with_pilot(self, precision: Array, signal: float) -> "Basis":
        """The basis with a first prior, for data of about this signal."""
        raise NotImplementedError

    def with_learnt(
        self, precision: Array, moment: Array, excess: Array | None, dispersion: float
    ) -> "Basis":
        """The basis with the prior that suits the log likelihood moment'c - c'(precision)c / 2."""
        raise NotImplementedError

    def zeroed(self) -> "Basis":
        """The same functions, each moved to be zero where its term asks, if that is not so yet."""
        return self

    def unit_ball(self, weights: Array) -> UnitBall:
        """For the sup-norm penalty."""
        raise NotImplementedError

    def exempt_part(self) -> "Basis | None":
        """The part that its `Lasso` leaves free."""
        return None

    def entry_weight(self, weights: Array, score: Array) -> float:
        """The `Lasso` weight from which it stays zero, at this score (K, n)."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Hats(Basis):
    """A basis of one strand, whose slots' functions add up to one, so that it can be centred."""

    overall: bool = field(default=False, kw_only=True)  # centred over all rows, whatever its `by`

    def locate(self, table: Array, position: Array) -> None:
        """Write each row's position among the slots."""
        raise NotImplementedError

    def multipliers(self) -> list[Array | None]:
        return [self.term.axis.by]

    def place(self, table: Array, weights: Array, positions: Array) -> Masses:
        self.locate(table, positions[0])
        bands = hats.own_products(positions[0], self.term.axis.times(weights, 2), len(table))
        mass = (
            self._overall_mass(table, weights, positions[0])
            if self.overall
            else hats.slot_sums(bands)
        )
        return Masses(bands, mass * (self.term.axis.centred / (mass.sum() or 1.0)))

    def _overall_mass(self, table: Array, weights: Array, position: Array) -> Array:
        """All the rows' weights among the slots; rows beyond the ends lie on the chord."""
        mass, x = hats.slot_sums(hats.own_products(position, weights, len(table))), self.term.axis.x
        low, high = table[[0, -1], gen.KNOT]
        beyond = weights @ (x - np.clip(x, low, high)) / (high - low or 1.0)
        np.add.at(mass, [0, -1], [-beyond, beyond])
        return mass


class Tuning(Protocol):
    """What a term may ask of the smooth fit, which is made only if one does."""

    def basis_of(self, term: "Term") -> Basis:
        """The term's basis there, with its prior."""

    def ridged(self, basis: Basis) -> Basis:
        """The basis with its term's `GradientRidge`."""

    def has_posterior(self, term: "Term") -> bool:
        """Whether the term has a basis there, and rows are left to measure the noise."""


@dataclass(frozen=True, eq=False)
class Term:
    """A function to find: its rows, the shapes it may take, and the linear predictor it adds to.

    A subclass needs `flat`. It then has a smooth fit with intervals and tests, and stands beside
    `auto` terms as plain columns.
    """

    name: str
    axis: Axis
    menu: tuple[str, ...]
    output: int = 0
    smooth: bool = True
    knots: int | tuple[float, ...] | None = None
    sp: float | None = None
    may_escape: bool = False  # to `s`, where nothing on the menu fits
    columns: tuple[int, ...] = ()  # parametric ones that are kept or dropped with it
    flat_beyond: bool = False  # its knots, in other rows
    shapes: tuple[str, ...] = ()  # along each argument, if they can differ
    hosts: tuple[int | None, ...] = ()  # the terms that hold those arguments' main effects
    pairable: bool = False  # the data may add its interactions with others
    searches: int = 1  # the fits that choose its shape, and share one chance of a false entry

    ordered: ClassVar[bool] = True  # its argument is one number, along which it has a trend
    counts_repeats: ClassVar[bool] = True  # else repeated rows are written out for it

    def flat(self) -> Effect:
        """Its effect when every value is zero."""
        raise NotImplementedError

    @property
    def constant(self) -> bool:
        """Whether its argument takes one value only."""
        return len(self.axis.quantiles) < 2

    def argument(self, effect: Effect) -> Array:
        """Where a fit of it is read in each row."""
        return np.clip(self.axis.x, *effect.knots[[0, -1]]) if self.flat_beyond else self.axis.x

    def contribution(self, effect: Effect) -> Array:
        """What a fit of it adds to its linear predictor in each row."""
        return self.axis.times(effect(self.argument(effect)))

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> Basis | None:
        """Its basis in a smooth fit of so many curves, or None if `stand_in` takes its place."""
        return Basis(self, SHAPES[shape])

    def beside(self, own: Basis, bases: Mapping[int, Any], weights: Array) -> Basis:
        """Its smooth basis, given those of the other terms by their numbers."""
        return own

    def test_basis(self, bases: Mapping[int, Any], weights: Array, nobs: int) -> Basis | None:
        """A few free values, with `directions`, that stand for it in a test; None for bins of x."""
        return None

    def final_basis(self, shape: str, tuning: Tuning) -> Basis | None:
        """Its basis in the fit that users get, or None if its `columns` are all that it needs."""
        return tuning.basis_of(self)

    def stand_in(self, weights: Array) -> Array:
        """Plain columns (m, n) that take its place where it has no basis."""
        return self.axis.times(self.flat().design(self.axis.x).toarray().T)

    def candidate(self, coarse: bool = False) -> "Candidate | None":
        """The term as selection compares it, or None if `stand_in` takes its place."""
        return None

    def path_bases(
        self, weights: Array, nobs: int, lasso: Lasso | None, scale: bool
    ) -> list[Basis]:
        """The parts that a path penalises: for a lasso, at that weight per sd of x if `scale`."""
        raise InputError(f"A path cannot penalise {self.name}. Use fit(), or additive curves.")

    def probes(self, bend: int, degree: int = 2) -> Array:
        """Up to `degree` directions (m, n) that stand for it: x, and |x - median|^bend."""
        quantiles = self.axis.quantiles
        x = self.axis.x - quantiles[len(quantiles) // 2]
        return self.axis.times(np.array([x, np.abs(x) ** bend])[: min(degree, len(quantiles) - 1)])

    def cells(self) -> Array | None:
        """Each row's number among a few groups whose means test it, if bins of x will not do."""
        return None

    def end_shares(self, weight: Array) -> Array | float:
        """For each row, 1 / the least weight that the term can move together with it."""
        return 0.0


class Candidate(Term):
    """A term whose shape selection can choose."""

    def candidate(self, coarse: bool = False) -> "Candidate":
        return self

    def coarse_knots(self, nobs: int) -> Array:
        """The few knots on which patterns are compared."""
        raise NotImplementedError

    def coarse_basis(self, shape: str, knots: Array) -> Basis:
        """Its basis on those knots, whose slots are the same for every shape."""
        raise NotImplementedError

    def compared_basis(self, shape: str, knots: Array) -> Basis:
        """Its basis in the objective of a pattern."""
        return self.coarse_basis(shape, knots)

    def lasso_basis(self, weights: Array, lasso: Lasso, scale: bool = True) -> Basis:
        """One basis for every shape on its menu, under the total-variation penalty."""
        raise NotImplementedError

    def screened_basis(self, shape: str) -> Basis:
        """Its basis in AC/DC."""
        raise NotImplementedError

    def holds(self, outer: str, inner: str) -> bool:
        """Whether every compared fit with the inner shape is open to the outer one."""
        return SHAPES[outer].contains(SHAPES[inner])

    def costs(self, knots: int, open_terms: int, nobs: int) -> Costs:
        """What each shape costs; see costs.py."""
        raise NotImplementedError
