"""The fit with its random effects integrated out, by expectation propagation (Minka 2001).

Outside least squares, the joint mode of levels and fixed part shrinks that part badly where a
level's rows say little. Laplace's approximation overshoots there instead, for rare outcomes wildly.
So each row's likelihood gives way to a parabola, its site: the one whose score is the regression
of the row's score on its link, over all that the levels leave in doubt. The sites make a gaussian
mixed model, which is fitted, and they are found again until nothing moves.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem, Tilt
from shapegam.design.products import Reduced
from shapegam.errors import SolverError
from shapegam.smoothing.tuning import Smoothed
from shapegam.smoothing.variances import Lifted, ratios_of
from shapegam.solvers.irls import Working
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert
from shapegam.support.determinant import log_determinant

_MAX_STEPS, _MEMORY = 80, 5
_SETTLED = 1e-5  # the sum of a step's squares, in standard errors
_NUDGE = 0.5  # of a variance's standard error under fixed sites


class LevelsAlone:
    """What the rows say of the random effects, if the fixed part is known."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem.with_level_only(False).with_factors(problem.random)
        self._rows = Layout(self._problem, (), ()).rows

    def _curvature(self, problem: Problem, weight: Array) -> tuple[Array, Reduced, Array]:
        ridges = self._problem.with_ridges_of(problem).ridges
        own, last = np.split(ridges, [self._rows.width])
        net = Reduced(self._rows.products(weight, problem.y), last)
        return net.gram + np.diag(own), net, ridges

    def variances(self, problem: Problem, weight: Array) -> Array:
        """That of each row's link (1, n), under a problem's ridges and at dispersion 1."""
        gram, net, _ = self._curvature(problem, weight)
        return self._rows.variances(invert(gram), net)

    def log_narrowing(self, problem: Problem, weight: Array) -> float:
        """The log determinant of the levels' precision, over their prior's."""
        gram, net, ridges = self._curvature(problem, weight)
        return log_determinant(gram) - float(np.log(net.inverse).sum() + np.log(ridges).sum())


def _regressed(
    problem: Problem, sites: Working, reach: Array, scale: float, nodes: int
) -> tuple[Working, Array, float]:
    """New sites around the same links, whose sds are `reach`, and each row's deviance under them.

    Last comes the mean of Pearson's statistic, which fitted levels would shrink in skewed rows.

    Quadrature takes the links' normal law, with one observation's own likelihood for its site.
    """
    loss, link, weights = problem.loss, sites.eta + problem.offset, problem.prior_weights
    rise, bend = (problem.per_copy(own) * reach for own in (sites.score, sites.weight[0] * reach))
    centre, sums = weights * loss.unit_deviance(problem.y, link), np.zeros((6, *link.shape))
    for x, share in zip(*special.roots_hermitenorm(nodes), strict=True):
        moved = link + x * reach
        excess = (weights * loss.unit_deviance(problem.y, moved) - centre) / 2
        mass = share * np.exp(-(excess + x * rise - x * x / 2 * bend) / scale)
        fisher, own = loss.working(problem.y, moved, problem.weights)
        pull = mass * own
        lost = ~np.isfinite(pull)  # a mean that rounds to the end of its range
        mass[lost] = pull[lost] = 0.0
        for total, part in zip(sums, (mass, x * mass, x * x * mass, pull, x * pull), strict=False):
            total += part
        if loss.has_dispersion:
            sums[5] += np.where(lost, 0.0, pull * own / fisher[0])
    mean, square, score, cross, pearson = sums[1:] / sums[0]
    slope = (mean * score - cross) / np.maximum(square - mean**2, 1e-6)
    plain = Working.curved(problem, sites.eta)
    weight = np.maximum(slope / reach, 1e-3 * plain.weight[0] + 1e-100)
    score += weight * reach * mean
    deviance = problem.copies * (centre - 2 * scale * np.log(sums[0] / np.sqrt(2 * np.pi)))
    if problem.anchors is not None:  # whose rows stay as they are
        rows = problem.anchors.rows
        weight[:, rows], score[:, rows] = plain.weight[0][:, rows], plain.score[:, rows]
    return Working(weight[None], score, sites.eta), deviance, float(pearson.sum())


