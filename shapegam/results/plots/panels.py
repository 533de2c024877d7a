"""Which panels a fit has."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from shapegam.formula.spec import Block
from shapegam.results import columns
from shapegam.results.model import Model
from shapegam.results.subjects import Subject, alone, term_subjects
from shapegam.terms.shapes import SHAPES


@dataclass(frozen=True, eq=False)
class Panel:
    """`picture` is "line", "contours" or "coefficients".

    A line has a subject for each name in its legend; the others are of term or block `number`.
    One that is not `listed` is part of another, and is drawn only if asked for.
    """

    picture: str
    title: str
    output: int
    live: bool
    subjects: dict[str, Subject] = field(default_factory=dict)
    legend: str = ""
    number: int = 0
    listed: bool = True
    joint: bool = False  # it includes other terms


def _meaning(model: Model, j: int) -> str:
    if model.choice is not None and j in model.choice.undecided:
        return "undecided, so left out"
    if model.spec.terms[j].period and model.pattern[j] != "zero":
        return "cyclic"
    discovered = len(model.spec.terms[j].menu) > 1
    return SHAPES[model.pattern[j]].meaning + (" (discovered)" if discovered else "")


def _joint_meaning(model: Model, j: int) -> str:
    term = model.spec.terms[j]
    if not term.shapes:
        return f"jointly {_meaning(model, j)}"
    if any(host is not None and host in model.live for host in term.hosts):
        return "interaction (discovered)" if term.function == "pairs" else "interaction"
    along = zip(term.shapes, (model.spec.features[f].label for f in term.features), strict=True)
    return "; ".join(f"{SHAPES[s].meaning} in {x}" for s, x in along if s != "s") or "smooth"


def _of_terms(model: Model, subjects: dict[str, Subject], slopes: bool) -> dict[str, Panel]:
    spec, found = model.spec, {}
    groups: dict[str, dict[str, int]] = {}
    for j, (term, effect) in enumerate(zip(spec.terms, model.effects, strict=True)):
        picture, live, meaning = (
            effect.picture(slopes),
            model.pattern[j] != "zero",
            _meaning(model, j),
        )
        if picture == "contours":
            title = f"{term.label}: {_joint_meaning(model, j)}"
            found[term.label] = Panel(picture, title, term.output, live, number=j)
        if picture != "line":
            continue
        if term.by is not None and term.level is not None:
            by, ending = spec.features[term.by], spec.with_output("", term.output)
            level = str(by.levels[term.level])
            name = term.label.removesuffix(f"[{level}]{ending}") + ending
            groups.setdefault(name, {})[level] = j
            found.setdefault(name, Panel(picture, "", term.output, True, legend=by.label))
        elif term.by is not None:
            meaning += f", at {spec.features[term.by].label} = 1"
        title, own = f"{term.label}: {meaning}", {"": subjects[term.label]}
        found[term.label] = Panel(picture, title, term.output, live, own, listed=term.level is None)
    for name, members in groups.items():
        meanings = {level: _meaning(model, j) for level, j in members.items()}
        alike = len(set(meanings.values())) == 1
        title = f"{name}: {next(iter(meanings.values())) if alike else 'shapes differ'}"
        names = (level if alike else f"{level}: {model.pattern[j]}" for level, j in members.items())
        own = dict(
            zip(names, (subjects[spec.terms[j].label] for j in members.values()), strict=True)
        )
        live = any(model.pattern[j] != "zero" for j in members.values())
        found[name] = replace(found[name], title=title, subjects=own, live=live)
    return found


def _interaction(model: Model, block: Block, k: int) -> tuple[dict[str, Subject], str] | None:
    """Two variables with their main effects: one on the axis, and a few values of the other."""
    spec = model.spec
    if len(block.features) != 2:
        return None
    along, across = sorted(block.features, key=lambda f: -len(spec.features[f].levels) or -np.inf)
    axis, other = spec.features[along], spec.features[across]
    names = axis.expression.columns
    if other.kind == "factor":
        values = np.arange(float(len(other.levels)))
    elif other.expression.bare and other.expression.columns[0] in model.extents:
        values = np.array(model.extents[other.expression.columns[0]])
    else:
        return None
    if axis.kind != "factor" and (len(names) != 1 or names[0] not in model.extents):
        return None
    blocks = columns.pieces(spec, block.features, whole=True)[0]
    subject = Subject(model, axis, along, blocks, [], k)
    if axis.kind != "factor":
        subject = replace(subject, axis=columns.as_feature(spec, names[0]), feature=None)
    labels = (f"{v:.4g}" if isinstance(v, float) else str(v) for v in other.shown(values))
    pairs = zip(labels, values.tolist(), strict=True)
    return {label: replace(subject, fixed={across: value}) for label, value in pairs}, other.label


def _of_columns(model: Model) -> dict[str, Panel]:
    """Several parametric terms of one numeric column, such as x + I(x^2), as one curve."""
    spec, found = model.spec, {}
    single = (spec.features[b.features[0]] for b in spec.blocks if len(b.features) == 1)
    names = Counter(f.expression.columns[0] for f in single if len(f.expression.columns) == 1)
    for name in (name for name, count in names.items() if count > 1 and name in model.extents):
        blocks = alone(model, name)[0]
        features = (spec.features[f] for b in blocks for f in spec.blocks[b].features)
        for k in range(
            len(model.beta) if blocks[1:] and all(map(columns.between_values, features)) else 0
        ):
            label = spec.with_output(" + ".join(spec.blocks[b].term for b in blocks), k)
            subject = Subject(model, columns.as_feature(spec, name), None, blocks, [], k)
            found[label] = Panel("line", label, k, True, {"": subject}, joint=True)
    return found


def _of_blocks(model: Model, subjects: dict[str, Subject], slopes: bool) -> dict[str, Panel]:
    spec, found = model.spec, {}
    crossed = {f for block in spec.fixed_blocks if len(block.features) > 1 for f in block.features}
    crossed |= {term.by for term in spec.terms if term.by is not None}
    for b, block in enumerate(spec.blocks):
        for k in range(
            len(model.beta) if block.features and block.names and not block.indicator else 0
        ):
            name, live = spec.with_output(block.term, k), bool(model.beta[k, spec.spans[b]].any())
            if block.cells is not None:
                panel = Panel("levels", f"{name}: random effect", k, True, number=b)
            elif len(block.features) == 1 and name in subjects and subjects[name].blocks == [b]:
                what = "straight" if len(block.names) == 1 else "curve"
                what = "factor" if block.main_contrast is not None else what
                what += ", main effect only" if block.features[0] in crossed else ""
                panel = Panel("line", f"{name}: {what}", k, live, {"": subjects[name]})
            elif lines := _interaction(model, block, k):
                panel = Panel("line", f"{name}, with main effects", k, live, *lines, joint=True)
            else:
                panel = Panel("coefficients", f"{name}: coefficients", k, live, number=b)
            if not slopes or any(each.axis.kind != "factor" for each in panel.subjects.values()):
                found[name] = panel
    found |= _of_columns(model)
    # Alone, a main effect holds only where its partner is 0, which may be far from any row.
    joint = (each for panel in found.values() if panel.joint for each in panel.subjects.values())
    shown = {
        spec.with_output(spec.blocks[b].term, each.output) for each in joint for b in each.blocks
    }
    return {name: replace(p, listed=p.joint or name not in shown) for name, p in found.items()}


def with_baseline(model: Model, panels: list[Panel]) -> list[Panel]:
    """After each panel of a multinomial's last linear predictor, one for the baseline class."""
    spec, last, found = model.spec, len(model.beta) - 1, []
    for panel in panels:
        found.append(panel)
        if panel.subjects and panel.output == last:
            title = panel.title.partition(f"[{spec.outputs[last]}]")[0] + f"[{spec.classes[-1]}]"
            subjects = {name: replace(own, output=last + 1) for name, own in panel.subjects.items()}
            found.append(replace(panel, title=title, output=last + 1, subjects=subjects))
    return found


def panels_of(model: Model, slopes: bool) -> dict[str, Panel]:
    """Every term that has a picture, or whose slope has one, by name."""
    subjects = term_subjects(model)
    terms = _of_terms(model, subjects, slopes)
    blocks = _of_blocks(model, subjects, slopes)
    # A curve by a factor and the interaction of the same two have one name.
    return terms | {name + " " * (name in terms): panel for name, panel in blocks.items()}
