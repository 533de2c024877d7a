"""Times to an event, under proportional hazards."""

import numpy as np

from shapegam.losses.counts import LogPoisson
from shapegam.support.arrays import Array

_WIDEST = 100.0  # log hazard ratios between events; only a fit that runs away gets there


class Cox(LogPoisson):
    """Given its baseline hazard, each row's event is a Poisson count. See risk_sets.py."""

    name, timed, adds_up = "cox", True, False
    tolerance = 1e-11  # the deviance is large beside what a fit gains

    def start(self, average: Array) -> Array:
        return np.zeros(average.shape)

    def separates(self, y: Array, eta: Array) -> bool:
        return bool(y.any()) and bool(np.ptp(eta[y > 0]) > _WIDEST)

    @property
    def title(self) -> str:
        return "cox, proportional hazards with Efron's ties"
