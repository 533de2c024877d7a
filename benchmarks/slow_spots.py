"""Jobs that are easily slow, each beside its peer or yardstick. Name parts to run only those."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import print_table, run_peer
from sortedl1 import Slope
from speed import TRUTHS, compare, fitting, job, seconds

import shapegam as sg

FORMULA = "y ~ " + " + ".join(f"{shape}(x{j})" for j, (shape, _) in enumerate(TRUTHS))


def table(n, family, seed=0, dispersion=1.0):
    """Four curves, and a response of the family. A tweedie has power 1.5, and classes are ten."""
    rng = np.random.default_rng([n, seed])
    data = pd.DataFrame(rng.uniform(-1, 1, (n, len(TRUTHS)))).add_prefix("x")
    eta = 0.7 + sum(truth(data[f"x{j}"].to_numpy()) for j, (_, truth) in enumerate(TRUTHS))
    mean = np.exp(eta)
    if family == "multinomial":
        utility = np.outer(eta, np.linspace(-1, 1, 10)) + rng.gumbel(size=(n, 10))
        return data.assign(y=pd.Categorical(utility.argmax(axis=1)))
    if family == "tweedie":
        claims = rng.poisson(2 * np.sqrt(mean) / dispersion)
        return data.assign(y=rng.gamma(claims, dispersion * np.sqrt(mean) / 2))
    return data.assign(y=rng.gamma(3, mean / 3) if family == "gamma" else rng.poisson(mean))


def beside(case, ours, yardstick, theirs):
    """A row that says how many times the yardstick's time a job takes."""
    ours(), theirs()
    mine, other = seconds(ours), seconds(theirs)
    row = {"case": case, "seconds": mine, "yardstick": yardstick, "its seconds": other}
    return row | {"times as long": mine / other}


def million():
    """bam's and superglm's smooths have no shapes, which would slow them."""
    rows = []
    for family in "gaussian", "binomial":
        task = job(1_000_000, 4, family)
        task.repeats, fit = 2, fitting(task)
        row = {"family": family, "fit and summary": seconds(lambda fit=fit: fit().summary(), 5)}
        for peer in "bam_summary", "superglm":
            row[peer] = run_peer(peer, [task])[0]["seconds"]
            row[f"times {peer}"] = row[peer] / row["fit and summary"]
        rows.append(row)
    print_table(rows, 2)


def levels():
    """A curve for each level, of 100 rows, with the summary."""
    rows, rng = [], np.random.default_rng(4)
    for function, counts in ("inc", (50, 100, 200, 400)), ("auto", (25, 50, 100, 200)):
        for count in counts:
            x, g = rng.uniform(-1, 1, 100 * count), rng.permutation(100 * count) % count
            y = np.exp(x) * rng.uniform(0.5, 2, count)[g] + rng.normal(0, 0.5, len(x))
            fit = partial(sg.fit, f"y ~ {function}(x, by=C(g))", {"x": x, "g": g, "y": y})
            taken = seconds(lambda fit=fit: fit().summary(), 2)
            rows.append(
                {
                    "term": function,
                    "levels": count,
                    "seconds": taken,
                    "ms a level": 1e3 * taken / count,
                }
            )
    print_table(rows, 2)


def paths():
    rows = []
    for n in (500, 5_000):
        path = partial(sg.path, "y ~ auto(.)", sg.simulate.standard_problem(n).data)
        lasso = partial(path, penalty="lasso")
        rows.append(beside(f"default path, 8 curves, n={n:,}", path, "lasso path", lasso))
    given = "y ~ auto(.)", sg.simulate.standard_problem(500).data
    folds, path = partial(sg.cross_validate, *given), partial(sg.path, *given)
    print_table([*rows, beside("cross_validate, n=500", folds, "default path", path)], 2)


def backfit():
    rows, rng = [], np.random.default_rng(1)
    for n in (300, 3_000):
        x = rng.uniform(-1, 1, n)
        for shape, eta in (("inc", 3 * x), ("ccv", 1 - 4 * x**2)):
            data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(eta))})
            fit = partial(sg.fit, f"y ~ {shape}(x)", data, family="poisson", smooth=False)
            ours, case = partial(fit, method="backfit"), f"backfit, exact poisson {shape}, n={n:,}"
            rows.append(beside(case, ours, "default method", fit) | {"converged": ours().converged})
    print_table(rows, 2)


def slope():
    rows, rng = [], np.random.default_rng(2)
    for correlation in (0.2, 0.5, 0.9):
        own, shared = rng.normal(size=(300, 3_000)), rng.normal(size=(300, 1))
        x = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * shared
        y = x[:, :20] @ rng.normal(size=20) + rng.normal(size=300)
        ours = partial(sg.path, "y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y))
        peer = Slope(centering="mean", scaling="sd")
        theirs = partial(peer.path, np.asfortranarray(x), y, alphas=ours().alphas)
        case = f"SLOPE path, n=300, p=3,000, correlation {correlation}"
        compare(rows, case, ours, "sortedl1, default tolerance", theirs)
    print_table(rows, 2)


def proof():
    rows, data = [], sg.simulate.standard_problem(100, 4, 2, seed=1).data
    misocp = partial(
        sg.fit, "y ~ auto(.)", data, method="misocp", smooth=False, alpha=0.02, time_limit=600
    )
    compare(rows, "misocp, exact, n=100, p=4", misocp, "SCIP", partial(misocp, solver="scip"))
    print_table(rows, 2)


def tweedie():
    rows = []
    for n in (20_000, 200_000):
        fits = [partial(sg.fit, FORMULA, table(n, f), family=f) for f in ("tweedie", "poisson")]
        rows.append(beside(f"tweedie fit, n={n:,}", fits[0], "poisson fit", fits[1]))
    print_table(rows, 2)


def intervals():
    """The yardstick is a sort of each row's draws, without making them."""
    rows, draws = [], np.random.default_rng(3).normal(size=(1_000, 2_000))
    sorting = seconds(partial(np.sort, draws)) / len(draws)
    for family, n, dispersion in (
        ("tweedie", 1_000, 1.0),
        ("tweedie", 1_000, 0.05),
        ("tweedie", 100_000, 1.0),
        ("poisson", 100_000, 1.0),
        ("gamma", 100_000, 1.0),
        ("multinomial", 50_000, 1.0),
    ):
        model = sg.fit(FORMULA, table(20_000, family, 0, dispersion), family=family)
        new, classes = table(n, family, 1, dispersion), 10 if family == "multinomial" else 1
        interval = partial(
            model.predict_interval, **({} if classes > 1 else {"kind": "prediction"})
        )
        interval(new[:10])  # which makes the draws
        taken = seconds(partial(interval, new))
        case = family + (f", dispersion {dispersion:g}" if family == "tweedie" else "")
        row = {"intervals": case, "rows": f"{n:,}", "seconds": taken, "ms a row": 1e3 * taken / n}
        rows.append(row | {"times a sort of the draws": taken / (n * classes * sorting)})
    print_table(rows, 2)


if __name__ == "__main__":
    parts = million, levels, paths, backfit, slope, proof, tweedie, intervals
    for name in sys.argv[1:] or [part.__name__ for part in parts]:
        globals()[name]()
