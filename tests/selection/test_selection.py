import itertools
import time
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from oracles import additive_deviance

import shapegam as sg
from shapegam.simulate import standard_problem

quiet_shapes = pytest.mark.filterwarnings("ignore::shapegam.ShapeWarning")
# Without `s` on the menu, the search and the proof choose among the same patterns.
SHAPES_ONLY = "y ~ auto(., shapes=['zero', 'lin', 'cvx', 'ccv'])"


def brute_force(data, menu, alpha):
    """The least objective, from a fit with given shapes for every pattern."""
    names, best = list(data)[:-1], np.inf
    for pattern in itertools.product(menu, repeat=len(names)):
        terms = [
            f"{shape}({name})"
            for shape, name in zip(pattern, names, strict=True)
            if shape != "zero"
        ]
        model = sg.fit("y ~ " + " + ".join(["1", *terms]), data, smooth=False)
        best = min(best, model.deviance / (2 * len(data)) + alpha * len(terms))
    return best


def tiny_problem(seed):
    """Few, noisy, correlated rows, on which exact fits have many local optima."""
    data = standard_problem(40, 3 + (seed % 4 == 0), 2, correlation=0.8, noise=1, seed=seed).data
    function, menu = (
        ("mono", ["zero", "inc", "dec"]) if seed % 3 == 0 else ("auto", ["zero", "cvx", "ccv"])
    )
    return data, function, menu, [0.0, 0.01, 0.03, 0.06, 0.1][seed % 5]


@cache
def tiny_selection(seed, method):
    data, function, _, alpha = tiny_problem(seed)
    return sg.fit(f"y ~ {function}(.)", data, method=method, alpha=alpha, smooth=False).selection


def correlated_problem(seed):
    return standard_problem(150, 6, 4, correlation=0.8, seed=seed).data


@quiet_shapes
@pytest.mark.parametrize("seed", range(200))
def test_misocp_equals_brute_force(seed):
    data, _, menu, alpha = tiny_problem(seed)
    proven = tiny_selection(seed, "misocp")
    assert proven.optimal and proven.gap == 0 and proven.nodes > 0
    assert proven.objective == pytest.approx(brute_force(data, menu, alpha), rel=1e-8)
    assert proven.lower_bound == proven.objective


@quiet_shapes
@pytest.mark.parametrize(
    ("method", "runs", "reached", "mean", "worst"),
    # Measured: 184, 0.011 and 0.67 for the search; 12, 0.091 and 0.85 for backfitting.
    [("search", 200, 182, 0.013, 0.7), ("backfit", 20, 11, 0.1, 0.9)],
)
def test_local_methods_often_reach_the_proven_optimum(method, runs, reached, mean, worst):
    found = [tiny_selection(seed, method) for seed in range(runs)]
    proven = [tiny_selection(seed, "misocp").objective for seed in range(runs)]
    excess = np.array([each.objective for each in found]) / proven - 1
    assert not any(each.optimal for each in found) and excess.min() > -1e-9
    assert np.sum(excess < 1e-8) >= reached
    assert excess.mean() < mean and excess.max() < worst


@quiet_shapes
def test_the_default_search_reaches_the_proven_optimum():
    excess = []
    for data in map(correlated_problem, range(100)):
        found, proven = (
            sg.fit(SHAPES_ONLY, data, method=m).selection for m in ("search", "misocp")
        )
        assert proven.optimal
        excess.append(found.objective / proven.objective - 1)
    assert np.abs(excess).max() < 1e-8


def test_the_search_finds_two_terms_that_hide_each_other():
    """x1 is concave and its neighbour x2 convex, so neither pays its way alone."""
    data, truth, _ = standard_problem(150, 6, 4, correlation=0.8, seed=13)
    assert list(sg.fit("y ~ auto(.)", data).pattern) == list(truth)


