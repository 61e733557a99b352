import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import estimix as ex
from estimix.families.base import Values
from estimix.families.registry import FAMILIES
from estimix.sklearn import MixtureRegressor, log_score


@pytest.fixture(scope="module")
def lines():
    """Two lines, with z in the gate and in the scale."""
    rng = np.random.default_rng(3)
    x, z = rng.uniform(-1, 1, (2, 500))
    upper = rng.random(500) < 1 / (1 + np.exp(-1 - 2 * z))
    y = np.where(upper, 4 + 2 * x, -x) + 0.4 * np.exp(z / 2) * rng.standard_t(6, 500)
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), 500), "y": y})


class Rounding(MixtureRegressor):
    """scikit-learn has no tag for whole numbers, and its checks pass fractions."""

    def fit(self, X, y, sample_weight=None):
        is_fractional = y is not None and np.asarray(y).dtype.kind in "fO"
        return super().fit(X, np.asarray(y, dtype=float).round() if is_fractional else y, sample_weight)


# The checks' tiny and tied responses support no mixture, and the regressor rightly says so.
@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning", "ignore:The response has no mean")
@parametrize_with_checks(
    [
        MixtureRegressor(n_starts=10),
        MixtureRegressor(k=1, family="normal", scale="all"),
        MixtureRegressor(family="gamma", n_starts=10),
        Rounding(family="poisson", n_starts=10),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning", "ignore:The response has no mean")
@parametrize_with_checks([MixtureRegressor(), MixtureRegressor(family="gamma"), Rounding(family="poisson")])
def test_scikit_learn_checks_with_the_default_search(estimator, check):
    check(estimator)


def test_feature_names_are_checked():
    check_dataframe_column_names_consistency("MixtureRegressor", MixtureRegressor(k=1))


@pytest.mark.parametrize("features", [["z"], [1], [-1], np.array([1])])
def test_it_is_the_formula_fit(lines, features):
    model = MixtureRegressor(scale=features, gate=features).fit(lines[["x", "z"]], lines.y)
    fit = ex.mixture("y ~ x + z", lines, scale="~ z", gate="~ z")
    assert model.converged_
    pd.testing.assert_series_equal(model.result_.params, fit.params, rtol=1e-6)
    assert_allclose(model.predict(lines[["x", "z"]]), fit.predict(), rtol=1e-6)
    assert_allclose(log_score(model, lines[["x", "z"]], lines.y), fit.loglik / len(lines))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("zero", [None, [], ["z"]])
def test_every_family_is_the_formula_fit(lines, family, zero):
    rng, X = np.random.default_rng(0), lines[["x", "z"]]
    location, *rest = (np.array([value]) for value in family.example)
    y = family.draw(rng, Values(location + X.x.to_numpy() / 2, *rest))
    y *= rng.random(len(y)) > 0.3 * (zero is not None)
    has = {"scale": family.scaled, "skew": family.skewed, "df": family.heavy_tailed}
    features = {part: ["z"] for part in has if has[part] and zero is None} | {"zero": zero}
    formulas = {part: " + ".join(["~ 1", *own]) for part, own in features.items() if own is not None}
    options = {"k": 1, "family": family.name, "trials": int(rest[-1][0]) if family.has_trials else None}
    model = MixtureRegressor(**options, **features).fit(X, y)
    fit = ex.mixture("y ~ x + z", X.assign(y=y), **options, **formulas)
    pd.testing.assert_series_equal(model.result_.params, fit.params, rtol=1e-6)
    assert_allclose(model.predict(X), getattr(fit.distribution(), family.centre)(), rtol=1e-6)
    assert_allclose(log_score(model, X, y), fit.loglik / len(y))
    assert get_tags(model).target_tags.positive_only == (not family.additive)


@pytest.mark.parametrize("trials", ["n", [0]])
def test_a_column_of_trials_follows_its_rows_and_is_no_feature(lines, trials):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"n": rng.integers(1, 30, len(lines)), "x": lines.x})
    y = rng.binomial(X.n, special.expit(X.x))
    predicted = cross_val_predict(MixtureRegressor(k=1, family="binomial", trials=trials), X, y, cv=2)
    fit = ex.mle("y ~ x", X.assign(y=y)[250:], family="binomial", trials="n")
    assert_allclose(predicted[:250], fit.predict(X[:250]))


