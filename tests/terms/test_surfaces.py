from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.special import expit

import shapegam as sg
from shapegam.terms.penalties import Roughness
from shapegam.terms.shapes import SHAPES

WIDE = np.linspace(-1, 2, 61)  # the rows lie between 0 and 1
EVERYWHERE = pd.DataFrame(product(WIDE, WIDE), columns=["x", "z"]).assign(w=0.5, g="a")
NAMES = list(SHAPES)[2:]
against_the_data = pytest.mark.filterwarnings("ignore:.*effect clearly:shapegam.ShapeWarning")


def truth(rows):
    return 2 * rows["x"] * rows["z"] + np.sqrt(rows["x"] + 0.1) + 0.5 * rows["w"]


def sample(seed=0, n=300, mean=truth):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((n, 3)), columns=["x", "z", "w"])
    eta = mean(data)
    responses = {"y": rng.normal(eta, 0.3), "hit": rng.binomial(1, expit(2 * (eta - eta.mean())))}
    return data.assign(g=rng.choice(["a", "b"], n), count=rng.poisson(np.exp(eta)), **responses)


def wavy(rows):
    return np.sin(5 * rows["x"] + 4 * rows["z"]) + np.cos(7 * rows["x"] * rows["z"])


def breach(values, shape, axis):
    """By how much values (..., 61 x 61) break a shape along one axis."""
    table, shape = np.reshape(values, (-1, len(WIDE), len(WIDE))), SHAPES[shape]
    signs = ((1, shape.slope), (2, shape.bend))
    return max(np.max(-sign * np.diff(table, order, axis + 1)) for order, sign in signs)


@against_the_data
@pytest.mark.parametrize("seed", range(18))
def test_shapes_hold_everywhere_even_against_the_data(seed):
    shapes = NAMES[seed % 9], np.random.default_rng(seed).choice(NAMES)
    beside = ["", " + s(x)", " + s(x) + s(z)"][seed % 3 if seed < 9 else (seed + 1) % 3]
    model = sg.fit(f"y ~ te({shapes[0]}(x), {shapes[1]}(z)){beside}", sample(seed, 150, wavy))
    assert model.converged and model.pattern.iloc[0] == ",".join(shapes)
    for axis, shape in enumerate(shapes):
        assert breach(model.predict(EVERYWHERE), shape, axis) < 1e-12
        assert breach(model.draws(EVERYWHERE, 20), shape, axis) < 1e-10
    assert (
        breach(sg.fit("y ~ s(x, z)", sample(seed, 150, wavy)).predict(EVERYWHERE), "inc", 0) > 0.1
    )


def test_the_short_spellings_are_the_same_model():
    data = sample()
    for short, long in (("inc(x, z)", "te(inc(x), inc(z))"), ("s(x, z)", "te(x, z)")):
        first, second = (sg.fit(f"y ~ {term}", data).fitted for term in (short, long))
        pd.testing.assert_series_equal(first, second)


@against_the_data
@pytest.mark.parametrize("shapes", [("inc", "inc"), ("inc_ccv", "s"), ("cvx", "dec")])
def test_a_shaped_fit_solves_its_quadratic_program(shapes):
    """The program is stated here afresh, with only the learnt prior taken from the fit."""
    data = sample(1, 200, lambda rows: truth(rows) + wavy(rows) / 2)
    model = sg.fit(f"y ~ te({shapes[0]}(x), {shapes[1]}(z)) + w", data)
    (basis,) = model._model.smooth_model.smoothed.program.bases
    knots, prior = [side.knots for side in basis.grid.sides], basis.penalties[Roughness]
    size = len(knots[0]) * len(knots[1])
    design = RegularGridInterpolator(knots, np.eye(size).reshape(*map(len, knots), size))
    values, slope, constraints = cp.Variable(size), cp.Variable(), []
    table = cp.reshape(values, tuple(map(len, knots)), order="C")
    for own, along, shape in zip(knots, (table, table.T), map(SHAPES.get, shapes), strict=True):
        slopes = np.diag(1 / np.diff(own)) @ cp.diff(along)
        constraints += [shape.slope * slopes >= 0] if shape.slope else []
        constraints += [shape.bend * cp.diff(slopes) >= 0] if shape.bend else []
    fitted = design(data[["x", "z"]]) @ values + slope * data["w"].to_numpy()
    squares = cp.sum_squares(data["y"].to_numpy() - fitted)
    squares += cp.sum_squares(prior.weight @ cp.diff(values) - prior.anchor)
    cp.Problem(cp.Minimize(squares), constraints).solve("CLARABEL")
    assert max(each.dual_value.max() for each in constraints) > 0.01
    np.testing.assert_allclose(model.fitted, fitted.value, atol=2e-5)


