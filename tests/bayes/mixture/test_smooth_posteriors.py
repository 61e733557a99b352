import itertools
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import estimix as ex
from estimix.bayes.smooths.space import SmoothSpace

DATA = Path(__file__).parents[2] / "reference" / "data"
PRIOR = ex.Prior(mean=0, variance=9, scale_mean=-1, scale_variance=1, smooth_sd=0.7, smooth_df=4)
SHORT = {"chains": 2, "draws": 150, "warmup": 100, "seed": 0, "check": False, "threads": 1}


def rows(n=130, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.random(n), rng.random(n), 0.5 * rng.standard_normal(n)
    g, h, upper = np.arange(n) % 55, rng.permutation(n) % 52, rng.random(n) < 0.35
    wave = np.sin(6 * x)
    columns = {"x": x, "z": z, "g": g, "h": h, "few": g % 4, "noise": noise, "y": wave + noise}
    columns["crossed"] = rng.standard_normal(55)[g] + 0.5 * rng.standard_normal(52)[h] + noise
    columns["mixed"] = np.where(upper, 6 + 2 * np.sin(9 * x), x) + 0.5 * noise
    return pd.DataFrame(columns).assign(count=rng.poisson(np.exp(1 + wave)))


def exact_moments(posterior, grids):
    """The means of the log sds, of log sigma^2 and of the fitted values, by quadrature over the variances."""
    block, y = posterior.model.design.blocks["location"], posterior.model.design.y
    log_variances, heights, values = np.linspace(-4, 1.5, 45), [], []
    for logs in itertools.product(*grids):
        covariance, precisions = (
            PRIOR.variance * block.matrix @ block.matrix.T,
            iter(np.exp(-2 * np.array(logs))),
        )
        for term in block.smooths:
            penalties, basis = term.smooth.penalties, term.dense()
            size = 1 if term.smooth.kind == "re" else np.sum(1 / penalties.sum(axis=0))
            covariance += basis / sum(size * next(precisions) * each for each in penalties) @ basis.T
        squares, vectors = np.linalg.eigh(covariance)
        totals, scores = squares + np.exp(log_variances)[:, None], y @ vectors
        prior = np.sum(logs + stats.t.logpdf(np.exp(logs) / PRIOR.smooth_sd, PRIOR.smooth_df))
        heights.append(
            prior - (np.sum(np.log(totals) + scores**2 / totals, axis=1) + (log_variances + 1) ** 2) / 2
        )
        fitted = squares / totals * scores @ vectors[:5].T
        values.append(np.column_stack([np.tile(logs, (len(totals), 1)), log_variances, fitted]))
    weights, values = np.exp(np.ravel(heights) - np.max(heights)), np.vstack(values)
    means = np.average(values, axis=0, weights=weights)
    return means, np.average((values - means) ** 2, axis=0, weights=weights)[:-5]


@pytest.mark.parametrize(
    ("formula", "grids"),
    [
        ("noise ~ s(x)", [np.arange(-11, 3, 0.3)]),
        ("y ~ s(x)", [np.arange(-3, 3, 0.15)]),
        ("noise ~ x + re(g)", [np.arange(-11, 1, 0.2)]),
        ("y ~ s(x, period=1) + re(few)", [np.arange(-2.5, 3, 0.4), np.arange(-10, 2, 0.7)]),
        ("y ~ te(x, z, k=5)", [np.arange(-2.5, 3, 0.35), np.arange(-10, 3, 0.7)]),
        ("crossed ~ re(g) + re(h)", [np.arange(-0.8, 0.6, 0.11), np.arange(-2.2, 0.2, 0.14)]),
    ],
)
def test_a_normal_posterior_matches_quadrature(formula, grids):
    data = rows()
    posterior = ex.gibbs(formula, data, prior=PRIOR, draws=2000, warmup=200, chains=2, seed=1, check=False)
    logs = [np.log(draws) for name, draws in posterior.draws.items() if ":sd" in name]
    fitted = np.moveaxis(posterior.posterior_mean(data[:5]), 2, 0)
    drawn = np.array([*logs, posterior.draws["scale[0]:Intercept"], *fitted])
    means, variances = exact_moments(posterior, grids)
    squares = (drawn - means[:, None, None])[:-5] ** 2
    for draws, wanted in zip([*drawn, *squares], [*means, *variances], strict=True):
        assert abs(draws.mean() - wanted) < 4 * ex.diagnostics.mcse_mean(draws)


def test_a_gates_sd_is_that_of_the_log_odds_of_every_pair():
    prior = ex.Prior(smooth_sd=0.7, smooth_df=4)
    options = {"k": 3, "gate": "~ re(few)", "prior": prior}
    model = ex.gibbs("mixed ~ x", rows(), **options, **{**SHORT, "draws": 1, "warmup": 0}).model
    space = SmoothSpace(model.sample, model.layout, model.prior)
    heights = []
    for point, sd in zip(np.random.default_rng(0).normal(size=(3, space.size)), [0.3, 1, 2], strict=True):
        drawn = space.parameters(np.append(point, np.log(sd))[None])[:, 0]
        effects = drawn[space.drawn.sources[1:, space.drawn.curves[0].span]].T
        wanted = stats.multivariate_normal.logpdf(effects, cov=sd**2 * np.array([[1, 0.5], [0.5, 1]])).sum()
        wanted += np.log(sd) + stats.t.logpdf(sd / 0.7, 4)
        heights.append(space.joint(np.log([sd])).value(point) - space.density.value(point) - wanted)
    assert np.ptp(heights) < 1e-8


@pytest.fixture(scope="module")
def mcycle():
    return ex.gibbs("accel ~ s(times)", pd.read_csv(DATA / "mcycle.csv"), scale="~ s(times)", seed=0)


def test_a_default_run_converges_and_reports_sds_but_no_basis_functions(mcycle):
    assert mcycle.converged
    sds = ("location[0]:sd(s(times))", "scale[0]:sd(s(times))")
    assert mcycle.names == ("location[0]:Intercept", "scale[0]:Intercept", *sds)
    assert (
        list(mcycle.diagnostics.index) == list(mcycle.draws) == list(mcycle.to_frame()) == list(mcycle.names)
    )
    text = str(mcycle.summary())
    assert "Half-t priors" in text
    assert "s(times).1" not in text
    assert mcycle.smooth_draws["scale[0]:s(times)"].shape[:2] == (4, 1000)
    fit = ex.mle("accel ~ s(times)", pd.read_csv(DATA / "mcycle.csv"), scale="~ s(times)")
    assert np.abs(mcycle.edf - fit.edf).max() < 1.5


def test_a_stuck_coefficient_fails_the_check(mcycle):
    broken = pickle.loads(pickle.dumps(mcycle))
    broken._draws[-1, 0] += 10 * broken._draws[-1].std()
    broken._message = None
    del broken._mixing
    with pytest.warns(ex.ConvergenceWarning, match=r"scale\[0\]:s\(times\)\.\d+"):
        assert not broken.converged


def test_terms_and_predictions_agree(mcycle):
    new = {"times": [10.0, 20, 30, 40]}
    term, credible = mcycle.term("location", new), mcycle.predict(new, interval="credible")
    np.testing.assert_allclose(term["estimate"] + mcycle.params.iloc[0], credible["mean"])
    assert (mcycle.predict(new, interval="prediction")["lower"] < credible["lower"]).all()
    below = (mcycle.posterior_predictive(seed=0) < mcycle.model.design.y).mean(axis=(0, 1))
    np.testing.assert_allclose(stats.norm.cdf(mcycle.z_scores()), below, atol=0.04)
    with pytest.raises(ValueError, match="extrapolate"):
        mcycle.predict({"times": [200]})
    assert np.isfinite(mcycle.predict({"times": [200]}, extrapolate=True)).all()


def test_units_and_threads_do_not_matter():
    data = rows()
    plain = ex.gibbs("y ~ s(x)", data, scale="~ s(x)", **SHORT)
    threaded = ex.gibbs("y ~ s(x)", data, scale="~ s(x)", **{**SHORT, "threads": 2})
    np.testing.assert_array_equal(threaded.to_frame(), plain.to_frame())
    other = ex.gibbs("y ~ s(x)", data.assign(x=1e4 * data.x + 7, y=1e-3 * data.y), scale="~ s(x)", **SHORT)
    gaps = other.params.iloc[2:] * [1e3, 1] - plain.params.iloc[2:]
    assert (gaps.abs() < 0.3 * plain.se.iloc[2:]).all()


def test_sds_and_curves_go_with_their_components():
    posterior = ex.gibbs("mixed ~ s(x)", rows(200), k=2, **SHORT)
    assert posterior.edf["location[1]:s(x)"] > posterior.edf["location[0]:s(x)"] + 3
    swapped = posterior.aligned({"location[0]:Intercept": 6, "location[1]:Intercept": 0})
    np.testing.assert_array_equal(swapped.edf, posterior.edf[::-1])
    np.testing.assert_array_equal(
        swapped.draws["location[0]:sd(s(x))"], posterior.draws["location[1]:sd(s(x))"]
    )
    np.testing.assert_allclose(swapped.predict(), posterior.predict())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ re(g) + s(x)", {"family": "negative-binomial", "zero": "~ s(z)"}),
        ("y ~ s(x)", {"family": "t", "scale": "~ re(g)", "censor": (-0.8, None)}),
        ("mixed ~ re(g) + s(x)", {"k": 2, "gate": "~ s(z)", "shared": "location:re(g)"}),
        ("y ~ s(x, by=C(few))", {"group": "g", "random": "~ 1"}),
    ],
)
def test_other_models_agree_with_their_fits(formula, options):
    data, options = rows(300), {"k": 1, "family": "normal", **options}
    fit, posterior = ex.mixture(formula, data, **options), ex.gibbs(formula, data, **options, **SHORT)
    gaps = posterior.predict(data) - fit.predict(data)
    assert gaps.std() < 0.15 * fit.predict(data).std()
    assert np.isfinite(posterior.log_likelihood(draws=5)).all()


