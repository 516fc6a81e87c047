"""Deviations on which their group has no information of its own are marked."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hierreg


def states():
    """States 0 to 4 are never treated, state 5 always, and the others from some year on."""
    rng, (state, year) = np.random.default_rng(0), np.divmod(np.arange(120), 10)
    treated = 1.0 * ((state == 5) | (state > 5) & (year >= state - 4))
    y = rng.normal(size=12)[state] + treated * rng.normal(1, 2, 12)[state] + rng.normal(size=120)
    columns = {"state": state, "year": year, "D": treated, "y": y, "w": rng.uniform(1, 9, 120)}
    return pd.DataFrame(columns)


def marked(results):
    table = results.tidy("deltas").query("prior_only and factor == 'state'")
    assert "Intercept" not in set(table.term)
    return table.group.tolist()


@pytest.mark.parametrize("others", ["", " + (1 | year)"])
@pytest.mark.parametrize("term", ["D", "C(D)", "center(D)", "I(D * 1e-6 + 3)"])
def test_a_term_that_is_constant_in_a_group_is_marked_in_any_coding(term, others):
    model = hierreg.ridge(f"y ~ {term} + ({term} | state){others}", states(), "w")
    assert marked(model.fit(lambda_delta=1)) == [0, 1, 2, 3, 4, 5]


def test_without_a_varying_intercept_a_constant_is_informative():
    assert marked(hierreg.ridge("y ~ D + (0 + D | state)", states()).fit()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", [hierreg.ridge, hierreg.lasso])
def test_the_summary_and_the_plot_show_the_marks_also_when_loaded(kind, tmp_path):
    kind("y ~ D + (D | state)", states()).fit().save(tmp_path / "fit")
    results = hierreg.load(tmp_path / "fit")
    text = str(results.summary(groups="all"))
    bases = [line.split()[-1] for line in text.splitlines() if line.split()[1:2] == ["10"]]
    assert bases == ["prior"] * 6 + ["data"] * 6
    assert "6 of 12 groups" in " ".join(text.split())
    assert "basis" not in str(results.summary(groups=[6, 7]))
    (axes,) = results.plot_caterpillar("D").axes
    (hollow,) = (line for line in axes.lines if line.get_markerfacecolor() == "white")
    assert hollow.get_xdata() == pytest.approx(np.sort(results.deltas.D[:6]))


def test_a_fit_of_format_version_1_gets_the_marks_of_zero_columns():
    # The fit of `y ~ D + (D | state)` to `states()`.
    path = Path(__file__).parents[1] / "storage" / "untreated_version_1.hierreg"
    assert marked(hierreg.load(path)) == [0, 1, 2, 3, 4]
