"""Tests of whole parametric terms, by the deviance that a model loses without them.

Curves stay in both models, with their priors held and their constraints lifted, and their penalty
counts as deviance. Likelihood ratios, unlike Wald statistics, survive a level with no events.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from shapegam.design.problem import Problem
from shapegam.design.products import Reduced
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.kernels import generators as gen
from shapegam.noise.information import Information
from shapegam.noise.scaling import rao_scott, restored
from shapegam.noise.variance import Noise, Spread
from shapegam.smoothing.tuning import fit_smooth
from shapegam.solvers.irls import Working
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert
from shapegam.terms.base import Basis
from shapegam.terms.factor import Factor

_MAX_STEPS = 20
_PROBES = 32  # directions that stand for a wide term; m of them add at most 1/m to its variance
_MOST_EXCESS = 0.25  # standard deviations of a chi-square, which make a 5% test err in 8%

Columns = tuple[Array, tuple[Factor, ...]]  # dense and sparse


@dataclass(frozen=True)
class FactorTest:
    """`statistic` is F for least squares, and else chi-square.

    `remark` says why there is no p-value, or why the one given may be too small.
    """

    term: str
    df: int
    statistic: float = np.nan
    p_value: float = np.nan
    remark: str = ""


@dataclass(frozen=True, eq=False)
class Submodel:
    """The model without the columns at `dropped`, but with those of them that `margins` span."""

    dropped: tuple[int, ...]
    margins: Columns | None = None


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That `large` adds nothing to `small`. `cells` are the term's columns without contrasts.

    In both models, each group of curves in `pooled` gives way to one common curve.
    """

    term: str
    small: Submodel
    large: Submodel
    cells: Columns
    pooled: tuple[tuple[int, ...], ...] = ()


class _Restricted:
    """Least squares under a fit's weights, with some combinations of its columns held at 0."""

    def __init__(self, info: Information, inverse: Array | None, held: Array) -> None:
        self.info, self._inverse = info, inverse
        held = np.kron(np.eye(info.problem.outputs), np.linalg.qr(held.T)[0].T)
        self._held = np.pad(held, ((0, 0), (0, info.used.sum() - held.shape[1])))
        self.rank = info.problem.outputs * info.problem.width - len(held)

    @cached_property
    def _bread(self) -> Array:
        inverse = _free_inverse(self.info) if self._inverse is None else self._inverse
        pulls = self._held @ inverse
        return inverse - pulls.T @ invert(pulls @ self._held.T) @ pulls

    def _step(self, score: Array, eta: Array, pull: Array | float) -> tuple[Array, ...]:
        """The generators' coefficients, the parametric ones, and their linear predictor."""
        info, table = self.info, self.info.table.copy()
        working = replace(info.system.working, score=score, eta=eta)
        ridges = info.problem.ridges[info.layout.rows.width :]
        net = Reduced(working.products(info.layout.rows), ridges)
        moment = info.to_values.T @ net.moment + pull
        table[info.used, gen.COEF] = self._bread @ moment[info.used]
        return table[:, gen.COEF], *info.solver.fitted(table, net)[1:]

    def net(self, rows: Array) -> Array:
        """What the model leaves of a linear predictor (K, n)."""
        return rows - self._step(np.zeros(rows.shape), rows, 0.0)[2]

    def minimum(self) -> tuple[float, Array] | None:
        """The penalised deviance and its eta; None if the weights must change to reach them."""
        info, problem, eta = self.info, self.info.problem, self.info.solution.eta

        def penalty(coef: Array, beta: Array) -> float:
            levels = (problem.ridges * beta**2)[:, info.layout.rows.width :].sum()
            return float(coef @ (info.penalty @ coef - 2 * info.pull) + levels)

        constant = 2 * info.solution.penalty - penalty(info.table[:, gen.COEF], info.solution.beta)
        before = fall = np.inf
        for _ in range(_MAX_STEPS):
            coef, beta, eta = self._step(problem.working(eta)[1], eta, info.pull)
            value = problem.deviance(eta) + penalty(coef, beta) + constant
            if not np.isfinite(value):
                break
            if problem.loss.quadratic or abs(before - value) <= 1e-11 * value:
                return value, eta
            if not 0 < before - value <= fall / 2:
                break
            before, fall = value, before - value
        return None


