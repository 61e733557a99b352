"""Fits of the families for counts and positive responses, against R and exact answers."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from benchmarks.coverage import FamilyDesign
from estimix.families.registry import FAMILIES
from estimix.mixtures.fit import MixtureFit
from tests.families.twins import values
from tests.reference import cases, frame

each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("case", [*cases("families"), *cases("shapes")])
def test_reference_fits(case):
    call, want = dict(case["call"]), case["expect"]
    fit = (ex.mixture if "k" in call else ex.mle)(
        call.pop("formula"), frame(case["data"]), penalty=False, **call
    )
    assert fit.converged
    assert_allclose(fit.loglik, want["loglik"], rtol=0, atol=1e-4)
    if "location" in want:
        assert_allclose(fit.location[0], want["location"], rtol=1e-5)
    if "location_se" in want:  # R uses the expected information in places
        assert_allclose(fit.location_se[0], want["location_se"], rtol=0.1)


def table(family, n=400, seed=0, gap=0.0, zeros=0.0):
    """Rows from the family's own example, with a slope. A third have their location ``gap`` higher."""
    rng = np.random.default_rng(seed)
    x, at = rng.uniform(-1, 1, n), values(*family.example)
    y = family.draw(rng, at._replace(location=at.location + 0.5 * x + gap * (np.arange(n) % 3 == 0)))
    return pd.DataFrame({"x": x, "y": np.where(rng.random(n) < zeros, 0, y)})


def options(family):
    return {"family": family.name} | ({"trials": family.example[-1]} if family.has_trials else {})


@each_family
def test_a_mixture_with_extra_zeros_recovers_its_truth(family):
    data = table(family, 1_500, gap=3.0, zeros=0.2)
    fit = ex.mixture("y ~ x", data, zero="~ x", gate="~ x", shared="location:x", **options(family))
    location = family.example[0]
    truth = {"location[0]:Intercept": location, "location[1]:Intercept": location + 3, "location:x": 0.5}
    truth |= {
        "zero:Intercept": special.logit(0.2),
        "zero:x": 0,
        "gate[1]:Intercept": -np.log(2),
        "gate[1]:x": 0,
    }
    assert fit.converged
    assert (np.abs(fit.params[list(truth)] - list(truth.values())) < 4 * fit.se[list(truth)]).all()
    assert_allclose(fit.distribution().logpdf().sum(), fit.loglik, rtol=1e-11)
    assert_allclose(fit.distribution(data).logpdf(), fit.distribution().logpdf(), rtol=1e-9, atol=1e-12)
    assert stats.kstest(fit.quantile_residuals, "norm").pvalue > 0.01
    assert stats.ks_2samp(fit.simulate(seed=1), data.y).pvalue > 0.001
    assert pickle.loads(pickle.dumps(fit)).predict(data[:3]).equals(fit.predict(data[:3]))


@each_family
@pytest.mark.parametrize("zero", [None, "~ x"])
def test_confidence_limits_follow_the_delta_method(family, zero):
    fit = ex.mle("y ~ x", table(family, zeros=0.2 * bool(zero)), zero=zero, penalty=True, **options(family))
    new, theta, trials = {"x": [-0.5, 1.5]}, fit.solution.theta, np.array(family.example[-1:])

    def linked(point):
        moved = MixtureFit(fit.model, replace(fit.solution, theta=point.reshape(theta.shape)))
        return family.link(moved.predict(new).to_numpy(), trials)

    errors = np.sqrt(fit.solution.covariance.diagonal())
    directions = np.eye(theta.size)[errors > 0] * 1e-3 * errors
    slopes = (
        np.array([linked(theta.ravel() + step) - linked(theta.ravel() - step) for step in directions]) / 2e-3
    )
    correlation = (fit.solution.covariance / np.outer(*[np.maximum(errors, 1e-100)] * 2))[errors > 0][
        :, errors > 0
    ]
    got = fit.predict(new, interval="confidence")
    assert (
        got.columns[0] == family.centre
        and (got.lower < got.iloc[:, 0]).all()
        and (got.iloc[:, 0] < got.upper).all()
    )
    if not (zero and family.centre == "median"):  # whose limits are quantiles themselves
        reach = np.diff(family.link(got[["lower", "upper"]].to_numpy(), trials)).ravel() / 2
        assert_allclose(reach, 1.959964 * np.sqrt(((correlation @ slopes) * slopes).sum(axis=0)), rtol=1e-4)


