"""A curve, a line or a factor, against a reference."""

from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError
from shapegam.inference.uncertainty import Statistics
from shapegam.results.intervals import coefficient_errors
from shapegam.results.linear import Linear
from shapegam.results.source import Source, Sources, critical_value
from shapegam.results.subjects import Subject, subject_of
from shapegam.support.arrays import Array


def _baseline(subject: Subject, source: Source, statistics: Statistics) -> Linear:
    """A factor's reference level, or else the mean over the training rows."""
    if subject.axis.kind != "factor":
        return source.parametric(subject.mean_columns(statistics)).only(subject.output)
    contrasts = (subject.model.spec.blocks[b].main_contrast for b in subject.blocks)
    uncoded = abs(next(contrasts, np.ones((1, 1)))).sum(axis=1) == 0
    return subject.at(source, np.array([float(np.argmax(uncoded))]))


def parametric_interval(source: Source, linear: Linear) -> Array:
    """(3, m) for one combination of coefficients in each place, as `coef_table` would give it."""
    model, posterior, estimate = source.model, source.posterior, linear.estimate[0]
    design, errors = linear.designs[0].copy(), coefficient_errors(model, posterior)
    design.eliminate_zeros()
    error = np.hypot(
        posterior.errors(design), estimate - design @ posterior.values - linear.offset[0]
    )
    design, df = design[:, : len(errors)], np.full(len(linear), posterior.df)
    single, bound = np.diff(design.indptr) == 1, abs(design) @ errors
    df[single] = posterior.beta_df[design.indices[design.indptr[:-1][single]]]
    margin = critical_value(source.level, df) * np.where(single | np.isnan(bound), bound, error)
    return np.array([estimate, estimate - margin, estimate + margin])


def effect(
    sources: Sources, statistics: Statistics, name: str, at: Any, reference: Any, level: float
) -> pd.DataFrame:
    """`x`, `estimate`, `lower` and `upper`, on the link scale."""
    subject = subject_of(sources.model, name)
    source = sources.source(level, subject.terms)
    x = subject.grid(statistics) if at is None else subject.encode(at, "at")
    if reference is None:
        base = _baseline(subject, source, statistics)
    elif len(base := subject.at(source, subject.encode(reference, "reference"))) > 1:
        raise InputError(f"reference= takes one value of {subject.axis.label}.")
    change = subject.at(source, x) - base
    values = source.interval(change)[:, 0] if subject.terms else parametric_interval(source, change)
    table = pd.DataFrame(values.T + 0.0, columns=["estimate", "lower", "upper"])
    table.insert(0, "x", pd.Series(subject.axis.shown(x)).infer_objects())
    return table
