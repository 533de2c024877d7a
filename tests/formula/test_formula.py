import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm

import shapegam as sg


@pytest.mark.parametrize(
    "right",
    [
        "a + b - 1",
        "0 + g + a",
        "a * g + b:z",
        "(a + b + g)**2 - a:b",
        "g / a",
        "g:C(k)",
        "C(k, Poly) + C(g, Sum):a",
        "C(g, levels=['r', 'q', 'p'])",
        "np.log(t) + I(a ** 2) + I(b > 0)",
        "bs(a, df=4):g + center(b) + standardize(z)",
        "cr(a, df=4, constraints='center') + Q('b')",
        "1",
    ],
)
def test_parametric_terms_are_patsys(table, right):
    design = patsy.dmatrix(right, table)
    model = sg.fit(f"y ~ {right}", table)
    assert list(model.coef().index) == design.design_info.column_names
    beta = np.linalg.lstsq(design, table["y"])[0]
    np.testing.assert_allclose(model.coef(), beta, atol=1e-8)
    np.testing.assert_allclose(model.predict(table[:3]), (design @ beta)[:3], atol=1e-8)


def test_awkward_names(table):
    names = {
        "a": "a b",
        "b": "a.b",
        "z": "a_b",
        "t": "größe",
        "k": "class",
        "g": "C",
        "size": "s",
        "y": "cvx",
    }
    model = sg.fit(
        "cvx ~ cvx(`a b`) + inc(a.b) + a_b + log(größe) + class + C(C) + s(s)",
        table.rename(columns=names),
    )
    plain = sg.fit("y ~ cvx(a) + inc(b) + z + np.log(t) + k + g + s(size)", table)
    np.testing.assert_allclose(model.fitted, plain.fitted)
    assert list(model.pattern.index) == ["a b", "a.b", "s"]


def test_caret_is_a_power(table):
    np.testing.assert_allclose(
        sg.fit("y ~ I(2 * k^2 + 1)", table).coef(), sg.fit("y ~ I(2 * k**2 + 1)", table).coef()
    )


def test_dot_takes_what_is_not_otherwise_used(table):
    data = table[["y", "a", "b", "z", "g", "t", "k"]].assign(noise=list("uv") * 150)
    model = sg.fit("y ~ auto(.) + inc(b) - z + offset(0.01 * t)", data, weights="k")
    assert model.pattern.to_dict() == {"a": "cvx", "g": "lin", "noise": "zero", "b": "inc"}
    assert "as factors: g (3 levels), noise (2 levels)" in str(model)
    assert model.predict(data.drop(columns=["noise", "y", "z", "k"])).notna().all()
    assert set(sg.fit("y ~ . + a:b", data[["y", "a", "b"]]).coef().index) == {
        "Intercept",
        "a",
        "b",
        "a:b",
    }


def test_two_thousand_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2100, 2000))).add_prefix("x")
    names, data["y"] = list(data), data["x7"] + 0.1 * rng.normal(size=2100)
    assert sg.fit("y ~ " + " + ".join(names), data).coef()["x7"] == pytest.approx(1, abs=0.05)
    model = sg.fit("y ~ " + " + ".join(f"auto({name})" for name in names), data[:200])
    assert list(model.pattern.index[model.pattern != "zero"]) == ["x7"]


def test_a_summary_of_a_column_is_frozen(table):
    model = sg.fit("y ~ I((a - a.mean()) / np.std(a)) + cvx(I(b - np.median(b)))", table)
    np.testing.assert_allclose(model.predict(table[:1]), model.fitted[:1])
    with pytest.raises(sg.InputError, match="all the rows at once"):
        sg.fit("y ~ inc(b.rank())", table).predict(table[:5])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ cvx(sise)", {}, "no column 'sise'. Did you mean 'size'"),
        ("y ~ . - sise", {}, "no column 'sise'"),
        ("y ~ cxv(a)", {}, r"no function cxv\(\). Did you mean 'c[vc]"),
        ("y ~ cvx(g)", {}, r"cvx\(g\) needs numbers.*'p'.*levels="),
        ("y ~ cvx(a) + ccv(a)", {}, "a appears twice"),
        ("y ~ cvx(a):g", {}, "by=g"),
        ("y ~ cvx(a, k=5)", {}, "Did you mean 'knots'"),
        ("y ~ auto(a, shapes=['convex'])", {}, "'convex' is not one of"),
        ("y ~ auto(a, b)", {}, "one argument"),
        ("y ~ a +", {}, r"Expected a column.*\n.*\n {11}\^"),
        ("y ~ cvx(a", {}, "never closed"),
        ("y ~ a b", {}, "backticks"),
        ("y ~ a^2", {}, r"I\(x\^2\)"),
        ("~ a", {}, "needs a response"),
        ("y ~ log(a)", {}, r"log\(a\) is undefined in row \d+, where a = -"),
        ("y ~ inc(1 / (k - 1))", {}, "infinite in row .* k = 1"),
        ("y ~ a", {"family": "poisson"}, "response y is -.* from 0 up"),
        ("count ~ a", {"family": "binomial"}, "response count is .* 0/1"),
        ("count ~ a", {"family": "gamma"}, "response count is 0 .* above 0"),
        ("kind ~ a", {}, "multinomial"),
        ("kind ~ a", {"family": "binomial"}, "3 classes"),
        ("hit ~ a", {"family": "binomial", "event": "yes"}, "event='yes'"),
        ("y ~ a", {"family": "gausian"}, "Did you mean 'gaussian'"),
        ("y ~ a", {"weights": "z"}, "weights='z' is -"),
        ("y ~ a", {"weights": np.zeros(300)}, "No rows are left"),
        ("y ~ a", {"weights": [1, 2]}, "300 values"),
        ("y ~ a", {"alpha": -1}, "alpha=-1"),
        ("y ~ a", {"cov_type": "cluster"}, "groups"),
        ("size ~ inc(a)", {"family": sm.families.Gamma()}, "decreasing"),
    ],
)
def test_bad_input_names_its_cause(table, formula, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        sg.fit(formula, table, **options)
    assert isinstance(caught.value, sg.ShapeGAMError)
