import _thread
import doctest
import subprocess
import sys
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import shapegam as sg
from shapegam.sklearn import EXPECTED_FAILED_CHECKS, ShapeGAMClassifier, ShapeGAMRegressor
from shapegam.support import progress


def test_heavy_libraries_load_only_when_used():
    script = (
        "import sys, shapegam as sg; str(sg.fit('rings ~ auto(length)', "
        "sg.datasets.load('abalone')));"
        "print({'cvxpy', 'matplotlib', 'sklearn', 'statsmodels'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_docstring_examples():
    result = doctest.testmod(sg.api)
    assert result.attempted and not result.failed


@pytest.mark.filterwarnings("ignore::shapegam.ShapeGAMWarning")
@parametrize_with_checks(
    [ShapeGAMRegressor(), ShapeGAMClassifier()],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search(table):
    pipeline = make_pipeline(StandardScaler(), ShapeGAMRegressor())
    search = GridSearchCV(pipeline, {"shapegamregressor__shapes": ["lin", ["cvx", "inc"]]}, cv=3)
    assert search.fit(table[["a", "b"]].to_numpy(), table["y"]).best_params_ == {
        "shapegamregressor__shapes": ["cvx", "inc"]
    }
    classifier = ShapeGAMClassifier("cvx(a) + inc(b) + g").fit(table[["a", "b", "g"]], table["hit"])
    expected = sg.fit("hit ~ cvx(a) + inc(b) + g", table, family="binomial").fitted
    np.testing.assert_allclose(classifier.predict_proba(table[["a", "b", "g"]])[:, 1], expected)


def test_a_dask_cluster_gives_identical_results(table):
    def work(n_jobs):
        return [
            sg.cross_validate(
                "y ~ cvx(a) + b + g", table, penalty="lasso", folds=4, n_jobs=n_jobs
            ).scores,
            sg.fit("y ~ auto(a) + auto(z)", table).bootstrap(8, n_jobs=n_jobs),
            sg.simulate.recovery(80, 3, runs=6, active=2, n_jobs=n_jobs),
        ]

    alone = work(1)
    with (
        Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client,
        joblib.parallel_config(backend="dask"),
    ):
        together = work(-1)
        assert all(client.run(lambda: "shapegam" in sys.modules).values())
    for one, other in zip(alone, together, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


def test_progress_is_quiet_when_short_and_shown_when_long(table, capsys, monkeypatch):
    sg.path("y ~ a + b", table)
    capsys.readouterr()
    sg.path("y ~ a + b", table)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    sg.fit("y ~ auto(a) + inc(b)", table, method="misocp")
    assert "proving the pattern" in capsys.readouterr().err


def test_ctrl_c_stops_a_search_that_would_run_for_hours():
    data = sg.simulate.standard_problem(300, 30, 10).data
    sg.fit("y ~ auto(.)", data, smooth=False)  # compiles the kernels
    for _ in range(10):  # often enough that some land inside a kernel
        threading.Timer(0.4, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            sg.fit("y ~ auto(.)", data, method="misocp", smooth=False, time_limit=120)


def test_users_text_stays_text(table):
    name = r"<b>$\bad_$"
    data = table.rename(columns={"a": name, "z": "_z$"}).assign(g=table["g"] + r"<i>$\x$")
    formula = f"y ~ cvx(`{name}`) + `_z$` + g"
    for result in (
        sg.fit(formula, data),
        sg.path(formula, data, penalty="lasso"),
        sg.acdc(f"y ~ `{name}` + g", data),
    ):
        html = result._repr_html_()
        assert "&lt;b&gt;" in html and "<b>$" not in html and "<i>" not in html
        result.plot().canvas.draw()
