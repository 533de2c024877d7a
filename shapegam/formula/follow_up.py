"""A `Surv()` response: each row's times, its event and its stratum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shapegam.errors import FormulaError, InputError, listing, suggestion
from shapegam.formula import features
from shapegam.formula.column import plain
from shapegam.formula.expressions import Expression, label_of
from shapegam.formula.features import Feature
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.training import train
from shapegam.losses import Loss
from shapegam.losses.risk_sets import RiskSets
from shapegam.support.arrays import Array

_NAMES = "time", "time2", "event"
_FORMS = "Write Surv(time, event), or Surv(start, stop, event)."


def read_surv(response: Atom) -> tuple[list[Atom], Atom]:
    """The one or two times of `Surv()`, and its event."""
    arguments, named = response.arguments()
    if unknown := [name for name in named if name not in _NAMES]:
        only = "Censoring is on the right, or rows have a start."
        raise FormulaError(f"{label_of(response)} takes no {unknown[0]}=. {only} {_FORMS}")
    given = dict(zip((name for name in _NAMES if name not in named), arguments, strict=False))
    atoms = [atom for name in _NAMES if (atom := (given | named).get(name))]
    if len(atoms) < max(2, len(arguments) + len(named)):
        raise FormulaError(f"{label_of(response)} needs two or three arguments. {_FORMS}")
    return atoms[:-1], atoms[-1]


def read_strata(term: Sequence[Atom]) -> list[Atom]:
    """The arguments of a term that holds `strata()`."""
    if len(term) > 1:
        raise FormulaError(
            f"{':'.join(map(label_of, term))}: strata() cannot be part of an interaction. "
            "Write it with the plain factor, as in strata(g) + x:C(g) or cvx(x, by=C(g))."
        )
    arguments, options = term[0].arguments()
    if options or not arguments:
        raise FormulaError(f"{label_of(term[0])}: strata() takes columns, and no options.")
    return list(arguments)


def check_family(family: Loss, times: Sequence[Atom], strata: Sequence[Atom]) -> None:
    """`Surv()` and `strata()` go with a family of times, and only with one."""
    if family.timed and not times:
        raise FormulaError(f"family={family.name!r} needs times on the left of ~. {_FORMS}")
    if (times or strata) and not family.timed:
        word = "Surv()" if times else "strata()"
        raise FormulaError(f"{word} needs family='cox', not {family.name!r}.")


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The stop time, after any start; the response's value at an event; and the strata.

    `cells` (m, S) holds the codes of those m features in each stratum.
    """

    times: tuple[Feature, ...]
    event: Any
    strata: tuple[Feature, ...]
    cells: Array

    def stratum_of(self, table: Table) -> Array:
        """Each row's stratum, or -1 where that is missing."""
        if not self.strata:
            return np.zeros(table.n, np.intp)
        codes = np.array([feature.encode(table) for feature in self.strata])
        known, sizes = ~np.isnan(codes).any(axis=0), [len(f.levels) for f in self.strata]
        keys = np.ravel_multi_index(tuple(np.nan_to_num(codes).astype(np.intp)), sizes)
        own = np.ravel_multi_index(tuple(self.cells.astype(np.intp)), sizes)
        places = np.searchsorted(own[:-1], keys)
        if (new := known & (own[places] != keys)).any():
            name = self.name(codes[:, np.argmax(new)])
            raise InputError(f"No training row was in the stratum {name}, so it has no hazard.")
        return np.where(known, places, -1)

    def name(self, codes: Array) -> str:
        """The name of the stratum with these codes."""
        pairs = zip(self.strata, codes.astype(int).tolist(), strict=True)
        return ", ".join(f"{feature.label}={feature.levels[code]}" for feature, code in pairs)

    def risk_sets(self, table: Table, events: Array) -> RiskSets:
        """Those of complete rows."""
        times = [feature.encode(table) for feature in self.times]
        for feature, values in zip(self.times, times, strict=True):
            if (bad := values < 0).any():
                found = f"{values[bad][0]:g} in row {table.label(int(bad.argmax()))!r}"
                raise InputError(f"{feature.label} is {found}, but times cannot be negative.")
        sets = RiskSets(times[0] if times[1:] else None, times[-1], events, self.stratum_of(table))
        if times[1:] and (bad := (times[0] >= times[1]) | (events & (sets.exit < 0))).any():
            (start, stop), row = (feature.label for feature in self.times), int(bad.argmax())
            raise InputError(
                f"{stop} must be later than {start}, but is not in {bad.sum():,} of the rows. Row "
                f"{table.label(row)!r} runs from {times[0][row]:g} to {times[1][row]:g}. Such a "
                "row is never at risk: drop it, or add a little to its stop."
            )
        if not events.any():
            raise InputError(
                "No row has an event: all are censored, so there is nothing to compare."
            )
        return sets


