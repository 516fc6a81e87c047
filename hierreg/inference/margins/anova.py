"""The F tests of an ANOVA table, and the labels of tests that are only of simple effects."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import DataError, LimitError, OptionError
from hierreg.formula.covariates import is_bare
from hierreg.formula.encoder import Encoder
from hierreg.inference.margins.term_hypotheses import Term, TermEffects, fixed_terms, level_scores
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Fit
from hierreg.linear.sample import Sample
from hierreg.optimize.parameters import BETA

# What keeps `summary_tests` within the summary's time. A clustered test costs the fourth power.
_SUMMARY_TERMS, _SUMMARY_COLUMNS, _SUMMARY_CLUSTERED_COLUMNS = 12, 60, 12


@dataclass(frozen=True)
class TermTest:
    """The F test of one term.

    Attributes
    ----------
    term : str
    statistic, df_num, df_denom, p_value : float
        All but `df_num` are NaN if there is no test.
    at : str
        Where a term that interacts with numbers is tested, such as "x = 0"; otherwise empty.
    note : str
        Why there is no test, or why it is partial; otherwise empty.
    """

    term: str
    statistic: float
    df_num: int
    df_denom: float
    p_value: float
    at: str
    note: str


def term_tests(uncertainty: Uncertainty, sample: Sample, typ: int) -> list[TermTest]:
    """Test each term but the intercept."""
    encoder, terms = sample.encoder, fixed_terms(sample.encoder)
    loadings = cache(lambda: _least_squares_loadings(uncertainty.fit, sample)) if typ == 2 else None
    tested = (term for term in terms if term.columns != (encoder.design.intercept,))
    return [_term_test(uncertainty, encoder, terms, term, loadings) for term in tested]


def summary_tests(uncertainty: Uncertainty, encoder: Encoder) -> list[TermTest]:
    """The Type III tests that a summary shows: none unless a term has several columns.

    A long model leaves out the terms whose test is their coefficient's. A large term is listed
    without its test, which would cost more than the rest of the summary.
    """
    terms, tests = fixed_terms(encoder), []
    if all(len(term.columns) == 1 for term in terms):
        return []
    most = _SUMMARY_CLUSTERED_COLUMNS if uncertainty.n_clusters else _SUMMARY_COLUMNS
    for term in (term for term in terms if term.variables):
        outer = [other for other in terms if other.contains(term)]
        if len(terms) > _SUMMARY_TERMS and len(term.columns) == 1 and not outer:
            continue
        if len(term.columns) > most or sum(len(t.columns) for t in outer) > 4 * _SUMMARY_COLUMNS:
            note = "too large to test here; call anova()."
            tests.append(
                TermTest(term.name, math.nan, len(term.columns), math.nan, math.nan, "", note)
            )
        else:
            tests.append(_term_test(uncertainty, encoder, terms, term, None))
    return tests


def tests_to_save(uncertainty: Uncertainty, encoder: Encoder) -> dict[str, Floats]:
    """The summary's tests, if they may need clusters or periods, which a file does not keep."""
    tests = [] if uncertainty.cov_type == "nonrobust" else summary_tests(uncertainty, encoder)
    return {
        test.term: np.array([test.statistic, test.df_num, test.df_denom, test.p_value])
        for test in tests
        if not math.isnan(test.p_value)
    }


def _term_test(
    uncertainty: Uncertainty,
    encoder: Encoder,
    terms: list[Term],
    term: Term,
    loadings: Callable[[], Floats] | None,
) -> TermTest:
    effects = TermEffects(encoder, terms, term, [other for other in terms if other.contains(term)])
    contrasts = effects.hypothesis(uncertainty.fit.coefficients.estimability, loadings)
    saved = uncertainty.saved_tests.get(term.name) if loadings is None else None
    result, note = _test(uncertainty, contrasts, effects.n_own, saved)
    others = [other for other in terms if other.variables > term.variables]
    at = _at_zero(encoder, {v for other in others for v in other.numbers - term.variables})
    return TermTest(term.name, *result, ", ".join(at), note)


def _test(
    uncertainty: Uncertainty, contrasts: Floats, n_effects: int, saved: Floats | None
) -> tuple[tuple[float, int, float, float], str]:
    """The test of (m, p) contrasts, and a note on it."""
    if not len(contrasts):
        return (math.nan, 0, math.nan, math.nan), "the data cannot tell it from other terms."
    note = ""
    if len(contrasts) < n_effects:
        note = f"the data can estimate {len(contrasts)} of its {n_effects} contrasts."
    contrasts = contrasts[(contrasts @ uncertainty.fit.beta_loadings).any(axis=1)]
    if not len(contrasts):
        return (math.nan, 0, math.nan, math.nan), "an infinite penalty holds it fixed."
    if saved is not None:
        return (saved[0], int(saved[1]), saved[2], saved[3]), note
    try:
        return uncertainty.joint_test(contrasts, np.zeros(len(contrasts))), note
    except (DataError, LimitError, OptionError) as error:
        return (math.nan, len(contrasts), math.nan, math.nan), str(error)


def _least_squares_loadings(fit: Fit, sample: Sample) -> Floats:
    """(p, k): L such that LL' is the inverse of X'WX, the columns that are aliased left out.

    With a penalty on β, or absorbed or unpenalised groups that least squares would have to fit as
    well, the fit's own covariance takes its place. With a family, that is the covariance of the
    maximum likelihood estimates, as in the Type II Wald tests of Fox and Weisberg's car.
    """
    if fit.generalised is not None:
        from hierreg.inference.generalised.working import inflation

        return fit.beta_loadings @ inflation(fit)
    has_free_groups = fit.design.absorbed or any(prior.flat.any() for prior in fit.priors[:BETA])
    if has_free_groups or not fit.priors[BETA].flat.all():
        return fit.beta_loadings
    if sample.exog_factor is None:
        raise OptionError(
            "Type II tests need the cross-products of the columns, which a file of format version "
            "1 does not hold. Use typ=3, or fit the model again."
        )
    kept = ~fit.coefficients.estimability.aliased
    loadings = np.zeros((len(kept), np.count_nonzero(kept)))
    loadings[kept] = np.linalg.inv(np.linalg.qr(sample.exog_factor[:, kept], mode="r"))
    return loadings


def _at_zero(encoder: Encoder, numbers: set[int]) -> list[str]:
    return [f"{encoder.variables[v].expression.name} = 0" for v in sorted(numbers)]


def simple_effects(encoder: Encoder) -> dict[str, str]:
    """For each term whose coefficients hold only at certain values of others, those values."""
    terms, found = fixed_terms(encoder), {}
    for term in (term for term in terms if term.variables):
        others = [other for other in terms if other.variables > term.variables]
        parts = {p for other in others for j in other.columns for p in encoder.matrix_columns[j]}
        places = []
        for factor in sorted({f for other in others for f in other.factors} - term.variables):
            variable = encoder.variables[factor]
            assert variable.levels is not None
            matrix = np.array([level_scores(encoder, p) for p in parts if p.variable == factor])
            expression = variable.expression
            name = expression.columns[0] if is_bare(expression) else expression.name
            if len(reference := variable.levels[~matrix.any(axis=0)]):
                places.append(f"{name} = {reference[0]}")
            # Contrasts that sum to zero average over the levels, and full coding involves them all.
            elif np.abs(matrix.mean(axis=1)).max() > 1e-10 and len(matrix) < len(variable.levels):
                places.append(f"the contrasts of {name} = 0")
        places += _at_zero(encoder, {v for other in others for v in other.numbers - term.variables})
        if places:
            found[term.name] = ", ".join(places)
    return found
