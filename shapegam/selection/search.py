"""Local search over patterns: change one shape, or the shapes of two correlated terms."""

from collections.abc import Iterable, Iterator

import numpy as np

from shapegam.constants import HIDING_CORRELATION
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern, changed
from shapegam.solvers.irls import Working

Move = tuple[tuple[int, str], ...]

_CANDIDATES = 60  # changes of one shape that are refitted in each round
_PARTNERS, _HIDDEN = 3, 6  # most similar terms to each; absent terms that get partners too


def search(criterion: Criterion, start: Pattern | None = None, rough: bool = False) -> Pattern:
    """A pattern that no move improves. Each accepted move lowers the objective, so it ends.

    A `rough` search makes only the moves that are sure to help.
    """
    pattern = criterion.within(start)
    while True:
        singles = single_moves(criterion, pattern)
        # What helps with the other curves held still helps all the more after a refit.
        sure = [move for change, move in singles if change < 0]
        better = _descend(criterion, pattern, _best_label_each(sure))
        if better == pattern and not rough:
            likely = _shortlist(pattern, [move for _, move in singles])
            better = _descend(criterion, pattern, _promising(criterion, pattern, likely))
        if better == pattern and not rough:
            pairs = list(_pair_moves(criterion, pattern, singles))
            better = _descend(criterion, pattern, _promising(criterion, pattern, pairs))
        if better == pattern:
            return pattern
        pattern = better


def single_moves(criterion: Criterion, pattern: Pattern) -> list[tuple[float, Move]]:
    """Each change of one shape with its estimated change of the objective, best first."""
    scans, costs = criterion.fitter.scan(pattern), criterion.costs
    moves: list[tuple[float, Move]] = [
        (scans[j][shape] + costs[j][shape] - costs[j][pattern[j]], ((j, shape),))
        for j, menu in enumerate(criterion.menus)
        for shape in menu
        if shape != pattern[j]
    ]
    return sorted(moves)


def _best_label_each(moves: list[Move]) -> list[Move]:
    best: dict[int, Move] = {}
    for move in moves:
        best.setdefault(move[0][0], move)
    return list(best.values())


def _shortlist(pattern: Pattern, moves: list[Move]) -> list[Move]:
    """The best moves among absent terms, and the best among those present."""
    entering = [move for move in moves if pattern[move[0][0]] == "zero"]
    present = [move for move in moves if pattern[move[0][0]] != "zero"]
    return present[:_CANDIDATES] + entering[:_CANDIDATES]


def _pair_moves(
    criterion: Criterion, pattern: Pattern, singles: list[tuple[float, Move]]
) -> Iterator[Move]:
    """Changes to two similar terms: one that is present, or two that may hide each other."""
    menus, correlation = criterion.menus, criterion.fitter.correlation
    weakest_first = dict.fromkeys(j for _, ((j, _),) in singles if pattern[j] != "zero")
    best_first: dict[int, list[str]] = {}
    for _, ((j, shape),) in singles:
        best_first.setdefault(j, []).append(shape)
    absent, seen = [j for j in best_first if pattern[j] == "zero"][:_CANDIDATES], set()
    alike = correlation[np.ix_(absent, absent)].max(axis=1, initial=0)
    hidden = [absent[a] for a in np.argsort(-alike)[:_HIDDEN] if alike[a] > HIDING_CORRELATION]
    for j in [*list(weakest_first)[:16], *hidden]:
        for k in np.argsort(-correlation[j])[:_PARTNERS].tolist():
            if correlation[j, k] > 0.25 and len(menus[k]) > 1 and (k, j) not in seen:
                seen.add((j, k))
                mine = dict.fromkeys([*best_first[j][:3], *({"zero"} & set(menus[j]))])
                yield from (((j, a), (k, b)) for a in mine for b in best_first[k][:3])


def _promising(criterion: Criterion, pattern: Pattern, moves: list[Move]) -> list[Move]:
    """The moves that a quadratic model on coarse knots does not rule out, best first."""
    if criterion.fitter.instant or not moves:
        return moves
    changes, error = refitted_changes(criterion, pattern, moves)
    return [move for change, move in sorted(zip(changes, moves, strict=True)) if change < error]


def refitted_changes(
    criterion: Criterion, pattern: Pattern, moves: list[Move]
) -> tuple[list[float], float]:
    """Each move's change of the objective in a quadratic model, and that model's likely error."""
    fitter, known = criterion.fitter, criterion.fitter.forecasts
    others = [changed(pattern, *move) for move in moves]
    if new := [other for other in others if (pattern, other) not in known]:
        shapes = [{j: s for j, s in enumerate(each) if s != "zero"} for each in (pattern, *new)]
        working = Working.at(fitter.problem, fitter.solution(pattern).eta)
        model = fitter.quadratic(set().union(*shapes), working)
        now, *values = (model.minimum(each)[0] for each in shapes)
        known |= {(pattern, other): value - now for other, value in zip(new, values, strict=True)}
    changes = [known[pattern, o] + criterion.cost(o) - criterion.cost(pattern) for o in others]
    dispersion = min(each.line.value for each in criterion.noise)
    return changes, dispersion * (2 if fitter.coarse else 12)


def _descend(criterion: Criterion, pattern: Pattern, moves: Iterable[Move]) -> Pattern:
    best = criterion.total(pattern)
    for move in moves:
        candidate = changed(pattern, *move)
        if (total := criterion.total(candidate)) < best:
            pattern, best = candidate, total
    return pattern
