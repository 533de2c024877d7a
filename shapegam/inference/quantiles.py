"""The records of several quantiles, joined from those of each level's least-squares problem."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from shapegam.design.problem import Problem
from shapegam.fitting.estimate import Estimate, Level
from shapegam.fitting.quantiles import interleaved
from shapegam.inference.draws import Draws, draw
from shapegam.inference.factor_tests import FactorTest, Hypothesis
from shapegam.inference.posterior import Posterior, accumulated
from shapegam.inference.significance import TermTest
from shapegam.inference.spread import Scatter
from shapegam.inference.uncertainty import Statistics, Uncertainty, column_ranges
from shapegam.losses import Loss
from shapegam.noise.verdict import Verdict
from shapegam.support.arrays import Array, spans
from shapegam.support.runtime import computing
from shapegam.terms.shapes import Shape

_BY_TERM = "effects", "likelihoods", "knot_rows", "seen"


def _score_correlation(problems: Sequence[Problem], etas: Array) -> Array:
    """Between the levels, over rows or over clusters."""
    scores = np.array([p.weights * (p.y[0] - eta) for p, eta in zip(problems, etas, strict=True)])
    if (groups := problems[0].groups) is None:
        scores /= np.sqrt(problems[0].copies)
    else:
        scores = np.array([np.bincount(groups, own) for own in scores])
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-300
    correlation = 0.999 * scores @ scores.T  # never singular
    np.fill_diagonal(correlation, 1.0)
    return correlation


def _of_level(posterior: Posterior, level: Level) -> Posterior:
    """With the doubt about the density. Levels share one df, so it widens the root as at 95%."""
    df = 1 / (1 / posterior.df + 1 / level.df)
    wider = special.stdtrit(df, 0.975) / special.stdtrit(posterior.df, 0.975)
    return replace(
        posterior,
        root=wider * posterior.root,
        own=None if posterior.own is None else wider**2 * posterior.own,
        # A factor that the search dropped at this level has no error here.
        beta_variance=np.where(level.estimate.aliased, 0.0, posterior.beta_variance),
        beta_df=1 / (1 / posterior.beta_df + 1 / level.df),
        verdict=Verdict("density") if posterior.verdict.rule == "weighted" else posterior.verdict,
    )


def _turned(own: Posterior, other: Posterior, size: int) -> Array:
    """A root of so many columns, rotated so that slots follow the other's as far as they can."""
    pairs = zip(own.slots, other.slots, strict=True)
    shared = [(a, b) for a, b in pairs if a.stop - a.start == b.stop - b.start]
    shared.append((slice(0, own.beta.size),) * 2)
    roots, rows = [np.pad(p.root, ((0, 0), (0, size - p.root.shape[1]))) for p in (own, other)], []
    for root, p, places in zip(roots, (own, other), zip(*shared, strict=True), strict=True):
        some = np.nan_to_num(accumulated(root.copy(), p.slots)[np.r_[places]])
        rows.append(some / (np.linalg.norm(some, axis=1, keepdims=True) + 1e-300))
    left, _, right = np.linalg.svd(rows[0].T @ rows[1])
    return roots[0] @ left @ right


