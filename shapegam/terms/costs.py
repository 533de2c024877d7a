"""What each shape costs: the gain in deviance / dispersion that noise rarely reaches.

The gain of a cone of curves under noise is a mixture of chi-squares, one for each number of
generators that can be in use. So three error rates fix every cost.
"""

from functools import lru_cache

import numpy as np
from scipy import optimize, special

from shapegam.constants import BEND_RATE, BEND_RATE_DECAY, ENTRY_RATE, FREE_RATE
from shapegam.kernels.generators import EITHER, OFF
from shapegam.support.arrays import Array
from shapegam.terms.shapes import SHAPES, Shape

Costs = tuple[tuple[str, tuple[float, ...]], ...]  # each shape's, in the parts of `shape_costs`


def bend_rate(nobs: int) -> float:
    """The chance that a straight line is called convex or concave.

    It can be large, since smoothing all but straightens such a curve again, while a curve that is
    called straight is lost. It falls with the root of n, as under BIC.
    """
    return min(BEND_RATE, BEND_RATE_DECAY / nobs**0.5)


def _dimensions(shape: Shape, knots: int) -> Array:
    """The chance of each number of generators in use, when the truth is flat.

    Steps are in use like the records of a random sequence: the ith with chance 1 / i. For hinges
    the same law holds closely with half of that chance, or a quarter if only one end may curl up.
    """
    ranks = np.arange(1.0, knots - 1)
    if shape.bend == OFF:
        return np.eye(2)[1]
    if shape.bend == EITHER:
        free = shape.slope == EITHER
        return np.eye(knots)[-1] if free else _successes(1 / np.arange(2, knots + 1))
    if shape.slope == EITHER:
        return np.append(0.0, _successes(0.5 / ranks))
    return _successes(np.append(0.5, 0.25 / (ranks + 1)))


def _successes(chances: Array) -> Array:
    """The law of the number of successes. Past the first few, rare ones are Poisson."""
    rate, counts = chances[30:].sum(), np.arange(40)
    law = np.exp(special.xlogy(counts, rate) - rate - special.gammaln(counts + 1))
    for chance in chances[:30]:
        law = np.convolve(law, [1 - chance, chance])
    return law[:40]


def _critical(laws: list[tuple[Array, float]], rate: float) -> float:
    """The c at which the chances of each gain exceeding c plus its own extra add up to `rate`."""

    def excess(c: float) -> float:
        tails = (law[1:] @ special.chdtrc(np.arange(1, len(law)), c + extra) for law, extra in laws)
        return sum(tails) - rate

    return float(optimize.brentq(excess, 0.0, 1e3, xtol=1e-4)) if excess(0.0) > 0 else 0.0


@lru_cache(maxsize=1024)
def shape_costs(
    menu: tuple[str, ...], knots: int, exact_knots: int, open_terms: int, nobs: int
) -> Costs:
    """Each shape's cost in three parts: for entering, for bending, and for shedding a shape.

    A shape pays what the dearest shape inside it pays, and the gain that noise would add to that
    one's at the rate for that step. The cost of entering then sets the chance that noise brings in
    any shape to ENTRY_RATE / open_terms. `s` always has a cost, on the menu or not, and lives on
    `knots`; the other curves live on `exact_knots`.
    """
    shapes = [SHAPES[name] for name in SHAPES if name in (*menu, "s") and name != "zero"]
    sizes = {shape: max(knots if shape.name == "s" else exact_knots, 2) for shape in shapes}
    extras: dict[Shape, Array] = {}
    for shape in shapes:  # in SHAPES, a cone comes after those inside it
        steps = (
            extras[inner] + _step(inner, shape, sizes[shape], knots, nobs)
            for inner in extras
            if shape.contains(inner) or inner.name == "lin"  # a line is monotone one way
        )
        extras[shape] = max(steps, key=sum, default=np.zeros(3))
    laws = [(_dimensions(s, sizes[s]), extras[s].sum()) for s in shapes if s.name in menu]
    entry = _critical(laws, ENTRY_RATE / open_terms) if laws else 0.0
    paid = ((shape.name, (entry, *extra[1:])) for shape, extra in extras.items())
    return ("zero", (0.0, 0.0, 0.0)), *paid


def _step(inner: Shape, outer: Shape, knots: int, coarse: int, nobs: int) -> Array:
    """What the outer cone pays on top of the inner one."""
    if outer.bend == EITHER:
        # An exact monotone fit follows a smooth truth with about 2 n^(1/3) steps.
        freedom = coarse if knots == coarse else max(2 * knots ** (1 / 3), coarse)
        freedom -= 2 if inner.bend == OFF else 3
        return np.array([0, 0, special.chdtri(max(freedom, 1), FREE_RATE)])
    hinges = _dimensions(SHAPES["cvx"], knots)[1:] if inner.bend == OFF else np.full(2, 0.5)
    return np.array([0, _critical([(hinges, 0.0)], bend_rate(nobs) / 2), 0])


def factor_costs(levels: int, open_terms: int) -> Costs:
    """The same for a factor, which is kept or dropped whole."""
    kept = float(special.chdtri(max(levels - 1, 1), ENTRY_RATE / open_terms)), 0.0, 0.0
    return ("zero", (0.0, 0.0, 0.0)), ("lin", kept), ("s", kept)
