"""Where a likelihood is far from a parabola.

Rows with no events fit any very low rate equally well. The curvature at such a fit is nearly zero,
so a normal posterior would allow high rates there too, which the rows rule out. One row for each
knot, with its rows' curvature, stands in for them and holds the draws back.
"""

import numpy as np

from shapegam.losses import Loss
from shapegam.noise.information import Information
from shapegam.support.arrays import Array

_HALVINGS = 20


def _curvature(loss: Loss, eta: Array) -> Array:
    return loss.working(loss.mean(eta[None]), eta[None], np.ones(len(eta)))[0][0, 0]


def knot_rows(info: Information, b: int) -> Array | None:
    """The linear predictor and the weight (2, knots) of basis b's stand-ins, if it needs any."""
    problem, term = info.problem, info.layout.bases[b].term
    by = term.axis.by
    if problem.loss.quadratic or (by is not None and (by * by != by).any()):
        return None
    eta = (info.solution.eta + problem.offset)[term.output]
    fisher = info.noise.weight[term.output] + 1e-200 * problem.weights
    mass, moment, most = (
        info.layout.slot_sums(b, v) for v in (fisher, fisher * eta, problem.weights)
    )
    centre = np.where(mass > 0, moment / (mass + 1e-300), np.median(eta))
    return np.array([centre, np.minimum(mass / (_curvature(problem.loss, centre) + 1e-200), most)])


@np.errstate(all="ignore")  # a wild draw has an infinite deviance, and is held back
def held_back(loss: Loss, rows: Array, dispersion: float, changes: Array, slack: Array) -> Array:
    """Changes (knots, n) of a curve from its fit, shortened where the stand-ins refuse them.

    A change stands if it costs at most `slack` (n,) more log likelihood than the parabola says.
    With exponential slack, that is the test of rejection sampling.
    """
    eta, weight = rows[0], rows[1] / dispersion
    y, curvature = loss.mean(eta[None]), weight * _curvature(loss, eta) + 1e-300
    level = curvature @ changes / curvature.sum()  # which the intercept takes back
    knot, moves = np.repeat(np.arange(len(eta)), len(slack)), (changes - level).ravel()
    allowed = curvature[knot] * moves**2 + 2 * np.tile(slack, len(eta))

    def refused(at: Array | slice, move: Array) -> Array:
        own = knot[at]
        return weight[own] * loss.unit_deviance(y[:, own], (eta[own] + move)[None]) > allowed[at]

    wild = np.flatnonzero(refused(slice(None), moves))
    low, high = np.zeros(len(wild)), moves[wild]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = np.where(refused(wild, middle), (low, middle), (middle, high))
    moves[wild] = low
    return moves.reshape(changes.shape) + level
