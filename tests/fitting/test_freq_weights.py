"""With freq_weights, the whole result is that of the table written out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import shapegam as sg

pytestmark = pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")


@pytest.fixture
def tables(table):
    counted = table[:120].assign(
        f=np.random.default_rng(1).integers(0, 5, 120), site=np.arange(120) % 12
    )
    counted["wild"] = counted["y"] + np.exp(2 * counted["b"]) * np.sin(np.arange(120) ** 2)
    counted["gappy"] = counted["z"].mask(counted.index % 9 == 0)
    return counted, counted.loc[counted.index.repeat(counted["f"])].reset_index(drop=True)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ auto(a) + mono(b) + auto(t) + g", {}),
        ("y ~ cvx(a) + inc(b, by=g) + z", {"weights": "t"}),
        ("y ~ auto(a) + inc(b)", {"smooth": False, "method": "misocp"}),
        ("y ~ auto(a) + auto(b)", {"method": "lasso"}),
        ("wild ~ auto(a) + s(b) + auto(t) + z", {}),
        ("wild ~ auto(a) + inc(b)", {"smooth": False}),
        ("y ~ auto(a) + inc(b) + z", {"cov_type": "HC1"}),
        ("y ~ auto(a) + inc(b) + z", {"cov_type": "cluster", "groups": "site"}),
        ("y ~ cvx(a) + bs(b, df=5) + center(z) + I(t - t.mean())", {}),
        ("y ~ cvx(a) + gappy", {"missing": "level"}),
        ("y ~ cvx(a) + gappy", {}),
        ("y ~ cvx(a, z) + b", {}),
        ("hit ~ auto(a) + inc(b) + g", {"family": "binomial"}),
        ("hit ~ auto(a) + inc(b)", {"family": "binomial", "weights": "t"}),
        ("count ~ auto(a) + inc(b) + z", {"family": "poisson"}),
        ("count ~ cvx(a) + b", {"family": "negative_binomial"}),
        ("count ~ cvx(a) + b", {"family": "tweedie", "weights": "t"}),
        ("size ~ auto(a) + inc(b)", {"family": "gamma"}),
        ("kind ~ auto(a) + z", {"family": "multinomial"}),
    ],
)
def test_the_fit_is_that_of_the_rows_written_out(tables, formula, options):
    counted, written = tables
    short = sg.fit(formula, counted, freq_weights="f", **options)
    long = sg.fit(formula, written, **options)
    assert short.pattern.equals(long.pattern) and short.nobs == long.nobs
    for name in ("deviance", "null_deviance", "dispersion", "edf", "aic", "bic"):
        assert getattr(short, name) == pytest.approx(getattr(long, name), rel=1e-5), name
    frames = [lambda fit: fit.coef_table(), lambda fit: fit.term_tests()]
    if "cvx(a, z)" not in formula:
        frames.append(lambda fit: fit.predict_interval(written))
    if short.selection:
        frames.append(lambda fit: fit.selection.margins)
    for frame in frames:
        pd.testing.assert_frame_equal(frame(short), frame(long), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(
        short.residuals.loc[short.fitted.index.repeat(counted["f"][short.fitted.index])],
        long.residuals,
        atol=1e-5,
    )


def test_matches_statsmodels(tables):
    counted = tables[0].query("f > 0")
    reference = smf.glm(
        "count ~ a + g", counted, family=sm.families.Poisson(), freq_weights=counted["f"]
    ).fit()
    model = sg.fit(
        "count ~ a + g", counted, family="poisson", freq_weights="f", cov_type="nonrobust"
    )
    np.testing.assert_allclose(model.coef_table()["std_error"], reference.bse, rtol=1e-5)
    assert (model.deviance, model.aic) == pytest.approx((reference.deviance, reference.aic))


def test_paths_folds_and_anova(tables):
    def results(data, **counts):
        fits = [sg.fit(f"y ~ {right}", data, **counts) for right in ("a", "a + t", "a + cvx(t)")]
        return [
            sg.path("y ~ cvx(a) + b + g", data, penalty="lasso", **counts).coef(),
            sg.cross_validate("y ~ a + b + g", data, folds=4, **counts).scores,
            sg.cross_validate(
                "hit ~ a + b", data, family="binomial", folds="site", **counts
            ).scores,
            sg.anova(*fits, runs=19),
        ]

    for short, long in zip(results(tables[0], freq_weights="f"), results(tables[1]), strict=True):
        pd.testing.assert_frame_equal(short, long, rtol=1e-5, atol=1e-7)


def test_a_census_is_not_written_out(tmp_path):
    ages = np.arange(20.0, 90, 5)
    risk = 1 / (1 + np.exp(4 - ((ages - 45) / 25) ** 2))
    census = pd.DataFrame(
        {
            "age": np.tile(ages, 2),
            "ill": np.repeat([1, 0], 14),
            "f": np.rint(1e8 * np.r_[risk, 1 - risk]),
        }
    )
    model = sg.fit("ill ~ auto(age)", census, family="binomial", freq_weights="f")
    assert model.pattern["age"] == "cvx" and "1,400,000,000 used" in str(model)
    np.testing.assert_allclose(model.fitted[:14], risk, rtol=1e-2)
    model.save(tmp_path / "model.json")
    loaded = sg.load(tmp_path / "model.json")
    assert loaded.bootstrap(3, data=census).loc["age", "cvx"] == 1
    assert loaded.plot_diagnostics(data=census).axes
    with pytest.raises(sg.InputError, match="needs the rows written out"):
        sg.cross_validate("ill ~ age", census, family="binomial", freq_weights="f")


@pytest.mark.parametrize(
    ("formula", "counts", "message"),
    [
        ("y ~ a", "t", "whole counts"),
        ("y ~ a", -np.ones(300), "not negative"),
        ("y ~ I(a.rank())", "k", "cannot count freq_weights"),
    ],
)
def test_refusals(table, formula, counts, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(formula, table, freq_weights=counts)


def test_the_counts_stay_out_of_the_dot(table):
    assert list(sg.fit("y ~ auto(.)", table[["y", "a", "k"]], freq_weights="k").pattern.index) == [
        "a"
    ]
