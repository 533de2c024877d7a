"""Random effects. Usage: python benchmarks/mixed.py [speed] [selection] [coverage] [small]"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, RSCRIPT, print_table
from scipy import special

import shapegam as sg

FOUR_CURVES = "y ~ inc(x0) + cvx(x1) + ccv(x2) + s(x3) + (1 | g)"
PEER_SECONDS = 60


def four_curves(rows, levels):
    """A table, and its true means."""
    rng = np.random.default_rng(0)
    x, g = rng.uniform(-1, 1, (4, rows)), rng.integers(levels, size=rows)
    truth = np.tanh(3 * x[0]) + x[1] ** 2 - np.exp(x[2]) + np.sin(3 * x[3])
    truth += rng.normal(0, 0.7, levels)[g]
    columns = {f"x{j}": own for j, own in enumerate(x)}
    return pd.DataFrame(columns | {"g": g, "y": truth + rng.normal(size=rows)}), truth


def timed(table, repeats):
    """The least seconds of a fit, and the fit."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        model = sg.fit(FOUR_CURVES, table)
        seconds.append(time.perf_counter() - start)
    return min(seconds), model


def speed(_):
    """Four curves and one random intercept, beside lmer with spline columns and bam."""
    sg.fit(FOUR_CURVES, four_curves(2_000, 50)[0])  # loads the kernels
    table, truth = four_curves(100_000, 2_000)
    ours, model = timed(table, 3)

    def row(name, seconds, fitted, truth=truth, levels=2_000):
        error = float(np.sqrt(np.mean((fitted - truth) ** 2)))
        return {"fit": name, "rows": len(truth), "levels": levels, "s": seconds, "rmse": error}

    rows = [row("shapegam", ours, model.fitted)]
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "table.csv"), index=False)
        for peer in ("lmer", "bam"):
            command = [RSCRIPT, HERE / "peers" / "mixed_peer.R", peer, file]
            try:
                run = subprocess.run(command, check=True, capture_output=True, timeout=PEER_SECONDS)
            except subprocess.TimeoutExpired:
                rows.append({"fit": peer, "s": f"over {PEER_SECONDS}"})
                continue
            seconds = float(run.stdout)
            rows.append(row(peer, seconds, np.loadtxt(f"{file}.fit")) | {"times": seconds / ours})
    table, truth = four_curves(300_000, 107_000)
    seconds, model = timed(table, 1)
    print_table([*rows, row("shapegam", seconds, model.fitted, truth, table["g"].nunique())])


DOSE_CURVES = [lambda x: np.tanh(2 * x), lambda x: x, np.exp, lambda x: 2 * np.maximum(x, 0)]


def people(rng, count, visits, family, curve):
    """Unbalanced visits. `age` and `idle` belong to the person, and `dose` to the visit."""
    person = np.repeat(np.arange(count), rng.integers(1, 2 * visits, count))
    age, idle = rng.uniform(-1, 1, (2, count))[:, person]
    dose, own = rng.uniform(-1, 1, len(person)), rng.normal(size=count)
    eta = curve(dose) + np.exp(age) + own[person]
    y = {
        "gaussian": lambda: eta + rng.normal(size=len(eta)),
        "uneven": lambda: eta + np.exp(dose) * rng.normal(size=len(eta)),
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "overdispersed": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    }[family]()
    return pd.DataFrame({"y": y, "person": person, "age": age, "idle": idle, "dose": dose}), own


FAMILIES = {"uneven": "gaussian", "overdispersed": "poisson"}
CASES = [
    ("gaussian", 12, 10),
    ("gaussian", 30, 10),
    ("gaussian", 200, 3),
    ("uneven", 60, 6),
    ("binomial", 100, 8),
    ("poisson", 60, 4),
    ("overdispersed", 60, 6),
]


