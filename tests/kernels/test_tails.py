"""Sums of draws and their order statistics, against SciPy's product and NumPy's sort."""

import numpy as np
import pytest
from scipy import sparse

from shapegam.kernels import tails

KINDS = {
    "normal": lambda z: z,
    "far from zero": lambda z: 1e9 + 1e-3 * z,
    "skewed": lambda z: np.exp(6 * z),
    "heavy": lambda z: 1 / z,
    "tied": lambda z: z.round(1),
    "mostly flat": lambda z: np.maximum(z - 1, 0),
    "constant": lambda z: 0 * z,
    "infinite": lambda z: np.where(np.abs(z) > 2, np.inf * z, z),
    "missing": lambda z: z + np.where(np.arange(z.shape[1]) % 2, np.nan, 0)[:, None],
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "rank"), [(2_000, 50), (2_000, 1), (2_000, 990), (7, 2)])
def test_order_statistics_are_those_of_a_sort(kind, count, rank):
    values = KINDS[kind](np.random.default_rng(rank).normal(size=(2, 100, count)))
    expected = np.sort(values)[..., [rank - 1, -rank]]
    np.testing.assert_array_equal(tails.order_statistics(values, rank), expected)


def test_ordinary_rows_need_no_sort():
    values, ends = np.random.default_rng(0).gamma(2, size=(500, 2_000)), np.empty((500, 2))
    tails._both_ends(values, 50, ends)
    assert np.isfinite(ends).all()


def test_combine_is_a_sparse_product():
    rng = np.random.default_rng(0)
    design = sparse.csr_array(rng.normal(size=(60, 9)) * (rng.random((60, 9)) < 0.3))
    offset, draws, sums = rng.normal(size=60), rng.normal(size=(9, 37)), np.empty((60, 37))
    tails.combine(design.indptr, design.indices, design.data, offset, draws, sums)
    np.testing.assert_allclose(sums, design @ draws + offset[:, None], atol=1e-13)
