import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

import shapegam as sg


def doses(seed, n=120):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 5, (2, n))
    columns = {"x": x, "z": z, "g": rng.choice(["a", "b"], n)}
    return pd.DataFrame(columns | {"y": 2 * np.log1p(x) + 0.3 * rng.standard_normal(n)})


@pytest.mark.parametrize("place", [-3, 2.5])
@pytest.mark.parametrize(
    "term", ["inc(x{})", "inc(x, smooth=False{})", "ccv(x, smooth=False{}) + z", "auto(x, by=g{})"]
)
def test_beside_an_intercept_it_changes_no_prediction(term, place):
    data = doses(0)
    plain, moved = (sg.fit("y ~ " + term.format(o), data) for o in ("", f", zero_at={place}"))
    assert plain.pattern.tolist() == moved.pattern.tolist()
    np.testing.assert_allclose(moved.fitted, plain.fitted, atol=1e-7)
    there = moved.predict(data.assign(x=place), "terms")[moved.pattern.index]
    np.testing.assert_allclose(there, 0, atol=1e-10)


@pytest.mark.parametrize("solver", ["native", "clarabel"])
@pytest.mark.parametrize("place", [0.0, 2.0, 6.0])
@pytest.mark.parametrize("shape", ["inc", "inc_ccv"])
def test_through_the_origin_is_least_squares_over_the_pinned_cone(shape, place, solver):
    data = doses(1, 60)
    data["y"] -= 2 * np.log1p(place) - 0.4
    x, knots = np.append(data.x, place)[:, None], np.append(data.x, place)
    rays = 1.0 * (x >= knots) if shape == "inc" else np.minimum(x, knots)
    rays = rays[:-1] - rays[-1]
    model = sg.fit(f"y ~ {shape}(x, zero_at=place) - 1", data, smooth=False, solver=solver)
    np.testing.assert_allclose(model.fitted, rays @ nnls(rays, data.y, maxiter=10**4)[0], atol=1e-4)
    assert abs(model.predict({"x": [place]}).iloc[0]) < 1e-7


@pytest.mark.parametrize("seed", range(3))
def test_every_draw_passes_through_the_origin_with_its_shape(seed):
    model = sg.fit("y ~ inc_ccv(x, by=g, zero_at=0) - 1", doses(seed))
    assert not len(model.coef_table())
    draws = model.draws({"x": np.linspace(0, 5, 41), "g": ["b"] * 41}, n=100)
    np.testing.assert_allclose(draws[:, 0], 0, atol=1e-6)
    assert np.diff(draws).min() > -1e-9 and np.diff(draws, 2).max() < 1e-9
    # The value is reached before the first dose.
    assert 0 < model.invert("x", 0.5, at={"g": "a"})["x"] < 1


def test_the_band_pinches_and_the_intercept_is_the_prediction_there():
    data = doses(2)
    plain, model = sg.fit("y ~ s(x)", data), sg.fit("y ~ s(x, zero_at=2.2)", data)
    effect = model.effect("x").set_index("x")
    assert not effect.loc[2.2].any() and (effect.upper > effect.lower).sum() == len(effect) - 1
    wanted = plain.effect("x", at=effect.index, reference=2.2).set_index("x")
    np.testing.assert_allclose(effect.estimate, wanted.estimate, atol=1e-7)
    # The bands come from different draws, whose chance error is about 3% of a half-width.
    assert (effect.upper - effect.lower).sum() == pytest.approx(
        (wanted.upper - wanted.lower).sum(), rel=0.05
    )
    there, row = plain.predict_interval({"x": [2.2]}).iloc[0], model.coef_table().iloc[0]
    np.testing.assert_allclose(row[["estimate", "lower", "upper"]], there, atol=0.02)
    band = model.plot().axes[0].collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(band[band[:, 0] == 2.2, 1], [0, 0], atol=1e-12)


def test_the_origin_counts_in_the_tests():
    data = doses(4)
    noise = data.y - 2 * np.log1p(data.x)
    plateau, below, none = (
        sg.fit("y ~ inc(x, zero_at=0) - 1", data.assign(y=noise + level)).term_tests().iloc[0]
        for level in (1, -0.3, 0)
    )
    assert plateau.p_effect < 1e-10 and plateau.p_shape > 0.05
    assert below.p_effect > 0.05 and below.p_shape < 1e-5
    assert none.p_effect > 0.05 and none.p_shape > 0.05


def test_dates_levels_cycles_and_multipliers():
    data = doses(3)
    data["t"] = pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(data.x, "D")
    data["size"] = np.array(["S", "M", "L"])[np.digitize(data.x, [2, 4])]
    for term, there in {
        "inc(t, zero_at='2020-01-03')": {"t": pd.Timestamp("2020-01-03", tz="Asia/Tokyo")},
        "inc(size, levels=['XS', 'S', 'M', 'L'], zero_at='XS') - 1": {"size": "XS"},
        "s(x, period=7, zero_at=-1) - 1": {"x": 13.0},
        "inc(x, by=z, zero_at=0)": {"x": 0.0},
    }.items():
        terms = sg.fit(f"y ~ {term}", data).predict
        assert terms(data, "terms").iloc[:, 0].std() > 0.3
        np.testing.assert_allclose(terms(data.assign(**there), "terms"), 0, atol=1e-10)


@pytest.mark.parametrize(
    ("call", "term", "message"),
    [
        (sg.fit, "inc(x, zero_at='low')", "zero_at='low' must be a number"),
        (sg.fit, "inc(x, zero_at=[0, 1])", "must be one value"),
        (sg.fit, "inc(g, levels=['a', 'b'], zero_at='c')", "must be one of 'a', 'b'"),
        (sg.fit, "inc(x, zero_at=0, special=[0])", "is a special code"),
        (sg.fit, "cvx(x, z, zero_at=0)", "a joint term takes only"),
        (sg.path, "inc(x, zero_at=0)", r"zero_at= is for fit\(\)"),
        (sg.acdc, "s(x, period=2)", r"period= is for fit\(\)"),
    ],
)
def test_refusals(call, term, message):
    with pytest.raises(sg.FormulaError, match=message):
        call(f"y ~ {term}", doses(0))


def test_a_random_intercept_does_not_stand_in_for_the_level():
    rng, group = np.random.default_rng(0), np.arange(400) % 40
    data = pd.DataFrame({"x": rng.random(400), "g": group})
    data["y"] = 20 * np.sqrt(data["x"] + 0.1) - 20 * 0.1**0.5 + rng.normal(size=40)[group]
    data["y"] += rng.normal(0, 0.3, 400)
    model = sg.fit("y ~ inc(x, zero_at=0) - 1 + (1 | g)", data)
    assert model.random_sd.item() == pytest.approx(1, abs=0.3)
