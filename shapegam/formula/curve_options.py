"""`period=`, `zero_at=` and `special=`: their checks, and their values on a feature's scale."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import FormulaError, InputError, listing
from shapegam.formula.expressions import Expression
from shapegam.formula.features import Feature, known_mean, without_codes
from shapegam.formula.spec import Block, ShapeTerm, Spec
from shapegam.formula.special import MAX_CODES, Special, mark, marked, written
from shapegam.formula.table import Table
from shapegam.formula.vocabulary import SEES_MISSING, SETS_MISSING
from shapegam.support.arrays import Array
from shapegam.terms.shapes import MENUS, SHAPES

CURVE_OPTIONS = "period", "zero_at", "special"
_DURATIONS = datetime.timedelta | np.timedelta64


def _is_number(value: Any) -> bool:
    plain = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    return plain and bool(np.isfinite(value))


def _days(period: Any) -> Any:
    return pd.Timedelta(period) / pd.Timedelta(days=1) if isinstance(period, _DURATIONS) else period


def check_curve_options(function: str, options: dict[str, Any]) -> None:
    """Check what needs no data. An option that is None is removed, and codes become a tuple."""
    for name in (name for name in CURVE_OPTIONS if name in options):
        if options[name] is None:
            del options[name]
        elif function not in SHAPES and function not in MENUS:
            raise InputError(f"{name}= is for curves of one variable, such as s(x).")
    if "period" in options:
        _check_period(function, options)
    if np.ndim(options.get("zero_at", 0)) or pd.isna(options.get("zero_at", 0)):
        raise InputError(f"zero_at={options['zero_at']!r:.60} must be one value of the argument.")
    if "special" in options:
        given = options["special"]
        codes = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if not (0 < len(codes) <= MAX_CODES and all(map(_is_number, codes))):
            raise InputError(
                f"special={given!r:.60} must be a list of 1 to {MAX_CODES} finite numbers, such as "
                "[-999]. For missing values write missing='level'."
            )
        options["special"] = tuple(sorted(set(map(float, codes))))


def _check_period(function: str, options: dict[str, Any]) -> None:
    period, knots = _days(options["period"]), options.get("knots")
    if function != "s":
        why = "chooses among shapes that" if function in MENUS else "has a shape that"
        raise InputError(f"period= is for s() alone: {function}() {why} cannot repeat.")
    if not (_is_number(period) and period > 0):
        raise InputError(f"period={period!r:.60} must be a number above 0; for dates, of days.")
    if "extrapolate" in options:
        raise InputError("extrapolate= would do nothing: a curve with period= has no ends.")
    places = len(np.unique(np.array(knots) % period)) if isinstance(knots, tuple) else knots
    if places is not None and places < 3:
        raise InputError("a curve with period= needs knots= at 3 or more places in its cycle.")


def refuse_under_a_penalty(function: str, options: dict[str, Any]) -> None:
    """Paths and screening measure the size of an open curve about its mean."""
    for name in {"period", "zero_at"} & set(options):
        raise FormulaError(
            f"{function}(): {name}= is for fit(). Here a penalty measures open curves about their "
            "means."
        )


def on_scale(feature: Feature, options: dict[str, Any], table: Table, term: str) -> dict[str, Any]:
    """The `ShapeTerm` fields `period` and `zero_at`, in the feature's own numbers."""
    found = {}
    if (period := options.get("period")) is not None:
        if isinstance(period, _DURATIONS) and feature.kind not in ("date", "duration"):
            raise FormulaError(f"{term}: period= is a duration, but {feature.label} has no dates.")
        found["period"] = float(_days(period))
        if feature.levels and (period < len(feature.levels) or period % 1):
            raise FormulaError(
                f"{term}: period={period:g} counts levels here, so it must be a whole number from "
                f"{len(feature.levels)} up. The levels are {listing(feature.levels)}."
            )
        if feature.levels and isinstance(options.get("knots"), tuple):
            raise FormulaError(f"{term}: on a cycle of levels, knots= must be a count.")
    if (given := options.get("zero_at")) is not None:
        zone = table[feature.expression.columns[0]].zone if feature.kind == "date" else None
        try:
            found["zero_at"] = float(feature.places(given, "zero_at", zone)[0])
        except InputError:
            kind = f"one of {listing(feature.levels)}" if feature.levels else f"a {feature.kind}"
            raise FormulaError(f"{term}: zero_at={given!r} must be {kind}.") from None
        if feature.special and feature.expression.bare and given in feature.special.codes:
            raise FormulaError(f"{term}: zero_at={given!r} is a special code, so off the curve.")
    return found