def _free_inverse(info: Information) -> Array:
    return invert(info.penalised[np.ix_(info.used, info.used)])


@dataclass(frozen=True, eq=False)
class _Fitted:
    """A submodel's penalised deviance, and its linear predictor with the offset."""

    deviance: float
    eta: Array
    model: _Restricted


class _Fitter:
    """Fits submodels of the reference, from its own cross-products where those will do."""

    def __init__(self, problem: Problem, reference: SmoothModel) -> None:
        learnt = reference.smoothed.program.problem
        tilt = learnt.tilt if learnt.n == problem.n else None  # repeats may have been written out
        self.problem = replace(problem.with_ridges_of(learnt), tilt=tilt)
        self.reference = reference
        self.bases = reference.smoothed.program.bases

    @cached_property
    def whole(self) -> _Fitted:
        """The model that lacks nothing."""
        return self.fit(Submodel(()), self.bases)

    @cached_property
    def _inverse(self) -> Array:
        return _free_inverse(self.reference.information)

    def fit(self, submodel: Submodel, bases: tuple[Basis, ...]) -> _Fitted:
        """Fit it beside these bases."""
        reference, rebased = self.reference, self.reference.rebased
        eliminated = rebased.places[rebased.back.shape[1] :]
        same = bases is self.bases and submodel.margins is None and self.problem.has_intercept
        regular = not (reference.smoothed.separable or rebased.aliased.any() or reference.anchors)
        if same and regular and not np.isin(submodel.dropped, eliminated).any():
            held = rebased.back[list(submodel.dropped)]
            model = _Restricted(reference.information, self._inverse, held)
            if found := model.minimum():
                return _Fitted(found[0], found[1] + rebased.problem.offset, model)
        problem = self._rebased(submodel)
        solver = Solver(Program(problem, bases))
        solver.table[gen.in_use(solver.table), gen.SIGN] = gen.EITHER
        start = reference.smoothed.solution.eta + rebased.problem.offset - problem.offset
        solution = solver.iterate(Working.at(problem, start))
        info = Information(solver.program, solution, solver)
        model = _Restricted(info, None, np.zeros((0, info.layout.rows.width)))
        return _Fitted(2 * solution.objective, solution.eta + problem.offset, model)

    def _rebased(self, submodel: Submodel) -> Problem:
        """Dropped columns turn to zeros, so that the others keep their places."""
        gone = set(submodel.dropped)
        problem = self.problem.without_columns(gone)
        factors = [replace(f, sizes=0 * f.sizes) if f.first in gone else f for f in problem.factors]
        if submodel.margins is not None:
            columns, more = submodel.margins
            factors += [replace(f, first=f.first + problem.width) for f in more]
            problem = problem.with_columns([columns])
        return self.reference.on(replace(problem, factors=tuple(factors))).unanchored.problem

    def pool(self, hypothesis: Hypothesis) -> tuple[Basis, ...]:
        """The bases, with a common curve for each group, smoothed in the larger model."""
        own, problem = dict(zip(self.reference.numbers, self.bases, strict=True)), self.problem
        common = []
        for group in hypothesis.pooled:
            if members := [own.pop(j) for j in group if j in own]:
                term, shape = members[0].term, members[0].shape.name
                by = np.sum([problem.terms[j].axis.times(np.ones(problem.n)) for j in group], 0)
                term = replace(term, axis=replace(term.axis, by=by))
                shape = shape if shape == "lin" else "s"
                common.append(term.smooth_basis(shape, problem.weights, problem.nobs, len(own) + 1))
        if not common:
            return self.bases
        bases = [*own.values(), *filter(None, common)]
        return fit_smooth(self._rebased(hypothesis.large), bases).program.bases


