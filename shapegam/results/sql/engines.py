"""What differs between databases, beyond the spellings that sqlglot knows.

Numbers are doubles, truth values are 0 and 1, and dates and durations are microseconds.
"""

import unicodedata
from collections.abc import Callable, Sequence
from fractions import Fraction

import sqlglot
from sqlglot import exp

from shapegam.errors import check_choice
from shapegam.results.sql import nodes as q
from shapegam.results.sql.nodes import Node, Untranslatable, call, cast, integer, text

DAY = 86_400e6
_UNITS = {"D": DAY, "s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_NOT_SQL = "", "dax", "prql", "solr", "tableau"
_EPOCH = text("1970-01-01")
_MICROSECONDS: dict[str, Callable[[Node], Node]] = {
    "bigquery": lambda x: call("UNIX_MICROS", call("TIMESTAMP", x)),
    "clickhouse": lambda x: call("toUnixTimestamp64Micro", call("toDateTime64", x, integer(6))),
    "mysql": lambda x: call("TIMESTAMPDIFF", exp.var("MICROSECOND"), _EPOCH, x),
    "redshift": lambda x: call("DATEDIFF", exp.var("MICROSECOND"), _EPOCH, x),
    "snowflake": lambda x: call("DATE_PART", exp.var("EPOCH_MICROSECOND"), x),
    "spark": lambda x: call("UNIX_MICROS", cast(x, "timestamptz")),
    "trino": lambda x: call("ROUND", q.multiply(call("TO_UNIXTIME", x), 1e6)),
    "tsql": lambda x: call("DATEDIFF_BIG", exp.var("MICROSECOND"), _EPOCH, x),
}
_KIN = {"athena": "trino", "presto": "trino", "databricks": "spark", "fabric": "tsql"}
_HAVE_NAN = "bigquery", "duckdb", "postgres", "redshift", "snowflake", "spark", "trino"


class Engine:
    """Standard SQL, as far as it goes."""

    least, greatest = "LEAST", "GREATEST"
    binds = False  # a subquery's FROM can see the outer row

    def __init__(self, dialect: str, duration_unit: str | None) -> None:
        self.dialect, self.duration_unit = _KIN.get(dialect, dialect), duration_unit

    def column(self, name: str) -> Node:
        """A column by its exact name."""
        return exp.Column(this=exp.Identifier(this=name, quoted=True))

    def exact(self, value: float) -> Node:
        """A constant that is right to its last bit, as one in a comparison must be."""
        return q.number(value)

    def infinity(self) -> Node:
        """Infinity, or NULL if there is none."""
        return cast(text("Infinity")) if self.dialect in _HAVE_NAN else q.NULL

    def without_nan(self, x: Node) -> Node:
        """A number, with NULL for NaN."""
        if self.dialect in ("bigquery", "trino"):  # where NaN does not equal itself
            return q.case([(q.equal(x, x), x)])
        return call("NULLIF", x, cast(text("NaN"))) if self.dialect in _HAVE_NAN else x

    def not_a_number(self, column: Node) -> Node | None:
        """Whether a column holds text in place of a number, if that would pass unnoticed."""
        return None

    def label(self, column: Node) -> Node:
        """A column's text without the blanks around it."""
        return call("TRIM", column)

    def spellings(self, label: str) -> list[Node]:
        """Constants for the texts that are read as this label: accents may be marks apart."""
        forms = dict.fromkeys([label, unicodedata.normalize("NFD", label)])
        return [self.string(form) for form in forms]

    def string(self, value: str) -> Node:
        """A constant to compare with, in which case counts."""
        if self.dialect == "tsql":
            return exp.Collate(
                this=exp.National(this=value), expression=exp.var("Latin1_General_BIN2")
            )
        if self.dialect == "mysql":
            literal = exp.Introducer(this="_utf8mb4", expression=text(value))
            return exp.Collate(this=literal, expression=exp.var("utf8mb4_bin"))
        return text(value)

    def date(self, column: Node) -> Node:
        """The microseconds since 1970, in UTC."""
        if self.dialect not in _MICROSECONDS:
            raise Untranslatable(f"dates are not translated for {self.dialect}")
        return cast(_MICROSECONDS[self.dialect](column))

    def duration(self, column: Node) -> Node:
        """The microseconds in a column of durations."""
        if self.duration_unit is None:
            return self.interval(column)
        count = call("NULLIF", column, integer(-(2**63)))  # how pandas writes NaT
        if self.duration_unit == "ns":
            return q.divide(cast(count), 1e3)
        return q.multiply(cast(count), _UNITS[self.duration_unit])

    def interval(self, column: Node) -> Node:
        """The microseconds in a column of the engine's own type for durations."""
        raise Untranslatable(
            f"{self.dialect} holds durations as plain numbers. Give their unit, as in "
            "duration_unit='us'; pandas writes them in the column's `.dt.unit`"
        )

    def local(self, moment: Node, zone: str) -> Node:
        """A moment as the clocks of a zone show it."""
        raise Untranslatable(f"the time zone {zone} is not translated for {self.dialect}")

    def calendar(self, part: str, days: Node) -> Node:
        """The year, month, day or dayofyear of a whole number of days since 1970."""
        start, days = cast(_EPOCH, "date"), cast(days, "int")
        day = exp.DateAdd(this=start, expression=days, unit=exp.var("DAY"))
        if self.dialect in ("duckdb", "postgres"):
            day = q.add(start, days)
        if part == "dayofyear" and self.dialect in ("mysql", "spark", "snowflake"):
            return cast(call("DAYOFYEAR", day))
        short = part == "dayofyear" and self.dialect in ("postgres", "redshift", "trino")
        return cast(exp.Extract(this=exp.var("DOY" if short else part.upper()), expression=day))

    def remainder(self, x: Node, y: Node) -> Node:
        """What is left of x by a y that is not 0, with the sign of either."""
        if self.dialect in ("duckdb", "mysql", "spark", "trino"):  # whose % is exact on doubles
            return q.remainder(x, y)
        return q.subtract(x, q.multiply(y, q.floor(q.divide(x, y))))

    def extreme(self, largest: bool, parts: Sequence[Node | float]) -> Node:
        """The largest or least of values that are not NULL; engines differ on those that are."""
        name = self.greatest if largest else self.least
        return q.in_runs(lambda run: call(name, *run), [q.number(part) for part in parts])

    def lookup(self, subject: Node, pairs: Sequence[tuple[Node, Node]], otherwise: Node) -> Node:
        """The value that is paired with the subject."""
        return q.case(pairs, otherwise, subject)

    def let(self, value: Node, body: Callable[[Node], Node]) -> Node:
        """A body that uses a long value many times, with the value written once if that can be."""
        if not self.binds:
            return body(value)
        name = exp.to_identifier("shapegam_link")
        inner = exp.Select(expressions=[exp.Alias(this=value, alias=name)])
        outer = exp.Select(expressions=[body(exp.Column(this=name))])
        return exp.Subquery(this=outer.from_(inner.subquery("shapegam", copy=False), copy=False))


class Postgres(Engine):
    """Its EPOCH reads dates and intervals alike."""

    binds = True

    def label(self, column: Node) -> Node:
        return call("BTRIM", cast(column, "text"), exp.ByteString(this=" \t\n\r"))

    def date(self, column: Node) -> Node:
        return call("ROUND", cast(q.multiply(call("DATE_PART", text("epoch"), column), 1e6)))

    interval = date


class DuckDB(Engine):
    """It has all that is needed to read labels and times as `predict` does."""

    binds = True

    def label(self, column: Node) -> Node:
        blanks = r"[\t-\r\x1c-\x1f\x85\pZ\x{200b}\x{feff}]+"
        pattern = text(rf"^{blanks}|{blanks}$|[\x00\x{{200b}}\x{{feff}}]|\x1b\[[\d;]*m")
        bare = call("REGEXP_REPLACE", cast(column, "text"), pattern, text(""), text("g"))
        return call("NFC_NORMALIZE", bare)

    def spellings(self, label: str) -> list[Node]:
        return [text(label)]

    def date(self, column: Node) -> Node:
        return cast(call("EPOCH_US", column))

    interval = date

    def local(self, moment: Node, zone: str) -> Node:
        if zone.startswith("UTC"):  # a fixed offset, whose sign DuckDB may read the other way
            return super().local(moment, zone)
        instant = call("TO_TIMESTAMP", q.floor(q.divide(moment, 1e6)))
        return self.date(call("TIMEZONE", text(zone), instant))

    def lookup(self, subject: Node, pairs: Sequence[tuple[Node, Node]], otherwise: Node) -> Node:
        """Its CASE works the subject out again for each key, so long tables are lists."""
        if len(pairs) < 8 or any(value.find(exp.Column) for _, value in pairs):
            return super().lookup(subject, pairs, otherwise)
        keys, values = (exp.Array(expressions=list(side)) for side in zip(*pairs, strict=True))
        found = call("LIST_EXTRACT", values, call("LIST_POSITION", keys, subject))
        return found if otherwise is q.NULL else q.coalesce(found, otherwise)


class SQLite(Engine):
    """It has no dates, no NaN and no fixed types."""

    least, greatest, binds = "MIN", "MAX", True

    def column(self, name: str) -> Node:
        """In backticks: in double quotes, the name of a column that is absent would be a string."""
        return exp.Column(this=exp.Var(this="`{}`".format(name.replace("`", "``"))))

    def exact(self, value: float) -> Node:
        """A ratio of whole numbers, as SQLite can misread a decimal by one bit."""
        if value % 1 == 0:
            return q.number(value)
        top, bottom = Fraction(repr(float(value))).as_integer_ratio()
        if max(abs(top), bottom) > 2**53:
            top, bottom = float(value).as_integer_ratio()
        result = cast(integer(top))
        while bottom > 1:
            result, bottom = q.divide(result, integer(min(bottom, 2**62))), bottom >> 62
        return result

    def infinity(self) -> Node:
        return exp.Literal(this="9e999", is_string=False)

    def not_a_number(self, column: Node) -> Node:
        numeric = exp.DataType(this=exp.DataType.Type.USERDEFINED, kind="NUMERIC")
        return q.unequal(column, exp.Cast(this=column, to=numeric))

    def label(self, column: Node) -> Node:
        for invisible in (0x200B, 0xFEFF):
            column = call("REPLACE", column, call("CHAR", integer(invisible)), text(""))
        blanks = (integer(code) for code in range(0x3001) if chr(code).isspace())
        return call("TRIM", column, call("CHAR", *blanks))

    def date(self, column: Node) -> Node:
        """From ISO text. Its own functions round to milliseconds, so the fraction is read apart."""
        head, tail = (
            call("SUBSTR", column, integer(1), integer(19)),
            call("SUBSTR", column, integer(20)),
        )
        whole = q.joined(head, call("LTRIM", tail, text(".0123456789")))
        fraction = call("ROUND", q.multiply(cast(q.joined(text("0"), tail)), 1e6))
        return q.add(q.multiply(call("STRFTIME", text("%s"), whole), 1e6), fraction)

    def calendar(self, part: str, days: Node) -> Node:
        code = {"year": "%Y", "month": "%m", "day": "%d", "dayofyear": "%j"}[part]
        return cast(call("STRFTIME", text(code), q.multiply(days, 86_400), text("unixepoch")))

    def remainder(self, x: Node, y: Node) -> Node:
        return call("MOD", x, y)


def engine_for(dialect: str, duration_unit: str | None) -> Engine:
    """The engine of one of sqlglot's dialects."""
    own = {"duckdb": DuckDB, "sqlite": SQLite, "postgres": Postgres}
    others = (each.value for each in sqlglot.Dialects if each.value not in _NOT_SQL)
    check_choice("dialect", dialect, dict.fromkeys([*own, *_MICROSECONDS, *others]))
    check_choice("duration_unit", duration_unit, (None, *_UNITS))
    return own.get(dialect, Engine)(dialect, duration_unit)
