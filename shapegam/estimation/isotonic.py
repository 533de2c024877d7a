"""One exact monotone curve and an intercept, by SciPy's pool-adjacent-violators.

The active set would need a column for each step, and such a curve can have a step in every row.
"""

from functools import partial

import numpy as np
from scipy.optimize import isotonic_regression

from shapegam.curve import Curve
from shapegam.estimation.irls import Working, irls
from shapegam.program import Program, Solution


def is_isotonic(program: Program) -> bool:
    """Whether the program is plain isotonic regression."""
    problem = program.problem
    if len(program.components) != 1 or len(problem.columns) != 1 or problem.outputs != 1:
        return False
    component = program.components[0]
    plain = not (component.ridge or component.variation or np.any(program.ridge))
    exact = component.shape.monotone_only and component.knots is None
    return plain and exact and problem.has_intercept and component.variable.axis.by is None


def _step(program: Program, working: Working) -> Solution:
    problem, component = program.problem, program.components[0]
    axis = component.variable.axis
    mass = np.maximum(np.bincount(axis.rank, working.weight[0, 0]), 1e-300)
    means = np.bincount(axis.rank, working.target[0]) / mass
    levels = isotonic_regression(means, weights=mass, increasing=component.shape.slope > 0).x
    eta = levels[axis.rank][None]
    intercept = eta @ problem.weights / problem.total_weight
    keep = np.append(True, np.diff(levels) != 0)
    keep[-1] = True
    curve = Curve(axis.values[keep], levels[keep] - intercept, stepped=True)
    return Solution(intercept[None], (curve,), eta, problem.deviance(eta))


def solve_isotonic(program: Program) -> Solution:
    """Solve a program that `is_isotonic`."""
    return irls(program.problem, partial(_step, program), Working.at(program.problem))
