"""The type of arrays, and ways to pick from them."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
Sparse = Any  # one of SciPy's sparse arrays


def evenly_ranked(values: Array, count: int) -> Array:
    """At most `count` of the sorted values, evenly spaced in rank, with both ends."""
    if len(values) <= count:
        return values
    return values[np.rint(np.linspace(0, len(values) - 1, count)).astype(np.intp)]


def spans(sizes: Iterable[int], first: int = 0) -> list[slice]:
    """Slices of these sizes, end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=first))]


def block_diagonal(blocks: Array) -> Sparse:
    """The matrix with the blocks (m, k, k) down its diagonal."""
    count, size = len(blocks), len(blocks) * blocks.shape[1]
    return sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)), (size, size)).tocsr()
