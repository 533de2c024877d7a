"""Effects, slopes, contrasts and inversions, against statsmodels and against `predict`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats

import shapegam as sg

ENDS = ["estimate", "lower", "upper"]
PEERS = {
    "gaussian": ("y", smf.ols),
    "binomial": ("hit", smf.logit),
    "poisson": ("count", smf.poisson),
}


def both(table, family, right, cov_type="nonrobust"):
    response, peer = PEERS[family]
    options = {"cov_type": cov_type} | ({} if family == "gaussian" else {"disp": 0, "tol": 1e-12})
    formula = f"{response} ~ {right}"
    return sg.fit(formula, table, family=family, cov_type=cov_type), peer(formula, table).fit(
        **options
    )


def of_test(test):
    return np.c_[np.ravel(test.effect), test.conf_int(0.1)]


@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_effects_and_contrasts_are_t_tests(table, family, cov_type):
    model, peer = both(table, family, "g + a + I(a ** 2) + z", cov_type)
    np.testing.assert_allclose(model.vcov(), peer.cov_params(), rtol=1e-5, atol=1e-10)
    assert list(model.vcov()) == list(peer.params.index)
    levels, curve = peer.t_test([[0, -1, 1, 0, 0, 0]]), peer.t_test([[0, 0, 0, 0.75, 0.9375, 0]])
    names = sorted(set(table["g"]))
    found = model.effect("g", names[2], names[1], level=0.9)
    np.testing.assert_allclose(found[ENDS], of_test(levels), rtol=1e-5)
    found = model.effect("a", [1.0], 0.25, exponentiate=True, level=0.9)
    np.testing.assert_allclose(found[ENDS], np.exp(of_test(curve)), rtol=1e-5)
    np.testing.assert_allclose(model.effect("g")[ENDS[1:]][1:], peer.conf_int()[1:3], rtol=1e-5)
    found = model.contrast(table.assign(a=1), table.assign(a=0.25), type="link", level=0.9)
    np.testing.assert_allclose(found, [*of_test(curve)[0], float(curve.pvalue)], rtol=1e-4)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("method", ["dydx", "eyex"])
def test_slopes_are_get_margeff(table, family, method):
    model, peer = both(table, family, "a + z")
    rows = {"overall": None, "mean": table[["a", "z"]].mean().to_frame().T}
    for at, newdata in rows.items():
        expected = peer.get_margeff(at, method)
        found = model.slopes("z", newdata, average=newdata is None, elasticity=method == "eyex")
        np.testing.assert_allclose(
            found.iloc[0], [expected.margeff[1], *expected.conf_int()[1]], rtol=1e-4, atol=1e-9
        )


def test_a_multinomial_has_slopes_for_each_class(table):
    data = table.assign(kind=pd.factorize(table["g"], sort=True)[0])
    expected = smf.mnlogit("kind ~ a + z", data).fit(disp=0).get_margeff()
    found = sg.fit("g ~ a + z", data, family="multinomial").slopes("z", average=True)
    found = found.to_numpy().reshape(3, 3)
    np.testing.assert_allclose(found[:, 0], expected.margeff[1], rtol=1e-4)
    margin = stats.norm.ppf(0.975) * expected.margeff_se[1]
    np.testing.assert_allclose(found[:, 2] - found[:, 0], margin, rtol=1e-4)


def test_a_rate_ratio_is_the_exponentiated_coefficient(table):
    model, peer = both(table, "poisson", "g + z")
    first, second = sorted(set(table["g"]))[:2]
    found = model.contrast(table.assign(g=second), table.assign(g=first), ratio=True)
    expected = [*np.exp([peer.params.iloc[1], *peer.conf_int().iloc[1]]), peer.pvalues.iloc[1]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::shapegam.ShapeWarning")
def test_slopes_go_through_every_term(table):
    data = table.assign(u=np.exp(table["a"]))
    formula = "count ~ cvx(log(u)) + u:z + inc(b, by=u) + I(u > 1) + offset(u / 3)"
    model, rows = (
        sg.fit(formula, data, family="poisson"),
        data[:30].assign(u=lambda d: d["u"] * 1.01),
    )
    up, down = (model.predict(rows.assign(u=rows["u"] + step)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(model.slopes("u", rows)["estimate"], (up - down) / 2e-6, atol=1e-5)
    pd.testing.assert_frame_equal(model.slopes("u"), model.slopes("u", data))
    at_jump, beside = (model.slopes("u", rows.assign(u=u), type="link") for u in (1, 1 + 1e-4))
    np.testing.assert_allclose(at_jump["estimate"], beside["estimate"], atol=0.01)


def test_slopes_at_the_ends_of_a_range_that_may_not_be_left(table):
    strict, plain = (
        sg.fit(f"y ~ cvx(a{option})", table) for option in (", extrapolate='raise'", "")
    )
    pd.testing.assert_frame_equal(strict.slopes("a"), plain.slopes("a"))


def test_averages_count_repeated_rows_and_skip_incomplete_ones(table):
    data = table.assign(f=np.arange(len(table)) % 3 + 1)
    short = sg.fit("hit ~ a + z", data, family="binomial", freq_weights="f")
    long = sg.fit("hit ~ a + z", data.loc[data.index.repeat(data["f"])], family="binomial")
    np.testing.assert_allclose(short.slopes("a", average=True), long.slopes("a", average=True))
    gappy = data.assign(z=data["z"].mask(data.index < 10))
    assert short.slopes("a", gappy)[:10].isna().all().all()
    np.testing.assert_allclose(*(short.slopes("a", d, average=True) for d in (gappy, data[10:])))


@pytest.mark.parametrize("copies", [1, 20])
def test_a_contrast_is_that_of_the_draws(table, copies):
    model = sg.fit("hit ~ cvx(a) + inc(b) + g", table, family="binomial")
    a, b = table.assign(b=0.5), table.assign(b=-0.5)
    ratios = np.sort(model.draws(a, 2000).mean(axis=1) / model.draws(b, 2000).mean(axis=1))
    found = model.contrast(pd.concat([a] * copies), pd.concat([b] * copies), ratio=True)
    expected = [model.predict(a).mean() / model.predict(b).mean(), ratios[49], ratios[-50]]
    np.testing.assert_allclose(found[ENDS], expected, rtol=1e-9 if copies == 1 else 1e-3)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_a_p_value_agrees_with_its_interval(table, level):
    model = sg.fit("y ~ cvx(a) + inc(b) + inc(t)", table)
    for name, values in (
        ("a", np.linspace(-0.5, 0.5, 7)),
        ("t", np.quantile(table["t"], [0.5, 1])),
    ):
        for value in values:
            found = model.contrast(table[:1].assign(**{name: value}), table[:1], level=level)
            assert (found["p_value"] < 1 - level) == (not found["lower"] <= 0 <= found["upper"])


def test_a_curve_s_effect_is_its_term(table):
    data = table.assign(u=np.exp(table["a"]))
    model = sg.fit("y ~ cvx(log(u)) + inc(b, by=g) + z", data)
    terms, level = model.predict(type="terms"), data["g"][0]
    by_column, by_label = model.effect("u", data["u"]), model.effect("log(u)", data["a"])
    np.testing.assert_allclose(by_column["estimate"], terms["log(u)"], atol=1e-12)
    np.testing.assert_allclose(by_column[ENDS], by_label[ENDS], atol=1e-9)
    own = data["g"] == level
    np.testing.assert_allclose(
        model.effect(f"b:g[{level}]", data["b"][own])["estimate"], terms[f"b:g[{level}]"][own]
    )
    assert model.effect("z", data["z"])["estimate"].mean() == pytest.approx(0, abs=1e-12)
    assert not model.effect("u", 2, reference=2)[ENDS].to_numpy().any()


def test_dates_and_ordered_levels(table):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * table["b"]).round(), "D")
    size = pd.cut(table["a"], 3, labels=["S", "M", "L"])
    model = sg.fit("y ~ inc(day) + cvx(size)", table.assign(day=days, size=size))
    found = model.effect("day", "2020-02-01", "2019-12-01")
    rows = {"day": pd.to_datetime(["2020-02-01", "2019-12-01"]), "size": ["M", "M"]}
    assert found["x"][0] == rows["day"][0]
    assert found["estimate"][0] == pytest.approx(-np.diff(model.predict(rows))[0])
    assert list(model.effect("size")["x"]) == ["S", "M", "L"]
    when = model.invert("day", model.predict(rows)[0], {"size": "M"})
    assert abs(when["x"] - rows["day"][0]) < pd.Timedelta("1s") and when["lower"] < when["x"]


@pytest.mark.parametrize("sign", [1, -1])
def test_inverting_a_line_is_fiellers_interval(table, sign):
    data = table.assign(dose=np.exp(sign * 3 * table["b"]))
    probit = sm.families.Binomial(sm.families.links.Probit())
    peer = smf.glm("hit ~ np.log(dose)", data, family=probit).fit(tol=1e-12)
    (a, b), v, z = peer.params, peer.cov_params().to_numpy(), stats.norm.ppf(0.975)
    roots = np.roots([b**2 - z**2 * v[1, 1], 2 * (a * b - z**2 * v[0, 1]), a**2 - z**2 * v[0, 0]])
    found = sg.fit("hit ~ log(dose)", data, family=probit).invert("dose", 0.5)
    np.testing.assert_allclose(found, np.exp([-a / b, *np.sort(roots)]), rtol=1e-5)


def test_inverting_a_curve_meets_its_band(table):
    model, at = sg.fit("y ~ inc(b) + cvx(a) + g", table), table.loc[0, ["a", "g"]]

    def band(b):
        return model.predict_interval({**at, "b": b}).iloc[0]

    value = band(0.1)["fit"]
    edges = [optimize.brentq(lambda b, e=e: band(b)[e] - value, -1, 1) for e in ("upper", "lower")]
    np.testing.assert_allclose(model.invert("b", value, at), [0.1, *edges], atol=1e-8)
    assert model.invert("b", band(table["b"].max() - 1e-3)["fit"], at)["upper"] == np.inf


def test_a_loaded_model_gives_the_same_answers(table, tmp_path):
    model = sg.fit("count ~ inc(exp(b)) + cvx(a) + poly(z, 2) + g", table, family="poisson")
    model.save(tmp_path / "model.json")
    loaded, value = sg.load(tmp_path / "model.json"), model.predict(table[:1].assign(b=0))[0]
    for ask in (
        lambda m: m.effect("z"),
        lambda m: m.effect("b"),
        lambda m: m.slopes("b", table, average=True),
        lambda m: m.contrast(table[:9], table[9:]),
        lambda m: m.invert("b", value, table[:1]),
        lambda m: pd.DataFrame(m.draws(table[:5], 10)),
        lambda m: m.vcov(),
    ):
        assert ask(model).equals(ask(loaded))


def test_rows_of_the_parametric_table_agree_with_themselves(table):
    for model in (
        sg.fit("y ~ auto(a) + auto(t) + z + g", table),
        sg.fit("y ~ cvx(a) + z", table, smooth=False),
    ):
        found = model.coef_table()
        np.testing.assert_allclose(found["estimate"] / found["std_error"], found["statistic"])
        np.testing.assert_allclose(found["lower"] + found["upper"], 2 * found["estimate"])
        np.testing.assert_allclose(np.diag(model.vcov()), found["std_error"] ** 2)
        np.testing.assert_allclose(model.effect("z", 1, 0)[ENDS].iloc[0], found.loc["z", ENDS])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m, d: m.effect("aa"), "no curve, line or factor 'aa'. Did you mean 'a'"),
        (lambda m, d: m.effect("g", "zz"), "level 'zz'"),
        (lambda m, d: m.effect("a", [0, np.nan]), "none missing"),
        (lambda m, d: m.effect("a", reference=[0, 1]), "one value"),
        (lambda m, d: m.effect("a", level=95), "between 0 and 1"),
        (lambda m, d: m.slopes("g"), "is a factor"),
        (lambda m, d: m.slopes("t"), "no predictor 't'"),
        (lambda m, d: m.slopes("b"), "step function"),
        (lambda m, d: m.slopes("a", type="terms"), "type='terms'"),
        (lambda m, d: m.contrast(d, d.assign(a=np.nan)), "nothing to average"),
        (lambda m, d: m.contrast(d.assign(a=5), d.assign(a=0, b=-1), ratio=True), "one sign"),
        (lambda m, d: m.invert("b", 0), "at={'a': ..., 'g': ...}"),
        (lambda m, d: m.invert("a", 0, d[:1]), "not monotone in a"),
        (lambda m, d: m.invert("b", 99, d[:1]), "never reaches 99"),
        (lambda m, d: m.invert("b", 0, d[:2]), "has 2 rows"),
        (lambda m, d: m.draws(n=0), "n=0"),
    ],
)
def test_refusals(table, ask, message):
    with pytest.raises(sg.InputError, match=message):
        ask(sg.fit("y ~ cvx(a) + inc(b, smooth=False) + g", table), table)


def test_where_curves_cancel_every_answer_is_the_coefficient_s(table):
    model = sg.fit("count ~ auto(a) + inc(b) + g + z", table, family="poisson")
    rows = model.coef_table().loc[["g[T.q]", "z"]]
    found = model.contrast(table.assign(g="q"), table.assign(g="p"), ratio=True)
    np.testing.assert_allclose(found, [*np.exp(rows[ENDS].iloc[0]), rows["p_value"].iloc[0]], 1e-6)
    for average in (True, False):
        found = model.slopes("z", average=average, type="link")
        np.testing.assert_allclose(found.iloc[0], rows.loc["z", ENDS], rtol=1e-6)


def test_passed_rows_count_by_the_fit_s_own_weights(table):
    data = table.assign(f=np.where(table["z"] > 0, 5, 1))
    long = data.loc[data.index.repeat(data["f"])]
    short = sg.fit("hit ~ g + z", data, family="binomial", freq_weights="f")
    models = short, sg.fit("hit ~ g + z", long, family="binomial")
    pairs = zip(models, (data, long), strict=True)
    np.testing.assert_allclose(
        *(m.contrast(d[d["g"] == "p"], d[d["g"] == "q"]) for m, d in pairs), 1e-6
    )


def test_indicators_conditions_and_aliased_columns(table):
    data = table.assign(high=1 * (table["b"] > 0), twice=2 * table["z"])
    model = sg.fit("y ~ cvx(a) + high + I(t > 1) + z + twice", data)
    expected = model.coef_table()[ENDS]
    np.testing.assert_allclose(
        model.effect("high")[ENDS], [[0, 0, 0], expected.loc["high"]], atol=1e-12
    )
    np.testing.assert_allclose(
        model.effect("t", 1.5, 0.7)[ENDS], expected.loc[["I(t > 1)[T.True]"]]
    )
    assert model.slopes("twice", average=True)[ENDS[1:]].isna().all().all()
    with pytest.raises(sg.InputError, match="only jumps with t"):
        model.slopes("t")


def test_meaningless_ratios_are_refused(table):
    model = sg.fit("hit ~ z", table, family=sm.families.Binomial(sm.families.links.Probit()))
    with pytest.raises(sg.InputError, match="probit links is no ratio"):
        model.effect("z", exponentiate=True)
    with pytest.raises(sg.InputError, match="probit links has no meaning"):
        model.contrast(table[:9], table[9:], ratio=True, type="link")
