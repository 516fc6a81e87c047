"""Every value that `cov_type` may take."""

from __future__ import annotations

from hierreg.data.design import Design
from hierreg.inference.cov_types.cluster import CR0, CR1, CR2, CR3
from hierreg.inference.cov_types.driscoll_kraay import DriscollKraay
from hierreg.inference.cov_types.generalised import InverseHessian
from hierreg.inference.cov_types.heteroskedastic import HC0, HC1, HC2, HC3
from hierreg.inference.cov_types.nonrobust import Nonrobust
from hierreg.inference.cov_types.protocol import CovType

# Each class stands under its own `name`, by which saved fits find it, and under any other spelling.
COV_TYPES: dict[str, type[CovType]] = {
    "nonrobust": Nonrobust,
    "cluster": CR2,
    "CR0": CR0,
    "CR1": CR1,
    "CR2": CR2,
    "CR3": CR3,
    "HC0": HC0,
    "HC1": HC1,
    "HC2": HC2,
    "HC3": HC3,
    "driscoll-kraay": DriscollKraay,
}


def cov_type_for(name: str, design: Design) -> type[CovType]:
    """The class for a name in `COV_TYPES`. A family has a model-based covariance of its own."""
    return InverseHessian if design.family and name == Nonrobust.name else COV_TYPES[name]
