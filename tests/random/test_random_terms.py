"""Writing random effects, and using a fit that has them."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.optimize import lsq_linear

import shapegam as sg
from shapegam.errors import InputError


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 300
    a, b, x, v = rng.integers(12, size=n), rng.integers(3, size=n), *rng.normal(size=(2, n))
    y = np.tanh(x) + rng.normal(size=12)[a] + rng.normal(size=36)[3 * a + b] + rng.normal(size=n)
    y += v * rng.normal(size=12)[a]
    columns = {"a": [f"id{k}" for k in a], "b": b, "x": x, "v": v, "y": y, "row": np.arange(n)}
    return pd.DataFrame(columns | {"k": rng.integers(1, 4, n), "event": y > 0})


@pytest.fixture(scope="module")
def model(table):
    return sg.fit("y ~ inc(x) + v + (1 | a/b) + (0 + v | a)", table)


@pytest.fixture(scope="module")
def new(table):
    return table.iloc[[0] * 4].assign(
        a=[table["a"][0], table["a"][0], "other", None], b=[0, 7, 0, 0]
    )


@pytest.mark.parametrize(
    ("written", "terms"),
    [
        ("re(a) + (1 | a)", ["re(a)"]),
        ("(1 | a/b)", ["re(a)", "re(a:b)"]),
        ("re(a/b) + (1 | b:a)", ["re(a)", "re(a:b)"]),
        ("(v || a)", ["re(a)", "re(a, by=v)"]),
        ("(v - 1 | a) + re(a, by=v)", ["re(a, by=v)"]),
        ("(0 + I(v * x) | factor(b))", ["re(factor(b), by=I(v * x))"]),
    ],
)
def test_spellings(table, written, terms):
    fit = sg.fit(f"y ~ x + {written}", table)
    assert list(fit.random_sd.index) == terms and list(fit.coef().index) == ["Intercept", "x"]


def test_a_dot_leaves_out_the_groups_and_keeps_the_slope(table):
    fit = sg.fit("y ~ . + (v || a)", table[["y", "x", "v", "a"]])
    assert list(fit.coef().index) == ["Intercept", "x", "v"]


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ (v | a)", {}, r"\(1 \| a\) \+ \(0 \+ v \| a\)"),
        ("y ~ x + 1 | a", {}, "its own brackets"),
        ("y ~ (0 | a)", {}, "Expected a random effect"),
        ("y ~ (0 + v:x | a)", {}, "one column"),
        ("y ~ re(a, b)", {}, "one grouping"),
        ("y ~ (1 | x)", {}, "fractions"),
        ("y ~ re(b, by=a)", {}, "needs numbers"),
        ("y ~ (1 | I(b * 0))", {}, "one level only"),
        ("y ~ (0 + I(v * 0) | a)", {}, "0 in every row"),
        ("y ~ (1 | row)", {}, "a level for each row"),
        ("event ~ (1 | row)", {"family": "binomial"}, "a level for each row"),
        ("I(2 * b) ~ (1 | a:b)", {}, "no noise of their own"),
        ("k ~ (1 | a)", {"family": "multinomial"}, "multinomial"),
        ("y ~ (1 | a)", {"solver": "clarabel"}, "takes no random effects"),
        ("y ~ auto(x) + (1 | a)", {"method": "backfit"}, "takes no random effects"),
        ("y ~ (1 | a)", {"cov_type": "cluster", "groups": "b"}, "several clusters"),
    ],
)
def test_refusals(table, formula, options, words):
    with pytest.raises(InputError, match=words):
        sg.fit(formula, table, **options)


@pytest.mark.parametrize("entry", [sg.path, sg.cross_validate, sg.acdc])
def test_paths_refuse_them(table, entry):
    with pytest.raises(InputError, match=r"re\(a\) is a random effect"):
        entry("y ~ x + (1 | a)", table)


def test_new_levels_add_nothing_and_widen_the_interval(model, new):
    parts, band = model.predict(new, type="terms"), model.predict_interval(new)
    assert parts["re(a:b)"].iloc[0] != 0 == parts["re(a:b)"].iloc[1] == parts["re(a)"].iloc[2]
    widths = (band["upper"] - band["lower"]).to_numpy()
    assert widths[0] < widths[1] < widths[2] and np.isnan(widths[3])
    assert model.predict(new, unseen="nan").isna().tolist() == [False, True, True, True]


def test_the_tables_rebuild_the_link(model, table):
    levels, curves = model.random_effects().set_index(["term", "level"]), model.curves()
    own = levels["estimate"]
    link = (
        own["re(a)"][table["a"]].to_numpy() + own["re(a, by=v)"][table["a"]].to_numpy() * table["v"]
    )
    link += own["re(a:b)"][table["a"] + ":" + table["b"].astype(str)].to_numpy()
    link += np.interp(table["x"], *curves.loc[curves["term"] == "x", ["x", "value"]].T.to_numpy())
    assert_allclose(link + model.coef()["Intercept"] + model.coef()["v"] * table["v"], model.fitted)
    random = curves[curves["kind"].str.startswith("random")]
    assert_allclose(random["value"] + random["slope"], own)
    assert_allclose(model.effect("a")["estimate"], own["re(a)"])
    slopes = model.coef()["v"] + own["re(a, by=v)"][table["a"]]
    assert_allclose(model.slopes("v")["estimate"], slopes, atol=1e-6)
    assert list(model.vcov().index) == ["Intercept", "v"] and "id3" not in str(model)


def test_a_saved_model_answers_the_same(model, new, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = sg.load(tmp_path / "model.json")
    assert str(loaded) == str(model)
    assert_frame_equal(loaded.random_effects(), model.random_effects())
    assert_frame_equal(loaded.predict_interval(new), model.predict_interval(new))


def test_sql_predicts(model, table, new):
    rows = pd.concat([table, new])
    assert_allclose(_by_sql(model, rows), model.predict(rows), atol=1e-9)


def test_plots_show_the_levels_in_order(model):
    pytest.importorskip("matplotlib")
    axes, own = model.plot("re(a)").axes[0], model.random_effects().query("term == 're(a)'")
    assert [t.get_text() for t in axes.get_xticklabels()] == list(own.sort_values("estimate").level)
    assert "36 levels" in model.plot("re(a:b)", scale="response").axes[0].get_xlabel()


def test_an_estimator_takes_them(table, model, new):
    estimator = pytest.importorskip("shapegam.sklearn").ShapeGAMRegressor(model.formula)
    estimator.fit(table[["a", "b", "x", "v"]], table["y"])
    assert_allclose(estimator.predict(new[["a", "b", "x", "v"]]), model.predict(new), atol=1e-5)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_freq_weights_are_repeated_rows(table, response, family):
    formula = f"{response} ~ inc(x) + (1 | a/b)"
    counted = sg.fit(formula, table, family=family, freq_weights="k")
    written = sg.fit(formula, table.loc[table.index.repeat(table["k"])], family=family)
    assert_allclose(counted.random_sd, written.random_sd, rtol=1e-4)
    assert_allclose(counted.coef_table(), written.coef_table(), rtol=1e-3)


def test_units_do_not_matter(table, model):
    scaled = table.assign(y=table["y"] * 1e6, v=table["v"] * 1e-5, w=1e4)
    other = sg.fit(model.formula, scaled, weights="w")
    assert_allclose(other.random_sd, model.random_sd * [1e6, 1e6, 1e11], rtol=1e-4)


def test_a_variance_of_zero_is_the_model_without_it(table):
    flat = table.assign(y=table["y"] - table.groupby("b")["y"].transform("mean"))
    for formula in "y ~ x", "y ~ C(b) + x":
        fit, plain = sg.fit(f"{formula} + (1 | b)", flat), sg.fit(formula, flat)
        assert fit.random_sd.iloc[0] == 0 and not fit.random_effects()["estimate"].any()
        assert_allclose(fit.fitted, plain.fitted, atol=1e-9)
    assert "leave nothing" in str(fit)
    assert_allclose(fit.coef_table(), plain.coef_table(), rtol=1e-6)


def test_an_exact_curve_minimises_the_penalised_squares(table):
    rows = table.assign(x=table["x"].round(1))
    fit = sg.fit("y ~ inc(x) + (1 | a)", rows, smooth=False)
    levels = pd.get_dummies(rows["a"]).to_numpy(float)
    steps = (rows[["x"]].to_numpy() >= np.unique(rows["x"])).astype(float)
    own = fit.random_effects()["estimate"].to_numpy()
    ridge = own @ (levels.T @ fit.residuals) / (own @ own)
    assert_allclose(ridge, fit.dispersion / fit.random_sd.iloc[0] ** 2, rtol=0.1)
    design = np.block([[levels, steps], [np.sqrt(ridge) * np.eye(12, 12 + steps.shape[1])]])
    lower = np.where(np.arange(design.shape[1]) > 12, 0, -np.inf)
    best = lsq_linear(design, np.r_[rows["y"], np.zeros(12)], (lower, np.inf), method="bvls")
    assert_allclose(fit.fitted, design[:300] @ best.x, atol=1e-6)


def test_the_bootstrap_draws_whole_levels():
    """Rows drawn within the levels would keep a chance trend across them in every run."""
    g = np.repeat(np.arange(30), 40)
    rng, z = np.random.default_rng(1), np.linspace(-1, 1, 30)
    own = rng.normal(size=30)
    own += (0.7 - own @ z / (z @ z)) * z
    rows = pd.DataFrame({"g": g, "z": z[g], "y": own[g] + 0.1 * rng.normal(size=len(g))})
    assert 0.1 < sg.fit("y ~ auto(z) + (1 | g)", rows).bootstrap(20).loc["z", "zero"] < 0.9


def test_very_many_levels():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(100_000), 2)
    rows = pd.DataFrame({"g": g, "h": g // 2, "x": rng.normal(size=len(g))})
    rows["y"] = rows["x"] + rng.normal(0, 2, 100_000)[g] + rng.normal(size=len(g))
    fit = sg.fit("y ~ x + (1 | g)", rows)
    assert_allclose([fit.random_sd.iloc[0], fit.dispersion], [2, 1], rtol=0.02)
    # Levels are drawn only when asked for, yet each has its own error.
    some = rows.iloc[:: 2 * 8_388][:8]
    draws, band = fit.draws(some), fit.predict_interval(some)
    assert_allclose(draws.mean(axis=0), band["fit"], atol=0.08)
    assert_allclose(3.92 * draws.std(axis=0), band["upper"] - band["lower"], rtol=0.08)
    assert np.abs(np.corrcoef(draws.T) - np.eye(8)).max() < 0.12
    with pytest.raises(InputError, match="Only the longest"):
        sg.fit("y ~ x + (1 | g) + (1 | h)", rows)


def _by_sql(model, rows):
    pytest.importorskip("sqlglot")
    database = sqlite3.connect(":memory:")
    rows.to_sql("t", database)
    found = pd.read_sql(f"SELECT {model.to_sql('sqlite')} AS p FROM t", database)["p"]
    database.close()
    return found.astype(float)


@pytest.mark.parametrize("trained", [int, str, "float text"])
def test_ids_are_the_same_as_numbers_and_as_text(table, trained):
    ids = table["a"].str[2:].astype(int)
    forms = {int: ids, float: 1.0 * ids, str: ids.astype(str)}
    forms |= {"float text": (1.0 * ids).astype(str), "category": forms[str].astype("category")}
    fit = sg.fit("y ~ x + (1 | a/b)", table.assign(a=forms[trained]))
    for own in forms.values():
        assert_allclose(fit.predict(table.assign(a=own)), fit.fitted)
    for own in forms.values():
        assert_allclose(_by_sql(fit, table.assign(a=own)), fit.fitted, atol=1e-9)


def test_ids_in_doubt_are_refused(table):
    ids = table["a"].str[2:].astype(int)
    padded = ids.map("{:03}".format)
    for text in ids.astype(str), padded:
        with pytest.raises(InputError, match="would be two groups"):
            sg.fit("y ~ (1 | a)", table.assign(a=ids.astype(object).where(table["b"] > 0, text)))
    days = pd.to_datetime(ids, unit="D")
    for trained, given in (days, days.astype(str)), (ids, padded), (padded, ids):
        fit = sg.fit("y ~ (1 | a)", table.assign(a=trained))
        with pytest.raises(InputError, match="where training had"):
            fit.predict(table.assign(a=given))
    assert_allclose(fit.predict({"a": ["099", -1]}), fit.coef()["Intercept"])
    assert _by_sql(fit, table.assign(a=ids)).isna().all()


def test_a_table_without_the_groups_asks_about_the_population(table, model):
    fit = sg.fit("y ~ v + (v || a)", table)
    lines, at = fit.coef_table()[["estimate", "lower", "upper"]], {"v": [0.0]}
    band, stranger = fit.predict_interval(at), at | {"a": ["other"]}
    assert_allclose(band.iloc[0], lines.loc["Intercept"], rtol=0.03, atol=0.02)
    assert_allclose(fit.slopes("v", at).iloc[0], lines.loc["v"], rtol=0.03, atol=0.02)
    assert_allclose(fit.contrast({"v": [1.0]}, at)[:3], lines.loc["v"], rtol=0.03, atol=0.02)
    assert fit.predict_interval(stranger)["upper"].iloc[0] > band["upper"].iloc[0] + 1
    responses = (fit.predict_interval(rows, kind="prediction") for rows in (at, stranger))
    assert_frame_equal(*responses)
    parts, rows = model.predict(table, type="terms"), table.drop(columns="b")
    assert_allclose(model.predict(rows), model.fitted - parts["re(a:b)"])
    assert_allclose(model.predict_interval(rows)["fit"], model.predict(rows))


def test_response_plots_show_the_population(table):
    pytest.importorskip("matplotlib")
    fit = sg.fit("y ~ x + (1 | a)", table)
    axes = fit.plot("x", scale="response").axes[0]
    x, heights = max((line.get_data() for line in axes.lines), key=lambda own: len(set(own[1])))
    band, drawn = fit.predict_interval({"x": x}), axes.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(heights, band["fit"])
    assert_allclose([drawn.min(), drawn.max()], [band["lower"].min(), band["upper"].max()])


def test_an_uncentred_slope_is_called_confounded(table, model):
    text = str(sg.fit("y ~ year + (year || a)", table.assign(year=table["v"] + 2000)))
    assert "Centre year" in text and "no more than noise" not in text
    assert "confounded" not in str(model)