def check_predictors(
    follow_up: FollowUp, event: Feature, sets: RiskSets, predictors: Sequence[Feature]
) -> None:
    """Refuse a predictor that is computed from a row's stop time or event, and so sees the future.

    The stop is known already where each row is at risk at that time alone.
    """
    stop, present = follow_up.times[-1], sets.exit >= 0
    firsts = np.searchsorted(sets.time_strata, sets.strata)
    firsts = firsts if sets.entry is None else np.maximum(firsts, sets.entry + 1)
    split = (sets.times[firsts[present]] == sets.stop[present]).all()
    for outcome in [event] if split and sets.start is not None else [event, stop]:
        columns = set(outcome.expression.columns)
        for feature in (f for f in predictors if set(f.expression.columns) >= columns > set()):
            raise FormulaError(
                f"{feature.label} is computed from the response {outcome.label}, which is unknown "
                "while the row is at risk. For an effect that changes over time, split the rows "
                "into Surv(start, stop, event) and use their start."
            )


def _event_code(label: str, levels: tuple[Any, ...], event: Any) -> Any:
    if event is not None:
        if plain(event) not in levels:
            hint = suggestion(event, levels)
            raise InputError(f"event={event!r} is not one of {listing(levels)} in {label}.{hint}")
        return levels[levels.index(plain(event))]
    if set(levels) <= {0, 1}:
        return 1
    if set(levels) <= {1, 2}:
        return 2
    raise InputError(
        f"The event {label} holds {listing(levels)}, but must be 0 and 1, False and True, or R's 1 "
        "and 2. Name the event's code with event=; any other then counts as censored. For "
        "several codes write a test, as in Surv(time, status %in% c(1, 3))."
    )


def read_follow_up(
    atoms: tuple[Sequence[Atom], Atom, Sequence[Atom]],
    expressions: Mapping[Atom, Expression],
    whole: Table,
    table: Table,
    repeats: Array | None,
    event: Any,
) -> tuple[Feature, FollowUp]:
    """The response's feature and the rest, from the atoms of the times, the event and the strata.

    The event's coding is read from the `whole` table, as the rows left may all be censored.
    """

    def trained(atom: Atom) -> Expression:
        return train(expressions[atom], table, repeats)[0]

    times = []
    for expression in map(trained, atoms[0]):
        column = expression.evaluate(table)
        if column.kind == "date" or column.values.ndim > 1:
            example = "For dates, subtract the origin, as in Surv(end - begin, died)."
            raise InputError(f"The time {expression.label} needs numbers or durations. {example}")
        times.append(Feature(expression, "duration" if column.kind == "duration" else "number"))
    expression = trained(atoms[1])
    response = features.factor(expression, expression.evaluate(whole))
    code = _event_code(expression.label, response.levels, event)
    if code not in response.levels:
        response = replace(response, levels=(*response.levels, code))
    strata = tuple(features.factor(each, each.evaluate(table)) for each in map(trained, atoms[2]))
    codes = np.array([feature.encode(table) for feature in strata]).reshape(-1, table.n)
    cells = np.unique(codes, axis=1) if strata else np.zeros((0, 1))
    return response, FollowUp(tuple(times), code, strata, cells)
