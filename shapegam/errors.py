"""Every error and warning that shapegam raises."""

import difflib
import inspect
import os
import warnings
from collections.abc import Collection, Iterable


class ShapeGAMError(Exception):
    """Base of all shapegam errors."""


class InputError(ShapeGAMError, ValueError):
    """An argument, a table or a file cannot be used as given."""


class FormulaError(InputError):
    """The formula cannot be read, or names something that does not exist."""


class SolverError(ShapeGAMError):
    """A solver is missing or unlicensed, or cannot take the program."""


class ShapeGAMWarning(UserWarning):
    """Base of all shapegam warnings."""


class ConvergenceWarning(ShapeGAMWarning):
    """A solver stopped short of the optimum, or of its proof."""


class SeparationWarning(ShapeGAMWarning):
    """The maximum-likelihood fit does not exist: it runs to infinity."""


class ShapeWarning(ShapeGAMWarning):
    """The data contradict a term's shape."""


class InfluenceWarning(ShapeGAMWarning):
    """A few rows dominate the fit."""


class EvidenceWarning(ShapeGAMWarning):
    """There are too few rows or clusters to tell a term's effect from noise."""


class LeakageWarning(ShapeGAMWarning):
    """A column taken in by `.` nearly determines the response."""


def warn(message: str, category: type[ShapeGAMWarning]) -> None:
    """Warn at the first line outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    by_lower_case = {str(item).lower().strip(): item for item in known}
    near = difflib.get_close_matches(str(name).lower().strip(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def check_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str | None) or value not in choices:
        hint = suggestion(value, choices)
        raise InputError(f"{argument}={value!r} is not one of {listing(choices, 12)}.{hint}")
