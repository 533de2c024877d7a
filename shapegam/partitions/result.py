"""The fit of a table of which only a sample is in memory."""

from typing import Any

from shapegam.errors import InputError
from shapegam.formula.frame import Frame
from shapegam.results.fit import Fit


class PartitionedFit(Fit):
    """Its plots show the sample, and its fitted values are lazy. No answer rests on the sample."""

    def __init__(self, table: Any, *fit: Any) -> None:
        super().__init__(*fit)
        self._table = table

    def predict(self, newdata: Any = None, type: str = "response", unseen: str = "raise") -> Any:
        return super().predict(self._table if newdata is None else newdata, type, unseen)

    def _shown(self, data: Any) -> Frame:
        return self._frame if data is None and self._frame else super()._shown(data)

    def _training(self, data: Any) -> Frame:
        if data is None:
            advice = "Pass rows that fit in memory as newdata, or data= where the method takes it."
            raise InputError(f"The rows of this model are in a Dask table. {advice}")
        return super()._training(data)
