"""Expressions over columns. All that they learn from the training rows is frozen into them."""

import ast
import builtins
import datetime
import re
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import patsy

from shapegam.errors import FormulaError, InputError, ShapeGAMError, suggestion
from shapegam.formula.batches import depends_on_batch
from shapegam.formula.column import Column, Form, read_column
from shapegam.formula.dialect import python_source
from shapegam.formula.syntax import Atom, Token
from shapegam.formula.table import Table
from shapegam.formula.vocabulary import (
    ADVICE,
    FUNCTIONS,
    METHODS,
    NUMPY_FUNCTIONS,
    R_SPELLINGS,
    SEES_MISSING,
    SETS_MISSING,
    TRAINING_ONLY,
    Contrasted,
)
from shapegam.support.arrays import Array
from shapegam.terms.shapes import MENUS, SHAPES

_PASS_NAN = ("I", "abs", "exp", "log", "log1p", "sqrt", "_count")
_compile = cache(compile)


def restored(kind: type, state: Mapping[str, Any]) -> Any:
    """A fitted patsy transform, from its class and its attributes."""
    transform = kind()
    vars(transform).update(state)
    return transform


class _Call:
    """Unpickles as the result of a call, for what plain pickle refuses."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


@dataclass(frozen=True, eq=False)
class Expression:
    """Python source in which `Q('name')` is a column and `learnt[k]` a fitted patsy transform.

    `outside` holds the caller's own objects that it needs. `whole_column` marks one whose value
    in a row depends on the other rows; `witness` holds training rows on which that is yet to be
    checked. `forms` says how each column was held in training.
    """

    label: str
    source: str
    columns: tuple[str, ...]
    learnt: tuple[Any, ...] = ()
    outside: Mapping[str, Any] = field(default_factory=dict)
    whole_column: bool = False
    witness: dict[str, Column] | None = None
    forms: Mapping[str, Form] = field(default_factory=dict)

    @cached_property
    def rowwise(self) -> bool:
        """Whether new rows get the values that they would have had in training."""
        if self.witness is None:
            return not self.whole_column
        return not depends_on_batch(self.run, Table.of(self.witness))

    @cached_property
    def words(self) -> set[str]:
        """The names of the functions, methods and constants in it."""
        nodes = () if self.bare else ast.walk(ast.parse(self.source, mode="eval"))
        return {getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes}

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle cannot take lambdas or functions from a notebook.
        outside = _Call(cloudpickle.loads, cloudpickle.dumps(self.outside))
        learnt = tuple(_Call(restored, type(each), vars(each)) for each in self.learnt)
        own = self.label, self.source, self.columns, learnt
        return Expression, (*own, outside, not self.rowwise, None, self.forms)

    @cached_property
    def bare(self) -> bool:
        """Whether the expression is just a column."""
        return len(self.columns) == 1 and self.source == f"Q({self.columns[0]!r})"

    def run(self, table: Table) -> Any:
        """The raw value."""
        names = FUNCTIONS | dict(self.outside)
        names["Q"] = lambda name: table[name].conformed(self.forms.get(name), name).series()
        names |= {"learnt": self.learnt, "__builtins__": {}}
        try:
            with np.errstate(all="ignore"):  # the caller names the offending value instead
                return eval(_compile(self.source, "<formula>", "eval"), names)
        except ShapeGAMError:
            raise
        except Exception as error:
            texts = [name for name in self.columns if table[name].kind == "text"]
            hint = "".join(f" {c!r} holds text such as {table[c].levels[0]!r}." for c in texts)
            unexpected = r"\S+\(\) got an unexpected keyword argument"
            cause = re.sub(unexpected, "there is no option", str(error))
            raise FormulaError(f"Cannot compute {self.label}: {cause}.{hint}") from error

    @cached_property
    def needed(self) -> set[str]:
        """Its columns, bar those that only feed arithmetic in a branch of ifelse()."""
        if "ifelse" not in self.words:
            return set(self.columns)
        return set(_needed_columns(ast.parse(self.source, mode="eval").body, False, True))

    def complete(self, table: Table) -> Array:
        """The rows that have all that the expression needs."""
        keep = np.ones(table.n, dtype=bool)
        if not self.words & SEES_MISSING:
            for name in self.needed:
                keep &= ~np.isnan(table[name].values)
        return keep

    def known(self, table: Table) -> Array:
        """The rows in which it has a value."""
        if not self.words & {*SEES_MISSING, *SETS_MISSING, "ifelse"}:
            return self.complete(table)
        gaps = np.isnan(self.evaluate(table).values)
        return ~(gaps if gaps.ndim == 1 else np.logical_or.reduce(gaps, axis=1))

    def evaluate(self, table: Table) -> Column:
        """The value in each row, missing where an input is."""
        if self.bare:
            return table[self.columns[0]]
        keep = self.complete(table)
        if not keep.any():
            return Column(np.full(table.n, np.nan))
        raw = self.run(table.take(keep))
        while isinstance(raw, Contrasted):
            raw = raw.data
        if np.ndim(raw) == 0 or len(raw) != keep.sum():
            raise FormulaError(
                f"{self.label} gives {raw!r:.60}; a term needs one value for each row."
            )
        column = read_column(np.asarray(raw, float) if np.ndim(raw) == 2 else raw, self.label)
        values = np.full((table.n, *column.values.shape[1:]), np.nan)
        values[keep] = column.values
        if np.isnan(column.values).any() and not self.words & (SEES_MISSING | SETS_MISSING):
            whole = np.all([~np.isnan(table[name].values) for name in self.columns], axis=0)
            if len(undefined := np.nonzero(np.isnan(values.T) & whole)[-1]):
                self.refuse(table, undefined[0], "undefined")
        exact = None if column.exact is None else np.full(table.n, None)
        if exact is not None:
            exact[keep] = column.exact
        return Column(values, column.kind, column.levels, exact=exact)

    def refuse(self, table: Table, row: int, what: str) -> None:
        """Raise the error for a value that cannot be used."""
        inputs = ", ".join(f"{name} = {table[name].series()[row]}" for name in self.columns)
        raise InputError(
            f"{self.label} is {what} in row {table.label(row)!r}, where {inputs}. "
            "Every value must be finite: correct that row, or set it to missing."
        )


def _needed_columns(node: ast.AST, in_branch: bool, passes_nan: bool) -> Iterator[str]:
    """The columns whose missing values would not simply come out as missing, where they count."""
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if isinstance(node, ast.Call) and name == "Q":
        if not (in_branch and passes_nan):
            yield ast.literal_eval(node.args[0])
    elif isinstance(node, ast.Call) and name == "ifelse" and not node.keywords:
        for place, argument in enumerate(node.args):
            yield from _needed_columns(argument, True, passes_nan and place > 0)
    else:
        arithmetic = isinstance(node, ast.BinOp | ast.UnaryOp) or name in _PASS_NAN
        for child in ast.iter_child_nodes(node):
            yield from _needed_columns(child, in_branch, passes_nan and arithmetic)


def label_of(atom: Atom) -> str:
    """The atom as patsy prints it."""
    if len(atom.tokens) == 1:
        return atom.tokens[0].text
    # patsy's printer knows only Python's tokens.
    foreign = re.compile(r"!|&&|\|\||\$|%.+|.*L", re.DOTALL)
    hidden = {k for k, t in enumerate(atom.tokens) if t.column or foreign.fullmatch(t.text)}
    stand_ins = " ".join(f"_{k}_" if k in hidden else t.text for k, t in enumerate(atom.tokens))
    try:
        label = patsy.EvalFactor(stand_ins).name()
    except (patsy.PatsyError, tokenize.TokenError):
        label = stand_ins
    typed = {str(k): atom.tokens[k].text for k in hidden}
    return re.sub(r"_(\d+)_", lambda match: typed.get(match[1], match[0]), label)


def untrained(atom: Atom, table: Table, scope: Mapping[str, Any]) -> Expression:
    """The expression of an atom, with the caller's constants written into it."""
    columns = tuple(dict.fromkeys(token.column for token in atom.tokens if token.column))
    if len(atom.tokens) == 1 and columns:
        return Expression(atom.tokens[0].text, atom.source, columns)
    outside: dict[str, Any] = {}
    pieces = []
    for token, after in zip(atom.tokens, [*atom.tokens[1:], Token("end", "", 0)], strict=True):
        piece = f"Q({token.column!r})" if token.column else token.text
        if token.kind == "name" and after.text != "=" and not piece.startswith("."):
            piece = _resolve(piece, after.text == "(", table, scope, outside)
        elif token.kind == "name" and after.text == "=":
            piece = piece.replace(".", "_")
        elif token.kind == "number":
            piece = piece.removesuffix("L")
        pieces.append(piece)
    try:
        source = python_source(pieces)
    except SyntaxError as error:
        typed = " ".join(token.text for token in atom.tokens)
        raise FormulaError(
            f"Cannot read {typed}: {error.msg}. Odd names go in `backticks`."
        ) from None
    return Expression(label_of(atom), source, columns, outside=outside)


