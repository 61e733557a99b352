"""Any finite input gives a finite result, a ValueError of ours, or converged == False."""

import traceback
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import FitError

import estimix as ex
from tests.robustness.estimators import FUNCTIONS, REGRESSIONS, line

pytestmark = pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
FAMILIES = ["normal", "t", "skew-normal", "skew-t-normal"]
EDGES = [0.0, 1.0, -1.0, 5e-324, 1e-310, 1e-300, 1e-160, 1e-17, 1e17, 1e154, -1e160, 1e300, 1.7e308, -1.7e308]


def column(rng, n):
    """Ordinary numbers about half the time; else ties, one odd value, wild tails, or extreme units."""
    normal = rng.normal(size=n)
    shapes = [normal, normal.round(), np.eye(n)[0], 1 + np.eye(n)[0] * 1e-15, rng.standard_cauchy(n) ** 3]
    values = rng.permutation(shapes[rng.choice(5, p=[0.68, 0.16, 0.05, 0.03, 0.08])])
    change = rng.integers(16)
    if change == 0:
        return values / max(1, np.abs(values).max()) * rng.choice(EDGES)
    if change == 1:
        return values / max(1, np.abs(values).max()) * 10.0 ** rng.integers(-320, 308)
    if change == 2:
        return values + 10.0 ** rng.integers(17)
    if change == 3:
        values[0] = rng.choice(EDGES)
    if change == 4:
        values[0] = 10.0 ** rng.integers(-200, 200)
    return values


@contextmanager
def or_refused():
    """Lets through only a ValueError that estimix itself words."""
    try:
        yield
    except (ValueError, FitError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if (
            isinstance(error, np.linalg.LinAlgError)
            or "estimix" not in last.filename
            or "raise" not in last.line
        ):
            raise


def assert_sound(fit):
    assert str(fit.summary())
    if hasattr(fit, "draws"):  # these chains are too short to converge, which must not excuse a NaN
        assert not fit.params.isna().any()
    if not fit.converged:
        assert fit.message
        return
    usable = ~(
        fit.params.index.astype(str).str.startswith("df") & np.isinf(fit.params)
    )  # normal tails are df = inf
    assert np.isfinite(fit.params[usable]).all()
    if hasattr(fit, "se"):
        is_unknown = "are infinite: they depend on a row of leverage one" in str(fit.summary())
        assert (np.isfinite(fit.se) | (is_unknown & (fit.se == np.inf)))[usable].all()
        assert not fit.conf_int()[usable].isna().any(axis=None)


def check_regression(name, rng):
    n = rng.choice([3, 4, 7, 12, 25, 60])
    data = {key: column(rng, n) for key in "yxz"}
    options = {"weights": np.abs(column(rng, n))} if rng.random() < 0.2 else {}
    if name in ("mle", "mixture", "gibbs-mixture"):
        options |= {"family": rng.choice(FAMILIES), "scale": rng.choice(["~ 1", "~ z"]), "df": None}
    if name in ("mixture", "gibbs-mixture") and rng.random() < 0.2:
        options["gate"] = "~ z"
    formula, fit = "y ~ [x ~ z]" if name == "gmm" else "y ~ x", None
    with or_refused():
        fit = REGRESSIONS[name](formula, data, **options)
    if fit is None:
        return
    assert_sound(fit)
    with or_refused():
        predicted = fit.predict(data)
        assert not fit.converged or np.isfinite(predicted).all()
    new = {key: column(rng, n) for key in "yxz"}
    questions = [partial(fit.predict, new, interval=each) for each in (None, "confidence", "prediction")]
    if hasattr(fit, "distribution"):
        questions += [
            lambda name=name: getattr(fit.distribution(new), name)() for name in ("membership", "var")
        ]
    for question in questions:
        with or_refused():
            answer = np.asarray(question())
            assert not fit.converged or not np.isnan(answer).any()


def check_function(name, rng):
    n = rng.choice([2, 3, 7, 25])
    data = {key: column(rng, n) for key in "yx"}
    fit = None
    with or_refused():
        fit = FUNCTIONS[name](data)
    if fit is not None:
        assert_sound(fit)


def check_diagnostic(name, rng):
    length = rng.choice([4, 9, 50, 200])
    draws = column(rng, 2 * length).reshape(2, length)
    with or_refused():
        found = getattr(ex.diagnostics, name)(draws)
        if len(np.unique(draws)) == draws.size:  # NaN is the documented answer for a stuck chain
            assert not np.isnan(np.asarray(found[0] if name == "gelman_rubin" else found, dtype=float)).any()


def check_study(name, rng):
    estimates, truth = column(rng, 12), column(rng, 3)[0]
    with or_refused():
        study = ex.study(
            lambda rng: rng.choice(estimates),
            lambda drawn: {"a": drawn},
            {"a": truth},
            replications=8,
            seed=0,
            threads=1,
            progress=False,
        )
        assert "nan" not in str(study.summary())


def check_distribution(name, rng):
    x, skew, loc, scale, df = (column(rng, 12) for _ in range(5))
    shapes = (np.maximum(np.abs(df), 1e-20), skew, loc, np.maximum(np.abs(scale), 5e-324))
    if name == "fit":
        with or_refused():
            assert not np.isnan(ex.skewtnorm.fit(x)).any()
    elif name == "rvs":
        with np.errstate(over="ignore"):  # SciPy applies loc and scale, as it does for its own distributions
            assert not np.isnan(ex.skewtnorm.rvs(*shapes, random_state=rng)).any()
    else:
        x = np.minimum(np.abs(x), 1) if name in ("ppf", "isf") else x
        assert not np.isnan(getattr(ex.skewtnorm, name)(x, *shapes)).any()


CHECKS = {
    **dict.fromkeys(REGRESSIONS, check_regression),
    **dict.fromkeys(FUNCTIONS, check_function),
    **dict.fromkeys(
        ["rhat", "ess_bulk", "ess_tail", "mcse_mean", "gelman_rubin", "geweke", "hpd", "autocorr"],
        check_diagnostic,
    ),
    **dict.fromkeys(["logpdf", "pdf", "cdf", "logsf", "ppf", "isf", "rvs", "fit"], check_distribution),
    "study": check_study,
}


@pytest.mark.parametrize("name", CHECKS)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 999))  # so that raising max_examples to 1000 tries every one
def test_any_finite_input(name, seed):
    CHECKS[name](name, np.random.default_rng(seed))


