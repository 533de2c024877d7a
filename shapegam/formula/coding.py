"""Parametric terms to blocks of columns, in patsy's order and coding and under its names."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy

from shapegam.errors import FormulaError
from shapegam.formula.features import Feature
from shapegam.formula.spec import Block


class _StandIn:
    """A patsy factor that shows a feature's type and none of its rows."""

    origin = None

    def __init__(self, index: int, feature: Feature, width: int, contrast: Any) -> None:
        self.index, self.label = index, feature.label
        if feature.kind == "factor":
            levels = list(feature.levels)
            self.sample = patsy.builtins.C(pd.Series(levels[:1], dtype=object), contrast, levels)
        else:
            self.sample = np.zeros((1, width))

    def name(self) -> str:
        return self.label

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return self.sample


def code_terms(
    terms: Sequence[tuple[int, ...]],
    features: Sequence[Feature],
    widths: Sequence[int],
    contrasts: dict[int, Any],
) -> list[Block]:
    """Blocks for terms given as feature numbers. The intercept is the empty term."""
    # patsy codes each set of terms that share their numeric features apart from the others.
    buckets: dict[frozenset[int], list[tuple[int, ...]]] = {frozenset(): []}
    for term in terms:
        buckets.setdefault(frozenset(f for f in term if features[f].kind != "factor"), []).append(
            term
        )
    blocks = []
    for numeric, bucket in buckets.items():
        if len(bucket) == 1 and len(bucket[0]) == len(numeric):
            blocks.append(_numeric_block(bucket[0], features, widths))
        elif bucket:
            used = {f for term in bucket for f in term}
            stand_ins = {f: _StandIn(f, features[f], widths[f], contrasts.get(f)) for f in used}
            blocks += _coded_blocks([patsy.Term([stand_ins[f] for f in term]) for term in bucket])
    return blocks


def _numeric_block(
    term: tuple[int, ...], features: Sequence[Feature], widths: Sequence[int]
) -> Block:
    label = ":".join([features[f].label for f in term]) or "Intercept"
    if all(widths[f] == 1 for f in term):
        return Block(label, (label,), term, (None,) * len(term))
    suffixes = [[f"[{k}]" for k in range(widths[f])] if widths[f] > 1 else [""] for f in term]
    names = (
        ":".join(features[f].label + end for f, end in zip(term, ends[::-1], strict=True))
        for ends in itertools.product(*suffixes[::-1])
    )
    return Block(label, tuple(names), term, (None,) * len(term))


def _coded_blocks(terms: list[patsy.Term]) -> list[Block]:
    try:
        (design,) = patsy.design_matrix_builders(
            [terms], lambda: iter([{}]), patsy.EvalEnvironment([])
        )
    except patsy.PatsyError as error:
        raise FormulaError(
            f"Cannot code {' + '.join(t.name() for t in terms)}: {error.message}."
        ) from None
    names = iter(design.column_names)
    return [
        Block(
            term.name(),
            tuple(itertools.islice(names, part.num_columns)),
            tuple(factor.index for factor in part.factors),
            tuple(getattr(part.contrast_matrices.get(f), "matrix", None) for f in part.factors),
        )
        for term, parts in design.term_codings.items()
        for part in parts
    ]
