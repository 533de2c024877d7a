"""The talks' term: the best of all functions of a shape."""

from dataclasses import replace

import numpy as np

from shapegam.support.arrays import Array
from shapegam.terms.base import Basis, Candidate, Tuning
from shapegam.terms.costs import Costs, shape_costs
from shapegam.terms.smooth_curve import CurveTerm


class ExactCurveTerm(CurveTerm):
    """As `s` it is still smooth, and its intervals are those of its smooth twin."""

    def final_basis(self, shape: str, tuning: Tuning) -> Basis:
        if shape == "s":
            return tuning.basis_of(self)
        return replace(self.exact_basis(shape), overall=self.axis.shared).zeroed()  # type: ignore[call-arg]

    def candidate(self, coarse: bool = False) -> Candidate:
        return CurveTerm(**vars(self)) if coarse else self

    def compared_basis(self, shape: str, knots: Array) -> Basis:
        fixed = shape in ("s", "lin")
        return super().compared_basis(shape, knots) if fixed else self.exact_basis(shape)

    def holds(self, outer: str, inner: str) -> bool:
        """Fixed knots hold no exact cone."""
        return inner in ("s", "lin", "zero") if outer == "s" else super().holds(outer, inner)

    def costs(self, knots: int, open_terms: int, nobs: int) -> Costs:
        return shape_costs(self.menu, knots, len(self.axis.values), open_terms, nobs)

    def end_shares(self, weight: Array) -> Array:
        """It can bend away at any row, towards the nearer end."""
        totals = self.axis.totals(weight, 2)
        beyond = np.minimum(np.cumsum(totals), np.cumsum(totals[::-1])[::-1])[self.axis.rank]
        return self.axis.times(1 / (beyond + 1e-300), 2)
