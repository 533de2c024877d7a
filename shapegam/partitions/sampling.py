"""The first pass: a sample of the rows that shows all that a formula must know of its table.

Beside rows drawn evenly, it holds a few of every level, of every value of a column that has few,
and of each column's ends. A rule gives each row a key and a priority, and keeps the first few of
each key. Two samples merge by the same rule, so memory does not grow with the rows.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from shapegam import constants
from shapegam.formula.column import Column
from shapegam.formula.reading import Reading
from shapegam.formula.response import MAX_CLASSES
from shapegam.formula.syntax import Atom
from shapegam.formula.table import Table
from shapegam.formula.vocabulary import FACTOR_MAKERS, TRANSFORMS
from shapegam.support.arrays import Array

_PER_LEVEL, _PER_GROUP, _PER_CLASS, _PER_END = 21, 4, 2000, 12  # rows
_FEW_VALUES, _MOST_CELLS, _MOST_GROUPS = 1100, 50_000, 5_000_000  # keys
MOST_CLUSTERS = 8192
_STREAM = 0x5A4D_91C7  # so that a table simulated from its partitions' numbers has other draws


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
    """Of some `rows`, keeps the `size` of least priority in each of the `most` least keys.

    If the priority is `drawn` at random, those are a sample of their key's rows. If not, and there
    are several keys, `size` is 1.
    """

    rows: Array
    keys: Array
    priority: Array
    size: int
    most: int = _MOST_CELLS
    drawn: bool = True

    def _contenders(self) -> Array:
        """Places that include those it keeps, found without sorting them all."""
        priority, keys = self.priority, self.keys
        if keys.min() == keys.max():
            return np.argpartition(priority, min(self.size, len(keys)) - 1)[: self.size]
        some = pd.unique(keys[: 30 * self.most]) if len(keys) > self.most else keys
        bar = np.partition(some, self.most)[self.most] if len(some) > self.most else keys.max()
        places = np.flatnonzero(keys <= bar)
        codes = pd.factorize(keys[places])[0]
        if not self.drawn:
            return places[pd.Series(priority[places]).groupby(codes).idxmin()]
        return places[priority[places] * np.bincount(codes)[codes] < 2 * self.size + 40]

    def _ranks(self) -> tuple[Array, Array]:
        """For rows in order of key: each one's key's number, and its rank within that."""
        opens = np.append(True, self.keys[1:] != self.keys[:-1])
        numbers = np.cumsum(opens) - 1
        return numbers, np.arange(len(opens)) - np.flatnonzero(opens)[numbers]

    def _at(self, places: Array) -> "Rule":
        return replace(
            self, rows=self.rows[places], keys=self.keys[places], priority=self.priority[places]
        )

    def applied(self) -> "Rule":
        """With only the rows that it keeps, by key and priority."""
        own = self._at(self._contenders())
        own = own._at(np.argsort(own.priority))
        own = own._at(np.argsort(own.keys, kind="stable"))
        numbers, ranks = own._ranks()
        return own._at((ranks < self.size) & (numbers < self.most))

    def joined(self, other: "Rule", first: int) -> "Rule":
        """With the rows of another table, which are numbered from `first`."""
        own = {
            name: np.r_[getattr(self, name), getattr(other, name)] for name in ("keys", "priority")
        }
        return replace(self, rows=np.r_[self.rows, other.rows + first], **own)

    def chances(self) -> Array:
        """Each kept row's chance of that: its key's last draw, whose own row does not count."""
        numbers, ranks = self._ranks()
        bars, last = np.ones(numbers[-1] + 1), (ranks == self.size - 1) & self.drawn
        bars[numbers[last]] = self.priority[last]
        return bars[numbers] * ~last


@dataclass(frozen=True, eq=False)
class Sample:
    """Some complete rows, in the table's order, with counts of all the rows that were seen."""

    rows: pd.DataFrame
    rules: tuple[Rule, ...]
    counts: Counter[str]
    lacking: Counter[str]

    @classmethod
    def of(cls, rows: pd.DataFrame, rules: Iterable[Rule], *counts: Counter[str]) -> "Sample":
        """The rows that some rule keeps."""
        rules, kept = [rule.applied() for rule in rules], np.zeros(len(rows), bool)
        for rule in rules:
            kept[rule.rows] = True
        places = np.cumsum(kept) - 1
        return cls(rows[kept], tuple(replace(r, rows=places[r.rows]) for r in rules), *counts)

    def merged(self, other: "Sample") -> "Sample":
        """The sample of both tables."""
        counts = self.counts + other.counts, self.lacking + other.lacking
        if not (self.rules and other.rules):
            full = self if self.rules else other
            return Sample(full.rows, full.rules, *counts)
        rules = (a.joined(b, len(self.rows)) for a, b in zip(self.rules, other.rules, strict=True))
        return Sample.of(concat([self.rows, other.rows]), rules, *counts)

    def standing(self) -> tuple[pd.DataFrame, Array]:
        """Rows, and about how many of the table's each stands for."""
        chances = np.zeros(len(self.rows))
        for rule in self.rules:
            np.maximum.at(chances, rule.rows, rule.chances())
        return self.rows[chances > 0], 1 / chances[chances > 0]


