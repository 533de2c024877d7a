"""The best bounded curve, against a linear program in the curve's values."""

import numpy as np
import pytest
from scipy import optimize

from shapegam.kernels.bounded_cone import best_curve

# Whether the cone has left hinges, has right hinges or steps, and is stepped.
CONES = {
    "cvx": (True, True, False),
    "inc_cvx": (False, True, False),
    "dec_cvx": (True, False, False),
    "inc": (False, True, True),
}


def limits(shape, x):
    """Rows whose products with the values at x may not be negative."""
    slopes = np.diff(np.eye(len(x)), axis=0) / np.diff(x)[:, None]
    rows = {"inc": slopes, "dec": -slopes, "cvx": np.diff(slopes, axis=0)}
    return np.vstack([rows[part] for part in shape.split("_")])


def curve_of(mixture, x, stepped):
    total = np.zeros(len(x))
    for weight, level, first, second in mixture:
        left, right = np.maximum(x[int(first)] - x, 0), np.maximum(x - x[int(second)], 0)
        right = np.sign(right) if stepped else right
        total += weight * (level + 2 * sum(side / (side.max() or 1) for side in (left, right)))
    return total


@pytest.mark.parametrize("shape", CONES)
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("size", [2, 3, 10, 60])
def test_the_curve_is_feasible_and_attains_the_programs_optimum(shape, centred, size):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x, pull = np.cumsum(rng.lognormal(size=size)), rng.normal(size=size)
        share, rows = rng.dirichlet(np.ones(size)) * centred, limits(shape, x)
        program = optimize.linprog(-pull, -rows, np.zeros(len(rows)), [share], [0], (-1, 1))
        best, mixture = best_curve(pull, share, x, *CONES[shape])
        assert program.success and best == pytest.approx(-program.fun, abs=1e-9)

        curve = curve_of(mixture, x, CONES[shape][2])
        assert curve @ pull == pytest.approx(best, abs=1e-10)
        assert np.abs(curve).max() <= 1 + 1e-12 and abs(share @ curve) < 1e-12
        assert (rows @ curve >= -1e-10).all()
        assert mixture[:, 0].min() >= 0 and mixture[:, 0].sum() == pytest.approx(1)


@pytest.mark.parametrize("shape", CONES)
def test_no_centred_curve_gains_from_a_constant_residual(shape):
    share = np.random.default_rng(0).dirichlet(np.ones(12))
    best, _ = best_curve(3 * share, share, np.arange(12.0), *CONES[shape])
    assert best == pytest.approx(0, abs=1e-12)
