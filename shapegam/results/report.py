"""The summary of a fit, and the record of how its pattern was chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from shapegam.constants import WEAK_MARGIN
from shapegam.errors import listing
from shapegam.formula.frame import Frame
from shapegam.formula.spec import Spec
from shapegam.inference.posterior import Posterior
from shapegam.inference.uncertainty import Statistics, Stored
from shapegam.losses import Loss
from shapegam.results.intervals import coefficient_table
from shapegam.results.model import Model
from shapegam.results.noise_line import noise_line
from shapegam.results.random_effects import fixed_posterior, random_section
from shapegam.results.summary import MOST_ROWS, Section, Summary
from shapegam.results.survival import drift_section, events_line

_PENALISED = "A penalised fit has no standard errors; refit its terms with fit() on new data."
_UNADJUSTED = "Standard errors are left out: too many terms were searched to allow for them all."
_ADJUSTED = "Errors and tests come from the model with every discovered term left free, so they "
_ADJUSTED += "allow for the search."
_STRENGTH = "Strength is the standard deviation, on the link scale, of what a pair adds to its two "
_STRENGTH += "curves. Each curve is the average effect, and predictions keep its shape."
_ALL_PAIRS = "The search stopped at its limit; pairs(max=) raises it."


@dataclass(frozen=True, eq=False)
class Selection:
    """How the pattern was chosen.

    Attributes
    ----------
    objective, lower_bound, gap
        deviance / (2n) + costs; what no pattern can beat (0 without a proof); their relative gap.
    optimal, nodes
        Whether branch and bound proved the pattern, and how many nodes it visited.
    alpha, dispersion
        The penalty (None for the calibrated costs), and the dispersion of a typical row.
    norm_bound
        The B within which an outside solver's proof holds.
    margins
        For each open term: the next best shape, how much worse its objective is (`margin`), the
        `dispersion` that scaled the term's costs, the margin in deviance / dispersion
        (`evidence`), and whether the choice is `weak`.
    """

    method: str
    objective: float
    lower_bound: float
    gap: float
    optimal: bool
    nodes: int
    alpha: float | None
    dispersion: float
    norm_bound: float | None
    margins: pd.DataFrame


def selection_of(model: Model) -> Selection | None:
    """The public record of a model's choice."""
    choice = model.choice
    if choice is None:
        return None
    rows = [(model.pattern[j], *astuple(margin)) for j, margin in choice.margins.items()]
    index = pd.Index([model.spec.terms[j].label for j in choice.margins], name="term")
    table = pd.DataFrame(rows, index, ["shape", "runner_up", "margin", "dispersion"])
    table["evidence"] = 2 * choice.total_weight * table["margin"] / table["dispersion"]
    table["weak"] = table["evidence"] < WEAK_MARGIN
    numbers = {field.name: getattr(choice, field.name) for field in fields(Selection)[1:-1]}
    return Selection(method=model.options.method, margins=table, **numbers)


def _first(items: Sequence[str], most: int, rest: str) -> str:
    """Up to so many items, and then `rest` with the number of the others."""
    return ", ".join(items[:most]) + (rest.format(len(items) - most) if len(items) > most else "")


def heading_lines(source: Frame | Model, loss: Loss) -> list[str]:
    """The call, the family and the rows."""
    spec, formula = source.spec, " ".join(source.spec.formula.split())
    family = "; ".join(filter(None, [loss.title, loss.remark(spec.response.label, spec.classes)]))
    rows = f"{source.nobs:,} used, {source.incomplete:,} dropped for missing values"
    if source.unweighted:
        rows += f", {source.unweighted:,} of weight 0"
    if gaps := [f"{label} in {count:,}" for label, count in spec.lacking]:
        rows += f". Missing: {_first(gaps, 8, ', ...')}"
    formula = formula if len(formula) <= 600 else f"{formula[:600]} ..."
    return [f"Formula: {formula}", f"Family:  {family}", f"Rows:    {rows}"]


def dot_section(spec: Spec) -> Iterator[Section]:
    """How each column under `.` was read."""
    kinds: dict[str, list[str]] = {}
    for feature in (spec.features[f] for f in spec.dotted):
        levels = f" ({len(feature.levels)} levels)" if feature.kind == "factor" else ""
        kinds.setdefault(feature.kind, []).append(feature.label + levels)
    if lines := [f"as {k}s: {_first(names, 60, ' and {:,} more')}" for k, names in kinds.items()]:
        yield Section("Columns read under '.'", lines=tuple(lines))


