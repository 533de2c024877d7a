"""What a fit has to tell its user, in words. Notes with a category are also warnings."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from shapegam import errors
from shapegam.formula.frame import Frame
from shapegam.formula.spec import ShapeTerm
from shapegam.pipeline import Options, Outcome
from shapegam.program import contribution
from shapegam.selection.choose import Choice
from shapegam.shapes import SHAPES

Note = tuple[type[errors.ShapeGAMWarning] | None, str]


def notes_for(frame: Frame, outcome: Outcome, options: Options) -> list[Note]:
    """Every note on a fit."""
    notes = [*_fit_notes(frame, outcome), *_leakage(frame, outcome), *_influence(frame, outcome)]
    notes += [*_overlaps(frame, outcome), *_multipliers(frame)]
    if outcome.choice is not None:
        notes += _choice_notes(frame, outcome.choice, options)
    return notes


def _fit_notes(frame: Frame, outcome: Outcome) -> Iterator[Note]:
    spec = frame.spec
    if not outcome.converged:
        yield (
            errors.ConvergenceWarning,
            (
                "The solver stopped short of the optimum. "
                "Nearly duplicate predictors or a link that "
                "does not suit the data can cause this; try without them."
            ),
        )
    if outcome.diverged:
        yield (
            errors.SeparationWarning,
            (
                "The exact maximum-likelihood fit does not exist: "
                "it runs to infinity on some rows. "
                "Values there are merely large. The default, smooth=True, stays finite."
            ),
        )
    if outcome.separable:
        yield (
            errors.SeparationWarning,
            (
                "The data are separable, so maximum likelihood would "
                "run to infinity. The straight-line "
                "parts carry a weak penalty to keep the fit finite."
            ),
        )
    for j, word in outcome.opposed.items():
        label, shape = spec.terms[j].label, SHAPES[outcome.labels[j]]
        event = (
            f" The model is for {spec.classes[-1]!r}; event= chooses the other class."
            if outcome.family.name == "binomial"
            else ""
        )
        yield (
            errors.ShapeWarning,
            (
                f"{label} was fitted as {shape.meaning}, but its effect "
                f"clearly {word}, so the curve is "
                f"nearly {'flat' if word in ('rises', 'falls') else 'straight'}. "
                f"Try auto() or s().{event}"
            ),
        )
    if outcome.constant:
        yield (
            None,
            "Constant, so left out: "
            f"{errors.listing(spec.terms[j].label for j in outcome.constant)}.",
        )
    optional = {column for term in spec.terms for column in term.columns}
    aliased = [spec.names[j] for j in np.flatnonzero(outcome.aliased) if j not in optional]
    if aliased:
        yield (
            None,
            "Constant or a combination of earlier columns, "
            f"so set to zero: {errors.listing(aliased)}.",
        )


def _choice_notes(frame: Frame, choice: Choice, options: Options) -> Iterator[Note]:
    labels = [term.label for term in frame.spec.terms]
    if options.method == "misocp" and not choice.optimal:
        gap = 1 - choice.lower_bound / (choice.objective or 1.0)
        joint = any(len(term.features) > 1 for term in frame.spec.terms)
        why = "beside a joint term" if joint else f"within time_limit={options.time_limit:g} s"
        yield (
            errors.ConvergenceWarning,
            f"The pattern was not proven optimal {why}. It is the "
            f"best found, with a gap of {gap:.2%}.",
        )
    for j in choice.misfits:
        menu = ", ".join(frame.spec.terms[j].menu)
        if choice.pattern[j] == "s":
            yield (
                None,
                f"{labels[j]} is fitted as s(): a free curve fits it "
                f"clearly better than any of {menu}.",
            )
        else:
            yield (
                errors.ShapeWarning,
                f"{labels[j]} is labelled {choice.pattern[j]}, but a free curve fits "
                f"it clearly better than any of {menu}. Try s().",
            )
    if choice.undecided:
        yield (
            errors.EvidenceWarning,
            f"There are too few {'clusters' if options.cov_type == 'cluster' else 'rows'} to tell "
            f"an effect of {errors.listing(labels[j] for j in choice.undecided)} from noise, so "
            "'zero' means undecided, not absent. To keep such a term, give it a shape.",
        )
    if choice.mixed:
        shares = ", ".join(
            f"{labels[j]} ({share:.0%})" for j, share in list(choice.mixed.items())[:8]
        )
        yield (
            None,
            "The lasso mixed both signs, and the larger part decided. "
            f"Share of the other sign: {shares}.",
        )
    for j, k in choice.twins[:8]:
        yield (
            None,
            f"{labels[j]} and {labels[k]} nearly duplicate each other, "
            "so the choice between them is fragile.",
        )


def _overlaps(frame: Frame, outcome: Outcome) -> Iterator[Note]:
    """Given shapes that predictions need not have, as another term moves with the same column."""
    spec = frame.spec
    pairs = zip(spec.terms, outcome.labels, strict=True)
    live = [t for t, label in pairs if label != "zero" and not (t.output or t.columns)]
    shaped = [t for t in live if len(t.menu) == 1 and t.menu != ("s",) and not t.level]
    if not shaped:
        return

    def columns(features: tuple[int | None, ...]) -> set[str]:
        return {c for f in features if f is not None for c in spec.features[f].expression.columns}

    users: dict[str, list[tuple[ShapeTerm | None, str]]] = defaultdict(list)
    for term in live:
        for column in columns((*term.features, term.by)):
            users[column].append((term, f"{term.function}({term.label})"))
    for block in spec.blocks:
        for column in () if block.indicator else columns(block.features):
            users[column].append((None, block.term))
    for term in shaped:
        others = {
            name: None
            for column in sorted(columns(term.features))
            for other, name in users[column]
            # The levels of one by= factor share no row.
            if other is not term and not (other and other.level and other.by == term.by)
        }
        if others:
            yield (
                errors.ShapeWarning,
                f"{term.function}({term.label}) has its shape, but predictions need not, since "
                f"{errors.listing(others, 3)} changes with the same column. For a shaped curve in "
                "each group, write by=.",
            )


def _multipliers(frame: Frame) -> Iterator[Note]:
    """A numeric by= that has so few whole values that it may have been meant as a factor."""
    spec = frame.spec
    for by in dict.fromkeys(t.by for t in spec.terms if t.by is not None and t.level is None):
        values, label = np.unique(frame.rows.filled(by)), spec.features[by].label
        if len(values) <= 20 and not (values % 1).any():
            yield (
                None,
                f"by={label} is read as a number that multiplies one curve. For a curve at each "
                f"of its {len(values)} values, write by=C({label}).",
            )


def _influence(frame: Frame, outcome: Outcome) -> Iterator[Note]:
    if outcome.dominant:
        rows = frame.index[list(outcome.dominant)].tolist()
        subject = "Row {} dominates" if len(rows) == 1 else "Rows {} dominate"
        yield (
            errors.InfluenceWarning,
            f"{subject.format(errors.listing(rows))} the fit: far from the other rows' pattern, "
            "and with more pull than they can balance. Check for a typing error or a code for "
            "missing, and compare a fit without.",
        )


def _leakage(frame: Frame, outcome: Outcome) -> Iterator[Note]:
    """A near-perfect fit that one column under `.` gives by itself."""
    spec, problem = frame.spec, frame.problem
    if not spec.dotted or outcome.penalised or problem.nobs < 20:
        return
    if problem.family.name == "binomial" and not problem.has_labels:  # shares of many trials
        return
    mean = np.average(problem.y, axis=1, weights=problem.weights)[:, None]
    misfit = np.sum((problem.y - outcome.family.mean(outcome.eta)) ** 2)
    if misfit >= 0.01 * np.sum((problem.y - mean) ** 2):
        return
    parts = {f: np.zeros(problem.y.shape) for f in spec.dotted}
    for block, span in zip(spec.blocks, spec.spans, strict=True):
        if len(block.features) == 1 and block.features[0] in parts:
            parts[block.features[0]] += outcome.beta[:, span] @ problem.columns[span]
    for term, variable, curve in zip(spec.terms, problem.variables, outcome.curves, strict=True):
        if term.features[0] in parts:
            parts[term.features[0]][term.output] += contribution(variable, curve)
    whole = outcome.eta - problem.offset
    rest, feature = min((float(np.var(whole - part, axis=1).sum()), f) for f, part in parts.items())
    if rest < 0.1 * np.var(whole, axis=1).sum():
        name = spec.features[feature].label
        yield (
            errors.LeakageWarning,
            (
                f"The fit is nearly perfect, and {name!r} gives it "
                "almost alone. If that column was "
                f"derived from the response, leave it out with - `{name}`."
            ),
        )
