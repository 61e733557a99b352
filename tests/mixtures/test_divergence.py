"""What has no finite estimate is named, and extreme counts and means keep their digits."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from estimix.families.registry import FAMILIES
from tests.families.twins import values

COUNTS = ["poisson", "negative-binomial"]


def table(n=300):
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    counts = rng.poisson(np.exp(1 + 0.3 * x) * rng.choice([1, 5], n))
    return pd.DataFrame(
        {"x": x, "g": np.resize(list("abc"), n), "count": counts, "coin": rng.binomial(1, 0.4, n)}
    )


def refused(words, fit, *arguments, **options):
    with pytest.warns(ex.ConvergenceWarning, match=words):
        result = fit(*arguments, **options)
    assert not result.converged and "Not converged" in str(result.summary())


def test_a_level_of_ones_under_zero_truncation():
    data = table()
    data["count"] = np.where(data.g == "c", 1, data["count"] + 1)
    refused("as low as truncation allows", ex.mle, "count ~ g", data, family="poisson", truncate=(1, None))


@pytest.mark.parametrize("penalty", [False, True])
@pytest.mark.parametrize("n", [30, 300, 60_000])
def test_separation(n, penalty):
    data, call = table(n), {"family": "binomial", "penalty": penalty}
    refused(r"location\[0\]:x'.*separation", ex.mle, "I(x > 0) ~ x", data, **call)
    data.loc[data.g == "c", "coin"] = 1
    refused(
        rf"for 'location\[0\]:g\[T.c\]': .*separation.* {n // 3:,} rows \(2, 5, ",
        ex.mle,
        "coin ~ x + g",
        data,
        **call,
    )


@pytest.mark.parametrize("family", COUNTS)
@pytest.mark.parametrize("level", "ac")
@pytest.mark.parametrize(("fit", "zero"), [(ex.mle, None), (ex.mle, "~ 1"), (ex.mixture, None)])
def test_an_all_zero_level(family, level, fit, zero):
    data = table()
    data["count"] *= (data.g != level) * (data.coin if zero else 1)
    refused(r"g\[T.c\]'.*all zero on 100 rows", fit, "count ~ x + g", data, family=family, zero=zero)


def test_two_zero_rows_among_many_are_told_from_two_rare_ones():
    data = table(200_000).assign(w=np.arange(200_000) < 2)
    data.loc[:1, "count"] = 0
    refused(r"2 rows \(0, 1\)", ex.mle, "count ~ w", data, family="poisson")
    data.loc[0, "count"] = 1
    fit = ex.mle("count ~ w", data, family="poisson")
    assert fit.converged
    assert_allclose(fit.fitted[0], 0.5, rtol=1e-7)


@pytest.mark.parametrize("family", [*COUNTS, "binomial"])
@pytest.mark.parametrize("zero", [None, "~ 1"])
def test_many_rows_give_the_fit_of_their_distinct_ones(family, zero):
    """Many rows are read from a table of the counts, and climbed on subsamples that can miss a level."""
    data = table().assign(w=np.arange(300) < 4, weight=np.where(np.arange(300) < 4, 1, 2_000))
    data["count"] *= data.coin | data.w
    call = {"family": family, "zero": zero, "trials": 60 if family == "binomial" else None}
    few = ex.mle("count ~ x + w", data, freq_weights="weight", **call)
    many = ex.mle("count ~ x + w", data.loc[data.index.repeat(data.weight)], **call)
    assert many.converged
    assert_allclose(many.loglik, few.loglik, rtol=1e-12)
    assert_allclose([many.params, many.se], [few.params, few.se], rtol=1e-4)


def test_select_chooses_nothing_under_an_all_zero_level():
    data = table()
    data["count"] *= data.g != "c"
    with pytest.warns(ex.ConvergenceWarning, match="all zero"):
        assert not ex.select("count ~ g", data, k=[1, 2], family=COUNTS, threads=1, progress=False).converged


def test_other_logs_that_run_away():
    rng = np.random.default_rng(0)
    data = table().assign(few=rng.binomial(6, 0.4, 300), flat=rng.uniform(size=300))
    refused("no excess of zeros", ex.mle, "few ~ x", data, family="poisson", zero="~ 1")
    refused("sigma runs to zero", ex.mle, "few ~ x", data, family="negative-binomial", scale="~ x")
    refused("df runs to infinity", ex.mle, "flat ~ x", data, family="t", df="~ x")
    assert ex.mle("flat ~ x", data, family="t", df="~ x", penalty=True).converged


def test_too_few_trials_identify_no_mixture():
    data = table()
    for call in ({}, {"k": 1, "zero": "~ 1"}, {"k": 3, "trials": 4}):
        with pytest.raises(ValueError, match="not identified"):
            ex.mixture("coin ~ x", data, family="binomial", **call)
    chosen = ex.select("coin ~ x", data, family="binomial", threads=1, progress=False)
    assert chosen.best.k == 1 and chosen.table.message[1:].str.contains("Bernoulli").all()


def exact_log_probability(name, y, location, sigma, trials):
    with mp.workdps(60):
        y, mean, size = mp.mpf(y), mp.exp(location), 1 / mp.mpf(sigma) ** 2
        if name == "poisson":
            return float(y * location - mean - mp.loggamma(y + 1))
        if name == "binomial":
            return float(mp.log(mp.binomial(trials, y)) + y * location - trials * mp.log1p(mean))
        choices = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
        return float(choices + y * mp.log(mean / (mean + size)) - size * mp.log1p(mean / size))


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize(
    ("name", "sigma", "trials"),
    [
        ("poisson", 1, 1),
        ("binomial", 1, 3e9),
        *(("negative-binomial", sigma, 1) for sigma in (1e-9, 1e-5, 0.01, 0.35, 1, 30)),
    ],
)
def test_extreme_counts_and_means_keep_their_digits(name, sigma, trials):
    for mean, counts in [(1e9, [1e9, 1e9 + 40_000, 0]), (1e-9, [0, 1, 50]), (4, [0, 3, 9, 1e9])]:
        location = np.log(mean / (trials - mean)) if name == "binomial" else np.log(mean)
        got = FAMILIES[name].log_density(
            np.array(counts, dtype=float), values(location, sigma, 0, np.inf, trials)
        )
        want = [exact_log_probability(name, y, mp.mpf(location), sigma, trials) for y in counts]
        # The location's own rounding, 4e-15, is worth 2e-10 at a count that is 40,000 from its mean.
        # A log that is within 2e-16 is a probability that is right to its last digit.
        assert_allclose(got, want, rtol=3e-11 if mean == 1e9 else 1e-13, atol=2e-16)


@pytest.mark.parametrize("mean", [5.0, 1e9])
def test_a_negative_binomial_that_is_really_poisson(mean):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=300), "y": rng.binomial(int(2 * mean), 0.5, 300)}
    poisson, spread = (ex.mle("y ~ x", data, family=family) for family in COUNTS)
    assert spread.converged and spread.scale[0, 0] == -np.inf and "Poisson" in spread.message
    assert_allclose(spread.loglik, poisson.loglik, rtol=1e-12)
    assert_allclose(
        [spread.location, spread.location_se], [poisson.location, poisson.location_se], rtol=1e-7, atol=1e-13
    )
    for ours, theirs in zip(
        *([fit.quantile_residuals, fit.predict(of=0.9)] for fit in (spread, poisson)), strict=True
    ):
        assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize("family", COUNTS)
def test_tiny_exposures(family):
    rng = np.random.default_rng(0)
    days = np.where(np.arange(300) % 3, 1.0, 1e-9)
    y = rng.binomial(8, 0.4, 300) * (days == 1)
    fit = ex.mle("y ~ offset(log(days))", {"y": y, "days": days}, family=family)
    assert fit.converged
    assert_allclose(fit.fitted, days * y.sum() / days.sum(), rtol=1e-9)


@pytest.mark.parametrize("name", [*COUNTS, "gamma"])
def test_far_tails_do_not_underflow(name):
    family, at = FAMILIES[name], values(0.0, 0.5 if name != "poisson" else 1, 0, np.inf, 1)
    above = family.log_tails(np.array([2_000.0]), at)[1]
    if name == "gamma":
        want = float(mp.log(mp.gammainc(4, 8_000, regularized=True)))
    else:
        want = np.logaddexp.reduce([exact_log_probability(name, y, 0, 0.5, 1) for y in range(2_001, 2_040)])
    assert want < -1_000
    assert_allclose(above, want, rtol=1e-9)
