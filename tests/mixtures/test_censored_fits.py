"""Fits to censored, truncated and rounded responses, against R, SciPy and known truths."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import estimix as ex
from estimix.families.registry import FAMILIES
from estimix.mixtures.model.parameters import read_start
from estimix.mixtures.search.objective import Surface
from tests.mixtures.test_families import each_family, options, table
from tests.mixtures.twin import differences
from tests.reference import cases, frame


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("case", cases("censoring"))
def test_reference_fits(case):
    call, want = dict(case["call"]), case["expect"]
    fit = ex.mle(call.pop("formula"), frame(case["data"]), **call)
    assert fit.converged
    assert_allclose(fit.loglik, want["loglik"], rtol=0, atol=1e-5)
    if "location" in want:
        assert_allclose(
            [fit.location[0], fit.location_se[0]], [want["location"], want["location_se"]], rtol=1e-5
        )


def derivatives_at(fit, values):
    """The log-likelihood and its slope in the intercept, at other parameters."""
    model = fit.model
    theta = read_start(values, model.layout, model.sample)
    value, gradient = Surface(model.sample, model.layout, False).likelihood.evaluate(theta.ravel(), 1)
    return value + model.sample.loglik_offset, gradient[0] / model.sample.coordinates.unit


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize(
    ("low", "high"),
    [
        (40, np.inf),
        (-np.inf, -40),
        (40, 40.5),
        (1e4, np.inf),
        (0.3, 0.3 + 1e-8),
        (-1e-8, 1e-8),
        (40, 40 + 1e-8),
    ],
)
def test_far_tails_and_narrow_intervals_keep_their_digits(low, high):
    y = np.array([[-1, -1], [0, 0], [1, 1], [low, high]], dtype=float)
    fit = ex.mle(y, np.ones((4, 1)))
    value, slope = derivatives_at(fit, [0, 0])
    with mp.workdps(60):
        ends = (
            [mp.mpf(end) for end in sorted(np.abs([low, high]))]
            if low * high > 0
            else [mp.mpf(low), mp.mpf(high)]
        )
        chance = mp.ncdf(-ends[0]) - mp.ncdf(-ends[1])
        want = float(mp.log(chance)) + stats.norm.logpdf([-1, 0, 1]).sum()
        want_slope = float((mp.npdf(low) - mp.npdf(high)) / chance)
    assert_allclose(value, want, rtol=1e-13)
    assert_allclose(slope, want_slope, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("df", [0.3, 1, 30])
@pytest.mark.parametrize("skew", [-300, 0, 4])
@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")  # the fit only supplies the model
def test_heavy_tails_and_sharp_edges(df, skew):
    limits = np.array([-1e6, -40, -0.01, 0.002, 3, 1e6])
    y = np.r_[
        np.column_stack([limits, limits + np.inf]), np.column_stack([limits - np.inf, limits]), [[0, 0]]
    ]
    fit = ex.mixture(y, np.ones((len(y), 1)), k=1, df=df, skew=skew, start=[0, 0])
    law = ex.skewtnorm(df, skew)
    assert_allclose(
        derivatives_at(fit, [0, 0])[0],
        law.logsf(limits).sum() + law.logcdf(limits).sum() + law.logpdf(0),
        rtol=1e-11,
    )


def test_a_skewed_mixture_is_at_the_maximum_of_a_scipy_twin():
    rng = np.random.default_rng(0)
    x, second = rng.uniform(-1, 1, 400), rng.random(400) < 0.4
    y = np.where(
        second,
        5 - x + ex.skewtnorm.rvs(5, -2, size=400, random_state=rng),
        x + ex.skewtnorm.rvs(5, 2, size=400, random_state=rng),
    )
    x, y = x[y < 5.5], y[y < 5.5].clip(0.2)
    fit = ex.mixture("y ~ 1", {"y": y}, censor=(0.2, None), truncate=(None, 5.5), penalty=False, df=5)

    def loglik(p):
        def density(v):
            z = (np.asarray(v)[..., None] - p[[0, 3]]) * np.exp(-p[[1, 4]] / 2)
            own = 2 * stats.t.pdf(z, 5) * special.ndtr(p[[2, 5]] * z) * np.exp(-p[[1, 4]] / 2)
            return own @ [1 - p[6], p[6]]

        below, inside = (
            integrate.quad(density, *ends, epsabs=1e-12)[0] for ends in [(-np.inf, 0.2), (0.2, 5.5)]
        )
        return np.log(np.where(y > 0.2, density(y), below) / (below + inside)).sum()

    point, errors = np.delete(fit.estimates, 6), np.delete(fit.standard_errors, 6)
    assert fit.converged
    assert_allclose(loglik(point), fit.loglik, rtol=1e-10)
    assert_allclose(differences(loglik, point, 1e-3 * errors) * errors, 0, atol=1e-5)


@each_family
@pytest.mark.parametrize("k", [1, 2])
def test_the_truth_is_recovered(family, k):
    data = table(family, 1_200, gap=2.5 * (k - 1))
    floor, low, high = np.quantile(data.y, [0.1, 0.3, 0.9], method="lower")
    floor = max(floor, 1) if family.discrete else floor
    seen = data[data.y >= floor].assign(y=data.y.clip(low, high))
    fit = ex.mixture(
        "y ~ x", seen, k=k, censor=(low, high), truncate=(floor, None), n_starts=4, **options(family)
    )
    location = family.example[0] + 2.5 * np.arange(k)
    truth = {
        f"location[{j}]:{name}": value
        for j in range(k)
        for name, value in [("Intercept", location[j]), ("x", 0.5)]
    }
    fit = fit.aligned(truth)
    assert fit.converged
    assert (np.abs(fit.params[list(truth)] - list(truth.values())) < 4 * fit.se[list(truth)]).all()


def test_a_zero_truncated_poisson_solves_its_own_equation():
    y = np.random.default_rng(0).poisson(1.2, 500)
    y = y[y > 0]
    mean = optimize.brentq(lambda m: m / -np.expm1(-m) - y.mean(), 0.1, 5, xtol=1e-14)
    for floor in (0, 1):
        fit = ex.mle("y ~ 1", {"y": y}, family="poisson", truncate=(floor, None))
        assert_allclose(np.exp(fit.estimates), mean, rtol=1e-9)
        assert_allclose(
            fit.loglik, (stats.poisson.logpmf(y, mean) - np.log(-np.expm1(-mean))).sum(), rtol=1e-12
        )


def test_sandwich_errors_under_truncation():
    data = frame("Mroz_working.csv")
    fit = ex.mle("hours ~ education", data, truncate=(0, None), cov="sandwich")

    def rows(p):
        location, sigma = p[0] + p[1] * data.education.to_numpy(), np.exp(p[2] / 2)
        return stats.norm.logpdf(data.hours, location, sigma) - special.log_ndtr(location / sigma)

    steps = 1e-2 * fit.standard_errors
    scores = differences(rows, fit.estimates, steps)
    bread = np.linalg.inv(
        differences(lambda p: differences(rows, p, steps).sum(axis=0), fit.estimates, steps)
    )
    assert_allclose(fit.covariance, bread @ scores.T @ scores @ bread, rtol=1e-5)


@pytest.mark.parametrize("name", ["normal", "t", "skew-t-normal", "weibull", "gamma", "poisson"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("fit", [ex.mle, ex.mixture])
def test_a_level_that_is_all_censored_has_no_estimate(name, side, fit):
    data = table(FAMILIES[name], 300, gap=2.0 * (fit is ex.mixture)).assign(w=np.arange(300) % 10 == 1)
    limit = np.quantile(data.y, 0.35 if side == "left" else 0.85, method="lower")
    data = pd.DataFrame({**data, "y": data.y.mask(data.w, limit)})
    with pytest.warns(ex.ConvergenceWarning, match=rf"No finite estimate.*:w.*censored on 30 rows.*{side}"):
        found = fit("y ~ x + w", data, family=name, censor=(limit, None) if side == "left" else (None, limit))
    assert not found.converged


@pytest.mark.parametrize("limit", [2.1, 2.2])  # single precision rounds one down, and the other up
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("single", ["y", "limit"])
@pytest.mark.parametrize("option", ["censor", "truncate"])
def test_a_value_that_misses_its_limit_by_rounding_is_at_it(limit, sign, single, option):
    y = np.random.default_rng(0).normal(4, 1, 200).clip(limit)
    data = pd.DataFrame({"y": sign * y, "limit": sign * limit})
    call = {option: ("limit", None)[::sign]}
    fit, exact = (ex.mle("y ~ 1", each, **call) for each in (data.astype({single: "float32"}), data))
    assert_allclose(fit.loglik, exact.loglik, rtol=1e-6)
    row = data.astype({single: "float32"}).iloc[[y.argmin()]]
    assert_allclose(fit.distribution(row).logpdf(), exact.distribution(data).logpdf()[y.argmin()], rtol=1e-5)


@pytest.mark.parametrize("limit", [0.9, 1.05, 1.1, 1.2])
def test_the_log_of_single_precision_values_meets_the_log_of_their_limit(limit):
    y = np.random.default_rng(0).lognormal(1, 0.5, 200).clip(limit)
    fits = (
        ex.mle("y ~ 1", {"y": np.log(each)}, censor=(np.log(limit), None))
        for each in (y, y.astype("float32"))
    )
    assert_allclose(*(fit.loglik for fit in fits), rtol=1e-6)


def test_values_far_from_zero_are_not_taken_for_their_limit():
    y = np.random.default_rng(0).normal(size=200).clip(-1)
    near, far = (ex.mle("y ~ 1", {"y": y + shift}, censor=(shift - 1, None)) for shift in (0, 1e8))
    assert_allclose(far.loglik, near.loglik, rtol=1e-7)
