"""The noise that each term has to stand out from, along its straight line and along its bend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from shapegam.constants import AMPLE_DF, FEW_GROUPS, FEW_ROWS, LEAST_DF
from shapegam.design.problem import Problem
from shapegam.design.rebasing import net_of, orthonormalise
from shapegam.noise.information import Information
from shapegam.noise.variance import Noise, Spread
from shapegam.solvers.native import Solver
from shapegam.solvers.program import Program
from shapegam.support.arrays import Array, spans
from shapegam.support.cholesky import invert
from shapegam.terms.base import Term
from shapegam.terms.penalties import Ridge

_MOST_ADJUSTED = 400  # directions that are made to allow for each other


def _is_directional(noise: Noise) -> bool:
    """Whether no reweighting of the rows has evened the noise out."""
    robust = noise.verdict.robust
    return robust and (noise.verdict.rule in ("cluster", "weighted") or noise.problem.coupled)


@dataclass(frozen=True)
class Scale:
    """A dispersion, its degrees of freedom, and the least that it is taken to be."""

    value: float
    df: float = np.inf
    floor: float = 0.0

    def at(self, level: float) -> float:
        """The known dispersion that is as strict as this estimate, in a test at this level.

        The factor is the critical value of 2F(2, df) over that of chi-square on 2 df.
        """
        exponent = min(-2 * np.log(level) / max(self.df, 1e-3), 100.0)
        return max(self.value * (np.expm1(exponent) / exponent if exponent else 1.0), self.floor)


@dataclass(frozen=True)
class TermNoise:
    """A term's noise along its straight line and along its bend. A factor's are the same."""

    line: Scale
    bend: Scale

    def entry(self, level: float) -> float:
        """The dispersion for a test of the whole term."""
        return max(self.line.at(level), self.bend.at(level))


def term_noise(
    noise: Noise, terms: Sequence[Term], level: float, others: Sequence[Noise] | None = None
) -> list[TermNoise]:
    """Each term's noise for a test at `level`, from the residuals of one fit.

    With few rows or clusters, a flexible fit absorbs the very noise that is to be measured, while
    a stiff one mistakes its own misfit for noise. So where the fit keeps less than half, or
    `others` is given, it has rivals: those, parabolas, straight lines and no curves. The best of
    several estimates is too small by luck, so a rival must halve the term's cost to be taken.
    """
    found = _among_rivals(noise, terms, level, others)
    if noise.problem.random and noise.verdict.rule != "cluster":
        return list(_beside_levels(noise, terms, found))
    return found


def _beside_levels(
    noise: Noise, terms: Sequence[Term], found: Sequence[TermNoise]
) -> Iterator[TermNoise]:
    """As far as a term lies between the levels of random effects, its noise is their variance.

    That was learnt beside smooth curves, which leave it about the df that straight lines do.
    """
    lines = next(_polynomial_fits(noise.problem, terms, (1, 0)), noise).components
    for term, block, own in zip(terms, _directions(noise, terms), found, strict=True):
        if not len(block):
            yield own
            continue
        rates = np.einsum("rmm->mr", noise.between(block[:, None]))
        rates /= (block**2 @ noise.weight[0] + rates @ noise.ratios)[:, None]
        rates = rates[[0, -1]] if term.ordered else rates.mean(axis=0) + np.zeros((2, 1))
        each = zip((own.line, own.bend), rates @ noise.ratios, lines.df(rates), strict=True)
        yield TermNoise(
            *(
                Scale(s.value + share * (noise.level_scale - s.value), min(s.df, df), s.floor)
                for s, share, df in each
            )
        )


def _among_rivals(
    noise: Noise, terms: Sequence[Term], level: float, others: Sequence[Noise] | None
) -> list[TermNoise]:
    blocks = [np.empty((0, 0))] * len(terms)
    if _is_directional(noise):
        blocks = _directions(noise, terms)
    first = _measure(noise, terms, blocks)
    found = [each for each, _ in first]
    unsettled = [j for j, (_, kept) in enumerate(first) if others is not None or kept < 0.5]
    if not unsettled:
        return found
    bars = [each.entry(level) / 2 for each in found]
    own = [terms[j] for j in unsettled], [blocks[j] for j in unsettled]
    for rival in chain(others or (), _polynomial_fits(noise.problem, terms)):
        if noise.verdict.robust and not _can_acquit(rival):
            rival = Noise(rival.smoother, rival.eta, noise.verdict)
        for j, (each, _) in zip(unsettled, _measure(rival, *own), strict=True):
            if each.entry(level) < bars[j]:
                found[j], bars[j] = each, each.entry(level)
    return found


def _can_acquit(rival: Noise) -> bool:
    """Whether a fit that does not contradict the model is reason enough to use its variance."""
    problem = rival.problem
    grouped = problem.total_weight > problem.nobs
    return rival.residual_df >= AMPLE_DF or problem.nobs <= (FEW_GROUPS if grouped else FEW_ROWS)


def curve_scales(noise: Noise) -> list[float]:
    """The dispersion against which each curve of a fit is smoothed."""
    terms = noise.terms
    if noise.verdict.rule == "cluster":
        # A curve within one cluster describes that cluster, so only its rows are noise to it.
        own, problem = zip(terms, term_noise(noise, terms, 0.5), strict=True), noise.problem
        return [noise.overall if _in_one_cluster(t, problem) else n.bend.at(0.5) for t, n in own]
    if not noise.verdict.robust:
        return [noise.overall] * len(terms)
    return [_typical(mass, local, noise) for mass, local in noise.by_knot]


def _in_one_cluster(term: Term, problem: Problem) -> bool:
    by, groups = term.axis.by, problem.groups
    return by is not None and groups is not None and len(np.unique(groups[by != 0])) < 2


def _typical(mass: Array, local: Array, noise: Noise) -> float:
    """The overall dispersion, unless a few wild rows have made it far larger than the median."""
    order = np.argsort(local)
    median = local[order][np.searchsorted(np.cumsum(mass[order]), mass.sum() / 2)]
    return float(np.clip(2 * median, 1e-9 * noise.overall, noise.overall))


def _measure(
    noise: Noise, terms: Sequence[Term], blocks: Sequence[Array]
) -> list[tuple[TermNoise, float]]:
    """Each term's noise around one fit, and the share of it that the residuals keep."""
    problem = noise.problem
    unknown = Scale(problem.null_deviance + noise.overall, 0.0)
    directional = _is_directional(noise)
    overall = Scale(noise.overall, noise.df) if directional else Scale(*noise.pooled)
    if noise.verdict.rule == "classes":
        # A few outcomes split by luck more often than chi-square says.
        overall = Scale(1.0, max(noise.residual_df, LEAST_DF))
    elif noise.residual_df < LEAST_DF and problem.nobs > FEW_GROUPS:
        overall = unknown
    results = []
    for term, block in zip(terms, blocks, strict=True):
        if not (directional and len(block)) or overall is unknown:
            results.append((TermNoise(overall, overall), noise.residual_df / problem.nobs))
            continue
        spread = noise.along(block[:, None] * np.eye(problem.outputs)[term.output, :, None])
        measured = (spread.df > 0) & (spread.retained > 0.1)
        if not term.ordered:
            scales = [_of_factor(noise, spread, measured) if measured.any() else unknown]
        else:
            found = zip(spread.ratio, spread.df, measured, strict=True)
            scales = [Scale(r, df, noise.overall) if shown else unknown for r, df, shown in found]
        kept = float(np.min(spread.retained * measured))
        results.append((TermNoise(scales[0], scales[-1]), kept))
    return results


