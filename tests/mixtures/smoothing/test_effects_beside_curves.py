"""Variances of effects for which a curve, a small ``re`` or a slope can partly stand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import estimix as ex

AS_RANDOM = {"group": "g", "random": "~ 1"}


def classes_in_schools(seed=0, schools=30, classes=2, pupils=5):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(schools * classes), pupils)
    d = pd.DataFrame(
        {"g": g, "h": g // classes, "w": rng.random(g.max() + 1)[g], "x": rng.normal(size=len(g))}
    )
    d["own"] = 0.7 * rng.normal(size=g.max() + 1)[g] + 0.5 * d.x
    d["eta"], d["e"] = d.own + rng.normal(size=schools)[d.h], rng.normal(size=len(d))
    return d.assign(y=d.eta + d.e, count=lambda d: rng.poisson(np.exp(d.eta + 1)))


def twin(d, *factors):
    """The maximum of the exact likelihood of y on x, and the factors' sds there."""
    columns, same = (
        np.column_stack([np.ones(len(d)), d.x]),
        [np.equal.outer(*[d[f].to_numpy()] * 2) for f in factors],
    )

    def deviance(logs):
        root = np.linalg.cholesky(np.eye(len(d)) + np.tensordot(np.exp(logs), same, 1))
        white = linalg.solve_triangular(root, np.column_stack([columns, d.y]), lower=True)
        variance = np.linalg.lstsq(white[:, :-1], white[:, -1])[1].item() / len(d)
        return len(d) * (np.log(2 * np.pi * variance) + 1) + 2 * np.log(root.diagonal()).sum(), variance

    best = optimize.minimize(lambda logs: deviance(logs)[0], np.zeros(len(factors)))
    return -best.fun / 2, np.sqrt(np.exp(best.x) * deviance(best.x)[1])


def test_classes_keep_their_variance_beside_a_few_schools():
    d = classes_in_schools()
    loglik, sds = twin(d, "g", "h")
    fit, grouped = ex.mle("y ~ x + re(g) + re(h)", d), ex.mle("y ~ x + re(h)", d, **AS_RANDOM)
    assert_allclose(fit.smooths.sd[["location[0]:re(g)", "location[0]:re(h)"]], sds, rtol=0.04)
    assert_allclose(grouped.params["random:sd(Intercept)"], sds[0], rtol=0.04)
    assert_allclose([fit.marginal_loglik, grouped.marginal_loglik], loglik, atol=0.1)


def test_the_marginal_loglik_of_a_few_levels_is_integrated(tmp_path):
    d = classes_in_schools()
    fit = ex.mle("y ~ x + re(h)", d)
    fit.save(tmp_path / "fit")
    assert_allclose(fit.marginal_loglik, twin(d, "h")[0], atol=0.05)
    assert ex.load(tmp_path / "fit").marginal_loglik == fit.marginal_loglik


def test_re_and_random_agree_beside_a_curve_in_the_groups_own_covariate():
    d = classes_in_schools(1).assign(y=lambda d: d.own + 2 * np.sin(12 * d.w) + d.e)
    fit, grouped = ex.mle("y ~ x + s(w) + re(g)", d), ex.mle("y ~ x + s(w)", d, **AS_RANDOM)
    assert fit.edf.iloc[0] > 8
    assert_allclose(grouped.params["random:sd(Intercept)"], fit.smooths.sd.iloc[-1], rtol=1e-3)
    assert_allclose(grouped.params[:3], fit.params, rtol=1e-3)
    low, high = grouped.conf_int().loc["random:sd(Intercept)"]
    assert low < fit.smooths.sd.iloc[-1] < high


def test_the_sd_of_classes_is_all_but_unbiased_for_counts_and_in_a_mixture():
    counts, mixed = [], []
    for seed in range(8):
        d = classes_in_schools(seed)
        counts.append(
            ex.mle("count ~ x + re(g) + re(h)", d, family="poisson").smooths.sd["location[0]:re(g)"]
        )
        d["y"] += 4 * (d.g % 3 == 0) * d.x
        fit = ex.mixture("y ~ x + re(h)", d, k=2, family="normal", shared="location:re(h)", **AS_RANDOM)
        assert fit.converged
        mixed.append(fit.params["random:sd(Intercept)"])
    assert_allclose([np.mean(counts), np.mean(mixed)], 0.7, atol=0.1)


