import numpy as np
import pytest

import shapegam as sg
from shapegam.losses import Loss


class LogGamma(Loss):
    name, link_name = "log gamma", "log"

    def mean(self, eta):
        return np.exp(eta)

    def unit_deviance(self, y, eta):
        return 2 * (y * np.exp(-eta) - np.log(y) + eta - 1)[0]

    def working(self, y, eta, weights):
        return weights[None, None], weights * (y * np.exp(-eta) - 1)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_a_loss_with_a_link_finds_its_own_start(table, unit):
    data = table.assign(size=unit * table["size"])
    own, built_in = (sg.fit("size ~ a + g", data, family=f) for f in (LogGamma(), "gamma"))
    np.testing.assert_allclose(own.coef(), built_in.coef(), atol=1e-6)
    assert np.isnan(own.aic)
    own = sg.fit("size ~ a + g", data, family=LogGamma(), cov_type="nonrobust")
    with pytest.raises(sg.InputError, match="log gamma family has no distribution"):
        own.predict_interval(kind="prediction")
