"""Backfitting: one curve at a time, each fitted to what the others leave."""

from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.solvers.program import Backend, Basis, Program, Solution
from shapegam.support.arrays import Array

MAX_CYCLES = 5_000
_TOLERANCE = 1e-11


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
        return problem if key is None else problem.with_level_only(False)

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
        self.parts[key] = basis, solution
        if key is not None and basis is None:
            del self.parts[key]

    @property
    def objective(self) -> float:
        """Half the deviance plus the parts' penalties."""
        penalty = sum(solution.penalty for _, solution in self.parts.values())
        return self.program.problem.deviance(self.eta) / 2 + penalty

    def settle(self, tolerance: float = _TOLERANCE) -> bool:
        """Cycle until the objective stops falling; say whether it did."""
        before = self.objective
        floor = 1e-3 * self.program.problem.null_deviance
        for cycle in range(MAX_CYCLES):
            for key, (basis, _) in list(self.parts.items()):
                self.accept(key, basis, self.trial(key, basis))
            after = self.objective
            if before - after <= tolerance * (after + floor):
                return True
            if cycle > 20 and any(s.diverged or not s.converged for _, s in self.parts.values()):
                return False  # the optimum lies at infinity, and no number of cycles reaches it
            before = after
        return False


def backfit(program: Program, backend: Backend) -> Solution:
    """Solve a program by backfitting, with `backend` for the one-term programs."""
    fitter = Backfitter(program, backend)
    for b, basis in enumerate(program.bases):
        fitter.accept(b, basis, fitter.trial(b, basis))
    settled = fitter.settle()
    parts = [solution for _, solution in fitter.parts.values()]
    return Solution(
        beta=parts[0].beta,
        effects=tuple(part.effects[0] for part in parts[1:]),
        eta=fitter.eta,
        deviance=program.problem.deviance(fitter.eta),
        penalty=sum(part.penalty for part in parts),
        converged=settled and all(part.converged for part in parts),
        diverged=any(part.diverged for part in parts),
        violation=max(part.violation for part in parts),
    )
