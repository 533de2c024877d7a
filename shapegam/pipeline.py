"""From arrays to plain records: choose the shapes, then fit the curves.

Fits, bootstraps and refits all come through here. Nothing here warns or formats.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shapegam.curve import Array, Curve, Planes
from shapegam.estimation.backends import backend_for, solve_natively
from shapegam.estimation.backfitting import backfit
from shapegam.estimation.family_parameter import reestimate
from shapegam.estimation.influence import dominant_rows
from shapegam.estimation.joint import gradient_ridge
from shapegam.estimation.layout import check_slots
from shapegam.estimation.parametric import Rebased, orthonormalise
from shapegam.estimation.smoothing import Smoothed, fit_smooth
from shapegam.estimation.trends import opposing_trend
from shapegam.estimation.verdict import with_cov_type
from shapegam.families import Family
from shapegam.problem import Problem, Variable
from shapegam.program import Backend, Component, Program, Solution, flat_curve
from shapegam.selection.choose import Choice, choose
from shapegam.shapes import SHAPES
from shapegam.solvers.runtime import across_cores, computing


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that steer the computation."""

    method: str = "search"
    alpha: float | None = None
    solver: str = "native"
    time_limit: float = 60.0
    cov_type: str | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fitted model: a label and a curve for each variable, and beta (K, d). eta holds the offset.

    `smoothed` is the fit's own smooth program with its columns, where it has one. `opposed` maps
    a variable to the word for a trend that its shape flattened. `dominant` rows steer the fit.
    """

    labels: tuple[str, ...]
    beta: Array
    curves: tuple[Curve | Planes, ...]
    eta: Array
    deviance: float
    family: Family
    aliased: Array
    converged: bool = True
    diverged: bool = False
    separable: bool = False
    penalised: bool = False
    violation: float = 0.0
    choice: Choice | None = None
    smoothed: tuple[Rebased, Smoothed] | None = None
    constant: tuple[int, ...] = ()
    opposed: dict[int, str] = field(default_factory=dict)
    dominant: tuple[int, ...] = ()


def is_constant(variable: Variable) -> bool:
    """Whether a curve's argument takes one value only."""
    return not variable.joint and len(variable.axis.quantiles) < 2


def with_labels(problem: Problem, labels: Sequence[str]) -> tuple[Problem, list[int]]:
    """The problem of the curves that are present, and their numbers. Dropped factors are zeroed."""
    pairs = list(zip(problem.variables, labels, strict=True))
    dropped = {j for v, _ in pairs for j in v.columns} - {
        j for v, label in pairs if label != "zero" for j in v.columns
    }
    columns = problem.columns
    if dropped:
        columns = columns.copy()
        columns[list(dropped)] = 0
    present = [
        j for j, (variable, label) in enumerate(pairs) if label != "zero" and not variable.columns
    ]
    return replace(
        problem, columns=columns, variables=tuple(problem.variables[j] for j in present)
    ), present


@computing
def fit_problem(problem: Problem, options: Options) -> Outcome:
    """Choose a label for each open variable, and fit."""
    check_slots(problem.outputs * len(problem.columns))
    if problem.repeats is not None and any(variable.joint for variable in problem.variables):
        outcome = fit_problem(problem.expanded("A joint term"), options)
        lasts = np.cumsum(problem.repeats).astype(np.intp) - 1
        dominant = tuple(dict.fromkeys(np.searchsorted(lasts, outcome.dominant).tolist()))
        return replace(outcome, eta=outcome.eta[:, lasts], dominant=dominant)
    problem = with_cov_type(problem, options.cov_type)
    # This sorts each column, once and for all.
    constant = tuple(
        np.flatnonzero(across_cores(is_constant, problem.variables, problem.n)).tolist()
    )
    variables = tuple(
        replace(v, menu=("zero",)) if j in constant else v for j, v in enumerate(problem.variables)
    )
    problem = replace(problem, variables=variables)
    is_open = [len(variable.menu) > 1 for variable in variables]
    backend = backend_for(
        options.solver, problem, integers=options.method == "misocp" and any(is_open)
    )
    labels, choice = tuple(variable.menu[0] for variable in variables), None
    if any(is_open):
        if problem.family.estimated:
            roomy = 10 * sum(is_open) < problem.nobs
            pilot = [
                "s" if unknown and roomy else label
                for label, unknown in zip(labels, is_open, strict=True)
            ]
            problem = _with_family_parameter(problem, pilot, rounds=1)
        choice = _choose(problem, options, backend)
        labels = choice.pattern
        if options.solver == "scip" and options.method == "misocp":
            backend = solve_natively  # SCIP can take minutes over the curves, past any time limit
    if problem.family.estimated:
        problem = _with_family_parameter(problem, labels)
    outcome = _fit_labels(problem, labels, options, backend)
    return replace(outcome, choice=choice, constant=constant, dominant=_dominant(problem, outcome))


def _dominant(problem: Problem, outcome: Outcome) -> tuple[int, ...]:
    """The rows that dominate, reckoning three degrees of freedom for a smooth curve."""
    labelled = zip(problem.variables, outcome.labels, strict=True)
    settled = replace(problem, variables=tuple(replace(v, menu=(label,)) for v, label in labelled))
    reduced, present = with_labels(settled, outcome.labels)
    sizes = ((problem.variables[j].smooth, len(outcome.curves[j].knots) - 1) for j in present)
    used = sum(min(size, 3) if smooth else size for smooth, size in sizes)
    used += int(np.sum(~outcome.aliased)) * problem.outputs
    return tuple(dominant_rows(reduced, outcome.eta - problem.offset, used, jointly=True).tolist())


