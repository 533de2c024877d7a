"""A feature is an expression with its type and levels, which turns any table into numbers."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, ShapeGAMWarning, listing, suggestion, warn
from shapegam.formula.column import Column, from_days, plain
from shapegam.formula.expressions import Expression
from shapegam.formula.ids import id_codes
from shapegam.formula.special import Special, marked
from shapegam.formula.table import Table
from shapegam.support.arrays import Array

MISSING_LEVEL = "(missing)"
UNSEEN_RULES = "raise", "nan", "average"
NEW_GROUP = "group"  # the rule for the labels of a random effect
_LENIENT = *UNSEEN_RULES[1:], NEW_GROUP
_TO_SCORE = " To score such rows, predict with unseen='average' or unseen='nan'."

_NUMBER_LIKE = re.compile(
    r"[(<>~≤≥=\"' ]*[-+−]?[$€£¥]?\s*[-−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s*[%$€£¥)\"-]*"
)
_DATE_LIKE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")
_ID_NAME = re.compile(r"(?i:(.*[_ .])?id|index|row|Unnamed: \d+)|.*[a-z](Id|ID)")


@dataclass(frozen=True, eq=False)
class Feature:
    """`kind` is number, date, duration or factor; a factor is encoded by its place in `levels`.

    `fill` is what stands in for a missing value, where missing values have a coefficient. `shares`
    are the levels' parts of the training rows' weight. `special` codes are encoded as their marks.
    """

    expression: Expression
    kind: str = "number"
    levels: tuple[Any, ...] = ()
    fill: float | None = None
    shares: tuple[float, ...] = ()
    special: Special | None = None

    @property
    def label(self) -> str:
        """The name in summaries."""
        return self.expression.label

    def encode(self, table: Table, unseen: str | None = None) -> Array:
        """Numbers for new rows, NaN where missing.

        Where `unseen` is any rule but "raise", every new level gets the code after the last.
        """
        if not self.expression.rowwise:
            raise InputError(
                f"{self.label} depends on all the rows at once, so it has no value for new rows. "
                "Compute it as a column, or use center() or standardize()."
            )
        if self.special:
            rest, marks = without_codes(self.special, table)
            if unseen not in _LENIENT:
                self.special.check_known(marks, _TO_SCORE if unseen else "")
            return np.where(marked(marks), marks, replace(self, special=None).encode(rest))
        if self.levels and unseen in _LENIENT and (odd := self._out_of_order(table)).any():
            codes = np.full(table.n, float(len(self.levels)))
            codes[~odd] = self.encode(table.take(~odd), unseen)
            return codes
        return self.numbers(self.expression.evaluate(table), table, unseen)

    def _out_of_order(self, table: Table) -> Array:
        """The rows in which the expression would have to place a new level of an ordered column."""
        odd = np.zeros(table.n, dtype=bool)
        for name, (kind, order, _) in self.expression.forms.items():
            if kind == "ordered" and not self.expression.bare:
                column = table[name].as_levels()
                new = [level not in order for level in column.levels]
                odd |= np.array([*new, False])[column.codes()]
        return odd

    def numbers(self, column: Column, table: Table, unseen: str | None = None) -> Array:
        """Numbers for the evaluated expression."""
        if self.kind == "factor":
            return self._codes(column if column.has_levels else column.as_levels(), unseen)
        if column.kind != self.kind:
            coded = column.kind in ("category", "ordered", "boolean") and self.kind == "number"
            if coded and not any(isinstance(level, str) for level in column.levels):
                column = Column(np.array([*column.levels, np.nan], dtype=float)[column.codes()])
            elif not np.isnan(column.values).all():
                raise not_numbers(self.label, column, self.kind)
        if np.isinf(column.values).any():
            self.expression.refuse(table, np.nonzero(np.isinf(column.values))[0][0], "infinite")
        return column.values

    def _codes(self, column: Column, unseen: str | None) -> Array:
        if unseen == NEW_GROUP:
            own = id_codes(self.label, column.levels, self.levels)
            return np.array([*own, np.nan])[column.codes()]
        place = {level: float(code) for code, level in enumerate(self.levels)}
        for flag in False, True:  # Dask makes text of flags that have gaps
            if flag in place and isinstance(self.levels[int(place[flag])], bool):
                place[str(flag)] = place[flag]
            elif str(flag) in place and column.kind == "boolean":
                place[flag] = place[str(flag)]
        new = len(self.levels) if unseen in _LENIENT else -1.0
        known = [place.get(level, new) for level in column.levels]
        codes = np.array([*known, np.nan])[column.codes()]
        if (codes < 0).any():
            level = column.levels[int(column.values[np.argmax(codes < 0)])]
            raise InputError(
                f"{self.label} has the level {level!r}, which the model does not know."
                f"{suggestion(level, self.levels)} Its levels are {listing(self.levels)}."
                f"{_TO_SCORE if unseen else ''}"
            )
        return codes

    def places(self, given: Any, argument: str, zone: Any = None) -> Array:
        """Numbers for a user's own values. Dates that name no zone are in `zone`, or else UTC."""
        given = [given] if np.ndim(given) == 0 else given
        if self.kind == "date" and not pd.api.types.is_numeric_dtype(pd.Series(given)):
            given = pd.to_datetime(pd.Series(given), errors="coerce", format="mixed")
            if zone and given.dt.tz is None:
                given = given.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        elif self.kind == "duration" and all(isinstance(each, str) for each in given):
            given = pd.to_timedelta(pd.Series(given), errors="coerce")
        table = Table({argument: given}, argument)
        if not table.n or not np.isfinite(table[argument].values).all():
            raise InputError(f"{argument}= needs values of {self.label}, with none missing.")
        return self.numbers(table[argument], table)

    def shown(self, values: Array) -> Array:
        """Encoded values as the user knows them."""
        if self.kind == "factor":
            return np.array(self.levels, dtype=object)[np.rint(values).astype(int)]
        return from_days(values, self.kind)


