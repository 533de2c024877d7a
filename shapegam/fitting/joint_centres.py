"""The default fit of joint terms: the centre of their posterior, given its shape as a draw is.

Least squares under the shape would measure distance by the rows' weights, and the draws measure it
by the posterior's errors. Where the noise is uneven, that fit can lie far outside its own band.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.noise.information import Information
from shapegam.noise.term_noise import curve_scales
from shapegam.smoothing.covariance import Covariances
from shapegam.solvers.program import Solution
from shapegam.support.arrays import Array
from shapegam.support.cholesky import square_root
from shapegam.terms.base import Basis
from shapegam.terms.effect import Effect


@dataclass(frozen=True, eq=False)
class Centred:
    """The joint terms' `effects`, and what they add to the linear predictors (K, n).

    The other terms are fitted beside `offset`, which moves them as they follow a draw.
    """

    effects: dict[int, Effect] = field(default_factory=dict)
    eta: Array | float = 0.0
    offset: Array | float = 0.0
    converged: bool = True

    def beside(self, problem: Problem) -> Problem:
        """The problem of the other terms."""
        return replace(problem, offset=problem.offset + self.offset) if self.effects else problem

    def added(self, solution: Solution, problem: Problem) -> Solution:
        """The other terms' solution, with the whole model's linear predictors and deviance."""
        if not self.effects:
            return solution
        eta, converged = solution.eta + self.eta, solution.converged and self.converged
        return replace(solution, eta=eta, deviance=problem.deviance(eta), converged=converged)


def _smoother(info: Information, b: int) -> Array:
    """How the increments of basis b's fitted values follow those of the truth."""
    rises = np.diff(info.to_values[info.layout.slots(b)][:, info.face], axis=0)
    return np.asarray(rises @ info.smoother.inverse @ info.smoother.gram @ np.linalg.pinv(rises))


def centre_joints(model: SmoothModel, bases: Mapping[int, Basis]) -> Centred:
    """Those of the final bases that need no program."""
    joints = {j: basis for j, basis in bases.items() if basis.projected}
    if not joints:
        return Centred()
    info, places = model.information, {j: model.numbers.index(j) for j in joints}
    errors = Covariances(info, curve_scales(info.noise)).unconstrained()[1]
    root, splines = info.to_values @ square_root(errors.gram), info.solution.effects
    move, projections = np.zeros(len(root)), {}
    for j, b in places.items():
        at, values = info.layout.slots(b), splines[b].values
        projections[j] = own = splines[b].projection(joints[j].shape, values, root[at])
        assert own is not None
        change = own.change(np.diff(values + move[at])[:, None])[:, 0]
        move += root @ np.linalg.lstsq(np.diff(root[at], axis=0), change)[0]
    effects, eta = dict[int, Effect](), np.zeros(info.solution.eta.shape)
    offset = -info.layout.rows.directions(move[None], info.system.reduced)[0]
    for j, b in places.items():
        term, values = joints[j].term, splines[b].values + move[info.layout.slots(b)]
        planes = joints[j].of_centre(projections[j], values, _smoother(info, b))
        level = np.average(planes(term.axis.x), weights=info.problem.weights) * term.axis.centred
        effects[j] = replace(planes, values=planes.values - level)
        eta[term.output] += term.contribution(effects[j])
        offset[term.output] += term.contribution(replace(splines[b], values=values)) - level
    return Centred(effects, eta, offset, info.solution.converged)