def _method_line(model: Model) -> str:
    options, terms = model.options, model.spec.terms
    if model.penalty:
        penalty = f"{model.penalty} penalty at alpha {options.alpha:.4g}"
        return f"Method:  {penalty}; objective {model.objective:.6g}; {options.solver} solver"
    smooth = {term.smooth or shape == "s" for term, shape in zip(terms, model.pattern, strict=True)}
    kinds = " and ".join("smooth" if flag else "exact" for flag in sorted(smooth, reverse=True))
    plain = "REML" if model.spec.random_blocks else "maximum likelihood"
    plain = "partial likelihood" if model.loss.timed else plain
    plain = "least pinball loss" if model.loss.quantiles else plain
    how = f"{kinds} curves" if terms else plain
    how += " by backfitting" if options.method == "backfit" else ""
    steps = {
        "the search": model.choice is not None and options.method == "search",
        "the choice of smoothing": True in smooth,
        "the final fit": options.solver == "scip" and options.method == "misocp",
    }
    native = " and ".join(step for step, ran in steps.items() if ran and options.solver != "native")
    line = f"Method:  {how}, {options.solver} solver"
    return f"{line} ({native} ran natively)" if native else line


def _too_few(model: Model) -> str:
    if model.options.cov_type != "cluster":
        return "too few rows are left to measure the noise"
    return "too few clusters are left to measure the noise, as when a level lies in one cluster"


def _with_margins(table: pd.DataFrame, selection: Selection) -> tuple[pd.DataFrame, list[str]]:
    """The table with each choice's margin, and a line about any that has none."""
    margins = selection.margins.reindex(table.index)
    beaten, weak = margins["evidence"] < 0, np.where(margins["weak"].eq(True), "weak", "")
    table = table.assign(**{"margin": margins["evidence"].mask(beaten), "": weak})
    why = f"The runner-up scores better for {listing(table.index[beaten])}, so there is no margin."
    return table, [f"{why} A fit with method='search' would take it."] if beaten.any() else []


def _search_lines(model: Model, selection: Selection, found: str) -> list[str]:
    return [
        _selection_line(selection, model.options.solver),
        f"Margins are in deviance / dispersion; below {WEAK_MARGIN:g} is weak. Discovered {found} "
        "have no p-values, because the search has used the evidence; see bootstrap().",
    ]


def _terms_section(model: Model, stored: Stored) -> Section:
    terms, tests, selection = model.spec.terms, stored.tests, selection_of(model)
    knots = {j: len(model.effects[j].values) for j in model.live}
    columns = {
        "shape": model.named_pattern,
        "source": ["discovered" if len(term.menu) > 1 else "given" for term in terms],
        "knots": [knots.get(j, 0) for j in range(len(terms))],
        "edf": stored.statistics.edf,
        "p effect": [test.p_effect for test in tests],
        "p shape": [test.p_shape for test in tests],
    }
    table = pd.DataFrame(columns, [term.label for term in terms]).dropna(axis=1, how="all")
    written = len(terms) - len(model.pairs)
    table, lines = table[[j < written and not t.columns for j, t in enumerate(terms)]], []
    if selection is not None and table.index.isin(selection.margins.index).any():
        table["runner-up"] = selection.margins["runner_up"].reindex(table.index).fillna("")
        table, beaten = _with_margins(table, selection)
        lines += [*_search_lines(model, selection, "shapes"), *beaten]
    given = (j for j in model.live if len(terms[j].menu) == 1 and np.isnan(tests[j].p_effect))
    smoothed = stored.posterior.effects if stored.posterior else [None] * len(terms)
    if untested := [terms[j].label for j in given if j < written and smoothed[j]]:
        lines.append(f"No p-values for {listing(untested)}: {_too_few(model)}.")
    absent = table["shape"] == "zero"
    if absent.sum() > 12:
        lines.insert(0, f"{absent.sum():,} terms are zero: {listing(table.index[absent])}.")
        table = table[~absent]
    placed = (t for t, effect in zip(terms, model.effects, strict=True) if len(effect.values))
    for f in dict.fromkeys(term.features[0] for term in placed):
        if (feature := model.spec.features[f]).kind == "factor":
            lines.append(f"Order of {feature.label}: {' < '.join(map(str, feature.levels))}")
    return Section("Shape terms", table, tuple(lines))


