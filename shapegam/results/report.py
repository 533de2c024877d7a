"""The summary of a fit, and the record of how its pattern was chosen."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shapegam.errors import listing
from shapegam.estimation.significance import TermTest
from shapegam.families import Family
from shapegam.formula.spec import Spec
from shapegam.results.intervals import coefficient_table
from shapegam.results.model import Model
from shapegam.results.noise_line import noise_line
from shapegam.results.summary import Section, Summary
from shapegam.uncertainty import Posterior, Statistics

WEAK_MARGIN = 4.0  # deviance / dispersion: odds of about 7 to 1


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
    margin = np.array([each.margin for each in choice.margins.values()])
    dispersion = np.array([each.dispersion for each in choice.margins.values()])
    evidence = 2 * choice.total_weight * margin / dispersion
    margins = pd.DataFrame(
        {
            "shape": [model.labels[j] for j in choice.margins],
            "runner_up": [each.runner_up for each in choice.margins.values()],
            "margin": margin,
            "dispersion": dispersion,
            "evidence": evidence,
            "weak": evidence < WEAK_MARGIN,
        },
        pd.Index([model.spec.terms[j].label for j in choice.margins], name="term"),
    )
    gap = 0.0 if choice.optimal else 1 - choice.lower_bound / (choice.objective or 1.0)
    numbers = (
        choice.objective,
        choice.lower_bound,
        gap,
        choice.optimal,
        choice.nodes,
        choice.alpha,
    )
    return Selection(model.options.method, *numbers, choice.dispersion, choice.norm_bound, margins)


def heading_lines(
    spec: Spec, family: Family, nobs: int, incomplete: int, unweighted: int
) -> list[str]:
    """The call, the family and the rows."""
    about = f"{family.name}, {family.link_name} link"
    if family.name == "binomial":
        about += f"; models P({spec.response.label} = {spec.classes[-1]})"
    if family.name == "multinomial":
        about += f"; baseline class {spec.classes[-1]}"
    if family.parameter is not None:
        about += (
            f"; {'power' if family.name == 'tweedie' else 'alpha'} {family.parameter:.4g} "
            f"({'estimated' if family.estimated else 'given'})"
        )
    formula = " ".join(spec.formula.split())
    rows = f"{nobs:,} used, {incomplete:,} dropped for missing values"
    if unweighted:
        rows += f", {unweighted:,} of weight 0"
    if spec.lacking:
        gaps = [f"{label} in {count:,}" for label, count in spec.lacking[:8]]
        rows += f". Missing: {', '.join([*gaps, '...'] if len(spec.lacking) > 8 else gaps)}"
    return [
        f"Formula: {formula[:600]}{' ...' * (len(formula) > 600)}",
        f"Family:  {about}",
        f"Rows:    {rows}",
    ]


def dot_section(spec: Spec) -> Iterator[Section]:
    """How each column under `.` was read."""
    kinds: dict[str, list[str]] = {}
    for feature in (spec.features[f] for f in spec.dotted):
        name = (
            f"{feature.label} ({len(feature.levels)} levels)"
            if feature.kind == "factor"
            else feature.label
        )
        kinds.setdefault(feature.kind, []).append(name)
    lines = [
        f"as {kind}s: {', '.join(names[:60])}{f' and {len(names) - 60:,} more' * (len(names) > 60)}"
        for kind, names in kinds.items()
    ]
    if lines:
        yield Section("Columns read under '.'", lines=tuple(lines))


def _method_line(model: Model) -> str:
    options, spec = model.options, model.spec
    if model.penalty:
        return (
            f"Method:  {model.penalty} penalty at alpha {options.alpha:.4g}; "
            f"objective {model.objective:.6g}; {options.solver} solver"
        )
    flags = {
        term.smooth or label == "s" for term, label in zip(spec.terms, model.labels, strict=True)
    } or {spec.smooth}
    curves = (
        "maximum likelihood"
        if not spec.terms
        else "smooth and exact curves"
        if len(flags) > 1
        else "smooth curves"
        if True in flags
        else "exact curves"
    )
    line = (
        f"Method:  {curves}{' by backfitting' * (options.method == 'backfit')}, "
        f"{options.solver} solver"
    )
    if options.solver != "native":
        native = ["the search"] * (model.choice is not None and options.method == "search") + [
            "the choice of smoothing"
        ] * (True in flags and bool(spec.terms))
        if options.solver == "scip" and options.method == "misocp":
            native.append("the final fit")
        line += f" ({' and '.join(native)} ran natively)" if native else ""
    return line


def _too_few(model: Model) -> str:
    units = "rows" if model.options.cov_type != "cluster" else "clusters"
    return f"too few {units} are left to measure the noise"


def _terms_section(
    model: Model, statistics: Statistics, tests: tuple[TermTest, ...], selection: Selection | None
) -> Section:
    terms = model.spec.terms
    table = pd.DataFrame(
        {
            "shape": model.labels,
            "source": ["discovered" if len(term.menu) > 1 else "given" for term in terms],
            "knots": [
                len(c.knots) * (label != "zero" and not t.columns)
                for t, c, label in zip(terms, model.curves, model.labels, strict=True)
            ],
            "edf": statistics.edf,
            "p effect": [test.p_effect for test in tests],
            "p shape": [test.p_shape for test in tests],
        },
        [term.label for term in terms],
    ).dropna(axis=1, how="all")
    lines = []
    if selection is not None:
        margins = selection.margins.reindex(table.index)
        beaten = margins["evidence"] < 0
        table["runner-up"] = margins["runner_up"].fillna("")
        table["margin"] = margins["evidence"].mask(beaten)
        table[""] = np.where(margins["weak"].eq(True), "weak", "")
        lines.append(_selection_line(selection, model.options.solver))
        lines.append(
            f"Margins are in deviance / dispersion; below {WEAK_MARGIN:g} is weak. "
            "Discovered shapes have no p-values, because the search "
            "has used the evidence; see bootstrap()."
        )
        if beaten.any():
            lines.append(
                f"The runner-up scores better for {listing(table.index[beaten])}, so there is no "
                "margin. A fit with method='search' would take it."
            )
    untested = [
        term.label
        for term, label, test in zip(terms, model.labels, tests, strict=True)
        if len(term.menu) == len(term.features) == 1 and label != "zero" and np.isnan(test.p_effect)
    ]
    if untested and not model.penalty:
        lines.append(f"No p-values for {listing(untested)}: {_too_few(model)}.")
    absent = table["shape"] == "zero"
    if absent.sum() > 12:
        lines.insert(0, f"{absent.sum():,} terms are zero: {listing(table.index[absent])}.")
        table = table[~absent]
    for term in dict.fromkeys(t.features[0] for t in terms if not t.columns):
        if (feature := model.spec.features[term]).kind == "factor":
            lines.append(f"Order of {feature.label}: {' < '.join(map(str, feature.levels))}")
    return Section("Shape terms", table, tuple(lines))


def _selection_line(selection: Selection, solver: str) -> str:
    costs = (
        f"dispersion {selection.dispersion:.4g}"
        if selection.alpha is None
        else f"alpha {selection.alpha:.4g}"
    )
    line = f"Chosen by {selection.method} ({costs}): objective {selection.objective:.6g}"
    if selection.method != "misocp":
        return line + "."
    within = (
        ""
        if selection.norm_bound is None
        else f" by {solver} within B = {selection.norm_bound:.4g}"
    )
    proof = (
        f"proven optimal{within}"
        if selection.optimal
        else f"not proven: lower bound {selection.lower_bound:.6g}, gap {selection.gap:.2%}"
    )
    return f"{line}, {proof}, {selection.nodes:,} nodes."


def _parametric_section(model: Model, posterior: Posterior | None) -> Section:
    df = np.array([np.inf]) if posterior is None else posterior.beta_df
    statistic = "t" if np.isfinite(df).any() else "z"
    names = {
        "estimate": "estimate",
        "std_error": "std. error",
        "statistic": statistic,
        "p_value": "p-value",
    }
    whole = table = coefficient_table(model, posterior, 0.95)[list(names)].rename(columns=names)
    if posterior is not None and posterior.verdict.robust and statistic == "t":
        table.insert(3, "df", np.where(table[statistic].isna(), np.nan, df.round(1)))
    table = table[table.notna().all(axis=1) | (table["estimate"] != 0)].dropna(axis=1, how="all")
    lines = []
    if posterior is None:
        lines.append(
            "A penalised fit has no standard errors; refit the chosen terms with fit() on new data."
        )
    elif not posterior.adjusted:
        lines.append(
            "Standard errors are left out: too many terms were searched to allow for them all."
        )
    elif model.choice is not None:
        lines.append(
            "Errors and tests come from the model with every discovered term "
            "left free, so they allow for the search."
        )
    if posterior is not None and posterior.adjusted:
        unknown = np.isnan(posterior.beta_variance) & ~np.tile(model.aliased, len(model.beta))
        if unknown.any():
            lines.append(f"No errors for {listing(whole.index[unknown])}: {_too_few(model)}.")
    return Section("Parametric terms", table, tuple(lines))


def fit_summary(
    model: Model,
    statistics: Statistics,
    posterior: Posterior | None,
    tests: tuple[TermTest, ...],
    aic: float,
) -> Summary:
    """The whole report."""
    heading = heading_lines(
        model.spec, model.family, model.nobs, model.incomplete, model.unweighted
    )
    noise = [] if posterior is None else [noise_line(model, posterior.verdict)]
    sections = [Section(lines=(*heading, _method_line(model), *noise)), *dot_section(model.spec)]
    if model.spec.terms:
        sections.append(_terms_section(model, statistics, tests, selection_of(model)))
    if model.beta.size:
        sections.append(_parametric_section(model, posterior))
    explained = (
        1 - model.deviance / statistics.null_deviance if statistics.null_deviance > 0 else 0.0
    )
    scale = f"   Dispersion: {statistics.dispersion:.4g}" * model.family.has_dispersion
    footer = (
        f"Deviance explained: {explained:.1%}   Deviance: {model.deviance:.6g}   edf: "
        f"{statistics.total_edf:.1f}   AIC: {aic:.1f}{scale}"
    )
    saturated = "The fit leaves no residual degrees of freedom, so its noise is unknown."
    unknown = posterior is not None and np.isnan(posterior.covariance).any()
    lines = (footer, saturated) if unknown or np.isnan(statistics.dispersion) else (footer,)
    sections.append(Section(lines=lines))
    if model.notes:
        sections.append(Section("Notes", lines=tuple(f"- {note}" for note in model.notes[:20])))
    return Summary("Shape-constrained additive model", tuple(sections))
