"""The model frame: one mask over the rows, then the specification, then the arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.curve import Array
from shapegam.errors import FormulaError, InputError, check_choice, listing
from shapegam.families import Family
from shapegam.formula import features
from shapegam.formula.coding import code_terms
from shapegam.formula.column import Column
from shapegam.formula.expressions import Expression, label_of, untrained
from shapegam.formula.features import Feature
from shapegam.formula.response import read_response, read_trials, read_weights
from shapegam.formula.spec import Block, Rows, ShapeTerm, Spec
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.tally import is_tally
from shapegam.formula.terms import MISSING_RULES, Parsed, Request, parse
from shapegam.formula.training import train
from shapegam.problem import Problem

MAX_CELLS = 400_000_000
MAX_LEVELS = 5_000
_COMMON = 20  # rows


@dataclass(frozen=True, eq=False)
class Frame:
    """The training rows. `used` marks them in the user's table."""

    spec: Spec
    problem: Problem
    rows: Rows
    index: pd.Index
    used: Array
    incomplete: int
    unweighted: int


def build_frame(
    formula: str,
    data: Any,
    family: Family,
    scope: Mapping[str, Any],
    *,
    weights: Any = None,
    freq_weights: Any = None,
    missing: str = "drop",
    event: Any = None,
    groups: Any = None,
    smooth: bool = True,
    reserved: tuple[Any, ...] = (),
    all_open: bool = False,
    penalised: bool = False,
) -> Frame:
    """Read a formula and a table.

    `scope` holds the caller's variables and functions. `reserved` columns stay out of `.`.
    With `all_open`, plain main effects are read as if inside `auto()`. `penalised` terms get
    their knots and smoothness from a path or a screening, and take no options for them.
    """
    check_choice("missing", missing, MISSING_RULES)
    whole = Table(data)
    vectors = {"weights": weights, "freq_weights": freq_weights, "groups": groups}
    named = {name for name in (*vectors.values(), *reserved) if isinstance(name, str)}
    parsed = parse(formula, whole, scope, named)
    if all_open:
        parsed.open_main_effects()
    _refuse_idle_options(parsed, smooth, penalised)
    rules = _missing_rules(parsed, missing)
    expressions = {atom: untrained(atom, whole, scope) for atom in rules}
    prior, counts = read_weights(weights, whole), read_weights(freq_weights, whole, "freq_weights")
    trials = None
    if parsed.trials is not None:
        trials = replace(untrained(parsed.trials, whole, scope), label=parsed.response_label)
        expressions[parsed.response] = replace(expressions[parsed.response], label=trials.label)
        prior = prior * read_trials(trials, whole, family, event)
    clusters = None if groups is None else whole.vector(groups, "groups").as_labels().values
    lacking = {"the weights": np.isnan(prior + counts)} | (
        {} if clusters is None else {"the groups": np.isnan(clusters)}
    )
    weighted = (prior != 0) & (counts != 0)
    used, gaps = _mask(whole, expressions, rules, missing, lacking, weighted, parsed.response)
    table, repeats = whole.take(used), None if freq_weights is None else counts[used]

    trained, _ = train(expressions[parsed.response], table, repeats)
    response, y, classes = read_response(
        trained, table, family, event, weights is not None or trials is not None
    )
    builder = _Builder(parsed, table, expressions, rules, repeats)
    modelled = classes[:-1] if family.name == "multinomial" else ()
    blocks, terms = builder.plan(modelled, smooth)
    spec = Spec(
        formula,
        response,
        classes,
        tuple(builder.features),
        tuple(blocks),
        tuple(terms),
        tuple(builder.offsets),
        tuple(f for (atom, _), f in builder.known.items() if atom in parsed.dotted),
        weights if isinstance(weights, str) else None,
        groups if isinstance(groups, str) else None,
        smooth,
        freq_weights if isinstance(freq_weights, str) else None,
        trials,
        gaps,
        tuple(name for name, given in vectors.items() if not isinstance(given, str | None)),
    )
    if len(spec.names) * table.n > MAX_CELLS:
        raise InputError(
            f"{len(spec.names):,} parametric columns on {table.n:,} rows exceed the limit of "
            f"{MAX_CELLS:,} cells. Use fewer levels, interactions or rows."
        )
    rows = Rows(spec, table.n, None, dict(enumerate(builder.values)))
    clusters = None if clusters is None else clusters[used]
    problem = rows.problem(y, prior[used], family, clusters, repeats)
    problem = _marked(problem, table, spec)
    incomplete = int(np.nan_to_num(counts[weighted & ~used], nan=1).sum())
    return Frame(spec, problem, rows, table.index, used, incomplete, int((~weighted).sum()))


