import cvxpy as cp
import numpy as np
import oracles
import pandas as pd
import patsy
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import Lasso
from sklearn.model_selection import KFold
from sortedl1 import Slope

import shapegam as sg

VIGNETTE = [
    ("bodyfat", "gaussian", "quadratic"),
    ("heart", "binomial", "logistic"),
    ("abalone", "poisson", "poisson"),
    ("wine", "multinomial", "multinomial"),
]


def slope_objective(x, y, loss, intercept, beta, alpha):
    """SLOPE's objective from its definition, with the loss up to a constant."""
    eta, sizes = intercept + x @ beta, np.sort(np.abs(beta * x.std(axis=0)[:, None]).ravel())[::-1]
    if loss == "multinomial":
        full = np.c_[eta, np.zeros(len(y))]
        losses = special.logsumexp(full, axis=1) - full[np.arange(len(y)), y.astype(int)]
    else:
        eta = eta[:, 0]
        losses = {
            "quadratic": lambda: (y - eta) ** 2 / 2,
            "logistic": lambda: np.logaddexp(0, eta) - y * eta,
            "poisson": lambda: np.exp(eta) - y * eta - y + y * np.log(y),
        }[loss]()
    return (
        losses.mean()
        + alpha * stats.norm.isf(0.05 * np.arange(1, beta.size + 1) / beta.size) @ sizes
    )


def peer_coefficients(x, y, loss, alpha):
    """From sortedl1; but it stalls on these poisson counts, up to 42% above the optimum."""
    if loss != "poisson":
        options = {"q": 0.1, "centering": "mean", "scaling": "sd", "tol": 1e-9, "max_iter": 3_000}
        peer = Slope(alpha=alpha, loss=loss, **options).fit(x, y)
        return np.reshape(peer.coef_, (x.shape[1], -1))
    beta, weights = (
        cp.Variable(x.shape[1]),
        stats.norm.isf(np.arange(1, x.shape[1] + 1) / x.shape[1] / 20),
    )
    eta = cp.Variable() + stats.zscore(x) @ beta
    objective = cp.mean(cp.exp(eta) - cp.multiply(y, eta)) + alpha * cp.dotsort(
        cp.abs(beta), weights
    )
    cp.Problem(cp.Minimize(objective)).solve(
        "CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11
    )
    return (beta.value / x.std(axis=0))[:, None]


def assert_same_as_the_peer(data, family, loss):
    response = data.columns[-1]
    path = sg.path(f"{response} ~ .", data, family=family)
    x = patsy.dmatrix(" + ".join(data.columns[:-1]), data, return_type="dataframe").iloc[:, 1:]
    y = (
        data[response].cat.codes if loss in ("logistic", "multinomial") else data[response]
    ).to_numpy(float)
    for alpha in path.alphas[[1, 20, 45, 60 if loss == "multinomial" else -1]]:
        ours = pd.DataFrame(path.coef(alpha))
        mine = slope_objective(
            x.to_numpy(),
            y,
            loss,
            ours.loc["Intercept"].to_numpy(),
            ours.loc[x.columns].to_numpy(),
            alpha,
        )
        beta = peer_coefficients(x.to_numpy(), y, loss, alpha)
        # sortedl1 reports one intercept only, so the peer gets the best ones for its coefficients.
        theirs = optimize.minimize(
            lambda level, b=beta, a=alpha: slope_objective(x.to_numpy(), y, loss, level, b, a),
            ours.loc["Intercept"].to_numpy(),
            method="Nelder-Mead",
            options={"xatol": 1e-9, "fatol": 1e-14},
        ).fun
        assert mine == pytest.approx(theirs, rel=1e-9)
        spread = x.to_numpy().std(axis=0)[:, None]
        np.testing.assert_allclose(ours.loc[x.columns] * spread, beta * spread, atol=2e-5)
        assert path.at(alpha).objective == pytest.approx(mine, rel=1e-9)
    return path


