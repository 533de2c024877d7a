"""Expressions over columns. All that they learn from the training rows is frozen into them."""

import ast
import builtins
import math
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import patsy
import patsy.builtins

from shapegam.curve import Array
from shapegam.errors import FormulaError, InputError, ShapeGAMError, suggestion
from shapegam.formula.syntax import Atom, Token
from shapegam.formula.table import Column, Table, read_column
from shapegam.problem import written_out
from shapegam.shapes import MENUS, SHAPES

# The fixed list: all that a saved formula may call. Each works on one row at a time.
NUMPY_FUNCTIONS = frozenset(
    """abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil clip cos
    cosh divide e exp exp2 expm1 fabs floor fmax fmin heaviside hypot inf isfinite isin isnan log
    log10 log1p log2 logaddexp logical_and logical_not logical_or maximum minimum mod multiply nan
    nan_to_num negative pi power reciprocal rint round sign sin sinh sqrt square subtract tan tanh
    trunc where""".split()  # noqa: SIM905
)
METHODS = frozenset(
    """abs astype between clip day dayofweek dayofyear days dt fillna hour isin isna month notna
    quarter round total_seconds weekday year""".split()  # noqa: SIM905
)
_BARE = "abs cos exp expm1 log log10 log1p log2 sin sqrt tanh".split()  # noqa: SIM905
FUNCTIONS = {name: getattr(np, name) for name in _BARE} | {
    "np": np,
    "I": patsy.builtins.I,
    "float": float,
    "int": int,
    "inf": math.inf,
    "nan": math.nan,
}
TRANSFORMS = {
    name: getattr(patsy.builtins, name)
    for name in ("center", "standardize", "scale", "bs", "cr", "cc", "te")
}
_SEES_MISSING = {"fillna", "isna", "notna", "isnull", "notnull", "isnan", "nan_to_num", "isfinite"}


class Contrasted(NamedTuple):
    """What `C()` returns."""

    data: Any
    contrast: Any = None
    levels: Any = None


_TRAINING_ONLY = TRANSFORMS | {"C": Contrasted}
_TRAINING_ONLY |= {
    name: getattr(patsy, name)
    for name in ("Treatment", "Poly", "Sum", "Helmert", "Diff", "ContrastMatrix")
}


def restored(kind: type, state: Mapping[str, Any]) -> Any:
    """A fitted patsy transform, from its class and its attributes."""
    transform = kind()
    vars(transform).update(state)
    return transform


@dataclass(frozen=True)
class _Transform:
    """Unpickles as its transform, which itself refuses to be pickled."""

    transform: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (type(self.transform), vars(self.transform))


@dataclass(frozen=True)
class _Pickled:
    """Unpickles as its value, which cloudpickle carries."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.value),)


@dataclass(frozen=True, eq=False)
class Expression:
    """Python source in which `Q('name')` is a column and `learnt[k]` a fitted patsy transform.

    `outside` holds the caller's own objects that it needs. `whole_column` marks one whose value
    in a row depends on the other rows.
    """

    label: str
    source: str
    columns: tuple[str, ...]
    learnt: tuple[Any, ...] = ()
    outside: Mapping[str, Any] = field(default_factory=dict)
    whole_column: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle cannot take lambdas or functions from a notebook.
        outside: Any = _Pickled(self.outside) if self.outside else {}
        return Expression, (
            self.label,
            self.source,
            self.columns,
            tuple(map(_Transform, self.learnt)),
            outside,
            self.whole_column,
        )

    @cached_property
    def bare(self) -> bool:
        """Whether the expression is just a column."""
        return len(self.columns) == 1 and self.source == f"Q({self.columns[0]!r})"

    def run(self, table: Table) -> Any:
        """The raw value."""
        names = FUNCTIONS | dict(self.outside)
        names |= {"Q": lambda name: table[name].series(), "learnt": self.learnt, "__builtins__": {}}
        try:
            with np.errstate(all="ignore"):  # the caller names the offending value instead
                return eval(_compiled(self.source), names)
        except ShapeGAMError:
            raise
        except Exception as error:
            texts = [name for name in self.columns if table[name].kind == "text"]
            hint = "".join(f" {c!r} holds text such as {table[c].levels[0]!r}." for c in texts)
            raise FormulaError(f"Cannot compute {self.label}: {error}.{hint}") from error

    def complete(self, table: Table) -> Array:
        """The rows that have all that the expression needs."""
        keep = np.ones(table.n, dtype=bool)
        if not any(word in self.source for word in _SEES_MISSING) or self.bare:
            for name in self.columns:
                keep &= ~np.isnan(table[name].values)
        return keep

    def evaluate(self, table: Table) -> Column:
        """The value in each row, missing where an input is."""
        if self.bare:
            return table[self.columns[0]]
        keep = self.complete(table)
        if not keep.any():
            return Column(np.full(table.n, np.nan))
        raw = self.run(table.take(keep))
        if np.ndim(raw) == 0 or len(raw) != keep.sum():
            raise FormulaError(
                f"{self.label} gives {raw!r:.60}; a term needs one value for each row."
            )
        column = read_column(np.asarray(raw, float) if np.ndim(raw) == 2 else raw, self.label)
        values = np.full((table.n, *column.values.shape[1:]), np.nan)
        values[keep] = column.values
        if np.isnan(column.values).any():
            self.refuse(
                table, np.flatnonzero(keep)[np.nonzero(np.isnan(column.values))[0][0]], "undefined"
            )
        return Column(values, column.kind, column.levels)

    def refuse(self, table: Table, row: int, what: str) -> None:
        """Raise the error for a value that cannot be used."""
        inputs = ", ".join(f"{name} = {table[name].series()[row]}" for name in self.columns)
        raise InputError(
            f"{self.label} is {what} in row {table.index[row : row + 1].tolist()[0]!r}, "
            f"where {inputs}. "
            "Every value must be finite: correct that row, or set it to missing."
        )


@cache
def _compiled(source: str) -> types.CodeType:
    return compile(source, "<formula>", "eval")


def label_of(atom: Atom) -> str:
    """The atom as patsy prints it."""
    if len(atom.tokens) == 1:
        return atom.tokens[0].text
    stand_ins = " ".join(f"_{k}_" if t.column else t.text for k, t in enumerate(atom.tokens))
    label = patsy.EvalFactor(stand_ins).name()
    for k, token in enumerate(atom.tokens):
        label = label.replace(f"_{k}_", token.text, 1) if token.column else label
    return label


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
        pieces.append(piece)
    try:
        source = ast.unparse(ast.parse(" ".join(pieces), mode="eval"))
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
    root, dot, rest = name.partition(".")
    if root in ("True", "False", "None", "and", "or", "not", "in", "if", "else", "is"):
        return name
    own = FUNCTIONS | _TRAINING_ONLY
    value = scope.get(root, _resolve)
    overridden = isinstance(value, types.FunctionType) and root in scope and root not in ("C", "I")
    if root in own and not overridden and (called or dot or root not in scope):
        if root in _TRAINING_ONLY:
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
    elif called and not dot:
        known = [*list(SHAPES)[2:], *MENUS, "offset", *own]
        raise FormulaError(
            f"There is no function {root}().{suggestion(root, known)} "
            f"Shapes are {', '.join(known[:11])}."
        )
    else:
        raise table.unknown(name)
    return name


def literal(value: Any) -> str:
    """Source for a number, a string or a list of them; otherwise nothing."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        items = [literal(item) for item in value]
        return f"[{', '.join(items)}]" if all(items) else ""
    return repr(value) if isinstance(value, int | float | str | None) else ""


