import numpy as np
import pytest
from own_losses import LogGamma

import shapegam as sg


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_a_loss_with_a_link_finds_its_own_start(table, unit):
    data = table.assign(size=unit * table["size"])
    own, built_in = (sg.fit("size ~ a + g", data, family=f) for f in (LogGamma(), "gamma"))
    np.testing.assert_allclose(own.coef(), built_in.coef(), atol=1e-6)
    assert np.isnan(own.aic)
    own = sg.fit("size ~ a + g", data, family=LogGamma(), cov_type="nonrobust")
    with pytest.raises(sg.InputError, match="log gamma family has no distribution"):
        own.predict_interval(kind="prediction")
