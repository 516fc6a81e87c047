"""How edf divides among correlated terms, and what the note on a singular fit says."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg.storage import records, version_1
from tests.reference.cases import load_dataset


@pytest.fixture(scope="module")
def chicks():
    return hierreg.ridge(
        "weight ~ Time + I(Time**2) | Chick", load_dataset("datasets/ChickWeight")
    ).fit()


def test_shares_lie_between_0_and_1_and_sum_to_the_block(chicks):
    tied = np.array([[1, 30, 0], [30, 901, 0], [0, 0, 0]])
    differences = np.array([[1, -1, 0], [-1, 2, -1], [0, -1, 1]])
    given = [
        chicks.model.fit(lambda_beta=beta, lambda_delta=delta)
        for beta, delta in [(tied, differences), (differences, tied)]
    ]
    for res in [chicks, *given]:
        shares = np.append(res.factors["Chick"].deltas_edf, res.prior_variances.edf["beta"])
        assert (np.abs(shares - 0.5) <= 0.5 + 1e-9).all()
        assert_allclose(res.factors["Chick"].deltas_edf.sum(axis=1), res.group_edf)
        assert_allclose(res.prior_variances.edf.sum(), res.edf)


def test_shares_do_not_depend_on_order_or_units(chicks):
    other = hierreg.ridge(
        "weight ~ I(Time**2 / 100) + I(7 * Time) | Chick", load_dataset("datasets/ChickWeight")
    )
    assert_allclose(
        other.fit().factors["Chick"].deltas_edf.iloc[:, [0, 2, 1]],
        chicks.factors["Chick"].deltas_edf,
        atol=1e-3,
    )


@pytest.mark.parametrize("lambda_beta", [0, [[1, 30, 0], [30, 901, 0], [0, 0, 0]]])
def test_impossible_shares_in_a_version_1_file_are_replaced(chicks, lambda_beta):
    fit = chicks.model.fit(**chicks.penalties | {"lambda_beta": lambda_beta})._fit
    state = records.write_fit(fit)
    state["edf"] = [-np.ones(3), [-np.ones((3, 50))], fit.edf_parts.groups]
    version_1._upgrade_edf_shares(state)
    assert_allclose(state["edf"][0], fit.edf_parts.beta, atol=1e-8)
    assert_allclose(state["edf"][1], fit.edf_parts.deviations, atol=1e-8)


def test_the_singular_note_names_the_factor_and_its_rank(chicks):
    assert np.linalg.matrix_rank(chicks.cov_delta) == 2
    assert "by 'Chick' has rank 2 of 3, as one term's deviations follow" in chicks.notes[0]
    dyes = hierreg.ridge("Yield ~ 1 | Batch", load_dataset("lme4/Dyestuff2")).fit()
    assert "by 'Batch' has rank 0 of 1, as the variance is zero for 'Intercept'." in dyes.notes[0]

    old = hierreg.load(Path(__file__).parents[1] / "storage/version_1/nested.hierreg")
    ranks = {name: np.linalg.matrix_rank(f.cov_delta) for name, f in old.factors.items()}
    assert min(ranks.values()) == 1
    for name, rank in ranks.items():
        assert (f"by {name!r} has rank 1 of 2, as a correlation" in " ".join(old.notes)) == (
            rank == 1
        )
