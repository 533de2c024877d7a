"""The active-set kernel, against scipy's NNLS and cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

from shapegam.kernels.active_set import largest_violation, minimise
from shapegam.kernels.generators import COEF, COST, EITHER, OFF, PLAIN, SIGN, new_table
from shapegam.support.runtime import computing


def regression(seed, rows, columns):
    """Correlated columns, a response, and the generator for further draws."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return x, x @ rng.normal(size=columns) + rng.normal(size=rows), rng


def table_of(count, sign, cost=0.0):
    return new_table(np.zeros(count), PLAIN, sign, cost)


def solve(x, y, table):
    """The minimum of half the residual sum of squares, plus the costs."""
    value, solved = minimise(x.T @ x, x.T @ y, table, 1e-11)
    assert solved
    return value + y @ y / 2


@pytest.mark.parametrize("seed", range(10))
def test_non_negative_least_squares(seed):
    x, y, _ = regression(seed, 60, 25)
    table, (expected, norm) = table_of(25, 1), optimize.nnls(x, y)
    assert solve(x, y, table) == pytest.approx(norm**2 / 2, rel=1e-10)
    np.testing.assert_allclose(table[:, COEF], expected, atol=1e-9)
    np.testing.assert_array_equal(table[:, COEF] == 0, expected == 0)


def test_free_signs_give_least_squares_in_any_units():
    x, y, _ = regression(0, 40, 9)
    table, units = table_of(9, EITHER), np.logspace(-6, 6, 9)
    solve(x * units, y, table)
    np.testing.assert_allclose(table[:, COEF] * units, np.linalg.lstsq(x, y)[0], rtol=1e-9)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("rows", [50, 12])
@pytest.mark.parametrize("warm", [False, True])
def test_mixed_signs_and_costs(seed, rows, warm):
    x, y, rng = regression(seed, rows, 20)
    sign = rng.permutation(np.resize([1, -1, EITHER, OFF], 20))
    cost = rng.uniform(0.5, 8, 20) * (rng.random(20) < 0.8)
    table, signed = table_of(20, sign, cost), np.abs(sign) == 1
    if warm:
        table[:, COEF] = np.where(
            signed, sign * rng.random(20), rng.normal(size=20) * (sign != OFF)
        )
    c = cp.Variable(20)
    expected = cp.Problem(
        cp.Minimize(cp.sum_squares(y - x @ c) / 2 + cost @ cp.abs(c)),
        [cp.multiply(sign[signed], c[signed]) >= 0, c[sign == OFF] == 0],
    ).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    assert solve(x, y, table) == pytest.approx(expected, rel=1e-8)
    coef = table[:, COEF]
    np.testing.assert_allclose(coef, c.value, atol=1e-5)
    assert (sign * coef)[signed].min() >= 0 and not coef[sign == OFF].any()
    assert largest_violation(x.T @ x, x.T @ y, table) < 1e-9


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_dependent_and_empty_columns(seed, start):
    """The coefficients are not unique, but the fitted values are."""
    x, y, _ = regression(seed, 30, 8)
    x = np.c_[x, x[:, :3], x[:, 3] + x[:, 4], -x[:, 5], np.zeros(30)]
    table = table_of(14, 1)
    table[:, COEF] = start
    solve(x, y, table)
    # NNLS gets the same cone, without the columns that add nothing to it.
    needed = x[:, [*range(8), 12]]
    np.testing.assert_allclose(x @ table[:, COEF], needed @ optimize.nnls(needed, y)[0], atol=1e-8)
    assert table[:, COEF].min() >= 0 and table[-1, COEF] == 0


@pytest.mark.parametrize("seed", range(5))
def test_hinges_at_every_point(seed):
    """Neighbouring hinges are nearly collinear, as in every exact fit."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.random(150))
    x, y = np.maximum(t[:, None] - t[:-1], 0), t**2 + rng.normal(0, 0.05, 150)
    table = table_of(149, 1)
    solve(x, y, table)
    np.testing.assert_allclose(x @ table[:, COEF], x @ optimize.nnls(x, y)[0], atol=1e-7)


def test_the_tolerance_is_on_the_gradient_over_the_norm():
    for tolerance, expected in ((2.9, 1.5), (3.1, 0.0)):
        table = table_of(1, 1)
        assert minimise(np.array([[4.0]]), np.array([6.0]), table, tolerance)[1]
        assert table[0, COEF] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_violation_is_the_steepest_feasible_descent(seed):
    x, y, rng = regression(seed, 20, 4)
    sign = rng.choice([1, -1, EITHER, OFF], 4)
    table = table_of(4, sign, rng.uniform(0, 20, 4))
    table[:, COEF] = np.where(sign == EITHER, rng.choice([-1, 1], 4), sign % 2 * sign)
    table[:, COEF] *= rng.uniform(0.1, 1, 4) * (rng.random(4) < 0.5)

    def objective(coef):
        return np.sum((y - x @ coef) ** 2) / 2 + table[:, COST] @ np.abs(coef)

    rates = [0.0]
    for j in np.flatnonzero(sign != OFF):
        for step in (-1e-6, 1e-6):
            moved = table[:, COEF] + step * (np.arange(4) == j) / np.linalg.norm(x[:, j])
            if table[j, SIGN] * moved[j] >= 0:
                rates.append((objective(table[:, COEF]) - objective(moved)) / 1e-6)
    assert largest_violation(x.T @ x, x.T @ y, table) == pytest.approx(max(rates), abs=1e-5)


def test_a_large_factorisation_sees_a_ctrl_c(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(computing, "check_interrupt", interrupt)
    table = new_table(np.zeros(1_100), PLAIN, EITHER)
    with pytest.raises(KeyboardInterrupt):
        minimise(np.eye(1_100), np.ones(1_100), table, 0.0)
