"""The summary's line on which variance was used, and why."""

from shapegam.noise.verdict import Verdict
from shapegam.results.model import Model

_SENTENCES = {
    "model": "the {family} model's own; the data do not contradict it",
    "unchecked": "the {family} model's own; there are too few rows to check it",
    "exact": "the {family} model's own; the fit leaves no residual to check it by",
    "classes": "the {family} model's own, which single outcomes cannot contradict",
    "tally": "the {family} model's own; the weights are read as counts of each outcome",
    "nonrobust": "the {family} model's own, unchecked (cov_type='nonrobust')",
    "density": "from the density of the rows at each quantile",
    "HC1": "robust (HC1), as asked",
    "cluster": "clustered, as asked{clusters}",
    "weighted": "robust, for sampling weights; if they count rows, pass them as freq_weights=",
    "overall": "robust (HC2): the variance is {ratio} times the {family} model's",
    "uneven": "robust (HC2): the variance changes with {where}, "
    "{change} to {ratio} times the model's",
    "tails": "robust (HC2): a residual of {size:.1f} standard deviations is beyond the model",
}


def noise_line(model: Model, verdict: Verdict) -> str:
    """One sentence."""
    names, ratio = [block.term for block in model.spec.blocks for _ in block.names], verdict.ratio
    where = names[verdict.column] if 0 <= verdict.column < len(names) else verdict.term
    sentence = _SENTENCES[verdict.rule].format(
        family=model.loss.name.replace("_", " "),
        clusters=f" ({verdict.clusters:,} clusters)" if verdict.clusters else "",
        ratio=f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}",
        where=where or "a joint term",
        change="up" if ratio > 1 else "down",
        size=ratio**0.5,
    )
    return f"Noise:   {sentence}"