def column_feature(name: str, kind: str = "number") -> Feature:
    """A column as it stands."""
    return Feature(Expression(name, f"Q({name!r})", (name,)), kind)


def without_codes(special: Special, table: Table) -> tuple[Table, Array]:
    """A table of the one column, missing where it has a code; and its values with their marks."""
    marks = special.with_marks(column_feature(special.column).encode(table))
    return table.with_only(special.column, Column(np.where(marked(marks), np.nan, marks))), marks


def not_numbers(label: str, column: Column, wanted: str = "number") -> InputError:
    """The error for a column that should have held numbers."""
    if not column.has_levels:
        return InputError(f"{label} holds {column.kind}s, but the model was fitted on {wanted}s.")
    texts = [level for level in column.as_levels().levels if isinstance(level, str)]
    texts = texts or list(column.levels)
    odd = next((text for text in texts if not re.fullmatch(r"[-+]?[\d.]+", str(text))), texts[0])
    if wanted == "date" or _DATE_LIKE.fullmatch(str(odd)):
        advice = "Convert dates with pd.to_datetime."
    elif mostly_numbers(column):
        advice = (
            "These look like numbers held as text: convert them with pd.to_numeric, or read the "
            "file with decimal=, thousands= or na_values=. If they are labels, use C()."
        )
    else:
        advice = "Use it as a plain factor, or give a shape term its order with levels=[...]."
    return InputError(f"{label} needs {wanted}s, but holds text such as {odd!r}. {advice}")


def mostly_numbers(column: Column) -> bool:
    """Whether a column of labels reads as numbers or dates."""
    counts = np.bincount(column.codes() + 1, minlength=len(column.levels) + 1)[1:]
    sample = np.flatnonzero(counts)[:: 1 + len(counts) // 500]
    texts = [str(column.levels[k]) for k in sample]
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(t) or _DATE_LIKE.fullmatch(t)) for t in texts])
    return bool(texts) and (numeric.mean() > 0.7 or np.average(numeric, None, counts[sample]) > 0.9)