@each_family
def test_quantiles_and_missing_rows(family):
    fit = ex.mle("y ~ x", table(family, zeros=0.2), zero="~ 1", penalty=True, **options(family))
    new = {"x": [0.0, np.nan]}
    law, high = fit.distribution(new), fit.predict(new, of=0.9)
    assert high.name == "quantile" and law.cdf(high)[0] >= 0.9 - 1e-12 > law.cdf(high - 1e-6)[0]
    assert law.quantile(law.cdf(0)[0] - law.zero[0] / 2)[0] == 0
    for result in (
        high,
        law.median(),
        law.cdf(1),
        law.pdf(0),
        law.simulate(seed=0),
        law.quantile_residuals(1),
    ):
        assert result.isna().tolist() == [False, True]


@each_family
def test_an_offset_is_a_known_coefficient(family):
    data = table(family).assign(w=np.linspace(0, 1, 400) ** 2)
    scale = "~ w" if family.scaled else None
    free = ex.mle("y ~ x + w", data, scale=scale, penalty=False, **options(family))
    data["a"], data["b"] = free.location[0, 2] * data.w, free.scale[0, 1] * data.w if scale else 0
    held = ex.mle("y ~ x + offset(a)", data, scale=scale and "~ offset(b)", **options(family))
    assert_allclose(held.loglik, free.loglik, rtol=1e-10)
    assert_allclose(held.location[0], free.location[0, :2], rtol=1e-5)
    assert_allclose([held.predict(data), held.fitted], [free.fitted] * 2, rtol=1e-5)
    assert_allclose(held.distribution(data).logpdf().sum(), free.loglik, rtol=1e-10)


@each_family
def test_frequency_weights_repeat_rows_and_refits_keep_the_constants(family):
    data, counts = table(family, 150, zeros=0.2), np.arange(150) % 3 + 1
    rows, call = np.repeat(np.arange(150), counts), {"zero": "~ 1", "penalty": True, **options(family)}
    plain, weighted = ex.mle("y ~ x", data, **call), ex.mle("y ~ x", data, freq_weights=counts, **call)
    for other in (ex.mle("y ~ x", data.iloc[rows], **call), plain.model.refit(plain, rows)):
        assert_allclose(
            other.loglik, weighted.loglik, rtol=1e-3
        )  # the penalty's centre is the first sample's
    assert plain.bootstrap(5, method="parametric", seed=0, threads=1, progress=False).n_failed == 0


@each_family
def test_a_study_finds_that_the_intervals_cover(family):
    design = FamilyDesign(family, 200, varying=("zero", "scale"), offset=True)
    simulate = partial(design.simulate, n=design.n)
    study = ex.study(simulate, design.fit, design.truth(), replications=40, seed=0, threads=1, progress=False)
    coverage = study.table["coverage"]
    assert len(study.estimates.dropna()) >= 38 and coverage.mean() >= 0.9 and coverage.min() >= 0.8


def test_a_hurdle_is_a_logit_and_a_fit_to_the_rest():
    data = table(FAMILIES["gamma"], zeros=0.3)
    whole = ex.mle("y ~ x", data, family="gamma", zero="~ x")
    logit = ex.mle("I(y == 0) ~ x", data, family="binomial")
    rest = ex.mle("y ~ x", data[data.y > 0], family="gamma")
    assert_allclose(whole.loglik, logit.loglik + rest.loglik, rtol=1e-12)
    assert_allclose(
        [whole.zero, whole.zero_se, whole.location],
        [logit.location, logit.location_se, rest.location],
        rtol=1e-6,
    )
    assert_allclose(whole.fitted, (1 - logit.fitted) * rest.predict(data), rtol=1e-6)


def test_a_log_family_is_the_fit_to_log_y():
    data = table(FAMILIES["log-skew-t-normal"])
    logged, plain = (
        ex.mle("y ~ x", data, family="log-skew-t-normal"),
        ex.mle("log(y) ~ x", data, family="skew-t-normal"),
    )
    assert_allclose(logged.params, plain.params, rtol=1e-9)
    assert_allclose(logged.loglik, plain.loglik - np.log(data.y).sum(), rtol=1e-12)
    assert logged.predict().name == "median"
    assert_allclose(logged.predict(), np.exp(plain.predict(of="median")), rtol=1e-9)
    with pytest.raises(ValueError, match="no mean"):
        logged.predict(of="mean")


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("seed", [1, 6, 8, 11, 19])
def test_a_chance_gain_does_not_buy_a_density_shaped_by_its_cut_off(seed, penalty):
    fit = ex.mle("y ~ x", table(FAMILIES["box-cox-t"], seed=seed), family="box-cox-t", penalty=penalty)
    assert fit.message == "Converged." and abs(fit.skew[0] + 0.7) < 0.4


