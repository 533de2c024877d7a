"""The sorted-l1 kernel, against its closed form and cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

from shapegam.kernels import generators as gen
from shapegam.kernels import sorted_l1


def minimise_ranked(matrix, moment, coef, free, positive, weights, tolerance, rooted=False):
    """The first `free` coefficients are not ranked, and those from `positive` on are from 0 up."""
    places = np.arange(len(coef))
    table = gen.new_table(places, gen.PLAIN, places >= positive, places >= free)
    table[:, gen.COEF] = coef
    excess = sorted_l1.minimise_ranked(matrix, rooted, moment, table, weights, tolerance, 2_000)
    coef[:] = table[:, gen.COEF]
    return excess


def regression(seed, rows, columns):
    """Correlated columns with equal effects, so that coefficients form clusters."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return x, x @ rng.choice([-1.0, 0.0, 1.0], columns) + rng.normal(size=rows), rng


def dual_norm(gradient, weights):
    return np.max(np.cumsum(np.sort(np.abs(gradient))[::-1]) / np.cumsum(weights))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("size", [1, 8, 120])  # 120 is more than may enter in one round
def test_orthonormal_columns_give_the_proximal_operator(seed, size):
    rng = np.random.default_rng(seed)
    moment, weights = rng.normal(0, 2, size), np.sort(rng.uniform(0, 2.5, size))[::-1].copy()
    order, expected = np.argsort(-np.abs(moment)), np.empty(size)
    pooled = optimize.isotonic_regression(np.abs(moment)[order] - weights, increasing=False).x
    expected[order] = np.maximum(pooled, 0)
    coef = np.zeros(size)
    assert minimise_ranked(np.eye(size), moment, coef, 0, size, weights, 1e-12) < 1e-10
    np.testing.assert_allclose(coef, np.sign(moment) * expected, atol=1e-10)
    # Clusters and zeros are exact, not merely close.
    assert len(np.unique(np.abs(coef))) == len(np.unique(expected))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [60, 12])
@pytest.mark.parametrize(("free", "positive"), [(0, 18), (3, 18), (0, 0), (2, 10), (4, 1)])
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("rooted", [False, True])
def test_free_signed_and_non_negative_coefficients(seed, rows, free, positive, warm, rooted):
    x, y, rng = regression(seed, rows, 18)
    weights, c = rows * np.linspace(0.3, 0.02, 18 - free), cp.Variable(18)
    objective = cp.sum_squares(y - x @ c) / 2 + cp.dotsort(cp.abs(c[free:]), weights)
    expected = cp.Problem(
        cp.Minimize(objective), [c[positive:] >= 0] if positive < 18 else []
    ).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    coef = rng.normal(size=18).round(1) * warm  # rounding gives the start clusters to split
    coef[positive:] = np.abs(coef[positive:])
    matrix = x.T.copy() if rooted else x.T @ x
    assert minimise_ranked(matrix, x.T @ y, coef, free, positive, weights, 1e-11, rooted) < 1e-9
    np.testing.assert_allclose(coef, c.value, atol=1e-5)
    c.value = coef
    assert objective.value == pytest.approx(expected, rel=1e-8) and (coef[positive:] >= 0).all()


def test_the_first_coefficient_enters_at_the_dual_norm():
    x, y, _ = regression(0, 40, 10)
    weights = np.linspace(2, 1, 10)
    for factor in (1 + 1e-6, 1 - 1e-6):
        coef, scaled = np.zeros(10), factor * dual_norm(x.T @ y, weights) * weights
        minimise_ranked(x.T @ x, x.T @ y, coef, 0, 10, scaled, 1e-12)
        assert coef.any() == (factor < 1)


def test_copies_of_a_column_share_one_coefficient():
    x, y, _ = regression(1, 40, 5)
    x, coef = np.c_[x, x[:, 0], -x[:, 0]], np.zeros(7)
    minimise_ranked(x.T @ x, x.T @ (y + 3 * x[:, 0]), coef, 0, 7, np.linspace(8, 2, 7), 1e-12)
    assert coef[0] == coef[5] == -coef[6] > 0


def stopped_early(seed):
    """The excess that the kernel reports at a loose tolerance, and the dual norm's true excess."""
    x, y, _ = regression(seed, 100, 80)
    weights, coef = np.linspace(20, 2, 80), np.zeros(80)
    reported = minimise_ranked(x.T @ x, x.T @ y, coef, 0, 80, weights, 0.3)
    return reported, dual_norm(x.T @ (y - x @ coef), weights) - 1


@pytest.mark.parametrize("seed", range(5))
def test_a_loose_tolerance_stops_early_with_a_real_violation(seed):
    reported, true = stopped_early(seed)
    assert 0 < reported <= min(0.3, true + 1e-9)
