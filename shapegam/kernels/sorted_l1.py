"""Least squares with the sorted-l1 penalty, on a Gram matrix.

Once the coefficients' order and signs are fixed, they are a non-negative combination of signed
indicators of "the k largest", each costing the sum of the first k weights. So the active-set
kernel merges and splits clusters exactly, and only the order is revised between its calls.
"""

import numpy as np

from shapegam.kernels.active_set import minimise
from shapegam.kernels.generators import COEF, COST, EITHER, SIGN
from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel

_MAX_ROUNDS = 2_000
_MOST_ENTERING = 30


@kernel
def _reorder(order: Array, free: int, coef: Array, pull: Array) -> None:
    """Insertion sort: by size, and within a cluster by the gradient's outward pull."""
    for i in range(free + 1, len(order)):
        j, k = order[i], i
        while k > free:
            other = order[k - 1]
            lead = abs(coef[other]) - abs(coef[j])
            if lead > 0 or (lead == 0 and pull[other] >= pull[j]):
                break
            order[k] = other
            k -= 1
        order[k] = j


@kernel
def _prefix_system(
    gram: Array, moment: Array, order: Array, sign: Array, ends: Array, count: int, free: int
) -> tuple[Array, Array]:
    """Cross-products of the free coefficients and of the signed prefixes that stop at `ends`."""
    reduced, target = np.zeros((count, count)), np.zeros(count)
    running, total, i = np.zeros(len(order)), 0.0, 0
    for a in range(count):
        if a <= free:
            total = 0.0
            for j in range(len(order)):
                running[j] = 0.0
        while i <= ends[a]:
            row, s = gram[order[i]], sign[order[i]]
            for j in range(len(order)):
                running[j] += s * row[j]
            total += s * moment[order[i]]
            i += 1
        target[a], value, k = total, 0.0, 0
        for b in range(a + 1):
            if b <= free:
                value = 0.0
            while k <= ends[b]:
                value += sign[order[k]] * running[order[k]]
                k += 1
            reduced[a, b] = reduced[b, a] = value
    return reduced, target


@kernel
def minimise_ranked(
    gram: Array,
    moment: Array,
    coef: Array,
    free: int,
    positive: int,
    weights: Array,
    tolerance: float,
) -> float:
    """Minimise c'Gc/2 - m'c + sum_k weights[k] |c|_(k), in place, from `coef`.

    The first `free` coefficients have no penalty, and those from `positive` on may not be
    negative. Returns the largest share by which the gradient, summed in the coefficients' order,
    exceeds the weights summed alike. That is 0 at the optimum, and only there.
    """
    size = len(coef)
    order, ends = np.arange(size), np.arange(size)
    sign, pull, table = np.ones(size), np.zeros(size), np.zeros((size, 5))
    excess, value, floor = 0.0, np.inf, 0.0
    for j in range(size):
        floor += 1e-14 * abs(moment[j])
    for round_ in range(_MAX_ROUNDS):
        for j in range(size):
            pull[j] = moment[j]
        for k in range(size):
            if coef[k] != 0:
                row, c = gram[k], coef[k]
                for j in range(size):
                    pull[j] -= c * row[j]
        for j in range(free, size):
            negative = coef[j] < 0 or (coef[j] == 0 and pull[j] < 0)
            sign[j] = -1.0 if j < positive and negative else 1.0
            pull[j] *= sign[j]
        _reorder(order, free, coef, pull)
        for j in range(free):
            table[j, SIGN], table[j, COEF] = EITHER, coef[j]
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
                ends[count], table[count, COST], table[count, COEF] = split, split_cost, 0.0
                table[count, SIGN] = 1.0
                count, entering, split = count + 1, entering + (gap == 0), -1
            if gap > 0:
                ends[count], table[count, COST], table[count, COEF] = i, cost, gap
                table[count, SIGN] = 1.0
                count, worst = count + 1, 0.0
        if round_ > 0 and excess <= tolerance:
            break
        reduced, target = _prefix_system(gram, moment, order, sign, ends, count, free)
        before, value = value, minimise(reduced, target, table[:count], 0.0)[0]
        level, a = 0.0, count - 1
        for i in range(size - 1, free - 1, -1):
            if a >= free and ends[a] == i:
                level, a = level + table[a, COEF], a - 1
            coef[order[i]] = sign[order[i]] * level
        for j in range(free):
            coef[j] = table[j, COEF]
        if value >= before:  # only rounding is left
            break
    return excess
