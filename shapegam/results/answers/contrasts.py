"""The mean prediction over some rows, against that over others."""

from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, check_choice
from shapegam.formula.rows import Rows
from shapegam.results.source import Sources
from shapegam.support.arrays import Array


def _difference(both: Array) -> Array:
    return np.subtract(*np.split(both, 2))


@np.errstate(all="ignore")
def _log_ratio(both: Array) -> Array:
    return np.log(np.clip(np.nan_to_num(np.divide(*np.split(both, 2)), nan=1), 1e-300, 1e300))


def contrast(sources: Sources, a: Rows, b: Rows, ratio: bool, kind: str, level: float) -> Any:
    """A Series of `estimate`, `lower`, `upper` and `p_value`; for a multinomial, one per class."""
    check_choice("type", kind, ("response", "link"))
    model, source = sources.model, sources.source(level)
    predicted = model.loss.responses if kind == "response" else np.asarray
    first, second = (source.average(source.links(r), predicted, np.ones(r.n)) for r in (a, b))
    if ratio and not (np.sign(first.estimate) * second.estimate > 0).all():
        means = f"{first.estimate[0, 0]:.4g} and {second.estimate[0, 0]:.4g}"
        raise InputError(f"ratio=True needs two means of one sign, but they are {means}.")
    asked = first.joined(second), *((_log_ratio, 0.0) if ratio else (_difference, 1.0))
    values = np.exp(source.interval(*asked)) if ratio else source.interval(*asked)
    names = ["estimate", "lower", "upper", "p_value"]
    table = pd.DataFrame(np.vstack([values[:, :, 0], source.p_values(*asked).T]), names)
    if model.spec.outputs:
        return table.set_axis(list(model.spec.classes[: table.shape[1]]), axis=1)
    return table[0].rename("ratio" if ratio else "difference")
