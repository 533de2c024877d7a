"""The prior of a smooth function of several variables: an average of models, as in priors.py.

Each model is a plane plus a random function of one kind and size. All are normal, so their
marginal likelihoods have a closed form.
"""

import numpy as np
from scipy.spatial.distance import cdist

from shapegam import constants as tuned
from shapegam.support.arrays import Array
from shapegam.terms.priors import Likelihood, Prior, floored


def _standard(points: Array) -> Array:
    spread = points.std(axis=0)
    varying = np.ptp(points, axis=0) > 0
    return (points - points.mean(axis=0))[:, varying] / spread[varying]


def _beyond(kernel: Array, trends: Array) -> Array:
    """A polyharmonic kernel, which is a covariance only of what polynomials leave."""
    trends = np.column_stack([np.ones(len(trends)), trends])
    free = np.eye(len(trends)) - trends @ np.linalg.pinv(trends, 1e-8)
    return free @ kernel @ free


def _unit(covariance: Array) -> Array:
    """With a trace of 1; or nothing, where so few centres leave it only rounding."""
    return covariance / np.trace(covariance) if np.trace(covariance) > 1e-9 else 0 * covariance


def _kinds(points: Array) -> list[Array]:
    """Covariances at the points: of random folds, and of a bowl whose curvature drifts."""
    apart, (first, second) = cdist(points, points), np.triu_indices(points.shape[1])
    squares = points[:, first] * points[:, second]
    bowls = _beyond((points @ points.T) ** 2, points)
    drift = _beyond(-(apart**5), np.hstack([points, squares]))
    return [_unit(_beyond(apart**3, points)), _unit(bowls) + tuned.BOWL_DRIFT * _unit(drift)]


def _evidence(data: Likelihood, plane: Array, rest: Array, sizes: Array) -> Array:
    """The log marginal likelihood under the covariance plane + size * rest, for each size."""
    # Whitened against the plane and the noise, the rest is diagonal along its own axes.
    known, axes = np.linalg.eigh(data.whiten @ plane @ data.whiten.T)
    known = 1 + np.maximum(known, 0)
    turn = axes.T / np.sqrt(known)[:, None]
    spectrum, axes = np.linalg.eigh(turn @ data.whiten @ rest @ (turn @ data.whiten).T)
    spread = 1 + np.outer(sizes, np.maximum(spectrum, 0))
    misfit = np.sum((turn @ data.y @ axes) ** 2 / spread + np.log(spread), axis=1)
    return -(misfit + np.log(known).sum()) / 2


class RadialModels:
    """The models for the increments between the values at some points."""

    def __init__(self, places: Array, x: Array) -> None:
        """The points (m, d) on their region's scales, and as they are."""
        places, x = _standard(places), _standard(x)
        scales = [places] if np.allclose(places, x) else [places, x]
        rough = _unit(_beyond(-cdist(places, places), places))
        models = [
            (_unit(points @ points.T), kind, rough) for points in scales for kind in _kinds(points)
        ]
        self._models: Array = np.diff(np.diff(models, axis=2), axis=3)

    def _scaled(self, precision: Array) -> Array:
        """Each model's plane, smooth function and rough function, scaled to a signal of one.

        One that the rows hardly see, such as a bend between two values, must not become huge.
        """
        signals = np.tensordot(self._models, precision)
        signals = np.maximum(signals, tuned.LEAST_SEEN * signals.max()) + 1e-300
        return self._models / signals[:, :, None, None]

    def pilot(self, precision: Array, signal: float) -> Prior:
        """A prior that needs no data."""
        plane, rest, _ = self._scaled(precision).mean(axis=0)
        return Prior(np.zeros(len(precision)), floored(signal * (3 * plane + rest), precision))

    def average(self, data: Likelihood) -> tuple[Array, Array]:
        """The estimate under the models' mean prior covariance, and that covariance.

        A kink is too local for the marginal likelihood of any of them to notice, and they would
        round it off with confidence. So a rough function is added: as much as the data allow, up to
        a share of the smooth one.
        """
        whiten, y = data.whiten, data.y
        precision, signal = whiten.T @ whiten, max(y @ y - len(y), 0.0) + 4
        smallest = min(tuned.SMOOTHEST * signal, tuned.LEAST_JOINT_BEND)
        sizes = np.exp(np.arange(np.log(smallest), np.log(tuned.ROUGHEST * signal) + 2, 0.5))
        planes, rests, roughs = self._scaled(precision).swapaxes(0, 1)
        planes *= tuned.TREND_SIZE * signal
        evidence = np.array(
            [_evidence(data, *own, sizes) for own in zip(planes, rests, strict=True)]
        )
        weights = np.exp(evidence - evidence.max())
        weights /= weights.sum()
        covariance = np.tensordot(weights.sum(axis=1), planes, 1) + np.tensordot(
            weights @ sizes, rests, 1
        )
        most = np.resize(tuned.UNSEEN_KINKS, len(rests)) @ weights @ sizes
        shares = most * np.append(0.0, np.geomspace(1e-4, 1, 40))
        evidence = _evidence(data, covariance, roughs[0], shares)
        covariance += shares[evidence >= evidence[0] - tuned.KINK_DOUBT].max() * roughs[0]
        seen = whiten @ covariance
        estimate = seen.T @ np.linalg.solve(np.eye(len(y)) + seen @ whiten.T, y)
        return estimate, floored(covariance, precision)
