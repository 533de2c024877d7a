"""Choosing a pattern from start to end: the pilot, the method, and the record."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from shapegam.problem import Problem, Variable
from shapegam.program import Backend
from shapegam.selection.backfit import backfit_pattern
from shapegam.selection.branch import Proof, branch_and_bound
from shapegam.selection.criterion import Criterion
from shapegam.selection.fitter import Pattern, changed, correlations
from shapegam.selection.lasso import lasso_pattern
from shapegam.selection.pilot import run_pilot
from shapegam.selection.search import search, single_moves

METHODS = ("search", "misocp", "backfit", "lasso")
_TWINS = 0.98
_SCARCE_DF = 4
_REFITTED_MARGINS = 500_000  # rows times labels


@dataclass(frozen=True)
class Margin:
    """A term's next best label, how much worse its objective is, and the term's dispersion."""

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


def _with_escape(variable: Variable, allowed: bool) -> Variable:
    """A default smooth `auto` term has `s` on its menu too."""
    if allowed and variable.may_escape and variable.smooth and len(variable.menu) > 1:
        return replace(variable, menu=(*variable.menu, "s"))
    return variable


def _near_pairs(problem: Problem) -> list[tuple[int, int]]:
    """Pairs of nearly equal predictors of one linear predictor."""
    variables, pairs = problem.variables, np.argwhere(np.triu(correlations(problem) > _TWINS))
    return [(j, k) for j, k in pairs.tolist() if variables[j].output == variables[k].output]


def _copies(problem: Problem, pairs: list[tuple[int, int]]) -> set[int]:
    """Variables that repeat an earlier one, in whatever units."""
    axes, copies = [variable.axis for variable in problem.variables], set()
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
    best: dict[int, Margin] = {}
    for change, ((j, label),) in moves:
        other = changed(pattern, (j, label))
        if cheap or change < 0 or other in fitter.values:
            change = criterion.total(other) - criterion.total(pattern)
        if j not in best or change / problem.total_weight < best[j].margin:
            dispersion = criterion.noise[j].entry(criterion.entry_level)
            best[j] = Margin(label, change / problem.total_weight, dispersion)
    return dict(sorted(best.items()))


def _misfits(coarse: Criterion, pattern: Pattern) -> tuple[int, ...]:
    """The terms that escaped to `s`, and those that would have if `s` were on their menu."""
    fitter, found = coarse.fitter, []
    for j, (variable, menu) in enumerate(zip(fitter.variables, coarse.menus, strict=True)):
        if pattern[j] == "s" and variable.may_escape:
            found.append(j)
        elif len(menu) > 1 and "s" not in menu and not variable.columns:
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
    """Absent terms whose noise is barely measured, and which would enter if it were known."""
    found = []
    for j, noise in enumerate(criterion.noise):
        scarce = min(noise.line.df, noise.bend.df) < _SCARCE_DF
        if scarce and pattern[j] == "zero" and len(criterion.menus[j]) > 1:
            known = max(noise.line.value, noise.bend.value) / noise.entry(criterion.entry_level)
            scan, costs = criterion.fitter.scan(pattern)[j], criterion.costs[j]
            if any(scan[label] + known * costs[label] < 0 for label in criterion.menus[j][1:]):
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
    """Choose a label for each variable. The parametric columns must be orthonormal."""
    deadline, own_lasso = time.monotonic() + time_limit, method == "lasso" and alpha is not None
    problem = replace(
        problem, variables=tuple(_with_escape(v, not own_lasso) for v in problem.variables)
    )
    pairs = _near_pairs(problem)
    # A convex and a concave curve in one column could fit anything, so a copy stays out.
    copies = _copies(problem, pairs) if alpha is None else set()
    menus = tuple(
        ("zero",) if j in copies and "zero" in v.menu else v.menu
        for j, v in enumerate(problem.variables)
    )
    pilot = run_pilot(problem, menus, alpha)
    criterion, total_weight = pilot.criterion, pilot.criterion.fitter.problem.total_weight
    decoded, norm_bound, proof = None, None, None
    if method == "lasso":
        decoded = lasso_pattern(criterion, alpha, backend)
        pattern = decoded.pattern
    elif method == "backfit":
        pattern = backfit_pattern(criterion, backend)
    else:
        pattern, margins = _searched(criterion, pilot.start)
    if method == "misocp" and solver == "native":
        proof = branch_and_bound(criterion, pattern, deadline)
    elif method == "misocp":
        from shapegam.selection import mixed_integer  # imports cvxpy

        norm_bound = mixed_integer.norm_bound(criterion, pattern)
        proof = mixed_integer.branch_and_cut(criterion, pattern, deadline, solver, norm_bound)
    proof = proof or Proof(pattern, 0.0, False, 0)
    if method != "search":
        pattern = proof.pattern
        margins = _margins(replace(criterion, alpha=None) if own_lasso else criterion, pattern)

    total = criterion.total(pattern) / total_weight
    mixed = dict(enumerate(decoded.mixed if decoded else ()))
    return Choice(
        pattern,
        objective=decoded.objective if decoded and own_lasso else total,
        lower_bound=total if proof.optimal else min(proof.bound / total_weight, total),
        optimal=proof.optimal,
        nodes=proof.nodes,
        alpha=decoded.alpha if decoded else alpha,
        dispersion=pilot.noise.overall,
        total_weight=total_weight,
        norm_bound=norm_bound,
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