@against_the_data
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ inc(x, z) + cvx(w)", "gaussian"),
        ("y ~ inc(x) + s(z) + te(inc(x), z) + te(inc(x), w)", "gaussian"),
        ("y ~ ccv(x) + te(ccv(x), z)", "gaussian"),
        ("y ~ cvx(w, smooth=False) + inc(x, z)", "gaussian"),
        ("count ~ te(inc(x), z)", "poisson"),
    ],
)
def test_clarabel_finds_the_same_fit(formula, family):
    data = sample(2, 150, lambda rows: truth(rows) + wavy(rows) / 2)
    ours, theirs = (sg.fit(formula, data, family=family, solver=s) for s in ("native", "clarabel"))
    np.testing.assert_allclose(ours.predict(type="link"), theirs.predict(type="link"), atol=3e-4)


@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "gaussian"), ("count", "negative_binomial"), ("count", "poisson")],
)
def test_it_finds_the_truth(response, family):
    model, new = sg.fit(f"{response} ~ inc(x, z) + w", sample(3, 2000), family=family), sample(4)
    assert np.std(model.predict(new, "link") - truth(new)) < 0.05
    assert model.term_tests().loc["x,z", "p_effect"] < 1e-10


def test_beside_main_curves_it_is_a_pure_interaction_that_harms_no_error():
    data = sample(5, 1000)
    alone, beside = (sg.fit(f"y ~ te(x, z) + w + g{more}", data) for more in ("", " + s(x) + s(z)"))
    errors = [model.coef_table()["std_error"] for model in (alone, beside)]
    np.testing.assert_allclose(*errors, rtol=0.03)
    terms = beside.predict(
        data[:400].merge(pd.DataFrame({"at": [0.1, 0.9]}), "cross").eval("x = at"), "terms"
    )
    assert terms["x,z"].std() > 0.2 and abs(terms["x,z"][::2].mean()) < 0.03
    additive = sg.fit("y ~ s(x) + s(z) + w + g", data).effect("x", [0.1, 0.9])
    main = beside.effect("x", [0.1, 0.9])
    assert (main["upper"] - main["lower"] < 1.2 * (additive["upper"] - additive["lower"])).all()


def test_its_test_holds_its_level_and_sees_an_interaction():
    def p_value(seed, mean):
        model = sg.fit("y ~ s(x) + s(z) + te(x, z)", sample(seed, 150, mean))
        return model.term_tests().loc["x,z", "p_effect"]

    nulls = np.array([p_value(seed, lambda d: np.sin(5 * d.x) + d.z**2) for seed in range(40)])
    assert np.sum(nulls < 0.05) <= 5 and np.sum(nulls < 0.5) >= 6 and p_value(0, truth) < 1e-3


def test_bands_cover_and_grow_beyond_the_data():
    held, new = [], sample(99, 100)
    for seed in range(10):
        model = sg.fit("y ~ inc(x, z) + w", sample(seed, 150))
        ends = model.predict_interval(new)
        held.append(truth(new).between(ends["lower"], ends["upper"]).mean())
    assert 0.9 < np.mean(held) < 0.995
    ends = model.predict_interval(pd.DataFrame({"x": [0.5, 1, 2], "z": 0.5, "w": 0.5}))
    assert (np.diff(ends["upper"] - ends["lower"]) > 0).all()


