"""Convexity pattern backfitting: each term in turn takes the shape that suits it best."""

from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern
from shapegam.solvers.backfitting import Backfitter
from shapegam.solvers.program import Backend, Program
from shapegam.terms.base import Basis

_SETTLED = 1e-8


def backfit_pattern(criterion: Criterion, backend: Backend) -> Pattern:
    """Cycle until no shape changes. A change must lower the objective, so no pattern returns."""
    fitter, costs = criterion.fitter, criterion.costs
    state = Backfitter(Program(fitter.problem), backend)
    pattern = list(criterion.within())
    least_gain = _SETTLED * 1e-3 * fitter.problem.null_deviance

    def basis(j: int, shape: str) -> Basis | None:
        return None if shape == "zero" else fitter.basis(j, shape)

    while True:
        # The most promising go first, so that a mere neighbour does not take their place.
        scans = fitter.scan(tuple(pattern))
        order = sorted(range(len(pattern)), key=lambda j: min(scans[j].values()))
        before, objective = list(pattern), state.objective
        for j in order:
            trials = {shape: state.trial(j, basis(j, shape)) for shape in criterion.menus[j]}
            totals = {shape: trial.objective + costs[j][shape] for shape, trial in trials.items()}
            best = min(totals, key=totals.__getitem__)
            if totals[best] < totals[pattern[j]] - least_gain:
                pattern[j] = best
            state.accept(j, basis(j, pattern[j]), trials[pattern[j]])
        if not state.settle(_SETTLED):
            state.leap()
        # Shapes that were judged before the other curves moved must be judged again.
        if pattern == before and objective - state.objective <= 1e-4 * objective + least_gain:
            return tuple(pattern)