@pytest.mark.parametrize("name", ["mle", "mixture", "select", "gibbs-mixture"])
@pytest.mark.parametrize(("part", "factor"), [("x", 1e-200), ("x", 1e200), ("z", 1e-310), ("z", 1e300)])
def test_a_column_in_extreme_units_is_named(name, part, factor):
    data = line()
    data[part] *= factor
    with pytest.raises(ValueError, match=f"column '{part}' is too large or too small"):
        REGRESSIONS[name]("y ~ x", data, scale="~ z")


@pytest.mark.parametrize("options", [{"cov": "sandwich"}, {"cluster": np.arange(60) // 3}])
def test_a_sandwich_error_that_rests_on_one_row_is_borrowed_from_the_others(options):
    fit = ex.mle("y ~ 0 + g", line() | {"g": ["alone"] + ["rest"] * 59}, **options)
    assert "errors of 'location[0]:g[alone]' depend on a" in fit.message
    assert "of leverage one" in str(fit.summary())
    assert 0.8 < fit.se.iloc[0] / np.std(line()["y"]) < 1.25
    assert "leverage" not in ex.mle("y ~ x", line(), **options).message


def test_a_singular_outer_product_is_not_converged():
    fit = ex.mle("y ~ 1", {"y": [1, -1, 1, -1]}, cov="opg")
    assert not fit.converged
    assert "singular" in fit.message


def test_a_chain_that_ran_away_leaves_the_others_diagnostics_alone():
    draws = np.random.default_rng(0).normal(size=(2, 200))
    expected = ex.diagnostics.geweke(draws)
    draws[0, 50] = 1e200  # between the two windows
    assert_allclose(ex.diagnostics.geweke(draws), expected)
    alone = [ex.diagnostics.autocorr(chain) for chain in draws]
    assert_allclose(ex.diagnostics.autocorr(draws), np.mean(alone, axis=0))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: ex.skewtnorm.cdf(1, [4, 1e-50], 0), ValueError, "df must be at least"),
        (lambda: ex.mle("y ~ x", line(), family="t", df=5e-324), ValueError, "df must be at least"),
        (lambda: ex.skewtnorm.fit([-1e308, 1e308, 1.7e308]), ValueError, "data holds a value beyond"),
        (lambda: ex.skewtnorm.fit([0, 1e-200, 2e-200, 3e-200, 1e200]), ValueError, "times its usual spread"),
        (lambda: ex.diagnostics.hpd([-1.7e308, 1.7e308]), ValueError, "draws holds a value beyond"),
        (
            lambda: ex.mixture("y ~ x", line(), family="normal").distribution().membership(1e200),
            ValueError,
            "Row 0",
        ),
        (lambda: ex.ols("y ~ x", line()).conf_int("95%"), TypeError, "level must be a number"),
    ],
)
def test_values_out_of_range_are_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_samplers_take_extreme_settings():
    posterior = ex.metropolis(lambda params: -(params[0] ** 2) / 2, 5e-324, seed=0, progress=False)
    assert_allclose(posterior.se, 1, rtol=0.1)
    posterior = REGRESSIONS["gibbs-mixture"]("y ~ x", line(), family="t", prior=ex.Prior(df_rate=1e300))
    assert not posterior.converged
    plain, heavy = (REGRESSIONS["gibbs-mixture"]("y ~ x", line(), weights=[w] * 60) for w in (1, 2.0**1023))
    assert_allclose(heavy.params, plain.params)
