import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hierreg
from hierreg.criteria.likelihood import Likelihood
from hierreg.inference.resampling.cluster_cells import ClusterCells
from hierreg.inference.resampling.refitter import Refitter, _fit_row, unpack
from hierreg.inference.resampling.simulation import Clustered, Parametric
from hierreg.linear.driver import make_space
from hierreg.linear.refit import refit, theta_near
from hierreg.linear.sample import cells_only
from hierreg.optimize.batch import optima_from
from hierreg.optimize.batch_likelihood import DataSets
from hierreg.optimize.iterate import Iterate
from hierreg.optimize.newton import descend
from tests.benchmarks.two_optima import outlier_problem, two_slopes_problem
from tests.inference.dense_inference import panel
from tests.oracle import DenseFit, random_problem
from tests.reference.cases import fit_case, load_dataset
from tests.reference.panel_cases import PANEL

SIDES = np.array([[-1, 1]])


def given_problem(layout, seed=0, n=None):
    """A random problem, its fit under given penalties, and the oracle's."""
    problem = random_problem(np.random.default_rng(seed), layout, n)
    penalties = {name: 2.0 * np.eye(len(terms)) for name, terms in problem.varying.items()}
    res = problem.model().fit(lambda_delta=2.0 if penalties else "auto")
    return problem, res, DenseFit(problem, np.zeros((len(problem.exog),) * 2), penalties)


@pytest.mark.parametrize("layout", ["none", "one", "nested", "crossed"])
@pytest.mark.parametrize("conditional", [False, True])
def test_simulated_responses_have_the_models_moments(layout, conditional):
    problem, res, dense = given_problem(layout, seed=3, n=25)
    draws = res.simulate(2000, seed=1, conditional=conditional).to_numpy()
    z = dense.design[:, len(problem.exog) :] * (not conditional)
    mean = dense.fitted if conditional else problem.x @ dense.beta
    mean = mean + (problem.frame.y.to_numpy() - problem.y)
    root = np.linalg.cholesky(dense.scale * (np.diag(1 / problem.w) + z @ z.T / 2))
    white = np.linalg.solve(root, draws - mean[:, None])
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(2000)
    assert np.abs(np.cov(white) - np.eye(25)).max() < 5.5 / np.sqrt(2000)


def test_simulate_keeps_the_index_and_unpenalised_deviations():
    data = load_dataset("lme4/sleepstudy").set_axis(range(1000, 820, -1))
    data.loc[990, "Days"] = np.nan
    res = hierreg.ridge("Reaction ~ Days | Subject", data).fit(lambda_delta=0)
    draws = res.simulate(3, seed=5)
    assert draws.index.equals(data.index.drop(990))
    assert_allclose(draws, res.simulate(3, seed=5, conditional=True))


@pytest.mark.parametrize("layout", ["none", "one", "nested", "crossed"])
def test_posterior_draws_have_the_joint_covariance(layout):
    problem, res, dense = given_problem(layout)
    draws = res.sample_posterior(20_000, seed=0)
    parts = [draws.deltas[name].to_numpy().reshape(20_000, -1) for name in problem.varying]
    theta = np.hstack([draws.params, *parts])
    white = np.linalg.solve(np.linalg.cholesky(dense.covariance), (theta - dense.coefs).T)
    assert np.abs(white.mean(axis=1)).max() < 0.03
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 0.04


def test_posterior_draws_are_labelled_seeded_and_need_no_rows(tmp_path):
    res = fit_case("sleepstudy")
    res.save(tmp_path / "fit")
    draws, again = (r.sample_posterior(4, seed=2) for r in (res, hierreg.load(tmp_path / "fit")))
    assert_allclose(draws.params, again.params)
    totals = draws.group_params["Subject"].loc[3]
    assert_allclose(totals, draws.deltas["Subject"].loc[3] + draws.params.loc[3])
    assert totals.index.equals(res.deltas.index)