def test_numbers_fix_the_shapes(lines):
    fit = MixtureRegressor(k=1, skew=2, df=5).fit(lines[["x"]], lines.y).result_
    assert_allclose([fit.skew, fit.df], [[2], [5]])


def test_a_feature_that_is_constant_past_a_hurdle_serves_only_the_zeros(lines):
    y = np.exp(lines.y) * (lines.z > 0)
    X = lines[["x"]].assign(flag=np.where(y > 0, 0, lines.x**2 - 0.3))
    names = MixtureRegressor(k=1, family="gamma", zero="all").fit(X, y).result_.params.index
    assert [name for name in names if "flag" in name] == ["zero:flag"]


def test_log_score_is_the_normal_log_density_of_held_out_rows(lines):
    X, y = lines[["x"]], lines.y
    model = make_pipeline(StandardScaler(), MixtureRegressor(k=1, family="normal", penalty=False))
    line = np.polyfit(X.x[:400], y[:400], 1)
    errors = y - np.polyval(line, X.x)
    expected = stats.norm.logpdf(errors[400:], scale=errors[:400].std(ddof=0)).mean()
    assert_allclose(log_score(model.fit(X[:400], y[:400]), X[400:], y[400:]), expected)


def test_a_search_over_a_pipeline_finds_two_components(lines):
    pipeline = make_pipeline(StandardScaler(), MixtureRegressor(family="t"))
    search = GridSearchCV(
        pipeline, {"mixtureregressor__k": [1, 2]}, scoring=log_score, cv=3, error_score="raise"
    )
    assert search.fit(lines[["x", "z"]], lines.y).best_params_ == {"mixtureregressor__k": 2}


def test_a_full_set_of_dummies_fits_as_a_factor_does(lines):
    encoder = make_column_transformer((OneHotEncoder(), ["g"]), ("passthrough", ["x"]))
    pipeline = make_pipeline(encoder, MixtureRegressor(family="t", scale="all")).fit(lines, lines.y)
    fit = ex.mixture("y ~ g + x", lines, scale="~ g + x", family="t")
    assert_allclose(pipeline.predict(lines), fit.predict(), rtol=1e-5)


def test_later_dependent_features_are_the_ones_left_out(lines):
    X = lines[["x"]].assign(
        zero=0.0, twice=2 * lines.x, z=lines.z, both=lines.x - lines.z + 1, square=lines.z**2
    )
    names = MixtureRegressor(k=1).fit(X, lines.y).result_.params.filter(like="location").index
    assert [name.partition(":")[2] for name in names] == ["Intercept", "x", "z", "square"]


def test_without_an_intercept(lines):
    model = MixtureRegressor(k=1, family="normal", fit_intercept=False).fit(lines[["x"]], lines.y)
    assert_allclose(model.result_.location, [[lines.x @ lines.y / (lines.x @ lines.x)]])
    with pytest.raises(ValueError, match="X is zero"):
        model.fit(np.zeros((len(lines), 1)), lines.y)


def test_whole_weights_repeat_rows_and_others_are_relative(lines):
    X, y = lines[["x"]].to_numpy(), lines.y.to_numpy()
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = MixtureRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(MixtureRegressor().fit(X, y, counts).predict(X), repeated.predict(X), rtol=1e-6)
    relative = ex.mixture("y ~ x", lines, weights=counts).predict(lines)
    assert_allclose(MixtureRegressor().fit(X, y, counts / 7).predict(X), relative, rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "response", "cause"),
    [
        (8, "y", "parameters, and there are 8 rows"),
        (99, "2 * x + 1", "exactly"),
        (99, "0 * x + 3", "constant"),
    ],
)
def test_least_squares_stands_in_where_no_mixture_can_be_estimated(lines, rows, response, cause):
    X, y = lines[["x"]][:rows], lines.eval(response)[:rows]
    with pytest.warns(ex.ConvergenceWarning, match=cause):
        model = MixtureRegressor().fit(X, y)
    assert not model.converged_ and model.result_ is None
    assert_allclose(model.predict(X), np.polyval(np.polyfit(X.x, y, 1), X.x))
    with pytest.raises(ValueError, match=cause):
        log_score(model, X, y)


