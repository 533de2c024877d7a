"""Users' tables, read a column at a time. Nothing here modifies the user's data."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import FormulaError, InputError, listing, suggestion
from shapegam.formula.column import Column, library_of, read_column
from shapegam.support.arrays import Array


class Table:
    """A pandas, polars or Arrow table, a dict of columns or a list of records; or some rows."""

    def __init__(self, data: Any, argument: str = "data") -> None:
        if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
            names = dict.fromkeys(name for row in data for name in row)
            data = {name: [row.get(name) for row in data] for name in names}
        self._index = data.index if isinstance(data, pd.DataFrame) else None
        if isinstance(data, Mapping):
            data, self.n, self._index = _aligned(data, argument)
            keys = list(data)
        elif library_of(data) in ("polars", "pyarrow", "pandas") or self._index is not None:
            if len(getattr(data, "shape", ())) != 2:
                raise _not_a_table(data, argument)
            self.n = int(data.shape[0])
            keys = list(data.column_names if library_of(data) == "pyarrow" else data.columns)
        else:
            raise _not_a_table(data, argument)
        self._data, self._all_keys = data, keys
        self._rows: Array | None = None
        self._keys = {str(key).strip(): key for key in keys}
        if len(self._keys) < len(keys):  # the blanks may be all that tells two names apart
            self._keys = {str(key): key for key in keys}
        self._read: dict[str, Column] = {}
        self._parent: Table | None = None
        self.names: Collection[str] = self._keys.keys()

    @classmethod
    def of(cls, columns: dict[str, Column]) -> "Table":
        """A table of columns that are read already."""
        table = object.__new__(cls)
        table._read, table._parent, table._index, table.names = columns, None, None, (*columns,)
        table.n = len(next(iter(columns.values())).values)
        return table

    @cached_property
    def index(self) -> pd.Index:
        """The row labels."""
        if self._parent is not None:
            return self._parent.index[self._rows]
        return pd.RangeIndex(self.n) if self._index is None else self._index

    def label(self, row: Any) -> Any:
        """One row's label, as a plain value."""
        return self.index[[row]].tolist()[0]

    @cached_property
    def _repeated(self) -> set[str]:
        if len(self._keys) == len(self._all_keys):
            return set()
        return {name for name, count in Counter(map(str, self._all_keys)).items() if count > 1}

    @cached_property
    def _wide_floats(self) -> dict[str, Array]:
        """The float columns of a wide table, fetched at once; one by one is slow in pandas."""
        data = self._data
        if not isinstance(data, pd.DataFrame) or len(self._keys) < max(50, self.n / 100):
            return {}
        floats = data.select_dtypes("float64")
        matrix = np.ascontiguousarray(floats.to_numpy(dtype=float, na_value=np.nan).T)
        return dict(zip(map(str, floats.columns.tolist()), matrix, strict=True))

    def take(self, keep: Array) -> "Table":
        """The rows where `keep` is true."""
        return self if keep.all() else self.at(np.flatnonzero(keep))

    def at(self, rows: Array) -> "Table":
        """The rows at these positions."""
        part = object.__new__(Table)
        part._parent, part._rows, part._read = self, rows, {}
        part.names, part.n = self.names, len(rows)
        return part

    def with_only(self, name: str, column: Column) -> "Table":
        """The same rows, under the same labels, with this as their one column."""
        part = Table.of({name: column})
        part._parent, part._rows = self, np.arange(self.n)
        return part

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            if self._parent is not None:
                assert self._rows is not None
                self._read[name] = self._parent[name].at(self._rows)
            elif name not in self._keys:
                raise self.unknown(name)
            elif name in self._repeated:
                raise InputError(f"The table has two columns named {name!r}; rename one of them.")
            else:
                raw = self._wide_floats.get(str(self._keys[name]))
                raw = self._data[self._keys[name]] if raw is None else raw
                self._read[name] = read_column(raw, name)
        return self._read[name]

    def unknown(self, name: str) -> FormulaError:
        """The error for a column that is not there."""
        for column in self.names:
            parts = re.split(r"([;,\t|])", column)
            if len(parts) > 2 and (len(self.names) == 1 or name in map(str.strip, parts)):
                return FormulaError(
                    f"There is no column {name!r}, but one named {column!r}: the table was read "
                    f"with the wrong separator. Read it with sep={parts[1]!r}."
                )
        hint = suggestion(name, self.names)
        if not hint and sum(column.startswith("Unnamed: ") for column in self.names) > 1:
            hint = " Is there a title above the header? Read the table with skiprows=."
        hint += f" The table has {listing(self.names)}."
        return FormulaError(f"There is no column {name!r}.{hint}")

    def vector(self, given: Any, argument: str) -> Column:
        """An argument that is a column's name, or a value for each row."""
        if isinstance(given, str):
            return self[given]
        if _shape(given) != (self.n,):
            raise InputError(
                f"{argument} has shape {_shape(given)}; give a column name or {self.n} values."
            )
        labelled = isinstance(given, pd.Series) and self._index is not None
        unique = labelled and given.index.is_unique and self.index.is_unique
        if unique and self.index.isin(given.index).all():
            given = given.reindex(self.index)
        return read_column(given, argument)


def _shape(values: Any) -> tuple[int, ...]:
    plain = isinstance(values, list | tuple) or library_of(values) in ("polars", "pyarrow")
    column = plain and hasattr(values, "__len__") and not hasattr(values, "columns")
    return (len(values),) if column else np.shape(values)


def is_partitioned(data: Any) -> bool:
    """Whether it is a Dask DataFrame, without importing Dask."""
    return library_of(data) == "dask" and hasattr(data, "columns")


def _not_a_table(data: Any, argument: str) -> InputError:
    if is_partitioned(data):
        return InputError(
            f"{argument} is a Dask table, which only fit() and predict() take. Here, pass "
            "rows that fit in memory, such as table.sample(frac=0.01).compute()."
        )
    tables = "a pandas or polars DataFrame, an Arrow table, a dict of columns or a list of records"
    return InputError(f"{argument} is a {type(data).__name__}; pass {tables}.")


def _aligned(data: Mapping[Any, Any], argument: str) -> tuple[dict[Any, Any], int, Any]:
    """A dict's columns, their length and their index. pandas Series are matched by label."""
    columns = {name: [value] if _shape(value) == () else value for name, value in data.items()}
    indexes = [value.index for value in columns.values() if isinstance(value, pd.Series)]
    shapes = {name: _shape(value) for name, value in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) > 1 for shape in shapes.values()):
        raise InputError(f"{argument} needs columns of one length; their shapes are {shapes}.")
    for name, value in columns.items():
        if isinstance(value, pd.Series) and not value.index.equals(indexes[0]):
            if not (value.index.is_unique and set(value.index) == set(indexes[0])):
                raise InputError(
                    f"{argument}[{name!r}] is a Series with other row labels than the rest. "
                    "Give all one index, or pass arrays."
                )
            columns[name] = value.reindex(indexes[0])
    return columns, next(iter(shapes.values()), (0,))[0], indexes[0] if indexes else None
