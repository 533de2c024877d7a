"""Backfitting: one curve at a time, each fitted to what the others leave.

Each curve is fitted together with the intercept, unless that has a penalty. A curve is centred
under the rows' own weights, and under Fisher weights the two can be nearly one column.
"""

from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.solvers.program import Backend, Basis, Program, Solution
from shapegam.support.arrays import Array

_TOLERANCE = 1e-11
_CRAWL = 0.8  # of the last cycle's gain; at this rate the tolerance is over 100 cycles away


class Backfitter:
    """The current parts of a fit. Part None is the parametric one; the rest are curves."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program, self.backend = program, backend
        self.eta = np.zeros(program.problem.y.shape)
        self.parts: dict[int | None, tuple[Basis | None, Solution]] = {}
        self.accept(None, None, self.trial(None, None))

    def _without(self, key: int | None) -> Array:
        return self.eta - self.parts[key][1].eta if key in self.parts else self.eta

    def _partial(self, key: int | None) -> Problem:
        problem = self.program.problem
        problem = replace(problem, offset=problem.offset + self._without(key))
        free = problem.has_intercept and not self.program.penalties
        return problem if key is None else problem.with_level_only(free)

    def trial(self, key: int | None, basis: Basis | None) -> Solution:
        """The best such part with the others held still. No basis is no curve."""
        problem = self._partial(key)
        if key is not None and basis is None:
            return Solution(np.zeros((problem.outputs, 0)), (), 0 * self.eta, problem.null_deviance)
        if basis is None:
            program = replace(self.program, problem=problem, bases=())
        else:
            program = Program(problem, (basis,))
        held, start = self.parts.get(key, (None, None))
        return self.backend(program, start if held is basis else None)

    def accept(self, key: int | None, basis: Basis | None, solution: Solution) -> None:
        """Make a trial the current part."""
        self.eta = self._without(key) + solution.eta
        if key is not None and solution.beta.size:  # its level goes to the parametric part
            level, plain = solution.beta, self.parts[None][1]
            beta = plain.beta + level * (np.arange(plain.beta.shape[1]) == 0)
            self.parts[None] = None, replace(plain, beta=beta, eta=plain.eta + level)
            solution = replace(solution, eta=solution.eta - level)
        self.parts[key] = basis, solution
        if key is not None and basis is None:
            del self.parts[key]

    @property
    def objective(self) -> float:
        """Half the deviance plus the parts' penalties."""
        penalty = sum(solution.penalty for _, solution in self.parts.values())
        return self.program.problem.deviance(self.eta) / 2 + penalty

    def _cycle(self) -> None:
        for key, (basis, _) in list(self.parts.items()):
            self.accept(key, basis, self.trial(key, basis))

    def settle(self, tolerance: float = _TOLERANCE) -> bool:
        """Cycle until the objective stops falling; say whether it got there without crawling."""
        before, gain = self.objective, np.inf
        floor = 1e-3 * self.program.problem.null_deviance
        while True:
            self._cycle()
            after = self.objective
            if before - after <= tolerance * (after + floor):
                return all(solution.converged for _, solution in self.parts.values())
            if not before - after < _CRAWL * gain:
                return False
            before, gain = after, before - after

    def leap(self) -> None:
        """Go to where the cycles would end, by one fit of all the parts together."""
        curves = {key: basis for key, (basis, _) in self.parts.items() if basis}
        joint = self.backend(replace(self.program, bases=tuple(curves.values())), None)
        if not joint.objective < self.objective:
            return
        self.eta, plain = joint.eta, joint.eta.copy()
        for (key, basis), effect in zip(curves.items(), joint.effects, strict=True):
            own = np.zeros(plain.shape)
            own[basis.term.output] = basis.term.contribution(effect)
            self.parts[key], plain = (basis, replace(self.parts[key][1], eta=own)), plain - own
        self.parts[None] = None, replace(self.parts[None][1], eta=plain)
        self._cycle()  # which gives each part its own coefficients and penalty


def backfit(program: Program, backend: Backend) -> Solution:
    """Solve a program by backfitting, with `backend` for the one-term programs."""
    fitter = Backfitter(program, backend)
    for b, basis in enumerate(program.bases):
        fitter.accept(b, basis, fitter.trial(b, basis))
    if not fitter.settle():  # terms mimic each other, or the optimum lies at infinity
        return backend(program, None)
    parts = [solution for _, solution in fitter.parts.values()]
    return Solution(
        beta=parts[0].beta,
        effects=tuple(part.effects[0] for part in parts[1:]),
        eta=fitter.eta,
        deviance=program.problem.deviance(fitter.eta),
        penalty=sum(part.penalty for part in parts),
        diverged=any(part.diverged for part in parts),
        violation=max(part.violation for part in parts),
    )
