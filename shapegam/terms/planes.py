"""Jointly convex and concave functions of several variables, which may be monotone in each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shapegam.errors import InputError
from shapegam.kernels import generators as gen
from shapegam.kernels.interior import Surface
from shapegam.support.arrays import Array
from shapegam.terms.axis import TIE_TOLERANCE, Axis
from shapegam.terms.base import Basis, Hats, Term, Tuning
from shapegam.terms.effect import Effect
from shapegam.terms.folding import Folding
from shapegam.terms.folds import Folds
from shapegam.terms.radial import Centres
from shapegam.terms.region import Region
from shapegam.terms.shapes import SHAPES

MAX_POINTS = 6_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Planes(Effect):
    """A convex (sign 1) or concave (sign -1) function: the envelope of planes.

    Plane k passes through `values[k]` at `knots[k]` with gradient `slopes[k]`. `extent` (3, d)
    holds each argument's least, median and largest training value.
    """

    slopes: Array
    sign: int
    extent: Array
    edf: float = np.nan

    def __call__(self, x: Array) -> Array:
        centre, slopes = self.knots.mean(axis=0), self.sign * self.slopes
        heights = self.sign * self.values - np.sum(slopes * (self.knots - centre), axis=1)
        batches = np.array_split(x - centre, 1 + len(x) * len(heights) // 2**22)
        return self.sign * np.concatenate([(b @ slopes.T + heights).max(axis=1) for b in batches])

    def dimension(self, centred: bool) -> float:
        return self.edf

    def table(self, names: Sequence[str], levels: Sequence[Any], rule: str) -> dict[str, Any]:
        plane = np.repeat(np.arange(len(self.values)), len(names))
        numbers = {"x": self.knots.ravel(), "value": self.values[plane], "plane": plane}
        kind, level = "max_plane" if self.sign > 0 else "min_plane", [*names] * len(self.values)
        return numbers | {"slope": self.slopes.ravel(), "kind": kind, "level": level}

    def picture(self, slopes: bool) -> str | None:
        return None if slopes else "contours"

    def private(self) -> "Planes":
        """Every plane is stated at the centre of the range."""
        centre = self.extent[[0, 2]].mean(axis=0)
        values = self.values + np.sum(self.slopes * (centre - self.knots), axis=1)
        order, knots = np.argsort(values), np.tile(centre, (len(values), 1))
        return replace(self, knots=knots, values=values[order], slopes=self.slopes[order])


def _spreads(axis: Axis) -> Array:
    return np.where(np.ptp(axis.x, axis=0) > 0, axis.x.std(axis=0), 1.0)


class Points(Hats):
    """A value and a subgradient at each distinct point, with each point's plane below the rest."""

    @cached_property
    def points(self) -> tuple[Array, Array, Array]:
        """The distinct points (m, d), each row's place among them, and the arguments' spreads."""
        x, spreads = self.term.axis.x, _spreads(self.term.axis)
        cells = np.rint((x - x.min(axis=0)) / (TIE_TOLERANCE * spreads))
        _, first, place = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        return x[first], place.ravel(), spreads

    def table(self) -> Array:
        return gen.new_table(np.arange(len(self.points[0])), gen.PLAIN, gen.EITHER)

    def locate(self, table: Array, position: Array) -> None:
        position[:] = self.points[1]

    def surface(self) -> Surface:
        points, _, spreads = self.points
        if len(points) > MAX_POINTS:
            raise InputError(
                f"The joint term {self.term.name} has {len(points):,} distinct points; the limit "
                f"is {MAX_POINTS:,}. Round its columns, use fewer rows, or use additive terms."
            )
        bend = self.shape.bend
        return Surface((points - points.mean(axis=0)) / spreads, bend, bend * self.shape.slope)

    def effect(self, table: Array, values: Array, surface: Any = None) -> Planes:
        scale = surface.sign * surface.unit
        heights, gradients = surface.least_gradients(values / scale)
        return self.planes(scale * heights, scale * gradients, surface.edf)

    def planes(self, values: Array, gradients: Array, edf: float = np.nan) -> Planes:
        """The function with these values and standardised gradients at the points."""
        points, _, spreads = self.points
        extent, slopes = np.quantile(points, [0, 0.5, 1], axis=0), gradients / spreads
        slopes[self.shape.slope * slopes < 0] = 0.0  # a solver's tolerance would tell far away
        return Planes(points, values, slopes=slopes, sign=self.shape.bend, extent=extent, edf=edf)


