"""Comparing nested fits."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from shapegam.errors import EvidenceWarning, InputError, listing, warn
from shapegam.fitting.mixed import marginal_deviance
from shapegam.fitting.pairs import without_pairs
from shapegam.inference.comparison import Null, robust_p_value, simulated_p_value
from shapegam.inference.uncertainty import Uncertainty
from shapegam.results.fit import Fit


def anova(*fits: Fit, runs: int = 199, seed: int = 0, n_jobs: int | None = None) -> pd.DataFrame:
    """Test each fit against the one before it, which it must contain.

    Parametric models get the classical F or chi-square test. With shape terms no such
    distribution holds, so responses are drawn from the smaller fit and both are refitted,
    searches included; the p-value is then at least 1 / (runs + 1). Both kinds allow for
    the noise that the larger fit's summary names. Random effects are tested by simulation too,
    and `deviance` has them integrated out.

    Parameters
    ----------
    fits
        Two or more fits of one response on the same rows, smallest first.
    runs, seed, n_jobs
        The simulation's size and seed, and the number of joblib workers.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) and not fit._model.penalty for fit in fits):
        raise InputError("anova() needs two or more results of fit(), smallest first.")
    if any(fit.family.quantiles for fit in fits):
        raise InputError("anova() does not take family='quantile'. See term_tests() of the larger.")
    names = "formula", "edf", "deviance", "aic"
    table = pd.DataFrame({name: [getattr(fit, name) for fit in fits] for name in names})
    table["deviance"] = list(map(_least_deviance, fits))
    table["df"], table["gain"] = table["edf"].diff(), -table["deviance"].diff()
    tests = (_p_value(*pair, fits[-1], runs, seed, n_jobs) for pair in pairwise(fits))
    table["p_value"] = [np.nan, *tests]
    return table


def _least_deviance(fit: Fit) -> float:
    """The limit of maximum likelihood, which a prior on thin levels keeps the fit from."""
    frame, model = fit._training(None), fit._model
    assert isinstance(fit._inference, Uncertainty)  # a loaded model has been refused
    if model.spec.random_blocks:
        return marginal_deviance(frame.problem, model)
    if not fit._inference.certain.any():
        return fit.deviance
    weights = frame.problem.weights * ~fit._inference.certain
    return model.loss.deviance(frame.problem.y, model.link(frame.rows), weights)


def _check_nested(small: Fit, large: Fit) -> None:
    first, second = small._training(None).problem, large._training(None).problem
    names = "y", "weights", "copies", "groups"
    *rows, groups = (np.array_equal(getattr(first, name), getattr(second, name)) for name in names)
    if first.risk and second.risk:
        own = (vars(problem.risk) for problem in (first, second))
        pairs = zip(*(map(each.get, ("start", "stop", "strata")) for each in own), strict=True)
        if not all(np.array_equal(*pair) for pair in pairs) and all(rows):
            raise InputError(
                "The fits differ in times or strata, so their likelihoods do not compare."
            )
    if not all(rows):
        raise InputError(
            f"The fits differ in response, weights or rows ({first.n} and {second.n}). Drop "
            "incomplete rows first, so that both see the same ones."
        )
    if small.family.title != large.family.title:
        raise InputError(
            f"The fits have different families or links: {first.loss.title}; {second.loss.title}."
        )
    if small._model.options.cov_type != large._model.options.cov_type or not groups:
        raise InputError("The fits differ in cov_type or groups. Give both the same.")
    features = small._model.spec.features, large._model.spec.features
    columns = [{c for feature in own for c in feature.expression.columns} for own in features]
    if columns[0] - columns[1]:
        lacks = f"{large.formula!r} lacks {listing(columns[0] - columns[1])}"
        raise InputError(f"The fits are not nested: {lacks}. Put the smallest first.")


def _p_value(
    small: Fit, large: Fit, largest: Fit, runs: int, seed: int, n_jobs: int | None
) -> float:
    _check_nested(small, large)
    assert isinstance(large._inference, Uncertainty)  # a loaded model has been refused
    problems = [without_pairs(f._training(None).problem, f._model.pairs) for f in (small, large)]
    noise = large._inference.noise
    if not any(problem.terms or problem.random for problem in problems):
        df, gain = (
            round(large.edf - small.edf),
            max(_least_deviance(small) - _least_deviance(large), 0.0),
        )
        if df <= 0:
            raise InputError(
                f"{large.formula!r} adds nothing to {small.formula!r}. Put the smallest first."
            )
        if large.family.estimated:  # the deviances are then on different scales
            gain = max(2 * (large.loglik - small.loglik), 0.0) * large.dispersion
        if noise.verdict.robust:
            p_value = robust_p_value(problems[0], problems[1], gain, df, noise)
            if np.isnan(p_value):
                why = "too few rows or clusters are left to measure the noise in what it adds"
                warn(f"{large.formula!r} has no p-value: {why}.", EvidenceWarning)
            return p_value
        if large.family.estimated:
            return float(special.chdtrc(df, gain / large.dispersion))
        if large.family.has_dispersion:
            statistic = gain / df / largest.dispersion
            return float(special.fdtrc(df, largest.nobs - largest.edf, statistic))
        return float(special.chdtrc(df, gain))
    models = list(zip(problems, (small._model.options, large._model.options), strict=True))
    eta, levels = small._model.link(small._training(None).rows), problems[0].random_link
    random = levels(small._model.beta), tuple(small.random_sd), small.edf
    null = Null(small.family, eta, small.dispersion, *random)
    return simulated_p_value(models, null, noise, runs, seed, n_jobs)
