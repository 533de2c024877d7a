"""A surface's prior: a sum of random functions of several kinds, whose sizes the data choose.

The kinds are curves along each axis, their products, and curves along slanting directions, each
from straight to rough. Their variances maximise the marginal likelihood by MacKay's (1992) fixed
point, which sends those of useless kinds towards zero. docs/surfaces.md gives the steps.
"""

from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from shapegam import constants as tuned
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert
from shapegam.terms.grid import Side
from shapegam.terms.priors import Prior
from shapegam.terms.warp import Warp

_CLEAREST = 1e7
Kinds = tuple[list[Array], Array]


def _root(covariance: Array) -> Array:
    """R with RR' all but a negligible part of a covariance."""
    spectrum, axes = np.linalg.eigh(covariance)
    kept = spectrum > 1e-6 * spectrum[-1]
    return axes[:, kept] * np.sqrt(spectrum[kept])


def _curves(places: Array) -> list[Array]:
    """Roots of random functions on [0, 1]: a line, ever shorter waves, and a random walk."""
    apart = np.abs(places[:, None] - places)
    waves = (np.exp(-((apart / length) ** 2) / 2) for length in tuned.WAVE_LENGTHS)
    return [places[:, None], *map(_root, waves), _root(1 - apart)]


def _slants(x: Array, z: Array) -> Iterator[Array]:
    """Roots of random functions of one slanting direction, as in a single-index model."""
    places = np.linspace(0, 1, len(x) + len(z))
    curves = itemgetter(*tuned.SLANT_KINDS)(_curves(places))
    for angle in np.radians(tuned.SLANTS):
        along = np.add.outer(np.cos(angle) * x, np.sin(angle) * z).ravel()
        cell, share = Side(places, places).cells((along - along.min()) / np.ptp(along))
        for root in curves:
            yield root[cell] + share[:, None] * (root[cell + 1] - root[cell])


def kinds(sides: Sequence[Side]) -> Kinds:
    """Each kind's root over the grid's increments, and whether it is intricate.

    None has a main effect that a host holds.
    """
    scales = [Warp.of(side.knots).forward(side.knots) for side in sides]
    pairs = zip(scales, sides, strict=True)
    first, second = ([r - side.shares @ r for r in _curves(own)] for own, side in pairs)
    products = list(tuned.PRODUCT_KINDS)
    products += [(k, -1) for k in range(len(first))] if sides[0].host is None else []
    products += [(-1, k) for k in range(len(second))] if sides[1].host is None else []
    for curves, own in zip((first, second), scales, strict=True):
        curves.append(np.ones((len(own), 1)))
    size = len(scales[0]) * len(scales[1])
    roots = [np.einsum("ir,js->ijrs", first[i], second[j]).reshape(size, -1) for i, j in products]
    for root in _slants(*scales) if min(map(len, scales)) > 3 else ():
        table = root.reshape(*map(len, scales), -1)
        if sides[0].host is not None:
            table = table - np.einsum("j,ijr->ir", sides[1].shares, table)[:, None]
        if sides[1].host is not None:
            table = table - np.einsum("i,ijr->jr", sides[0].shares, table)
        roots.append(table.reshape(root.shape))
    intricate = [max(pair) > 1 for pair in products] + [True] * (len(roots) - len(products))
    return [root[1:] - root[:-1] for root in roots], np.array(intricate)


def _covariance(roots: Sequence[Array], sizes: Array, precision: Array) -> Array:
    """With a trace of freedom in each value, so that the inverse is well conditioned."""
    root = np.hstack([np.sqrt(size) * each for size, each in zip(sizes, roots, strict=True)])
    covariance, size = root @ root.T, len(root)
    white = 2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)  # white noise's increments
    weight = np.vdot(precision, white) / size  # of the rows, in a typical value
    return covariance + (1e-4 / weight + 1e-9 * covariance.trace() / size) * white


def pilot_prior(roots: Sequence[Array], precision: Array, signal: float) -> Prior:
    """A prior that needs no data: every kind has the same small share of the signal."""
    sizes = np.array([signal / max(np.vdot(root, precision @ root), 1e-100) for root in roots])
    return Prior(np.zeros(len(precision)), _covariance(roots, sizes / len(roots), precision))


def learn_prior(offered: Kinds, precision: Array, moment: Array) -> Prior:
    """The prior for the log likelihood moment'd - d'(precision)d / 2 of the increments d.

    The data are y = Wd + white noise, with the covariance C = I + sum of size_k A_k. An intricate
    kind has the prior size^(-INTRICATE_DF / 2), so it needs clear evidence to stay. A kind that
    the data do not ask for is yet not ruled out, so the covariance gives each some more. The mean
    is then set so that the fit stays that of the likeliest sizes.
    """
    (roots, intricate), (spectrum, axes) = offered, np.linalg.eigh(precision)
    kept = spectrum >= 1e-7 * spectrum[-1]  # cells without rows hold only rounding
    whiten = (axes[:, kept] * np.sqrt(spectrum[kept])).T
    y = whiten @ moment / spectrum[kept]
    # Data with next to no noise are treated as slightly noisy, which keeps the sums in range.
    dimming = min(1.0, _CLEAREST / max(y @ y, 1.0))
    y, whiten = y * dimming**0.5, whiten * dimming**0.5
    seen = [whiten @ root for root in roots]
    parts, eye = np.empty((len(seen), len(y) ** 2)), np.eye(len(y))
    for part, each in zip(parts, seen, strict=True):
        np.matmul(each, each.T, out=part.reshape(eye.shape))
    whole = np.hstack(seen)
    starts = np.cumsum([0, *(root.shape[1] for root in roots[:-1])])
    reach = parts[:, :: len(y) + 1].sum(axis=1)
    reach += 1e-12 * reach.max() + 1e-100
    sizes = (max(y @ y - len(y), 0.0) + 4) / len(roots) / reach
    for step in range(tuned.SIZE_STEPS + 1):
        inverse = invert(eye + (sizes @ parts).reshape(eye.shape))
        pulls = inverse @ y @ whole
        expected = np.maximum(parts @ inverse.ravel(), 1e-12 * reach)
        if step < tuned.SIZE_STEPS:
            used = sizes * expected + tuned.INTRICATE_DF * intricate + 1e-100
            sizes = sizes**2 * np.add.reduceat(pulls**2, starts) / used
            sizes = np.minimum(sizes + tuned.LEAST_KIND_DF / expected, 10 * (y @ y + 1) / reach)
    estimate = np.hstack(roots) @ (np.repeat(sizes, np.diff([*starts, len(pulls)])) * pulls)
    covariance = _covariance(roots, sizes + tuned.DOUBTED_KIND_DF / expected, dimming * precision)
    return Prior(estimate - covariance @ ((y - whiten @ estimate) @ whiten), covariance)
