"""Writes a model of each kind in the present format. Run it only when the format version rises.

Files of earlier versions stay as they are: every later release must open them.
"""

import json
from pathlib import Path

import numpy as np
import statsmodels.api as sm

import shapegam as sg
from shapegam.results.saving.schema import VERSION

abalone = sg.datasets.load("abalone")
probit = sm.families.Binomial(sm.families.links.Probit())


def long_factor():
    repeated = abalone.assign(times=50)
    return sg.fit("rings ~ length + C(round(diameter, 2))", repeated, freq_weights="times")


models = {
    "smooth": sg.fit("rings ~ inc(length, knots=6, by=sex) + bs(weight_shell, df=4)", abalone),
    "exact": sg.fit("rings ~ inc(length) + ccv(weight_shell)", abalone[:60], smooth=False),
    "discovered": sg.fit(
        "rings ~ auto(weight_shell, knots=8) + offset(log(length))",
        abalone,
        family="poisson",
        method="misocp",
    ),
    "linked": sg.fit("I(rings > 9) ~ inc(length, knots=6)", abalone, family=probit, cov_type="HC1"),
    "estimated": sg.fit("rings ~ inc(length, knots=6)", abalone, family="negative_binomial"),
    "multinomial": sg.fit("sex ~ s(length, knots=5)", abalone, family="multinomial"),
    "joint": sg.fit("rings ~ ccv(length, weight_shell)", abalone[:30]),
    "surface": sg.fit("rings ~ te(inc(length), weight_shell, knots=4)", abalone),
    "pairs": sg.fit("rings ~ s(length, knots=4) + inc(weight_shell, knots=4) + pairs()", abalone),
    "factors": sg.fit("rings ~ auto(.)", abalone[["rings", "sex", "length"]]),
    "long_factor": long_factor(),
    "zeros": sg.fit("pmax(rings - 8, 0) ~ inc(length, knots=6)", abalone, family="tweedie"),
    "curve_options": sg.fit(
        "rings ~ s(length, period=0.5, knots=5) + inc(diameter, knots=4, zero_at=0, special=0.35)",
        abalone,
    ),
    "cox": sg.fit(
        "Surv(rings, height > 0.1) ~ dec(length, knots=5) + strata(sex)", abalone, family="cox"
    ),
    "quantile": sg.fit(
        "rings ~ ccv(length, knots=5)", abalone, family="quantile", quantiles=[0.2, 0.8]
    ),
    "penalised": sg.path("rings ~ ccv(length) + sex", abalone, alphas=[0.1]).at(0.1),
}
folder = Path(__file__).parent / f"version{VERSION}"
folder.mkdir()
for name, model in models.items():
    model.save(folder / f"{name}.json")
expected = {name: np.asarray(model.predict(abalone[:5])).tolist() for name, model in models.items()}
(folder.parent / f"version{VERSION}.json").write_text(json.dumps(expected))
