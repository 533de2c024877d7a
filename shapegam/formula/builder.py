"""From a parsed formula to features, parametric blocks and shape terms."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from shapegam.constants import SPARSE_CELLS, SPARSE_COLUMNS
from shapegam.errors import FormulaError, InputError
from shapegam.formula import curve_options, features, surfaces
from shapegam.formula.coding import code_terms
from shapegam.formula.column import Column
from shapegam.formula.expressions import Expression, label_of
from shapegam.formula.features import MISSING_LEVEL, Feature
from shapegam.formula.ids import check_distinct
from shapegam.formula.random_terms import RandomRequest, random_block
from shapegam.formula.spec import Block, ShapeTerm
from shapegam.formula.special import written
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.terms import Parsed, Request
from shapegam.formula.training import train
from shapegam.support.arrays import Array
from shapegam.terms import TERMS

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
        weights: Array,
        repeats: Array | None,
    ) -> None:
        self.weights = weights if repeats is None else weights * repeats
        self.parsed, self.table, self.expressions, self.rules = parsed, table, expressions, rules
        self.repeats, self._groupers = repeats, {request.by for request in parsed.requests}
        self.features: list[Feature] = []
        self.values: list[Array] = []
        self.contrasts: dict[int, Any] = {}
        self.known: dict[tuple[Atom, Any], int] = {}
        self._groups: dict[Atom, int] = {}
        self.offsets = [self._feature(atom, numeric="offset") for atom in parsed.offsets]

    def _feature(self, atom: Atom, numeric: str = "", levels: Any = None, codes: Any = ()) -> int:
        """The number of an atom's feature. `numeric` names the function that needs an order."""
        if (key := (atom, codes or bool(numeric))) in self.known:
            return self.known[key]
        expression, table = self.expressions[atom], self.table
        if codes:
            special, table, marks = curve_options.set_aside(expression, codes, table, numeric)
        expression, contrasted = train(expression, table, self.repeats)
        column = expression.evaluate(table)
        if numeric:
            levels = levels or (contrasted and contrasted.levels)
            feature = _ordered(expression, column, levels, numeric)
        elif contrasted:
            feature = features.factor(expression, column, contrasted.levels)
            self.contrasts[len(self.features)] = contrasted.contrast
        elif column.has_levels:
            column = column if column.kind == "boolean" else column.as_levels()
            if not (atom in self._groupers and features.whole_labels(column)):
                by_dot = atom in self.parsed.dotted
                features.check_factor(expression.label, self._counted(column), by_dot)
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
        values = feature.numbers(column, self.table)
        if codes:
            feature, values = curve_options.with_codes(
                feature, special, values, marks, self.repeats
            )
        return self.known.setdefault(key, self._added(atom, feature, values, bool(numeric)))

    def _added(self, atom: Atom, feature: Feature, values: Array, numeric: bool) -> int:
        values = values.copy()  # the user may edit the table later
        if self.rules[atom] == "level":
            as_level = feature.kind == "factor" and not numeric
            feature = features.with_missing_level(feature, values, as_level, self.repeats)
        if feature.kind == "factor":
            feature = features.with_shares(feature, values, self.weights)
        self.features.append(feature)
        self.values.append(values)
        return len(self.features) - 1

    def _random(self, request: RandomRequest) -> Block:
        """Any labels are levels here, however many."""
        for atom in (atom for atom in request.groups if atom not in self._groups):
            expression = train(self.expressions[atom], self.table, self.repeats)[0]
            column = expression.evaluate(self.table)
            if column.values.ndim > 1 or (
                column.kind == "number" and (np.floor(column.values) < column.values).any()
            ):
                why = "its groups need labels or whole numbers. For a slope write (0 + x | g)"
                raise InputError(f"{request.label} has fractions in {expression.label}, but {why}.")
            own = features.factor(expression, column)
            check_distinct(expression.label, own.levels)
            self._groups[atom] = self._added(atom, own, own.numbers(column, self.table), False)
        used = tuple(self._groups[atom] for atom in request.groups)
        if request.by is not None:
            kind = self.expressions[request.by].evaluate(self.table).kind
            if kind not in ("number", "boolean", "duration"):
                why = "For an effect of each level of f within g, write (1 | g:f)"
                raise InputError(f"{request.label} needs numbers for its slope. {why}.")
            used += (self._feature(request.by, numeric="re"),)
        return random_block(request.label, used, self.features, self.values)

    def _counted(self, column: Column) -> Column:
        """The column with repeated rows repeated, though only as far as tells rare from common."""
        if self.repeats is None:
            return column
        times = np.minimum(self.repeats, _COMMON).astype(np.intp)
        return replace(column, values=np.repeat(column.values, times, axis=0))

    def plan(self, classes: tuple[Any, ...], smooth: bool, dense: bool) -> dict[str, Any]:
        """The `Spec` fields of the right side, with a term for each request, level and class."""
        parametric: list[tuple[int, ...]] = [()] if self.parsed.intercept else []
        parametric += [tuple(map(self._feature, term)) for term in self.parsed.parametric]
        planned: list[ShapeTerm] = []
        optional = {}
        for request in self.parsed.requests:
            first, menu = request.arguments[0], request.menu
            if request.by_dot and self.table[first.tokens[0].column].has_levels:
                parametric.append(own := (self._feature(first),))
                if len(menu) > 1 and "zero" in menu and len(self.features[own[0]].levels) > 1:
                    optional[own] = len(planned)
                    named = "whole factor", label_of(first), request.function
                    planned.append(ShapeTerm(*named, own, ("zero", "lin")))
            else:
                multipliers = {t.by for t in planned if t.zero_at is None} if request.by else set()
                planned += self._shape_terms(request, smooth, parametric, multipliers)
        nobs = self.table.n if self.repeats is None else self.repeats.sum()
        widest = np.inf if dense else max(SPARSE_COLUMNS, SPARSE_CELLS / nobs)
        # Selection drops a factor by its dense columns.
        limits = {term: np.inf if term in optional else widest for term in parametric}
        # A curve holds its argument's line, so g:x beside it gets no slope for the first level.
        straight = (r for r in self.parsed.requests if "period" not in r.options)
        curved = (r.arguments for r in straight if r.by is None and r.menu != ("zero",))
        lines = {(self.known.get((atoms[0], False), -1),) for atoms in curved if len(atoms) == 1}
        lines = {f for f in lines - set(parametric) if f[0] >= 0 and not self.features[f[0]].levels}
        blocks = code_terms(
            limits | dict.fromkeys(lines, np.inf), self.features, self.values, self.contrasts
        )
        random = list(map(self._random, self.parsed.random))
        blocks = [block for block in blocks if block.features not in lines] + self._indicators()
        blocks += curve_options.code_blocks(self.features, planned)
        blocks += random
        if not any(all(self.features[f].kind == "factor" for f in term) for term in parametric):
            planned = _with_a_level(planned)
        owners = [block.features for block in blocks for _ in block.names]
        for own, at in optional.items():
            columns = tuple(j for j, owner in enumerate(owners) if owner == own)
            planned[at] = replace(planned[at], columns=columns)
        if classes:
            each = product(planned, enumerate(classes))
            planned = [replace(t, label=f"{t.label}[{name}]", output=k) for t, (k, name) in each]
        planned = surfaces.with_hosts(planned, self.parsed.most_pairs > 0)
        dotted = [f for (atom, _), f in self.known.items() if atom in self.parsed.dotted]
        parts: Any = self.features, blocks, planned, self.offsets, dotted
        names = "features", "blocks", "terms", "offsets", "dotted"
        return dict(zip(names, map(tuple, parts), strict=True), smooth=smooth)

    def _shape_terms(
        self,
        request: Request,
        smooth: bool,
        parametric: list[tuple[int, ...]],
        multipliers: set[int | None],
    ) -> list[ShapeTerm]:
        options, function = request.options, request.function
        levels, codes = options.get("levels"), options.get("special", ())
        arguments = tuple(self._feature(a, function, levels, codes) for a in request.arguments)
        label = ",".join(self._short_label(f) for f in arguments)
        smooth = options.get("smooth", smooth)
        kind = "joint planes" if len(arguments) > 1 else "smooth curve" if smooth else "exact curve"
        given: Any = {key: options[key] for key in ("extrapolate", "knots", "sp") if key in options}
        given |= {"smooth": smooth, "may_escape": function == "auto" and "shapes" not in options}
        kind = function if function in TERMS else kind
        if request.shapes:
            kind, given = "grid surface", given | {"smooth": True, "shapes": request.shapes}
        first = self.features[arguments[0]]
        given |= curve_options.on_scale(first, options, self.table, f"{function}({label})")
        if "period" in given:
            kind, atom = "cyclic curve", request.arguments[:1]
            rivals = [r for r in self.parsed.requests if r.arguments == atom and r.by == request.by]
            if len(rivals) > 1 or atom in self.parsed.parametric:
                label += f"[period={written(given['period'])}]"
        term = ShapeTerm(kind, label, function, arguments, request.menu, **given)
        if request.by is None:
            return [term]
        by = self._feature(request.by)
        label += f":{self._short_label(by)}"
        if self.features[by].kind != "factor":
            # The curve's level is the multiplier's main effect, which one term can hold.
            centred = (by,) in parametric or by in multipliers or "zero_at" in given
            return [replace(term, label=label, by=by, centred=centred)]
        if self.parsed.intercept or "zero_at" not in given:  # else all pass through the origin
            parametric.append((by,))
        named = enumerate(f"{label}[{level}]" for level in self.features[by].levels)
        return [replace(term, label=name, by=by, level=code) for code, name in named]

    def _short_label(self, feature: int) -> str:
        expression = self.features[feature].expression
        return expression.columns[0] if expression.bare else expression.label

    def _indicators(self) -> list[Block]:
        """A column for each predictor whose missing values are not a level already."""
        filled = ((f, each) for f, each in enumerate(self.features) if each.fill is not None)
        wanted = {f"{e.label}[missing]": f for f, e in filled if MISSING_LEVEL not in e.levels}
        return [Block(name, (name,), (f,), (None,), indicator=True) for name, f in wanted.items()]


def _with_a_level(terms: list[ShapeTerm]) -> list[ShapeTerm]:
    """Without an intercept, one curve carries the level: one of given shape if there is any."""
    if any(t.zero_at is not None and (t.by is None or t.level is not None) for t in terms):
        return terms  # the fit is to pass through that zero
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
