"""What a saved file holds, in the present version of the format.

A record is an object whose "type" is a key of `RECORDS`, and which has exactly the fields listed
there. The classes are free to change: `field=attribute` follows a new name, and an attribute that
is not listed is not saved. Changing a listed field is a new `VERSION`, with a migration.
"""

from shapegam.fitting.estimate import Options
from shapegam.fitting.pairs import Pair
from shapegam.formula.features import Feature
from shapegam.formula.follow_up import FollowUp
from shapegam.formula.spec import Block, ShapeTerm, Spec
from shapegam.formula.special import Special
from shapegam.inference.factor_tests import FactorTest
from shapegam.inference.hazard_checks import DriftTest, HazardChecks
from shapegam.inference.local_quantiles import LocalQuantiles
from shapegam.inference.posterior import Posterior
from shapegam.inference.significance import TermTest
from shapegam.inference.spread import Residuals, Scatter, Zeros
from shapegam.inference.uncertainty import Statistics, Stored
from shapegam.noise.verdict import Verdict
from shapegam.results.baseline import Baseline
from shapegam.results.model import Model
from shapegam.selection.choose import Choice, Margin
from shapegam.terms.curve import Curve
from shapegam.terms.cycle import Cycle
from shapegam.terms.effect import Effect
from shapegam.terms.grid import Grid, Side
from shapegam.terms.planes import Planes
from shapegam.terms.priors import Likelihood
from shapegam.terms.radial import Radial
from shapegam.terms.region import Region

VERSION = 5

_MODEL = """spec family=loss options labels=pattern beta curves=effects aliased deviance objective
    nobs incomplete unweighted converged violation choice notes penalty extents pairs baseline"""
_SPEC = """formula response classes outputs features blocks terms offsets dotted weights groups
    smooth freq_weights trials lacking unnamed follow_up"""
_TERM = """kind label function features menu by level centred output extrapolate columns smooth
    knots sp may_escape shapes hosts period zero_at"""
_CHOICE = """pattern objective lower_bound optimal nodes alpha dispersion total_weight norm_bound
    margins misfits undecided mixed twins"""
_STATISTICS = """edf total_edf dispersion loglik null_deviance average_link ranges random_sd
    random_edf"""
_POSTERIOR = """beta curves=effects likelihoods knot_rows seen shift root own
    beta_variance beta_df df adjusted
    verdict dispersion doubt"""

RECORDS: dict[str, tuple[type, str]] = {
    "Model": (Model, _MODEL),
    "Spec": (Spec, _SPEC),
    "Feature": (Feature, "expression kind levels fill shares special"),
    "Special": (Special, "column codes seen stand_in"),
    "Block": (Block, "term names features contrasts indicator sparse code cells"),
    "ShapeTerm": (ShapeTerm, _TERM),
    "Options": (Options, "method alpha solver time_limit cov_type most_pairs"),
    "Nothing": (Effect, ""),
    "Curve": (Curve, "knots values stepped"),
    "Cycle": (Cycle, "knots values period"),
    "Planes": (Planes, "knots values slopes sign edf box=extent"),
    "Grid": (Grid, "knots values sides near"),
    "Side": (Side, "knots shares shape host follows flat"),
    "Pair": (Pair, "curves p_value strength"),
    "Radial": (Radial, "knots values region spacing"),
    "Region": (Region, "warps sides"),
    "Choice": (Choice, _CHOICE),
    "Margin": (Margin, "runner_up margin dispersion"),
    "Stored": (Stored, "statistics posterior tests factors scatter variance_tests hazards"),
    "FollowUp": (FollowUp, "times event strata cells"),
    "Baseline": (Baseline, "times hazard origin firsts ends events"),
    "HazardChecks": (HazardChecks, "concordance error tests"),
    "DriftTest": (DriftTest, "term statistic df p_value"),
    "FactorTest": (FactorTest, "term df statistic p_value remark"),
    "Scatter": (Scatter, "weighted correlation residuals"),
    "Residuals": (Residuals, "bounds power absorbed zeros quantiles"),
    "Zeros": (Zeros, "knots values"),
    "LocalQuantiles": (LocalQuantiles, "knots stages table deviation"),
    "Statistics": (Statistics, _STATISTICS),
    "Posterior": (Posterior, _POSTERIOR),
    "Likelihood": (Likelihood, "whiten y shape period"),
    "TermTest": (TermTest, "p_effect p_shape violation violation_at"),
    "Verdict": (Verdict, "rule ratio variable=term column clusters"),
}


def attributes(tag: str) -> dict[str, str]:
    """A record's fields, each with the attribute that it holds."""
    return {pair.split("=")[0]: pair.split("=")[-1] for pair in RECORDS[tag][1].split()}