@pytest.mark.parametrize(
    ("layout", "n"), [("none", 30), ("one", 60), ("crossed", 200), ("deep", 25)]
)
def test_parametric_replicates_have_the_exact_distribution(layout, n):
    """Under the given penalties β̂ is normal, and the penalised RSS is σ²χ² on n - p."""
    problem, res, dense = given_problem(layout, seed=1, n=n)
    p = len(problem.exog)
    source, generator = Parametric(res._fit, res.model.sample), np.random.default_rng(0)
    solutions = [
        make_space(res._fit.design, source.draw(generator), res._fit.specification).solve([])
        for _ in range(300)
    ]
    losses = [solution.penalised_rss / dense.scale for solution in solutions]
    assert stats.kstest(losses, stats.chi2(n - p).cdf).pvalue > 0.01
    errors = np.array([solution.beta for solution in solutions]) - dense.beta
    distances = np.einsum("bi,ij,bj->b", errors, np.linalg.inv(dense.covariance[:p, :p]), errors)
    assert stats.kstest(distances, stats.chi2(p).cdf).pvalue > 0.01


@pytest.mark.parametrize("layout", ["none", "one", "nested", "deep"])
@pytest.mark.parametrize("n", [30, 200])
def test_picked_clusters_fit_as_the_copied_rows_do(layout, n):
    problem, res, _ = given_problem(layout, seed=n, n=n)
    clusters, sample = problem.codes("a"), res.model.sample
    picks = np.array([2, 0, 2, 1, 2])
    reduced = ClusterCells.from_rows(sample.reduced, sample.rows(""), clusters).pick(
        picks, as_new=True
    )
    scale, beta, errors, *_ = unpack(
        res._fit.design, Refitter(res._fit, sample.encoder, False).fit_all([reduced])
    )
    copies = pd.concat(problem.frame[clusters == g].assign(a=j) for j, g in enumerate(picks))
    penalties = {name: 2.0 * np.eye(len(terms)) for name, terms in problem.varying.items()}
    dense = DenseFit(replace(problem, frame=copies), np.zeros((beta.size,) * 2), penalties)
    assert_allclose(beta[0], dense.beta, rtol=1e-8)
    assert_allclose(scale[0], dense.scale, rtol=1e-8)
    assert_allclose(errors[0] ** 2, dense.covariance.diagonal()[: beta.size], rtol=1e-8)


