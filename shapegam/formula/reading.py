"""What a call asks of any table with these columns, and which of a table's rows can answer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shapegam.errors import InputError, check_choice, listing
from shapegam.formula.expressions import untrained
from shapegam.formula.follow_up import check_family
from shapegam.formula.response import read_trials, read_weights
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.terms import MISSING_RULES, Parsed, parse
from shapegam.losses import Loss
from shapegam.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Mask:
    """The rows to use, and every row's prior weight and copies. The counts add up over tables.

    `lacking` says what the other rows lack, in how many.
    """

    used: Array
    prior: Array
    copies: Array
    counts: Counter[str]
    lacking: Counter[str]


class Reading:
    """A formula and the arguments that go with it. It learns nothing from the table's rows."""

    def __init__(
        self,
        formula: str,
        table: Table,
        family: Loss,
        scope: Mapping[str, Any],
        *,
        weights: Any = None,
        freq_weights: Any = None,
        missing: str = "drop",
        event: Any = None,
        groups: Any = None,
        reserved: tuple[Any, ...] = (),
    ) -> None:
        """`scope` holds the caller's names. `reserved` columns stay out of `.`."""
        check_choice("missing", missing, MISSING_RULES)
        self.formula, self.family, self.missing, self.event = formula, family, missing, event
        self.vectors = {"weights": weights, "freq_weights": freq_weights, "groups": groups}
        named = {name for name in (*self.vectors.values(), *reserved) if isinstance(name, str)}
        self.parsed = parsed = parse(formula, table, scope, named)
        check_family(family, parsed.times, parsed.strata)
        self.rules, self.groups, self.trials = _missing_rules(parsed, missing), groups, None
        self.expressions = own = {atom: untrained(atom, table, scope) for atom in self.rules}
        if parsed.trials is not None:
            self.trials = replace(
                untrained(parsed.trials, table, scope), label=parsed.response_label
            )
            own[parsed.response] = replace(own[parsed.response], label=parsed.response_label)

    @property
    def has_named_classes(self) -> bool:
        """Whether the response holds labels, even if those are numbers."""
        return self.family.name == "multinomial" or self.event is not None

    def special_codes(self, atom: Atom) -> list[float]:
        """The codes that any term sets aside in this argument."""
        own = (r.options.get("special", ()) for r in self.parsed.requests if atom in r.arguments)
        return [code for codes in own for code in codes]

    def mask(self, table: Table) -> Mask:
        """One mask over a table's rows."""
        prior = read_weights(self.vectors["weights"], table)
        copies = read_weights(self.vectors["freq_weights"], table, "freq_weights")
        if self.trials is not None:
            prior = prior * read_trials(self.trials, table, self.family, self.event)
        lacking = {"the weights": np.isnan(prior + copies)}
        if self.groups is not None:
            lacking["the groups"] = np.isnan(table.vector(self.groups, "groups").values)
        weighted, strict = (
            (prior != 0) & (copies != 0),
            set(lacking if self.missing == "raise" else ()),
        )
        for atom, expression in self.expressions.items():
            if self.rules[atom] != "level" and not (complete := expression.known(table)).all():
                lacking[expression.label] = ~complete
                strict |= {expression.label} if self.rules[atom] == "raise" else set()
        for label in lacking:
            if label in strict and (gaps := lacking[label] & weighted).any():
                rows = f"{gaps.sum()} rows: {listing(table.index[gaps].tolist(), 3)}"
                advice = "Use missing='drop' to leave them out, or missing='level' to keep them."
                raise InputError(f"{label} is missing in {rows}. {advice}")
        used = weighted & ~np.logical_or.reduce(list(lacking.values()))
        # Rows without a response are often just the ones to predict.
        unanswered = lacking.get(self.expressions[self.parsed.response].label, np.False_)
        counts = {"rows": table.n, "used": used.sum(), "answered": np.sum(weighted & ~unanswered)}
        counts |= {"nobs": copies[used].sum(), "unweighted": np.sum(~weighted)}
        counts["incomplete"] = np.nan_to_num(copies[weighted & ~used], nan=1).sum()
        found = {label: int(np.sum(gaps & weighted)) for label, gaps in lacking.items()}
        return Mask(
            used, prior, copies, Counter({k: int(v) for k, v in counts.items()}), Counter(found)
        )


def checked_gaps(counts: Counter[str], lacking: Counter[str]) -> tuple[tuple[str, int], ...]:
    """What the dropped rows lack, commonest first. Losing most rows is refused."""
    found, used = (+lacking).most_common(), counts["used"]
    if not used or used < counts["answered"] / 2:
        causes = [f"{label} is missing in {count:,}" for label, count in found[:5]]
        causes += [f"the weight is 0 in {counts['unweighted']:,}"] if counts["unweighted"] else []
        advice = (
            " Leave out the emptiest columns with `- name`, keep their rows with missing='level', "
            "or drop the rows yourself with dropna()."
        )
        left = f"Only {used:,} rows" if used else "No rows"
        why = "; ".join(causes) or "the table is empty"
        raise InputError(f"{left} are left of {counts['rows']:,}: {why}.{advice if found else ''}")
    return tuple(found)


def _missing_rules(parsed: Parsed, missing: str) -> dict[Atom, str]:
    """What to do where each atom is missing. Only predictors can have a missing level."""
    strict = "raise" if missing == "raise" else "drop"
    rules = {atom: missing for term in parsed.parametric for atom in term}
    rules |= {atom: missing for request in parsed.random for atom in request.atoms}
    for request in parsed.requests:
        rules |= dict.fromkeys(request.arguments, request.options.get("missing", missing))
        if request.by:
            rules.setdefault(request.by, missing)
    needed = parsed.response, *parsed.offsets, *parsed.times, *parsed.strata
    return rules | dict.fromkeys(needed, strict)
