"""From a problem to its estimate: choose the shapes, then fit."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from shapegam.design.problem import Problem
from shapegam.design.rebasing import orthonormalise
from shapegam.fitting.estimate import Estimate, Options
from shapegam.fitting.joint_centres import centre_joints
from shapegam.fitting.joint_trends import opposed_argument
from shapegam.fitting.mixed import (
    check_options,
    choose_beside_levels,
    unfitted_link,
    with_levels_of,
)
from shapegam.fitting.pairs import Pair, further_pairs, with_pairs
from shapegam.fitting.quantiles import fit_quantiles
from shapegam.fitting.smooth_model import SmoothModel, with_pattern
from shapegam.fitting.trends import opposing_trend
from shapegam.noise.influence import dominant_rows
from shapegam.noise.verdict import with_cov_type
from shapegam.selection.choose import Choice, choose
from shapegam.smoothing.tuning import separation_ridge
from shapegam.solvers.backends import backend_for, solve_natively
from shapegam.solvers.backfitting import backfit
from shapegam.solvers.program import Backend, Program
from shapegam.support.runtime import across_cores, computing


@computing
def fit_problem(
    problem: Problem, options: Options, found: Sequence[Pair] | None = None
) -> Estimate:
    """Choose a shape for each open term, and fit. Pairs that are `found` spare their search."""
    if problem.loss.quantiles:
        return fit_quantiles(problem, options, fit_problem)
    if problem.repeats is not None and (odd := [t for t in problem.terms if not t.counts_repeats]):
        estimate = fit_problem(problem.expanded(f"The term {odd[0].name}"), options)
        lasts = np.cumsum(problem.repeats).astype(np.intp) - 1
        dominant = tuple(dict.fromkeys(np.searchsorted(lasts, estimate.dominant).tolist()))
        return replace(estimate, eta=np.asarray(estimate.eta)[:, lasts], dominant=dominant)
    check_options(problem, options)
    # This sorts each column, once and for all.
    constant = across_cores(attrgetter("constant"), problem.terms, problem.n)
    each = zip(problem.terms, constant, strict=True)
    terms = tuple(replace(term, menu=("zero",)) if flat else term for term, flat in each)
    problem = replace(with_cov_type(problem, options.cov_type), terms=terms)
    searched, proving = sum(len(term.menu) > 1 for term in terms), options.method == "misocp"
    backend = backend_for(options.solver, problem, integers=proving and searched > 0)
    pattern, choice = tuple(term.menu[0] for term in terms), None
    if searched:
        roomy = 10 * searched < problem.nobs
        pilot = ["s" if len(term.menu) > 1 and roomy else term.menu[0] for term in terms]
        problem = _with_loss_parameter(problem, pilot, rounds=1)
        choice = choose_beside_levels(
            problem.as_earlier(), pilot, lambda own: _choose(own, options, backend)
        )
        pattern = choice.pattern
        if options.solver == "scip" and proving:
            backend = solve_natively  # SCIP can take minutes over the curves, past any time limit
    pairs = [p for p in found or () if all(pattern[j] != "zero" for j in p.curves)]
    pattern = *pattern, *["s"] * len(pairs)
    problem = _with_loss_parameter(with_pairs(problem, pairs) if pairs else problem, pattern)
    model = SmoothModel(problem, pattern)
    while (
        found is None
        and (room := options.most_pairs - len(pairs))
        and (more := further_pairs(problem, model, len(pairs), room))
    ):
        pairs, pattern = pairs + more, (*pattern, *["s"] * len(more))
        problem = _with_loss_parameter(with_pairs(problem, more), pattern)
        model = SmoothModel(problem, pattern)
    estimate = _fit_pattern(problem, pattern, model, options, backend)
    for k, j in enumerate(range(len(terms), len(pattern))):
        squares = problem.terms[j].contribution(estimate.effects[j]) ** 2
        pairs[k] = replace(pairs[k], strength=float(np.average(squares, 0, problem.weights) ** 0.5))
    flat = tuple(np.flatnonzero(constant).tolist())
    return replace(estimate, choice=choice, constant=flat, pairs=tuple(pairs))


def _choose(problem: Problem, options: Options, backend: Backend) -> Choice:
    """Selection sees candidates without the columns that they own, and the rest as stand-ins."""
    terms = problem.terms
    numbers = [j for j, term in enumerate(terms) if term.candidate()]
    others = {term.axis: term for term in terms if not term.candidate()}
    seen = with_pattern(problem, ["zero"] * len(terms))
    seen = seen.with_columns(term.stand_in(problem.weights) for term in others.values())
    seen = orthonormalise(replace(seen, terms=tuple(terms[j] for j in numbers))).problem
    how = options.method, options.alpha, options.solver
    choice = choose(seen, *how, backend, options.time_limit)
    return choice.among(numbers, [term.menu[0] for term in terms]) if others else choice


def _with_loss_parameter(problem: Problem, pattern: Sequence[str], rounds: int = 25) -> Problem:
    """Alternate between the fit and any parameter of the loss's own."""
    for _ in range(rounds if problem.loss.estimated and not problem.rest else 0):
        model, before = SmoothModel(problem, pattern), problem.loss.parameter or 0.0
        loss = model.rebased.problem.reestimated(unfitted_link(model))
        problem = replace(problem, loss=loss)
        priors = model.numbers or problem.random  # which move with it
        precision = 2e-3 if priors else loss.parameter_tolerance
        if np.isclose(before, loss.parameter or 0.0, rtol=precision, atol=0):
            break
    return problem


