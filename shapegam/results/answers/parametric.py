"""Answers that no curve takes part in, which must agree with `coef_table`."""

import numpy as np
from scipy import special

from shapegam.results.intervals import coefficient_errors
from shapegam.results.linear import Function, Linear
from shapegam.results.source import Source, critical_value
from shapegam.support.arrays import Array


def without_curves(
    source: Source, linear: Linear, function: Function, unit: float
) -> Linear | None:
    """The function as a combination of coefficients, if it is one although the model has curves."""
    straight, size = linear.tangent(function, unit), source.model.beta.size
    designs = [design[:, :size].tocsr() for design in straight.designs]
    for own, whole in zip(designs, straight.designs, strict=True):
        noise = 1e-7 * np.nanmax(np.abs(own.data), initial=0.0)
        if source.draws is None or (np.abs(whole[:, size:].data) > noise).any():
            return None
        own.data[np.abs(own.data) <= noise] = 0.0
    return Linear(straight.estimate, designs, straight.offset)


def parametric_interval(source: Source, linear: Linear) -> Array:
    """The estimate, both ends and the p-value (4, C, m) of combinations of coefficients."""
    model, posterior, found = source.model, source.posterior, []
    errors, apart = coefficient_errors(model, posterior), (model.beta - posterior.beta).ravel()
    for estimate, whole in zip(linear.estimate, linear.designs, strict=True):
        design, df = whole[:, : len(errors)].tocsr(), np.full(len(linear), posterior.df)
        design.eliminate_zeros()
        single, bound = np.diff(design.indptr) == 1, abs(design) @ errors
        df[single] = posterior.beta_df[design.indices[design.indptr[:-1][single]]]
        error = np.hypot(posterior.errors(design), design @ apart)
        error = np.where(single | np.isnan(bound), bound, error)
        margin, ratio = critical_value(source.level, df) * error, estimate / (error + 1e-300)
        p_value = 2 * special.stdtr(df, -np.abs(ratio))
        found.append([estimate, estimate - margin, estimate + margin, p_value])
    return np.swapaxes(found, 0, 1)
