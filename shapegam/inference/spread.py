"""How new rows scatter around the fit: as the family says, unless the residuals contradict it.

Then their own quantiles take its place, as functions of the fit and of the rows' weights. A
response that cannot be negative is measured by its ratio to the fit, and its zeros apart.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from shapegam.constants import FALSE_ALARM, LEAST_TAIL, SELF_FITTED
from shapegam.errors import InputError
from shapegam.inference.local_quantiles import PASSES, Hats, LocalQuantiles, knots_of
from shapegam.losses import Loss
from shapegam.noise.variance import Noise
from shapegam.support.arrays import Array

_CHECKED_ROWS = 20_000  # a cdf is costly, and what so many rows cannot show hardly moves coverage
_ANDERSON_DARLING = 1.035  # its 1% point, with an estimated mean and variance


@dataclass(frozen=True, eq=False)
class _Sample:
    """Rows (n,), with the weight of one copy, and 1 - leverage as `retained`."""

    y: Array
    eta: Array
    mean: Array
    weights: Array
    retained: Array
    copies: Array

    def take(self, keep: Array) -> "_Sample":
        return self if keep.all() else _Sample(*(each[keep] for each in vars(self).values()))

    def thinned(self, most: int) -> "_Sample":
        """Rows spread evenly over the fit, whatever their order in the table."""
        step = np.ceil(self.copies.sum() / most)
        if step == 1:
            return self
        order, copies = np.lexsort((self.y, self.eta)), np.empty(len(self.y))
        copies[order] = np.diff(np.cumsum(self.copies[order]) // step, prepend=0)
        return replace(self, copies=copies).take(copies > 0)

    @property
    def axes(self) -> list[Array]:
        """What the residuals may change with."""
        logs = np.log(self.weights)
        return [self.eta, logs] if np.ptp(logs) > 1e-9 else [self.eta]


@dataclass(frozen=True, eq=False)
class Zeros:
    """The log odds of a response above zero: a sum of broken lines, one along each axis."""

    knots: tuple[Array, ...]
    values: tuple[Array, ...]

    @classmethod
    def of(cls, rows: _Sample) -> Self:
        """By iterative scaling, which moves each knot's expected share to the one seen."""
        knots = tuple(knots_of(x, rows.copies) for x in rows.axes)
        hats, above = list(map(Hats, rows.axes, knots)), rows.y > 0
        values = tuple(np.zeros(len(each)) for each in knots)
        values[0][:] = special.logit(np.average(above, weights=rows.copies))
        for along, own in [*zip(hats, values, strict=True)] * 2 * PASSES:
            chance = special.expit(sum(map(Hats.read, hats, values)))
            total, seen, due = (along.sums(rows.copies * v)[:, 0] for v in (1, above, chance))
            own += special.logit((seen + 0.5) / (total + 1))
            own -= special.logit((due + 0.5) / (total + 1))
        return cls(knots, values)

    def above(self, axes: list[Array]) -> Array:
        """Each row's chance of a response above zero."""
        return special.expit(sum(map(np.interp, axes, self.knots, self.values)))


