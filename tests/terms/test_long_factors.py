"""Sparse factors, against statsmodels and against the same factors as dense columns."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import shapegam as sg
from shapegam.formula import builder

CURVES, AUTO = "cvx(a) + inc(b) + z", "auto(a) + auto(b) + auto(idle)"


@pytest.fixture(scope="module")
def panel():
    rng, n = np.random.default_rng(1), 1500
    g, h, effect = rng.integers(0, 30, n), rng.integers(0, 12, n), rng.normal(0, 0.5, 30)
    data = pd.DataFrame(rng.uniform(-1, 1, (n, 4)), columns=["a", "b", "z", "idle"])
    data["b"] += effect[g]
    eta = (data["a"] ** 2 + np.tanh(data["b"]) + 0.3 * data["z"] + effect[g] + h / 20).to_numpy()
    return data.assign(
        g=[f"g{k:02}" for k in g],
        h=[f"h{k:02}" for k in h],
        region=[f"r{k // 8}" for k in g],
        fixed=effect[g] ** 2,
        few=rng.integers(0, 12, n),
        many=rng.integers(0, 150, n),
        w=rng.uniform(0.5, 2, n),
        f=rng.integers(1, 4, n),
        y=rng.normal(eta, 0.5),
        uneven=rng.normal(eta, np.exp(data["a"])),
        one_noisy=rng.normal(eta, 1 + 3 * (g == 7)),
        hit=rng.binomial(1, 1 / (1 + np.exp(1 - eta))),
        count=rng.poisson(np.exp(eta)),
        size=rng.gamma(3, np.exp(eta) / 3),
        kind=np.array(list("ABC"))[
            (np.c_[eta - 1, 0 * eta, 0 * eta] + rng.gumbel(size=(n, 3))).argmax(1)
        ],
    )


@pytest.fixture
def fit_sparse(monkeypatch):
    def fit(formula, data, **options):
        with monkeypatch.context() as patch:
            patch.setattr(builder, "SPARSE_COLUMNS", 8)
            patch.setattr(builder, "SPARSE_CELLS", 0)
            model = sg.fit(formula, data, **options)
        assert model._frame.problem.factors
        return model

    return fit


def normal_margins(model, rows):
    """The widths of the links' intervals before any draws, which are free of their chance."""
    source = model._sources.source(0.95, terms=[])
    return np.diff(source.ends(source.links(model._model.rows(rows)[0])), axis=0)[0]


def clustered(groups):
    return {"cov_type": "cluster", "groups": groups}