def _resolve(
    name: str, called: bool, table: Table, scope: Mapping[str, Any], outside: dict[str, Any]
) -> str:
    """Source for a name that is not a column."""
    name = name if name in scope else R_SPELLINGS.get(name, name)
    root, dot, rest = name.partition(".")
    if name in ("True", "False", "None", "and", "or", "not", "in", "if", "else", "is"):
        return name
    own = FUNCTIONS | TRAINING_ONLY
    value = scope.get(root, _resolve)
    is_function = callable(value) and not isinstance(value, np.ufunc | type)
    overridden = is_function and root in scope and root not in ("C", "I")
    if root in own and not overridden and (called or dot or root not in scope):
        if root in TRAINING_ONLY:
            outside[root] = own[root]
        return name
    if value is np:
        return "np" + dot + rest
    if root in scope and (callable(value) or dot or not called):
        if not dot and np.ndim(value) > 0 and len(value) == table.n > 20:
            raise FormulaError(f"{root!r} is a variable, not a column; add it to the table.")
        if not dot and (written := literal(value)):
            return f"({written})"
        outside[root] = value
    elif hasattr(builtins, root) and (called or root in ("str", "bool")):
        outside[root] = getattr(builtins, root)
    elif called and root in (*SHAPES, *MENUS, "offset"):
        raise FormulaError(f"{root}() must be a term of its own, as in 'y ~ {root}(x) + z'.")
    elif called and name in ADVICE:
        raise FormulaError(f"{name}() cannot be used here. {ADVICE[name]}")
    elif called and (not dot or root in ("as", "is")):
        known = [*list(SHAPES)[2:], *MENUS, "offset", *(each for each in own if each[0] != "_")]
        hint = f"{suggestion(root, known)} Shapes are {', '.join(known[:11])}."
        raise FormulaError(f"There is no function {name}().{hint}")
    else:
        raise table.unknown(name)
    return name


