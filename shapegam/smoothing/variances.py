"""The variances of random effects, by restricted maximum likelihood (REML).

With the curves' priors held and their shapes lifted, integrating out every coefficient leaves

    -2 log likelihood = penalised deviance / dispersion + log |H| - sum of log(ridge) over levels,

where H is the penalised curvature. That is exact for least squares, and Laplace's approximation
otherwise (Wood 2011). It is minimised over the ratios 1 / ridge by Fisher scoring, which is exact
in one step for a balanced design and can land on zero; near the end, secants refine the curvature.
"""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from shapegam.constants import AMPLE_DF, WIDEST_LEVELS
from shapegam.design.problem import Problem
from shapegam.kernels import generators as gen
from shapegam.noise.components import Components
from shapegam.noise.smoother import Smoother
from shapegam.solvers.irls import Working, irls
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Solution
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert
from shapegam.support.determinant import log_determinant
from shapegam.terms.factor import NO_VARIANCE

_MAX_STEPS, _MAX_HALVINGS = 60, 8
_MOST_SIGNAL = 1e10  # a level's variance over its noise; rounding hides any more
# Squared steps, in standard errors. A curve's prior moves the optimum by more than the second,
# and is itself hardly moved by the third.
EXACT, SETTLED, ROUGH = 1e-9, 1e-2, 0.25


def with_first_ridges(problem: Problem) -> Problem:
    """Where a variance is yet to be learnt, a guess: that of one row's noise."""
    if not problem.random:
        return problem
    weight = problem.working(np.zeros(problem.y.shape))[0][0, 0]
    unknown = (factor for factor in problem.random if np.isnan(factor.ridge))
    return problem.with_ridges(
        {f.key: float(weight @ f.sizes**2) / problem.nobs or 1.0 for f in unknown}
    )


class Lifted:
    """A fit without shapes at some ratios (R,)."""

    solution: Solution

    def __init__(self, solver: Solver, ratios: Array) -> None:
        _use(solver, ratios)
        self.solver, self.ratios, self.problem = solver, ratios, solver.problem
        self._table = solver.free_table()
        self._free = gen.in_use(self._table)
        penalty, self._pull = solver.quadratic_penalty(self._table)
        self._penalty = penalty[np.ix_(self._free, self._free)]

    def on(self, working: Working) -> Self:
        """Fit one quadratic model."""
        self.solution = self._step(working)
        return self

    @cached_property
    def components(self) -> Components:
        """What it says of the variances."""
        return Components(self.smoother)

    @property
    def fixed_link(self) -> Array:
        """Its linear predictor without the random effects."""
        return self.solution.eta - self.problem.random_link(self.solution.beta)

    def _load(self, working: Working) -> Array:
        """Take the curvature of a quadratic model, and return its moment."""
        solver, free, self.working = self.solver, self._free, working
        net = solver.reduced(working)
        gram, moment = solver.restate(net.gram, net.moment, self._table)
        gram = gram[np.ix_(free, free)]
        inverse = invert(gram + self._penalty)
        self.smoother = Smoother(solver.layout, net, self._table, free, gram, inverse)
        return (moment + self._pull)[free]

    def _step(self, working: Working) -> Solution:
        moment, table, solver = self._load(working), self._table, self.solver
        table[self._free, gen.COEF] = self.smoother.inverse @ moment
        values, beta, eta = solver.fitted(table, self.smoother.reduced)
        slots = map(solver.layout.slots, range(len(solver.layout.bases)))
        penalty = solver.penalty(beta, [(table[own], values[own]) for own in slots])
        return Solution(beta, (), eta, self.problem.deviance(eta), penalty)

    @cached_property
    def _scores(self) -> list[Array]:
        """Each level's ridge times its coefficient, which is its rows' score."""
        return [f.ridge * self.solution.beta[0, f.places] for f in self.problem.random]

    def held_gradient(self, scale: float) -> Array:
        """The criterion's gradient in the ratios at this dispersion, if the weights are held."""
        return self.components.traces - np.array([own @ own for own in self._scores]) / scale

    def newton(
        self, information: Array, gradient: Array, free: Array, most: Array | None = None
    ) -> Array:
        """A step downhill in the `free` ratios, which keeps them from 0 to `most`."""
        most, ratios = self.most if most is None else most, self.ratios
        live = free & self.components.seen
        step = np.minimum(_bounded_step(self, information, gradient, live), most - ratios)
        if step @ gradient > 0:  # the bounds have turned it uphill
            alone = -gradient / np.maximum(np.diag(information), 1e-200)
            step = np.where(live, np.clip(alone, -ratios, most - ratios), -ratios)
        return step

    @property
    def most(self) -> Array:
        """The largest ratios that can be told."""
        return np.minimum(_MOST_SIGNAL / (self.components.heaviest + 1e-200), _widest(self.problem))


