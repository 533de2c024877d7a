"""Quantile regression: against qgam on real tables, and against the truth in simulations.

    python benchmarks/quantiles.py [real] [shares] [coverage] [noise] [--tune]

The "tune" problems may guide a change. The "report" problems judge it, and must guide nothing.
"""

import json
import subprocess
import sys
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from harness import HERE, RSCRIPT, print_table
from scipy import stats
from tables import TABLES, folds_of

import shapegam as sg

LEVELS = [0.1, 0.5, 0.9]
MORE_TABLES = {
    "tune": [
        ("MASS mcycle", "gaussian", "accel", "times"),
        ("datasets quakes", "gaussian", "stations", "lat long depth mag"),
        ("AER NMES1988", "gaussian", "visits", "health chronic age school income insurance"),
        ("MASS GAGurine", "gaussian", "GAG", "Age"),
    ],
    "report": [],
}


def located(mean, scale, noise):
    """The quantile function of mean(x, z) + scale(x, z) x noise."""
    return lambda x, z, level: mean(x, z) + scale(x, z) * noise.ppf(level)


# A formula in x, z and g, and the quantile function. x and z are uniform; g adds 0.5 or nothing.
PROBLEMS = {
    "tune": {
        "normal": ("s(x)", located(lambda x, z: np.sin(6 * x), lambda x, z: 0.5, stats.norm)),
        "skewed fan": (
            "inc(x) + z",
            located(lambda x, z: 2 * x**2 + z, lambda x, z: 0.2 + x, stats.expon),
        ),
        "heavy": (
            "ccv(x) + s(z)",
            located(lambda x, z: np.sqrt(x) + np.cos(4 * z), lambda x, z: 0.2 + z / 2, stats.t(2)),
        ),
        "changing skew": ("inc(x)", lambda x, z, level: stats.gamma.ppf(level, 1 + 6 * x)),
        "lines": ("x + z", located(lambda x, z: x - z, lambda x, z: 0.3 + x, stats.gumbel_r)),
    },
    "report": {
        "lognormal fan": (
            "inc_ccv(x)",
            located(lambda x, z: 3 * np.log1p(4 * x), lambda x, z: 0.3 + 2 * x, stats.lognorm(0.7)),
        ),
        "left skew, two curves": (
            "cvx(x) + dec(z)",
            located(
                lambda x, z: 6 * (x - 0.4) ** 2 - np.tanh(6 * z - 3) - 2 * z,
                lambda x, z: 0.9 - 0.7 * z,
                stats.gumbel_l,
            ),
        ),
        "noisy middle": (
            "s(x) + z",
            located(
                lambda x, z: np.cos(7 * x) + z,
                lambda x, z: 0.05 + 0.2 * np.sin(np.pi * x) ** 2,
                stats.chi2(4),
            ),
        ),
        "changing weibull": (
            "s(x)",
            lambda x, z, level: (1 + x) * stats.weibull_min.ppf(level, 1 + 2 * x),
        ),
        "cauchy": (
            "inc(x)",
            located(lambda x, z: np.exp(x), lambda x, z: 0.4 - x / 4, stats.cauchy),
        ),
        "skewed lines": (
            "x + z",
            located(lambda x, z: 2 * x + z, lambda x, z: 1.5 - z, stats.chi2(3)),
        ),
    },
}
NOISES = {"normal": stats.norm, "exponential": stats.expon, "t(2)": stats.t(2)}


def pinball(y, predicted):
    residuals = np.asarray(y)[:, None] - predicted
    return np.mean(residuals * (np.array(LEVELS) - (residuals < 0)), axis=0)


def quantile_fit(formula, table):
    return sg.fit(formula, table, family="quantile", quantiles=LEVELS)


def real(part):
    """Five folds. Both fit free curves at three levels, on one thread."""
    rows = []
    for table in [t for t in TABLES[part] if t[1] == "gaussian"] + MORE_TABLES[part]:
        jobs = [replace(job, family=LEVELS) for job in folds_of(*table)[:5]]
        folders = [job.folder() for job in jobs]
        command = ["env", "OPENBLAS_NUM_THREADS=1", RSCRIPT, HERE / "peers" / "qgam_peer.R"]
        subprocess.run([*command, *folders], check=True, stdout=subprocess.DEVNULL)
        quantile_fit(jobs[0].formula, jobs[0].train)  # loads the compiled kernels
        losses, seconds = np.zeros((2, len(LEVELS))), np.zeros((2, 2))
        for job, folder in zip(jobs, folders, strict=True):
            peer = json.loads((folder / "qgam.json").read_text())
            start = np.array([time.perf_counter(), time.process_time()])
            fit = quantile_fit(job.formula, job.train)
            spent = np.array([time.perf_counter(), time.process_time()]) - start
            seconds += [spent, [peer["seconds"], peer["cpu"]]]
            predictions = fit.predict(job.test).to_numpy(), np.transpose(peer["link"])
            losses += [pinball(job.test["y"], each) for each in predictions]
        row = {"table": table[0], "rows": len(jobs[0].train) + len(jobs[0].test)}
        row |= {f"loss / qgam's at {q}": r for q, r in zip(LEVELS, np.divide(*losses), strict=True)}
        row |= {"at all three": np.divide(*losses.sum(axis=1)), "seconds": seconds[0, 0] / 5}
        faster = seconds[1] / seconds[0]
        rows.append(row | {"times as fast": faster[0], "by CPU time": faster[1]})
    means = stats.gmean(pd.DataFrame(rows).iloc[:, 2:])
    means = dict(zip(list(rows[0])[2:], means, strict=True))
    print_table([*rows, {"table": "geometric mean", **means}])


