"""A least-squares step whose surfaces must keep their shapes."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from shapegam.errors import SolverError
from shapegam.kernels import generators as gen
from shapegam.kernels.inequalities import pushes
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert, resolved
from shapegam.terms.inequalities import Inequalities

# Rules are met with this much to spare, in the units of the fit, so that rounding breaks none.
_SPARE = 1e-9


def _over_generators(rules: Inequalities, table: Array, start: Array, used: Array) -> Inequalities:
    # A difference does not see the centring, which would make this matrix dense.
    to_values = sparse.csr_array(gen.value_matrix(table, start, np.zeros(len(table)))[:, used])
    return replace(rules, forms=rules.forms @ to_values)


def held_inverse(
    inverse: Array, face: Array, table: Array, start: Array, rules: Inequalities, size: float
) -> Array:
    """The inverse of the curvature over a `face`, without the moves that binding rules forbid."""
    own = _over_generators(rules, table, start, face)
    errors = np.sqrt(np.maximum((own.forms * (own.forms @ inverse)).sum(axis=1), 1e-300))
    forms = own.binding(own.forms @ table[face, gen.COEF], 10 * _SPARE * size * errors)
    if not forms.shape[0]:
        return inverse
    moved = forms @ inverse
    covariance = forms @ moved.T
    return inverse - moved.T @ resolved(covariance, np.diag(covariance))[1] @ moved


def minimise_within(
    gram: Array, moment: Array, table: Array, start: Array, rules: Inequalities, size: float
) -> float:
    """Minimise c'Gc/2 - m'c under the table's signs and the rules on the slots' values.

    Writes the coefficients into the table, and returns the largest breach, in standard errors.
    `size` is the norm of the response.
    """
    used = np.flatnonzero(gen.in_use(table) & (np.diag(gram) > 0))
    try:
        signs, inverse = table[used, gen.SIGN], invert(gram[np.ix_(used, used)])
    except SolverError:  # wild weights leave only rounding; the fit then says that it stopped short
        return size
    own = _over_generators(rules, table, start, used)
    signed, count = np.flatnonzero(signs), own.forms.shape[0]
    own = own.with_singles(sparse.diags_array(signs, format="csr")[signed])
    moved = own.forms @ inverse
    covariance, coef = own.forms @ moved.T, inverse @ moment[used]
    coef += inverse @ (moment[used] - gram[np.ix_(used, used)] @ coef)
    errors = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    spare = _SPARE * size * errors * (np.arange(len(errors)) < count)
    covariance, tolerance = np.ascontiguousarray(covariance), _SPARE * size / 100
    push = pushes(covariance, (own.forms @ coef - spare)[None], own.groups, tolerance)[0]
    coef += push @ moved
    coef[signed[(push[count:] > 0) | (signs[signed] * coef[signed] < 0)]] = 0.0
    table[:, gen.COEF] = 0.0
    table[used, gen.COEF] = coef
    return float(np.max(-own.slack(own.forms @ coef) / own.slack(errors), initial=0.0))