def _tilted(problem: Problem, sites: Working, deviance: Array, scale: float) -> Problem:
    """The problem whose rows have the scores and curvatures of their sites."""
    link, y, loss = sites.eta + problem.offset, problem.y, problem.loss
    step = 1e-5 * (np.abs(link).mean() or 1.0)
    scores = (loss.working(y, link + move, problem.weights)[1] for move in (-step, 0.0, step))
    below, score, above = scores
    curvature = (below - above) / (2 * step)
    stretch = np.where(curvature > 0, np.clip(sites.weight[0] / curvature, 1e-3, 1e3), 1.0)
    push = sites.score - stretch * score
    rest = deviance - stretch * problem.weights * loss.unit_deviance(y, link)
    if problem.anchors is not None:
        rows = problem.anchors.rows
        stretch[:, rows], push[:, rows], rest[:, rows] = 1.0, 0.0, 0.0
    return replace(problem, tilt=Tilt(link, stretch[0], push, float(rest.sum()), scale))


class _Mixer:
    """Anderson's acceleration: the mix of the last few results whose changes cancel best."""

    def __init__(self) -> None:
        self._past: list[tuple[Array, Array]] = []

    def __call__(self, result: Array, change: Array) -> Array:
        if self._past and change @ change > 4 * self._past[-1][1] @ self._past[-1][1]:
            self._past = []
        past, self._past = self._past, [*self._past[1 - _MEMORY :], (result, change)]
        if not past:
            return result
        gaps = np.array([change - earlier for _, earlier in past])
        shares = np.linalg.lstsq(gaps @ gaps.T, gaps @ change, rcond=1e-10)[0]
        pairs = zip(shares, past, strict=True)
        return result - sum(share * (result - earlier) for share, (earlier, _) in pairs)


@dataclass(frozen=True, eq=False)
class _Settled:
    """Sites that reproduce themselves, their fit, their problem and its dispersion."""

    sites: Working
    point: Lifted
    tilted: Problem
    scale: float


class _Propagation:
    """Finds the sites of a program's rows."""

    def __init__(self, program: Program, solution: Solution) -> None:
        problem = replace(program.problem, tilt=None)
        self.solver = Solver(replace(program, problem=problem), solution.tables)
        self.start, self._levels = (
            Working.curved(program.problem, solution.eta),
            LevelsAlone(problem),
        )
        self._given, self._scaled, self._nodes = program.problem, problem.loss.has_dispersion, 0

    def _renewed(self, old: Working, scale: float) -> tuple[Working, Array, float, Array]:
        """What `_regressed` gives, and how far the sites moved in standard errors."""
        problem = self.solver.problem
        variances = np.maximum(self._levels.variances(problem, old.weight), 0.0)
        reach = np.sqrt(scale * variances) + 1e-6 * (np.abs(old.eta + problem.offset).mean() or 1.0)
        # The count never falls, so that the sites cannot alternate between two rules.
        self._nodes = max(self._nodes, 5 + 2 * int(np.fmin(4 * reach.max(), 13)))
        new, deviance, pearson = _regressed(problem, old, reach, scale, self._nodes)
        moves = np.append(new.score - old.score, reach * (new.weight - old.weight))
        noise = np.sqrt(scale * (self.start.weight[0, 0] + self.start.mean_weight / 10))
        return new, deviance, pearson, moves / np.tile(noise, 2)

    @np.errstate(all="ignore")  # a wild step is refused
    def settle(
        self, sites: Working, ratios: Array, learn: bool, shaped: bool = False
    ) -> _Settled | None:
        """Iterate from these sites and ratios; None if they do not settle."""
        mixer, scale, units = _Mixer(), 0.0, None
        for _ in range(_MAX_STEPS):
            if not np.isfinite(sites.target).all():
                break
            try:
                point = Lifted(self.solver, ratios).on(sites)
            except SolverError:  # the sites' weights have run wild
                break
            problem, used = point.problem, point.smoother.used
            eta = (self.solver.step(sites) if shaped else point.solution).eta
            if not scale:
                scale = self._given.dispersion(eta, used) if self._scaled else problem.unit_weight
            old = Working(sites.weight, sites.target - sites.weigh(eta), eta)
            new, deviance, pearson, moves = self._renewed(old, scale)
            free = point.components.free
            rescaling = np.log(pearson / free / scale) if self._scaled else 0.0
            information = point.components.information(self._scaled)
            step = point.newton(information, point.held_gradient(scale), ratios >= 0) * learn
            units = np.sqrt(np.abs(np.diag(information)) / 2) if units is None else units
            change = np.r_[moves, step * units, rescaling * np.sqrt(free / 2)]
            if not np.isfinite(size := change @ change):
                break
            if size < _SETTLED:
                return _Settled(new, point, _tilted(problem, new, deviance, scale), scale)
            rows = np.log(new.weight), new.score, eta
            result = np.hstack([*map(np.ravel, rows), np.log(scale) + rescaling, ratios + step])
            mixed = mixer(result, change)
            logs, score, eta = mixed[: 3 * problem.n].reshape(3, 1, -1)
            sites = Working(np.exp(np.clip(logs, rows[0] - 2, rows[0] + 2)), score, eta)
            # A mix may not stray far from the plain step.
            plain, scale = ratios + step, float(np.exp(mixed[3 * problem.n]))
            ratios = np.clip(mixed[-len(plain) :], plain / 3, np.minimum(3 * plain, point.most))
        return None


