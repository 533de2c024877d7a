"""Pieces of sqlglot's tree that read the same in every dialect.

Trees share their parts, which sqlglot copies apart when it writes them. They are kept shallow:
before 3.46, SQLite's parser overflows at about 30 nested brackets.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from sqlglot import exp

from shapegam.errors import InputError

Node = Any  # sqlglot's base class has had several names

NULL = exp.Null()
_RUN = 40  # operands in a row; engines count each as a level, and allow 1,000


class Untranslatable(InputError):
    """A piece has no SQL. The message completes "... because", and its catcher names the term."""


def number(value: Node | float) -> Node:
    """A double. Without an exponent, most engines would read a decimal or an integer."""
    if hasattr(value, "sql"):
        return value
    digits = repr(abs(float(value))).removesuffix(".0")
    literal = exp.Literal(this=digits if "e" in digits else digits + "e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def integer(value: int) -> Node:
    """A whole number of any length."""
    return exp.Literal.number(int(value))


def text(value: str) -> Node:
    """A string, which sqlglot quotes."""
    return exp.Literal.string(value)


def call(name: str, *arguments: Node | float) -> Node:
    """A function that is written as it is named here."""
    return exp.Anonymous(this=name, expressions=[number(each) for each in arguments])


def cast(value: Node, kind: str = "double") -> Node:
    """A conversion to one of sqlglot's types."""
    return exp.Cast(this=value, to=exp.DataType.build(kind))


def _operand(value: Node | float, bare: tuple[type, ...] = ()) -> Node:
    node = number(value)
    compound = isinstance(node, exp.Binary | exp.Not | exp.In) and not isinstance(node, bare)
    return exp.Paren(this=node) if compound else node


def _operator(
    kind: type, left: tuple[type, ...], right: tuple[type, ...], **options: bool
) -> Callable[[Node | float, Node | float], Node]:
    """`left` and `right` are the operators that need no brackets on that side."""
    return lambda a, b: kind(this=_operand(a, left), expression=_operand(b, right), **options)


_PRODUCTS = exp.Mul, exp.Div
_SUMS = exp.Add, exp.Sub, *_PRODUCTS
_TESTS = exp.Predicate, exp.Not
add, subtract = (_operator(kind, _SUMS, _PRODUCTS) for kind in (exp.Add, exp.Sub))
multiply, divide = _operator(exp.Mul, _PRODUCTS, ()), _operator(exp.Div, _PRODUCTS, (), typed=True)
equal, unequal, less, at_most, greater, at_least = (
    _operator(kind, _SUMS, _SUMS) for kind in (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
)
both, either = (_operator(kind, (kind, *_TESTS), _TESTS) for kind in (exp.And, exp.Or))
joined = _operator(exp.DPipe, (exp.DPipe,), ())
remainder = _operator(exp.Mod, (), ())


def negative(value: Node) -> Node:
    """Minus a value."""
    return exp.Neg(this=_operand(value))


def floor(value: Node) -> Node:
    """The whole number at or below a value."""
    return exp.Floor(this=value)


def is_null(value: Node) -> Node:
    """Whether a value is NULL."""
    return exp.Is(this=_operand(value), expression=NULL)


def negation(test: Node) -> Node:
    """The opposite of a test, or NULL where that is."""
    return exp.Not(this=exp.Paren(this=test))


def among(value: Node, keys: Sequence[Node]) -> Node:
    """Whether a value is one of the keys."""
    return exp.In(this=_operand(value), expressions=list(keys)) if keys else equal(0, 1)


def coalesce(*values: Node | float) -> Node:
    """The first value that is not NULL."""
    return call("COALESCE", *values)


def case(
    branches: Iterable[tuple[Node, Node | float]],
    otherwise: Node | float = NULL,
    subject: Node = None,
) -> Node:
    """The value of the first test that holds, or of the first key that equals `subject`."""
    ifs = [exp.If(this=test, true=number(value)) for test, value in branches]
    default = None if otherwise is NULL else number(otherwise)
    return exp.Case(this=subject, ifs=ifs, default=default) if ifs else number(otherwise)


def in_runs(combine: Callable[[Sequence[Node]], Node], parts: Sequence[Node]) -> Node:
    """Any number of parts, combined a few at a time."""
    while len(parts) > 1:
        runs = (parts[k : k + _RUN] for k in range(0, len(parts), _RUN))
        parts = [combine(run) if len(run) > 1 else run[0] for run in runs]
    return parts[0]


def total(parts: Sequence[Node]) -> Node:
    """A sum."""
    return in_runs(lambda run: reduce(add, run), parts or [number(0)])


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Horner's rule, for coefficients from the constant up."""
    highest = max((k for k, each in enumerate(coefficients) if each), default=0)
    result = number(coefficients[highest])
    for each in reversed(coefficients[:highest]):
        result = add(multiply(result, x), each) if each else multiply(result, x)
    return result


def shifted(x: Node, origin: float) -> Node:
    """x less a constant."""
    return subtract(x, origin) if origin > 0 else add(x, -origin) if origin else x
