"""Tests of whether a term has any effect, and whether it has its shape.

Both look at the term's mean in a few bins of x, because the bin means of a monotone or convex
curve have that shape exactly. Their null distributions are mixtures of chi-squares (Silvapulle
and Sen 2005), whose weights come from simulating the null. Under robust noise the statistics stay
the same, and their null distributions are simulated with the scores' own covariance.

The statistics are taken at the fit, which serves all terms at once but fails for huge effects. Rows
that are fitted with certainty lose their weight (Hauck and Donner 1977), so the effect is then
tested by its scores at the fit without it. A huge breach of the shape passes for noise, so where
that rests on little, it is measured around a free curve.
"""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.constants import TEST_BIN_RANGE, TEST_BINS
from shapegam.design.problem import Problem
from shapegam.inference.zero_bin import bin_means, binned_axis
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.noise.information import Information
from shapegam.noise.scaling import LEAST_DF, mixture_tail, restored, robust_tail
from shapegam.noise.variance import Noise
from shapegam.smoothing.tuning import Smoothed, fit_smooth
from shapegam.solvers.irls import Working
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert, resolved
from shapegam.terms.axis import Axis
from shapegam.terms.base import Basis, Term
from shapegam.terms.effect import Effect
from shapegam.terms.knots import Knots
from shapegam.terms.shapes import SHAPES

_DRAWS = 1_000
_NEGLIGIBLE = 1e-16  # a p-value that nothing can have held back
_MISMATCH = 0.1  # the share by which a parabola may miss the deviance that it stands for
_SCARCE_DF = 50  # with more, a breach that swells the noise still has a tiny p-value


@dataclass(frozen=True)
class TermTest:
    """The p-values, and the size (on the link scale) and place of the largest violation."""

    p_effect: float = np.nan
    p_shape: float = np.nan
    violation: float = np.nan
    violation_at: float = np.nan


