"""Second looks at a chosen pattern: is a term only an outlier, and does any label fit at all?"""

import numpy as np

from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern, changed

_CURVATURE_THRESHOLD = 3.5
_OVERWHELMING = 100.0  # deviance / dispersion
_KNOT_ERROR = 0.005  # of a term's gain: what a free spline can win from a kink between knots


def support(criterion: Criterion, pattern: Pattern, simpler: Pattern) -> float:
    """The score statistic for a pattern over a simpler one, with each row's own variance.

    It cannot exceed the number of rows that carry the effect. So a gain that is overwhelming
    without its best few rows counts as infinite support.
    """
    fitter, problem = criterion.fitter, criterion.fitter.problem
    eta, reduced = fitter.solution(pattern).eta, fitter.solution(simpler).eta
    losses = [
        problem.family.unit_deviance(problem.y, each + problem.offset) for each in (reduced, eta)
    ]
    gains, trimmed = (
        problem.weights * (losses[0] - losses[1]),
        min(2 + problem.n // 200, 20, problem.n - 1),
    )
    if (
        np.partition(gains, -trimmed)[: problem.n - trimmed].sum()
        > _OVERWHELMING * criterion.dispersion
    ):
        return np.inf
    terms = ((eta - reduced) * problem.working(reduced)[1]).sum(axis=0)
    return float(terms.sum() ** 2 / max(terms @ terms, 1e-300))


def least_supported(criterion: Criterion, pattern: Pattern) -> int | None:
    """The term whose effect, or whose curvature, falls furthest short of robust support."""
    thresholds = {"zero": criterion.multiplicity + 6, "lin": _CURVATURE_THRESHOLD}
    shortfalls = [
        (support(criterion, pattern, changed(pattern, (j, simpler))) / threshold, j)
        for j, menu in enumerate(criterion.menus)
        for simpler, threshold in thresholds.items()
        if simpler in menu and pattern[j] not in ("zero", simpler)
    ]
    ratio, worst = min(shortfalls, default=(1.0, None))
    return worst if ratio < 1 else None


def misfits(criterion: Criterion, pattern: Pattern, candidates: list[int]) -> list[int]:
    """The candidates that a free spline fits clearly better, worst first. Needs a coarse fitter."""
    fitter, scans = criterion.fitter, criterion.fitter.scan(pattern)
    found = []
    for j in candidates:
        extra = criterion.default_cost(j, "s") - criterion.default_cost(j, pattern[j])
        # A curve that leaves much of the departure from a line unexplained bends both ways.
        lenience = 0.55 if 0 < scans[j].get("lin", 0.0) < -1.5 * scans[j]["s"] else 1.0
        needed = lenience * criterion.dispersion * extra / 2 + _KNOT_ERROR * (
            max(scans[j].values()) - scans[j]["s"]
        )
        if -scans[j]["s"] > needed / 4:
            free = changed(pattern, (j, "s"))
            excess = fitter.value(pattern) - fitter.value(free) - needed
            if excess > 0 and support(criterion, free, pattern) > lenience * (
                criterion.multiplicity + 6
            ):
                found.append((-excess, j))
    return [j for _, j in sorted(found)]
