"""Precision, time limits and progress of SCIP and MOSEK."""

from types import SimpleNamespace

import numpy as np
import pytest

import shapegam as sg
from shapegam.solvers import outside


def test_scip_resolves_slight_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 60)
    data = {"x": x, "y": np.abs(x) + rng.normal(0, 0.001, 60)}
    ours, theirs = (sg.fit("y ~ cvx(x)", data, smooth=False, solver=s) for s in ("native", "scip"))
    assert theirs.deviance == pytest.approx(ours.deviance, rel=1e-4)


@pytest.mark.filterwarnings("ignore::shapegam.ShapeWarning")
def test_scip_keeps_to_any_time_limit():
    options = {"method": "misocp", "smooth": False, "solver": "scip"}
    small = sg.simulate.standard_problem(20, 2, 1).data
    assert sg.fit("y ~ auto(.)", small, time_limit=np.inf, **options).selection.optimal
    with pytest.warns(sg.ConvergenceWarning, match="not proven"):
        sg.fit("y ~ auto(.)", sg.simulate.standard_problem(300, 8).data, time_limit=0.5, **options)


def test_ctrl_c_inside_scip_is_no_time_out():
    with pytest.raises(KeyboardInterrupt):
        outside._progress("scip", {"model": SimpleNamespace(getStatus=lambda: "userinterrupt")})


def test_moseks_bound_and_nodes_are_read_from_its_task():
    """Without a licence, a stand-in answers for the task; the names are checked by MOSEK itself."""
    mosek = pytest.importorskip("mosek")
    answers = {
        mosek.dinfitem.mio_obj_int: 5.0,
        mosek.dinfitem.mio_obj_bound: 3.5,
    }
    counts = {mosek.iinfitem.mio_obj_bound_defined: 1, mosek.iinfitem.mio_num_relax: 17}
    task = SimpleNamespace(getnumintvar=lambda: 4, getdouinf=answers.get, getintinf=counts.get)
    assert outside._progress("mosek", {"task": task}) == (17, 1.5)
    with mosek.Task() as real:
        for name, value in outside._settings("mosek", np.inf, True)["mosek_params"].items():
            real.putnadouparam(name, value)
        assert real.getdouparam(mosek.dparam.mio_tol_abs_relax_int) == 1e-9