def pair_table(model: Model, statistics: Statistics) -> pd.DataFrame:
    """The pairs that were found, strongest first."""
    last, pairs = slice(len(model.pattern) - len(model.pairs), None), model.pairs
    columns = {"shape": model.named_pattern[last], "strength": [pair.strength for pair in pairs]}
    columns |= {"edf": statistics.edf[last], "p_entry": [pair.p_value for pair in pairs]}
    index = pd.Index([term.label for term in model.spec.terms[last]], name="term")
    return pd.DataFrame(columns, index).sort_values("strength", ascending=False)


def _pairs_section(model: Model, statistics: Statistics) -> Section:
    if not model.pairs:
        return Section("Pairs", lines=("No pair of curves clearly interacts.",))
    lines = (
        (_STRENGTH, _ALL_PAIRS) if len(model.pairs) == model.options.most_pairs else (_STRENGTH,)
    )
    return Section("Pairs", pair_table(model, statistics).drop(columns="p_entry"), lines)


def _factors_section(model: Model, stored: Stored) -> Iterator[Section]:
    """Whole parametric terms: those that were given with their test, the rest with their fate."""
    spec, selection, tests = model.spec, selection_of(model), stored.factors
    statistic = "F" if model.loss.quadratic else "chi-square"
    rows: dict[str, dict[str, Any]] = {
        test.term: {"df": test.df, statistic: test.statistic, "p-value": test.p_value}
        for test in tests
    }
    searched = {term.label: j for j, term in enumerate(spec.terms) if term.columns}
    levels = {b.term: len(spec.features[b.features[0]].levels) for b in spec.blocks if b.features}
    levels |= {block.term: 0 for block in spec.blocks if len(block.features) > 1}
    levels |= {spec.with_output(t, k): n for t, n in levels.items() for k in range(len(model.beta))}
    for label, j in searched.items():
        levels[label] = len(spec.features[spec.terms[j].features[0]].levels)
        fate = "dropped" if model.pattern[j] == "zero" else "kept"
        rows[label] = {"df": stored.statistics.edf[j], "search": fate}
    if not rows:
        return
    table = pd.DataFrame(rows.values(), list(rows), ["df", statistic, "p-value", "search"])
    table.insert(0, "levels", [levels[name] or np.nan for name in rows])
    table, lines = table.dropna(axis=1, how="all"), []
    if "p-value" in table:
        robust = stored.posterior is not None and stored.posterior.verdict.robust
        kind = "F" if model.loss.quadratic else "Likelihood-ratio"
        kind = "Score" if model.loss.quantiles else kind
        how = f"{kind} tests{', scaled for the noise and its own df' if robust else ''}."
        lines.append(f"{how} Each allows for every term that does not contain it (type II).")
    remarks: dict[tuple[str, str], list[str]] = {}
    for test in (test for test in tests if test.remark):
        start = "No p-value" if np.isnan(test.p_value) else "The p-value may be too small"
        remarks.setdefault((start, test.remark), []).append(test.term)
    lines += [f"{start} for {listing(terms)}: {why}." for (start, why), terms in remarks.items()]
    if searched and selection is not None:
        table, beaten = _with_margins(table, selection)
        if set(selection.margins.index) <= set(searched):
            lines += _search_lines(model, selection, "factors")
        else:
            lines.append("Factors that the search kept or dropped have a margin, and no p-value.")
        lines += beaten
    heading = "Factors" if all(map(levels.get, rows)) else "Factors and other whole terms"
    yield Section(heading, table, tuple(lines))


def _selection_line(selection: Selection, solver: str) -> str:
    alpha, bound = selection.alpha, selection.norm_bound
    costs = f"dispersion {selection.dispersion:.4g}" if alpha is None else f"alpha {alpha:.4g}"
    line = f"Chosen by {selection.method} ({costs}): objective {selection.objective:.6g}"
    if selection.method != "misocp":
        return line + "."
    proof = "proven optimal" + ("" if bound is None else f" by {solver} within B = {bound:.4g}")
    if not selection.optimal:
        proof = f"not proven: lower bound {selection.lower_bound:.6g}, gap {selection.gap:.2%}"
    return f"{line}, {proof}, {selection.nodes:,} nodes."