def test_a_real_cut_off_is_found_and_named():
    y = FAMILIES["box-cox-t"].draw(
        np.random.default_rng(0), values(0, 1, 1, np.inf, 1)._replace(location=np.zeros(20_000))
    )
    fit = ex.mle("y ~ 1", {"y": y}, family="box-cox-t", df=np.inf)
    assert fit.converged and "cut off" in fit.message
    assert (np.abs(fit.params - [0, 0, 1]) < 3 * fit.se).all()


def test_a_shape_can_be_fixed():
    data = table(FAMILIES["log-normal"])
    lms = ex.mle("y ~ x", data, family="box-cox-t", skew=0, df=np.inf)
    assert_allclose(lms.params, ex.mle("y ~ x", data, family="log-normal").params, rtol=1e-7)
    assert "skew (fixed): 0" in str(lms.summary())


def test_formulas_for_skew_and_df_recover_their_truth():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 20_000)
    y = x + ex.skewtnorm.rvs(np.exp(1.5 + 0.8 * x), 1 + 2 * x, random_state=rng)
    fit = ex.mle("y ~ x", {"x": x, "y": y}, family="skew-t-normal", skew="~ x", df="~ x")
    assert fit.converged and fit.names[-4:] == ("skew[0]:Intercept", "skew[0]:x", "df:Intercept", "df:x")
    assert (np.abs(fit.skew - [1, 2]) < 3 * fit.skew_se).all() and (
        np.abs(fit.df - [1.5, 0.8]) < 3 * fit.df_se
    ).all()
    X = np.column_stack([np.ones_like(x), x])
    on_arrays = ex.mle(y, X, family="skew-t-normal", skew=X, df=X)
    assert_allclose(on_arrays.predict(X[:5], skew=X[:5], df=X[:5]), fit.predict({"x": x[:5]}), rtol=1e-6)


@pytest.mark.parametrize(("y", "level"), [(["no", "yes"], "yes"), ([False, True], "True")])
def test_a_binary_response_may_be_text_or_boolean(y, level):
    data = frame("birthwt.csv")
    fit = ex.mle("y ~ lwt", data.assign(y=np.array(y)[data.low]), family="binomial")
    assert fit.params.equals(ex.mle("low ~ lwt", data, family="binomial").params)
    assert f"Counted as 1: {level}" in str(fit.summary())


