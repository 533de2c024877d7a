"""NumPy's and pandas' functions of one row, in SQL.

Each takes the engine and `Value`s, under the names that its original gives them. None lets the
database meet an undefined operation, which in some would stop the whole query.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import pandas as pd
from sqlglot import exp

from shapegam.results.sql import nodes as q
from shapegam.results.sql import values
from shapegam.results.sql.engines import DAY, Engine
from shapegam.results.sql.nodes import Node, Untranslatable
from shapegam.results.sql.values import Value, truth

HUGE = 1e308  # from here up, a number counts as infinite
_NONE = Value(q.NULL)


def _numbers(*items: Value) -> list[Node]:
    if odd := [item.kind for item in items if item.kind not in ("number", "boolean")]:
        raise Untranslatable(f"it is translated for numbers, and is given {odd[0]}")
    return [item.sql for item in items]


def _timed(x: Value, y: Value, sql: Node) -> Value:
    """The sum, difference, product or ratio of two values, of which some may be times."""
    kinds = x.kind, y.kind
    if not {*kinds} & {"date", "duration"}:
        _numbers(x, y)
    if "date" in kinds:
        return Value(sql, "duration" if x.kind == y.kind else "date", zone=x.zone or y.zone)
    return Value(sql, "duration" if "duration" in kinds else "number")


def _add(engine: Engine, x: Value, y: Value) -> Value:
    if x.kind == y.kind == "boolean":  # only from np.add; a formula's + counts
        return truth(q.either(x.holds, y.holds))
    return _timed(x, y, q.add(x.sql, y.sql))


def _divide(engine: Engine, x: Value, y: Value) -> Value:
    sql = q.divide(x.sql, y.sql)
    if not y.constant:
        by_zero = q.multiply(q.call("NULLIF", x.sql, 0), engine.infinity())
        sql = q.case([(q.equal(y.sql, 0), by_zero)], sql)
    return Value(sql) if y.kind == "duration" else _timed(x, y, sql)


def _mod(engine: Engine, x: Value, y: Value) -> Value:
    divisor = y.sql if y.constant else q.call("NULLIF", y.sql, 0)
    left = engine.remainder(x.sql, divisor)
    return _timed(x, y, q.case([(q.less(q.multiply(left, y.sql), 0), q.add(left, y.sql))], left))


def power(engine: Engine, x: Value, y: Value) -> Value:
    """x to the y."""
    base, exponent = _numbers(x, y)
    sql = q.call("POWER", base, exponent)
    if y.constant is not None and y.constant >= 0:
        return Value(sql if y.constant % 1 == 0 else q.case([(q.at_least(base, 0), sql)]))
    pole = q.both(q.equal(base, 0), q.less(exponent, 0))
    defined = q.either(q.at_least(base, 0), q.equal(exponent, q.floor(exponent)))
    return Value(q.case([(pole, engine.infinity()), (defined, sql)]))


def _log(engine: Engine, x: Value, base: Value | None = None) -> Value:
    if base is not None:
        return _divide(engine, _log(engine, x), _log(engine, base))
    return _logarithm(exp.Ln(this=x.sql), engine, x)


def _logarithm(log: Node, engine: Engine, x: Value) -> Value:
    (sql,), lowest = _numbers(x), q.negative(engine.infinity())
    return Value(q.case([(q.greater(sql, 0), log), (q.equal(sql, 0), lowest)]))


def _log_to(base: int, engine: Engine, x: Value) -> Value:
    """Whole at whole powers, as floor(log10(x)) needs; a ratio of logarithms may fall short."""
    ratio = q.divide(exp.Ln(this=x.sql), math.log(base))
    whole = q.floor(q.add(ratio, 0.5))
    snapped = q.case([(q.equal(q.call("POWER", base, whole), x.sql), whole)], ratio)
    return _logarithm(snapped, engine, x)


def _plain(kind: type, domain: Callable[[Node], Node] | None, engine: Engine, x: Value) -> Value:
    sql = kind(this=_numbers(x)[0])
    return Value(sql if domain is None else q.case([(domain(x.sql), sql)]))


def _within_one(x: Node) -> Node:
    return q.at_most(exp.Abs(this=x), 1)


def _round(engine: Engine, x: Value, decimals: Value | None = None) -> Value:
    """Halves go to the even neighbour, where SQL's ROUND takes them away from zero."""
    places, (sql,) = 0 if decimals is None else decimals.constant, _numbers(x)
    there, back = (q.multiply, q.divide) if places > 0 else (q.divide, q.multiply)
    sql = there(sql, 10 ** abs(places)) if places else sql
    up = q.floor(q.add(sql, 0.5))
    sql = q.case([(q.equal(q.subtract(up, sql), 0.5), q.multiply(q.floor(q.divide(up, 2)), 2))], up)
    return Value(back(sql, 10 ** abs(places)) if places else sql)


