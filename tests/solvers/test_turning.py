"""Penalised norms of curves, deep down a path, against a duality gap that shares no solver."""

import numpy as np
import pytest
from scipy import optimize, stats

import shapegam as sg
from shapegam.solvers.turning import Turn


def reach(x, residual, sign):
    """The residual's largest mean product with a convex (or concave) curve of unit norm."""
    columns = np.c_[sign * np.maximum(x[:, None] - np.sort(x)[1:-1], 0), x, -x]
    columns -= columns.mean(axis=0)
    coef = optimize.nnls(columns, residual, maxiter=100_000)[0]
    return np.sqrt(np.mean((columns @ coef) ** 2))


@pytest.mark.parametrize("penalty", ["slope", "spam"])
@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_the_duality_gap_closes_in_a_few_steps(penalty, correlation, monkeypatch):
    data = sg.simulate.standard_problem(120, 4, 2, correlation=correlation, seed=4).data
    steps, solve = [], Turn.solve
    monkeypatch.setattr(Turn, "solve", lambda *given: steps.append(1) or solve(*given))
    path, y = sg.path("y ~ auto(.)", data, penalty=penalty), data["y"].to_numpy()
    assert len(steps) <= 6 * len(path.alphas)  # reweighted ridges would take hundreds for some
    weights = stats.norm.isf(0.05 * np.arange(1, 9) / 8) if penalty == "slope" else np.ones(8)
    for alpha in path.alphas[[1, 10, 25, -1]]:
        residual = y - path.predict(data, alpha).to_numpy()
        columns = data.drop(columns="y").to_numpy().T
        pulls = np.sort([reach(x, residual, sign) for x in columns for sign in (1, -1)])[::-1]
        dual = residual / np.max(np.cumsum(pulls) / np.cumsum(alpha * weights))
        bound = np.mean(dual * y - dual**2 / 2)
        assert path.at(alpha).objective == pytest.approx(bound, rel=1e-7)


def test_curves_beside_screened_columns_match_clarabel():
    rng, data = np.random.default_rng(0), sg.simulate.standard_problem(40, 2, 2).data
    data = data.join(data.from_records(rng.normal(size=(40, 270))).add_prefix("z"))
    formula = "y ~ auto(x1) + mono(x2) + " + " + ".join(data.columns[3:])
    path = sg.path(formula, data)
    alpha = path.alphas[min(40, len(path.alphas) - 1)]
    outside = sg.path(formula, data, alphas=[alpha], solver="clarabel")
    assert path.at(alpha).objective == pytest.approx(outside.at(alpha).objective, rel=1e-6)