def _apart(edges: Array, knots: Array) -> Array:
    """The edges that leave two knots in each bin. A large table's sums see nothing finer."""
    kept, last = list[float](), 0
    for edge, place in zip(edges, np.searchsorted(knots, edges).tolist(), strict=True):
        if last + 2 <= place <= len(knots) - 2:
            kept, last = [*kept, edge], place
    return np.array(kept) if kept else edges[len(edges) // 2 :][:1]


def _binned(term: Term, effect: Effect, problem: Problem) -> Basis:
    """A free value for each bin, with about as many rows in each."""
    axis = term.axis
    if (cells := term.cells()) is not None:
        binned = replace(term, axis=Axis(cells, axis.by, axis.centred))
        return Knots(binned, SHAPES["s"], np.arange(cells.max() + 1), steps=True)
    count = int(np.clip(TEST_BINS[0] * problem.nobs ** TEST_BINS[1], *TEST_BIN_RANGE))
    edges = axis.quantiles[1:]
    if len(edges) >= count:
        copies = problem.repeats
        if copies is not None and axis.by is not None:
            copies = copies[axis.by != 0]
        # Just above each share, so that a bin that is exactly full ends before the next value.
        shares = np.arange(1, count) / count + 1e-12
        edges = np.unique(np.quantile(axis.present, shares, method="inverted_cdf", weights=copies))
        edges = edges[edges > axis.quantiles[0]]
        edges = edges if len(edges) else axis.quantiles[1:2]
    if problem.rest and not np.isin(axis.quantiles, effect.knots).all():
        edges = _apart(edges, effect.knots)
    bins, count = binned_axis(axis, edges)
    return Knots(replace(term, axis=bins), SHAPES["s"], np.arange(float(count)), steps=True)


def _simulated_tail(statistic: float, draws: Array, df: float) -> float:
    positive = draws[draws > 1e-9 * draws.max()]
    if len(positive) < 2:
        return 1.0
    mean, variance = positive.mean(), positive.var()
    # Each direction that counts brings its own estimate of the noise (Thomas and Rao).
    tail = robust_tail(statistic, mean, variance, df * max(2 * mean**2 / variance, 1.0))
    return tail if tail == 1 else tail * len(positive) / len(draws)


def _cone_test(
    basis: Basis, places: Array, rises: Array, precision: Array, df: float, covariance: Array | None
) -> TermTest:
    """Test rises between bins against zero and against the cone, in the metric `precision`.

    `covariance` is that of precision @ rises, where it is not `precision` itself.
    """
    table = Knots(basis.term, basis.shape, places).table()
    rays = gen.slope_matrix(table) * np.diff(places)[:, None]
    keep = gen.in_use(table) & (table[:, gen.KIND] != gen.CONSTANT)
    table, rays = table[keep], rays[:, keep]
    gram = rays.T @ precision @ rays

    def null_scores() -> Array:
        spectrum, axes = np.linalg.eigh(precision if covariance is None else covariance)
        noise = np.random.default_rng(0).standard_normal((_DRAWS, len(rises)))
        return noise @ (axes * np.sqrt(np.maximum(spectrum, 0))) @ axes.T

    fitted = table.copy()
    explained = -2 * active_set.minimise(gram, rays.T @ precision @ rises, fitted, 1e-10)[0]
    unexplained = rises @ precision @ rises - explained
    if covariance is None:
        dimensions = np.array([len(table)])
        if (table[:, gen.SIGN] != gen.EITHER).any():
            dimensions = active_set.project_each(gram, null_scores() @ rays, table, 1e-10)[1]
        p_effect = mixture_tail(explained, dimensions, df)
        p_shape = mixture_tail(unexplained, len(rises) - dimensions, df)
    else:
        # In a bin of next to no weight, rounding in the scores would pass for a huge gain.
        floored = precision + 1e-10 * precision.max() * np.eye(len(rises))
        scores, gram = null_scores(), rays.T @ floored @ rays
        gains = active_set.project_each(gram, scores @ rays, table, 1e-10)[0]
        rest = np.sum((scores @ invert(floored)) * scores, axis=1) - gains
        p_effect = _simulated_tail(explained, gains, df)
        p_shape = _simulated_tail(unexplained, np.where(rest > 1e-9 * gains, rest, 0.0), df)
    if basis.shape.name == "s":
        return TermTest(p_effect)
    breach = np.append(0.0, np.cumsum(rises - rays @ fitted[:, gen.COEF]))
    breach = np.abs(breach - np.median(breach))
    if p_shape == 1:
        return TermTest(p_effect, 1.0, 0.0)
    return TermTest(p_effect, p_shape, float(breach.max()), float(places[breach.argmax()]))


class _Bins:
    """The binned terms' scores and information around a solution, net of the other terms."""

    def __init__(
        self, program: Program, solution: Solution, binned: dict[int, Basis], scales: list[float]
    ) -> None:
        """`scales` are the dispersions against which the columns and each basis were penalised."""
        tables = (*solution.tables, *[None] * len(binned))
        larger = replace(program, bases=(*program.bases, *binned.values()))
        self.info = info = Information(larger, replace(solution, tables=tables))
        self._places = {b: place for place, b in enumerate(binned, len(program.bases))}
        self._gradient = info.system.moment + info.pull - info.penalised @ info.table[:, gen.COEF]
        self._prior = info.prior_noise([*scales, *[0.0] * len(binned)])
        self._model = np.flatnonzero(info.used[: info.layout.start[len(program.bases)]])
        self._inverse = invert(info.penalised[np.ix_(self._model, self._model)])

    def test(self, b: int, noise: Noise, elsewhere: bool = False) -> tuple[TermTest, float]:
        """The tests of basis b, and the df of their noise, which may be from a fit `elsewhere`."""
        info, model, inverse, layout = self.info, self._model, self._inverse, self.info.layout
        basis, place = layout.bases[b], self._places[b]
        term, own = basis.term, np.arange(layout.start[place] + 1, layout.start[place + 1])
        # The bins stand in for the curve, bar the level of an uncentred one.
        inside = (model >= layout.start[b]) & (model < layout.start[b + 1])
        replaced = inside & (info.table[model, gen.KIND] != gen.CONSTANT)
        others = model[~replaced]
        cross, link = info.penalised[np.ix_(own, others)], inverse[np.ix_(~replaced, replaced)]
        adjust = cross @ inverse[np.ix_(~replaced, ~replaced)]  # the others' own inverse, by blocks
        adjust -= cross @ link @ invert(inverse[np.ix_(replaced, replaced)]) @ link.T
        whole = info.penalised[np.ix_(own, own)]
        net, inverse_net = resolved(whole - adjust @ cross.T, np.diag(whole))
        mass = term.axis.times(info.system.working.weight[term.output, term.output] + 1e-300, 2)
        fitted = info.solution.effects[b](term.axis.x)
        bins = layout.bases[place].term.axis
        places, means = bin_means(term.axis if term.ordered else bins, bins, mass, fitted)
        mix = np.zeros((len(own), len(info.table)))
        mix[:, own], mix[:, others] = np.eye(len(own)), -adjust
        rises = np.diff(means) + inverse_net @ (mix @ self._gradient)
        covariance, df = None, noise.df
        if noise.verdict.robust:
            covariance, df = self._score_noise(noise, net, mix, elsewhere)
            if df < LEAST_DF:
                return TermTest(), df
            covariance /= noise.overall**2
        elif info.problem.random:
            df = max(self._score_noise(noise, net, mix, False)[1], LEAST_DF)
        return _cone_test(basis, places, rises, net / noise.overall, df, covariance), df

    def _score_noise(
        self, noise: Noise, net: Array, mix: Array, elsewhere: bool
    ) -> tuple[Array, float]:
        """The covariance and df of the scores `mix` (bins, generators), whose information is `net`.

        They are measured along the axes of `net`, which do not overlap as steps do.
        """
        info, (spectrum, axes) = self.info, np.linalg.eigh(net)
        kept = spectrum >= min(1e-10 * spectrum[-1], spectrum[-1])
        axes = axes[:, kept]
        values = axes.T @ mix @ info.to_values.T
        spread = noise.along(info.layout.rows.directions(values, info.system.reduced))
        df = spread.typical_df()
        if elsewhere:
            spread = restored(spread, np.diag(spectrum[kept]), noise)
        return axes @ spread.covariance @ axes.T + mix @ self._prior @ mix.T, df


def _far_from_null(term: Term, effect: Effect, noise: Noise) -> bool:
    """Whether the weights at the fit misjudge the deviance that this effect saves."""
    problem, k, move = noise.problem, term.output, np.zeros(noise.eta.shape)
    values, mass = effect(term.axis.x), term.axis.times(noise.weight[k] + 1e-300, 2)
    move[k] = term.axis.times(mass @ values / mass.sum() - values)
    before, parabola = problem.deviance(noise.eta), noise.weight[k] @ move[k] ** 2
    rise = problem.deviance(noise.eta + move) - before + 2 * noise.score[k] @ move[k]
    return bool(abs(rise - parabola) > _MISMATCH * parabola + 1e-9 * before)


def _flattened(program: Program, solution: Solution, b: int) -> Solution:
    """The fit in which basis b has only its level."""
    solver = Solver(program, solution.tables)
    table = solver.tables[b]
    varying = table[:, gen.KIND] != gen.CONSTANT
    table[varying, gen.SIGN], table[varying, gen.COEF] = gen.OFF, 0.0
    # The scores are taken net of the other terms', so those need not quite vanish.
    return solver.iterate(Working.at(program.problem), 1e-4)


def _freed_noise(program: Program, b: int, noise: Noise) -> Noise:
    """The noise, under the same verdict, around the fit in which basis b may take any shape."""
    problem, bases = program.problem, list(program.bases)
    free = bases[b].term.smooth_basis("s", problem.weights, problem.nobs, len(bases))
    bases[b] = free or bases[b]
    smoothed = fit_smooth(problem, bases)
    smoother = Information(smoothed.program, smoothed.solution).smoother
    return Noise(smoother, smoothed.solution.eta, noise.verdict)


def term_tests(
    smoothed: Smoothed, tested: list[int], noise: Noise, scales: list[float]
) -> list[TermTest]:
    """Test the given bases, each allowing for all the other terms.

    `scales` are the dispersions against which the bases were smoothed.
    """
    program, solution, scales = smoothed.program, smoothed.solution, [noise.overall, *scales]
    binned = {
        b: _binned(program.bases[b].term, solution.effects[b], program.problem) for b in tested
    }
    at_fit, results = _Bins(program, solution, binned, scales), []
    for b in tested:
        test, df = at_fit.test(b, noise)
        if df < _SCARCE_DF and _NEGLIGIBLE < test.p_shape < 0.5:
            freed, left = at_fit.test(b, _freed_noise(program, b, noise), elsewhere=True)
            if left >= LEAST_DF and freed.p_shape < test.p_shape:  # else the breach hid nothing
                test = replace(test, p_shape=freed.p_shape)
        # On separable data the residuals vanish too, so a tiny robust p-value proves nothing.
        settled = test.p_effect < _NEGLIGIBLE and not smoothed.separable
        settled |= program.problem.loss.quadratic or program.problem.rest is not None
        if not settled and _far_from_null(program.bases[b].term, solution.effects[b], noise):
            at_null = _Bins(program, _flattened(program, solution, b), {b: binned[b]}, scales)
            test = replace(test, p_effect=at_null.test(b, noise, elsewhere=True)[0].p_effect)
        results.append(test)
    return results
