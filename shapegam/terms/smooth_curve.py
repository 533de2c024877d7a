"""The default term: a curve on fixed knots, with a roughness penalty."""

from dataclasses import replace

import numpy as np

from shapegam.constants import COARSE_KNOTS, COARSE_RANGE
from shapegam.support.arrays import Array, evenly_ranked
from shapegam.terms.all_values import AllValues
from shapegam.terms.base import Basis, Candidate
from shapegam.terms.costs import Costs, shape_costs
from shapegam.terms.curve import Curve
from shapegam.terms.knots import Knots, fixed_roughness, smooth_knots, through_zero
from shapegam.terms.penalties import Lasso, Roughness
from shapegam.terms.shapes import SHAPES


class CurveTerm(Candidate):
    """Paths and AC/DC fit it exactly, since their own penalty says how it bends."""

    def flat(self) -> Curve:
        ends = np.unique(through_zero(self.axis, self.axis.quantiles)[[0, -1]])
        return Curve(ends, np.zeros(len(ends)))

    def smooth_basis(self, shape: str, weights: Array, nobs: int, curves: int) -> Basis:
        knots = smooth_knots(self.axis, self.knots, nobs, curves)
        knots = through_zero(self.axis, knots, bridged=self.knots is None)
        knots = knots[[0, -1]] if shape == "lin" else knots
        basis = Knots(self, SHAPES[shape], knots, overall=self.axis.shared)
        if self.sp is None or len(basis.knots) < 3:
            return basis
        root = fixed_roughness(self.sp, weights, knots, knots[-1] - knots[0])
        return basis.penalised(Roughness(root[:, None] * np.diff(np.eye(len(knots) - 1), axis=0)))

    def exact_basis(self, shape: str, nobs: int = 0) -> Basis:
        """Every function of the shape; for `s`, which would interpolate, the coarse knots."""
        if shape == "s":
            return self.coarse_basis(shape, self.coarse_knots(nobs))
        kind = Knots if shape == "lin" else AllValues
        return kind(self, SHAPES[shape], self.axis.values[[0, -1]])

    screened_basis = exact_basis

    def coarse_knots(self, nobs: int) -> Array:
        count = min(round(COARSE_KNOTS[0] * nobs ** COARSE_KNOTS[1]), COARSE_RANGE[1])
        knots = evenly_ranked(self.axis.quantiles, max(count, COARSE_RANGE[0]))
        return through_zero(self.axis, knots)

    def coarse_basis(self, shape: str, knots: Array) -> Basis:
        return Knots(self, SHAPES[shape], knots)

    def compared_basis(self, shape: str, knots: Array) -> Basis:
        return self.coarse_basis(shape, np.unique(knots[[0, -1]]) if shape == "lin" else knots)

    def costs(self, knots: int, open_terms: int, nobs: int) -> Costs:
        return shape_costs(self.menu, knots, knots, open_terms, nobs)

    def lasso_basis(self, weights: Array, lasso: Lasso, scale: bool = True) -> Basis:
        axis, shapes = self.axis, [SHAPES[name] for name in self.menu if name != "zero"]
        steps = all(shape.monotone_only for shape in shapes)
        if scale and not steps:
            share = weights if axis.by is None else weights * (axis.by != 0)
            share = share / (share.sum() or 1.0)
            spread = float(np.sqrt(share @ (axis.x - share @ axis.x) ** 2)) or 1.0
            lasso = replace(lasso, weight=lasso.weight * spread)
        shape = shapes[0] if len(shapes) == 1 else SHAPES["s"]
        return AllValues(self, shape, axis.values[[0, -1]], steps).penalised(lasso)

    def path_bases(
        self, weights: Array, nobs: int, lasso: Lasso | None, scale: bool
    ) -> list[Basis]:
        """Without a lasso, one for each largest cone on the menu."""
        if lasso is not None:
            return [self.lasso_basis(weights, lasso, scale)]
        names = [name for name in self.menu if name != "zero"]
        inner = {a for a in names for b in names if a != b and SHAPES[b].contains(SHAPES[a])}
        return [self.exact_basis(name, nobs) for name in names if name not in inner]