class _Point(Lifted):
    """The joint mode, from a linear predictor to start at."""

    def __init__(self, solver: Solver, ratios: Array, eta: Array | None) -> None:
        super().__init__(solver, ratios)
        problem, working = self.problem, solver.working_at(eta)
        self.solution = irls(problem, self._step, working, None, 1e-11, solver.null_penalty)
        if not problem.loss.quadratic:
            self._load(Working.curved(problem, self.solution.eta))
        self.components = Components(self.smoother)

    @cached_property
    def log_determinant(self) -> float:
        """The criterion's part that does not hold the deviance."""
        reduced, ridges = self.smoother.reduced, self.problem.ridges
        levels = reduced.log_determinant - np.log(ridges[ridges > 0]).sum()
        return log_determinant(self.smoother.gram + self._penalty) + float(levels)

    @cached_property
    def squares(self) -> float:
        """Pearson's statistic plus the levels' penalty: the dispersion, times `free`."""
        problem, eta = self.problem, self.solution.eta
        levels = float(problem.ridges @ self.solution.beta[0] ** 2)
        return max(problem.pearson(eta) + levels, 1e-14 * problem.null_deviance, 1e-200)

    def scale(self, scaled: bool) -> float:
        """The dispersion."""
        return self.squares / self.components.free if scaled else self.problem.unit_weight

    def rise(self, other: "_Point", scaled: bool) -> float:
        """How much larger the criterion is at another point."""
        change = 2 * (other.solution.objective - self.solution.objective)
        if scaled:
            change = self.components.free * np.log1p(max(change / self.squares, 1e-12 - 1))
        else:
            change /= self.scale(scaled)
        return float(change + other.log_determinant - self.log_determinant)

    def gradient(self, scaled: bool) -> Array:
        """The criterion's, in the ratios."""
        gradient = self.held_gradient(self.scale(scaled))
        held = self.problem.loss.quadratic or self.problem.rest
        return gradient if held else gradient + self._through_weights()

    def _through_weights(self) -> Array:
        """How log |H| grows as the fit moves the rows' weights.

        Leaving this out is penalised quasi-likelihood, which shrinks the variances of small groups.
        """
        problem, eta, smoother = self.problem, self.solution.eta, self.smoother
        if self.working.coupling:  # a row's weight is then its event less its score
            target = self.working.weigh(smoother.row_variances())
        else:
            step = 1e-5 * (np.abs(eta + problem.offset).mean() or 1.0)
            up, down = (Working.curved(problem, eta + move).weight[0] for move in (step, -step))
            target = smoother.row_variances() * (up - down) / (2 * step)
        moved = smoother.coefficients(self.working.towards(target))[0]
        pairs = zip(problem.random, self._scores, strict=True)
        return np.array([f.ridge * moved[f.places] @ own for f, own in pairs])


def _use(solver: Solver, ratios: Array) -> None:
    if np.allclose(ratios, ratios_of(solver.problem), rtol=1e-14, atol=0):
        return
    ridges = [1 / ratio if ratio else NO_VARIANCE for ratio in ratios.tolist()]
    keyed = dict(zip((factor.key for factor in solver.problem.random), ridges, strict=True))
    solver.use(replace(solver.program, problem=solver.problem.with_ridges(keyed)))


def ratios_of(problem: Problem) -> Array:
    """Each random effect's variance over the dispersion."""
    return np.array([factor.ratio for factor in problem.random])