def _of_factor(noise: Noise, spread: Spread, measured: Array) -> Scale:
    """The mean over the levels whose noise shows, whose df add up until the clusters run out."""
    left = noise.verdict.clusters * spread.retained.mean() or noise.df
    df = min(float(spread.df[measured].sum()), left)
    return Scale(float(spread.ratio[measured].mean()), df, noise.overall)


def _ranked(term: Term) -> Term:
    """The term on the ranks of its argument.

    A far row can gain little in a partial likelihood, so it must not be all that shows the noise.
    """
    axis = term.axis
    if not term.ordered or axis.period:
        return term
    ranks = np.interp(axis.x, axis.quantiles, np.arange(len(axis.quantiles)))
    return replace(term, axis=replace(axis, x=ranks))


def _directions(noise: Noise, terms: Sequence[Term]) -> list[Array]:
    """Each term's line and bend (a kink at its median), net of the other terms' ones."""
    problem, weight = noise.problem, noise.weight.sum(axis=0)
    firsts = {term.axis: term for term in terms}
    seen = map(_ranked, firsts.values()) if problem.loss.timed else firsts.values()
    blocks = {axis: term.probes(bend=1) for axis, term in zip(firsts, seen, strict=True)}
    for axis, net in zip(firsts, net_of(problem, weight, list(blocks.values())), strict=True):
        blocks[axis] = net[net**2 @ weight > 1e-12 * (blocks[axis] ** 2 @ weight)]
    rows = np.vstack([np.empty((0, problem.n)), *blocks.values()])
    if len(blocks) > 1 and len(rows) < min(problem.nobs / 2, _MOST_ADJUSTED):
        gram = (rows * weight) @ rows.T
        # With few clusters, several terms may span the same directions; each keeps its own.
        inverse = invert(gram + 1e-6 * np.diag(np.diag(gram)))
        for axis, own in zip(firsts, spans(map(len, blocks.values())), strict=True):
            blocks[axis] = invert(inverse[own, own]) @ inverse[own] @ rows
    for axis, block in blocks.items():
        if len(block) == 2 and firsts[axis].ordered:
            line = block[0] * weight
            block[1] -= block[0] * (line @ block[1]) / (line @ block[0])
    return [blocks[term.axis] for term in terms]


def _polynomial_fits(
    problem: Problem, terms: Sequence[Term], degrees: Sequence[int] = (2, 1, 0)
) -> Iterator[Noise]:
    """The noise around parabolas in all the terms, around straight lines, and around none."""
    for degree in degrees:
        probes = {term.axis: term.probes(2, degree) for term in terms}
        bare = replace(problem, terms=()).with_columns(probes.values())
        if bare.fixed_width < min(problem.nobs, problem.fixed_width + _MOST_ADJUSTED):
            # The offset holds the overall level already; the ridge keeps separable data finite.
            ridge = Ridge(0.0 if problem.loss.quadratic else 1e-6)
            program = Program(orthonormalise(bare).problem).penalised(ridge)
            yield Information(program, Solver(program).solve()).noise
