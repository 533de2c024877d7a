"""What only a Cox model answers: survival curves, and the checks of its hazards."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from shapegam.constants import DRIFT_ALARM
from shapegam.errors import InputError, listing
from shapegam.formula.frame import Frame
from shapegam.formula.rows import Rows
from shapegam.formula.table import Table
from shapegam.inference.hazard_checks import HazardChecks, concordance, drift_tests, hazard_errors
from shapegam.results.model import Model
from shapegam.results.source import Source, critical_value
from shapegam.results.summary import Section
from shapegam.support.arrays import Array
from shapegam.support.runtime import computing

_TESTS = "Score tests that each effect is the same at all times; a curve is tested as a whole."
_DRIFTS = "The effect of {} changes over time, so the fit gives an average over the follow-up. "
_DRIFTS += "See plot_diagnostics(), and consider strata() or start-stop rows."


def check_timed(model: Model, method: str) -> None:
    """Refuse a model of any other response."""
    if model.baseline is None:
        raise InputError(f"{method} is for family='cox', not {model.loss.name!r}.")


def strata_of(model: Model, data: Any) -> Array:
    """The stratum of each row of a frame or a table."""
    if isinstance(data, Frame) and data.problem.risk is not None:
        return data.problem.risk.strata
    assert model.spec.follow_up is not None
    return model.spec.follow_up.stratum_of(Table(data, "newdata"))


def check_same_strata(model: Model, tables: Sequence[Any]) -> None:
    """Refuse to compare groups of rows that lie in different strata, if they say in which."""
    follow_up, counts = model.spec.follow_up, []
    for table in map(Table, tables) if follow_up else ():
        assert follow_up is not None
        if all(c in table.names for f in follow_up.strata for c in f.expression.columns):
            counts.append(
                np.bincount(follow_up.stratum_of(table) + 1, None, follow_up.cells.shape[1] + 1)
                / max(table.n, 1)
            )
    if len(counts) > 1 and not np.allclose(counts[0], counts[1]):
        raise InputError(
            "a and b lie in different strata, whose hazards have no constant ratio. Compare their "
            "survival(), or fit that column as a term."
        )


def _read_times(model: Model, times: Any) -> tuple[pd.Index, Array]:
    """Their labels and their numbers. Where the times were durations, a number is so many days."""
    assert model.spec.follow_up is not None
    labels, clock = (
        pd.Index(np.atleast_1d(times) if np.ndim(times) == 0 else times),
        model.spec.follow_up.times[-1],
    )
    if pd.api.types.is_numeric_dtype(labels):
        clock = replace(clock, kind="number")
    if (places := clock.places(labels.to_series(), "times")).min() < 0:
        raise InputError(f"times= holds {places.min():g}, but times cannot be negative.")
    return labels.rename("time"), places


@np.errstate(divide="ignore")
def _log_hazards(model: Model, rows: Rows, strata: Array, times: Array) -> Array:
    """Each row's log cumulative hazard at each time."""
    assert model.baseline is not None
    return np.log(model.baseline.at(times, strata)) + model.link(rows).T - model.baseline.origin


@np.errstate(over="ignore")
def _chances(log_hazards: Array) -> Array:
    return np.exp(-np.exp(log_hazards))


def curves(model: Model, rows: Rows, index: Any, strata: Array, times: Any) -> pd.DataFrame:
    """The chance of no event up to each time."""
    labels, places = _read_times(model, times)
    return pd.DataFrame(_chances(_log_hazards(model, rows, strata, places)), index, labels)


@computing
def curve_intervals(
    source: Source, frame: Frame, rows: Rows, index: Any, strata: Array, times: Any
) -> pd.DataFrame:
    """The same with intervals, which are found for the log cumulative hazard.

    Its error has two independent parts: the count of events, and the row's link less the average
    link of those who were at risk.
    """
    model, problem = source.model, frame.problem
    (labels, places), links = _read_times(model, times), source.links(rows)
    hazards, seen = (
        problem.hazards(model.link(frame.rows) - problem.offset),
        source.links(frame.rows),
    )
    sets, logs = hazards.sets, _log_hazards(model, rows, strata, places)
    margins = np.zeros((2, *logs.shape))
    for s, k in product(np.unique(strata).tolist(), range(len(places))):
        passed, own = (
            (sets.time_strata == s) & (sets.times <= places[k]),
            np.flatnonzero(strata == s),
        )
        if passed.any():
            shares, variance = hazard_errors(problem, hazards, passed)
            fit, *ends = source.interval(links.take(own) - seen.mean(shares))[:, 0]
            margin = critical_value(source.level, np.inf) * np.sqrt(variance)
            margins[:, own, k] = np.hypot(ends - fit, margin)
    values = _chances(np.array([logs, logs + margins[1], logs - margins[0]]))
    columns = pd.MultiIndex.from_product([labels, ["fit", "lower", "upper"]], names=["time", None])
    return pd.DataFrame(values.transpose(1, 2, 0).reshape(len(logs), -1), index, columns)


def term_columns(model: Model, rows: Rows) -> dict[str, tuple[Array, Array]]:
    """Each fixed term's columns (q, n) and coefficients (q,). A curve is one column, itself."""
    spec, terms = model.spec, {}
    for j in model.live:
        terms[spec.terms[j].label] = model.contribution(j, rows)[None], np.ones(1)
    for block, span in list(zip(spec.fixed_blocks, spec.spans, strict=False))[1:]:
        live = model.beta[0, span] != 0
        name = block.term if block.term not in terms else f"{block.term} (line)"
        terms[name] = rows.parametric([block])[0][live], model.beta[0, span][live]
    return {name: own for name, own in terms.items() if own[0].size and np.ptp(own[0]) > 1e-10}


@computing
def hazard_checks(model: Model, frame: Frame) -> HazardChecks:
    """On these rows."""
    problem, link = frame.problem, model.link(frame.rows)
    terms = {name: columns for name, (columns, _) in term_columns(model, frame.rows).items()}
    tests = drift_tests(problem, problem.hazards(link - problem.offset), terms)
    return HazardChecks(*concordance(problem, link[0]), tests)


def drift_table(checks: HazardChecks) -> pd.DataFrame:
    """The tests of proportional hazards."""
    columns = ["term", "statistic", "df", "p_value"]
    return pd.DataFrame(map(asdict, checks.tests), columns=columns).set_index("term")


def events_line(model: Model) -> Iterator[str]:
    """The summary's count of events."""
    if model.baseline is None or (follow_up := model.spec.follow_up) is None:
        return
    response, line = model.spec.response, f"Events:  {model.baseline.events:,}"
    tested = not response.expression.bare and set(response.levels) <= {0, 1}
    line += f", where {response.label}" + ("" if tested else f" is {follow_up.event!r}")
    if follow_up.strata:
        names = " and ".join(feature.label for feature in follow_up.strata)
        line += f"; {model.baseline.ends.shape[1]:,} strata of {names}"
    yield line


def drift_section(checks: HazardChecks | None) -> Iterator[Section]:
    """The summary's table of those tests."""
    if checks is None or not any(test.df for test in checks.tests):
        return
    table, lines = drift_table(checks).rename_axis(None), [_TESTS]
    table.columns = ["chi-square", "df", "p-value"]
    terms = table[:-1]
    if len(drifting := terms.index[terms["p-value"] < DRIFT_ALARM / len(terms)]):
        lines.append(_DRIFTS.format(listing(drifting)))
    yield Section("Proportional hazards", table if len(terms) > 1 else terms, tuple(lines))
