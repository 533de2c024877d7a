"""Well-conditioned stand-ins for the parametric columns, and the way back to the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from shapegam.design.layout import Layout, check_levels, check_slots
from shapegam.design.problem import Problem
from shapegam.design.products import Reduced
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert, null_space
from shapegam.terms.factor import Factor

_ALIASED = 1e-7  # a column's distance from earlier ones, over its norm, as in R's lm
# Squares of such distances: the least that cross-products can see, and that they solve well.
_SEEN, _SOLVED_WELL = 1e-10, 1e-7


@dataclass(frozen=True, eq=False)
class Rebased:
    """A problem on new columns, with the overall level moved into its offset.

    New column j stands for the user's column `places[j]`. `back` takes the new coefficients to
    those of the user's columns less their `means`; a vector is a diagonal matrix. The last
    factor's need no map, and have none. `level` (K, old) holds those of the overall level.
    """

    problem: Problem
    places: Array
    back: Array
    means: Array
    level: Array

    def unscale(self, beta: Array) -> Array:
        """The linear map from new coefficients to the user's, along the last axis."""
        if self.back.ndim == 1:
            old = beta * self.back
        else:
            mapped = self.back.shape[1]
            old = beta[:, :mapped] @ self.back.T
            old[:, self.places[mapped : beta.shape[1]]] += beta[:, mapped:]
        if self.problem.loss.timed:  # whose link is zero at the columns' means
            old[:, :1] = 0.0
        old[:, :1] -= (old @ self.means)[:, None]
        return old

    def coefficients(self, beta: Array) -> Array:
        """Coefficients of the user's columns."""
        return self.unscale(beta) + self.level

    @cached_property
    def aliased(self) -> Array:
        """Which of the user's columns were left out, as combinations of earlier ones."""
        return np.bincount(self.places, minlength=len(self.means)) == 0


def _centred(problem: Problem) -> tuple[Array, Array]:
    """Dense columns centred on an intercept in the first, if there is one, and all the means."""
    columns, means = problem.columns, np.zeros(problem.width)
    if not problem.has_intercept or len(columns) == 1:
        return columns, means
    # Subtracting a member first makes a constant column exactly zero.
    centred = columns - columns[:, :1]
    rest = centred @ problem.weights / problem.total_weight
    centred -= rest[:, None]
    centred[0], means[problem.places[1:]] = 1.0, (columns[:, 0] + rest)[1:]
    return centred, means


def _levelled(old: Problem, new: Problem, places: Array, back: Array, means: Array) -> Rebased:
    """Move a constant that suits the response, or the columns' nearest one, to the offset."""
    share, unit = old.weights / old.total_weight, np.eye(1, old.width) * old.has_intercept
    overall = old.loss.start((old.y @ share)[:, None]) - (old.offset @ share)[:, None]
    overall *= not old.loss.timed
    rebased, constant = Rebased(new, places, back, means, unit), np.ones(1)
    if back.ndim == 2 and not old.has_intercept:
        nearest = np.zeros((1, new.width))
        nearest[0, new.places] = new.columns @ share
        for factor in (f for f in new.factors[-1:] if not f.ridge):
            nearest[0, factor.places] = factor.sums(share) / factor.sums(share, 2)
        unit, constant = rebased.unscale(nearest), new.link(nearest, ())
    offset = old.offset + overall * constant * unit.any()
    return replace(rebased, problem=replace(new, offset=offset), level=overall * unit)


def standardise(problem: Problem, scale: bool) -> Rebased:
    """Dense columns centred, and divided by their population standard deviation if asked."""
    columns, means = _centred(problem)
    squares = np.einsum("jn,jn,n->j", columns, columns, problem.weights) / problem.total_weight
    back = (squares > 0) / np.sqrt(np.where(scale & (squares > 0), squares, 1.0))
    back[: problem.has_intercept] = 1.0
    new = replace(problem, columns=columns * back[:, None])
    return _levelled(problem, new, problem.places, back, means)


def orthonormalise(problem: Problem) -> Rebased:
    """Dense columns that are uncorrelated and of unit mean square, then the factors, widest last.

    The dense ones are also uncorrelated with that last factor. Aliased columns are left out.
    Factors turn dense if the columns are too nearly aliased for cross-products. Random effects
    stay as they are: their ridge identifies them, and would not survive any mixing.
    """
    if problem.random:
        check_levels(problem)
    check_slots(problem.outputs * (problem.width - max([0, *(f.width for f in problem.factors)])))
    (centred, means), share = _centred(problem), problem.weights / problem.total_weight
    columns, mix, kept = _orthonormal(centred, share, problem.has_intercept)
    new, places = replace(problem, columns=columns), problem.places[kept]
    if problem.risk is not None and len(idle := places[_unseen_in_risk_sets(new)]):
        return orthonormalise(problem.without_columns(set(idle.tolist())))
    within = np.zeros((len(centred), 0))
    live, fixed = np.ones(problem.width, dtype=bool), [f for f in problem.factors if not f.ridge]
    if fixed:
        for factor in fixed:
            live[factor.places] = factor.sums(share, 2) > 0
        trial, order = _with_factors(new, places, fixed, live)
        plain = all((f.sizes * f.sizes == f.sizes).all() for f in fixed)
        ties, exact = _ties(trial, _SEEN if plain else _SOLVED_WELL)
        if not exact:  # as for a factor times year and year^2
            return orthonormalise(problem.all_dense())
        # A column is aliased if it is the last in some tie.
        last_first = np.argsort(-order)
        live[order[last_first[_independent(ties[:, last_first])]]] = False
        centred = centred * live[problem.places, None]
        for last in _with_factors(new, places, problem.factors, live)[0].factors[-1:]:
            if not last.ridge:
                within = last.sums(centred * share) / last.sums(share, 2)
                centred -= last.times(within)
        columns, mix, kept = _orthonormal(centred, share, problem.has_intercept and not within.size)
        new = replace(problem, columns=columns)
    if problem.factors:
        new, places = _with_factors(new, problem.places[kept], problem.factors, live)
    dense, mapped = len(columns), new.factors[-1].first if new.factors else len(places)
    back = np.zeros((problem.width, mapped))
    back[problem.places, :dense] = mix
    back[places[mapped:][: within.shape[1]], :dense] = -within.T @ mix
    back[places[dense:mapped], np.arange(dense, mapped)] = 1.0
    return _levelled(problem, new, places, back, means)


