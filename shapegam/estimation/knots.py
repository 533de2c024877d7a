"""Where curves on fixed knots may bend."""

import numpy as np

from shapegam.curve import Array
from shapegam.problem import Variable, evenly_ranked

_EVEN_SHARE = 0.25  # of the knots are spread over the range, so that thin tails get some


def spread_knots(values: Array, count: int) -> Array:
    """Up to `count` of the sorted values, with both ends: mostly at quantiles."""
    if len(values) <= count:
        return values
    rank = np.linspace(0, 1, len(values))
    blend = (1 - _EVEN_SHARE) * rank + _EVEN_SHARE * (values - values[0]) / (values[-1] - values[0])
    places = np.interp(np.linspace(0, 1, count), blend, np.arange(len(values)))
    return values[np.unique(np.rint(places).astype(np.intp))]


def smooth_knots(variable: Variable, n: int, curves: int) -> Array:
    """The knots of a smooth fit: the user's, or more as n grows and fewer as curves multiply."""
    values, wanted = variable.axis.quantiles, variable.knots
    if isinstance(wanted, tuple):
        return np.union1d(values[[0, -1]], [t for t in wanted if values[0] < t < values[-1]])
    if wanted is not None:
        return evenly_ranked(values, wanted)
    count = int(min(4.2 * n**0.3, 300, max(800 / curves, 3)))
    # With many rows, even the outermost thousandth can be long enough to bend.
    ends = zip(variable.axis.tails, (values[:2], values[-2:]), strict=True)
    tails = [tail for tail, gap in ends if np.ptp(gap) > np.ptp(values) / count]
    return np.unique(np.concatenate([spread_knots(values, count), *tails]))


def coarse_knots(variable: Variable, n: int) -> Array:
    """The few knots on which patterns are compared. A factor has one for each level."""
    if variable.columns:
        return variable.axis.values
    return evenly_ranked(variable.axis.quantiles, int(np.clip(round(2.2 * n**0.2), 6, 16)))
