"""A slow multi-start REML optimiser for one factor that shares no code with hierreg.

The unknown is a root L of the deviations' covariance relative to the noise, so that group i has
the covariance σ²V_i with V_i = I + Z_i L L' Z_i'. The deviance is −2 × the log-likelihood.
"""

import numpy as np
from scipy.optimize import minimize

RANDOM_STARTS = {"full": 20, "diagonal": 48}
NEGLIGIBLE_GAIN = 1e-7
# The number of rounds, and SciPy's method and options within each.
QUICK = 60, "L-BFGS-B", {"maxiter": 20, "maxcor": 20, "ftol": 1e-12, "maxls": 10}
PATIENT = 6, "BFGS", {"maxiter": 1000}


class Likelihood:
    """The profiled REML deviance of y on [1, slopes, others], where [1, slopes] vary by group."""

    def __init__(self, y, slopes, others, groups):
        predictors = np.column_stack([slopes, others])
        means, sds = predictors.mean(axis=0), predictors.std(axis=0)
        x = np.column_stack([np.ones(len(y)), (predictors - means) / sds])
        self.n_terms = q = 1 + slopes.shape[1]
        self.df = len(y) - x.shape[1]
        self.constant = 2 * np.log(sds).sum() + self.df * (1 + np.log(2 * np.pi / self.df))
        # Maps coefficients of the user's varying columns to those of the standardised ones.
        self.standardise = np.diag(np.r_[1, sds[: q - 1]])
        self.standardise[0, 1:] = means[: q - 1]

        rows = np.column_stack([x, y - y.mean()])
        padding = np.zeros((rows.shape[1], rows.shape[1]))
        triangles = np.array(
            [np.linalg.qr(np.vstack([rows[groups == g], padding]), "r") for g in np.unique(groups)]
        )
        # Only the first q rows of a group's triangle meet its deviation.
        self.between = triangles[:, :q]
        self.within = np.linalg.qr(np.vstack(triangles[:, q:]), "r")
        self.identities = np.broadcast_to(np.eye(q), (len(triangles), q, q))

    def _whiten(self, root):
        """Each group's V^(-1/2)·[X y], its V^(-1/2)·Z·L, and the summed log det V."""
        q = self.n_terms
        loadings = self.between[:, :, :q] @ root
        # With [(ZL)'; I] = QR, V = R'R and the lower half of Q is R⁻¹: V is never formed.
        stacked = np.concatenate([loadings.transpose(0, 2, 1), self.identities], axis=1)
        orthogonal, triangle = np.linalg.qr(stacked)
        orthogonal = orthogonal.transpose(0, 2, 1)
        log_det = 2 * np.log(np.abs(triangle.diagonal(axis1=1, axis2=2))).sum()
        return orthogonal[:, :, q:] @ self.between, orthogonal[:, :, :q], log_det

    def deviance(self, root):
        """The deviance and its gradient in the (standardised) root."""
        white, white_loadings, log_det = self._whiten(root)
        rows = white.reshape(-1, white.shape[2])
        orthogonal, triangle = np.linalg.qr(np.vstack([rows, self.within]))
        # The last pivot is the root of the residual sum of squares; the others give det X'V⁻¹X.
        powers = np.r_[np.ones(rows.shape[1] - 1), self.df]
        value = log_det + 2 * powers @ np.log(np.abs(triangle.diagonal())) + self.constant

        orthogonal = orthogonal[: len(rows)].reshape(white.shape)
        explained = (orthogonal * powers) @ (orthogonal.transpose(0, 2, 1) @ white_loadings)
        unexplained = (white_loadings - explained).reshape(len(rows), -1)
        return value, 2 * rows[:, : self.n_terms].T @ unexplained

    def precision_root(self, root):
        """A triangular root of the groups' mean Z'V⁻¹Z: how finely the data resolve L nearby."""
        white = self._whiten(root)[0][:, :, : self.n_terms]
        return np.linalg.qr(np.vstack(white), "r") / np.sqrt(len(white))


