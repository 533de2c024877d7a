"""Where a likelihood is far from a parabola.

Rows with no events fit any very low rate equally well. The curvature at such a fit is nearly zero,
so a normal posterior would allow high rates there too, which the rows rule out. One row for each
knot, with its rows' curvature, stands in for them and holds the draws back.
"""

import numpy as np

from shapegam.losses import Loss
from shapegam.noise.information import Information
from shapegam.support.arrays import Array
from shapegam.terms.shapes import SHAPES

_HALVINGS = 20
_REACH = 3.0  # how far a stand-in's link can usually move


def _curvature(loss: Loss, eta: Array) -> Array:
    return loss.working(loss.mean(eta[None]), eta[None], np.ones(len(eta)))[0][0, 0]


def knot_rows(info: Information, b: int) -> Array | None:
    """Basis b's stand-ins (3, knots), if it needs any: linear predictor, weight and lever.

    The lever is the share of a knot's change that its rows feel. It is small where they lie close
    to the next knot, if that is firm, as on the ramp of a step.
    """
    problem, term, effect = info.problem, info.layout.bases[b].term, info.solution.effects[b]
    by, knots = term.axis.by, effect.knots
    if (
        problem.loss.quadratic
        or not effect.cone(SHAPES["s"])
        or (by is not None and (by * by != by).any())
    ):
        return None
    eta = problem.row_links(info.solution.eta)
    rivals = np.logaddexp.reduce(np.delete(eta, term.output, axis=0), initial=0.0)
    eta = eta[term.output] - rivals  # a class's log odds against all the others
    fisher = info.noise.weight[term.output] + 1e-200 * problem.weights
    rows = fisher, fisher * eta, fisher * term.axis.x, problem.weights
    mass, moment, place, most = (info.layout.slot_sums(b, each) + 1e-300 for each in rows)
    centre, own = np.where(most > 1e-200, moment / mass, np.median(eta)), np.arange(len(knots))
    away = np.where(most > 1e-200, np.interp(place / mass, knots, own) - own, 0.0)
    firm = np.minimum(mass[own + np.sign(away).astype(int)] / info.noise.overall, 1.0)
    # Its other rows feel the whole change, and refuse it from about where the stand-in does.
    lowest = info.layout.slot_sums(b, problem.weights * eta) / most
    least = 1 / (1 + np.abs(lowest - centre) / _REACH)
    weight = np.minimum(mass / (_curvature(problem.loss, centre) + 1e-200), most)
    return np.array([centre, weight, np.maximum(1 - np.abs(away) * firm, least)])


@np.errstate(all="ignore")  # a wild draw has an infinite deviance, and is held back
def held_back(loss: Loss, rows: Array, dispersion: float, changes: Array, slack: Array) -> Array:
    """Changes (knots, n) of a curve from its fit, shortened where the stand-ins refuse them.

    A change stands if it costs at most `slack` (n,) more log likelihood than the parabola says.
    With exponential slack, that is the test of rejection sampling.
    """
    eta, weight, lever = rows[0], rows[1] / dispersion, rows[2][:, None]
    y, curvature = loss.mean(eta[None]), weight * _curvature(loss, eta) + 1e-300
    level = curvature @ changes / curvature.sum()  # which the intercept takes back
    knot, moves = np.repeat(np.arange(len(eta)), len(slack)), ((changes - level) * lever).ravel()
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
    return moves.reshape(changes.shape) / lever + level
