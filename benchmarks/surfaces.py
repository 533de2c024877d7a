"""`inc(x, z)` beside mgcv's `te` and scam's `tedmi`: error, speed, and the coverage of bands.

The prior was designed on the "tune" truths. The "check" ones guided nothing.
"""

import sys
import timeit
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import Job, print_table, run_peer
from scipy import special

import shapegam as sg

warnings.simplefilter("ignore", sg.ShapeGAMWarning)

TRUTHS = {
    "tune": {
        "smooth": [
            lambda x, z: 2 * x * z + x,
            lambda x, z: 2.5 * x**0.5 * (z + 0.1) ** 0.4,
            lambda x, z: np.exp(1.5 * x) / 2 + 1.5 * special.expit(6 * z - 3) * (1 + x) / 2,
            lambda x, z: 3 * special.expit(3 * x + 4 * z - 4),
        ],
        "kinked": [
            lambda x, z: 3 * np.minimum(x, z),
            lambda x, z: 8 * np.maximum(x - 0.4, 0) * np.maximum(z - 0.3, 0),
        ],
        "cliff": [
            lambda x, z: 2.0 * (x + 1.4 * z > 1.2),
            lambda x, z: 2 * special.expit(40 * (x - 0.45)) * special.expit(40 * (z - 0.35)),
        ],
    },
    "check": {
        "smooth": [
            lambda x, z: 1.5 * np.log(0.3 + x + 2 * z**2),
            lambda x, z: 3 * (x + 0.1) / (x + 0.5) * (0.3 + z**2),
            lambda x, z: 1.2 * x**3 + 1.5 * np.sin(1.5 * z),
        ],
        "kinked": [
            lambda x, z: np.maximum(3 * x, 1 + 1.5 * z),
            lambda x, z: 3 * np.minimum(x + 0.6 * z, 0.8),
            lambda x, z: 4 * np.maximum(x - 0.55, 0) + 3 * np.minimum(z, 0.35) * (1 + x),
        ],
        "cliff": [
            lambda x, z: 1.8 * (x**2 + z**2 > 0.6),
            lambda x, z: 1.5 * ((x > 0.7) | (z > 0.6)) + 0.5 * x,
            lambda x, z: 2 * special.expit(30 * (x * z - 0.2)),
        ],
    },
}
SETTINGS = [("gaussian", 200), ("gaussian", 2000), ("binomial", 1500)]
RUNS = 4


def problem(which, kind, k, family, n, run):
    """A job and the true link in its test rows. In odd runs x and z are correlated."""
    rng = np.random.default_rng([len(which), len(kind), k, n, run])
    first, second = rng.standard_normal((2, n + 1000))
    tie = 0.5 * (run % 2)
    x, z = special.ndtr([first, tie * first + np.sqrt(1 - tie**2) * second])
    truth = TRUTHS[which][kind][k](x, z)
    truth -= truth.mean()
    y = rng.normal(truth, 0.5) if family == "gaussian" else rng.binomial(1, special.expit(truth))
    table = pd.DataFrame({"x": x, "z": z, "y": y})
    return Job({"x": "inc", "z": "inc"}, family, table[:n], table[n:]), truth[n:]


def cases(which, kind, family, n, runs=RUNS):
    truths = range(len(TRUTHS[which][kind]))
    return [problem(which, kind, k, family, n, run) for k in truths for run in range(runs)]


def fit(job, term="inc(x, z)"):
    return sg.fit(f"y ~ {term}", job.train, family=job.family)


def accuracy(which="check"):
    """Root mean square error over the better peer's, as a geometric mean over the truths."""
    rows = []
    for kind in TRUTHS[which]:
        rows.append(row := {"truth": kind})
        for family, n in SETTINGS:
            jobs, truths = zip(*cases(which, kind, family, n), strict=True)
            links = [[fit(job).predict(job.test, "link") for job in jobs]]
            for peer in ("mgcv_te", "scam_te"):
                found = run_peer(peer, jobs, reuse=True)
                links.append([each.get("link", np.full(1000, np.nan)) for each in found])
            squares = np.mean((np.array(links) - truths) ** 2, axis=2).reshape(3, -1, RUNS)
            ours, *theirs = np.sqrt(np.nanmean(squares, axis=2))
            row[f"{family} {n:,}"] = float(np.exp(np.log(ours / np.min(theirs, axis=0)).mean()))
    print_table(rows, 2)


def coverage(which="check"):
    """The share of new rows whose 95% band holds the truth."""
    rows = []
    for term in ("te(x, z)", "inc(x, z)"):
        for kind in TRUTHS[which]:
            rows.append(row := {"term": f"`{term}`", "truth": kind})
            for family, n in SETTINGS:
                held = []
                for job, truth in cases(which, kind, family, n):
                    ends = fit(job, term).predict_interval(job.test[:300])
                    mean = truth[:300] if family == "gaussian" else special.expit(truth[:300])
                    held.append(np.mean((ends["lower"] <= mean) & (mean <= ends["upper"])))
                row[f"{family} {n:,}"] = f"{np.mean(held):.1%}"
    print_table(rows)


def speed():
    """The median seconds over the three kinds of truth."""
    rows = []
    for family, n in [*SETTINGS, ("gaussian", 20_000)]:
        jobs = [problem("check", kind, 0, family, n, 0)[0] for kind in TRUTHS["check"]]
        ours = np.median(
            [min(timeit.repeat(partial(fit, job), number=1, repeat=3)) for job in jobs]
        )
        te, scam = (
            np.median([each["seconds"] for each in run_peer(peer, jobs)])
            for peer in ("mgcv_te", "scam_te")
        )
        times = {"shapegam": ours, "mgcv": te, "scam": scam, "times scam": scam / ours}
        rows.append({"family": family, "n": f"{n:,}"} | {k: float(v) for k, v in times.items()})
    print_table(rows, 2)


if __name__ == "__main__":
    for part in sys.argv[1:2] or ("accuracy", "coverage", "speed"):
        globals()[part](*sys.argv[2:])
