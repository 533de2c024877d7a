"""Codes in a numeric column, such as -999, which stand for something other than a number.

Among a feature's numbers each code is a mark, far beyond any real value. So the codes of log(x)
travel with its values, and cannot be mistaken for them.
"""

from dataclasses import dataclass

import numpy as np

from shapegam.errors import InputError
from shapegam.support.arrays import Array

MAX_CODES = 50
_MARK = -1e300


def marked(values: Array) -> Array:
    """Which of a feature's numbers are marks."""
    return values <= _MARK


def mark(k: int) -> float:
    """The mark of code number k."""
    return _MARK * (k + 1)


def spellings(code: float) -> list[float]:
    """The code, and what single precision makes of it."""
    with np.errstate(over="ignore"):
        single = float(np.float32(code))
    return [code, single] if single != code and np.isfinite(single) else [code]


def written(code: float) -> str:
    """A code as users type it."""
    return repr(float(code)).removesuffix(".0")


@dataclass(frozen=True)
class Special:
    """The `codes` of a `column`, of which training saw those numbered in `seen`.

    `stand_in` is the feature's value in their rows, where it is multiplied by 0.
    """

    column: str
    codes: tuple[float, ...]
    seen: tuple[int, ...] = ()
    stand_in: float = 0.0

    @property
    def unseen(self) -> list[int]:
        """The numbers of the codes that have no coefficient."""
        return [k for k in range(len(self.codes)) if k not in self.seen]

    def name(self, k: int) -> str:
        """That of a code's coefficient."""
        return f"{self.column}[{written(self.codes[k])}]"

    def with_marks(self, values: Array) -> Array:
        """The column's values, with marks for its codes."""
        result = np.array(values)
        for k, code in enumerate(self.codes):
            result[np.isin(values, spellings(code))] = mark(k)
        return result

    def with_codes(self, values: Array) -> Array:
        """The inverse."""
        result = np.array(values)
        for k, code in enumerate(self.codes):
            result[values == mark(k)] = code
        return result

    def unknown(self, values: Array) -> Array:
        """Which are marks of codes that training never saw."""
        return np.isin(values, [mark(k) for k in self.unseen])

    def check_known(self, values: Array, advice: str = "") -> None:
        """Refuse those."""
        if len(found := values[self.unknown(values)]):
            raise InputError(
                f"{self.column} has the special code {written(self.with_codes(found)[0])}, which "
                f"no training row had, so it has no coefficient.{advice}"
            )
