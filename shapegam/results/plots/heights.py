"""The numbers that a panel draws, from the code that predicts."""

from dataclasses import dataclass, replace

import numpy as np

from shapegam.errors import InputError, check_choice
from shapegam.inference.uncertainty import Statistics
from shapegam.results import columns
from shapegam.results.answers.parametric import parametric_interval
from shapegam.results.intervals import mean_interval
from shapegam.results.linear import Linear
from shapegam.results.model import Model
from shapegam.results.source import Source, Sources
from shapegam.results.subjects import Subject
from shapegam.support.arrays import Array

_GRID, _TURN, _FINEST = 121, 24, 4_000  # places: in a panel, in one period, and at most


@dataclass(frozen=True)
class Style:
    """The options of `Fit.plot`."""

    band: str | None
    level: float
    scale: str
    slopes: bool
    residuals: bool

    def __post_init__(self) -> None:
        check_choice("band", self.band, ("pointwise", "simultaneous", None))
        check_choice("scale", self.scale, ("link", "response"))
        if self.slopes and self.scale != "link":
            raise InputError("slopes=True needs scale='link', the scale on which the shapes hold.")


def whole(subject: Subject, statistics: Statistics) -> Subject:
    """With every other part of the model that its variable moves, for the response scale."""
    model, spec, names = subject.model, subject.model.spec, subject.axis.expression.columns
    sources = {f: each.expression.source for f, each in enumerate(spec.features)}
    varied = {f for f in sources if sources[f] == subject.axis.expression.source}
    if len(names) == 1 and names[0] in model.extents and subject.axis.kind != "factor":
        related = {f for f in sources if spec.features[f].expression.columns == names}
        related = {
            f for f in related - set(spec.offsets) if columns.between_values(spec.features[f])
        }
        if subject.feature is None or related != varied:
            subject = replace(subject, axis=columns.as_feature(spec, names[0]), feature=None)
            varied = related
    fixed = _partners(model, varied, statistics) | subject.fixed
    blocks, terms = columns.pieces(spec, {*varied, *fixed}, whole=True)
    blocks = [b for b in blocks if spec.blocks[b].cells is None]
    terms = [j for j in terms if len(spec.terms[j].features) == 1 and not spec.terms[j].columns]
    terms = [j for j in terms if spec.terms[j].features[0] in varied]
    # A trend and the cycles that ride on it are each shown with the others at their average.
    periods = {spec.terms[j].period for j in subject.terms} or {0.0}
    terms = [j for j in terms if spec.terms[j].period in periods]
    if all(periods):
        own = ((b, spec.blocks[b]) for b in blocks)
        blocks = [b for b, block in own if block.indicator or varied.isdisjoint(block.features)]
    return replace(subject, blocks=blocks, terms=terms, fixed=fixed)


def _partners(model: Model, varied: set[int], statistics: Statistics) -> dict[int, float]:
    """The average of each feature that multiplies a varied one, if it has one."""
    spec, (blocks, terms) = model.spec, columns.pieces(model.spec, varied, whole=False)
    partners = {f for b in blocks for f in spec.blocks[b].features} | {
        spec.terms[j].by for j in terms
    }
    found = {f: float(len(each.levels)) for f, each in enumerate(spec.features) if each.levels}
    for block, span in zip(spec.blocks, spec.spans, strict=True):
        if len(block.features) == len(block.names) == 1 and not block.indicator:
            found.setdefault(block.features[0], statistics.ranges[span.start, 1])
    return {f: value for f, value in found.items() if f in partners - varied - spec.groupers}


