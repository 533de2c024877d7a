"""`s(.) + pairs()` beside additive mgcv, LightGBM and EBM on real tables; and its false alarms."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from harness import print_table, run_peer
from real import held_out
from scipy import special
from tables import TABLES, folds_of

import shapegam as sg

warnings.simplefilter("ignore", sg.ShapeGAMWarning)


def fit(job):
    return sg.fit("y ~ s(.) + pairs()", job.train, family=job.family)


def pairable(which):
    """The five first folds of each table that has two numbers to pair."""
    for source, *rest in TABLES[which]:
        jobs = folds_of(source, *rest)[:5]
        if jobs[0].train.select_dtypes("number").shape[1] > 2:
            yield source, jobs


def accuracy(which="report"):
    """Held-out deviance over that of additive mgcv."""
    rows = []
    for source, jobs in pairable(which):
        models = list(map(fit, jobs))
        ours = [model.predict(job.test, "link") for model, job in zip(models, jobs, strict=True)]
        mgcv, trees = (
            held_out(jobs, [each["link"] for each in run_peer(peer, jobs, reuse=True)])
            for peer in ("mgcv", "lightgbm")
        )
        row = {"table": source, "pairs": float(np.mean([len(model.pairs) for model in models]))}
        rows.append(row | {"shapegam": held_out(jobs, ours) / mgcv, "LightGBM": trees / mgcv})
    ratios = pd.DataFrame(rows)[["shapegam", "LightGBM"]]
    totals = {"geometric mean": np.exp(np.log(ratios).mean()), "median": ratios.median()}
    totals["worst"] = ratios.max()
    print_table([*rows, *({"table": name} | row.to_dict() for name, row in totals.items())])


def speed(step="5"):
    """One fold of every few tables."""
    rows = []
    for source, (job, *_) in list(pairable("report"))[:: int(step)]:
        fit(job)
        start = time.perf_counter()
        fit(job)
        ours, theirs = time.perf_counter() - start, run_peer("ebm", [job])[0]["seconds"]
        row = {"table": source, "rows": len(job.train), "shapegam": ours, "EBM": theirs}
        rows.append(row | {"ratio": theirs / ours})
    print_table(rows, 2)


NOISES = {
    "gaussian": ("gaussian", lambda rng, eta, x: rng.normal(eta, 0.5)),
    "uneven": ("gaussian", lambda rng, eta, x: rng.normal(eta, 0.1 + x[0] * x[1] * 1.5)),
    "t, 3 df": ("gaussian", lambda rng, eta, x: eta + 0.4 * rng.standard_t(3, len(eta))),
    "binomial": ("binomial", lambda rng, eta, x: rng.binomial(1, special.expit(eta))),
    "overdispersed": (
        "poisson",
        lambda rng, eta, x: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
    ),
}


def alarms(runs="100"):
    """The share of runs in which an additive truth, in correlated columns, gets no pair."""
    rows = []
    for name, (family, sample) in NOISES.items():
        rows.append(row := {"noise": name})
        for right, n in (("s(.)", 150), ("s(.)", 1500), ("auto(.)", 400)):
            quiet = 0
            for run in range(int(runs)):
                rng = np.random.default_rng([15, n, run])
                x = special.ndtr(0.5**0.5 * (rng.standard_normal((5, n)) + rng.standard_normal(n)))
                eta = 3 * np.abs(x[0] - 0.4) + np.sin(4 * x[1]) + x[2] - 1.5 * x[3] ** 2 - 0.5
                table = pd.DataFrame(x.T, columns=list("abcde")).assign(y=sample(rng, eta, x))
                quiet += sg.fit(f"y ~ {right} + pairs()", table, family=family).pairs.empty
            row[f"`{right}`, n={n:,}"] = quiet / int(runs)
    print_table(rows)


if __name__ == "__main__":
    for part in sys.argv[1:2] or ("accuracy", "alarms", "speed"):
        globals()[part](*sys.argv[2:])
