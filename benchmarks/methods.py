"""Every public function and method at a usual size and at ten times that, with its peak memory.

python benchmarks/methods.py [words of the cases to run]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import print_table
from speed import megabytes, seconds

import shapegam as sg
from shapegam.sklearn import ShapeGAMClassifier, ShapeGAMRegressor

FORMULA, OPEN = "~ cvx(a) + inc(b) + z + g", "~ auto(a) + auto(b) + auto(z) + g"
LEVELS = [0.1, 0.5, 0.9]


def table(n):
    rng = np.random.default_rng(n)
    (a, b, z), g, person = (
        rng.uniform(-1, 1, (3, n)),
        rng.choice(list("pqr"), n),
        rng.integers(n // 10, size=n),
    )
    eta = (
        np.cosh(2 * a) / 3 + np.arctan(3 * b) / 2 + 0.3 * (g == "q") + rng.normal(0, 0.3, n)[person]
    )
    life = rng.exponential(np.exp(-eta))
    columns = {"a": a, "b": b, "z": z, "g": g, "person": person, "y": rng.normal(eta, 0.5)}
    columns |= {"n": rng.poisson(np.exp(eta)), "t": np.minimum(life, 1), "died": life < 1}
    return pd.DataFrame(columns | {"kind": pd.qcut(eta + rng.gumbel(size=n), 3, list("ABC"))})


def drawn(plot):
    def call():
        plot().canvas.draw()
        plt.close("all")

    return call


def cases(data, file):
    """Methods are timed on a model that has its posterior and its draws already."""
    fit, new = partial(sg.fit, data=data), data[:100]
    model, cox = fit(f"y {FORMULA}"), fit(f"Surv(t, died) {FORMULA}", family="cox")
    mixed, fan = (
        fit(f"y {FORMULA} + (1 | person)"),
        fit(f"y {FORMULA}", family="quantile", quantiles=LEVELS),
    )
    path, screening = sg.path(f"y {OPEN}", data, penalty="lasso"), sg.acdc("y ~ a + b + z", data)
    folds = partial(sg.cross_validate, f"y {OPEN}", data, penalty="lasso")
    chosen, columns, smaller = folds(), data[["a", "b", "z"]], fit("y ~ cvx(a) + z + g")
    model.save(file)
    fits = {
        "gaussian": (f"y {FORMULA}", {}),
        "auto": (f"y {OPEN}", {}),
        "exact": (f"y {FORMULA}", {"smooth": False}),
        "clustered": (f"y {FORMULA}", {"cov_type": "cluster", "groups": "person"}),
        "surface": ("y ~ te(a, inc(b))", {}),
        "pairs": (f"y {FORMULA} + pairs()", {}),
        "random effect": (f"y {FORMULA} + (1 | person)", {}),
        "poisson, random effect": (f"n {FORMULA} + (1 | person)", {"family": "poisson"}),
        "binomial": (f"died {FORMULA}", {"family": "binomial"}),
        "negative binomial": (f"n {FORMULA}", {"family": "negative_binomial"}),
        "multinomial": (f"kind {FORMULA}", {"family": "multinomial"}),
        "cox": (f"Surv(t, died) {FORMULA}", {"family": "cox"}),
        "cox, random effect": (f"Surv(t, died) {FORMULA} + (1 | person)", {"family": "cox"}),
        "three quantiles": (f"y {FORMULA}", {"family": "quantile", "quantiles": LEVELS}),
        "exact median": (f"y {FORMULA}", {"family": "quantile", "smooth": False}),
    }
    for name, (formula, options) in fits.items():
        yield f"fit and summary: {name}", lambda f=formula, o=options: fit(f, **o).summary()
    yield from {
        "predict": partial(model.predict, data),
        "predict, three quantiles": partial(fan.predict, data),
        "predict_interval": partial(model.predict_interval, data),
        "predict_interval, new rows": partial(model.predict_interval, data, kind="prediction"),
        "draws": partial(model.draws, data),
        "effect": partial(model.effect, "a"),
        "slopes": partial(model.slopes, "a"),
        "slopes, averaged": partial(model.slopes, "a", average=True),
        "contrast": partial(model.contrast, data.assign(b=1), data.assign(b=0)),
        "invert": partial(model.invert, "b", 0.5, {"a": 0, "z": 0, "g": "p"}),
        "peak": partial(model.peak, "a"),
        "coef, coef_table, vcov, curves, term_tests": lambda: [
            each()
            for each in (model.coef, model.coef_table, model.vcov, model.curves, model.term_tests)
        ],
        "random_effects": mixed.random_effects,
        "survival": partial(cox.survival, data, [0.2, 0.5, 0.9]),
        "survival_interval": partial(cox.survival_interval, new, [0.2, 0.5, 0.9]),
        "proportional_hazards": cox.proportional_hazards,
        "plot": drawn(model.plot),
        "plot, three quantiles": drawn(fan.plot),
        "plot_diagnostics": drawn(model.plot_diagnostics),
        "plot_diagnostics, cox": drawn(cox.plot_diagnostics),
        "save": partial(model.save, file),
        "load": partial(sg.load, file),
        "to_sql": model.to_sql,
        "bootstrap, 20 runs": partial(fit(f"y {OPEN}").bootstrap, 20),
        "anova, 19 runs": partial(sg.anova, smaller, model, runs=19),
        "path, lasso": partial(sg.path, f"y {OPEN}", data, penalty="lasso"),
        "path, slope": partial(sg.path, f"y {OPEN}", data),
        "Path: at, coef, predict, summary": lambda: (
            path.at(0.01),
            path.coef(),
            path.predict(data),
            path.summary(),
        ),
        "cross_validate, lasso": folds,
        "CrossValidation: best, summary": lambda: (chosen.best, chosen.summary()),
        "acdc": partial(sg.acdc, "y ~ a + b + z", data),
        "Screening: refit, summary": lambda: (screening.refit(), screening.summary()),
        "plots of those three": lambda: [drawn(each.plot)() for each in (path, chosen, screening)],
        "ShapeGAMRegressor": lambda: ShapeGAMRegressor().fit(columns, data["y"]).predict(columns),
        "ShapeGAMClassifier": lambda: (
            ShapeGAMClassifier().fit(columns, data["died"]).predict(columns)
        ),
    }.items()


if __name__ == "__main__":
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for n in 2_000, 20_000:
            for name, call in cases(table(n), Path(folder) / "model.json"):
                if all(word in name for word in sys.argv[1:]):
                    peak = megabytes(call)  # which also warms it up
                    row = rows.setdefault(name, {"case": name})
                    row |= {f"seconds, n={n:,}": seconds(call, 0.3), f"MB, n={n:,}": peak}
    print_table(
        [r | {"growth": r["seconds, n=20,000"] / r["seconds, n=2,000"]} for r in rows.values()], 2
    )
