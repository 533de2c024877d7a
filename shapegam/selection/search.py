"""Local search over patterns: change one label, or the labels of two correlated variables."""

from collections.abc import Iterable, Iterator

import numpy as np

from shapegam.estimation.irls import Working
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern, changed

Move = tuple[tuple[int, str], ...]

_CANDIDATES = 60  # changes of one label that are refitted in each round
_PARTNERS = 3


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
    """Each change of one label with its estimated change of the objective, best first."""
    scans, costs = criterion.fitter.scan(pattern), criterion.costs
    moves: list[tuple[float, Move]] = [
        (scans[j][label] + costs[j][label] - costs[j][pattern[j]], ((j, label),))
        for j, menu in enumerate(criterion.menus)
        for label in menu
        if label != pattern[j]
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
    """Swaps and double flips of a present term with the variables most like it."""
    menus, correlation = criterion.menus, criterion.fitter.correlation
    weakest_first = dict.fromkeys(
        move[0][0] for _, move in singles if pattern[move[0][0]] != "zero"
    )
    best_first: dict[int, list[str]] = {}
    for _, ((j, label),) in singles:
        best_first.setdefault(j, []).append(label)
    seen = set()
    for j in list(weakest_first)[:16]:
        for k in np.argsort(-correlation[j])[:_PARTNERS].tolist():
            if correlation[j, k] > 0.25 and len(menus[k]) > 1 and (k, j) not in seen:
                seen.add((j, k))
                mine = dict.fromkeys(best_first[j][:3] + ["zero"] * ("zero" in menus[j]))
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
    fitter = criterion.fitter
    labels = {j: label for j, label in enumerate(pattern) if label != "zero"}
    pool = {*labels, *(j for move in moves for j, _ in move)}
    model = fitter.quadratic(pool, Working.at(fitter.problem, fitter.solution(pattern).eta))
    now = model.minimum(labels)[0] + criterion.cost(pattern)
    changes = [
        model.minimum(labels | dict(move))[0] + criterion.cost(changed(pattern, *move)) - now
        for move in moves
    ]
    dispersion = min(each.line.value for each in criterion.noise)
    return changes, dispersion * (12 if any(fitter.exact) else 2)


def _descend(criterion: Criterion, pattern: Pattern, moves: Iterable[Move]) -> Pattern:
    best = criterion.total(pattern)
    for move in moves:
        candidate = changed(pattern, *move)
        if (total := criterion.total(candidate)) < best:
            pattern, best = candidate, total
    return pattern
