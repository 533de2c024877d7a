import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import shapegam as sg
from shapegam.estimation import native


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


@pytest.mark.parametrize(
    ("shape", "truth"),
    [("cvx", np.abs), ("inc", lambda x: 1.0 * (x > 0.2)), ("s", lambda x: np.sin(6 * x))],
)
def test_error_is_small_and_falls_with_n(shape, truth):
    errors = []
    for n in [500] * 4 + [50_000] * 4:
        rng = np.random.default_rng(len(errors))
        x = rng.uniform(-1, 1, n)
        model = sg.fit(f"y ~ {shape}(x)", {"x": x, "y": truth(x) + 0.5 * rng.normal(size=n)})
        errors.append(np.sqrt(np.mean((model.fitted - truth(x)) ** 2)))
    assert np.mean(errors[:4]) < 0.1 and np.mean(errors[4:]) < 0.6 * np.mean(errors[:4])


def test_noise_free_data_are_reproduced():
    x = np.linspace(0, 1, 400)
    assert np.abs(sg.fit("y ~ cvx(x)", {"x": x, "y": np.exp(2 * x)}).residuals).max() < 0.01
    assert sg.fit("y ~ auto(x)", {"x": x, "y": 3 * x}).pattern["x"] == "lin"


def test_a_fixed_smoothing_parameter_runs_from_interpolation_to_a_line(table):
    stiff = sg.fit("y ~ s(a, sp=1e8)", table).fitted
    np.testing.assert_allclose(
        stiff, np.polyval(np.polyfit(table["a"], table["y"], 1), table["a"]), atol=1e-5
    )
    free = sg.fit("y ~ s(k, sp=0)", table).fitted
    np.testing.assert_allclose(free, table.groupby("k")["y"].transform("mean"), atol=1e-9)
    knots = (
        sg.fit("y ~ cvx(a, knots=[-0.5, 0.25]) + inc(b, knots=6)", table)
        .curves()
        .groupby("term")["x"]
    )
    assert list(knots.get_group("a"))[1:-1] == [-0.5, 0.25] and len(knots.get_group("b")) == 6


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


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("shape", ["inc", "s", "inc_ccv", "auto"])
def test_a_far_outlier_in_x_leaves_the_rest_alone(family, shape):
    rng = np.random.default_rng(1)
    x = np.append(rng.uniform(0, 1, 999), 1e6)
    eta = 2 * np.sqrt(np.minimum(x, 1)) - 1
    y = {
        "gaussian": rng.normal(eta, 0.5),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }[family]
    link = sg.fit(f"y ~ {shape}(x)", {"x": x, "y": y}, family=family).predict(type="link")
    assert np.isfinite(link).all() and np.sqrt(np.mean((link - eta)[:-1] ** 2)) < 0.22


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


def test_a_curve_per_level_equals_separate_fits(table):
    model = sg.fit("y ~ cvx(a, by=g)", table, smooth=False)
    assert list(model.pattern.index) == ["a:g[p]", "a:g[q]", "a:g[r]"]
    apart = sum(sg.fit("y ~ cvx(a)", part, smooth=False).deviance for _, part in table.groupby("g"))
    assert model.deviance == pytest.approx(apart, rel=1e-8)


@pytest.mark.parametrize("smooth", [True, False])
def test_a_numeric_multiplier_gives_an_uncentred_curve(table, smooth):
    data = table.assign(y=table["z"] * (2 + table["a"] ** 2))
    model = sg.fit("y ~ cvx(a, by=z)", data, smooth=smooth)
    np.testing.assert_allclose(
        model.predict({"a": [0.0, 0.5], "z": [1.0, -2.0]}), [2, -4.5], atol=0.02
    )


def test_ordered_levels_count_by_their_order(table):
    order = ["p", "r", "q"]
    coded = sg.fit("y ~ inc(g)", table.assign(g=table["g"].map(order.index)))
    ordered = sg.fit("y ~ inc(g)", table.assign(g=pd.Categorical(table["g"], order, ordered=True)))
    named = sg.fit("y ~ inc(g, levels=order)", table)
    np.testing.assert_allclose(ordered.fitted, coded.fitted)
    np.testing.assert_allclose(named.predict(table), coded.fitted)
    assert "p < r < q" in str(named)
    assert [tick.get_text() for tick in named.plot().axes[0].get_xticklabels()] == order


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