def integrated(modal: Smoothed) -> Smoothed:
    """From the joint mode to the fit of the marginal likelihood, under the same curves' priors.

    Its levels are their conditional means. The mode stands on separable data, and under a loss that
    is not convex, whose sites need not exist, or whose rows have no likelihoods apart.
    """
    program, solution = modal.program, modal.solution
    ratios, loss = ratios_of(program.problem), program.problem.loss
    if (
        not ratios.any()
        or loss.quadratic
        or not loss.convex
        or program.problem.coupled
        or modal.separable
    ):
        return modal
    propagation = _Propagation(program, solution)
    found = propagation.settle(propagation.start, ratios, learn=True)
    if found and program.bases:
        found = propagation.settle(found.sites, found.point.ratios, learn=False, shaped=True)
    if found:
        solver, program = propagation.solver, replace(program, problem=found.tilted)
        solver.use(program)
        fitted = solver.iterate(Working.curved(found.tilted, found.sites.eta))
        if fitted.converged and not fitted.diverged:
            return Smoothed(program, fitted)
    return replace(modal, solution=replace(solution, converged=False))


def drifts(program: Program, solution: Solution) -> list[Array]:
    """How the fixed part's links (1, n) move with independent standard errors of the variances.

    Wider levels need a steeper fixed part to fit the same rows, so it shares their doubt.
    """
    if program.problem.tilt is None:
        return []
    propagation, ratios = _Propagation(program, solution), ratios_of(program.problem)
    if not (base := propagation.settle(propagation.start, ratios, learn=False)):
        return []
    scaled, components = program.problem.loss.has_dispersion, base.point.components
    held, gradient = components.information(scaled), base.point.held_gradient(base.scale)
    errors = np.sqrt(2 / np.maximum(np.diag(held), 1e-200))
    live, links, changes = [], [], []
    for r in np.flatnonzero(ratios * components.seen):
        nudged = ratios + _NUDGE * errors * (np.arange(len(ratios)) == r)
        if moved := propagation.settle(base.sites, nudged, learn=False):
            live.append(r)
            links.append((moved.point.fixed_link - base.point.fixed_link) / _NUDGE)
            changes.append((moved.point.held_gradient(moved.scale) - gradient) * errors / _NUDGE)
    if not live:
        return []
    information = np.array(changes)[:, live] / 2
    spectrum, axes = np.linalg.eigh((information + information.T) / 2)
    # Along a flat likelihood, a straight line would carry the fit much too far.
    return list(np.tensordot((axes / np.sqrt(np.maximum(spectrum, 0.05))).T, links, 1))