def sample(quantile, n, rng):
    """A table, and its true quantiles (n, levels)."""
    x, z, chance = rng.random((3, n))
    g = rng.integers(2, size=n)
    table = pd.DataFrame({"x": x, "z": z, "g": g, "y": quantile(x, z, chance) + g / 2})
    return table, np.transpose([quantile(x, z, level) + g / 2 for level in LEVELS])


def shares(part, runs=20):
    """The share of 20,000 new rows under each curve, from 2,000 rows."""
    rows = []
    for seed, (name, (terms, quantile)) in enumerate(PROBLEMS[part].items()):
        rng = np.random.default_rng(seed)
        new, found = sample(quantile, 20_000, rng)[0], []
        for _ in range(runs):
            fit = quantile_fit(f"y ~ {terms} + g", sample(quantile, 2_000, rng)[0])
            found.append(fit.predict(new).gt(new["y"], axis=0).mean().to_numpy())
        row = {f"under {q}": s for q, s in zip(LEVELS, np.mean(found, axis=0), strict=True)}
        off = np.abs(np.array(found) - LEVELS)
        rows.append({"problem": name, **row, "single fits within 0.02": np.mean(off <= 0.02)})
    print_table(rows)


def coverage(part, runs=40, sizes=(300, 2_000)):
    """Of 95% intervals: for the quantile at new rows, and for the coefficient of g."""
    rows = []
    for name, (terms, quantile) in PROBLEMS[part].items():
        for n in sizes:
            rng, curves, coefficients = np.random.default_rng(2), [], []
            for _ in range(runs):
                fit = quantile_fit(f"y ~ {terms} + g", sample(quantile, n, rng)[0])
                new, truth = sample(quantile, 100, rng)
                band = fit.predict_interval(new)
                low, high = (band.xs(end, axis=1, level=1) for end in ("lower", "upper"))
                curves.append(((low <= truth) & (truth <= high)).mean().to_numpy())
                own = fit.coef_table().loc[[f"g[{q}]" for q in LEVELS]]
                coefficients.append((own["lower"] <= 0.5) & (own["upper"] >= 0.5))
            row = {f"band at {q}": s for q, s in zip(LEVELS, np.mean(curves, axis=0), strict=True)}
            rows.append({"problem": name, "rows": n, **row, "coefficient": np.mean(coefficients)})
    print_table([*rows, {"problem": "mean", **pd.DataFrame(rows).iloc[:, 2:].mean()}])


def noise(part, runs=100):
    """The share of runs in which auto() selects none of five idle columns."""
    rows = []
    for name, law in NOISES.items():
        for n in (200, 1_000):
            rng, empty = np.random.default_rng([n, part == "tune"]), []
            for _ in range(runs):
                table = pd.DataFrame(rng.random((n, 5)), columns=list("abcde"))
                fit = quantile_fit("y ~ auto(.)", table.assign(y=law.rvs(n, random_state=rng)))
                empty.append((fit.pattern == "zero").to_numpy().reshape(5, -1).all(axis=0))
            row = {f"at {q}": s for q, s in zip(LEVELS, np.mean(empty, axis=0), strict=True)}
            rows.append({"noise": name, "rows": n, **row, "at all three": np.all(empty, 1).mean()})
    print_table([*rows, {"noise": "mean", **pd.DataFrame(rows).iloc[:, 2:].mean()}])


if __name__ == "__main__":
    warnings.simplefilter("ignore", sg.ShapeGAMWarning)
    parts = {each.__name__: each for each in (real, shares, coverage, noise)}
    for name in [name for name in sys.argv[1:] if name != "--tune"] or parts:
        print(f"## {name}\n\n{parts[name].__doc__}\n")
        parts[name]("tune" if "--tune" in sys.argv else "report")
