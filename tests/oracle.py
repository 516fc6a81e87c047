"""The model written out literally, with dense matrices, and random problems to try it on."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

LAYOUTS = {
    "none": [],
    "one": ["a"],
    "nested": ["a", "a:b"],
    "deep": ["a", "a:b:c", "a:b"],
    "crossed": ["a", "b"],
    "three crossed": ["c", "a", "b"],
    "mixed": ["a", "a:b", "c"],
    "interaction": ["a", "b", "a:b"],
}


@dataclass
class Problem:
    frame: pd.DataFrame
    exog: list  # column names, with "Intercept" for the ones
    varying: dict  # factor -> column names
    weights: str | None = None
    offset: str | None = None

    @property
    def formula(self):
        def side(names):
            return " + ".join(["1" if "Intercept" in names else "0", *_slopes(names)])

        bars = [f"({side(names)} | {factor})" for factor, names in self.varying.items()]
        return "y ~ " + " + ".join([side(self.exog), *bars])

    def model(self):
        import hierreg

        return hierreg.ridge(self.formula, self.frame, weights=self.weights, offset=self.offset)

    def columns(self, names):
        return self.frame.assign(Intercept=1.0)[names].to_numpy(float)

    def codes(self, factor):
        return self.frame.groupby(factor.split(":")).ngroup().to_numpy()

    def z(self, factor):
        """Columns run by group, then by term."""
        dummies = np.eye(self.codes(factor).max() + 1)[self.codes(factor)]
        values = self.columns(self.varying[factor])
        return (dummies[:, :, None] * values[:, None]).reshape(len(values), -1)

    @property
    def x(self):
        return self.columns(self.exog)

    @property
    def w(self):
        return self.frame[self.weights].to_numpy() if self.weights else np.ones(len(self.frame))

    @property
    def y(self):
        return (self.frame.y - (self.frame[self.offset] if self.offset else 0)).to_numpy()


def _slopes(names):
    return [name for name in names if name != "Intercept"]


def random_problem(rng, layout="one", n=None, max_terms=3):
    n = n or int(rng.integers(25, 70))
    names = ["Intercept", "x1", "x2", "x3"]
    frame = pd.DataFrame(
        {name: rng.normal(rng.normal(), rng.uniform(0.5, 2), n) for name in names[1:]}
    )
    for name in "abc":
        size = int(rng.integers(3, 7)) if name == "a" else int(rng.integers(2, 5))
        frame[name] = rng.permutation(
            np.r_[:size, rng.choice(size, n - size, p=rng.dirichlet([2] * size))]
        )
    frame["w"], frame["o"] = rng.lognormal(0, 0.7, n), rng.normal(size=n)

    def subset(most):
        chosen = rng.choice(4, rng.integers(1, most + 1), replace=False, p=[0.55, 0.2, 0.15, 0.1])
        return [names[j] for j in sorted(chosen)]

    problem = Problem(
        frame,
        subset(4),
        {factor: subset(max_terms) for factor in LAYOUTS[layout]},
        "w" if rng.random() < 0.5 else None,
        "o" if rng.random() < 0.3 else None,
    )
    design = np.hstack([problem.x, *map(problem.z, problem.varying)])
    frame["y"] = design @ rng.normal(size=design.shape[1]) + rng.normal(size=n)
    return problem


def matrix_root(penalty):
    values, vectors = np.linalg.eigh(penalty)
    return np.sqrt(np.where(values > 1e-13 * values.max(initial=0), values, 0))[:, None] * vectors.T


def edf_shares(influence, penalty):
    """The diagonal of a block of F, after whitening by the symmetric root of the correlations."""
    values, vectors = np.linalg.eigh(penalty)
    proper = values > 2e-8  # Tests stand in for a penalty of zero by 1e-8.
    covariance, axes = (
        vectors[:, proper] / values[proper] @ vectors[:, proper].T,
        vectors[:, ~proper],
    )
    flat, spreads = axes @ axes.T, np.sqrt(np.abs(covariance.diagonal()))
    if (flat.diagonal() * (1 - flat.diagonal()) > 1e-12).any():
        spreads = np.ones(len(penalty))
    spreads = np.where(flat.diagonal() > 1 - 1e-12, 1, spreads)
    left, sizes, _ = np.linalg.svd(covariance / spreads / spreads[:, None])
    left, sizes = left[:, : proper.sum()], np.sqrt(sizes[: proper.sum()])
    root, whitening = spreads[:, None] * (left * sizes) @ left.T, (left / sizes) @ left.T / spreads
    return np.diag(whitening @ influence @ root + flat @ influence @ flat)


class DenseFit:
    """Least squares on the stacked system, for matrices Λ_β and {factor: Λ_δ}."""

    def __init__(self, problem, lambda_beta, lambda_delta, prior_mean=None):
        self.problem = problem
        n, p = problem.x.shape
        blocks, self.places, start = [matrix_root(lambda_beta)], {}, p
        for factor, names in problem.varying.items():
            n_groups = problem.codes(factor).max() + 1
            blocks += [matrix_root(lambda_delta[factor])] * n_groups
            self.places[factor] = start + np.arange(n_groups * len(names)).reshape(n_groups, -1)
            start += n_groups * len(names)
        self.design = np.hstack([problem.x, *map(problem.z, problem.varying)])
        self.prior_rows = block_diag(*blocks)
        self.weighted = np.sqrt(problem.w)[:, None] * self.design
        self.centre = np.zeros(start)
        if prior_mean is not None:
            self.centre[:p] = prior_mean
        stacked = np.vstack([self.weighted, self.prior_rows])
        target = np.r_[np.sqrt(problem.w) * problem.y, self.prior_rows @ self.centre]
        self.coefs = np.linalg.lstsq(stacked, target, rcond=None)[0]
        self.beta = self.coefs[:p]
        inverse = np.linalg.pinv(stacked)
        self.unscaled = inverse @ inverse.T
        influence = inverse[:, :n] @ self.weighted
        self.edf_parts = np.zeros(start)
        for root, place in zip(blocks, [np.arange(p), *chain(*self.places.values())], strict=True):
            self.edf_parts[place] = edf_shares(influence[np.ix_(place, place)], root.T @ root)
        self.edf = self.edf_parts.sum()
        self.fitted = self.design @ self.coefs
        self.rss = problem.w @ (problem.y - self.fitted) ** 2
        self.scale = self.rss / (n - self.edf)
        self.covariance = self.scale * self.unscaled


def dense_llf(problem, covariances, beta_variances=None, restricted=True, prior_mean=None):
    """The profiled log-likelihood from the n × n covariance; an infinite variance of β is flat."""
    x, y = problem.x, problem.y
    variances = np.full(x.shape[1], np.inf) if beta_variances is None else np.array(beta_variances)
    flat = np.isinf(variances)
    if prior_mean is not None:
        y = y - x @ prior_mean
    v = np.diag(1 / problem.w) + (x[:, ~flat] * variances[~flat]) @ x[:, ~flat].T
    for factor, covariance in covariances.items():
        z = problem.z(factor)
        v += z @ np.kron(np.eye(z.shape[1] // len(covariance)), covariance) @ z.T
    lower = np.linalg.cholesky(v)
    x, y = np.linalg.solve(lower, x[:, flat]), np.linalg.solve(lower, y)
    residual = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    dof = len(y) - restricted * flat.sum()
    logdet = 2 * np.log(np.diag(lower)).sum() + restricted * np.linalg.slogdet(x.T @ x)[1]
    return -(logdet + dof * (1 + np.log(2 * np.pi * (residual @ residual) / dof))) / 2
