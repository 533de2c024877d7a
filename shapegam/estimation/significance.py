"""Tests of whether a term has any effect, and whether it has its shape.

Both look at the term's mean in a few bins of x, because the bin means of a monotone or convex
curve have that shape exactly. Their null distributions are mixtures of chi-squares, whose
weights come from simulating the null.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.curve import Array
from shapegam.estimation import cones
from shapegam.estimation.inference import Information
from shapegam.estimation.smoothing import Smoothed, invert
from shapegam.problem import Axis, Variable
from shapegam.program import Component
from shapegam.shapes import EITHER, SHAPES
from shapegam.solvers import active_set
from shapegam.solvers import generators as gen

_DRAWS = 1_000


@dataclass(frozen=True)
class TermTest:
    """The p-values, and the size (on the link scale) and place of the largest violation."""

    p_effect: float = np.nan
    p_shape: float = np.nan
    violation: float = np.nan
    violation_at: float = np.nan


def _binned(variable: Variable, n: int) -> Component:
    """A free value for each bin, with about as many rows in each."""
    axis, count = variable.axis, int(np.clip(2.5 * n**0.2, 3, 12))
    edges = axis.quantiles[1:]
    if len(edges) >= count:
        edges = np.unique(np.quantile(axis.present, np.arange(1, count) / count, method="higher"))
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


def _cone_test(
    component: Component, places: Array, rises: Array, precision: Array, df: float
) -> TermTest:
    """Test rises between bins, normal with this precision, against zero and against the cone."""
    table = cones.first_table(replace(component, knots=places))
    basis = gen.slope_matrix(table) * np.diff(places)[:, None]
    keep = gen.in_use(table) & (table[:, gen.KIND] != gen.CONSTANT)
    table, basis = table[keep], basis[:, keep]
    gram = basis.T @ precision @ basis

    def project(moment: Array) -> tuple[float, Array]:
        fitted = table.copy()
        return -2 * active_set.minimise(gram, moment, fitted, 1e-10)[0], fitted[:, gen.COEF]

    explained, coef = project(basis.T @ precision @ rises)
    dimensions = np.array([len(table)])
    if (table[:, gen.SIGN] != EITHER).any():
        spectrum, axes = np.linalg.eigh(precision)
        noise = np.random.default_rng(0).standard_normal((_DRAWS, len(rises)))
        draws = noise * np.sqrt(np.maximum(spectrum, 0)) @ axes.T @ basis
        dimensions = np.array([np.count_nonzero(project(draw)[1]) for draw in draws])
    p_effect = _tail(explained, dimensions, df)
    if component.shape.name == "s":
        return TermTest(p_effect)
    p_shape = _tail(rises @ precision @ rises - explained, len(rises) - dimensions, df)
    breach = np.append(0.0, np.cumsum(rises - basis @ coef))
    breach = np.abs(breach - np.median(breach))
    if p_shape == 1:
        return TermTest(p_effect, 1.0, 0.0)
    return TermTest(p_effect, p_shape, float(breach.max()), float(places[breach.argmax()]))


def term_tests(
    smoothed: Smoothed, tested: list[int], dispersion: float, df: float, cov_type: str | None
) -> list[TermTest]:
    """Test the given components, each allowing for all the other terms."""
    program, solution = smoothed.program, smoothed.solution
    problem, count = program.problem, len(program.components)
    binned = [_binned(program.components[b].variable, problem.n) for b in tested]
    extended = replace(program, components=(*program.components, *binned))
    info = Information(extended, solution, [*solution.generators, *[None] * len(binned)])
    layout, weight = info.layout, info.system.working.weight
    gradient = info.system.moment + info.pull - info.penalised @ info.table[:, gen.COEF]
    filling = (
        None
        if cov_type is None
        else info.score_variance(cov_type, problem.n - df) + dispersion * info.penalty
    )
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
        precision = net / dispersion
        if filling is not None:
            both, signs = np.r_[own, others], np.hstack([np.eye(len(own)), -adjust])
            precision = net @ invert(signs @ filling[np.ix_(both, both)] @ signs.T) @ net
        results.append(
            _cone_test(
                component, places, rises, precision, df if problem.family.has_dispersion else np.inf
            )
        )
    return results
