"""With no shape terms, results are statsmodels'."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import shapegam as sg

links = sm.families.links
RIGHT = "a + I(b**2) + C(g, Treatment('q')) * z"


def assert_same(model, reference, rtol=1e-5):
    ours = model.coef_table()
    assert list(ours.index) == list(reference.params.index)
    np.testing.assert_allclose(ours["estimate"], reference.params, rtol=rtol, atol=1e-7)
    np.testing.assert_allclose(ours["std_error"], reference.bse, rtol=rtol)
    np.testing.assert_allclose(ours["p_value"], reference.pvalues, rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(ours[["lower", "upper"]], reference.conf_int(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", None),
        ("hit", sm.families.Binomial()),
        ("hit", sm.families.Binomial(links.Probit())),
        ("count", sm.families.Poisson()),
        ("count", sm.families.NegativeBinomial(alpha=0.3)),
        ("size", sm.families.Gamma(links.Log())),
        ("size", sm.families.InverseGaussian(links.Log())),
        ("count", sm.families.Tweedie(var_power=1.3)),
    ],
)
def test_coefficient_table(table, response, family, cov_type):
    formula, clusters = f"{response} ~ {RIGHT}", np.arange(len(table)) // 6
    clustered = cov_type == "cluster"
    options = {
        "cov_type": cov_type,
        "cov_kwds": {"groups": clusters} if clustered else None,
    }
    if family is None:
        reference = smf.ols(formula, table).fit(**options)
    else:
        reference = smf.glm(formula, table, family=family).fit(
            tol=1e-11, tol_criterion="params", **options
        )
    model = sg.fit(
        formula,
        table,
        family=family or "gaussian",
        cov_type=cov_type,
        groups=clusters if clustered else None,
    )
    assert_same(model, reference)
    np.testing.assert_allclose(model.fitted, reference.fittedvalues, rtol=1e-5)


def test_weights_offsets_and_information_criteria(table):
    formula = "count ~ a + g + offset(np.log(t))"
    model = sg.fit(formula, table, family="poisson", weights="k", cov_type="nonrobust")
    options = {
        "family": sm.families.Poisson(),
        "offset": np.log(table["t"].to_numpy()),
        "var_weights": table["k"].to_numpy(),
    }
    reference = smf.glm("count ~ a + g", table, **options).fit()
    assert_same(model, reference)
    assert (model.deviance, model.null_deviance, model.aic) == pytest.approx(
        (reference.deviance, reference.null_deviance, reference.aic)
    )
    gaussian, least_squares = (
        sg.fit("y ~ a + g", table, weights="t", cov_type="nonrobust"),
        smf.wls("y ~ a + g", table, weights=table["t"]).fit(),
    )
    assert_same(gaussian, least_squares)
    # R counts the variance as a parameter.
    assert gaussian.aic == pytest.approx(least_squares.aic + 2)
    assert gaussian.bic == pytest.approx(least_squares.bic + np.log(300))


def test_intervals_for_new_rows(table):
    model, frame = (
        sg.fit("y ~ a + g", table),
        smf.ols("y ~ a + g", table).fit().get_prediction(table[:5]).summary_frame(),
    )
    for kind, prefix in (("confidence", "mean"), ("prediction", "obs")):
        expected = frame[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
        np.testing.assert_allclose(model.predict_interval(table[:5], kind=kind), expected)


def test_proportions_with_trials(table):
    data = table.assign(share=np.random.default_rng(0).binomial(table["k"], 0.4) / table["k"])
    counts = np.column_stack([data["share"] * data["k"], (1 - data["share"]) * data["k"]])
    reference = sm.GLM(counts, sm.add_constant(data["a"]), sm.families.Binomial()).fit()
    model = sg.fit("share ~ a", data, family="binomial", weights="k")
    assert (*model.coef(), model.aic) == pytest.approx((*reference.params, reference.aic))


def test_multinomial(table):
    codes = table["kind"].map({"C": 0, "A": 1, "B": 2})
    reference = sm.MNLogit(codes, sm.add_constant(table[["a", "z"]])).fit(disp=False)
    model = sg.fit("kind ~ a + z", table, family="multinomial")
    np.testing.assert_allclose(model.coef(), reference.params, atol=1e-6)
    np.testing.assert_allclose(
        model.coef_table()["std_error"], reference.bse.T.to_numpy().ravel(), rtol=1e-5
    )
    assert model.aic == pytest.approx(reference.aic)


def test_negative_binomial_alpha_is_the_maximum_likelihood_one(table):
    reference = smf.negativebinomial("count ~ a + b", table).fit(disp=False, method="newton")
    model = sg.fit("count ~ a + b", table, family="negative_binomial")
    assert (*model.coef(), model.family.parameter, model.aic) == pytest.approx(
        (*reference.params, reference.aic), rel=1e-5
    )


def test_tweedie_power_is_recovered():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    mean = np.exp(x**2 + x)
    y = rng.gamma(rng.poisson(mean**0.7 / 0.7) * 0.7 / 0.3, 0.3 * mean**0.3)
    model = sg.fit("y ~ cvx(x)", {"x": x, "y": y}, family="tweedie")
    assert (model.family.parameter, model.dispersion) == pytest.approx((1.3, 1.0), abs=0.06)


def test_doubling_the_exposure_doubles_the_prediction(table):
    model = sg.fit("count ~ cvx(a) + inc(b) + offset(log(t))", table, family="poisson")
    np.testing.assert_allclose(model.predict(table.assign(t=2 * table["t"])), 2 * model.fitted)


def test_anova_of_parametric_fits(table):
    formulas = ["y ~ a", "y ~ a + z", "y ~ a + z + g"]
    expected = sm.stats.anova_lm(*(smf.ols(formula, table).fit() for formula in formulas))
    ours = sg.anova(*(sg.fit(formula, table) for formula in formulas))
    np.testing.assert_allclose(ours["gain"][1:], expected["ss_diff"][1:])
    assert ours["p_value"][2] == pytest.approx(expected["Pr(>F)"][2])
