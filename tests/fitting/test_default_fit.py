"""The default fit from end to end, and what it says when it cannot do well."""

import numpy as np
import pandas as pd
import pytest

import shapegam as sg
from shapegam.solvers import native


def test_the_headline_example(pima):
    before = pima.copy()
    formula = "test ~ inc(glucose) + ccv(bmi) + auto(age) + auto(diastolic) + pregnant"
    model = sg.fit(formula, pima, family="binomial")
    assert model.pattern.to_dict() == {
        "glucose": "inc",
        "bmi": "ccv",
        "age": "ccv",
        "diastolic": "zero",
    }
    complete = pima.dropna(subset=["glucose", "bmi", "diastolic"])
    assert model.fitted.index.equals(complete.index)
    assert np.sum(model.residuals**2) == pytest.approx(model.deviance)
    for expected in (
        formula,
        "724 used, 44 dropped",
        "discovered",
        "Deviance explained",
        "pregnant",
    ):
        assert expected in str(model.summary())
    assert len(model.plot().axes) == 5
    pd.testing.assert_frame_equal(pima, before)
    with pytest.raises(AttributeError, match="immutable"):
        model.deviance = 0


@pytest.mark.parametrize("formula", ["y ~ inc(x)", "y ~ cvx(x)", "y ~ auto(x)", "y ~ x"])
def test_separable_data_give_a_finite_fit(formula):
    x = np.random.default_rng(0).normal(size=200)
    with pytest.warns(sg.SeparationWarning, match="weak penalty"):
        model = sg.fit(formula, {"x": x, "y": x > 0}, family="binomial")
    assert np.abs(model.predict(type="link")).max() < 60
    assert (model.predict(type="class") == (x > 0)).mean() > 0.97


def test_separable_classes_predict_well():
    wine = sg.datasets.load("wine")
    with pytest.warns(sg.SeparationWarning):
        model = sg.fit("cultivar ~ s(.)", wine[::2], family="multinomial")
    assert (model.predict(wine[1::2], "class") == wine["cultivar"][1::2]).mean() > 0.9


def test_exact_likelihood_that_does_not_exist_is_named(pima):
    with pytest.warns(sg.SeparationWarning, match="does not exist"):
        sg.fit("test ~ inc(glucose)", pima, family="binomial", smooth=False)


def test_the_wrong_event_is_noticed(pima):
    with pytest.warns(sg.ShapeWarning, match="glucose.*falls.*event="):
        sg.fit("test ~ inc(glucose)", pima, family="binomial", event=0)


def test_stopping_short_is_named(table, monkeypatch):
    monkeypatch.setattr(native, "_MAX_ROUNDS", 2)
    with pytest.warns(sg.ConvergenceWarning):
        assert not sg.fit("y ~ cvx(a) + inc(b)", table, smooth=False).converged


def test_multinomial_shapes_hold_for_each_class(table):
    model = sg.fit("kind ~ cvx(a) + z", table, family="multinomial")
    assert list(model.pattern.index) == ["a[A]", "a[B]"] and list(model.coef()) == ["A", "B"]
    grid = pd.DataFrame({"a": np.linspace(-2, 2, 101), "z": 0.0})
    chances = model.predict(grid)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (np.diff(np.log(chances[["A", "B"]].div(chances["C"], axis=0)), 2, axis=0) > -1e-9).all()
    assert len(model.plot().axes) == 4


def test_labelled_responses_are_predicted_as_probabilities(table):
    labelled = table.assign(hit=table["hit"].map({0: "no", 1: "yes"}))
    model, coded = (sg.fit("hit ~ inc(b)", data, family="binomial") for data in (labelled, table))
    pd.testing.assert_frame_equal(model.predict_interval(), coded.predict_interval())
    assert ((model.predict(type="class") == "yes") == (model.fitted > 0.5)).all()
