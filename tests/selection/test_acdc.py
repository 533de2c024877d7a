"""AC/DC screening."""

import numpy as np
import pandas as pd

import shapegam as sg


def test_acdc_finds_the_support_whatever_the_units():
    found = 0
    for seed in range(20):
        data, truth, _ = sg.simulate.quadratic_problem(500, 64, seed=seed)
        result = sg.acdc("y ~ .", data)
        found += result.selected == list(truth.index[truth != "zero"])
    assert found >= 17
    assert sg.acdc("y ~ .", data.assign(y=1e4 * data["y"] + 7)[::-1]).selected == result.selected
    refit = result.refit()
    assert list(refit.pattern.index[refit.pattern != "zero"]) == result.selected
    assert (
        "AC" in str(result)
        and "discovered" in str(refit)
        and len(result.plot().axes) == 1 + len(result.selected)
    )


def test_only_the_dc_stage_finds_a_concave_margin():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (150, 3)), columns=list("abc"))
    data["b"] = np.linspace(-1, 1, 150)
    data["y"] = 2 * data["a"] ** 2 - 2 * data["b"] ** 2 + 0.1 * rng.normal(size=150)
    ours, theirs = (
        sg.acdc("y ~ .", data, alpha=0.1, solver=s).table for s in ("native", "clarabel")
    )
    assert list(ours["stage"]) == list(theirs["stage"]) == ["AC", "DC", ""]
    np.testing.assert_allclose(ours["norm"], theirs["norm"], atol=1e-4)


def test_the_talks_non_convex_warnings():
    rng = np.random.default_rng(0)
    u, v, noise = rng.random(1000), rng.random(1000), 0.1 * rng.normal(size=1000)
    egg_carton = {"x1": u, "x2": v, "y": np.sin(2 * np.pi * u) * np.sin(2 * np.pi * v) + noise}
    tilting_slope = {"x1": 2 * u - 1, "x2": v, "y": (2 * u - 1) * v + noise}
    assert sg.acdc("y ~ .", egg_carton).selected == []
    assert sg.acdc("y ~ .", tilting_slope).selected == ["x1"]
