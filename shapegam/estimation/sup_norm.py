"""The native solver for the sup-norm penalty.

A curve of sup norm t is t times a mixture of centred curves in [-1, 1]. So the program is a
non-negative lasso over such curves, which are generated as the residual asks for them. The best
one's product with the residual is the dual norm, which gives the duality gap.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from shapegam.curve import Array, Curve, hat_matrix, sum_of_curves
from shapegam.estimation import cones
from shapegam.estimation.irls import Working, irls
from shapegam.problem import Problem
from shapegam.program import Component, Program, Solution, flat_curve
from shapegam.shapes import OFF
from shapegam.solvers import active_set
from shapegam.solvers import generators as gen
from shapegam.solvers.bounded_cone import best_curve

_EXCESS = 1e-7  # of the dual norm over 1; the relative duality gap is smaller still
_STALLED = 1e-4  # accepted once rounding stops all progress
_MAX_ROUNDS = 5_000


class UnitBall:
    """The centred curves of one component whose values lie in [-1, 1]."""

    def __init__(self, problem: Problem, component: Component) -> None:
        self.component, axis, shape = component, component.variable.axis, component.shape
        mass = axis.times(problem.weights, 2)
        if component.knots is None:
            self.values, mass = axis.values, np.bincount(axis.rank, mass, len(axis.values))
        else:
            self.values, self._hats = component.knots, hat_matrix(axis.x, component.knots).T.tocsr()
            mass = self._hats @ mass
        self._share = mass / mass.sum() * axis.centred
        # Turn the cone over, if need be, so that it is convex or rising.
        self._sign = shape.slope if component.stepped else shape.bend
        right, left = (1, OFF) if component.stepped else shape.hinge_signs
        self._sides = left != OFF, right != OFF, component.stepped

    def _pull(self, residual: Array) -> Array:
        axis = self.component.variable.axis
        rows = axis.times(residual[self.component.variable.output])
        return (
            np.bincount(axis.rank, rows, len(self.values))
            if self.component.knots is None
            else self._hats @ rows
        )

    def reach(self, residual: Array) -> tuple[float, Array]:
        """The dual norm of a residual, and the recipe for the curve that attains it."""
        pull = self._pull(residual)
        if self.component.knots is None:
            return best_curve(self._sign * pull, self._share, self.values, *self._sides)
        heights = np.where(pull < 0, -1.0, 1.0)
        if self.component.shape.bend == OFF:
            line = self.values - self._share @ self.values
            heights = np.sign(line @ pull) * line / np.abs(line).max()
        elif (
            self._share.any()
        ):  # raise the values of best gain per weight until half the weight is up
            order = np.argsort(-pull / np.maximum(self._share, 1e-300))
            share = np.maximum(self._share[order], 1e-300)
            heights[order] = 2 * np.clip((0.5 - np.cumsum(share) + share) / share, 0, 1) - 1
        return float(heights @ pull), heights

    def curve(self, recipe: Array) -> Curve:
        """The curve of a recipe from `reach`."""
        if self.component.knots is not None:
            return Curve(self.values, recipe)
        x, stepped, last = self.values, self.component.stepped, len(self.values) - 1
        places = recipe[:, 2:].astype(np.intp)
        changes = np.minimum(places[:, 1] + 1, last) if stepped else places.ravel()
        knots = x[sorted({0, last, *changes.tolist()})]
        heights = np.zeros(len(knots))
        for (weight, level, _, _), (first, second) in zip(
            recipe.tolist(), places.tolist(), strict=True
        ):
            left = np.maximum(x[first] - knots, 0) / (x[first] - x[0] or 1.0)
            right = (
                knots > x[second]
                if stepped
                else np.maximum(knots - x[second], 0) / (x[-1] - x[second] or 1.0)
            )
            heights = heights + weight * (level + 2 * (left + right))
        return Curve(knots, self._sign * heights, stepped)


@dataclass(eq=False)
class _Atom:
    """A curve of a component's unit ball, and its value in each row."""

    owner: int
    curve: Curve
    rows: Array


