import numpy as np
import pandas as pd
import pytest
from oracles import SIGNS, additive_deviance, holds
from scipy.optimize import isotonic_regression

import shapegam as sg

pytestmark = pytest.mark.filterwarnings("ignore::shapegam.ShapeWarning")


def random_table(seed, n=120):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=n)
    data = pd.DataFrame(
        {"a": a, "b": np.round(a + rng.normal(size=n), 1), "w": rng.uniform(0.2, 3, n)}
    )
    return data.assign(y=rng.normal(size=3) @ [a, a**2, np.sin(data["b"])] + rng.normal(size=n))


@pytest.mark.parametrize("shape", SIGNS)
@pytest.mark.parametrize("seed", range(3))
def test_matches_the_talks_qp_with_ties_and_weights(shape, seed):
    data, other = random_table(seed), list(SIGNS)[3 * seed]
    model = sg.fit(f"y ~ {shape}(a) + {other}(b)", data, weights="w", smooth=False)
    expected = additive_deviance(data, {"a": shape, "b": other}, weights=data["w"])
    assert model.deviance == pytest.approx(expected, rel=1e-6)
    assert model.converged and model.violation < 1e-8
    assert data["w"] @ (data["y"] - model.fitted) ** 2 == pytest.approx(expected, rel=1e-6)


@pytest.mark.filterwarnings("ignore::shapegam.SeparationWarning")
@pytest.mark.parametrize(("family", "response"), [("binomial", "hit"), ("poisson", "count")])
def test_other_families_match_the_conic_program(table, family, response):
    data = table.round({"a": 1, "b": 1})
    model = sg.fit(f"{response} ~ cvx(a) + inc(b)", data, family=family, smooth=False)
    expected = additive_deviance(data, {"a": "cvx", "b": "inc"}, response, family)
    assert model.deviance == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("n", "noise"), [(200, 1.0), (3_000, 0.01), (50_000, 1.0)])
def test_inc_is_isotonic_regression(n, noise):
    rng = np.random.default_rng(n)
    x, w = np.arange(n) / n, rng.uniform(0.5, 2, n)
    y = x**2 + noise * rng.normal(size=n)
    # A lone inc() is handed to SciPy; the multiplier sends this one through the active set.
    for formula in ("y ~ inc(x)", "y ~ inc(x, by=one) - 1"):
        model = sg.fit(formula, {"x": x, "y": y, "one": np.ones(n)}, weights=w, smooth=False)
        np.testing.assert_allclose(model.fitted, isotonic_regression(y, weights=w).x, atol=1e-6)


def test_a_step_in_every_row():
    x = np.arange(50_000.0)
    assert sg.fit("y ~ dec(x)", {"x": x, "y": -x}, smooth=False).residuals.abs().max() < 1e-9


@pytest.mark.parametrize("shape", ["cvx", "inc_ccv"])
def test_points_1e_12_apart_are_tied(shape):
    data = random_table(0)
    nudged = data.assign(b=data["b"] + 1e-12 * np.random.default_rng(0).random(len(data)))
    tied, near = (sg.fit(f"y ~ {shape}(b)", each, smooth=False) for each in (data, nudged))
    np.testing.assert_allclose(near.fitted, tied.fitted, atol=1e-8)


def test_a_weight_of_two_is_a_repeated_row():
    data, twice = random_table(1), np.arange(120) % 3 == 0
    weighted = sg.fit("y ~ cvx(a) + inc(b)", data, weights=1 + twice, smooth=False)
    repeated = sg.fit("y ~ cvx(a) + inc(b)", pd.concat([data, data[twice]]), smooth=False)
    np.testing.assert_allclose(weighted.predict(data), repeated.predict(data), atol=1e-7)


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("shape", SIGNS)
def test_shape_holds_far_beyond_the_data(shape, smooth):
    grid = pd.DataFrame({"a": np.linspace(-30, 30, 6001), "b": 0.0})
    for seed in range(5):
        data = random_table(seed)
        model = sg.fit(f"y ~ {shape}(a) + s(b)", data, weights="w", smooth=smooth)
        assert holds(shape, grid["a"], model.predict(grid).to_numpy())
        assert data["w"] @ model.predict(type="terms")["a"] == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_order_units_and_sign_change_nothing(seed, smooth):
    data = random_table(seed)

    def fitted(changed, formula="y ~ cvx(a) + inc(b)", weights="w"):
        return sg.fit(formula, changed, weights=weights, smooth=smooth).fitted.sort_index()

    plain = fitted(data)
    variants = [
        fitted(data.sample(frac=1, random_state=seed)),
        fitted(data.assign(a=data["a"] * 1e-9, b=data["b"] * 1e3 + 1e9)),
        fitted(data.assign(y=data["y"] * 1e6)) / 1e6,
        fitted(data.assign(y=data["y"] + 1e6)) - 1e6,
        fitted(data, weights=data["w"] * 1e4),
        -fitted(data.assign(y=-data["y"]), "y ~ ccv(a) + dec(b)"),
    ]
    for variant in variants:
        np.testing.assert_allclose(variant, plain, atol=1e-5)
