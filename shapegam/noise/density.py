"""How densely the rows lie at a quantile, which is to a quantile what precision is to a mean."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from shapegam import constants as tuned
from shapegam.design.problem import Problem
from shapegam.losses.quantile import Blur, pinball
from shapegam.noise.variance_function import log_linear
from shapegam.support.arrays import Array

_NARROWINGS = 0.7 ** np.arange(7)  # of a bandwidth; none would be enough on a heap of ties


@dataclass(frozen=True, eq=False)
class Local:
    """A level's smoothed loss, the variance of its slope, and the move (n,) that it calls for.

    `df` is that of the density. A level is `tied` if it lies within a heap of equal responses.
    """

    blur: Blur
    variance: float
    shift: Array
    df: float
    tied: bool


def quantiles_of(values: Array, levels: Array | list[float], problem: Problem) -> Array:
    """Weighted quantiles of row values (n,), interpolated as if repeated rows were written out."""
    return _quantiles(values, levels, problem.weights, problem.prior_weights)


def _quantiles(values: Array, levels: Array | list[float], weights: Array, own: Array) -> Array:
    order = np.argsort(values)
    weights, own = weights[order], own[order]
    ends = np.cumsum(weights)
    places = np.c_[ends - weights + own / 2, ends - own / 2].ravel() / ends[-1]
    return np.interp(levels, places, np.repeat(values[order], 2))


def _window(level: float, rows: Array | int) -> Array:
    """The levels on either side between which so many rows show their spread."""
    reach = tuned.QUANTILE_REACH
    room = np.maximum(-special.ndtri(0.5 / (rows + 1)) - reach, 0)  # up to the last row
    middle = np.clip(special.ndtri(level), -room, room)
    return special.ndtr([middle - reach, middle + reach])


def effective_rows(problem: Problem, codes: Array) -> Array:
    """For each code, the number of equal rows that are worth as much as its own."""
    squares = np.bincount(codes, problem.weights * problem.prior_weights)
    return np.bincount(codes, problem.weights) ** 2 / np.where(squares > 0, squares, 1.0)


class Density:
    """The noise in a problem's rows. It may change with the predictors, and with a `mean` fit."""

    def __init__(self, problem: Problem, mean: Array) -> None:
        self.problem, self._rest = problem, (problem.y - problem.offset)[0]
        rounding = 1e-12 * float(np.median(sizes := np.abs(problem.y)) or sizes.max() or 1.0)
        spread = self._typical(self._rest - quantiles_of(self._rest, [0.5], problem), rounding)
        self._least = max(1e-6 * spread, rounding)  # noise that the solvers can still resolve
        # Where the fit is level, rounding must not rank its rows.
        self._mean = np.rint((mean - mean.min()) / self._least) * self._least

    def _typical(self, residuals: Array, least: float) -> float:
        """The median size of those that are above the least."""
        sizes, problem = np.abs(residuals), self.problem
        level = 1 - problem.weights @ (sizes > least) / problem.total_weight / 2
        return max(float(quantiles_of(sizes, [level], problem)[0]), least)

    def _relative(self, values: Array, most: float, by_mean: bool = False) -> Array:
        """The mean of positive row values over the typical one, where it clearly changes."""
        problem = self.problem
        values = values / (np.average(values, weights=problem.copies) + 1e-300)
        variance = max(np.average((values - 1) ** 2, weights=problem.copies), 0.5)
        precision = np.full(problem.n, 1 / variance)
        found = log_linear(
            problem, self._mean * by_mean, values * precision, precision, tuned.SCALE_BAR
        )
        return np.clip(found, 1 / most, most)

    def scales(self, residuals: Array) -> Array:
        """The size (n,) of each row's noise, from its residual about a central fit."""
        relative = np.ones(self.problem.n)
        scales = relative * self._typical(residuals, self._least)
        # The mean comes second: it holds the noise of idle terms, which would bias their tests.
        for by_mean in (False, True):
            sizes = np.clip(np.abs(residuals), self._least, tuned.FAR_SIZE * scales) / scales
            relative = relative * self._relative(sizes, tuned.SCALE_RANGE, by_mean)
            scales = relative * self._typical(residuals / relative, self._least)
        return scales

    def at(
        self,
        level: float,
        eta: Array,
        left_out: Array,
        scales: Array,
        used: float,
        groups: list[Array],
    ) -> Local:
        """Around a fit of `used` df, whose residuals would grow by `left_out` without their rows.

        Smoothing pushes a quantile outwards, and fitting pulls it inwards. So the loss takes the
        level at which the rows, each left out in turn, have the share below that was asked for.
        Each of `groups` has the rows' codes in a factor, whose levels may have their own spread.
        """
        problem, inside = self.problem, self._rest - eta[0]
        share, variance = problem.weights / problem.total_weight, level * (1 - level)
        # A tail may have a scale of its own, as beside a heap of zeros.
        losses = pinball((inside + left_out) / scales, level) + 1e-9
        most = tuned.FAR_SIZE * quantiles_of(losses, [1 - min(level, 1 - level) / 2], problem)
        scales = scales * self._relative(np.minimum(losses, most), tuned.LEVEL_RANGE)
        for codes in groups:
            scales = scales * self._by_group((inside + left_out) / scales, level, codes)
        outside = (inside + left_out) / scales
        centre, spread = self._centre_and_spread(outside, level)
        share_of_df = max(used, 1.0) / problem.nobs
        widest = tuned.BANDWIDTH * max(spread, tuned.LEAST_SPREAD) * share_of_df ** (1 / 3)
        # The bias is undone only on average, so it may be no more than a row's own error.
        for width in widest * _NARROWINGS:
            below = special.expit((centre - outside) / width)
            if (share @ below - level) ** 2 <= variance * share_of_df:
                break
        kernel = below * (1 - below) / width + 1e-9
        relative = self._relative(kernel, tuned.LEVEL_RANGE)
        mean = share @ (kernel / relative)
        doubt = problem.per_copy(share**2) @ (kernel / relative / mean - 1) ** 2
        aim = float(share @ special.expit((centre - inside / scales) / width))
        return Local(
            Blur(aim, width * scales, mean * relative / scales),
            max(float(share @ (below - share @ below) ** 2), variance / 10),
            centre * scales,
            float(np.clip(1 / (2 * doubt + 1e-300), 2.0, max(problem.nobs - used, 2.0))),
            spread < tuned.LEAST_SPREAD,
        )

    def _centre_and_spread(self, values: Array, level: float) -> tuple[float, float]:
        """Their quantile, and the sd of the normal law that is as dense around there."""
        levels = [level, *_window(level, self.problem.nobs)]
        centre, low, high = quantiles_of(values, levels, self.problem)
        return centre, (high - low) / (2 * tuned.QUANTILE_REACH)

    def _by_group(self, values: Array, level: float, codes: Array) -> Array:
        """The spread (n,) of each row's group around its quantile, over that of all the rows.

        The log of a gap that holds k rows has variance 1 / k, by which the ratio is shrunk.
        """
        problem, rows = self.problem, effective_rows(self.problem, codes)
        windows, least = _window(level, rows), 2 * tuned.QUANTILE_REACH * tuned.LEAST_SPREAD
        between, moves = rows * (windows[1] - windows[0]), np.zeros(len(rows))
        pooled = np.maximum(np.ptp(quantiles_of(values, windows, problem), axis=0), least)
        members = np.split(np.argsort(codes), np.cumsum(np.bincount(codes)))
        weights, own = problem.weights, problem.prior_weights
        for k in np.flatnonzero(between >= tuned.LEAST_TAIL):
            at = members[k]
            gap = np.ptp(_quantiles(values[at], windows[:, k], weights[at], own[at]))
            move = np.log(max(gap, least) / pooled[k])
            doubt = (1 if move > 0 else tuned.NARROWING_BAR) / between[k]
            moves[k] = move - doubt / move if move**2 > doubt else 0.0
        return np.clip(np.exp(moves), 1 / tuned.LEVEL_RANGE, tuned.SCALE_RANGE)[codes]