def check_factor(label: str, column: Column, by_dot: bool) -> None:
    """Refuse a factor that was not asked for and is more likely numbers or names."""
    count, rows = len(column.levels), len(column.values)
    suspect = column.kind == "text" or count > 100
    if suspect and mostly_numbers(column) and isinstance(column.levels[-1], str):
        raise not_numbers(label, column)
    one_a_row = count > max(rows / 2, 10) or count == rows > 4
    if (by_dot and count > 100) or (one_a_row and (by_dot or column.kind == "text")):
        raise InputError(
            f"{label!r} has {count} different labels in {rows} rows, such as {column.levels[0]!r}, "
            f"like a name or an ID. Leave it out{' with `- name`' if by_dot else ''}, "
            f"or ask for the factor with C({label})."
        )


def whole_labels(column: Column) -> bool:
    """Whether the labels are a few whole numbers held as text, as codes for groups often are."""
    return len(column.levels) <= 100 and all(str(level).isdigit() for level in column.levels)


def check_spelling(label: str, column: Column) -> None:
    """Refuse a rare label that is a common one with stray marks around it; query other near ones.

    Case and inner punctuation can matter, as in genotypes and credit ratings.
    """
    counts = np.bincount(column.codes() + 1, minlength=len(column.levels) + 1)[1:]
    commonest: dict[str, int] = {}
    for k in np.argsort(-counts).tolist():
        plain_text = unicodedata.normalize("NFKC", str(column.levels[k])).casefold()
        key = re.sub(r"</?[a-z]+>|[\s.,;*_]", "", plain_text)
        usual = commonest.setdefault(key, k)
        if len(key) > 2 and not re.search(r"\d", key) and counts[k] <= counts[usual] / 10:
            message = (
                f"{label} has {column.levels[k]!r} in {counts[k]} rows and "
                f"{column.levels[usual]!r} in {counts[usual]}, which look like one label. "
                f"Recode them, or confirm that they differ with C({label})."
            )
            spelling = unicodedata.normalize("NFKC", str(column.levels[k]))
            if spelling == column.levels[usual] or re.search(r"</?[a-z]+>|[.,;]$", spelling):
                raise InputError(message)
            warn(message, ShapeGAMWarning)


def check_not_row_number(name: str, column: Column) -> None:
    """Refuse a numeric ID that `.` would take in."""
    values = column.values
    distinct = _ID_NAME.fullmatch(name) and len(np.unique(values)) == len(values)
    if distinct and not (values % 1).any():
        raise InputError(
            f"{name!r} has a different whole number in every row, such as {values[0]:.0f}, like "
            f"an ID. Leave it out with - `{name}`, or name it as a term of its own."
        )


def factor(expression: Expression, column: Column, levels: Sequence[Any] | None = None) -> Feature:
    """The feature of a factor, with the given levels or those that occur."""
    found = column.as_levels().levels
    if levels is not None:  # R's users quote levels that are numbers
        by_name = {str(level): level for level in found}
        found = tuple(by_name.get(str(plain(level)), plain(level)) for level in levels)
    return Feature(expression, "factor", found)


def with_shares(feature: Feature, values: Array, weights: Array) -> Feature:
    """A factor's feature with its levels' shares of these rows."""
    if MISSING_LEVEL in feature.levels:
        values = np.nan_to_num(values, nan=len(feature.levels) - 1)
    known = ~np.isnan(values)
    totals = np.bincount(values[known].astype(np.intp), weights[known], len(feature.levels))
    return replace(feature, shares=tuple((totals / totals.sum()).tolist()))


def known_mean(values: Array, repeats: Array | None) -> float:
    """The mean of the values that are not missing."""
    counts = np.ones(len(values)) if repeats is None else repeats
    return float(np.nansum(counts * values.T) / np.sum(counts * ~np.isnan(values.T)))


def with_missing_level(
    feature: Feature, values: Array, as_level: bool, repeats: Array | None
) -> Feature:
    """The feature with a stand-in for missing values, if there are any."""
    if not np.isnan(values).any():
        return feature
    if np.isnan(values).all():
        raise InputError(f"{feature.label} is missing in every row; leave it out.")
    if as_level:
        levels = feature.levels
        return replace(feature, levels=(*levels, MISSING_LEVEL), fill=float(len(levels)))
    fill = feature.special.stand_in if feature.special else known_mean(values, repeats)
    return replace(feature, fill=fill)