def _widest(problem: Problem) -> Array:
    """The largest ratios. Without a dispersion, the likelihood of a few classes may have no top."""
    squares = np.array([problem.weights @ f.sizes**2 for f in problem.random]) + 1e-100
    most = WIDEST_LEVELS**2 * problem.total_weight / problem.unit_weight / squares
    return most * np.inf if problem.loss.has_dispersion else most


def has_run_away(problem: Problem) -> bool:
    """Whether some variance has grown without limit."""
    return bool(problem.random) and bool((ratios_of(problem) > 0.99 * _widest(problem)).any())


def _bounded_step(point: Lifted, information: Array, gradient: Array, free: Array) -> Array:
    """Newton's step in the `free` ratios. The others, and any that would pass 0, go to 0."""
    ratios, free = point.ratios, free & ((point.ratios > 0) | (gradient < 0))
    while True:
        step = np.where(free, 0.0, -ratios)
        inverse = point.components.covariance(information * np.outer(free, free))
        step -= free * (inverse @ (free * (gradient + information @ step)))
        if not len(crossing := np.flatnonzero(free & (ratios + step < 0))):
            return step
        free[crossing[np.argmax(ratios[crossing] / step[crossing])]] = False  # the first to cross


def _secant(information: Array, step: Array, change: Array) -> Array:
    """The BFGS update, where the gradient's change shows a positive curvature."""
    expected = information @ step
    if not min(step @ change, step @ expected) > 0:
        return information
    seen = np.outer(change, change) / (step @ change)
    return information + seen - np.outer(expected, expected) / (step @ expected)


def _minimise(
    point: _Point, free: Array, scaled: bool, tolerance: float
) -> tuple[_Point, Array | None]:
    """The last point that was fitted, and the best ratios, which are within a short step of it.

    They are None if no step went downhill although the optimum seemed far.
    """
    most, near = point.most, None
    for _ in range(_MAX_STEPS):
        gradient, components = point.gradient(scaled), point.components
        if near is None:
            information = components.information(scaled)
        else:
            information = _secant(information, point.ratios - near[0], gradient - near[1])
        step = point.newton(information, gradient, free, most)
        size = float(step @ information @ step) / 2
        # The more levels there are, the nearer a last step comes to the optimum.
        if size < min(tolerance * max(components.between_df.min() / AMPLE_DF, 1), ROUGH):
            return point, np.maximum(point.ratios + step, 0.0)
        near = (point.ratios, gradient) if size < 1 else None
        for _ in range(_MAX_HALVINGS):
            trial = _Point(point.solver, np.maximum(point.ratios + step, 0.0), point.solution.eta)
            # Under a coupling the gradient is only nearly the criterion's, so its root must serve.
            if (size < ROUGH and point.problem.risk) or point.rise(trial, scaled) < 1e-6:
                break
            step /= 3
        else:
            break
        point = trial
    return point, point.ratios if size < ROUGH else None


def learn_variances(solver: Solver, eta: Array | None, tolerance: float) -> float:
    """Give the solver the best ridges. Returns how far they moved, in squared standard errors.

    That is infinite if they did not settle.
    """
    before, scaled = ratios_of(solver.problem), solver.problem.loss.has_dispersion
    point, ratios = _minimise(_Point(solver, before, eta), before >= 0, scaled, tolerance)
    if ratios is None:
        _use(solver, point.ratios)
        return np.inf
    _use(solver, ratios if tolerance < ROUGH else point.ratios)  # whose products are at hand
    return float((ratios - before) @ point.components.information(scaled) @ (ratios - before)) / 2


def likelihood_ratios(solver: Solver, eta: Array, scaled: bool) -> Array:
    """For each random effect, twice the log likelihood that is lost without it.

    If `scaled`, the dispersion is free whatever the family, so that noisy rows cannot pass for
    levels that differ.
    """
    ratios = ratios_of(solver.problem)
    whole = _minimise(_Point(solver, ratios, eta), ratios >= 0, scaled, SETTLED / 100)[0]
    losses = np.zeros(len(ratios))
    for r in np.flatnonzero(ratios * whole.ratios):
        others = np.arange(len(ratios)) != r
        without = _Point(solver, whole.ratios * others, eta)
        if others.any():
            without = _minimise(without, others, scaled, SETTLED / 100)[0]
        losses[r] = max(whole.rise(without, scaled), 0.0)
    return losses
