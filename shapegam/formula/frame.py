"""The model frame: one mask over the rows, then the specification, then the arrays."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.design.problem import Problem
from shapegam.errors import FormulaError, InputError, check_choice, listing
from shapegam.fitting.pairs import Pair, with_pairs
from shapegam.formula import surfaces
from shapegam.formula.builder import Builder
from shapegam.formula.curve_options import refuse_under_a_penalty
from shapegam.formula.expressions import Expression, label_of, untrained
from shapegam.formula.groupings import FormulaGroupings
from shapegam.formula.random_terms import check_random
from shapegam.formula.response import read_response, read_trials, read_weights
from shapegam.formula.rows import Rows
from shapegam.formula.spec import Spec
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.tally import mark_tally
from shapegam.formula.terms import MISSING_RULES, Parsed, parse
from shapegam.formula.training import train
from shapegam.losses import Loss
from shapegam.support.arrays import Array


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
    most_pairs: int = 0

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.problem.nobs

    def with_pairs(self, pairs: Sequence[Pair]) -> "Frame":
        """The same rows under the model that has these pairs' surfaces too."""
        if not pairs:
            return self
        spec, rows = surfaces.with_pairs(self.spec, [p.curves for p in pairs]), copy(self.rows)
        rows.spec = spec
        return replace(self, spec=spec, rows=rows, problem=with_pairs(self.problem, pairs))


def build_frame(
    formula: str,
    data: Any,
    family: Loss,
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
    their knots and smoothness from a path, and take no options for them.
    """
    check_choice("missing", missing, MISSING_RULES)
    whole = Table(data)
    vectors = {"weights": weights, "freq_weights": freq_weights, "groups": groups}
    named = {name for name in (*vectors.values(), *reserved) if isinstance(name, str)}
    parsed = parse(formula, whole, scope, named)
    if all_open:
        parsed.open_main_effects()
    _refuse_idle_options(parsed, smooth, penalised)
    if parsed.most_pairs and (penalised or all_open):
        raise FormulaError("pairs() is for fit(). Here every term is additive.")
    for request in parsed.requests if penalised or all_open else ():
        refuse_under_a_penalty(request.function, request.options)
    rules = _missing_rules(parsed, missing)
    expressions = {atom: untrained(atom, whole, scope) for atom in rules}
    prior, counts = read_weights(weights, whole), read_weights(freq_weights, whole, "freq_weights")
    trials = None
    if parsed.trials is not None:
        trials = replace(untrained(parsed.trials, whole, scope), label=parsed.response_label)
        expressions[parsed.response] = replace(expressions[parsed.response], label=trials.label)
        prior = prior * read_trials(trials, whole, family, event)
    clusters = None if groups is None else whole.vector(groups, "groups").as_levels().values
    lacking = {"the weights": np.isnan(prior + counts)}
    lacking |= {} if clusters is None else {"the groups": np.isnan(clusters)}
    weighted = (prior != 0) & (counts != 0)
    used, gaps = _mask(whole, expressions, rules, missing, lacking, weighted, parsed.response)
    table, repeats = whole.take(used), None if freq_weights is None else counts[used]

    trained, contrasted = train(expressions[parsed.response], table, repeats)
    levels = contrasted and contrasted.levels
    has_weights = weights is not None or trials is not None
    response, y, classes = read_response(trained, levels, table, family, event, has_weights)
    builder = Builder(parsed, table, expressions, rules, prior[used], repeats)
    classes = classes or family.outputs
    modelled = classes[:-1] if family.name == "multinomial" else family.outputs
    fields = builder.plan(modelled, smooth, dense=penalised or all_open)
    fields |= {key: given if isinstance(given, str) else None for key, given in vectors.items()}
    fields["unnamed"] = tuple(key for key, v in vectors.items() if not isinstance(v, str | None))
    spec = Spec(formula, response, classes, modelled, trials=trials, lacking=gaps, **fields)
    read = {c for f in spec.features if not f.expression.bare for c in f.expression.columns}
    kept = {name: table[name].at(np.arange(table.n)) for name in read}  # the table may be edited
    rows = Rows(spec, table.n, Table.of(kept) if kept else None, dict(enumerate(builder.values)))
    clusters = None if clusters is None else clusters[used]
    problem = rows.problem(y, prior[used], family, clusters, repeats)
    problem = replace(problem, groupings=FormulaGroupings(spec, builder.values, slice(None)))
    problem = mark_tally(problem, table, spec.response.expression.columns)
    check_random(spec, problem, penalised or all_open)
    incomplete = int(np.nan_to_num(counts[weighted & ~used], nan=1).sum())
    dropped = incomplete, int((~weighted).sum())
    return Frame(spec, problem, rows, table.index, used, *dropped, parsed.most_pairs)


def frame_for(spec: Spec, family: Loss, data: Any) -> Frame:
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
    clusters = None if spec.groups is None else table[spec.groups].as_levels().values
    rows = Rows(spec, table.n, table, {})
    repeats = None if spec.freq_weights is None else counts[used]
    problem = rows.problem(spec.response.encode(table), prior[used], family, clusters, repeats)
    problem = mark_tally(problem, table, spec.response.expression.columns)
    dropped = int((~complete).sum()), int((complete & ~used).sum())
    return Frame(spec, problem, rows, table.index, used, *dropped)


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
    rules |= {atom: missing for request in parsed.random for atom in request.atoms}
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
            rows = f"{gaps.sum()} rows: {listing(table.index[gaps].tolist(), 3)}"
            advice = "Use missing='drop' to leave them out, or missing='level' to keep them."
            raise InputError(f"{label} is missing in {rows}. {advice}")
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
        why = "; ".join(causes) or "the table is empty"
        raise InputError(f"{left} are left of {table.n:,}: {why}.{advice if found else ''}")
    return used, tuple(found)
