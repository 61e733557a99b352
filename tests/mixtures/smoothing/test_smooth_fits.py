import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import estimix as ex
from estimix.design import build_design
from estimix.families.base import Values
from estimix.families.registry import FAMILIES
from estimix.mixtures.smoothing import selection
from tests.reference import cases, frame


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.random((n, 3)), columns=["x", "z", "u"])
    d = d.assign(e=rng.normal(size=n), wave=np.sin(2 * np.pi * d.x), g=np.arange(n) % 10)
    return d.assign(y=d.wave + np.exp(np.cos(6 * d.z) / 2 - 1) * d.e)


def rms(gaps):
    return np.sqrt(np.mean(np.square(gaps)))


@pytest.mark.parametrize("case", cases("smooths"))
def test_held_out_rows_are_predicted_as_well_as_in_r(case):
    data, call = frame(case["data"]), dict(case["call"])
    train, test = data[::2], data[1::2]
    for name in call.pop("within"):
        test = test[test[name].between(train[name].min(), train[name].max())]
    fit = ex.mle(call.pop("formula"), train, **call)
    assert fit.converged
    assert fit.distribution(test).logpdf().mean() > case["expect"]["score"] - 0.003 - 3 / len(test)


@pytest.mark.parametrize("formula", ["y ~ u + s(x) + re(g)", "y ~ te(x, z, k=5)"])
def test_a_normal_fit_is_that_of_restricted_maximum_likelihood(formula):
    d = rows(150)
    d["y"] = d.wave * (1 + np.sin(5 * d.z)) + 0.2 * d.g % 1 + 0.3 * d.e
    block = build_design(formula, d, smooths=True).blocks["location"]
    X, Z = block.matrix, np.hstack([term.dense() for term in block.smooths])
    ends = np.cumsum([0, *(term.smooth.n_free for term in block.smooths)])
    roughness = np.vstack(
        [
            np.pad(term.smooth.penalties, ((0, 0), (start, ends[-1] - stop)))
            for term, start, stop in zip(block.smooths, ends, ends[1:], strict=False)
        ]
    )
    A, spare = np.hstack([X, Z]), len(d) - X.shape[1]

    def solved(logs):
        prior = np.append(np.zeros(X.shape[1]), np.exp(logs) @ roughness)
        matrix = A.T @ A + np.diag(prior)
        hat = A @ np.linalg.solve(matrix, A.T)
        squares = d.y @ (d.y - hat @ d.y)
        criterion = spare * np.log(squares) + np.linalg.slogdet(matrix)[1] - np.log(prior[prior > 0]).sum()
        return criterion, hat, squares / spare

    best = optimize.minimize(lambda logs: solved(logs)[0], np.zeros(len(roughness)), jac="3-point", tol=1e-6)
    (_, hat, variance), fit = solved(best.x), ex.mle(formula, d)
    assert_allclose(fit.fitted, hat @ d.y, atol=1e-4)
    assert_allclose([fit.n_parameters - 1, np.exp(fit.scale.item())], [hat.trace(), variance], rtol=1e-4)
    assert_allclose([fit.aic, fit.df_resid], [2 * (fit.n_parameters - fit.loglik), 150 - fit.n_parameters])


def test_noise_gives_the_straight_lines_of_maximum_likelihood():
    fits = [ex.mle("e ~ s(x)", rows(200, seed), scale="~ s(z)") for seed in range(15)]
    assert np.mean([fit.edf < 1.001 for fit in fits]) >= 0.8  # nine in ten, in the long run
    straight = ex.mle("e ~ x", rows(200), scale="~ z")
    assert_allclose(fits[0].fitted, straight.fitted, atol=1e-6)
    assert_allclose(fits[0].bic, straight.bic, atol=1e-4)
    assert fits[0].names == ("location[0]:Intercept", "scale[0]:Intercept")


