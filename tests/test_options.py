"""Each option of each term and entry point changes the result, or is refused."""

import inspect

import numpy as np
import pytest

import shapegam as sg
from shapegam.formula import terms

pytestmark = pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")

TERM_OPTIONS = {
    "smooth": "False",
    "missing": "'level'",
    "knots": "3",
    "sp": "5.0",
    "extrapolate": "'flat'",
    "by": "g",
    "levels": "[5, 1, 3, 2, 4]",
    "shapes": "['ccv']",
}
OPTIONS = {
    "family": "poisson",
    "quantiles": 0.9,
    "weights": "t",
    "freq_weights": "k",
    "method": "lasso",
    "alpha": 5.0,
    "smooth": False,
    "solver": "clarabel",
    "time_limit": 0,
    "missing": "level",
    "event": 0,
    "cov_type": "HC1",
    "groups": "k",
    "penalty": "lasso",
    "alphas": [0.02],
    "standardize": False,
    "q": 0.5,
    "lambdas": [3, 1, 1, 0.5, 0.5, 0.1],
    "free_linear": True,
    "folds": 4,
    "seed": 1,
}
CANNOT_SHOW = {"formula", "data", "n_jobs"}  # n_jobs must change nothing
BASE = {"path": {"alphas": [0.05]}, "cross_validate": {"alphas": [0.05], "folds": 3}}


@pytest.fixture
def data(table):
    table = table[:90].assign(a=table["a"].mask(table.index % 15 == 0))
    return table.assign(y=table["y"] + table["k"] ** 2 / 5)


def outcome(entry, formula, data, **options):
    """All that the call gives, as text; or None if it is refused."""
    try:
        result = getattr(sg, entry)(formula, data, **BASE.get(entry, {}) | options)
    except sg.ShapeGAMError:
        return None
    beyond = data.assign(a=3 * data["a"])
    if entry == "fit":
        return repr([result.predict(beyond).tolist(), result.coef_table().values.tolist()])
    if entry == "path":
        return repr(np.asarray(result.predict(beyond)).tolist())
    if entry == "acdc":
        return repr([result.table.values.tolist(), result.refit().predict(beyond).tolist()])
    return repr(result.scores.values.tolist())


def test_every_term_option_is_tried():
    assert set(TERM_OPTIONS) == set(terms._OPTIONS)


@pytest.mark.parametrize("option", TERM_OPTIONS)
@pytest.mark.parametrize("function", ["cvx", "inc_cvx", "s", "auto"])
@pytest.mark.parametrize("entry", ["fit", "path", "cross_validate", "acdc"])
def test_options_of_terms(data, entry, function, option):
    x = "k" if option == "levels" else "a"
    data = data.assign(y=data["y"] + 4 * data["a"].fillna(0) ** 2)
    plain = outcome(entry, f"y ~ {function}({x}) + b", data)
    changed = outcome(entry, f"y ~ {function}({x}, {option}={TERM_OPTIONS[option]}) + b", data)
    assert changed is None or changed != plain


@pytest.mark.parametrize("option", ["knots=3", "sp=5.0"])
def test_options_of_smooth_curves_are_refused_for_exact_ones(data, option):
    assert outcome("fit", f"y ~ cvx(a, {option})", data, smooth=False) is None


@pytest.mark.parametrize(
    ("entry", "option"),
    [
        (entry, option)
        for entry in ("fit", "path", "cross_validate", "acdc")
        for option in inspect.signature(getattr(sg, entry)).parameters
        if option not in CANNOT_SHOW
    ],
)
def test_options_of_entry_points(data, entry, option):
    formula = "count ~ a + b + g" if entry == "acdc" else "count ~ cvx(a) + inc(b) + z + t + g"
    plain, changed = (
        outcome(entry, formula, data, **more) for more in ({}, {option: OPTIONS[option]})
    )
    assert plain is not None and changed != plain
