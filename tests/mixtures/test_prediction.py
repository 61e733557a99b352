"""Prediction from a mixture, against the NumPy twin, quadrature and least squares."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import estimix as ex
from tests.mixtures.twin import differences, row_logliks, simulate
from tests.reference import frame

CARS = frame("mtcars.csv")
NEW = pd.DataFrame(
    {"x": [-0.8, 0.1, 1.5], "h": [0.5, -1, 0], "g": [0, 0.7, -1], "y": [-1.0, 5, 30]}, list("abc")
)


def table(n=900, k=3, seed=1):
    y, X, H, G = simulate(n, k, df=5, seed=seed)
    return pd.DataFrame({"y": y, "x": X[:, 1], "h": H[:, 1], "g": G[:, 1]}, index=np.arange(n)[::-1] * 2)


@pytest.fixture(scope="module")
def fit():
    return ex.mixture("y ~ x", table(), scale="~ h", gate="~ g", k=3, df="separate")


def twin_density(fit, row):
    X, H, G = (np.array([[1, row[name]]]) for name in "xhg")
    parameters = fit.location, fit.scale, fit.gate, fit.skew, fit.df
    return lambda y: np.exp(row_logliks(np.array([y]), X, H, G, *parameters)[0])


def integral(function, upper=np.inf):
    """Split at the components, so that quadrature cannot miss one."""
    edges = [-np.inf, *(edge for edge in (-5, 5, 20) if edge < upper), upper]
    return sum(
        integrate.quad(function, *pair, epsabs=1e-10)[0] for pair in zip(edges, edges[1:], strict=False)
    )


@pytest.mark.parametrize("label", ["a", "c"])
def test_moments_density_cdf_and_quantiles_match_quadrature(fit, label):
    density, y, predicted = twin_density(fit, NEW.loc[label]), NEW.loc[label, "y"], fit.distribution(NEW)
    mean = integral(lambda v: v * density(v))
    assert_allclose([predicted.mean()[label], fit.predict(NEW)[label]], mean, rtol=1e-7)
    assert_allclose(predicted.var()[label], integral(lambda v: (v - mean) ** 2 * density(v)), rtol=1e-6)
    assert_allclose(predicted.pdf()[label], density(y), rtol=1e-10)
    assert_allclose(predicted.cdf()[label], integral(density, y), rtol=1e-8)
    assert_allclose(integral(density, predicted.quantile(0.3)[label]), 0.3, rtol=1e-8)


def test_the_parts_of_a_distribution_agree_with_each_other(fit):
    predicted = fit.distribution(NEW)
    X, H, G = (np.column_stack([np.ones(3), NEW[name]]) for name in "xhg")
    assert_allclose(predicted.location, X @ fit.location.T)
    assert_allclose(predicted.sigma, np.exp(H @ fit.scale.T / 2))
    assert_allclose(predicted.proportions, special.softmax(G @ fit.gate.T, axis=1))
    assert_allclose(predicted.std() ** 2, predicted.var())
    assert_allclose(predicted.cdf() + predicted.sf(), 1)
    assert_allclose(predicted.cdf(predicted.median()), 0.5)
    limits = fit.predict(NEW, interval="prediction", level=0.8)
    assert list(limits) == ["mean", "lower", "upper"]
    plain = predicted.interval(0.8)
    assert_allclose([predicted.cdf(plain["lower"]), predicted.sf(plain["upper"])], 0.1)
    tails = np.array([predicted.cdf(limits["lower"]), predicted.sf(limits["upper"])])
    assert ((tails > 0.09) & (tails < 0.1)).all()  # a little wider, for the error in the estimates
    assert_array_equal(predicted.quantile([0, 1]), [[-np.inf, np.inf]] * 3)
    joint = predicted.proportions * ex.skewtnorm.pdf(
        NEW[["y"]], fit.df, fit.skew, predicted.location, predicted.sigma
    )
    assert_allclose(predicted.membership(), joint.div(joint.sum(axis=1), axis=0))


def test_the_fitted_rows_as_new_rows(fit):
    data = table()
    predicted = fit.distribution(data)
    assert_allclose(predicted.logpdf().sum(), fit.loglik)
    for own, new in [
        (fit.membership, predicted.membership()),
        (fit.sigma, predicted.sigma),
        (fit.fitted, predicted.mean()),
        (fit.residuals, data["y"] - predicted.mean()),
        (fit.labels, predicted.membership().idxmax(axis=1)),
        (fit.quantile_residuals, stats.norm.ppf(predicted.cdf())),
        (fit.predict(interval="confidence"), fit.predict(data, interval="confidence")),
    ]:
        assert own.index.equals(data.index)
        assert_allclose(own, new, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "options", [{"gate": "~ g", "df": "separate"}, {"shared": ["scale:Intercept", "skew"]}]
)
def test_confidence_intervals_are_the_delta_method_in_the_reported_parameters(options):
    fit = ex.mixture("y ~ x", table(k=2), scale="~ h", **options)

    def means(values):
        p = dict(zip(fit.names, values, strict=True))

        def own(j, part, column=""):
            return p.get(f"{part}[{j}]{column}", p.get(part + column))

        if "gate" in options:
            second = special.expit(p["gate[1]:Intercept"] + p["gate[1]:g"] * NEW["g"])
        else:
            second = p["proportion[1]"]
        first_mean, second_mean = (
            own(j, "location", ":Intercept")
            + own(j, "location", ":x") * NEW["x"]
            + np.exp((own(j, "scale", ":Intercept") + own(j, "scale", ":h") * NEW["h"]) / 2)
            * ex.skewtnorm.mean(own(j, "df"), own(j, "skew"))
            for j in (0, 1)
        )
        return (first_mean + second * (second_mean - first_mean)).to_numpy()

    slopes = differences(means, fit.estimates, 1e-3)
    errors = np.sqrt(np.einsum("na,ab,nb->n", slopes, fit.covariance, slopes))
    limits = fit.predict(NEW, interval="confidence", level=0.9)
    assert_allclose(limits["upper"] - limits["mean"], stats.norm.ppf(0.95) * errors, rtol=1e-6)


@pytest.mark.parametrize("formula", ["mpg ~ I(hp + 1e8) + wt", "mpg ~ 1"])
def test_a_normal_regression_has_the_confidence_band_of_least_squares(formula):
    exact, fit = ex.ols(formula, CARS), ex.mle(formula, CARS)
    ours, theirs = (each.predict(CARS.head(), interval="confidence") for each in (fit, exact))
    ratio = stats.norm.ppf(0.975) / stats.t.ppf(0.975, exact.df_resid) * np.sqrt(exact.df_resid / 32)
    assert_allclose(ours["mean"], theirs["mean"], rtol=1e-8)
    assert_allclose(ours["upper"] - ours["lower"], ratio * (theirs["upper"] - theirs["lower"]), rtol=1e-6)


def test_quantile_residuals_keep_their_digits_far_in_both_tails():
    normal = ex.mle("mpg ~ hp", CARS).distribution({"hp": [100]})
    z = np.array([-1e4, -300, -40, -9, -0.5, 1e-3, 9, 40, 300, 1e4])
    y = normal.mean()[0] + normal.std()[0] * z
    assert_allclose(normal.quantile_residuals(y), z, rtol=1e-11)

    heavy = ex.mle("mpg ~ hp", CARS, family="t", df=2).distribution({"hp": [100]})
    score = heavy.quantile_residuals(heavy.sigma.iloc[0, 0] * 1e200)[0]
    assert_allclose(float(mpmath.log(mpmath.ncdf(-score))), np.log(0.5) - 400 * np.log(10), rtol=1e-12)


def test_variance_does_not_cancel_far_from_zero():
    data = table(k=2)
    near, far = (ex.mixture("y ~ x", data.assign(y=data["y"] + shift), df=5) for shift in (0, 1e9))
    assert_allclose(far.distribution().var(), near.distribution().var(), rtol=1e-5)


def test_moments_that_do_not_exist():
    assert (ex.mle("mpg ~ hp", CARS, family="t", df=1.5).distribution().var() == np.inf).all()
    cauchy = ex.mle("mpg ~ hp", CARS, family="t", df=1)
    for moment in (cauchy.predict, cauchy.distribution().var):
        with pytest.raises(ValueError, match="no mean"):
            moment()
    assert_allclose(cauchy.distribution().median(), cauchy.distribution().location[0])


def test_draws_follow_the_distribution(fit):
    draws = fit.simulate(NEW, replications=7_001, seed=0)
    assert draws.shape == (3, 7_001)
    for label, values in draws.iterrows():
        assert (
            stats.kstest(fit.distribution(NEW.loc[[label]]).cdf(values.to_numpy()), "uniform").pvalue > 0.01
        )
    assert stats.kstest(fit.distribution().quantile_residuals(fit.simulate(seed=0)), "norm").pvalue > 0.01
    assert fit.simulate(seed=3).equals(fit.simulate(seed=3))
    assert not fit.simulate().equals(fit.simulate())


def test_rows_past_one_chunk(fit):
    many = pd.concat([NEW] * 12_000, ignore_index=True)
    for method in ("mean", "var", "logpdf", "membership", "quantile_residuals"):
        small, large = (getattr(fit.distribution(rows), method)() for rows in (NEW, many))
        assert_allclose(large.tail(3), small)
    assert_allclose(fit.predict(many, interval="confidence").tail(3), fit.predict(NEW, interval="confidence"))
    assert stats.kstest(fit.distribution(many).cdf(fit.simulate(many, seed=0)), "uniform").pvalue > 0.01


@pytest.mark.parametrize("column", ["x", "h", "g"])
def test_a_missing_value_blanks_its_row_only(fit, column):
    def results(new):
        predicted = fit.distribution(new)
        methods = ["mean", "var", "median", "interval", "pdf", "cdf", "membership", "quantile_residuals"]
        parts = [predicted.location, predicted.sigma, predicted.proportions]
        intervals = [fit.predict(new, interval=kind) for kind in ("confidence", "prediction")]
        return pd.concat([*(getattr(predicted, name)() for name in methods), *parts, *intervals], axis=1)

    holed = NEW.assign(**{column: NEW[column].mask(NEW.index == "b")})
    assert results(holed).loc["b"].isna().all()
    assert_allclose(results(holed).drop("b"), results(NEW).drop("b"))
    assert fit.simulate(holed, seed=0).isna().tolist() == [False, True, False]


def test_ways_of_giving_y(fit):
    predicted, without = fit.distribution(NEW), fit.distribution(NEW.drop(columns="y"))
    assert_allclose(without.pdf(NEW["y"][::-1]), predicted.pdf())  # matched by label
    assert_allclose(fit.distribution(pl.from_pandas(NEW)).pdf(NEW["y"]), predicted.pdf())
    assert_allclose(without.cdf(5)["b"], predicted.cdf()["b"])
    assert_array_equal(without.cdf([-np.inf, None, np.inf]), [0, np.nan, 1])
    assert_array_equal(without.pdf([-np.inf, np.nan, np.inf]), [0, np.nan, 0])
    curve = fit.distribution(NEW.loc[["b"]]).pdf([4, 5])
    assert_allclose(curve[5.0], predicted.pdf()["b"])


def test_a_transformed_response_is_transformed_on_new_rows():
    fit = ex.mle("np.log(mpg) ~ scale(hp)", CARS, family="t", df=4)
    again = pickle.loads(pickle.dumps(fit))
    assert_allclose(again.distribution(CARS.tail(1)).quantile_residuals(), fit.quantile_residuals.tail(1))


def test_arrays(fit):
    data = table()
    X, H, G = (np.column_stack([np.ones(len(data)), data[name]]) for name in "xhg")
    arrays = ex.mixture(data["y"].to_numpy(), X, scale=H, gate=G, k=3, df="separate")
    predicted = arrays.distribution(X[:5], scale=H[:5], gate=G[:5])
    X[:5] = 0  # the distribution does not borrow it
    assert_allclose(predicted.cdf(data["y"][:5]), fit.distribution().cdf()[:5], rtol=1e-6)
    with pytest.raises(ValueError, match="gate="):
        arrays.predict(X, scale=H)


def test_no_rows(fit):
    empty = NEW.iloc[:0]
    assert fit.predict(empty, interval="confidence").shape == (0, 3)
    assert fit.distribution(empty).membership().shape == (0, 3)
    assert fit.distribution(empty).quantile([0.1, 0.9]).shape == fit.simulate(empty, replications=2).shape


@pytest.mark.parametrize("name", ["sigma", "membership", "labels", "fitted", "residuals"])
def test_changing_a_result_does_not_change_the_fit(name):
    fit = ex.mixture("y ~ x", table(k=2), family="t")
    size, before = len(pickle.dumps(fit)), getattr(fit, name).copy()
    handed = getattr(fit, name)
    handed.iloc[0], handed.index.name = -1, "changed"
    assert getattr(fit, name).equals(before)
    assert getattr(fit, name).index.name is None
    assert len(pickle.dumps(fit)) < size + 900  # values by row are not pickled


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda fit: fit.predict(NEW, interval="credible"), ValueError, "interval"),
        (lambda fit: fit.predict(NEW, interval="prediction", level=95), ValueError, "level"),
        (lambda fit: fit.predict(scale=np.ones((3, 2))), ValueError, "need new"),
        (lambda fit: fit.predict(NEW.drop(columns="h")), ValueError, "'h'"),
        (lambda fit: fit.distribution(NEW.drop(columns="y")).cdf(), ValueError, "y is needed"),
        (lambda fit: fit.distribution(NEW).pdf([1, 2]), ValueError, "y has 2 rows"),
        (lambda fit: fit.distribution(NEW).pdf("high"), ValueError, "y must hold numbers"),
        (lambda fit: fit.distribution(NEW).quantile(50), ValueError, "p must"),
        (lambda fit: fit.distribution(NEW).quantile("median"), TypeError, "p must"),
        (lambda fit: fit.simulate(replications=10**9), ValueError, "past the limit"),
    ],
)
def test_bad_input_is_named(fit, call, error, words):
    with pytest.raises(error, match=words):
        call(fit)


def test_likelihood_ratio_between_formulas_and_estimators():
    small, large = ex.ols("mpg ~ hp", CARS), ex.mle("mpg ~ hp + wt", CARS[::-1])
    expected = ex.ols("mpg ~ hp + wt", CARS).lr_test(small).statistic
    assert_allclose([large.lr_test(other).statistic for other in (small, ex.mle("mpg ~ hp", CARS))], expected)
    with pytest.raises(ValueError, match="responses differ"):
        large.lr_test(ex.mle("I(mpg + 1e-6) ~ hp", CARS))


@pytest.mark.parametrize("method", ["sf", "cdf", "pdf", "logpdf", "membership", "quantile_residuals"])
def test_the_scale_of_a_value_must_be_stated_if_the_response_is_transformed(method):
    fit = ex.mle("np.log(mpg) ~ wt", ex.datasets.mtcars(), family="normal")
    for new in None, {"wt": 3}:
        with pytest.raises(ValueError, match=r"distribution of np.log\(mpg\).*transformed=True"):
            getattr(fit.distribution(new), method)(25)
    stated = getattr(fit.distribution({"wt": 3}, transformed=True), method)(np.log(25))
    assert_allclose(getattr(fit.distribution({"wt": 3, "mpg": 25}), method)(), stated)
