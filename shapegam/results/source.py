"""Where every interval comes from.

A quantity that no curve can bend has a normal or t posterior, and the delta method's interval.
Any other gets the quantiles of draws that have the model's shapes. Either is widened, if need be,
to hold the fit itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse, special

from shapegam.constants import DRAWS
from shapegam.design.predictor import parametric_matrix
from shapegam.errors import InputError
from shapegam.formula.rows import Rows
from shapegam.inference.draws import Draws, draw
from shapegam.inference.many_levels import draw_beside_levels
from shapegam.inference.posterior import Posterior
from shapegam.inference.quantiles import draw_quantiles
from shapegam.kernels.tails import order_statistics
from shapegam.results.linear import Function, Linear, over_draws
from shapegam.results.model import Model
from shapegam.support.arrays import Array, Sparse
from shapegam.support.runtime import across_cores, computing
from shapegam.terms.effect import Effect
from shapegam.terms.shapes import SHAPES, Shape

_CELLS = 2**19  # of rows times draws, at once
_MOST_DRAWS = 40_000
_LEVEL = 1e-5  # of the draws' spread; a difference below it is a solver's tolerance
_EXACT_ROWS = 5_000  # of an average, beyond which only its straight part takes in all the rows


def critical_value(level: float, df: Any) -> Any:
    """The two-sided quantile of Student's t, or of the normal for infinite df."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return special.stdtrit(df, (1 + level) / 2)


class Sources:
    """A fit's posterior, and the draws that have been made from it."""

    def __init__(self, model: Model, posterior: Posterior) -> None:
        self.model, self.posterior = model, posterior
        self._draws: dict[int, Draws] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self.model, self.posterior)  # the draws are large, and can be made again

    @cached_property
    def shapes(self) -> list[Shape]:
        """A search that finds a term straight or absent has only failed to find more."""
        pairs = zip(self.model.spec.terms, self.model.pattern, strict=True)
        return [SHAPES["s" if len(t.menu) > 1 and s in ("zero", "lin") else s] for t, s in pairs]

    @cached_property
    def _bending(self) -> set[int]:
        pairs = enumerate(zip(self.posterior.effects, self.shapes, strict=True))
        return {j for j, (effect, shape) in pairs if effect and effect.bends(shape)}

    def draw(self, count: int, seed: int) -> Draws:
        """So many new draws."""
        drawer = draw_beside_levels if self.model.spec.random_blocks else draw
        drawer = draw_quantiles if self.model.loss.order else drawer
        return drawer(self.posterior, self.shapes, self.model.loss, count, seed)

    def check(self, terms: Iterable[int]) -> None:
        """Refuse terms that have no posterior."""
        for j in set(terms).intersection(self.model.live):
            if self.posterior.effects[j] is None:
                why = f"the joint term {self.model.spec.terms[j].label} has no posterior"
                when = "Its arguments are constant, or it was saved in an old format; fit it again."
                raise InputError(f"The model has no intervals: {why}. {when}")

    def source(
        self, level: float, terms: Iterable[int] | None = None, drawn: bool = False
    ) -> "Source":
        """For intervals at this level of what involves these terms, by default all."""
        model, posterior = self.model, self.posterior
        critical_value(level, posterior.df)
        terms = set(range(len(model.pattern)) if terms is None else terms)
        self.check(terms)
        bends = terms & self._bending and posterior.shift is not None and not posterior.unknown
        if not (bends or drawn):
            return Source(model, posterior, level, None)
        count = int(np.clip(round(20 / (1 - level), -3), DRAWS, _MOST_DRAWS))
        if count not in self._draws:
            self._draws[count] = self.draw(count, 0)
        return Source(model, posterior, level, self._draws[count])