class Sampler:
    """Makes a partition's sample."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.size = reading, constants.SAMPLE_ROWS + 1

    def __call__(self, number: int, partition: pd.DataFrame) -> Sample:
        whole = Table(partition)
        mask = self.reading.mask(whole)
        rows, table = partition[mask.used], whole.take(mask.used)
        draws = np.random.default_rng([_STREAM, number]).random(table.n)
        rule = partial(Rule, np.arange(table.n), priority=draws)
        return Sample.of(
            rows, self._rules(table, rule) if table.n else (), mask.counts, mask.lacking
        )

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

    def _rules(self, table: Table, rule: Callable[..., Rule]) -> Iterator[Rule]:
        reading, parsed, n = self.reading, self.reading.parsed, table.n
        groupings = {atom for request in parsed.random for atom in request.groups}
        groupings |= {parsed.response} if reading.has_named_classes else set()
        read = {atom: self._read(atom, table, atom in groupings) for atom in reading.expressions}
        same, y = np.zeros(n, np.uint64), read[parsed.response][1][0]
        outcome = _joint(
            [read[parsed.response][0], (y == 0).astype(np.uint64), (y == 1).astype(np.uint64)], n
        )
        yield rule(same, size=self.size)
        yield rule(outcome, size=_PER_CLASS, most=MAX_CLASSES + 1)
        curves = [(*r.arguments, *filter(None, [r.by])) for r in parsed.requests]
        for term in dict.fromkeys([*parsed.parametric, *curves, *(r.atoms for r in parsed.random)]):
            cells = _joint([read[atom][0] for atom in term], n)
            if groupings.intersection(term):
                yield rule(cells, size=_PER_GROUP, most=_MOST_GROUPS)
                continue
            yield rule(_joint([cells, outcome], n), size=_PER_LEVEL)
            for values in (
                values for atom in term[: len(term) * (len(term) > 1)] for values in read[atom][1]
            ):
                yield from _ends(cells, values, 1)
        for values in (values for _, numbers in read.values() for values in numbers):
            yield rule(label_hashes(Column(values)), size=_PER_GROUP, most=_FEW_VALUES)
            yield from _ends(same, values, _PER_END)
        if reading.groups is not None:
            yield rule(label_hashes(table[reading.groups]), size=_PER_GROUP, most=MOST_CLUSTERS + 1)


def _ends(keys: Array, values: Array, size: int) -> Iterator[Rule]:
    for signed in values, -values:
        yield Rule(
            np.arange(len(keys)),
            keys,
            np.where(np.isnan(signed), np.inf, signed),
            size,
            drawn=False,
        )
