"""What a fit of quantiles has to tell its user."""

from collections.abc import Iterator

import numpy as np

from shapegam.constants import AMPLE_DF, HEAP_SHARE, LEAST_TAIL, NO_RESIDUAL
from shapegam.design.problem import Problem
from shapegam.errors import EvidenceWarning, ShapeGAMWarning, listing
from shapegam.formula.frame import Frame
from shapegam.noise.density import effective_rows
from shapegam.results.model import Model
from shapegam.support.arrays import Array

_FAR = """Fewer than {} of the rows are expected beyond the quantile {}, so the fit there follows
    the outermost rows, and its intervals are too narrow. Ask for a level nearer 0.5."""
_FAR_IN_GROUP = """Fewer than {} rows are expected beyond the quantile {} in {}, so the fit there
    follows the outermost rows, and its intervals can be too narrow. Merge small levels, or ask for
    a quantile nearer 0.5."""
_THROUGH = """The fit passes through every row, so these few rows show nothing of the noise, and its
    intervals are too narrow."""
_TIED = """Many responses are equal near the quantile {}. A true quantile jumps between such values;
    a smooth fit passes between them, and intervals need not hold the jumps."""
_SHARED = """Every level has the effect of {}, since the levels could not otherwise keep both their
    order and their shapes at little cost. Errors and tests are those of each level alone."""
_MOVED = """Predictions keep the levels in order, which moves some level in {:,.0f} of the rows, by
    up to {:.3g}. Coefficients and curves are each level's own."""


def _heap_shares(problem: Problem, eta: Array) -> Array:
    """For each level, the mean share of the rows that have the response nearest to its fit."""
    values, codes = np.unique(problem.y[0], return_inverse=True)
    shares = (np.bincount(codes, problem.copies) - 1) / problem.nobs
    return (
        shares[np.searchsorted((values[1:] + values[:-1]) / 2, eta)] @ problem.copies / problem.nobs
    )


def _small_groups(problem: Problem, level: float) -> Iterator[str]:
    """The factors' levels that have too few rows beyond a quantile."""
    if (groupings := problem.groupings) is not None:
        for grouping in groupings.listed(False):
            beyond = effective_rows(problem, grouping.codes) * min(level, 1 - level)
            few = np.flatnonzero((beyond > 0) & (beyond < LEAST_TAIL - 1e-9))
            yield from (groupings.name(grouping, k) for k in few.tolist())


def quantile_notes(
    frame: Frame, model: Model
) -> Iterator[tuple[type[ShapeGAMWarning] | None, str, tuple[object, ...]]]:
    """Each note's category, sentence and parts."""
    problem, levels = frame.problem, np.array(model.loss.quantiles)
    if not len(levels) or model.eta is None:
        return
    size = problem.total_weight**2 / (problem.weights @ problem.prior_weights)
    least = max(LEAST_TAIL, int(np.sum(~model.aliased[: problem.fixed_width])))
    far = (size * np.minimum(levels, 1 - levels) < least - 1e-9) & (levels != 0.5)
    if far.any():
        yield EvidenceWarning, _FAR, (least, listing(levels[far].tolist()))
    small = {q: [*_small_groups(problem, q)] for q in levels[~far & (levels != 0.5)].tolist()}
    if names := max(small.values(), key=len, default=None):
        tails = listing(q for q in small if small[q])
        yield EvidenceWarning, _FAR_IN_GROUP, (LEAST_TAIL, tails, listing(names, 3))
    misses = np.abs(problem.y - model.eta).max(axis=1)
    if problem.nobs < AMPLE_DF and misses.min() < NO_RESIDUAL * np.ptp(problem.y):
        yield EvidenceWarning, _THROUGH, ()
    if (tied := _heap_shares(problem, model.eta) > HEAP_SHARE).any():
        yield None, _TIED, (listing(levels[tied].tolist()),)
    if model.shared:
        yield None, _SHARED, (listing(model.spec.terms[j].label for j in model.shared),)
    if model.loss.order:
        moves = np.abs(model.link(frame.rows) - model.eta).max(axis=0)
        if count := problem.copies @ (moves > 1e-6 * np.ptp(model.eta)):
            yield None, _MOVED, (count, moves.max())