@dataclass(frozen=True, eq=False)
class Source:
    """Intervals at one level, from `draws` or else in closed form."""

    model: Model
    posterior: Posterior
    level: float
    draws: Draws | None

    @property
    def _effects(self) -> dict[int, Effect]:
        effects = (self.draws or self.posterior).effects
        return {j: effect for j, effect in enumerate(effects) if effect}

    @cached_property
    def unit(self) -> float:
        """The least scale on which the inverse link bends: 0 if it has a pole there."""
        with np.errstate(all="ignore"):
            return float(np.isfinite(self.model.loss.mean(np.zeros((1, 1)))).all())

    def links(self, rows: Rows) -> Linear:
        """The linear predictors in these rows."""
        model, spans = self.model, self.model.spec.spans
        blocks = [b for b, span in enumerate(spans) if not model.aliased[span].all()]
        estimate = model.link(rows)
        designs = self._designs(self._columns(rows, blocks), rows, self._effects)
        return Linear(estimate, designs, rows.offset() + np.zeros(estimate.shape))

    def part(self, rows: Rows, blocks: Sequence[int], terms: Sequence[int]) -> Linear:
        """What some parametric blocks and some terms add to them."""
        estimate = self.model.part(rows, blocks, [j for j in terms if j in self.model.live])
        designs = self._designs(self._columns(rows, blocks), rows, terms)
        return Linear(estimate, designs, np.zeros(estimate.shape))

    def parametric(self, columns: Array) -> Linear:
        """What these values (m, width) of the parametric columns add to them."""
        estimate, rows = self.model.beta @ columns.T, Rows(self.model.spec, len(columns), None, {})
        return Linear(estimate, self._designs(sparse.csr_array(columns), rows, ()), 0 * estimate)

    def _columns(self, rows: Rows, blocks: Sequence[int]) -> Sparse:
        spec = self.model.spec
        columns = parametric_matrix(*rows.parametric([spec.blocks[b] for b in blocks]))
        places = np.r_[(slice(0, 0), *(spec.spans[b] for b in blocks))].astype(np.intp)
        entries = columns.data, places[columns.indices], columns.indptr
        return sparse.csr_array(entries, (rows.n, len(spec.names)))

    def _designs(self, columns: Sparse, rows: Rows, terms: Iterable[int]) -> list[Sparse]:
        outputs, chosen, designs = len(self.model.beta), set(terms), []
        for k in range(outputs):
            parts = [
                columns if k == own else sparse.csr_array(columns.shape) for own in range(outputs)
            ]
            for j, effect in self._effects.items():
                counts = j in chosen and self.model.spec.terms[j].output == k
                part = self._term_design(j, effect, rows) if counts else None
                parts.append(
                    sparse.csr_array((rows.n, len(effect.values))) if part is None else part
                )
            designs.append(sparse.hstack(parts, format="csr"))
        return designs

    def _term_design(self, j: int, reference: Effect, rows: Rows) -> Sparse:
        """A zero term may yet matter a little. Where the rows lack it, it stays at its mean."""
        model = self.model

        def design(own: Rows) -> Sparse:
            term = model.term(j, own)
            return reference.design(
                term.argument(model.effects[j]), term.axis.times(np.ones(own.n))
            )

        if model.pattern[j] != "zero":
            return rows.averaged(model.spec.terms[j], design)
        try:
            axis = rows.term(model.spec.terms[j]).axis
        except InputError:
            return None
        x = np.clip(np.nan_to_num(axis.x), *model.effects[j].knots[[0, -1]])
        return reference.design(x, np.nan_to_num(axis.times(1.0 * ~np.isnan(axis.x))))

    def _in_parts(self, work: Any, places: int, cells: int = _CELLS) -> list[Any]:
        width = self.draws.values.shape[1] if self.draws else self.posterior.root.shape[1]
        step = max(cells // max(width, 1), 1)
        parts = [slice(first, first + step) for first in range(0, max(places, 1), step)]
        return across_cores(work, parts, places * width // 100)

    def values(self, linear: Linear, function: Function | None = None) -> Array:
        """Every draw (C, m, n) of a function of some quantities."""
        assert self.draws is not None
        return over_draws(function, linear.at(self.draws.values))

    def _normal(
        self, linear: Linear, function: Function | None, unit: float
    ) -> tuple[Array, Array]:
        """Centres and standard deviations (C, m)."""
        linear, posterior = linear.tangent(function, unit) if function else linear, self.posterior

        def errors(part: slice) -> list[Array]:
            return [posterior.errors(design[part]) for design in linear.designs]

        centre = linear.at(posterior.values[:, None])[:, :, 0]
        return centre, np.hstack(self._in_parts(errors, len(linear)))

    @computing
    def quantiles(self, linear: Linear, function: Function | None) -> Array:
        """The two quantiles (2, C, m) of the draws of a function of some quantities."""
        assert self.draws is not None
        draws = self.draws.values
        rank = max(round((1 - self.level) / 2 * (draws.shape[1] + 1)), 1)

        def ends(part: slice) -> Array:
            return order_statistics(over_draws(function, linear.at(draws, part)), rank)

        parts = self._in_parts(ends, len(linear), _CELLS // len(linear.designs))
        return np.moveaxis(np.hstack(parts), 2, 0)

    @computing
    def ends(self, linear: Linear, function: Function | None = None, unit: float = 1.0) -> Array:
        """The posterior's own interval (2, C, m) for a function of some quantities."""
        if self.draws is None:
            centre, error = self._normal(linear, function, unit)
            margin = critical_value(self.level, self.posterior.df) * error
            return np.array([centre - margin, centre + margin])
        ends = self.quantiles(linear, function)
        # Draws that are flat between two places differ there by rounding alone.
        return np.where(np.abs(ends) < _LEVEL * (ends[1] - ends[0]), 0.0, ends)

    def interval(
        self, linear: Linear, function: Function | None = None, unit: float = 1.0
    ) -> Array:
        """The estimate, the lower end and the upper end (3, C, m)."""
        estimate = function(linear.estimate) if function else linear.estimate
        return holding(estimate, *self.ends(linear, function, unit))

    def simultaneous(self, linear: Linear, function: Function | None = None) -> Array:
        """The same, stretched about the median until that share of the draws lies within."""
        values, (low, high) = self.values(linear, function), self.ends(linear, function)
        middle = np.median(values, axis=2)
        least = 1e-3 * np.max(high - low) + 1e-100
        above, below = np.maximum(high - middle, least), np.maximum(middle - low, least)
        least_drawn, most_drawn = values.min(axis=2), values.max(axis=2)
        values -= middle[:, :, None]
        worst = np.maximum(values / above[:, :, None], -values / below[:, :, None]).max(axis=1)
        stretch = np.maximum(np.quantile(worst, self.level, axis=1), 1)[:, None]
        estimate = function(linear.estimate) if function else linear.estimate
        low, high = middle - stretch * below, middle + stretch * above
        return holding(estimate, np.maximum(low, least_drawn), np.minimum(high, most_drawn))

    @computing
    def average(self, linear: Linear, function: Function, weights: Array) -> Linear:
        """The weighted mean of a function, over the places in which it is known."""
        known = np.flatnonzero(np.isfinite(linear.estimate).all(axis=0) & (weights > 0))
        if not len(known):
            raise InputError(
                "There is nothing to average: no row has all the predictors and a weight."
            )
        linear, shares = linear.take(known), weights[known] / weights[known].sum()
        straight = linear.tangent(function, self.unit)
        if self.draws is None:
            return straight.mean(shares)
        rows, own = np.arange(len(known)), shares
        if len(known) > _EXACT_ROWS:  # evenly through the weight, in the order of the fit
            order, own = np.argsort(linear.estimate[0]), np.full(_EXACT_ROWS, 1 / _EXACT_ROWS)
            rows = order[np.searchsorted(np.cumsum(shares[order]), np.cumsum(own) - own / 2)]

        def total(part: slice) -> Array:
            return own[part] @ self.values(linear.take(rows[part]), function)

        rest = np.sum(self._in_parts(total, len(rows)), axis=0)[:, None] - self.values(
            straight.take(rows).mean(own)
        )
        return replace(straight.mean(shares), rest=rest)

    def p_values(self, linear: Linear, function: Function, unit: float) -> Array:
        """(C, m): the least 1 - level at which the interval would leave out zero."""
        df, estimate = self.posterior.df, function(linear.estimate)
        if self.draws is None:
            centre, error = self._normal(linear, function, unit)
            tails = special.stdtr(df, -np.abs(centre) / np.maximum(error, 1e-300))
        else:
            values = self.values(linear, function)
            centre, count = np.median(values, axis=2), values.shape[2]
            values *= np.sign(centre)[:, :, None]
            tails = np.mean(values <= _LEVEL * values.std(axis=2, keepdims=True), axis=2)
            # Past the last draw, a t tail through the median and the near 2.5% point goes on.
            near = np.maximum(np.abs(centre) - np.quantile(values, 0.025, axis=2), 1e-100)
            beyond = special.stdtr(df, -critical_value(0.95, df) * np.abs(centre) / near)
            tails = np.where(tails > 0, tails, np.minimum(beyond, 1 / count))
        return np.where(estimate * centre <= 0, 1.0, np.minimum(2 * tails, 1.0))


def holding(estimate: Array, low: Array, high: Array) -> Array:
    """The estimate, and ends that are widened to hold it."""
    return np.array([estimate, np.minimum(low, estimate), np.maximum(high, estimate)])
