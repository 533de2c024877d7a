"""The first pass: a sample of the rows that shows all that a formula must know of its table.

Beside rows drawn evenly, it holds a few of every level, of every value of a column that has few,
and of each column's ends. A rule gives each row a key and a priority, and keeps the first few of
each key. Two samples merge by the same rule, so memory does not grow with the rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from shapegam import constants
from shapegam.formula.column import Column
from shapegam.formula.reading import Reading
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.vocabulary import FACTOR_MAKERS, TRANSFORMS
from shapegam.support.arrays import Array

_PER_LEVEL, _PER_GROUP, _PER_CLASS, _PER_END = 6, 4, 2000, 12  # rows
_FEW_VALUES, _MOST_CELLS, _MOST_GROUPS = 1100, 50_000, 5_000_000  # keys
MOST_CLUSTERS = 8192


def label_hashes(column: Column) -> Array:
    """A number for each row's label that is the same in every partition."""
    if not column.has_levels and column.exact is None:
        return pd.util.hash_array(np.nan_to_num(column.values, nan=np.inf) + 0.0)
    column = column.as_levels()
    names = np.array([*map(str, column.levels), None], object)
    return pd.util.hash_array(names)[column.codes()]


def _joint(keys: Sequence[Array], n: int) -> Array:
    return reduce(lambda a, b: a * np.uint64(1_000_003) + b, keys, np.zeros(n, np.uint64))


