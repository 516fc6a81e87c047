"""The scikit-learn classifier."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierreg
from tests.families.outcomes import outcomes

DATA = outcomes()
LABELS = np.where(DATA["bought"], "yes", "no")


@parametrize_with_checks([hierreg.HierarchicalRidgeClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_without_groups_it_is_logistic_regression():
    X, weights = DATA[["x", "t"]], 1 + np.arange(len(DATA)) % 3
    ours = hierreg.HierarchicalRidgeClassifier(lambda_beta=20).fit(X, LABELS, weights)
    theirs = LogisticRegression(C=1 / 20, tol=1e-10, solver="newton-cholesky")
    assert_allclose(ours.coef_, theirs.fit(X, LABELS, weights).coef_, rtol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-6)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("how", [{"groups": "g", "varying": []}, {"formula": "x + (1 | g)"}])
def test_with_groups_it_is_the_binomial_fit(how):
    X = DATA[["x", "g"]]
    ours = hierreg.HierarchicalRidgeClassifier(lambda_beta=0, **how).fit(X, LABELS)
    res = hierreg.ridge("bought ~ x + (1 | g)", DATA, family="binomial").fit()
    new = X[:4].assign(g=[0, 1, 98, 99])
    assert_allclose(ours.predict_proba(new)[:, 1], res.predict(new), rtol=1e-6)
