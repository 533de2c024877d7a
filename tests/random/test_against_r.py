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


@pytest.mark.parametrize("name", R["glmer"])
def test_the_fixed_part_and_its_errors_are_glmers(name):
    """By quadrature, bar the crossed model. glmer is not REML, so few levels lower its sds."""
    case = R["glmer"][name]
    model, errors = refit(case), np.sqrt(case["vcov"][:: len(case["beta"]) + 1])
    assert_allclose(np.sort(model.random_sd), case["sd"], rtol=0.06)
    assert_allclose((model.coef() - case["beta"]) / errors, 0, atol=0.2 if "few" in name else 0.04)
    assert_allclose(model.coef_table()["std_error"], errors, rtol=0.04)
    assert_allclose(np.diag(model.vcov()), model.coef_table()["std_error"] ** 2)


@pytest.mark.parametrize("name", R["mgcv"])
def test_other_families_have_about_mgcvs_variances(name):
    """mgcv maximises the likelihood in the dispersion or theta too, where we use residuals."""
    case = R["mgcv"][name]
    model = refit(case)
    assert_allclose(np.sort(model.random_sd), case["sd"], rtol=0.02)
    if case["theta"][0]:
        assert_allclose(1 / model.family.parameter, case["theta"], rtol=0.1)
