"""Named, seeded models, and their results as plain numbers."""

import warnings
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import shapegam as sg

EXPECTED = Path(__file__).with_name("expected.json")


def mixed(n=300, seed=1):
    """Every kind of column, and a response for each family."""
    rng = np.random.default_rng(seed)
    a, b, c, z, idle = rng.uniform(-1, 1, (5, n))
    g, h = rng.choice(["p", "q", "r"], n), rng.choice(["u", "v"], n)
    t, skewed, grade = rng.uniform(0.5, 2, n), rng.lognormal(size=n), rng.integers(0, 5, n)
    clinic, k, e = np.arange(n) % 20, rng.integers(1, 5, n), rng.standard_normal(n)
    eta = 1.5 * a**2 + np.tanh(2 * b) + 0.3 * z + 0.4 * (g == "q") - 0.6
    mean, grades = np.exp(eta), ["XS", "S", "M", "L", "XL"]
    columns = {
        "a": a,
        "b": b,
        "c": c,
        "z": z,
        "idle": idle,
        "g": g,
        "h": h,
        "t": t,
        "skewed": skewed,
        "grade": pd.Categorical.from_codes(grade, grades, ordered=True),
        "clinic": clinic,
        "w": rng.uniform(0.5, 3, n),
        "k": k,
        "trials": 6 * k,
        "gappy": np.where(rng.random(n) < 0.15, np.nan, z),
    }
    responses = {
        "y": eta + 0.3 * e,
        "rising": np.exp(1.5 * a) + np.log(1.2 + b) + 0.3 * e,
        "wave": np.sin(4 * c) + np.log(skewed) / 2 + 0.3 * e,
        "broken": 2 * np.abs(a - 0.2) + (b > 0.1) + 0.2 * e,
        "graded": eta + np.sqrt(grade) + 0.3 * e,
        "varying": (1 + a**2) * t + 0.3 * e,
        "bowl": a**2 + c**2 + a * c + 0.5 * np.tanh(2 * b) + 0.2 * e,
        "uneven": eta + 0.25 * np.exp(1.2 * b) * e,
        "clustered": eta + 0.4 * rng.standard_normal(20)[clinic] + 0.3 * e,
        "wild": eta + 0.3 * e + 30 * (np.arange(n) == 7),
        "hit": rng.binomial(1, expit(1.5 * eta)),
        "split": 1 * (b + 0.5 * z > 0),
        "share": rng.binomial(6 * k, expit(eta)) / (6 * k),
        "count": rng.poisson(2 * mean),
        "events": rng.poisson(2 * t * mean),
        "spread": rng.poisson(3 * mean * rng.gamma(2, 0.5, n)),
        "size": rng.gamma(4, mean / 4),
        "claim": rng.gamma(2 * rng.poisson(1.5 * np.sqrt(mean)), np.sqrt(mean) / 3),
        "wait": rng.wald(mean, 12),
        "kind": np.array(list("ABC"))[
            (np.c_[2 * eta, z, 0 * z] + rng.gumbel(size=(n, 3))).argmax(1)
        ],
    }
    return pd.DataFrame(columns | responses)


def standard(*sizes, **options):
    return lambda: sg.simulate.standard_problem(*sizes, **options).data


def bundled(name):
    return partial(sg.datasets.load, name)


def case(entry, formula, table=mixed, **options):
    return entry, formula, table, options


fit, path = partial(case, sg.fit), partial(case, sg.path)
cross_validate, acdc = partial(case, sg.cross_validate), partial(case, sg.acdc)
tangled = standard(120, 6, 4, correlation=0.75, seed=5)
small, links = partial(mixed, 70), sm.families.links

