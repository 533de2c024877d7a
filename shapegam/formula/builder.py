"""From a parsed formula to features, parametric blocks and shape terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from shapegam.curve import Array
from shapegam.errors import FormulaError, InputError
from shapegam.formula import features
from shapegam.formula.coding import code_terms
from shapegam.formula.column import Column
from shapegam.formula.expressions import Expression, label_of
from shapegam.formula.features import Feature
from shapegam.formula.spec import Block, ShapeTerm
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.terms import Parsed, Request
from shapegam.formula.training import train

MAX_LEVELS = 5_000
_COMMON = 20  # rows


class Builder:
    """Learns each feature once, then lays out the blocks and the shape terms."""

    def __init__(
        self,
        parsed: Parsed,
        table: Table,
        expressions: dict[Atom, Expression],
        rules: dict[Atom, str],
        repeats: Array | None,
    ) -> None:
        self.parsed, self.table, self.expressions, self.rules = parsed, table, expressions, rules
        self.repeats, self._groupers = repeats, {request.by for request in parsed.requests}
        self.features: list[Feature] = []
        self.values: list[Array] = []
        self.contrasts: dict[int, Any] = {}
        self.known: dict[tuple[Atom, bool], int] = {}
        self.offsets = [self._feature(atom, numeric="offset") for atom in parsed.offsets]

    def _feature(self, atom: Atom, numeric: str = "", levels: Any = None) -> int:
        """The number of an atom's feature. `numeric` names the function that needs an order."""
        if (atom, bool(numeric)) in self.known:
            return self.known[atom, bool(numeric)]
        expression, contrasted = train(self.expressions[atom], self.table, self.repeats)
        column = expression.evaluate(self.table)
        if numeric:
            feature = _ordered(
                expression, column, levels or (contrasted and contrasted.levels), numeric
            )
        elif contrasted:
            feature = features.factor(expression, column, contrasted.levels)
            self.contrasts[len(self.features)] = contrasted.contrast
        elif column.labelled:
            column = column if column.kind == "boolean" else column.as_labels()
            if not (atom in self._groupers and features.whole_labels(column)):
                features.check_factor(
                    expression.label, self._counted(column), atom in self.parsed.dotted
                )
            if column.kind == "text":
                features.check_spelling(expression.label, self._counted(column))
            feature = features.factor(expression, column, column.levels)
        else:
            feature = Feature(expression, column.kind)
        if len(feature.levels) > MAX_LEVELS:
            raise InputError(
                f"{feature.label} has {len(feature.levels):,} levels; the limit is {MAX_LEVELS:,}."
            )
        if column.kind == "number" and atom in self.parsed.dotted:
            features.check_not_row_number(expression.label, self._counted(column))
        values = feature.numbers(column, self.table).copy()  # the user may edit the table later
        if self.rules[atom] == "level":
            feature = features.with_missing_level(
                feature, values, feature.kind == "factor" and not numeric, self.repeats
            )
        self.features.append(feature)
        self.values.append(values)
        return self.known.setdefault((atom, bool(numeric)), len(self.features) - 1)

    def _counted(self, column: Column) -> Column:
        """The column with repeated rows repeated, though only as far as tells rare from common."""
        if self.repeats is None:
            return column
        times = np.minimum(self.repeats, _COMMON).astype(np.intp)
        return replace(column, values=np.repeat(column.values, times, axis=0))

    def plan(self, classes: tuple[Any, ...], smooth: bool) -> tuple[list[Block], list[ShapeTerm]]:
        """The parametric blocks, and a shape term for each request, level and class."""
        parametric = [()] * self.parsed.intercept + [
            tuple(map(self._feature, term)) for term in self.parsed.parametric
        ]
        planned: list[ShapeTerm] = []
        optional = {}
        for request in self.parsed.requests:
            first = request.arguments[0]
            if request.by_dot and self.table[first.tokens[0].column].labelled:
                feature = self._feature(first)
                parametric.append((feature,))
                if (
                    len(request.menu) > 1
                    and "zero" in request.menu
                    and len(self.features[feature].levels) > 1
                ):
                    optional[len(planned)] = feature
                    planned.append(
                        ShapeTerm(label_of(first), request.function, (feature,), ("zero", "lin"))
                    )
            else:
                multipliers = {term.by for term in planned} if request.by else set()
                planned += self._shape_terms(request, smooth, parametric, multipliers)
        widths = [1 if values.ndim == 1 else values.shape[1] for values in self.values]
        blocks = code_terms(list(dict.fromkeys(parametric)), self.features, widths, self.contrasts)
        blocks += self._indicators()
        if not any(all(self.features[f].kind == "factor" for f in term) for term in parametric):
            planned = _with_a_level(planned)
        owners = [block.features for block in blocks for _ in block.names]
        for at, feature in optional.items():
            columns = tuple(j for j, owner in enumerate(owners) if owner == (feature,))
            planned[at] = replace(planned[at], columns=columns)
        if classes:
            planned = [
                replace(term, label=f"{term.label}[{name}]", output=k)
                for term in planned
                for k, name in enumerate(classes)
            ]
        return blocks, planned

    def _shape_terms(
        self,
        request: Request,
        smooth: bool,
        parametric: list[tuple[int, ...]],
        multipliers: set[int | None],
    ) -> list[ShapeTerm]:
        options = request.options
        levels = options.get("levels")
        arguments = tuple(
            self._feature(atom, request.function, levels) for atom in request.arguments
        )
        label = ",".join(self._short_label(f) for f in arguments)
        term = ShapeTerm(
            label,
            request.function,
            arguments,
            request.menu,
            extrapolate=options.get("extrapolate", "linear"),
            smooth=options.get("smooth", smooth),
            knots=options.get("knots"),
            sp=options.get("sp"),
            may_escape=request.function == "auto" and "shapes" not in options,
        )
        if request.by is None:
            return [term]
        by = self._feature(request.by)
        label += f":{self._short_label(by)}"
        if self.features[by].kind != "factor":
            # The curve's level is the multiplier's main effect, which one term can hold.
            return [
                replace(term, label=label, by=by, centred=(by,) in parametric or by in multipliers)
            ]
        parametric.append((by,))
        return [
            replace(term, label=f"{label}[{level}]", by=by, level=code)
            for code, level in enumerate(self.features[by].levels)
        ]

    def _short_label(self, feature: int) -> str:
        expression = self.features[feature].expression
        return expression.columns[0] if expression.bare else expression.label

    def _indicators(self) -> list[Block]:
        """A column for each predictor whose missing values are not a level already."""
        wanted = {
            f"{feature.label}[missing]": f
            for f, feature in enumerate(self.features)
            if feature.fill is not None and features.MISSING_LEVEL not in feature.levels
        }
        return [Block(name, (name,), (f,), (None,), indicator=True) for name, f in wanted.items()]


def _with_a_level(terms: list[ShapeTerm]) -> list[ShapeTerm]:
    """Without an intercept, one curve carries the level: one of given shape if there is any."""
    plain = [term for term in terms if term.by is None and term.menu != ("zero",)]
    first = min(plain, key=lambda term: len(term.menu) > 1, default=None)
    return [replace(term, centred=False) if term is first else term for term in terms]


def _ordered(expression: Expression, column: Column, levels: Any, function: str) -> Feature:
    """The feature of a shape term's argument or an offset."""
    label = f"{function}({expression.label})"
    if column.values.ndim > 1:
        raise FormulaError(f"{label} needs one number a row, but gets {column.values.shape[1]}.")
    if levels is not None:
        return features.factor(expression, column, levels)
    if column.kind == "ordered":
        return features.factor(expression, column, column.levels)
    if column.kind in ("text", "category"):
        raise features.not_numbers(label, column)
    return Feature(expression, "number" if column.kind == "boolean" else column.kind)