def selection(runs):
    """How often a useless person-level term is kept, and a real one found."""
    rows = []
    for family, count, visits in CASES:
        found = []
        for seed in range(runs):
            rng, curve = np.random.default_rng(seed), DOSE_CURVES[seed % len(DOSE_CURVES)]
            table = people(rng, count, visits, family, curve)[0]
            formula, fitted = (
                "y ~ auto(dose) + auto(age) + auto(idle)",
                FAMILIES.get(family, family),
            )
            kept = sg.fit(f"{formula} + (1 | person)", table, family=fitted).pattern != "zero"
            naive = sg.fit(formula, table, family=fitted).pattern != "zero"
            found.append([kept["idle"], naive["idle"], kept["age"], kept["dose"]])
        names = "useless kept", "without the effect", "age found", "dose found"
        shares = dict(zip(names, np.mean(found, axis=0).tolist(), strict=True))
        rows.append({"noise": family, "people": count, "visits": visits} | shares)
    print_table(rows, 2)


def _covered(seed, family, count, visits):
    rng, curve = np.random.default_rng(seed), DOSE_CURVES[seed % len(DOSE_CURVES)]
    table, own = people(rng, count, visits, family, curve)
    formula = "y ~ inc(dose) + cvx(age) + idle + (1 | person)"
    model, shares = sg.fit(formula, table, family=FAMILIES.get(family, family)), {}
    for name, truth in ("dose", curve), ("age", np.exp):
        band = model.effect(name, at=np.quantile(table[name], np.linspace(0.05, 0.95, 10)))
        centred = truth(band["x"]) - truth(table[name]).mean()
        shares[f"{name} curve"] = centred.between(band["lower"], band["upper"]).mean()
    line, levels = model.coef_table().loc["idle"], model.random_effects()
    shares["idle line"] = line["lower"] <= 0 <= line["upper"]
    shares["levels"] = np.mean(np.abs(levels["estimate"] - own) <= 1.96 * levels["std_error"])
    new = table.sample(50, replace=True, random_state=0).assign(person=-1)
    eta = curve(new["dose"]) + np.exp(new["age"]) + rng.normal(size=50)
    band, mean = model.predict_interval(new), model.family.mean(eta.to_numpy())
    shares["new person"] = np.mean((band["lower"] <= mean) & (mean <= band["upper"]))
    return shares | {"called robust": "robust" in str(model.summary().sections[0].lines)}


def coverage(runs):
    """The share of 95% intervals that hold the truth."""
    rows = []
    for case in CASES:
        found = pd.DataFrame(_covered(seed, *case) for seed in range(runs))
        named = dict(zip(("noise", "people", "visits"), case, strict=True))
        rows.append(named | found.mean().to_dict())
    print_table(rows)


SMALL = [  # family, groups, rows in each, intercept, sd
    ("binomial", 500, 3, -2, 2),
    ("binomial", 300, 2, -3, 2),
    ("binomial", 30, 5, 0, 1),
    ("poisson", 600, 3, -2, 1),
    ("gamma", 300, 3, 0, 1),
]


def _small_fit(seed, family, count, size, intercept, sd):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    x = rng.normal(size=len(g))
    eta = intercept + x + rng.normal(0, sd, count)[g]
    y = {
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(2, np.exp(eta) / 2),
    }[family]()
    model = sg.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family=family)
    table, truth = model.coef_table(), [intercept, 1]
    covered = (table["lower"] < truth) & (truth < table["upper"])
    return *table["estimate"], model.random_sd.iloc[0], *covered, model.converged


def small(runs):
    """Mean estimates in small groups, where the slope is 1, and the coverage of 95% intervals."""
    names = "family", "groups", "rows", "true intercept", "true sd"
    names += "intercept", "slope", "sd", "intercept covered", "slope covered", "converged"
    rows = []
    for case in SMALL:
        found = np.mean([_small_fit(seed, *case) for seed in range(runs)], axis=0).tolist()
        rows.append(dict(zip(names, (*case, *found), strict=True)))
    print_table(rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, selection, coverage, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sg.errors.ShapeGAMWarning)
    for name in arguments.parts:
        parts[name](arguments.runs)
