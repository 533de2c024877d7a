"""Cross-validation folds over the rows that are used."""

from numbers import Integral
from typing import Any

import numpy as np

from shapegam.design.problem import written_out
from shapegam.errors import InputError
from shapegam.formula.frame import Frame
from shapegam.formula.table import Table
from shapegam.support.arrays import Array


def _shuffled(frame: Frame, count: int, seed: int) -> list[tuple[Array, Array]]:
    """Observations are dealt out in turn, class by class, which stratifies them."""
    problem = frame.problem
    if not 2 <= count <= problem.nobs:
        raise InputError(f"folds={count} must be from 2 to the number of rows, {problem.nobs}.")
    rows = np.arange(problem.n)
    if problem.repeats is not None:
        rows = written_out(problem.repeats, "Shuffling into folds")
    rows = np.random.default_rng(seed).permutation(rows)
    if frame.spec.classes:
        rows = rows[np.argsort(_classes(frame)[rows], kind="stable")]
    tests = (np.bincount(rows[k::count], minlength=problem.n) for k in range(count))
    return [(problem.copies - test, test) for test in tests]


def _classes(frame: Frame) -> Array:
    return np.arange(1, frame.problem.outputs + 1) @ np.rint(frame.problem.y)


def read_folds(folds: Any, frame: Frame, data: Any, seed: int) -> list[tuple[Array, Array]]:
    """How many of each row's observations each fold trains on, and how many it tests on."""
    problem = frame.problem
    if isinstance(folds, Integral) and problem.groups is None:
        return _shuffled(frame, int(folds), seed)
    if isinstance(folds, Integral):
        pairs = _by_group(problem.groups, int(folds), seed)
    elif seed:
        raise InputError("seed= shuffles a count of folds; these folds are given.")
    else:
        pairs = _given_pairs(folds, frame, data)
    if len(pairs) < 2 or not all(len(train) and len(test) for train, test in pairs):
        raise InputError(
            "folds must give at least two folds, each with training rows and test rows."
        )

    def counts(rows: Array) -> Array:
        return np.bincount(rows, minlength=problem.n) * problem.copies

    return [(counts(train), counts(test)) for train, test in pairs]


def _by_group(groups: Any, count: int, seed: int) -> list[tuple[Array, Array]]:
    if not 2 <= count <= groups.max() + 1:
        raise InputError(
            f"folds={count} must be from 2 to the number of groups, {groups.max() + 1}."
        )
    return _by_label(np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % count)


def _by_label(labels: Array) -> list[tuple[Array, Array]]:
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def _given_pairs(folds: Any, frame: Frame, data: Any) -> list[tuple[Array, Array]]:
    """Training and test rows from labels, a column, index pairs or a splitter."""
    if hasattr(folds, "split") and not isinstance(folds, str):
        response = _classes(frame) if frame.spec.classes else frame.problem.y[0]
        try:
            return list(folds.split(np.zeros((frame.problem.n, 1)), response, frame.problem.groups))
        except ValueError as error:
            hint = " Pass groups=, a column name or an array." if "'groups'" in str(error) else ""
            raise InputError(f"folds={folds!r} cannot split these rows: {error}{hint}") from error
    if frame.problem.groups is not None:
        raise InputError("groups= is for a count of folds or a splitter; these folds are given.")
    if not np.iterable(folds):
        raise InputError(
            f"folds={folds!r} must be a count, a label for each row, or (train, test) pairs."
        )
    if not isinstance(folds, str) and not hasattr(folds, "shape"):
        folds = list(folds)
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple | list):
        place = np.where(frame.used, np.cumsum(frame.used) - 1, -1)
        pairs = [(place[np.asarray(train)], place[np.asarray(test)]) for train, test in folds]
        return [(train[train >= 0], test[test >= 0]) for train, test in pairs]
    labels = Table(data).vector(folds, "folds").as_levels().values[frame.used]
    if np.isnan(labels).any():
        raise InputError("folds is missing in some rows; give every row a fold.")
    return _by_label(labels)
