"""A Cox model's baseline hazard."""

from dataclasses import dataclass

import numpy as np

from shapegam.design.problem import Problem
from shapegam.kernels import risk
from shapegam.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard at a link of `origin`, at each event time of each stratum in turn.

    Stratum s has the places from `firsts[s]` to `firsts[s + 1]`, and was followed from
    `ends[0, s]` to `ends[1, s]`.
    """

    times: Array
    hazard: Array
    origin: float
    firsts: Array
    ends: Array
    events: int

    @classmethod
    def of(cls, problem: Problem, link: Array) -> "Baseline":
        """Breslow's estimate at these links (1, n), with Efron's correction for ties."""
        hazards = problem.hazards(link - problem.offset)
        sets, ends = hazards.sets, np.tile([[np.inf], [0]], hazards.sets.strata.max() + 1)
        np.minimum.at(ends[0], sets.strata, 0.0 if sets.start is None else sets.start)
        np.maximum.at(ends[1], sets.strata, sets.stop)
        hazard = risk.sum_so_far(hazards.steps, sets.opens)[:-1]
        firsts = np.searchsorted(sets.time_strata, np.arange(ends.shape[1] + 1))
        return cls(sets.times, hazard, hazards.top, firsts, ends, int(problem.copies @ sets.event))

    def at(self, times: Array, strata: Array) -> Array:
        """The cumulative hazard (rows, times); NaN in stratum -1, and outside the follow-up."""
        present, places = np.unique(strata, return_inverse=True)
        table = np.full((len(present), len(times)), np.nan)
        for row, s in zip(table, present.tolist(), strict=True):
            if s >= 0:
                own = slice(int(self.firsts[s]), int(self.firsts[s + 1]))
                row[:] = np.append(0.0, self.hazard[own])[
                    self.times[own].searchsorted(times, "right")
                ]
                row[(times < self.ends[0, s]) | (times > self.ends[1, s])] = np.nan
        return table[places]
