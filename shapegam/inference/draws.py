"""Posterior draws that have the model's shapes.

Each is a draw from the posterior without constraints, moved to the nearest point that has the
shapes, in that posterior's own metric (Lin and Dunson 2014; Chakraborty and Ghosal 2021). Unlike
truncation, this leaves mass on the cone's faces, so a flat or straight truth is covered.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from shapegam.errors import InputError
from shapegam.inference.one_sided import held_back
from shapegam.inference.posterior import Posterior, accumulated, differenced
from shapegam.inference.surface_draws import shape_surfaces
from shapegam.kernels import generators as gen
from shapegam.kernels.active_set import minimise_each
from shapegam.losses import Loss
from shapegam.support.arrays import Array, spans
from shapegam.support.runtime import across_cores, computing
from shapegam.terms import inequalities
from shapegam.terms.effect import Effect, Projection
from shapegam.terms.priors import redraw
from shapegam.terms.shapes import SHAPES, Shape

_MOST_SWEEPS = 20
_SETTLED = 0.01  # a sweep's squared move, in posterior variances
_BATCH = 250  # draws


@dataclass(frozen=True, eq=False)
class Draws:
    """`values` is (slots, draws), for the flattened beta and effects that reach beyond the data."""

    effects: tuple[Effect | None, ...]
    values: Array

    def of_effect(self, j: int) -> tuple[Array, Array]:
        """Effect j's knots, and its values there in each draw."""
        later, effect = sum(len(e.values) for e in self.effects[j:] if e), self.effects[j]
        assert effect is not None
        return effect.knots, self.values[-later:][: len(effect.values)]


@computing
def draw(posterior: Posterior, shapes: Sequence[Shape], loss: Loss, count: int, seed: int) -> Draws:
    """So many draws, in which effect j has `shapes[j]`."""
    if posterior.unknown:
        raise InputError("The fit leaves no residual degrees of freedom, so its noise is unknown.")
    rng, df, slots = np.random.default_rng(seed), posterior.df, posterior.slots
    centre = posterior.values + (0.0 if posterior.shift is None else posterior.shift)
    widths = np.sqrt(df / rng.chisquare(df, count)) if np.isfinite(df) else np.ones(count)
    steps = posterior.root @ rng.standard_normal((posterior.root.shape[1], count))
    _add_levels(steps, posterior, rng)
    steps = steps * widths + differenced(centre, slots)[:, None]
    _refine(steps, posterior, shapes, loss, widths, rng)
    if posterior.doubt is not None:
        steps += posterior.doubt @ rng.standard_normal((posterior.doubt.shape[1], count))
    projections = _project_apart(steps, posterior, shapes)
    effects = [effect and effect.among(shapes) for effect in posterior.effects]
    _project(steps, posterior, shapes)
    values = accumulated(steps, slots)
    if rules := inequalities.of_effects(effects, posterior.beta.size):
        shape_surfaces(values, posterior, effects, shapes, rules, rng)
    parts = [values[: posterior.beta.size]]
    for j, effect in enumerate(effects):
        if effect:
            noise, seen = rng.standard_normal((2, count)), posterior.seen[j]
            if rules and j in rules.hosts:  # it must not use up the room that its surfaces need
                signs = SHAPES[rules.hosts[j]].slope * shapes[j].bend
                noise, seen = noise * (rules.hosts[j] == shapes[j].name and not signs), 0.0
            own = values[slots[j]]
            shaped, own = projections[j].finished(own) if j in projections else (effect, own)
            effects[j], own = shaped.continued(own, shapes[j], noise, seen)
            parts.append(own)
    return Draws(tuple(effects), np.vstack(parts))


def _add_levels(steps: Array, posterior: Posterior, rng: np.random.Generator) -> None:
    """Add each level of a long factor's own error, which joins only its linear predictors."""
    if posterior.own is not None:
        outputs, width = posterior.beta.shape
        levels = np.unique(posterior.own.indices % width)[:, None] + width * np.arange(outputs)
        pairs = np.repeat(levels, outputs, axis=1).ravel(), np.tile(levels, outputs).ravel()
        spectrum, axes = np.linalg.eigh(posterior.own[pairs].reshape(-1, outputs, outputs))
        roots = axes * np.sqrt(np.maximum(spectrum, 0))[:, None] @ axes.mT
        steps[levels] += roots @ rng.standard_normal((*levels.shape, steps.shape[1]))


