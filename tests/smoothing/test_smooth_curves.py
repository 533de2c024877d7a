"""How closely smooth curves follow the truth."""

import numpy as np
import pytest
from scipy.special import expit

import shapegam as sg


@pytest.mark.parametrize(
    ("shape", "truth"),
    [("cvx", np.abs), ("inc", lambda x: 1.0 * (x > 0.2)), ("s", lambda x: np.sin(6 * x))],
)
def test_error_is_small_and_falls_with_n(shape, truth):
    errors = []
    for n in [500] * 4 + [50_000] * 4:
        rng = np.random.default_rng(len(errors))
        x = rng.uniform(-1, 1, n)
        model = sg.fit(f"y ~ {shape}(x)", {"x": x, "y": truth(x) + 0.5 * rng.normal(size=n)})
        errors.append(np.sqrt(np.mean((model.fitted - truth(x)) ** 2)))
    assert np.mean(errors[:4]) < 0.1 and np.mean(errors[4:]) < 0.6 * np.mean(errors[:4])


def test_noise_free_data_are_reproduced():
    x = np.linspace(0, 1, 400)
    assert np.abs(sg.fit("y ~ cvx(x)", {"x": x, "y": np.exp(2 * x)}).residuals).max() < 0.01
    assert sg.fit("y ~ auto(x)", {"x": x, "y": 3 * x}).pattern["x"] == "lin"


def test_a_fixed_smoothing_parameter_runs_from_interpolation_to_a_line(table):
    stiff = sg.fit("y ~ s(a, sp=1e8)", table).fitted
    np.testing.assert_allclose(
        stiff, np.polyval(np.polyfit(table["a"], table["y"], 1), table["a"]), atol=1e-5
    )
    free = sg.fit("y ~ s(k, sp=0)", table).fitted
    np.testing.assert_allclose(free, table.groupby("k")["y"].transform("mean"), atol=1e-9)
    knots = (
        sg.fit("y ~ cvx(a, knots=[-0.5, 0.25]) + inc(b, knots=6)", table)
        .curves()
        .groupby("term")["x"]
    )
    assert list(knots.get_group("a"))[1:-1] == [-0.5, 0.25] and len(knots.get_group("b")) == 6


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("shape", ["inc", "s", "inc_ccv", "auto"])
def test_a_far_outlier_in_x_leaves_the_rest_alone(family, shape):
    rng = np.random.default_rng(1)
    x = np.append(rng.uniform(0, 1, 999), 1e6)
    eta = 2 * np.sqrt(np.minimum(x, 1)) - 1
    y = {
        "gaussian": rng.normal(eta, 0.5),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }[family]
    link = sg.fit(f"y ~ {shape}(x)", {"x": x, "y": y}, family=family).predict(type="link")
    assert np.isfinite(link).all() and np.sqrt(np.mean((link - eta)[:-1] ** 2)) < 0.22