def best_log_likelihood(likelihood: Likelihood, structure: str) -> float:
    starts = _starts(likelihood, structure, np.random.default_rng(0))
    deviances = np.array([_descend(likelihood, structure, start, *QUICK) for start in starts])
    best = deviances.min()
    # A few tiny groups with huge variances give a full covariance many optima and narrow valleys.
    if structure == "full" and np.median(deviances) > best + 1e-5:
        best = min(best, *(_descend(likelihood, structure, start, *PATIENT) for start in starts))
    return -best / 2


def _starts_from_separate_fits(likelihood):
    """The leading 1, ..., q principal components of the larger groups' own OLS coefficients."""
    q = likelihood.n_terms
    fits = np.array(
        [
            np.linalg.solve(rows[:, :q], rows[:, -1])
            for rows in likelihood.between
            if np.linalg.cond(rows[:, :q]) < 1e6
        ]
    )
    noise_sd = abs(np.linalg.qr(likelihood.within[:, q:], "r")[-1, -1]) / np.sqrt(likelihood.df)
    _, lengths, axes = np.linalg.svd(np.vstack([fits - fits.mean(axis=0), np.zeros((q, q))]), False)
    sds = lengths / (noise_sd * np.sqrt(len(fits)))
    return [axes.T * (0.1 + sds * (np.arange(q) < rank)) for rank in range(1, q + 1)]


def _starts(likelihood, structure, rng):
    q, standardise = likelihood.n_terms, likelihood.standardise
    # A slope's variance can matter through the predictor's spread or through its distance from
    # zero. These are different optima under `||`, so both get starts.
    by_spread = standardise / standardise.diagonal()
    by_distance = standardise / np.linalg.norm(standardise, axis=0)
    if structure == "scalar" or q == 1:
        return [standardise * scale for scale in np.geomspace(1e-7, 1e8, 31)]
    if structure == "full":
        fixed = [np.eye(q) * scale for scale in (0.03, 1, 30, 1e3, 1e6)]
        fixed += _starts_from_separate_fits(likelihood)
        return fixed + [
            rng.normal(size=(q, q)) * 10 ** rng.uniform(-2, top, q)
            for top in rng.choice([0, 1, 2, 5], RANDOM_STARTS[structure])
        ]
    offsetting = by_spread.copy()
    offsetting[0, 0] = np.linalg.norm(by_spread[0])
    fixed = [root * scale for root in (by_distance, offsetting) for scale in (0.1, 1, 1e3, 1e6)]
    return fixed + [
        np.where(rng.random(q) < 0.5, offsetting, by_distance) * 10 ** rng.uniform(-2, top, q)
        for top in rng.choice([1, 1, 3, 6], RANDOM_STARTS[structure])
    ]


def _local_coordinates(likelihood, structure, root):
    """Directions (k, q, q) along which a unit step matters about equally, and root's weights."""
    q, standardise = likelihood.n_terms, likelihood.standardise
    precision = likelihood.precision_root(root)
    if structure == "full":
        axes, lengths, _ = np.linalg.svd(precision @ root)
        basis = np.linalg.solve(precision, axes)
        rows, columns = np.tril_indices(q)
        directions = basis.T[rows, :, None] * np.eye(q)[columns, None, :]
        return directions, np.diag(lengths)[rows, columns]
    directions = standardise[None] if structure == "scalar" else standardise * np.eye(q)[:, None]
    directions = directions / np.linalg.norm(precision @ directions, axis=(1, 2), keepdims=True)
    return directions, (directions * root).sum(axis=(1, 2)) / (directions**2).sum(axis=(1, 2))


def _descend(likelihood, structure, root, rounds, method, options):
    """Quasi-Newton rounds, rescaled after each, since the variances span 12 decades or more."""

    def objective(point, directions):
        # sinh is linear at zero variance and logarithmic for large ones.
        point = point.clip(-25, 25)
        value, gradient = likelihood.deviance(np.tensordot(np.sinh(point), directions, 1))
        return value, np.tensordot(directions, gradient) * np.cosh(point)

    best = np.inf
    for _ in range(rounds):
        directions, weights = _local_coordinates(likelihood, structure, root)
        start = np.arcsinh(weights)
        result = minimize(objective, start, (directions,), method, jac=True, options=options)
        root = np.tensordot(np.sinh(result.x.clip(-25, 25)), directions, 1)
        gain, best = best - result.fun, min(best, result.fun)
        if gain < NEGLIGIBLE_GAIN:
            break
    return best
