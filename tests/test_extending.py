"""A new term and a new loss, from outside the package. docs/architecture.md walks through them."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import least_squares

import shapegam as sg
from shapegam.losses import LOSSES, Loss
from shapegam.results.saving.schema import RECORDS
from shapegam.terms import TERMS, Effect, Term


class Wave(Effect):
    def entries(self, x):
        return np.broadcast_to([[0], [1]], (2, len(x))), np.array([np.sin(x), np.cos(x)])


class WaveTerm(Term):
    def flat(self):
        return Wave(knots=self.axis.quantiles[[0, -1]], values=np.zeros(2))


class Huber(Loss):
    name = "huber"

    def unit_deviance(self, y, eta):
        size = np.abs(y - eta)[0]
        return np.where(size < 0.5, size**2, size - 0.25)

    def working(self, y, eta, weights):
        weight = weights / np.maximum(2 * np.abs(y - eta), 1)
        return weight[None], weight * (y - eta)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TERMS, "wave", WaveTerm)
    monkeypatch.setitem(RECORDS, "Wave", (Wave, "knots values"))
    monkeypatch.setitem(LOSSES, "huber", Huber)


def test_they_fit_as_scipy_and_statsmodels_do(table):
    x = np.c_[np.ones(len(table)), table["z"], np.sin(table["b"]), np.cos(table["b"])]
    exactly = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "loss": "huber", "f_scale": 0.5}
    peer = least_squares(lambda b: x @ b - table["y"], np.zeros(4), lambda b: x.copy(), **exactly)
    model = sg.fit("y ~ wave(b) + z", table, family="huber")
    np.testing.assert_allclose(model.coef(), peer.x, atol=1e-5)
    bands = sg.fit("y ~ wave(b) + z", table, cov_type="nonrobust").predict_interval()
    expected = sm.OLS(table["y"], x).fit().get_prediction().conf_int()
    np.testing.assert_allclose(bands[["lower", "upper"]], expected, atol=1e-8)


def test_they_work_with_the_rest(table, tmp_path):
    model = sg.fit("y ~ auto(a) + wave(b, by=g) + auto(t)", table, family="huber")
    assert list(model.pattern) == ["cvx", "s", "s", "s", "zero"] and len(model.plot().axes) == 4
    model.save(tmp_path / "model.json")
    loaded = sg.load(tmp_path / "model.json")
    assert str(loaded) == str(model) and loaded.predict(table).equals(model.fitted)
