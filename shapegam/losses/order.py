"""Keeping several quantiles in order at every x, without bending any of them out of shape.

A maximum of convex functions is convex, a minimum of concave ones is concave, and either keeps a
direction. So a predictor is split into a part with the convex terms, which a running maximum puts
in order, and a part with the concave ones, which a running minimum does.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapegam.support.arrays import Array


@dataclass(frozen=True)
class Part:
    """The terms of one `bend`, plus a `share` of all that has none.

    Its value at the `pivot` stands. Each other keeps its `floors` from its neighbour on that side.
    """

    bend: int
    share: float
    pivot: int
    floors: tuple[float, ...]

    def held(self, values: Iterable[Any], further: Callable[[bool, Any, Any, float], Any]) -> Any:
        """`further(up, a, b, floor)` is the greater of a and b + floor, or the less."""
        held = list(values)
        for k in range(self.pivot + 1, len(held)):
            held[k] = further(True, held[k], held[k - 1], self.floors[k - 1])
        for k in reversed(range(self.pivot)):
            held[k] = further(False, held[k], held[k + 1], -self.floors[k])
        return held


def _further(up: bool, own: Array, other: Array, floor: float) -> Array:
    return (np.maximum if up else np.minimum)(own, other + floor)


@dataclass(frozen=True)
class Order:
    """Each term's bend (1, -1 or 0), and parts whose shares add up to 1 and floors to 0."""

    bends: tuple[int, ...]
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, bends: Sequence[int], middle: int, gaps: Array, weights: Array) -> "Order":
        """From the gaps (3, K - 1, n) of the terms without a bend, the convex and the concave."""
        last, signs = gaps.shape[1], set(bends) - {0}
        if len(signs) < 2:
            bend = max(signs, default=0)
            part = Part(bend, 1.0, (middle, 0, last)[bend], (0.0,) * last)
            return cls(tuple(bends), (part,))
        splits = []
        for share in (0.5, 0.25, 0.75, 0.0, 1.0):
            both = zip(gaps[1] + share * gaps[0], gaps[2] + (1 - share) * gaps[0], strict=True)
            floors, moved = zip(*(_floor(*each, weights) for each in both), strict=True)
            splits.append((sum(moved), share, floors))
        _, share, floors = min(splits, key=lambda split: split[0])
        concave = Part(-1, 1 - share, last, tuple(-floor for floor in floors))
        return cls(tuple(bends), (Part(1, share, 0, floors), concave))

    def applied(self, eta: Array, of_terms: Callable[[list[int]], Array]) -> Array:
        """Predictors (K, ...) in order, given what any terms add to them."""
        values = [eta]
        if len(self.parts) > 1:
            own = [of_terms(self.terms_of(part.bend)) for part in self.parts]
            values = [v + p.share * (eta - sum(own)) for v, p in zip(own, self.parts, strict=True)]
        for part, each in zip(self.parts, values, strict=True):
            eta = eta + (np.array(part.held(each, _further)) - each)
        return np.maximum.accumulate(eta)  # against rounding

    def terms_of(self, bend: int) -> list[int]:
        """The terms of that bend."""
        return [j for j, own in enumerate(self.bends) if own == bend]


def _floor(convex: Array, concave: Array, weights: Array) -> tuple[float, float]:
    """The d for which convex >= d and concave >= -d move these gaps least, and by how much."""
    floor = (convex.min() - concave.min()) / 2
    if convex.min() + concave.min() < 0:
        floor = np.quantile(
            np.r_[convex, -concave], 0.5, weights=np.tile(weights, 2), method="inverted_cdf"
        )
    moved = np.maximum(floor - convex, 0) + np.maximum(-floor - concave, 0)
    return float(floor), float(weights @ moved)
