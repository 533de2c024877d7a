"""The nearest point that keeps some rules, found through the dual.

A rule says that a sum of minima of linear forms is at least zero, so it stands for one plain
inequality for each choice of forms. The multipliers of those solve a least-squares problem with
signs. Only the most broken ones are ever listed, as in Goldfarb and Idnani's (1983) method.
"""

import numpy as np

from shapegam.kernels.active_set import minimise
from shapegam.kernels.generators import COEF, SIGN
from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel

_MOST_ROUNDS = 500


@kernel
def _breaches(values: Array, errors: Array, groups: Array, chosen: Array, breach: Array) -> None:
    """Each rule's worst choice of forms, and by how many of its errors that falls short."""
    for r in range(len(groups)):
        total, error = 0.0, 1e-300
        for g in range(groups.shape[1]):
            best = -1
            for form in range(groups[r, g, 0], groups[r, g, 1]):
                if best < 0 or values[form] < values[best]:
                    best = form
            chosen[r, g] = best
            if best >= 0:
                total, error = total + values[best], error + errors[best]
        breach[r] = -total / error


@kernel
def _solve_listed(
    gram: Array, start: Array, listed: Array, table: Array, tolerance: float
) -> float:
    count = len(table)
    own, moment = np.zeros((count, count)), np.zeros(count)
    for a in range(count):
        for first in listed[a]:
            if first >= 0:
                moment[a] -= start[first]
                for b in range(count):
                    for second in listed[b]:
                        if second >= 0:
                            own[a, b] += gram[first, second]
    return minimise(own, moment, table, tolerance)[0]


@kernel
def pushes(gram: Array, starts: Array, groups: Array, tolerance: float) -> Array:
    """For each row of `starts`, the least push p for which start + gram @ p keeps the rules.

    `gram` is the forms' covariance, and p'(gram)p is the squared distance moved.
    """
    forms, rules, width = len(gram), len(groups), groups.shape[1]
    result, errors, values = np.zeros(starts.shape), np.empty(forms), np.empty(forms)
    for form in range(forms):
        errors[form] = np.sqrt(max(gram[form, form], 0.0))
    chosen, breach = np.empty((rules, width), np.int64), np.empty(rules)
    listed, table = np.empty((forms + rules, width), np.int64), np.zeros((forms + rules, 5))
    for i in range(len(starts)):
        size, best = 0, np.inf
        for _ in range(_MOST_ROUNDS):
            for form in range(forms):
                values[form], result[i, form] = starts[i, form], 0.0
            for a in range(size):
                for own in listed[a]:
                    if own >= 0:
                        result[i, own] += table[a, COEF]
                        for form in range(forms):
                            values[form] += table[a, COEF] * gram[own, form]
            _breaches(values, errors, groups, chosen, breach)
            kept = size
            for _ in range(min(8 + size // 2, len(table) - size)):
                worst = np.argmax(breach)
                if breach[worst] > tolerance:
                    for g in range(width):
                        listed[size, g] = chosen[worst, g]
                    table[size, SIGN], table[size, COEF], breach[worst] = 1, 0.0, 0.0
                    size += 1
            if size == kept or best == -np.inf:
                break
            reached = _solve_listed(gram, starts[i], listed, table[:size], tolerance / 10)
            count, size, idle = size, 0, True
            for a in range(count):
                if table[a, COEF] > 0:
                    idle = idle and a < kept
                    for g in range(width):
                        listed[size, g] = listed[a, g]
                    table[size, COEF] = table[a, COEF]
                    size += 1
            best = -np.inf if idle and reached >= best else reached  # only rounding is left
    return result
