"""Random models on awkward tables. `python tests/sweep.py 0 5000` runs thousands of them.

A case may be refused with an InputError, or warned about with a ShapeGAMWarning. It may not
raise or warn otherwise, show a NaN without a reason, or depend on the order of its rows.
"""

import contextlib
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special

import shapegam as sg

FAMILIES = [
    "gaussian",
    "binomial",
    "poisson",
    "gamma",
    "tweedie",
    "negative_binomial",
    "multinomial",
]
SHAPES = ["inc", "dec", "cvx", "ccv", "inc_ccv", "dec_cvx", "s", "auto", "mono"]
RICHER = 100_000  # seeds from here on have these terms
RICH_TERMS = [
    "te({}(a), {}(b))",
    "te({}(a), b, by=g) + z",
    "te(a, {}(b), by=t)",
    "{}(a) + s(b) + te(a, b)",
    "te({}(a), b) + auto(a) + auto(z)",
    "{}(a) + {}(b) + auto(z) + pairs()",
    "s(a, period=2) + {}(b, zero_at=0)",
    "{}(a, special=[0]) + auto(b) + (0 + t | g)",
]
PREDICTORS = [
    lambda rng, n: rng.uniform(-1, 1, n),
    lambda rng, n: rng.integers(0, 4, n).astype(float),
    lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.3),
    lambda rng, n: rng.standard_cauchy(n),
    lambda rng, n: rng.lognormal(10, 3, n),
]


def response(rng, family, eta):
    kind = rng.choice(["noisy", "rare", "noise-free", "constant"], p=[0.64, 0.16, 0.12, 0.08])
    eta = {"rare": eta - 4, "constant": 0 * eta}.get(kind, eta)
    exact = kind in ("noise-free", "constant")
    if family == "multinomial":
        noise = 0 if exact else rng.gumbel(size=(len(eta), 3))
        return np.array(list("ABC"))[(np.c_[eta, -eta - 1, 0 * eta] + noise).argmax(axis=1)]
    if family == "binomial":
        return 1 * (eta > 0) if exact else rng.binomial(1, special.expit(eta))
    if family == "gaussian":
        return eta if exact else rng.normal(eta)
    mean = np.exp(eta)
    if family == "gamma":
        return mean if exact else rng.gamma(2, mean / 2)
    if family == "tweedie":
        return mean if exact else rng.gamma(rng.poisson(mean), 1.0)
    return np.rint(3 * mean) if exact else rng.poisson(mean * rng.gamma(3, 1 / 3, len(eta)))


def case(seed):
    """A formula, a table and the options of `fit`."""
    rng = np.random.default_rng([12, seed])
    n, family = rng.choice([5, 6, 8, 12, 20, 40, 100, 250]), str(rng.choice(FAMILIES))
    data = pd.DataFrame({name: PREDICTORS[rng.integers(5)](rng, n) for name in "abz"})
    data["g"] = rng.choice(list("pqr"), n, p=[0.6, 0.3, 0.1])
    data["site"], data["t"] = rng.integers(0, rng.choice([3, 8]), n), rng.uniform(0.5, 2, n)
    data["w"], data["f"] = 10 ** rng.uniform(-3, 3, n), rng.integers(1, 4, n)
    ranks = 2 * data[["a", "b"]].rank(pct=True) - 1
    data["y"] = response(rng, family, (ranks["a"] + ranks["b"] ** 2).to_numpy())

    def chance(share):
        return rng.random() < share

    by = rng.choice(["", ", by=g", ", by=t"], p=[0.7, 0.2, 0.1])
    terms = [f"{rng.choice(SHAPES)}(a{by})"]
    terms += [f"{rng.choice(SHAPES)}(b)"] if chance(0.6) else []
    if n <= 40 and chance(0.06):
        terms = [f"{rng.choice(['cvx', 'ccv'])}(a, b)"]
    terms += [term for term in ("z", "g") if chance(0.3)]
    terms += ["offset(log(t))"] if family != "multinomial" and chance(0.2) else []
    formula = "y ~ " + " + ".join(terms) + (" - 1" if chance(0.05) else "")
    options = {"family": family, "smooth": not chance(0.25)}
    if "auto" in formula or "mono" in formula:
        options["method"] = str(rng.choice(["search", "misocp", "backfit", "lasso"]))
    if chance(0.2):
        options["missing"] = "level"
        data[["a", "g"]] = data[["a", "g"]].mask(rng.random((n, 2)) < 0.15)
    options |= {"weights": "w"} if chance(0.25) else {}
    options |= {"freq_weights": "f"} if chance(0.1) else {}
    options["cov_type"] = rng.choice(
        [None, "nonrobust", "HC1", "cluster"], p=[0.55, 0.1, 0.15, 0.2]
    )
    options |= {"groups": "site"} if options["cov_type"] == "cluster" else {}
    if seed >= RICHER:
        formula = "y ~ " + rng.choice(RICH_TERMS).format(*rng.choice(SHAPES[:7], 2))
        formula += " + (1 | site)" if chance(0.25) else ""
        options = {key: value for key, value in options.items() if key not in ("method", "smooth")}
    return formula, data, options


