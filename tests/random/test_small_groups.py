"""The fixed part outside the gaussian family, where each level's rows say little."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import shapegam as sg


@pytest.fixture(scope="module")
def triples():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(2500), 3)
    x, own = rng.integers(-4, 5, len(g)) / 2, rng.normal(size=2500)[g]
    event = rng.binomial(1, special.expit(-2 + x + 2 * own))
    size = rng.gamma(1, np.exp(x + own))
    return pd.DataFrame({"g": g, "x": x, "event": event, "size": size, "f": g % 3})


@pytest.mark.parametrize(("term", "smooth"), [("inc", True), ("auto", True), ("inc", False)])
def test_curves_are_not_shrunken(triples, term, smooth):
    """The joint mode gives about -3.2, -1.5 and 0.2."""
    model = sg.fit(f"event ~ {term}(x) + (1 | g)", triples, family="binomial", smooth=smooth)
    assert model.converged
    assert_allclose(model.predict({"x": [-2, 0, 2]}, type="link"), [-4, -2, 0], atol=0.3)
    deviance = -2 * np.log(np.where(triples["event"], model.fitted, 1 - model.fitted)).sum()
    assert_allclose(model.deviance, deviance)


def test_a_gamma_has_its_intercept_and_dispersion(triples):
    model = sg.fit("size ~ x + (1 | g)", triples, family="gamma")
    assert_allclose(model.coef(), [0, 1], atol=0.06)
    assert_allclose(model.dispersion, 1, rtol=0.08)


def test_an_exact_curve_does_not_follow_the_tilt_over_a_run_of_zeros(triples):
    rows = triples[:600].assign(event=lambda own: own["event"] * (own["x"] > -1.2))
    with pytest.warns(sg.errors.SeparationWarning):
        model = sg.fit("event ~ inc(x) + (1 | g)", rows, family="binomial", smooth=False)
    low, middle = model.predict({"x": [-2, 0]}, type="link")
    assert -50 < low < -7 and -3 < middle < -1


def test_the_tests_of_a_factor_agree_with_its_coefficient(triples):
    rows = triples[:600].assign(f=lambda own: own["x"] > 1.8)
    formula = "event ~ x + {}(1 | g)"
    small, large = (sg.fit(formula.format(f), rows, family="binomial") for f in ("", "C(f) + "))
    wald = large.coef_table()["statistic"].filter(like="C(f)").iloc[0] ** 2
    gain = -np.diff(sg.anova(small, large, runs=1, n_jobs=1)["deviance"])
    assert_allclose(gain, wald, atol=0.1, rtol=0.1)
    assert_allclose(large.term_tests()["p_effect"].dropna(), special.chdtrc(1, wald), atol=0.03)
