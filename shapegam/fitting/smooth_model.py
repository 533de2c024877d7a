"""The smooth fit of one pattern, in which a term without a smooth basis has its stand-in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from shapegam.design.problem import Anchors, Problem
from shapegam.design.rebasing import Rebased, orthonormalise
from shapegam.fitting.thin_levels import Thin, find_thin, firm_anchors, loose_anchors
from shapegam.noise.information import Information
from shapegam.smoothing.gradients import gradient_ridge
from shapegam.smoothing.marginal import integrated
from shapegam.smoothing.tuning import Smoothed, fit_smooth
from shapegam.solvers.backends import solve_natively
from shapegam.terms.base import Basis, Term
from shapegam.terms.penalties import GradientRidge


def _dropped_columns(problem: Problem, pattern: Sequence[str]) -> set[int]:
    pairs = list(zip(problem.terms, pattern, strict=True))
    kept = {place for term, shape in pairs if shape != "zero" for place in term.columns}
    return {place for term in problem.terms for place in term.columns} - kept


def with_pattern(problem: Problem, pattern: Sequence[str]) -> Problem:
    """The problem of the terms that are present, with zeros in the columns of the others."""
    present = [t for t, shape in zip(problem.terms, pattern, strict=True) if shape != "zero"]
    return replace(
        problem.without_columns(_dropped_columns(problem, pattern)), terms=tuple(present)
    )


class SmoothModel:
    """Nothing is computed until it is asked for. It is the `Tuning` of terms/base.py."""

    def __init__(self, problem: Problem, pattern: Sequence[str]) -> None:
        self._problem, self._pattern, self.needed = problem, pattern, False

    def on(self, problem: Problem) -> "SmoothModel":
        """The same pattern beside other parametric columns."""
        return SmoothModel(problem, self._pattern)

    @cached_property
    def _bases(self) -> dict[int, Basis | None]:
        problem, present = self._problem, {j: s for j, s in enumerate(self._pattern) if s != "zero"}
        curves = sum(s != "lin" and problem.terms[j].ordered for j, s in present.items()) or 1
        given = problem.weights, problem.nobs, curves
        alone = {j: problem.terms[j].smooth_basis(shape, *given) for j, shape in present.items()}
        return {j: own and own.term.beside(own, alone, problem.weights) for j, own in alone.items()}

    @property
    def bases(self) -> dict[int, Basis]:
        """By its term's number, each basis as it is before the fit."""
        return {j: basis for j, basis in self._bases.items() if basis}

    @property
    def numbers(self) -> list[int]:
        """The term of each basis."""
        return list(self.bases)

    @cached_property
    def thin(self) -> list[Thin]:
        """The levels that need a prior."""
        return find_thin(self._problem, _dropped_columns(self._problem, self._pattern))

    @property
    def anchors(self) -> Anchors | None:
        """What holds them."""
        return self._anchored.program.problem.anchors if self._anchored else None

    def _fit(self, problem: Problem, separable: bool = False) -> Smoothed:
        return fit_smooth(problem, list(self.bases.values()), separable).zeroed()

    def _pilot(self, problem: Problem, anchors: Anchors) -> Smoothed:
        """Even loose anchors can stop a fit that runs to infinity. Looser ones then move it."""
        fitted = self._fit(problem := replace(problem, anchors=anchors))
        eta = fitted.solution.eta
        weights = np.einsum("kkn->kn", problem.working(eta)[0]) / problem.weights
        if fitted.separable or weights[:, problem.counted > 0].min(initial=1.0) > 1e-4:
            return fitted
        problem = fitted.program.problem  # with its learnt ridges
        looser = replace(problem, anchors=replace(anchors, precision=anchors.precision / 100))
        moved = solve_natively(replace(fitted.program, problem=looser), fitted.solution).eta - eta
        return (
            self._fit(problem, True) if np.abs(moved[:, problem.counted > 0]).max() > 1 else fitted
        )

    @cached_property
    def _anchored(self) -> Smoothed | None:
        """The fit with anchors. If it does not settle, the ridge for separable data must serve."""
        if not self.thin:
            return None
        rebased = self.unanchored
        # Where the other rows have no finite fit by themselves, the thin levels' rows stay in.
        for thin in self.thin, [replace(each, kept=each.marked) for each in self.thin]:
            fitted = self._pilot(rebased.problem, loose_anchors(self._problem, thin))
            solution = fitted.solution
            if solution.converged and not fitted.separable:
                break
        beta = rebased.coefficients(solution.beta)[:, : self._problem.width]
        effects = dict(zip(self.numbers, solution.effects, strict=True))
        anchors = firm_anchors(Information(fitted.program, solution).noise, thin, beta, effects)
        fitted = self._fit(replace(rebased.problem, anchors=anchors), fitted.separable)
        # The few rows that are left can send a curve anywhere in the rows that were set aside.
        wild = rebased.problem.deviance(fitted.solution.eta) > 2 * rebased.problem.null_deviance
        return fitted if fitted.solution.converged and not wild else None

    @cached_property
    def rebased(self) -> Rebased:
        """`unanchored`, with whatever holds thin levels."""
        plain = self.unanchored
        return replace(plain, problem=self._anchored.program.problem) if self._anchored else plain

    @cached_property
    def unanchored(self) -> Rebased:
        """The columns, followed by the stand-ins."""
        problem, terms = with_pattern(self._problem, self._pattern), self._problem.terms
        stand_ins = {terms[j].axis: terms[j] for j, basis in self._bases.items() if not basis}
        problem = problem.with_columns(t.stand_in(problem.weights) for t in stand_ins.values())
        return orthonormalise(replace(problem, terms=tuple(terms[j] for j in self.numbers)))

    @cached_property
    def smoothed(self) -> Smoothed:
        """The fit."""
        return integrated(self.modal)

    @cached_property
    def modal(self) -> Smoothed:
        """The same with any random effects at their joint mode, which is enough for a pilot."""
        self.needed = True
        return self._anchored or self._fit(self.rebased.problem)

    @cached_property
    def information(self) -> Information:
        """Its curvature."""
        return Information(self.smoothed.program, self.smoothed.solution, self.smoothed.solver)

    def basis_of(self, term: Term) -> Basis:
        return next(basis for basis in self.smoothed.program.bases if basis.term is term)

    def ridged(self, basis: Basis) -> Basis:
        ridge = gradient_ridge(basis.term, self.rebased.problem, self.smoothed.solution.eta)
        return basis.penalised(GradientRidge(ridge))

    def has_posterior(self, term: Term) -> bool:
        present = any(basis.term is term for basis in self.smoothed.program.bases)
        return present and not self._problem.saturated(self.information.noise.used)