def call_everything(model, data, draw):
    term = model.pattern.index[0]
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.json")
        assert str(sg.load(Path(folder) / "model.json")) == str(model)
    calls = [
        model.coef,
        model.curves,
        model._repr_html_,
        lambda: model.residuals,
        lambda: model.selection,
        lambda: model.peak(term),
        lambda: [model.predict(data, kind) for kind in ("link", "terms", "class")],
        lambda: model.predict_interval(data[:3], kind="prediction"),
        lambda: model.bootstrap(1),
        lambda: model.effect(term),
        lambda: model.slopes("a", data[:20], average=True),
        lambda: model.contrast(data[:3], data[3:6], ratio=True),
        lambda: model.invert("a", float(np.ravel(model.fitted)[0]), data[:1]),
        model.vcov,
    ]
    if draw:
        calls += [model.plot, lambda: model.plot(scale="response", band="simultaneous")]
        calls += [model.plot_diagnostics]
    for call in calls:
        with contextlib.suppress(sg.InputError):
            call()
    plt.close("all")


def check_numbers(model):
    summary = " ".join(str(model).split())
    assert np.isfinite(model.fitted).all().all() and np.isfinite(model.coef()).all().all()
    assert -1e-6 <= model.edf <= model.nobs * 2 + 1e-6 and model.term_tests()["edf"].min() > -1e-6
    assert 0 <= model.violation < np.inf
    if not np.isfinite([model.aic, model.bic, model.dispersion, model.deviance]).all():
        assert "no residual degrees of freedom" in summary, "a NaN statistic has no reason"
    reasons = ("too few", "set to zero", "left out", "no residual")
    if model.coef_table().isna().any().any():
        assert any(reason in summary for reason in reasons), "a NaN error has no reason"
    with contextlib.suppress(sg.InputError):
        if model.predict_interval().isna().any().any():
            assert "no residual" in summary, "a NaN interval has no reason"


def check(seed, draw=False):
    """Run one case. Returns whether it was fitted."""
    formula, data, options = case(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", sg.ShapeGAMWarning)
        try:
            model = sg.fit(formula, data, **options)
        except sg.InputError:
            return False
        check_numbers(model)
        call_everything(model, data, draw)
        reordered = sg.fit(formula, data[::-1], **options)
    if model.converged and reordered.converged:  # the others have warned that they stopped short
        gap = abs(reordered.deviance - model.deviance)
        assert gap <= 1e-3 * model.null_deviance + 1e-9, "the order of the rows matters"
    return True


if __name__ == "__main__":
    plt.switch_backend("agg")
    fitted = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            fitted += check(seed, draw=seed % 25 == 0)
        except Exception as error:
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "venv" not in f.filename
            ]
            print(
                seed,
                f"{Path(frames[-1].filename).name}:{frames[-1].lineno}",
                repr(error)[:90],
                flush=True,
            )
    print(fitted, "fitted")