class Tangents(Points):
    """Planes that no program fits: they touch a smooth function that has the shape."""

    @property
    def projected(self) -> bool:
        return True

    def of_centre(self, projection: Folding, values: Array, smoother: Array) -> Planes:
        folds, sizes = projection.finished(values[:, None])
        edf = max(float(np.sum(projection.derivative() * smoother.T)), 0.0)
        edf += not self.term.axis.centred
        return self._touching(replace(folds, values=sizes[:, 0]), edf)

    def _touching(self, folds: Folds, edf: float) -> Planes:
        """The tangent planes at the points. Their envelope equals the function there.

        A fold can turn sharply at the very edge, where no value holds it, and its tangent would
        carry that far away. So no plane turns further from the typical one than some point needs.
        """
        (points, _, spreads), surface = self.points, self.surface()
        values, varying = folds(points), np.ptp(points, axis=0) > 0
        scale = surface.sign * (float(values.std()) or 1.0)
        surface.gradients = tangents = folds.gradients(points) * spreads * varying / scale
        trend = np.median(tangents, axis=0)
        least = surface.least_gradients(values / scale, trend)[1]
        turns, needed = np.linalg.norm([tangents - trend, least - trend], axis=2)
        gradients = np.where((turns > needed.max())[:, None], least, tangents)
        return self.planes(values, scale * gradients, edf)


class PlanesTerm(Term):
    """The smooth fit has a radial spline in its place, and selection a free quadratic surface."""

    ordered = counts_repeats = False

    @property
    def constant(self) -> bool:
        return False

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> Basis | None:
        return Centres.of(self, nobs)

    def final_basis(self, shape: str, tuning: Tuning) -> Basis:
        if self.smooth and self.sp is None and tuning.has_posterior(self):
            return Tangents(self, SHAPES[shape])
        basis = Points(self, SHAPES[shape])
        return tuning.ridged(basis) if self.smooth else basis

    def stand_in(self, weights: Array) -> Array:
        axis = self.axis
        x = ((axis.x - axis.x.mean(axis=0)) / _spreads(axis)).T
        first, second = np.triu_indices(len(x))
        columns, by = axis.times(np.vstack([x, x[first] * x[second]])), axis.times(weights**0)
        if axis.centred:
            columns -= np.outer(columns @ (weights * by) / (weights @ by**2), by)
        return columns

    def probes(self, bend: int, degree: int = 2) -> Array:
        """Those of each argument."""
        return np.vstack(
            [Term.probes(replace(self, axis=a), bend, degree) for a in self.axis.margins]
        )

    def cells(self) -> Array:
        """The middle, and either end of each argument: enough to show any slope or bowl."""
        axis, region = self.axis, Region.of(self.axis)
        points, present = np.unique(axis.present, axis=0), axis.times(np.ones(len(axis.x))) != 0
        middle = region.forward(points).mean(axis=0)
        reach = np.abs(region.forward(points) - middle).max(axis=1)
        inner = np.quantile(reach, 1 / (1 + 2 * len(middle)), method="lower")
        away = region.forward(axis.x) - middle
        cells = np.where(np.abs(away).max(axis=1) < inner, -1, np.c_[away, -away].argmax(axis=1))
        return np.searchsorted(np.unique(cells[present])[1:], cells, side="right").astype(float)
