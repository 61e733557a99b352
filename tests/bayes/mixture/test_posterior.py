import pickle

import arviz
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import estimix as ex
from tests.bayes.loo import leave_one_out

NEW = pd.DataFrame({"x": [-1.0, 0.2, 1.0]}, index=list("abc"))
MODELS = {
    "t": {"family": "t", "scale": "~ x"},
    "skewed": {"family": "skew-t-normal", "df": 6, "k": 2},
    "scaled": {"family": "skew-normal", "scale": "~ x", "k": 2, "shared": "location:x"},
    "gated": {"family": "skew-t-normal", "df": "separate", "k": 2, "gate": "~ x"},
}


def make_data(rng, n=150):
    x = rng.uniform(-1, 1, n)
    y = np.where(rng.random(n) < 0.3, 9, 0) + x + ex.skewtnorm.rvs(10, 2, size=n, random_state=rng)
    return pd.DataFrame({"x": x, "y": y}, index=np.arange(n) + 100)


DATA = make_data(np.random.default_rng(0))


@pytest.fixture(scope="module", params=MODELS)
def posterior(request):
    options = {"prior": ex.Prior(df_shape=60, df_rate=6), "chains": 2, "draws": 100, "warmup": 100}
    return ex.gibbs("y ~ x", DATA, **MODELS[request.param], **options, check=False, seed=0)


def laws(posterior, x):
    """Proportions and frozen distributions, as draws x components x rows, from the named draws alone."""
    draws, ones = posterior.to_frame(), np.ones(200)

    def gather(part, column="", absent=0.0):
        shared = draws.get(part + column, absent * ones)
        return np.stack([draws.get(f"{part}[{j}]{column}", shared) for j in range(posterior.k)], 1)[..., None]

    def linear(part):
        return gather(part, ":Intercept") + gather(part, ":x") * np.asarray(x)

    shares = special.softmax(linear("gate") + np.log(gather("proportion", absent=1.0)), axis=1)
    df = gather("df", absent=posterior.df[0])
    return shares, ex.skewtnorm(df, gather("skew"), linear("location"), np.exp(linear("scale") / 2))


def test_pointwise_likelihood_and_membership(posterior):
    shares, law = laws(posterior, DATA.x)
    joint = shares * law.pdf(DATA.y.to_numpy())
    assert_allclose(posterior.log_likelihood(), np.log(joint.sum(axis=1)).reshape(2, 100, -1))
    membership = (joint / joint.sum(axis=1, keepdims=True)).mean(axis=0).T
    assert_allclose(posterior.membership, membership, atol=1e-12)
    assert_array_equal(posterior.labels, membership.argmax(axis=1))
    assert posterior.membership.index.equals(DATA.index)
    assert_allclose(posterior.proportions, membership.mean(axis=0), atol=0.02)
    assert (np.diff(posterior.proportions) < 0).all()


def test_means_and_intervals(posterior):
    shares, law = laws(posterior, NEW.x)
    means = (shares * law.mean()).sum(axis=1)
    assert_allclose(posterior.posterior_mean(NEW).reshape(200, 3), means)
    credible = posterior.predict(NEW, interval="credible", level=0.8)
    assert credible.index.equals(NEW.index)
    assert_allclose(credible.T, [means.mean(axis=0), *np.quantile(means, [0.1, 0.9], axis=0)])
    limits = posterior.predict(NEW, interval="prediction", level=0.8)
    for side, probability in (("lower", 0.1), ("upper", 0.9)):
        assert_allclose((shares * law.cdf(limits[side].to_numpy())).sum(axis=1).mean(axis=0), probability)
    assert_allclose(posterior.fitted + posterior.residuals, DATA.y)


def test_predictive_draws_follow_the_predictive_distribution(posterior):
    many = NEW.iloc[np.tile(np.arange(3), 100)]
    simulated = posterior.posterior_predictive(many, seed=0).reshape(-1, 3)
    limits = posterior.predict(NEW, interval="prediction", level=0.6)
    assert_allclose((simulated < limits["lower"].to_numpy()).mean(axis=0), 0.2, atol=0.012)
    assert_allclose((simulated < limits["upper"].to_numpy()).mean(axis=0), 0.8, atol=0.012)


def test_missing_and_empty_new_rows(posterior):
    predicted = posterior.predict({"x": [np.nan, 0.2]}, interval="prediction")
    assert predicted.iloc[0].isna().all()
    assert_allclose(predicted.iloc[1], posterior.predict(NEW, interval="prediction").loc["b"])
    assert posterior.predict(NEW.iloc[:0], interval="credible").shape == (0, 3)


def test_aligning_renumbers_and_changes_nothing_else(posterior):
    last = posterior.k - 1
    truth = {f"location[{j}]:Intercept": posterior.location[last - j, 0] for j in range(posterior.k)}
    aligned = posterior.aligned(truth)
    assert_allclose(aligned.location, posterior.location[::-1])
    assert_allclose(aligned.gate[last], -posterior.gate[last])
    assert_allclose(aligned.log_likelihood(), posterior.log_likelihood())
    assert_allclose(aligned.aligned(posterior).params, posterior.params)


def test_pickles(posterior):
    assert_array_equal(pickle.loads(pickle.dumps(posterior)).predict(NEW), posterior.predict(NEW))


def test_arviz_prefers_the_true_model_and_plots_are_drawn():
    one, two = (ex.gibbs("y ~ x", DATA, k=k, family="t", df=10, draws=500, seed=0) for k in (1, 2))
    (first, _), (second, parameters) = (leave_one_out(each.to_arviz(predictive=False)) for each in (one, two))
    assert second > first + 50
    assert 3 < parameters < 10
    assert list(arviz.summary(two.to_arviz()).index) == list(two.names)
    assert [panel.get_title() for panel in two.plot_posterior().axes] == list(two.names)
    assert len(two.plot_predictive(replicates=5, seed=0).axes[0].lines) == 6
    assert not hasattr(two, "log_marginal_likelihood")


def test_a_response_without_a_mean_has_no_prediction():
    data = {"y": np.random.default_rng(0).standard_t(0.6, 300)}
    posterior = ex.gibbs("y ~ 1", data, family="t", seed=0)
    assert_allclose(posterior.df, 0.6, atol=0.12)
    with pytest.raises(ValueError, match="no mean"):
        posterior.predict()


def test_a_study_matches_components_to_the_truth():
    def estimate(data):
        return ex.gibbs("y ~ x", data, k=2, chains=2, warmup=100, seed=0)

    truth = {"location[0]:Intercept": 9.8, "location[1]:Intercept": 0.8, "proportion[0]": 0.3}
    study = ex.study(make_data, estimate, truth, replications=3, threads=1, progress=False)
    assert_allclose(study.estimates[list(truth)], [list(truth.values())] * 3, atol=0.4)


def test_sigma_is_the_mean_over_draws(posterior):
    sigmas = laws(posterior, DATA["x"])[1].args[3]
    assert_allclose(posterior.sigma, sigmas.mean(axis=0).T)
    assert posterior.sigma.index.equals(DATA.index)
