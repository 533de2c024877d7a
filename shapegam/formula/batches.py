"""Whether an expression gives a row the same value whichever rows it comes with."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import FormulaError
from shapegam.formula.table import Table
from shapegam.support.arrays import Array

_BATCHES = 1_000


def depends_on_batch(run: Callable[[Table], Any], table: Table) -> bool:
    """Compute every distinct row again: alone, or in a large table with its nearest neighbours."""
    whole, columns = np.asarray(run(table)), {name: table[name] for name in table.names}
    keys = pd.DataFrame({name: column.series() for name, column in columns.items()})
    kinds = keys.groupby(list(keys), dropna=False, observed=True).ngroup().to_numpy()
    _, firsts, kinds = np.unique(kinds, return_index=True, return_inverse=True)
    if not _same(whole, whole[firsts][kinds]):
        return True
    for rows in np.array_split(firsts, min(len(firsts), _BATCHES)):
        parts = {name: column.at(rows) for name, column in columns.items()}
        # New rows need not list the categories that they lack.
        few = {n: c.as_levels() for n, c in parts.items() if c.kind == "category"}
        try:
            again = np.asarray(run(Table.of(parts | few)))
        except FormulaError:
            return True
        if not _same(whole[rows], again):
            return True
    return False


def _same(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind == "f" and second.dtype.kind in "fiu":
        return bool(np.allclose(first, second, rtol=1e-9, atol=1e-300, equal_nan=True))
    gaps = pd.isna(first)
    return np.array_equal(gaps, pd.isna(second)) and np.array_equal(first[~gaps], second[~gaps])