@quiet_shapes
def test_misocp_equals_enumeration_of_the_talks_qp():
    data = standard_problem(50, 3, 2, correlation=0.7, seed=1).data
    objectives = []
    for pattern in itertools.product(["zero", "cvx", "ccv"], repeat=3):
        shapes = {
            name: shape for name, shape in zip(data, pattern, strict=False) if shape != "zero"
        }
        objectives.append(additive_deviance(data, shapes) / 100 + 0.01 * len(shapes))
    model = sg.fit("y ~ auto(.)", data, method="misocp", alpha=0.01, smooth=False)
    assert model.selection.objective == pytest.approx(min(objectives), rel=1e-6)


@quiet_shapes
@pytest.mark.filterwarnings("ignore::shapegam.SeparationWarning")
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("smooth", [True, False])
def test_bounds_prune_nothing_better(family, smooth):
    """Every single-label menu pins one pattern, which the proof must not beat or miss."""
    data = standard_problem(150, 3, 2, correlation=0.7, family=family, seed=4).data
    options = {"family": family, "smooth": smooth, "alpha": 0.004, "method": "misocp"}
    menu = ["zero", "lin", "inc", "cvx", "dec_ccv"]
    whole = sg.fit(f"y ~ auto(., shapes={menu})", data, **options).selection
    parts = []
    for labels in itertools.product(menu[1:], repeat=3):
        right = " + ".join(
            f"auto(x{j + 1}, shapes=['zero', {label!r}])" for j, label in enumerate(labels)
        )
        parts.append(sg.fit(f"y ~ {right}", data, **options).selection.objective)
    assert whole.optimal and whole.objective == pytest.approx(min(parts), rel=1e-7)


@quiet_shapes
@pytest.mark.parametrize("seed", [0, 1, 13])  # with 13, the proof starts from a poor pattern
def test_time_limit_gives_the_true_gap(seed, monkeypatch):
    data = correlated_problem(seed)
    proven = sg.fit(SHAPES_ONLY, data, method="misocp", time_limit=np.inf).selection
    assert proven.optimal
    optimum, bounds = proven.objective, []
    # A clock that gains a second at each reading stops the proof at the same node on any machine.
    monkeypatch.setattr(time, "monotonic", itertools.count(time.monotonic()).__next__)
    for limit in range(10, 10 * proven.nodes, 10):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", sg.ConvergenceWarning)
            found = sg.fit(SHAPES_ONLY, data, method="misocp", time_limit=limit).selection
        assert any("not proven" in str(each.message) for each in caught) != found.optimal
        if found.optimal:
            break
        assert 0 < found.nodes < proven.nodes
        assert optimum / 2 < found.lower_bound <= optimum * (1 + 1e-9)
        assert found.objective >= optimum * (1 - 1e-9)
        assert found.gap == pytest.approx(1 - found.lower_bound / found.objective) and found.gap > 0
        bounds.append(found.lower_bound)
    assert found.optimal and found.objective == pytest.approx(optimum, rel=1e-9)
    assert len(bounds) >= 5 and bounds == sorted(bounds)


def test_the_real_clock_ends_a_proof_of_millions_of_fits():
    data = standard_problem(300, 24, 12).data
    with pytest.warns(sg.ConvergenceWarning, match="not proven"):
        found = sg.fit("y ~ auto(.)", data, method="misocp", smooth=False, time_limit=0.3).selection
    assert not found.optimal and found.gap == pytest.approx(1 - found.lower_bound / found.objective)
    assert found.gap > 0


