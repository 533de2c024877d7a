"""Losses: all that is particular to a kind of response. A new one is a line of `LOSSES`."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from shapegam.errors import InputError, check_choice
from shapegam.losses.base import Loss
from shapegam.losses.classes import Binomial, Logistic, Multinomial
from shapegam.losses.counts import LogPoisson, NegativeBinomial, Poisson
from shapegam.losses.cox import Cox
from shapegam.losses.gaussian import Gaussian, LeastSquares
from shapegam.losses.glm import GLM, LINKS, statsmodels_families
from shapegam.losses.positive import Gamma, InverseGaussian
from shapegam.losses.quantile import Pinball
from shapegam.losses.tweedie import Tweedie

LOSSES: dict[str, Callable[[], Loss]] = {
    "gaussian": LeastSquares,
    "binomial": Logistic,
    "poisson": LogPoisson,
    "multinomial": Multinomial,
    "gamma": Gamma.of,
    "tweedie": partial(Tweedie.of, parameter=1.5, estimated=True),
    "negative_binomial": partial(NegativeBinomial.of, parameter=0.1, estimated=True),
    "cox": Cox,
    "quantile": Pinball,
}
_KINDS = Gaussian, Binomial, Poisson, Gamma, Tweedie, NegativeBinomial, InverseGaussian
_LINKED: dict[str, type[GLM]] = {kind.name: kind for kind in _KINDS}


def resolve_loss(family: Any) -> Loss:
    """The loss for a name or for a statsmodels family."""
    if isinstance(family, Loss):
        return family
    if isinstance(family, str):
        check_choice("family", family, LOSSES)
        return LOSSES[family]()
    for name, kind in _LINKED.items():
        if isinstance(family, getattr(statsmodels_families(), kind.statsmodels_name)):
            linked, usual = kind(copy.copy(family)), LOSSES.get(name, Loss)()
            linked.glm.n = 1  # a fit by statsmodels leaves its numbers of trials behind
            return usual if usual.canonical and usual.link_name == linked.link_name else linked
    kinds = "a name such as 'binomial' nor a statsmodels family such as sm.families.Binomial()"
    raise InputError(f"family={family!r} is neither {kinds}.")


def restore_loss(name: str, link: str | None = None, link_arguments: Any = (), **rest: Any) -> Loss:
    """The loss of a `Loss.state`."""
    if link is None:
        return resolve_loss(name).restored(**rest)
    check_choice("link", link, LINKS)
    return _LINKED[name].of(getattr(statsmodels_families().links, link)(*link_arguments), **rest)
