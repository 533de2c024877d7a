import numpy as np
import pytest
from scipy import linalg

import shapegam as sg
from shapegam.support.cholesky import cholesky, invert, null_space, resolved

ROOT = np.random.default_rng(0).normal(size=(6, 4))


@pytest.mark.parametrize("matrix", [[[1, 2], [2, 1]], [[1, np.nan], [np.nan, 1]], [[np.inf]]])
def test_failure_is_reported(matrix):
    with pytest.raises(sg.SolverError, match="not positive definite"):
        cholesky(np.array(matrix, dtype=float))


def test_inverses_in_any_units():
    units = 10.0 ** np.array([-12, 0, 3, 9])
    found = invert(ROOT.T @ ROOT * np.outer(units, units)) * np.outer(units, units)
    np.testing.assert_allclose(found, np.linalg.inv(ROOT.T @ ROOT), rtol=1e-10)


@pytest.mark.parametrize("size", [1.0, 1e-16])
def test_the_null_space(size):
    found = null_space(size * ROOT @ ROOT.T, 1e-10)
    expected = linalg.null_space(ROOT.T) if size == 1 else np.eye(6)
    assert found.shape == expected.T.shape
    assert linalg.subspace_angles(found.T, expected).max() < 1e-7


def test_rounding_is_no_information():
    rounding = 1e-13 * np.diag([1, -1, 1, -1, 1, -1])
    kept, inverse = resolved(ROOT @ ROOT.T + rounding, np.ones(6))
    np.testing.assert_allclose(kept, ROOT @ ROOT.T, atol=1e-11)
    np.testing.assert_allclose(inverse, np.linalg.pinv(ROOT @ ROOT.T, rcond=1e-10), atol=1e-9)