@dataclass(frozen=True, eq=False)
class Residuals:
    """The distribution of (y - mean) x weight^power, for a response within `bounds`.

    If those start at 0, the difference is one of logs, among the rows above 0. `absorbed` is a
    typical row's variance of the fit, over that of its noise.
    """

    bounds: Array
    power: float
    absorbed: float
    zeros: Zeros | None
    quantiles: LocalQuantiles

    @classmethod
    def of(cls, rows: _Sample, bounds: Array) -> Self:
        """Each residual is from the fit without its row, and then rid of that fit's own error.

        Leaving a row out moves its mean by h / (1 - h) of its residual, at leverage h, and
        multiplies its variance by 1 / (1 - h). Ranks already allow for the error of the overall
        level, whose leverage of 1 / n would count both here and in `quantile`.
        """
        zeros, residuals = None, (rows.y - rows.mean) / rows.retained
        if bounds[0] == 0:
            zeros, rows = None if rows.y.all() else Zeros.of(rows), rows.take(rows.y > 0)
            ratio, above = rows.y / rows.mean, zeros.above(rows.axes) if zeros else 1.0
            residuals = np.log(ratio * above) + (1 / rows.retained - 1) * (ratio - 1)
        residuals *= np.sqrt(rows.retained) * (1 - 1 / rows.copies.sum())
        power = _weight_power(residuals, rows)
        quantiles = LocalQuantiles.of(residuals * rows.weights**power, rows.axes, rows.copies)
        absorbed = 1 / np.average(rows.retained, weights=rows.copies) - 1
        return cls(bounds, power, float(absorbed), zeros, quantiles)

    @np.errstate(all="ignore")  # far beyond the data, a mean may leave its range
    def quantile(
        self, loss: Loss, eta: Array, error: Array, df: float, weights: Array, chance: float
    ) -> Array:
        """A quantile of new responses, whose predictors (n,) have a t-distributed error.

        The residuals are already blurred by a typical error, so that much only stretches them.
        The rest adds its own distance from the median in squares, as a normal term would.
        """
        axes, logged = [eta, np.log(weights)], self.bounds[0] == 0
        above = self.zeros.above(axes) if self.zeros else np.ones(1)
        among = (chance - (1 - above)) / above
        inner = np.clip(among, 1e-300, 1 - 1e-16)
        found = self.quantiles.at(axes, [np.full(1, 0.5), inner])
        median, end, deviation = (each / weights**self.power for each in found)
        mean = loss.mean(eta)
        doubt = (loss.mean(eta + 1e-3 * error) - mean) / (1e-3 * mean if logged else 1e-3)
        usual = np.fmin((doubt / deviation) ** 2, self.absorbed)
        more, tail = np.maximum(doubt**2 - usual * deviation**2, 0), min(chance, 1 - chance, 0.49)
        # By Satterthwaite's rule, a t's extra width counts as far as its term dominates the sum.
        extra = special.stdtrit(df, tail) / special.ndtri(tail) - 1
        normal = special.ndtri(inner) * (1 + extra * more / (doubt**2 + deviation**2 + 1e-300))
        reach = np.sqrt((1 + usual) * (end - median) ** 2 + more * normal**2)
        end = median + np.sign(inner - 0.5) * reach
        end = np.exp(np.log(mean / above) + end) * (among > 0) if logged else mean + end
        return np.clip(end, self.bounds[0], self.bounds[1])


@dataclass(frozen=True, eq=False)
class Scatter:
    """What the training rows say of new ones.

    `weighted` says that a weight belongs to the row's distribution, as a sampling weight on one
    class does not. `correlation` is that between a row's trials. `residuals` is None where the
    family's own distribution stands.
    """

    weighted: bool
    correlation: float = 0.0
    residuals: Residuals | None = None


def learn_scatter(noise: Noise, dispersion: float) -> Scatter:
    """From the noise around a fit, and the `dispersion` that the family's intervals would use."""
    problem, loss = noise.problem, noise.problem.loss
    as_stated = Scatter(weighted=not problem.has_classes)
    settled = noise.verdict.rule in ("nonrobust", "exact", "unchecked") or np.isnan(dispersion)
    if settled or problem.has_classes or (loss.discrete and not loss.categorical):
        return as_stated
    eta, retained = noise.eta[0] + problem.offset[0], np.minimum(noise.row_retained, 1.0)
    rows = _Sample(
        problem.y[0], eta, loss.mean(eta), problem.prior_weights, retained, problem.copies
    )
    rows = rows.take(retained > SELF_FITTED)
    if loss.categorical:
        return Scatter(True, _correlation(rows)) if noise.verdict.robust else as_stated
    bounds = np.array(loss.bounds(problem.y[0]))
    if rows.copies @ (rows.y > bounds[0]) < 4 * LEAST_TAIL or noise.residual_df < 2 * LEAST_TAIL:
        return as_stated
    if _contradict(rows.thinned(_CHECKED_ROWS), loss, dispersion, bounds[0]):
        return Scatter(True, residuals=Residuals.of(rows, bounds))
    return as_stated