def literal(value: Any) -> str:
    """Source for a number, a string, a date or a list of them; otherwise nothing."""
    if isinstance(value, datetime.date | np.datetime64):
        return f"_date({pd.Timestamp(value).isoformat()!r})"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return f"_duration({pd.Timedelta(value).isoformat()!r})"
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        items = [literal(item) for item in value]
        return f"[{', '.join(items)}]" if all(items) else ""
    return repr(value) if isinstance(value, int | float | str | None) else ""


_ARITHMETIC = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Constant),
    *(ast.List, ast.Tuple, ast.Load, ast.operator, ast.unaryop, ast.cmpop),
)


def not_on_the_list(expression: Expression) -> str:
    """The first piece that is not arithmetic, a listed function or a name in `outside`."""
    names = {"Q", *FUNCTIONS, *expression.outside} - {"np"}

    def check(node: ast.AST) -> str:
        if isinstance(node, ast.Name):
            return "" if node.id in names else node.id
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if owner == "np":
                return "" if node.attr in NUMPY_FUNCTIONS else ast.unparse(node)
            learnt = map("learnt[{}]".format, range(len(expression.learnt)))
            if node.attr == "transform" and owner in learnt:
                return ""
            return check(node.value) if node.attr in METHODS else f".{node.attr}"
        if not isinstance(node, _ARITHMETIC):
            return ast.unparse(node)
        return next(filter(None, map(check, ast.iter_child_nodes(node))), "")

    return check(ast.parse(expression.source, mode="eval"))
