"""Tables as users have them."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import shapegam as sg

FORMULA = "y ~ cvx(a) + inc(b) + k + g + flag"
ENTRY_POINTS = {
    "fit": lambda data: sg.fit(FORMULA, data).predict(data),
    "path": lambda data: sg.path(FORMULA, data, penalty="lasso", alphas=[0.01]).predict(data, 0.01),
    "cross_validate": lambda data: sg.cross_validate("y ~ a + g + flag", data, folds=3).scores,
    "acdc": lambda data: sg.acdc("y ~ a + b + k + g + flag", data).table["norm"],
}
VARIANTS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda d: d.astype({"a": "float32", "k": "uint8", "g": "category"}),
    "objects": lambda d: d.astype(object).assign(b=d["b"].map(Decimal)),
    "polars": pl.from_pandas,
    "dict": lambda d: d.to_dict("list"),
    "duplicate index": lambda d: d.set_axis(["x"] * len(d)),
    "multi-index": lambda d: d.set_index([d["g"].rename("i"), d["k"].rename("j")]),
    "junk": lambda d: d.assign(u=[[1]] * len(d), v=np.inf, w=None),
    "padded names": lambda d: d.add_prefix(" "),
    "padded text": lambda d: d.assign(g=d["g"].where(d.index % 2 == 0, d["g"] + " ")),
}


@pytest.fixture
def clean(table):
    return table[["y", "a", "b", "k", "g"]].assign(
        a=np.round(table["a"] * 64) / 64, flag=table["z"] > 0
    )


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("gaps", [False, True])
def test_same_result_as_the_clean_table(clean, entry, variant, gaps):
    if gaps:
        clean = clean.assign(
            b=clean["b"].mask(clean.index == 3), g=clean["g"].mask(clean.index == 5)
        )
    np.testing.assert_allclose(
        ENTRY_POINTS[entry](VARIANTS[variant](clean)), ENTRY_POINTS[entry](clean), atol=1e-9
    )


def test_one_mask_comes_before_the_knots(table):
    data, formula = table.assign(w=1.0), "count ~ cvx(a) + bs(b, df=4) + I(z > 0) + offset(log(t))"
    for row, column in enumerate(["count", "a", "b", "z", "t", "w"]):
        data[column] = data[column].mask(data.index == row)
    data.loc[0, "a"], data.loc[6, ["a", "w"]] = 99.0, (-99.0, 0.0)
    model = sg.fit(formula, data, family="poisson", weights="w")
    pd.testing.assert_series_equal(
        model.coef(), sg.fit(formula, table[7:], family="poisson").coef()
    )
    assert "293 used, 6 dropped for missing values, 1 of weight 0" in str(model)
    with pytest.raises(sg.InputError, match=r"a is missing in 1 rows: 1\."):
        sg.fit("y ~ cvx(a)", data, missing="raise")


def test_missing_as_a_level(table):
    gap = table.index % 5 == 0
    data = table.assign(a=table["a"].mask(gap), g=table["g"].mask(table.index % 7 == 0))
    model = sg.fit("y ~ cvx(a)", data, missing="level", smooth=False)
    np.testing.assert_allclose(model.predict(data)[gap], table["y"][gap].mean())
    np.testing.assert_allclose(
        model.fitted[~gap], sg.fit("y ~ cvx(a)", data, smooth=False).fitted, atol=1e-8
    )
    mixed = sg.fit("y ~ a + g + inc(b)", data, missing="level")
    assert mixed.nobs == 300 and mixed.predict_interval(data).notna().all().all()


@pytest.mark.parametrize(
    "origin",
    [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01", tz="Asia/Tokyo"), pd.Timedelta(0)],
)
def test_dates_and_durations(table, origin):
    days = np.round(table["a"] * 500)
    dated = table.assign(a=origin + pd.to_timedelta(days, "D"))
    model = sg.fit("y ~ cvx(a)", dated)
    np.testing.assert_allclose(
        model.predict(dated), sg.fit("y ~ cvx(a)", table.assign(a=days)).fitted, atol=1e-7
    )
    figure = model.plot()
    figure.canvas.draw()
    ticks = [tick.get_text() for tick in figure.axes[0].get_xticklabels()]
    assert ("2020" in ticks) == isinstance(origin, pd.Timestamp)


@pytest.mark.parametrize("smooth", [True, False])
def test_degenerate_columns(table, smooth):
    data = table.assign(
        one=1.0,
        two=1.0 * (table["b"] > 0),
        twin=table["a"],
        same=table["z"],
        wide=10 ** (6 * table["b"]),
    )
    plain = sg.fit("y ~ cvx(a) + two + z", data, smooth=smooth)
    model = sg.fit("y ~ cvx(a) + auto(one) + ccv(two) + z + same", data, smooth=smooth)
    np.testing.assert_allclose(model.fitted, plain.fitted, atol=1e-7)
    assert model.pattern["one"] == "zero" and "Constant, so left out: 'one'" in str(model)
    twins = sg.fit("y ~ auto(a) + auto(twin) + inc(wide)", data, smooth=smooth)
    assert sorted(twins.pattern) == ["cvx", "inc", "zero"] and "nearly duplicate" in str(twins)
    single = sg.fit("y ~ cvx(a) + inc(b)", data, smooth=smooth)
    # Exact steps depend only on the order of x; a smooth curve's knots depend on its scale too.
    assert twins.deviance == pytest.approx(single.deviance, rel=0.1 if smooth else 1e-8)


@pytest.mark.parametrize("right", ["auto(.)", "cvx(.)", "."])
def test_more_terms_than_rows(right):
    data = sg.simulate.standard_problem(25, 40, 1, noise=0.1).data
    model = sg.fit(f"y ~ {right}", data)
    assert np.isfinite(model.fitted).all() and model.deviance < 0.5 * model.null_deviance
    assert "Deviance explained" in str(model)


def test_a_row_never_depends_on_its_batch(table):
    model = sg.fit("y ~ cvx(a) + inc(b, smooth=False) + g * center(z) + auto(t)", table)
    new = table.sample(1001, replace=True, random_state=0).drop(columns=["y", "t"])
    pd.testing.assert_series_equal(model.predict(new), model.fitted[new.index], check_exact=True)
    assert model.predict(new[:1]).iloc[0] == model.predict(new).iloc[0]
    assert model.predict(new[:0]).empty and model.predict_interval(new[:0]).empty
    for column in "abgz":
        holed = table[:3].assign(**{column: table[column][:3].mask([False, True, False])})
        assert list(model.predict(holed).isna()) == [False, True, False]
        assert model.predict(table[:1].assign(**{column: None})).isna().all()
    with pytest.raises(sg.InputError, match=r"level 'qq'.*Did you mean 'q'"):
        model.predict(new.assign(g="qq"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda d: d.assign(a=d["a"].map(lambda v: f"{v:.2f}".replace(".", ","))),
            "a needs numbers.*decimal=",
        ),
        (lambda d: d.assign(k=d["k"].astype(str) + "%"), "k needs numbers.*%"),
        (
            lambda d: d.assign(k=d["k"].astype(object).mask(d.index == 4, "?")),
            r"k needs numbers.*'\?'",
        ),
        (lambda d: d.assign(name=[f"n{i}x" for i in d.index]), "'name' has 300 different labels"),
        (lambda d: d.assign(row_id=d.index), "'row_id'.*like an ID"),
        (lambda d: pd.read_csv(io.StringIO(d.to_csv(sep=";", index=False))), "sep=';'"),
        (lambda d: pd.concat([d, d["a"]], axis=1), "two columns named 'a'"),
        (lambda d: d.assign(g=(d["g"] * 3).mask(d.index == 1, "PPP.")), "look like one label"),
        (lambda d: d.assign(y=np.append(d["y"][:-1], d["y"][:-1].sum())), "row of totals"),
        (lambda d: d.assign(a=np.nan), "No rows are left.*a is missing in 300"),
        (lambda d: d.assign(a=d["a"].mask(d.index == 9, np.inf)), "a is infinite in row 9"),
    ],
)
@pytest.mark.parametrize("entry", [sg.fit, sg.path, sg.acdc])
def test_a_misread_table_is_refused(clean, change, message, entry):
    with pytest.raises(sg.InputError, match=message):
        entry("y ~ .", change(clean))


def test_size_limits():
    data = pd.DataFrame(np.random.default_rng(0).random((7000, 3)), columns=list("aby"))
    with pytest.raises(sg.InputError, match="limit is 6,000"):
        sg.fit("y ~ cvx(a, b)", data, smooth=False)
    with pytest.raises(sg.InputError, match="limit is 5,000"):
        sg.fit("y ~ C(a)", data)
    with pytest.raises(sg.InputError, match="limit"):
        sg.fit("y ~ C(a.round(3)):C(b.round(3))", data)


def test_a_leaking_column_is_named(clean):
    with pytest.warns(sg.LeakageWarning, match="'copy'"):
        sg.fit("y ~ .", clean.assign(copy=2 * clean["y"] + 0.01 * np.sin(clean.index)))


@pytest.mark.parametrize("name", sg.datasets.NAMES)
def test_data_sets(name):
    shapes = {
        "abalone": (211, 9),
        "bodyfat": (252, 14),
        "heart": (270, 14),
        "pima": (768, 9),
        "wine": (178, 14),
    }
    raw = sg.datasets.load(name, raw=True)
    assert raw.shape == shapes[name] and raw.notna().all().all()
    assert "Credit" in sg.datasets.describe(name)
    assert len(sg.datasets.load(name).dropna()) == (392 if name == "pima" else len(raw))


def test_editing_the_table_later_does_not_change_the_fit(table):
    model = sg.fit("y ~ cvx(a) + z", table)
    before = model.fitted
    table.loc[:, ["a", "z", "y"]] = 0.0
    pd.testing.assert_series_equal(model.fitted, before)