@dataclass(frozen=True, eq=False)
class Heights:
    """Without `sources` there are no bands."""

    model: Model
    sources: Sources | None
    statistics: Statistics
    style: Style

    @property
    def population(self) -> tuple[Array, Array]:
        """The mean columns (1, width) and the mean links (K, 1), without the random effects."""
        means = self.statistics.ranges[None, :, 1]
        fixed = np.arange(means.size) < sum(len(b.names) for b in self.model.spec.fixed_blocks)
        levels = self.model.beta @ (means * ~fixed).T
        return means * fixed, self.statistics.average_link[:, None] - levels

    def grid(self, subject: Subject) -> Array:
        """Places across a subject's range, with the knots of its curves."""
        model, x = self.model, subject.grid(self.statistics, _GRID)
        if subject.axis.kind == "factor":
            return x
        if subject.feature is None:
            periods = [p for j in subject.terms if (p := model.spec.terms[j].period)]
            turns = np.ptp(x) / min(periods, default=np.inf)
            return subject.grid(self.statistics, int(np.clip(_TURN * turns, _GRID, _FINEST)))
        knots = np.concatenate([x[:0], *(model.effects[j].knots for j in subject.terms)])
        return np.union1d(x, subject.on_cycle(knots))

    def _source(self, terms: list[int]) -> Source | None:
        if self.sources is None or not (terms or self.sources.posterior.adjusted):
            return None
        posterior, together = self.sources.posterior, self.style.band == "simultaneous"
        return self.sources.source(self.style.level, terms, together and not posterior.unknown)

    def _fit(self, subject: Subject, x: Array) -> Array:
        live = [j for j in subject.terms if j in self.model.live]
        return self.model.part(subject.rows(x), subject.with_codes, live)

    def of(self, subject: Subject, x: Array) -> Array:
        """The fit at x, followed by the ends of its band if it has one."""
        if self.style.slopes:
            return self._slopes(subject, x)
        if self.style.scale == "response":
            return self._response(subject, x)
        if (source := self._source(subject.terms)) is None:
            return self._fit(subject, x)[[subject.output]] - self.origin(subject)
        linear, base = subject.at(source, x), 0.0
        if subject.zero_at is not None:  # a draw may bend between its knots, and beyond them
            linear -= subject.at(source, np.array([subject.zero_at]))
        if subject.blocks and (subject.fixed or not subject.axis.levels):  # it turns about its mean
            mean = source.parametric(subject.mean_columns(self.statistics)).only(subject.output)
            linear, base = linear - mean, mean.estimate[0, 0]
        return self._banded(source, subject, linear) + (base - self.origin(subject))

    def origin(self, subject: Subject) -> float:
        """What the link scale leaves out: the mean of an interaction with its main effects."""
        means = subject.mean_columns(self.statistics)[0]
        return float(self.model.beta[subject.output] @ means) if subject.fixed else 0.0

    def _banded(self, source: Source, subject: Subject, linear: Linear) -> Array:
        if self.style.band == "simultaneous" and source.draws:
            return source.simultaneous(linear)[:, 0]
        return (
            source.interval(linear)[:, 0]
            if subject.terms
            else parametric_interval(source, linear)[:3, 0]
        )

    def _slopes(self, subject: Subject, x: Array) -> Array:
        """To the right of each place, bar the last."""
        if any(self.model.effects[j].stepped for j in subject.terms):
            raise InputError("A step function has no slope to plot. Fit it with smooth=True.")
        gaps = np.diff(x) if len(x) > 1 else np.ones(1)
        near = x + 1e-3 * np.append(gaps, -gaps[-1])[: len(x)]
        if (source := self._source(subject.terms)) is None:
            return (self._fit(subject, near) - self._fit(subject, x))[[subject.output]] / (near - x)
        rises = subject.at(source, near) - subject.at(source, x)
        return self._banded(source, subject, rises * (1 / (near - x)))

    def _response(self, subject: Subject, x: Array) -> Array:
        """The rest of the model is at its average, and offsets and random effects at zero."""
        model, (means, average) = self.model, self.population
        others, level = (
            means - subject.mean_columns(self.statistics),
            np.zeros((len(model.beta), 1)),
        )
        uncentred = {j for j in model.live if not _has_mean_zero(model, j)}
        pinned = any(model.spec.terms[j].zero_at is not None for j in subject.terms)
        if uncentred and uncentred.isdisjoint(subject.terms) and not pinned:
            level = average - model.beta @ means.T
        smooth = (
            [j for j, e in enumerate(self.sources.posterior.effects) if e] if self.sources else []
        )
        if (source := self._source(smooth)) is None:
            eta = self._fit(subject, x) + model.beta @ others.T + level
            return model.loss.responses(eta)[[subject.output]]
        links = source.part(subject.rows(x), subject.blocks, subject.terms) + source.parametric(
            others
        )
        together = self.style.band == "simultaneous" and source.draws is not None
        return mean_interval(source, links.plus(level), together)[:, subject.output]


def _has_mean_zero(model: Model, j: int) -> bool:
    term = model.spec.terms[j]
    return term.centred and (term.by is None or term.level is not None)
