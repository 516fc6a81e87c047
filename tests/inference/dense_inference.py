"""Small-sample inference from its definitions, with n × n matrices."""

import numpy as np
import pandas as pd


def panel(seed=0, n=150, n_groups=14):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.r_[:n_groups, rng.integers(n_groups, size=n - n_groups)])
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x1", "x2", "y"])
    frame["y"] += rng.normal(size=n_groups)[g] + rng.normal(size=n_groups)[g] * frame.x1
    labels = {"g": g, "region": g % 5, "b": rng.integers(3, size=n), "c": rng.integers(2, size=n)}
    return frame.assign(**labels, level=np.sin(g), w=rng.lognormal(0, 0.5, n))


def power(matrix, exponent):
    """A power of a symmetric matrix, over its non-zero eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-11 * max(1e-3, values[-1])
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T


def by_factor(problem, factor, covariance):
    """Z(I ⊗ covariance)Z' for the weighted rows."""
    z = np.sqrt(problem.w)[:, None] * problem.z(factor)
    return z @ np.kron(np.eye(z.shape[1] // len(covariance)), covariance) @ z.T


class DenseModel:
    """Generalised least squares on the weighted rows, under the variances of some results."""

    def __init__(self, problem, results, lambda_beta=0.0):
        self.problem, self.scale = problem, results.scale
        self.x, self.y = np.sqrt(problem.w)[:, None] * problem.x, np.sqrt(problem.w) * problem.y
        self.v = np.eye(len(self.y))
        self.covariances = {
            name: factor.cov_delta.to_numpy() / results.scale
            for name, factor in results.factors.items()
        }
        for name, covariance in self.covariances.items():
            self.v += by_factor(problem, name, covariance)
        self.precision = np.linalg.inv(self.v)
        self.penalty = lambda_beta * np.eye(self.x.shape[1])
        self.bread = np.linalg.inv(self.x.T @ self.precision @ self.x + self.penalty)
        self.estimator = self.bread @ self.x.T @ self.precision
        self.resid = self.y - self.x @ self.estimator @ self.y
        self.resid_covariance = self.v - self.x @ self.bread @ self.x.T

    def score_maps(self, clusters, cov_type):
        """(J, p, n): the maps from the residuals to each cluster's adjusted share of β."""
        maps, n_clusters = [], len(set(clusters))
        for cluster in np.unique(clusters):
            rows = np.flatnonzero(clusters == cluster)
            v, b = self.v[np.ix_(rows, rows)], self.resid_covariance[np.ix_(rows, rows)]
            root = power(v, 0.5)
            adjustment = {
                "CR0": np.eye(len(rows)),
                "CR1": np.eye(len(rows)) * np.sqrt(n_clusters / (n_clusters - 1)),
                "CR2": root @ power(root @ b @ root, -0.5) @ root,
                "CR3": v @ power(b, -1),
            }[cov_type]
            maps.append(self.estimator[:, rows] @ adjustment @ np.eye(len(self.y))[rows])
        return np.array(maps)

    def sandwich(self, clusters, cov_type):
        scores = self.score_maps(clusters, cov_type) @ self.resid
        return scores.T @ scores + self.scale * self.bread @ self.penalty @ self.bread

    def wishart_df(self, clusters, cov_type, contrasts):
        """The df of the Wishart matrix with the mean and total variance of the sandwich."""
        maps = contrasts @ self.score_maps(clusters, cov_type)
        moments = np.einsum("isn,jtn->ijst", maps @ self.resid_covariance, maps)
        whitener = power(np.einsum("iist->st", moments) * 1e6, -0.5) * 1e3
        moments = whitener @ moments @ whitener
        total = np.einsum("ijst,ijts", moments, moments) + np.einsum("ijss,ijtt", moments, moments)
        return len(contrasts) * (len(contrasts) + 1) / total

    def kenward_roger(self, hold_zeros=False, diagonal=False):
        """The adjusted covariance of β and each coefficient's df.

        To `hold_zeros`, each covariance changes only in ways that keep its rank.
        """
        changes = [np.eye(len(self.y))]
        for factor, covariance in self.covariances.items():
            values, axes = np.linalg.eigh(covariance)
            if diagonal:
                values, axes = covariance.diagonal(), np.eye(len(covariance))
            for a, b in zip(*np.triu_indices(len(axes)), strict=True):
                if (hold_zeros and max(values[a], values[b]) < 1e-10) or (diagonal and a != b):
                    continue
                entry = np.outer(axes[:, a], axes[:, b])
                changes.append(by_factor(self.problem, factor, entry + entry.T))
        projected = (self.precision - self.precision @ self.x @ self.estimator) @ np.array(changes)
        information = np.einsum("iab,jba->ij", projected, projected) / 2
        errors = np.linalg.inv(information)
        moved = self.estimator @ np.array(changes)
        shift = np.einsum("ij,ian,jnb->ab", errors, moved, projected @ self.estimator.T)
        slopes = np.einsum("ian,an->ai", moved, self.estimator)
        df = 2 * self.bread.diagonal() ** 2 / np.einsum("ai,ij,aj->a", slopes, errors, slopes)
        return self.scale * (self.bread + 2 * shift), df
