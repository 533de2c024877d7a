"""Errors, tests and selection beside random effects, against closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import shapegam as sg
from shapegam.support.runtime import computing


@pytest.fixture(autouse=True)
def one_thread():
    """Threads slow the small dense matrices of the references many times over."""
    with computing:
        yield


def people(seed, count=12, visits=5, sd=1.0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), visits)
    table = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "z": rng.normal(size=count)[g]})
    table["eta"], table["f"] = rng.normal(0, sd, count)[g], np.array(list("abc"))[g % 3]
    return table.assign(y=table["eta"] + rng.normal(size=len(g))), rng


def dummies(column):
    return pd.get_dummies(column).to_numpy(float)


def test_person_level_terms_get_the_exact_tests_of_the_persons_means():
    table = people(0)[0]
    means = table.groupby(["g", "f"], as_index=False)[["y", "z"]].mean()
    mixed = sg.fit("y ~ z + f + (1 | g)", table, cov_type="nonrobust")
    plain = sg.fit("y ~ z + f", means, cov_type="nonrobust")
    assert_allclose(mixed.coef_table(), plain.coef_table(), rtol=1e-4)
    assert_allclose(mixed.term_tests()["p_effect"], plain.term_tests()["p_effect"], rtol=1e-4)


def test_the_variance_and_its_test_are_those_of_the_analysis_of_variance():
    table = people(1, sd=0.5)[0]
    model, means = sg.fit("y ~ (1 | g)", table), table.groupby("g")["y"].transform("mean")
    between, within = np.sum((means - means.mean()) ** 2), np.sum((table["y"] - means) ** 2)
    assert_allclose(model.random_sd**2, (between / 11 - within / 48) / 5, rtol=1e-5)
    ratio = 59 * np.log((between + within) / 59) - 11 * np.log(between / 11)
    p_value = stats.chi2.sf(ratio - 48 * np.log(within / 48), 1) / 2
    assert_allclose(model.summary().sections[1].table["p-value"], p_value, rtol=1e-4)
    assert_allclose(model.aic, 2 * (model.edf + 2) - 2 * model.loglik)


@pytest.mark.parametrize("seed", range(6))
def test_unbalanced_crossed_fits_are_those_of_dense_reml(seed):
    """With a wide fixed factor too, which is then the one that is eliminated."""
    rng, n = np.random.default_rng(seed), 150
    table = pd.DataFrame({k: rng.integers(m, size=n) for k, m in (("g", 15), ("h", 4), ("k", 25))})
    table["x"], table["w"] = rng.normal(size=n), rng.uniform(0.3, 3, n)
    zs = [dummies(table["g"]), dummies(table["h"]) * table[["x"]].to_numpy()]
    y = sum(z @ rng.normal(0, seed / 4, z.shape[1]) for z in zs) + rng.normal(size=n)
    fixed = np.c_[dummies(table["k"]) if seed % 2 else np.ones(n), table["x"]]

    def criterion(ratios):
        variance = np.diag(1 / table["w"]) + sum(
            r * z @ z.T for r, z in zip(ratios, zs, strict=True)
        )
        inverse = np.linalg.inv(variance)
        gram = fixed.T @ inverse @ fixed
        residual = y - fixed @ np.linalg.solve(gram, fixed.T @ inverse @ y)
        logs = np.linalg.slogdet(variance)[1] + np.linalg.slogdet(gram)[1]
        return (n - len(gram)) * np.log(residual @ inverse @ residual) + logs

    formula = f"y ~ {'C(k) + ' * (seed % 2)}x + (1 | g) + (0 + x | h)"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shapegam.formula.builder.SPARSE_CELLS", 0)
        model = sg.fit(formula, table.assign(y=y), weights="w", cov_type="nonrobust")
    ratios = model.random_sd.to_numpy() ** 2 / model.dispersion
    best = optimize.minimize(criterion, [0.5, 0.5], bounds=[(0, None)] * 2)
    assert criterion(ratios) < best.fun + 1e-6

    # Henderson's equations give the levels, their errors and the degrees of freedom.
    design = np.hstack([fixed, *(z * np.sqrt(r) for r, z in zip(ratios, zs, strict=True))])
    gram, p = design.T * table["w"].to_numpy() @ design, fixed.shape[1]
    inverse = np.linalg.inv(gram + np.diag(np.arange(len(gram)) >= p))
    scale, levels = np.repeat(np.sqrt(ratios), [15, 4]), model.random_effects()
    estimates = inverse @ design.T @ (table["w"].to_numpy() * y)
    assert_allclose(levels["estimate"], scale * estimates[p:], atol=1e-7)
    errors = np.sqrt(model.dispersion * np.diag(inverse))
    assert_allclose(levels["std_error"], scale * errors[p:], rtol=1e-6)
    assert_allclose(model.edf, np.vdot(gram, inverse), rtol=1e-7)


@pytest.mark.parametrize("slope", [False, True])
def test_robust_errors_are_the_sandwiches_of_the_marginal_model(slope):
    table, rng = people(2, count=120, visits=4)
    table["y"] += table["x"] * rng.normal(size=120)[table["g"]] + table["x"] * rng.normal(size=480)
    table["y"] += rng.normal(size=480) * np.abs(table["z"])
    formula = "y ~ x + z + (1 | g)" + " + (0 + x | g)" * slope
    model = sg.fit(formula, table, cov_type="cluster", groups="g")
    z, fixed = dummies(table["g"]), np.c_[np.ones(480), table[["x", "z"]]]
    zs = zip(model.random_sd, (z, z * table[["x"]].to_numpy()), strict=False)
    levels = sum(sd**2 * own @ own.T for sd, own in zs)
    pulls = np.linalg.solve(levels + model.dispersion * np.eye(480), fixed)
    pulls = pulls @ np.linalg.inv(fixed.T @ pulls)
    sums = z.T @ (pulls * (table["y"] - fixed @ model.coef()).to_numpy()[:, None])
    assert_allclose(model.coef_table()["std_error"], np.linalg.norm(sums, axis=0), rtol=0.03)

    rows = model.residuals.to_numpy() ** 2 * 480 / (480 - model.edf)
    expected = np.sqrt(np.diag(pulls.T @ (levels + np.diag(rows)) @ pulls))
    robust = sg.fit(formula, table, cov_type="HC1")
    assert_allclose(robust.coef_table()["std_error"], expected, rtol=1e-5)
    at_zero = robust.predict_interval({"x": [0.0], "z": [0.0], "g": [-1]}).iloc[0]
    width = special.ndtri(0.975) * np.hypot(expected[0], robust.random_sd.iloc[0])
    assert_allclose(at_zero["upper"] - at_zero["fit"], width, rtol=0.02)


def test_a_new_level_of_few_has_the_classical_interval():
    table = people(3, count=6, visits=30, sd=3.0)[0]
    row = sg.fit("y ~ (1 | g)", table).predict_interval({"g": [99]}).iloc[0]
    means = table.groupby("g")["y"].mean()
    assert_allclose(row["fit"], means.mean())
    margin = stats.t.ppf(0.975, 5) * means.std() * np.sqrt(1 + 1 / 6)
    assert_allclose(row["upper"] - row["fit"], margin, rtol=0.02)


def test_auto_keeps_real_person_level_terms_and_not_useless_ones():
    found = []
    for seed in range(25):
        table, rng = people(seed, count=40, visits=8)
        table["real"] = rng.uniform(-1, 1, 40)[table["g"]]
        table["y"] += 2 * table["real"] + table["x"]
        formula = "y ~ auto(x) + auto(z) + auto(real)"
        mixed, plain = (sg.fit(formula + more, table).pattern for more in (" + (1 | g)", ""))
        found.append([mixed["z"], plain["z"], mixed["real"], mixed["x"]])
    useless, fooled, real, within = np.sum(np.array(found) != "zero", axis=0)
    assert useless <= 1 and fooled >= 10 and real >= 24 and within == 25


def test_a_scan_of_many_terms_finds_one_that_the_levels_could_hide():
    table, rng = people(1, count=150, visits=10)
    more = pd.DataFrame(rng.normal(size=(150, 15))[table["g"]]).add_prefix("v")
    more["y"] = rng.poisson(np.exp(table["eta"] / 2 + 0.4 * more["v7"] + 1))
    model = sg.fit("y ~ auto(.) + (1 | g)", more.assign(g=table["g"]), family="poisson")
    assert list(model.pattern[model.pattern != "zero"].index) == ["v7"]


@pytest.mark.parametrize("case", ["groups of one row", "a level for each row", "small counts"])
def test_shrunken_levels_raise_no_false_alarm(case):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(3000), 1 if case == "a level for each row" else [1, 8] * 1500)
    table = pd.DataFrame({"g": g, "odd": g % 2})
    eta, gaussian = rng.normal(0, 1.5, 3000)[g], case == "groups of one row"
    table["y"] = rng.normal(eta) if gaussian else rng.poisson(np.exp(eta / 1.5))
    model = sg.fit("y ~ odd + (1 | g)", table, family="gaussian" if gaussian else "poisson")
    assert "do not contradict" in str(model)


def test_real_overdispersion_is_still_seen_and_is_not_taken_for_levels():
    table, rng = people(0, count=60, visits=15, sd=0.0)
    table["y"] = rng.poisson(5 * rng.gamma(2, 0.5, 900))
    summary = sg.fit("y ~ x + (1 | g)", table, family="poisson").summary()
    assert "robust" in str(summary) and summary.sections[1].table["p-value"].iloc[0] > 0.05
    assert "family='negative_binomial'" in summary.sections[1].lines[-1]


def test_anova_integrates_the_levels_out():
    table = people(4, count=20, visits=4)[0]
    table["y"] += 0.55 * table["z"]
    fits = [sg.fit(f"y ~ 1{more}", table) for more in ("", " + (1 | g)", " + z + (1 | g)")]
    found, exact = sg.anova(*fits, runs=99), fits[2].coef_table()["p_value"]["z"]
    assert found["p_value"][1] == 0.01 and abs(found["p_value"][2] - exact) < 0.06
    z = dummies(table["g"])
    variance = np.eye(80) + fits[1].random_sd.iloc[0] ** 2 / fits[1].dispersion * z @ z.T
    residual = table["y"] - fits[1].coef()["Intercept"]
    squares = residual @ np.linalg.solve(variance, residual)
    assert_allclose(found["deviance"][1], squares * np.linalg.det(variance) ** (1 / 80))
