import os

os.environ["MPLBACKEND"] = "agg"

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import shapegam as sg


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def pima():
    return sg.datasets.load("pima")


@pytest.fixture
def table():
    """A clean table with a response for each family."""
    rng, n = np.random.default_rng(0), 300
    a, b, z = rng.uniform(-1, 1, (3, n))
    g, t = rng.choice(["p", "q", "r"], n), rng.uniform(0.5, 2, n)
    eta = 1.5 * a**2 + np.tanh(2 * b) + 0.3 * z + 0.4 * (g == "q") - 0.6
    columns = {"a": a, "b": b, "z": z, "g": g, "t": t, "k": rng.integers(1, 6, n)}
    responses = {
        "y": eta + 0.3 * rng.standard_normal(n),
        "hit": rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "count": rng.poisson(t * np.exp(eta)),
        "size": rng.gamma(4, np.exp(eta) / 4),
        "kind": np.array(list("ABC"))[(np.c_[eta, z, 0 * z] + rng.gumbel(size=(n, 3))).argmax(1)],
    }
    return pd.DataFrame(columns | responses)
