"""Terms: all that is particular to a kind of term. A new kind is a line of `TERMS`."""

from shapegam.terms.base import Term
from shapegam.terms.cycle import CyclicTerm
from shapegam.terms.effect import Effect
from shapegam.terms.exact_curve import ExactCurveTerm
from shapegam.terms.factor import FactorTerm
from shapegam.terms.planes import PlanesTerm
from shapegam.terms.smooth_curve import CurveTerm
from shapegam.terms.surface import PairTerm, SurfaceTerm

__all__ = ["TERMS", "Effect", "Term"]

# The formula reader picks among these. A key that is one word is a function of formulas.
TERMS: dict[str, type[Term]] = {
    "smooth curve": CurveTerm,
    "exact curve": ExactCurveTerm,
    "cyclic curve": CyclicTerm,
    "joint planes": PlanesTerm,
    "whole factor": FactorTerm,
    "grid surface": SurfaceTerm,
    "found pair": PairTerm,
}
