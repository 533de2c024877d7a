"""Levels whose own rows cannot fix their effect, and the prior that keeps them near the average.

A level is thin if its rows lack a class or are all zero, so that its likelihood has no maximum,
or if it holds very few missing values. Its distance d from the average level then gets a prior:

- Two rows of each class on d itself, as in Agresti and Coull's rule: where the average is one
  half, y events in n rows give (y + 2) / (n + 4). Near zero that is a normal prior of variance 1,
  but it never pulls harder than two events, so many rows overrule it.
- For missing values, also the information of as many average rows as they lack of `RARE_MISSING`.

The other coefficients come from a fit without the thin levels' rows, which for rows of one outcome
is the limit of maximum likelihood. Each d follows from that fit. `Anchors` then put its normal
approximation in place of the rows, so solvers and intervals need know nothing of levels or codings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shapegam.constants import PRIOR_ROWS, RARE_MISSING, SPILT_INFORMATION
from shapegam.design.problem import Anchors, Grouping, Problem
from shapegam.losses.classes import Logistic
from shapegam.noise.variance import Noise
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect

_PRIOR, _MAX_SWEEPS = Logistic(), 200


@dataclass(frozen=True, eq=False)
class Thin:
    """Masks over a grouping's levels, and their `counts` of observations.

    The `marked` ones are thin, and the `endless` ones have no maximum. Rows of several classes
    say something of the other coefficients, so their levels are `kept` in the likelihood.
    """

    grouping: Grouping
    counts: Array
    marked: Array
    endless: Array
    kept: Array


def _sums(codes: Array, rows: Array, size: int) -> Array:
    """Row values (..., n) summed to (..., size)."""
    sums = [np.bincount(codes, row, size) for row in rows.reshape(-1, len(codes))]
    return np.reshape(sums, (*rows.shape[:-1], size))


def _solved(blocks: Array, vectors: Array) -> Array:
    """Blocks (K, K, m) into vectors (K, m)."""
    return np.linalg.solve(blocks.T, vectors.T[:, :, None])[:, :, 0].T


def _has_an_edge(problem: Problem) -> bool:
    """Whether some responses are means that no finite predictor gives."""
    return problem.loss.categorical or problem.loss.unreachable(problem.y)


def find_thin(problem: Problem, dropped: set[int]) -> list[Thin]:
    """The thin levels, bar those of factors whose columns are `dropped`."""
    if problem.groupings is None or problem.loss.timed:  # whose links have no level to anchor
        return []
    edged, y, classes = _has_an_edge(problem), problem.y, problem.loss.categorical
    groupings = [g for g in problem.groupings.listed(not edged) if g.first not in dropped]
    if not groupings or not np.ptp(y, axis=1).all():
        return []
    outcomes = np.vstack([y > 0, y.sum(axis=0) < 1]) if classes else (y != 0) | (not edged)
    trials = problem.weights if classes and problem.cov_type != "weighted" else problem.copies
    found, free = [], np.ones(problem.n, dtype=bool)
    for g in groupings:
        counts = np.bincount(g.codes, np.maximum(trials, problem.copies), g.size)
        found.append(Thin(g, counts, *np.zeros((3, g.size), dtype=bool)))
    # Once some rows are set aside, other levels may be left with one outcome.
    order, last = 1, max(g.order for g in groupings)
    while order <= last:
        before = free.copy()
        for thin in (each for each in found if each.grouping.order == order):
            g = thin.grouping
            seen = np.count_nonzero(_sums(g.codes, outcomes & before, g.size), axis=0)
            left = (np.bincount(g.codes, before, g.size) > 0) & (thin.kept | ~thin.marked)
            rare = (np.arange(g.size) == g.missing) & (thin.counts < RARE_MISSING) & left
            endless = (seen < len(outcomes)) & left
            thin.endless[endless], thin.marked[endless | rare] = True, True
            thin.kept[left] = (endless & (seen > 1) & ~rare)[left]
            free &= (thin.kept | ~thin.marked)[g.codes]
        order = order + 1 if (free == before).all() else 1
    return [thin for thin in found if thin.marked.any()]


def loose_anchors(problem: Problem, found: Sequence[Thin]) -> Anchors:
    """Anchors that keep the thin levels finite, and are too weak to move anything else."""
    rows = np.flatnonzero(np.any([t.marked[t.grouping.codes] for t in found], axis=0))
    kept = np.all([(t.kept | ~t.marked)[t.grouping.codes[rows]] for t in found], axis=0)
    share = problem.weights / problem.total_weight
    level = problem.loss.start(problem.y @ share[:, None]) - problem.offset @ share[:, None]
    centre = level + problem.offset[:, rows]
    weight = problem.loss.working(problem.y[:, rows], centre, problem.weights[rows])[0]
    return Anchors(rows, kept, centre, 1e-6 * weight)


class _Distances:
    """The distances `d` (K, m) of one grouping's thin levels from the average of its other ones.

    `at` places their rows among the anchored ones, whose links `eta` are updated in place.
    `unit` is the rows' dispersion.
    """

    def __init__(self, problem: Problem, thin: Thin, rows: Array, eta: Array, unit: float) -> None:
        codes, levels = thin.grouping.codes[rows], np.flatnonzero(thin.marked)
        self.at, self.kept = np.flatnonzero(thin.marked[codes]), thin.kept[levels]
        self.codes = np.searchsorted(levels, codes[self.at])
        self.d = np.zeros((len(eta), len(levels)))
        self.loss, self.eta, own = problem.loss, eta, rows[self.at]
        self.y, self.weights = problem.y[:, own], problem.weights[own]
        self.shares = self.sums(self.weights) / problem.total_weight
        self.strength = unit * PRIOR_ROWS * (len(eta) + 1) * _has_an_edge(problem)
        lacking = np.maximum(RARE_MISSING / thin.counts[levels] - 1, 0)
        self.lent = self.likelihood()[0] * lacking * (levels == thin.grouping.missing)

    def sums(self, rows: Array) -> Array:
        """Row values summed for each level."""
        return _sums(self.codes, rows, self.d.shape[1])

    def likelihood(self) -> tuple[Array, Array]:
        """Each level's information (K, K, m) and score (K, m)."""
        weight, score = self.loss.working(self.y, self.eta[:, self.at], self.weights)
        return self.sums(weight), self.sums(score)

    def _gap(self) -> Array:
        """The distances from the average of all levels, the thin ones included."""
        return self.d - self.d @ self.shares[:, None]

    def prior(self) -> tuple[Array, Array]:
        """The same for the prior."""
        gap = self._gap()
        even, strength = np.full(gap.shape, 1 / (len(gap) + 1)), np.full(1, self.strength)
        weight, score = _PRIOR.working(even, gap, strength)
        weight += 1e-6 * self.strength * np.eye(len(gap))[:, :, None]  # its tails are straight
        return weight + self.lent, score - np.einsum("klm,lm->km", self.lent, gap)

    @np.errstate(all="ignore")  # a wild step is shortened
    def _deviance(self, step: Array) -> Array:
        gap, eta = self._gap() + step, self.eta[:, self.at] + step[:, self.codes]
        prior = self.strength * _PRIOR.unit_deviance(np.full(gap.shape, 1 / (len(gap) + 1)), gap)
        prior += np.einsum("km,klm,lm->m", gap, self.lent, gap)
        return prior + self.sums(self.weights * self.loss.unit_deviance(self.y, eta))

    def improve(self) -> bool:
        """Take a scoring step for each level; say whether any moved."""
        weight, score = (a + b for a, b in zip(self.likelihood(), self.prior(), strict=True))
        step = _solved(weight, score)
        to_beat = self._deviance(0 * step)
        for _ in range(60):
            worse = ~(self._deviance(step) <= to_beat + 1e-12 * np.abs(to_beat))
            if not worse.any():
                break
            step[:, worse] /= 2
        self.d += step
        self.eta[:, self.at] += step[:, self.codes]
        return bool((np.abs(step) > 1e-8 * np.abs(self.d).max()).any())

    def parts(self, spread: float, places: Array) -> Array:
        """Each row's part of its level's anchor: `spread` by weight, the rest on a central row.

        `places` (m, h) are the anchored rows' coordinates.
        """
        even, own = self.weights / self.sums(self.weights)[self.codes], places[:, self.at]
        distance = np.sum((own - self.sums(even * own)[:, self.codes]) ** 2, axis=0)
        # Two rows are always equally central, and the order of the table must not choose.
        order = np.lexsort((*own[::-1].round(6), distance.round(6), self.codes))
        parts = spread * even
        parts[order[np.diff(self.codes[order], prepend=-1) > 0]] += 1 - spread
        return parts


