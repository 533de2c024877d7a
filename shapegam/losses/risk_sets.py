"""Who is at risk at each event time, and Cox's partial likelihood over those sets.

The partial likelihood is a Poisson one at the best baseline hazard. So its score is each row's
event less its expected number m, and its curvature is diag(m) less what the baseline could follow:
the outer product of each risk set's mean. Every sum is a pass over the rows and one over the times.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapegam.kernels import risk
from shapegam.support.arrays import Array

_SAME_TIME = 1.5e-8  # of the mean time, as in R: arithmetic on equal times must leave them tied


def _ranked(times: Array) -> tuple[Array, Array]:
    """The distinct times, and each one's place among them."""
    distinct, ranks = np.unique(times, return_inverse=True)
    new = np.diff(distinct, prepend=-np.inf) > _SAME_TIME * np.abs(distinct).mean()
    return distinct[new], (np.cumsum(new) - 1)[ranks]


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Each row is at risk after `start`, if there is one, and up to `stop`.

    Event times are numbered through the strata. A row is at risk at those after its `entry` and up
    to its `exit`. Either is -1 if there is none. `prior` (n,) is added to the scores.
    """

    start: Array | None
    stop: Array
    event: Array
    strata: Array
    prior: Array | None = None

    def take(self, rows: Array) -> "RiskSets":
        """The same on some rows, without the prior."""
        start = None if self.start is None else self.start[rows]
        return RiskSets(start, self.stop[rows], self.event[rows], self.strata[rows])

    @cached_property
    def _index(self) -> tuple[Array, Array, Array]:
        ends = np.array([self.stop] if self.start is None else [self.stop, self.start])
        times, ranks = _ranked(ends.ravel())
        keys = self.strata * len(times) + ranks.reshape(ends.shape)
        distinct, places = keys, keys
        if self.strata.any():
            distinct, places = np.unique(keys, return_inverse=True)
        marked = np.zeros(places.max() + 1, bool)
        marked[places.reshape(ends.shape)[0, self.event]] = True
        events = distinct[marked] if self.strata.any() else np.flatnonzero(marked)
        strata, last = events // len(times), (np.cumsum(marked) - 1)[places.reshape(ends.shape)]
        last[np.append(strata, -1)[last] != self.strata] = -1
        last[:, last[0] == last[1] if len(last) > 1 else []] = -1
        return times[events % len(times)], strata, last

    @property
    def times(self) -> Array:
        """The event times (T,)."""
        return self._index[0]

    @property
    def time_strata(self) -> Array:
        """The stratum of each."""
        return self._index[1]

    @property
    def exit(self) -> Array:
        """Each row's last event time."""
        return self._index[2][0]

    @cached_property
    def entry(self) -> Array | None:
        """The last one before each row's start; None if no row misses any."""
        places = self._index[2][1:]
        return places[0] if (places >= 0).any() else None

    @cached_property
    def opens(self) -> Array:
        """Which event times are the first of their stratum."""
        return np.diff(self.time_strata, prepend=-1) != 0

    @cached_property
    def _events(self) -> tuple[Array, Array]:
        rows = np.flatnonzero(self.event & (self.exit >= 0))
        return rows, self.exit[rows]

    def over_events(self, values: Array) -> Array:
        """Row values (n,) summed over each time's events."""
        rows, places = self._events
        return np.bincount(places, values[rows], len(self.times))

    def over_sets(self, values: Array) -> Array:
        """The same over each time's risk set."""
        sums = np.bincount(self.exit + 1, values, len(self.times) + 1)
        if self.entry is not None:
            sums -= np.bincount(self.entry + 1, values, len(sums))
        risk.sum_later(sums[1:, None], self.opens)
        return sums[1:]

    def while_at_risk(self, values: Array, at_event: Array) -> Array:
        """Values (T,) summed over each row's times, plus `at_event` (T,) if it has the event."""
        so_far, (rows, places) = risk.sum_so_far(values, self.opens), self._events
        sums = so_far[self.exit] if self.entry is None else so_far[self.exit] - so_far[self.entry]
        sums[rows] += at_event[places]
        return sums


