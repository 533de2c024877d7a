"""R's operators inside a call, rewritten as Python with R's precedence."""

import ast
from collections.abc import Iterator, Sequence
from itertools import groupby

from shapegam.formula.syntax import CLOSERS

_SPECIALS = {"%%": "({} % {})", "%/%": "({} // {})", "%in%": "_among({}, {})"}
# What binds less tightly than %% and its like, and so ends their operands.
_LOOSER = {*"+ - * / // % @ < > <= >= == != if else and or not in is for".split()}  # noqa: SIM905


def python_source(pieces: Sequence[str]) -> str:
    """Python for a sequence of tokens, in which two truth values add up as numbers."""
    tree = ast.parse(_bracketed(iter(pieces), ""), mode="eval")
    return ast.unparse(_CountedTruths().visit(tree))


def _bracketed(pieces: Iterator[str], opener: str) -> str:
    """Rewrite up to the bracket that closes `opener`."""
    items = []
    for piece in pieces:
        if piece == CLOSERS.get(opener):
            break
        inside = _bracketed(pieces, piece) + CLOSERS[piece] if piece in CLOSERS else ""
        items.append(piece + inside)
    # A colon is a slice, a key or a lambda's where Python has one, and otherwise R's range.
    separators = (",", "=", ":") if opener in ("[", "{") or "lambda" in items else (",", "=")
    parts = groupby(items, separators.__contains__)
    return " ".join(" ".join(part) if between else _logical(list(part)) for between, part in parts)


def _logical(items: list[str]) -> str:
    """In R, comparisons bind tighter than !, & and |."""
    for operators in (("|", "||"), ("&", "&&")):
        at = next((k for k, item in enumerate(items) if item in operators), None)
        if at is not None:
            return f"({_logical(items[:at])}) {operators[0]} ({_logical(items[at + 1 :])})"
    if items[:1] == ["!"]:
        return f"np.logical_not({_logical(items[1:])})"
    return _arithmetic(items)


def _arithmetic(items: list[str]) -> str:
    done: list[str] = []
    run: list[str] = []
    for item in items:
        unary = item in ("+", "-") and (not run or run[-1] in ("**", ":", *_SPECIALS))
        if item in _LOOSER and not unary:
            done, run = [*done, _special(run), item], []
        else:
            run.append(item)
    return " ".join([*done, _special(run)])


def _special(items: list[str]) -> str:
    for operators in (_SPECIALS, {":": "_range({}, {})"}):
        at = max((k for k, item in enumerate(items) if item in operators), default=None)
        if at is not None:
            return operators[items[at]].format(_special(items[:at]), _special(items[at + 1 :]))
    return " ".join(items)


class _CountedTruths(ast.NodeTransformer):
    """NumPy reads True + True as `or`, and refuses the rest; R counts."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        logical = isinstance(node.op, ast.BitAnd | ast.BitOr)
        if not logical and _may_be_truth(node.left) and _may_be_truth(node.right):
            node.left = _counted(node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub) and _may_be_truth(node.operand):
            node.operand = _counted(node.operand)
        return node


def _may_be_truth(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.BitAnd | ast.BitOr)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Invert)
    return not isinstance(node, ast.Constant)


def _counted(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("_count", ast.Load()), [node], [])
