"""Models with `period=`, `zero_at=` and `special=` save, plot, export and answer."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import shapegam as sg

ALL = "s(h, period=24) + inc(b, zero_at=-2) + dec(log(w), special=[-999, 0, 77])"


@pytest.fixture
def data(table):
    w = np.r_[[-999.0] * 20, [0.0] * 20, np.exp(-table.z[40:])]
    day = pd.Timestamp("2021-03-01") + pd.to_timedelta((table.a * 9000).round(), "h")
    return table.assign(h=table.a * 12 + 24 * (table.k - 3), w=w, day=day)


def from_sql(model, dialect, data):
    query = f"SELECT {model.to_sql(dialect)} FROM data ORDER BY id"
    data = data.assign(id=range(len(data)))
    if dialect == "duckdb":
        with closing(pytest.importorskip("duckdb").connect()) as connection:
            connection.register("data", data)
            return np.array(connection.execute(query).fetchall(), float)[:, 0]
    with closing(sqlite3.connect(":memory:")) as connection:
        data.to_sql("data", connection, index=False)
        return np.array(connection.execute(query).fetchall(), float)[:, 0]


@pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (f"count ~ {ALL}", "poisson"),
        (
            "y ~ s(day, period=365.25, by=g) + s(w, by=t, special=[-999, 0, 77]) + inc(b)",
            "gaussian",
        ),
        ("hit ~ s(w, period=2, special=[-999, 77], missing='level', zero_at=0) - 1", "binomial"),
    ],
)
def test_sql_predicts_alike(data, formula, family):
    pytest.importorskip("sqlglot")
    data.loc[50:60, "w"] = np.nan
    model = sg.fit(formula, data, family=family)
    new = data.assign(h=data.h * 7.7, b=3 * data.b)
    new.loc[70, "w"], new.loc[71:73, "h"] = 77, [0, 24, -1e-17]
    wanted = model.predict(new, unseen="nan")
    assert np.isnan(wanted[70]) and wanted[:50].notna().all()
    for dialect in "sqlite", "duckdb":
        np.testing.assert_allclose(from_sql(model, dialect, new), wanted, 1e-9, 1e-9)


@pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
@pytest.mark.parametrize(("response", "family"), [("size", "gamma"), ("kind", "multinomial")])
def test_a_loaded_model_answers_alike(data, response, family, tmp_path):
    model = sg.fit(f"{response} ~ {ALL}", data, family=family)
    model.save(tmp_path / "model.json")
    loaded, some = sg.load(tmp_path / "model.json"), data[::15]
    assert str(loaded.summary()) == str(model.summary())
    pd.testing.assert_frame_equal(loaded.predict_interval(some), model.predict_interval(some))
    pd.testing.assert_frame_equal(loaded.slopes("w", some), model.slopes("w", some))
    assert len(loaded.plot(scale="response").axes) >= 3


def test_the_table_of_curves_rebuilds_a_cycle(data):
    model = sg.fit("y ~ s(h, period=24)", data)
    intercept, table = model.curves().iloc[0], model.curves().iloc[1:]
    x = table.x.min() + (data.h - table.x.min()) % table.period.iloc[0]
    rows = table.iloc[np.searchsorted(table.x, x + 1e-12) - 1].reset_index()
    np.testing.assert_allclose(
        intercept.value + rows.value + rows.slope * (x - rows.x), model.fitted
    )
    slopes = model.slopes("h", {"h": table.x + 1e-2 - 24})
    np.testing.assert_allclose(slopes.estimate, table.slope, atol=1e-6)
    assert model.contrast({"h": [3.0]}, {"h": [27.0]})["upper"] == 0
