"""An R user's formula means what it means in R, or gets a message with the spelling that works."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest

import shapegam as sg

STORED = json.loads((Path(__file__).parents[1] / "from_r" / "model_matrices.json").read_text())
TABLE = pd.DataFrame(STORED["table"])
# These span the same columns as in R, but code them in patsy's way or with aliased ones.
CODED_OTHERWISE = {"g:h", "(a + b):(g + h)", ". + factor(k)", "g + h + a %in% (g + h)"}


@pytest.mark.parametrize("right", STORED["matrices"])
def test_the_design_is_rs(right, tmp_path):
    design = np.array(STORED["matrices"][right], float).T
    beta, _, rank, _ = np.linalg.lstsq(design[:36], TABLE["y"][:36], rcond=1e-9)
    model = sg.fit(f"y ~ {right}", TABLE[:36])
    assert model.edf == rank
    model.save(tmp_path / "model.json")
    loaded = sg.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(TABLE), design @ beta, atol=1e-7)
    if right not in CODED_OTHERWISE:
        np.testing.assert_allclose(np.sort(model.coef()), np.sort(beta), atol=1e-7)


@pytest.mark.parametrize(
    "right",
    [
        "a + (0 + g):b",
        "a - (b + 1)",
        "I(k // 2) + I(t * 1_000)",
        "I(a - a.values.mean())",
        "I((a > 0) & (b > 0)) + I(~f)",
        "cr(a, df=3):cr(b, df=3) - 1",
        "np.maximum(a, b) + np.where(f, a, 0)",
    ],
)
def test_the_design_is_patsys(right):
    design, model = patsy.dmatrix(right, TABLE), sg.fit(f"y ~ {right}", TABLE)
    assert list(model.coef().index) == design.design_info.column_names
    np.testing.assert_allclose(model.coef(), np.linalg.lstsq(design, TABLE["y"])[0], atol=1e-8)


def test_rs_summaries_are_frozen():
    model = sg.fit("y ~ I((a - mean(a)) / sd(a)) + I(b > median(b))", TABLE)
    assert model.coef().iloc[2] == pytest.approx(
        sg.fit("y ~ a + I(b > b.median())", TABLE).coef()["a"] * TABLE["a"].std()
    )
    np.testing.assert_allclose(model.predict(TABLE[:1]), model.fitted[:1])


@pytest.mark.parametrize(
    "response", ["factor(h, levels=c('v', 'u'))", "relevel(factor(h), ref='v')"]
)
def test_a_factor_response_keeps_its_order(response):
    turned, plain = (sg.fit(f"{y} ~ a", TABLE, family="binomial") for y in (response, "h"))
    np.testing.assert_allclose(turned.coef(), -plain.coef())


def test_cbind_counts_successes_and_failures(table, tmp_path):
    data = table.assign(s=np.random.default_rng(0).binomial(table["k"] - 1, 0.4))
    counted = sg.fit("cbind(s, k - 1 - s) ~ inc(b) + g", data, family="binomial")
    some = data.query("k > 1").eval("n = k - 1")
    shares = sg.fit("I(s / n) ~ inc(b) + g", some, family="binomial", weights="n")
    pd.testing.assert_frame_equal(counted.coef_table(), shares.coef_table())
    assert counted.aic == pytest.approx(shares.aic) and "of weight 0" in str(counted)
    counted.save(tmp_path / "model.json")
    assert sg.load(tmp_path / "model.json").bootstrap(2, data=data).equals(counted.bootstrap(2))
    dotted = sg.fit("cbind(s, k - s) ~ .", data[["s", "k", "a"]], family="binomial")
    assert list(dotted.coef().index) == ["Intercept", "a"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + (b | g)", {}, "Correlated random effects"),
        ("y ~ np.maximum(a, b, t)", {}, r"pmax\(a, b, c\)"),
        ("y ~ np.log(t, k)", {}, r"log\(x, 2\)"),
        ("y ~ np.exp(a, out=b)", {}, "further argument"),
        ("y ~ cut(a, 3)", {}, r"pd\.cut"),
        ("y ~ interaction(g, h)", {}, "a:b"),
        ("y ~ poly(a, b)", {}, "two variables"),
        ("y ~ poly(k, 4)", {}, "distinct values"),
        ("y ~ as.numeric(factor(k))", {}, "factor"),
        ("y ~ as.Date(a)", {}, r"no function as\.Date"),
        ("y ~ I(k == '4')", {}, "text with numbers"),
        ("y ~ I(g %in% c(1, 2))", {}, "text with numbers"),
        ("y ~ scale(a, 3, 2)", {}, r"center\(x\)"),
        ("y ~ relevel(factor(2 * k), ref=4)", {}, "ref='4'"),
        ("y ~ factor(k, labels=c(1, 2))", {}, "no option 'labels'"),
        ("cbind(k, k) ~ a", {}, "family='binomial'"),
        ("cbind(k, -1) ~ a", {"family": "binomial"}, "needs"),
        ("cbind(k, k, k) ~ a", {"family": "binomial"}, "two columns"),
    ],
)
def test_the_rest_gets_a_message(formula, options, message):
    before = TABLE.copy()
    with pytest.raises(sg.InputError, match=message):
        sg.fit(formula, TABLE, **options)
    pd.testing.assert_frame_equal(TABLE, before)
