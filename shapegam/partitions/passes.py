"""The fit of a large table: a pass for the sums at one fit, a whole fit from those, and again.

Each pass is a Newton step on the whole table, in which shapes and smoothing are chosen anew. The
first starts from the sample's own fit, so a few suffice.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from dask.dataframe.dispatch import concat
from scipy.linalg import lu

from shapegam.design.problem import Problem
from shapegam.design.remainder import Remainder, Totals
from shapegam.design.span import Span
from shapegam.errors import InputError
from shapegam.fitting.estimate import Estimate, Options
from shapegam.fitting.pipeline import fit_problem
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.fitting.thin_levels import find_thin
from shapegam.formula import features
from shapegam.formula.frame import Frame
from shapegam.kernels.generators import KNOT
from shapegam.noise.verdict import with_cov_type
from shapegam.partitions.mapping import over_partitions
from shapegam.partitions.result import PartitionedFit
from shapegam.partitions.scan import Scan
from shapegam.partitions.sums import Accumulator, Design, Reader, Sums, Witnesses, marked_rows
from shapegam.results.fit import Fit, fit_of
from shapegam.support.arrays import Array
from shapegam.support.runtime import computing
from shapegam.terms.base import Basis

_MAX_PASSES, _MAX_REPAIRS = 15, 3
_SETTLED = 1.0  # squared standard errors, over all coefficients; the next step would be far less


def _standing(problem: Problem, times: Array | float) -> Problem:
    """The problem with each row standing for so many times as many."""
    repeats = problem.copies * times
    return replace(problem, weights=problem.prior_weights * repeats, repeats=repeats)


def _open_pattern(problem: Problem) -> list[str]:
    """Each term with room for any shape that it may take."""
    return ["zero" if t.constant else t.menu[0] if len(t.menu) == 1 else "s" for t in problem.terms]


def _bases(problem: Problem, estimate: Estimate | None) -> dict[int, Basis]:
    """Those of the open pattern, bar the curves of a fit, which may have more knots."""
    bases = SmoothModel(problem, _open_pattern(problem)).bases
    if estimate is not None:
        fitted = SmoothModel(problem, estimate.pattern).bases
        bases |= {j: basis for j, basis in fitted.items() if estimate.pattern[j] != "lin"}
    return bases


class Passes:
    """Holds the sample, and the fit at which the next pass is to be made."""

    def __init__(self, scan: Scan, options: Options) -> None:
        self.options, self.estimate = options, None
        self.nobs, self.loss = scan.sample.counts["nobs"], scan.frame.problem.loss
        self._use(scan)
        self.rule = with_cov_type(scan.frame.problem, options.cov_type).cov_type
        thin = [t for t in find_thin(self.sample, set()) if (t.marked & ~t.kept).any()]
        self.aside = {t.grouping.key: t.marked & ~t.kept for t in thin}
        self.doubts = list[Array]()
        self.scale: float | None = None
        # The sample's own fit, which claims no more rows than it has.
        small = replace(_standing(self.sample, self.sample.n / self.nobs), cov_type="nonrobust")
        pilot = SmoothModel(small, _open_pattern(small))
        self.link = pilot.modal.solution.eta + pilot.rebased.problem.offset
        null = SmoothModel(replace(small.with_level_only(small.has_intercept), terms=()), ())
        self.level = (null.modal.solution.eta + null.rebased.problem.offset - small.offset)[:, :1]
        self._lay_out(_bases(self.sample, None))
        self.coef = self.span.coefficients(self.link - self.sample.offset)[:, 0]

    def _use(self, scan: Scan) -> None:
        self.scan, problem = scan, scan.frame.problem
        times = scan.standing * ((self.nobs + 0.5) / (scan.standing @ problem.copies))
        self.sample = _standing(problem, times)

    def _lay_out(self, bases: dict[int, Basis]) -> None:
        self.design = Design.of(self.sample, bases)
        self.span = Span(self.design.on(self.sample))

    @property
    def _reader(self) -> Reader:
        return Reader(self.scan.reading, self.scan.frame.spec, self.loss, self.scan.clustering)

    def sums(self) -> Sums:
        """One pass."""
        if self.loss.estimated:
            sample = replace(self.sample, loss=self.loss)
            self.loss = sample.reestimated(self.link - sample.offset)
        at = self.coef, self.rule, self.aside, self.doubts, self.scale, self.level
        return over_partitions(
            self.scan.table, Accumulator(self._reader, self.design, *at), Sums.merged
        )

    def repaired(self, sums: Sums) -> bool:
        """Whether the sample could not tell some functions apart. A pass fetches rows that can."""
        if not (unseen := self.span.unseen(sums.products)).shape[1]:
            return False
        # Each is zero in all but one of some slots, so that no two pick the same row.
        pivots = lu(unseen, p_indices=True)[0].argsort()[: unseen.shape[1]]
        work = Witnesses(self._reader, self.design, unseen @ np.linalg.inv(unseen[pivots]))
        self._use(
            self.scan.with_rows(concat(over_partitions(self.scan.table, work, work.merged)[1]))
        )
        self.span = Span(self.design.on(self.sample))
        return True

    def problem(self, sums: Sums) -> Problem:
        """The sample, calibrated to the table's sums and with them as its remainder."""
        span, sample = self.span, replace(self.sample, loss=self.loss)
        weights, fisher, squares = sums.margins
        sample = _standing(
            sample, span.raked(np.tile(sample.weights, (sample.outputs, 1)), weights)[0]
        )
        centre, own = span.rows.at(self.coef) + sample.offset, marked_rows(sample, self.aside)
        shown = self.loss.working(sample.y, centre, sample.weights * ~own)[0]
        factors = np.sqrt(span.raked(np.einsum("kkn->kn", shown), fisher))
        shown = shown * factors * factors[:, None]
        seen = np.einsum("kkn->kn", shown) * (np.abs(squares).sum() / np.abs(fisher).sum())
        if self.rule not in ("classes", "nonrobust"):
            seen = seen * span.raked(seen, squares)
        deviance, pearson, loglik, null = sums.scalars.tolist()
        if sample.has_intercept:
            step = np.linalg.lstsq(sums.level[:, :-1], sums.level[:, -1:])[0]
            self.level, null = self.level + step, null - float(sums.level[:, -1] @ step[:, 0])
        clusters = None if sums.cluster_slots is None else (sums.cluster_slots, sums.cluster_levels)
        totals = Totals(self.nobs, deviance, pearson, loglik, null)
        given = sums.products, sums.filling, clusters, np.flatnonzero(own), shown, seen, totals
        return replace(sample, rest=Remainder(span, centre, *given))

    def move(self, problem: Problem, estimate: Estimate) -> bool:
        """Go on to a fit. Returns whether the last pass was made near enough to it."""
        assert problem.rest is not None and estimate.eta is not None
        rest, eta, before = problem.rest, estimate.eta - problem.offset, self.design
        dispersion = problem.dispersion(eta, 0.0)
        floor = 1e-14 * rest.totals.null_deviance
        near = (
            rest.distance(estimate.eta) <= _SETTLED * dispersion + floor and self.scale is not None
        )
        step = self.span.coefficients(estimate.eta - rest.centre)[:, 0]
        # A quadratic model overshoots far from its centre, where a log link's true step is a log.
        tamed = self.loss.convex and not self.loss.quadratic
        self.link = rest.centre + self.span.rows.at(np.arcsinh(step) if tamed else step)
        self._lay_out(_bases(problem, estimate))
        self.coef = self.span.coefficients(self.link - problem.offset)[:, 0]
        self.scale = 1.0
        if self.loss.has_dispersion:
            self.scale = self.loss.loglik_scale(
                estimate.deviance, problem.total_weight, self.nobs, dispersion
            )
        if estimate.mixed_model and tamed:
            ridges = problem.with_ridges_of(estimate.mixed_model.smoothed.program.problem).random
            scale = estimate.mixed_model.information.noise.level_scale
            self.doubts = [scale / (f.sums(rest.shown[0, 0], 2) + f.ridge) for f in ridges]
        same = [table[:, KNOT].tolist() for table in before.tables] == [
            t[:, KNOT].tolist() for t in self.design.tables
        ]
        return near and same


