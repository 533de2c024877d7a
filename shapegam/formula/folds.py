"""Cross-validation folds, as positions among the rows that are used."""

from numbers import Integral
from typing import Any

import numpy as np

from shapegam.curve import Array
from shapegam.errors import InputError
from shapegam.formula.frame import Frame
from shapegam.formula.table import Table


def _shuffled(frame: Frame, count: int, seed: int) -> Array:
    """Each row's fold. Classes are dealt out in turn, which stratifies them."""
    problem = frame.problem
    if not 2 <= count <= problem.n:
        raise InputError(f"folds={count} must be from 2 to the number of rows, {problem.n}.")
    order = np.random.default_rng(seed).permutation(problem.n)
    if frame.spec.classes:
        order = order[np.argsort(_classes(frame)[order], kind="stable")]
    return np.argsort(order) % count


def _classes(frame: Frame) -> Array:
    return np.arange(1, frame.problem.outputs + 1) @ np.rint(frame.problem.y)


def read_folds(folds: Any, frame: Frame, data: Any, seed: int) -> list[tuple[Array, Array]]:
    """Training and test rows from a count, labels, a column, index pairs or a splitter."""
    n = frame.problem.n
    if hasattr(folds, "split") and not isinstance(folds, str):
        return list(
            folds.split(
                np.zeros((n, 1)), _classes(frame) if frame.spec.classes else frame.problem.y[0]
            )
        )
    if not isinstance(folds, Integral) and not np.iterable(folds):
        raise InputError(
            f"folds={folds!r} must be a count, a label for each row, or (train, test) pairs."
        )
    if not isinstance(folds, Integral | str) and not hasattr(folds, "shape"):
        folds = list(folds)
    if isinstance(folds, list) and folds and isinstance(folds[0], tuple | list):
        place = np.where(frame.used, np.cumsum(frame.used) - 1, -1)
        pairs = [(place[np.asarray(train)], place[np.asarray(test)]) for train, test in folds]
        pairs = [(train[train >= 0], test[test >= 0]) for train, test in pairs]
    else:
        labels = (
            _shuffled(frame, int(folds), seed)
            if isinstance(folds, Integral)
            else Table(data).vector(folds, "folds").values[frame.used]
        )
        if np.isnan(labels).any():
            raise InputError("folds is missing in some rows; give every row a fold.")
        pairs = [
            (np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)
        ]
    if len(pairs) < 2 or not all(len(train) and len(test) for train, test in pairs):
        raise InputError(
            "folds must give at least two folds, each with training rows and test rows."
        )
    return pairs
