"""A curve, a line or a factor, against a reference."""

from typing import Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError
from shapegam.inference.uncertainty import Statistics
from shapegam.results.answers.parametric import parametric_interval
from shapegam.results.linear import Linear
from shapegam.results.source import Source, Sources
from shapegam.results.subjects import Subject, subject_of


def _baseline(subject: Subject, source: Source, statistics: Statistics) -> Linear:
    """A curve's `zero_at`, a factor's reference level, or else the mean over the training rows."""
    if subject.zero_at is not None:
        return subject.at(source, np.array([subject.zero_at]))
    if subject.two_values:
        return subject.at(source, np.array(subject.two_values[:1]))
    if subject.axis.kind != "factor":
        return source.parametric(subject.mean_columns(statistics)).only(subject.output)
    if subject.feature in subject.model.spec.groupers:  # a random effect is measured from 0
        return subject.at(source, np.zeros(1)) * 0.0
    contrasts = (subject.model.spec.blocks[b].main_contrast for b in subject.blocks)
    uncoded = abs(next(contrasts, np.ones((1, 1)))).sum(axis=1) == 0
    return subject.at(source, np.array([float(np.argmax(uncoded))]))


def effect(
    sources: Sources, statistics: Statistics, name: str, at: Any, reference: Any, level: float
) -> pd.DataFrame:
    """`x`, `estimate`, `lower` and `upper`, on the link scale."""
    subject = subject_of(sources.model, name)
    source = sources.source(level, subject.terms)
    x = subject.encode(at, "at") if at is not None else np.array(subject.two_values)
    x = x if len(x) else subject.grid(statistics)
    if reference is None:
        base = _baseline(subject, source, statistics)
    elif len(base := subject.at(source, subject.encode(reference, "reference"))) > 1:
        raise InputError(f"reference= takes one value of {subject.axis.label}.")
    change = subject.at(source, x) - base
    values = (
        source.interval(change)[:, 0]
        if subject.terms
        else parametric_interval(source, change)[:3, 0]
    )
    table = pd.DataFrame(values.T + 0.0, columns=["estimate", "lower", "upper"])
    table.insert(0, "x", pd.Series(subject.shown(x)).infer_objects())
    return table
