"""Parametric terms to blocks of columns, in patsy's order and coding and under its names."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import sparse

from shapegam.errors import FormulaError, InputError, listing
from shapegam.formula.features import Feature
from shapegam.formula.spec import Block

MAX_COLUMNS = 50_000  # of one term
_TWO_LEVELS = pd.Categorical([0], [0, 1])

Coding = list[tuple[int, bool]]  # each feature, and whether a factor has a column for every level


class _Probe:
    """A patsy factor of two levels, or a number, which shows how patsy would code a feature."""

    origin = None

    def __init__(self, index: int, is_factor: bool) -> None:
        self.index, self.sample = index, _TWO_LEVELS if is_factor else np.zeros(1)

    def name(self) -> str:
        return str(self.index)

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return self.sample


def _codings(
    terms: Sequence[tuple[int, ...]], features: Sequence[Feature]
) -> Iterator[tuple[tuple[int, ...], Coding]]:
    """Each term's parts, such that no part repeats what earlier ones span."""
    # patsy codes each set of terms that share their numeric features apart from the others.
    buckets: dict[frozenset[int], list[tuple[int, ...]]] = {frozenset(): []}
    for term in terms:
        numeric = frozenset(f for f in term if features[f].kind != "factor")
        buckets.setdefault(numeric, []).append(term)
    for numeric, bucket in buckets.items():
        if all(len(term) == len(numeric) for term in bucket):
            yield from ((term, [(f, True) for f in term]) for term in bucket)
            continue
        probes = {f: _Probe(f, f not in numeric) for term in bucket for f in term}
        listed = [patsy.Term([probes[f] for f in term]) for term in bucket]
        built = patsy.design_matrix_builders([listed], lambda: iter([{}]), 0)
        for coded, parts in built[0].term_codings.items():
            for part in parts:
                short = {f for f, c in part.contrast_matrices.items() if c.matrix.shape[1] == 1}
                coding = [(f.index, f not in short) for f in part.factors]
                yield tuple(f.index for f in coded.factors), coding


def _contrast(feature: Feature, scheme: Any, full: bool) -> tuple[Any, list[str]]:
    """A factor's contrast matrix, or for treatment coding each column's level; and the suffixes."""
    levels, scheme = list(feature.levels), patsy.Treatment() if scheme is None else scheme
    if scheme is not patsy.Treatment and not isinstance(scheme, patsy.Treatment):
        try:
            coded = patsy.contrasts.code_contrast_matrix(full, levels, scheme)
        except patsy.PatsyError as error:
            raise FormulaError(f"Cannot code {feature.label}: {error.message}.") from None
        return coded.matrix, coded.column_suffixes
    kept, reference = list(range(len(levels))), getattr(scheme, "reference", None)
    if reference in levels:
        reference = levels.index(reference)
    elif reference is not None and reference not in range(-len(levels), len(levels)):
        raise FormulaError(
            f"Cannot code {feature.label}: {reference!r} is not one of {listing(levels)}."
        )
    if not full:
        del kept[reference or 0]
    return kept, [f"[{levels[k]}]" if full else f"[T.{levels[k]}]" for k in kept]


def code_terms(
    terms: dict[tuple[int, ...], float],
    features: Sequence[Feature],
    values: Sequence[Any],
    schemes: dict[int, Any],
) -> list[Block]:
    """Blocks for terms given as feature numbers. The intercept is the empty term.

    A block is sparse if it has one non-zero a row, and more columns than `terms` gives its term.
    """
    blocks = []
    for term, coding in _codings(list(terms), features):
        used, names, single = tuple(f for f, _ in coding), [], True
        contrasts: list[Any] = []
        for f, full in coding:
            matrix, suffixes = None, [""]
            if features[f].kind == "factor":
                matrix, suffixes = _contrast(features[f], schemes.get(f), full)
            elif values[f].ndim > 1 and values[f].shape[1] > 1:
                suffixes = [f"[{k}]" for k in range(values[f].shape[1])]
            contrasts.append(matrix)
            single &= values[f].ndim == 1 and not isinstance(matrix, np.ndarray)
            names.append([features[f].label + suffix for suffix in suffixes])
        label = ":".join(features[f].label for f in term) or "Intercept"
        width = math.prod(map(len, names))
        if width > MAX_COLUMNS:
            raise InputError(f"{label} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
        is_sparse = width > terms[term] and single
        for k, kept in enumerate(contrasts):
            if isinstance(kept, list):
                eye = partial(sparse.eye_array, format="csr") if is_sparse else np.eye
                contrasts[k] = eye(len(features[used[k]].levels))[:, kept]
        # As in patsy, the first feature's columns vary fastest.
        columns = tuple(":".join(n[::-1]) or "Intercept" for n in itertools.product(*names[::-1]))
        blocks.append(Block(label, columns, used, tuple(contrasts), sparse=is_sparse))
    return blocks