def test_bands_cover_a_plateau():
    def hinges(rows):
        return 8 * (rows["x"] - 0.4).clip(0) * (rows["z"] - 0.3).clip(0)

    new = sample(99, 200).query("x < 0.4 | z < 0.3")
    models = (sg.fit("y ~ inc(x, z)", sample(seed, 200, hinges)) for seed in range(6))
    ends = np.hstack([np.quantile(model.draws(new, 200), [0.025, 0.975], 0) for model in models])
    assert np.mean((ends[0] < 0) & (ends[1] > 0)) > 0.88


def test_by_gives_each_group_its_own():
    data = sample(6, 1200)
    sign = np.where(data["g"] == "a", 1, -1)
    data["y"] += (sign - 1) * truth(data)
    model = sg.fit("y ~ te(x, z, by=g) + g:w", data)
    assert list(model.pattern.index) == ["x,z:g[a]", "x,z:g[b]"]
    assert np.std(model.fitted - sign * truth(data)) < 0.06 and len(model.plot().axes) >= 4


def test_auto_terms_are_chosen_beside_it():
    data = sample(7, 800, lambda rows: truth(rows) + 3 * (rows["w"] - 0.5) ** 2)
    data["twin"] = data["x"] * data["z"] + np.random.default_rng(0).normal(0, 0.1, 800)
    model = sg.fit("y ~ te(x, z) + auto(w) + auto(twin)", data)
    assert list(model.pattern) == ["s,s", "cvx", "zero"]


def test_units_order_and_repeats_change_nothing():
    data, formula = sample(8, 200), "y ~ te(inc(x), z) + w"
    expected = sg.fit(formula, data).fitted
    moved = data.assign(x=1e6 + 1e3 * data["x"], z=1e-8 * data["z"], y=1e5 * data["y"])[::-1]
    np.testing.assert_allclose(sg.fit(formula, moved).fitted[::-1] / 1e5, expected, atol=1e-5)
    twice = sg.fit(formula, data.assign(times=2), freq_weights="times").fitted
    np.testing.assert_allclose(
        twice, sg.fit(formula, pd.concat([data] * 2)).fitted[:200], atol=1e-5
    )


def test_missing_values_dates_and_ordered_levels():
    data = sample(9)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((400 * data["x"]).round(), "D")
    data["size"] = pd.cut(data["z"], 3, labels=["S", "M", "L"]).mask(data.index % 10 == 0)
    model = sg.fit("y ~ inc(day, size)", data, missing="level")
    assert model.nobs == 300 and np.corrcoef(model.fitted, truth(data))[0, 1] > 0.85
    assert [t.get_text() for t in model.plot().axes[0].get_yticklabels()] == ["S", "M", "L"]


def test_a_loaded_surface_is_whole_and_its_table_rebuilds_it(tmp_path):
    model = sg.fit("hit ~ te(inc_ccv(x), z)", sample(10), family="binomial")
    model.save(tmp_path / "model.json")
    loaded, rows = sg.load(tmp_path / "model.json"), EVERYWHERE[::37]
    pd.testing.assert_frame_equal(loaded.predict_interval(rows), model.predict_interval(rows))
    table = loaded.curves()
    grid = table.dropna(subset=["x", "z"]).pivot(index="x", columns="z", values="value")
    inside = rows[["x", "z"]].clip(table[["x", "z"]].min(), table[["x", "z"]].max(), axis=1)
    link = RegularGridInterpolator((grid.index, grid.columns), grid.to_numpy())(inside)
    for name, (low, high) in zip("xz", table["slope"][-4:].to_numpy().reshape(2, 2), strict=True):
        beyond = rows[name] - inside[name]
        link = link + beyond * np.where(beyond < 0, low, high)
    np.testing.assert_allclose(link + table["value"][0], model.predict(rows, "link"), atol=1e-10)


def test_the_plot_leaves_out_where_no_rows_are():
    data = sample(11, 600).query("x + z < 1")
    filled = sg.fit("y ~ te(x, z)", data).plot().axes[0].collections[0]
    drawn = np.vstack([path.vertices for path in filled.get_paths()]).sum(axis=1)
    assert 1 < drawn.max() < 1.25


