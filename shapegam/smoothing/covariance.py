"""Covariances of a smooth fit's coefficients.

With M the inverse of the penalised curvature, the generators' error is M times their score. Its
covariance is the dispersion times M under the model (Wahba 1983), and MFM if the scores have the
covariance F instead. An eliminated level's error is e = D^-1 Z'(score), which the model makes
independent of all the rest, less H times the slots' error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapegam.kernels import generators as gen
from shapegam.noise.components import Components
from shapegam.noise.information import Information
from shapegam.noise.smoother import Smoother
from shapegam.smoothing.marginal import drifts
from shapegam.solvers.irls import Working
from shapegam.support.arrays import Array
from shapegam.support.cholesky import invert


@dataclass(frozen=True, eq=False)
class Errors:
    """The covariance (g, g) of a vector, e's with it (K, L, g), and e's own (L, K, K)."""

    gram: Array
    crossed: Array
    own: Array


class Covariances:
    """`scales` are the dispersions against which the bases were smoothed."""

    def __init__(self, info: Information, scales: Sequence[float]) -> None:
        self.info, self.noise, self.robust = info, info.noise, info.noise.verdict.robust
        problem, eta, system = info.problem, info.solution.eta, info.system
        # Away from the usual link, the curvature is not its expectation.
        if self.robust and not (problem.loss.canonical or problem.rest):
            step = 1e-6 * (np.abs(eta + problem.offset).mean() or 1.0)
            weight = (problem.working(eta - step)[1] - problem.working(eta + step)[1]) / (2 * step)
            system = info.solver.system(Working(weight[None], 0 * eta, eta))
        self.reduced, self._curvature = system.reduced, system.gram + info.penalty
        self._prior = info.prior_noise([self.noise.overall, *scales])
        self._inverse, used = np.zeros(self._curvature.shape), np.ix_(info.used, info.used)
        self._inverse[used] = invert(self._curvature[used])
        self._drift = np.zeros((len(info.table), 0))  # the generators', with the variances' errors
        for link in drifts(info.solver.program, info.solution):
            moment = info.solver.system(Working(system.working.weight, 0 * eta, link)).moment
            self._drift = np.c_[self._drift, self._inverse @ moment]

    @cached_property
    def df(self) -> float:
        """The degrees of freedom of a typical prediction's variance."""
        if self.robust:
            return self.noise.typical[0]
        return self.noise.df if self.info.problem.loss.quadratic else np.inf

    def _scores(self, corrected: bool) -> Errors:
        """The robust covariance of the generators' scores, with the prior's part."""
        net, to_values = self.reduced, self.info.to_values
        filling = self.noise.filling(net, corrected)
        gram = to_values.T @ filling.gram @ to_values + self._prior
        own = filling.own + self.noise.overall * net.ridge
        errors = Errors(gram, filling.crossed, own)
        errors = self._with_levels(errors, filling.own) if self.info.problem.random else errors
        crossed = np.einsum("lab,blp->alp", net.inverse, errors.crossed)
        return Errors(errors.gram, crossed @ to_values, net.inverse @ errors.own @ net.inverse)

    def _with_levels(self, scores: Errors, own: Array) -> Errors:
        """The scores' covariance with the random effects' part, where `own` is the rows' alone.

        Clusters show that part for the fixed coefficients, but each level has one cluster only.
        Given those coefficients, the levels then keep the model's errors.
        """
        info, net, scale = self.info, self.reduced, self.noise.level_scale
        ridges, eliminated = info.problem.ridges[: info.layout.rows.width], info.problem.factors[-1]
        gram, crossed, held = scores.gram.copy(), scores.crossed, np.flatnonzero(ridges)
        if self.noise.verdict.rule == "cluster":
            side = self._curvature[held]
            gram += scale * side.T @ invert(side[:, held]) @ side
            own = scale * (net.own + net.ridge)
        else:
            gram[held, held] += scale * ridges[held]
            if eliminated.ridge:
                pull = net.pull[0] @ info.to_values
                gram += scale * eliminated.ridge * pull.T @ pull
                crossed, own = (
                    crossed - scale * eliminated.ridge * net.pull,
                    own + scale * net.ridge,
                )
        return Errors(gram, crossed, own if eliminated.ridge else scores.own)

    def _model_df(self, pulls: Array, model: Array, places: Array) -> Array:
        """Satterthwaite's df for each fixed coefficient beside random effects."""
        info, df, used = self.info, np.full(model.shape, self.df), self.info.used
        if info.problem.random:
            matrices = (each[np.ix_(used, used)] for each in (info.system.gram, self._inverse))
            components = Components(
                Smoother(info.layout, self.reduced, info.table, used, *matrices)
            )
            fixed = places[info.problem.ridges == 0]
            rates = components.rates(pulls[0, fixed][:, used])
            df[0, fixed] = components.df(rates / np.maximum(model[0, fixed], 1e-300)[:, None])
        return df

    def unconstrained(self) -> tuple[Array, Errors]:
        """How far the generators would move without their constraints, and their errors there."""
        info, inverse, net = self.info, self._inverse, self.reduced
        gradient = info.system.moment + info.pull - info.penalised @ info.table[:, gen.COEF]
        shift = inverse @ (gradient * (~info.face | bool(info.solver.rules)))
        drift = self._drift @ self._drift.T if self._drift.size else 0.0
        if not self.robust:
            scale, crossed = self.noise.dispersion, np.zeros(net.pull.shape)
            return shift, Errors(scale * inverse + drift, crossed, scale * net.inverse)
        scores = self._scores(corrected=True)
        gram = inverse @ scores.gram @ inverse + drift
        if len(info.layout.bases):  # few clusters leave directions without noise, and so rigid
            gram += 1e-3 * self.noise.overall * inverse
        return shift, Errors(gram, scores.crossed @ inverse, scores.own)

    def coefficients(self, loadings: Array, places: Array) -> tuple[Array, Array]:
        """The unconstrained variance and df (K, width) of parametric coefficients.

        `loadings` (K, width, g) takes the generators to them, and column j of the rebased problem
        is at `places[j]`.
        """
        problem, noise, pulls = self.info.problem, self.noise, loadings @ self._inverse
        levels, model = places[self.info.layout.rows.width :], np.sum(pulls * loadings, axis=2)
        model[:, levels] += np.einsum("lkk->kl", self.reduced.inverse)
        drift = np.sum((loadings @ self._drift) ** 2, axis=2)
        if not self.robust:
            return noise.dispersion * model + drift, self._model_df(pulls, model, places)
        variance, df = np.zeros((2, *model.shape))
        dense = np.setdiff1d(np.arange(model.shape[1]), places[len(problem.columns) :])
        variance[:, dense], df[:, dense] = self._along(pulls[:, dense])
        scores = self._scores(corrected=False) if problem.factors else Errors(*[model] * 3)
        # A pass over the rows for each level would take too long, so theirs come from F.
        for factor in problem.factors:
            own, mine = places[factor.places], pulls[:, places[factor.places]]
            variance[:, own] = np.sum(mine @ scores.gram * mine, axis=2)
            if factor is problem.factors[-1]:
                variance[:, own] += 2 * np.sum(scores.crossed * mine, axis=2)
                variance[:, own] += np.einsum("lkk->kl", scores.own)
            if factor.ridge:
                df[:, own] = self.df
                continue
            for k, shared in enumerate(self._directions(mine.mean(axis=1))):
                inflation, df[k, own] = noise.along_levels(factor, k, model[k, own], shared)
                variance[k, own] *= inflation
        return variance + drift, df

    def _directions(self, pulls: Array) -> Array:
        return self.info.layout.rows.directions(pulls @ self.info.to_values.T, self.reduced)

    def _along(self, pulls: Array) -> Array:
        """The variance and df of the score along each of these (..., g), a few at a time."""
        flat = np.vstack(list(pulls))
        result, step = np.zeros((2, len(flat))), max(2**22 // self.info.solution.eta.size, 1)
        for part in (slice(first, first + step) for first in range(0, len(flat), step)):
            spread = self.noise.along(self._directions(flat[part]), True, among=len(flat))
            result[:, part] = np.diag(spread.covariance), spread.df
        result[0] += np.sum(flat @ self._prior * flat, axis=1)
        return result.reshape(2, *pulls.shape[:-1])
