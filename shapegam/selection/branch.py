"""Branch and bound over patterns, with no bound B on the curves.

A node gives each term a set of shapes. Its bound fits each term with the smallest cone
that holds the whole set, and charges the set's cheapest shape. On fixed knots the free spline
holds every set. An exact fit with both signs open can fit anything, so it bounds nothing.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, islice, product

from shapegam.selection.criterion import Criterion, Menus
from shapegam.selection.fitter import Pattern
from shapegam.support.progress import progress
from shapegam.support.runtime import computing
from shapegam.terms.shapes import SHAPES

_LARGEST_RELAXATION = 2_000  # coefficients
_MOST_LARGER = 8  # patterns tried for one node, so that the time limit is still heeded


@dataclass(frozen=True)
class Proof:
    """The best pattern found, and a lower bound on every pattern's total."""

    pattern: Pattern
    bound: float
    optimal: bool
    nodes: int


def branch_and_bound(criterion: Criterion, incumbent: Pattern, deadline: float) -> Proof:
    """Depth first from a good incumbent, until proven or past the monotonic deadline."""
    fitter, costs = criterion.fitter, criterion.costs
    best, scans = criterion.total(incumbent), fitter.scan(incumbent)
    # Deciding the terms that matter most first raises the bound soonest.
    order = sorted(range(len(incumbent)), key=lambda j: scans[j]["s"] - max(scans[j].values()))
    room = min(fitter.problem.nobs * fitter.problem.outputs, _LARGEST_RELAXATION)

    @cache
    def hull(j: int, shapes: tuple[str, ...]) -> str:
        holders = (name for name in SHAPES if all(fitter.terms[j].holds(name, s) for s in shapes))
        return min(holders, key=lambda name: SHAPES[name].size, default="")

    @cache
    def cones(j: int, shape: str) -> list[str]:
        tops = _largest(criterion, j, criterion.menus[j])
        return [top for top in tops if fitter.terms[j].holds(top, shape)]

    # If no cone holds any open menu, every pattern of largest cones needs a fit of its own, unless
    # its cost rules it out. Those fits bound the patterns inside them for nothing.
    exhaustive = not any(len(menu) > 1 and hull(j, menu) for j, menu in enumerate(criterion.menus))

    def larger(pattern: Pattern) -> Iterator[Pattern]:
        around = product(*map(cones, count(), pattern)) if exhaustive else ()
        tried = islice(around, _MOST_LARGER)
        return (each for each in tried if each in fitter.values or criterion.cost(each) < best)

    stack: list[tuple[float, float, Menus]] = [(0.0, 0.0, criterion.menus)]
    nodes, proven, started = 0, 0.0, time.monotonic()
    with progress("proving the pattern", total=1.0) as bar:
        while stack and time.monotonic() < deadline:
            computing.check_interrupt()
            _, value, node = stack.pop()
            nodes += 1
            cost = sum(min(costs[j][shape] for shape in shapes) for j, shapes in enumerate(node))
            relaxed = tuple(hull(j, shapes) for j, shapes in enumerate(node))
            undecided = [j for j in order if len(node[j]) > 1]
            size = sum(len(fitter.knots[j]) for j in undecided if relaxed[j] not in node[j])
            if value + cost < best and all(relaxed) and size < room:
                for pattern in (*larger(relaxed), relaxed):
                    if value + cost < best:
                        value = max(value, fitter.value(pattern))
            if value + cost < best and undecided:
                j = next((j for j in undecided if not relaxed[j]), undecided[0])
                for part in _split(criterion, j, node[j], incumbent[j]):
                    stack.append((value + cost, value, (*node[:j], part, *node[j + 1 :])))
                continue
            if value + cost < best:
                incumbent, best = relaxed, value + cost
            # The proof ends when every pattern is covered or time is up, whichever is sooner.
            proven += math.prod(map(len, node)) / math.prod(map(len, criterion.menus))
            spent = (time.monotonic() - started) / (deadline - started)
            bar.update(min(max(proven, spent), 1) - bar.n)
    bound = min([best, *(entry[0] for entry in stack)])
    if not fitter.all_converged:  # a fit that stopped short bounds nothing
        return Proof(incumbent, 0.0, False, nodes)
    return Proof(incumbent, bound, bound >= best, nodes)


def _largest(criterion: Criterion, j: int, shapes: tuple[str, ...]) -> list[str]:
    holds = criterion.fitter.terms[j].holds
    return [a for a in shapes if not any(b != a and holds(b, a) for b in shapes)]


def _split(
    criterion: Criterion, j: int, shapes: tuple[str, ...], favourite: str
) -> tuple[tuple[str, ...], ...]:
    """One of the largest cones with those inside it, and the rest."""
    holds = criterion.fitter.terms[j].holds
    largest = _largest(criterion, j, shapes)
    top = next((shape for shape in largest if holds(shape, favourite)), largest[0])
    first = tuple(shape for shape in shapes if holds(top, shape)) if len(largest) > 1 else (top,)
    return tuple(shape for shape in shapes if shape not in first), first
