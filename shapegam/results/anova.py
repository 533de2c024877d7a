"""Comparing nested fits."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from shapegam.comparison import robust_p_value, simulated_p_value
from shapegam.errors import EvidenceWarning, InputError, listing, warn
from shapegam.results.fit import Fit
from shapegam.uncertainty import Uncertainty


def anova(*fits: Fit, runs: int = 199, seed: int = 0, n_jobs: int | None = None) -> pd.DataFrame:
    """Test each fit against the one before it, which it must contain.

    Parametric models get the classical F or chi-square test. With shape terms no such
    distribution holds, so responses are drawn from the smaller fit and both are refitted,
    searches included; the p-value is then at least 1 / (runs + 1). Both kinds allow for
    the noise that the larger fit's summary names.

    Parameters
    ----------
    fits
        Two or more fits of one response on the same rows, smallest first.
    runs, seed, n_jobs
        The simulation's size and seed, and the number of joblib workers.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) and not fit._model.penalty for fit in fits):
        raise InputError("anova() needs two or more results of fit(), smallest first.")
    table = pd.DataFrame(
        {
            "formula": [fit.formula for fit in fits],
            "edf": [fit.edf for fit in fits],
            "deviance": [fit.deviance for fit in fits],
            "aic": [fit.aic for fit in fits],
        }
    )
    table["df"], table["gain"] = table["edf"].diff(), -table["deviance"].diff()
    table["p_value"] = [
        np.nan,
        *(_p_value(small, large, fits[-1], runs, seed, n_jobs) for small, large in pairwise(fits)),
    ]
    return table


def _check_nested(small: Fit, large: Fit) -> None:
    first, second = small._training(None).problem, large._training(None).problem
    if first.n != second.n or not (
        np.array_equal(first.y, second.y)
        and np.array_equal(first.weights, second.weights)
        and np.array_equal(first.copies, second.copies)
    ):
        raise InputError(
            f"The fits differ in response, weights or rows ({first.n} and {second.n}). Drop "
            "incomplete rows first, so that both see the same ones."
        )
    if (small.family.name, small.family.link_name) != (large.family.name, large.family.link_name):
        raise InputError(
            "The fits have different families or links, "
            f"{small.family.name} and {large.family.name}."
        )
    groups = [np.zeros(0) if each.groups is None else each.groups for each in (first, second)]
    if small._model.options.cov_type != large._model.options.cov_type or not np.array_equal(
        groups[0], groups[1]
    ):
        raise InputError("The fits differ in cov_type or groups. Give both the same.")
    columns = [
        {c for feature in fit._model.spec.features for c in feature.expression.columns}
        for fit in (small, large)
    ]
    if columns[0] - columns[1]:
        raise InputError(
            f"The fits are not nested: {large.formula!r} lacks {listing(columns[0] - columns[1])}. "
            "Put the smallest first."
        )


def _p_value(
    small: Fit, large: Fit, largest: Fit, runs: int, seed: int, n_jobs: int | None
) -> float:
    _check_nested(small, large)
    assert isinstance(large._inference, Uncertainty)  # a loaded model has been refused
    problems, noise = (
        [fit._training(None).problem for fit in (small, large)],
        large._inference.noise,
    )
    if not (small._model.spec.terms or large._model.spec.terms):
        df, gain = round(large.edf - small.edf), max(small.deviance - large.deviance, 0.0)
        if df <= 0:
            raise InputError(
                f"{large.formula!r} adds nothing to {small.formula!r}. Put the smallest first."
            )
        if large.family.estimated:  # the deviances are then on different scales
            gain = max(2 * (large.loglik - small.loglik), 0.0) * large.dispersion
        if noise.verdict.robust:
            p_value = robust_p_value(problems[0], problems[1], gain, df, noise)
            if np.isnan(p_value):
                warn(
                    f"{large.formula!r} has no p-value: too few rows or clusters are left to "
                    "measure the noise in what it adds.",
                    EvidenceWarning,
                )
            return p_value
        if large.family.estimated:
            return float(special.chdtrc(df, gain / large.dispersion))
        if large.family.has_dispersion:
            return float(
                special.fdtrc(df, largest.nobs - largest.edf, gain / df / largest.dispersion)
            )
        return float(special.chdtrc(df, gain))
    models = list(zip(problems, (small._model.options, large._model.options), strict=True))
    null = small.family, small._model.link(small._training(None).rows), small.dispersion
    return simulated_p_value(models, null, noise, runs, seed, n_jobs)
