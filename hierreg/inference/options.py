"""Read and check the arguments `cov_type`, `cov_kwds` and `df_method`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hierreg.errors import OptionError, listing, read_option
from hierreg.inference.cov_types.protocol import CovType
from hierreg.inference.cov_types.table import COV_TYPES, cov_type_for
from hierreg.linear.sample import Sample


def read_cov_options(
    sample: Sample, method: str, cov_type: Any, cov_kwds: Any, df_method: Any
) -> tuple[type[CovType], dict[str, Any], str | None]:
    """Return the class for `cov_type`, `cov_kwds` as a dict, and `df_method` in its own spelling.

    This needs no fit, so a model calls it before any time goes into the search.
    """
    cov_type = read_option("cov_type", cov_type, list(COV_TYPES))
    chosen = cov_type_for(cov_type, sample.encoder.design)
    if df_method is not None:
        df_methods = dict.fromkeys(name for each in COV_TYPES.values() for name in each.df_methods)
        df_method = read_option("df_method", df_method, list(df_methods))
        if df_method not in chosen.df_methods:
            raise OptionError(
                f"df_method={df_method!r} corrects the model's own covariance, and cov_type="
                f"{cov_type!r} has degrees of freedom of its own. Leave one of them out."
            )
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise OptionError(
            f"cov_kwds must be a mapping such as {{'groups': 'firm'}}, not a "
            f"{type(cov_kwds).__name__}."
        )
    cov_kwds = dict(cov_kwds or {})
    keywords = list(dict.fromkeys(key for each in COV_TYPES.values() for key in each.keywords))
    if unknown := [key for key in cov_kwds if key not in keywords]:
        raise OptionError(f"cov_kwds takes only {listing(keywords)}, not {listing(unknown)}.")
    chosen.check_before_fit(sample, method, cov_kwds, df_method)
    if unused := [key for key in cov_kwds if key not in chosen.keywords]:
        advice = " Clusters need cov_type='cluster'." if "groups" in unused else ""
        raise OptionError(f"cov_type={cov_type!r} takes no {listing(unused)} in cov_kwds.{advice}")
    return chosen, cov_kwds, df_method


def keywords_for(cov_type: Any, cov_kwds: Mapping[str, Any]) -> dict[str, Any]:
    """Those of another fit's `cov_kwds` that a `cov_type` reads."""
    keywords = COV_TYPES[read_option("cov_type", cov_type, list(COV_TYPES))].keywords
    return {key: value for key, value in cov_kwds.items() if key in keywords}