@pytest.mark.parametrize(
    ("options", "name"),
    [({"family": "poisson"}, "Poisson"), ({"family": "binomial", "trials": 9}, "logistic")],
)
def test_the_stand_in_for_counts_has_their_link(lines, options, name):
    X, y = lines[["x"]][:7], np.array([0, 0, 7, 1, 0, 2, 5])
    with pytest.warns(ex.ConvergenceWarning, match=f"{name} regression"):
        model = MixtureRegressor(k=3, **options).fit(X, y)
    assert_allclose(model.predict(X), ex.mle("y ~ x", X.assign(y=y), **options).predict(), rtol=0.01)
    with pytest.warns(ex.ConvergenceWarning):
        assert_allclose(model.fit(X, 0 * y).predict(X), 0, atol=1e-6)
    with pytest.raises(ValueError, match="whole number"):
        model.fit(X, y - 0.5)


def test_an_exact_fit_is_judged_on_the_scale_of_the_link():
    X = np.arange(1.0, 21)[:, None]
    assert MixtureRegressor(k=1, family="poisson").fit(X, 2 * X[:, 0]).converged_
    assert MixtureRegressor(k=1, family="gamma").fit(X, 2 * X[:, 0]).converged_
    with pytest.warns(ex.ConvergenceWarning, match="exactly"):
        model = MixtureRegressor(family="gamma").fit(X, y := np.exp(X[:, 0] / 10))
    assert_allclose(model.predict(X), y, rtol=1e-3)


def test_the_median_stands_in_where_there_is_no_mean(lines):
    with pytest.warns(UserWarning, match="no mean"):
        model = MixtureRegressor(df=1).fit(lines[["x"]], lines.y)
    assert model.statistic_ == "median"
    assert_allclose(model.distribution(lines[["x"]]).cdf(model.predict(lines[["x"]])), 0.5)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"k": 0}, ValueError, "k must"),
        ({"family": "cauchy"}, ValueError, "family"),
        ({"statistic": "mode"}, ValueError, "statistic"),
        ({"scale": ["xx"]}, ValueError, "scale has 'xx'"),
        ({"gate": [2]}, ValueError, "gate has position 2"),
        ({"trials": [0, 1]}, TypeError, "trials must"),
        ({"trials": 5}, ValueError, "trials is for"),
        ({"family": "gamma"}, ValueError, "above zero"),
        ({"family": "poisson", "scale": "all"}, ValueError, "scale is for"),
        ({"scale": "~ x"}, TypeError, "scale must"),
        ({"scale": [True, False]}, TypeError, "scale must"),
    ],
)
def test_bad_options_are_named(lines, options, error, text):
    with pytest.raises(error, match=text):
        MixtureRegressor(**options).fit(lines[["x", "z"]], lines.y)


@pytest.mark.parametrize(
    "family, options", [("poisson", {"zero": ["y"]}), ("gamma", {"scale": "all"}), ("normal", {})]
)
def test_a_column_of_offsets_has_no_coefficient(family, options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"y": rng.normal(size=400), "log days": rng.uniform(0, 2, 400)})
    mean = np.exp(1 + 0.5 * X.y + X["log days"])
    z = (
        rng.poisson(mean) * (rng.random(400) < 0.8)
        if family == "poisson"
        else mean * rng.gamma(9, 1 / 9, 400)
    )
    regressor = MixtureRegressor(k=1, family=family, offset="log days", penalty=False, **options).fit(X, z)
    formulas = dict.fromkeys(options, "~ y")
    fit = ex.mle("z ~ y + offset(`log days`)", X.assign(z=z), family=family, **formulas)
    np.testing.assert_allclose(regressor.result_.estimates, fit.estimates, rtol=1e-6)
    np.testing.assert_allclose(regressor.predict(X[:9]), np.ravel(fit.predict(X[:9])), rtol=1e-6)