@pytest.mark.parametrize("right", ["g", "0 + g + z", "z + g + h", "g * z", "a + g:h"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_against_statsmodels(panel, fit_sparse, right, cov_type, family):
    if right == "a + g:h":  # fewer cells, so that each has many rows and clusters
        panel = panel.assign(g=panel["region"], h="h" + panel["few"].mod(4).astype(str))
    formula, options = f"count ~ {right}", {"cov_type": cov_type}
    model = fit_sparse(
        formula,
        panel,
        family=family,
        **options | (clustered("many") if cov_type == "cluster" else {}),
    )
    options |= {"cov_kwds": {"groups": panel["many"]}} if cov_type == "cluster" else {}
    peer = (
        smf.ols(formula, panel)
        if family == "gaussian"
        else smf.glm(formula, panel, family=sm.families.Poisson())
    )
    peer, found = peer.fit(**options), model.coef_table()
    assert list(found.index) == list(peer.params.index)
    np.testing.assert_allclose(found["estimate"], peer.params, atol=1e-7)
    usual = np.isinf(model._inference.posterior.beta_df) | (cov_type != "cluster")
    assert usual.mean() > 0.5
    np.testing.assert_allclose(found["std_error"][usual], peer.bse[usual], rtol=1e-5)
    if cov_type != "cluster":
        ends = model.predict_interval(panel[:50])[["lower", "upper"]]
        np.testing.assert_allclose(ends, peer.get_prediction(panel[:50]).conf_int(), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"y ~ {CURVES} + g + h", {"weights": "w"}),
        (f"y ~ {CURVES} + region + g + fixed", {}),
        (f"y ~ {CURVES} + g + region", {"smooth": False}),
        (f"y ~ {CURVES} + g", {"freq_weights": "f", "cov_type": "HC1"}),
        (f"y ~ {CURVES} + g", clustered("few")),
        (f"y ~ {CURVES} + g + h", clustered("g")),
        (f"y ~ {CURVES} + g + h", {"solver": "clarabel"}),
        ("y ~ 0 + g", clustered("few")),
        ("y ~ z + g * h", {"cov_type": "nonrobust"}),
        ("y ~ inc(b, by=region) + C(g, Treatment('g05'))", {}),
        ("y ~ cvx(round(a, 1), round(2 * z)) + g", {}),
        (f"uneven ~ {CURVES} + g + h", {}),
        (f"one_noisy ~ {CURVES} + g", {}),
        (f"hit ~ {CURVES} + g", {"family": "binomial", "weights": "w"}),
        (f"size ~ {CURVES} + g", {"family": "gamma", "cov_type": "HC1"}),
        (f"count ~ {CURVES} + g", {"family": "negative_binomial"}),
        ("kind ~ s(a) + g + h", {"family": "multinomial", "cov_type": "HC1"}),
        ("kind ~ z + g", {"family": "multinomial"} | clustered("few")),
        (f"uneven ~ {AUTO} + g", {}),
        (f"y ~ {AUTO} + g", clustered("few")),
        *((f"y ~ {AUTO} + g", {"method": name}) for name in ("misocp", "lasso", "backfit")),
    ],
)
def test_against_dense_columns(panel, fit_sparse, formula, options, monkeypatch):
    monkeypatch.setattr(builder, "SPARSE_CELLS", np.inf)
    model, dense = fit_sparse(formula, panel, **options), sg.fit(formula, panel, **options)
    assert model.pattern.equals(dense.pattern) and model._model.notes == dense._model.notes
    assert model._inference.posterior.verdict.rule == dense._inference.posterior.verdict.rule
    assert model.edf == pytest.approx(dense.edf, abs=1e-3)
    pd.testing.assert_frame_equal(model.curves(), dense.curves(), atol=1e-6)
    pd.testing.assert_frame_equal(model.term_tests(), dense.term_tests(), atol=2e-3)
    # Levels share one correction for few clusters, and degrees of freedom are a blend.
    slack = 0.04 if options.get("cov_type") == "cluster" else 1e-4
    errors = [each.coef_table()["std_error"] for each in (model, dense)]
    np.testing.assert_allclose(*errors, rtol=slack)
    if "round" not in formula:
        np.testing.assert_allclose(
            *(normal_margins(m, panel[:100]) for m in (model, dense)), rtol=0.02
        )
        ends = (each.predict_interval(panel[:300]).to_numpy() for each in (model, dense))
        np.testing.assert_allclose(*(np.mean(each[:, 2] - each[:, 1]) for each in ends), rtol=0.02)


def test_a_curve_that_the_levels_absorb_leaves_predictions_their_errors(panel, fit_sparse):
    model = fit_sparse("y ~ s(fixed) + g + z", panel, cov_type="nonrobust")
    expected = smf.ols("y ~ g + z", panel).fit().get_prediction().conf_int()
    np.testing.assert_allclose(normal_margins(model, panel)[0], np.diff(expected)[:, 0], atol=1e-4)
    drawn = model.predict_interval()
    assert (drawn["upper"] - drawn["lower"]).mean() == pytest.approx(np.diff(expected).mean(), 0.02)
    assert model.term_tests().loc["fixed", "p_effect"] == 1


@pytest.mark.parametrize(
    ("right", "origin"),
    [("g * t + g:I(t**2)", 0), ("g * t + g:I(t**2)", 2000), ("g * t + h", 1e3), ("g * t", 1e6)],
)
def test_trends_by_level_do_not_depend_on_the_origin(panel, fit_sparse, right, origin):
    data = panel.assign(t=panel["few"] - 5.0)
    expected = smf.ols(f"y ~ z + {right}", data).fit()
    model = fit_sparse(f"y ~ z + {right}", data.assign(t=data["t"] + origin), cov_type="nonrobust")
    assert model.edf == len(expected.params)
    np.testing.assert_allclose(model.fitted, expected.fittedvalues, atol=1e-5)
    assert model.coef_table().loc["z", "std_error"] == pytest.approx(expected.bse["z"], rel=1e-6)


