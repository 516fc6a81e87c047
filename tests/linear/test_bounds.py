"""bounds, against SciPy's bounded least squares on the literal stacked system."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import lsq_linear, nnls

import hierreg
from tests.reference.cases import load_dataset

FORMULAS = [
    "y ~ x + z",
    "y ~ x + z | g",
    "y ~ x + z + (x | g) + (x + z | h)",
    "y ~ x + z + (x | g) + (1 | h) + (x | top)",
    "y ~ x + z + (x | g) + (x + z | t)",
    "y ~ x + (0 + z | g)",
    "y ~ x + z + (x | h:t) + (x | h) + (x | t)",
]


def simulate(seed, n=96):
    rng = np.random.default_rng(seed)
    g = np.sort(np.r_[np.arange(12), rng.integers(12, size=n - 12)])
    data = pd.DataFrame({"g": g, "h": g // 2, "top": g // 6, "t": rng.integers(4, size=n)})
    x, z = rng.normal(size=(2, n)) + rng.normal(size=(2, 1))
    y = rng.normal(size=12)[g] * x + 0.3 * z + rng.normal(size=12)[g] + rng.normal(size=n)
    return data.assign(x=x, z=z + 0.5 * x, y=y, w=rng.uniform(0.2, 3, n))


def is_nested(data, inner, outer):
    return (data.groupby(inner.split(":"))[outer.split(":")].nunique() == 1).all(axis=None)


class Dense:
    """A fit's design W, and the square matrix that turns (β, δ) into β and the groups' β + δ."""

    def __init__(self, res, data):
        columns = data.assign(Intercept=1.0)
        self.terms = list(res.params.index)
        design, members = [columns[term] for term in self.terms], [None] * len(self.terms)
        for name, factor in res.factors.items():
            codes = data.groupby(name.split(":")).ngroup()
            for term in factor.terms:
                for group in range(len(factor.deltas)):
                    self.terms.append(term)
                    members.append((name, (codes == group).to_numpy()))
                    design.append(columns[term] * (codes == group))
        self.design, self.sums = np.array(design).T, np.eye(len(design))
        parents = {(a, b) for a in res.factors for b in res.factors if is_nested(data, a, b)}
        for i, own in enumerate(members):
            for j, other in enumerate(members):
                if own and self.terms[i] == self.terms[j]:
                    inside = other and (own[0], other[0]) in parents and (own[1] & other[1]).any()
                    self.sums[i, j] = other is None or inside

    def limits(self, bounds):
        pairs = np.array([bounds.get(term, (None, None)) for term in self.terms], dtype=float)
        return np.nan_to_num(pairs[:, 0], nan=-np.inf), np.nan_to_num(pairs[:, 1], nan=np.inf)


def coefficients(res):
    deltas = [factor.deltas.to_numpy().T.ravel() for factor in res.factors.values()]
    return np.concatenate([res.params, *deltas])


def assert_inside(res, bounds):
    for term, (low, high) in bounds.items():
        tables = [res.params.to_frame().T, *(f.group_params for f in res.factors.values())]
        for values in (table[term] for table in tables if term in table):
            assert low is None or values.min() >= low
            assert high is None or values.max() <= high


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(FORMULAS), st.floats(-2, 3), st.booleans())
def test_equals_bounded_least_squares(seed, formula, log_penalty, two_terms):
    rng, data = np.random.default_rng(seed), simulate(seed)
    model = hierreg.ridge(formula, data, weights="w")
    shape, roots, penalties = model.fit(lambda_delta=1.0 if "|" in formula else "auto"), [], {}
    for name, factor in shape.factors.items():
        q = len(factor.terms)
        root = (np.eye(q) + np.triu(rng.normal(size=(q, q)), 1)) * 10 ** (log_penalty / 2)
        penalties[name] = root.T @ root
        roots.append(np.kron(root, np.eye(len(factor.deltas))))
    centre = rng.normal() / 2
    bounds = {"x": (centre, centre + 0.6) if seed % 2 else (None, centre)}
    bounds |= {"z": (0.2, None)} if two_terms else {}
    res = model.fit(lambda_delta=penalties, lambda_beta={"x": 0.5}, bounds=bounds)

    dense, root_weights = Dense(res, data), np.sqrt(data["w"].to_numpy())
    weighted = root_weights[:, None] * dense.design
    rows = np.r_[weighted, block_diag(np.diag(np.sqrt(0.5) * (res.params.index == "x")), *roots)]
    response = np.r_[root_weights * data["y"], np.zeros(len(dense.terms))]
    to_coefs = np.linalg.inv(dense.sums)
    best = lsq_linear(rows @ to_coefs, response, dense.limits(bounds), "bvls", 1e-15, max_iter=999)
    assert_allclose(coefficients(res), to_coefs @ best.x, atol=1e-7)
    assert_inside(res, bounds)
    assert_allclose(res.ssr, data["w"] @ res.resid**2, rtol=1e-7)
    basis = np.linalg.qr(rows @ to_coefs[:, best.active_mask == 0])[0]
    assert_allclose(res.edf, np.square(basis[: len(data)]).sum(), atol=1e-4)


def assert_optimal(res, dense, data, bounds, whitener=None):
    """Check the Karush-Kuhn-Tucker conditions, which also hold for a singular covariance."""
    gradient = dense.design.T @ (res.resid if whitener is None else whitener @ res.resid)
    coefs, p, (low, high) = coefficients(res), len(res.params), dense.limits(bounds)
    factors = res.factors.values()
    psi = block_diag(*(np.kron(f.cov_delta / res.scale, np.eye(len(f.deltas))) for f in factors))
    sums, scaling = dense.sums @ coefs, block_diag(np.eye(p), psi)
    normals = np.r_[dense.sums[sums < low + 1e-9], -dense.sums[sums > high - 1e-9]]
    assert len(normals)
    wanted = np.r_[np.zeros(p), coefs[p:]] - scaling @ gradient
    assert nnls(scaling @ normals.T, wanted, maxiter=9999)[1] < 1e-6
    assert_inside(res, bounds)


@pytest.mark.parametrize(
    "variance", [[[1, 0], [0, 0]], [[1, -1], [-1, 1]], [[1, 0], [0, 1e-9]], [[0, 0], [0, 0]]]
)
@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ x + (x | g) + (x | t)"])
def test_singular_covariances(formula, variance):
    data, bounds = simulate(3), {"x": (0.5, 0.8), "Intercept": (None, -0.3)}
    res = hierreg.ridge(formula, data).fit(variance_delta=variance, bounds=bounds)
    assert_optimal(res, Dense(res, data), data, bounds)
    assert res.conf_int().loc["x"].between(0.5, 0.8).all()


@pytest.mark.parametrize(
    "formula", ["y ~ x | g", "y ~ x + (x | g) + (1 | h)", "y ~ x + (x | g) + (1 | t)"]
)
def test_ar1_noise(formula):
    data, bounds = simulate(4), {"x": (None, 0.0)}
    data["time"] = data.groupby("g").cumcount()
    res = hierreg.ridge(formula, data, panel=("g", "time"), noise="ar1").fit(bounds=bounds)
    g, time = data["g"].to_numpy(), data["time"].to_numpy()
    correlation = (g[:, None] == g) * res.noise_params["rho"] ** np.abs(time[:, None] - time)
    assert_optimal(res, Dense(res, data), data, bounds, np.linalg.inv(correlation))
    assert_allclose(res.ssr, res.resid @ np.linalg.solve(correlation, res.resid))


def test_a_saved_fit_forecasts_from_the_bounded_residuals(tmp_path):
    data = simulate(4).assign(time=lambda d: d.groupby("g").cumcount())
    model = hierreg.ridge("y ~ x | g", data, panel=("g", "time"), noise="ar1")
    res, new = model.fit(bounds={"x": (None, 0.0)}), data.groupby("g").tail(1)
    res.save(tmp_path / "fit")
    last, new = res.resid[new.index], new.assign(time=new["time"] + 1)
    expected = new["y"] - (1 - res.noise_params["rho"]) * last
    for fit in (res, hierreg.load(tmp_path / "fit")):
        assert_allclose(fit.get_prediction(new).predicted_mean, expected)


def test_the_line_search_reaches_the_same_minimum(monkeypatch):
    monkeypatch.setattr("hierreg.pls.active_set.bounded._MAX_FULL_STEPS", 0)
    data, bounds = simulate(7), {"x": (0.5, 0.8), "z": (None, 0.0)}
    res = hierreg.ridge(FORMULAS[2], data).fit(lambda_delta=2.0, bounds=bounds)
    assert_optimal(res, Dense(res, data), data, bounds)


def test_unpenalised_groups_get_their_own_bounded_regressions():
    data = simulate(5, 200)
    res = hierreg.ridge("y ~ x | g", data).fit(lambda_delta=0, bounds={"x": (0, None)})
    limits = [-np.inf, 0], np.inf
    own = [
        lsq_linear(np.c_[g["x"] * 0 + 1, g["x"]], g["y"], limits, "bvls").x
        for _, g in data.groupby("g")
    ]
    assert_allclose(res.group_params, own, atol=1e-8)
    assert_allclose(res.params, np.mean(own, axis=0), atol=1e-8)
    assert_allclose(res.edf, np.count_nonzero(own), atol=1e-5)
    assert res.sample_posterior(20, seed=0).group_params["g"]["x"].min() >= 0


def test_bounds_hold_for_the_whole_deviation_around_its_prior_mean():
    data, means = simulate(6), pd.DataFrame({"x": np.linspace(-1, 1, 12)})
    model, bounds = hierreg.ridge("y ~ x | g", data), {"x": (-0.2, 0.3)}
    res = model.fit(lambda_delta=4.0, group_prior_mean=means, bounds=bounds)
    dense = Dense(res, data)
    rows, to_coefs = np.r_[dense.design, 2 * np.eye(26)[2:]], np.linalg.inv(dense.sums)
    response = np.r_[data["y"], np.zeros(12), 2 * means["x"]]
    best = lsq_linear(rows @ to_coefs, response, dense.limits(bounds), "bvls", 1e-15)
    assert_allclose(coefficients(res), to_coefs @ best.x, atol=1e-7)
    assert_allclose(coefficients(model.fit(**res.penalties)), coefficients(res), atol=1e-9)
    with pytest.raises(hierreg.PenaltyError, match="cannot be met"):
        model.fit(lambda_delta=np.inf, group_prior_mean=means, bounds=bounds)


def test_every_route_gets_a_negative_elasticity(tmp_path):
    data = load_dataset("wooldridge/airfare")
    res = hierreg.ridge("lpassen ~ lfare + C(year) + (lfare | id)", data).fit(
        bounds={"lfare": (None, 0)}
    )
    table = res.tidy("group_params").query("term == 'lfare'")
    assert (res.unbounded.group_params["lfare"] > 0).sum() > 10
    assert (table["at_bound"] == (table["estimate"] == 0)).all() and table["conf_high"].max() == 0
    assert table["estimate"].between(table["conf_low"], table["conf_high"]).all()
    assert res.edf < res.unbounded.edf
    low, high = res.conf_int().loc["lfare"]
    assert low < res.params["lfare"] < res.unbounded.params["lfare"] < high
    assert f"At a bound: {table['at_bound'].sum()} of the 1,149" in " ".join(res.notes)
    res.save(tmp_path / "fit")
    loaded = hierreg.load(tmp_path / "fit")
    assert str(loaded.summary(sort_by="lfare")) == str(res.summary(sort_by="lfare"))
    assert "Basis 'bound'" in str(res.summary(sort_by="lfare"))
    assert_allclose(loaded.group_intervals(), res.group_intervals())
    assert loaded.sample_posterior(10, seed=0).group_params["id"]["lfare"].max() <= 0
    with pytest.raises(hierreg.OptionError, match=r"unbounded\.t_test"):
        res.t_test("lfare = 0")
    with pytest.raises(hierreg.OptionError, match="bounds="):
        hierreg.bias_variance(res)
    assert res.unbounded.t_test("lfare = 0").pvalue < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, 1)}, "must map terms"),
        ({"bounds": {"price": (0, 1)}}, "price"),
        ({"bounds": {"x": 0}}, r"\(low, high\)"),
        ({"bounds": {"x": (np.nan, 1)}}, r"\(low, high\)"),
        ({"bounds": {"x": (1, 0)}}, "below high"),
        ({"bounds": {"I(2 * x)": (0, 1)}}, "cannot estimate"),
        ({"bounds": {"x": (0, 1)}, "cov_type": "cluster"}, "robust"),
    ],
)
def test_refuses_bounds_that_it_cannot_apply(options, message):
    with pytest.raises(ValueError, match=message):
        hierreg.ridge("y ~ x + I(2 * x) + (1 | g)", simulate(0)).fit(**options)