class Hazards:
    """The risk sets at some links (n,), for rows of these weights that stand for so many copies.

    At each time, `mass` is the events' weight, `total` the risk and `share` the events' part of it.
    """

    def __init__(self, sets: RiskSets, link: Array, weights: Array, copies: Array) -> None:
        self.sets, self.link, self.weights, self.top = sets, link, weights, float(link.max())
        self.risk = weights * np.exp(link - self.top)
        own = np.maximum(sets.over_events(self.risk), 1e-290)
        self.total = np.maximum(sets.over_sets(self.risk), own)
        self.mass, self.share = sets.over_events(weights), own / self.total
        self.counts = sets.over_events(copies)
        self._logs, self.gone, self.gone_squared = risk.efron(self.share, self.counts)

    @cached_property
    def saturated(self) -> float:
        """The log likelihood where each time's events hold all of its risk."""
        logs = risk.efron(np.ones(len(self.mass)), self.counts)[0]
        return float(-self.mass @ (np.log(self.mass) + logs))

    @property
    def loglik(self) -> float:
        """The log partial likelihood."""
        seen = self.sets.over_events(self.weights * (self.link - self.top))
        return float(np.sum(seen - self.mass * (np.log(self.total) + self._logs)))

    @property
    def deviance(self) -> float:
        """Twice what that lacks of the saturated one; infinite if a whole risk set underflows."""
        value = 2 * (self.saturated - self.loglik)
        value -= 0.0 if self.sets.prior is None else 2 * float(self.sets.prior @ self.link)
        return max(value, 0.0) if self.total.min(initial=1.0) > 1e-290 else np.inf

    @cached_property
    def steps(self) -> Array:
        """The hazard at each time, for a unit of `risk`."""
        return self.mass * (1 + self.share * self.gone) / self.total

    @cached_property
    def spared(self) -> Array:
        """The part of that which a tied event escapes."""
        return self.mass * self.gone / self.total

    @cached_property
    def exposure(self) -> Array:
        """Each row's cumulative hazard, likewise."""
        return np.maximum(self.sets.while_at_risk(self.steps, -self.spared), 0.0)

    def working(self) -> tuple[Array, Array]:
        """Each row's expected events (1, 1, n), and its martingale residual (1, n)."""
        expected = self.risk * self.exposure
        score = self.weights * self.sets.event - expected
        score += 0.0 if self.sets.prior is None else self.sets.prior
        return expected[None, None], score[None]

    def drawn(self, link: Array, rng: np.random.Generator) -> RiskSets:
        """New times for rows at these links (n,), under this baseline hazard.

        A row with an event shows no time of censoring, so that is drawn from the later rows'.
        """
        sets, order = self.sets, np.lexsort((~self.sets.event, self.sets.stop))
        leaving = np.cumsum(~sets.event[order] / np.arange(len(order), 0, -1))
        later = np.searchsorted(leaving, leaving + rng.exponential(size=len(order)))
        limit = np.append(sets.stop[order], np.inf)[later][np.argsort(order)]
        limit = np.where(sets.event, limit, sets.stop)
        so_far, first = np.cumsum(self.steps), np.searchsorted(sets.time_strata, sets.strata)
        first = first if sets.entry is None else np.maximum(first, sets.entry + 1)
        needed = np.append(0.0, so_far)[first] + rng.exponential(np.exp(self.top - link))
        at = np.maximum(np.searchsorted(so_far, needed), first)
        inside = (np.append(sets.time_strata, -1)[at] == sets.strata) & (sets.exit >= 0)
        times = np.where(inside, np.append(sets.times, np.inf)[at], np.inf)
        stop = np.minimum(np.minimum(times, limit), sets.stop.max())
        return RiskSets(sets.start, stop, inside & (times <= limit), sets.strata)

    def means(self, x: Array) -> tuple[Array, Array]:
        """The mean of x (n,) in each risk set, and how it moves as tied events go."""
        mean = self.sets.over_sets(self.risk * x) / self.total
        return mean, self.share * mean - self.sets.over_events(self.risk * x) / self.total

    def scores(self, x: Array, factors: Array | float = 1.0) -> Array:
        """Each row's part (n,) of the score along x, times `factors` at each time (Lin and Wei)."""
        (mean, move), sets = self.means(x), self.sets
        rate, spared = factors * self.steps, factors * self.spared
        spared_x = spared * mean + factors * self.mass / self.total * self.gone_squared * move
        rate_x = rate * mean + spared * move + self.share * (spared_x - spared * mean)
        owed = x * sets.while_at_risk(rate, -spared) - sets.while_at_risk(rate_x, -spared_x)
        nothing, centre = 0 * mean, mean + self.gone * move
        own = x * sets.while_at_risk(nothing, nothing + factors)
        own -= sets.while_at_risk(nothing, factors * centre)
        return self.weights * own - self.risk * owed
