"""The convex program that every solver takes, and the solution that every solver returns.

    minimise  deviance / 2  +  the penalties below

over parametric coefficients and centred curves of given shapes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shapegam.curve import Array, Curve, Planes
from shapegam.problem import Problem, Variable
from shapegam.shapes import Shape


@dataclass(frozen=True, eq=False)
class Component:
    """One curve f, with its shape and its penalties.

    Attributes
    ----------
    knots
        Where f may bend. None is every distinct value: the exact fit.
    roughness, anchor
        A matrix R and a vector a; the penalty is |R @ slopes - a|^2 / 2.
    ridge
        Times the weighted sum of f^2 over the rows, halved. For a joint term, times the
        sum of its squared subgradients, halved.
    variation
        Times the l1 norm of the generators' coefficients; the straight line's too, unless
        `free_line`.
    sup
        Times the largest absolute value of f.
    steps
        Makes steps the generators of an unconstrained curve, as in the isotonic lasso.
    """

    variable: Variable
    shape: Shape
    knots: Array | None = None
    roughness: Array | None = None
    anchor: Array | float = 0.0
    ridge: float = 0.0
    variation: float = 0.0
    free_line: bool = True
    sup: float = 0.0
    steps: bool = False

    @property
    def by_steps(self) -> bool:
        """Whether steps (or ramps, between fixed knots) generate the cone."""
        return self.steps or self.shape.monotone_only

    @property
    def stepped(self) -> bool:
        """Whether the curve is level between its knots."""
        return self.by_steps and self.knots is None


@dataclass(frozen=True, eq=False)
class Program:
    """A problem with its components, and a ridge and an l1 weight (d,) per parametric column.

    With `ranked`, the l1 terms and the curves' weighted norms are sorted together, largest first,
    and multiplied by it: the sorted-l1 norm. Columns of l1 weight zero stay free.
    """

    problem: Problem
    components: tuple[Component, ...]
    ridge: Array | float = 0.0
    lasso: Array | float = 0.0
    ranked: Array | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    """Parametric coefficients (K, d), a curve per component, and their sum eta (K, n).

    `violation` is the largest scaled gradient that a generator left out still has.
    `diverged` says that the optimum lies at infinity. `generators` restart the native solver.
    """

    beta: Array
    curves: tuple[Curve | Planes, ...]
    eta: Array
    deviance: float
    penalty: float = 0.0
    converged: bool = True
    diverged: bool = False
    violation: float = 0.0
    generators: tuple[Array | None, ...] = ()

    @property
    def objective(self) -> float:
        """The program's value."""
        return self.deviance / 2 + self.penalty


# A program, and optionally a solution to start from, whose curves follow the same components.
Backend = Callable[[Program, Solution | None], Solution]


def contribution(variable: Variable, curve: Curve | Planes) -> Array:
    """What a curve adds to its linear predictor in each row."""
    x = variable.axis.x
    return variable.axis.times(
        curve(np.clip(x, *curve.knots[[0, -1]]) if variable.flat_beyond else x)
    )


def flat_curve(variable: Variable) -> Curve:
    """The curve of a term that is absent."""
    ends = np.unique(variable.axis.quantiles[[0, -1]])
    return Curve(ends, np.zeros(len(ends)))