def test_many_levels_need_no_square_array():
    rng, count = np.random.default_rng(0), 3000
    g, effects = np.arange(4 * count) % count, rng.standard_normal(count)
    data = {"g": g, "y": 2 + effects[g] + 0.5 * rng.standard_normal(len(g))}
    tracemalloc.start()
    posterior = ex.gibbs("y ~ re(g)", data, **{**SHORT, "chains": 1, "draws": 40})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * count**2 / 2
    assert posterior.params["location[0]:sd(re(g))"] == pytest.approx(effects.std(), abs=0.03)
    assert np.corrcoef(posterior.term("re(g)")["estimate"], effects)[0, 1] > 0.96
    assert posterior.predict({"g": [-1]}).item() == pytest.approx(posterior.params.iloc[0])
    with pytest.raises(ValueError, match="past the limit of 250,000,000"):
        ex.gibbs("y ~ re(g)", data, draws=30_000)


def test_priors_and_starts_are_read_and_checked():
    data, prior = rows(), ex.Prior(smooth_sd={"s(x)": 2, "scale:s( x )": 1e-4})
    posterior = ex.gibbs("y ~ s(x)", data, scale="~ s(x)", prior=prior, **SHORT)
    assert [each.scale for each in posterior.model.prior.smooths] == [2, 1e-4]
    assert posterior.edf["scale[0]:s(x)"] < 1.01
    again = ex.gibbs("y ~ s(x)", data, scale="~ s(x)", start=posterior, **SHORT)
    np.testing.assert_allclose([draws[0, 0] for draws in again.warmup_draws.values()], posterior.params)
    with pytest.raises(ValueError, match=r"names 's\(z\)', which is not among the terms"):
        ex.gibbs("y ~ s(x)", data, prior=ex.Prior(smooth_sd={"s(z)": 1}))
    with pytest.raises(ValueError, match="smooth_sd must be positive"):
        ex.Prior(smooth_sd=0)
    with pytest.raises(ValueError, match="must be positive"):
        ex.gibbs("y ~ s(x)", data, start={"location[0]:Intercept": 0, "location[0]:sd(s(x))": -1})