def frame_for(spec: Spec, family: Family, data: Any) -> Frame:
    """The complete rows of a table, with its response, under a specification already learnt."""
    whole = Table(data)
    prior = read_weights(spec.weights, whole)
    counts = read_weights(spec.freq_weights, whole, "freq_weights")
    if spec.trials is not None:
        prior = prior * read_trials(spec.trials, whole, family, None)
    needed = [feature for feature in (spec.response, *spec.features) if feature.fill is None]
    complete = np.logical_and.reduce([feature.expression.known(whole) for feature in needed])
    used = complete & (prior * counts > 0)
    table = whole.take(used)
    clusters = None if spec.groups is None else table[spec.groups].as_labels().values
    rows = Rows(spec, table.n, table, {})
    repeats = None if spec.freq_weights is None else counts[used]
    problem = rows.problem(spec.response.encode(table), prior[used], family, clusters, repeats)
    problem = _marked(problem, table, spec)
    dropped = int((~complete).sum()), int((complete & ~used).sum())
    return Frame(spec, problem, rows, table.index, used, *dropped)


def _marked(problem: Problem, table: Table, spec: Spec) -> Problem:
    """The problem, marked as a tally if its weights count outcomes."""
    tally = is_tally(problem, table, spec.response.expression.columns)
    return replace(problem, cov_type="tally") if tally else problem


def _refuse_idle_options(parsed: Parsed, smooth: bool, penalised: bool) -> None:
    for request in parsed.requests:
        options, term = request.options, f"{request.function}({label_of(request.arguments[0])})"
        exact = not options.get("smooth", smooth) and "s" not in request.menu
        for name in ("smooth", "knots", "sp"):
            if name in options and penalised:
                raise FormulaError(
                    f"{term}: {name}= is for fit(). Here the penalty alone sets how a curve bends."
                )
            if name in options and exact and name != "smooth":
                raise FormulaError(
                    f"{term}: {name}= is for smooth curves, and this one has smooth=False."
                )


def _missing_rules(parsed: Parsed, missing: str) -> dict[Atom, str]:
    """What to do where each atom is missing. Only predictors can have a missing level."""
    strict = "raise" if missing == "raise" else "drop"
    rules = {atom: missing for term in parsed.parametric for atom in term}
    for request in parsed.requests:
        rules |= dict.fromkeys(request.arguments, request.options.get("missing", missing))
        if request.by:
            rules.setdefault(request.by, missing)
    return rules | dict.fromkeys([parsed.response, *parsed.offsets], strict)


def _mask(
    table: Table,
    expressions: dict[Atom, Expression],
    rules: dict[Atom, str],
    missing: str,
    lacking: dict[str, Array],
    weighted: Array,
    response: Atom,
) -> tuple[Array, tuple[tuple[str, int], ...]]:
    """The rows to use, and what the others lack, in how many rows."""
    strict = set(lacking) if missing == "raise" else set()
    for atom, expression in expressions.items():
        if rules[atom] != "level" and not (complete := expression.known(table)).all():
            lacking[expression.label] = ~complete
            strict |= {expression.label} if rules[atom] == "raise" else set()
    for label in lacking:
        if label in strict and (gaps := lacking[label] & weighted).any():
            raise InputError(
                f"{label} is missing in {gaps.sum()} rows: "
                f"{listing(table.index[gaps].tolist(), 3)}. "
                "Use missing='drop' to leave them out, or missing='level' to keep them."
            )
    incomplete = np.logical_or.reduce(list(lacking.values())) & weighted
    used = weighted & ~incomplete
    counts = {label: int(np.sum(gaps & weighted)) for label, gaps in lacking.items()}
    found = sorted(((k, count) for k, count in counts.items() if count), key=lambda pair: -pair[1])
    # Rows without a response are often just the ones to predict.
    answered = np.sum(weighted & ~lacking.get(expressions[response].label, np.False_))
    if not used.any() or used.sum() < answered / 2:
        causes = [f"{label} is missing in {count:,}" for label, count in found[:5]]
        causes += [] if weighted.all() else [f"the weight is 0 in {(~weighted).sum():,}"]
        advice = (
            " Leave out the emptiest columns with `- name`, keep their rows with missing='level', "
            "or drop the rows yourself with dropna()."
        )
        left = f"Only {used.sum():,} rows" if used.any() else "No rows"
        raise InputError(
            f"{left} are left of {table.n:,}: {'; '.join(causes) or 'the table is empty'}."
            + (advice if found else "")
        )
    return used, tuple(found)


class _Builder:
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