class _Columns:
    """Dense columns, each of one linear predictor, with cross-products that grow as they do."""

    def __init__(self, problem: Problem, working: Working) -> None:
        self.working, self.classes = working, np.arange(problem.outputs)
        self.rows, self.outputs = problem.columns[:0], self.classes[:0]
        self.gram, self.moment = np.zeros((0, 0)), np.zeros(0)
        self.add(
            np.tile(problem.columns, (problem.outputs, 1)),
            np.repeat(self.classes, len(problem.columns)),
        )

    def add(self, rows: Array, outputs: Array) -> None:
        old, weight = len(self.rows), self.working.weight
        self.rows, self.outputs = np.vstack([self.rows, rows]), np.append(self.outputs, outputs)
        self.moment = np.append(self.moment, np.sum(rows * self.working.target[outputs], axis=1))
        self.gram = np.pad(self.gram, (0, len(rows)))
        for k in self.classes:
            mine = self.outputs == k if len(weight) > 1 else slice(None)
            self.gram[mine, old:] = self.rows[mine] @ (rows * weight[k, outputs]).T
        self.gram[old:] = self.gram[:, old:].T

    def keep(self, kept: Array) -> None:
        self.rows, self.outputs, self.moment = (
            self.rows[kept],
            self.outputs[kept],
            self.moment[kept],
        )
        self.gram = self.gram[np.ix_(kept, kept)]

    def predict(self, coef: Array) -> Array:
        return (coef * (self.outputs == self.classes[:, None])) @ self.rows


class SupSolver:
    """Solves programs that differ only in their weights, each from the solution of the last."""

    def __init__(self, program: Program) -> None:
        self.program, self.problem = program, program.problem
        self.balls = [UnitBall(self.problem, component) for component in program.components]
        self.atoms: list[_Atom] = []
        self.table = cones.parametric_table(program)
        self.plain = len(self.table)
        self.last: Solution | None = None

    def _entering(
        self, residual: Array, among: list[int], floor: float
    ) -> tuple[list[_Atom], float]:
        """The best curves of the most violated components, and the largest relative violation."""
        found = []
        for b in among:
            reach, recipe = self.balls[b].reach(residual)
            cost = self.program.components[b].sup
            if reach > cost * (1 + _EXCESS) + floor:
                found.append(((reach - cost) / reach, b, recipe))
        found.sort(key=lambda item: -item[0])
        atoms = []
        for _, b, recipe in found[: 10 + 2 * len({atom.owner for atom in self.atoms})]:
            axis, curve = self.program.components[b].variable.axis, self.balls[b].curve(recipe)
            atoms.append(_Atom(b, curve, axis.times(curve(axis.x))))
        return atoms, found[0][0] if found else 0.0

    def step(self, working: Working) -> Solution:
        """Minimise the quadratic model plus the penalty."""
        problem, components, outputs = self.problem, self.program.components, self.problem.outputs
        size = working.size(working.target)
        floor = 1e-12 * size * np.sqrt(working.mean_weight * problem.n)
        columns, new, value = _Columns(problem, working), self.atoms, np.inf
        for round_ in range(_MAX_ROUNDS):
            if new:
                owners = np.array([components[atom.owner].variable.output for atom in new])
                columns.add(np.array([atom.rows for atom in new]), owners)
            before = value
            value = active_set.minimise(columns.gram, columns.moment, self.table, 1e-13 * size)[0]
            keep = (self.table[:, gen.COEF] != 0) | (np.arange(len(self.table)) < self.plain)
            self.atoms, self.table = (
                list(compress(self.atoms, keep[self.plain :])),
                self.table[keep],
            )
            columns.keep(keep)
            eta = columns.predict(self.table[:, gen.COEF])
            residual = working.target - working.weigh(eta)
            # Finish the curves that are in the model before looking at all the others.
            new, excess = self._entering(
                residual, sorted({atom.owner for atom in self.atoms}), floor
            )
            if not new or value >= before:
                new, excess = self._entering(residual, list(range(len(components))), floor)
            if not new or (value >= before and excess < _STALLED) or round_ == _MAX_ROUNDS - 1:
                break
            self.atoms = [*self.atoms, *new]
            costs = np.array([components[atom.owner].sup for atom in new])
            self.table = np.vstack([self.table, gen.new_table(0 * costs, gen.PLAIN, 1, costs)])
        coef = self.table[:, gen.COEF]
        parts: list[list[Curve]] = [[] for _ in components]
        for atom, weight in zip(self.atoms, coef[self.plain :], strict=True):
            parts[atom.owner].append(
                Curve(atom.curve.knots, weight * atom.curve.values, atom.curve.stepped)
            )
        curves = tuple(
            sum_of_curves(own) if own else flat_curve(c.variable)
            for own, c in zip(parts, components, strict=True)
        )
        beta, penalty = (
            coef[: self.plain].reshape(outputs, -1).copy(),
            float(self.table[:, gen.COST] @ np.abs(coef)),
        )
        return Solution(
            beta, curves, eta, problem.deviance(eta), penalty, excess < _STALLED, violation=excess
        )

    def solve(self, program: Program) -> Solution:
        """The solution for new weights."""
        self.program = program
        self.table[: self.plain, gen.COST] = cones.parametric_table(program)[:, gen.COST]
        self.table[self.plain :, gen.COST] = [
            program.components[atom.owner].sup for atom in self.atoms
        ]
        self.last = irls(
            self.problem, self.step, Working.at(self.problem, self.last.eta if self.last else None)
        )
        return self.last
