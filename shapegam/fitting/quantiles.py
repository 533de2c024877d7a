"""Several quantiles: each is fitted alone, and then all are joined as one estimate."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapegam.design.problem import Problem
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate, Level, Options
from shapegam.fitting.mixed import check_options
from shapegam.fitting.one_quantile import Fitter, Levels
from shapegam.fitting.ordering import bends_of, in_order
from shapegam.losses.gaussian import LeastSquares
from shapegam.selection.choose import Choice


def interleaved(levels: Iterable[Sequence[Any]]) -> tuple[Any, ...]:
    """Each level's list by term, as one in the order of the model's terms."""
    return tuple(each for term in zip(*levels, strict=True) for each in term)


def _renumbered(levels: Sequence[Any]) -> dict[int, Any]:
    """The same for each level's terms, or its mapping from them."""
    maps = (own if isinstance(own, dict) else dict.fromkeys(own) for own in levels)
    found = {j * len(levels) + k: v for k, own in enumerate(maps) for j, v in own.items()}
    return dict(sorted(found.items()))


def _first_level(problem: Problem) -> Problem:
    count, names = problem.outputs, problem.loss.outputs
    terms = (
        replace(
            term,
            name=term.name.removesuffix(f"[{names[0]}]" if names else ""),
            searches=count,
            hosts=tuple(host and host // count for host in term.hosts),
        )
        for term in problem.terms[::count]
    )
    rows: Any = {"y": problem.y[:1], "offset": problem.offset[:1], "terms": tuple(terms)}
    return replace(problem, loss=LeastSquares(), **rows)


def _joined_choice(choices: Sequence[Choice], options: Options, total: float) -> Choice:
    """Objectives are over the user's total weight, and not each level's own."""
    shares = [choice.total_weight / total for choice in choices]
    pairs, count = list(zip(choices, shares, strict=True)), len(choices)
    margins = [{j: replace(m, margin=m.margin * s) for j, m in c.margins.items()} for c, s in pairs]
    return Choice(
        interleaved(choice.pattern for choice in choices),
        objective=sum(choice.objective * share for choice, share in pairs),
        lower_bound=sum(choice.lower_bound * share for choice, share in pairs),
        optimal=all(choice.optimal for choice in choices),
        nodes=sum(choice.nodes for choice in choices),
        alpha=options.alpha,
        dispersion=float(np.mean([choice.dispersion for choice in choices])),
        total_weight=total,
        margins=_renumbered(margins),
        misfits=tuple(_renumbered([choice.misfits for choice in choices])),
        undecided=tuple(_renumbered([choice.undecided for choice in choices])),
        mixed=_renumbered([choice.mixed for choice in choices]),
        twins=tuple((j * count, k * count) for j, k in choices[0].twins),
    )


def _joined(problem: Problem, levels: Sequence[Level], options: Options) -> Estimate:
    each = [level.estimate for level in levels]
    choices = [estimate.choice for estimate in each if estimate.choice]
    return Estimate(
        options=options,
        loss=problem.loss,
        pattern=interleaved(e.pattern for e in each),
        beta=np.vstack([e.beta for e in each]),
        effects=interleaved(e.effects for e in each),
        aliased=np.all([e.aliased for e in each], axis=0),
        deviance=np.nan,
        objective=np.nan,
        converged=all(e.converged for e in each),
        violation=max(e.violation for e in each),
        choice=_joined_choice(choices, options, problem.total_weight) if choices else None,
        pairs=each[0].pairs,
        eta=np.vstack([np.asarray(e.eta) for e in each]),
        constant=tuple(_renumbered([e.constant for e in each])),
        opposed=_renumbered([e.opposed for e in each]),
        opposed_arguments=_renumbered([e.opposed_arguments for e in each]),
        levels=tuple(levels),
    )


def fit_quantiles(problem: Problem, options: Options, fit: Fitter) -> Estimate:
    """Every level of the problem's loss, given what fits a least-squares problem."""
    check_options(problem, options)
    if options.method == "backfit":
        raise InputError("method='backfit' can stall on a quantile's loss. Use method='search'.")
    if options.method != "search" and options.solver != "native":
        raise InputError(f"For a quantile, method={options.method!r} needs solver='native'.")
    single, quantiles = _first_level(problem), problem.loss.quantiles
    if len(quantiles) > 1:
        bends_of(single.terms)  # to refuse before any work
    fitter = Levels(single, options, fit)
    estimate = _joined(problem, list(map(fitter.fit, quantiles)), options)

    def refit(other: Problem) -> Estimate:
        """With each level's own shapes."""
        levels = []
        for quantile, level in zip(quantiles, estimate.levels, strict=True):
            pairs = zip(other.terms, level.estimate.pattern, strict=True)
            terms = tuple(replace(t, menu=(s,)) if len(t.menu) > 1 else t for t, s in pairs)
            levels.append(Levels(replace(other, terms=terms), options, fit).fit(quantile))
        return _joined(problem, levels, options)

    if len(quantiles) > 1:  # an exact fit stays each level's own optimum
        estimate = in_order(problem, single, estimate, None if fitter.exact else refit)
    deviance = problem.loss.deviance(problem.y, np.asarray(estimate.eta), problem.weights)
    return replace(estimate, deviance=deviance, objective=deviance / (2 * problem.total_weight))
