"""One column of any library or dtype, read into floats."""

import datetime
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, listing
from shapegam.support.arrays import Array

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")
_DAY = np.timedelta64(1, "D")
EPOCH = np.datetime64("1970-01-01", "us")


Form = tuple[str, tuple[Any, ...], str]  # a kind, the order of its categories, and a zone


@dataclass(frozen=True, eq=False)
class Column:
    """Floats with NaN for missing: numbers, days, or codes into `levels`.

    `kind` is number, date, duration, boolean, text, category or ordered. `exact` keeps whole
    numbers that floats would merge, such as long IDs.
    """

    values: Array
    kind: str = "number"
    levels: tuple[Any, ...] = ()
    zone: Any = None
    exact: Array | None = None

    @property
    def has_levels(self) -> bool:
        """Whether the values are codes."""
        return self.kind not in ("number", "date", "duration")

    def at(self, rows: Array) -> "Column":
        """A copy of these rows."""
        exact = None if self.exact is None else self.exact[rows]
        return replace(self, values=self.values[rows], exact=exact)

    @property
    def form(self) -> Form:
        """What an expression can see of the column besides its values."""
        zone = getattr(self.zone, "key", None) or getattr(self.zone, "zone", None)
        if isinstance(self.zone, datetime.timezone | str):
            zone = str(self.zone)
        return self.kind, self.levels if self.kind in ("category", "ordered") else (), zone or ""

    def conformed(self, form: Form | None, name: str) -> "Column":
        """The column with the categories and the zone that it had in training."""
        if form is None or form == self.form or np.isnan(self.values).all():
            return self
        kind, levels, zone = form
        if kind in ("category", "ordered"):
            labels = self.as_levels()
            unseen = tuple(level for level in labels.levels if level not in levels)
            if unseen and kind == "ordered":
                why = f"has no place in its order, {listing(levels)}"
                raise InputError(f"{name} has the level {unseen[0]!r}, which {why}.")
            places = [(levels + unseen).index(level) for level in labels.levels]
            return _coded(np.array([*places, -1])[labels.codes()], levels + unseen, kind)
        if (kind == "text") != any(isinstance(level, str) for level in self.levels):
            held = "no text" if kind == "text" else f"text such as {self.levels[0]!r}"
            raise InputError(f"{name} holds {held}, unlike in training. Convert it first.")
        if kind == "number" and self.kind in ("category", "ordered"):
            return Column(np.array([*self.levels, np.nan], dtype=float)[self.codes()])
        return replace(self, zone=zone) if zone and self.zone else self

    def codes(self) -> Array:
        """Integer codes, with -1 for missing."""
        return np.nan_to_num(self.values, nan=-1).astype(np.intp)

    def as_levels(self) -> "Column":
        """Codes into the levels that occur."""
        if not self.has_levels:
            codes, levels = pd.factorize(self.series(), sort=True)
            return _coded(codes, [plain(level) for level in levels], "category")
        codes = self.codes()
        seen = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        levels = [level for level, used in zip(self.levels, seen, strict=True) if used]
        return _coded(np.append(np.cumsum(seen) - 1, -1)[codes], levels, self.kind)

    def series(self) -> pd.Series:
        """The column as expressions see it."""
        if self.exact is not None:
            whole = pd.Series(self.exact, dtype=object, copy=True)
            return whole if np.isnan(self.values).any() else whole.infer_objects()
        if not self.has_levels:
            series = pd.Series(from_days(self.values, self.kind), copy=True)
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
    if isinstance(level, int | float):
        return level
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", str(level))).strip()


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


def library_of(value: Any) -> str:
    """The package that defines a value's type, which need not be imported to say so."""
    return type(value).__module__.partition(".")[0]


def _pandas_series(raw: Any) -> pd.Series:
    """The same values, zone and order of levels in pandas, with no whole number rounded."""
    if library_of(raw) == "polars":
        kind, zone = type(raw.dtype).__name__, getattr(raw.dtype, "time_zone", None)
        if kind == "Enum":
            return pd.Series(pd.Categorical(raw.to_numpy(), list(raw.dtype.categories), True))
        if raw.dtype.is_integer() and (raw.null_count() or "128" in kind):
            return pd.Series(raw.to_list(), dtype=object)
        series = pd.Series(raw.to_numpy())
        return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
    if isinstance(getattr(raw, "dtype", None), pd.ArrowDtype):
        raw = pd.Series(raw).array.__arrow_array__()
    if library_of(raw) == "pyarrow":
        return raw.to_pandas(integer_object_nulls=True)
    return pd.Series(raw, dtype=object if isinstance(raw, list | tuple) else None)


def _numbers(values: Array, whole: Any) -> Column:
    """Floats, with the `whole` numbers that they came from if some are too long for floats."""
    if whole is None or not np.nanmax(np.abs(values), initial=0.0) >= 2**53:
        return Column(values)
    return Column(values, exact=pd.Series(whole).to_numpy(dtype=object, na_value=None))


def read_column(raw: Any, name: str) -> Column:
    """Read one column, whatever library or dtype holds it."""
    dtype = getattr(raw, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        long = dtype.kind != "f" and dtype.itemsize > 4 and np.ndim(raw) == 1
        return _numbers(np.asarray(raw, dtype=float), raw if long else None)
    series = _pandas_series(raw)
    if isinstance(series.dtype, pd.CategoricalDtype):
        kind = "ordered" if series.cat.ordered else "category"
        return _labels(series.cat.codes.to_numpy(), series.cat.categories, kind)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype == object:
        series = series.where(series.notna(), None)
    present = series.dropna()
    held = pd.api.types.infer_dtype(present, skipna=True)
    if present.empty:
        return Column(np.full(len(series), np.nan))
    if held in _NUMBERS:
        whole = series if held == "integer" else None
        return _numbers(series.to_numpy(float, na_value=np.nan), whole)
    if held == "boolean":
        values = series.astype("boolean").to_numpy(float, na_value=np.nan)
        return Column(values, held, (False, True))
    if held in ("datetime64", "datetime", "date"):
        moments = pd.DatetimeIndex(pd.to_datetime(series, utc=True)).tz_localize(None)
        zone = getattr(series.infer_objects().dtype, "tz", None)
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
