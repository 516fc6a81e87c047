"""A ridge fit as unlabelled arrays, and the steps from reduced rows to one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierreg.arrays import Bools, Floats, Ints
from hierreg.criteria.likelihood import Likelihood
from hierreg.criteria.protocol import Criterion
from hierreg.data.design import Design
from hierreg.errors import DataError, OptionError
from hierreg.linear import checks
from hierreg.linear.spanned import drop_spanned_deviations
from hierreg.optimize.methods import minimise
from hierreg.optimize.newton import ExactFitError
from hierreg.optimize.parameters import ParameterSpace, Theta
from hierreg.optimize.search import SearchRecord, UnidentifiedError
from hierreg.pls.edf import EffectiveDf, effective_df
from hierreg.pls.estimability import Estimability
from hierreg.pls.posterior import Posterior, null_directions, settle, stack
from hierreg.pls.prior import Prior
from hierreg.pls.rank import uninformed_terms
from hierreg.pls.reduction import Reduced
from hierreg.pls.solution import Solution
from hierreg.pls.system import System
from hierreg.pls.threads import one_blas_thread
from hierreg.priors import Specification


@dataclass(frozen=True)
class Coefficients:
    """What any fit, ridge or lasso, needs in order to predict.

    Attributes
    ----------
    design : Design
        Its factors list only the columns that did get a deviation.
    coefs : (t,) array
        β, then each factor's deviations by term and then by group. Aliased coefficients are zero.
    group_sizes : tuple of (G,) arrays
        Rows per group.
    prior_only : tuple of (q, G) arrays
        The deviations on which their group has no information of its own.
    parents : dict of (int, int) to (G,) array
        For each factor and one that it is nested in, each group's parent.
    nobs : int
    estimability : Estimability
    """

    design: Design
    coefs: Floats
    group_sizes: tuple[Ints, ...]
    prior_only: tuple[Bools, ...]
    parents: dict[tuple[int, int], Ints]
    nobs: int
    estimability: Estimability

    @classmethod
    def from_system(
        cls, design: Design, system: System, coefs: Floats, estimability: Estimability
    ) -> Coefficients:
        """Add to (β, δ) what the reduced rows say of the groups."""
        reduced = system.reduced
        sizes = tuple(np.bincount(codes, reduced.counts).astype(np.intp) for codes in reduced.codes)
        prior_only = tuple(
            uninformed_terms(reduced, k, factor.columns) for k, factor in enumerate(design.factors)
        )
        return cls(
            design, coefs, sizes, prior_only, system.hierarchy.parents, reduced.nobs, estimability
        )

    @cached_property
    def starts(self) -> list[int]:
        """Where in (β, δ) each factor's deviations start, and where the last ones end."""
        sizes = [len(factor.columns) * len(factor.labels) for factor in self.design.factors]
        return [int(start) for start in np.cumsum([self.design.n_exog, *sizes])]

    @property
    def beta(self) -> Floats:
        """(p,)."""
        return self.coefs[: self.design.n_exog]

    @property
    def params(self) -> Floats:
        """(p,): β as it is reported, with NaN for the aliased columns."""
        return self.estimability.mask(self.beta)

    def deviations(self, k: int) -> Floats:
        """(q, G) for factor k."""
        deviations = self.coefs[self.starts[k] : self.starts[k + 1]]
        return deviations.reshape(len(self.design.factors[k].columns), -1)


class Solved:
    """The factorisation behind a fit, which is not saved with it.

    Attributes
    ----------
    space : ParameterSpace
    theta : Theta
        Where in the space the fit is; empty if all penalties were given.
    solution : Solution
    """

    def __init__(self, space: ParameterSpace, theta: Theta, solution: Solution) -> None:
        self.space, self.theta, self.solution = space, theta, solution

    @cached_property
    def posterior(self) -> Posterior:
        """The joint covariance of (β, δ), over σ²."""
        return Posterior.from_solution(self.solution)


@dataclass(frozen=True)
class Fit:
    """The numbers of a ridge fit.

    Attributes
    ----------
    coefficients : Coefficients
    specification : Specification
        What was given, as a penalty or as a variance, and what was estimated.
    priors : tuple of Prior
        Those that the fit is under: each factor's, then β's.
    method : str
    search : SearchRecord or None
        None if all penalties were given.
    edf_parts : EffectiveDf
    rss, scale, llf : float
        An exact fit has a `scale` of 0 and an `llf` of NaN.
    n_parameters : int
        As AIC counts them: flat coefficients, estimated variances and covariances, and σ².
    source : Solved or Posterior
        A loaded fit has only the posterior.
    folds : sequence of (train, test) row positions
        Those of the method "cv", which a refit uses again. Not saved.
    """

    coefficients: Coefficients
    specification: Specification
    priors: tuple[Prior, ...]
    method: str
    search: SearchRecord | None
    edf_parts: EffectiveDf
    rss: float
    scale: float
    llf: float
    n_parameters: int
    source: Solved | Posterior
    folds: Sequence[tuple[Ints, Ints]] = ()

    @property
    def design(self) -> Design:
        """The design, with only the columns that did get a deviation."""
        return self.coefficients.design

    @property
    def posterior(self) -> Posterior:
        """The joint covariance of (β, δ), over σ²."""
        return self.source.posterior if isinstance(self.source, Solved) else self.source

    def solved(self, purpose: str) -> Solved:
        """The factorisation, or an error saying that `purpose` needs it."""
        if not isinstance(self.source, Solved):
            raise needs_rows(purpose)
        return self.source

    @cached_property
    def beta_loadings(self) -> Floats:
        """(p, ·): L with LL' the model's covariance of β, over σ²."""
        if isinstance(self.source, Solved) and not self.source.solution.flat.n_flat_deviations:
            return self.source.solution.beta_loadings
        return self.posterior.beta_loadings


