"""The pairs of options that are not offered, in one table. docs/combinations.md lists the same."""

from __future__ import annotations

from collections.abc import Collection

from hierreg.errors import OptionError
from hierreg.formula.encoder import Encoder
from hierreg.formula.lagged_response import lagged_columns

NOISE = "A noise structure (noise= or noise_by=)"
UNEQUAL_NOISE = "Noise with several variances (noise_by= or noise='unstructured')"
CORRELATED_NOISE = "Correlated noise (noise=)"
LAGGED_RESPONSE = "A lagged response"
KNOWN_SCALE = "A known scale"
PREDICTION_ERROR = "choosing the penalties by gcv, loo, logo or cv"
WISHART = "covariance_prior='wishart'"
BOUNDS = "bounds="
ROBUST = "a robust cov_type"
LASSO = "the lasso"
PATH = "a path"
BIAS_VARIANCE = "bias_variance"
SAVED_MODEL = "model.save, which keeps no rows"
ABSORB = "absorb="
FAMILY = "A family"
FAMILY_ON_DASK = "A family on Dask"
CROSSED = "crossed factors"
NO_POOLING = "lambda_delta=0"
REML = "method='reml'"
UPDATE = "model.update"
_AS_FACTOR = "Write the factor as (1 | firm), and fit with lambda_delta={'firm': 0}."

# Each pair, with what to do instead.
REFUSED: dict[tuple[str, str], str] = {
    (NOISE, PREDICTION_ERROR): "Use method='reml' or 'ml', which estimate the noise too.",
    (NOISE, LASSO): "Use hierreg.ridge, or leave the noise independent.",
    (NOISE, PATH): "Call fit with each penalty, which estimates the noise beside it.",
    (NOISE, BIAS_VARIANCE): "Use res.bootstrap(conditional=True), or res.simulate and refits.",
    (NOISE, SAVED_MODEL): "Save a fit with res.save(path).",
    (CORRELATED_NOISE, LAGGED_RESPONSE): (
        "Both explain the same persistence. Keep one, or add further lags of the response and of "
        "the predictors, which include AR(1) noise as a special case."
    ),
    (LAGGED_RESPONSE, LASSO): "Use hierreg.ridge, which checks the bias of its coefficient.",
    (BOUNDS, ROBUST): "Its intervals rest on the model. For robust tests, fit without bounds.",
    (BOUNDS, BIAS_VARIANCE): "Pass res.unbounded, or compare predictions on other rows.",
    (BOUNDS, PATH): "Call fit with the bounds and each penalty.",
    (BOUNDS, LASSO): "Use hierreg.ridge, whose fit takes bounds.",
    (BOUNDS, ABSORB): _AS_FACTOR,
    (FAMILY, BOUNDS): "Shrink towards the sign that you expect, with prior_mean and lambda_beta.",
    (WISHART, PREDICTION_ERROR): "Use method='reml' or 'ml', or leave covariance_prior out.",
    (KNOWN_SCALE, PREDICTION_ERROR): "Use method='reml' or 'ml', or leave scale out.",
    (UNEQUAL_NOISE, KNOWN_SCALE): "Leave scale out, or give all the variances as weights=1/v.",
    (ABSORB, PREDICTION_ERROR): "Use method='reml'.",
    (ABSORB, LASSO): "Write the factors as terms of the formula, as in C(year).",
    (ABSORB, BIAS_VARIANCE): "Write the factors as terms of the formula, as in C(year).",
    (ABSORB, SAVED_MODEL): "Save a fit with res.save(path).",
    (ABSORB, PATH): "Call fit with each penalty.",
    (FAMILY, NOISE): "Let the intercept and a time trend vary by unit, as in (1 + year | state).",
    (FAMILY, REML): "Leave method out: a family is fitted by maximum likelihood.",
    (FAMILY, PREDICTION_ERROR): "Leave method and cv out, for maximum likelihood.",
    (FAMILY, LASSO): "Use hierreg.ridge, with lambda_beta='auto' to shrink the coefficients.",
    (FAMILY, PATH): "Call fit with each penalty.",
    (FAMILY, BIAS_VARIANCE): "Call fit with each penalty, and compare predictions on other rows.",
    (FAMILY_ON_DASK, CROSSED): "Pass data.compute(), or write the smaller factor as C(year).",
    (FAMILY_ON_DASK, NO_POOLING): "Pass data.compute(), or give lambda_delta a positive value.",
    (FAMILY, UPDATE): "Each fit weights the rows anew, so build the model on all of them.",
    (FAMILY, SAVED_MODEL): "Each fit weights the rows anew, so keep the data.",
}


def options_of(encoder: Encoder) -> list[str]:
    """The options in `REFUSED` that a model was built with."""
    used = {
        CORRELATED_NOISE: encoder.noise != "independent",
        LAGGED_RESPONSE: bool(lagged_columns(encoder)),
        NOISE: encoder.has_noise_structure,
        FAMILY: encoder.design.family is not None,
        ABSORB: bool(encoder.design.absorbed),
        UNEQUAL_NOISE: encoder.noise_by is not None or encoder.noise == "unstructured",
    }
    return [option for option, is_used in used.items() if is_used]


def check_combination(encoder: Encoder, options: Collection[str]) -> None:
    """Refuse any pair in `REFUSED` among a model's own options and some further `options`."""
    used = {*options_of(encoder), *options}
    for (first, second), advice in REFUSED.items():
        if first in used and second in used:
            second = second[0].lower() + second[1:]
            raise OptionError(f"{first} cannot be combined with {second}. {advice}")