FAMILIES = {
    "gaussian": ("y", "gaussian"),
    "binomial": ("hit", "binomial"),
    "poisson": ("count", "poisson"),
    "gamma": ("size", "gamma"),
    "tweedie": ("claim", "tweedie"),
    "negative_binomial": ("spread", "negative_binomial"),
    "multinomial": ("kind", "multinomial"),
    "probit": ("hit", sm.families.Binomial(links.Probit())),
    "inverse_gaussian": ("wait", sm.families.InverseGaussian(links.Log())),
}
TERMS = {
    "inc_cvx+inc_ccv": "rising ~ inc_cvx(a) + inc_ccv(b)",
    "dec_ccv+dec_cvx": "I(-rising) ~ dec_ccv(a) + dec_cvx(b)",
    "ccv+dec": "I(-y) ~ ccv(a) + dec(b)",
    "kink+step": "broken ~ cvx(a) + inc(b)",
    "s": "wave ~ s(c) + inc(skewed)",
    "auto": "y ~ auto(a) + auto(z) + auto(idle) + inc(b) + g",
    "mono": "y ~ cvx(a) + mono(b) + mono(idle) + mono(I(-z))",
    "by_factor": "y ~ cvx(a, by=g) + inc(b)",
    "by_number": "varying ~ cvx(a, by=t)",
    "ordered": "graded ~ inc(grade) + cvx(a) + b",
    "interactions": "y ~ cvx(a) + inc(b) + g * h + g:z",
    "no_intercept": "y ~ cvx(a) + inc(b) - 1",
    "offset": "y ~ cvx(a) + inc(b) + offset(0.3 * z)",
}

CASES = {}
for mode, smooth in (("smooth", True), ("exact", False)):
    for name, formula in TERMS.items():
        CASES[f"term/{name}/{mode}"] = fit(formula, smooth=smooth)
    CASES[f"term/missing_level/{mode}"] = fit(
        "y ~ cvx(a) + inc(b) + inc(gappy)", missing="level", smooth=smooth
    )
    CASES[f"term/joint/{mode}"] = fit("bowl ~ cvx(a, c)", small, smooth=smooth)
    CASES[f"term/joint_beside_curves/{mode}"] = fit(
        "bowl ~ cvx(a, c) + inc(b) + h", small, smooth=smooth
    )
    CASES[f"rows/weights/{mode}"] = fit("y ~ cvx(a) + inc(b) + g", weights="w", smooth=smooth)
    CASES[f"rows/freq_weights/{mode}"] = fit(
        "y ~ cvx(a) + inc(b) + g", freq_weights="k", smooth=smooth
    )
    for method in ("search", "misocp", "backfit", "lasso"):
        table = standard(200, 5, 3, correlation=0.4, seed=1)
        CASES[f"method/{method}/{mode}"] = fit("y ~ auto(.)", table, method=method, smooth=smooth)
        CASES[f"method/{method}_alpha/{mode}"] = fit(
            "y ~ auto(.)", tangled, method=method, smooth=smooth, alpha=0.01
        )

for name, (response, family) in FAMILIES.items():
    CASES[f"family/{name}/smooth"] = fit(f"{response} ~ cvx(a) + inc(b) + z + g", family=family)
    CASES[f"family/{name}/auto"] = fit(
        f"{response} ~ auto(a) + mono(b) + auto(idle) + g", family=family
    )
    # An exact curve runs to infinity where the end rows are all zero; rounding pools them.
    a, b = ("a", "b") if response in ("y", "size", "wait") else ("round(2 * a)", "round(2 * b)")
    CASES[f"family/{name}/exact"] = fit(
        f"{response} ~ cvx({a}) + inc({b}) + z", family=family, smooth=False
    )

for name in ("gaussian", "binomial", "multinomial"):
    CASES[f"family/{name}/parametric"] = fit(
        f"{FAMILIES[name][0]} ~ poly(a, 2) + b * h", family=name
    )

for cov_type in (None, "nonrobust", "HC1", "cluster"):
    noise = {"cov_type": cov_type, "groups": "clinic" if cov_type == "cluster" else None}
    response = "clustered" if cov_type == "cluster" else "uneven"
    CASES[f"noise/{cov_type}/given"] = fit(f"{response} ~ cvx(a) + inc(b) + z + g", **noise)
    CASES[f"noise/{cov_type}/auto"] = fit(
        f"{response} ~ auto(a) + mono(b) + auto(idle) + g", **noise
    )
    CASES[f"noise/{cov_type}/overdispersed"] = fit(
        "spread ~ auto(a) + inc(b) + z", family="poisson", **noise
    )

for penalty in ("slope", "spam", "lasso", "sup"):
    CASES[f"path/{penalty}/gaussian"] = path(
        "y ~ auto(a) + mono(b) + s(c) + z + g", partial(mixed, 120), penalty=penalty
    )
    for name in ("binomial", "poisson", "multinomial"):
        CASES[f"path/{penalty}/{name}"] = path(
            f"{FAMILIES[name][0]} ~ cvx(a) + inc(b) + z + g",
            partial(mixed, 120),
            penalty=penalty,
            family=name,
            weights="w",
            alphas=[0.1, 0.04, 0.015],
        )