@pytest.mark.parametrize("method", ["search", "misocp", "backfit", "lasso"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_every_method_decodes_mixed_formulas(method, family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (1500, 7)), columns=list("abcdefz"))
    eta = data.eval("2 * a**2 - 1.5 * abs(b) + d**3 - e - exp(f) + 0.3 * z + 1.3")
    draws = {
        "gaussian": rng.normal(eta),
        "binomial": rng.random(1500) < 1 / (1 + np.exp(-1.5 * eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    formula = (
        "y ~ auto(a) + auto(b, shapes=['cvx', 'ccv']) + auto(c) + mono(d) + mono(e) + dec(f) + z"
    )
    model = sg.fit(formula, data.assign(y=draws[family]), family=family, method=method)
    assert list(model.pattern) == ["cvx", "ccv", "zero", "inc", "dec", "dec"]
    assert model.selection.optimal == (method == "misocp")


def test_standard_problem_is_recovered():
    assert sg.simulate.recovery(500, 8, runs=100)["success"].item() >= 0.95


def test_twenty_terms_are_proven_and_a_hundred_backfitted():
    data, truth, _ = standard_problem(1000, 20, 10)
    model = sg.fit("y ~ auto(.)", data, method="misocp")
    assert model.selection.optimal and model.pattern.equals(truth)
    data, truth, _ = standard_problem(1000, 100, 10, correlation=0.5)
    model = sg.fit("y ~ auto(.)", data, method="backfit")
    assert model.converged and model.pattern.equals(truth)


@pytest.mark.parametrize("smooth", [True, False])
def test_backfitting_reaches_the_joint_fit(table, smooth):
    formula = "y ~ cvx(a) + inc(b) + s(size) + g"
    joint, cycled = (
        sg.fit(formula, table, method=method, smooth=smooth) for method in ("search", "backfit")
    )
    np.testing.assert_allclose(cycled.fitted, joint.fitted, atol=1e-3)


@pytest.mark.filterwarnings("ignore::shapegam.InfluenceWarning")
@pytest.mark.parametrize("noise", ["standard_normal", "standard_cauchy", "lognormal"])
def test_noise_selects_nothing(noise):
    rng, empty = np.random.default_rng(0), 0
    for _ in range(60):
        data = (
            pd.DataFrame(rng.lognormal(size=(200, 5)))
            .add_prefix("x")
            .assign(y=getattr(rng, noise)(size=200))
        )
        empty += (sg.fit("y ~ auto(.)", data).pattern == "zero").all()
    assert empty >= 57


def test_lines_s_shapes_and_all_shapes():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.uniform(-1, 1, (800, 3)), columns=list("abc"))
    data["y"] = (
        data["a"] + np.tanh(4 * data["b"]) + np.exp(2 * data["c"]) / 3 + rng.normal(0, 0.4, 800)
    )
    model = sg.fit("y ~ auto(.)", data)
    assert list(model.pattern) == ["lin", "s", "cvx"] and "b is fitted as s()" in str(model)
    assert list(sg.fit("y ~ auto(., shapes='all')", data).pattern) == ["lin", "inc", "inc_cvx"]
    with pytest.warns(sg.ShapeWarning, match="b is labelled"):
        assert sg.fit("y ~ auto(.)", data, smooth=False).pattern["b"] != "s"


@pytest.mark.parametrize(
    "x", [np.linspace(0, 1, 12), np.random.default_rng(0).lognormal(0, 2, 100)]
)
def test_the_guard_keeps_a_clear_effect_carried_by_few_rows(x):
    assert (
        sg.fit("y ~ auto(x)", {"x": x, "y": x + 0.02 * np.sin(7 * np.arange(len(x)))}).pattern["x"]
        != "zero"
    )


@quiet_shapes
def test_margin_is_the_cost_of_the_runner_up():
    data = standard_problem(100, 2, 2, seed=2).data
    model = sg.fit(
        "y ~ auto(x1, shapes=['cvx', 'ccv']) + s(x2, knots=2)",
        data[["x1", "y"]].assign(x2=0.0),
        alpha=0,
        smooth=False,
    )
    row = model.selection.margins.loc["x1"]
    other = additive_deviance(data, {"x1": row["runner_up"]})
    assert row["margin"] == pytest.approx((other - model.deviance) / 200, rel=1e-5)


@quiet_shapes
def test_lasso_reports_mixed_signs(table):
    model = sg.fit("y ~ auto(b)", table, method="lasso", alpha=1e-4, smooth=False)
    assert "mixed both signs" in str(model) and model.selection.alpha == 1e-4


def test_recovery_curves():
    curves = sg.simulate.recovery([40, 400], [3, 4], ["search", "lasso"], runs=5, active=2)
    by_n = curves.groupby("n")["success"].mean()
    assert by_n[400] > by_n[40]
    assert len(sg.simulate.plot_recovery(curves).axes[0].lines) == 4
