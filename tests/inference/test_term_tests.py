"""Tests of curves when the effect is huge, and of whole parametric terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

import shapegam as sg
from shapegam.formula import builder

pytestmark = pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
CLUSTERED = {"cov_type": "cluster", "groups": "c"}


def words(model):
    return " ".join(str(model).split())


def extreme(seed, n=400):
    rng = np.random.default_rng(seed)
    x, groups = rng.random(n), {"g": rng.choice(["p", "q"], n), "c": rng.integers(0, 8, n)}
    responses = {
        "steep": rng.binomial(1, special.expit(80 * (x - 0.5))),
        "split": x > 0.5,
        "count": rng.poisson(30 * (x > 0.3)),
        "kind": np.array(list("CBA"))[np.digitize(x, [0.33, 0.66])],
        "hump": 100 * np.sin(np.pi * x) + rng.normal(size=n),
    }
    return pd.DataFrame({"x": x} | groups | responses)


@pytest.fixture
def layout(table):
    """Unbalanced factors that depend on each other and on a."""
    rng = np.random.default_rng(1)
    h = np.digitize(table["a"] + (table["g"] == "q") + rng.normal(size=300), [-0.7, 0.3, 1])
    more = {"h": np.array(list("stuv"))[h], "c": rng.integers(0, 20, 300)}
    return table.assign(**more, m=rng.choice(["no", "yes"], 300))


def test_doses_have_the_p_value_of_their_scores():
    doses = pd.DataFrame({"dose": [0, 0.1, 0.3, 1, 3, 10, 30], "p": [0, 0, 0, 0.5, 1, 1, 1]})
    tests = sg.fit("p ~ inc(dose)", doses, family="binomial", weights=[20] * 7).term_tests()
    # Pearson's statistic is 120 with a bin for each dose, and 80 with the coarsest split.
    assert stats.chi2.sf(120, 1) / 2 < tests["p_effect"]["dose"] < stats.chi2.sf(80, 6)


def test_a_steep_logistic_is_always_found():
    fits = (sg.fit("steep ~ inc(x)", extreme(seed), family="binomial") for seed in range(20))
    tests = pd.concat(fit.term_tests() for fit in fits)
    assert (tests["p_effect"] < 1e-30).all() and (tests["p_shape"] > 0.05).all()


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, CLUSTERED])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("split ~ s(x)", "binomial"),
        ("steep ~ inc(x, by=g)", "binomial"),
        ("count ~ inc(x)", "poisson"),
        ("count ~ inc(x)", "negative_binomial"),
        ("count ~ inc(x)", sm.families.Tweedie(var_power=1.5)),
        ("kind ~ inc(x)", "multinomial"),
    ],
)
def test_huge_effects_are_found(formula, family, options):
    model = sg.fit(formula, extreme(1), family=family, **options)
    found = model.term_tests()["p_effect"][model.pattern.index]
    assert (found < (1e-3 if options else 1e-12)).all()


def test_a_huge_breach_does_not_pass_for_noise():
    data = extreme(0).eval("c = c % 4")
    assert sg.fit("hump ~ inc(x)", data, **CLUSTERED).term_tests()["p_shape"]["x"] < 1e-4


def ratio_test(data, response, small, large, family):
    fits = [smf.glm(f"{response} ~ {right}", data, family=family).fit() for right in (small, large)]
    df = fits[0].df_resid - fits[1].df_resid
    return df, stats.chi2.sf((fits[0].deviance - fits[1].deviance) / fits[1].scale, df)


@pytest.mark.parametrize("right", ["g * h + a", "g * h * m", "g * a + h + bs(z, df=4)"])
def test_least_squares_has_statsmodels_type_2_table(layout, right):
    model = sg.fit(f"size ~ {right}", layout, weights="t", cov_type="nonrobust")
    expected = sm.stats.anova_lm(smf.wls(f"size ~ {right}", layout, weights=layout.t).fit(), typ=2)
    expected = expected.drop(["a", "Residual"], errors="ignore")
    np.testing.assert_allclose(
        model.term_tests()[["edf", "p_effect"]], expected[["df", "PR(>F)"]], rtol=1e-7
    )
    assert all(f" {statistic:.2f} " in words(model) for statistic in expected["F"])


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("hit", sm.families.Binomial()),
        ("hit", sm.families.Binomial(sm.families.links.Probit())),
        ("count", sm.families.Poisson()),
        ("size", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_other_families_have_likelihood_ratios(layout, response, family):
    model = sg.fit(f"{response} ~ g + h + b", layout, family=family, cov_type="nonrobust")
    expected = [ratio_test(layout, response, f"{f} + b", "g + h + b", family) for f in "hg"]
    np.testing.assert_allclose(model.term_tests()[["edf", "p_effect"]], expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:Perfect separation")
@pytest.mark.parametrize("response", ["hit", "count"])
def test_a_level_without_events(layout, response):
    data = layout.assign(**{response: layout[response] * (layout["g"] != "p")})
    family = sm.families.Binomial() if response == "hit" else sm.families.Poisson()
    plain, robust = (
        sg.fit(f"{response} ~ g + b", data, family=family, cov_type=rule).term_tests()["p_effect"]
        for rule in ("nonrobust", "HC1")
    )
    assert plain["g"] == pytest.approx(ratio_test(data, response, "b", "g + b", family)[1], 1e-3, 0)
    assert robust["g"] < 1e-12


def test_a_multinomial_has_one_test_over_all_classes(layout):
    codes = layout.assign(kind=pd.factorize(layout["kind"])[0])
    small, large = (smf.mnlogit(f"kind ~ {right}", codes).fit(disp=0) for right in ("z", "z + h"))
    row = sg.fit("kind ~ z + h", layout, family="multinomial").term_tests().loc["h"]
    assert row["edf"] == 6
    assert row["p_effect"] == pytest.approx(stats.chi2.sf(2 * (large.llf - small.llf), 6), 1e-6)


@pytest.mark.parametrize(
    ("right", "term", "small"),
    [("0 + g + h", "g", "h"), ("g:z + h:z", "g:z", "h:z"), ("g:m + h:m", "g:m", "h:m")],
)
def test_a_shared_margin_stays(layout, right, term, small):
    fits = [smf.ols(f"y ~ {each}", layout).fit() for each in (small, right)]
    row = sg.fit(f"y ~ {right}", layout, cov_type="nonrobust").term_tests().loc[term]
    np.testing.assert_allclose(row[["p_effect", "edf"]], fits[1].compare_f_test(fits[0])[1:])


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_aliased_columns_have_no_df(layout):
    data = layout.assign(coarse=layout["h"] < "u").query("g != 'p' or h != 's'")
    model = sg.fit("y ~ coarse + g * h", data, cov_type="nonrobust")
    fits = [smf.ols(f"y ~ {right}", data).fit() for right in ("g + h", "g * h")]
    tests = model.term_tests()
    assert tests["edf"].to_dict() == {"coarse": 0, "g": 2, "h": 2, "g:h": 5}
    assert tests["p_effect"]["g:h"] == pytest.approx(fits[1].compare_f_test(fits[0])[1])
    assert "No p-value for 'coarse': the other terms span the same columns." in words(model)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, CLUSTERED])
def test_contrasts_change_nothing(layout, options):
    codings = ("g * h", "C(g, Sum) * C(h, Helmert)", "C(g, Treatment('r')) * C(h, Poly)")
    first, *others = (
        sg.fit(f"count ~ inc(b) + {each}", layout, family="poisson", **options).term_tests()
        for each in codings
    )
    assert first["p_effect"].notna().all()
    for other in others:
        np.testing.assert_allclose(other["p_effect"], first["p_effect"], rtol=1e-6)


@pytest.mark.parametrize("options", [{"family": "poisson"}, {"cov_type": "HC1"}])
def test_long_factors_have_the_tests_of_dense_ones(options, monkeypatch):
    rng, n = np.random.default_rng(0), 8_000
    data = pd.DataFrame({"g": rng.integers(0, 60, n), "h": rng.integers(0, 30, n)}).astype(str)
    data = data.assign(x=(x := rng.random(n)), y=rng.poisson(np.exp(x)))
    model = sg.fit("y ~ inc(x) + C(g) + C(h)", data, **options)
    monkeypatch.setattr(builder, "SPARSE_CELLS", np.inf)
    dense = sg.fit("y ~ inc(x) + C(g) + C(h)", data, **options)
    assert len(model._frame.problem.factors) == 2 and not dense._frame.problem.factors
    pd.testing.assert_frame_equal(model.term_tests()[1:], dense.term_tests()[1:], rtol=1e-6)


def test_two_levels_have_the_robust_test_of_their_coefficient(layout):
    expected = smf.ols("size ~ m + b", layout).fit(cov_type="HC1").pvalues["m[T.yes]"]
    found = sg.fit("size ~ m + b", layout, cov_type="HC1").term_tests()["p_effect"]["m"]
    assert found == pytest.approx(expected, 1e-8)


def test_clusters_bound_what_can_be_tested(layout):
    data = layout.assign(c=layout["c"] % 3, treated=layout["c"] % 3 == 0)
    model = sg.fit("y ~ h + treated + m", data, **CLUSTERED)
    assert model.term_tests()["p_effect"].isna().tolist() == [True, True, False]
    assert "No p-value for 'h': 3 clusters can test at most 2 df." in words(model)
    assert "No p-value for 'treated': too few clusters" in words(model)


def test_thin_levels_are_flagged(layout):
    model = sg.fit("hit ~ C(many) + g", layout.assign(many=np.arange(300) % 50), family="binomial")
    assert "The p-value may be too small for 'C(many)': there is" in words(model)


def test_a_factor_is_tested_beside_one_curve_for_all_its_levels():
    """Its own curves are centred in each level, so its coefficient also holds their places."""
    rng, g = np.random.default_rng(0), np.arange(300) % 2
    x = rng.random(300) + g / 2
    data = pd.DataFrame({"x": x, "g": g > 0, "y": 3 * x + rng.normal(0, 0.3, 300)})
    same, apart = (
        sg.fit("y ~ inc(x, by=g)", each).term_tests()["p_effect"]["g"]
        for each in (data, data.assign(y=data["y"] + g / 2))
    )
    assert same > 0.05 and apart < 1e-10


@pytest.mark.parametrize("clustered", [False, True])
def test_factors_hold_their_size_where_the_usual_test_does_not(clustered):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        c = np.arange(120) % 24
        g = np.digitize(c, [4, 14])
        y = rng.normal(size=120) + rng.normal(size=24)[c] * clustered
        data = pd.DataFrame({"g": g, "c": c, "y": y if clustered else y * np.where(g, 1, 4)})
        model = sg.fit("y ~ C(g)", data, **CLUSTERED if clustered else {})
        usual = stats.f_oneway(*(data["y"][g == level] for level in range(3))).pvalue
        found.append([model.term_tests()["p_effect"]["C(g)"], usual])
    ours, usual = np.mean(np.array(found) < 0.05, axis=0)
    assert 0.015 <= ours <= 0.085 and usual > 0.12
