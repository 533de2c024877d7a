"""Least squares with the sorted-l1 penalty, on a Gram matrix or on a root of one.

Once the coefficients' order and signs are fixed, they are a non-negative combination of signed
indicators of "the k largest", each costing the sum of the first k weights. So the active-set
kernel merges and splits clusters exactly, and only the order is revised between its calls.
"""

import numpy as np

from shapegam.kernels.active_set import minimise
from shapegam.kernels.generators import COEF, COST, EITHER, OFF, SIGN
from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel, visit_python

_MOST_ENTERING = 30
_LONG = 1e9  # multiplications


@kernel
def _reorder(order: Array, coef: Array, pull: Array) -> None:
    """Shell's sort: by size, and within a cluster by the gradient's outward pull."""
    stride = len(order)
    while stride > 1:
        stride = stride // 3 + 1 if stride > 3 else 1
        for i in range(stride, len(order)):
            j, k = order[i], i
            while k >= stride:
                other = order[k - stride]
                lead = abs(coef[other]) - abs(coef[j])
                if lead > 0 or (lead == 0 and pull[other] >= pull[j]):
                    break
                order[k] = other
                k -= stride
            order[k] = j


@kernel
def _prefixes(matrix: Array, order: Array, sign: Array, ends: Array, free: int) -> Array:
    """The free coefficients' rows, then signed sums of the others' rows up to each of `ends`."""
    sums, i = np.zeros((len(ends), matrix.shape[1])), 0
    for a in range(len(ends)):
        running, before = sums[a], sums[a - 1]
        for j in range(len(running) if a > free else 0):
            running[j] = before[j]
        while i <= ends[a]:
            row, s = matrix[order[i]], sign[order[i]]
            for j in range(len(running)):
                running[j] += s * row[j]
            i += 1
    return sums


@kernel
def minimise_ranked(
    matrix: Array,
    rooted: bool,
    moment: Array,
    table: Array,
    weights: Array,
    tolerance: float,
    rounds: int,
) -> float:
    """Minimise c'Gc/2 - m'c + sum_k weights[k] |c|_(k), in the table, from its coefficients.

    G is the matrix, or if `rooted` its product with its transpose. Only coefficients that have a
    cost are ranked, and their signs are 1 or EITHER. The order is set at most `rounds` times.
    Returns the largest share by which the gradient, summed in their order, exceeds the weights
    summed alike. That is 0 at the optimum, and only there.
    """
    coef, order = table[:, COEF].copy(), np.empty(len(table), np.int64)
    size, free, floor = 0, 0, 0.0
    for ranked in (False, True):
        free = size
        for j in range(len(table)):
            if table[j, SIGN] != OFF and (table[j, COST] > 0) == ranked:
                order[size], size, floor = j, size + 1, floor + 1e-14 * abs(moment[j])
    sign, ends, own = np.ones(len(table)), np.arange(size), np.zeros((size, 5))
    excess, value, work = 0.0, np.inf, 0.0
    for round_ in range(rounds + 1):
        pull = np.dot(coef, matrix)
        pull = np.dot(matrix, pull) if rooted else pull
        for i in range(free, size):
            j = order[i]
            pull[j] = moment[j] - pull[j]
            negative = coef[j] < 0 or (coef[j] == 0 and pull[j] < 0)
            sign[j] = -1.0 if table[j, SIGN] == EITHER and negative else 1.0
            pull[j] *= sign[j]
        _reorder(order[free:size], coef, pull)
        for i in range(free):
            own[i, SIGN], own[i, COEF] = table[order[i], SIGN], coef[order[i]]
        # Keep every cluster's end; add its most violated split, and the first violated zeros.
        count, entering, excess = free, 0, 0.0
        pulled, cost, worst, split, split_cost = 0.0, 0.0, 0.0, -1, 0.0
        for i in range(free, size):
            j = order[i]
            pulled, cost = pulled + pull[j], cost + weights[i - free]
            over = pulled - cost - floor
            gap = abs(coef[j]) - (abs(coef[order[i + 1]]) if i + 1 < size else 0.0)
            excess = max(excess, over / cost if cost > 0 else 1.0 * (over > 0))
            violated = gap == 0 and over > tolerance * cost
            if violated and over > worst:
                worst, split, split_cost = over, i, cost
            enters = violated and coef[j] == 0 and entering < _MOST_ENTERING and split == i
            take = gap > 0 or enters
            if split >= 0 and (take or i + 1 == size):
                ends[count], own[count, COST], own[count, COEF] = split, split_cost, 0.0
                own[count, SIGN] = 1.0
                count, entering, split = count + 1, entering + (gap == 0), -1
            if gap > 0:
                ends[count], own[count, COST], own[count, COEF] = i, cost, gap
                own[count, SIGN] = 1.0
                count, worst = count + 1, 0.0
        if round_ == rounds or (round_ > 0 and excess <= tolerance):
            break
        work += 3 * matrix.size + count**3
        if work > _LONG:
            work = 0.0
            visit_python()
        prefix = order, sign, ends[:count], free
        sums = _prefixes(matrix, *prefix)
        reduced = np.dot(sums, sums.T) if rooted else _prefixes(sums.T.copy(), *prefix)
        target = _prefixes(moment.reshape(-1, 1), *prefix).ravel()
        before, value = value, minimise(reduced, target, own[:count], 0.0)[0]
        level, a = 0.0, count - 1
        for i in range(size - 1, -1, -1):
            if a >= 0 and ends[a] == i:
                level, a = own[a, COEF] + (level if a >= free else 0.0), a - 1
            table[order[i], COEF] = coef[order[i]] = sign[order[i]] * level
        if value >= before:  # only rounding is left
            break
    return excess
