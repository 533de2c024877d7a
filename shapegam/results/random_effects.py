"""A fit's random effects as tables, and the fit without them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from shapegam.constants import HARMLESS_RATIO
from shapegam.errors import listing
from shapegam.formula.random_terms import level_names
from shapegam.inference.uncertainty import Statistics, Stored
from shapegam.results.model import Model
from shapegam.results.summary import Section
from shapegam.support.arrays import Array

_TESTS = "Variances by REML; each p-value is a restricted likelihood ratio's, against sd 0."
# A slope's column is off centre if its largest size is under so many means: in any fit, and in one
# that has lost a variance.
_OFF_CENTRE = {False: 1.2, True: 1.75}


def fixed_part(model: Model) -> Model:
    """The model without its random effects, whose levels are no coefficients to list."""
    if not model.spec.random_blocks:
        return model
    spec = replace(model.spec, blocks=model.spec.fixed_blocks)
    width = len(spec.names)
    return replace(model, spec=spec, beta=model.beta[:, :width], aliased=model.aliased[:width])


def fixed_posterior(model: Model, posterior: Any) -> tuple[Model, Any]:
    """`fixed_part`, and the posterior of its parametric coefficients, if there is one."""
    if not model.spec.random_blocks or posterior is None:
        return model, posterior
    model = fixed_part(model)
    return model, posterior.leading(model.beta.shape[1])


def level_spans(model: Model) -> dict[int, slice]:
    """By its block's number, the columns of each random effect's training levels."""
    spans = list(enumerate(model.spec.spans))[len(model.spec.fixed_blocks) :]
    return {b: slice(span.start, span.stop - 1) for b, span in spans}


def _each(model: Model) -> Iterator[tuple[str, int, int, slice]]:
    """Each random effect in each linear predictor: its name, block, output and columns."""
    for (b, span), k in product(level_spans(model).items(), range(len(model.beta))):
        yield model.spec.with_output(model.spec.blocks[b].term, k), b, k, span


def random_sd(model: Model, statistics: Statistics) -> pd.Series:
    """Each effect's standard deviation."""
    index = pd.Index([name for name, *_ in _each(model)], name="term", dtype=object)
    return pd.Series(statistics.random_sd, index, name="sd", dtype=float)


def level_table(model: Model, statistics: Statistics, errors: Array) -> pd.DataFrame:
    """Each level's estimate and standard error, given those of all the parametric columns."""
    spec, columns, parts = model.spec, ["term", "level", "estimate", "std_error"], []
    errors = errors.reshape(model.beta.shape)
    for (name, b, k, span), sd in zip(_each(model), statistics.random_sd, strict=True):
        numbers = (own[k, span] if sd else 0.0 for own in (model.beta, errors))
        own = name, level_names(spec.blocks[b], spec.features), *numbers
        parts.append(pd.DataFrame(dict(zip(columns, own, strict=True))))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)


def curve_rows(model: Model) -> Iterator[tuple[int, pd.DataFrame]]:
    """Their rows of `curves()`: a level's intercept is its value, and its slope is from x = 0."""
    for _, b, k, span in _each(model):
        block, beta = model.spec.blocks[b], model.beta[k, span]
        own: dict[str, Any] = {"value": beta, "slope": 0.0, "kind": "random level"}
        if block.features[-1] not in model.spec.groupers:
            own = {"x": 0.0, "value": 0.0, "slope": beta, "kind": "random slope"}
        levels = pd.Series(level_names(block, model.spec.features), dtype=object)
        yield k, pd.DataFrame({"term": block.term, **own, "level": levels})


def _confounded(model: Model, statistics: Statistics) -> Iterator[tuple[str, str, str]]:
    """An intercept and a slope of the same groups, and the column that hardly tells them apart."""
    spec, deviations = model.spec, random_sd(model, statistics)
    names = {(frozenset(spec.blocks[b].features), k): name for name, b, k, _ in _each(model)}
    for slope, b, k, span in _each(model):
        *groups, by = spec.blocks[b].features
        if by not in spec.groupers and (intercept := names.get((frozenset(groups), k))):
            ranges, lost = statistics.ranges[span], not deviations[[intercept, slope]].all()
            if np.abs(ranges).max() < _OFF_CENTRE[lost] * abs(ranges[:, 1].sum()):
                yield intercept, slope, spec.features[by].label


def _overdispersion(model: Model, stored: Stored) -> Iterator[str]:
    """Why an sd can be well above 0 beside a p-value of 1."""
    loss, posterior = model.loss, stored.posterior
    counted = loss.discrete and not loss.timed
    if not counted or posterior is None or not any(stored.statistics.random_sd):
        return
    noisy = posterior.verdict.robust and posterior.verdict.rule != "weighted"
    if noisy and posterior.dispersion > HARMLESS_RATIO:
        counts = not loss.categorical and loss.parameter is None
        yield (
            f"The rows vary more than the {loss.name} family allows. Each sd takes up some of that "
            "noise, and so is too large; the p-values allow for it. To tell the two apart, "
            + ("use family='negative_binomial'." if counts else "add a level for each row.")
        )


def random_section(model: Model, stored: Stored) -> Iterator[Section]:
    """The summary's table of them."""
    if not model.spec.random_blocks:
        return
    deviations = random_sd(model, stored.statistics).rename_axis(None)
    columns = {
        "sd": deviations,
        "levels": [span.stop - span.start for *_, span in _each(model)],
        "edf": stored.statistics.random_edf,
        "p-value": stored.variance_tests,
    }
    table, lines = pd.DataFrame(columns), [_TESTS]
    if model.loss.quadratic:
        lines[0] += f" The rows' own sd is {np.sqrt(stored.statistics.dispersion):.4g}."
    spanned, flat = table["p-value"].isna(), table["sd"] == 0
    for intercept, slope, column in _confounded(model, stored.statistics):
        flat[[intercept, slope]] = False
        lines.append(
            f"{column} lies far from 0, so {intercept} and {slope} move the rows almost alike. "
            f"They are confounded: either sd may stand for both. Centre {column}."
        )
    if (flat & spanned).any():
        names = listing(table.index[flat & spanned])
        lines.append(f"Other terms leave nothing for {names} to explain, so the sd is set to 0.")
    if (flat & ~spanned).any():
        names = listing(table.index[flat & ~spanned])
        lines.append(f"The levels of {names} differ no more than noise would make them.")
    yield Section("Random effects", table, (*lines, *_overdispersion(model, stored)))