def _with_shares(frame: Frame, problem: Problem) -> Frame:
    """The frame of that problem, in which each level has its share of the whole table."""
    own = [
        features.with_shares(f, frame.rows.raw(k), problem.weights) if f.shares else f
        for k, f in enumerate(frame.spec.features)
    ]
    spec = replace(frame.spec, features=tuple(own))
    rows = frame.rows.with_features({})
    rows.spec = spec
    return replace(frame, spec=spec, rows=rows, problem=problem)


@computing
def _estimate(scan: Scan, options: Options) -> tuple[Frame, Estimate]:
    passes, repairs = Passes(scan, options), 0
    for _ in range(_MAX_PASSES):
        sums = passes.sums()
        while repairs < _MAX_REPAIRS and passes.repaired(sums):
            repairs += 1
        estimate = fit_problem(problem := passes.problem(sums), options)
        if settled := passes.move(problem, estimate):
            break
    estimate.converged &= settled
    return _with_shares(passes.scan.frame, problem), estimate


def fit_in_passes(scan: Scan, options: Options) -> Fit:
    """Fit a table that has more rows than its sample."""
    if options.most_pairs:
        raise InputError("pairs() takes no large Dask table.")
    return fit_of(*_estimate(scan, options), partial(PartitionedFit, scan.table))