@pytest.mark.parametrize(("name", "family", "loss"), VIGNETTE)
def test_the_slope_vignette(name, family, loss):
    path = assert_same_as_the_peer(sg.datasets.load(name), family, loss)
    assert (path.patterns.iloc[0] == "zero").all() and (path.patterns.iloc[1] != "zero").any()
    assert len(path.plot().axes) == (2 if name == "wine" else 1)
    assert "terms in and out" in str(path.summary()) and len(path.coef()) == len(path.alphas)
    if name == "bodyfat":
        assert path.alphas[0] == pytest.approx(2.549, abs=5e-4)


@pytest.mark.parametrize(("family", "loss"), [("gaussian", "quadratic"), ("binomial", "logistic")])
def test_screening_loses_nothing_on_wide_data(family, loss):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 400)) + rng.normal(size=(60, 1)) / 2).add_prefix("x")
    y = data.iloc[:, :5].sum(axis=1) + rng.normal(size=60)
    assert_same_as_the_peer(
        data.assign(y=y if family == "gaussian" else pd.Categorical(y > 0)), family, loss
    )


@pytest.mark.parametrize("penalty", ["lasso", "spam"])
def test_on_plain_columns_it_is_the_lasso(table, penalty):
    peer = Lasso(alpha=0.03, tol=1e-12).fit(table[["a", "b", "z", "k"]], table["y"])
    path = sg.path("y ~ a + b + z + k", table, penalty=penalty, standardize=False)
    np.testing.assert_allclose(path.coef(0.03), [peer.intercept_, *peer.coef_], atol=1e-8)


@pytest.mark.parametrize("penalty", ["slope", "spam", "lasso", "sup"])
@pytest.mark.parametrize(
    ("family", "response"), [("gaussian", "y"), ("binomial", "hit"), ("poisson", "count")]
)
def test_every_penalty_matches_its_cvxpy_statement(table, penalty, family, response):
    data, shapes = table[:70], {"a": "cvx", "b": "inc", "t": "dec_ccv"}
    w, z = data["k"].to_numpy(float), data["z"].to_numpy()
    share = w / w.sum()
    parts = [oracles.function(data[name].to_numpy(), shape, w) for name, shape in shapes.items()]
    beta, spread = cp.Variable(), lambda x: np.sqrt(share @ (x - share @ x) ** 2)
    rows, slopes = (
        [part[0] for part in parts] + [beta * (z - share @ z)],
        [part[1] for part in parts],
    )
    norms = cp.hstack([cp.norm(cp.multiply(np.sqrt(share), each)) for each in rows])
    steepest = cp.maximum(slopes[0][-1], 0) + cp.maximum(-slopes[0][0], 0)
    value = {
        "slope": cp.dotsort(norms, stats.norm.isf(0.05 * np.arange(1, 5) / 4)),
        "spam": cp.sum(norms),
        "sup": sum(cp.norm(each, "inf") for each in rows),
        "lasso": spread(data["a"]) * steepest
        + cp.sum(slopes[1])
        - spread(data["t"]) * slopes[2][-1]
        + norms[3],
    }[penalty]
    loss = oracles.deviance(family, data[response].to_numpy(float), sum(rows, cp.Variable()), w) / (
        2 * w.sum()
    )
    formula, options = (
        f"{response} ~ cvx(a) + inc(b) + dec_ccv(t) + z",
        {"penalty": penalty, "family": family, "weights": "k"},
    )
    path = sg.path(formula, data, alphas=[0.05, 0.01], **options)
    for alpha in (0.05, 0.02, 0.01):
        expected = oracles.minimum(loss + alpha * value, [c for part in parts for c in part[2]])
        assert path.at(alpha).objective == pytest.approx(expected, rel=1e-6)
    through_cvxpy = sg.path(formula, data, alphas=[0.01], solver="clarabel", **options)
    assert through_cvxpy.at(0.01).objective == pytest.approx(expected, rel=1e-6)


