"""Noticing that a term which is monotone in several arguments has flattened a trend in one."""

from dataclasses import replace

from shapegam.design.problem import Problem
from shapegam.fitting.trends import opposing_trend
from shapegam.support.arrays import Array
from shapegam.terms.base import Basis
from shapegam.terms.effect import Effect
from shapegam.terms.shapes import SHAPES


def opposed_argument(problem: Problem, eta: Array, basis: Basis) -> int | None:
    """The first argument along which the residuals clearly go against the term's slope."""
    margins = basis.term.axis.margins
    if len(margins) > 1 and abs(basis.shape.slope) == 1:
        slope = SHAPES["inc" if basis.shape.slope > 0 else "dec"]
        for k, axis in enumerate(margins):
            along = Basis(replace(basis.term, axis=axis), slope)
            if opposing_trend(problem, eta, along, Effect()):
                return k
    return None
