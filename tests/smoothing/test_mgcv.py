"""Smooth fits beside mgcv's, which from_r/smooth_fits.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shapegam as sg

STORED = json.loads((Path(__file__).parents[1] / "from_r" / "smooth_fits.json").read_text())
TABLE = pd.DataFrame(STORED["table"])


def formula(response, shapes, sp):
    curves = (
        f"{shape}({x}, knots={STORED['knots'][x]}, sp={amount})"
        for shape, x, amount in zip(shapes, "ab", sp, strict=True)
    )
    return f"{response} ~ {' + '.join(curves)} + z"


@pytest.mark.parametrize(
    "peer", STORED["fixed"], ids=lambda peer: peer["family"] + "-weighted" * peer["weighted"]
)
def test_given_knots_and_sp_it_is_mgcvs_model(peer):
    model = sg.fit(
        formula(peer["family"], ("s", "s"), peer["sp"]),
        TABLE,
        family=peer["family"],
        weights="w" if peer["weighted"] else None,
        cov_type="nonrobust",
    )
    np.testing.assert_allclose(model.fitted, peer["fitted"], rtol=1e-6)
    np.testing.assert_allclose(model.term_tests()["edf"], peer["term_edf"], rtol=1e-6)
    assert model.edf == pytest.approx(peer["edf"], rel=1e-6)
    assert model.deviance == pytest.approx(peer["deviance"], rel=1e-8)
    z = model.coef_table().loc["z"]
    assert [z["estimate"], z["std_error"]] == pytest.approx([peer["z"], peer["z_error"]], rel=1e-6)


def test_with_shapes_it_is_mgcvs_constrained_least_squares():
    peer = STORED["constrained"]
    model = sg.fit(formula("gaussian", ("inc", "ccv"), peer["sp"]), TABLE)
    np.testing.assert_allclose(model.fitted, peer["fitted"], atol=1e-8)


@pytest.mark.parametrize("name", STORED["defaults"])
def test_default_smooths_lie_within_mgcvs_errors(name):
    """The bases and the penalties differ, so the fits can only be close."""
    peer, data = STORED["defaults"][name], sg.datasets.load(name)

    def distances(formula):
        """In mgcv's standard errors: the root mean square, and the largest."""
        model = sg.fit(formula, data, family=peer["family"])
        assert model.nobs == peer["nobs"]
        z = (model.predict(data.iloc[peer["rows"]], "link") - peer["link"]) / peer["error"]
        return np.sqrt(np.mean(z**2)), np.abs(z).max()

    typical, largest = distances(peer["formula"])
    assert typical < 0.5 and largest < 2
    # Straight lines miss the bound, so it does test the curves.
    assert distances(peer["formula"].replace("s(", "("))[0] > 0.9