def _correlation(rows: _Sample) -> float:
    """Williams's (1982) estimate: m trials have 1 + (m - 1) x correlation times the variance."""
    variance, others = rows.mean * (1 - rows.mean), np.maximum(rows.weights - 1, 0)
    excess = rows.weights * (rows.y - rows.mean) ** 2 / (variance * rows.retained + 1e-300) - 1
    kurtosis, correlation = 1 / (rows.weights * variance + 1e-300), 0.0
    for _ in range(10):  # least squares, weighted by each excess's precision
        pull = rows.copies * others / (2 * (1 + others * correlation) ** 2 + kurtosis)
        correlation = float(np.clip(pull @ excess / (pull @ others + 1e-300), 0, 0.99))
    return correlation


def _weight_power(residuals: Array, rows: _Sample) -> float:
    """1/2, as for precisions; or 0, if the residuals clearly do not shrink with the weights."""
    if len(rows.axes) == 1:
        return 0.5
    sizes = np.abs(residuals)
    both = np.log([rows.weights, sizes + 1e-3 * np.average(sizes, weights=rows.copies) + 1e-300])
    (own, shared), (_, other) = np.cov(both, aweights=rows.copies, ddof=0)
    slope, error = shared / own, np.sqrt(other / own / rows.copies.sum())
    return 0.0 if slope + 0.5 > max(0.25, -special.ndtri(FALSE_ALARM) * error) else 0.5


def _contradict(rows: _Sample, loss: Loss, dispersion: float, least: float) -> bool:
    """Whether the rows' ranks in their distributions are not uniform, or the loss gives none.

    Neyman's smooth test looks at their centre, spread, skew and tails, and at the share of zeros:
    overall, and for a slope or a bend along each axis.
    """
    given = rows.mean, rows.weights / rows.retained, dispersion
    try:
        ranks, zero = loss.cdf(rows.y, *given), np.zeros(len(rows.y))
        if least == 0:
            zero = loss.cdf(zero, rows.mean, rows.weights, dispersion)
            floor = loss.cdf(0 * zero, *given)
            ranks = (ranks - floor) / np.maximum(1 - floor, 1e-300)
    except InputError:
        return True
    above = rows.y > least
    if _misshapen(ranks[above], rows.take(above)):
        return True
    scores = np.vstack([_polynomials(ranks) * above, ~above - zero])
    variances = np.vstack([np.tile(above, (len(scores) - 1, 1)), zero * (1 - zero)])
    contrasts = [np.ones(len(ranks))]
    for x in rows.axes:
        line = Hats(x, knots_of(x, rows.copies, 9)).place
        for _ in ("slope", "bend"):
            line = line - np.average(line, weights=rows.copies)
            contrasts.append(line / (np.abs(line).max() + 1e-6))
            line = np.abs(line)
    sums = scores * rows.copies @ np.transpose(contrasts)
    # Residuals that share a fit are partly copies of each other. The 1 tames rare zeros.
    spread = variances * rows.copies / rows.retained @ np.square(contrasts).T + 1
    return bool(special.chdtrc(1, np.max(sums**2 / spread)) < FALSE_ALARM / sums.size)


def _misshapen(ranks: Array, rows: _Sample) -> bool:
    """Anderson and Darling's test of the normal scores, which has more power on few rows."""
    order, n = np.argsort(ranks), rows.copies.sum()
    if n < 4 * LEAST_TAIL:
        return False
    z, copies = special.ndtri(np.clip(ranks[order], 1e-15, 1 - 1e-15)), rows.copies[order]
    z -= copies @ z / n
    z /= np.sqrt(copies @ z**2 / (n - 1)) + 1e-300
    early = np.diff(np.cumsum(copies) ** 2, prepend=0) / n
    statistic = -n - early @ special.log_ndtr(z) - (2 * copies - early) @ special.log_ndtr(-z)
    return bool(statistic * (rows.copies @ rows.retained / n) > _ANDERSON_DARLING)


def _polynomials(ranks: Array) -> Array:
    """(4, n), orthonormal for uniform ranks. Normal scores are capped, to keep the sums normal."""
    grid, scores = (
        np.vander(special.ndtri(np.clip(each, 0.005, 0.995)), 5, increasing=True)
        for each in ((np.arange(4_000) + 0.5) / 4_000, ranks)
    )
    return np.linalg.solve(np.linalg.qr(grid / np.sqrt(len(grid))).R.T, scores.T)[1:]
