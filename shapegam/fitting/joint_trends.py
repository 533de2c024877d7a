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
    for k, (axis, shape) in enumerate(zip(margins, basis.shapes, strict=True)):
        if len(margins) > 1 and abs(shape.slope) == 1 and len(axis.quantiles) > 1:
            along = Basis(
                replace(basis.term, axis=axis), SHAPES["inc" if shape.slope > 0 else "dec"]
            )
            if opposing_trend(problem, eta, along, Effect()):
                return k
    return None
