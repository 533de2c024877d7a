"""Short simulations; benchmarks/calibration.py has the long ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import shapegam as sg
from shapegam.losses import resolve_loss


def tables(truth, runs, n=300):
    rng = np.random.default_rng(0)
    for _ in range(runs):
        a, b = rng.uniform(-1, 1, (2, n))
        mean = truth(a, b)
        yield pd.DataFrame({"a": a, "b": b, "mean": mean, "y": rng.normal(mean, 0.5)})


@pytest.mark.parametrize("truth", [lambda a, b: a**2 + np.tanh(2 * b), lambda a, b: 0 * a])
def test_intervals_cover(truth):
    means, rows = [], []
    for data in tables(truth, 100):
        model = sg.fit("y ~ cvx(a) + inc(b)", data[:200])
        confidence, prediction = (
            model.predict_interval(data[200:], kind=k) for k in ("confidence", "prediction")
        )
        means.append(data["mean"][200:].between(confidence["lower"], confidence["upper"]).mean())
        rows.append(data["y"][200:].between(prediction["lower"], prediction["upper"]).mean())
    assert 0.92 <= np.mean(means) <= 0.98 and 0.93 <= np.mean(rows) <= 0.97


@pytest.mark.parametrize("cov_type", [None, "HC1"])
def test_tests_hold_their_size(cov_type):
    rows = [
        sg.fit("y ~ inc(a) + cvx(b)", data, cov_type=cov_type).term_tests()
        for data in tables(lambda a, b: b, 300)
    ]
    rates = (pd.concat(rows)[["p_effect", "p_shape"]] < 0.05).groupby("term").mean()
    assert 0.015 <= rates.loc["a", "p_effect"] <= 0.08 and rates["p_shape"].max() <= 0.08
    assert rates.loc["b", "p_effect"] == 1


@pytest.mark.filterwarnings("ignore::shapegam.ShapeWarning")
def test_a_hump_fitted_as_rising_is_found_and_placed():
    for data in tables(lambda a, b: -2 * (a - 0.2) ** 2, 10):
        row = sg.fit("y ~ inc(a)", data).term_tests().loc["a"]
        assert row["p_shape"] < 0.05 and row["violation_at"] > 0 and row["violation"] > 0.2


def test_peak_interval_covers():
    peaks = [
        sg.fit("y ~ ccv(a)", data).peak("a")
        for data in tables(lambda a, b: -2 * (a - 0.2) ** 2, 40)
    ]
    assert np.mean([peak["lower"] <= 0.2 <= peak["upper"] for peak in peaks]) >= 0.9
    assert np.median([peak["upper"] - peak["lower"] for peak in peaks]) < 0.5


def test_discovered_terms_are_left_free_for_inference(table):
    found, free = sg.fit("y ~ auto(a) + auto(b) + z", table), sg.fit("y ~ s(a) + s(b) + z", table)
    assert found.term_tests()["p_effect"].isna().all() and "search has used the evidence" in str(
        found
    ).replace("\n ", "")
    own, reference = found.coef_table(), free.coef_table()
    error = np.hypot(reference["std_error"], own["estimate"] - reference["estimate"])
    np.testing.assert_allclose(own["std_error"], error)
    np.testing.assert_allclose(own["statistic"], own["estimate"] / own["std_error"])


def test_bootstrap_gives_shares(table):
    shares = sg.fit("y ~ auto(a) + inc(b) + auto(t)", table).bootstrap(30)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (
        shares.loc["a", "cvx"] > 0.8
        and shares.loc["b", "inc"] == 1
        and shares.loc["t", "zero"] > 0.6
    )


def test_anova_with_shapes(table):
    fits = [
        sg.fit(f"y ~ {right}", table)
        for right in ("a + inc(b)", "cvx(a) + inc(b)", "cvx(a) + inc(b) + cvx(t)")
    ]
    p_values = sg.anova(*fits, runs=39)["p_value"]
    assert p_values[1] == 1 / 40 and p_values[2] > 0.05
    with pytest.raises(sg.InputError, match="not nested"):
        sg.anova(fits[2], fits[1])


@pytest.mark.parametrize(
    "name", ["gaussian", "binomial", "poisson", "gamma", "tweedie", "negative_binomial"]
)
def test_quantile_residuals_of_the_true_model_are_normal(name):
    rng, family = np.random.default_rng(0), resolve_loss(name)
    eta, weights = rng.normal(size=(1, 3000)), rng.integers(1, 4, 3000).astype(float)
    dispersion = 0.6 if family.has_dispersion else 1.0
    y, mean = family.sample(eta, weights, dispersion, rng)[0], family.mean(eta)[0]
    assert np.mean(weights * (y - mean) ** 2 / family.variance(mean)) == pytest.approx(
        dispersion, rel=0.1
    )
    ranks = family.ranks(y[None], eta, weights, dispersion, rng.random(len(y)))
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("hit", "binomial"),
        ("count", "poisson"),
        ("size", "gamma"),
        ("count", "tweedie"),
        ("count", "negative_binomial"),
    ],
)
def test_every_family_has_intervals_and_pictures(table, response, family):
    model = sg.fit(f"{response} ~ cvx(a) + inc(b) + g", table, family=family)
    interval = model.predict_interval(kind="prediction")
    assert table[response].between(interval["lower"] - 1e-9, interval["upper"]).mean() > 0.92
    # Endless intervals would cover too. Counts tie with the ends, so only rows inside them count.
    half = model.predict_interval(kind="prediction", level=0.5)
    assert table[response].between(half["lower"], half["upper"], inclusive="neither").mean() < 0.58
    assert table[response].between(half["lower"] - 1e-9, half["upper"]).mean() > 0.42
    assert len(model.plot_diagnostics().axes) == 4 and len(model.plot(scale="response").axes) == 3


def test_class_probabilities_have_intervals(table):
    model = sg.fit("kind ~ cvx(a) + z", table, family="multinomial")
    for name, chances in model.predict().items():
        interval = model.predict_interval()[name]
        assert (
            (interval["lower"] < chances) & (chances < interval["upper"]) & (interval["upper"] < 1)
        ).all()
    assert len(model.plot_diagnostics().axes) == 4


def test_bands_and_slopes(table):
    model = sg.fit("y ~ cvx(a) + inc(b)", table)
    pointwise, whole = (
        model.plot("a", band=band).axes[0].collections[0].get_paths()[0].vertices[:, 1]
        for band in ("pointwise", "simultaneous")
    )
    assert whole.min() < pointwise.min() and whole.max() > pointwise.max()
    slopes = model.plot("a", slopes=True).axes[0].lines[0].get_ydata()
    assert (np.diff(slopes) >= -1e-9).all() and slopes[0] < -1.5 < 1.5 < slopes[-1]