CASES |= {
    "term/sp": fit("y ~ cvx(a, sp=0.001) + s(b, sp=0.0001)"),
    "term/knots": fit("y ~ cvx(a, knots=6) + inc(b, knots=[-0.5, 0, 0.4])"),
    "term/one_exact": fit("y ~ cvx(a) + inc(b, smooth=False)"),
    "term/auto_becomes_s": fit("wave ~ auto(c) + auto(skewed)"),
    "term/all_shapes": fit("rising ~ auto(a, shapes='all') + auto(b, shapes='all')"),
    "term/auto_by_factor": fit("y ~ auto(a, by=h) + inc(b)"),
    "term/factors_under_auto": fit("y ~ auto(.)", lambda: mixed()[["a", "b", "g", "h", "y"]]),
    "term/joint_sp": fit("I(-bowl) ~ ccv(a, c, sp=0.01) + b", small),
    "term/joint_beside_auto": fit("bowl ~ cvx(a, c, sp=0.01) + mono(b) + auto(idle)", small),
    "term/joint_poisson": fit("count ~ cvx(a, c, sp=0.05) + b", small, family="poisson"),
    "term/exposure": fit("events ~ cvx(a) + inc(b) + offset(log(t))", family="poisson"),
    "term/missing_dropped": fit("y ~ cvx(a) + inc(b) + inc(gappy)"),
    "rows/trials": fit("share ~ auto(a) + inc(b) + z + g", family="binomial", weights="trials"),
    "rows/sampling_weights": fit("hit ~ auto(a) + inc(b) + z", family="binomial", weights="w"),
    "rows/freq_weights/binomial": fit(
        "hit ~ auto(a) + inc(b)", family="binomial", freq_weights="k"
    ),
    "rows/outlier": fit("wild ~ auto(a) + mono(b) + z"),
    "rows/separable": fit("split ~ inc(b) + z", family="binomial"),
    "rows/separable_auto": fit("split ~ auto(b) + auto(z) + auto(idle)", family="binomial"),
    "rows/many": fit("y ~ auto(a) + inc(b) + z + g", partial(mixed, 45_000)),
    "method/backfit_given": fit("y ~ cvx(a) + inc(b) + g", method="backfit"),
    # Here backfitting ends at a worse pattern than the search, so neither can pass for the other.
    **{
        f"method/{method}_correlated": fit(
            "y ~ auto(.)", standard(120, 6, 4, correlation=0.9, seed=5), method=method, alpha=0.01
        )
        for method in ("search", "backfit")
    },
    "method/misocp_binomial": fit(
        "y ~ auto(.)", standard(600, 4, 2, family="binomial"), family="binomial", method="misocp"
    ),
    "method/lasso_poisson": fit(
        "y ~ auto(.)", standard(300, 4, 2, family="poisson"), family="poisson", method="lasso"
    ),
    "real/pima": fit(
        "test ~ inc(glucose) + ccv(bmi) + auto(age) + auto(diastolic) + pregnant",
        bundled("pima"),
        family="binomial",
    ),
    "real/abalone": fit("rings ~ auto(weight_shell) + s(length) + sex", bundled("abalone")),
    "path/slope/bodyfat": path("bodyfat ~ .", bundled("bodyfat")),
    "path/slope/lambdas": path("y ~ cvx(a) + b + z", lambdas=[3, 2, 1], alphas=[0.05, 0.02, 0.01]),
    "path/lasso/published": path(
        "y ~ auto(a) + auto(b)",
        small,
        penalty="lasso",
        free_linear=True,
        standardize=False,
        alphas=[0.02, 0.005, 0.001],
    ),
    "cross_validate/slope": cross_validate(
        "y ~ cvx(a) + inc(b) + idle + g", small, folds=4, alphas=np.geomspace(0.3, 0.003, 8)
    ),
    "cross_validate/stratified": cross_validate(
        "hit ~ cvx(a) + b + idle",
        family="binomial",
        penalty="lasso",
        folds=3,
        seed=2,
        alphas=np.geomspace(0.1, 0.002, 6),
    ),
    "cross_validate/groups": cross_validate(
        "clustered ~ auto(a) + b + g",
        penalty="spam",
        folds=4,
        groups="clinic",
        weights="w",
        alphas=np.geomspace(0.3, 0.003, 6),
    ),
    "acdc/default": acdc("y ~ .", lambda: sg.simulate.quadratic_problem(200, 12, 3).data),
    "acdc/concave": acdc("I(a**2 - c**2 + 0.1 * y) ~ a + c + idle + t", alpha=0.05),
}


