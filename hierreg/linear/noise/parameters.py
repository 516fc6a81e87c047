"""A noise structure and the values of its parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hierreg.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance of the noise, over σ². It holds no rows.

    Attributes
    ----------
    kind : {"independent", "ar1", "unstructured"}
    periods : (T,) int array
        The sorted periods that unstructured noise has a variance for; empty for the other kinds.
    counts : (max(T, 1), values) int array
        The number of rows at each of those periods and each value of `noise_by`. Without
        `noise_by` there is one value.
    paired : (T, T) bool array
        Whether some unit has both of two periods.
    scalars : (m,) array
        The parameters, unconstrained. First are those of the correlations: artanh ρ, or the
        entries below the diagonal of a unit triangular matrix whose rows, scaled to length 1, are
        the correlations' Cholesky factor. Then come the logarithms of the standard deviations of
        the later periods over the first's, and likewise of the values of `noise_by`.
    includes : tuple of str
        The factors with a variance that is held at zero, because this noise includes it.
    """

    kind: str
    periods: Ints
    counts: Ints
    paired: Bools
    scalars: Floats
    includes: tuple[str, ...] = ()

    def at(self, scalars: Floats) -> Noise:
        """The same structure with other parameters."""
        return replace(self, scalars=scalars)

    @property
    def n_correlations(self) -> int:
        """How many of the `scalars` belong to the correlations."""
        return len(self.scalars) - (sum(self.counts.shape) - 2)

    @property
    def n_estimated(self) -> int:
        """The number of parameters that the data can inform, as AIC counts them."""
        return len(self.scalars) - int(np.triu(~self.paired).sum())

    @property
    def is_rho_only(self) -> bool:
        """Whether the noise is AR(1) with one variance."""
        return self.kind == "ar1" and len(self.scalars) == 1

    @property
    def rho(self) -> float:
        """The correlation of AR(1) noise between consecutive periods; 0 for the other kinds."""
        return float(np.tanh(self.scalars[0])) if self.kind == "ar1" else 0.0

    @cached_property
    def cholesky(self) -> Floats:
        """(T, T): the lower Cholesky factor of unstructured noise's correlations."""
        factor = np.eye(len(self.periods))
        factor[np.tril_indices(len(factor), -1)] = self.scalars[: self.n_correlations]
        return np.asarray(factor / np.linalg.norm(factor, axis=1, keepdims=True))

    @cached_property
    def correlations(self) -> Floats:
        """(T, T): unstructured noise's correlations."""
        return self.cholesky @ self.cholesky.T

    @cached_property
    def correlation_changes(self) -> Floats:
        """(n_correlations, T, T): the derivatives of `correlations`."""
        factor, (rows, columns) = self.cholesky, np.tril_indices(len(self.periods), -1)
        of_row = factor[:, columns].T - self.correlations[rows] * factor[rows, columns][:, None]
        changes = np.zeros((len(rows), *factor.shape))
        changes[np.arange(len(rows)), rows] = of_row * factor.diagonal()[rows, None]
        return changes + changes.swapaxes(1, 2)

    @cached_property
    def variances(self) -> Floats:
        """The variances in the shape of `counts`. Their mean over the rows is 1."""
        by_period, by_value = np.split(self.scalars[self.n_correlations :], [len(self.counts) - 1])
        variances = np.exp(2 * np.add.outer(np.append(0, by_period), np.append(0, by_value)))
        return np.asarray(variances * self.counts.sum() / (variances * self.counts).sum())

    @cached_property
    def log_sd_changes(self) -> Floats:
        """(m - n_correlations, counts.size): the derivatives of the log standard deviations."""
        n_periods, n_values = self.counts.shape
        period, value = np.divmod(np.arange(self.counts.size), n_values)
        reached = np.concatenate(
            [np.arange(1, n_periods)[:, None] == period, np.arange(1, n_values)[:, None] == value]
        )
        shares = (self.variances * self.counts).ravel() / self.counts.sum()
        return np.asarray(reached - (reached @ shares)[:, None])
