"""One exact monotone curve and an intercept, by SciPy's pool-adjacent-violators.

The active set would need a column for each step, and such a curve can have a step in every row.
"""

from functools import partial

import numpy as np
from scipy.optimize import isotonic_regression

from shapegam.solvers.irls import Working, irls
from shapegam.solvers.program import Program, Solution
from shapegam.terms.curve import Curve


def is_isotonic(program: Program) -> bool:
    """Whether the program is plain isotonic regression."""
    problem, bases = program.problem, program.bases
    alone = len(bases) == problem.width == problem.outputs == 1 and problem.has_intercept
    alone = alone and not problem.loss.timed  # whose rows are coupled
    return alone and bases[0].isotonic and not (program.penalties or bases[0].penalties)


def _step(program: Program, working: Working) -> Solution:
    problem, basis = program.problem, program.bases[0]
    axis = basis.term.axis
    mass = np.maximum(axis.totals(working.weight[0, 0]), 1e-300)
    means = axis.totals(working.target[0]) / mass
    levels = isotonic_regression(means, weights=mass, increasing=basis.shape.slope > 0).x
    eta = levels[axis.rank][None]
    intercept = eta @ problem.weights / problem.total_weight
    if axis.zero_at is not None:
        intercept = Curve(axis.values, levels, stepped=True)(np.array([axis.zero_at]))
    keep = np.append(True, np.diff(levels) != 0)
    keep[-1] = True
    curve = Curve(axis.values[keep], levels[keep] - intercept, stepped=True)
    return Solution(intercept[None], (curve,), eta, problem.deviance(eta))


def solve_isotonic(program: Program) -> Solution:
    """Solve a program that `is_isotonic`."""
    return irls(program.problem, partial(_step, program), Working.at(program.problem))
