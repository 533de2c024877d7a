"""Typed values in SQL, from columns and from constants. NULL stands for NaN."""

import datetime
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shapegam.formula.column import Form
from shapegam.results.sql import nodes as q
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.nodes import Node, Untranslatable


@dataclass(frozen=True, eq=False)
class Value:
    """`kind` is number, boolean, text, date or duration; see engines.py for how each is held."""

    sql: Node
    kind: str = "number"
    test: Node = None  # for a boolean: a condition that holds just where it is 1
    constant: Any = None  # what it is in Python, if it is the same in every row
    column: Node = None  # the column that it is, before any cast
    categories: tuple[Any, ...] = ()
    zone: str = ""

    @property
    def holds(self) -> Node:
        """Whether it counts as true, as NaN does."""
        return q.unequal(q.coalesce(self.sql, 1), 0) if self.test is None else self.test


def truth(test: Node, holds: bool = True) -> Value:
    """Whether a test holds, or whether it does not. NULL does not, as in comparisons with NaN."""
    sql = q.case([(test, holds)], not holds)
    return Value(sql, "boolean", test if holds else q.equal(sql, 1))


def read(engine: Engine, name: str, form: Form) -> Value:
    """A column that had this form in training."""
    (kind, levels, zone), column = form, engine.column(name)
    if kind == "text" or any(isinstance(level, str) for level in levels):
        return Value(q.call("NULLIF", engine.label(column), q.text("")), "text", categories=levels)
    if kind == "date":
        return Value(engine.date(column), kind, zone=zone)
    if kind == "duration":
        return Value(engine.duration(column), kind)
    if kind == "boolean" or (levels and all(isinstance(level, bool) for level in levels)):
        return Value(q.cast(q.cast(column, "int")), "boolean", column=column, categories=levels)
    return Value(q.cast(column), column=column, categories=levels)


def constant(engine: Engine, item: Any) -> Value:
    """The value of a Python object. One that SQL lacks, such as a list, has the kind "object"."""
    if isinstance(item, str):
        return Value(engine.string(item), "text", constant=item)
    if isinstance(item, datetime.date | np.datetime64):
        span = pd.to_datetime(item, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("us")
        return Value(q.number(span // pd.Timedelta(1, "us")), "date", constant=item)
    if isinstance(item, datetime.timedelta | np.timedelta64):
        return Value(q.number(item / pd.Timedelta(1, "us")), "duration", constant=item)
    if not isinstance(item, int | float | np.number | np.bool_):
        return Value(q.NULL, "number" if item is None else "object", constant=item)
    size = float(item)
    if math.isinf(size):
        if (infinity := engine.infinity()) is q.NULL:
            raise Untranslatable(f"{engine.dialect} has no infinity")
        return Value(infinity if size > 0 else q.negative(infinity), constant=item)
    kind = "boolean" if isinstance(item, bool | np.bool_) else "number"
    return Value(q.NULL if math.isnan(size) else engine.exact(size), kind, constant=item)


def like(engine: Engine, item: Any, value: Value) -> Value:
    """A constant to set beside a value. Beside a date or a duration, text names one."""
    if isinstance(item, str) and value.kind == "date":
        item = pd.Timestamp(item)
        item = item if item.tz else item.tz_localize(value.zone or None)
    elif isinstance(item, str) and value.kind == "duration":
        item = pd.Timedelta(item)
    return constant(engine, item)


def matching(engine: Engine, value: Value, items: Iterable[Any]) -> tuple[Node, list[list[Node]]]:
    """What to compare in order to find a value among some items, and the keys of each item."""
    items = list(items)
    if value.kind == "text":
        names = ([each] if isinstance(each, str) else [f"{each}", f"{each}.0"] for each in items)
        return value.sql, [[key for s in each for key in engine.spellings(s)] for each in names]
    long = any(isinstance(item, int) and abs(item) >= 2**53 for item in items)
    if long and value.column is not None:  # doubles would merge them
        return value.column, [[q.integer(item)] for item in items]
    known = (like(engine, item, value) for item in items)
    return value.sql, [[] if k.kind == "text" or k.sql is q.NULL else [k.sql] for k in known]


def among(engine: Engine, value: Value, items: Iterable[Any]) -> Node:
    """Whether a value is one of the items."""
    subject, keys = matching(engine, value, items)
    return q.among(subject, [key for each in keys for key in each])


def mapped(
    engine: Engine, value: Value, table: dict[Any, Node | float], otherwise: Node | float = q.NULL
) -> Node:
    """A value's entry in a table."""
    subject, keys = matching(engine, value, table)
    entries = zip(keys, table.values(), strict=True)
    pairs = [(key, q.number(entry)) for each, entry in entries for key in each]
    return engine.lookup(subject, pairs, q.number(otherwise))


def codes(engine: Engine, value: Value, levels: Iterable[Any]) -> Node:
    """A value's place among some levels, from 0."""
    return mapped(engine, value, {level: code for code, level in enumerate(levels)})
