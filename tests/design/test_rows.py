"""The row source and the elimination of a factor, against the design written out as a matrix."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem
from shapegam.design.products import Reduced
from shapegam.losses import resolve_loss
from shapegam.terms import TERMS
from shapegam.terms.axis import Axis
from shapegam.terms.factor import Factor

KNOTS = np.array([0, 0.2, 0.7, 1])


def source_and_matrix(n, outputs):
    """Two dense columns, two factors and two curves; the last factor's columns come last."""
    rng = np.random.default_rng([n, outputs])
    columns, axes = rng.normal(size=(2, n)), [Axis(rng.random(n)), Axis(*rng.random((2, n)))]
    small = Factor(rng.integers(0, 3, n), 1.0 * (rng.random(n) < 0.8), 3, first=2)
    large = Factor(rng.integers(0, 7, n), rng.normal(size=n), 7, first=5)
    terms = [TERMS["smooth curve"]("x", a, ("s",), k % outputs) for k, a in enumerate(axes)]
    zeros, loss = np.zeros((outputs, n)), resolve_loss("multinomial")
    problem = Problem(zeros, np.ones(n), zeros, loss, columns, (small, large), tuple(terms))
    problem = replace(problem, groups=rng.integers(0, 4, n))
    bases = [term.coarse_basis("s", KNOTS) for term in terms]
    plain, levels = (np.eye(f.width)[f.codes] * f.sizes[:, None] for f in (small, large))
    parts = [block_diag(*[np.c_[columns.T, plain]] * outputs)]
    for term in terms:
        hats = np.array([np.interp(term.axis.x, KNOTS, unit) for unit in np.eye(4)])
        parts.append(np.kron(np.eye(outputs)[:, [term.output]], term.axis.times(hats).T))
    matrix = np.hstack([*parts, block_diag(*[levels] * outputs)]).reshape(outputs, n, -1)
    roots = rng.normal(size=(outputs, outputs + 1, n))
    weight = np.ascontiguousarray(np.einsum("kan,lan->kln", roots, roots))
    source = Layout(problem, bases, [basis.table() for basis in bases]).rows
    return source, matrix, weight, rng.normal(size=(outputs, n))


# 50,000 rows are summed in parts.
@pytest.mark.parametrize(("n", "outputs"), [(60, 1), (200, 2), (200, 3), (50_000, 1), (50_000, 2)])
def test_it_solves_the_same_least_squares(n, outputs):
    source, matrix, weight, target = source_and_matrix(n, outputs)
    gram = np.einsum("knp,kln,lnq->pq", matrix, weight, matrix, optimize=True)
    # Hats add up to one, so only a ridge makes the solution unique.
    inverse = np.linalg.inv(gram + 0.5 * np.eye(len(gram)))
    expected = inverse @ np.einsum("knp,kn->p", matrix, target)

    for _ in range(2):  # the second time, the dense block comes from the cache
        reduced = Reduced(source.products(weight, target), np.full(7, 0.5))
        covariance = np.linalg.inv(reduced.gram + 0.5 * np.eye(len(reduced.gram)))
        values = covariance @ reduced.moment
        levels = reduced.levels(values)
        np.testing.assert_allclose(np.append(values, levels), expected, atol=1e-8)
    np.testing.assert_allclose(
        source.predict(np.append(values, 0), levels), matrix @ expected, atol=1e-8
    )
    variances = np.sum(matrix @ inverse * matrix, axis=2)
    np.testing.assert_allclose(source.variances(covariance, reduced), variances, rtol=1e-7)


def test_sums_by_cluster():
    source, matrix, _, rows = source_and_matrix(200, 2)
    members = source.problem.groups == np.arange(4)[:, None]
    expected = members @ np.einsum("knp,kn->np", matrix[:, :, :-14], rows)
    np.testing.assert_allclose(
        source.group_sums(rows, source.problem.groups, 4), expected, atol=1e-11
    )
