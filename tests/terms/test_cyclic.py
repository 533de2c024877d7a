import numpy as np
import pandas as pd
import pytest

import shapegam as sg

GRID = {"x": np.linspace(0, 24, 49)}


def wave(x):
    return np.sin(2 * np.pi * x / 24) + 0.5 * np.cos(4 * np.pi * x / 24)


def day(seed, n=300, low=-30, high=70):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(low, high, n), rng.uniform(-1, 1, n)
    columns = {"x": x, "z": z, "g": rng.choice(["a", "b"], n)}
    return pd.DataFrame(columns | {"y": wave(x) + 0.3 * rng.standard_normal(n)})


def test_a_fixed_penalty_solves_the_circulant_system():
    data, knots, sp = day(0), np.arange(1.0, 24, 2), 1e-5
    model = sg.fit("y ~ s(x, period=24, knots=knots, sp=sp)", data)
    hats = np.array([np.interp(data.x, knots, row, period=24) for row in np.eye(12)]).T
    bends = np.roll(np.eye(12), 1, 0) - 2 * np.eye(12) + np.roll(np.eye(12), -1, 0)
    penalty = sp * len(data) * 12**3 * bends.T @ bends
    values = np.linalg.solve(hats.T @ hats + penalty, hats.T @ data.y)
    np.testing.assert_allclose(model.predict({"x": knots}), values, atol=1e-9)
    np.testing.assert_allclose(model.predict(data), hats @ values, atol=1e-9)
    assert abs(model.predict(data, "terms")["x"].mean()) < 1e-12
    outside = sg.fit("y ~ s(x, period=24, knots=knots, sp=sp)", data, solver="clarabel")
    np.testing.assert_allclose(outside.fitted, model.fitted, atol=1e-6)


@pytest.mark.parametrize(("seed", "high"), [(1, 70), (2, -20)])
def test_the_fit_does_not_know_where_the_seam_is(seed, high):
    data = day(seed, high=high)
    band = sg.fit("y ~ s(x, period=24)", data).predict_interval(GRID)
    assert band.fit.iloc[0] == band.fit.iloc[-1]
    for by in 5.3, -1000:
        moved = sg.fit("y ~ s(x, period=24)", data.assign(x=data.x + by))
        apart = moved.predict({"x": GRID["x"] + by}) - band.fit
        assert (apart.abs() < 0.005 * (band.upper - band.lower)).all()


def test_the_band_widens_where_the_cycle_has_no_data():
    model = sg.fit("y ~ s(x, period=24)", day(3, low=20, high=32))
    band = model.predict_interval({"x": [2.0, 14.0]})
    near, far = band.upper - band.lower
    assert 4 * near < far < 10
    assert (band.lower < wave(np.array([2, 14]))).all() and (
        wave(np.array([2, 14])) < band.upper
    ).all()
    draws = model.draws({"x": [-1e-9, 0, 24]}, n=20)
    np.testing.assert_allclose(draws, draws[:, [1, 1, 1]], atol=1e-7)


def test_two_periods_and_a_trend_in_one_column_of_dates():
    rng, days = np.random.default_rng(4), np.arange(1100)
    parts = np.sin(2 * np.pi * days / 365.25), 0.8 * (days % 7 == 2), np.sqrt(days / 300)
    data = {"t": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")}
    data["y"] = sum(parts) + 0.2 * rng.standard_normal(len(days))
    week = pd.Timedelta(weeks=1)  # noqa: F841
    model = sg.fit("y ~ s(t, period=365.25) + s(t, period=week) + inc(t)", data)
    terms = model.predict(data, "terms")
    assert list(terms) == ["t[period=365.25]", "t[period=7]", "t"]
    for name, part in zip(terms, parts, strict=True):
        assert np.std(terms[name] - part) < 0.04
    assert np.ptp(model.effect("t[period=7]").x) == pd.Timedelta(days=7)
    trend = model.plot("t", scale="response", band=None).axes[0].lines[0].get_ydata()
    assert np.diff(trend).min() > -1e-12


def test_selection_allows_for_the_cycle_and_tests_find_it():
    data = day(5, 500)
    data["echo"] = wave(data.x) + 0.3 * np.random.default_rng(0).standard_normal(500)
    data["y"] = np.where(data.g == "a", data.y, data.y - wave(data.x)) + data.z**2
    model = sg.fit("y ~ s(x, period=24, by=g) + auto(z) + auto(echo)", data)
    assert model.pattern.tolist() == ["s", "s", "cvx", "zero"]
    tests = model.term_tests().p_effect
    assert tests["x:g[a]"] < 1e-10 and tests["x:g[b]"] > 0.05


def test_a_column_of_one_phase_is_constant():
    model = sg.fit("y ~ s(x, period=0.1) + auto(z)", day(6).assign(x=0.1 * np.arange(300)))
    assert model.pattern["x"] == "zero"


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("inc(x, period=24)", r"inc\(\) has a shape that cannot repeat"),
        ("auto(x, period=24)", r"period= is for s\(\) alone"),
        ("s(x, period=0)", "number above 0"),
        ("s(x, period='day')", "number above 0"),
        ("s(x, period=24, extrapolate='flat')", "has no ends"),
        ("s(x, period=24, knots=[0, 12, 24])", "3 or more places"),
        ("s(x, period=24) + s(x, period=24, knots=5)", "appears twice"),
        ("s(g, levels=['a', 'b'], period=1)", "counts levels"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(sg.FormulaError, match=message):
        sg.fit(f"y ~ {term}", day(0))
