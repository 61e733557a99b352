import _thread
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from benchmarks import calibration
from benchmarks.mixture_data import simulate
from estimix.bayes.mixture import chain
from tests.reference import cases, frame

CARS = ex.datasets.mtcars()
QUICK = {"draws": 50, "warmup": 50, "check": False, "seed": 0}


def mirrored():
    """Three clusters, of which two components can merge either outer one with the middle."""
    rng = np.random.default_rng(0)
    half = np.concatenate([rng.normal(8, 1, 100), rng.normal(0, 1, 50)])
    return {"y": np.concatenate([half, -half])}


@pytest.mark.parametrize("case", cases("numpyro"))
def test_agrees_with_numpyro(case):
    X, call = np.column_stack([np.ones(len(case["x"])), case["x"]]), dict(case["call"])
    call["scale"] = X[:, : 1 + call.pop("scaled", False)]
    call["gate"] = X if call.pop("gated", False) else None
    call["shared"] = "location:x1" if call.pop("shared_slopes", False) else None
    posterior = ex.gibbs(case["y"], X, **call, prior=ex.Prior(**case["prior"]), draws=2500, seed=0)
    medians = {name: quantiles[2] for name, quantiles in case["expect"].items()}
    draws, wanted = posterior.aligned(medians).draws, np.array(case["probabilities"])
    assert draws.keys() == case["expect"].keys()
    effective = posterior.diagnostics[["ess_bulk", "ess_tail"]].min(axis=None)
    error = np.sqrt(wanted * (1 - wanted) * (1 / effective + 1 / case["smallest_ess"]))
    for name, values in draws.items():
        below = (values.reshape(-1, 1) < case["expect"][name]).mean(axis=0)
        assert (np.abs(below - wanted) < 4 * error).all(), name


@pytest.mark.parametrize("name", list(calibration.MODELS)[:5])
@pytest.mark.slow
def test_calibration(name):
    model = calibration.MODELS[name]
    shares = calibration.ranks(60, **model, chains=1, draws=100, warmup=40)
    assert calibration.p_value(shares) > calibration.LEVEL


def test_calibration_sees_a_wrong_prior():
    wrong = ex.Prior(**{**vars(calibration.PRIOR), "scale_variance": 0.03})
    shares = calibration.ranks(
        60, **calibration.MODELS["normal"], prior=wrong, chains=1, draws=100, warmup=40
    )
    assert calibration.p_value(shares) < calibration.LEVEL


def test_normal_errors_give_the_normal_linear_posterior():
    options = {"prior": ex.Prior(0, 1000, sigma2_shape=2, sigma2_scale=1), "draws": 5000, "seed": 0}
    exact, general = ex.gibbs("mpg ~ hp", CARS, **options), ex.gibbs("mpg ~ hp", CARS, scale="~ 1", **options)
    assert general.names == ("location[0]:Intercept", "location[0]:hp", "scale[0]:Intercept")
    draws = general.to_frame().to_numpy(copy=True)
    draws[:, 2] = np.exp(draws[:, 2])
    assert_allclose((draws.mean(axis=0) - exact.params) / exact.se, 0, atol=0.05)
    assert_allclose(draws.std(axis=0), exact.se, rtol=0.05)


@pytest.mark.parametrize("k", [1, 2])
def test_agrees_with_the_likelihood_fit_on_many_rows(k):
    y, X, H = simulate(8000 * k, k)
    options = {"scale": H, "k": k, "family": "skew-t-normal"}
    fit, posterior = (
        ex.mixture(y, X, **options),
        ex.gibbs(y, X, **options, chains=1, draws=1500, warmup=60, seed=0),
    )
    assert posterior.names == fit.names
    assert_allclose((posterior.params - fit.params) / fit.se, 0, atol=0.3)
    assert_allclose(posterior.se, fit.se, rtol=0.12)
    for block in ("location", "scale", "skew", "df", "proportions", "gate"):
        assert_allclose(getattr(posterior, block), getattr(fit, block), rtol=0.03, atol=0.03, strict=True)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("mpg ~ hp + wt", "mtcars.csv", {"scale": "~ hp", "family": "skew-t-normal"}),
        ("waiting ~ 1", "faithful.csv", {"k": 2}),
        ("tuned ~ stretchratio", "tonedata.csv", {"k": 2}),
        ("Equivalence ~ NO", "NOdata.csv", {"k": 2, "gate": "~ NO"}),
    ],
)
def test_the_default_call_converges_on_real_data(formula, data, options):
    assert ex.gibbs(formula, frame(data), **options, seed=0).converged


def test_mirrored_modes_get_equal_mass():
    posterior = ex.gibbs("y ~ 1", mirrored(), k=2, seed=0)
    leans = posterior.draws["location[0]:Intercept"] + posterior.draws["location[1]:Intercept"]
    assert_allclose(np.abs(leans), 4.3, atol=2)
    assert_allclose((leans > 0).mean(axis=1), 0.5, atol=0.08)
    assert "several modes" in str(posterior.summary())


def test_a_mode_that_no_chain_visits_is_reported(monkeypatch):
    monkeypatch.setattr(chain.Sampler, "adapt", lambda self, chains: None)  # so the chain never jumps
    with pytest.warns(ex.ConvergenceWarning, match="separate modes, with roughly 50%, 50%"):
        posterior = ex.gibbs("y ~ 1", mirrored(), k=2, chains=1, thin=3, seed=0)
    assert posterior.diagnostics["rhat"].max() < 1.01
    assert not posterior.converged


