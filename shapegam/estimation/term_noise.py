"""The noise that each term has to stand out from, along its straight line and along its bend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from shapegam.curve import Array
from shapegam.estimation.inference import Information
from shapegam.estimation.linear import invert
from shapegam.estimation.native import Solver
from shapegam.estimation.noise import Noise, Spread
from shapegam.estimation.parametric import orthonormalise
from shapegam.estimation.verdict import LEAST_DF
from shapegam.problem import Problem, Variable
from shapegam.program import Program

_MOST_ADJUSTED = 400  # directions that are made to allow for each other
_DIRECTIONAL = ("cluster", "weighted")  # the rules under which no reweighting evens the noise out
AMPLE_DF = 20  # residual df with which a check seldom misses serious overdispersion
_FEW_ROWS, FEW_GROUPS = 6, 10  # so few cannot check the model, and are taken at its word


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
    noise: Noise, variables: Sequence[Variable], level: float, others: Sequence[Noise] | None = None
) -> list[TermNoise]:
    """Each variable's noise for a test at `level`, from the residuals of one fit.

    With few rows or clusters, a flexible fit absorbs the very noise that is to be measured, while
    a stiff one mistakes its own misfit for noise. So where the fit keeps less than half, or
    `others` is given, it has rivals: those, parabolas, straight lines and no curves. The best of
    several estimates is too small by luck, so a rival must halve the term's cost to be taken.
    """
    blocks = [np.empty((0, 0))] * len(variables)
    if noise.verdict.rule in _DIRECTIONAL:
        blocks = _directions(noise, variables)
    first = _measure(noise, variables, blocks)
    found = [each for each, _ in first]
    unsettled = [j for j, (_, kept) in enumerate(first) if others is not None or kept < 0.5]
    if not unsettled:
        return found
    bars = [each.entry(level) / 2 for each in found]
    own = [variables[j] for j in unsettled], [blocks[j] for j in unsettled]
    for rival in chain(others or (), _polynomial_fits(noise.problem, variables)):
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
    return rival.residual_df >= AMPLE_DF or problem.nobs <= (FEW_GROUPS if grouped else _FEW_ROWS)


def curve_scales(noise: Noise) -> list[float]:
    """The dispersion against which each curve of a fit is smoothed."""
    variables = noise.layout.variables
    if noise.verdict.rule == "cluster":
        # A curve within one cluster describes that cluster, so only its rows are noise to it.
        return [
            noise.overall if _in_one_cluster(variable, noise.problem) else each.bend.at(0.5)
            for variable, each in zip(variables, term_noise(noise, variables, 0.5), strict=True)
        ]
    if not noise.verdict.robust:
        return [noise.overall] * len(variables)
    return [_typical(mass, local, noise) for mass, local in noise.by_knot]


def _in_one_cluster(variable: Variable, problem: Problem) -> bool:
    by, groups = variable.axis.by, problem.groups
    return by is not None and groups is not None and len(np.unique(groups[by != 0])) < 2


def _typical(mass: Array, local: Array, noise: Noise) -> float:
    """The overall dispersion, unless a few wild rows have made it far larger than the median."""
    order = np.argsort(local)
    median = local[order][np.searchsorted(np.cumsum(mass[order]), mass.sum() / 2)]
    return float(np.clip(2 * median, 1e-9 * noise.overall, noise.overall))


def _measure(
    noise: Noise, variables: Sequence[Variable], blocks: Sequence[Array]
) -> list[tuple[TermNoise, float]]:
    """Each variable's noise around one fit, and the share of it that the residuals keep."""
    problem = noise.problem
    unknown = Scale(problem.null_deviance + noise.overall, 0.0)
    directional = noise.verdict.rule in _DIRECTIONAL
    overall = Scale(noise.overall, noise.df) if directional else Scale(*noise.pooled)
    if noise.verdict.rule == "labels":
        # A few outcomes split by luck more often than chi-square says.
        overall = Scale(1.0, max(noise.residual_df, LEAST_DF))
    elif noise.residual_df < LEAST_DF and problem.nobs > FEW_GROUPS:
        overall = unknown
    results = []
    for variable, block in zip(variables, blocks, strict=True):
        if not (directional and len(block)) or overall is unknown:
            results.append((TermNoise(overall, overall), noise.residual_df / problem.nobs))
            continue
        spread = noise.along(block[:, None] * np.eye(problem.outputs)[variable.output, :, None])
        measured = (spread.df > 0) & (spread.retained > 0.1)
        if variable.columns:
            scales = [_of_factor(noise, spread, measured) if measured.any() else unknown]
        else:
            scales = [
                Scale(ratio, df, noise.overall) if shown else unknown
                for ratio, df, shown in zip(spread.ratio, spread.df, measured, strict=True)
            ]
        results.append(
            (TermNoise(scales[0], scales[-1]), float(np.min(spread.retained * measured)))
        )
    return results


