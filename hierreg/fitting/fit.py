"""A ridge fit as unlabelled arrays, and the steps from reduced rows to one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.design import Design
from hierreg.errors import DataError, OptionError
from hierreg.fitting import checks
from hierreg.priors import Specification
from hierreg.solver import rank
from hierreg.solver.freedom import Freedom, degrees_of_freedom
from hierreg.solver.posterior import Posterior, null_directions, settle, stack
from hierreg.solver.prior import Prior
from hierreg.solver.reduction import Reduced
from hierreg.solver.solution import Solution
from hierreg.solver.system import System
from hierreg.solver.threads import one_blas_thread
from hierreg.tuning.criterion import Criterion
from hierreg.tuning.likelihood import Likelihood
from hierreg.tuning.methods import minimise
from hierreg.tuning.newton import ExactFitError
from hierreg.tuning.search import SearchRecord, UnidentifiedError
from hierreg.tuning.space import Point, Space


@dataclass(frozen=True)
class Coefficients:
    """What any fit, ridge or lasso, needs in order to predict.

    Attributes
    ----------
    design : Design
        Its factors list only the columns that did get a deviation.
    theta : (t,) array
        β, then each factor's deviations by term and then by group.
    group_sizes : tuple of (G,) arrays
        Rows per group.
    parents : dict of (int, int) to (G,) array
        For each factor and one that it is nested in, each group's parent.
    nobs : int
    """

    design: Design
    theta: Floats
    group_sizes: tuple[Ints, ...]
    parents: dict[tuple[int, int], Ints]
    nobs: int

    @classmethod
    def from_system(cls, design: Design, system: System, theta: Floats) -> Coefficients:
        """Add to θ what the reduced rows say of the groups."""
        reduced = system.reduced
        sizes = tuple(np.bincount(codes, reduced.counts).astype(np.intp) for codes in reduced.codes)
        return cls(design, theta, sizes, system.hierarchy.parents, reduced.nobs)

    @cached_property
    def starts(self) -> list[int]:
        """Where in θ each factor's deviations start, and where the last ones end."""
        sizes = [len(factor.columns) * len(factor.labels) for factor in self.design.factors]
        return [int(start) for start in np.cumsum([self.design.n_exog, *sizes])]

    @property
    def beta(self) -> Floats:
        """(p,)."""
        return self.theta[: self.design.n_exog]

    def deviations(self, k: int) -> Floats:
        """(q, G) for factor k."""
        deviations = self.theta[self.starts[k] : self.starts[k + 1]]
        return deviations.reshape(len(self.design.factors[k].columns), -1)


class Solved:
    """The factorisation behind a fit, which is not saved with it.

    Attributes
    ----------
    space : Space
    point : Point
        Where in the space the fit is; empty if all penalties were given.
    solution : Solution
    """

    def __init__(self, space: Space, point: Point, solution: Solution) -> None:
        self.space, self.point, self.solution = space, point, solution

    @cached_property
    def posterior(self) -> Posterior:
        """The joint covariance of θ, over σ²."""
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
    freedom : Freedom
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
    freedom: Freedom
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
        """The joint covariance of θ, over σ²."""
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


def drop_constant_columns(
    design: Design, reduced: Reduced, specification: Specification
) -> tuple[Design, Specification]:
    """In `y ~ x | g`, estimate no deviation for a column that only repeats the groups' levels."""
    factors = list(design.factors)
    for k, factor in enumerate(factors):
        if not factor.implicit or not (estimated := specification.estimated_terms(k)):
            continue
        constant = rank.constant_within(reduced, k, factor.columns)
        constant &= [column != design.intercept for column in factor.columns]
        dropped = set(estimated).intersection(np.flatnonzero(constant).tolist())
        if dropped and rank.span_the_ones(reduced, np.compress(~constant, factor.columns).tolist()):
            kept = [j for j in range(len(factor.columns)) if j not in dropped]
            blocks = [tuple(kept.index(j) for j in block if j in kept) for block in factor.blocks]
            columns = tuple(factor.columns[j] for j in kept)
            factors[k] = replace(factor, columns=columns, blocks=tuple(filter(None, blocks)))
            specification = specification.keep_terms(k, kept)
    return replace(design, factors=tuple(factors)), specification


def make_space(design: Design, reduced: Reduced, specification: Specification) -> Space:
    """Check that the data support the priors, and prepare to solve under them."""
    system = System(reduced, design.n_exog, [factor.columns for factor in design.factors])
    checks.check_system(design, system, specification)
    try:
        return Space(
            system, specification.given, specification.components, specification.prior_mean
        )
    except np.linalg.LinAlgError as error:
        raise DataError(
            "With lambda_delta = 0 for several factors, their deviations cannot be told apart: "
            "one factor is nested in another, or the rows fall into sets that share no group. "
            "Give all but one of them a positive penalty."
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
    design, specification = drop_constant_columns(design, reduced, specification)
    space = make_space(design, reduced, specification)
    try:
        if specification.components:
            end, record = minimise(space, criterion)
            return read_fit(
                design, specification, Solved(space, end.point, end.solution), method, record
            )
        return read_fit(design, specification, Solved(space, [], space.solve([])), method, None)
    except UnidentifiedError as error:
        raise checks.explain_unidentified(design, error) from None
    except ExactFitError:
        raise DataError(
            f"The fit is exact: the model leaves no noise in {design.endog_name!r}, so there is "
            "none to estimate the penalties from. Check that the response is not constant or a "
            "function of the predictors and groups, or give the penalties as numbers."
        ) from None
    except np.linalg.LinAlgError as error:
        raise DataError(
            "With crossed factors, a penalty must be 0 or at least 1e-16 of a group's sum of "
            "squares in its column. Centre or rescale the varying predictors, or give a larger one."
        ) from error


def read_fit(
    design: Design,
    specification: Specification,
    solved: Solved,
    method: str,
    record: SearchRecord | None,
) -> Fit:
    """Collect the numbers that every user of a solution needs."""
    solution = solved.solution
    theta = stack(solution.beta[:, None], solution.roots, [u[None] for u in solution.u])[:, 0]
    theta = settle(theta, null_directions(solution), design.n_exog)
    freedom = degrees_of_freedom(solution, lambda: solved.posterior)
    nobs, restricted = solution.system.reduced.nobs, method != "ml"
    if solution.penalised_rss <= solved.space.rounding_rss or solution.n_free(True) == 0:
        rss, scale, llf = 0.0, 0.0, math.nan
    else:
        rss, llf = solution.rss, -Likelihood(restricted).value(solution) / 2
        df_resid = nobs - freedom.total
        # With almost no rows to spare, both RSS and n - edf are lost to rounding.
        profiled = solution.penalised_rss / solution.n_free(restricted)
        scale = rss / df_resid if restricted and df_resid > 1e-9 * nobs and rss else profiled
    n_variances = sum(c.size * (c.size + 1) // 2 for c in specification.components)
    return Fit(
        coefficients=Coefficients.from_system(design, solution.system, theta),
        specification=specification,
        priors=(*solution.priors, solution.beta_prior),
        method=method,
        search=record,
        freedom=freedom,
        rss=rss,
        scale=scale,
        llf=llf,
        n_parameters=nobs - solution.n_free(True) + n_variances + 1,
        source=solved,
    )
