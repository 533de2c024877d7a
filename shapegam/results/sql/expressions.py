"""A formula's expression, from Python's tree to sqlglot's."""

import ast
import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shapegam.formula import vocabulary
from shapegam.formula.expressions import Expression
from shapegam.results.sql.engines import Engine
from shapegam.results.sql.functions import DERIVED, FUNCTIONS, SYNONYMS
from shapegam.results.sql.nodes import Untranslatable
from shapegam.results.sql.pieces import Pieces
from shapegam.results.sql.transforms import name_of, transformed
from shapegam.results.sql.values import Value, constant

_NAMES: dict[type, str] = {ast.Add: "add", ast.Sub: "subtract", ast.USub: "negative", ast.UAdd: "I"}
_NAMES |= {ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
_NAMES |= {ast.Mod: "mod", ast.FloorDiv: "floor_divide"}
_NAMES |= {ast.BitAnd: "logical_and", ast.BitOr: "logical_or", ast.Invert: "logical_not"}
_NAMES |= {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_METHODS = vocabulary.METHODS | {"map", "isnull", "notnull"}
_UNKNOWN = "it has no translation. Compute it as a column, and fit again"
_LEARNT = re.compile(r"learnt\[(\d+)\]\.transform")


class _Refused(Untranslatable):
    """One whose message names the piece already."""


class Translator:
    """`columns` are the values of the expression's columns, and `names` those of plain names."""

    def __init__(
        self,
        engine: Engine,
        expression: Expression,
        columns: Mapping[str, Value],
        names: Mapping[str, Value] | None = None,
    ) -> None:
        self.engine, self.expression = engine, expression
        self.columns, self.names = columns, names or {}

    def result(self) -> Value | Pieces:
        """The whole expression, which may be a basis of several columns."""
        return self._visit(ast.parse(self.expression.source, mode="eval").body)

    def _value(self, node: ast.expr) -> Value:
        value = self._visit(node)
        if isinstance(value, Pieces):
            raise _Refused(f"of {self._shown(node)}: a basis is not translated inside a call")
        return value

    def _visit(self, node: ast.expr) -> Value | Pieces:
        words = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        if not words & {"Q", *self.names}:
            part: Any = replace(self.expression, source=ast.unparse(node), columns=())
            return constant(self.engine, part.run(None))
        try:
            return self._translated(node)
        except _Refused:
            raise
        except Untranslatable as error:
            raise _Refused(f"of {self._shown(node)}: {error}") from None

    def _translated(self, node: ast.expr) -> Value | Pieces:
        match node:
            case ast.Name(name):
                return self.names[name]
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self.columns[name]
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._apply(_NAMES.get(type(operator), ""), [left, right], [])
            case ast.UnaryOp(sign, operand):
                return self._apply(_NAMES.get(type(sign), ""), [operand], [])
            case ast.Attribute(owner, name) if name in _METHODS:
                return self._apply(name, [owner], [])
            case ast.Call(function, arguments, keywords):
                return self._call(function, arguments, keywords)
        raise Untranslatable(_UNKNOWN)

    def _call(
        self, function: ast.expr, arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> Value | Pieces:
        name = ast.unparse(function)
        if name.partition(".")[0] in self.expression.outside:  # whatever it is called
            raise Untranslatable(_UNKNOWN)
        if found := _LEARNT.fullmatch(name):
            if not arguments:
                raise Untranslatable("its variable must be the first argument, without a name")
            x, *rest = map(self._value, arguments)
            options = {str(each.arg): self._value(each.value).constant for each in keywords}
            learnt = self.expression.learnt[int(found[1])]
            return transformed(self.engine, learnt, x, [each.constant for each in rest], options)
        if name.removeprefix("np.") in vocabulary.NUMPY_FUNCTIONS or name in vocabulary.FUNCTIONS:
            return self._apply(SYNONYMS.get(name, name.removeprefix("np.")), arguments, keywords)
        if isinstance(function, ast.Attribute) and function.attr in _METHODS:
            return self._apply(function.attr, [function.value, *arguments], keywords)
        raise Untranslatable(_UNKNOWN)

    def _apply(self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Value:
        name, given = SYNONYMS.get(name, name), [self._value(each) for each in arguments]
        options = {SYNONYMS.get(str(k.arg), str(k.arg)): self._value(k.value) for k in keywords}
        if name in DERIVED:
            formula = Expression(name, DERIVED[name], ())
            if options or len(given) != len(formula.words & {"x", "y"}):
                raise Untranslatable("it is translated without options")
            inner = Translator(self.engine, formula, {}, dict(zip("xy", given, strict=False)))
            return inner._value(ast.parse(formula.source, mode="eval").body)
        if name not in FUNCTIONS:
            raise Untranslatable(_UNKNOWN)
        try:
            inspect.signature(FUNCTIONS[name]).bind(self.engine, *given, **options)
        except TypeError:
            raise Untranslatable("it is not translated with these arguments") from None
        return FUNCTIONS[name](self.engine, *given, **options)

    def _shown(self, node: ast.expr) -> str:
        """A piece, about as the user wrote it."""
        source = re.sub(r"\bQ\((['\"])(.*?)\1\)", r"\2", ast.unparse(node)).replace("_count", "")
        return _LEARNT.sub(lambda found: name_of(self.expression.learnt[int(found[1])]), source)
