"""A Cox model's baseline hazard."""

from dataclasses import dataclass

import numpy as np

from shapegam.design.problem import Problem
from shapegam.kernels import risk
from shapegam.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard at a link of `origin`, at each event time of each stratum in turn.

    Stratum s has the places from `firsts[s]` to `firsts[s + 1]`, and was followed up to `ends[s]`.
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
        sets, ends = hazards.sets, np.zeros(hazards.sets.strata.max() + 1)
        np.maximum.at(ends, sets.strata, sets.stop)
        hazard = risk.sum_so_far(hazards.steps, sets.opens)[:-1]
        firsts = np.searchsorted(sets.time_strata, np.arange(len(ends) + 1))
        return cls(sets.times, hazard, hazards.top, firsts, ends, int(problem.copies @ sets.event))

    def at(self, times: Array, strata: Array) -> Array:
        """The cumulative hazard (rows, times); NaN in stratum -1, and beyond the follow-up."""
        present, places = np.unique(strata, return_inverse=True)
        table = np.full((len(present), len(times)), np.nan)
        for row, s in zip(table, present.tolist(), strict=True):
            if s >= 0:
                own = slice(int(self.firsts[s]), int(self.firsts[s + 1]))
                row[:] = np.append(0.0, self.hazard[own])[
                    self.times[own].searchsorted(times, "right")
                ]
                row[times > self.ends[s]] = np.nan
        return table[places]