def _alike(sql: Node, *items: Value) -> Value:
    """A value that is, in each row, one of the items."""
    kinds = {item.kind for item in items if item.sql is not q.NULL or item.kind == "object"}
    kinds = {"number"} if kinds <= {"number", "boolean"} and len(kinds) != 1 else kinds
    if len(kinds) > 1 or "object" in kinds:
        raise Untranslatable(f"it mixes {' and '.join(sorted(kinds))}")
    return Value(sql, kinds.pop(), zone=max(item.zone for item in items))


def _extreme(largest: bool, engine: Engine, *items: Value) -> Value:
    gaps = [q.is_null(item.sql) for item in items if pd.isna(item.constant)]
    sql = engine.extreme(largest, [item.sql for item in items])
    return _alike(q.case([(gap, q.NULL) for gap in gaps], sql), *items)


def _clip(engine: Engine, x: Value, lower: Value = _NONE, upper: Value = _NONE) -> Value:
    sql = x.sql
    for largest, bound in ((True, lower), (False, upper)):
        if bound.sql is not q.NULL:  # as in pandas, a missing bound is none
            limit = q.coalesce(bound.sql, x.sql) if bound.constant is None else bound.sql
            sql = engine.extreme(largest, [sql, limit])
    return _alike(q.case([(q.is_null(x.sql), q.NULL)], sql), x, lower, upper)


def _compare(operator: Callable[[Node, Node], Node], engine: Engine, x: Value, y: Value) -> Value:
    if operator in (q.equal, q.unequal):
        x, y = (y, x) if y.constant is None else (x, y)
        if y.constant is None:
            return truth(q.equal(x.sql, y.sql), operator is q.equal)
        return truth(values.among(engine, x, [y.constant]), operator is q.equal)
    if order := x.categories or y.categories:
        return truth(operator(values.codes(engine, x, order), values.codes(engine, y, order)))
    x = values.like(engine, x.constant, y) if isinstance(x.constant, str) else x
    y = values.like(engine, y.constant, x) if isinstance(y.constant, str) else y
    if x.kind == "text":
        raise Untranslatable("each database has its own order of text")
    return truth(operator(x.sql, y.sql))


def _isin(engine: Engine, x: Value, items: Value) -> Value:
    listed = list(items.constant) if items.kind == "object" else [items.constant]
    test = values.among(engine, x, [item for item in listed if not pd.isna(item)])
    return truth(q.either(test, q.is_null(x.sql)) if any(map(pd.isna, listed)) else test)


def _between(
    engine: Engine, x: Value, left: Value, right: Value, inclusive: Value | None = None
) -> Value:
    ends = "both" if inclusive is None else inclusive.constant
    above = _compare(q.at_least if ends in ("both", "left") else q.greater, engine, x, left)
    below = _compare(q.at_most if ends in ("both", "right") else q.less, engine, x, right)
    return truth(q.both(above.holds, below.holds))


def _ifelse(engine: Engine, test: Value, yes: Value, no: Value) -> Value:
    return _alike(q.case([(test.holds, yes.sql)], no.sql), yes, no)


def _map(engine: Engine, x: Value, table: Value) -> Value:
    if not isinstance(table.constant, dict):
        raise Untranslatable("it is translated for a dict")
    entries = {key: values.constant(engine, entry) for key, entry in table.constant.items()}
    sql = values.mapped(engine, x, {key: entry.sql for key, entry in entries.items()})
    return _alike(sql, *entries.values())


def _numeric(engine: Engine, x: Value) -> Value:
    if x.categories:
        return Value(q.add(values.codes(engine, x, x.categories), 1))
    return Value(x.sql, "duration") if x.kind == "duration" else Value(*_numbers(x))


def _astype(engine: Engine, x: Value, dtype: Value) -> Value:
    if dtype.constant in (bool, "bool"):
        return truth(Value(*_numbers(x)).holds)
    if dtype.constant in (int, "int", "int64", "int32"):
        return _trunc(engine, x)
    if dtype.constant in (float, "float", "float64"):
        return Value(*_numbers(x))
    if dtype.constant == "category":
        return x
    raise Untranslatable("it is translated for int, float, bool and 'category'")


def _trunc(engine: Engine, x: Value) -> Value:
    (sql,) = _numbers(x)
    whole = q.case([(q.less(sql, 0), exp.Ceil(this=sql))], q.floor(sql))
    return Value(sql if x.kind == "boolean" else whole)


def _date_part(part: str, engine: Engine, x: Value) -> Value:
    moment = x.sql if x.zone in ("", "UTC") else engine.local(x.sql, x.zone)
    days = q.floor(q.divide(moment, DAY))
    if part in ("hour", "dayofweek"):  # 1970 began on a Thursday
        count, cycle = (
            (q.floor(q.divide(moment, DAY / 24)), 24) if part == "hour" else (q.add(days, 3), 7)
        )
        return Value(q.subtract(count, q.multiply(q.floor(q.divide(count, cycle)), cycle)))
    return Value(engine.calendar(part, days))


