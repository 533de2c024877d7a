"""The summary's line on which variance was used, and why."""

from shapegam.estimation.verdict import Verdict
from shapegam.results.model import Model


def noise_line(model: Model, verdict: Verdict) -> str:
    """One sentence."""
    family, ratio = model.family.name.replace("_", " "), verdict.ratio
    own = f"the model's own ({family})"
    names = model.spec.names
    where = names[verdict.column] if 0 <= verdict.column < len(names) else verdict.variable
    size = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.2g}"
    return (
        "Noise:   "
        + {
            "model": f"{own}; the data do not contradict it",
            "unchecked": f"{own}; there are too few rows to check it",
            "labels": f"{own}; single outcomes cannot contradict it",
            "tally": f"{own}; the weights count outcomes at shared settings of the predictors",
            "nonrobust": f"{own}, unchecked (cov_type='nonrobust')",
            "HC1": "robust (HC1), as asked",
            "cluster": f"clustered, as asked{f' ({verdict.clusters:,} clusters)' * bool(verdict.clusters)}",
            "weighted": "robust, for sampling weights; if they count rows, pass them as freq_weights=",
            "overall": f"robust (HC2), since the variance is {size} times the {family} model's",
            "uneven": f"robust (HC2), since towards one end of {where or 'a joint term'} "
            f"the variance is {size} times the model's",
            "tails": f"robust (HC2), since a residual of {ratio**0.5:.1f} standard deviations is too "
            f"large for the {family} model",
        }[verdict.rule]
    )
