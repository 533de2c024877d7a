"""Bayesian averaging over how rough a curve is and where it has kinks or steps.

The data are y = signal + white noise. A model gives the signal a diagonal covariance
scale x spectrum, plus a few features from a dictionary, each with a normal coefficient.
Feature 0, the straight line, is in every model.
"""

import numpy as np

from shapegam.support.arrays import Array
from shapegam.support.runtime import kernel

MAX_FEATURES = 8


@kernel
def _shift(features: Array, solved: Array, own: Array, f: int, precision: float) -> None:
    """Add feature f to the covariance C (take it out, if `precision` is negative).

    Rows of `solved` are C^-1 times each feature and, last, y. `own` holds each row's product
    with its feature, and with y.
    """
    pivot = solved[f].copy()
    factor, with_y = 1.0 / (precision + own[0, f]), own[1, f]
    for g in range(len(features)):
        overlap = 0.0
        for i in range(len(pivot)):
            overlap += features[g, i] * pivot[i]
        for i in range(len(pivot)):
            solved[g, i] -= factor * overlap * pivot[i]
        own[0, g] -= factor * overlap * overlap
        own[1, g] -= factor * overlap * with_y


@kernel
def _start(features: Array, spread: Array, solved: Array, own: Array) -> None:
    """Fill those for the diagonal covariance `spread`, which has no feature."""
    for g in range(len(features)):
        own[0, g], own[1, g] = 0.0, 0.0
        for i in range(len(spread)):
            solved[g, i] = features[g, i] / spread[i]
            own[0, g] += solved[g, i] * features[g, i]
            own[1, g] += solved[g, i] * features[-1, i]


@kernel
def _gain(own: Array, f: int, precision: float) -> float:
    """Log Bayes factor for adding feature f."""
    return (own[1, f] ** 2 / (precision + own[0, f]) - np.log(abs(1 + own[0, f] / precision))) / 2


@kernel
def _odds(own: Array, precision: Array, sign: Array, prior: Array, odds: Array) -> int:
    """Fill in the log odds of adding each feature with its allowed sign; return the best."""
    best = 1
    for f in range(1, len(odds)):
        odds[f] = prior[f] + _gain(own, f, precision[f])
        if sign[f] != 0:  # twice the probability of that sign; a logistic stands in for the normal
            z = 1.7 * sign[f] * own[1, f] / np.sqrt(precision[f] + own[0, f])
            odds[f] += 0.69 + min(z, 0.0) - np.log(1 + np.exp(-abs(z)))
        if odds[f] > odds[best]:
            best = f
    return best


@kernel
def explore(
    spectrum: Array, scales: Array, features: Array, precision: Array, sign: Array, prior: Array
) -> tuple[Array, Array, Array, Array]:
    """For each scale and number of features: log evidence and posterior moments.

    The last row of `features` is y. Features enter greedily and are then placed again, one by
    one; the newest is averaged over the dictionary. Returns the evidence, E[C^-1 y], and each
    feature's E[coefficient] and E[coefficient^2].
    """
    count, size = len(precision), len(spectrum)
    shape = (len(scales), MAX_FEATURES + 1)
    evidence = np.zeros(shape)
    dual = np.zeros((shape[0], shape[1], size))
    mean, square = np.zeros((shape[0], shape[1], count)), np.zeros((shape[0], shape[1], count))
    solved, own, odds = np.empty(features.shape), np.empty((2, count + 1)), np.zeros(count)
    chosen, spread = np.zeros(shape[1], np.int64), np.zeros(shape[1])
    for t in range(len(scales)):
        _start(features, 1 + scales[t] * spectrum, solved, own)
        base = -own[1, count] / 2
        for i in range(size):
            base -= np.log(1 + scales[t] * spectrum[i]) / 2
        for depth in range(shape[1]):
            evidence[t, depth] = -np.inf
        for depth in range(shape[1] if count > 1 else 1):
            # Visit the new feature, then the older ones, then the new one again.
            for visit in range(depth + 1 if depth > 1 else 1):
                slot = depth if visit == 0 else visit
                if visit > 0:
                    base += _gain(own, chosen[slot], -precision[chosen[slot]]) - spread[slot]
                    _shift(features, solved, own, chosen[slot], -precision[chosen[slot]])
                best, total = np.int64(0), 1.0
                if depth > 0:
                    best, total = _odds(own, precision, sign, prior, odds), 0.0
                    for f in range(1, count):
                        total += np.exp(odds[f] - odds[best])
                gain = _gain(own, best, precision[best])
                spread[slot] = odds[best] + np.log(total) - gain if depth > 0 else 0.0
                if slot == depth and (visit > 0 or depth < 2):
                    for i in range(size):
                        dual[t, depth, i] = solved[count, i]
                    for f in range(1 if depth > 0 else 0, count if depth > 0 else 1):
                        share = np.exp(odds[f] - odds[best]) / total
                        variance = 1 / (precision[f] + own[0, f])
                        square[t, depth, f] = share * ((own[1, f] * variance) ** 2 + variance)
                        mean[t, depth, f] = share * own[1, f] * variance
                        for i in range(size):
                            dual[t, depth, i] -= mean[t, depth, f] * solved[f, i]
                chosen[slot] = best
                base += gain + spread[slot]
                _shift(features, solved, own, best, precision[best])
            for slot in range(depth):
                f, coef = chosen[slot], 0.0
                for i in range(size):
                    coef += features[f, i] * dual[t, depth, i] / precision[f]
                mean[t, depth, f] += coef
                square[t, depth, f] += coef * coef
            evidence[t, depth] = base
            if depth > 0 and base < evidence[t, depth - 1] - (1.0 if depth == 1 else 0.0):
                break
    return evidence, dual, mean, square