def firm_anchors(
    noise: Noise, found: Sequence[Thin], beta: Array, effects: Mapping[int, Effect]
) -> Anchors:
    """The thin levels' posterior, from a fit with loose anchors and the noise around it."""
    pilot = noise.problem
    assert pilot.anchors is not None and pilot.groupings is not None
    rows, marks = pilot.anchors.rows, [(thin.grouping, thin.marked) for thin in found]
    eta = noise.eta[:, rows] + pilot.offset[:, rows]
    eta += pilot.groupings.to_average(rows, marks, beta, effects)
    distances = [_Distances(pilot, thin, rows, eta, noise.overall) for thin in found]
    for _ in range(_MAX_SWEEPS):
        if not sum(each.improve() for each in distances):
            break
    firmness = [each.prior()[0] + each.likelihood()[0] * ~each.kept for each in distances]
    # An anchor on several rows holds their differences too, which would pass for information on
    # the other coefficients. On one row it does not, but leaves a level's own slopes open.
    real, held = noise.weight.sum(), sum(np.trace(own).sum() for own in firmness)
    least = SPILT_INFORMATION / sum(len(each.shares) for each in distances)
    spread = float(np.clip(SPILT_INFORMATION * real / held, least, 1.0))
    precision, pull = np.zeros((len(eta), *eta.shape)), np.zeros(eta.shape)
    axes = ((t.axis.x[rows] / (np.ptp(t.axis.x, axis=0) + 1e-300)).T for t in pilot.terms)
    places = np.vstack([eta, *axes, pilot.columns[:, rows]])
    for each, own in zip(distances, firmness, strict=True):
        parts = each.parts(spread, places)
        precision[:, :, each.at] += own[:, :, each.codes] * parts
        pull[:, each.at] += (each.prior()[1] * each.kept)[:, each.codes] * parts
    return Anchors(rows, pilot.anchors.kept, eta + _solved(precision, pull), precision)
