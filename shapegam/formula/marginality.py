"""Which models a test of each parametric term compares: those of Nelder's marginality, or type II.

A term is tested beside all the others, bar those that contain it.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from shapegam.constants import SPARSE_COLUMNS
from shapegam.formula.rows import Rows
from shapegam.formula.spec import Block, Spec
from shapegam.inference.factor_tests import Hypothesis, Submodel

Features = frozenset[int]


def _terms(spec: Spec) -> dict[str, Features]:
    """Each parametric term's features. The intercept has none."""
    terms: dict[str, Features] = {}
    for block in spec.fixed_blocks:
        if not block.indicator:
            terms[block.term] = terms.get(block.term, frozenset()) | set(block.features)
    return terms


def _numbers(spec: Spec, features: Features) -> Features:
    return frozenset(f for f in features if spec.features[f].kind != "factor")


def _uncoded(rows: Rows, features: Features) -> Block:
    """The product of features, with a column for every level."""
    order, levels = sorted(features), [len(feature.levels) for feature in rows.spec.features]
    sizes = [levels[f] or rows.raw(f).size // rows.n for f in order]
    single = all(rows.raw(f).ndim == 1 for f in order)
    is_sparse = single and math.prod(sizes) > SPARSE_COLUMNS
    eye = (lambda size: sparse.eye_array(size, format="csr")) if is_sparse else np.eye
    contrasts = tuple(eye(levels[f]) if levels[f] else None for f in order)
    return Block("", ("",) * math.prod(sizes), tuple(order), contrasts, sparse=is_sparse)


def _without(rows: Rows, terms: dict[str, Features], gone: set[str]) -> Submodel:
    """The model of the other terms.

    A term's columns can hold a margin that it shares with a later one, as g's hold the constant in
    `0 + g + h`. That margin stays, or else the model would depend on the contrasts.
    """
    spec, kept = rows.spec, [features for name, features in terms.items() if name not in gone]
    pairs = ((terms[name], other) for name in gone for other in kept)
    shared = {a & b for a, b in pairs if _numbers(spec, a) == _numbers(spec, b)} - set(kept)
    margins = [_uncoded(rows, features) for features in sorted(shared, key=sorted)]
    spans = (at for block, at in zip(spec.blocks, spec.spans, strict=True) if block.term in gone)
    dropped = tuple(place for at in spans for place in range(at.start, at.stop))
    return Submodel(dropped, rows.parametric(margins) if margins else None)


def _curves_by(spec: Spec, features: Features) -> tuple[tuple[int, ...], ...]:
    """Each group of curves that differ only in their level of this factor."""
    groups: dict[object, list[int]] = {}
    for j, term in enumerate(spec.terms):
        if term.level is not None and features == {term.by}:
            groups.setdefault((term.features, term.function, term.output), []).append(j)
    return tuple(map(tuple, groups.values()))


def hypotheses(rows: Rows) -> Iterator[Hypothesis]:
    """One for each term with a factor or several columns, unless the search decides on it."""
    spec, terms = rows.spec, _terms(rows.spec)
    searched = {frozenset(term.features) for term in spec.terms if term.columns}
    for name, features in terms.items():
        width = sum(len(block.names) for block in spec.blocks if block.term == name)
        if features not in searched and (width > 1 or features != _numbers(spec, features)):
            above = {other for other in terms if terms[other] > features}
            small, large = (_without(rows, terms, gone) for gone in (above | {name}, above))
            cells = rows.parametric([_uncoded(rows, features)])
            yield Hypothesis(name, small, large, cells, _curves_by(spec, features))
