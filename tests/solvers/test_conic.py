"""The programs stated in cvxpy, on Clarabel and SCIP; on MOSEK wherever a licence exists."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import shapegam as sg
from shapegam.design.rebasing import orthonormalise
from shapegam.selection import mixed_integer
from shapegam.selection.pilot import run_pilot
from shapegam.simulate import standard_problem
from shapegam.solvers import outside

pytestmark = pytest.mark.filterwarnings(
    "ignore::shapegam.ShapeWarning", "ignore::shapegam.SeparationWarning"
)


def licensed():
    try:
        sg.fit("y ~ x", {"x": [0, 1, 2], "y": [0, 1, 3]}, solver="mosek")
    except sg.SolverError:
        return False
    return True


MOSEK = pytest.param("mosek", marks=pytest.mark.skipif(not licensed(), reason="no MOSEK licence"))
RESPONSES = {"gaussian": "y", "binomial": "hit", "poisson": "count", "multinomial": "kind"}


@pytest.mark.parametrize("solver", ["clarabel", MOSEK])
@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("smooth", [True, False])
def test_final_fit(table, solver, family, smooth):
    formula, data = (
        f"{RESPONSES[family]} ~ cvx(a) + inc(b) + g + offset(z / 4)",
        table.round({"a": 1, "b": 1}),
    )
    ours, theirs = (
        sg.fit(formula, data, family=family, weights="k", smooth=smooth, solver=s)
        for s in ("native", solver)
    )
    assert theirs.deviance == pytest.approx(ours.deviance, rel=1e-6)
    np.testing.assert_allclose(theirs.fitted, ours.fitted, atol=2e-3)
    assert f"{solver} solver" in str(theirs)


@pytest.mark.parametrize("solver", ["clarabel", MOSEK])
@pytest.mark.parametrize("method", ["lasso", "backfit"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_lasso_and_backfitting(solver, method, family):
    data = standard_problem(80, 3, 2, family=family, seed=5).data.round(1)
    data["y"] += 1  # with zero counts at an edge, the exact fit would be infinite
    options = {"method": method, "alpha": 0.02, "smooth": False, "family": family}
    ours, theirs = (
        sg.fit("y ~ auto(x1) + auto(x2) + mono(x3)", data, solver=s, **options)
        for s in ("native", solver)
    )
    assert theirs.pattern.equals(ours.pattern)
    assert theirs.selection.objective == pytest.approx(ours.selection.objective, rel=1e-6)


@pytest.mark.parametrize("solver", ["scip", MOSEK])
@pytest.mark.parametrize(
    ("seed", "function", "alpha", "smooth"),
    [(0, "auto", 0.01, False), (1, "mono", 0.02, False), (2, "auto", None, True)],
)
def test_misocp(solver, seed, function, alpha, smooth, monkeypatch):
    data = standard_problem(30, 3, 2, correlation=0.6, noise=0.2, seed=seed).data
    options = {"method": "misocp", "alpha": alpha, "smooth": smooth}
    ours = sg.fit(f"y ~ {function}(.)", data, **options)
    # The outside solver must find the optimum itself, not inherit it from the search.
    original = mixed_integer.branch_and_cut
    monkeypatch.setattr(
        mixed_integer, "branch_and_cut", lambda c, _, *rest: original(c, c.within(), *rest)
    )
    theirs = sg.fit(f"y ~ {function}(.)", data, solver=solver, **options)
    assert theirs.selection.optimal and theirs.pattern.equals(ours.pattern)
    assert theirs.deviance == pytest.approx(ours.deviance, rel=1e-4)
    assert "within B" in str(theirs)


def logistic_case():
    data = standard_problem(120, 2, 1, family="binomial", seed=3).data
    model = sg.fit(
        "y ~ auto(., shapes=['zero', 'cvx', 'ccv'])",
        data,
        family="binomial",
        method="misocp",
        alpha=0.005,
        smooth=False,
    )
    problem = orthonormalise(model._frame.problem).problem
    return model, run_pilot(problem, tuple(v.menu for v in problem.terms), 0.005).criterion


def test_logistic_misocp_by_fixing_its_binaries():
    model, criterion = logistic_case()
    values = {}
    for pattern in itertools.product(*criterion.menus):
        program = mixed_integer.state(criterion, 1e3, pattern)[0].cvxpy_problem()
        assert outside.run(program, "clarabel").optimal
        values[pattern] = program.value
    assert min(values, key=values.get) == tuple(model.pattern)
    assert min(values.values()) / 120 == pytest.approx(model.selection.objective, rel=1e-6)


def test_programs_compile_for_mosek(table, monkeypatch):
    program = mixed_integer.state(logistic_case()[1], 1e3)[0].cvxpy_problem()
    assert program.is_mixed_integer() and program.get_problem_data("MOSEK")[0]
    compiled, run = [], outside.run

    def compile_then_solve(problem, solver, seconds=None):
        compiled.append(problem.get_problem_data("MOSEK")[0])
        return run(problem, "clarabel", seconds)

    monkeypatch.setattr(outside, "run", compile_then_solve)
    for family, response in RESPONSES.items():
        sg.fit(
            f"{response} ~ auto(a) + inc(b)",
            table[:60],
            family=family,
            method="lasso",
            alpha=0.02,
            solver="mosek",
        )
    for penalty in ("slope", "spam", "sup"):
        sg.path("y ~ cvx(a) + z", table[:60], penalty=penalty, alphas=[0.05], solver="mosek")
    assert len(compiled) >= 11 and all(compiled)


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("y", {"solver": "clarabel", "method": "misocp"}, "no integer variables.*'scip'"),
        ("hit", {"solver": "scip", "family": "binomial"}, "no exponential cone"),
        ("size", {"solver": "clarabel", "family": "gamma"}, "not gamma.*native"),
    ],
)
def test_a_solver_that_cannot_is_not_swapped(table, response, options, message):
    with pytest.raises(sg.SolverError, match=message):
        sg.fit(f"{response} ~ auto(a)", table, **options)


def test_missing_package(table, monkeypatch):
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["CLARABEL"])
    with pytest.raises(sg.SolverError, match="pip install pyscipopt"):
        sg.fit("y ~ cvx(a)", table, solver="scip")


@pytest.mark.skipif(licensed(), reason="there is a MOSEK licence")
def test_missing_licence(table):
    pytest.importorskip("mosek")
    with pytest.raises(sg.SolverError, match=r"(?s)licence.*solver='native'"):
        sg.fit("y ~ cvx(a)", table, solver="mosek")