@dataclass(frozen=True, eq=False)
class Rule:
    """Keeps the `size` rows of least priority for each key, and only the `most` least keys.

    No priority is each row's random draw, which makes the rows a sample of their key's. With a
    priority and several keys, `size` is 1.
    """

    keys: Array
    size: int
    most: int = _MOST_CELLS
    priority: Array | None = None

    def take(self, rows: Array) -> "Rule":
        """The same on some rows."""
        priority = None if self.priority is None else self.priority[rows]
        return Rule(self.keys[rows], self.size, self.most, priority)

    def joined(self, other: "Rule") -> "Rule":
        """The same on the rows of both."""
        priority = None if self.priority is None else np.r_[self.priority, other.priority]
        return Rule(np.r_[self.keys, other.keys], self.size, self.most, priority)

    def _contenders(self, draws: Array) -> Array:
        """Rows that include those it keeps, found without sorting them all."""
        priority, keys = draws if self.priority is None else self.priority, self.keys
        if keys.min() == keys.max():
            return np.argpartition(priority, min(self.size, len(keys)) - 1)[: self.size]
        some = pd.unique(keys[: 30 * self.most]) if len(keys) > self.most else keys
        bar = np.partition(some, self.most)[self.most] if len(some) > self.most else keys.max()
        rows = np.flatnonzero(keys <= bar)
        codes = pd.factorize(keys[rows])[0]
        if self.priority is not None:
            return rows[pd.Series(priority[rows]).groupby(codes).idxmin()]
        return rows[draws[rows] * np.bincount(codes)[codes] < 2 * self.size + 40]

    def ranked(self, draws: Array) -> tuple[Array, Array]:
        """The rows that it keeps, by key and priority, and each one's rank within its key."""
        priority, rows = draws if self.priority is None else self.priority, self._contenders(draws)
        rows = rows[np.lexsort((priority[rows], self.keys[rows]))]
        opens = np.append(True, self.keys[rows][1:] != self.keys[rows][:-1])
        ranks = np.arange(len(rows)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
        kept = (ranks < self.size) & (np.cumsum(opens) <= self.most)
        return rows[kept], ranks[kept]

    def chances(self, draws: Array) -> Array:
        """Each row's chance of being kept: its key's last draw, whose own row does not count."""
        (rows, ranks), chances = self.ranked(draws), np.zeros(len(draws))
        if self.priority is not None:
            chances[rows] = 1.0
            return chances
        keys, last = np.cumsum(ranks == 0) - 1, ranks == self.size - 1
        bars = np.ones(keys[-1] + 1)
        bars[keys[last]] = draws[rows[last]]
        chances[rows] = bars[keys] * ~last
        return chances


@dataclass(frozen=True, eq=False)
class Sample:
    """Some complete rows, in the table's order, with counts of all the rows that were seen."""

    rows: pd.DataFrame
    draws: Array
    rules: tuple[Rule, ...]
    counts: Counter[str]
    lacking: Counter[str]

    def thinned(self) -> "Sample":
        """The rows that some rule keeps."""
        kept = np.arange(0)
        if len(self.draws):
            kept = np.unique(np.concatenate([rule.ranked(self.draws)[0] for rule in self.rules]))
        rules = tuple(rule.take(kept) for rule in self.rules)
        return Sample(self.rows.iloc[kept], self.draws[kept], rules, self.counts, self.lacking)

    def merged(self, other: "Sample") -> "Sample":
        """The sample of both tables."""
        counts = self.counts + other.counts, self.lacking + other.lacking
        if not (len(self.draws) and len(other.draws)):
            full = self if len(self.draws) else other
            return Sample(full.rows, full.draws, full.rules, *counts)
        rules = tuple(a.joined(b) for a, b in zip(self.rules, other.rules, strict=True))
        rows, draws = concat([self.rows, other.rows]), np.r_[self.draws, other.draws]
        return Sample(rows, draws, rules, *counts).thinned()

    def standing(self) -> tuple[pd.DataFrame, Array]:
        """Rows, and about how many of the table's each stands for."""
        chances = np.max([rule.chances(self.draws) for rule in self.rules], axis=0)
        return self.rows[chances > 0], 1 / chances[chances > 0]


class Sampler:
    """Makes a partition's sample."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.size = reading, constants.SAMPLE_ROWS + 1

    def __call__(self, number: int, partition: pd.DataFrame) -> Sample:
        whole = Table(partition)
        mask = self.reading.mask(whole)
        rows, table = partition[mask.used], whole.take(mask.used)
        draws = np.random.default_rng(number).random(table.n)
        rules = tuple(self._rules(table)) if table.n else ()
        return Sample(rows, draws, rules, mask.counts, mask.lacking).thinned()

    def _read(self, atom: Atom, table: Table, grouping: bool) -> tuple[Array, list[Array]]:
        """An atom's key, and its numbers. Those are NaN where the key has a label or a code."""
        expression, codes = self.reading.expressions[atom], self.reading.special_codes(atom)
        grouping |= atom.function.removeprefix("as.") in FACTOR_MAKERS
        plain = not codes and expression.words.isdisjoint(TRANSFORMS)
        keys, numbers = [], []
        for column in (
            [expression.evaluate(table)] if plain else map(table.__getitem__, expression.columns)
        ):
            values = np.atleast_2d(column.values.T)[0]
            if grouping or column.has_levels:
                keys.append(label_hashes(column))
                values = values * np.nan
            elif (coded := np.isin(values, codes) | np.isnan(values)).any():
                keys.append(label_hashes(Column(values)) * coded)
                values = np.where(coded, np.nan, values)
            numbers.append(values)
        return _joint(keys, table.n), numbers

    def _rules(self, table: Table) -> Iterator[Rule]:
        reading, parsed, n = self.reading, self.reading.parsed, table.n
        groupings = {atom for request in parsed.random for atom in request.groups}
        groupings |= {parsed.response} if reading.has_named_classes else set()
        read = {atom: self._read(atom, table, atom in groupings) for atom in reading.expressions}
        same, y = np.zeros(n, np.uint64), read[parsed.response][1][0]
        outcome = _joint(
            [read[parsed.response][0], (y == 0).astype(np.uint64), (y == 1).astype(np.uint64)], n
        )
        yield Rule(same, self.size)
        yield Rule(outcome, _PER_CLASS, _FEW_VALUES // 20)
        curves = [(*r.arguments, *filter(None, [r.by])) for r in parsed.requests]
        for term in dict.fromkeys([*parsed.parametric, *curves, *(r.atoms for r in parsed.random)]):
            cells = _joint([read[atom][0] for atom in term], n)
            if groupings.intersection(term):
                yield Rule(cells, _PER_GROUP, _MOST_GROUPS)
                continue
            yield Rule(_joint([cells, outcome], n), _PER_LEVEL)
            for values in (
                values for atom in term[: len(term) * (len(term) > 1)] for values in read[atom][1]
            ):
                yield from _ends(cells, values, 1)
        for values in (values for _, numbers in read.values() for values in numbers):
            yield Rule(label_hashes(Column(values)), _PER_GROUP, _FEW_VALUES)
            yield from _ends(same, values, _PER_END)
        if reading.groups is not None:
            yield Rule(label_hashes(table[reading.groups]), _PER_GROUP, MOST_CLUSTERS + 1)


def _ends(keys: Array, values: Array, size: int) -> Iterator[Rule]:
    for signed in values, -values:
        yield Rule(keys, size, priority=np.where(np.isnan(signed), np.inf, signed))
