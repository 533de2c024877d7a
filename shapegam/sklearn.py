"""Estimators for scikit-learn. They need the extra: pip install ".[sklearn]"."""

import re
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from shapegam import api
from shapegam.errors import InputError
from shapegam.support.arrays import Array

_NOT_REPEATS = (
    "sample_weight is a prior weight. Read as repeated rows, a weight of 20 would count as 20 "
    "independent observations, and pure noise would be selected."
)
_NEEDS_A_FORMULA = re.compile(r"`- name`|- `|\bC\(|levels=\[")  # in the advice of a refusal
# For the `expected_failed_checks` of scikit-learn's estimator checks.
EXPECTED_FAILED_CHECKS = {"check_sample_weight_equivalence_on_dense_data": _NOT_REPEATS}


class _ShapeGAM(BaseEstimator):
    formula: str | None
    shapes: Any
    method: str
    alpha: float | None
    smooth: bool
    missing: str

    def _table(self, x: Any, reset: bool) -> pd.DataFrame:
        """A DataFrame keeps its names and types; an array's columns are x0, x1, ..."""
        if hasattr(x, "columns"):
            validate_data(self, x, reset=reset, skip_check_array=True)
            x = x if isinstance(x, pd.DataFrame) else x.to_pandas()
        else:
            finite = "allow-nan" if self.missing == "level" else True
            x = pd.DataFrame(validate_data(self, x, reset=reset, ensure_all_finite=finite))
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(x.shape[1])])
        return x.set_axis(list(names), axis=1).reset_index(drop=True)

    def _right_side(self, names: list[str]) -> str:
        if self.formula is not None:
            if not (isinstance(self.shapes, str) and self.shapes == "auto"):
                raise InputError("Give a formula or shapes=, not both.")
            return self.formula.split("~", 1)[-1]
        if isinstance(self.shapes, str):
            return "." if self.shapes == "lin" else f"{self.shapes}(.)"
        if not isinstance(self.shapes, dict) and len(self.shapes) != len(names):
            sizes = f"shapes has {len(self.shapes)} entries, but X has {len(names)} columns"
            raise InputError(f"{sizes}; give one for each.")
        shapes = self.shapes
        shapes = shapes if isinstance(shapes, dict) else dict(zip(names, shapes, strict=True))
        kept = {f"`{name}`": shape for name, shape in shapes.items() if shape != "zero"}
        return " + ".join(["1", *(x if f == "lin" else f"{f}({x})" for x, f in kept.items())])

    def _fit(self, table: pd.DataFrame, y: Any, sample_weight: Any, **options: Any) -> Self:
        check_consistent_length(table, y)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            check_consistent_length(y, sample_weight)
            if not sample_weight.any():
                raise InputError(
                    "sample_weight is zero in every row; at least one weight must be positive."
                )
        response = "y"
        while response in table:
            response += "_"
        options |= {name: getattr(self, name) for name in ("method", "alpha", "smooth", "missing")}
        table = table.assign(**{response: y})
        # One order for the rows, so that not even rounding depends on how they were shuffled.
        hashes = pd.util.hash_pandas_object(table.select_dtypes("number"), index=False)
        order = np.argsort(hashes.to_numpy())
        weights = None if sample_weight is None else sample_weight[order]
        formula = f"{response} ~ {self._right_side(list(table)[:-1])}"
        table = table.iloc[order]
        try:
            self.model_ = api.fit(formula, table, weights=weights, **options)
        except InputError as error:
            if self.formula is not None or not _NEEDS_A_FORMULA.search(str(error)):
                raise
            advice = "Write that in formula=, as in formula='auto(.) - name', or change X."
            raise type(error)(f"{error} {advice}") from None
        self.pattern_ = self.model_.pattern
        return self

    def _response(self, y: Any, dtype: Any) -> Array:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _predict(self, x: Any) -> Array:
        check_is_fitted(self)
        table = self._table(x, reset=False)
        return self.model_.predict(table, unseen="average").to_numpy(copy=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "level"
        return tags


class ShapeGAMRegressor(RegressorMixin, _ShapeGAM):
    """A shape-constrained additive regression.

    Parameters
    ----------
    formula
        The right-hand side, such as "cvx(a) + inc(b)"; a left-hand side is ignored. An array's
        columns are x0, x1, ...
    shapes
        Without a formula: one shape for all columns, a list with one for each, or a dict by name.
    family, quantiles, method, alpha, smooth, missing
        As in `shapegam.fit`.

    Attributes
    ----------
    model_, pattern_
        The `Fit`, and its pattern.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        shapes: Any = "auto",
        family: Any = "gaussian",
        quantiles: Any = None,
        method: str = "search",
        alpha: float | None = None,
        smooth: bool = True,
        missing: str = "drop",
    ) -> None:
        self.formula, self.shapes, self.family, self.method = formula, shapes, family, method
        self.quantiles, self.alpha, self.smooth, self.missing = quantiles, alpha, smooth, missing

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model."""
        table = self._table(X, reset=True)
        family = {"family": self.family, "quantiles": self.quantiles}
        return self._fit(table, self._response(y, float), sample_weight, **family)

    def predict(self, X: Any) -> Array:
        """The mean response, or the quantile; for a list of quantiles, a column for each."""
        return self._predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2; for quantiles, the share of the pinball loss that is explained, averaged."""
        check_is_fitted(self)
        if not (levels := self.model_.family.quantiles):
            return super().score(X, y, sample_weight)
        each = zip(self.predict(X).reshape(-1, len(levels)).T, levels, strict=True)
        scores = [d2_pinball_score(y, own, sample_weight=sample_weight, alpha=q) for own, q in each]
        return float(np.mean(scores))


class ShapeGAMClassifier(ClassifierMixin, _ShapeGAM):
    """A shape-constrained additive logistic model; parameters are as in `ShapeGAMRegressor`.

    With two classes, shapes apply to the log odds of the last of `classes_`. With more, they
    apply to each other class's log odds against the last.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        shapes: Any = "auto",
        method: str = "search",
        alpha: float | None = None,
        smooth: bool = True,
        missing: str = "drop",
    ) -> None:
        self.formula, self.shapes, self.method = formula, shapes, method
        self.alpha, self.smooth, self.missing = alpha, smooth, missing

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model."""
        table, y = self._table(X, reset=True), self._response(y, None)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_[0]!r}; a classifier needs two or more."
            )
        family = "binomial" if len(self.classes_) == 2 else "multinomial"
        return self._fit(table, codes, sample_weight, family=family)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        chances = self._predict(X)
        if chances.ndim == 1:
            return np.column_stack([1 - chances, chances])
        every = np.zeros((len(chances), len(self.classes_)))  # a class of weight 0 was not fitted
        every[:, list(self.model_._model.spec.classes)] = chances
        return every

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        chances = self.predict_proba(X)
        if np.isnan(chances).any():
            row = int(np.isnan(chances).any(axis=1).argmax())
            raise InputError(
                f"Row {row} of X has a missing predictor, so it has no class. "
                "Impute it, fit with missing='level', or leave its column out with formula=."
            )
        return self.classes_[chances.argmax(axis=1)]