def _noise_along(
    cells: Columns, small: _Restricted, weight: Array, df: int, noise: Noise
) -> Spread:
    """The noise along random mixes of the term's cells, which no contrast coding can change."""
    problem = replace(noise.problem, columns=cells[0], factors=cells[1])
    mass, sizes = np.einsum("kkn->n", weight), np.zeros(problem.width)
    sizes[problem.places] = problem.columns**2 @ mass
    for factor in problem.factors:
        sizes[factor.places] = factor.sums(mass, 2)
    count = min(df, _PROBES if problem.y.size < 2**18 else _PROBES // 4)
    mixes = np.random.default_rng(0).standard_normal((count, problem.outputs, problem.width))
    mixes /= np.sqrt(np.where(sizes > 0, sizes, np.inf))
    added = np.array([small.net(problem.link(mix, ())) for mix in mixes])
    gram = np.tensordot(added, np.einsum("kln,mln->mkn", weight, added), ((1, 2), (1, 2)))
    if noise.problem.random:
        gram += np.tensordot(noise.ratios, noise.between(added), 1)
    spectrum, axes = np.linalg.eigh(gram)
    kept = spectrum >= min(1e-10 * spectrum[-1], spectrum[-1])
    spread = noise.along(np.tensordot(axes[:, kept].T, added, 1), conventional=True)
    spread = restored(spread, np.diag(spectrum[kept]), noise)
    if problem.has_classes and noise.verdict.rule != "weighted":
        # Single outcomes seem to have less than their own variance only where few are in doubt.
        spread = replace(spread, covariance=spread.covariance / min(spread.ratio.mean(), 1.0))
    return spread


def _test(hypothesis: Hypothesis, fitter: _Fitter, noise: Noise, lacking: str) -> FactorTest:
    bases, term, verdict = fitter.pool(hypothesis), hypothesis.term, noise.verdict
    lacks_nothing = bases is fitter.bases and not hypothesis.large.dropped
    large = fitter.whole if lacks_nothing else fitter.fit(hypothesis.large, bases)
    small = fitter.fit(hypothesis.small, bases)
    df, gain = large.model.rank - small.model.rank, max(small.deviance - large.deviance, 0.0)
    if df <= 0:
        return FactorTest(term, 0, remark="the other terms span the same columns")
    if verdict.rule == "cluster" and df >= verdict.clusters:
        carried = f"{verdict.clusters:,} clusters can test at most {verdict.clusters - 1:,} df"
        lacking = lacking or carried
    if lacking:
        return FactorTest(term, df, remark=lacking)
    problem, scale, clustered = (
        fitter.reference.unanchored.problem,
        noise.overall,
        verdict.rule == "cluster",
    )
    weight = problem.working(small.eta - problem.offset)[0]
    if verdict.robust:
        spread = _noise_along(hypothesis.cells, small.model, weight, df, noise)
        scale, p_value = rao_scott(gain, df, spread, pooled=clustered)
    elif problem.random:
        left = _noise_along(hypothesis.cells, small.model, weight, df, noise).typical_df()
        p_value = float(special.fdtrc(df, np.clip(left, 1.0, 1e9), gain / df / scale))
    elif problem.loss.quadratic:
        p_value = float(special.fdtrc(df, noise.df, gain / df / scale))
    else:
        p_value = float(special.chdtrc(df, gain / scale))
    if np.isnan(p_value):
        why = f"too few {'clusters' if clustered else 'rows'} are left to measure the noise"
        return FactorTest(
            term, df, remark=why + clustered * ", as when a level lies in one cluster"
        )
    if problem.loss.quadratic:
        return FactorTest(term, df, gain / scale / df, p_value)
    # Each df adds about 1 / (6 x its information) too much to the mean (Bartlett).
    excess = df**2 * noise.overall / (6 * np.einsum("kkn->", weight) + 1e-100)
    thin = excess > _MOST_EXCESS * np.sqrt(2 * df)
    remark = "there is too little data for each level" if thin else ""
    return FactorTest(term, df, gain / scale, p_value, remark)


def factor_tests(
    problem: Problem, reference: SmoothModel, hypotheses: Iterable[Hypothesis], lacking: str
) -> Iterator[FactorTest]:
    """Test each under the reference's noise, unless `lacking` says why none can be."""
    fitter = _Fitter(problem, reference)
    return (_test(each, fitter, reference.information.noise, lacking) for each in hypotheses)
