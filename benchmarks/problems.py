"""Simulated and real problems for the accuracy benchmark.

The default fit was tuned on the "tune" set. The "check" set has other functions, other
distributions of x and other seeds.
"""

import io
import subprocess

import numpy as np
import pandas as pd
from harness import HERE, RSCRIPT, Job
from scipy.special import expit, ndtr

DRAW = {
    "uniform": ndtr,
    "normal": lambda z: 0.5 + z / 5,
    "lognormal": np.exp,
    "mild": lambda z: np.exp(0.6 * z),
    "exponential": lambda z: -np.log(ndtr(-z)),
    "square": lambda z: ndtr(z) ** 2,
}

TRUTHS = {
    "tune": {
        "smooth": [
            ("cvx", "uniform", lambda x: (x - 0.4) ** 2),
            ("inc", "uniform", lambda x: expit(10 * (x - 0.5))),
            ("inc_cvx", "uniform", lambda x: np.exp(3 * x)),
        ],
        "kinked": [
            ("cvx", "uniform", lambda x: np.abs(x - 0.4)),
            ("inc", "uniform", lambda x: np.clip(x, 0.3, 0.6)),
            ("inc_ccv", "uniform", lambda x: np.minimum(x, 0.35)),
        ],
        "steps": [
            ("inc", "uniform", lambda x: 1.0 * (x > 0.45)),
            ("dec", "uniform", lambda x: -np.floor(3 * x)),
            ("inc", "uniform", lambda x: x + (x > 0.7)),
        ],
        "skewed": [
            ("inc_ccv", "lognormal", np.log),
            ("inc", "exponential", lambda x: x / (0.5 + x)),
            ("dec_cvx", "lognormal", lambda x: np.exp(-x)),
        ],
        "gentle": [
            ("inc", "normal", lambda x: x),
            ("ccv", "uniform", lambda x: np.sin(np.pi * x)),
            ("inc_ccv", "uniform", lambda x: np.log(x + 0.3)),
        ],
    },
    "check": {
        "smooth": [
            ("ccv", "normal", lambda x: -np.cosh(3 * (x - 0.55))),
            ("dec", "uniform", lambda x: -((x - 0.45) ** 3) - 0.05 * x),
            ("dec_cvx", "uniform", lambda x: 1 / (x + 0.25)),
            ("inc", "normal", lambda x: np.arctan(5 * (x - 0.4))),
        ],
        "kinked": [
            ("ccv", "uniform", lambda x: np.minimum(np.minimum(3 * x, 0.75), 2.2 - 2 * x)),
            ("inc_cvx", "normal", lambda x: np.maximum(x - 0.55, 0)),
            ("dec", "uniform", lambda x: -np.minimum(x, 0.5) - 0.2 * x),
        ],
        "steps": [
            ("dec", "normal", lambda x: -1.0 * (x > 0.6)),
            ("inc", "uniform", lambda x: (x > 0.2) + 2.0 * (x > 0.65)),
        ],
        "skewed": [
            ("inc", "mild", np.sqrt),
            ("ccv", "exponential", lambda x: np.log(x + 0.1) - 0.5 * x),
            ("inc_ccv", "square", lambda x: 1 - np.exp(-6 * x)),
        ],
    },
}


def simulated(truths, family, n, seed, n_test=1000):
    """A job, and the true linear predictor on its test rows. Neighbours correlate at 0.3."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n + n_test, len(truths)))
    for j in range(1, len(truths)):
        z[:, j] = 0.3 * z[:, j - 1] + np.sqrt(1 - 0.09) * z[:, j]
    columns, link = {}, 0.0
    for j, (_, distribution, function) in enumerate(truths):
        columns[f"x{j}"] = x = DRAW[distribution](z[:, j])
        link = link + (function(x) - function(x).mean()) / function(x).std()
    if family == "gaussian":
        link = 0.5 * link
        y = link + 0.5 * rng.standard_normal(len(link))
    elif family == "binomial":
        link = 0.8 * link
        y = rng.binomial(1, expit(link))
    else:
        link = 1 + 0.3 * link
        y = rng.poisson(np.exp(link))
    table = pd.DataFrame(columns | {"y": y})
    shapes = {f"x{j}": truth[0] for j, truth in enumerate(truths)}
    return Job(shapes, family, table[:n], table[n:]), link[n:]


def simulations(which, runs=10):
    """Yield (kind, family, n), and that problem's jobs with their truths."""
    for k, (kind, truths) in enumerate(TRUTHS[which].items()):
        for f, family in enumerate(("gaussian", "binomial", "poisson")):
            for n in (200, 1000, 5000):
                seeds = ([len(which), k, f, n, run] for run in range(runs))
                yield (kind, family, n), [simulated(truths, family, n, seed) for seed in seeds]


def _bundled(name):
    return pd.read_csv(HERE.parent / "datasets" / f"{name}.csv")


def _from_r(name):
    script = f"write.csv({name}, row.names=FALSE)"
    return pd.read_csv(io.BytesIO(subprocess.check_output([RSCRIPT, "-e", script])))


def real_tables():
    """Yield name, table, response, family and shapes, stated from the subject before any fit."""
    pima = _bundled("pima").query("glucose > 0 and bmi > 0")
    shapes = {"glucose": "inc", "bmi": "inc_ccv", "age": "ccv", "diabetes": "inc"}
    yield "pima", pima, "test", "binomial", shapes
    shapes = {"abdomen": "inc", "weight": "dec", "wrist": "dec", "age": "ccv"}
    yield "bodyfat", _bundled("bodyfat"), "bodyfat", "gaussian", shapes
    heart = _bundled("heart").assign(disease=lambda d: (d.disease == "presence").astype(int))
    shapes = {"hr": "dec", "old_peak": "inc", "bp": "inc", "chol": "inc", "vessels": "lin"}
    yield "heart", heart, "disease", "binomial", shapes
    shapes = {"weight_shell": "inc_ccv", "weight_shucked": "dec", "diameter": "inc"}
    yield "abalone", _bundled("abalone"), "rings", "poisson", shapes
    shapes = {"lstat": "dec_cvx", "rm": "inc", "crim": "dec", "nox": "dec", "ptratio": "dec"}
    yield "Boston", _from_r("MASS::Boston"), "medv", "gaussian", shapes
    shapes = {"Temp": "inc", "Wind": "dec_cvx", "Solar.R": "inc"}
    yield "airquality", _from_r("na.omit(airquality)"), "Ozone", "gaussian", shapes
    shapes = {"mag": "inc", "depth": "inc"}
    yield "quakes", _from_r("quakes"), "stations", "poisson", shapes
    yield "GAGurine", _from_r("MASS::GAGurine"), "GAG", "gaussian", {"Age": "dec_cvx"}


def folds(table, response, family, shapes, count=10):
    table = table.rename(columns={response: "y"})[[*shapes, "y"]]
    fold = np.random.default_rng(0).permutation(len(table)) % count
    return [Job(shapes, family, table[fold != k], table[fold == k]) for k in range(count)]
