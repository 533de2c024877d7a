"""Times every feature through the public interface, beside its peers, in one run.

Each time is the best of a few repeats with kernels already compiled; `startup` times compiling
apart. Memory is the peak of NumPy's allocations during one call, on top of the table.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import patsy
from harness import HERE, Job, print_table, run_peer
from scipy.special import expit
from sortedl1 import Slope

import shapegam as sg

sys.path.append(str(HERE.parent / "tests"))
import cvxpy as cp
import oracles

matplotlib.use("agg")
warnings.simplefilter("ignore")
TRUTHS = [
    ("cvx", lambda x: np.cosh(2 * x) / 3),
    ("inc", lambda x: np.arctan(3 * x) / 2),
    ("ccv", lambda x: -np.abs(x - 0.2)),
    ("dec", lambda x: -np.exp(x) / 2),
]


def seconds(call, budget=1.0):
    """The best of as many calls as fit in the budget."""
    times = []
    while sum(times) < budget and len(times) < 30:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def job(n, p, family="gaussian"):
    rng = np.random.default_rng([n, p])
    data = pd.DataFrame(rng.uniform(-1, 1, (p, n)).T).add_prefix("x")
    eta = sum(TRUTHS[j % 4][1](data[name]) for j, name in enumerate(data))
    shapes = {name: TRUTHS[j % 4][0] for j, name in enumerate(data)}
    data["y"] = (
        rng.normal(eta, 0.5) if family == "gaussian" else rng.binomial(1, expit(eta - eta.mean()))
    )
    return Job(shapes, family, data, data[:10], repeats=3 if n * p <= 20_000 else 1)


def fitting(task, **options):
    return partial(sg.fit, task.formula, task.train, family=task.family, **options)


def default():
    rows = []
    for family in ("gaussian", "binomial"):
        for p in (4, 16):
            for n in (500, 5_000, 50_000):
                task, peers = job(n, p, family), {}
                for peer in ("gam", "scasm", "pygam", "scam"):
                    try:  # a peer that is far behind the fastest is cut off
                        limit = 4 + 4 * min(peers.values(), default=30)
                        peers[peer] = run_peer(peer, [task], timeout=limit)[0].get(
                            "seconds", np.inf
                        )
                    except subprocess.TimeoutExpired:
                        peers[peer] = np.inf
                ours = seconds(fitting(task))
                row = {"family": family, "p": p, "n": n, "shapegam": ours} | {
                    k: v if v < np.inf else "-" for k, v in peers.items()
                }
                rows.append(
                    row
                    | {
                        "times the fastest": min(peers.values()) / ours,
                        "MB": megabytes(fitting(task)),
                    }
                )
    print_table(rows, 2)


def compare(rows, case, ours, peer, theirs):
    ours()
    mine, other = seconds(ours), seconds(theirs)
    rows.append(
        {
            "case": case,
            "shapegam": mine,
            "MB": megabytes(ours),
            "against": peer,
            "theirs": other,
            "ratio": other / mine,
        }
    )


def exact():
    rows = []
    for n in (1_000, 2_000):
        task = job(n, 4)
        compare(
            rows,
            f"exact fit, n={n:,}, p=4",
            fitting(task, smooth=False),
            "QP on Clarabel",
            partial(oracles.additive_deviance, task.train, task.shapes),
        )
    task = job(1_000_000, 4)
    columns = [task.train[name].to_numpy().copy() for name in task.shapes]
    compare(
        rows,
        "exact fit, n=1,000,000, p=4",
        fitting(task, smooth=False),
        "20 argsort passes",
        lambda: [np.argsort(x) for x in columns * 20],
    )
    data = sg.simulate.quadratic_problem(500, 32, seed=1).data
    screen = partial(sg.acdc, "y ~ .", data, alpha=0.22)
    compare(rows, "AC/DC, n=500, p=32", screen, "Clarabel", partial(screen, solver="clarabel"))
    data = sg.simulate.quadratic_problem(400, 3, 3).data
    values, constraints = oracles.joint_function(data.to_numpy()[:, :3])
    all_pairs = partial(oracles.minimum, cp.sum_squares(data["y"].to_numpy() - values), constraints)
    compare(
        rows,
        "joint, n=400, 3 variables",
        partial(sg.fit, "y ~ cvx(x1, x2, x3)", data, smooth=False),
        "all pairs on Clarabel",
        all_pairs,
    )
    print_table(rows, 2)


def proof():
    rows = []
    data = sg.simulate.standard_problem(120, 6, 3, seed=1).data
    misocp = partial(
        sg.fit, "y ~ auto(.)", data, method="misocp", smooth=False, alpha=0.02, time_limit=600
    )
    compare(rows, "misocp, exact, n=120, p=6", misocp, "SCIP", partial(misocp, solver="scip"))
    print_table(rows, 2)


def slope():
    rng, cases = np.random.default_rng(1), []
    for name, family in (
        ("bodyfat", "gaussian"),
        ("heart", "binomial"),
        ("abalone", "poisson"),
        ("wine", "multinomial"),
    ):
        cases.append((name, sg.datasets.load(name), family))
    for n, p in ((200, 10_000), (50_000, 200)):
        data = pd.DataFrame(rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) / 2).add_prefix("x")
        cases.append(
            (
                f"n={n:,}, p={p:,}",
                data.assign(y=data.iloc[:, :20] @ rng.normal(size=20) + rng.normal(size=n)),
                "gaussian",
            )
        )
    rows = []
    for name, data, family in cases:
        response, predictors = data.columns[-1], data.iloc[:, :-1]
        x = (
            predictors.to_numpy()
            if len(data.columns) > 20
            else np.asarray(patsy.dmatrix(" + ".join(predictors), data))[:, 1:]
        )
        y = (
            data[response].cat.codes if family in ("binomial", "multinomial") else data[response]
        ).to_numpy(float)
        ours = partial(sg.path, f"{response} ~ .", data, family=family)
        alphas = ours().alphas
        if family == "multinomial":  # sortedl1 fails further down this path
            alphas = alphas[:60]
            ours = partial(ours, alphas=alphas)
        loss = {"gaussian": "quadratic", "binomial": "logistic"}.get(family, family)
        # At its gap of 1e-6 the peer is less accurate than we are, so this favours it.
        peer = Slope(loss=loss, centering="mean", scaling="sd", tol=1e-6, max_iter=1_000)
        compare(
            rows,
            f"SLOPE path, {name}",
            ours,
            "sortedl1",
            partial(peer.path, np.asfortranarray(x), y, alphas=alphas),
        )
    print_table(rows, 2)


def alone():
    def standard(n, p, active, **options):
        return partial(
            sg.fit, "y ~ auto(.)", sg.simulate.standard_problem(n, p, active).data, **options
        )

    eight, bowl = (
        sg.simulate.standard_problem().data,
        sg.simulate.quadratic_problem(3000, 3, 3).data,
    )
    cases = {
        "search, n=500, p=8": standard(500, 8, 5),
        "search, n=1,000, p=1,000": standard(1000, 1000, 10),
        "misocp, exact, n=500, p=8": standard(500, 8, 5, method="misocp", smooth=False),
        **{
            f"misocp, n=1,000, p={p}": standard(1000, p, p // 2, method="misocp")
            for p in (20, 30, 40)
        },
        "backfit, n=1,000, p=100": standard(1000, 100, 10, method="backfit"),
        "lasso, n=500, p=8": standard(500, 8, 5, method="lasso"),
        **{
            f"{name} path, 8 curves, n=500": partial(sg.path, "y ~ auto(.)", eight, penalty=name)
            for name in ("lasso", "sup", "spam")
        },
        "cross_validate, bodyfat": partial(
            sg.cross_validate, "bodyfat ~ .", sg.datasets.load("bodyfat")
        ),
        "AC/DC, n=1,000, p=512": partial(
            sg.acdc, "y ~ .", sg.simulate.quadratic_problem(1000, 512).data
        ),
        "joint, n=3,000, 3 variables": partial(sg.fit, "y ~ cvx(x1, x2, x3)", bowl, smooth=False),
    }
    rows = []
    for case, call in cases.items():
        results = []
        rows.append({"case": case, "seconds": seconds(lambda c=call, r=results: r.append(c()))})
        if "misocp" in case:
            found = results[0].selection
            rows[-1]["proof"] = (
                f"{'proven' if found.optimal else f'gap {found.gap:.1%}'}, {found.nodes:,} nodes"
            )
    print_table(rows, 2)


def growth():
    rows = {}
    for n in (100_000, 1_000_000):
        task = job(n, 4)
        model, data = fitting(task)(), task.train
        calls = {
            "default fit": fitting(task),
            "exact fit": fitting(task, smooth=False),
            "auto": partial(sg.fit, "y ~ auto(.)", data),
            "predict": partial(model.predict, data),
            "numpy.interp on each term": lambda m=model, d=data: [
                np.interp(d[c], k.knots, k.values)
                for c, k in zip(d, m._model.effects, strict=False)
            ],
            "predict, one row": partial(model.predict, data[:1]),
            "default fit and summary": lambda t=task: str(fitting(t)()),
            "plot": lambda m=model: m.plot().canvas.draw(),
        }
        for case, call in calls.items():
            rows.setdefault(case, {"case": case}).update(
                {f"seconds, n={n:,}": seconds(call), f"MB, n={n:,}": megabytes(call)}
            )
    print_table(list(rows.values()), 2)
    task = job(10_000_000, 10)
    start, peak = time.perf_counter(), megabytes(fitting(task))
    table = task.train.memory_usage().sum() / 1e6
    print(
        f"n=10,000,000, p=10: {time.perf_counter() - start:.1f} s, "
        f"{peak:,.0f} MB on top of a table of {table:,.0f} MB\n"
    )


def long_factors():
    rows = []
    for family, n, levels in (
        ("gaussian", 50_000, 1_000),
        ("binomial", 50_000, 1_000),
        ("gaussian", 200_000, 1_000),
        ("gaussian", 250_000, 5_000),
        ("gaussian", 1_000_000, 1_250),
        ("gaussian", 1_000_000, 5_000),
        ("binomial", 1_000_000, 5_000),
    ):
        task, rng = job(n, 4, family), np.random.default_rng(levels)
        codes = rng.integers(levels, size=n)
        data = task.train.assign(g=np.array([f"g{k}" for k in range(levels)])[codes])
        if family == "gaussian":
            data["y"] += rng.normal(0, 0.5, levels)[codes]
        task = Job(task.shapes | {"g": "lin"}, family, data, data[:10])

        def summarised(task=task):
            return str(fitting(task)())

        row = {"family": family, "n": f"{n:,}", "levels": f"{levels:,}"}
        row |= {"fit": seconds(fitting(task), 4), "with summary": seconds(summarised, 4)}
        peer = run_peer("bam", [task])[0]["seconds"] if levels <= 1_000 else "-"
        rows.append(row | {"MB": megabytes(summarised), "bam's fit": peer})
    print_table(rows, 2)


def cores():
    code = "import speed; print(speed.seconds(speed.fitting(speed.job(2_000_000, 8)), 5))"
    row = {}
    for threads in ("1", "2"):
        environment = os.environ | {"NUMBA_NUM_THREADS": threads}
        output = subprocess.check_output([sys.executable, "-c", code], cwd=HERE, env=environment)
        row[f"n=2,000,000, p=8, {threads} threads"] = float(output)
    print_table([row], 2)


def startup():
    def run(code, **environment):
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | environment,
            check=True,
            stderr=subprocess.DEVNULL,
        )

    first = (
        "import shapegam as sg; sg.fit('rings ~ inc(length) + auto(height)', "
        "sg.datasets.load('abalone'))"
    )
    with tempfile.TemporaryDirectory() as empty:
        cold = seconds(partial(run, first, NUMBA_CACHE_DIR=empty))
    warm, peer = seconds(partial(run, first), 3), seconds(partial(run, "import statsmodels.api"), 3)
    print_table(
        [
            {
                "import and first fit": warm,
                "import statsmodels.api": peer,
                "the very first time": cold,
            }
        ],
        2,
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or [
        "default",
        "exact",
        "slope",
        "alone",
        "growth",
        "long_factors",
        "cores",
        "startup",
    ]:
        globals()[part]()
