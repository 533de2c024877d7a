"""A later pass: the accumulator of cross-products on each partition, at one fit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from shapegam.design.layout import Layout
from shapegam.design.problem import Problem
from shapegam.design.products import Products
from shapegam.design.rows import RowSource
from shapegam.formula.groupings import FormulaGroupings
from shapegam.formula.reading import Reading
from shapegam.formula.rows import Rows
from shapegam.formula.spec import Spec
from shapegam.formula.table import Table
from shapegam.losses import Loss
from shapegam.partitions.scan import Clustering
from shapegam.support.arrays import Array, Sparse
from shapegam.support.runtime import computing
from shapegam.terms.base import Basis

_NODES = (0.0, 2 / 3), (-np.sqrt(3), 1 / 6), (np.sqrt(3), 1 / 6)  # Gauss and Hermite's


@dataclass(frozen=True, eq=False)
class Design:
    """The span of a model, for any rows: the bases of some terms, beside all parametric columns.

    The dense ones are taken less `origin` and mixed by `mix`, which keeps them well apart.
    """

    bases: dict[int, Basis]
    tables: list[Array]
    origin: Array
    mix: Array

    @classmethod
    def of(cls, problem: Problem, bases: dict[int, Basis]) -> "Design":
        """From a sample. It holds none of the sample's rows."""
        origin = problem.columns.mean(axis=1, keepdims=True) * problem.has_intercept
        origin[: problem.has_intercept] = 0.0
        columns = problem.columns - origin
        sizes = np.linalg.norm(columns, axis=1)
        padded = np.r_[columns.T, 1e-8 * np.diag(np.where(sizes > 0, sizes, 1.0))]
        mix = np.linalg.inv(np.linalg.qr(padded, mode="r")).T * np.sqrt(problem.n)
        first = problem.take(np.arange(1)).terms
        rowless = {j: basis.on(first[j]) for j, basis in bases.items()}
        return cls(rowless, [basis.table() for basis in bases.values()], origin, mix)

    def on(self, problem: Problem) -> RowSource:
        """Its rows in a problem of the same formula."""
        columns = self.mix @ (problem.columns - self.origin)
        plain = replace(problem, columns=columns, factors=()).with_factors(problem.factors)
        bases = [basis.on(problem.terms[j]) for j, basis in self.bases.items()]
        return Layout(plain, bases, self.tables).rows


@dataclass(frozen=True, eq=False)
class Sums:
    """What rows add up to. `margins` (3, size) sums weights, Fisher weights and squared scores.

    `scalars` are the deviance, Pearson's statistic, the log likelihood, the null deviance and the
    sum of squared scores. `level` (K, K + 1) is the null deviance's curvature and score.
    """

    products: Products
    filling: Products | None
    cluster_slots: Array | None
    cluster_levels: Sparse
    cluster_weights: Sparse
    margins: Array
    scalars: Array
    level: Array

    @property
    def level_step(self) -> Array:
        """Newton's step (K, 1) in the overall level."""
        return np.linalg.lstsq(self.level[:, :-1], self.level[:, -1:])[0]

    def merged(self, other: "Sums") -> "Sums":
        """Those of both."""
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Sums(*(None if a is None else a + b for a, b in pairs))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Reader:
    """Makes a partition's problem, under the sample's specification."""

    reading: Reading
    spec: Spec
    loss: Loss
    clustering: Clustering | None

    def __call__(self, partition: pd.DataFrame) -> tuple[Problem, Array] | None:
        """That of its complete rows, and their places."""
        whole, spec = Table(partition), self.spec
        mask = self.reading.mask(whole)
        if not (table := whole.take(mask.used)).n:
            return None
        values = [feature.encode(table) for feature in spec.features]
        repeats = None if spec.freq_weights is None else mask.copies[mask.used]
        given = spec.response.encode(table), mask.prior[mask.used], self.loss, None, repeats
        problem = Rows(spec, table.n, table, dict(enumerate(values))).problem(*given)
        groups = self.clustering.codes(table) if self.clustering else None
        groupings = FormulaGroupings(spec, values, slice(None))
        return replace(problem, groups=groups, groupings=groupings), np.flatnonzero(mask.used)


def marked_rows(problem: Problem, levels: dict[int, Array]) -> Array:
    """The rows in the marked levels of some groupings, which go by their keys."""
    listed = problem.groupings.listed(False) if levels and problem.groupings else ()
    own = (levels[g.key][g.codes] for g in listed if g.key in levels)
    return np.any([np.zeros(problem.n, bool), *own], axis=0)


