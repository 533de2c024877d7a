"""Error rates under noise that the family does not describe, and patterns from grouped rows.

Every fit has default settings, bar the declared clusters. A real effect of x stands beside a
useless u, along which the noise is at its worst.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from harness import print_table
from joblib import Parallel, delayed
from scipy import special

import shapegam as sg

SEED, RUNS = 12, 500


def predictors(rng, n):
    data = pd.DataFrame(rng.uniform(-1, 1, (n, 2)), columns=["x", "u"])
    return data.assign(eta=data["x"] ** 2)


def plain(rng, n):
    data = predictors(rng, n)
    return data.assign(y=rng.normal(data["eta"], 0.5)), {}


def counts(rng, n, size):
    data = predictors(rng, n).eval("eta = eta + 1.5")
    y = rng.poisson(np.exp(data["eta"]) * rng.gamma(size, 1 / size, n))
    return data.assign(y=y), {"family": "poisson"}


def shares(rng, n):
    data = predictors(rng, n).assign(trials=rng.integers(10, 60, n))
    chance = rng.beta(8 * special.expit(data["eta"]), 8 * special.expit(-data["eta"]))
    data["y"] = rng.binomial(data["trials"], chance) / data["trials"]
    return data, {"family": "binomial", "weights": "trials"}


def uneven(rng, n, skewed=False):
    data = predictors(rng, n)
    spread = np.exp(1.2 * data["u"])
    if skewed:
        data["u"] = rng.lognormal(0, 0.8, n)
        spread = 0.2 + data["u"] / 2
    return data.assign(y=rng.normal(data["eta"], spread / 2)), {}


def person_time(rng, n):
    data = predictors(rng, n)
    death, end = rng.exponential(np.exp(-data["eta"])), rng.uniform(0, 3, n)
    return data.assign(y=1 * (death < end), t=np.minimum(death, end)), {"family": "poisson"}


def survey(rng, n):
    data = predictors(rng, n).assign(w=rng.lognormal(7, 0.7, n))
    data["y"] = rng.binomial(1, special.expit(data["eta"]))
    return data, {"family": "binomial", "weights": "w"}


def clustered(rng, clusters, kind="level"):
    """u is constant in a cluster, or with "slopes" varies inside it and has a slope there."""
    sizes = rng.integers(5, 30, clusters)
    if kind == "unequal":
        sizes = np.ceil(rng.lognormal(2.3, 1, clusters)).astype(int)
    g = np.repeat(np.arange(clusters), sizes)
    data, shift = predictors(rng, len(g)).assign(g=g), rng.normal(0, 0.5, clusters)[g]
    options = {"cov_type": "cluster", "groups": "g"}
    if kind == "slopes":
        shift = shift + data["u"] * rng.normal(0, 0.5, clusters)[g]
    else:
        data["u"] = rng.uniform(-1, 1, clusters)[g]
    if kind == "counts":
        y = rng.poisson(np.exp(data["eta"] + shift - 0.125))
        return data.assign(y=y), options | {"family": "poisson"}
    return data.assign(y=rng.normal(data["eta"] + shift, 0.5)), options


DESIGNS = {
    "gaussian, as modelled, n=200": (plain, 200),
    "overdispersed counts, n=60": (counts, 60, 1.5),
    "overdispersed counts, n=400": (counts, 400, 1.5),
    "mildly overdispersed counts, n=100": (counts, 100, 16),
    "overdispersed shares, n=80": (shares, 80),
    "uneven noise, n=60": (uneven, 60),
    "uneven noise, n=400": (uneven, 400),
    "uneven noise, skewed u, n=400": (uneven, 400, True),
    "person-time, n=1,000": (person_time, 1000),
    "0/1 with survey weights, n=600": (survey, 600),
    **{f"{count} clusters": (clustered, count) for count in (5, 10, 20, 40, 100)},
    "60 unequal clusters": (clustered, 60, "unequal"),
    "8 clusters with own slopes": (clustered, 8, "slopes"),
    "30 clusters with own slopes": (clustered, 30, "slopes"),
    "15 clusters of counts": (clustered, 15, "counts"),
}


def rejected(p_value):
    """1 or 0, or NaN where no answer was given."""
    return np.nan if np.isnan(p_value) else float(p_value < 0.05)


def trial(run, design, simulate):
    warnings.simplefilter("ignore", sg.ShapeGAMWarning)
    draw, *arguments = DESIGNS[design]
    data, options = draw(np.random.default_rng([SEED, run]), *arguments)

    def fit(right):
        return sg.fit(f"y ~ {right}{' + offset(log(t))' if 't' in data else ''}", data, **options)

    if simulate:
        p_value = sg.anova(fit("cvx(x)"), fit("cvx(x) + s(u)"), runs=19, seed=run)["p_value"][1]
        return {"`anova`, shapes": float(p_value <= 0.05)}
    found, line = fit("auto(x) + auto(u)").pattern, fit("cvx(x) + u")
    nested = fit("I(x**2)"), fit("I(x**2) + u + I(u**2)")
    mean = line.family.mean(data["eta"].to_numpy() + np.log(data.get("t", 1.0)))
    band = line.predict_interval()
    return {
        "x kept": float(found["x"] != "zero"),
        "`auto(u)` kept": float(found["u"] != "zero"),
        "`mono(u)` kept": float(fit("cvx(x) + mono(u)").pattern["u"] != "zero"),
        "`inc(u)`": rejected(fit("cvx(x) + inc(u)").term_tests()["p_effect"]["u"]),
        "`s(u)`": rejected(fit("cvx(x) + s(u)").term_tests()["p_effect"]["u"]),
        "`anova`": rejected(sg.anova(*nested)["p_value"][1]),
        "slope covered": 1 - rejected(line.coef_table()["p_value"]["u"]),
        "mean covered": float(np.mean((band["lower"] <= mean) & (mean <= band["upper"]))),
    }


def _rates(designs, runs, simulate):
    rows = []
    for design in designs:
        trials = (delayed(trial)(run, design, simulate) for run in range(runs))
        results = pd.DataFrame(Parallel(n_jobs=-1)(trials))
        row = {"noise": design} | results.mean().to_dict()
        rows.append(row | ({} if simulate else {"no answer": float(results.isna().mean().max())}))
    print_table(rows, digits=3)


def rates():
    _rates(DESIGNS, RUNS, simulate=False)


def anova():
    designs = ["overdispersed counts, n=400", "uneven noise, n=400", "person-time, n=1,000"]
    _rates([*designs, "5 clusters", "10 clusters", "40 clusters"], RUNS // 2, simulate=True)


GROUPED = {
    "gaussian": lambda rng, eta: rng.normal(eta, 0.5),
    "binomial": lambda rng, eta: rng.binomial(1, special.expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
}
CURVES = {
    "parabola": ("auto", lambda x: 1.2 * x**2),
    "kink": ("auto", lambda x: 1.2 * np.abs(x - 0.1)),
    "sigmoid": ("mono", lambda x: np.tanh(2 * x) / 2),
    "flat": ("auto", lambda x: 0 * x),
}


def agrees(run, family, curve, values):
    warnings.simplefilter("ignore", sg.ShapeGAMWarning)
    rng, (function, truth) = np.random.default_rng([SEED, run]), CURVES[curve]
    x = np.repeat(np.linspace(-1, 1, values), 500)
    rows = pd.DataFrame({"x": x, "y": GROUPED[family](rng, truth(x))})
    means = rows.groupby("x", as_index=False).mean().assign(w=500)
    whole = sg.fit(f"y ~ {function}(x)", rows, family=family)
    return sg.fit(whole.formula, means, family=family, weights="w").pattern.equals(whole.pattern)


def grouped():
    def share(*case):
        return float(
            np.mean(Parallel(n_jobs=-1)(delayed(agrees)(run, *case) for run in range(100)))
        )

    print_table(
        [
            {"family": family, "truth": curve}
            | {f"{values} values": share(family, curve, values) for values in (4, 5, 6, 12, 30)}
            for family in GROUPED
            for curve in CURVES
        ]
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["rates", "anova", "grouped"]:
        globals()[part]()