@pytest.mark.parametrize("levels", [40, 200])
@pytest.mark.parametrize(
    ("terms", "options"),
    [("re(g)", {}), ("s(z) + re(g)", {}), ("s(z)", AS_RANDOM)],
    ids=["re", "s-re", "random"],
)
def test_the_slope_between_levels_does_not_hide_a_higher_maximum(terms, options, levels):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(levels), 4)
    x = rng.normal(size=levels)[g] + 0.3 * rng.normal(size=len(g))
    y = x + 20 * x.reshape(-1, 4).mean(axis=1)[g] + rng.normal(size=len(g))
    fit = ex.mle(
        f"y ~ x + {terms}", pd.DataFrame({"g": g, "x": x, "y": y, "z": rng.random(len(g))}), **options
    )
    assert fit.converged
    assert abs(fit.params["location[0]:x"] - 1) < 1  # the lower maximum is near 19


@pytest.mark.parametrize("scale", [None, "~ x"])
def test_a_negative_binomials_dispersion_allows_for_the_effects(scale):
    sigmas = []
    for seed in range(20):
        rng, d = np.random.default_rng(seed), classes_in_schools(seed, 45, 1, 4)
        d["y"] = rng.poisson(np.exp(3 + d.eta) * rng.gamma(4, 1 / 4, len(d)))
        fit = ex.mle("y ~ x + re(g)", d, family="negative-binomial", scale=scale)
        sigmas.append(np.exp(fit.params["scale[0]:Intercept"] / 2))
    assert abs(np.mean(sigmas) - 0.5) < 0.03  # with the effects taken as known, it is 0.42


def test_a_few_short_levels_do_not_thicken_the_tails():
    sets = [classes_in_schools(seed, 45, 1) for seed in range(10)]
    sets = [d.assign(y=d.eta + np.random.default_rng(at).standard_t(4, len(d))) for at, d in enumerate(sets)]
    assert np.median([ex.mle("y ~ x + re(g)", d, family="t").params["df"] for d in sets]) > 3.3


def skewed(errors):
    """With a skew of 2."""
    return np.where(np.random.default_rng(99).normal(size=len(errors)) < 2 * errors, errors, -errors)


def test_a_curve_does_not_drag_the_skew_up():
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        d = pd.DataFrame(
            {"x": (x := rng.random(500)), "y": np.sin(9 * x) + skewed(rng.standard_t(6, 500)) / 3}
        )
        smooth, known = (
            ex.mle(f"y ~ {term}", d, family="skew-t-normal") for term in ("s(x)", "np.sin(9 * x)")
        )
        ratios.append(smooth.params["skew[0]"] / known.params["skew[0]"])
    assert 0.9 < np.median(ratios) < 1.15


def test_weights_that_say_nothing_leave_the_sd_of_a_few_levels():
    d = classes_in_schools(pupils=40)
    d["weight"] = np.random.default_rng(0).exponential(size=len(d))
    plain, weighted = (
        ex.mle("y ~ x + re(h)", d, weights=each).smooths.sd.item() for each in (None, "weight")
    )
    assert_allclose(weighted, plain, rtol=0.05)


@pytest.mark.parametrize(("levels", "rows"), [(45, 5), (12, 100)])
def test_large_effects_do_not_hide_the_skew(levels, rows):
    for seed in range(8):
        d = classes_in_schools(seed, levels, 1, rows)
        fit = ex.mle("y ~ x + re(g)", d.assign(y=d.eta + skewed(d.e) / 3), family="skew-normal")
        assert fit.message == "Converged."
        assert 0.7 < fit.params["skew[0]"] < 8


def test_intervals_count_the_levels_that_fixed_effects_use_up():
    """With balanced classes, the exact interval is that of a regression of their means."""
    d = classes_in_schools(classes=2, pupils=8)
    exact = ex.ols("y ~ w + C(h)", d.groupby(["g", "h"], as_index=False).mean()).conf_int().loc["w"]
    assert_allclose(
        ex.mle("y ~ w + C(h) + re(g)", d).conf_int().loc["location[0]:w"], exact, atol=0.02 * np.ptp(exact)
    )
