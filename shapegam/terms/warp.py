"""The scale on which a curve's knots are about symmetric."""

from dataclasses import dataclass

import numpy as np

from shapegam.support.arrays import Array


@dataclass(frozen=True)
class Warp:
    """Takes the knots' range to [0, 1], by the log of the distance from one end plus `shift`.

    Distances are over the signed `span`. Without a shift there is no log.
    """

    origin: float
    span: float
    shift: float = 0.0

    @classmethod
    def of(cls, knots: Array) -> "Warp":
        """The shift puts the median halfway between the first and the last decile."""
        last = len(knots) - 1
        deciles = np.interp(
            [0.1 * last, 0.5 * last, 0.9 * last], np.arange(last + 1), knots
        ).tolist()
        for ordered, own in ((knots, deciles), (knots[::-1], deciles[::-1])) if last > 2 else ():
            origin, span = float(ordered[0]), float(ordered[-1] - ordered[0])
            low, middle, high, second = ((x - origin) / span for x in (*own, ordered[1]))
            if high - middle >= 1.5 * (middle - low):
                shift = (middle**2 - low * high) / (high - 2 * middle + low)
                return cls(origin, span, max(shift, second / 2))
        return cls(knots[0], knots[-1] - knots[0])

    def forward(self, x: Array) -> Array:
        """Places on this scale."""
        unit = (x - self.origin) / self.span
        unit = np.log1p(unit / self.shift) / np.log1p(1 / self.shift) if self.shift else unit
        return unit if self.span > 0 else 1 - unit

    def back(self, places: Array) -> Array:
        """The inverse."""
        unit = places if self.span > 0 else 1 - places
        unit = np.expm1(unit * np.log1p(1 / self.shift)) * self.shift if self.shift else unit
        return self.origin + self.span * unit
