"""The response and the prior weights, checked against the family."""

from typing import Any

import numpy as np

from shapegam.errors import InputError, listing, suggestion
from shapegam.formula import features
from shapegam.formula.column import plain
from shapegam.formula.expressions import Expression
from shapegam.formula.features import Feature
from shapegam.formula.table import Table
from shapegam.losses import Loss
from shapegam.support.arrays import Array

MAX_CLASSES = 50


def read_response(
    expression: Expression, levels: Any, table: Table, family: Loss, event: Any, weighted: bool
) -> tuple[Feature, Array, tuple[Any, ...]]:
    """The response's feature, its numbers, and its classes if it has any."""
    column, label = expression.evaluate(table), f"The response {expression.label}"
    if event is not None and family.name != "binomial":
        raise InputError(f"event={event!r} is for family='binomial' or 'cox', not {family.name!r}.")
    if column.values.ndim > 1:
        raise InputError(f"{label} has several columns; give one, or cbind(successes, failures).")
    named = column.has_levels or event is not None or levels is not None
    if family.name == "multinomial" or (family.name == "binomial" and named):
        feature = features.factor(expression, column, levels)
        classes = _classes(label, feature.levels, family, event)
        return feature, feature.numbers(column, table), classes
    few_words = column.kind == "text" and len(column.levels) <= MAX_CLASSES
    if few_words and not features.mostly_numbers(column):
        raise InputError(
            f"{label} holds the labels {listing(column.levels)}, but family={family.name!r} needs "
            "numbers. Use family='binomial' for two labels, or 'multinomial' for more."
        )
    feature = Feature(expression, "number" if column.has_levels else column.kind)
    values = feature.numbers(column, table)
    _refuse_a_total(label, values, table)
    outside, needs = family.outside(values)
    if family.name == "binomial" and not weighted:
        outside = outside | (values % 1 != 0)
    if outside.any():
        row = int(np.argmax(outside))
        hint = " For two other numbers, name one with event=." if family.name == "binomial" else ""
        found = f"{label} is {values[row]:g} in row {table.label(row)!r}"
        raise InputError(f"{found}, but family={family.name!r} needs {needs}.{hint}")
    return feature, values, (0, 1) if family.name == "binomial" else ()


def _refuse_a_total(label: str, values: Array, table: Table) -> None:
    """A spreadsheet's last row often sums the others. A few small counts can do so by chance."""
    rest = values[:-1]
    telling = np.count_nonzero(rest) >= 20 or abs(values[-1]) >= 1000 or (rest % 1).any()
    towering = abs(values[-1]) > 4 * np.abs(rest).max(initial=0) > 0
    if telling and towering and np.isclose(values[-1], rest.sum(), rtol=1e-9, atol=0):
        raise InputError(
            f"{label} is {values[-1]:g} in the last row, {table.index[-1:].tolist()[0]!r}: the "
            "sum of all the others. If that is a row of totals, drop it with data[:-1]."
        )


def _classes(label: str, levels: tuple[Any, ...], family: Loss, event: Any) -> tuple[Any, ...]:
    most = 2 if family.name == "binomial" else MAX_CLASSES
    if not 2 <= len(levels) <= most:
        needs = "two; 'multinomial' takes more" if most == 2 else f"2 to {most}"
        found = f"{label} has {len(levels)} classes, {listing(levels)}"
        raise InputError(f"{found}, but family={family.name!r} needs {needs}.")
    if event is None:
        return levels
    if plain(event) not in levels:
        raise InputError(
            f"event={event!r} is not one of {listing(levels)}.{suggestion(event, levels)}"
        )
    return tuple(sorted(levels, key=lambda level: level == plain(event)))


def read_trials(trials: Expression, table: Table, family: Loss, event: Any) -> Array:
    """The number of trials in each row of a cbind() response."""
    if family.name != "binomial" or event is not None:
        needs = "It needs family='binomial', and no event=."
        raise InputError(f"{trials.label} counts successes, then failures. {needs}")
    values = Feature(trials).encode(table)
    if (values < 0).any():
        row = table.index[values < 0].tolist()[0]
        raise InputError(f"{trials.label} has a negative count in row {row!r}.")
    return values


def read_weights(weights: Any, table: Table, argument: str = "weights") -> Array:
    """Weights, NaN where missing."""
    if weights is None:
        return np.ones(table.n)
    column = table.vector(weights, argument)
    name = f"{argument}={weights!r}" if isinstance(weights, str) else argument
    if column.kind not in ("number", "boolean"):
        raise features.not_numbers(name, column)
    values = column.values
    rules = [((values < 0) | np.isinf(values), "be finite and not negative. 0 leaves a row out")]
    if argument == "freq_weights":
        rules.append((values != np.rint(values), "be whole counts of rows. Others go in weights="))
    for broken, rule in rules:
        if (bad := broken & ~np.isnan(values)).any():
            found = f"{name} is {values[bad][0]:.12g} in row {table.label(bad.argmax())!r}"
            raise InputError(f"{found}; {argument} must {rule}.")
    return values
