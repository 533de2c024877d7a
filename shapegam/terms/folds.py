"""The functions in which a joint term is drawn, which have its shape exactly, everywhere.

A fold is the soft maximum, log sum exp, of a few planes through one point. It is convex, and rises
in every argument if its planes do. So a plane plus folds with coefficients from 0 up is a finite
cone within the shape.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from shapegam import constants as tuned
from shapegam.kernels.folds import soft_maxima
from shapegam.support.arrays import Array
from shapegam.terms.continuation import between_and_beyond
from shapegam.terms.effect import Effect
from shapegam.terms.shapes import SHAPES, Shape

_SLICE_KNOTS = 25


@dataclass(frozen=True, eq=False, kw_only=True)
class Folds(Effect):
    """Its values multiply 1, each argument, each fold, and then each hinge beyond the data.

    Arguments are measured from `knots[0]` in units of the signed `spans`, in which the box is
    [0, 1] and a monotone term rises once it is multiplied by `sign`. Fold k has the planes from
    `starts[k]`, each a row of gradient and height. `hinges` are the places of every argument's.
    """

    spans: Array
    sign: int
    planes: Array
    starts: Array
    hinges: Array = field(default_factory=lambda: np.zeros(0))

    def columns(self, unit: Array) -> Array:
        """The convex functions (n, values), at points in those units."""
        past = (unit[:, :, None] - self.hinges) * np.where(self.hinges > 0.5, 1, -1)
        folds = soft_maxima(np.ascontiguousarray(unit), self.planes, self.starts)
        beyond = np.maximum(past, 0).reshape(len(unit), unit.shape[1] * len(self.hinges))
        return np.hstack([np.ones((len(unit), 1)), unit, folds, beyond])

    def entries(self, x: Array) -> tuple[Array, Array]:
        sizes = self.sign * self.columns((x - self.knots[0]) / self.spans).T
        return np.broadcast_to(np.arange(len(sizes))[:, None], sizes.shape), sizes

    def gradients(self, x: Array) -> Array:
        """Its gradients (n, d), before it has any hinges."""
        unit, width = (x - self.knots[0]) / self.spans, len(self.spans)
        total, sizes = np.tile(self.values[1 : 1 + width], (len(x), 1)), self.values[1 + width :]
        for k in np.flatnonzero(sizes):
            slopes, heights = np.hsplit(self.planes[self.starts[k] : self.starts[k + 1]], [width])
            total += sizes[k] * softmax(unit @ slopes.T + heights.T, axis=1) @ slopes
        return self.sign * total / self.spans

    def continued(
        self, draws: Array, shape: Shape, noise: Array, seen: float
    ) -> tuple[Effect, Array]:
        """Along each argument it bends as a curve would, going by its slice through `knots[1]`."""
        line, parts = np.linspace(0, 1, _SLICE_KNOTS), [draws]
        for j in range(len(self.spans)):
            points = np.tile((self.knots[1] - self.knots[0]) / self.spans, (len(line), 1))
            points[:, j] = line
            heights = self.columns(points) @ draws
            knots, heights = between_and_beyond(line, heights, SHAPES["cvx"], noise, 0.0)
            bends = np.diff(np.diff(heights, axis=0) / np.diff(knots)[:, None], axis=0)
            knots, bends = knots[1:-1], np.maximum(bends, 0)
            below, above = bends[knots <= 0], bends[knots >= 1]
            if shape.slope:  # only the plane's slope is left to lose at every point
                lost = np.minimum(np.cumsum(below[::-1], axis=0), draws[1 + j])
                below = np.diff(lost, axis=0, prepend=0)[::-1]
            parts += [below, above]
        values, hinges = np.vstack(parts), knots[(knots <= 0) | (knots >= 1)]
        return replace(self, values=np.zeros(len(values)), hinges=hinges), values


def _between(ends: tuple[float, float], count: int, rng: np.random.Generator) -> Array:
    """Random numbers, evenly spread on a log scale."""
    return ends[0] * (ends[1] / ends[0]) ** rng.random(count)


@dataclass(frozen=True, eq=False)
class Pool:
    """Folds to choose from. Each has the `gradients` (d + 1, d) that are `present`, and a point.

    `units` are the arguments' local scales there, and `firmness` is the weight of a change there.
    """

    gradients: Array
    present: Array
    points: Array
    units: Array
    firmness: Array

    @classmethod
    def through(
        cls, points: Array, units: Array, firmness: Array, monotone: bool, rng: np.random.Generator
    ) -> "Pool":
        """Random folds through these points.

        Ridges have two planes. They cannot add up to a corner, such as the least of three inputs,
        so others have a plane for each argument, and perhaps a level one.
        """
        count, width = tuned.FOLD_POOL, points.shape[1]
        at = rng.integers(len(points), size=count)
        used = rng.random((count, width)) < tuned.FOLD_ARGUMENTS
        used[np.arange(count), rng.integers(width, size=count)] = True
        slopes = rng.normal(size=(count, width)) * used
        sharpness = _between(tuned.FOLD_SHARPNESS, count, rng)
        slopes *= (sharpness / np.linalg.norm(slopes, axis=1))[:, None] / units[at]
        gradients = np.eye(width + 1, width) * (np.abs(slopes) if monotone else slopes)[:, None]
        present = np.column_stack([used, (rng.random(count) < 0.5) | (used.sum(axis=1) < 2)])
        ridge = rng.random(count) >= tuned.CORNER_SHARE
        gradients[ridge, 0], gradients[ridge, 1] = np.maximum([slopes[ridge], -slopes[ridge]], 0)
        present[ridge] = np.arange(width + 1) < 2
        return cls(gradients, present, points[at], units[at], firmness[at])

    @property
    def ridges(self) -> Array:
        """The weighted change that each one's turn of slope makes over a step of one unit."""
        turns = np.ptp(self.gradients * self.present[:, :, None], axis=1) * self.units
        return self.firmness * np.linalg.norm(turns, axis=1)

    def take(self, which: Array) -> "Pool":
        """Some of them."""
        return Pool(*(part[which] for part in vars(self).values()))

    def joined(self, other: "Pool") -> "Pool":
        """These, and then the other's."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Pool(*map(np.concatenate, pairs))

    def varied(self, rng: np.random.Generator) -> "Pool":
        """Each one moved, turned and sharpened, by a little or by much. Signs are kept."""
        reach = _between(tuned.FOLD_VARIATION, len(self.points), rng)[:, None]
        turns = reach[:, None] * rng.normal(size=self.gradients.shape)
        sharper = _between(tuned.FOLD_SHARPENING, len(reach), rng)[:, None, None]
        gradients = self.gradients * np.exp(turns) * sharper
        points = self.points + reach * self.units * rng.normal(size=self.points.shape)
        return replace(self, gradients=gradients, points=points)

    def stated(self) -> tuple[Array, Array]:
        """The `planes` and `starts` of `Folds`."""
        heights = -np.sum(self.gradients * self.points[:, None], axis=2)
        planes = np.dstack([self.gradients, heights])[self.present]
        return planes, np.r_[0, np.cumsum(self.present.sum(axis=1))]
