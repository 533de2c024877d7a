"""Noticing a value such as -999, which stands for "unknown" but is fitted as a number.

Distance alone does not tell: the top dose of 1, 10, 100 and 1000 is far and much repeated too. So a
value that is spelt like a code need only be apart from the rest, and any other must be remote from
a column of many values. Zero is never one, since it is how most columns say "none".
"""

import re
from collections.abc import Iterator

import numpy as np

from shapegam import constants as tuned
from shapegam.formula.frame import Frame
from shapegam.support.arrays import Array

_SAMPLE = 2_000  # rows that stand for a column that the fit has not sorted
_CODE = re.compile(r"-?(9[5-9]|99+\.?9*[05-9]0*|9\.99+|8{2,}|7{2,}|6{3,})|-[1-9]|9")


def _spelt_as_code(value: float) -> bool:
    """99, 998, 999.9, 9990, 888, -1 or -9, but no share such as 0.99."""
    return bool(_CODE.fullmatch(f"{value:.7g}" if abs(value) < 1e6 else f"{value:.0f}"))


def suspects(values: Array) -> tuple[list[float], list[float]]:
    """Among sorted distinct values: far ones that are spelt like codes, and remote others."""
    first, last = 0, len(values) - 1
    while last > first + 2 and values[last] > 0 and _spelt_as_code(values[last]):
        last -= 1
    while first < last - 2 and values[first] < 0 and _spelt_as_code(values[first]):
        first += 1
    spelt, remote, span = [], [], values[last] - values[first]
    for outward in (values[last:], values[first::-1]):
        for k in range(1, len(outward)):
            value, gap = outward[k], abs(outward[k] - outward[k - 1])
            # One digit is easily honest, so it must be as far again as the others reach.
            apart = gap >= span * (1.0 if abs(value) < 10 else tuned.CODE_GAP) and gap > 2
            if apart or (value < -10 and outward[k - 1] > -10 and values[first] >= 0):
                spelt += outward[k:].tolist()
                break
    if last - first >= tuned.MANY_VALUES:
        for end, near, other in ((first, first + 1, last), (last, last - 1, first)):
            gap, rest = abs(values[end] - values[near]), abs(values[near] - values[other])
            if values[end] and gap > tuned.REMOTE_GAP * rest:
                remote.append(float(values[end]))
    return spelt, remote


def repeated_codes(x: Array, copies: Array, screen: Array) -> dict[float, float]:
    """The codes in a column, with their counts. `screen` is some of its sorted distinct values.

    It must hold both ends. Most columns are cleared by it, with no pass over the rows.
    """

    def repeated(values: Array) -> dict[float, float]:
        spelt, remote = suspects(values)
        least = dict.fromkeys(spelt, float(tuned.CODE_ROWS))
        least |= {v: max(2 * tuned.CODE_ROWS, tuned.REMOTE_SHARE * copies.sum()) for v in remote}
        counts = {value: float(copies[x == value].sum()) for value in sorted(least)}
        return {value: count for value, count in counts.items() if count >= least[value]}

    return repeated(screen) and repeated(np.unique(x[~np.isnan(x)]))


def _sampled(x: Array) -> Array:
    some = np.append(x[:: 1 + len(x) // _SAMPLE], [np.nanmin(x), np.nanmax(x)])
    return np.unique(some[~np.isnan(some)])


def far_codes(frame: Frame) -> Iterator[tuple[str, dict[float, float]]]:
    """Each column whose codes are on a curve or a surface, with their counts."""
    spec, rows, copies = frame.spec, frame.rows, frame.problem.copies
    curves = {f: j for j, t in enumerate(spec.terms) for f in t.features}
    for f, j in curves.items():
        term, feature = spec.terms[j], spec.features[f]
        if feature.kind != "number" or len(feature.expression.columns) != 1:
            continue
        name, x = feature.expression.columns[0], (argument := rows.raw(f))
        if not feature.expression.bare:
            if rows.column(name).kind != "number":
                continue
            x = np.where(np.isnan(argument), np.nan, rows.column(name).values)
        whole = (
            feature.expression.bare and term.by is None and not (term.period or term.features[1:])
        )
        found = repeated_codes(
            x, copies, frame.problem.terms[j].axis.quantiles if whole else _sampled(x)
        )
        if found and not feature.expression.bare:  # it may have put them back among the others
            coded = np.isin(x, list(found))
            low, high = np.nanmin(argument[~coded]), np.nanmax(argument[~coded])
            reach = (0.5 + tuned.CODE_GAP / 2) * (high - low)
            away = {v: abs(argument[x == v][0] - (low + high) / 2) for v in found}
            found = {v: count for v, count in found.items() if away[v] > reach}
        if found:
            yield name, found
