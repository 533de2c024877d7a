"""The running sums, against generators written out as dense matrices."""

import itertools

import numpy as np
import pytest
from scipy import linalg

from shapegam.kernels import generators as gen
from shapegam.kernels.generators import (
    COEF,
    CONSTANT,
    EITHER,
    KIND,
    KNOT,
    LEFT,
    OFF,
    PLAIN,
    RIGHT,
    STEP,
)


def generator(kind, knot, x):
    return {
        PLAIN: 1.0 * (x == knot),
        RIGHT: np.maximum(x - knot, 0),
        LEFT: np.maximum(knot - x, 0),
        STEP: 1.0 * (x >= knot),
        CONSTANT: np.ones(len(x)),
    }[kind]


def dense(table):
    """Each generator (columns) at each knot (rows)."""
    return np.column_stack([generator(row[KIND], row[KNOT], table[:, KNOT]) for row in table])


def model(seed):
    """Three plain columns and three curves, one uncentred; and the matrix T that they stand for."""
    rng = np.random.default_rng(seed)
    tables, shares, blocks = [gen.new_table(np.zeros(3), PLAIN, EITHER)], [np.zeros(3)], [np.eye(3)]
    for size, centred in ((12, True), (2, True), (9, False)):
        kinds = rng.choice([PLAIN, RIGHT, LEFT, STEP], size)
        kinds[rng.integers(size)] = CONSTANT
        tables.append(gen.new_table(np.sort(rng.normal(size=size)), kinds, EITHER))
        shares.append(rng.dirichlet(np.ones(size)) * centred)
        block = dense(tables[-1])
        blocks.append(block - (shares[-1] @ block) * (kinds != CONSTANT))
    start = np.cumsum([len(each) for each in tables])
    return np.vstack(tables), start, np.concatenate(shares), linalg.block_diag(*blocks), rng


@pytest.mark.parametrize("seed", range(10))
def test_to_generators_is_the_transposed_matrix(seed):
    table, start, share, matrix, rng = model(seed)
    rows = rng.normal(size=(len(table), 4))
    found = gen.to_generators(rows, table, start, share)
    np.testing.assert_allclose(found, matrix.T @ rows, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_to_values_is_the_matrix(seed):
    table, start, share, matrix, rng = model(seed)
    table[:, COEF] = rng.normal(size=len(table))
    found = gen.to_values(table, start, share)
    np.testing.assert_allclose(found, [*matrix @ table[:, COEF], 0], atol=1e-12)


@pytest.mark.parametrize("kind", [RIGHT, LEFT, STEP])
@pytest.mark.parametrize("sign", [1, -1, EITHER])
@pytest.mark.parametrize("cost", [0.0, 0.3])
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("origin", [0.0, 1e9])  # as for dates, where raw moments would cancel
def test_price_is_each_generators_excess_gradient(kind, sign, cost, centred, origin):
    rng = np.random.default_rng(0)
    values, weight = origin + np.sort(rng.uniform(0, 3, 40)), rng.uniform(0.2, 3, 40)
    # The second differences of a fading wave, so that hinges of both signs are violated.
    wave = 20 * np.sin(np.linspace(0, 4 * np.pi, 42)) * np.hanning(42)
    residual = np.diff(wave, 2) + 0.05 * rng.normal(size=40)
    if centred:  # the caller centres the residual
        residual -= weight * residual.sum() / weight.sum()
    expected = np.zeros(40)
    # At the far end, a step is the constant and a hinge the line; the table holds those itself.
    for v in range(39) if kind == LEFT else range(1, 40):
        column = generator(kind, values[v], values)
        column = column - centred * np.average(column, weights=weight)
        gradient = column @ residual
        excess = (abs(gradient) if sign == EITHER else sign * gradient) - cost
        if excess > 0:
            expected[v] = np.sign(gradient) * excess / np.sqrt(weight @ column**2)
    assert expected.any()
    found = gen.price(residual, weight, values, kind, sign, cost, centred)
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("tolerance", [0.0, 1.0, 10.0])
def test_refine_drops_the_idle_and_adds_the_worst_of_each_gap(seed, tolerance):
    rng, values = np.random.default_rng(seed), np.arange(30.0)
    inner = np.sort(rng.choice(values[1:-1], 6, replace=False))
    table = gen.new_table(np.r_[0, inner, 29], np.r_[[RIGHT] * 7, CONSTANT], np.r_[[-1] * 7, OFF])
    table[1:-1, COEF] = -rng.random(6) * (rng.random(6) < 0.6)
    kept = table[(table[:, COEF] != 0) | np.isin(table[:, KNOT], [0, 29])]
    prices = -np.abs(rng.normal(size=(2, 30))) * (rng.random((2, 30)) < 0.3)
    prices[:, np.isin(values, kept[:, KNOT])] = 0  # generators in use are at their optimum

    expected = list(kept)
    for low, high in itertools.pairwise(kept[:, KNOT]):
        inside = np.abs(prices) * ((low < values) & (values < high))
        side, place = np.unravel_index(inside.argmax(), inside.shape)
        if inside.max() > tolerance:
            expected += list(gen.new_table(values[[place]], (RIGHT, LEFT)[side], -1, 0.25))

    found, worst = gen.refine(table, values, *prices, RIGHT, -1, 0.25, tolerance)
    np.testing.assert_array_equal(found, sorted(expected, key=lambda row: row[KNOT]))
    assert worst == np.abs(prices).max()


def test_slope_matrix_is_the_difference_quotient():
    knots = np.sort(np.random.default_rng(0).normal(size=13))
    table = gen.new_table(knots, np.r_[[STEP, RIGHT, LEFT] * 4, CONSTANT], EITHER)
    expected = np.diff(dense(table), axis=0) / np.diff(knots)[:, None]
    np.testing.assert_allclose(gen.slope_matrix(table), expected, atol=1e-10)


def test_only_generators_that_are_off_are_out_of_use():
    table = gen.new_table(np.arange(4.0), RIGHT, np.array([1, OFF, -1, EITHER]))
    assert gen.in_use(table).tolist() == [True, False, True, True]