@dataclass(frozen=True, eq=False)
class Point:
    """Where a pass is made: at the coefficients `coef`, bar the rows in levels that are `aside`.

    `rule` is that of the noise, and `level` (K, 1) the link of the null deviance. `doubts` are each
    random effect's levels' posterior variances, over which the loss is averaged. `scale` is the
    dispersion of the log likelihood, once that is known.
    """

    coef: Array
    rule: str | None
    aside: dict[int, Array]
    level: Array
    doubts: Sequence[Array] = ()
    scale: float | None = None


@dataclass(frozen=True, eq=False)
class Accumulator:
    """Gives a partition's sums."""

    reader: Reader
    design: Design
    at: Point

    @computing
    def __call__(self, number: int, partition: pd.DataFrame) -> Sums | None:
        if (found := self.reader(partition)) is None:
            return None
        whole, rows = found[0], self.design.on(found[0])
        problem = replace(whole, weights=whole.weights * ~marked_rows(whole, self.at.aside))
        eta = rows.at(self.at.coef)
        (weight, score), null = problem.working(eta), np.broadcast_to(self.at.level, eta.shape)
        squares, pearson = problem.per_copy(score**2), np.sum(score**2 / (weight[0] + 1e-300))
        filling = None
        if self.at.rule == "weighted":
            filling = rows.products(problem.prior_weights * weight, score)
        elif self.at.rule in (None, "HC1"):
            filling = rows.products(problem.per_copy(score[:, None] * score), score)
        if self.at.doubts:
            weight, score = self._averaged(problem, eta)
        shown = np.broadcast_to(whole.weights, eta.shape), np.einsum("kkn->kn", weight), squares
        loglik, copies = np.nan, problem.copies * (problem.weights > 0)
        if self.at.scale is not None:
            given = eta + whole.offset, whole.prior_weights, copies, self.at.scale
            loglik = whole.loss.loglik(whole.y, *given)
        return Sums(
            rows.products(weight, score),
            filling,
            *self._by_cluster(rows, score, shown[1]),
            np.array([rows.totals(np.ascontiguousarray(each)) for each in shown]),
            np.array([problem.deviance(eta), pearson, loglik, whole.deviance(null), squares.sum()]),
            np.column_stack([each.sum(axis=-1) for each in whole.working(null)]),
        )

    def _averaged(self, problem: Problem, eta: Array) -> list[Array]:
        """The weights and scores of a normal posterior's bound on the marginal likelihood."""
        each = zip(problem.random, self.at.doubts, strict=True)
        spread = np.sqrt(sum(doubt[f.codes] * f.sizes**2 for f, doubt in each))
        nodes = ([share * own for own in problem.working(eta + z * spread)] for z, share in _NODES)
        return [np.sum(parts, axis=0) for parts in zip(*nodes, strict=True)]

    def _by_cluster(
        self, rows: RowSource, score: Array, fisher: Array
    ) -> tuple[Any, Sparse, Sparse]:
        clustering, groups, factor = self.reader.clustering, rows.problem.groups, rows.factor
        if clustering is None or groups is None:
            return None, None, None
        shape = clustering.count, factor.width if factor else 0

        def by_level(values: Array, power: int) -> Sparse:
            own = (
                ((row * factor.sizes**power, (groups, factor.codes)) for row in values)
                if factor
                else ()
            )
            return sparse.hstack(
                [sparse.csr_array(cells, shape) for cells in own] or [sparse.csr_array(shape)],
                "csr",
            )

        return (
            rows.group_sums(score, groups, clustering.count),
            by_level(score, 1),
            by_level(fisher, 2),
        )


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Finds, for each of some functions (size, r) of a design, the row in which it is largest."""

    reader: Reader
    design: Design
    functions: Array

    def __call__(self, number: int, partition: pd.DataFrame) -> tuple[Array, list[Any]] | None:
        if (found := self.reader(partition)) is None:
            return None
        rows = self.design.on(found[0])
        sizes = (np.abs(rows.at(function)).max(axis=0) for function in self.functions.T)
        best = [(own.max(), partition.iloc[found[1][[own.argmax()]]].copy()) for own in sizes]
        return np.array([size for size, _ in best]), [row for _, row in best]

    @staticmethod
    def merged(
        first: tuple[Array, list[Any]], second: tuple[Array, list[Any]]
    ) -> tuple[Array, list[Any]]:
        """The better row for each."""
        pairs = zip(first[0] >= second[0], first[1], second[1], strict=True)
        return np.maximum(first[0], second[0]), [a if won else b for won, a, b in pairs]