@pytest.mark.parametrize("family", ["normal", "t"])
def test_units_order_and_repeated_rows_do_not_matter(family):
    d = rows(200).assign(times=lambda d: 1 + d.g % 3)
    options = {"scale": "~ s(z)", "family": family}
    fit = ex.mle("y ~ s(x)", d, freq_weights="times", **options)
    other = d.loc[d.index.repeat(d.times)].sample(frac=1, random_state=0)
    other = ex.mle("y ~ s(x)", other.assign(y=1e6 * other.y + 3e7, x=5 - 1e-4 * other.x), **options)
    assert_allclose(other.edf, fit.edf, atol=1e-3)
    bands = other.predict(d.assign(x=5 - 1e-4 * d.x), interval="confidence")
    assert_allclose((bands - 3e7) / 1e6, fit.predict(d, interval="confidence"), atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_finds_a_curve(name):
    d, family = rows(600), FAMILIES[name]
    at = Values(*np.array(family.example)[:, None])
    y = family.draw(np.random.default_rng(1), at._replace(location=at.location + d.wave.to_numpy() / 2))
    fit = ex.mle("y ~ s(x)", d.assign(y=y), family=name, trials=at.trials[0] if family.has_trials else None)
    assert fit.converged
    assert rms(fit.term("s(x)", d).estimate - (d.wave - d.wave.mean()) / 2) < 0.1


def test_censoring_extra_zeros_and_random_effects_leave_the_curves_where_they_are():
    d, rng = rows(1000), np.random.default_rng(1)
    censored = ex.mle("y ~ s(x)", d.assign(y=d.y.clip(-0.8)), scale="~ s(z)", censor=(-0.8, None))
    assert rms(censored.fitted - d.wave) < 0.07
    assert rms(np.log(censored.sigma[0]) - np.cos(6 * d.z) / 2 + 1) < 0.1
    counts = rng.poisson(np.exp(1.5 + d.wave)) * (d.u > special.expit(2 * np.cos(6 * d.z) - 1))
    inflated = ex.mle("y ~ s(x)", d.assign(y=counts), family="poisson", zero="~ s(z)")
    assert rms(inflated.term("zero", d).estimate - 2 * np.cos(6 * d.z)) < 0.35
    d["y"] += rng.normal(size=10)[d.g]
    mixed, penalised = ex.mle("y ~ s(x)", d, group="g", random="~ 1"), ex.mle("y ~ s(x) + re(g)", d)
    assert_allclose(mixed.term("s(x)", d).estimate, penalised.term("s(x)", d).estimate, atol=2e-3)


def test_a_smooth_df_stays_finite_under_normal_tails():
    fit = ex.mle("y ~ s(x)", rows(300, 3), scale="~ s(z)", df="~ s(x)", family="t")
    assert fit.converged
    assert fit.df.item() > np.log(10)


@pytest.mark.parametrize(
    ("data", "formula", "scale", "least"),
    [
        ("ChickWeight.csv", "weight ~ s(Time, by=C(Diet)) + re(Chick)", "~ s(Time)", 0.8),
        ("mcycle.csv", "accel ~ s(times)", "~ s(times)", 0.3),
    ],
)
def test_a_supple_location_does_not_draw_the_scale_to_zero(data, formula, scale, least):
    fit = ex.mle(formula, frame(data), scale=scale)
    assert fit.converged
    assert fit.sigma[0].min() > least


def test_a_profile_does_not_run_off_to_an_infinite_scale():
    curve = "~ s(age^(1/3))"
    fit = ex.mle(f"bmi {curve}", frame("dbbmi.csv"), scale=curve, skew=curve, df=curve, family="box-cox-t")
    assert_allclose(fit.conf_int(), fit.conf_int(method="wald"), atol=0.25)


def test_unsettled_smoothing_is_not_converged(monkeypatch):
    monkeypatch.setattr(selection, "MOST_ROUNDS", 2)
    with pytest.warns(ex.ConvergenceWarning, match="smoothing parameters did not settle"):
        assert not ex.mle("y ~ s(x)", rows(200), scale="~ s(z)").converged


def test_bands_cover_along_the_curve():
    shares = []
    for seed in range(40):
        d = rows(150, seed)
        band = ex.mle("y ~ s(x)", d.assign(y=np.sin(10 * d.x) + 0.6 * d.e)).predict(interval="confidence")
        shares.append(np.sin(10 * d.x).between(band.lower, band.upper).mean())
    assert 0.92 < np.mean(shares) < 0.985


CURVES = {
    "crossing": lambda x: [np.sin(2 * np.pi * x), -np.sin(2 * np.pi * x), 2 + x],
    "fine": lambda x: [2 * np.sin(9 * np.pi * x), 2 * np.sin(9 * np.pi * x) + 1.2],
}


@pytest.mark.parametrize("name", CURVES)
def test_a_mixture_finds_its_curves(name):
    d = rows(700)
    truth = np.array(CURVES[name](d.x))
    d["y"] = truth[(d.u * len(truth)).astype(int), d.index] + 0.25 * d.e
    fit = ex.mixture("y ~ s(x)", d, k=len(truth), family="normal")
    found = fit.distribution().location.to_numpy().T
    assert fit.converged
    assert max(min(rms(one - other) for other in found) for one in truth) < 0.12


def test_a_shared_curve_under_a_smooth_gate():
    d = rows(600)
    is_high = d.u < special.expit(2 * np.cos(6 * d.z))
    d["y"] = d.wave + 2 * is_high + 0.3 * d.e
    options = {"gate": "~ s(z)", "shared": "location:s(x)", "family": "normal"}
    fit = ex.mixture("y ~ s(x)", d, **options)
    assert list(fit.edf.index) == ["location:s(x)", "gate[1]:s(z)"]
    assert_allclose(fit.n_parameters, 5 + fit.edf.sum())
    assert np.ptp(np.diff(fit.distribution().location, axis=1)) < 1e-9
    assert (
        rms(fit.distribution().proportions[fit.location.argmax()] - special.expit(2 * np.cos(6 * d.z))) < 0.07
    )
    chosen = ex.select("y ~ s(x)", d, k=[1, 2], progress=False, **options)
    assert_allclose([chosen.best.k, chosen.best.bic], [2, fit.bic], atol=0.01)


def test_other_errors_agree_with_the_information():
    d = rows(500)
    fit = ex.mle("y ~ u + s(x)", d, scale="~ s(z)")
    assert_allclose(ex.mle("y ~ u + s(x)", d, scale="~ s(z)", cov="sandwich").se, fit.se, rtol=0.15)
    assert_allclose(fit.bootstrap(25, seed=0, progress=False, threads=1).se, fit.se, rtol=0.4)
    wald = fit.conf_int(method="wald").loc["location[0]:u"]
    assert_allclose(fit.profile("location[0]:u").interval, wald, atol=0.1 * fit.se["location[0]:u"])
    assert_allclose(ex.mle("y ~ u + s(x)", d, scale="~ s(z)", start=fit).fitted, fit.fitted, atol=1e-5)


def test_large_data_needs_no_dense_basis_and_threads_change_no_bit():
    d = rows(40_000)
    tracemalloc.start()
    fit = ex.mle("y ~ s(x, k=100)", d, threads=1)
    fit.predict(d, interval="confidence")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * 100 * len(d)
    assert fit.fitted.equals(ex.mle("y ~ s(x, k=100)", d, threads=2).fitted)


def test_bands_cover_a_faint_curve_that_is_taken_for_a_line():
    covered = []
    for seed in range(60):
        d = rows(400, seed)
        fit, truth = ex.mle("y ~ s(x)", d.assign(y=0.2 * d.wave + d.e)), 0.2 * (d.wave - d.wave.mean())
        band = fit.term("s(x)", d)
        covered.append(truth.between(band.lower, band.upper).mean())
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("options", [{"censor": (-0.5, None)}, {"family": "negative-binomial"}, {"k": 2}])
def test_noise_shared_with_the_scale_does_not_blow_up_a_band(options):
    errors = []
    for seed in range(10):
        d = rows(160 if "k" in options else 80, seed)
        y = 0.7 * np.sin(8 * np.pi * d.x) + d.e
        if "k" in options:
            fit = ex.mixture(
                "y ~ s(x)", d.assign(y=y + 8 * (d.g % 2)), family="normal", n_starts=2, **options
            )
        else:
            y = np.random.default_rng(seed).poisson(10 * np.exp(y / 2)) if "family" in options else y
            fit = ex.mle("y ~ s(x)", d.assign(y=y), **options)
        errors.append(fit.term(fit.smooths.index[0], d).se.mean())
    assert max(errors) < 0.8  # the whole basis, unpenalised, has about 0.5


def test_a_chance_that_is_all_but_certain_does_not_get_an_interval_from_zero_to_one():
    shares = []
    for seed in range(20):
        d = rows(100, seed)
        fit = ex.mle("y ~ s(e)", d.assign(y=d.u < special.expit(4 * d.e)), family="binomial")
        band = fit.predict(d, interval="confidence")
        shares.append(np.mean(band.upper - band.lower > 0.9))
    assert np.mean(shares) < 0.01
