"""Type II and Type III hypotheses for the terms of a formula, whatever their coding.

The definitions are Goodnight's (1980), which SAS and lmerTest follow. A term *contains* another if
it has the same numeric variables and more factors. A term's hypothesis consists of the estimable
functions that involve only itself and the terms that contain it, and that are orthogonal to those
that involve only the latter. The two types differ in what orthogonal means. For Type III it refers
to the weights on the cells, and for Type II to the covariance that least squares would give.

Every function is written in *effects*: differences between the levels of some factors, averaged
equally over the other factors. These mean the same under any contrasts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import combinations

import numpy as np
from scipy.linalg import block_diag

from hierreg.arrays import Floats
from hierreg.errors import DataError, LimitError, OptionError
from hierreg.formula.covariates import in_label_order, is_bare
from hierreg.formula.encoder import Encoder
from hierreg.formula.model_matrix import VariableColumn
from hierreg.inference.margins.grid import part_values
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Fit
from hierreg.linear.sample import Sample
from hierreg.optimize.parameters import BETA
from hierreg.pls.estimability import Estimability

# What keeps `summary_tests` within the summary's time. A clustered test costs the fourth power.
_SUMMARY_TERMS, _SUMMARY_COLUMNS, _SUMMARY_CLUSTERED_COLUMNS = 12, 60, 12


@dataclass(frozen=True)
class Term:
    """A term of the fixed effects.

    Attributes
    ----------
    name : str
    columns : tuple of int
        Its positions in β.
    factors : tuple of int
        Its categorical variables, as positions in the encoder's.
    numbers : frozenset of int
        Its numeric variables.
    """

    name: str
    columns: tuple[int, ...]
    factors: tuple[int, ...]
    numbers: frozenset[int]

    @cached_property
    def variables(self) -> frozenset[int]:
        """All its variables."""
        return self.numbers.union(self.factors)

    def contains(self, other: Term) -> bool:
        """Whether it has the other's numeric variables, its factors, and further factors."""
        return self.numbers == other.numbers and set(self.factors) > set(other.factors)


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


def fixed_terms(encoder: Encoder) -> list[Term]:
    """The terms that have columns in β, the intercept included."""
    design, terms = encoder.design, []
    for name, positions in design.terms.items():
        if columns := tuple(j for j in positions if j < design.n_exog):
            # Patsy codes a:b without a and b as two sets of columns, of which one lacks a factor.
            longest = max((encoder.matrix_columns[j] for j in columns), key=len)
            variables = [part.variable for part in longest]
            factors = tuple(v for v in variables if encoder.variables[v].levels is not None)
            terms.append(Term(name, columns, factors, frozenset(variables).difference(factors)))
    return terms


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


def _term_test(
    uncertainty: Uncertainty,
    encoder: Encoder,
    terms: list[Term],
    term: Term,
    loadings: Callable[[], Floats] | None,
) -> TermTest:
    effects = _Effects(encoder, terms, term, [other for other in terms if other.contains(term)])
    contrasts = effects.hypothesis(uncertainty.fit.coefficients.estimability, loadings)
    result, note = _test(uncertainty, contrasts, effects.n_own)
    others = [other for other in terms if other.variables > term.variables]
    at = _at_zero(encoder, {v for other in others for v in other.numbers - term.numbers})
    return TermTest(term.name, *result, ", ".join(at), note)