def plain(values):
    """Numbers to ten digits, far finer than any tolerance, with None for NaN."""
    flat = np.asarray(values, dtype=float).ravel()
    return [None if np.isnan(x) else float(f"{x:.10g}") for x in flat]


def by_column(prefix, table):
    record = {f"{prefix}.rows": [str(name) for name in table.index]}
    for name, column in table.items():
        numeric = pd.api.types.is_float_dtype(column)
        record[f"{prefix}.{name}"] = plain(column) if numeric else [str(x) for x in column]
    return record


def some(rows, count):
    return rows.iloc[np.linspace(0, len(rows) - 1, count).astype(int)]


def new_rows(data):
    """Three rows off the training points, and one beyond the range of `a`."""
    rows = some(data, 4).copy()
    if "a" in rows:
        rows["a"] = [-0.63, 0.05, 0.71, 1.2]
    return rows


def reduce_penalised(model):
    return {
        "pattern": [f"{term}: {shape}" for term, shape in model.pattern.items()],
        "converged": [str(model.converged)],
        "deviance": plain(model.deviance),
        "objective": plain(model.objective),
        "fitted": plain(some(model.fitted, 6)),
    }


def reduce_fit(model, data):
    record = reduce_penalised(model)
    for name in ("null_deviance", "edf", "loglik", "aic", "dispersion", "nobs"):
        record[name] = plain(getattr(model, name))
    if model.family.parameter is not None:
        record["family_parameter"] = plain(model.family.parameter)
    record["predicted"] = plain(model.predict(new_rows(data)))
    record |= by_column("coef_table", model.coef_table())
    record |= by_column("term_tests", model.term_tests())
    # A joint term's folds are found by a search that rounding can turn; other tests cover them.
    for kind in () if any("," in t for t in model.pattern.index) else ("confidence", "prediction"):
        try:
            record[kind] = plain(model.predict_interval(new_rows(data)[1:], kind=kind))
        except sg.InputError:  # classes have no prediction interval
            record[kind] = ["refused"]
    if (selection := model.selection) is not None:
        record["selection.objective"] = plain(selection.objective)
        record["selection.lower_bound"] = plain(selection.lower_bound)
        record["selection.dispersion"] = plain(selection.dispersion)
        record["selection.optimal"] = [str(selection.optimal)]
        record |= by_column("margins", selection.margins)
    _, found, rest = str(model.summary()).partition("Noise:")
    record["noise"] = [" ".join(rest.split("\n\n")[0].split())] if found else []
    return record


def reduce_path(result):
    alphas = result.alphas
    steps = [1, 10, 25, 40] if len(alphas) > 40 else list(range(len(alphas)))
    chosen = reduce_penalised(result.at(alphas[steps[-1]]))
    return {
        "steps": plain(len(alphas)),
        "alphas": plain(alphas[[0, *steps]]),
        "deviances": plain(result.deviance[steps]),
        "patterns": [" ".join(row) for row in result.patterns.to_numpy()[steps]],
    } | chosen


def reduce(result, data):
    """A flat dict of lists of numbers or of text."""
    if isinstance(result, sg.Fit):
        return reduce_fit(result, data)
    if isinstance(result, sg.Path):
        return reduce_path(result)
    if isinstance(result, sg.CrossValidation):
        chosen = {"alpha_min": plain(result.alpha_min), "alpha_1se": plain(result.alpha_1se)}
        return by_column("scores", result.scores) | chosen | reduce_penalised(result.best)
    screened = {"alpha": plain(result.alpha), "selected": result.selected}
    return screened | by_column("table", result.table) | reduce_penalised(result.refit())


def run(name):
    """One case's record, with the kinds of warning that it raised."""
    entry, formula, table, options = CASES[name]
    data = table()
    # A large posterior is rounded, and another BLAS would tip some of its last digits over.
    unrounded = patch("shapegam.inference.posterior._EXACT_CELLS", np.inf)
    with unrounded, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", sg.ShapeGAMWarning)
        record = reduce(entry(formula, data, **options), data)
    ours = {w.category.__name__ for w in caught if issubclass(w.category, sg.ShapeGAMWarning)}
    return record | {"warnings": sorted(ours)}
