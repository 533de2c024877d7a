"""Choosing a pattern from start to end: the pilot, the method, and the record."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shapegam.constants import SCARCE_DF, TWIN_CORRELATION
from shapegam.design.problem import Problem
from shapegam.selection.backfitting import backfit_pattern
from shapegam.selection.branch import Proof, branch_and_bound
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern, changed, correlations
from shapegam.selection.lasso import Decoded, lasso_pattern
from shapegam.selection.pilot import run_pilot
from shapegam.selection.search import refitted_changes, search, single_moves
from shapegam.solvers.program import Backend
from shapegam.terms.base import Term

METHODS = ("search", "misocp", "backfit", "lasso")
_REFITTED_MARGINS = 500_000  # rows times shapes


@dataclass(frozen=True)
class Margin:
    """A term's next best shape, how much worse its objective is, and the term's dispersion."""

    runner_up: str
    margin: float
    dispersion: float


@dataclass(frozen=True, eq=False)
class Choice:
    """A pattern and how it was found. Objectives follow deviance / (2n) + costs.

    `misfits` are the terms that no shape on their menu suits. `undecided` terms are zero only
    because too few rows or clusters measure their noise.
    """

    pattern: Pattern
    objective: float
    lower_bound: float
    optimal: bool
    nodes: int
    alpha: float | None
    dispersion: float
    total_weight: float
    norm_bound: float | None = None
    margins: dict[int, Margin] = field(default_factory=dict)
    misfits: tuple[int, ...] = ()
    undecided: tuple[int, ...] = ()
    mixed: dict[int, float] = field(default_factory=dict)
    twins: tuple[tuple[int, int], ...] = ()

    @property
    def gap(self) -> float:
        """By what share of its objective a better pattern could beat this one."""
        return 0.0 if self.optimal else 1 - self.lower_bound / (self.objective or 1.0)

    def among(self, numbers: Sequence[int], given: Sequence[str]) -> "Choice":
        """The choice of the terms with these numbers, where the rest have their given shapes.

        Those had stand-ins, so nothing is proven.
        """
        chosen = dict(zip(numbers, self.pattern, strict=True))
        return replace(
            self,
            pattern=tuple(chosen.get(j, shape) for j, shape in enumerate(given)),
            optimal=False,
            lower_bound=0.0,
            margins={numbers[j]: margin for j, margin in self.margins.items()},
            misfits=tuple(numbers[j] for j in self.misfits),
            undecided=tuple(numbers[j] for j in self.undecided),
            mixed={numbers[j]: share for j, share in self.mixed.items()},
            twins=tuple((numbers[j], numbers[k]) for j, k in self.twins),
        )


def _with_escape(term: Term) -> Term:
    """A default smooth `auto` term has `s` on its menu too."""
    if term.may_escape and term.smooth and len(term.menu) > 1:
        return replace(term, menu=(*term.menu, "s"))
    return term


def _near_pairs(problem: Problem) -> list[tuple[int, int]]:
    """Pairs of nearly equal predictors of one linear predictor."""
    terms, pairs = problem.terms, np.argwhere(np.triu(correlations(problem) > TWIN_CORRELATION))
    return [(j, k) for j, k in pairs.tolist() if terms[j].output == terms[k].output]


def _copies(problem: Problem, pairs: list[tuple[int, int]]) -> set[int]:
    """Variables that repeat an earlier one, in whatever units."""
    axes, copies = [term.axis for term in problem.terms], set()
    for j, k in pairs:
        if k not in copies:
            first, second = (axes[i].times(axes[i].x) for i in (j, k))
            if abs(np.corrcoef(first, second)[0, 1]) > 1 - 1e-12:
                copies.add(k)
    return copies


def _margins(criterion: Criterion, pattern: Pattern) -> dict[int, Margin]:
    """Refitted where that is cheap or already done; else with the other curves held still."""
    fitter, problem = criterion.fitter, criterion.fitter.problem
    moves = single_moves(criterion, pattern)
    cheap = len(moves) <= 100 and (fitter.instant or len(moves) * problem.nobs <= _REFITTED_MARGINS)
    error = np.inf
    if cheap and moves and not fitter.instant:
        changes, error = refitted_changes(criterion, pattern, [move for _, move in moves])
        moves = sorted(zip(changes, (move for _, move in moves), strict=True))
    best: dict[int, tuple[float, str]] = {}
    for change, ((j, shape),) in moves:
        other, least = changed(pattern, (j, shape)), best.get(j, (np.inf, shape))
        if (cheap and change - error / 2 < least[0]) or change < 0 or other in fitter.values:
            change = criterion.total(other) - criterion.total(pattern)
        best[j] = min(least, (change, shape))
    scales = {j: criterion.noise[j].entry(criterion.entry_level) for j in best}
    n = problem.total_weight
    return {j: Margin(best[j][1], best[j][0] / n, scales[j]) for j in sorted(best)}


def _misfits(coarse: Criterion, pattern: Pattern) -> tuple[int, ...]:
    """The terms that escaped to `s`, and those that would have if `s` were on their menu."""
    fitter, found = coarse.fitter, []
    for j, (term, menu) in enumerate(zip(fitter.terms, coarse.menus, strict=True)):
        if pattern[j] == "s" and term.may_escape:
            found.append(j)
        elif len(menu) > 1 and "s" not in menu and term.ordered:
            costs = coarse.default_costs[j]
            extra = costs["s"] - costs[pattern[j]]
            if (  # a user's own alpha decides which terms are absent
                (coarse.alpha is None or pattern[j] != "zero")
                and -fitter.scan(pattern)[j]["s"] > extra / 4
                and fitter.value(pattern) - fitter.value(changed(pattern, (j, "s"))) > extra
            ):
                found.append(j)
    return tuple(found)


def _undecided(criterion: Criterion, pattern: Pattern) -> tuple[int, ...]:
    """Absent terms whose noise is barely measured, and which look as if they mattered.

    Such a term would enter if its noise were known, or explains most of what is left.
    """
    fitter, found = criterion.fitter, []
    for j, (noise, menu) in enumerate(zip(criterion.noise, criterion.menus, strict=True)):
        if min(noise.line.df, noise.bend.df) < SCARCE_DF and pattern[j] == "zero":
            known = max(noise.line.value, noise.bend.value) / noise.entry(criterion.entry_level)
            scan, most = fitter.scan(pattern)[j], 0.9 * fitter.value(pattern)
            bars = {shape: min(known * criterion.costs[j][shape], most) for shape in menu[1:]}
            if any(-scan[shape] > bar or not noise.line.df for shape, bar in bars.items()):
                found.append(j)
    return tuple(found)


def choose(
    problem: Problem,
    method: str,
    alpha: float | None,
    solver: str,
    backend: Backend,
    time_limit: float,
) -> Choice:
    """Choose a shape for each term. The parametric columns must be orthonormal."""
    deadline, own_lasso = time.monotonic() + time_limit, method == "lasso" and alpha is not None
    problem = replace(problem, terms=tuple(map(_with_escape, problem.terms)))
    pairs = _near_pairs(problem)
    # A convex and a concave curve in one column could fit anything, so a copy stays out.
    copies = _copies(problem, pairs) if alpha is None else set()
    menus = tuple(term.menu for term in problem.terms)
    menus = tuple(("zero",) if j in copies and "zero" in m else m for j, m in enumerate(menus))
    pilot = run_pilot(problem, menus, alpha)
    criterion, total_weight = pilot.criterion, pilot.criterion.fitter.problem.total_weight
    decodings: list[Decoded] = []
    proofs: list[Proof] = []
    bounds: list[float] = []

    def misocp(limited: Criterion, start: Pattern | None) -> Pattern:
        incumbent = search(limited, start)
        if solver == "native":
            proofs.append(branch_and_bound(limited, incumbent, deadline))
        else:
            from shapegam.selection import mixed_integer  # imports cvxpy

            bounds.append(bound := mixed_integer.norm_bound(limited, incumbent))
            proofs.append(mixed_integer.branch_and_cut(limited, incumbent, deadline, solver, bound))
        return proofs[-1].pattern

    def lasso(limited: Criterion, start: Pattern | None) -> Pattern:
        decodings.append(lasso_pattern(limited, alpha, backend))
        return decodings[-1].pattern

    if method == "search":
        pattern, margins = _searched(criterion, pilot.start)
    else:
        others = {
            "misocp": misocp,
            "lasso": lasso,
            "backfit": lambda c, _: backfit_pattern(c, backend),
        }
        start = search(criterion, pilot.start) if method == "misocp" else None
        judge = replace(criterion, alpha=None) if own_lasso else criterion
        pattern, margins = _escaping(others[method], judge, start)
    proof = proofs[-1] if proofs else Proof(pattern, 0.0, False, 0)
    decoded = decodings[-1] if decodings else None

    total = criterion.total(pattern) / total_weight
    mixed = dict(enumerate(decoded.mixed if decoded else ()))
    return Choice(
        pattern,
        objective=decoded.objective if decoded and own_lasso else total,
        lower_bound=total if proof.optimal else min(proof.bound / total_weight, total),
        optimal=proof.optimal,
        nodes=sum(each.nodes for each in proofs),
        alpha=decoded.alpha if decoded else alpha,
        dispersion=pilot.noise.overall,
        total_weight=total_weight,
        norm_bound=bounds[-1] if bounds else None,
        margins=margins,
        misfits=_misfits(pilot.coarse, pattern),
        undecided=_undecided(criterion, pattern) if alpha is None else (),
        mixed={j: share for j, share in mixed.items() if share > 0.01 and pattern[j] != "zero"},
        twins=tuple((j, k) for j, k in pairs if {pattern[j], pattern[k]} != {"zero"}),
    )


def _searched(criterion: Criterion, start: Pattern | None) -> tuple[Pattern, dict[int, Margin]]:
    """The search's pattern and margins. Where a margin shows a move that it missed, it goes on."""
    while True:
        pattern = search(criterion, start)
        margins = _margins(criterion, pattern)
        missed = [(j, each.runner_up) for j, each in margins.items() if each.margin < 0]
        if not missed:
            return pattern, margins
        start = changed(pattern, missed[0])


def _escaping(
    method: Callable[[Criterion, Pattern | None], Pattern], whole: Criterion, start: Pattern | None
) -> tuple[Pattern, dict[int, Margin]]:
    """Run a method on the shapes alone, and again whenever a term does better as `s`.

    `s` holds every shape, so on the menu it would blunt each bound and each lasso.
    """
    escapes = [t.may_escape and "s" in whole.menus[j] for j, t in enumerate(whole.fitter.terms)]
    free = {j for j, shape in enumerate(start or ()) if shape == "s" and escapes[j]}
    while True:
        shaped = (menu[:-1] if escapes[j] else menu for j, menu in enumerate(whole.menus))
        menus = tuple(("s",) if j in free else menu for j, menu in enumerate(shaped))
        start = method(replace(whole, menus=menus), start)
        margins = _margins(whole, start)
        better = [(m.margin, j) for j, m in margins.items() if escapes[j] and m.runner_up == "s"]
        if min(better, default=(0.0, 0))[0] >= 0:
            return start, margins
        free.add(min(better)[1])