def _fit_pattern(
    problem: Problem,
    pattern: tuple[str, ...],
    model: SmoothModel,
    options: Options,
    backend: Backend,
) -> Estimate:
    terms = problem.terms
    if problem.random:
        problem = with_levels_of(problem, model)
    asked = ((j, terms[j].final_basis(s, model)) for j, s in enumerate(pattern) if s != "zero")
    bases = {j: basis for j, basis in asked if basis}
    smoothed = model.smoothed if model.needed or (problem.smooth and not bases) else None
    tuned = tuple(j for j in bases if smoothed and bases[j] in smoothed.program.bases)
    whole = smoothed if len(tuned) == len(bases) else None
    # An exact curve has no prior, so it could go anywhere in rows that an anchor stands in for.
    loose = not problem.smooth or any(terms[j].axis.by is not None for j in set(bases) - set(tuned))
    anchors = None if loose and not whole else model.anchors
    held = with_pattern(replace(problem, anchors=anchors), pattern)
    rebased = model.rebased if whole else orthonormalise(held)
    joints = centre_joints(model, bases)
    solved = {j: basis for j, basis in bases.items() if j not in joints.effects}
    program = Program(joints.beside(rebased.problem), tuple(solved.values()))
    if separable := bool(smoothed and (smoothed.separable or (model.anchors and not anchors))):
        program = program.penalised(separation_ridge(rebased.problem)[0])
    if options.method == "backfit":
        solution = backfit(program, backend)
    else:
        done = whole if options.solver == "native" else None
        solution = done.solution if done else backend(program, None)
    solution = joints.added(solution, rebased.problem)
    effects, eta = dict(zip(solved, solution.effects, strict=True)) | joints.effects, solution.eta
    given = (j for j in bases if len(terms[j].menu) == 1 and terms[j].ordered)
    trends = {j: opposing_trend(rebased.problem, eta, bases[j], effects[j]) for j in given}
    against = {j: opposed_argument(rebased.problem, eta, basis) for j, basis in bases.items()}
    # To look for rows that dominate, reckon three degrees of freedom for a smooth term.
    sizes = ((terms[j].smooth, len(effect.values) - 1) for j, effect in effects.items())
    used = sum(min(size, 3) if smooth else size for smooth, size in sizes) + solution.beta.size
    used -= sum(f.width - f.leverages(problem.weights).sum() for f in problem.random)
    settled = (replace(term, menu=(shape,)) for term, shape in zip(terms, pattern, strict=True))
    present = with_pattern(replace(problem, terms=tuple(settled)), pattern)
    eta = eta + rebased.problem.offset - (solution.beta[0, 0] if problem.loss.timed else 0.0)
    return Estimate.of_solution(
        solution,
        rebased,
        options=options,
        pattern=pattern,
        effects=tuple(effects.get(j) or term.flat() for j, term in enumerate(terms)),
        eta=eta,
        tuned=tuned,
        smooth_model=model if whole else None,
        mixed_model=model if problem.random else None,
        diverged=solution.diverged,
        separable=separable,
        thin=() if anchors is None else tuple(model.thin),
        opposed={j: word for j, word in trends.items() if word},
        opposed_arguments={j: k for j, k in against.items() if k is not None},
        dominant=tuple(dominant_rows(present, eta - problem.offset, used, jointly=True).tolist()),
    )
