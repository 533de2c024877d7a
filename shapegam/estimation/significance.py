"""Tests of whether a term has any effect, and whether it has its shape.

Both look at the term's mean in a few bins of x, because the bin means of a monotone or convex
curve have that shape exactly. Their null distributions are mixtures of chi-squares, whose
weights come from simulating the null. Under robust noise the statistics stay the same, and their
null distributions are simulated with the scores' own covariance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.curve import Array
from shapegam.estimation import cones
from shapegam.estimation.inference import Information
from shapegam.estimation.linear import invert
from shapegam.estimation.noise import Noise
from shapegam.estimation.smoothing import Smoothed
from shapegam.problem import Axis, Problem, Variable
from shapegam.program import Component
from shapegam.shapes import EITHER, SHAPES
from shapegam.solvers import active_set
from shapegam.solvers import generators as gen

_DRAWS = 1_000
_LEAST_DF = 1  # of the noise, for a p-value


@dataclass(frozen=True)
class TermTest:
    """The p-values, and the size (on the link scale) and place of the largest violation."""

    p_effect: float = np.nan
    p_shape: float = np.nan
    violation: float = np.nan
    violation_at: float = np.nan


def _binned(variable: Variable, problem: Problem) -> Component:
    """A free value for each bin, with about as many rows in each."""
    axis, count = variable.axis, int(np.clip(2.5 * problem.nobs**0.2, 3, 12))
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
    binned = replace(variable, axis=Axis(bins, axis.by, axis.centred))
    return Component(binned, SHAPES["s"], np.arange(len(edges) + 1.0), steps=True)


def _tail(statistic: float, dimensions: Array, df: float) -> float:
    """The upper tail of an even mixture of chi-squares, or of F's for finite df."""
    free, statistic = dimensions[dimensions > 0], max(statistic, 0.0)
    if statistic < 1e-8:
        return 1.0
    tails = (
        special.chdtrc(free, statistic)
        if np.isinf(df)
        else special.fdtrc(free, df, statistic / free)
    )
    return float(tails.sum() / len(dimensions))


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
    component: Component,
    places: Array,
    rises: Array,
    precision: Array,
    df: float,
    covariance: Array | None,
) -> TermTest:
    """Test rises between bins against zero and against the cone, in the metric `precision`.

    `covariance` is that of precision @ rises, where it is not `precision` itself.
    """
    table = cones.first_table(replace(component, knots=places))
    basis = gen.slope_matrix(table) * np.diff(places)[:, None]
    keep = gen.in_use(table) & (table[:, gen.KIND] != gen.CONSTANT)
    table, basis = table[keep], basis[:, keep]
    gram = basis.T @ precision @ basis

    def project(moment: Array) -> tuple[float, Array]:
        fitted = table.copy()
        return -2 * active_set.minimise(gram, moment, fitted, 1e-10)[0], fitted[:, gen.COEF]

    def null_scores() -> Array:
        spectrum, axes = np.linalg.eigh(precision if covariance is None else covariance)
        noise = np.random.default_rng(0).standard_normal((_DRAWS, len(rises)))
        return noise @ (axes * np.sqrt(np.maximum(spectrum, 0))) @ axes.T

    explained, coef = project(basis.T @ precision @ rises)
    unexplained = rises @ precision @ rises - explained
    if covariance is None:
        dimensions = np.array([len(table)])
        if (table[:, gen.SIGN] != EITHER).any():
            dimensions = np.array([np.count_nonzero(project(m)[1]) for m in null_scores() @ basis])
        p_effect = _tail(explained, dimensions, df)
        p_shape = _tail(unexplained, len(rises) - dimensions, df)
    else:
        scores = null_scores()
        gains = np.array([project(moment)[0] for moment in scores @ basis])
        rest = np.sum((scores @ invert(precision)) * scores, axis=1) - gains
        p_effect = _simulated_tail(explained, gains, df)
        p_shape = _simulated_tail(unexplained, np.where(rest > 1e-9 * gains, rest, 0.0), df)
    if component.shape.name == "s":
        return TermTest(p_effect)
    breach = np.append(0.0, np.cumsum(rises - basis @ coef))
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
    spread = noise.along(info.layout.directions(axes.T @ mix @ info.to_values.T))
    return axes @ spread.covariance @ axes.T + mix @ prior @ mix.T, spread.typical_df()


def term_tests(
    smoothed: Smoothed, tested: list[int], noise: Noise, scales: list[float]
) -> list[TermTest]:
    """Test the given components, each allowing for all the other terms.

    `scales` are the dispersions against which the components were smoothed.
    """
    program, solution = smoothed.program, smoothed.solution
    problem, count = program.problem, len(program.components)
    binned = [_binned(program.components[b].variable, problem) for b in tested]
    info = Information(
        replace(program, components=(*program.components, *binned)),
        replace(solution, generators=(*solution.generators, *[None] * len(binned))),
    )
    layout, weight = info.layout, info.system.working.weight
    gradient = info.system.moment + info.pull - info.penalised @ info.table[:, gen.COEF]
    prior = info.prior_noise([noise.overall, *scales, *[0.0] * len(binned)])
    model = np.flatnonzero(info.used[: layout.start[count]])
    inverse = invert(info.penalised[np.ix_(model, model)])
    results = []
    for place, (b, bins) in enumerate(zip(tested, binned, strict=True), count):
        component, variable = program.components[b], program.components[b].variable
        own = np.arange(layout.start[place] + 1, layout.start[place + 1])
        # The bins stand in for the curve, bar the level of an uncentred one.
        replaced = (
            (model >= layout.start[b])
            & (model < layout.start[b + 1])
            & (info.table[model, gen.KIND] != gen.CONSTANT)
        )
        others = model[~replaced]
        cross, link = info.penalised[np.ix_(own, others)], inverse[np.ix_(~replaced, replaced)]
        adjust = cross @ inverse[np.ix_(~replaced, ~replaced)]  # the others' own inverse, by blocks
        adjust -= cross @ link @ invert(inverse[np.ix_(replaced, replaced)]) @ link.T
        net = info.penalised[np.ix_(own, own)] - adjust @ info.penalised[np.ix_(others, own)]
        which = bins.variable.axis.x.astype(np.intp)
        mass = variable.axis.times(weight[variable.output, variable.output] + 1e-300, 2)
        places, means = (
            np.bincount(which, mass * each) / np.bincount(which, mass)
            for each in (variable.axis.x, solution.curves[b](variable.axis.x))
        )
        rises = np.diff(means) + invert(net) @ (gradient[own] - adjust @ gradient[others])
        covariance, df = None, noise.df
        if noise.verdict.robust:
            mix = np.zeros((len(own), len(info.table)))
            mix[:, own], mix[:, others] = np.eye(len(own)), -adjust
            covariance, df = _score_noise(info, noise, prior, net, mix)
            covariance /= noise.overall**2
        test = _cone_test(component, places, rises, net / noise.overall, df, covariance)
        results.append(TermTest() if covariance is not None and df < _LEAST_DF else test)
    return results
