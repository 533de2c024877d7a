"""What a fit has to tell its user, in words. Notes with a category are also warnings."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from shapegam import errors
from shapegam.errors import listing
from shapegam.fitting.eventless import eventless
from shapegam.formula.curve_options import is_bound
from shapegam.formula.frame import Frame
from shapegam.formula.spec import ShapeTerm
from shapegam.formula.special import written
from shapegam.results.columns import holders, special_of
from shapegam.results.far_codes import far_codes
from shapegam.results.model import Model
from shapegam.results.quantile_notes import quantile_notes
from shapegam.selection.choose import Choice
from shapegam.terms.shapes import SHAPES

Note = tuple[type[errors.ShapeGAMWarning] | None, str]

_MOST_NAMED = 5  # columns with a note each
_STOPPED_SHORT = """The solver stopped short of the optimum. Nearly duplicate predictors or a link
    that does not suit the data can cause this; try without them."""
_DIVERGED = """The exact maximum-likelihood fit does not exist: it runs to infinity on some rows.
    Values there are merely large. The default, smooth=True, stays finite."""
_SEPARABLE = """The data are separable, so maximum likelihood would run to infinity. The
    straight-line parts carry a weak penalty to keep the fit finite."""
_ENDLESS = """Maximum likelihood would run to infinity for {}, whose rows {}. A prior draws each
    such level towards the average level, the more so the fewer rows it has."""
_EVENTLESS = """Maximum likelihood would run to infinity for {}, as no event occurred there. A prior
    gives each such group up to half an event, so its hazard ratio is only roughly known."""
_RARE = """Too few rows support {}, so it is drawn towards the average."""
_OPPOSED = """{} was fitted as {}, but its effect clearly {}, so the curve is nearly {}. Try auto()
    or s().{}"""
_OPPOSED_ARGUMENT = """{} was fitted as {}, but in places its effect clearly {} with {}, and there
    the fit is flat. Reverse that direction, or leave it free."""
_UNDECIDED = """There are too few {} to tell an effect of {} from noise, so 'zero' means undecided,
    not absent. To keep such a term, give it a shape."""
_OVERLAP = """{}({}) has its shape, but predictions need not, since {} changes with the same column.
    For a shaped curve in each group, write by=."""
_DOMINANT = """{} the fit: far from the other rows' pattern, and with more pull than they can
    balance. Check for a typing error or a code for missing, and compare a fit without.{}"""
_MEDIAN = """ The median resists such a response, unless few rows lie near it: family='quantile'."""
_LEAK = """The fit is nearly perfect, and {0!r} gives it almost alone. If that column was derived
    from the response, leave it out with - `{0}`."""
_FAR_CODE = """{} is {}, far from its other values. If that is a code, it bends the curve: write
    special=[{}] in the term, which gives each code a coefficient of its own."""
_FAR_ON_SURFACE = """{0} is {1}, far from its other values. If that is a code, it bends the surface:
    write {0}.mask({0}.isin([{2}])) in its place, with missing='level'."""
_NO_CODE = """No row of {} is {}, so that special code has no coefficient."""
_FAR_ZERO = """zero_at lies beyond the data of {}. The level there, which the parametric terms hold,
    comes from continuing the curve, and their errors allow for no further bend."""


def _say(sentence: str, *parts: object) -> str:
    return " ".join(sentence.split()).format(*parts)


def notes_for(frame: Frame, model: Model) -> list[Note]:
    """Every note on a fit."""
    notes = [*_fit_notes(model), *_thin_levels(frame, model), *_leakage(frame, model)]
    notes += [*_influence(frame, model), *_overlaps(model), *_multipliers(frame)]
    notes += [*_far_codes(frame), *_unseen_codes(model), *_far_zeros(model)]
    notes += [(kind, _say(text, *parts)) for kind, text, parts in quantile_notes(frame, model)]
    return notes if model.choice is None else [*notes, *_choice_notes(frame, model, model.choice)]


def _fit_notes(model: Model) -> Iterator[Note]:
    spec = model.spec
    if not model.converged:
        yield errors.ConvergenceWarning, _say(_STOPPED_SHORT)
    if model.diverged:
        yield errors.SeparationWarning, _say(_DIVERGED)
    if model.separable:
        yield errors.SeparationWarning, _say(_SEPARABLE)
    for j, word in model.opposed.items():
        given = spec.terms[j].label, SHAPES[model.pattern[j]].meaning
        left, event = "flat" if word in ("rises", "falls") else "straight", ""
        if spec.classes and not spec.outputs:
            event = f" The model is for {spec.classes[-1]!r}; event= chooses the other class."
        yield errors.ShapeWarning, _say(_OPPOSED, *given, word, left, event)
    for j, k in model.opposed_arguments.items():
        if j >= len(spec.terms) - len(model.pairs):  # its curves have their own notes
            continue
        term = spec.terms[j]
        shape = SHAPES[term.shapes[k] if term.shapes else model.pattern[j]]
        trend = "falls" if shape.slope > 0 else "rises", spec.features[term.features[k]].label
        yield errors.ShapeWarning, _say(_OPPOSED_ARGUMENT, term.label, shape.meaning, *trend)
    if model.constant:
        constant = listing(spec.terms[j].label for j in model.constant)
        yield None, f"Constant, so left out: {constant}."
    optional = {column for term in spec.terms for column in term.columns}
    if aliased := [spec.names[j] for j in np.flatnonzero(model.aliased) if j not in optional]:
        why = "Constant or a combination of earlier columns"
        yield None, f"{why}, so set to zero: {listing(aliased)}."


def _thin_levels(frame: Frame, model: Model) -> Iterator[Note]:
    groupings, spec = frame.problem.groupings, model.spec
    if groupings is None:
        return
    empty = (spec.names[n] if isinstance(n, int) else n for n, _ in eventless(frame.problem))
    if names := listing(empty):
        yield errors.SeparationWarning, _say(_EVENTLESS, names)
    endless: list[str] = []
    for thin in model.thin:
        levels = np.flatnonzero(thin.marked)
        for level in levels[np.argsort(-thin.counts[levels], kind="stable")].tolist():
            unit = "trial" if frame.problem.prior_weights.mean() > 1 and spec.classes else "row"
            count = f"{thin.counts[level]:,.0f} {unit}{'' if thin.counts[level] == 1 else 's'}"
            name = f"{groupings.name(thin.grouping, level)} ({count})"
            if thin.endless[level]:
                endless.insert(0 if level == thin.grouping.missing else len(endless), name)
            elif not model.aliased[thin.grouping.first] or thin.grouping.size > 2:
                yield None, _say(_RARE, name)
    if endless:
        names = ", ".join(endless[:8]) + (f" and {len(endless) - 8} more" if endless[8:] else "")
        why = (
            "lack a class" if spec.outputs else "have one outcome" if spec.classes else "are all 0"
        )
        yield errors.SeparationWarning, _say(_ENDLESS, names, why)


def _choice_notes(frame: Frame, model: Model, choice: Choice) -> Iterator[Note]:
    labels, options = [term.label for term in model.spec.terms], model.options
    if options.method == "misocp" and not choice.optimal:
        stand_ins = [f"beside {term.name}" for term in frame.problem.terms if not term.candidate()]
        why = stand_ins[0] if stand_ins else f"within time_limit={options.time_limit:g} s"
        text = f"The pattern was not proven optimal {why}. It is the best found, with a gap of "
        yield errors.ConvergenceWarning, f"{text}{choice.gap:.2%}."
    misfits = list(choice.misfits)
    free = [j for j in misfits if choice.pattern[j] == "s"]
    if model.loss.quantiles and len(free) > 1:  # each level would repeat the note
        why = "a free curve fits each clearly better than any of its shapes"
        yield None, f"{listing(labels[j] for j in free)} are fitted as s(): {why}."
        misfits = [j for j in misfits if j not in free]
    for j in misfits:
        menu = ", ".join(model.spec.terms[j].menu)
        why = f"a free curve fits it clearly better than any of {menu}"
        if (shape := choice.pattern[j]) == "s":
            yield None, f"{labels[j]} is fitted as s(): {why}."
        else:
            yield errors.ShapeWarning, f"{labels[j]} is labelled {shape}, but {why}. Try s()."
    if undecided := listing(labels[j] for j in choice.undecided):
        units = "clusters" if options.cov_type == "cluster" else "rows"
        yield errors.EvidenceWarning, _say(_UNDECIDED, units, undecided)
    if shares := [f"{labels[j]} ({share:.0%})" for j, share in choice.mixed.items()]:
        text = "The lasso mixed both signs, and the larger part decided. Share of the other sign"
        yield None, f"{text}: {', '.join(shares[:8])}."
    for j, k in choice.twins[:8]:
        pair = f"{labels[j]} and {labels[k]}"
        yield None, f"{pair} nearly duplicate each other, so the choice between them is fragile."


def _keeps(model: Model, other: ShapeTerm, term: ShapeTerm, a: int) -> bool:
    """Whether a term's shape along argument a holds for its sum with the other one."""
    terms = model.spec.terms
    if term.shapes:
        host = term.hosts[a]
        return host is not None and (other is terms[host] or host in other.hosts)
    sides = zip(other.hosts, other.shapes, strict=True)
    shapes = [shape for j, shape in sides if j is not None and terms[j] is term]
    within = (SHAPES[term.menu[0]].contains(SHAPES[shape]) for shape in shapes)
    return any(within) or (bool(shapes) and other.function == "pairs")


