"""The default fit: curves on fixed knots, with roughness penalties chosen from the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from shapegam.curve import Array
from shapegam.estimation import cones, priors
from shapegam.estimation.irls import Working
from shapegam.estimation.knots import smooth_knots
from shapegam.estimation.linear import definite, invert
from shapegam.estimation.native import Solver
from shapegam.estimation.noise import Noise
from shapegam.estimation.smoother import Smoother
from shapegam.estimation.term_noise import curve_scales
from shapegam.problem import Problem, Variable
from shapegam.program import Component, Program, Solution
from shapegam.shapes import SHAPES
from shapegam.solvers import generators as gen

_MAX_ROUNDS = 6
_SEPARATION_SPREAD = 4.0  # prior sd of a straight line, in links per sd of its column


@dataclass(frozen=True, eq=False)
class Smoothed:
    """The program with its chosen penalties, its solution, and whether the data are separable."""

    program: Program
    solution: Solution
    separable: bool = False


def _first_component(problem: Problem, variable: Variable, label: str, curves: int) -> Component:
    knots = smooth_knots(variable, problem.nobs, curves)
    if label == "lin":
        knots = np.unique(knots[[0, -1]])
    if variable.sp is None or len(knots) < 3:
        return Component(variable, SHAPES[label], knots)
    span = knots[-1] - knots[0]
    widths = (knots[2:] - knots[:-2]) / (2 * span)
    root = span * np.sqrt(variable.sp * problem.total_weight / widths)
    return Component(
        variable, SHAPES[label], knots, root[:, None] * np.diff(np.eye(len(knots) - 1), axis=0)
    )


def _with_prior(component: Component, prior: priors.Prior, dispersion: float) -> Component:
    assert component.knots is not None
    factor, _ = lapack.dpotrf(prior.covariance / dispersion, lower=True)
    root, _ = lapack.dtrtri(factor, lower=True)
    return replace(component, roughness=root * np.diff(component.knots), anchor=root @ prior.mean)


class _Tuner:
    """Works on increments between knots, without the shape constraints."""

    def __init__(self, solver: Solver) -> None:
        self.solver, layout = solver, solver.layout
        self.components = list(solver.program.components)
        self.tuned = [
            b
            for b, c in enumerate(self.components)
            if len(layout.knots[b]) > 2 and c.roughness is None
        ]
        self.table = solver.table.copy()
        self.table[layout.plain :, gen.KIND] = gen.STEP
        # A curve's first step is its level, which only an uncentred curve has.
        self.free = np.ones(len(self.table), dtype=bool)
        self.free[layout.start[:-1]] = [not c.variable.axis.centred for c in self.components]
        stops = np.cumsum(self.free)[layout.start[1:] - 1].tolist()
        self.slots = [
            slice(stop - len(knots) + 1, stop)
            for stop, knots in zip(stops, layout.knots, strict=True)
        ]

    def _system(self, working: Working) -> tuple[Array, Array]:
        layout = self.solver.layout
        gram, moment = cones.reduce_system(
            *self.solver.system(working).hats, self.table, layout.start, layout.share
        )
        return gram[self.free][:, self.free], moment[self.free]

    def _install(self, chosen: dict[int, tuple[priors.Prior, float]]) -> None:
        for b, (prior, dispersion) in chosen.items():
            self.components[b] = _with_prior(self.components[b], prior, dispersion)
        self.solver.program = replace(self.solver.program, components=tuple(self.components))

    def start(self, working: Working) -> None:
        """Give every tuned curve its pilot prior."""
        gram, _ = self._system(working)
        problem, knots = self.solver.problem, self.solver.layout.knots
        # With more curves than the rows can carry, each must start stiffer.
        signal = max(300.0, problem.nobs) * min(1.0, problem.nobs / (8 * len(self.tuned))) ** 4
        own = {b: definite(gram[self.slots[b], self.slots[b]]) for b in self.tuned}
        self._install({b: (priors.pilot_prior(knots[b], own[b], signal), 1.0) for b in self.tuned})

    def learn(self, working: Working) -> float:
        """Choose each curve's prior given the others' present ones. Returns the deviance before."""
        problem, program = self.solver.problem, self.solver.program
        gram, moment = self._system(working)
        penalised, pulled = gram.copy(), moment.copy()
        plain = np.arange(self.solver.layout.plain).reshape(problem.outputs, -1)
        penalised[plain, plain] += program.ridge
        for component, slots, knots in zip(
            self.components, self.slots, self.solver.layout.knots, strict=True
        ):
            if component.roughness is not None:
                root = component.roughness / np.diff(knots)
                penalised[slots, slots] += root.T @ root
                pulled[slots] += (root.T * component.anchor).sum(axis=1)
        inverse = invert(penalised)
        coef, eta, layout = inverse @ pulled, working.eta, self.solver.layout
        if problem.family.quadratic:
            self.table[:, gen.COEF] = 0.0
            self.table[self.free, gen.COEF] = coef
            eta = layout.predict(gen.to_values(self.table, layout.start, layout.share))
        noise = Noise(Smoother(layout, self.table, self.free, gram, inverse), eta)
        scales = curve_scales(noise)
        chosen = {}
        for b in self.tuned:
            slots, component = self.slots[b], self.components[b]
            # What the data say about this curve once the other terms have had their share.
            marginal = invert(inverse[slots, slots])
            precision = definite(
                marginal - penalised[slots, slots] + gram[slots, slots], gram[slots, slots]
            )
            own_moment = marginal @ coef[slots] - pulled[slots] + moment[slots]
            knots = self.solver.layout.knots[b]
            excess = None
            if noise.verdict.robust:
                mass, local = noise.by_knot[b]
                excess = np.maximum(local - scales[b], 0) / mass
            prior = priors.learn_prior(
                knots, component.shape, precision / scales[b], own_moment / scales[b], excess
            )
            chosen[b] = prior, scales[b]
        self._install(chosen)
        return max(problem.deviance(noise.eta), 1e-10 * problem.null_deviance)


def _classes_split(problem: Problem, solution: Solution) -> bool:
    """Whether the fit ranks each row's own class first."""
    if not problem.has_labels or problem.family.link_name != "logit":
        return False
    eta = solution.eta + problem.offset
    return bool(
        eta.any() and ((problem.y * eta).sum(axis=0) == np.maximum(eta.max(axis=0), 0)).all()
    )


