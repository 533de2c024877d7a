"""Giving a joint term's draws their shape: each moves to the nearest sum of folds.

That is non-negative least squares. Every convex function would need endless folds, so a few hundred
are first chosen for the posterior at hand, by column generation.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from shapegam import constants as tuned
from shapegam.kernels import generators as gen
from shapegam.kernels.active_set import minimise_each
from shapegam.kernels.folds import soft_maxima
from shapegam.kernels.inequalities import pushes
from shapegam.support.arrays import Array
from shapegam.support.cholesky import square_root
from shapegam.support.runtime import across_cores
from shapegam.terms.folds import Folds, Pool
from shapegam.terms.region import Region
from shapegam.terms.shapes import Shape

_BATCH = 40  # draws, which can take 25 ms each; Ctrl-C waits for a batch
_ENTERING = 40  # folds, in one round


def _by_few(gram: Array, moments: Array, free: int) -> Array:
    """A near solution. Folds are so alike that letting all useful ones in at once is slow."""
    both = np.r_[: len(gram), :free]
    signs = np.where(np.arange(len(both)) < len(gram), 1.0, -1.0)
    singles = (np.arange(len(both))[:, None] + np.arange(2))[:, None]
    square = gram[np.ix_(both, both)] * np.outer(signs, signs)
    coefs = pushes(square, np.ascontiguousarray(-moments[:, both] * signs), singles, 1e-6)
    coefs[:, :free] -= coefs[:, len(gram) :]
    return coefs[:, : len(gram)]


def _least_squares(
    columns: Array, ridges: Array, targets: Array, free: int, start: Array | float = 0.0
) -> Array:
    """Coefficients (n, columns) for targets (n, rows), from 0 up but for the first `free`.

    The last ones, times `ridges`, count as residuals too.
    """
    gram, moments = columns.T @ columns, targets @ columns
    gram += np.diag(np.pad(ridges**2, (len(gram) - len(ridges), 0)))
    table = gen.new_table(np.zeros(len(gram)), gen.PLAIN, 1 * (np.arange(len(gram)) >= free))
    coefs = np.zeros(moments.shape) + start

    def solve(first: int) -> None:
        part = slice(first, first + _BATCH)
        if len(coefs) > 1 and np.size(start) < coefs.size:
            coefs[part] = _by_few(gram, moments[part], free)
        minimise_each(gram, moments[part], table, coefs[part])

    across_cores(solve, range(0, len(coefs), _BATCH), coefs.size * len(gram) // 100)
    return coefs


class Yardstick:
    """How a sum of folds is compared with a spline: at the nodes, in the posterior's own errors.

    A spline blurs a kink, and a fold that matched the blur would be too round. So a fold counts as
    the spline that is nearest to it. Both become vectors whose plain distance is the one sought.
    """

    def __init__(
        self, region: Region, nodes: Array, shape: Shape, at_nodes: Array, root: Array
    ) -> None:
        """`at_nodes` takes a spline's values to the nodes, and `root` is their posterior's."""
        (low, high), x, self.shape = region.ends, region.back(nodes), shape
        self.spans = np.where(high > low, high - low, 1.0) * (shape.bend * shape.slope or 1)
        self.knots = np.array([np.where(self.spans > 0, low, high), np.median(x, axis=0)])
        self.points = np.ascontiguousarray((x - self.knots[0]) / self.spans)
        self.units = region.units(nodes) / np.abs(self.spans)
        self.free = 0 if shape.slope else len(low)
        # Centring can leave a place with next to no error, which is no reason to pin it.
        errors = np.linalg.norm(at_nodes @ root, axis=1)
        self.weights = 1 / np.hypot(errors, np.median(errors) + 1e-100)
        # Summed from the last, the slots' functions are the constant and those of the increments.
        steps = shape.bend * np.cumsum(at_nodes[:, ::-1], axis=1)[:, ::-1]
        axes, triangle = np.linalg.qr(steps * self.weights[:, None])
        self.of_nodes, self.of_rises = axes[:, 1:].T * self.weights, triangle[1:, 1:]
        self.share = self.weights**2 / np.sum(self.weights**2)
        self.level = shape.bend * self.share @ at_nodes

    def of_folds(self, pool: Pool) -> Array:
        """A column for each."""
        return self.of_nodes @ soft_maxima(self.points, *pool.stated())

    def settle(self, pool: Pool, columns: Array, target: Array, used: Array) -> tuple[Array, Array]:
        """The folds that serve a target, starting from those in use, and their sizes."""
        plane, ridges, entering = self.of_nodes @ self.points, pool.ridges, used[:0]
        norms = np.hypot(np.linalg.norm(columns, axis=0), ridges)
        for _ in range(tuned.FOLD_ROUNDS):
            used = np.union1d(used, entering)
            own = np.hstack([plane, columns[:, used]])
            coef = _least_squares(own, ridges[used], target[None], self.free)[0]
            gains, sizes = (
                (target - own @ coef) @ columns / norms,
                coef[plane.shape[1] :] * norms[used],
            )
            gains[used] = 0.0
            used, sizes, entering = (
                used[sizes > 0],
                sizes[sizes > 0],
                np.argsort(-gains)[:_ENTERING],
            )
        return used, sizes

    def choose(self, centre: Array, trials: Array, rng: np.random.Generator) -> Pool:
        """The folds that serve a posterior's centre, or some of its trial draws.

        Random folds seldom lie just on a kink, so variants of those in use are tried in turn.
        """
        firmness, (generations, brood) = tuned.FOLD_RIDGE * self.weights, tuned.FOLD_VARIANTS
        pool = Pool.through(self.points, self.units, firmness, bool(self.shape.slope), rng)
        columns = self.of_folds(pool)
        used, sizes = self.settle(pool, columns, centre, np.zeros(0, np.intp))
        for _ in range(generations):
            if len(used):
                young = pool.take(rng.choice(used, brood, p=sizes / sizes.sum())).varied(rng)
                pool, columns = pool.joined(young), np.hstack([columns, self.of_folds(young)])
                used, sizes = self.settle(pool, columns, centre, used)
        kept = used
        for trial in trials:
            if len(kept) < tuned.MOST_FOLDS:
                kept = np.union1d(kept, self.settle(pool, columns, trial, used)[0])
        return pool.take(kept)


class Folding:
    """The `Projection` of a spline whose values have this posterior `centre` and `root`.

    Projection takes out the spread that breaks the shape, but not the bias which that spread
    covered, and on the cone's faces it adds a bias of its own. So the draws are first stretched
    about the centre, by a power of the factor that they stand to lose.
    """

    def __init__(self, yardstick: Yardstick, centre: Array, root: Array) -> None:
        # The seed is fixed, so that the folds are the same whatever draws are asked for.
        rng, self._yardstick = np.random.default_rng(0), yardstick
        # A root of the increments' own makes them the same however the other terms are stated, too.
        rises = square_root(np.diff(root, axis=0) @ np.diff(root, axis=0).T)
        noise = rises @ rng.standard_normal((rises.shape[1], tuned.FOLD_TRIALS))
        self._centre = yardstick.of_rises @ np.diff(centre)
        trials = self._centre + (yardstick.of_rises @ noise).T
        self._pool = yardstick.choose(self._centre, trials, rng)
        self._columns = np.hstack(
            [yardstick.of_nodes @ yardstick.points, yardstick.of_folds(self._pool)]
        )
        self._coefs, self._left = self._nearest(self._centre[None], 0.0), np.zeros(0)
        self._centres_coefs = self._coefs[0]
        shaped = self._nearest(trials, self._coefs) @ self._columns.T
        before, after = (np.var(each, axis=0).sum() + 1e-300 for each in (trials, shaped))
        narrowing = np.sqrt(before / after) / tuned.HARMLESS_NARROWING
        self._stretch = np.clip(narrowing**tuned.FOLD_STRETCH, 1.0, tuned.MOST_STRETCH)

    def _nearest(self, targets: Array, start: Array | float) -> Array:
        return _least_squares(
            self._columns, self._pool.ridges, targets, self._yardstick.free, start
        )

    def change(self, rises: Array) -> Array:
        """What the shape adds to the increments (size - 1, n) of the spline's values."""
        to_targets = self._yardstick.of_rises
        targets = self._centre + self._stretch * ((to_targets @ rises).T - self._centre)
        self._coefs = self._nearest(targets, self._coefs)
        fitted = self._coefs @ self._columns.T
        self._left = targets - fitted  # with which an unmoved draw is finished at once
        return solve_triangular(to_targets, fitted.T) - rises

    def derivative(self) -> Array:
        """How the centre's shaped increments move with its own, while the same folds serve."""
        stick, ridges = self._yardstick, self._pool.ridges
        used = (self._centres_coefs > 0) | (np.arange(self._columns.shape[1]) < stick.free)
        columns, ridges = self._columns[:, used], np.pad(ridges, (len(stick.spans), 0))[used]
        inverse = np.linalg.pinv(np.vstack([columns, np.diag(ridges)]), 1e-8)[:, : len(columns)]
        return np.asarray(solve_triangular(stick.of_rises, columns @ inverse @ stick.of_rises))

    def finished(self, draws: Array) -> tuple[Folds, Array]:
        """The spline's values (size, n), after `change`, as those of a plane and folds."""
        stick, (planes, starts) = self._yardstick, self._pool.stated()
        targets = (stick.of_rises @ np.diff(draws, axis=0)).T + self._left
        coefs = self._nearest(targets, self._coefs).T
        convex = np.hstack([stick.points, soft_maxima(stick.points, planes, starts)])
        values = np.vstack([stick.level @ draws - stick.share @ convex @ coefs, coefs])
        folds = Folds(
            stick.knots, spans=stick.spans, sign=stick.shape.bend, planes=planes, starts=starts
        )
        return replace(folds, values=np.zeros(len(values))), values
