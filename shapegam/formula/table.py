"""Users' tables, read column by column into floats. Nothing here modifies the user's data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from shapegam.curve import Array
from shapegam.errors import FormulaError, InputError, listing, suggestion

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")
_DAY = np.timedelta64(1, "D")
EPOCH = np.datetime64("1970-01-01", "us")


@dataclass(frozen=True, eq=False)
class Column:
    """Floats with NaN for missing: numbers, days, or codes into `levels`.

    `kind` is number, date, duration, boolean, text, category or ordered.
    """

    values: Array
    kind: str = "number"
    levels: tuple[Any, ...] = ()
    zone: Any = None

    @property
    def labelled(self) -> bool:
        """Whether the values are codes."""
        return self.kind not in ("number", "date", "duration")

    def codes(self) -> Array:
        """Integer codes, with -1 for missing."""
        return np.nan_to_num(self.values, nan=-1).astype(np.intp)

    def as_labels(self) -> "Column":
        """Codes into the levels that occur."""
        if not self.labelled:
            codes, levels = pd.factorize(self.series(), sort=True)
            return _coded(codes, [plain(level) for level in levels], "category")
        codes = self.codes()
        seen = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        levels = [level for level, used in zip(self.levels, seen, strict=True) if used]
        return _coded(np.append(np.cumsum(seen) - 1, -1)[codes], levels, self.kind)

    def series(self) -> pd.Series:
        """The column as expressions see it."""
        if not self.labelled:
            series = pd.Series(from_days(self.values, self.kind))
            return series.dt.tz_localize("UTC").dt.tz_convert(self.zone) if self.zone else series
        if self.kind == "boolean" and not np.isnan(self.values).any():
            return pd.Series(np.array(self.levels, dtype=bool)[self.codes()])
        labels = pd.Categorical.from_codes(self.codes(), self.levels, self.kind == "ordered")
        return pd.Series(labels if self.kind in ("category", "ordered") else labels.astype(object))


def from_days(values: Array, kind: str) -> Array:
    """Dates or durations for their numbers of days; other values unchanged."""
    if kind not in ("date", "duration"):
        return values
    span = np.rint(values * 86_400e6).astype("timedelta64[us]")
    return EPOCH + span if kind == "date" else span


def plain(level: Any) -> Any:
    """A level as a plain Python value, the same however its column was stored."""
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    if isinstance(level, float) and level.is_integer():
        return int(level)
    return (
        level
        if isinstance(level, int | float)
        else unicodedata.normalize("NFC", _INVISIBLE.sub("", str(level))).strip()
    )


def _coded(codes: Array, levels: Any, kind: str) -> Column:
    return Column(np.where(codes < 0, np.nan, codes), kind, tuple(levels))


def _labels(codes: Array, found: Any, kind: str) -> Column:
    """Labels without surrounding blanks; a blank one is missing. Text sorts its levels."""
    found = [plain(level) for level in found]
    levels = [level for level in dict.fromkeys(found) if level != ""]
    if kind == "text":
        levels.sort(key=lambda level: (isinstance(level, str), level))
    place = {level: code for code, level in enumerate(levels)}
    return _coded(np.array([place.get(level, -1) for level in found] + [-1])[codes], levels, kind)


def read_column(raw: Any, name: str) -> Column:
    """Read one column, whatever library or dtype holds it."""
    dtype = getattr(raw, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return Column(np.asarray(raw, dtype=float))
    if type(raw).__module__.startswith("polars"):
        order = getattr(dtype, "categories", None) if type(dtype).__name__ == "Enum" else None
        raw = raw.to_numpy()
        raw = raw if order is None else pd.Categorical(raw, list(order), ordered=True)
    series = pd.Series(raw)
    if isinstance(series.dtype, pd.CategoricalDtype):
        kind = "ordered" if series.cat.ordered else "category"
        return _labels(series.cat.codes.to_numpy(), series.cat.categories, kind)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype == object:
        series = series.where(series.notna(), None)
    present = series.dropna()
    held = pd.api.types.infer_dtype(present, skipna=True)
    if held in _NUMBERS or present.empty:
        return Column(
            series.to_numpy(dtype=float if held in _NUMBERS else object, na_value=np.nan).astype(
                float
            )
        )
    if held == "boolean":
        return Column(
            series.astype("boolean").to_numpy(float, na_value=np.nan), held, (False, True)
        )
    if held in ("datetime64", "datetime", "date"):
        moments = pd.DatetimeIndex(pd.to_datetime(series, utc=True)).tz_localize(None)
        zone = getattr(series.dtype, "tz", None)
        return Column((moments.as_unit("us").to_numpy() - EPOCH) / _DAY, "date", zone=zone)
    if held in ("timedelta64", "timedelta"):
        return Column(pd.TimedeltaIndex(series).to_numpy() / _DAY, "duration")
    first = present.iloc[0]
    if held == "complex" or isinstance(first, list | dict | set | np.ndarray):
        raise InputError(
            f"{name!r} holds {first!r}; a column needs one real number or label a row."
        )
    codes, found = pd.factorize(series)
    return _labels(codes, found, "text")


class Table:
    """A pandas or polars DataFrame or a dict of columns, or some rows of one."""

    def __init__(self, data: Any, argument: str = "data") -> None:
        if isinstance(data, Mapping):
            data = _frame_from_dict(data, argument)
        if not hasattr(data, "columns") or not hasattr(data, "shape"):
            raise InputError(
                f"{argument} is a {type(data).__name__}; pass a pandas or polars DataFrame, "
                "or a dict of columns."
            )
        self._data = data
        self._rows: Array | None = None
        keys = list(data.columns)
        self._keys = {str(key).strip(): key for key in keys}
        if len(self._keys) < len(keys):  # the blanks may be all that tells two names apart
            self._keys = {str(key): key for key in keys}
        self._read: dict[str, Column] = {}
        self._parent: Table | None = None
        self.names = self._keys.keys()
        self.n = int(data.shape[0])

    @cached_property
    def index(self) -> pd.Index:
        """The row labels."""
        if self._parent is not None:
            return self._parent.index[self._rows]
        return self._data.index if isinstance(self._data, pd.DataFrame) else pd.RangeIndex(self.n)

    @cached_property
    def _repeated(self) -> set[str]:
        if len(self._keys) == len(self._data.columns):
            return set()
        return {name for name, count in Counter(map(str, self._data.columns)).items() if count > 1}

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

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            if self._parent is not None:
                whole = self._parent[name]
                self._read[name] = replace(whole, values=whole.values[self._rows])
            elif name not in self._keys:
                raise self.unknown(name)
            elif name in self._repeated:
                raise InputError(f"The table has two columns named {name!r}; rename one of them.")
            else:
                raw = self._wide_floats.get(str(self._keys[name]))
                self._read[name] = read_column(
                    self._data[self._keys[name]] if raw is None else raw, name
                )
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
        return FormulaError(
            f"There is no column {name!r}.{hint} The table has {listing(self.names)}."
        )

    def vector(self, given: Any, argument: str) -> Column:
        """An argument that is a column's name, or a value for each row."""
        if isinstance(given, str):
            return self[given]
        if np.ndim(given) != 1 or len(given) != self.n:
            raise InputError(
                f"{argument} has shape {np.shape(given)}; give a column name or {self.n} values."
            )
        labelled = isinstance(given, pd.Series) and given.index.is_unique and self.index.is_unique
        if labelled and self.index.isin(given.index).all():
            given = given.reindex(self.index)
        return read_column(given, argument)


def _frame_from_dict(data: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    columns = {name: [value] if np.ndim(value) == 0 else value for name, value in data.items()}
    try:
        return pd.DataFrame(columns)
    except ValueError as error:
        shapes = {name: np.shape(value) for name, value in data.items()}
        raise InputError(
            f"{argument} needs columns of one length; their shapes are {shapes}."
        ) from error