def _zeros_fitted(problem: Problem, solution: Solution) -> bool:
    """Whether a log link has fitted zero responses perfectly, which it can only do at infinity."""
    perfect = solution.deviance < 1e-7 * problem.null_deviance
    return perfect and problem.family.link_name == "log" and not problem.y.all()


def _held_back(program: Program) -> Program:
    """The program with a weak ridge on whatever straight line was free."""
    problem, precision = program.problem, _SEPARATION_SPREAD**-2
    if problem.cov_type == "weighted":  # the scale of sampling weights means nothing
        precision *= problem.total_weight / problem.nobs
    ridge = np.full(len(problem.columns), precision)
    ridge[: problem.has_intercept] /= 100
    components = tuple(
        replace(c, ridge=precision / problem.total_weight)
        if c.roughness is None or c.variable.sp is not None
        else c
        for c in program.components
    )
    return Program(problem, components, ridge)


def fit_smooth(problem: Problem, labels: Sequence[str]) -> Smoothed:
    """Fit each variable with its label. The parametric columns must be orthonormal."""
    curves = sum(label != "lin" for label in labels)
    components = (
        _first_component(problem, v, label, curves or 1)
        for v, label in zip(problem.variables, labels, strict=True)
    )
    solver = Solver(Program(problem, tuple(components)))
    tuner, working = _Tuner(solver), Working.at(problem)
    if tuner.tuned:
        tuner.start(working)
    solution, separable = None, False
    if not (problem.family.quadratic and tuner.tuned):
        solution = solver.iterate(working, 1e-3 if tuner.tuned else None)
        separable = _classes_split(problem, solution)
    for _ in range(_MAX_ROUNDS if tuner.tuned and not separable else 0):
        if solution is not None and not problem.family.quadratic:
            working = Working.at(problem, solution.eta)
        before = tuner.learn(working)
        solution = solver.iterate(working)
        if solution.deviance > 0.9 * before or _classes_split(problem, solution):
            break
    assert solution is not None
    if separable or solution.diverged or _zeros_fitted(problem, solution):
        solver.program = _held_back(solver.program)
        solver.table[:, gen.COEF] = 0
        return Smoothed(solver.program, replace(solver.solve(), diverged=False), separable=True)
    return Smoothed(solver.program, solution)
