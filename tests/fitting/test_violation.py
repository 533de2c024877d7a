"""The optimality check that a fit reports."""

import shapegam as sg
from shapegam.kernels import active_set
from shapegam.solvers.native import Solver


def test_violation_is_measured(table, monkeypatch):
    formula = "y ~ cvx(a) + inc(b)"
    assert 0 < sg.fit(formula, table).violation < 1e-8
    assert 0 < sg.fit(formula, table, solver="clarabel").violation < 1e-6

    def stops_short(self, gram, moment, tolerance):
        return active_set.minimise(gram, 0.9 * moment, self.table, tolerance)[1]

    monkeypatch.setattr(Solver, "_minimise", stops_short)
    assert sg.fit(formula, table).violation > 0.01
