import numpy as np
import pytest

import shapegam as sg
from shapegam.design.rebasing import orthonormalise
from shapegam.solvers.backends import backend_for
from shapegam.solvers.program import Program
from shapegam.solvers.ranked import RankedSolver
from shapegam.solvers.sup_norm import SupSolver
from shapegam.terms.penalties import Lasso, Penalty, Ridge, SortedL1, SupNorm


@pytest.fixture
def program(table):
    problem = orthonormalise(sg.fit("y ~ cvx(a) + b", table[:80])._frame.problem).problem
    return Program(problem, (problem.terms[0].exact_basis("cvx"),))


def with_basis(program, *penalties):
    return Program(program.problem, (program.bases[0].penalised(*penalties),))


def test_a_solver_refuses_a_penalty_that_it_lacks(program):
    native, outside = (backend_for(name, program.problem) for name in ("native", "clarabel"))
    for solve, refused in [
        (native, with_basis(program, SupNorm(1.0))),
        (native, program.penalised(SortedL1(np.ones(2)))),
        (lambda each, _: SupSolver(each), with_basis(program, Ridge(1.0))),
        (lambda each, _: RankedSolver(each), with_basis(program, Lasso(1.0))),
        (outside, with_basis(program, Penalty(1.0))),
    ]:
        with pytest.raises(sg.SolverError, match="cannot take"):
            solve(refused, None)


def test_penalties_together_match_clarabel(program):
    both = with_basis(program, Ridge(0.3), Lasso(0.5)).penalised(
        Ridge(2.0), Lasso(np.array([0, 9.0]))
    )
    ours, theirs = (backend_for(name, both.problem)(both, None) for name in ("native", "clarabel"))
    assert ours.penalty > 1 and ours.objective == pytest.approx(theirs.objective, rel=1e-8)
    np.testing.assert_allclose(ours.eta, theirs.eta, atol=1e-4)
