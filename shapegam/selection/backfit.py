"""Convexity pattern backfitting: each variable in turn takes the label that suits it best."""

from functools import cache

from shapegam.estimation.backfitting import Backfitter
from shapegam.program import Backend, Component, Program
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern

_SETTLED = 1e-8


def backfit_pattern(criterion: Criterion, backend: Backend) -> Pattern:
    """Cycle until no label changes. A change must lower the objective, so no pattern returns."""
    fitter, costs = criterion.fitter, criterion.costs
    state = Backfitter(Program(fitter.problem, ()), backend)
    pattern = list(criterion.within())
    least_gain = _SETTLED * 1e-3 * fitter.problem.null_deviance

    @cache
    def component(j: int, label: str) -> Component | None:
        return None if label == "zero" else fitter.component(j, label)

    while True:
        # The most promising go first, so that a mere neighbour does not take their place.
        scans = fitter.scan(tuple(pattern))
        order = sorted(range(len(pattern)), key=lambda j: min(scans[j].values()))
        before = list(pattern)
        for j in order:
            trials = {label: state.trial(j, component(j, label)) for label in criterion.menus[j]}
            totals = {label: trial.objective + costs[j][label] for label, trial in trials.items()}
            best = min(totals, key=totals.__getitem__)
            if totals[best] < totals[pattern[j]] - least_gain:
                pattern[j] = best
            state.accept(j, component(j, pattern[j]), trials[pattern[j]])
        settled_before = state.objective
        stalled = not state.settle(_SETTLED)  # more cycles would only crawl on
        gained = settled_before - state.objective
        if pattern == before and (stalled or gained <= 1e-4 * settled_before + least_gain):
            return tuple(pattern)
