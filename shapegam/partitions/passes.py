"""The fit of a large table: a pass for the sums at one fit, a whole fit from those, and again.

Each pass is a Newton step on the whole table, in which shapes and smoothing are chosen anew. The
first starts from the sample's own fit, so a few suffice.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from dask.dataframe.dispatch import concat
from scipy.linalg import lu

from shapegam.design.problem import Problem
from shapegam.design.remainder import Remainder
from shapegam.design.span import Span
from shapegam.fitting.estimate import Estimate, Options
from shapegam.fitting.pairs import Pair, with_pairs, without_pairs
from shapegam.fitting.pipeline import fit_problem
from shapegam.fitting.smooth_model import SmoothModel
from shapegam.fitting.thin_levels import find_thin
from shapegam.formula.frame import Frame
from shapegam.kernels.generators import KNOT
from shapegam.noise.verdict import with_cov_type
from shapegam.partitions.calibration import calibrated, standing_for, with_shares
from shapegam.partitions.mapping import over_partitions
from shapegam.partitions.result import PartitionedFit
from shapegam.partitions.scan import Scan
from shapegam.partitions.sums import Accumulator, Design, Point, Reader, Sums, Witnesses
from shapegam.results.fit import Fit, fit_of
from shapegam.support.arrays import Array
from shapegam.support.runtime import computing
from shapegam.terms.base import Basis

_MAX_STEPS, _MAX_REPAIRS = 15, 3
_CHOOSING_STEPS = 3  # then shapes and priors stay, as close choices could alternate for ever
_SETTLED = 1.0  # squared standard errors, over all coefficients; the next step would be far less
_SAME_WEIGHTS = 0.04  # which leaves every error within 2%


def _open_pattern(problem: Problem) -> list[str]:
    """Each term with room for any shape that it may take."""
    return ["zero" if t.constant else t.menu[0] if len(t.menu) == 1 else "s" for t in problem.terms]


def _bases(problem: Problem, pattern: Sequence[str] = ()) -> dict[int, Basis]:
    """Those of the open pattern, bar the curves of a chosen one, which may have more knots."""
    bases = SmoothModel(problem, _open_pattern(problem)).bases
    chosen = SmoothModel(problem, pattern).bases if len(pattern) == len(problem.terms) else {}
    return bases | {j: basis for j, basis in chosen.items() if pattern[j] != "lin"}


def _links(problem: Problem, pattern: Sequence[str]) -> Array:
    model = SmoothModel(problem, pattern)
    return model.modal.solution.eta + model.rebased.problem.offset


class Passes:
    """Holds the sample, and the `point` at which the next pass is to be made."""

    def __init__(self, scan: Scan, options: Options) -> None:
        self.options, self.count, self.nobs = options, 1, scan.sample.counts["nobs"]
        self.pairs: Sequence[Pair] = ()
        self._use(scan)
        # The sample's own fit must claim no more rows than it is worth (Kish).
        small = standing_for(self.sample, 1 / np.average(scan.standing, weights=self.sample.copies))
        if options.most_pairs:
            self.pairs = fit_problem(small, options).pairs
            self._use(scan)
        small = replace(with_pairs(small, self.pairs), cov_type="nonrobust")
        self.link, self.loss = _links(small, _open_pattern(small)), small.loss
        level = _links(replace(small.with_level_only(small.has_intercept), terms=()), ())
        thin = ((t.grouping.key, t.marked & ~t.kept) for t in find_thin(self.sample, set()))
        self._lay_out(Design.of(self.sample, _bases(self.sample)))
        self.point = Point(
            coef=self.span.coefficients(self.link - small.offset)[:, 0],
            rule=with_cov_type(scan.frame.problem, options.cov_type).cov_type,
            aside={key: levels for key, levels in thin if levels.any()},
            level=(level - small.offset)[:, :1],
        )

    def _use(self, scan: Scan) -> None:
        self.scan, self.frame = scan, scan.frame.with_pairs(self.pairs)
        times = (self.nobs + 0.5) / (scan.standing @ self.frame.problem.copies)
        self.sample = standing_for(self.frame.problem, times * scan.standing)

    def _lay_out(self, design: Design) -> None:
        self.design, self.span = design, Span(design.on(self.sample))

    @property
    def _reader(self) -> Reader:
        return Reader(self.scan.reading, self.frame.spec, self.loss, self.scan.clustering)

    def sums(self) -> Sums:
        """One pass."""
        if self.loss.estimated and self.count <= 2:  # by then the fit hardly moves it
            sample = replace(self.sample, loss=self.loss)
            self.loss = sample.reestimated(self.link - sample.offset)
        self.count += 1
        work = Accumulator(self._reader, self.design, self.point)
        return over_partitions(self.scan.table, work, Sums.merged)

    def repaired(self, sums: Sums) -> bool:
        """Whether the sample could not tell some functions apart. A pass fetches rows that can."""
        if not (unseen := self.span.unseen(sums.products)).shape[1]:
            return False
        # Each is made zero in all but one of some slots, so that they pick different rows.
        pivots = lu(unseen, p_indices=True)[0].argsort()[: unseen.shape[1]]
        work = Witnesses(self._reader, self.design, unseen @ np.linalg.inv(unseen[pivots]))
        self.count += 1
        rows = over_partitions(self.scan.table, work, work.merged)[1]
        self._use(self.scan.with_rows(concat(rows)))
        self._lay_out(self.design)
        return True

    def fit(self, sums: Sums, earlier: Problem | None) -> tuple[Problem, Estimate]:
        """The whole procedure, on the quadratic model that a pass found."""
        sample = replace(self.sample, loss=self.loss)
        problem = without_pairs(
            calibrated(sample, self.span, self.point, sums, self.nobs), self.pairs
        )
        self.point = replace(
            self.point, level=self.point.level + sums.level_step * sample.has_intercept
        )
        assert problem.rest is not None
        problem = replace(problem, rest=replace(problem.rest, earlier=earlier))
        return problem, fit_problem(problem, self.options, self.pairs)

    def _is_near(self, problem: Problem, rest: Remainder, link: Array, scale: float) -> bool:
        dispersion = problem.dispersion(link - problem.offset, 0.0)
        floor, used = 1e-14 * rest.totals.null_deviance, self.point.scale
        if used is None or (scale - used) ** 2 * self.nobs > (scale + floor) ** 2:
            return False
        # The weights of a rare level can move far within its standard error.
        old, new = (
            self.loss.working(problem.y, each, np.ones(problem.n))[0]
            for each in (rest.centre, link)
        )
        same = np.allclose(old, new, _SAME_WEIGHTS, 1e-8) or self.count > _MAX_STEPS / 2
        return same and rest.distance(link) <= _SETTLED * dispersion + floor

    def move(self, problem: Problem, estimate: Estimate) -> bool:
        """Go on to a fit. Returns whether the last pass was made near enough to it."""
        assert problem.rest is not None and estimate.eta is not None
        rest, link, scale, doubts = problem.rest, estimate.eta, 1.0, []
        if self.loss.has_dispersion:
            pearson = problem.dispersion(link - problem.offset, 0.0)
            scale = self.loss.loglik_scale(
                estimate.deviance, problem.total_weight, self.nobs, pearson
            )
        near = self._is_near(problem, rest, link, scale)
        step = self.span.coefficients(link - rest.centre)[:, 0]
        if self.loss.convex and not self.loss.quadratic:
            step = np.arcsinh(
                step
            )  # far from its centre a parabola overshoots, where a log would not
            if mixed := estimate.mixed_model:
                random = problem.with_ridges_of(mixed.smoothed.program.problem).random
                unit = mixed.information.noise.level_scale
                doubts = [unit / (f.sums(rest.shown[0, 0], 2) + f.ridge) for f in random]
        self.link = rest.centre + self.span.rows.at(step)
        design = Design.of(self.sample, _bases(self.sample, estimate.pattern))
        knots = zip(self.design.tables, design.tables, strict=True)
        if not (same := all(np.array_equal(old[:, KNOT], new[:, KNOT]) for old, new in knots)):
            self._lay_out(design)
        coef = self.span.coefficients(self.link - problem.offset)[:, 0]
        self.point = replace(self.point, coef=coef, doubts=doubts, scale=scale)
        return near and same

    @computing
    def run(self) -> tuple[Frame, Estimate]:
        """The sample's frame, and the table's fit."""
        repairs, earlier = 0, None
        for step in range(1, _MAX_STEPS + 1):
            sums = self.sums()
            while repairs < _MAX_REPAIRS and not earlier and self.repaired(sums):
                repairs += 1
            problem, estimate = self.fit(sums, earlier)
            if settled := self.move(problem, estimate):
                break
            earlier = problem if step == _CHOOSING_STEPS else earlier
        estimate.converged &= settled or estimate.separable  # whose warning says why
        return with_shares(self.scan.frame, problem).with_pairs(estimate.pairs), estimate


def fit_in_passes(scan: Scan, options: Options) -> Fit:
    """Fit a table that has more rows than its sample."""
    passes = computing(Passes)(scan, options)
    frame, estimate = passes.run()
    sampled = ["the knots", "the plots' points"]
    sampled += ["the pairs"] * bool(options.most_pairs) + [
        "the family's parameter"
    ] * estimate.loss.estimated
    remarks = [
        f"Fitted in {passes.count} passes over {scan.table.npartitions:,} partitions. A sample of "
        f"{frame.problem.n:,} rows gave {', '.join(sampled[:-1])} and {sampled[-1]}."
    ]
    if scan.clustering and scan.clustering.known is None:
        remarks.append("The clusters were too many to keep apart, and were merged at random.")
    return fit_of(frame, estimate, partial(PartitionedFit, scan.table), remarks)
