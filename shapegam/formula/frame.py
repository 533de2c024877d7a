"""The model frame: one mask over the rows, then the specification, then the arrays."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shapegam.design.problem import Problem
from shapegam.errors import FormulaError, InputError
from shapegam.fitting.eventless import with_event_prior
from shapegam.fitting.pairs import Pair, with_pairs
from shapegam.formula import surfaces
from shapegam.formula.builder import Builder
from shapegam.formula.curve_options import refuse_under_a_penalty
from shapegam.formula.expressions import label_of
from shapegam.formula.follow_up import check_predictors, read_follow_up
from shapegam.formula.groupings import FormulaGroupings
from shapegam.formula.random_terms import check_random
from shapegam.formula.reading import Reading, checked_gaps
from shapegam.formula.response import read_response, read_trials, read_weights
from shapegam.formula.rows import Rows
from shapegam.formula.spec import Spec
from shapegam.formula.table import Table
from shapegam.formula.tally import mark_tally
from shapegam.formula.terms import Parsed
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
    reading: Reading,
    whole: Table,
    *,
    smooth: bool = True,
    all_open: bool = False,
    penalised: bool = False,
) -> Frame:
    """The frame of a table.

    With `all_open`, plain main effects are read as if inside `auto()`. `penalised` terms get
    their knots and smoothness from a path, and take no options for them.
    """
    parsed, family, event = reading.parsed, reading.family, reading.event
    if penalised and not family.adds_up:
        raise InputError(
            f"path() and cross_validate() do not take family={family.name!r}. "
            "Use fit(), where auto(.) chooses the terms."
        )
    if all_open:
        parsed.open_main_effects()
    _refuse_idle_options(parsed, smooth, penalised)
    if parsed.most_pairs and (penalised or all_open):
        raise FormulaError("pairs() is for fit(). Here every term is additive.")
    for request in parsed.requests if penalised or all_open else ():
        refuse_under_a_penalty(request.function, request.options)
    mask, expressions, trials = reading.mask(whole), reading.expressions, reading.trials
    gaps, used, prior = checked_gaps(mask.counts, mask.lacking), mask.used, mask.prior
    table, vectors = whole.take(used), reading.vectors
    repeats = None if vectors["freq_weights"] is None else mask.copies[used]

    follow_up, classes = None, tuple[Any, ...]()
    if family.timed:
        atoms = parsed.times, parsed.response, parsed.strata
        response, follow_up = read_follow_up(atoms, expressions, whole, table, repeats, event)
        y = response.encode(table)
    else:
        trained, contrasted = train(expressions[parsed.response], table, repeats)
        levels = contrasted and contrasted.levels
        has_weights = vectors["weights"] is not None or trials is not None
        response, y, classes = read_response(trained, levels, table, family, event, has_weights)
    builder = Builder(parsed, table, expressions, reading.rules, prior[used], repeats)
    classes = classes or family.outputs
    modelled = classes[:-1] if family.name == "multinomial" else family.outputs
    fields = builder.plan(modelled, smooth, dense=penalised or all_open or family.timed)
    fields["follow_up"] = follow_up
    fields |= {key: given if isinstance(given, str) else None for key, given in vectors.items()}
    fields["unnamed"] = tuple(key for key, v in vectors.items() if not isinstance(v, str | None))
    spec = Spec(reading.formula, response, classes, modelled, trials=trials, lacking=gaps, **fields)
    read = {c for f in spec.features if not f.expression.bare for c in f.expression.columns}
    kept = {name: table[name].at(np.arange(table.n)) for name in read}  # the table may be edited
    rows = Rows(spec, table.n, Table.of(kept) if kept else None, dict(enumerate(builder.values)))
    clusters = (
        None
        if reading.groups is None
        else whole.vector(reading.groups, "groups").as_levels().values[used]
    )
    problem = rows.problem(y, prior[used], family, clusters, repeats)
    problem = replace(problem, groupings=FormulaGroupings(spec, builder.values, slice(None)))
    problem = _with_table(problem, spec, table)
    check_random(spec, problem, penalised or all_open)
    dropped = mask.counts["incomplete"], mask.counts["unweighted"]
    return Frame(spec, problem, rows, table.index, used, *dropped, parsed.most_pairs)


def frame_for(spec: Spec, family: Loss, data: Any) -> Frame:
    """The complete rows of a table, with its response, under a specification already learnt."""
    whole = Table(data)
    prior = read_weights(spec.weights, whole)
    counts = read_weights(spec.freq_weights, whole, "freq_weights")
    if spec.trials is not None:
        prior = prior * read_trials(spec.trials, whole, family, None)
    needed = [feature for feature in (spec.response, *spec.features) if feature.fill is None]
    needed += [*spec.follow_up.times, *spec.follow_up.strata] if spec.follow_up else []
    complete = np.logical_and.reduce([feature.expression.known(whole) for feature in needed])
    used = complete & (prior * counts > 0)
    table = whole.take(used)
    clusters = None if spec.groups is None else table[spec.groups].as_levels().values
    rows = Rows(spec, table.n, table, {})
    repeats = None if spec.freq_weights is None else counts[used]
    problem = rows.problem(spec.response.encode(table), prior[used], family, clusters, repeats)
    problem = _with_table(problem, spec, table)
    dropped = int((~complete).sum()), int((complete & ~used).sum())
    return Frame(spec, problem, rows, table.index, used, *dropped)


def _with_table(problem: Problem, spec: Spec, table: Table) -> Problem:
    """The problem with what its response needs from other columns."""
    if spec.follow_up is not None:
        sets = spec.follow_up.risk_sets(table, problem.y[0] > 0)
        check_predictors(spec.follow_up, spec.response, sets, spec.features)
        return with_event_prior(replace(problem, risk=sets))
    return mark_tally(problem, table, spec.response.expression.columns)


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
