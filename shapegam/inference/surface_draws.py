"""Giving the draws of surfaces their shapes, which generators cannot state.

Each value moves by as few of its own standard errors as will do. The posterior's whole metric would
keep a draw smooth at the price of tilting its plateaus, which bands would then miss.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from shapegam.inference.posterior import Posterior
from shapegam.kernels.inequalities import pushes
from shapegam.support.arrays import Array
from shapegam.support.runtime import across_cores
from shapegam.terms.inequalities import Inequalities, differences
from shapegam.terms.shapes import Shape

_SPARE = 1e-7  # standard errors by which draws keep the rules, against rounding
_BATCH = 250  # draws


def shape_surfaces(
    values: Array,
    posterior: Posterior,
    effects: Sequence[Any],
    shapes: Sequence[Shape],
    rules: Inequalities,
    rng: np.random.Generator,
) -> None:
    """Move draws (slots, n) in place. A host curve moves too, and keeps its own shape."""
    slots = posterior.slots
    for j in rules.hosts:
        placed = sparse.eye_array(len(effects[j].knots), len(values), k=slots[j].start)
        own = sparse.csr_array(differences(effects[j].knots, shapes[j])[0])
        rules = rules.with_singles(own @ placed)
    moves = np.zeros(rules.forms.shape)  # what a push on each form does to the slots
    for j in (*rules.surfaces, *rules.hosts):
        forms, root = rules.forms[:, slots[j]], posterior.of_effect(j)[1]
        if j in rules.hosts:
            moves[:, slots[j]] = forms @ root @ root.T
        else:
            moves[:, slots[j]] = forms.toarray() * np.sum(root**2, axis=1)
    covariance = np.ascontiguousarray(rules.forms @ moves.T)
    spare = _SPARE * np.sqrt(np.maximum(np.diag(covariance), 0))
    starts = np.ascontiguousarray((rules.forms @ values).T - spare)

    def push(batch: Array) -> Array:
        return pushes(covariance, batch, rules.groups, _SPARE / 10) @ moves

    batches, free = np.array_split(starts, -(-len(starts) // _BATCH)), values.copy()
    values += np.vstack(across_cores(push, batches, starts.size)).T
    for j in rules.surfaces:
        effects[j].finish_draws(free[slots[j]], values[slots[j]], rng.standard_normal(len(starts)))
