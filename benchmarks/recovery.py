"""How often the default finds the whole pattern, keeps noise out, and AC/DC finds the support."""

import sys
import warnings

import numpy as np
import pandas as pd
from harness import print_table
from joblib import Parallel, delayed

import shapegam as sg


def share(trial, runs, *arguments):
    """The share of seeded runs in which `trial` is true."""

    def quietly(run):
        warnings.simplefilter("ignore", sg.ShapeGAMWarning)
        return trial(np.random.default_rng([7, run]), *arguments)

    return float(np.mean(Parallel(n_jobs=-1)(delayed(quietly)(run) for run in range(runs))))


def standard(rng, n, p, correlation, options):
    data, truth, _ = sg.simulate.standard_problem(n, p, correlation=correlation, seed=rng)
    return sg.fit("y ~ auto(.)", data, **options).pattern.equals(truth)


def search_is_optimal(rng, smooth):
    data = sg.simulate.standard_problem(300, 8, correlation=0.7, seed=rng).data
    found, proven = (
        sg.fit("y ~ auto(.)", data, method=m, smooth=smooth) for m in ("search", "misocp")
    )
    return proven.selection.optimal and found.pattern.equals(proven.pattern)


NOISES = {
    "gaussian": ("gaussian", lambda rng, x: rng.standard_normal(len(x))),
    "t, 2 df": ("gaussian", lambda rng, x: rng.standard_t(2, len(x))),
    "lognormal": ("gaussian", lambda rng, x: rng.lognormal(size=len(x))),
    "uneven": (
        "gaussian",
        lambda rng, x: rng.standard_normal(len(x)) * np.exp(3 * x.rank() / len(x)),
    ),
    "binomial": ("binomial", lambda rng, x: rng.binomial(1, 0.3, len(x))),
    "poisson": ("poisson", lambda rng, x: rng.poisson(2, len(x))),
    "overdispersed": ("poisson", lambda rng, x: rng.negative_binomial(1, 0.2, len(x))),
}


def table_of(rng, n, p, skewed=False):
    x = rng.lognormal(size=(n, p)) if skewed else rng.uniform(-1, 1, (n, p))
    return pd.DataFrame(x).add_prefix("x")


def nothing_selected(rng, noise, function, skewed, smooth):
    data, (family, draw) = table_of(rng, 300, 8, skewed), NOISES[noise]
    data["y"] = draw(rng, data["x0"])
    return (
        sg.fit(f"y ~ {function}(.)", data, family=family, smooth=smooth).pattern == "zero"
    ).all()


def labelled(rng, truth, n, label):
    data = table_of(rng, n, 4)
    effect = truth(data["x0"])
    data["y"] = 0.5 * effect / effect.std() + 0.5 * rng.standard_normal(n)
    return sg.fit("y ~ auto(.)", data).pattern["x0"] == label


def acdc_support(rng, n, p):
    data, truth, _ = sg.simulate.quadratic_problem(n, p, seed=rng)
    return sg.acdc("y ~ .", data).selected == list(truth.index[truth != "zero"])


def patterns():
    cases = [(150, 8, 0.5, {}), (300, 8, 0.0, {}), (300, 8, 0.7, {}), (500, 8, 0.0, {})]
    cases += [(500, 128, 0.5, {})]
    cases += [
        (500, 8, 0.0, {"smooth": False}),
        *((500, 8, 0.0, {"method": m}) for m in ("backfit", "lasso")),
    ]
    print_table(
        [
            {
                "n": n,
                "p": p,
                "correlation": r,
                "options": o or "default",
                "runs": 2000 if n == 150 else 400,
                "whole pattern right": share(standard, 2000 if n == 150 else 400, n, p, r, o),
            }
            for n, p, r, o in cases
        ]
    )
    print(
        "search reaches the proven optimum: "
        f"{share(search_is_optimal, 400, True):.3f} of 400 runs\n"
    )


def noise():
    columns = {
        "auto": ("auto", False, True),
        "mono": ("mono", False, True),
        "auto, skewed x": ("auto", True, True),
        "auto, exact": ("auto", False, False),
    }
    print_table(
        [
            {"noise": name}
            | {c: share(nothing_selected, 300, name, *a) for c, a in columns.items()}
            for name in NOISES
        ]
    )


def labels():
    truths = {
        "x": (lambda x: x, "lin"),
        "tanh(3x)": (lambda x: np.tanh(3 * x), "s"),
        "x^3": (lambda x: x**3, "s"),
    }
    print_table(
        [
            {"truth": name, "label": label}
            | {f"n={n}": share(labelled, 600, truth, n, label) for n in (150, 300, 1000, 5000)}
            for name, (truth, label) in truths.items()
        ]
    )


def acdc():
    print_table(
        [
            {"n": n, "p": p, "runs": 200, "exact support": share(acdc_support, 200, n, p)}
            for n, p in ((500, 128), (1000, 512))
        ]
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["patterns", "noise", "labels", "acdc"]:
        globals()[part]()
