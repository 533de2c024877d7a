"""What a fit holds behind its methods: its model, its inference and its rows, each found once."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from shapegam.errors import InputError
from shapegam.formula.frame import Frame, frame_for
from shapegam.formula.response import read_weights
from shapegam.formula.rows import Rows
from shapegam.formula.table import Table
from shapegam.inference.hazard_checks import HazardChecks
from shapegam.inference.posterior import Posterior
from shapegam.inference.uncertainty import Stored, Uncertainty
from shapegam.noise.verdict import with_cov_type
from shapegam.results import (
    new_rows,
    random_effects,
    survival,
)
from shapegam.results.columns import extents
from shapegam.results.model import Model
from shapegam.results.source import Sources
from shapegam.support.arrays import Array


class Held:
    """A loaded model has its inference stored, and no frame."""

    def __init__(self, model: Model, inference: Uncertainty | Stored, frame: Frame | None) -> None:
        self._model, self._inference, self._frame = model, inference, frame

    @property
    def _listed(self) -> slice:
        """The coefficients to show. A Cox model's intercept only centres its link."""
        return slice(int(self._model.loss.timed), None)

    @cached_property
    def _hazards(self) -> HazardChecks | None:
        if isinstance(found := self._inference, Stored):
            return found.hazards
        if not self._model.loss.timed:
            return None
        return survival.hazard_checks(self._model, self._weighted(None))

    def _timed(self, method: str) -> HazardChecks:
        survival.check_timed(self._model, method)
        assert self._hazards is not None
        return self._hazards

    def _in_strata(self, newdata: Any, unseen: str) -> tuple[Rows, Any, Array]:
        survival.check_timed(self._model, "survival()")
        strata = survival.strata_of(
            self._model, self._training(None) if newdata is None else newdata
        )
        return *self._rows(newdata, unseen), strata

    def _fixed(self, posterior: Posterior | None) -> tuple[Model, Any]:
        return random_effects.fixed_posterior(self._model, posterior)

    @property
    def _posterior_if_any(self) -> Posterior | None:
        return None if self._model.penalty else self._inference.posterior

    @property
    def _stored(self) -> Stored:
        found = self._inference
        tests = found.tests, found.factors, None, found.variance_tests, self._hazards
        return Stored(found.statistics, self._posterior_if_any, *tests)

    @property
    def _posterior(self) -> Posterior:
        if self._posterior_if_any is None:
            raise InputError(
                "A penalised fit has no intervals, since it is shrunk on purpose. Use fit()."
            )
        return self._posterior_if_any

    @cached_property
    def _described(self) -> Model:
        """The model with its columns' ranges, which a fit need not wait for."""
        if self._frame is None:
            return self._model
        return replace(self._model, extents=extents(self._frame.rows))

    @cached_property
    def _sources(self) -> Sources:
        return Sources(self._described, self._posterior)

    def _training(self, data: Any) -> Frame:
        if data is not None:
            return frame_for(self._model.spec, self._model.loss, data)
        if self._frame is None:
            advice = "Pass a table: predict(newdata), or data= where the method takes it."
            raise InputError(f"A loaded model holds no rows. {advice}")
        return self._frame

    def _weighted(self, data: Any) -> Frame:
        """The rows, for a method that needs their weights, groups and rule for noise."""
        if data is not None and (unnamed := self._model.spec.unnamed):
            raise InputError(
                f"The model was fitted with {unnamed[0]}= as an array, which data= cannot supply. "
                "Leave data= out, or fit with the name of a column."
            )
        frame = self._training(data)
        return replace(frame, problem=with_cov_type(frame.problem, self._model.options.cov_type))

    def _shown(self, data: Any) -> Frame:
        """The rows whose residuals a plot shows."""
        return self._weighted(data)

    def _weights(self, newdata: Any) -> Array:
        """How much each row counts in an average."""
        if newdata is None:
            return self._training(None).problem.weights
        table = Table(newdata, "newdata")
        counts = self._model.spec.freq_weights
        counts = counts if counts in table.names else None
        return new_rows.named_weights(self._model, table) * read_weights(
            counts, table, "freq_weights"
        )

    def _rows(self, newdata: Any, unseen: str = "raise") -> tuple[Rows, Any]:
        if newdata is not None:
            return self._model.rows(newdata, unseen)
        frame = self._training(None)
        return frame.rows, frame.index
