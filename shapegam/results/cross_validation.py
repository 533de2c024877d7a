"""The result of `cross_validate`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from shapegam.results.fit import Fit
from shapegam.results.path import Path
from shapegam.results.summary import Section, Summarised, Summary
from shapegam.support.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CrossValidation(Summarised):
    """Held-out deviance along a path. Get one from `shapegam.cross_validate`; it is immutable."""

    def __init__(self, path: Path, deviances: Array, fold_weights: Array) -> None:
        self._path, self._deviances = path, deviances
        self._shares = fold_weights / fold_weights.sum()

    @property
    def path(self) -> Path:
        """The path on all the rows."""
        return self._path

    @property
    def scores(self) -> pd.DataFrame:
        """For each alpha: held-out deviance per observation, its error, and the model's size."""
        mean = self._shares @ self._deviances
        error = np.sqrt(self._shares @ (self._deviances - mean) ** 2 / (len(self._shares) - 1))
        columns = {"alpha": self._path.alphas, "deviance": mean, "std_error": error}
        return pd.DataFrame(columns | {"non_zero": self._path._counts()})

    @property
    def alpha_min(self) -> float:
        """The alpha of least held-out deviance."""
        return float(self._path.alphas[np.argmin(self.scores["deviance"])])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha within one standard error of that."""
        scores = self.scores
        best = scores.iloc[int(np.argmin(scores["deviance"]))]
        near = scores["deviance"] <= best["deviance"] + best["std_error"]
        return float(scores["alpha"][near].max())

    @property
    def best(self) -> Fit:
        """The fit on all the rows at `alpha_min`."""
        return self._path.at(self.alpha_min)

    def summary(self) -> Summary:
        """The two chosen alphas."""
        scores = self.scores
        rows = [int(np.argmax(scores["alpha"] == a)) for a in (self.alpha_min, self.alpha_1se)]
        table = scores.iloc[rows].set_axis(["alpha_min", "alpha_1se"])
        table = table.rename(columns={"std_error": "std. error", "non_zero": "non-zero"})
        section = Section(f"Held-out deviance per observation, {len(self._shares)} folds", table)
        return Summary("Cross-validated path", (*self._path._heading(), section))

    def plot(self) -> "Figure":
        """The held-out deviance against alpha, with error bars."""
        from shapegam.results.plots import paths  # imports matplotlib

        return paths.plot_scores(self.scores, {"min": self.alpha_min, "1 s.e.": self.alpha_1se})
