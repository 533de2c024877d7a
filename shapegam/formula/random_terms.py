"""Random effects in a formula: `re()` and lme4's bars, their blocks, and their columns in rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from shapegam.design.problem import Problem
from shapegam.errors import FormulaError, InputError
from shapegam.formula.expressions import label_of
from shapegam.formula.features import Feature
from shapegam.formula.spec import Block, Spec
from shapegam.formula.syntax import Atom, Parser, Term, random_atom
from shapegam.support.arrays import Array
from shapegam.terms.factor import Factor

NEW_LEVEL = "(new)"


@dataclass(frozen=True)
class RandomRequest:
    """An intercept, or a slope on `by`, for each combination of the `groups`' levels."""

    groups: tuple[Atom, ...]
    by: Atom | None

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """All that it reads."""
        return self.groups if self.by is None else (*self.groups, self.by)

    @property
    def label(self) -> str:
        """Its name, however it was spelt."""
        by = "" if self.by is None else f", by={label_of(self.by)}"
        return f"re({':'.join(map(label_of, self.groups))}{by})"


def read_random(atom: Atom, formula: str) -> list[RandomRequest]:
    """The effects of one call of `re()`, whose argument may be nested as in a/b."""
    arguments, options = atom.arguments()
    by = options.pop("by", None)
    if len(arguments) != 1 or options or any(token.kind == "dot" for token in atom.tokens):
        raise FormulaError(
            f"{label_of(atom)}: re() takes one grouping, as in re(g), re(a/b) or re(g, by=x)."
        )
    if not (groupings := Parser(formula, arguments[0].tokens, []).terms()):
        raise FormulaError(f"{label_of(atom)} needs a column that names the groups.")
    return [RandomRequest(groups, by) for groups in groupings]


def distinct(requests: Sequence[RandomRequest], response: Atom) -> list[RandomRequest]:
    """Each effect once, as a formula has each of its other terms."""
    found: dict[object, RandomRequest] = {}
    for request in requests:
        if response in request.atoms:
            raise FormulaError(
                f"{label_of(response)} is the response, so it cannot be a predictor too."
            )
        found.setdefault((frozenset(request.groups), request.by), request)
    return list(found.values())


def for_dot(term: Term) -> list[Term]:
    """A term as `.` sees it: a slope's column stays in the dot, as that of an interaction does."""
    if len(term) > 1 or term[0].function != "re":
        return [term]
    arguments, options = term[0].arguments()
    plain = random_atom(arguments[:1], None)
    return [(plain,), *((plain, by) for by in options.values())]


def random_block(
    label: str, used: tuple[int, ...], features: Sequence[Feature], values: Sequence[Array]
) -> Block:
    """A column for each combination of levels that occurs, and a last one for any other.

    That one has no rows, so it keeps its prior: new levels get 0, and the effect's whole variance.
    """
    groups = [f for f in used if features[f].levels]
    codes = [np.nan_to_num(values[f], nan=features[f].fill or 0) for f in groups]
    cells = np.unique(codes, axis=1) if len(codes) > 1 else np.arange(codes[0].max() + 1)[None]
    if cells.shape[1] < 2:
        raise InputError(f"{label} has one level only; a variance needs at least two.")
    block = Block(label, (), used, (None,) * len(used), sparse=True, cells=cells)
    names = (f"{label}[{level}]" for level in (*level_names(block, features), NEW_LEVEL))
    return replace(block, names=tuple(names))


def level_names(block: Block, features: Sequence[Feature]) -> list[object]:
    """A random block's levels: the labels themselves, or for several groupings "a:b"."""
    assert block.cells is not None
    own = [features[f].shown(codes) for f, codes in zip(block.features, block.cells, strict=False)]
    if len(own) == 1:
        return own[0].tolist()
    return [":".join(map(str, labels)) for labels in zip(*own, strict=True)]


def random_columns(block: Block, values: Sequence[Array], first: int, unseen: float) -> Factor:
    """From its features' numbers in some rows. A new level's column holds `unseen`."""
    assert block.cells is not None
    count, width = block.cells.shape
    sizes = reduce(np.multiply, values[count:], 1 + 0 * sum(values[1:count], values[0]))
    if count > 1:
        index = pd.MultiIndex.from_arrays
        codes = index(list(block.cells)).get_indexer(index(list(values[:count])))
    else:  # every level occurs
        codes = np.where(values[0] < width, values[0], -1).astype(np.intp)
    sizes[codes < 0] *= unseen
    return Factor(np.where(codes < 0, width, codes), sizes, width + 1, first, np.nan, first)


def check_random(spec: Spec, problem: Problem, penalised: bool) -> None:
    """Refuse random effects that cannot be fitted."""
    loss = problem.loss
    for block, factor in zip(spec.random_blocks, problem.random, strict=True):
        if penalised:
            raise InputError(
                f"{block.term} is a random effect, which only fit() takes: path(), "
                "cross_validate() and acdc() set every penalty themselves."
            )
        if spec.outputs and loss.categorical:
            raise InputError(
                f"{block.term}: family='multinomial' takes no random effects, as they would depend "
                "on the baseline class. Fit a binomial for each class, or use cov_type='cluster'."
            )
        if not factor.sizes.any():
            raise InputError(f"The slope's column of {block.term} is 0 in every row.")
        level = np.ptp(np.abs(factor.sizes)) == 0
        single = level and factor.width > problem.nobs
        outcomes = problem.has_classes and problem.cov_type != "tally"
        noisy = loss.has_dispersion or loss.quantiles
        if single and (noisy or loss.estimated or outcomes):
            raise InputError(
                f"{block.term} has a level for each row, which the {loss.name} family cannot tell "
                "from its own noise. That needs poisson counts, or a binomial of several trials."
            )
        if level and noisy and factor.lies_within(problem.y[0] - problem.offset[0]):
            raise InputError(
                f"{spec.response.label} is the same in all rows of each level of {block.term}, so "
                "the rows have no noise of their own. Fit one row a level, without the effect."
            )
        if problem.groups is not None and not factor.lies_within(problem.groups):
            raise InputError(
                f"Some levels of {block.term} lie in several clusters, which are then not "
                "independent. Give groups= that hold each level whole, or leave cov_type out."
            )
