"""Families with a parameter of their own, at their extremes."""

import numpy as np
import pytest

import shapegam as sg
from shapegam.losses.tweedie import Tweedie


@pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
@pytest.mark.parametrize("family", ["tweedie", "negative_binomial"])
@pytest.mark.parametrize("events", [0, 1, 2])
def test_almost_no_events(table, family, events):
    model = sg.fit(
        "y ~ cvx(a) + inc(b)", table[:50].assign(y=3.0 * (np.arange(50) < events)), family=family
    )
    assert (
        np.isfinite(model.aic) and model.edf >= 0 and model.predict_interval().notna().all().all()
    )


@pytest.mark.parametrize("dispersion", [0.05, 0.002])
def test_the_tweedie_distribution_of_many_small_claims(dispersion):
    family, rng = Tweedie.of(parameter=1.4), np.random.default_rng(0)
    drawn = family.sample(np.zeros((1, 200_000)), np.ones(200_000), dispersion, rng)
    chances = np.array([0.01, 0.3, 0.5, 0.9, 0.99])
    found = family.cdf(np.quantile(drawn, chances), np.ones(5), 1.0, dispersion)
    np.testing.assert_allclose(found, chances, atol=0.003)
