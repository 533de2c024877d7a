"""From components to tables of generators, and from tables back to curves."""

import numpy as np

from shapegam.curve import Array, Curve
from shapegam.program import Component, Program
from shapegam.shapes import EITHER, OFF
from shapegam.solvers import generators as gen


def parametric_table(program: Program) -> Array:
    """The K x d parametric coefficients, as free generators."""
    problem = program.problem
    costs = np.tile(np.zeros(len(problem.columns)) + program.lasso, problem.outputs)
    return gen.new_table(np.zeros(len(costs)), gen.PLAIN, EITHER, costs)


def first_table(component: Component) -> Array:
    """Every generator on fixed knots. An exact curve starts from its two ends."""
    axis, shape = component.variable.axis, component.shape
    knots = axis.values[[0, -1]] if component.knots is None else component.knots
    if component.by_steps:
        table = gen.new_table(knots, gen.STEP, shape.slope, component.variation)
        constant = 0
        if component.stepped:
            table[-1, gen.SIGN] = OFF  # holds the end of the range; pricing adds the steps
    else:
        right, left = shape.hinge_signs
        table = gen.new_table(knots, gen.RIGHT, shape.bend, component.variation)
        # The hinge towards the nearer end is the shorter, which keeps the columns apart.
        nearer_left = knots < (knots[0] + knots[-1]) / 2
        table[(right == OFF) | (nearer_left & (left != OFF)), gen.KIND] = gen.LEFT
        line_cost = 0.0 if component.free_line else component.variation
        table[0, gen.KIND : gen.COEF] = gen.RIGHT, shape.slope, line_cost
        constant = -1
    free = not axis.centred and shape.name != "zero"
    table[constant, gen.KIND : gen.COEF] = gen.CONSTANT, EITHER if free else OFF, 0.0
    return table


def reduce_system(
    gram: Array, moment: Array, table: Array, start: Array, share: Array
) -> tuple[Array, Array]:
    """Cross-products over hats, restated over generators."""
    once = gen.to_generators(gram, table, start, share)
    twice = gen.to_generators(once.T.copy(), table, start, share)
    return twice, gen.to_generators(moment.reshape(-1, 1), table, start, share).ravel()


def value_matrix(table: Array, start: Array, share: Array) -> Array:
    """T, which takes coefficients to values at the knots."""
    return gen.to_generators(np.eye(len(table)), table, start, share).T


def table_curve(component: Component, table: Array, values: Array) -> Curve:
    """The curve of a solved table. An exact one keeps only the knots where it changes."""
    knots = table[:, gen.KNOT]
    if component.knots is not None:
        return Curve(component.knots, values)
    keep = table[:, gen.COEF] != 0
    keep[0] = keep[-1] = True
    knots, values = knots[keep], values[keep]
    last_of_its_place = np.append(knots[1:] > knots[:-1], True)
    return Curve(knots[last_of_its_place], values[last_of_its_place], component.stepped)


def largest_gradient(component: Component, weights: Array, score: Array) -> float:
    """The largest gradient of an exact curve's generators, in the direction each may take."""
    axis, shape = component.variable.axis, component.shape
    pull = np.bincount(axis.rank, axis.times(score[component.variable.output]), len(axis.values))
    mass = np.bincount(axis.rank, axis.times(weights, 2), len(axis.values))
    sides = (
        {gen.STEP: shape.slope}
        if component.by_steps
        else dict(zip((gen.RIGHT, gen.LEFT), shape.hinge_signs, strict=True))
    )
    start, share, largest = np.array([0, len(pull)]), axis.centred * mass / mass.sum(), 0.0
    for kind, sign in sides.items():
        table = gen.new_table(axis.values, kind, sign)
        if kind == gen.RIGHT:
            table[0, gen.SIGN] = shape.slope  # the straight line
        gradient = gen.to_generators(pull[:, None], table, start, share)[:, 0]
        signs = table[:, gen.SIGN]
        gains = np.where(signs == EITHER, np.abs(gradient), signs * gradient)
        largest = max(largest, float(gains[signs != OFF].max(initial=0.0)))
    return largest
