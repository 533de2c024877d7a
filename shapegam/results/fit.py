"""The result of a fit."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from shapegam.errors import InputError, check_choice, listing, suggestion, warn
from shapegam.fitting.estimate import Estimate
from shapegam.fitting.pairs import without_pairs
from shapegam.fitting.resampling import bootstrap_patterns
from shapegam.formula.column import from_days
from shapegam.formula.frame import Frame
from shapegam.formula.marginality import hypotheses
from shapegam.formula.table import Table, is_partitioned
from shapegam.inference.quantiles import QuantileUncertainty
from shapegam.inference.uncertainty import Uncertainty
from shapegam.losses import Loss
from shapegam.results import (
    coefficients,
    intervals,
    new_rows,
    random_effects,
    report,
    sql,
    survival,
)
from shapegam.results.answers.contrasts import contrast
from shapegam.results.answers.effects import effect
from shapegam.results.answers.inversion import invert
from shapegam.results.answers.slopes import slopes
from shapegam.results.held import Held
from shapegam.results.model import Model
from shapegam.results.notes import notes_for
from shapegam.results.predictions import by_class, lazy_predictions, predictions
from shapegam.results.saving import files
from shapegam.results.summary import Summarised, Summary
from shapegam.support.arrays import Array
from shapegam.terms.shapes import SHAPES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOG_LIKE = "log", "logit", "cloglog", "identity"  # the last for a response that is a log already


class Fit(Held, Summarised):
    """An immutable fitted model, from `shapegam.fit`, `Path.at` or `shapegam.load`."""

    def summary(self) -> Summary:
        """The report: prints as text, and renders as HTML in a notebook."""
        return report.fit_summary(self._model, self._stored, self.aic)

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._model.spec.formula

    @property
    def family(self) -> Loss:
        """The family, with its `name`, `link_name` and `parameter` (a power or an alpha)."""
        return self._model.loss

    @property
    def pattern(self) -> pd.Series:
        """The shape of each shape term."""
        index = pd.Index([term.label for term in self._model.spec.terms], name="term")
        return pd.Series(self._model.named_pattern, index, name="shape", dtype=object)

    @property
    def selection(self) -> report.Selection | None:
        """How the pattern was chosen; None if every shape was given."""
        return report.selection_of(self._model)

    @property
    def pairs(self) -> pd.DataFrame:
        """What `pairs()` found: each surface's `shape`, `strength`, `edf` and `p_entry`.

        Strength is its standard deviation over the rows, on the link scale. `p_entry` is the
        p-value that let it in, with no allowance for the search.
        """
        return report.pair_table(self._model, self._inference.statistics)

    def coef(self) -> Any:
        """Intercept, parametric coefficients, then each curve's value at each knot.

        A Series; for a multinomial, a DataFrame with a column per class but the baseline. A Cox
        model has no intercept.
        """
        whole = coefficients.coefficients(random_effects.fixed_part(self._model))
        return whole.iloc[self._listed]

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """The parametric part: estimate, std_error, lower, upper, statistic and p_value."""
        whole = intervals.coefficient_table(*self._fixed(self._posterior_if_any), level)
        return whole.iloc[self._listed]

    def vcov(self) -> pd.DataFrame:
        """The parametric coefficients' covariance, whose diagonal gives `coef_table`'s errors."""
        whole = intervals.coefficient_covariance(*self._fixed(self._posterior))
        return whole.iloc[self._listed, self._listed]

    def random_effects(self) -> pd.DataFrame:
        """Each level of each random effect: `term`, `level`, `estimate` and `std_error`."""
        errors = intervals.coefficient_errors(self._model, self._posterior_if_any)
        return random_effects.level_table(self._model, self._inference.statistics, errors)

    @property
    def random_sd(self) -> pd.Series:
        """Each random effect's standard deviation, on the link scale."""
        return random_effects.random_sd(self._model, self._inference.statistics)

    def curves(self) -> pd.DataFrame:
        """One tidy table (term, x, value, slope, ...) from which the link can be rebuilt."""
        return coefficients.curve_table(self._model)

    def peak(self, term: str, level: float = 0.95) -> pd.Series:
        """Where a concave curve is highest or a convex one lowest: x, lower, upper and value."""
        labels = list(self.pattern.index)
        if term not in labels:
            hint = f"{suggestion(term, labels)} The model has {listing(labels) or 'none'}."
            raise InputError(f"There is no shape term {term!r}.{hint}")
        return intervals.peak(self._sources, labels.index(term), level)

    def predict(self, newdata: Any = None, type: str = "response", unseen: str = "raise") -> Any:
        """Predictions on the index of `newdata`, or for the training rows.

        Parameters
        ----------
        newdata
            A table with the predictors. A row with a missing one gives NaN. A Dask table gives
            a lazy result.
        type
            "response" (a column for each class of a multinomial, or each of a list of quantiles),
            "link", "class", or "terms": a column per term, without the intercept and the offset.
            A Cox model's response is the hazard ratio against the average training row.
        unseen
            For a level that training never saw: "raise", "nan", or "average", which averages the
            link over the training levels by their shares of the weight. A random effect's new level
            adds 0, unless this is "nan".
        """
        if is_partitioned(newdata):
            return lazy_predictions(self._model, newdata, type, unseen)
        return predictions(self._model, *self._rows(newdata, unseen), type)

    def predict_interval(
        self,
        newdata: Any = None,
        level: float = 0.95,
        kind: str = "confidence",
        trials: Any = None,
        unseen: str = "raise",
    ) -> pd.DataFrame:
        """`fit`, `lower` and `upper` for the mean response, or a new row (kind="prediction").

        A new row has the weight or the trials in the columns that the fit used, or else 1. For a
        binomial, `trials` states them: a number, a column's name, or a value for each row. With
        unseen="average" the mean is the average level's, and a new row's level varies as others do.
        """
        check_choice("kind", kind, ("confidence", "prediction"))
        new_rows.check_trials(self._model, kind, trials)
        source, (rows, index) = self._sources.source(level), self._rows(newdata, unseen)
        if kind == "confidence":
            values = intervals.mean_interval(source, source.links(rows))
        else:
            found, frame = self._inference, self._frame if newdata is None else None
            weights = new_rows.row_weights(self._model, found.scatter, newdata, frame, trials)
            values = new_rows.interval(source, found.statistics, found.scatter, rows, weights)
        values = from_days(values, self._model.spec.response.kind)
        return intervals.by_output(self._model, values, ("fit", "lower", "upper"), index)

    def survival(self, newdata: Any, times: Any, unseen: str = "raise") -> pd.DataFrame:
        """A Cox model's chance of no event up to each time: a row for each row, a column a time.

        It is NaN outside the follow-up of the row's stratum. `newdata` may be None for the
        training rows, and `unseen` is as in `predict`.
        """
        return survival.curves(self._model, *self._in_strata(newdata, unseen), times)

    def survival_interval(
        self, newdata: Any, times: Any, level: float = 0.95, *, data: Any = None
    ) -> pd.DataFrame:
        """`survival` with its interval: `fit`, `lower` and `upper` under each time.

        A loaded model needs its training rows as `data`.
        """
        new, source = self._in_strata(newdata, "raise"), self._sources.source(level)
        return survival.curve_intervals(source, self._weighted(data), *new, times)

    def proportional_hazards(self) -> pd.DataFrame:
        """Tests that each effect of a Cox model is the same at all times, as R's `cox.zph` makes.

        Each term and then "GLOBAL" has a `statistic`, `df` and `p_value`. See `plot_diagnostics`.
        """
        return survival.drift_table(self._timed("proportional_hazards()"))

    @property
    def concordance(self) -> float:
        """The share of comparable pairs that a Cox model puts in the order of their events."""
        return self._timed("concordance").concordance

    def draws(
        self, newdata: Any = None, n: int = 1000, type: str = "response", seed: int = 0
    ) -> Array:
        """Posterior predictions (n, rows), each with the model's shapes.

        A multinomial adds a last axis over the classes. `type` is "response" or "link".
        """
        return intervals.prediction_draws(self._sources, self._rows(newdata)[0], n, type, seed)

    def effect(
        self,
        term: str,
        at: Any = None,
        reference: Any = None,
        exponentiate: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A curve, line or factor against its reference: `x`, `estimate`, `lower` and `upper`.

        Parameters
        ----------
        term
            A column, for the sum of the terms that hold it alone; or a term's label, such as
            "log(dose)" or "age:sex[female]", for that term on its own scale.
        at
            Values or levels; by default all levels, or a grid over the training range.
        reference
            The value or level where the effect is zero. By default a factor's baseline level,
            and otherwise the effect's mean over the training rows.
        exponentiate
            Give odds ratios, rate ratios or relativities, in place of differences in the link.
        """
        if exponentiate and (link := self.family.link_name) not in _LOG_LIKE:
            advice = "For a ratio of means, use contrast() with ratio=True."
            raise InputError(f"An exponentiated difference of {link} links is no ratio. {advice}")
        table = effect(self._sources, self._inference.statistics, term, at, reference, level)
        if exponentiate:
            with np.errstate(over="ignore"):
                table.iloc[:, 1:] = np.exp(table.iloc[:, 1:])
        return table

    def slopes(
        self,
        variable: str,
        newdata: Any = None,
        average: bool = False,
        elasticity: bool = False,
        type: str = "response",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Marginal effects of a numeric column, through every term that holds it.

        Parameters
        ----------
        variable, newdata
            The column, and the rows: by default the training rows. A date's slope is per day.
        average
            Give one row, the mean. Rows count by the fit's columns of weights, if they have them.
        elasticity
            Give the percentage change of the prediction for one per cent of the variable.
        type
            "response" or "link".

        Returns
        -------
        `estimate`, `lower` and `upper`; for a multinomial, under each class.
        """
        (rows, index), weights = self._rows(newdata), self._weights(newdata) if average else None
        return slopes(self._sources, rows, index, variable, weights, elasticity, type, level)

    def contrast(
        self, a: Any, b: Any, ratio: bool = False, type: str = "response", level: float = 0.95
    ) -> Any:
        """The mean prediction over the rows `a` less, or over, that over the rows `b`.

        Rows count by the fit's columns of weights, if they have them, and not at all if they lack
        a predictor. `type` is "response" or "link".

        Returns
        -------
        A Series of `estimate`, `lower`, `upper` and `p_value`; for a multinomial, a DataFrame
        with a column for each class.
        """
        survival.check_same_strata(self._model, (a, b))
        groups = [(self._model.rows(each)[0], self._weights(each)) for each in (a, b)]
        return contrast(self._sources, groups, ratio, type, level)

    def invert(self, variable: str, value: float, at: Any = None, level: float = 0.95) -> Any:
        """Where a prediction that is monotone in a column reaches a value, such as an ED50.

        `at` is one row, or a dict, that fixes the other columns.

        Returns
        -------
        `x`, `lower` and `upper`. An end is infinite if the band still holds the value at the end
        of the training range. A list of quantiles gives a column for each, which is NaN if that
        level never reaches the value.
        """
        if at is None or isinstance(at, Mapping | pd.Series):
            at = {variable: 0.0, **({} if at is None else at)}
        return invert(self._sources, variable, value, Table(at, "at"), level)

    def term_tests(self) -> pd.DataFrame:
        """For each shape term: edf, p_effect, p_shape, and the largest violation of its shape.

        Discovered shapes have no p-values, because the search has used the evidence. Then comes
        each parametric term with a factor or several columns, with its df and type II p-value.
        """
        columns = ["p_effect", "p_shape", "violation", "violation_at"]
        table = pd.DataFrame(map(asdict, self._inference.tests), self.pattern.index, columns, float)
        table.insert(0, "edf", self._inference.statistics.edf)
        places = zip(self._model.spec.terms, table["violation_at"].to_numpy(), strict=True)
        shown = (x if np.isnan(x) else self._model.shown(t, np.array([x]))[0] for t, x in places)
        table["violation_at"] = list(shown)
        whole = {test.term: (test.df, test.p_value) for test in self._inference.factors}
        more = pd.DataFrame(whole.values(), list(whole), ["edf", "p_effect"], float)
        return pd.concat([table, more]).rename_axis("term") if whole else table

    def bootstrap(
        self, runs: int = 200, *, seed: int = 0, n_jobs: int | None = None, data: Any = None
    ) -> pd.DataFrame:
        """Each term's share of each shape when the whole procedure is repeated on resampled rows.

        Clusters are resampled whole. Runs go through joblib; a loaded model needs `data`.
        """
        if self._model.penalty or runs < 1:
            raise InputError("bootstrap() needs a model from fit(), and runs of at least 1.")
        model = self._model
        problem = without_pairs(self._weighted(data).problem, model.pairs)
        found = np.array(bootstrap_patterns(problem, model.options, runs, seed, n_jobs))
        offered = {*found.ravel(), *(shape for term in model.spec.terms for shape in term.menu)}
        shares = {shape: (found == shape).mean(axis=0) for shape in SHAPES if shape in offered}
        return pd.DataFrame(shares, self.pattern.index[: len(problem.terms)])

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        band: str | None = "pointwise",
        level: float = 0.95,
        scale: str | None = None,
        slopes: bool = False,
        residuals: bool = True,
        data: Any = None,
    ) -> "Figure":
        """A panel per term, with its band, partial residuals and rug.

        Parameters
        ----------
        terms
            Which terms; by default all, bar the zero ones of a large model.
        band, level
            "pointwise", "simultaneous" or None, and its level.
        scale
            "link" shows the term's own effect. "response" shows the mean response with the other
            terms at their average. The default is "link", but for quantiles "response": their fan.
        slopes
            Draw each curve's slope instead.
        residuals
            Draw partial residuals, binned for counts and classes. On the response scale, draw
            the data if there is no other predictor.
        data
            Rows for the residuals and the rug; a loaded model has none of its own.
        """
        from shapegam.results.plots.effects import Data, Heights, Painter  # imports matplotlib
        from shapegam.results.plots.fan import Fan
        from shapegam.results.plots.heights import Style

        if band is None and level != 0.95:
            raise InputError("level= is that of the band, and band=None draws none.")
        frame = self._frame if data is None else self._training(data)
        if scale is None:
            scale = "response" if self.family.quantiles and not slopes else "link"
        painter = Fan if self.family.quantiles and scale == "response" else Painter
        style, model = Style(band, level, scale, slopes, residuals), self._described
        sources = self._sources if band and self._posterior_if_any else None
        heights = Heights(model, sources, self._inference.statistics, style)
        return painter(heights, Data(model, frame) if frame else None).figure(terms)

    def plot_diagnostics(self, *, data: Any = None, seed: int = 0) -> "Figure":
        """Quantile residuals against the normal and the fit, and observed against fitted means.

        For a Cox model, each term's effect over time, which is level if hazards are proportional.
        """
        from shapegam.results.plots import diagnostics, hazards  # imports matplotlib

        frame = self._shown(data)
        if self._hazards is not None:
            return hazards.plot_hazards(self._model, frame, self._hazards)
        return diagnostics.plot_diagnostics(self._model, frame, self.dispersion, seed)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the model as versioned JSON, without the training rows. The write is atomic."""
        scatter = None if self._model.penalty else self._inference.scatter
        files.save(self._described, replace(self._stored, scatter=scatter), file)

    def to_sql(
        self,
        dialect: str = "duckdb",
        type: str = "response",
        *,
        outcome: Any = None,
        duration_unit: str | None = None,
    ) -> str:
        """One SQL expression that predicts, NULL where `predict` gives NaN or refuses the row.

        Parameters
        ----------
        dialect
            "duckdb", "sqlite", or another of sqlglot's, which the extra `sql` installs.
        type
            "response", "link" or "class".
        outcome
            The class of a multinomial whose probability or link is wanted, or one of the quantiles.
        duration_unit
            "D", "s", "ms", "us" or "ns", if the database holds durations as numbers.
        """
        return sql.to_sql(self._model, dialect, type, outcome, duration_unit)

    @property
    def fitted(self) -> Any:
        """The fitted means of the training rows."""
        return self.predict()

    @property
    def residuals(self) -> Any:
        """Deviance residuals, as in R. For a multinomial: indicators minus probabilities."""
        frame, model = self._training(None), self._model
        y, weights = frame.problem.y, frame.problem.prior_weights
        links = frame.problem.row_links(model.link(frame.rows) - frame.problem.offset)
        values = model.loss.residuals(y, links, weights)
        return by_class(model, values, frame.index, "residual")

    @property
    def deviance(self) -> float:
        """The deviance; for a gaussian response, the weighted residual sum of squares."""
        return self._model.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the intercept and the offset alone."""
        return self._inference.statistics.null_deviance

    @property
    def objective(self) -> float:
        """deviance / (2n), plus alpha x penalty for a fit from a path."""
        return self._model.objective

    @property
    def alpha(self) -> float | None:
        """The penalty's weight, if there is one."""
        return self._model.options.alpha if self._model.choice is None else self._model.choice.alpha

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, or 1 for a family without one."""
        return self._inference.statistics.dispersion

    @property
    def loglik(self) -> float:
        """The log likelihood."""
        return self._inference.statistics.loglik

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of the whole linear predictor."""
        return self._inference.statistics.total_edf

    @property
    def aic(self) -> float:
        """As in R: an estimated dispersion, family parameter or variance is one more parameter."""
        return 2 * self._parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """As in R, where a Cox model's size is its number of events."""
        size = self.nobs if self._model.baseline is None else self._model.baseline.events
        return float(np.log(size)) * self._parameters - 2 * self.loglik

    @property
    def nobs(self) -> int:
        """The number of rows used, each counted as often as `freq_weights` says."""
        return self._model.nobs

    @property
    def converged(self) -> bool:
        """Whether the solver passed its optimality check."""
        return self._model.converged

    @property
    def violation(self) -> float:
        """That check's measure: the largest scaled gradient left, or a relative duality gap.

        From an outside solver, it is the largest breach of a constraint.
        """
        return self._model.violation

    @property
    def _parameters(self) -> float:
        variances = len(self._model.spec.random_blocks) * len(self._model.beta)
        return self.edf + self.family.has_dispersion + self.family.estimated + variances


def fit_of(
    frame: Frame, estimate: Estimate, kind: Callable[..., Fit] = Fit, remarks: Sequence[str] = ()
) -> Fit:
    """Wrap an estimate, and raise its warnings."""
    model = Model.of(estimate, frame)
    notes = notes_for(frame, model)
    for category, text in notes:
        if category is not None:
            warn(text, category)
    model = replace(model, notes=(*(text for _, text in notes), *remarks))
    inference = QuantileUncertainty if estimate.levels else Uncertainty
    return kind(model, inference(frame.problem, model, partial(hypotheses, frame.rows)), frame)


def load(file: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Fit:
    """Open a saved model. The file can run only arithmetic and a fixed list of functions.

    Parameters
    ----------
    file
        What `Fit.save` wrote.
    functions
        The caller's own functions that the formula uses, by name.
    """
    return Fit(*files.load(file, functions or {}), None)