@pytest.mark.parametrize(
    "case",
    ["sleepstudy", "sleepstudy_ml", "sleepstudy_diagonal", "dyestuff2_zero_variance", "exam_offset",
     "cigar_weighted", "cigar_year"],
)  # fmt: skip
def test_batched_and_warm_refits_equal_a_full_search(case):
    res, generator = fit_case(case), np.random.default_rng(0)
    sample, refitter = res.model.sample, Refitter(res._fit, res.model.sample.encoder, True)
    assert refitter.batched
    for source in (Parametric(res._fit, sample), Clustered(sample, sample.rows("").codes[0])):
        data = [source.draw(generator) for _ in range(6)]
        searched = [
            _fit_row(
                refit(res._fit, cells_only(res.model.sample.encoder, reduced)),
                res.model.sample.encoder,
            )
            for reduced in data
        ]  # fmt: skip
        for found in (refitter.fit_all(data), [refitter.fit_one(reduced) for reduced in data]):
            assert_allclose(found, searched, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("structure", ["full", "diagonal", "scalar"])
def test_the_batch_converges_by_itself_on_the_one_likelihood(structure, method):
    """The refitter would hide a batch that never converges, by falling back."""
    model = hierreg.ridge("y ~ x1 + x2 + level + (x1 + x2 | g)", panel(), "w")
    fit, generator = model.fit(structure=structure, method=method)._fit, np.random.default_rng(0)
    space, source = fit.solved("").space, Parametric(fit, model.sample)
    data = [source.draw(generator) for _ in range(5)]
    optima = optima_from(
        DataSets.stack(space, method == "reml", data), theta_near(space, fit.priors, 0.5)
    )
    assert optima.converged.all()
    for j, reduced in enumerate(data):
        own = make_space(fit.design, reduced, fit.specification)
        priors = [replace(fit.priors[0], cov_factor=optima.cov_factors[j]), fit.priors[1]]
        at_end = Iterate.of_criterion(
            own, Likelihood(method == "reml"), theta_near(own, priors, 0.0)
        )
        assert_allclose(optima.deviance[j] - reduced.log_weights, at_end.value, rtol=1e-10)
        assert_allclose(optima.beta[j], at_end.solution.beta, atol=1e-7)
        assert descend(at_end).end.value > at_end.value - 1e-7


def first_stream(seed):
    return np.random.default_rng(np.random.default_rng(seed).integers(2**63)).spawn(1)[0]


@pytest.mark.parametrize(
    ("make", "seed", "n_groups", "factor"),
    [
        (two_slopes_problem, 104, 20, "g"),
        (two_slopes_problem, 4, 20, "h"),
        (outlier_problem, 90, 30, "g"),
    ],
)
def test_resampled_clusters_get_the_optimum_that_fit_finds(
    make, seed, n_groups, factor, monkeypatch
):
    """Some of these resamples have their best optimum far from the original's."""
    # One of the problems has too few clusters for a bootstrap, but its resamples suit this test.
    monkeypatch.setattr("hierreg.inference.resampling.bootstrap.MIN_EFFECTIVE_CLUSTERS", 1)
    problem, stream = make(seed, n_groups), first_stream(0)
    boot = problem.model().fit().bootstrap(6, kind="cluster", seed=0)
    clusters = [rows for _, rows in problem.frame.groupby(factor)]
    for found in boot.variances["noise", "scale"]:
        picks = enumerate(stream.integers(len(clusters), size=len(clusters)))
        copies = pd.concat(clusters[k].assign(h=j, g=clusters[k].g + 100 * j) for j, k in picks)
        assert_allclose(found, replace(problem, frame=copies).model().fit().scale, rtol=1e-4)


def test_parametric_replicates_get_the_optimum_of_a_full_search():
    """A descent from the fit's own penalties ends in a worse optimum for one of these."""
    res, generator = two_slopes_problem(58, 20).model().fit(), np.random.default_rng(0)
    fit, sample = res._fit, res.model.sample
    data = [Parametric(fit, sample).draw(generator) for _ in range(12)]
    searched = [-2 * refit(fit, cells_only(sample.encoder, reduced)).llf for reduced in data]
    refitter = Refitter(fit, sample.encoder, from_model=True)
    assert_allclose(refitter.fit_all(data)[:, 0], searched, atol=1e-4)
    assert_allclose([refitter.fit_one(reduced)[0] for reduced in data], searched, atol=1e-4)


def test_the_parametric_bootstrap_agrees_with_bootmer():
    stored, boot = PANEL["bootstrap"], fit_case("sleepstudy").bootstrap(4000, seed=0)
    draws = np.hstack([boot.params, boot.variances])
    error = np.array(stored["sd"]) * np.sqrt(1 / stored["size"] + 1 / len(draws))
    assert (np.abs(draws.mean(axis=0) - stored["mean"]) < 3.5 * error).all()
    assert_allclose(draws.std(axis=0), stored["sd"], rtol=0.06)
    assert boot.n_failed == 0


def test_the_cluster_bootstrap_of_a_mean_has_its_textbook_variance():
    data = load_dataset("lme4/sleepstudy")
    boot = (
        hierreg.ridge("Reaction ~ 1 | Subject", data).fit().bootstrap(2000, kind="cluster", seed=0)
    )
    means = data.groupby("Subject").Reaction.mean()
    assert_allclose(boot.bse, means.std(ddof=0) / np.sqrt(18), rtol=0.05)
    assert_allclose(boot.cov_params(), [boot.bse**2])
    resamples = np.random.default_rng(0).choice(means, (20_000, 18))
    critical = np.quantile(np.abs(stats.ttest_1samp(resamples, means.mean(), axis=1)[0]), 0.9)
    assert_allclose(boot.conf_int(0.1) - means.mean(), means.sem() * critical * SIDES, rtol=0.06)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_the_interval_for_a_mean_of_few_groups_is_students(method):
    """In a balanced design the t statistic is pivotal."""
    data = load_dataset("lme4/sleepstudy").query("Subject <= 332")
    means = data.groupby("Subject").Reaction.mean()
    boot = hierreg.ridge("Reaction ~ 1 | Subject", data).fit(method=method).bootstrap(4000, seed=0)
    margin = stats.t.ppf(0.95, len(means) - 1) * means.sem()
    assert_allclose(boot.conf_int(0.1) - means.mean(), margin * SIDES, rtol=0.1)


def test_held_and_aliased_coefficients_have_no_spread():
    data = load_dataset("lme4/sleepstudy").assign(again=lambda d: d.Days, held=np.arange(180) % 7)
    model = hierreg.ridge("Reaction ~ Days + again + held + (1 | Subject)", data)
    with warnings.catch_warnings(action="ignore"):
        res = model.fit(lambda_beta={"held": np.inf})
    bounds = res.bootstrap(5, seed=0).conf_int()
    assert bounds.loc["again"].isna().all()
    assert (bounds.loc["held"] == 0).all()
    assert bounds.loc["Days", 0] < res.params["Days"] < bounds.loc["Days", 1]


def test_replicates_without_noise_fail_as_their_fits_do():
    """With two rows and two random effects per group, some replicates have their σ̂² at zero."""
    rng, g = np.random.default_rng(2), np.repeat(np.arange(30), 2)
    x = rng.normal(size=60)
    y = rng.normal(size=30)[g] + rng.normal(size=30)[g] * x + 0.3 * rng.normal(size=60)
    model = hierreg.ridge("y ~ x | g", pd.DataFrame({"y": y, "x": x, "g": g}))
    fit, encoder = model.fit()._fit, model.sample.encoder
    refitter, source = Refitter(fit, encoder, True), Parametric(fit, model.sample)
    data = [source.draw(rng) for _ in range(25)]
    searched = np.array([refitter.search(cells_only(encoder, reduced))[1] for reduced in data])
    assert np.isnan(searched).any()
    assert_allclose(refitter.fit_all(data)[:, 1], searched, rtol=1e-3)
    assert_allclose([refitter.fit_one(reduced)[1] for reduced in data], searched, rtol=1e-3)


def test_clusters_default_to_the_covariances_and_then_to_rows():
    model = hierreg.ridge("Reaction ~ Days", load_dataset("lme4/sleepstudy"))
    options = {"n_boot": 20, "kind": "cluster", "seed": 0}
    robust = model.fit(cov_type="cluster", cov_kwds={"groups": "Subject"})
    named = model.fit().bootstrap(groups="Subject", **options)
    assert_allclose(robust.bootstrap(**options).params, named.params)
    by_row = model.fit().bootstrap(groups=np.arange(180), **options)
    assert_allclose(model.fit().bootstrap(**options).params, by_row.params)


def test_the_numbers_do_not_depend_on_n_jobs(capsys):
    res = fit_case("sleepstudy")
    serial = res.bootstrap(600, seed=7, progress=True)
    assert "600/600" in capsys.readouterr().err
    parallel = res.bootstrap(600, seed=7, n_jobs=2, progress=False)
    assert not capsys.readouterr().err
    assert serial.params.equals(parallel.params)
    assert serial.variances.equals(parallel.variances)
    assert not serial.params.equals(res.bootstrap(600, seed=8).params)
    assert serial.params.Days.is_unique


def test_zero_variances_are_exact_and_the_record_prints_and_pickles():
    boot = fit_case("dyestuff2_zero_variance").bootstrap(200, seed=0)
    assert boot.variances_conf_int().loc[("Batch", "Intercept"), 0] == 0
    assert "Batch: Intercept" in repr(pickle.loads(pickle.dumps(boot)))
    correlations = fit_case("sleepstudy").bootstrap(200, seed=0).correlations
    assert list(correlations) == [("Subject", "Intercept", "Days")]
    assert abs(correlations.mean().item() - 0.066) < 0.15


@pytest.mark.parametrize(
    "options",
    [
        {"lambda_delta": 0},
        {"lambda_delta": np.inf},
        {"lambda_delta": {"Days": 20}},
        {"lambda_beta": "auto", "structure": "scalar"},
        {"variance_beta": 100},
        {"method": "gcv"},
        {"method": "loo"},
    ],
)
def test_every_kind_of_fit_can_be_bootstrapped(options):
    res = fit_case("sleepstudy").model.fit(**options)
    boot = res.bootstrap(3, seed=0)
    assert (np.abs(boot.params - res.params) < 5 * res.bse).all().all()
    assert_allclose(boot.variances["noise", "scale"].mean(), res.scale, rtol=0.25)


def test_replicates_hold_given_variances_and_not_their_penalties():
    """With one row per group, σ̂² is the sample variance less the given one."""
    y = np.random.default_rng(0).normal(0, 3, 200)
    res = hierreg.ridge("y ~ 1 | g", pd.DataFrame({"y": y, "g": range(200)})).fit(variance_delta=5)
    boot = res.bootstrap(3, kind="cluster", seed=0)
    stream = first_stream(0)
    expected = [y[stream.integers(200, size=200)].var(ddof=1) - 5 for _ in range(3)]
    assert_allclose(boot.variances["noise", "scale"], expected, rtol=1e-6)


def test_resamples_without_a_fit_are_counted():
    data = load_dataset("lme4/sleepstudy").assign(rare=lambda d: d.Subject <= 310)
    res = hierreg.ridge("Reaction ~ Days + rare + (1 | Subject)", data).fit()
    with pytest.warns(hierreg.ConvergenceWarning, match="could not be fitted"):
        boot = res.bootstrap(200, kind="cluster", seed=0)
    assert abs(boot.n_failed / 200 - (15 / 18) ** 18) < 0.03
    assert np.isfinite(boot.conf_int()).all().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_boot": 1}, "n_boot"),
        ({"n_boot": 10.5}, "n_boot"),
        ({"kind": "wild"}, "kind"),
        ({"groups": "Subject"}, "groups is for"),
        ({"kind": "cluster", "conditional": True}, "conditional"),
        ({"kind": "cluster", "groups": "Days"}, "span several clusters"),
        ({"seed": "a"}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hierreg.HierregError, match=message):
        fit_case("sleepstudy").bootstrap(**options)


def test_what_cannot_be_valid_is_refused():
    with pytest.raises(hierreg.DataError, match="span several clusters"):
        given_problem("crossed")[1].bootstrap(kind="cluster")
    model = fit_case("sleepstudy").model
    with pytest.raises(hierreg.OptionError, match="its own copy"):
        model.fit(method="loo").bootstrap(kind="cluster")
    with pytest.raises(hierreg.OptionError, match="its own copy"):
        model.fit(cv=3).bootstrap(kind="cluster")


def test_variance_intervals_of_balanced_groups_cover_the_exact_ones():
    rng, g = np.random.default_rng(0), np.arange(80) // 10
    data = pd.DataFrame({"g": g, "y": 3 * rng.normal(size=8)[g] + rng.normal(size=80)})
    res = hierreg.ridge("y ~ 1 | g", data).fit()
    boot = res.bootstrap(999, seed=0)
    totals = boot.variances_conf_int().iloc[0] + res.scale / 10
    # The variance of the group means is a multiple of χ² on 7 degrees of freedom.
    exact = 7 * data.groupby("g")["y"].mean().var() / np.array([16.013, 1.690])
    assert exact[0] / 3 < totals[0] < exact[0] and exact[1] < totals[1] < 1.5 * exact[1]