def test_new_rows_need_their_trials():
    data = frame("betablocker.csv")
    fit, new = (
        ex.mle("Deaths ~ Treatment", data, family="binomial", trials="Total"),
        {"Treatment": ["Control"]},
    )
    control = data[data.Treatment == "Control"]
    assert_allclose(fit.predict(new, trials=1), control.Deaths.sum() / control.Total.sum())
    assert_allclose(fit.predict({**new, "Total": [50]}), 50 * fit.predict(new, trials=1))
    with pytest.raises(ValueError, match="'Total'"):
        fit.predict(new)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ({"family": "gamma"}, r"above zero.*rows b \(0\), d \(-1\.5\)"),
        ({"family": "log-t", "zero": "~ 1"}, r"row d \(-1\.5\)"),
        ({"family": "poisson"}, r"whole number.*rows d \(-1\.5\), e \(0\.5\)"),
        ({"family": "binomial", "trials": 4}, r"trials.*rows c \(7\), d"),
        ({"family": "poisson", "scale": "~ 1"}, "scale is for"),
        ({"family": "gamma", "skew": "~ 1"}, "skew is for"),
        ({"family": "poisson", "trials": 9}, "trials is for"),
        ({"family": "skew-normal", "skew": "x"}, "formula such as"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        ex.mle("y ~ 1", pd.DataFrame({"y": [1, 0, 7, -1.5, 0.5, 2]}, list("abcdef")), **call)


def test_a_count_that_is_nearly_whole_shows_its_digits():
    with pytest.raises(ValueError, match=r"row 0 \(0\.99999999999999989\).*round it"):
        ex.mle("y ~ 1", {"y": [1 / 49 * 49, 3, 0, 2]}, family="poisson")


def test_probabilities_are_never_compared_with_densities():
    data = table(FAMILIES["negative-binomial"])
    with pytest.raises(ValueError, match="cannot be compared"):
        ex.select("y ~ x", data, family=["poisson", "normal"])
    with pytest.raises(ValueError, match="cannot be compared"):
        ex.mle("y ~ x", data, family="t").lr_test(ex.mle("y ~ x", data, family="poisson"))


def test_a_hurdle_is_compared_only_with_fits_that_give_zero_a_probability():
    data = table(FAMILIES["gamma"])
    data.loc[::4, "y"] = 0.0
    hurdle, plain = ex.mle("y ~ x", data, zero="~ 1"), ex.ols("y ~ x", data)
    with pytest.raises(ValueError, match="hurdle's zeros"):
        hurdle.lr_test(plain)
    assert "hurdle's zeros" in str(ex.compare([hurdle, plain, ex.ols("I(2 * y) ~ x", data)]))
    tobit = partial(ex.mle, "y ~ x", data, censor=(0, None))
    assert tobit(zero="~ 1").lr_test(tobit()).df == 1


@pytest.mark.parametrize(
    ("smaller", "larger", "is_nested"),
    [
        ({"family": "weibull"}, {"family": "gamma"}, False),
        ({"family": "normal"}, {"family": "log-normal"}, False),
        ({"family": "t", "df": 4}, {"family": "skew-normal"}, False),
        ({"family": "log-skew-normal", "skew": 1}, {"family": "box-cox-t"}, False),
        ({"family": "log-normal"}, {"family": "box-cox-t"}, True),
        ({"family": "log-t", "df": np.inf}, {"family": "log-skew-normal"}, True),
        ({"family": "poisson"}, {"family": "negative-binomial"}, True),
    ],
)
def test_likelihood_ratio_needs_nested_families(smaller, larger, is_nested):
    data = table(FAMILIES["negative-binomial" if smaller["family"] == "poisson" else "gamma"])
    small, large = ex.mle("y ~ 1", data, **smaller), ex.mle("y ~ x", data, **larger)
    if is_nested:
        assert_allclose(large.lr_test(small).statistic, 2 * (large.loglik - small.loglik))
    else:
        with pytest.raises(ValueError, match="the fits are not nested"):
            large.lr_test(small)


def test_a_probability_that_rounds_to_one_keeps_its_interval():
    rng = np.random.default_rng(3)
    fit = ex.mle("y ~ x", {"x": rng.normal(size=200), "y": rng.binomial(1, 0.5, 200)}, family="binomial")
    rows = np.c_[np.ones(4), np.array([1, 30, 50, -50]) / fit.estimates[1]]
    errors = np.sqrt(((rows @ fit.covariance) * rows).sum(axis=1))
    odds = (rows @ fit.estimates)[:, None] + stats.norm.ppf([0.5, 0.025, 0.975]) * errors[:, None]
    assert_allclose(fit.predict({"x": rows[:, 1]}, interval="confidence"), special.expit(odds), rtol=1e-7)


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
@pytest.mark.parametrize("of", ["mean", 0.5])
def test_no_trials_give_no_successes(of, interval):
    doses = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 9, 13, 18]}
    fit = ex.mle("y ~ x", doses, family="binomial", trials=20)
    predicted = fit.predict({"x": [1, np.nan]}, trials=0, of=of, interval=interval)
    np.testing.assert_array_equal(predicted, [[0] * 3, [np.nan] * 3])


@pytest.mark.parametrize(("response", "weights"), [("cbind(y, n - y)", None), ("I(y / n)", "n")])
def test_binomial_responses_written_for_glm_point_to_trials(response, weights):
    with pytest.raises(ValueError, match=r"successes.* trials="):
        ex.mle(f"{response} ~ 1", {"y": [1, 4, 2], "n": [5, 6, 7]}, family="binomial", weights=weights)


@pytest.mark.parametrize(
    ("true", "others"), [("negative-binomial", ["poisson"]), ("gamma", ["normal", "log-normal", "weibull"])]
)
def test_select_finds_the_family(true, others):
    data = table(FAMILIES[true], 2_000)
    chosen = ex.select("y ~ x", data, k=[1, 2], family=[*others, true], threads=1, progress=False)
    assert (chosen.best.k, chosen.best.family) == (1, true)
    assert_allclose(chosen.best.loglik, ex.mle("y ~ x", data, family=true).loglik, atol=1e-3)


def test_a_likelihood_ratio_needs_the_same_trials():
    rng = np.random.default_rng(0)
    data = {"y": rng.binomial(8, 0.4, 100), "x": rng.normal(size=100), "n": np.full(100, 8)}
    small = ex.mle("y ~ 1", data, family="binomial", trials=8)
    assert small.lr_test(ex.mle("y ~ x", data, family="binomial", trials="n")).df == 1
    with pytest.raises(ValueError, match="their trials differ"):
        small.lr_test(ex.mle("y ~ x", data, family="binomial", trials=9))