class _Freezer(ast.NodeTransformer):
    """Fits stateful transforms, and turns summaries such as `x.mean()` into their values."""

    def __init__(self, expression: Expression, table: Table, repeats: Array | None) -> None:
        self.expression, self.given, self.repeats = expression, table, repeats
        self.learnt: list[Any] = []

    @cached_property
    def table(self) -> Table:
        """The rows to learn from, each as often as it stands."""
        if self.repeats is None:
            return self.given
        return self.given.at(written_out(self.repeats, self.expression.label))

    def value(self, node: ast.AST, table: Table, **more: Any) -> Any:
        old = self.expression
        outside = {**old.outside, **more}
        return Expression(
            old.label, ast.unparse(node), old.columns, tuple(self.learnt), outside
        ).run(table)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func)
        if name in ("Q", "C", *FUNCTIONS) or name.removeprefix("np.") in NUMPY_FUNCTIONS:
            return node
        maker = getattr(self.value(node.func, self.given), "__patsy_stateful_transform__", None)
        if maker is None:
            result = self.value(node, self.given)
            if np.ndim(result) > 0 and len(result) == self.given.n:
                return node
            written = literal(self.value(node, self.table))
            return ast.parse(written, mode="eval").body if written else node
        transform = maker()

        def learn(*arguments: Any, **options: Any) -> None:
            transform.memorize_chunk(*arguments, **options)
            transform.memorize_finish()
            for key, state in vars(transform).items():  # long doubles would not survive saving
                if getattr(state, "dtype", None) == np.longdouble:
                    setattr(transform, key, state.astype(float))

        self.value(ast.Call(ast.Name("_learn"), node.args, node.keywords), self.table, _learn=learn)
        self.learnt.append(transform)
        node.func = ast.parse(f"learnt[{len(self.learnt) - 1}].transform", mode="eval").body
        return node


def train(
    expression: Expression, table: Table, repeats: Array | None
) -> tuple[Expression, Contrasted | None]:
    """Freeze an expression on the training rows. A `C()` around it is returned apart."""
    if expression.bare:
        return expression, None
    complete = expression.complete(table)
    table = table.take(complete)
    freezer = _Freezer(expression, table, None if repeats is None else repeats[complete])
    tree = freezer.visit(ast.parse(expression.source, mode="eval").body)
    contrasted = None
    if isinstance(tree, ast.Call) and ast.unparse(tree.func) == "C" and tree.args:
        contrasted, tree = freezer.value(tree, table), tree.args[0]
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    outside = {name: value for name, value in expression.outside.items() if name in used}
    fields = (
        expression.label,
        ast.unparse(tree),
        expression.columns,
        tuple(freezer.learnt),
        outside,
    )
    trained = Expression(*fields)
    if (outside or not_on_the_list(trained)) and _depends_on_batch(trained, table):
        if repeats is not None:
            raise InputError(
                f"{expression.label} depends on all the rows at once, so it cannot count "
                "freq_weights. Compute it as a column."
            )
        trained = Expression(*fields, whole_column=True)
    return trained, contrasted


def _depends_on_batch(expression: Expression, table: Table) -> bool:
    half = np.arange(table.n) % 2 == 1
    whole, part = (
        np.asarray(expression.run(table))[half],
        np.asarray(expression.run(table.take(half))),
    )
    if whole.shape != part.shape or whole.dtype.kind != "f":
        return not np.array_equal(whole, part)
    return not np.allclose(whole, part, rtol=1e-9, atol=0, equal_nan=True)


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
            if node.attr == "transform" and owner in map(
                "learnt[{}]".format, range(len(expression.learnt))
            ):
                return ""
            return check(node.value) if node.attr in METHODS else f".{node.attr}"
        if not isinstance(node, _ARITHMETIC):
            return ast.unparse(node)
        return next(filter(None, map(check, ast.iter_child_nodes(node))), "")

    return check(ast.parse(expression.source, mode="eval"))
