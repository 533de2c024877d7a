"""Backfitting: one curve at a time, each fitted to what the others leave."""

from dataclasses import replace

import numpy as np

from shapegam.curve import Array
from shapegam.problem import Problem
from shapegam.program import Backend, Component, Program, Solution

MAX_CYCLES = 5_000
_TOLERANCE = 1e-11


class Backfitter:
    """The current parts of a fit. Part None is the parametric one; the rest are curves."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program, self.backend = program, backend
        self.eta = np.zeros(program.problem.y.shape)
        self.parts: dict[int | None, tuple[Component | None, Solution]] = {}
        self.accept(None, None, self.trial(None, None))

    def _without(self, key: int | None) -> Array:
        return self.eta - self.parts[key][1].eta if key in self.parts else self.eta

    def _partial(self, key: int | None) -> Problem:
        problem = self.program.problem
        columns = problem.columns if key is None else problem.columns[:0]
        return replace(problem, offset=problem.offset + self._without(key), columns=columns)

    def trial(self, key: int | None, component: Component | None) -> Solution:
        """The best such part with the others held still. No component is no curve."""
        problem = self._partial(key)
        if key is not None and component is None:
            return Solution(np.zeros((problem.outputs, 0)), (), 0 * self.eta, problem.null_deviance)
        if component is None:
            program = replace(self.program, problem=problem, components=())
        else:
            program = Program(problem, (component,))
        held, start = self.parts.get(key, (None, None))
        return self.backend(program, start if held is component else None)

    def accept(self, key: int | None, component: Component | None, solution: Solution) -> None:
        """Make a trial the current part."""
        self.eta = self._without(key) + solution.eta
        self.parts[key] = component, solution
        if key is not None and component is None:
            del self.parts[key]

    @property
    def objective(self) -> float:
        """Half the deviance plus the parts' penalties."""
        return self.program.problem.deviance(self.eta) / 2 + sum(
            s.penalty for _, s in self.parts.values()
        )

    def settle(self, tolerance: float = _TOLERANCE) -> bool:
        """Cycle until the objective stops falling; say whether it did."""
        before = self.objective
        floor = 1e-3 * self.program.problem.null_deviance
        for cycle in range(MAX_CYCLES):
            for key, (component, _) in list(self.parts.items()):
                self.accept(key, component, self.trial(key, component))
            after = self.objective
            if before - after <= tolerance * (after + floor):
                return True
            if cycle > 20 and any(s.diverged or not s.converged for _, s in self.parts.values()):
                return False  # the optimum lies at infinity, and no number of cycles reaches it
            before = after
        return False


def backfit(program: Program, backend: Backend) -> Solution:
    """Solve a program by backfitting, with `backend` for the one-variable programs."""
    fitter = Backfitter(program, backend)
    for b, component in enumerate(program.components):
        fitter.accept(b, component, fitter.trial(b, component))
    settled = fitter.settle()
    parametric, *curves = (solution for _, solution in fitter.parts.values())
    return Solution(
        beta=parametric.beta,
        curves=tuple(part.curves[0] for part in curves),
        eta=fitter.eta,
        deviance=program.problem.deviance(fitter.eta),
        penalty=sum(part.penalty for part in (parametric, *curves)),
        converged=settled and all(part.converged for part in (parametric, *curves)),
        diverged=any(part.diverged for part in (parametric, *curves)),
        violation=max(part.violation for part in (parametric, *curves)),
    )
