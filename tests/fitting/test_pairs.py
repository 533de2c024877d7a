import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import shapegam as sg
from shapegam.terms.shapes import SHAPES

COLUMNS = list("abcdefg")


def sample(mean, seed=0, n=800, noise=0.3):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((n, 7)), columns=COLUMNS)
    data["b"] = (data["a"] + 2 * data["b"]) / 3
    return data.assign(y=mean(data) + noise * rng.standard_normal(n))


def additive(d):
    return 3 * np.abs(d.a - 0.4) + np.sin(4 * d.b) + d.c + d.d**2


def crossed(d):
    return additive(d) + 4 * (d.a - 0.5) * (d.c - 0.5) + np.sin(6 * d.f) * np.cos(5 * d.g) / 2


def test_it_finds_the_pairs_that_are_there_and_their_strength():
    model, new = sg.fit("y ~ s(.) + pairs()", sample(crossed)), sample(crossed, 1)
    assert list(model.pairs.query("strength > 0.06").index) == ["a,c", "f,g"]
    assert model.pairs.loc["a,c", "strength"] == pytest.approx(4 / 12, rel=0.1)
    assert np.std(model.predict(new) - crossed(new)) < 0.1
    assert "Pairs:" in str(model) and "f,g" in str(model)
    first = sg.fit("y ~ s(.) + pairs(max=1)", sample(crossed))
    assert list(first.pairs.index) == ["a,c"] and "pairs(max=)" in str(first)


def test_additive_truths_get_none_and_the_additive_fit():
    models = [sg.fit("y ~ s(.) + pairs()", sample(additive, seed, 250)) for seed in range(30)]
    assert sum(len(model.pairs) > 0 for model in models) <= 3
    seed = next(k for k, model in enumerate(models) if model.pairs.empty)
    plain = sg.fit("y ~ s(.)", sample(additive, seed, 250))
    pd.testing.assert_series_equal(models[seed].fitted, plain.fitted)
    assert "No pair" in str(models[seed])


@pytest.mark.filterwarnings("ignore::shapegam.InfluenceWarning")
def test_clusters_and_uneven_noise_do_not_pass_for_pairs():
    found = 0
    for seed in range(8):
        rng, data = np.random.default_rng(seed), sample(additive, seed, 60, 1.0)
        data = data.loc[data.index.repeat(10)].reset_index(names="person")
        data["y"] += 0.1 * rng.standard_normal(600)
        formula = "y ~ s(a) + s(b) + s(c) + s(d) + pairs()"
        found += len(sg.fit(formula, data, cov_type="cluster", groups="person").pairs) > 0
        data = sample(additive, seed, 500, 0.0)
        data["y"] += rng.normal(0, 0.05 + 3 * (data.a * data.c) ** 3)
        found += len(sg.fit(formula, data).pairs) > 0
    assert found <= 2


@pytest.mark.filterwarnings("ignore::shapegam.ShapeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_predictions_keep_every_shape(seed):
    """The truth has strong interactions and none of the shapes. Rows reach beyond the data."""
    rng = np.random.default_rng(seed)
    sizes, given = rng.uniform(3, 6, 3), rng.choice([*list(SHAPES)[2:], "auto", "mono"], 3)

    def mean(d):
        tangle = sizes[0] * (d.a - 0.5) * np.sin(5 * d.c) + sizes[1] * (d.a - 0.5) * (d.b - 0.5)
        return tangle + sizes[2] * np.abs(d.b - d.c) + d.a + d.b - d.c

    data, family = sample(mean, seed, 500), ["gaussian", "binomial"][seed % 4 == 3]
    if family == "binomial":
        data["y"] = rng.binomial(1, expit(3 * (data["y"] - data["y"].mean())))
    right = " + ".join(f"{shape}({name})" for shape, name in zip(given, "abc", strict=True))
    model, line = sg.fit(f"y ~ {right} + pairs()", data, family=family), np.linspace(-1, 2, 91)
    assert len(model.pairs) and model.converged
    for name in "abc":
        rows = pd.DataFrame(np.repeat(rng.uniform(-1, 2, (30, 3)), 91, axis=0), columns=list("abc"))
        rows[name], shape = np.tile(line, 30), SHAPES[model.pattern[name]]
        if shape.name == "lin":  # which is promised within the data
            rows[name] = np.tile(np.linspace(data[name].min(), data[name].max(), 91), 30)
        values = model.predict(rows, "link").to_numpy()[None]
        if shape.name not in ("zero", "lin"):
            values = np.vstack([values, model.draws(rows, 10, "link")])
        for order, sign in ((1, shape.slope), (2, shape.bend)):
            changes = np.diff(values.reshape(-1, 91), order)
            assert (np.abs(changes) if sign == 2 else -sign * changes).max() < 1e-10


def test_a_written_surface_is_not_found_again():
    model = sg.fit(
        "y ~ s(a) + s(b) + s(c) + s(d) + s(f) + s(g) + te(a, c) + pairs()", sample(crossed)
    )
    assert model.pairs.index[0] == "f,g" and "a,c" not in model.pairs.index


def test_it_works_with_the_rest(tmp_path):
    data = sample(crossed, n=400)
    data.loc[::9, "c"] = np.nan
    model = sg.fit("y ~ auto(a) + inc(c) + s(b) + pairs()", data, missing="level")
    assert list(model.pairs["shape"]) == [f"{model.pattern['a']},inc"]
    model.save(tmp_path / "model.json")
    loaded = sg.load(tmp_path / "model.json")
    assert str(loaded) == str(model)
    np.testing.assert_allclose(loaded.predict(data), model.fitted)
    assert list(loaded.bootstrap(3, data=data).index) == ["a", "c", "b"]
    slopes = loaded.slopes("c", pd.DataFrame({"a": [0.3, 0.9], "b": 0.5, "c": 0.5}))
    assert (slopes["lower"] >= 0).all() and slopes["lower"][1] > slopes["upper"][0]
    assert any("interaction" in each.get_title() for each in loaded.plot().axes)
    additive = sg.fit("y ~ auto(a) + inc(c) + s(b)", data, missing="level")
    assert sg.anova(additive, model, runs=9)["p_value"][1] == 0.1


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("a + b + pairs()", {}, "needs two"),
        ("s(a) + s(b) + pairs(a, b)", {}, "only max="),
        ("s(a) + s(b) + pairs(max=0)", {}, "from 1 up"),
        ("s(a) + s(b) + pairs():c", {}, "interaction"),
        ("inc(a) + inc(b) + pairs()", {"smooth": False}, "smooth curve of a"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(right, options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.fit(f"y ~ {right}", sample(additive), **options)
    with pytest.raises(sg.InputError, match="is for fit"):
        sg.path("y ~ s(a) + s(b) + pairs()", sample(additive))
