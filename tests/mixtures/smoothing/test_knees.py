"""Ripples, which a penalty on curvature alone takes for noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex


def rippled(seed, size=0.45, n=400):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.random(n), "e": rng.normal(size=n)})
    truth = size * np.sin(10 * np.pi * d.x)
    return d.assign(truth=truth - truth.mean(), y=truth + d.e)


def error_and_coverage(fit, d):
    band = fit.term("s(x)", d)
    return np.sum((band.estimate - d.truth) ** 2), d.truth.between(band.lower, band.upper).mean()


def test_ripples_are_fitted_tested_and_covered():
    fits = [(ex.mle("y ~ s(x)", d), d) for d in map(rippled, range(30))]
    error, coverage = np.mean([error_and_coverage(*each) for each in fits], axis=0)
    assert error < 16  # an unpenalised basis would have 19, and a line 41
    assert 0.92 < coverage < 0.98
    assert sum(fit.smooths.p.item() < 0.05 for fit, _ in fits) >= 27


def in_a_count(d):
    y = np.random.default_rng(0).poisson(3 * np.exp(d.truth))
    return ex.mle("y ~ s(x)", d.assign(y=y), family="poisson")


def in_a_scale(d):
    return ex.mle("y ~ 1", d.assign(y=np.exp(d.truth / 2) * d.e), scale="~ s(x)")


@pytest.mark.parametrize(("fit", "size"), [(in_a_count, 0.25), (in_a_scale, 0.6)])
def test_ripples_are_found_in_other_parts(fit, size):
    sets = [rippled(seed, size) for seed in range(10)]
    assert (
        np.mean([error_and_coverage(fit(d), d)[0] / np.sum(d.truth**2) for d in sets]) < 0.6
    )  # a line has 1


def test_units_order_and_repeated_rows_do_not_matter():
    d = rippled(7).assign(times=1 + (np.arange(400) < 30))
    fit = ex.mle("y ~ s(x)", d, freq_weights="times")
    other = d.loc[d.index.repeat(d.times)][::-1].assign(x=lambda d: 1e4 * d.x, y=lambda d: d.y / 50)
    assert fit.edf.item() > 9
    assert_allclose(50 * ex.mle("y ~ s(x)", other).predict(d.assign(x=1e4 * d.x)), fit.predict(d), atol=1e-5)


def test_outliers_are_not_taken_for_peaks():
    edfs = []
    for seed in range(12):
        d = rippled(seed, 0, 100)
        d.loc[:1, "y"] += 15
        edfs.append(ex.mle("y ~ s(x)", d).edf.item())
    assert max(edfs) < 7


def test_a_curve_and_its_band_do_not_bulge_where_there_are_no_rows():
    d = rippled(7)
    d.loc[:1, "x"] = [20, 50]
    for y in d.e, d.y:
        band = ex.mle("y ~ s(x)", d.assign(y=y)).term("s(x)", {"x": np.linspace(0, 50, 200)})
        assert band.estimate.abs().max() < 10
        assert band.se.max() < 20


def test_a_posterior_follows_ripples_and_says_how(tmp_path):
    d = rippled(7)
    posterior = ex.gibbs("y ~ s(x)", d, draws=400, seed=0)
    error, coverage = error_and_coverage(posterior, d)
    assert error < 16
    assert coverage > 0.9
    posterior.save(tmp_path / "ripples")
    assert "fine bends" in str(ex.load(tmp_path / "ripples").summary())
    assert "fine bends" not in str(ex.gibbs("e ~ s(x)", d, draws=400, seed=0).summary())


@pytest.mark.parametrize("seed", [68, 235])
def test_a_knee_that_only_one_fit_takes_is_no_evidence_for_a_covariate(seed):
    d = rippled(seed, 0.5).assign(w=np.random.default_rng(seed + 1).normal(size=400))
    small, large = ex.mle("y ~ s(x)", d), ex.mle("y ~ w + s(x)", d)
    assert small.solution.smoothness.knees != large.solution.smoothness.knees
    assert_allclose(large.lr_test(small).statistic, (large.params / large.se).iloc[1] ** 2, atol=0.5)


def test_a_knee_that_only_outliers_call_for_adds_nothing_to_the_marginal_loglik():
    gaps = []
    for seed in range(12):
        d = rippled(seed, 0, 100)
        d.loc[:1, "y"] += 15
        gaps.append(ex.mle("y ~ s(x)", d).marginal_loglik - ex.mle("y ~ x", d).loglik)
    assert np.mean(gaps) < 1