def _overlaps(model: Model) -> Iterator[Note]:
    """Given shapes that predictions need not have, as another term moves with the same column."""
    spec = model.spec
    live = [spec.terms[j] for j in model.live if not spec.terms[j].output]
    shaped = [t for t in live if len(t.menu) == 1 and {*t.menu, *t.shapes} != {"s"} and not t.level]
    if not shaped:
        return

    def columns(features: tuple[int | None, ...]) -> set[str]:
        return {c for f in features if f is not None for c in spec.features[f].expression.columns}

    users: dict[str, list[tuple[ShapeTerm | None, str]]] = defaultdict(list)
    for term in (t for t in live if not t.period):  # a season is meant to ride on its trend
        for column in columns((*term.features, term.by)):
            users[column].append((term, f"{term.function}({term.label})"))
    for block in spec.blocks:
        for column in () if block.indicator else columns(block.features):
            users[column].append((None, block.term))
    for term in shaped:
        others = {
            name: None
            for a, feature in enumerate(term.features)
            if not term.shapes or term.shapes[a] != "s"
            for column in sorted(columns((feature,)))
            for other, name in users[column]
            # The levels of one by= factor share no row.
            if other is not term and not (other and other.level and other.by == term.by)
            if not (other and _keeps(model, other, term, a))
        }
        if others:
            yield errors.ShapeWarning, _say(_OVERLAP, term.function, term.label, listing(others, 3))