def test_the_published_lasso_and_its_bounded_form(table):
    data, ones = table[:60], np.ones(60)
    parts = [
        oracles.function(data[name].to_numpy(), shape, ones)
        for name in "ab"
        for shape in ("cvx", "ccv")
    ]
    variation = sum(
        sign * (part[1][-1] - part[1][0]) for sign, part in zip([1, -1] * 2, parts, strict=True)
    )
    loss = (
        cp.sum_squares(data["y"].to_numpy() - sum((part[0] for part in parts), cp.Variable())) / 120
    )
    constraints = [c for part in parts for c in part[2]]
    path = sg.path(
        "y ~ auto(a) + auto(b)", data, penalty="lasso", free_linear=True, standardize=False
    )
    assert path.at(0.003).objective == pytest.approx(
        oracles.minimum(loss + 0.003 * variation, constraints), rel=1e-6
    )
    assert path.at(bound=2.0).deviance / 120 == pytest.approx(
        oracles.minimum(loss, [*constraints, variation <= 2]), rel=1e-6
    )
    assert list(path.patterns.iloc[0]) == ["lin", "lin"] and path.patterns["a"].iloc[5] == "cvx"


@pytest.mark.parametrize("penalty", ["slope", "spam", "lasso", "sup"])
def test_whole_paths_over_mixed_terms(table, penalty):
    path = sg.path("y ~ auto(a) + mono(b) + s(z) + g + t", table, penalty=penalty)
    assert (path.patterns.iloc[0] == "zero").all() and (path.patterns.iloc[1] != "zero").any()
    assert list(path.patterns.iloc[25][["a", "b"]]) == ["cvx", "inc"]
    assert (np.diff(path.deviance) <= 1e-9).all()
    alpha = path.alphas[30]
    assert np.mean((table["y"] - path.predict(table, alpha)) ** 2) == pytest.approx(
        path.deviance[30]
    )
    assert penalty in str(path.at(alpha)) and path.at(alpha).plot().axes


@pytest.mark.parametrize("penalty", ["slope", "lasso", "sup"])
def test_multinomial_with_shapes_matches_cvxpy(table, penalty):
    options = {"family": "multinomial", "penalty": penalty, "alphas": [0.02]}
    ours, theirs = (
        sg.path("kind ~ cvx(a) + inc(b) + z", table[:80], solver=s, **options).at(0.02)
        for s in ("native", "clarabel")
    )
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)


def test_cross_validation_equals_refitting_by_hand(table):
    formula, options = "y ~ cvx(a) + b + g", {"penalty": "lasso", "alphas": [0.1, 0.01]}
    pairs = list(KFold(3).split(table))
    errors = [
        sg.path(formula, table.iloc[train], **options)
        .predict(table.iloc[test])
        .sub(table["y"].iloc[test], axis=0)
        ** 2
        for train, test in pairs
    ]
    data = table.assign(fold=table.index // 100)
    for folds in (pairs, KFold(3), "fold", data["fold"].to_numpy()):
        result = sg.cross_validate(formula, data, folds=folds, **options)
        np.testing.assert_allclose(result.scores["deviance"], pd.concat(errors).mean())
        np.testing.assert_allclose(
            result.scores["std_error"], stats.sem([each.mean() for each in errors])
        )
    assert result.alpha_min == 0.01 == result.best.alpha and result.plot().axes


def test_cross_validation_survives_rare_levels_and_sorted_classes():
    heart = sg.datasets.load("heart").assign(rare=lambda d: 1.0 * (d.index == 0))
    result = sg.cross_validate(
        "disease ~ . + inc(rare)", heart, family="binomial", folds=5, penalty="lasso"
    )
    scores = result.scores.set_index("alpha")
    assert np.isfinite(scores.to_numpy(float)).all()
    least = scores.loc[result.alpha_min]
    close = scores["deviance"] <= least["deviance"] + least["std_error"]
    assert least["deviance"] == scores["deviance"].min()
    assert result.alpha_1se == scores.index[close].max() > result.alpha_min
    wine = sg.cross_validate(
        "cultivar ~ .", sg.datasets.load("wine"), family="multinomial", folds=3
    )
    assert wine.scores["deviance"].min() < 0.3 and "alpha_1se" in str(wine)
