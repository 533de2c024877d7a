"""Coverage of the 95% intervals of effects, slopes, contrasts, inversions and peaks.

These problems guided nothing.
"""

import warnings

import numpy as np
import pandas as pd
from harness import print_table
from joblib import Parallel, delayed
from scipy import special

import shapegam as sg

FAMILIES = {
    "gaussian": (lambda eta: eta, lambda rng, mean: rng.normal(mean, 0.45)),
    "binomial": (special.expit, lambda rng, mean: rng.binomial(1, mean)),
    "poisson": (lambda eta: np.exp(1 + eta / 2), lambda rng, mean: rng.poisson(mean)),
}
SETTINGS = [
    ("gaussian", 40),
    ("gaussian", 400),
    ("gaussian", 10_000),
    ("binomial", 1500),
    ("poisson", 400),
]
RISES = [
    lambda x: 3 * x / (0.6 + x) - 1.2,
    lambda x: 1.3 * np.tanh(3 * (x - 0.45)),
    lambda x: 2 * x - 1,
]
HUMPS = [
    (lambda z: 1.5 * np.sin(2.6 * z) - 1, np.pi / 5.2),
    (lambda z: 0.6 - 3 * np.abs(z - 0.55), 0.55),
]


def holds(found, truth):
    return np.mean((found["lower"] <= truth) & (truth <= found["upper"]))


def run(family, n, seed):
    """The truths take turns, so each figure is an average over all of them."""
    warnings.simplefilter("ignore", sg.ShapeGAMWarning)
    rng, (inverse_link, sample) = np.random.default_rng([14, n, seed]), FAMILIES[family]
    rise, (hump, top) = RISES[seed % 3], HUMPS[seed % 2]
    x = rng.random(n)
    data = pd.DataFrame(
        {"x": x, "z": 0.2 * x + 0.8 * rng.random(n), "g": rng.choice(["a", "b"], n)}
    )

    def mean(rows):
        return inverse_link(rise(rows["x"]) + hump(rows["z"]) + 0.4 * (rows["g"] == "b"))

    def slope(rows):
        return (mean(rows.assign(x=rows["x"] + 1e-6)) - mean(rows)) / 1e-6

    model = sg.fit("y ~ inc(x) + ccv(z) + g", data.assign(y=sample(rng, mean(data))), family=family)
    at, unit, some = np.array([0.1, 0.3, 0.7, 0.9]), 0.5 if family == "poisson" else 1.0, data[:20]
    low, high, others = data[:200].assign(x=0.25), data[:200].assign(x=0.75), {"z": 0.5, "g": "a"}
    found = {
        "effect of a curve": holds(model.effect("x", at, 0.5), unit * (rise(at) - rise(0.5))),
        "effect of a factor": holds(model.effect("g", "b"), unit * 0.4),
        "slopes": holds(model.slopes("x", some), slope(some)),
        "average slope": holds(model.slopes("x", average=True), slope(data).mean()),
        "difference": holds(model.contrast(high, low), mean(high).mean() - mean(low).mean()),
        "peak": holds(model.peak("z"), top),
    }
    if family != "gaussian":
        ratio = mean(high).mean() / mean(low).mean()
        found["ratio"] = holds(model.contrast(high, low, ratio=True), ratio)
    value = float(mean(others | {"x": 0.4}))
    try:
        return found | {"invert": holds(model.invert("x", value, others), 0.4)}
    except sg.InputError:  # the fit never reaches the value, which counts as a miss
        return found | {"invert": 0.0}


if __name__ == "__main__":
    columns = {
        f"{family} {n:,}": pd.DataFrame(
            Parallel(n_jobs=-1)(delayed(run)(family, n, seed) for seed in range(300))
        ).mean()
        for family, n in SETTINGS
    }
    table = pd.DataFrame(columns).map(lambda share: "" if np.isnan(share) else f"{share:.1%}")
    print_table(table.rename_axis("interval of").reset_index().to_dict("records"))
