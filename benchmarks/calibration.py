"""Coverage of 95% intervals, and the size and power of the tests, by simulation."""

import sys

import numpy as np
import pandas as pd
from harness import print_table
from recovery import share

import shapegam as sg

FAMILIES = {
    "gaussian": (lambda eta: eta, lambda rng, mean: rng.normal(mean, 0.7)),
    "binomial": (lambda eta: 1 / (1 + np.exp(-1.5 * eta)), lambda rng, mean: rng.binomial(1, mean)),
    "poisson": (lambda eta: np.exp(1 + eta / 2), lambda rng, mean: rng.poisson(mean)),
    "gamma": (lambda eta: np.exp(eta / 2), lambda rng, mean: rng.gamma(4, mean / 4)),
    "negative_binomial": (
        lambda eta: np.exp(1 + eta / 2),
        lambda rng, mean: rng.poisson(rng.gamma(3, mean / 3)),
    ),
    "tweedie": (
        lambda eta: np.exp(eta / 2),
        lambda rng, mean: rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2),
    ),
}
TRUTHS = {
    "curved": ("cvx(a) + inc(b)", lambda a, b: 1.5 * a**2 + np.tanh(2 * b) - 0.5),
    "kinked": ("cvx(a) + inc(b)", lambda a, b: 1.5 * np.abs(a) + np.maximum(b, 0) - 1),
    "straight": ("cvx(a) + inc(b)", lambda a, b: 0.5 * a + 0.7 * b),
    "weak": ("cvx(a) + inc(b)", lambda a, b: 0.2 * a**2 + 0.1 * b),
    "flat": ("cvx(a) + inc(b)", lambda a, b: 0 * a),
    "discovered": ("auto(a) + auto(b)", lambda a, b: 1.5 * a**2 + b - 0.5),
}


def draw(rng, family, truth, n=400):
    """A table with correlated a and b and a useless z, and its true means."""
    a, other, z = rng.uniform(-1, 1, (3, n))
    data = pd.DataFrame({"a": a, "b": 0.35 * a + 0.65 * other, "z": z + a / 2})
    inverse_link, sample = FAMILIES[family]
    mean = inverse_link(truth(data["a"], data["b"]))
    return data.assign(y=sample(rng, mean)), mean


def covered(rng, family, name):
    terms, truth = TRUTHS[name]
    data, mean = draw(rng, family, truth)
    interval = sg.fit(f"y ~ {terms}", data, family=family).predict_interval()
    return mean.between(interval["lower"], interval["upper"]).mean()


def rejects(rng, family, terms, truth, column):
    model = sg.fit(f"y ~ {terms}", draw(rng, family, truth)[0], family=family)
    p_value = (
        model.coef_table()["p_value"]["z"] if column == "z" else model.term_tests()[column]["a"]
    )
    return p_value < 0.05


TESTS = {
    "no effect, inc": ("inc(a) + cvx(b)", lambda a, b: b**2, "p_effect"),
    "no effect, cvx": ("cvx(a) + inc(b)", lambda a, b: b, "p_effect"),
    "no effect, s": ("s(a) + inc(b)", lambda a, b: 0 * b, "p_effect"),
    "flat as inc": ("inc(a) + cvx(b)", lambda a, b: b**2, "p_shape"),
    "line as cvx": ("cvx(a) + inc(b)", lambda a, b: a + b, "p_shape"),
    "useless z, after a search": ("auto(a) + auto(b) + z", lambda a, b: 0.25 * a + b**2, "z"),
    "hump as inc (power)": ("inc(a) + inc(b)", lambda a, b: 1 - 2.5 * a**2, "p_shape"),
}


def coverage():
    runs = dict.fromkeys(FAMILIES, 200) | {"tweedie": 60}
    print_table(
        [
            {"family": f} | {name: share(covered, runs[f], f, name) for name in TRUTHS}
            for f in FAMILIES
        ]
    )


def tests():
    families = ("gaussian", "binomial", "poisson", "gamma")
    print_table(
        [
            {"rejected at 5%": name} | {f: share(rejects, 600, f, *case) for f in families}
            for name, case in TESTS.items()
        ],
        digits=2,
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["coverage", "tests"]:
        globals()[part]()
