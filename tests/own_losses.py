"""A loss from outside the package, for the tests that need one."""

import numpy as np

from shapegam.losses import Loss


class LogGamma(Loss):
    name, link_name = "log gamma", "log"

    def mean(self, eta):
        return np.exp(eta)

    def unit_deviance(self, y, eta):
        return 2 * (y * np.exp(-eta) - np.log(y) + eta - 1)[0]

    def working(self, y, eta, weights):
        return weights[None, None], weights * (y * np.exp(-eta) - 1)
