"""Making a sample stand for its table, given the table's sums."""

from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.remainder import Remainder, Totals
from shapegam.design.span import Span
from shapegam.formula import features
from shapegam.formula.frame import Frame
from shapegam.partitions.sums import Point, Sums, marked_rows
from shapegam.support.arrays import Array


def standing_for(problem: Problem, times: Array | float) -> Problem:
    """The problem with each row standing for so many times as many."""
    repeats = problem.copies * times
    return replace(problem, weights=problem.prior_weights * repeats, repeats=repeats)


def calibrated(sample: Problem, span: Span, point: Point, sums: Sums, nobs: int) -> Problem:
    """The sample with those sums as its remainder, and weights that give the table's means."""
    weights, fisher, squares = sums.margins
    sample = standing_for(
        sample, span.raked(np.tile(sample.weights, (sample.outputs, 1)), weights)[0]
    )
    centre, own = span.rows.at(point.coef) + sample.offset, marked_rows(sample, point.aside)
    shown = sample.loss.working(sample.y, centre, sample.weights * ~own)[0]
    factors = np.sqrt(span.raked(np.einsum("kkn->kn", shown), fisher))
    shown = shown * factors * factors[:, None]
    deviance, pearson, loglik, null, seen = sums.scalars.tolist()
    seen = np.einsum("kkn->kn", shown) * (seen / np.einsum("kkn->", shown))
    if point.rule not in ("classes", "nonrobust") and seen.any():
        seen = seen * span.raked(seen, squares)
    null -= float(sums.level[:, -1] @ sums.level_step[:, 0]) * sample.has_intercept
    clusters = (
        None
        if sums.cluster_slots is None
        else (sums.cluster_slots, sums.cluster_levels, sums.cluster_weights)
    )
    given = sums.products, sums.filling, clusters, np.flatnonzero(own), shown, seen
    totals = Totals(nobs, deviance, pearson, loglik, null)
    return replace(sample, rest=Remainder(span, centre, *given, totals))


def with_shares(frame: Frame, problem: Problem) -> Frame:
    """The frame of that problem, in which each level has its share of the whole table."""
    own = (
        features.with_shares(f, frame.rows.raw(k), problem.weights) if f.shares else f
        for k, f in enumerate(frame.spec.features)
    )
    rows = frame.rows.with_features({})
    rows.spec = replace(frame.spec, features=tuple(own))
    return replace(frame, spec=rows.spec, rows=rows, problem=problem)
