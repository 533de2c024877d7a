"""Joint convex regression."""

import cvxpy as cp
import numpy as np
import oracles
import pandas as pd
import pytest

import shapegam as sg


def bowl(n, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcz"))
    return data.assign(
        truth=data.eval("a**2 + a * b + b**2"), y=lambda d: d["truth"] + rng.normal(size=n)
    )


@pytest.mark.parametrize("columns", ["a, b", "a, b, c"])
def test_joint_fit_equals_the_all_pairs_qp(columns):
    data = bowl(100)
    values, constraints = oracles.joint_function(data[columns.split(", ")].to_numpy())
    expected = oracles.minimum(cp.sum_squares(data["y"].to_numpy() - values), constraints)
    model = sg.fit(f"y ~ cvx({columns})", data, smooth=False)
    assert model.deviance == pytest.approx(expected, rel=1e-6)
    assert np.sum((data["y"] - model.predict(data)) ** 2) == pytest.approx(expected, rel=1e-6)
    mirrored = sg.fit(f"I(-y) ~ ccv({columns})", data, smooth=False)
    np.testing.assert_allclose(mirrored.fitted, -model.fitted, atol=1e-4)


@pytest.mark.filterwarnings("ignore::shapegam.SeparationWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_joint_term_beside_others_with_ties_and_weights(family):
    data = bowl(60).round({"a": 0, "b": 1})
    data["y"], w = np.rint(np.abs(data["y"] + data["c"])) + 1, np.linspace(0.5, 2, 60)
    values, constraints = oracles.joint_function(data[["a", "b"]].to_numpy())
    rising, _, more = oracles.function(data["c"].to_numpy(), "inc", w)
    eta = values + rising + cp.Variable() * data["z"].to_numpy()
    expected = oracles.minimum(
        oracles.deviance(family, data["y"].to_numpy(), eta, w), constraints + more
    )
    for solver in ("native", "clarabel"):
        model = sg.fit(
            "y ~ cvx(a, b) + inc(c) + z",
            data,
            family=family,
            weights=w,
            smooth=False,
            solver=solver,
        )
        assert model.deviance == pytest.approx(expected, rel=1e-6)


def test_default_joint_fit_is_convex_and_sane_on_new_rows():
    data, new = bowl(200), bowl(500, seed=1)
    model = sg.fit("y ~ cvx(a, b) + auto(c) + z", data)
    assert model.pattern.to_dict() == {"a,b": "cvx", "c": "zero"} and "a,b" in str(model)
    assert np.sqrt(np.mean((model.predict(new) - new["truth"]) ** 2)) < 0.9
    other = new[::-1].reset_index(drop=True)
    assert (
        model.predict((new + other) / 2) <= (model.predict(new) + model.predict(other)) / 2 + 1e-9
    ).all()
    assert model.plot("a,b").axes[0].collections
