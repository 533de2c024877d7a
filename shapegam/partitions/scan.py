"""From a Dask table to the frame of its sample, whose specification is the whole table's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from shapegam import constants
from shapegam.errors import InputError
from shapegam.formula.expressions import label_of
from shapegam.formula.frame import Frame, build_frame
from shapegam.formula.reading import Reading, checked_gaps
from shapegam.formula.table import Table
from shapegam.partitions.mapping import over_partitions
from shapegam.partitions.sampling import MOST_CLUSTERS, Sample, Sampler, label_hashes
from shapegam.support.arrays import Array

_WAY_OUT = "Pass table.compute(), or a sample that fits in memory."


def heading(table: Any) -> Table:
    """A Dask table's columns, without rows."""
    return Table(table._meta)


def check_request(reading: Reading, smooth: bool, method: str, solver: str) -> None:
    """Refuse, before any pass, what needs all the rows at once."""
    refused = {
        f"family={reading.family.name!r}": not reading.family.adds_up,
        "smooth=False": not smooth,
        f"method={method!r}": method in ("backfit", "lasso"),
        f"solver={solver!r}": solver != "native",
    }
    for request in reading.parsed.requests:
        term = f"{request.function}({', '.join(map(label_of, request.arguments))})"
        refused[f"The joint term {term}"] = len(request.arguments) > 1 and not request.shapes
        refused[f"The exact curve {term}"] = request.options.get("smooth") is False
    for name in (name for name, applies in refused.items() if applies):
        raise InputError(f"{name} needs all rows at once, so it takes no Dask table. {_WAY_OUT}")
    for name, given in reading.vectors.items():
        if not isinstance(given, str | None):
            raise InputError(f"With a Dask table, {name}= must be the name of a column.")


@dataclass(frozen=True, eq=False)
class Clustering:
    """Numbers the clusters of a column by their hashes: `known` ones, or else in random groups."""

    column: str
    known: Array | None

    @property
    def count(self) -> int:
        """How many numbers there are."""
        return MOST_CLUSTERS if self.known is None else len(self.known)

    def codes(self, table: Table) -> Array:
        """Each row's number."""
        hashes = label_hashes(table[self.column])
        if self.known is None:
            return (hashes % np.uint64(MOST_CLUSTERS)).astype(np.intp)
        return np.searchsorted(self.known, hashes)


@dataclass(frozen=True, eq=False)
class Scan:
    """A table, with the columns that are read; its sample, and the rows that each stands for."""

    reading: Reading
    table: Any
    sample: Sample
    rows: pd.DataFrame
    standing: Array

    @property
    def complete(self) -> bool:
        """Whether the sample is all of the table."""
        return self.sample.counts["used"] <= constants.SAMPLE_ROWS

    @cached_property
    def clustering(self) -> Clustering | None:
        """How the clusters are numbered."""
        if (column := self.reading.groups) is None:
            return None
        hashes = np.unique(label_hashes(Table(self.rows)[column]))
        return Clustering(column, hashes if len(hashes) <= MOST_CLUSTERS else None)

    @cached_property
    def frame(self) -> Frame:
        """The sample's, with each row standing for itself alone."""
        counts, frame = self.sample.counts, build_frame(self.reading, Table(self.rows))
        if self.clustering and not self.complete:
            groups = self.clustering.codes(Table(self.rows))
            frame = replace(frame, problem=replace(frame.problem, groups=groups))
        spec = replace(frame.spec, lacking=checked_gaps(counts, self.sample.lacking))
        dropped: Any = {name: counts[name] for name in ("incomplete", "unweighted")}
        return replace(frame, spec=spec, **dropped)

    def with_rows(self, more: pd.DataFrame) -> "Scan":
        """With further rows in the sample."""
        standing = np.append(self.standing, np.ones(len(more)))
        return replace(self, rows=concat([self.rows, more]), standing=standing)


def scan(reading: Reading, table: Any) -> Scan:
    """Make the first pass."""
    expressions = [*reading.expressions.values(), *filter(None, [reading.trials])]
    names = {name for each in expressions for name in each.columns} | {*reading.vectors.values()}
    table = table[[key for key in table.columns if {str(key), str(key).strip()} & names]]
    sample = over_partitions(table, Sampler(reading), Sample.merged)
    if sample is None:
        raise InputError("The table is empty.")
    checked_gaps(sample.counts, sample.lacking)
    rows, standing = sample.standing()
    return Scan(reading, table, sample, _in_order(rows, table), standing)


def _in_order(rows: pd.DataFrame, table: Any) -> pd.DataFrame:
    """Categories that Dask had to discover are sorted, as pandas would, and not as they came."""
    rows = rows.copy()
    for key in rows.select_dtypes("category"):
        if not (table[key].cat.known or rows[key].cat.ordered):
            rows[key] = rows[key].cat.reorder_categories(rows[key].cat.categories.sort_values())
    return rows
