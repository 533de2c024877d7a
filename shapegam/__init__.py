"""Additive models whose curves have exactly the shapes you ask for."""

from shapegam import datasets
from shapegam.api import fit
from shapegam.errors import (
    ConvergenceWarning,
    FormulaError,
    InputError,
    LeakageWarning,
    SeparationWarning,
    ShapeGAMError,
    ShapeGAMWarning,
    ShapeWarning,
    SolverError,
)
from shapegam.results.anova import anova
from shapegam.results.fit import Fit, load

__version__ = "0.1.0"