def test_a_noisy_reference_level_is_put_down_to_its_factor(panel, fit_sparse):
    model = fit_sparse("one_noisy ~ C(g, Treatment('g07'))", panel)
    assert "the variance changes with C(g, Treatment('g07')), up" in str(model)


def test_levels_without_events_stay_finite(panel, fit_sparse):
    data = panel.assign(count=panel["count"] * ~panel["g"].isin(["g00", "g03"]))
    with pytest.warns(sg.SeparationWarning):
        model = fit_sparse("count ~ z + g", data, family="poisson")
    rest = data[data["count"].groupby(data["g"]).transform("any")]
    expected = smf.glm("count ~ z + g", rest, family=sm.families.Poisson()).fit().fittedvalues
    np.testing.assert_allclose(model.fitted[rest.index], expected, rtol=2e-3)
    events = model.fitted.drop(rest.index).groupby(data["g"]).sum()
    assert events.between(1, 4).all()  # the prior's pull: two events, times the dispersion


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, clustered("few"), clustered("many")])
@pytest.mark.parametrize("pair", [("z + g", "z + idle + a + g"), ("z + g", "z + g + h")])
def test_anova(panel, fit_sparse, pair, options):
    fits = (
        [fit(f"y ~ {right}", panel, **options) for right in pair] for fit in (fit_sparse, sg.fit)
    )
    found, expected = (np.log(sg.anova(*each)["p_value"][1]) for each in fits)
    assert found == pytest.approx(expected, rel=0.05)


def test_anova_of_more_levels_than_directions_holds_its_size():
    """Groups differ in size and noise, so the classical test fails."""
    rng, n, p_values = np.random.default_rng(0), 30_000, []
    data = pd.DataFrame({"g": (400 * rng.random(n) ** 1.3).astype(int)})
    for _ in range(15):
        data["y"] = rng.normal(0, np.exp(data["g"] / 400) * (1 + 2 * (data["g"] > 380)))
        fits = (sg.fit(f"y ~ {right}", data, cov_type="HC1") for right in ("1", "C(g)"))
        p_values.append(sg.anova(*fits)["p_value"][1])
    assert stats.kstest(p_values, "uniform").pvalue > 0.05


def test_new_rows_files_and_plots(panel, fit_sparse, tmp_path):
    data = panel.assign(g=panel["g"].mask(panel.index % 50 == 0))
    model = fit_sparse(f"uneven ~ {CURVES} + g + z:h", data, cov_type="nonrobust")
    model.save(tmp_path / "model.json")
    dense = sg.fit(model.formula, data, cov_type="nonrobust")
    for copy in (sg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert str(copy) == str(model)
        pd.testing.assert_frame_equal(copy.predict_interval(data), model.predict_interval(data))
        pd.testing.assert_series_equal(copy.predict(data), dense.predict(data))
        pd.testing.assert_frame_equal(copy.predict(data, "terms"), dense.predict(data, "terms"))
    bars = (each.plot("g").axes[0].collections[0].get_segments() for each in (model, dense))
    np.testing.assert_allclose(*bars, atol=1e-7)


def test_five_thousand_levels_take_little_memory(tmp_path):
    rng, n = np.random.default_rng(0), 100_000
    g, x, effect = rng.integers(0, 5000, n), rng.uniform(-1, 1, n), rng.normal(size=5000)
    data = pd.DataFrame({"g": g, "x": x, "z": -x % 0.3, "y": rng.normal(x**2 + effect[g], 0.1)})
    tracemalloc.start()
    model = sg.fit("y ~ cvx(x) + C(g) + z", data)
    summary = str(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # one matrix of the levels by the levels would take 200 MB
    assert "\nz " in summary and "4,941 more rows" in summary
    model.save(tmp_path / "model.json")
    ends = (each.predict_interval(data[:9]) for each in (model, sg.load(tmp_path / "model.json")))
    pd.testing.assert_frame_equal(*ends, check_exact=True)
    table = model.coef_table().iloc[1:5000]
    misses = (table["estimate"] - (effect[1:] - effect[0])).to_numpy()
    # All share the reference level's error, which is half of their variance.
    assert np.std(misses) == pytest.approx(table["std_error"].mean() / 2**0.5, rel=0.15)