def _joined(each: Sequence[Posterior], correlation: Array) -> Posterior:
    """Each level keeps its own covariance, and they are correlated as their scores are.

    That is exact for straight lines under noise that changes only in scale.
    """
    if len(each) == 1:
        return each[0]
    starts = np.cumsum([0, *(len(p.root) for p in each)])
    slots = [[slice(0, p.beta.size), *p.slots] for p in each]
    places = [[np.r_[at] + first for at in own] for own, first in zip(slots, starts, strict=False)]
    order = np.concatenate(interleaved(places)).astype(np.intp)
    spectrum, axes = np.linalg.eigh(correlation)
    mix, size = axes * np.sqrt(spectrum) @ axes.T, max(p.root.shape[1] for p in each)
    roots = (_turned(p, each[len(each) // 2], size) for p in each)
    root = np.vstack([np.kron(row, own) for row, own in zip(mix, roots, strict=True)])
    own = doubt = None
    if any(p.own is not None for p in each):
        empty = (sparse.csr_array((len(p.root),) * 2) if p.own is None else p.own for p in each)
        sizes = sparse.block_diag([e.sqrt()[:, : each[0].beta.size] for e in empty], format="csr")
        alike = sparse.kron(correlation, sparse.eye_array(each[0].beta.size))
        own = sparse.csr_array(sizes[order] @ alike @ sizes[order].T)
    if any(p.doubt is not None for p in each):
        doubts = [p.root[:, :0] if p.doubt is None else p.doubt for p in each]
        doubt = sparse.block_diag(list(map(sparse.csr_array, doubts))).toarray()[order]
    joined: Any = {name: interleaved(getattr(p, name) for p in each) for name in _BY_TERM}
    for name in ("beta", "beta_variance", "beta_df"):
        joined[name] = np.concatenate([getattr(p, name) for p in each])
    return replace(
        each[0],
        **joined,
        shift=np.concatenate([np.asarray(p.shift) for p in each])[order],
        root=root[order],
        own=own,
        doubt=doubt,
        df=min(p.df for p in each),
        adjusted=all(p.adjusted for p in each),
    )


def draw_quantiles(
    posterior: Posterior, shapes: Sequence[Shape], loss: Loss, count: int, seed: int
) -> Draws:
    """`draw`, a level at a time, so that one's shapes and priors do not move another.

    They start from the same normals, which keeps their correlation.
    """
    (levels, width), effects, betas, values = posterior.beta.shape, [], [], []
    for k in range(levels):
        rows = np.r_[(slice(0, levels * width), *posterior.slots[k::levels])]
        own: Any = {name: getattr(posterior, name)[k::levels] for name in _BY_TERM}
        for name in ("root", "shift", "doubt", "own"):
            own[name] = None if (whole := getattr(posterior, name)) is None else whole[rows]
        drawn = draw(replace(posterior, **own), shapes[k::levels], loss, count, seed)
        sizes = (len(effect.values) if effect else 0 for effect in drawn.effects)
        effects.append(drawn.effects)
        betas.append(drawn.values[k * width : (k + 1) * width])
        values.append([drawn.values[at] for at in spans(sizes, levels * width)])
    return Draws(interleaved(effects), np.vstack([*betas, *interleaved(values)]))


class QuantileUncertainty(Uncertainty):
    """For an estimate that has `levels`."""

    def __init__(
        self, problem: Problem, estimate: Estimate, hypotheses: Callable[[], Iterable[Hypothesis]]
    ) -> None:
        super().__init__(problem, estimate, hypotheses)
        asked = self._of_one_level
        self._levels = [Uncertainty(own.problem, own.estimate, asked) for own in estimate.levels]
        # Around a level's own fit, tests would be Wald's, which reject too often in a tail.
        self._tested = [Uncertainty(*own.first, asked) for own in estimate.levels]

    def _of_one_level(self) -> Iterator[Hypothesis]:
        count = len(self._levels)
        for each in self._hypotheses():
            firsts = (group for group in each.pooled if not group[0] % count)
            yield replace(each, pooled=tuple(tuple(j // count for j in own) for own in firsts))

    @cached_property
    @computing
    def statistics(self) -> Statistics:
        problem, each = self.problem, [level.statistics for level in self._levels]
        loss, eta, level = problem.loss, np.asarray(self.estimate.eta), np.zeros(problem.outputs)
        if problem.has_intercept:
            rest, weights = (problem.y - problem.offset)[0], problem.weights
            level = np.quantile(rest, loss.quantiles, weights=weights, method="inverted_cdf")
        return Statistics(
            interleaved(own.edf for own in each),
            sum(own.total_edf for own in each),
            1.0,
            loss.loglik(problem.y, eta, problem.prior_weights, problem.copies, 1.0),
            problem.deviance(level[:, None]),
            (eta - problem.offset) @ problem.weights / problem.total_weight,
            column_ranges(problem),
            interleaved(own.random_sd for own in each),
            interleaved(own.random_edf for own in each),
        )

    @cached_property
    def scatter(self) -> Scatter:
        return Scatter(weighted=False)

    @cached_property
    @computing
    def posterior(self) -> Posterior:
        pairs = zip(self._levels, self.estimate.levels, strict=True)
        each = [_of_level(own.posterior, level) for own, level in pairs]
        problems = [level.problem for level in self._levels]
        return _joined(each, _score_correlation(problems, np.asarray(self.estimate.eta)))

    @cached_property
    def variance_tests(self) -> tuple[float, ...]:
        return interleaved(level.variance_tests for level in self._levels)

    @cached_property
    def tests(self) -> tuple[TermTest, ...]:
        each = []
        for own, level in zip(self._tested, self.estimate.levels, strict=True):
            none = (TermTest() if np.isnan(t.p_effect) else TermTest(1.0) for t in own.tests)
            each.append(tuple(none) if level.flat else own.tests)
        return interleaved(each)

    @cached_property
    def factors(self) -> tuple[FactorTest, ...]:
        """Each F statistic, times its df, is a chi-square."""
        endings = [f"[{name}]" for name in self.problem.loss.outputs] or [""]
        each = []
        for own, level, end in zip(self._tested, self.estimate.levels, endings, strict=True):
            tests = [
                replace(t, term=t.term + end, statistic=t.statistic * t.df) for t in own.factors
            ]
            each.append(
                [FactorTest(t.term, t.df, 0.0, 1.0) if level.flat and t.df else t for t in tests]
            )
        return interleaved(each)