def _choose(problem: Problem, options: Options, backend: Backend) -> Choice:
    """Selection sees factors under `auto(.)` as variables, and joint terms as quadratics."""
    joint = [j for j, variable in enumerate(problem.variables) if variable.joint]
    without_factors, _ = with_labels(problem, ["zero"] * len(problem.variables))
    stand_in = replace(
        without_factors, variables=problem.variables
    ).with_joint_terms_as_quadratics()
    variables = list(problem.variables)
    for j in joint:  # an absent variable holds the place, so that numbers stay as they are
        variables[j] = replace(
            variables[j], axis=replace(variables[j].axis, x=np.zeros(problem.n)), menu=("zero",)
        )
    stand_in = orthonormalise(replace(stand_in, variables=tuple(variables))).problem
    choice = choose(
        stand_in, options.method, options.alpha, options.solver, backend, options.time_limit
    )
    if not joint:
        return choice
    pattern = tuple(
        problem.variables[j].menu[0] if j in joint else label
        for j, label in enumerate(choice.pattern)
    )
    return replace(choice, pattern=pattern, optimal=False, lower_bound=0.0)


def smooth_stand_in(problem: Problem, labels: Sequence[str]) -> tuple[Rebased, Smoothed, list[int]]:
    """The smooth fit of the labels with joint terms as quadratics, and its variables' numbers."""
    reduced, present = with_labels(problem, labels)
    rebased = orthonormalise(reduced.with_joint_terms_as_quadratics())
    curves = [j for j in present if not problem.variables[j].joint]
    return rebased, fit_smooth(rebased.problem, [labels[j] for j in curves]), curves


def _with_family_parameter(problem: Problem, labels: Sequence[str], rounds: int = 25) -> Problem:
    """Alternate between the fit and the family's own parameter."""
    for _ in range(rounds):
        rebased, smoothed, curves = smooth_stand_in(problem, labels)
        before, family = (
            problem.family.parameter,
            reestimate(rebased.problem, smoothed.solution.eta),
        )
        problem = replace(problem, family=family)
        precision = 2e-3 if curves or family.name == "tweedie" else 1e-8
        if np.isclose(before or 0.0, family.parameter or 0.0, rtol=precision, atol=0):
            break
    return problem


def _fit_labels(
    problem: Problem, labels: tuple[str, ...], options: Options, backend: Backend
) -> Outcome:
    reduced, present = with_labels(problem, labels)
    fixed = [
        j
        for j in present
        if not problem.variables[j].joint and (problem.variables[j].smooth or labels[j] == "s")
    ]
    components: dict[int, Component] = {}
    smoothed = None
    ridge: Array | float = 0.0
    ridged = any(problem.variables[j].joint and problem.variables[j].smooth for j in present)
    if fixed or ridged or (problem.smooth and not present):
        rebased, smoothed, curves = smooth_stand_in(problem, labels)
        components = {
            j: c for j, c in zip(curves, smoothed.program.components, strict=True) if j in fixed
        }
    complete = smoothed is not None and len(fixed) == len(present)
    if not complete:
        rebased = orthonormalise(reduced)
        for j in set(present) - set(fixed):
            variable, shape = problem.variables[j], SHAPES[labels[j]]
            if variable.joint:
                components[j] = Component(variable, shape, ridge=gradient_ridge(variable, smoothed))
            else:
                components[j] = Component(
                    variable, shape, variable.axis.values[[0, -1]] if labels[j] == "lin" else None
                )
    if smoothed is not None and smoothed.separable:
        ridge = np.asarray(smoothed.program.ridge)[: len(rebased.problem.columns)]
    program = Program(rebased.problem, tuple(components[j] for j in present), ridge)
    if options.method == "backfit":
        solution = backfit(program, backend)
    elif smoothed is not None and complete and options.solver == "native":
        solution = smoothed.solution
    else:
        solution = backend(program, None)
    if options.solver != "native" and any(isinstance(c, Planes) for c in solution.curves):
        solution = _with_native_edf(program, solution)
    outcome = assemble(problem, labels, present, rebased, solution)
    given = [
        j for j in present if len(problem.variables[j].menu) == 1 and not problem.variables[j].joint
    ]
    trends = {
        j: opposing_trend(
            rebased.problem,
            solution.eta,
            problem.variables[j],
            SHAPES[labels[j]],
            outcome.curves[j],
        )
        for j in given
    }
    return replace(
        outcome,
        separable=smoothed is not None and smoothed.separable,
        smoothed=(rebased, smoothed) if smoothed is not None and complete else None,
        opposed={j: word for j, word in trends.items() if word},
    )


def _with_native_edf(program: Program, solution: Solution) -> Solution:
    """An outside solver's surfaces with their degrees of freedom, which it does not report."""
    pairs = zip(solution.curves, solve_natively(program).curves, strict=True)
    curves = (
        replace(theirs, edf=ours.edf)
        if isinstance(theirs, Planes) and isinstance(ours, Planes)
        else theirs
        for theirs, ours in pairs
    )
    return replace(solution, curves=tuple(curves))


def assemble(
    problem: Problem,
    labels: Sequence[str],
    present: Sequence[int],
    rebased: Rebased,
    solution: Solution,
) -> Outcome:
    """A solution in the user's coordinates, with a flat curve for each absent variable."""
    curves = dict(zip(present, solution.curves, strict=True))
    return Outcome(
        labels=tuple(labels),
        beta=rebased.coefficients(solution.beta),
        curves=tuple(
            curves[j] if j in curves else flat_curve(v) for j, v in enumerate(problem.variables)
        ),
        eta=solution.eta + rebased.problem.offset,
        deviance=solution.deviance,
        family=problem.family,
        aliased=rebased.aliased,
        converged=solution.converged,
        diverged=solution.diverged,
        violation=solution.violation,
    )
