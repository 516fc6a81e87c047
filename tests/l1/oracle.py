"""The lasso's loss and optimality conditions, written out with dense matrices."""

import numpy as np

import hierreg


def lasso_model(problem):
    options = {"weights": problem.weights, "offset": problem.offset}
    return hierreg.lasso(problem.formula, problem.frame, **options)


def stacked_design(problem):
    return np.hstack([problem.x, *map(problem.z, problem.varying)])


def theta_of(res, problem):
    """In the order of the oracle's columns: β, then each factor by group and then by term."""
    deltas = (res.factors[name].deltas[terms].to_numpy() for name, terms in problem.varying.items())
    return np.concatenate([res.params[problem.exog], *(part.ravel() for part in deltas)])


class DenseLasso:
    """One number for each block's penalty, with the global intercept left free."""

    def __init__(self, problem, lambda_beta, lambda_delta, sparse="both", prior_mean=0.0):
        root = np.sqrt(problem.w)
        self.design, self.response = root[:, None] * stacked_design(problem), root * problem.y
        p, size = len(problem.exog), self.design.shape[1]
        is_beta = np.arange(size) < p
        self.lambdas = np.where(is_beta, lambda_beta, lambda_delta).astype(float)
        self.lambdas[:p] *= np.array(problem.exog) != "Intercept"
        self.l1 = np.where(is_beta, sparse != "delta", sparse != "beta")
        self.centre = np.zeros(size)
        self.centre[:p] = prior_mean

    def loss(self, theta):
        moved = theta - self.centre
        penalty = self.lambdas @ np.where(self.l1, np.abs(moved), moved**2)
        return np.square(self.response - self.design @ theta).sum() + penalty

    def violation(self, theta):
        """The worst failure of the optimality conditions, per unit length of a column."""
        moved, pull = theta - self.centre, 2 * self.design.T @ (self.response - self.design @ theta)
        at_zero = np.maximum(np.abs(pull) - self.lambdas, 0)
        l1 = np.where(moved == 0, at_zero, np.abs(pull - self.lambdas * np.sign(moved)))
        errors = np.where(self.l1, l1, np.abs(pull - 2 * self.lambdas * moved))
        return (errors / np.linalg.norm(self.design, axis=0)).max()

    def edf(self, theta):
        """The trace of the hat matrix of the columns in use."""
        used = (theta != self.centre) | ~self.l1 | (self.lambdas == 0)
        rows = np.vstack([self.design, np.diag(np.sqrt(self.lambdas * ~self.l1))])[:, used]
        left, sizes, _ = np.linalg.svd(rows / np.linalg.norm(rows, axis=0), full_matrices=False)
        return np.square(left[: len(self.design), sizes > 1e-11]).sum()
