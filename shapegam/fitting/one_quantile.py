"""One quantile, through the least-squares problem that its smoothed loss stands for.

Shapes, priors and variances are chosen on that problem, as for any other. Newton's method then
lowers the loss itself under them, which gives the next such problem, until the fit settles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shapegam import constants as tuned
from shapegam.design.problem import Problem
from shapegam.design.rebasing import orthonormalise
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate, Level, Options
from shapegam.fitting.pairs import with_pairs
from shapegam.fitting.smooth_model import SmoothModel, with_pattern
from shapegam.losses.quantile import Blur, Tethered, pinball
from shapegam.noise.density import Density, Local, quantiles_of
from shapegam.solvers.irls import Working
from shapegam.solvers.native import Solver
from shapegam.solvers.pinball import solve_exactly
from shapegam.solvers.program import Program, Solution
from shapegam.support.arrays import Array
from shapegam.terms.base import Term

Fitter = Callable[[Problem, Options], Estimate]
_FAR = 1e4  # bandwidths, beyond which a response would only drown the others' loss in rounding
_PARTS = 16  # of the rows; the ranks of a fit run between its octiles, so they span a smaller part


@dataclass(frozen=True, eq=False)
class _State:
    """A fit (1, n) without the offset, what leaving its row out adds to a residual, and its df."""

    eta: Array
    left_out: Array
    used: float

    @classmethod
    def of(cls, model: SmoothModel, eta: Array, pulls: Array) -> "_State":
        noise = model.information.noise
        kept = np.maximum(noise.row_retained, tuned.LEAST_RETAINED)
        return cls(eta, pulls * (1 / kept - 1), noise.used)


@dataclass(frozen=True, eq=False)
class _Round:
    """A least-squares problem with its fit and its noise, and the better fit that it led to."""

    working: Problem
    model: SmoothModel
    local: Local
    estimate: Estimate
    state: _State


def _smooth_twin(term: Term) -> Term:
    if term.smooth:
        return term
    return replace(term.candidate(coarse=True) or term, smooth=True, may_escape=False)


def _guide(model: SmoothModel, eta: Array, residuals: Array) -> Array:
    """The mean fit, as far as the spread may follow it.

    Under skewed noise, a row's own part in its fit makes the spread seem to grow with the fit. It
    is taken out where many coefficients rest on few rows each. Elsewhere that would rank rows that
    share a fit by their response, so it stays, and the fit is a guide only if it drowns that part.
    """
    problem = model.smoothed.program.problem
    share = problem.prior_weights / problem.total_weight
    leverage = 1 - model.information.noise.row_retained
    thin, own = leverage > _PARTS * share, np.zeros(problem.n)
    for factor in problem.random:  # however far they are shrunk, ranks tell its levels apart
        small = factor.sums(problem.weights, 0)[factor.codes] * _PARTS < problem.total_weight
        mass = factor.sums(problem.weights, 2)[factor.codes] + factor.ridge
        own += small * problem.prior_weights * factor.sizes**2 / mass
    if problem.copies @ (leverage * thin) > tuned.SCALE_BAR:
        own = np.where(thin, leverage - share, own)
    guide = eta - residuals * own / np.maximum(1 - own, tuned.LEAST_RETAINED)
    # The df that stay add up to df x noise / sqrt(n x signal) to a score of sd sqrt(noise).
    stay = problem.copies @ (leverage - share - own)
    signal, noise = (np.cov(v, aweights=problem.weights, ddof=0) for v in (guide, residuals))
    return guide * (stay**2 * noise <= problem.nobs * signal)


class Levels:
    """Fits any level of a least-squares problem's response, from one pilot for them all."""

    def __init__(self, problem: Problem, options: Options, fit: Fitter) -> None:
        self._given, self._options, self._fit = problem, options, fit
        twins = tuple(map(_smooth_twin, problem.terms))
        self._problem = replace(problem, terms=twins, smooth=True, centring=problem.weights)
        self._rest, self._plain = (problem.y - problem.offset)[0], not (twins or problem.random)
        self.exact = self._plain or not (problem.smooth and all(t.smooth for t in problem.terms))
        if options.solver != "native" and not self.exact:
            raise InputError(
                f"solver={options.solver!r} fits a quantile only as the exact linear program. Add "
                "smooth=False, or use solver='native'."
            )
        listed = problem.groupings.listed(False) if problem.groupings else []
        self._groups = [grouping.codes for grouping in listed]
        # The pilot: least squares without the wildest responses, then medians.
        options = replace(options, alpha=None, most_pairs=0)
        state, guide = self._mean_fit(options)
        self._density = Density(self._problem, guide)
        self._scales = self._density.scales(self._residuals(state))
        for _ in range(tuned.QUANTILE_ROUNDS):
            before, state = self._scales, self._round(0.5, state, options).state
            self._scales = self._density.scales(self._residuals(state))
            gain = np.average(np.log(before / self._scales), weights=problem.weights)
            if gain < tuned.SETTLED_SCALE:
                break
        self._centre = state

    def fit(self, level: float) -> Level:
        """From the median's fit, moved by as much of each row's scale as suits the level."""
        residuals = self._residuals(self._centre) / self._scales
        shift = quantiles_of(residuals, [level], self._problem) * self._scales
        state = replace(self._centre, eta=self._centre.eta + shift)
        for count in range(tuned.QUANTILE_ROUNDS):
            # Tests use the first round, and would reject too often on each group's own spread.
            last = self._round(level, state, self._options, by_group=count > 0)
            if not count or self._options.most_pairs:  # which may differ from round to round
                first = last.working, last.estimate
            moved, state = last.working.weights @ (last.state.eta - state.eta)[0] ** 2, last.state
            settled = moved < tuned.SETTLED_QUANTILE * max(state.used, 1.0)
            if settled and (count or not self._groups):
                break
        if last.local.tied:  # whatever trend is left is far smaller than the ties' spacing
            last.estimate.opposed, last.estimate.opposed_arguments = {}, {}
        flat = self._on_heap(level, last) if last.local.tied else None
        last = flat or last
        found = self._exactly(level, last) if self.exact else (last.working, last.estimate)
        return Level(*found, last.local.df, first, flat is not None)

    def _on_heap(self, level: float, last: _Round) -> _Round | None:
        """The constant fit, if it has no more loss. Any effects then came of the smoothing."""
        problem, rest = self._problem, self._rest
        heap = np.quantile(rest, level, weights=problem.weights, method="inverted_cdf")
        gains = pinball(rest - heap, level) - pinball(rest - last.state.eta[0], level)
        if not problem.has_intercept or problem.weights @ gains > 0:
            return None
        working = replace(last.working, y=problem.offset + heap, terms=problem.terms)
        options = replace(self._options, cov_type=self._options.cov_type or "weighted")
        estimate, model = self._learn(working, options)
        return replace(last, working=working, model=model, estimate=estimate)

    def _residuals(self, state: _State) -> Array:
        return self._rest - state.eta[0] + state.left_out

    def _mean_fit(self, options: Options) -> tuple[_State, Array]:
        """The fit, and a guide to the spread made from it."""
        problem, rest = self._problem, self._rest
        low, high = quantiles_of(rest, [tuned.PILOT_TAIL, 1 - tuned.PILOT_TAIL], problem)
        rest = np.clip(rest, 2 * low - high, 2 * high - low)
        model = self._learn(replace(problem, y=problem.offset + rest), options)[1]
        eta = model.smoothed.solution.eta + model.rebased.problem.offset - problem.offset
        return _State.of(model, eta, rest - eta[0]), _guide(model, eta, rest - eta[0])

    def _learn(self, working: Problem, options: Options) -> tuple[Estimate, SmoothModel]:
        estimate = self._fit(working, replace(options, solver="native"))
        whole = with_pairs(working, estimate.pairs)
        return estimate, estimate.smooth_model or SmoothModel(whole, estimate.pattern)

    def _working(self, link: Array, pulls: Array, density: Array, variance: float) -> Problem:
        """The least-squares problem around a fit. Its rows' dispersions are known, and about 1."""
        problem = self._problem
        variances = variance * problem.prior_weights
        worth = (problem.weights @ density) / (problem.weights @ variances)
        weights, dispersions = worth * problem.weights * density, worth * variances / density
        return replace(problem, y=link + pulls, weights=weights, dispersions=dispersions)

    def _round(
        self, level: float, state: _State, options: Options, by_group: bool = False
    ) -> _Round:
        problem, groups = self._problem, self._groups if by_group else []
        local = self._density.at(level, state.eta, state.left_out, self._scales, state.used, groups)
        if options.cov_type == "nonrobust":  # the same noise in every row
            even = np.full(problem.n, np.average(local.blur.density, weights=problem.weights))
            local = replace(local, blur=replace(local.blur, density=even))
        blur, link = local.blur, state.eta + local.shift + problem.offset
        working = self._working(link, blur.pull(problem.y - link), blur.density, local.variance)
        alpha = options.alpha and options.alpha * problem.total_weight / working.total_weight
        options = replace(options, cov_type=options.cov_type or "weighted", alpha=alpha)
        estimate, model = self._learn(working, options)
        solution = self._lowered(model, blur, link)
        link = solution.eta + model.rebased.problem.offset
        if estimate.smooth_model is not None:  # else a joint term has been given its shape since
            effects = dict(zip(model.numbers, solution.effects, strict=True))
            # Through every row, the loss has no width left in which Newton's method could settle.
            through = np.abs(problem.y - link).max() <= tuned.NO_RESIDUAL * np.ptp(problem.y)
            estimate = replace(
                estimate,
                beta=model.rebased.coefficients(solution.beta),
                effects=tuple(effects.get(j, own) for j, own in enumerate(estimate.effects)),
                eta=link,
                converged=estimate.converged and (solution.converged or bool(through)),
                violation=solution.violation,
            )
        state = _State.of(model, link - problem.offset, blur.pull(problem.y - link)[0])
        return _Round(with_pairs(working, estimate.pairs), model, local, estimate, state)

    def _lowered(self, model: SmoothModel, blur: Blur, link: Array) -> Solution:
        """The least smoothed loss near a smooth fit, under its shapes and priors."""
        program, start = model.smoothed.program, model.smoothed.solution
        y = np.clip(self._problem.y, link - _FAR * blur.width, link + _FAR * blur.width)
        problem = replace(program.problem, y=y, loss=Tethered(blur, program.problem.y))
        solver = Solver(replace(program, problem=problem), start.tables)
        return solver.iterate(Working.curved(problem, start.eta))

    def _exactly(self, level: float, last: _Round) -> tuple[Problem, Estimate]:
        """The unsmoothed loss. Whatever has a prior keeps it."""
        working, smooth, learnt = last.working, last.estimate, last.model.smoothed.program
        terms = [*self._given.terms, *working.terms[len(self._given.terms) :]]
        asked = {
            j: (twin if shape == "s" or term.smooth else term).final_basis(shape, last.model)
            for j, (term, twin, shape) in enumerate(
                zip(terms, working.terms, smooth.pattern, strict=True)
            )
            if shape != "zero"
        }
        bases, density = {j: basis for j, basis in asked.items() if basis}, last.local.blur.density
        for basis in (basis for basis in bases.values() if basis.projected):
            raise InputError(
                f"An exact quantile cannot hold the smooth joint term {basis.term.name}. Give "
                "smooth=False to the whole fit, or to none of it."
            )
        # These are the user's weights, on the scale against which the priors were learnt.
        problem = replace(working, weights=working.weights / density).with_ridges_of(learnt.problem)
        rebased = orthonormalise(with_pattern(problem, smooth.pattern))
        program = Program(replace(rebased.problem, y=self._given.y), tuple(bases.values()))
        near = np.asarray(smooth.eta) - rebased.problem.offset
        solution, slopes = solve_exactly(program, level, self._options.solver, near, 1 / density)
        link, effects = solution.eta + rebased.problem.offset, iter(solution.effects)
        if self._plain:  # with the program's own slopes, least squares has the same solution
            working = self._working(link, slopes / density, density, level * (1 - level))
        return working, replace(
            smooth,
            beta=rebased.coefficients(solution.beta),
            effects=tuple(next(effects) if j in bases else t.flat() for j, t in enumerate(terms)),
            eta=link,
            converged=solution.converged,
            violation=solution.violation,
            tuned=tuple(j for j in bases if bases[j] in learnt.bases),
            smooth_model=None if self._plain else smooth.smooth_model,
        )