def _logical(join: Callable[[Node, Node], Node], engine: Engine, *items: Value) -> Value:
    return truth(reduce(join, [item.holds for item in items]))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "I": lambda engine, x: x,
    "_count": lambda engine, x: Value(x.sql) if x.kind == "boolean" else x,
    "_numeric": _numeric,
    "abs": lambda engine, x: _timed(x, _NONE, exp.Abs(this=x.sql)),
    "add": _add,
    "arccos": partial(_plain, exp.Acos, _within_one),
    "arcsin": partial(_plain, exp.Asin, _within_one),
    "arctan": partial(_plain, exp.Atan, None),
    "arctan2": lambda engine, x, y: Value(exp.Atan2(this=x.sql, expression=y.sql)),
    "astype": _astype,
    "between": _between,
    "ceil": partial(_plain, exp.Ceil, None),
    "clip": _clip,
    "cos": partial(_plain, exp.Cos, None),
    "days": lambda engine, x: Value(q.floor(q.divide(x.sql, DAY))),
    "divide": _divide,
    "exp": partial(_plain, exp.Exp, None),
    "fillna": lambda engine, x, value: replace(
        _alike(q.coalesce(x.sql, value.sql), x, value), categories=x.categories
    ),
    "floor": partial(_plain, exp.Floor, None),
    "ifelse": _ifelse,
    "isfinite": lambda engine, x: truth(q.less(exp.Abs(this=x.sql), HUGE)),
    "isin": _isin,
    "isna": lambda engine, x: truth(q.is_null(x.sql)),
    "log": _log,
    "log10": partial(_log_to, 10),
    "log2": partial(_log_to, 2),
    "logical_and": partial(_logical, q.both),
    "logical_not": lambda engine, x: truth(x.holds, False),
    "logical_or": partial(_logical, q.either),
    "map": _map,
    "mask": lambda engine, x, cond, other=_NONE: _ifelse(engine, cond, other, x),
    "mod": _mod,
    "multiply": lambda engine, x, y: _timed(x, y, q.multiply(x.sql, y.sql)),
    "negative": lambda engine, x: _timed(x, _NONE, q.negative(x.sql)),
    "pmax": partial(_extreme, True),
    "pmin": partial(_extreme, False),
    "power": power,
    "round": _round,
    "sign": lambda engine, x: Value(q.cast(exp.Sign(this=x.sql))),
    "sin": partial(_plain, exp.Sin, None),
    "sqrt": partial(_plain, exp.Sqrt, lambda x: q.at_least(x, 0)),
    "subtract": lambda engine, x, y: _timed(x, y, q.subtract(x.sql, y.sql)),
    "tan": partial(_plain, exp.Tan, None),
    "total_seconds": lambda engine, x: Value(q.divide(x.sql, 1e6)),
    "trunc": _trunc,
    "where": lambda engine, x, cond, other=_NONE: _ifelse(engine, cond, x, other),
}
_COMPARISONS = {"==": q.equal, "!=": q.unequal, "<": q.less, "<=": q.at_most}
_COMPARISONS |= {">": q.greater, ">=": q.at_least}
FUNCTIONS |= {name: partial(_compare, operator) for name, operator in _COMPARISONS.items()}
_PARTS = "year", "month", "day", "dayofyear", "dayofweek", "hour"
FUNCTIONS |= {part: partial(_date_part, part) for part in _PARTS}

SYNONYMS = {"absolute": "abs", "fabs": "abs", "ceiling": "ceil", "rint": "round", "dt": "I"}
SYNONYMS |= {"maximum": "pmax", "minimum": "pmin", "np.where": "ifelse", "weekday": "dayofweek"}
SYNONYMS |= {"_among": "isin", "_is_na": "isna", "isnan": "isna", "isnull": "isna"}
SYNONYMS |= {"notnull": "notna", "a_min": "lower", "a_max": "upper", "min": "lower", "max": "upper"}
# The rest are formulas in those, of the arguments x and y.
DERIVED = {
    "arccosh": "log(x + sqrt(x * x - 1))",
    "arcsinh": "sign(x) * log(abs(x) + sqrt(x * x + 1))",
    "arctanh": "log((1 + x) / (1 - x)) / 2",
    "cbrt": "sign(x) * abs(x) ** (1 / 3)",
    "cosh": "(exp(x) + exp(-x)) / 2",
    "exp2": "2**x",
    "expm1": "exp(x) - 1",
    "floor_divide": "floor((x - x % y) / y + 0.5)",
    "fmax": "pmax(x.fillna(y), y.fillna(x))",
    "fmin": "pmin(x.fillna(y), y.fillna(x))",
    "heaviside": "ifelse(x == 0, y, (sign(x) + 1) / 2)",
    "hypot": "sqrt(x * x + y * y)",
    "log1p": "log(1 + x)",
    "logaddexp": "pmax(x, y) + log(1 + exp(-abs(x - y)))",
    "nan_to_num": "x.fillna(0)",
    "notna": "~x.isna()",
    "quarter": "floor((x.month + 2) / 3)",
    "reciprocal": "1 / x",
    "sinh": "(exp(x) - exp(-x)) / 2",
    "square": "x * x",
    "tanh": "1 - 2 / (exp(2 * x.clip(-20, 20)) + 1)",
}
