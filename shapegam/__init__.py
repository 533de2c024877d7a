"""Additive models whose curves have exactly the shapes you ask for."""

from shapegam import datasets, simulate
from shapegam.api import acdc, cross_validate, fit, path
from shapegam.errors import (
    ConvergenceWarning,
    EvidenceWarning,
    FormulaError,
    InfluenceWarning,
    InputError,
    LeakageWarning,
    SeparationWarning,
    ShapeGAMError,
    ShapeGAMWarning,
    ShapeWarning,
    SolverError,
)
from shapegam.results.anova import anova
from shapegam.results.cross_validation import CrossValidation
from shapegam.results.fit import Fit, load
from shapegam.results.path import Path
from shapegam.results.screening import Screening

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "EvidenceWarning",
    "Fit",
    "FormulaError",
    "InfluenceWarning",
    "InputError",
    "LeakageWarning",
    "Path",
    "Screening",
    "SeparationWarning",
    "ShapeGAMError",
    "ShapeGAMWarning",
    "ShapeWarning",
    "SolverError",
    "acdc",
    "anova",
    "cross_validate",
    "datasets",
    "fit",
    "load",
    "path",
    "simulate",
]
