"""A family's link as the scale of marginal means and effects."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from hierreg.arrays import Floats
from hierreg.data.design import FamilyChoice
from hierreg.families.family import make_family
from hierreg.inference.margins.scales import InverseLink, ratios


def _logit_slope(eta: Floats) -> Floats:
    return np.asarray(special.expit(eta) * special.expit(-eta))


def _probit_slope(eta: Floats) -> Floats:
    return np.asarray(np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi))


def _cloglog_slope(eta: Floats) -> Floats:
    return np.asarray(np.exp(eta - np.exp(np.minimum(eta, 300))))


_SLOPES: dict[str, Callable[[Floats], Floats]] = {
    "logit": _logit_slope,
    "probit": _probit_slope,
    "cloglog": _cloglog_slope,
    "log": np.exp,
}


def inverse_link(choice: FamilyChoice) -> InverseLink:
    """From the linear predictor to the mean, and from its differences to ratios."""
    name = "probability" if choice.name == "binomial" else "mean"
    of_differences = ratios(choice.ratio) if choice.ratio else None
    return InverseLink(name, make_family(choice).mean, _SLOPES[choice.link], of_differences)
