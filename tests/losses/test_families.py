"""Families with a parameter of their own, at their extremes."""

import numpy as np
import pytest
from scipy import special, stats

import shapegam as sg
from shapegam.losses.mixtures import least_count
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


def compound(mean, power, dispersion):
    """Each number of gammas' chance (k, 1), and the distribution of their sum."""
    counts, rate = np.arange(1, 3_000)[:, None], mean ** (2 - power) / (dispersion * (2 - power))
    size = dispersion * (power - 1) * mean ** (power - 1)
    sums = stats.gamma(counts * (2 - power) / (power - 1), scale=size)
    return stats.poisson.logpmf(counts, rate), sums, rate


@pytest.mark.parametrize("power", [1.02, 1.3, 1.5, 1.8, 1.98])
@pytest.mark.parametrize("dispersion", [30.0, 1.0, 0.1, 0.03])
def test_tweedie_sums_match_every_term_written_out(power, dispersion):
    family, mean = Tweedie.of(parameter=power), np.geomspace(0.02, 6, 40)
    y = mean * np.exp(np.random.default_rng(0).normal(0, min(dispersion, 1) ** 0.5, 40))
    chances, sums, rate = compound(mean, power, dispersion)
    expected = special.logsumexp(chances + sums.logpdf(y), axis=0)
    found = family._log_density(y, mean, np.full(40, dispersion))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    expected, few = np.exp(-rate) + np.sum(np.exp(chances) * sums.cdf(y), axis=0), rate < 100
    np.testing.assert_allclose(family.cdf(y, mean, 1.0, dispersion)[few], expected[few], atol=1e-11)


@pytest.mark.parametrize("guess", [0.0, 1.0, 1e30])
def test_the_least_count_does_not_depend_on_the_guess(guess):
    mean = np.geomspace(0.01, 1e7, 50)

    def surplus(y, rows):
        return stats.poisson.cdf(y, mean[rows]) - 0.9

    found = least_count(surplus, 0 * mean, 1e60 + mean, np.ones(50), guess * mean)
    np.testing.assert_array_equal(found, stats.poisson.ppf(0.9, mean))