def _parametric_section(model: Model, posterior: Posterior | None, mixed: bool) -> Section:
    df = np.array([np.inf]) if posterior is None else posterior.beta_df
    statistic = "t" if np.isfinite(df).any() else "z"
    whole = coefficient_table(model, posterior, 0.95)
    table = whole.drop(columns=["lower", "upper"])
    table.columns = ["estimate", "std. error", statistic, "p-value"]
    if posterior is not None and (posterior.verdict.robust or mixed) and statistic == "t":
        shown = np.where(mixed & (df >= 1000), df.round(), df.round(1))
        shown = np.where(df < 1e9, shown, np.inf)
        table.insert(3, "df", np.where(table[statistic].isna(), np.nan, shown))
    if model.loss.timed:
        with np.errstate(over="ignore"):
            ratios = np.exp(whole[["estimate", "lower", "upper"]].to_numpy())
        table[["hazard ratio", "2.5%", "97.5%"]] = ratios
    if len(table) > MOST_ROWS:  # a long factor must not push the other terms out of sight
        widths = [len(block.names) for block in model.spec.blocks]
        long = np.tile(np.repeat(widths, widths), len(model.beta)) > MOST_ROWS / 3
        table = table.iloc[np.argsort(long, kind="stable")]
    table = table.drop(whole.index[: model.loss.timed])
    table = table[table.notna().all(axis=1) | (table["estimate"] != 0)].dropna(axis=1, how="all")
    lines = []
    if posterior is None:
        lines.append(_PENALISED)
    elif not posterior.adjusted:
        lines.append(_UNADJUSTED)
    elif model.choice is not None:
        lines.append(_ADJUSTED)
    if posterior is not None and posterior.adjusted:
        unknown = np.isnan(posterior.beta_variance) & ~np.tile(model.aliased, len(model.beta))
        if unknown.any():
            lines.append(f"No errors for {listing(whole.index[unknown])}: {_too_few(model)}.")
    return Section("Parametric terms", table, tuple(lines))


def fit_summary(model: Model, stored: Stored, aic: float) -> Summary:
    """The whole report."""
    statistics, posterior = stored.statistics, stored.posterior
    heading = *heading_lines(model, model.loss), *events_line(model)
    noise = [] if posterior is None else [noise_line(model, posterior.verdict)]
    sections = [Section(lines=(*heading, _method_line(model), *noise)), *dot_section(model.spec)]
    if any(not term.columns for term in model.spec.terms):
        sections.append(_terms_section(model, stored))
    if model.options.most_pairs:
        sections.append(_pairs_section(model, statistics))
    sections += _factors_section(model, stored)
    sections += random_section(model, stored)
    if (fixed := fixed_posterior(model, posterior))[0].beta.size > model.loss.timed:
        sections.append(_parametric_section(*fixed, bool(model.spec.random_blocks)))
    sections += drift_section(stored.hazards)
    null = statistics.null_deviance
    explained = 1 - model.deviance / null if null > 0 else 0.0
    scale = f"   Dispersion: {statistics.dispersion:.4g}" if model.loss.has_dispersion else ""
    footer = f"Deviance explained: {explained:.1%}   Deviance: {model.deviance:.6g}   "
    if checks := stored.hazards:
        footer = f"Concordance: {checks.concordance:.3f} (std. error {checks.error:.3f})   "
        footer += f"Log likelihood: {statistics.loglik:.6g}   "
    footer += f"edf: {statistics.total_edf:.1f}   AIC: {aic:.1f}{scale}"
    saturated = "The fit leaves no residual degrees of freedom, so its noise is unknown."
    unknown = posterior is not None and posterior.unknown
    lines = (footer, saturated) if unknown or np.isnan(statistics.dispersion) else (footer,)
    sections.append(Section(lines=lines))
    if model.notes:
        more = [f"... and {len(model.notes) - 20:,} more notes"] if len(model.notes) > 20 else []
        sections.append(Section("Notes", lines=(*(f"- {n}" for n in model.notes[:20]), *more)))
    return Summary("Shape-constrained additive model", tuple(sections))