def _refine(
    steps: Array,
    posterior: Posterior,
    shapes: Sequence[Shape],
    loss: Loss,
    widths: Array,
    rng: np.random.Generator,
) -> None:
    """Make each curve's draws less normal, in place. The other slots follow by regression.

    Under one normal prior no draw is quite straight or has a sharp kink, as the truth may. So each
    gets a prior of its own.
    """
    bent = [j for j, e in enumerate(posterior.effects) if e and e.cone(SHAPES["s"])]
    streams = dict(zip(bent, rng.spawn(len(bent)), strict=True))

    def move(j: int) -> Array:
        at, effect, own = posterior.slots[j], posterior.effects[j], streams[j]
        assert effect is not None
        rises = normal = steps[at][1:]
        if (data := posterior.likelihoods[j]) is not None:
            rises = redraw(effect.knots, shapes[j], data, normal.T, widths, own).T
        if (rows := posterior.knot_rows[j]) is not None:
            changes = np.pad(np.cumsum(rises, axis=0), ((1, 0), (0, 0))) - effect.values[:, None]
            changes = held_back(
                loss, rows, posterior.dispersion, changes, own.exponential(1, len(widths))
            )
            rises = np.diff(changes + effect.values[:, None], axis=0)
        axes, whiten, scale = _whitened(posterior.root[at][1:])
        return axes @ (whiten @ ((rises - normal) / scale))

    if bent:
        steps += posterior.root @ across_cores(move, bent, steps.size, sum)


def _whitened(loadings: Array) -> tuple[Array, Array, Array]:
    """Q, R'^-1 and s, where A' = QRs for these loadings A on standard normals z.

    The least change in z that changes Az by d is QR'^-1 d / s. A trace of independent noise keeps
    that finite where rounding leaves A singular.
    """
    scale = np.linalg.norm(loadings, axis=1)[:, None] + 1e-100
    axes, triangle = np.linalg.qr(np.vstack([(loadings / scale).T, 1e-8 * np.eye(len(scale))]))
    return (
        axes[: loadings.shape[1]],
        solve_triangular(triangle, np.eye(len(scale)), trans="T"),
        scale,
    )


def _project_apart(
    steps: Array, posterior: Posterior, shapes: Sequence[Shape]
) -> dict[int, Projection]:
    """Move the effects that have a projection of their own, in place. The other slots follow."""
    found = {}
    for j, (effect, at) in enumerate(zip(posterior.effects, posterior.slots, strict=True)):
        if effect and (projection := effect.projection(shapes[j], *posterior.of_effect(j))):
            axes, whiten, scale = _whitened(posterior.root[at][1:])
            steps += posterior.root @ (axes @ (whiten @ (projection.change(steps[at][1:]) / scale)))
            found[j] = projection
    return found


def _project(steps: Array, posterior: Posterior, shapes: Sequence[Shape]) -> None:
    """Give differenced draws (slots, n) their shapes, in place. The other slots follow."""
    cones = [e.cone(s) if e else None for e, s in zip(posterior.effects, shapes, strict=True)]
    own = zip(posterior.slots, cones, strict=True)
    held = [(slice(at.start + 1, at.stop), cone[0], cone[1]) for at, cone in own if cone]
    held = [each for each in held if (each[1][:, gen.SIGN] != gen.EITHER).any()]
    if not held:
        return
    loadings = np.vstack([np.linalg.solve(rays, posterior.root[at]) for at, _, rays in held])
    free = np.vstack([np.linalg.solve(rays, steps[at]) for at, _, rays in held])
    axes, whiten, scale = _whitened(loadings)
    precision, tables = whiten.T @ whiten, [table for _, table, _ in held]
    batches = np.array_split((free / scale).T, -(-free.shape[1] // _BATCH))
    work = free.size * len(scale) // 100
    coef = np.vstack(across_cores(lambda b: _nearest(b, precision, tables), batches, work)).T
    steps += posterior.root @ (axes @ (whiten @ (coef - free / scale)))
    for (at, _, rays), part in zip(held, spans(map(len, tables)), strict=True):
        steps[at] = rays @ (coef[part] * scale[part])


def _nearest(points: Array, precision: Array, tables: Sequence[Array]) -> Array:
    """The nearest to each row that has the tables' signs, by exact steps on one table at a time."""
    signs = np.concatenate([table[:, gen.SIGN] for table in tables])
    coef, start = points.copy(), np.where(signs * points < 0, 0.0, points)
    moving = np.flatnonzero((start != points).any(axis=1))
    for _ in range(_MOST_SWEEPS if len(tables) > 1 else 1):
        moved = np.zeros(len(moving))
        for table, own in zip(tables, spans(map(len, tables)), strict=True):
            gram, before, after = precision[own, own].copy(), coef[moving, own], start[moving, own]
            moments = before @ gram + (points[moving] - coef[moving]) @ precision[:, own]
            minimise_each(gram, moments, table, after)
            moved += np.sum((after - before) @ gram * (after - before), axis=1)
            coef[moving, own] = start[moving, own] = after
        moving = moving[moved > _SETTLED]
    return coef
