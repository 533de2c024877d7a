"""Tests of whether a term has any effect, and whether it has its shape.

Both look at the term's mean in a few bins of x, because the bin means of a monotone or convex
curve have that shape exactly. Their null distributions are mixtures of chi-squares (Silvapulle
and Sen 2005), whose weights come from simulating the null. Under robust noise the statistics stay
the same, and their null distributions are simulated with the scores' own covariance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.constants import TEST_BIN_RANGE, TEST_BINS
from shapegam.design.problem import Problem
from shapegam.kernels import active_set
from shapegam.kernels import generators as gen
from shapegam.noise.information import Information
from shapegam.noise.variance import Noise
from shapegam.smoothing.tuning import Smoothed
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert, resolved
from shapegam.terms.axis import Axis
from shapegam.terms.base import Basis, Term
from shapegam.terms.knots import Knots
from shapegam.terms.shapes import SHAPES

_DRAWS = 1_000
_LEAST_DF = 1  # of the noise, for a p-value


@dataclass(frozen=True)
class TermTest:
    """The p-values, and the size (on the link scale) and place of the largest violation."""

    p_effect: float = np.nan
    p_shape: float = np.nan
    violation: float = np.nan
    violation_at: float = np.nan


def _binned(term: Term, problem: Problem) -> Basis:
    """A free value for each bin, with about as many rows in each."""
    axis = term.axis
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
    bins = np.searchsorted(edges, axis.x, side="right").astype(float)
    binned = replace(term, axis=Axis(bins, axis.by, axis.centred))
    return Knots(binned, SHAPES["s"], np.arange(len(edges) + 1.0), steps=True)


def _tail(statistic: float, dimensions: Array, df: float) -> float:
    """The upper tail of an even mixture of chi-squares, or of F's for finite df."""
    free, statistic = dimensions[dimensions > 0], max(statistic, 0.0)
    if statistic < 1e-8:
        return 1.0
    if np.isinf(df):
        return float(special.chdtrc(free, statistic).sum() / len(dimensions))
    return float(special.fdtrc(free, df, statistic / free).sum() / len(dimensions))


def robust_tail(statistic: float, mean: float, variance: float, df: float) -> float:
    """The upper tail of the scaled chi-square with these moments, or of its F for finite df."""
    if df < _LEAST_DF:
        return np.nan
    free = 2 * mean**2 / max(variance, 1e-300)
    return _tail(statistic * free / max(mean, 1e-300), np.array([free]), df)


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

    def project(moment: Array) -> tuple[float, Array]:
        fitted = table.copy()
        return -2 * active_set.minimise(gram, moment, fitted, 1e-10)[0], fitted[:, gen.COEF]

    def null_scores() -> Array:
        spectrum, axes = np.linalg.eigh(precision if covariance is None else covariance)
        noise = np.random.default_rng(0).standard_normal((_DRAWS, len(rises)))
        return noise @ (axes * np.sqrt(np.maximum(spectrum, 0))) @ axes.T

    explained, coef = project(rays.T @ precision @ rises)
    unexplained = rises @ precision @ rises - explained
    if covariance is None:
        dimensions = np.array([len(table)])
        if (table[:, gen.SIGN] != gen.EITHER).any():
            dimensions = np.array([np.count_nonzero(project(m)[1]) for m in null_scores() @ rays])
        p_effect = _tail(explained, dimensions, df)
        p_shape = _tail(unexplained, len(rises) - dimensions, df)
    else:
        scores = null_scores()
        gains = np.array([project(moment)[0] for moment in scores @ rays])
        rest = np.sum((scores @ invert(precision)) * scores, axis=1) - gains
        p_effect = _simulated_tail(explained, gains, df)
        p_shape = _simulated_tail(unexplained, np.where(rest > 1e-9 * gains, rest, 0.0), df)
    if basis.shape.name == "s":
        return TermTest(p_effect)
    breach = np.append(0.0, np.cumsum(rises - rays @ coef))
    breach = np.abs(breach - np.median(breach))
    if p_shape == 1:
        return TermTest(p_effect, 1.0, 0.0)
    return TermTest(p_effect, p_shape, float(breach.max()), float(places[breach.argmax()]))


def _score_noise(
    info: Information, noise: Noise, prior: Array, net: Array, mix: Array
) -> tuple[Array, float]:
    """The covariance and df of the scores `mix` (bins, generators), whose information is `net`.

    They are measured along the axes of `net`, which do not overlap as steps do.
    """
    spectrum, axes = np.linalg.eigh(net)
    axes = axes[:, spectrum >= min(1e-10 * spectrum[-1], spectrum[-1])]
    values = axes.T @ mix @ info.to_values.T
    spread = noise.along(info.layout.rows.directions(values, info.system.reduced))
    return axes @ spread.covariance @ axes.T + mix @ prior @ mix.T, spread.typical_df()


def term_tests(
    smoothed: Smoothed, tested: list[int], noise: Noise, scales: list[float]
) -> list[TermTest]:
    """Test the given bases, each allowing for all the other terms.

    `scales` are the dispersions against which the bases were smoothed.
    """
    program, solution = smoothed.program, smoothed.solution
    problem, count = program.problem, len(program.bases)
    binned = [_binned(program.bases[b].term, problem) for b in tested]
    tables = (*solution.tables, *[None] * len(binned))
    larger = replace(program, bases=(*program.bases, *binned))
    info = Information(larger, replace(solution, tables=tables))
    layout, weight = info.layout, info.system.working.weight
    gradient = info.system.moment + info.pull - info.penalised @ info.table[:, gen.COEF]
    prior = info.prior_noise([noise.overall, *scales, *[0.0] * len(binned)])
    model = np.flatnonzero(info.used[: layout.start[count]])
    inverse = invert(info.penalised[np.ix_(model, model)])
    results = []
    for place, (b, bins) in enumerate(zip(tested, binned, strict=True), count):
        basis, term = program.bases[b], program.bases[b].term
        own = np.arange(layout.start[place] + 1, layout.start[place + 1])
        # The bins stand in for the curve, bar the level of an uncentred one.
        inside = (model >= layout.start[b]) & (model < layout.start[b + 1])
        replaced = inside & (info.table[model, gen.KIND] != gen.CONSTANT)
        others = model[~replaced]
        cross, link = info.penalised[np.ix_(own, others)], inverse[np.ix_(~replaced, replaced)]
        adjust = cross @ inverse[np.ix_(~replaced, ~replaced)]  # the others' own inverse, by blocks
        adjust -= cross @ link @ invert(inverse[np.ix_(replaced, replaced)]) @ link.T
        whole = info.penalised[np.ix_(own, own)]
        net, inverse_net = resolved(whole - adjust @ cross.T, np.diag(whole))
        which = bins.term.axis.x.astype(np.intp)
        mass = term.axis.times(weight[term.output, term.output] + 1e-300, 2)
        rows = term.axis.x, solution.effects[b](term.axis.x)
        places, means = (np.bincount(which, mass * v) / np.bincount(which, mass) for v in rows)
        rises = np.diff(means) + inverse_net @ (gradient[own] - adjust @ gradient[others])
        covariance, df = None, noise.df
        if noise.verdict.robust:
            mix = np.zeros((len(own), len(info.table)))
            mix[:, own], mix[:, others] = np.eye(len(own)), -adjust
            covariance, df = _score_noise(info, noise, prior, net, mix)
            covariance /= noise.overall**2
        test = _cone_test(basis, places, rises, net / noise.overall, df, covariance)
        results.append(TermTest() if covariance is not None and df < _LEAST_DF else test)
    return results
