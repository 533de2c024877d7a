"""The sets of rows that have a coefficient to themselves, and those rows at the average level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapegam.design.predictor import linear_predictor
from shapegam.design.problem import Grouping
from shapegam.formula.rows import Rows
from shapegam.formula.spec import Block, Spec
from shapegam.formula.special import mark
from shapegam.support.arrays import Array
from shapegam.terms.effect import Effect


@dataclass(frozen=True, eq=False)
class FormulaGroupings:
    """A problem's `Groupings`, from the features' numbers in some of the training `rows`."""

    spec: Spec
    values: Sequence[Array]
    rows: Array | slice

    def take(self, rows: Array) -> "FormulaGroupings":
        return replace(self, rows=rows if isinstance(self.rows, slice) else self.rows[rows])

    def _raw(self, feature: int) -> Array:
        return self.values[feature][self.rows]

    def _frees_each_level(self, block: Block) -> bool:
        if block.indicator:  # beside an uncentred curve, zero is not its average
            own = (t for t in self.spec.terms if block.features[0] in t.features)
            return len(block.features) == 1 and all(t.centred and t.zero_at is None for t in own)
        full = (c is not None and c.shape[1] >= c.shape[0] - 1 for c in block.contrasts)
        return bool(block.features) and all(full)

    def _sizes(self, block: Block) -> list[int]:
        return [len(self.spec.features[f].levels) for f in block.features]

    def listed(self, missing_only: bool) -> list[Grouping]:
        found: dict[tuple[frozenset[int], bool, int | None], Grouping] = {}
        for b, block in enumerate(self.spec.fixed_blocks):
            features = [self.spec.features[f] for f in block.features]
            fill = features[0].fill if len(features) == 1 else None
            if (
                missing_only and fill is None and not block.indicator
            ) or not self._frees_each_level(block):
                continue
            if block.indicator:
                gaps = np.atleast_2d(np.isnan(self._raw(block.features[0]).T))[0]
                if block.code is not None:
                    gaps = self._raw(block.features[0]) == mark(block.code)
                codes, size, missing = gaps.astype(np.intp), 2, 1
            else:
                pairs = zip(block.features, features, strict=True)
                each = [np.nan_to_num(self._raw(f), nan=own.fill or 0) for f, own in pairs]
                codes = np.ravel_multi_index(tuple(np.array(each, np.intp)), self._sizes(block))
                size, missing = int(np.prod(self._sizes(block))), -1 if fill is None else int(fill)
            grouping = Grouping(b, self.spec.spans[b].start, codes, size, missing, len(features))
            found.setdefault((frozenset(block.features), block.indicator, block.code), grouping)
        return list(found.values())

    def name(self, grouping: Grouping, level: int) -> str:
        block = self.spec.blocks[grouping.key]
        features = [self.spec.features[f] for f in block.features]
        if block.code is not None:
            return block.term if level else f"all but {block.term}"
        if block.indicator:
            return f"{features[0].label}[{'missing' if level else 'not missing'}]"
        codes = zip(features, np.unravel_index(level, self._sizes(block)), strict=True)
        return ":".join(f"{feature.label}[{feature.levels[k]}]" for feature, k in codes)

    def to_average(
        self,
        rows: Array,
        thin: Sequence[tuple[Grouping, Array]],
        beta: Array,
        effects: Mapping[int, Effect],
    ) -> Array:
        features, given = list(self.spec.features), self.take(rows)
        own = {f: given._raw(f) for f in range(len(features))}
        moved = {f: values.copy() for f, values in own.items()}
        numbers: dict[int, Array] = {}
        for grouping, marked in thin:
            block, inside = self.spec.blocks[grouping.key], marked[grouping.codes[rows]]
            if block.indicator:
                f = block.features[0]
                special = features[f].special
                mean = special.stand_in if special else np.nanmean(self._raw(f), axis=0)
                numbers.setdefault(f, own[f].copy())[inside & (grouping.codes[rows] == 1)] = mean
                continue
            for f in block.features:
                moved[f][inside] = len(features[f].levels)
            if grouping.order == 1 and (rest := np.array(features[f].shares) * ~marked).any():
                features[f] = replace(features[f], shares=tuple(rest / rest.sum()))
        spec = replace(self.spec, features=tuple(features))

        def link(for_blocks: dict[int, Array], for_terms: dict[int, Array]) -> Array:
            plain, curved = (
                Rows(spec, len(rows), None, known, "average") for known in (for_blocks, for_terms)
            )
            width = sum(len(block.names) for block in spec.fixed_blocks)
            eta = linear_predictor(beta[:, :width], *plain.parametric(spec.fixed_blocks), ())
            for j, effect in effects.items():
                eta[spec.terms[j].output] += curved.term(spec.terms[j]).contribution(effect)
            return eta

        # Where its argument is missing, a centred curve is at its average already.
        return link(moved | numbers, moved) - link(own, own)
