"""How several quantiles are to be kept in order; losses/order.py does it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapegam.constants import HARMLESS_ORDER
from shapegam.design.problem import Problem
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate
from shapegam.losses.order import Order
from shapegam.losses.quantile import Pinball, middle_of
from shapegam.support.arrays import Array
from shapegam.terms.base import Term
from shapegam.terms.shapes import SHAPES


def bends_of(terms: Sequence[Term], patterns: Sequence[Sequence[str]] = ()) -> list[int]:
    """Each term's given bend, or else the one that the levels' patterns agree on, or else 0.

    A surface and its hosts have their shapes as a sum, so they share one.
    """
    given, found, groups = [], [], [{j} for j in range(len(terms))]
    for j, term in enumerate(terms):
        asked = term.shapes or term.menu * (len(term.menu) == 1)
        given.append({SHAPES[shape].bend for shape in asked} & {1, -1})
        found.append({SHAPES[pattern[j]].bend for pattern in patterns} & {1, -1})
        joined = groups[j].union(*(groups[host] for host in term.hosts if host is not None))
        groups = [joined if i in joined else group for i, group in enumerate(groups)]
    bends = []
    for term, group in zip(terms, groups, strict=True):
        own, seen = (set().union(*(each[j] for j in group)) for each in (given, found))
        if len(own) > 1:
            raise InputError(
                f"{term.name} is part of a surface that is convex one way and concave the other, "
                "so several quantiles cannot keep both their order and its shape. Fit each alone."
            )
        bends.append(sum(own or seen))
    return bends


class _Ordered(NamedTuple):
    """An estimate with an order, its deviance, and the share of rows that it moves needlessly."""

    estimate: Estimate
    deviance: float
    needless: float


def _ordered(problem: Problem, estimate: Estimate, bends: Sequence[int]) -> _Ordered:
    eta, loss, own = np.asarray(estimate.eta), problem.loss, np.repeat(bends, problem.outputs)

    def of_terms(terms: Sequence[int]) -> Array:
        fitted = ((problem.terms[j], estimate.effects[j]) for j in terms if j in estimate.live)
        return problem.link(0 * estimate.beta, fitted)

    bent = [of_terms(np.flatnonzero(own == bend).tolist()) for bend in (1, -1)]
    gaps = np.diff([eta - sum(bent), *bent], axis=1)
    order = Order.of(own.tolist(), middle_of(loss.quantiles), gaps, problem.weights)
    held = order.applied(eta, of_terms)
    moved = np.abs(held - eta).max(axis=0) > 1e-6 * np.ptp(eta)
    return _Ordered(
        replace(estimate, loss=Pinball(loss.outputs, order)),
        loss.deviance(problem.y, held, problem.weights),
        np.average(moved & (np.diff(eta, axis=0) >= 0).all(axis=0), weights=problem.weights),
    )


def _sharing(
    single: Problem, free: Estimate, shared: Sequence[int], fit: Callable[[Problem], Estimate]
) -> Estimate:
    """The fit in which every level has the middle one's effects of some terms."""
    count, middle = len(free.beta), middle_of(free.loss.quantiles)
    held = {j: free.effects[j * count + middle] for j in shared}
    offset = single.offset + sum(single.terms[j].contribution(held[j]) for j in held)
    terms = (replace(t, menu=("zero",)) if j in held else t for j, t in enumerate(single.terms))
    rest = fit(replace(single, offset=offset, terms=tuple(terms)))
    effects = (held.get(j // count, own) for j, own in enumerate(rest.effects))
    converged = free.converged and rest.converged
    found = replace(free, beta=rest.beta, effects=tuple(effects), eta=rest.eta, converged=converged)
    return replace(found, shared=tuple(j * count + middle for j in shared))


def in_order(
    problem: Problem, single: Problem, free: Estimate, refit: Callable[[Problem], Estimate] | None
) -> Estimate:
    """The estimate with an order that keeps every given shape, and any others that it can.

    Convex beside concave terms, the order also moves rows that do not cross. Discovered bends give
    way if those are more than a sliver. If given ones show in the loss, the terms of one bend may
    be the same at all levels, which `refit` makes up for in the others.
    """
    count, given = problem.outputs, bends_of(single.terms)
    bar = (1 + HARMLESS_ORDER) * _ordered(problem, free, [0] * len(given)).deviance
    found = bends_of(single.terms, [free.pattern[k::count] for k in range(count)])
    best = _ordered(problem, free, found)
    if best.deviance > bar or best.needless > HARMLESS_ORDER:
        best = _ordered(problem, free, given)
    if best.deviance <= bar or refit is None or not {1, -1} <= set(given):
        return best.estimate
    for bend in (1, -1):
        shared = [j for j, own in enumerate(given) if own == bend]
        other = _ordered(problem, _sharing(single, free, shared, refit), given)
        best = min(best, other, key=lambda each: each.deviance)
    return best.estimate
