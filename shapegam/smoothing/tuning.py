"""The default fit, in which each basis learns its prior from the data, given the other terms.

Under the present priors, the posterior of all coefficients is normal with precision P. One basis's
rows of P^-1 say how the others follow it, which gives its likelihood with them integrated out. The
basis chooses its prior from that, and the fit is made again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapegam.constants import SEPARATION_SPREAD
from shapegam.design.problem import Problem
from shapegam.kernels import generators as gen
from shapegam.noise.smoother import Smoother
from shapegam.noise.term_noise import curve_scales
from shapegam.noise.variance import Noise
from shapegam.smoothing.variances import (
    EXACT,
    ROUGH,
    SETTLED,
    has_run_away,
    learn_variances,
    with_first_ridges,
)
from shapegam.solvers.irls import Working
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.support.cholesky import definite, invert
from shapegam.terms.base import Basis
from shapegam.terms.penalties import Ridge, Roughness

_MAX_ROUNDS = 6


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The program with its chosen penalties, its solution, and whether the data are separable."""

    program: Program
    solution: Solution
    separable: bool = False
    solver: Solver | None = None  # if it still stands at that solution

    def zeroed(self) -> "Smoothed":
        """The same fit, with each curve zero where its term asks and the level moved to match."""
        program = replace(self.program, bases=tuple(b.zeroed() for b in self.program.bases))
        if program.bases == self.program.bases:
            return self
        solution = Solver(program, self.solution.tables).solve(self.solution)
        return Smoothed(program, replace(solution, diverged=False), self.separable)


class _Tuner:
    """Works on the bases' free tables, without the shape constraints."""

    def __init__(self, solver: Solver) -> None:
        self.solver, layout, bases = solver, solver.layout, solver.program.bases
        self.table, sizes = solver.free_table(), np.diff(layout.start).tolist()
        self.free = gen.in_use(self.table)
        # A prior is on all of a basis's generators but the first, which is its level.
        stops = np.cumsum(self.free)[layout.start[1:] - 1].tolist()
        learners = (b for b, basis in enumerate(bases) if basis.learns)
        self.slots = {b: slice(stops[b] - sizes[b] + 1, stops[b]) for b in learners}

    def _freed(self, gram: Array, moment: Array) -> tuple[Array, Array]:
        return gram[self.free][:, self.free], moment[self.free]

    def _install(self, chosen: dict[int, Basis]) -> None:
        program = self.solver.program
        bases = tuple(chosen.get(b, basis) for b, basis in enumerate(program.bases))
        self.solver.use(replace(program, bases=bases))

    def start(self, working: Working) -> None:
        """Give every learning basis its pilot prior."""
        solver, nobs = self.solver, self.solver.problem.nobs
        net = solver.system(working).reduced
        gram, _ = self._freed(*solver.restate(net.whole_gram, net.moment, self.table))
        # With more curves than the rows can carry, each must start stiffer.
        signal = max(300.0, nobs) * min(1.0, nobs / (8 * len(self.slots))) ** 4
        own = {b: definite(gram[slots, slots]) for b, slots in self.slots.items()}
        self._install({b: solver.program.bases[b].with_pilot(own[b], signal) for b in own})

    def _tempered(self, working: Working) -> Working:
        """The model with more curvature at knots whose events O exceed the E that are expected.

        A parabola of curvature E finds the evidence (O - E)^2 / E there, which one very early event
        makes boundless. The likelihood's own evidence is, to third order, that of (2E + O) / 3.
        """
        layout, expected = self.solver.layout, working.weight[0, 0]
        events, shares = expected + working.score[0], np.zeros(len(expected))
        for b in self.slots:
            seen, owed = (np.abs(layout.slot_sums(b, each)) + 1e-100 for each in (events, expected))
            shares = np.maximum(shares, layout.largest_near(b, 1 - np.minimum(owed / seen, 1)))
        return replace(working, weight=working.weight + events * shares / 3)

    def learn(self, working: Working) -> float:
        """Choose each prior given the others' present ones. Returns the deviance before."""
        working = self._tempered(working) if self.solver.problem.loss.timed else working
        solver, problem, net = self.solver, self.solver.problem, self.solver.system(working).reduced
        whole, moment = gram, _ = self._freed(*solver.restate(net.gram, net.moment, self.table))
        if problem.factors:
            whole, _ = self._freed(*solver.restate(net.whole_gram, net.moment, self.table))
        penalty, pull = self._freed(*solver.quadratic_penalty(self.table))
        inverse = invert(gram + penalty)
        coef, eta = inverse @ (moment + pull), working.eta
        if problem.loss.quadratic:
            self.table[self.free, gen.COEF] = coef
            eta = solver.fitted(self.table, net)[2]
        noise = Noise(Smoother(solver.layout, net, self.table, self.free, gram, inverse), eta)
        scales, chosen = curve_scales(noise), {}
        for b, own in self.slots.items():
            follows, scale, excess = invert(inverse[own, own]) @ inverse[own], scales[b], None
            follows[:, own] = 0.0
            left = gram[own, own] + follows @ gram[:, own]
            precision = definite((left + left.T) / 2, whole[own, own])
            if noise.verdict.robust:
                mass, local = noise.by_knot[b]
                excess = np.maximum(local - scale, 0) / mass
            likelihood = precision / scale, (moment[own] + follows @ (moment + pull)) / scale
            chosen[b] = solver.program.bases[b].with_learnt(*likelihood, excess, scale)
        self._install(chosen)
        return max(problem.deviance(eta), 1e-10 * problem.null_deviance)