def _test(
    uncertainty: Uncertainty, contrasts: Floats, n_effects: int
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
    try:
        return uncertainty.joint_test(contrasts, np.zeros(len(contrasts))), note
    except (DataError, LimitError) as error:
        return (math.nan, len(contrasts), math.nan, math.nan), str(error)


class _Effects:
    """The effects of one term, followed by those of the `outer` terms that contain it."""

    def __init__(self, encoder: Encoder, terms: list[Term], term: Term, outer: list[Term]) -> None:
        self._encoder, self._term = encoder, term
        self._family = [other for other in terms if other.numbers == term.numbers]
        # An effect that some other term has, as a has that of a:b's first factor, is not its own.
        rest = [other for other in self._family if other is not term and other not in outer]
        subsets = {
            frozenset(subset): subset
            for each in (*outer, term)
            for size in range(0 if term.numbers else 1, len(each.factors) + 1)
            for subset in combinations(each.factors, size)
            if not any(set(subset) <= set(other.factors) for other in rest)
        }
        own = [subset for key, subset in subsets.items() if key <= set(term.factors)]
        self._subsets = own + [subset for subset in subsets.values() if subset not in own]
        self._numeric_parts = list(dict.fromkeys(map(self._numeric_part, term.columns)))
        blocks = [self._rows(subset) for subset in self._subsets]
        self.n_own = sum(len(block) for block in blocks[: len(own)])
        self._effects = np.vstack([np.empty((0, encoder.design.n_exog)), *blocks])

    def _numeric_part(self, j: int) -> frozenset[VariableColumn]:
        parts = self._encoder.matrix_columns[j]
        return frozenset(part for part in parts if part.variable in self._term.numbers)

    def _n_levels(self, factor: int) -> int:
        levels = self._encoder.variables[factor].levels
        assert levels is not None
        return len(levels)

    def _rows(self, subset: tuple[int, ...]) -> Floats:
        """(m, p): the differences in the factors of `subset`, for each numeric column."""
        size = math.prod(self._n_levels(factor) - 1 for factor in subset)
        rows = np.zeros((len(self._numeric_parts), size, self._encoder.design.n_exog))
        scores = cache(lambda part: _scores(self._encoder, part))
        # Differences are from the level that sorts first, so the order of levels does not matter.
        orders = {}
        for factor in subset:
            levels = self._encoder.variables[factor].levels
            assert levels is not None
            ordered = levels.is_monotonic_increasing
            orders[factor] = slice(None) if ordered else levels.get_indexer(in_label_order(levels))
        for j in (j for other in self._family for j in other.columns):
            parts = {p.variable: p for p in self._encoder.matrix_columns[j]}
            numeric = self._numeric_part(j)
            if not parts.keys() >= set(subset) or numeric not in self._numeric_parts:
                continue
            column = np.ones(1)
            for factor in subset:
                values = scores(parts[factor])[orders[factor]]
                column = np.outer(values[1:] - values[0], column).ravel()
            for factor in parts.keys() - self._term.numbers - set(subset):
                column = column * scores(parts[factor]).mean()
            rows[self._numeric_parts.index(numeric), :, j] = column
        return rows.reshape(-1, rows.shape[2])

    def _cell_products(self) -> Floats:
        """(m, m): the inner products of the effects' weights on the cells of all terms."""
        blocks = []
        for subset in self._subsets:
            weight = sum(
                1 / math.prod(self._n_levels(f) for f in other.factors if f not in subset)
                for other in self._family
                if set(subset) <= set(other.factors)
            )
            grams = [np.eye(self._n_levels(factor) - 1) + 1 for factor in reversed(subset)]
            blocks.append(reduce(np.kron, grams, weight * np.eye(len(self._numeric_parts))))
        return np.asarray(block_diag(*blocks))

    def hypothesis(
        self, estimability: Estimability, loadings: Callable[[], Floats] | None
    ) -> Floats:
        """(m, p): the Type III contrasts or, given least squares' (p, k) `loadings`, Type II's."""
        effects, n_own = self._effects, self.n_own
        is_outermost = n_own == len(effects)
        if not estimability.null.size and (loadings is None or is_outermost):
            return effects[:n_own][estimability.testable(effects[:n_own])]
        # Rows of these two hold weights on the effects.
        inner = _estimable_mixtures(effects, estimability)
        if not is_outermost:
            outer = _estimable_mixtures(effects[n_own:], estimability)
            outer = np.hstack([np.zeros((len(outer), n_own)), outer])
        inner = _echelon(inner, n_own)
        if is_outermost or not len(inner):
            return np.asarray(inner @ effects)
        if loadings is None:
            root = np.linalg.cholesky(self._cell_products())
        else:
            root = effects @ loadings()
        if len(outer):
            inner -= np.linalg.lstsq((outer @ root).T, (inner @ root).T, rcond=1e-10)[0].T @ outer
        if loadings is not None:
            # Satterthwaite's degrees of freedom depend a little on the basis. As in sequential
            # least squares, each contrast is made uncorrelated with those after it.
            for i in range(len(inner) - 1, 0, -1):
                if (last := inner[i] @ root).any():
                    inner[:i] -= np.outer(inner[:i] @ (root @ last) / (last @ last), inner[i])
        contrasts = inner @ effects
        return np.asarray(
            contrasts if estimability.null.size else contrasts[estimability.testable(contrasts)]
        )


def _estimable_mixtures(effects: Floats, estimability: Estimability) -> Floats:
    """(k, m): an orthonormal basis of the weights that make (m, p) effects estimable."""
    if not estimability.null.size:
        return np.eye(len(effects))
    p = effects.shape[1]
    tolerance = (np.abs(effects) @ (1 / estimability.sizes[:p])).max(initial=0)
    axes, lengths, _ = np.linalg.svd(effects @ estimability.null[:p])
    return np.asarray(axes[:, np.count_nonzero(lengths > tolerance) :].T)


def _echelon(rows: Floats, n_leading: int) -> Floats:
    """The reduced row echelon form, without the rows that are zero in the leading columns."""
    rows, rank = rows.copy(), 0
    for j in range(n_leading):
        if rank < len(rows) and np.abs(column := rows[rank:, j]).max() > 1e-7:
            pivot = rank + int(np.abs(column).argmax())
            rows[[rank, pivot]] = rows[[pivot, rank]]
            leading = rows[rank] / rows[rank, j]
            touched = np.flatnonzero(rows[:, j])
            rows[touched] -= np.outer(rows[touched, j], leading)
            rows[rank], rank = leading, rank + 1
    return rows[:rank]


def _least_squares_loadings(fit: Fit, sample: Sample) -> Floats:
    """(p, k): L such that LL' is the inverse of X'WX, the columns that are aliased left out.

    With a penalty on β, or absorbed or unpenalised groups that least squares would have to fit as
    well, the fit's own covariance takes its place.
    """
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


def _scores(encoder: Encoder, part: VariableColumn) -> Floats:
    """(levels,): one column of a factor's contrast matrix."""
    levels = encoder.variables[part.variable].levels
    assert levels is not None
    return part_values(part, np.arange(len(levels)), is_factor=True)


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
            matrix = np.array([_scores(encoder, p) for p in parts if p.variable == factor])
            expression = variable.expression
            name = expression.columns[0] if is_bare(expression) else expression.name
            if len(reference := variable.levels[~matrix.any(axis=0)]):
                places.append(f"{name} = {reference[0]}")
            # Contrasts that sum to zero average over the levels, and full coding involves them all.
            elif np.abs(matrix.mean(axis=1)).max() > 1e-10 and len(matrix) < len(variable.levels):
                places.append(f"the contrasts of {name} = 0")
        places += _at_zero(encoder, {v for other in others for v in other.numbers - term.numbers})
        if places:
            found[term.name] = ", ".join(places)
    return found
