"""One pass over the partitions, on Dask's own scheduler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.bag
import pandas as pd

from shapegam.errors import ShapeGAMError
from shapegam.support.runtime import on_one_core

_FAN_IN = 4  # results that one task holds at once


def _on_partition(work: Callable[..., Any], number: int, partition: pd.DataFrame) -> list[Any]:
    before = on_one_core.set(True)
    try:
        return [work(number, partition) if len(partition) else None]
    except ShapeGAMError as error:
        raise type(error)(f"In partition {number}: {error}") from None
    finally:
        on_one_core.reset(before)


def _merged(merge: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)


def over_partitions(table: Any, work: Callable[..., Any], merge: Callable[[Any, Any], Any]) -> Any:
    """What `work` gives for each partition's number and rows, merged in order; None is nothing.

    Neither function may change its arguments, since a task is run again if its worker dies.
    """
    shared, task = dask.delayed(work, traverse=False), dask.delayed(_on_partition)
    parts = [task(shared, number, part) for number, part in enumerate(table.to_delayed())]
    whole = dask.bag.from_delayed(parts).fold(partial(_merged, merge), split_every=_FAN_IN)
    return whole.to_delayed().compute()