def test_a_scale_that_shrinks_onto_ties_is_reported():
    data = {"y": np.append(np.zeros(60), np.random.default_rng(0).normal(size=20))}
    with pytest.warns(ex.ConvergenceWarning, match=r"a pile at 0 \(75% of the rows\)"):
        ex.gibbs("y ~ 1", data, family="t", draws=100, warmup=100, seed=0)


@pytest.mark.parametrize("k", [2, 3, 5])
def test_chains_that_start_with_other_labels_end_with_the_same(k):
    rng, centres = np.random.default_rng(0), np.array([0.0, 20, -20, 40, -40])[:k]
    data = {"y": rng.normal(np.repeat(centres, [120, 90, 70, 50, 30][:k]), 1)}
    starts = [{f"location[{j}]:Intercept": c for j, c in enumerate(np.roll(centres, i))} for i in range(4)]
    scales = {f"scale[{j}]:Intercept": 0 for j in range(k)}
    posterior = ex.gibbs("y ~ 1", data, k=k, start=[start | scales for start in starts], seed=0)
    for j, centre in enumerate(centres):
        assert_allclose(posterior.draws[f"location[{j}]:Intercept"], centre, atol=2)


def test_overlapping_components_are_relabelled_within_chains():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(np.repeat([-1.2, 1.2], 40))}
    posterior = ex.gibbs("y ~ 1", data, k=2, shared="scale", seed=0)
    gaps = posterior.draws["location[0]:Intercept"] - posterior.draws["location[1]:Intercept"]
    assert (np.sign(gaps) == np.sign(gaps.mean())).mean() > 0.9


def test_equal_proportions_keep_the_order_of_the_likelihood_fit():
    data = {"y": np.random.default_rng(0).normal(np.repeat([0, 1e5], 60))}
    fit = ex.mixture("y ~ 1", data, family="normal")
    for seed in range(4):
        posterior = ex.gibbs("y ~ 1", data, k=2, seed=seed, check=False)
        assert_allclose(posterior.location, fit.location, atol=0.1)
        assert_allclose(posterior.scale, fit.scale, atol=0.2)


def test_threads_change_no_draw():
    y, X, H = simulate(800, 2)
    one, two = (
        ex.gibbs(y, X, scale=H, k=2, family="t", draws=1200, check=False, seed=1, threads=n) for n in (1, 2)
    )
    assert_array_equal(one.to_frame(), two.to_frame())


def test_thinning_keeps_every_third_draw():
    full = ex.gibbs("mpg ~ hp", CARS, family="t", **QUICK | {"draws": 150})
    assert_array_equal(
        ex.gibbs("mpg ~ hp", CARS, family="t", thin=3, **QUICK).draws["df"], full.draws["df"][:, 2::3]
    )


@pytest.mark.parametrize("warmup", [0, 1, 17, 40, 1003])
def test_any_warmup_fills_its_draws(warmup):
    posterior = ex.gibbs("mpg ~ hp", CARS, family="t", **QUICK | {"warmup": warmup})
    assert all(
        ((draws["df"] > 0.3) & (draws["df"] < 500)).all()
        for draws in (posterior.draws, posterior.warmup_draws)
    )


def test_starts_are_used_and_forgotten():
    fit = ex.mle("mpg ~ hp", CARS, family="t", df=5)
    far = {"location[0]:Intercept": 1000, "location[0]:hp": 10, "scale[0]:Intercept": -5}
    posterior = ex.gibbs("mpg ~ hp", CARS, family="t", df=5, start=[fit, far], seed=0)
    assert_allclose(posterior.warmup_draws["location[0]:hp"][:, 0], [fit.params["location[0]:hp"], 10])
    assert_allclose((posterior.params - fit.params) / fit.se, 0, atol=0.5)


def test_frequency_weights_repeat_rows_and_relative_ones_have_no_scale():
    counts, options = np.arange(32) % 3 + 1, {"family": "t", "draws": 2000, "seed": 0, "check": False}
    counted = ex.gibbs("mpg ~ hp", CARS, freq_weights=counts, **options)
    repeated = ex.gibbs("mpg ~ hp", CARS.iloc[np.repeat(np.arange(32), counts)], **options)
    assert counted.nobs == counts.sum()
    assert_allclose((counted.params - repeated.params) / counted.se, 0, atol=0.08)
    assert_allclose(counted.se, repeated.se, rtol=0.08)
    small, large = (ex.gibbs("mpg ~ hp", CARS, weights=counts * unit, **options) for unit in (1, 1024))
    assert_allclose(small.params, large.params)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_run(threads):
    y, X, _ = simulate(3000, 1)
    before, timer = threading.active_count(), threading.Timer(0.3, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        ex.gibbs(y, X, family="t", thin=10**6, threads=threads, progress=False)
    timer.join()
    assert threading.active_count() <= before


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"family": "cauchy"}, ValueError, "family"),
        ({"k": 0}, ValueError, "k must"),
        ({"k": 1.5}, TypeError, "k must"),
        ({"k": 20}, ValueError, "more parameters than rows"),
        ({"df": 4}, ValueError, "df is for"),
        ({"gate": "~ wt"}, ValueError, "gate needs"),
        ({"scale": "~ wt + I(2 * wt)"}, ValueError, "collinear"),
        ({"family": "t", "draws": 10**11}, ValueError, "memory"),
        ({"family": "t", "start": {"hp": 1}}, ValueError, "start has 'hp'"),
        ({"scale": "~ 1", "start": [1e200, 0, -100]}, ValueError, "zero at start"),
    ],
)
def test_bad_input(options, error, text):
    with pytest.raises(error, match=text):
        ex.gibbs("mpg ~ hp", CARS, **options)
