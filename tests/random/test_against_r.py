"""All-linear mixed models against the stored fits of tests/from_r/mixed_models.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapegam as sg

R = json.loads((Path(__file__).parents[1] / "from_r" / "mixed_models.json").read_text())


def refit(case):
    table, weights = pd.DataFrame(R["tables"][case["table"][0]]), case.get("weighted", [0])[0]
    options = {"family": case["family"][0], "weights": "w" if weights else None}
    return sg.fit(case["formula"][0], table, cov_type="nonrobust", **options)


@pytest.mark.parametrize("name", R["lmer"])
def test_gaussian_fits_are_lmers(name):
    case = R["lmer"][name]
    model = refit(case)
    assert_allclose(np.sort(model.random_sd), case["sd"], rtol=1e-4)  # so a zero is exact
    assert_allclose(model.dispersion**0.5, case["sigma"], rtol=1e-5)
    assert_allclose(model.predict(), case["link"], atol=1e-4)
    assert_allclose(model.coef(), case["beta"], atol=1e-4)
    assert_allclose(model.vcov().to_numpy().ravel(), case["vcov"], atol=1e-5 * max(case["vcov"]))


@pytest.mark.parametrize("name", ["counts", "events"])
def test_known_dispersions_give_mgcvs_laplace_reml(name):
    case = R["mgcv"][name]
    model = refit(case)
    assert_allclose(np.sort(model.random_sd), case["sd"], rtol=1e-4)
    assert_allclose(model.predict(type="link"), case["link"], atol=1e-4)
    assert_allclose(model.edf, case["edf"], rtol=1e-4)
    assert_allclose(model.coef_table()["std_error"], case["error"], rtol=1e-4)


@pytest.mark.parametrize("name", ["sizes", "bursts"])
def test_other_families_are_near_mgcvs(name):
    """mgcv maximises the likelihood in the dispersion or theta too, where we use residuals."""
    case = R["mgcv"][name]
    model = refit(case)
    assert_allclose(np.sort(model.random_sd), case["sd"], rtol=0.02)
    assert_allclose(model.predict(type="link"), case["link"], atol=0.03)
    if case["theta"][0]:
        assert_allclose(1 / model.family.parameter, case["theta"], rtol=0.1)


@pytest.mark.parametrize("name", R["glmer"])
def test_glmers_maximum_likelihood_is_a_little_below_reml(name):
    case = R["glmer"][name]
    model = refit(case)
    assert 1 < model.random_sd.iloc[0] / case["sd"][0] < 1.07
    assert_allclose(model.predict(type="link"), case["link"], atol=0.1)
