"""The mean prediction over some rows, against that over others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, check_choice
from shapegam.formula.rows import Rows
from shapegam.results.answers.parametric import parametric_interval, without_curves
from shapegam.results.source import Sources
from shapegam.support.arrays import Array


def _difference(both: Array) -> Array:
    return np.subtract(*np.split(both, 2))


@np.errstate(all="ignore")
def _log_ratio(both: Array) -> Array:
    return np.log(np.clip(np.nan_to_num(np.divide(*np.split(both, 2)), nan=1), 1e-300, 1e300))


def contrast(
    sources: Sources, groups: Sequence[tuple[Rows, Array]], ratio: bool, kind: str, level: float
) -> Any:
    """`estimate`, `lower`, `upper` and `p_value`, for two groups of rows with their weights."""
    check_choice("type", kind, ("response", "link"))
    model, source = sources.model, sources.source(level)
    if ratio and kind == "link" and model.loss.link_name != "identity":
        advice = "For an odds ratio or a rate ratio, exponentiate their difference."
        raise InputError(f"A ratio of two {model.loss.link_name} links has no meaning. {advice}")
    predicted = model.loss.responses if kind == "response" else np.asarray
    first, second = (source.average(source.links(rows), predicted, w) for rows, w in groups)
    if ratio and not (np.sign(first.estimate) * second.estimate > 0).all():
        means = f"{first.estimate[0, 0]:.4g} and {second.estimate[0, 0]:.4g}"
        raise InputError(f"ratio=True needs two means of one sign, but they are {means}.")
    asked = first.joined(second), *((_log_ratio, 0.0) if ratio else (_difference, 1.0))
    if straight := without_curves(source, *asked):
        values = parametric_interval(source, straight)
    else:
        values = np.r_[source.interval(*asked), [source.p_values(*asked)]]
    values[:3] = np.exp(values[:3]) if ratio else values[:3]
    table = pd.DataFrame(values[:, :, 0], ["estimate", "lower", "upper", "p_value"])
    if model.spec.outputs:
        return table.set_axis(list(model.spec.classes[: table.shape[1]]), axis=1)
    return table[0].rename("ratio" if ratio else "difference")
