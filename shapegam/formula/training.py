"""Freezing an expression on the training rows, so that new rows are treated as they were."""

import ast
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from shapegam.design.problem import written_out
from shapegam.errors import FormulaError, InputError
from shapegam.formula.expressions import Expression, literal, not_on_the_list
from shapegam.formula.table import Table
from shapegam.formula.vocabulary import (
    FACTOR_MAKERS,
    FUNCTIONS,
    NUMPY_FUNCTIONS,
    TRANSFORMS,
    Contrasted,
)
from shapegam.support.arrays import Array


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
        source = ast.unparse(node)
        return Expression(old.label, source, old.columns, tuple(self.learnt), outside).run(table)

    def makes_factor(self, node: ast.Call) -> bool:
        """Whether the call is `C()` or one of its R spellings, and not the caller's own."""
        name = ast.unparse(node.func)
        return name in FACTOR_MAKERS and self.expression.outside.get(name) is FACTOR_MAKERS[name]

    def _check_arguments(self, node: ast.Call, function: Any) -> None:
        label, name = self.expression.label, ast.unparse(node.func)
        keywords = {each.arg for each in node.keywords}
        if isinstance(function, np.ufunc) and (len(node.args) > function.nin or "out" in keywords):
            raise FormulaError(
                f"{label}: {name}() takes {function.nin}, and would write its result into a "
                "further argument. For several columns write pmax(a, b, c) or pmin(a, b, c), "
                "and for a base log(x, 2)."
            )
        in_rs_way = len(node.args) > 1 or keywords & {"center", "scale"}
        if name == "scale" and function is TRANSFORMS["scale"] and in_rs_way:
            raise FormulaError(
                f"{label}: write center(x), or the arithmetic, as in I((x - 3) / 2)."
            )
        if name == "_among" and len(node.args) == 2:
            self._check_comparable(*node.args)

    def _check_comparable(self, left: ast.expr, right: ast.expr) -> None:
        """R would turn one side into the other's type; NumPy finds text and numbers unequal."""
        sides = (np.ravel(np.asarray(self.value(side, self.given))) for side in (left, right))
        kinds = [{isinstance(v, str) for v in pd.unique(s[pd.notna(s)])[:1000]} for s in sides]
        if all(kinds) and not kinds[0] & kinds[1]:
            raise FormulaError(
                f"{self.expression.label} compares text with numbers, which are never equal. "
                "Quote a value for a column of text, as in == '4', and not for one of numbers."
            )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.Eq | ast.NotEq):
            self._check_comparable(node.left, node.comparators[0])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func)
        if name == "Q" or self.makes_factor(node):
            return node
        function = self.value(node.func, self.given)
        self._check_arguments(node, function)
        listed = name in FUNCTIONS and name not in self.expression.outside
        if listed or (name.startswith("np.") and name[3:] in NUMPY_FUNCTIONS):
            return node
        maker = getattr(function, "__patsy_stateful_transform__", None)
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
    """Freeze an expression on the training rows. A `C()` or `factor()` around it is set apart."""
    if expression.bare:
        return expression, None
    complete = expression.complete(table)
    table = table.take(complete)
    freezer = _Freezer(expression, table, None if repeats is None else repeats[complete])
    tree = freezer.visit(ast.parse(expression.source, mode="eval").body)
    contrasted = None
    while isinstance(tree, ast.Call) and tree.args and freezer.makes_factor(tree):
        contrasted, tree = contrasted or freezer.value(tree, table), tree.args[0]
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    outside = {name: value for name, value in expression.outside.items() if name in used}
    if any(value is FACTOR_MAKERS.get(name) for name, value in outside.items()):
        raise FormulaError(
            f"{expression.label}: a factor must be made last, by the outermost call. "
            "To score its levels, write g.map({'low': 1, 'high': 2})."
        )
    trained = replace(expression, source=ast.unparse(tree), learnt=tuple(freezer.learnt))
    forms = {name: table[name].form for name in trained.columns}
    trained = replace(trained, outside=outside, forms=forms)
    if trained.columns and (outside or not_on_the_list(trained) or _looks_up_a_column(tree)):
        witness = {name: table[name].at(np.arange(table.n)) for name in trained.columns}
        trained = replace(trained, witness=witness)
    if repeats is not None and not trained.rowwise:
        why = "depends on all the rows at once, so it cannot count freq_weights"
        raise InputError(f"{expression.label} {why}. Compute it as a column.")
    return trained, contrasted


def _looks_up_a_column(tree: ast.AST) -> bool:
    """Whether it asks if values are among a column's, which no other listed function can do."""
    return any(
        ast.unparse(node.func).endswith(("isin", "_among")) and "Q(" in ast.unparse(argument)
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        for argument in (*node.args[-1:], *node.keywords)
    )