def set_aside(
    expression: Expression, codes: tuple[float, ...], table: Table, function: str
) -> tuple[Special, Table, Array]:
    """The codes of an expression's one column, that column without them, and with their marks."""
    term = f"{function}({expression.label})"
    if len(expression.columns) != 1:
        raise FormulaError(
            f"{term}: special= lists codes of one column, but the argument has "
            f"{listing(expression.columns) or 'none'}. Compute it as a column that holds the codes."
        )
    name = expression.columns[0]
    _check_numbers(name, "level" if table[name].has_levels else table[name].kind)
    if expression.words & {*SEES_MISSING, *SETS_MISSING, "ifelse"}:
        raise FormulaError(
            f"{term}: special= cannot go with an argument that recodes values itself. "
            "Compute it as a column, with the codes in it."
        )
    rest, marks = without_codes(special := Special(name, codes), table)
    if np.isnan(rest[name].values).all():
        raise InputError(f"{term}: {name} is special or missing in every row, so it has no curve.")
    seen = tuple(k for k in range(len(codes)) if (marks == mark(k)).any())
    return replace(special, seen=seen), rest, marks


def _check_numbers(label: str, kind: str) -> None:
    if kind != "number":
        raise FormulaError(
            f"special= is for numbers, and {label} holds {kind}s. Set its codes to missing, and "
            "use missing='level'."
        )


def with_codes(
    feature: Feature, special: Special, values: Array, marks: Array, repeats: Array | None
) -> tuple[Feature, Array]:
    """A feature that was learnt without its codes, and its values, with them."""
    _check_numbers(feature.label, "level" if feature.levels else feature.kind)
    special = replace(special, stand_in=known_mean(values, repeats))
    return replace(feature, special=special), np.where(marked(marks), marks, values)


def _multiplier(term: ShapeTerm) -> tuple[int, ...]:
    return () if term.by is None or term.level is not None else (term.by,)


def code_names(features: Sequence[Feature], term: ShapeTerm) -> dict[str, int]:
    """The names of the coefficients of a term's codes, each with the code's number."""
    if not (special := features[term.features[0]].special):
        return {}
    by = "".join(f":{features[f].label}" for f in _multiplier(term))
    return {special.name(k) + by: k for k in special.seen}


def code_blocks(features: Sequence[Feature], terms: Sequence[ShapeTerm]) -> list[Block]:
    """A column for each code that occurs, times the multiplier of a curve that has one."""
    blocks: dict[str, Block] = {}
    for term in terms:
        if special := features[term.features[0]].special:
            _check_no_other_reading(features, special)
        for name, k in code_names(features, term).items():
            own = term.features[0], *_multiplier(term)
            blocks[name] = Block(name, (name,), own, (None,) * len(own), indicator=True, code=k)
    return list(blocks.values())


def _check_no_other_reading(features: Sequence[Feature], special: Special) -> None:
    for other in features:
        reads = special.column in other.expression.columns and not other.levels
        if reads and (other.special is None or other.special.codes != special.codes):
            codes = ", ".join(map(written, special.codes))
            raise FormulaError(
                f"{special.column} has special=[{codes}] in one term, but another reads "
                f"{other.label} without just those codes. Give each curve of the column the same "
                "special=, and leave it out of lines, interactions, by= and offsets."
            )


def is_bound(spec: Spec, term: ShapeTerm) -> bool:
    """Whether `zero_at` is a constraint, because nothing else can take over the curve's level."""
    if term.zero_at is None:
        return False
    plain = [set(block.features) for block in spec.fixed_blocks if not block.indicator]
    if term.by is not None and term.level is None:
        uncentred = any(t.by == term.by and not t.centred for t in spec.terms)
        return not (uncentred or {term.by} in plain)
    levels = (own for own in plain if all(spec.features[f].levels for f in own))
    return not any(term.by is None or term.by in own for own in levels)
