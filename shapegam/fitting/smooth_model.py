"""The smooth fit of one pattern, in which a term without a smooth basis has its stand-in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from shapegam.design.problem import Problem
from shapegam.design.rebasing import Rebased, orthonormalise
from shapegam.noise.information import Information
from shapegam.smoothing.gradients import gradient_ridge
from shapegam.smoothing.tuning import Smoothed, fit_smooth
from shapegam.terms.base import Basis, Term
from shapegam.terms.penalties import GradientRidge


def with_pattern(problem: Problem, pattern: Sequence[str]) -> Problem:
    """The problem of the terms that are present, with zeros in the columns of the others."""
    present = [t for t, shape in zip(problem.terms, pattern, strict=True) if shape != "zero"]
    kept = {place for term in present for place in term.columns}
    dropped = {place for term in problem.terms for place in term.columns} - kept
    return replace(problem.without_columns(dropped), terms=tuple(present))


class SmoothModel:
    """Nothing is computed until it is asked for. It is the `Tuning` of terms/base.py."""

    def __init__(self, problem: Problem, pattern: Sequence[str]) -> None:
        self._problem, self._pattern, self.needed = problem, pattern, False

    @cached_property
    def _bases(self) -> dict[int, Basis | None]:
        problem, present = self._problem, {j: s for j, s in enumerate(self._pattern) if s != "zero"}
        curves = sum(s != "lin" and problem.terms[j].ordered for j, s in present.items()) or 1
        given = problem.weights, problem.nobs, curves
        return {j: problem.terms[j].smooth_basis(shape, *given) for j, shape in present.items()}

    @property
    def numbers(self) -> list[int]:
        """The term of each basis."""
        return [j for j, basis in self._bases.items() if basis]

    @cached_property
    def rebased(self) -> Rebased:
        """The columns, followed by the stand-ins."""
        problem, terms = with_pattern(self._problem, self._pattern), self._problem.terms
        stand_ins = {terms[j].axis: terms[j] for j, basis in self._bases.items() if not basis}
        problem = problem.with_columns(t.stand_in(problem.weights) for t in stand_ins.values())
        return orthonormalise(replace(problem, terms=tuple(terms[j] for j in self.numbers)))

    @cached_property
    def smoothed(self) -> Smoothed:
        """The fit."""
        self.needed = True
        return fit_smooth(self.rebased.problem, [basis for basis in self._bases.values() if basis])

    @cached_property
    def information(self) -> Information:
        """Its curvature."""
        return Information(self.smoothed.program, self.smoothed.solution)

    def basis_of(self, term: Term) -> Basis:
        return next(basis for basis in self.smoothed.program.bases if basis.term is term)

    def cross_validated(self, basis: Basis) -> Basis:
        ridge = gradient_ridge(basis, self.rebased.problem, self.smoothed.solution.eta)
        return basis.penalised(GradientRidge(ridge))
