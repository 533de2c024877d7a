import numpy as np
import pandas as pd
import pytest

import shapegam as sg
from shapegam.results.far_codes import repeated_codes


def scores(seed, n=240, coded=30):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 9, (2, n))
    eta = np.where(np.arange(n) < coded, -1.0, 4 / x - 1)
    columns = {"x": np.where(np.arange(n) < coded, -999, x), "z": z, "g": rng.choice(["a", "b"], n)}
    responses = {
        "y": eta + 0.3 * rng.standard_normal(n),
        "hit": rng.random(n) < 1 / (1 + np.exp(-eta)),
    }
    return pd.DataFrame(columns | responses)


@pytest.mark.parametrize(
    ("formula", "coded"),
    [
        ("y ~ dec(x, {})", 30),
        ("y ~ dec(log(x), by=g, {})", 30),
        ("y ~ auto(x, {}) + auto(z)", 30),
        ("y ~ cvx(I(x - x.mean()), smooth=False, {})", 30),
        ("y ~ dec(x, {})", 2),
        ("hit ~ dec(x, {})", 30),
    ],
)
def test_one_code_is_fitted_as_missing_values_are(formula, coded):
    data, family = scores(0, coded=coded), "binomial" if "hit" in formula else "gaussian"
    gaps = data.assign(x=data.x.where(data.x != -999))
    model = sg.fit(formula.format("special=[-999]"), data, family=family)
    twin = sg.fit(formula.format("missing='level'"), gaps, family=family)
    np.testing.assert_allclose(model.predict_interval(data), twin.predict_interval(gaps), atol=1e-6)
    np.testing.assert_allclose(model.coef_table(), twin.coef_table(), atol=1e-6)
    np.testing.assert_allclose(model.slopes("x"), twin.slopes("x"), atol=1e-5)
    first = model.pattern.index[0]
    np.testing.assert_allclose(model.effect(first), twin.effect(first), atol=1e-6)
    assert model.coef_table().index[-1] == "x[-999]"


def test_each_code_and_the_missing_values_get_their_own_mean():
    data = scores(1)
    data.loc[30:49, "x"], data.loc[50:59, "x"] = 5.0, np.nan  # a code may lie within the range
    model = sg.fit("y ~ dec(x, special=[5, -999], missing='level')", data)
    means = [data.y[:30].mean(), data.y[30:50].mean(), data.y[50:60].mean()]
    np.testing.assert_allclose(model.predict({"x": [-999, 5, np.nan]}), means)
    table = model.curves().set_index("kind")
    assert table.x["special"].tolist() == [-999, 5] and table.x["curve"].min() >= 1
    at_codes = model.effect("x", at=[-999, 5])
    assert at_codes.x.tolist() == [-999, 5]
    np.testing.assert_allclose(at_codes.estimate, table.value["special"])
    slopes = model.slopes("x").estimate
    assert slopes[:60].isna().all() and (slopes[60:] <= 0).all()
    assert model.slopes("x", average=True).estimate.iloc[0] == pytest.approx(slopes.mean())
    axes = model.plot().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()][-2:] == ["-999", "5"]
    np.testing.assert_allclose(axes.lines[-3].get_ydata(), table.value["special"])
    assert axes.get_xlim()[0] > 0


def test_a_code_takes_the_multiplier_of_its_curve():
    data = scores(2)
    data["y"] *= data.z
    model, own = sg.fit("y ~ dec(x, by=z, special=-999) - 1", data), data[:30]
    assert model.coef()["x[-999]:z"] == pytest.approx(own.y @ own.z / (own.z @ own.z))


def test_a_code_of_one_outcome_stays_finite():
    data = scores(3, coded=8)
    data.loc[:7, "hit"] = False
    with pytest.warns(sg.SeparationWarning, match=r"x\[-999\] \(8 rows\)"):
        model = sg.fit("hit ~ dec(x, special=[-999])", data, family="binomial")
    assert 0.05 < model.predict({"x": [-999]}).iloc[0] < 0.3


def test_a_code_that_training_lacked_is_an_unseen_level():
    model, new = sg.fit("y ~ dec(x, special=[-999, 99])", scores(4)), {"x": [99, 2]}
    assert "No row of 'x' is 99" in str(model.summary())
    with pytest.raises(sg.InputError, match="special code 99, which no training row had"):
        model.predict(new)
    assert model.predict(new, unseen="nan").isna().tolist() == [True, False]
    assert model.predict(new, unseen="average").iloc[0] == model.coef()["Intercept"]


def test_the_dot_paths_and_single_precision():
    data = scores(5).drop(columns="hit")
    data["x"] = data.x.replace(-999, -99.9).astype("float32")
    model = sg.fit("y ~ auto(., special=[-99.9])", data)
    assert model.pattern.to_dict() == {"x": "cvx", "z": "zero", "g": "zero"}
    assert "No row of" not in str(model.summary())
    last = sg.path("y ~ dec_cvx(x, special=[-99.9])", data, alphas=[1e-6]).at(1e-6)
    assert last.predict({"x": [-99.9]}).iloc[0] == pytest.approx(data.y[:30].mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("dec(x, special=['none'])", "finite numbers"),
        ("dec(x, special=[NA])", "missing='level'"),
        ("dec(I(x / z), special=[-999])", "codes of one column"),
        ("dec(x, special=[-999]) + x:g", "another reads x"),
        ("dec(g, levels=['a', 'b'], special=[9])", "g holds levels"),
        ("dec(x.where(x < 8), special=[-999])", "recodes values itself"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(sg.FormulaError, match=message):
        sg.fit(f"y ~ {term}", scores(0))


@pytest.mark.parametrize("term", ["auto(x)", "cvx(x, by=g)", "s(x, period=9)", "s(I(x / 10))"])
def test_a_far_code_is_pointed_out(term):
    with pytest.warns(sg.ShapeGAMWarning) as caught:
        sg.fit(f"y ~ {term}", scores(6))
    assert any(
        "x is -999 in 30 rows" in str(w.message) and "special=[-999]" in str(w.message)
        for w in caught
    )


def test_a_code_that_the_argument_recodes_is_not():
    assert "special=" not in str(sg.fit("y ~ s(ifelse(x == -999, 9, x))", scores(6)).summary())


def test_codes_are_told_from_honest_values():
    rng = np.random.default_rng(0)
    ages, amounts = rng.integers(18, 110, 2000), rng.lognormal(8, 1.5, 2000).round()
    answers = rng.integers(1, 6, 2000)
    for values, added, wanted in [
        (amounts, [0], []),
        (10_000 + amounts.clip(0, 2000), [0], []),
        (ages.clip(0, 99), [], []),
        (ages.clip(0, 65), [90], []),
        (10.0 ** (answers - 1), [0], []),
        (rng.negative_binomial(1, 0.05, 2000), [], []),
        (answers - 1, [-1], []),
        (answers, [-9, 98, 99], [-9, 98, 99]),
        (amounts, [-999], [-999]),
        (ages, [999.9], [999.9]),
        (ages, [32767], [32767]),
    ]:
        x = np.append(values, added * 50).astype(float)
        assert repeated_codes(x, np.ones(len(x)), np.unique(x)) == dict.fromkeys(wanted, 50)
