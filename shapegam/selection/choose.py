"""Choosing a pattern from start to end: dispersion, method, second looks, and the record."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from shapegam.problem import Problem
from shapegam.program import Backend
from shapegam.selection import checks
from shapegam.selection.backfit import backfit_pattern
from shapegam.selection.branch import Proof, branch_and_bound
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Fitter, Pattern, changed
from shapegam.selection.lasso import Decoded, lasso_pattern
from shapegam.selection.search import search, single_moves

METHODS = ("search", "misocp", "backfit", "lasso")
_TWINS = 0.98
_REFITTED_MARGINS = 500_000  # rows times labels


@dataclass(frozen=True)
class Margin:
    """A term's next best label, and how much worse its objective is with the rest refitted."""

    runner_up: str
    margin: float


@dataclass(frozen=True, eq=False)
class Choice:
    """A pattern and how it was found. Objectives follow deviance / (2n) + costs."""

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
    unsupported: dict[int, tuple[str, ...]] = field(default_factory=dict)
    mixed: dict[int, float] = field(default_factory=dict)
    twins: tuple[tuple[int, int], ...] = ()


class _Chooser:
    def __init__(self, problem: Problem, alpha: float | None) -> None:
        self.fitter = fitter = Fitter(problem)
        self.coarse = Fitter(problem, coarse=True) if any(fitter.exact) else fitter
        self.open = [j for j, variable in enumerate(problem.variables) if len(variable.menu) > 1]
        self.misfits: list[int] = []
        self.unsupported: dict[int, tuple[str, ...]] = {}
        menus = tuple(variable.menu for variable in problem.variables)
        # A convex and a concave curve in one column could fit anything, so a copy stays out.
        self.copies = self._copies() if alpha is None else set()
        menus = tuple(
            ("zero",) if j in self.copies and "zero" in menu else menu
            for j, menu in enumerate(menus)
        )
        self.pattern, dispersion = self._pilot(menus)
        self.criterion = Criterion(fitter, menus, alpha, dispersion)

    def _copies(self) -> set[int]:
        """Variables that repeat an earlier one, in whatever units."""
        variables, copies = self.fitter.variables, set()
        for j, k in np.argwhere(np.triu(self.fitter.correlation > 0.9999)).tolist():
            if k not in copies and variables[j].output == variables[k].output:
                first, second = (variables[i].axis.times(variables[i].axis.x) for i in (j, k))
                copies |= {k} if abs(np.corrcoef(first, second)[0, 1]) > 1 - 1e-12 else set()
        return copies

    def _pilot(self, menus: tuple[tuple[str, ...], ...]) -> tuple[Pattern | None, float]:
        """The dispersion: from free splines if the rows can carry them, else from searches."""
        coarse, problem = self.coarse, self.coarse.problem
        if sum(map(len, coarse.knots)) < min(problem.n / 2, 600):
            return None, coarse.dispersion(
                tuple("zero" if menu == ("zero",) else "s" for menu in menus)
            )
        pattern = Criterion(coarse, menus, None, 1.0).within()
        dispersion = coarse.dispersion(pattern)
        for _ in range(8):
            pattern = search(Criterion(coarse, menus, None, 0.8 * dispersion), pattern)
            before, dispersion = dispersion, coarse.dispersion(pattern)
            if dispersion > 0.95 * before:
                break
        return pattern, dispersion

    def settle(
        self, method: Callable[[Criterion, Pattern | None], Pattern], guarded: bool
    ) -> Pattern:
        """Run a method until the second looks change no menu. Menus only shrink, so it ends."""
        while True:
            self.pattern = pattern = method(self.criterion, self.pattern)
            if not (
                self._free_a_misfit(pattern, guarded)
                or (guarded and self._drop_unsupported(pattern))
            ):
                return pattern

    def _free_a_misfit(self, pattern: Pattern, guarded: bool) -> bool:
        menus, variables = self.criterion.menus, self.fitter.variables
        # A user's own alpha decides which terms are absent.
        candidates = [
            j
            for j in self.open
            if "s" not in menus[j]
            and j not in self.copies
            and not variables[j].columns
            and (guarded or pattern[j] != "zero")
        ]
        judge = Criterion(self.coarse, menus, None, self.criterion.dispersion)
        found = checks.misfits(judge, pattern, candidates)
        free = [j for j in found if variables[j].may_escape and variables[j].smooth]
        self.misfits = [j for j in self.open if menus[j] == ("s",)] + found
        if free:
            self.criterion = self.criterion.with_menu(free[0], ("s",))
        return bool(free)

    def _drop_unsupported(self, pattern: Pattern) -> bool:
        j = checks.least_supported(self.criterion, pattern)
        if j is not None:
            self.unsupported[j] = (*self.unsupported.get(j, ()), pattern[j])
            menu = tuple(label for label in self.criterion.menus[j] if label != pattern[j])
            self.criterion = self.criterion.with_menu(j, menu)
        return j is not None

    def margins(self, pattern: Pattern) -> dict[int, Margin]:
        """Refitted where that is cheap or already done; else with the other curves held still."""
        criterion, problem = self.criterion, self.fitter.problem
        whole = Criterion(
            self.fitter,
            tuple(v.menu for v in problem.variables),
            criterion.alpha,
            criterion.dispersion,
        )
        moves = single_moves(whole, pattern)
        cheap = len(moves) <= 100 and (
            self.fitter.instant or len(moves) * problem.n <= _REFITTED_MARGINS
        )
        best: dict[int, Margin] = {}
        for change, ((j, label),) in moves:
            other = changed(pattern, (j, label))
            if cheap or other in self.fitter.values:
                change = whole.total(other) - whole.total(pattern)
            if j not in best or change / problem.total_weight < best[j].margin:
                best[j] = Margin(label, change / problem.total_weight)
        return dict(sorted(best.items()))

    def twins(self, pattern: Pattern) -> tuple[tuple[int, int], ...]:
        """Pairs of nearly equal predictors, of which one is in the model."""
        variables = self.fitter.variables
        pairs = np.argwhere(np.triu(self.fitter.correlation > _TWINS)).tolist()
        return tuple(
            (j, k)
            for j, k in pairs
            if variables[j].output == variables[k].output and {pattern[j], pattern[k]} != {"zero"}
        )


