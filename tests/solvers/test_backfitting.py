"""Backfitting where plain cycles crawl, against cvxpy and the search."""

import numpy as np
import oracles
import pandas as pd
import pytest
import sweep

import shapegam as sg
from shapegam.solvers.backfitting import Backfitter


@pytest.fixture
def trials(monkeypatch):
    made, trial = [], Backfitter.trial
    monkeypatch.setattr(Backfitter, "trial", lambda *given: made.append(1) or trial(*given))
    return made


@pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
@pytest.mark.parametrize("shapes", [{"x": "inc"}, {"x": "ccv"}, {"x": "inc", "twin": "cvx"}])
def test_steep_counts_and_twins_settle_soon(shapes, trials):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 120)
    data = pd.DataFrame({"x": x, "twin": x + rng.normal(0, 0.05, 120)})
    data["y"] = rng.poisson(np.exp(3 * x))
    formula = "y ~ " + " + ".join(f"{shape}({name})" for name, shape in shapes.items())
    model = sg.fit(formula, data, family="poisson", smooth=False, method="backfit")
    expected = oracles.additive_deviance(data, shapes, family="poisson")
    # The optimum lies at infinity, and Clarabel stops a little short of it.
    assert expected * (1 - 1e-5) < model.deviance < expected * (1 + 1e-7)
    assert model.converged and len(trials) < 100


@pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
@pytest.mark.parametrize("seed", [13, 118, 171, 258, 1421])
def test_nearly_separable_tables_end_where_the_search_does(seed, trials):
    formula, data, options = sweep.case(seed)
    ours, joint = (sg.fit(formula, data, **options | {"method": m}) for m in ("backfit", "search"))
    assert ours.converged and list(ours.pattern) == list(joint.pattern) and len(trials) < 2_000
    assert ours.deviance == pytest.approx(joint.deviance, abs=1e-6 * joint.null_deviance)