def test_a_model_saved_with_patsys_te_opens_and_the_upgrade_gives_the_same():
    model = sg.load(Path(__file__).parents[1] / "saved" / "version1" / "tensor.json")
    abalone = sg.datasets.load("abalone")
    assert "te(cr(" in model.formula
    upgraded = sg.fit("rings ~ cr(length, df=3):cr(weight_shell, df=3) - 1", abalone)
    np.testing.assert_allclose(model.predict(abalone), upgraded.fitted, rtol=1e-8)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("te(x)", {}, "needs two arguments"),
        ("te(x, z, w)", {}, "needs two arguments"),
        ("te(x, x)", {}, "the same"),
        ("te(auto(x), z)", {}, "are given"),
        ("inc(cvx(x), z)", {}, "around one argument"),
        ("te(cr(x, df=3), cr(z, df=3))", {}, r"cr\(a, df=4\):cr"),
        ("te(x, g)", {}, "needs numbers"),
        ("te(x, z, sp=1)", {}, "sp="),
        ("te(x, z, knots=[0.5])", {}, "a count"),
        ("te(x, z) + s(z, x)", {}, "twice"),
        ("te(x, z) + x", {}, "twice"),
        ("te(x, z) + inc(x)", {"smooth": False}, "smooth curve of x"),
        ("te(x, z)", {"method": "backfit"}, "backfit"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(right, options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(f"y ~ {right}", sample(), **options)


@pytest.mark.parametrize("right", ["inc(x) + te(x, z)", "te(inc(x), z) + te(x, w)"])
def test_a_shape_that_another_surface_can_undo_is_pointed_out(right):
    with pytest.warns(sg.ShapeWarning, match="predictions need not"):
        sg.fit(f"y ~ {right}", sample(n=100))


def test_an_idle_argument_is_not_declared_active():
    p_values = []
    for seed in range(8):
        data = sample(seed, 150, lambda rows: np.sqrt(rows["x"]) + rows["w"])
        model = sg.fit("y ~ inc(x, z, knots=6) + w", data)
        p_values.append(model.contrast(data.assign(z=0.9), data.assign(z=0.1))["p_value"])
    assert np.sum(np.array(p_values) < 0.05) <= 1
    assert model.contrast(data.assign(x=0.9), data.assign(x=0.1))["p_value"] < 1e-3


def test_the_wrong_direction_is_pointed_out_and_has_no_effect():
    with pytest.warns(sg.ShapeWarning, match="rises"):
        tests = sg.fit("y ~ dec(x, z)", sample()).term_tests()
    assert tests["p_effect"].item() > 0.99 and tests["edf"].item() < 0.05


def test_where_one_argument_is_missing_the_other_still_counts():
    data = sample(12, 2400)
    data.loc[::4, "x"], rows = np.nan, pd.DataFrame({"x": np.nan, "z": [0.1, 0.9], "w": 0.5})
    for right in ("inc(x, z)", "s(x) + te(x, z)", "s(x) + s(z) + te(x, z)"):
        low, high = sg.fit(f"y ~ {right} + w", data, missing="level").predict(rows)
        assert high - low == pytest.approx(0.8, abs=0.12)


def test_a_variable_in_a_surface_is_never_called_absent():
    data = sample(13, 400, lambda rows: 6 * (rows["x"] - 0.5) * (rows["z"] - 0.5))
    model = sg.fit("y ~ auto(x) + auto(z) + auto(w) + te(x, z)", data)
    assert list(model.pattern) == ["lin", "lin", "zero", "s,s"]


def test_a_far_code_is_pointed_out_with_a_way_out():
    data = sample(14)
    data.loc[:20, "z"] = -999
    with pytest.warns(sg.InfluenceWarning, match=r"write z.mask\(z.isin\(\[-999\]\)\)"):
        sg.fit("y ~ te(x, z)", data)
    assert sg.fit("y ~ te(x, z.mask(z.isin([-999])))", data, missing="level").nobs == 300


def test_paths_refuse_it():
    with pytest.raises(sg.InputError, match="cannot penalise x,z"):
        sg.path("y ~ te(x, z) + w", sample())