def _unseen_in_risk_sets(problem: Problem) -> Array:
    """Which orthonormal columns the earlier ones give within every risk set, as a stratum's do."""
    if len(problem.columns) < 2:
        return np.zeros(len(problem.columns), bool)
    plain = replace(problem, factors=(), terms=(), offset=0 * problem.offset)
    coupling = plain.coupling(plain.offset)
    assert coupling is not None
    weight = coupling.hazards.working()[0]
    gram = coupling.products(Layout(plain, (), ()).rows, weight, plain.y).gram
    spectrum, axes = np.linalg.eigh(gram / (weight.sum() or 1.0))
    root = (axes * np.sqrt(np.where(spectrum > _SEEN, spectrum, 0.0))).T
    root *= np.sum(root**2, axis=0) > _SEEN
    return ~np.isin(np.arange(len(root)), [0, *_independent(root)])


def _orthonormal(columns: Array, share: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """New columns by QR, the matrix that mixes them from the old, and which old ones count."""
    mix, kept = np.eye(len(columns)), np.arange(len(columns))
    if len(columns) > intercept:
        triangle = np.asarray(np.linalg.qr((columns * np.sqrt(share)).T, mode="r"))
        bar = _ALIASED * np.linalg.norm(triangle, axis=0)
        if len(triangle) < len(bar) or (np.abs(np.diag(triangle)) <= bar).any():
            kept = _independent(triangle)
            triangle = np.asarray(np.linalg.qr(triangle[:, kept], mode="r"))
        triangle *= np.sign(np.diag(triangle))[:, None]
        inverse = solve_triangular(triangle, np.eye(len(kept)))
        columns, mix = inverse.T @ columns[kept], mix[:, kept] @ inverse
        columns[:intercept] = 1.0
    return columns, mix, kept


def _independent(matrix: Array) -> Array:
    """The columns that are no combination of earlier ones."""
    kept: list[int] = []
    basis = np.zeros((len(matrix), len(matrix)))
    for j in np.flatnonzero(matrix.any(axis=0)).tolist():
        used, column = basis[: len(kept)], matrix[:, j]
        rest = column - (used @ column) @ used
        rest -= (used @ rest) @ used
        if len(kept) < len(basis) and np.linalg.norm(rest) > _ALIASED * np.linalg.norm(column):
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(j)
    return np.array(kept, dtype=np.intp)


def _with_factors(
    dense: Problem, places: Array, factors: Sequence[Factor], live: Array
) -> tuple[Problem, Array]:
    """The dense columns followed by the factors' live ones, widest last, and the user's places."""
    kept = []
    for factor in sorted(factors, key=lambda factor: factor.width):
        if (own := live[factor.places]).any():
            kept.append(factor.keep(own, len(places)))
            places = np.append(places, factor.places[own])
    return replace(dense, factors=tuple(kept)), places


def _ties(problem: Problem, tolerance: float) -> tuple[Array, bool]:
    """The combinations (r, width) of unit columns that about vanish, and whether all truly do."""
    single = replace(problem, y=problem.y[:1])
    whole = Layout(single, (), ()).rows.products(problem.weights[None, None], single.y)
    reduced, norms = Reduced(whole, trace=0.0), np.sqrt(np.diag(whole.gram))
    ties = null_space(reduced.gram / np.outer(norms, norms), tolerance) / norms
    ties, norms = np.c_[ties, -ties @ reduced.pull[0].T], np.r_[norms, whole.own[:, 0, 0] ** 0.5]
    # The rows themselves judge one combination of them all, which they do far more finely.
    rest = problem.link(np.cos(np.arange(len(ties)))[None] @ ties, ())[0]
    ties = np.where(np.abs(ties * norms) < _SEEN**0.5 / 10, 0.0, ties * norms)
    return ties, bool(problem.weights @ rest**2 < _ALIASED**2)


def net_of(problem: Problem, weight: Array, blocks: Sequence[Array]) -> list[Array]:
    """What a rebased problem's columns leave of each block of rows (m, n), under weights (n,)."""
    source = Layout(replace(problem, y=problem.y[:1]), (), ()).rows
    weight, nets = weight[None, None], [block.copy() for block in blocks]
    own, ridge = np.split(problem.ridges, [source.width])
    inverse = invert(Reduced(source.products(weight, problem.y[:1]), ridge).gram + np.diag(own))
    for row in (row for net in nets for row in net):
        reduced = Reduced(source.products(weight, weight[0] * row), ridge)
        fitted = inverse @ reduced.moment
        row -= source.predict(np.append(fitted, 0.0), reduced.levels(fitted))[0]
    return nets