def separation_ridge(problem: Problem) -> tuple[Ridge, Ridge]:
    """The weak ridges that keep a separable fit finite: for its columns, and for a term."""
    precision, share = SEPARATION_SPREAD**-2, problem.weights / problem.total_weight
    if problem.cov_type == "weighted":  # the scale of sampling weights means nothing
        precision *= problem.total_weight / problem.nobs
    squares = np.ones(problem.width)
    for factor in problem.factors:
        squares[factor.places] = factor.sums(share, 2)
    squares[: problem.has_intercept] /= np.inf if problem.loss.timed else 100
    return Ridge(precision * squares), Ridge(precision / problem.total_weight)


def fit_smooth(problem: Problem, bases: Sequence[Basis], separable: bool = False) -> Smoothed:
    """Fit these bases beside the columns of a rebased problem, which may be known as separable."""
    if (teacher := problem.as_earlier()) is not problem:
        bases = fit_smooth(teacher, bases, separable).program.bases
    problem = with_first_ridges(problem if problem.tilt is None else replace(problem, tilt=None))
    solver, loss = Solver(Program(problem, tuple(bases))), problem.loss
    tuner, working = _Tuner(solver), Working.at(problem)
    rows = slice(None) if problem.anchors is None else problem.counted > 0

    def separates(solution: Solution) -> bool:
        link = solution.eta + problem.offset
        if problem.random:  # whose prior keeps them finite
            link -= problem.random_link(solution.beta)
        return loss.separates(problem.y[:, rows], link[:, rows])

    def vary(solution: Solution | None, tolerance: float) -> float:
        eta = None if solution is None else solution.eta
        return learn_variances(solver, eta, tolerance) if problem.random else 0.0

    if tuner.slots:
        tuner.start(working)
    solution, moved = None, 0.0
    if not (loss.quadratic and tuner.slots):
        solution = solver.iterate(working, 1e-3 if tuner.slots else None)
        separable = separable or separates(solution)
    if problem.random and not (separable or (solution and solution.diverged)):
        moved = vary(solution, ROUGH if tuner.slots else EXACT)
        if solution is not None:
            solution = solver.iterate(solver.working_at(solution.eta))
    for _ in range(_MAX_ROUNDS if tuner.slots and not separable else 0):
        if solution is not None and not loss.quadratic:
            working = Working.at(problem, solution.eta)
        earlier, before = solver.program, tuner.learn(working)
        moved = vary(solution, SETTLED)
        solution = solver.iterate(working)
        if solution.deviance > 2 * max(before, problem.null_deviance):
            # Near separation a quadratic model can teach a prior that the rows refute.
            solver.use(earlier)
            solution = solver.iterate(working)
            break
        if (solution.deviance > 0.9 * before and moved < ROUGH) or separates(solution):
            break
    assert solution is not None
    perfect = solution.deviance < 1e-7 * problem.null_deviance
    perfect = (
        separates(solution) if loss.timed else perfect and loss.unreachable(problem.y[:, rows])
    )
    if not (separable or solution.diverged or perfect or has_run_away(solver.problem)):
        settled = solution if moved < np.inf else replace(solution, converged=False)
        return Smoothed(
            solver.program,
            settled,
            solver=solver if settled.converged and not problem.random else None,
        )
    # A learnt prior holds a straight line back already.
    (on_columns, on_terms), bases = separation_ridge(problem), solver.program.bases
    learnt = [Roughness in basis.penalties and basis.term.sp is None for basis in bases]
    held = (b if done else b.penalised(on_terms) for b, done in zip(bases, learnt, strict=True))
    solver.use(Program(solver.problem, tuple(held)).penalised(on_columns))
    solver.table[:, gen.COEF] = 0
    vary(None, SETTLED)
    return Smoothed(solver.program, replace(solver.solve(), diverged=False), separable=True)
