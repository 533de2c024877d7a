"""Coverage of 95% bands at each x, and their width beside mgcv's unconstrained ones.

The posterior was designed on the "tune" problems. The "check" ones, the default, guided nothing.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from harness import Job, print_table, run_peer
from joblib import Parallel, delayed
from scipy import special

import shapegam as sg

# Each has its shape, its curve on [0, 1], and any places to look at besides an even grid.
CURVES = {
    "tune": {
        "parabola": ("cvx", lambda x: 6 * (x - 0.4) ** 2, []),
        "kink": ("cvx", lambda x: 4 * np.abs(x - 0.37), [0.37]),
        "line as cvx": ("cvx", lambda x: 2 * x, []),
        "line as inc": ("inc", lambda x: 2 * x, []),
        "flat as inc": ("inc", lambda x: 0 * x, []),
        "flat as cvx": ("cvx", lambda x: 0 * x, []),
        "sigmoid": ("inc", lambda x: 2 * special.expit(12 * (x - 0.5)), []),
        "root": ("inc", lambda x: 2 * np.sqrt(x), []),
        "hinge": ("inc", lambda x: 4 * np.maximum(x - 0.52, 0), [0.52]),
        "saturation": ("inc_ccv", lambda x: 2.4 * x / (0.2 + x), []),
        "wave": ("s", lambda x: np.sin(2 * np.pi * x), []),
    },
    "check": {
        "cosh": ("ccv", lambda x: -np.cosh(3.2 * (x - 0.55)), []),
        "tent": ("ccv", lambda x: np.minimum(7 * x, 2.9 - 3 * x), [0.29]),
        "decay": ("dec_cvx", lambda x: 2.2 * np.exp(-4 * x), []),
        "line as dec_ccv": ("dec_ccv", lambda x: -1.5 * x, []),
        "flat as dec": ("dec", lambda x: 0 * x, []),
        "ramp": ("dec", lambda x: -4.5 * np.clip(x, 0.23, 0.68), [0.23, 0.68]),
        "arctan": ("inc", lambda x: 0.8 * np.arctan(9 * (x - 0.35)), []),
        "cube": ("inc_cvx", lambda x: 2 * x**3, []),
        "log": ("inc", lambda x: 0.7 * np.log(x + 0.05), []),
        "bump": ("s", lambda x: 1.8 * np.exp(-(((x - 0.6) / 0.2) ** 2)), []),
    },
}
FAMILIES = {
    "gaussian": (lambda eta: eta, lambda rng, mean: rng.normal(mean, 0.5)),
    "binomial": (lambda eta: special.expit(1.5 * eta), lambda rng, mean: rng.binomial(1, mean)),
    "poisson": (lambda eta: np.exp(1.2 + eta / 2), lambda rng, mean: rng.poisson(mean)),
}
INVERSE_LINKS = {"gaussian": np.asarray, "binomial": special.expit, "poisson": np.exp}
SETTINGS = [("gaussian", n) for n in (18, 100, 1000, 50_000)] + [
    ("binomial", 400),
    ("poisson", 150),
]
PEER_RUNS = 10


def problem(which, name, family, n, run):
    """A job and the true means on its grid. From 100 rows, a second, correlated curve joins in."""
    shape, curve, places = CURVES[which][name]
    rng = np.random.default_rng([len(which), list(CURVES[which]).index(name), n, run])
    x, grid = rng.random(n), np.union1d(np.linspace(0, 1, 21), places)
    train = pd.DataFrame({"x": x, "z": 0.3 * x + 0.7 * rng.random(n)})
    test, second = pd.DataFrame({"x": grid, "z": 0.3 * grid + 0.35}), n >= 100
    inverse_link, sample = FAMILIES[family]

    def mean(rows):
        return inverse_link(curve(rows.x) - curve(grid).mean() + second * (rows.z**2 - 0.3))

    shapes = {"x": shape} | ({"z": "inc"} if second else {})
    return Job(shapes, family, train.assign(y=sample(rng, mean(train))), test), mean(test)


def band(*case):
    warnings.simplefilter("ignore", sg.ShapeGAMWarning)
    job, truth = problem(*case)
    ends = sg.fit(job.formula, job.train, family=job.family).predict_interval(job.test)
    return truth.between(ends["lower"], ends["upper"]), (ends["upper"] - ends["lower"]).mean()


def mgcv_width(*case):
    jobs = [problem(*case, run)[0] for run in range(PEER_RUNS)]
    found, mean = run_peer("mgcv", jobs, reuse=True), INVERSE_LINKS[jobs[0].family]
    links, errors = (np.array([each[key] for each in found]) for key in ("link", "error_of_link"))
    return np.mean(mean(links + 1.96 * errors) - mean(links - 1.96 * errors))


def cell(which, name, family, n, runs):
    """Coverage at each x, and the mean width over mgcv's on the runs that both fit."""
    covered, widths = zip(*(band(which, name, family, n, run) for run in range(runs)), strict=True)
    return np.mean(covered, axis=0), np.mean(widths[:PEER_RUNS]) / mgcv_width(
        which, name, family, n
    )


def main(which="check", runs="200"):
    rows = {name: {"truth": name} for name in [*CURVES[which], "all"]}
    for family, n in SETTINGS:
        count = int(runs) // (2 if n > 10_000 else 1)
        jobs = (delayed(cell)(which, name, family, n, count) for name in CURVES[which])
        found = [(each.mean(), each.min(), width) for each, width in Parallel(n_jobs=-1)(jobs)]
        means, worst, widths = np.transpose(found)
        found.append((means.mean(), worst.min(), np.exp(np.log(widths).mean())))
        for row, (mean, least, width) in zip(rows.values(), found, strict=True):
            row[f"{family} {n:,}"] = f"{mean:.0%}, {least:.0%}, {width:.2f}"
    print_table(list(rows.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
