"""Refuse bad options for the covariance of β, before any time goes into a search."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hierreg.data.design import Design
from hierreg.errors import OptionError, listing, read_option
from hierreg.inference.robust.clusters import read_labels
from hierreg.linear.sample import Sample

COV_TYPES = ("nonrobust", "cluster", "CR0", "CR1", "CR2", "CR3")
DF_METHODS = ("satterthwaite", "kenward-roger")


def check_before_fit(
    sample: Sample, method: str, cov_type: Any, cov_kwds: Any, df_method: Any
) -> None:
    """`read_cov_options`, and that the clusters can be read."""
    design = sample.encoder.design
    read_cov_options(design, method, cov_type, cov_kwds, df_method)
    groups = (cov_kwds or {}).get("groups")
    is_factor = isinstance(groups, str) and groups in [factor.name for factor in design.factors]
    if groups is not None and not is_factor:
        read_labels(sample, groups)


def read_cov_options(
    design: Design, method: str, cov_type: Any, cov_kwds: Any, df_method: Any
) -> tuple[str, str | None]:
    """Return `cov_type` and `df_method`, refusing what is wrong whatever the search finds."""
    cov_type = read_option("cov_type", cov_type, COV_TYPES)
    if df_method is not None:
        df_method = read_option("df_method", df_method, DF_METHODS)
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise OptionError(
            f"cov_kwds must be a mapping such as {{'groups': 'firm'}}, not a "
            f"{type(cov_kwds).__name__}."
        )
    if unknown := [key for key in cov_kwds or () if key != "groups"]:
        raise OptionError(f"cov_kwds takes only 'groups', not {listing(unknown)}.")
    if cov_type == "nonrobust" and cov_kwds:
        raise OptionError("cov_kwds names clusters, which need cov_type='cluster'.")
    if cov_type != "nonrobust" and df_method == "kenward-roger":
        raise OptionError(
            f"df_method='kenward-roger' corrects the model's own covariance, and cov_type="
            f"{cov_type!r} has degrees of freedom of its own. Leave one of them out."
        )
    if df_method == "kenward-roger" and method != "reml":
        raise OptionError(
            f"df_method='kenward-roger' is derived for REML estimates, not method={method!r}. "
            "Use method='reml', or the default df_method."
        )
    if cov_type != "nonrobust" and not design.factors and (cov_kwds or {}).get("groups") is None:
        raise OptionError(
            "The model has no groups to cluster by. Name the clusters, as in "
            "cov_kwds={'groups': 'firm'}."
        )
    return "CR2" if cov_type == "cluster" else cov_type, df_method
