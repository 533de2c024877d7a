"""Coverage and width of a joint term's 95% bands, beside those of mgcv's te.

    python benchmarks/joint.py [check|tune] [runs]

The posterior was designed on the "tune" problems. The "check" ones, the default, guided nothing.
Each run has fresh rows and fresh parameters, and is judged on the link scale at new points from
the rows' own distribution. Widths and errors are over te's, in the geometric mean.
"""

import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, RSCRIPT, print_table
from scipy import special

import shapegam as sg

POINTS = 200


def uniform(rng, n, d):
    return rng.uniform(0.2, 2, (n, d))


def normal(rng, n, d, correlation=0.4):
    own, common = rng.normal(size=(n, d)), rng.normal(size=(n, 1))
    return own * np.sqrt(1 - correlation) + common * np.sqrt(correlation)


def firms(rng, n, d):
    """Skewed inputs that grow together."""
    return np.exp(0.6 * normal(rng, n, d, 0.7))


# Each truth takes the points, shares w that add up to one, and a number t from 0 to 1.
def cobb_douglas(x, w, t):
    return np.prod(x ** (w * (0.6 + 0.4 * t)), axis=1)


def ces(x, w, t):
    return (x ** -(0.5 + 2 * t) @ w) ** (-0.9 / (0.5 + 2 * t))


def plane(x, w, t):
    return x @ w


def leontief(x, w, t):
    return np.min(x * (0.5 + w), axis=1)


def bowl(x, w, t):
    return (x - t) ** 2 @ w + (x @ w) ** 2


def crease(x, w, t):
    return np.abs(x[:, 0] - x[:, 1:] @ w[1:] - t / 2)


def capped(x, w, t):
    return np.minimum(x @ w, 0.9 + 0.4 * t)


def soft_maximum(x, w, t):
    return special.logsumexp(x * (1 + 2 * w), axis=1)


def cone(x, w, t):
    return np.sqrt((x - t) ** 2 @ w)


def decay(x, w, t):
    return np.exp(-(1 + t) * x @ w)


def facets(x, w, t):
    return np.max([x @ w, 1.6 * x[:, 0] - t, 2 * x[:, -1] - 1.5], axis=0)


# shape, truth, rows' distribution, arguments, rows, family, and the sd of the truth's link.
# Gaussian noise has sd 1.
PROBLEMS = {
    "tune": [
        ("inc_ccv", cobb_douglas, uniform, 2, 60, "gaussian", 3),
        ("inc_ccv", cobb_douglas, firms, 2, 300, "gaussian", 5),
        ("inc_ccv", cobb_douglas, uniform, 3, 200, "gaussian", 3),
        ("inc_ccv", plane, uniform, 2, 100, "gaussian", 2),
        ("cvx", plane, normal, 3, 200, "gaussian", 1),
        ("inc_ccv", leontief, uniform, 2, 200, "gaussian", 3),
        ("inc_ccv", leontief, uniform, 3, 300, "gaussian", 3),
        ("cvx", bowl, normal, 2, 100, "gaussian", 2),
        ("cvx", crease, normal, 2, 800, "gaussian", 2),
        ("inc_ccv", cobb_douglas, uniform, 2, 200, "poisson", 0.5),
    ],
    "check": [
        ("inc_ccv", ces, firms, 2, 60, "gaussian", 3),
        ("inc_ccv", ces, uniform, 2, 1000, "gaussian", 3),
        ("inc_ccv", ces, firms, 3, 250, "gaussian", 4),
        ("cvx", soft_maximum, normal, 3, 100, "gaussian", 3),
        ("dec_cvx", decay, uniform, 2, 150, "gaussian", 1.5),
        ("inc_cvx", plane, firms, 2, 250, "gaussian", 2),
        ("ccv", plane, uniform, 3, 60, "gaussian", 2),
        ("inc_ccv", capped, uniform, 2, 150, "gaussian", 3),
        ("cvx", cone, normal, 2, 400, "gaussian", 2),
        ("inc_cvx", facets, uniform, 3, 400, "gaussian", 3),
        ("inc_ccv", ces, uniform, 2, 150, "poisson", 0.6),
        ("cvx", cone, normal, 2, 300, "binomial", 1),
    ],
}


def simulate(problem, run):
    """The rows, new points, and the truth there."""
    _, truth, spread, d, n, family, size = problem
    rng = np.random.default_rng([run, zlib.crc32(label(problem).encode())])
    x = spread(rng, n + POINTS, d)
    link = truth(x, rng.dirichlet(np.full(d, 5.0)), rng.random())
    link = size * (link - link.mean()) / link.std() + (family == "poisson")
    if family == "gaussian":
        y = link + rng.normal(size=len(x))
    else:
        y = (
            rng.poisson(np.exp(link))
            if family == "poisson"
            else rng.binomial(1, special.expit(link))
        )
    table = pd.DataFrame(x, columns=list("abc"[:d]))
    return table[:n].assign(y=y[:n]), table[n:], link[n:]


def label(problem):
    shape, truth, spread, d, n, family, _ = problem
    return f"{shape}, {truth.__name__}, {d} {spread.__name__}, n={n}, {family}"


def ours(problem, rows, new):
    """The fit and the band's ends, (3, points)."""
    model = sg.fit(f"y ~ {problem[0]}({', '.join(new)})", rows, family=problem[5])
    link = {"gaussian": np.asarray, "poisson": np.log, "binomial": special.logit}[problem[5]]
    return link(model.predict_interval(new).to_numpy().T)


def theirs(problem, runs):
    """The same from mgcv, for each run."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{problem[5]}_{run}.csv") for run in range(len(runs))]
        for file, (rows, new, _) in zip(files, runs, strict=True):
            pd.concat([rows, new]).to_csv(file, index=False)
        subprocess.run([RSCRIPT, HERE / "peers" / "joint_te.R", folder], check=True)
        bands = [pd.read_csv(f"{file}.out").to_numpy().T for file in files]
    return [fit + np.outer([0, -1.96, 1.96], error) for fit, error in bands]


def measure(bands, runs):
    """Mean coverage, and the geometric means of the width and of the fit's error."""
    bands, truth = np.array(bands), np.array([run[2] for run in runs])
    fit, low, high = bands.swapaxes(0, 1)
    sizes = np.mean(high - low, axis=1), np.sqrt(np.mean((fit - truth) ** 2, axis=1))
    return np.mean((low <= truth) & (truth <= high)), *np.exp(np.log(sizes).mean(axis=1))


def main(which="check", count=2):
    table = []
    for problem in PROBLEMS[which]:
        runs = [simulate(problem, run) for run in range(int(count))]
        own = measure([ours(problem, *run[:2]) for run in runs], runs)
        peer = measure(theirs(problem, runs), runs)
        row = {"problem": label(problem), "coverage": own[0], "te's coverage": peer[0]}
        table.append(row | {"width": own[1] / peer[1], "error": own[2] / peer[2]})
    frame = pd.DataFrame(table).set_index("problem")
    means = frame.mean().to_dict() | np.exp(np.log(frame[["width", "error"]]).mean()).to_dict()
    print_table([*table, {"problem": "all"} | means])


if __name__ == "__main__":
    warnings.simplefilter("ignore", sg.ShapeGAMWarning)
    main(*sys.argv[1:])