def _multipliers(frame: Frame) -> Iterator[Note]:
    """A numeric by= that has so few whole values that it may have been meant as a factor."""
    spec = frame.spec
    for by in dict.fromkeys(t.by for t in spec.terms if t.by is not None and t.level is None):
        values, label = np.unique(frame.rows.filled(by)), spec.features[by].label
        if len(values) <= 20 and not (values % 1).any():
            advice = f"For a curve at each of its {len(values)} values, write by=C({label})."
            yield None, f"by={label} is read as a number that multiplies one curve. {advice}"


def _far_codes(frame: Frame) -> Iterator[Note]:
    found = list(dict(far_codes(frame)).items())
    for name, counts in found[:_MOST_NAMED]:
        where = " and ".join(f"{written(code)} in {n:,.0f} rows" for code, n in counts.items())
        given = special_of(frame.spec, holders(frame.spec, name))
        codes = ", ".join(map(written, sorted([*counts, *(given.codes if given else ())])))
        curved = {t.features[0] for t in frame.spec.terms if len(t.features) == 1}
        sentence = _FAR_CODE if curved & {*holders(frame.spec, name)} else _FAR_ON_SURFACE
        yield errors.InfluenceWarning, _say(sentence, name, where, codes)
    if more := [name for name, _ in found[_MOST_NAMED:]]:
        yield errors.InfluenceWarning, f"Such far values are also in {listing(more)}; see special=."


def _unseen_codes(model: Model) -> Iterator[Note]:
    """Under `.`, most columns lack most codes, so only a code that all lack is worth a note."""
    spec = model.spec
    own = [(f, each.special) for f, each in enumerate(spec.features) if each.special]
    seen = {special.codes[k] for _, special in own for k in special.seen}
    lacking: dict[float, dict[str, None]] = defaultdict(dict)
    for f, special in own:
        for code in (special.codes[k] for k in special.unseen):
            if f not in spec.dotted or code not in seen:
                lacking[code][special.column] = None
    for code, names in lacking.items():
        yield None, _say(_NO_CODE, listing(names, 3), written(code))


def _far_zeros(model: Model) -> Iterator[Note]:
    terms = ((model.spec.terms[j], model.effects[j].knots) for j in model.live)
    free = (
        (t, k)
        for t, k in terms
        if t.zero_at is not None and not (t.period or is_bound(model.spec, t))
    )
    if far := [t.label for t, knots in free if not knots[0] <= t.zero_at <= knots[-1]]:
        yield None, _say(_FAR_ZERO, listing(far))


def _influence(frame: Frame, model: Model) -> Iterator[Note]:
    if model.dominant:
        rows = frame.index[list(model.dominant)].tolist()
        subject = "Row {} dominates" if len(rows) == 1 else "Rows {} dominate"
        robust = "" if model.loss.categorical else _MEDIAN
        yield errors.InfluenceWarning, _say(_DOMINANT, subject.format(listing(rows)), robust)


def _leakage(frame: Frame, model: Model) -> Iterator[Note]:
    """A near-perfect fit that one column under `.` gives by itself."""
    spec, problem = frame.spec, frame.problem
    shares_of_trials = model.loss.categorical and not problem.has_classes
    if not spec.dotted or model.eta is None or problem.nobs < 20 or shares_of_trials:
        return
    mean = np.average(problem.y, axis=1, weights=problem.weights)[:, None]
    misfit = np.sum((problem.y - model.loss.mean(model.eta)) ** 2)
    if misfit >= 0.01 * np.sum((problem.y - mean) ** 2):
        return
    whole, left = model.eta - problem.offset, {}
    for f in spec.dotted:
        blocks = [b for b in model.live_blocks if spec.blocks[b].features == (f,)]
        terms = [j for j in model.live if spec.terms[j].features[0] == f]
        part = model.part(frame.rows, blocks, terms)
        left[spec.features[f].label] = np.var(whole - part, axis=1).sum()
    if left[name := min(left, key=left.__getitem__)] < 0.1 * np.var(whole, axis=1).sum():
        yield errors.LeakageWarning, _say(_LEAK, name)