def choose(
    problem: Problem,
    method: str,
    alpha: float | None,
    solver: str,
    backend: Backend,
    time_limit: float,
) -> Choice:
    """Choose a label for each variable. The parametric columns must be orthonormal."""
    deadline = time.monotonic() + time_limit
    chooser, guarded = _Chooser(problem, None if method == "lasso" else alpha), alpha is None
    proofs: list[Proof] = []
    decodings: list[Decoded] = []
    bounds: list[float] = []

    def misocp(criterion: Criterion, start: Pattern | None) -> Pattern:
        incumbent = search(criterion, start)
        if solver == "native":
            proofs.append(branch_and_bound(criterion, incumbent, deadline))
        else:
            from shapegam.selection import mixed_integer  # imports cvxpy

            bounds.append(mixed_integer.norm_bound(criterion, incumbent))
            proofs.append(
                mixed_integer.branch_and_cut(criterion, incumbent, deadline, solver, bounds[-1])
            )
        return proofs[-1].pattern

    def lasso(criterion: Criterion, start: Pattern | None) -> Pattern:
        decodings.append(lasso_pattern(criterion, alpha, backend))
        return decodings[-1].pattern

    if method in ("search", "misocp"):
        pattern = chooser.settle(search, guarded)
    if method != "search":
        others = {
            "misocp": misocp,
            "lasso": lasso,
            "backfit": lambda criterion, _: backfit_pattern(criterion, backend),
        }
        pattern = chooser.settle(others[method], guarded)

    total = chooser.criterion.total(pattern) / problem.total_weight
    proof = proofs[-1] if proofs else Proof(pattern, 0.0, False, 0)
    return Choice(
        pattern,
        objective=decodings[-1].objective if decodings and alpha is not None else total,
        lower_bound=total if proof.optimal else min(proof.bound / problem.total_weight, total),
        optimal=proof.optimal,
        nodes=sum(each.nodes for each in proofs),
        alpha=decodings[-1].alpha if decodings else alpha,
        dispersion=chooser.criterion.dispersion,
        total_weight=problem.total_weight,
        norm_bound=bounds[-1] if bounds else None,
        margins=chooser.margins(pattern),
        misfits=tuple(chooser.misfits),
        unsupported=chooser.unsupported,
        mixed={
            j: share
            for j, share in enumerate(decodings[-1].mixed)
            if share > 0.01 and pattern[j] != "zero"
        }
        if decodings
        else {},
        twins=chooser.twins(pattern),
    )