def _of_factor(noise: Noise, spread: Spread, measured: Array) -> Scale:
    """The mean over the levels whose noise shows, whose df add up until the clusters run out."""
    left = noise.verdict.clusters * spread.retained.mean() or noise.df
    df = min(float(spread.df[measured].sum()), left)
    return Scale(float(spread.ratio[measured].mean()), df, noise.overall)


def _columns(variable: Variable, bend: Array) -> Array:
    """A variable's line with the given bend, or a factor's indicators."""
    axis = variable.axis
    if variable.columns:
        return (axis.x == axis.values[1:, None]).astype(float)
    return axis.times(np.array([axis.x - _middle(variable), bend])[: len(axis.quantiles) - 1])


def _middle(variable: Variable) -> float:
    return float(variable.axis.quantiles[len(variable.axis.quantiles) // 2])


def _directions(noise: Noise, variables: Sequence[Variable]) -> list[Array]:
    """Each variable's line and bend (a kink at its median), net of the other terms' ones."""
    problem, weight = noise.problem, noise.weight.sum(axis=0)
    plain = problem.columns
    inverse = invert((plain * weight) @ plain.T)
    firsts = {v.axis: v for v in variables}
    blocks = {}
    for axis, variable in firsts.items():
        block = _columns(variable, np.abs(axis.x - _middle(variable)))
        net = block - (block * weight) @ plain.T @ inverse @ plain
        blocks[axis] = net[net**2 @ weight > 1e-12 * (block**2 @ weight)]
    rows = np.vstack([np.empty((0, problem.n)), *blocks.values()])
    if len(blocks) > 1 and len(rows) < min(problem.nobs / 2, _MOST_ADJUSTED):
        gram = (rows * weight) @ rows.T
        # With few clusters, several terms may span the same directions; each keeps its own.
        inverse = invert(gram + 1e-6 * np.diag(np.diag(gram)))
        edges = np.cumsum([0, *map(len, blocks.values())])
        for axis, own in zip(firsts, map(slice, edges, edges[1:]), strict=True):
            blocks[axis] = invert(inverse[own, own]) @ inverse[own] @ rows
    for axis, block in blocks.items():
        if len(block) == 2 and not firsts[axis].columns:
            line = block[0] * weight
            block[1] -= block[0] * (line @ block[1]) / (line @ block[0])
    return [blocks[variable.axis] for variable in variables]


def _polynomial_fits(problem: Problem, variables: Sequence[Variable]) -> Iterator[Noise]:
    """The noise around parabolas in all the variables, around straight lines, and around none."""
    firsts = {v.axis: v for v in variables}.values()
    blocks = [(v, _columns(v, (v.axis.x - _middle(v)) ** 2)) for v in firsts]
    for degree in (2, 1, 0):
        parts = [block if v.columns and degree else block[:degree] for v, block in blocks]
        columns = np.vstack([problem.columns, *parts])
        if len(columns) < min(problem.nobs, len(problem.columns) + _MOST_ADJUSTED):
            bare = replace(problem, columns=columns, variables=())
            # The offset holds the overall level already; the ridge keeps separable data finite.
            ridge = 0.0 if problem.family.quadratic else 1e-6
            program = Program(orthonormalise(bare).problem, (), ridge)
            yield Information(program, Solver(program).solve()).noise
