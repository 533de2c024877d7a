"""Running a cvxpy problem on MOSEK, SCIP or Clarabel, and reading what the solver knows."""

import warnings
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from shapegam.errors import SolverError

_LONGEST = 1e9  # seconds; the solvers refuse infinity


@dataclass(frozen=True)
class Report:
    """Whether the optimum was reached; for integers, the nodes and the incumbent less the bound."""

    optimal: bool
    nodes: int = 0
    shortfall: float = np.inf


def _settings(solver: str, seconds: float | None, tight: bool) -> dict[str, Any]:
    if solver == "clarabel":
        # The program is scaled already. Clarabel's own scaling makes it stop early on steep
        # curves, and its default switch of strategy makes it fail on exponential cones.
        settings = {"equilibrate_enable": not tight, "min_switch_step_length": 1e-3}
        names = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
        aims = dict.fromkeys(names, 1e-10 if tight else 1e-8)
        return settings | aims | {f"reduced_{name}": 1e-6 for name in names}
    if solver == "scipy":
        return {"scipy_options": {"method": "highs-ipm"}}  # with a crossover to a vertex
    limit = min(_LONGEST if seconds is None else seconds, _LONGEST)
    if solver == "scip":
        return {"scip_params": {"limits/time": limit}}
    if seconds is None:
        return {"accept_unknown": True}  # a stalled solution is reported as not converged
    # A binary of 1e-5, the default tolerance, would let a curve that is off reach B / 100,000.
    limits = {"OPTIMIZER_MAX_TIME": limit, "MIO_TOL_REL_GAP": 1e-7, "MIO_TOL_ABS_RELAX_INT": 1e-9}
    return {"mosek_params": {f"MSK_DPAR_{name}": value for name, value in limits.items()}}


def _progress(solver: str, raw: Any) -> tuple[int, float]:
    """The nodes and the shortfall, from the solver's own record before cvxpy discards it."""
    if solver == "scip":
        model = raw["model"]
        if model.getStatus() == "userinterrupt":  # SCIP takes Ctrl-C for itself
            raise KeyboardInterrupt
        return model.getNNodes(), model.getPrimalbound() - model.getDualbound()
    if solver == "mosek" and "task" in raw and (task := raw["task"]).getnumintvar():
        import mosek

        items = mosek.dinfitem.mio_obj_int, mosek.dinfitem.mio_obj_bound
        best, bound = map(task.getdouinf, items)
        bounded = task.getintinf(mosek.iinfitem.mio_obj_bound_defined)
        return task.getintinf(mosek.iinfitem.mio_num_relax), best - bound if bounded else np.inf
    return 0, np.inf


def run(problem: Any, solver: str, seconds: float | None = None, tight: bool = True) -> Report:
    """Solve a cvxpy problem with the named solver."""
    settings, progress = _settings(solver, seconds, tight), (0, np.inf)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")  # the caller reports it
            data, chain, inverse = problem.get_problem_data(solver.upper(), solver_opts=settings)
            raw = chain.solve_via_data(problem, data, solver_opts=settings)
            progress = _progress(solver, raw)
            problem.unpack_results(raw, chain, inverse)
    except Exception as error:
        if "license" in str(error).lower():
            raise SolverError(
                f"solver='mosek' found no valid licence ({error}). Put mosek.lic in the folder "
                "mosek of your home folder, or use solver='native', which needs none."
            ) from error
        if not isinstance(error, cp.SolverError):
            raise
        if tight and solver == "clarabel":
            return run(problem, solver, seconds, tight=False)
        if seconds is None:
            raise SolverError(
                f"solver={solver!r} failed on this program. Use solver='native'."
            ) from error
        return Report(False, progress[0])  # out of time before the first feasible point
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise SolverError(
            f"solver={solver!r} ended with status {problem.status!r}. Use solver='native'."
        )
    close = solver == "clarabel" and problem.status == cp.OPTIMAL_INACCURATE
    return Report(problem.status == cp.OPTIMAL or close, *progress)
