"""A model's predictions as pandas objects."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import check_choice
from shapegam.formula.column import from_days
from shapegam.formula.rows import Rows
from shapegam.results.model import Model
from shapegam.support.arrays import Array


def by_class(model: Model, values: Array, index: Any, name: str) -> Any:
    """A Series, or with named outputs a DataFrame with a column for each row of `values`."""
    if model.spec.outputs:
        return pd.DataFrame(values.T, index, list(model.spec.classes[: len(values)]))
    return pd.Series(values[0], index, name=name)


def term_effects(model: Model, rows: Rows) -> dict[str, Array]:
    """What each term adds to the link: shape terms first, without intercept and offset."""
    spec, live_blocks = model.spec, set(model.live_blocks)
    effects = {term.label: np.zeros(rows.n) for term in spec.terms}
    for j in model.live:
        effects[spec.terms[j].label] = model.contribution(j, rows)
    for b, block in list(enumerate(spec.blocks))[spec.has_intercept :]:
        for k, part in enumerate(model.part(rows, [b] if b in live_blocks else (), ())):
            name = spec.with_output(block.term, k)
            effects[name] = effects.get(name, 0.0) + part
    return effects


def predictions(model: Model, rows: Rows, index: Any, kind: str) -> Any:
    """Predictions of one kind, on the rows' index."""
    check_choice("type", kind, ("response", "link", "class", "terms"))
    if kind == "terms":
        return pd.DataFrame(term_effects(model, rows), index)
    eta, response = model.link(rows), model.spec.response
    if kind == "class":
        likeliest = model.loss.probabilities(eta).argmax(axis=0)
        chosen = np.array(model.spec.classes, object)[likeliest]
        chosen[np.isnan(eta).any(axis=0)] = np.nan
        return pd.Series(chosen, index, name=response.label).infer_objects()
    values = eta if kind == "link" else from_days(model.loss.responses(eta), response.kind)
    return by_class(model, values, index, "hazard" if model.loss.timed else response.label)


def _of_partition(partition: pd.DataFrame, model: Model, kind: str, unseen: str) -> Any:
    return predictions(model, *model.rows(partition, unseen), kind)


def lazy_predictions(model: Model, table: Any, kind: str, unseen: str) -> Any:
    """The same for each partition of a Dask table, when that is computed."""
    rowless = replace(model, eta=None, smooth_model=None, mixed_model=None, thin=())
    work = partial(_of_partition, model=rowless, kind=kind, unseen=unseen)
    return table.map_partitions(work, meta=work(table._meta))
