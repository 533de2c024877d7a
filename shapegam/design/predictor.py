"""The linear predictor, for training rows and new ones alike."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from shapegam.kernels import hats
from shapegam.support.arrays import Array, Sparse
from shapegam.terms.base import Term
from shapegam.terms.effect import Effect
from shapegam.terms.factor import Factor


def dense_places(columns: Array, factors: Sequence[Factor]) -> Array:
    """The dense columns' places among the parametric ones: those that the factors leave."""
    dense = np.ones(len(columns) + sum(factor.width for factor in factors), dtype=bool)
    for factor in factors:
        dense[factor.places] = False
    return np.flatnonzero(dense)


def parametric_matrix(columns: Array, factors: Sequence[Factor]) -> Sparse:
    """All the parametric columns in their places, (n, width)."""
    places = np.concatenate([dense_places(columns, factors), *(f.places for f in factors)])
    parts = [sparse.csr_array(columns.T), *(factor.matrix() for factor in factors)]
    return sparse.hstack(parts, format="csr")[:, np.argsort(places)] if factors else parts[0]


def linear_predictor(
    beta: Array, columns: Array, factors: Sequence[Factor], fitted: Iterable[tuple[Term, Effect]]
) -> Array:
    """Coefficients (K, width) times the parametric columns, plus the terms' effects: (K, n)."""
    eta = np.zeros((len(beta), columns.shape[1]))
    dense = beta[:, dense_places(columns, factors)] if factors else beta
    hats.add_columns(np.ascontiguousarray(dense), columns, eta)
    for factor in factors:
        eta += factor.times(beta[:, factor.places])
    for term, effect in fitted:
        eta[term.output] += term.contribution(effect)
    return eta