@kernel
def _fit(features: Array, spread: Array, precision: Array, chosen: Array, y: Array) -> Array:
    """The chosen features' posterior means, by elimination.

    `solved` would give them too, but under a strong signal it holds them to no digit.
    """
    count = len(chosen)
    system = np.zeros((count, count + 1))
    for a in range(count):
        system[a, a], own = precision[chosen[a]], features[chosen[a]]
        for b in range(a, count + 1):
            other = features[chosen[b]] if b < count else y
            for i in range(len(y)):
                system[a, b] += own[i] * other[i] / spread[i]
    for a in range(count):
        for b in range(a + 1, count):
            for c in range(b, count + 1):
                system[b, c] -= system[a, b] * system[a, c] / system[a, a]
    for a in range(count - 1, -1, -1):
        for b in range(a + 1, count):
            system[a, count] -= system[a, b] * system[b, count]
        system[a, count] /= system[a, a]
    return system[:, count].copy()


@kernel
def sample(
    spread: Array,
    features: Array,
    precision: Array,
    sign: Array,
    prior: Array,
    depth: int,
    data: Array,
    normals: Array,
    chances: Array,
) -> Array:
    """Coefficients for each row of `data`, in a model of so many features besides the line.

    From one row to the next, a Gibbs step places one feature again, by its odds and a uniform
    chance. The coefficients are the prior's `normals`, plus the fit to what those leave.
    """
    count, size = len(precision), len(spread)
    solved, own, odds = np.empty(features.shape), np.empty((2, count + 1)), np.zeros(count)
    chosen, coef, left = np.zeros(depth + 1, np.int64), np.zeros((len(data), count)), np.empty(size)
    _start(features, spread, solved, own)
    for turn in range(3 * depth + 1):  # the likeliest, each of which is then placed twice more
        slot = 1 + (turn - 1) % depth if turn else 0
        if turn > depth:
            _shift(features, solved, own, chosen[slot], -precision[chosen[slot]])
        chosen[slot] = _odds(own, precision, sign, prior, odds) if turn else 0
        _shift(features, solved, own, chosen[slot], precision[chosen[slot]])
    for row in range(len(data)):
        if depth:
            slot = 1 + row % depth
            _shift(features, solved, own, chosen[slot], -precision[chosen[slot]])
            best = _odds(own, precision, sign, prior, odds)
            top, total = odds[best], 0.0
            for f in range(1, count):
                total += np.exp(odds[f] - top)
                odds[f] = total
            chosen[slot] = 1 + np.sum(odds[1:-1] < chances[row] * total)
            _shift(features, solved, own, chosen[slot], precision[chosen[slot]])
        for i in range(size):
            left[i] = data[row, i]
        for slot in range(depth + 1):
            f = chosen[slot]
            drawn = normals[row, slot] / np.sqrt(precision[f])
            coef[row, f] += drawn
            for i in range(size):
                left[i] -= drawn * features[f, i]
        fitted = _fit(features, spread, precision, chosen, left)
        for slot in range(depth + 1):
            coef[row, chosen[slot]] += fitted[slot]
    return coef