def needs_rows(purpose: str) -> OptionError:
    """The error for asking a fit that holds no rows for something that needs them."""
    return OptionError(
        f"{purpose} needs the training rows, which this fit does not hold: it was loaded from a "
        "file, or updated with new rows. Fit the model on the data again."
    )


def make_space(design: Design, reduced: Reduced, specification: Specification) -> ParameterSpace:
    """Check that the data support the priors, and prepare to solve under them."""
    system = System(reduced, design.n_exog, [factor.columns for factor in design.factors])
    checks.check_system(design, system, specification)
    try:
        return ParameterSpace(
            system, specification.given, specification.components, specification.prior_mean
        )
    except np.linalg.LinAlgError as error:
        raise DataError(
            "With lambda_delta = 0 for several factors, their deviations cannot be told apart: "
            "one factor is nested in another, or the rows fall into sets that share no group. "
            "Leave out a factor that another is nested in, since the inner one's effects include "
            "its own. Otherwise write the factor with fewer groups as a term, as in `C(year)`."
        ) from error


@one_blas_thread()
def fit_reduced(
    design: Design,
    reduced: Reduced,
    specification: Specification,
    method: str,
    criterion: Criterion,
) -> Fit:
    """Estimate what is to be estimated by the `criterion` that `method` names, and solve."""
    checks.check_magnitudes(design, reduced)
    checks.check_method_suits(specification, method)
    design, specification = drop_spanned_deviations(design, reduced, specification)
    space = make_space(design, reduced, specification)
    try:
        if specification.components:
            end, record = minimise(space, criterion)
            return read_fit(
                design, specification, Solved(space, end.theta, end.solution), method, record
            )
        return read_fit(design, specification, Solved(space, [], space.solve([])), method, None)
    except UnidentifiedError as error:
        raise checks.explain_unidentified(design, error) from None
    except ExactFitError:
        raise DataError(
            f"The fit is exact: the model leaves no noise in {design.endog_name!r}, so there is "
            "none to estimate the penalties from. Check that the response is not constant or a "
            "function of the predictors and groups. With more coefficients than rows, those can "
            "also take up all the noise. Use fewer, or give the penalties as numbers."
        ) from None
    except np.linalg.LinAlgError as error:
        raise DataError(
            "With crossed factors, a penalty must be 0 or at least 1e-16 of a group's sum of "
            "squares in its column. Centre or rescale the varying predictors, or give a larger one."
        ) from error


def fitted_coefs(solution: Solution) -> Floats:
    """(t,): the fitted (β, δ), in which unpenalised deviations sum to zero."""
    coefs = stack(solution.beta[:, None], solution.cov_factors, [u[None] for u in solution.u])[:, 0]
    return settle(coefs, null_directions(solution), len(solution.beta_loadings))


def read_fit(
    design: Design,
    specification: Specification,
    solved: Solved,
    method: str,
    record: SearchRecord | None,
) -> Fit:
    """Collect the numbers that every user of a solution needs."""
    solution = solved.solution
    coefs = fitted_coefs(solution)
    estimability = Estimability.from_flat(solution.system, solution.flat, solution.priors)
    edf_parts = effective_df(solution, lambda: solved.posterior)
    nobs, restricted = solution.system.reduced.nobs, method != "ml"
    if solution.penalised_rss <= solved.space.rounding_rss or solution.n_free(True) == 0:
        rss, scale, llf = 0.0, 0.0, math.nan
    else:
        rss, llf = solution.rss, -Likelihood(restricted).value(solution) / 2
        df_resid = nobs - edf_parts.total
        # With almost no rows to spare, both RSS and n - edf are lost to rounding.
        profiled = solution.penalised_rss / solution.n_free(restricted)
        scale = rss / df_resid if restricted and df_resid > 1e-9 * nobs and rss else profiled
    n_variances = sum(c.size * (c.size + 1) // 2 for c in specification.components)
    return Fit(
        coefficients=Coefficients.from_system(design, solution.system, coefs, estimability),
        specification=specification,
        priors=(*solution.priors, solution.beta_prior),
        method=method,
        search=record,
        edf_parts=edf_parts,
        rss=rss,
        scale=scale,
        llf=llf,
        n_parameters=nobs - solution.n_free(True) + n_variances + 1,
        source=solved,
    )
