import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.reference import frame

CARS = frame("mtcars.csv")


def fit(*args, **prior):
    return ex.gibbs("mpg ~ hp", CARS, prior=ex.Prior(*args, **prior), seed=0)


def printed(posterior):
    return posterior.summary().tables[1].to_frame()


@pytest.mark.parametrize(
    ("mean", "variance"),
    [
        ({"hp": 0.1, "Intercept": 20}, {"hp": 0.01, "Intercept": 9}),
        (pd.Series({"hp": 0.1, "Intercept": 20}), np.diag([9, 0.01])),
        ((20, 0.1), pd.DataFrame([[0, 9], [0.01, 0]], ["Intercept", "hp"], ["hp", "Intercept"])),
    ],
)
def test_every_form_means_the_same(mean, variance):
    assert_allclose(fit(mean, variance).to_frame(), fit([20, 0.1], [9, 0.01]).to_frame())


def test_default_is_scaled_to_the_data_and_printed():
    posterior, spread = ex.gibbs("mpg ~ qsec", CARS, seed=0), CARS.mpg.std()
    expected = [[CARS.mpg.mean(), 2.5 * spread], [0, 2.5 * spread / CARS.qsec.std()]]
    assert_allclose(printed(posterior)[["Mean", "SD"]], expected)
    assert "Default prior of sigma2: inverse gamma, shape 0.1" in str(posterior.summary())


def test_a_dict_leaves_the_others_at_their_defaults():
    posterior = fit({"hp": 0.05}, {"hp": 1e-10})
    assert printed(posterior)["Source"].tolist() == ["default", "given"]
    assert_allclose(posterior.params["hp"], 0.05, atol=1e-5)
    assert_allclose(posterior.params["Intercept"], (CARS.mpg - 0.05 * CARS.hp).mean(), atol=0.15)


def test_a_given_intercept_is_not_centred():
    assert_allclose(fit({"Intercept": 5}, {"Intercept": 1e-8}).params["Intercept"], 5, atol=1e-4)


def test_a_mean_without_a_variance_stays_weak():
    posterior = ex.gibbs("mpg ~ hp", CARS.assign(mpg=CARS.mpg + 1e6), prior=ex.Prior(mean=0), seed=0)
    assert_allclose(posterior.params[:2], [1e6 + 30.1, -0.068], atol=0.2)


def test_a_prior_keeps_its_own_copy():
    mean = np.array([1.0, 2.0])
    prior = ex.Prior(mean)
    mean[:] = 0
    assert prior.mean.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("prior", "error", "text"),
    [
        ({"variance": [[1, 2], [2, 1]]}, ValueError, "not positive definite"),
        ({"variance": [[1, 1], [1, 1]]}, ValueError, "not positive definite"),
        ({"variance": [[1, 0.5], [0, 1]]}, ValueError, "symmetric"),
        ({"variance": 0}, ValueError, "not positive definite"),
        ({"variance": {"hp": -1}}, ValueError, "not positive definite"),
        ({"variance": np.inf}, ValueError, "finite"),
        ({"variance": 1e300}, ValueError, "differ too much"),
        ({"variance": np.ones((2, 3))}, ValueError, "square"),
        ({"variance": np.eye(3)}, ValueError, "variance has the wrong length: 3, for the 2"),
        ({"mean": [0]}, ValueError, "mean has the wrong length: 1, for the 2"),
        ({"mean": np.eye(2)}, ValueError, "mean must be"),
        ({"mean": np.nan}, ValueError, "finite"),
        ({"mean": {"HP": 0}}, ValueError, "'HP'.*Did you mean 'hp'"),
        ({"mean": "zero"}, TypeError, "mean"),
        ({"sigma2_shape": 0}, ValueError, "sigma2_shape must be positive"),
        ({"sigma2_scale": [1, 2]}, ValueError, "sigma2_scale must be a number"),
    ],
)
def test_bad_priors(prior, error, text):
    with pytest.raises(error, match=text):
        fit(**prior)


def test_prior_must_be_a_prior():
    with pytest.raises(TypeError, match="ex.Prior"):
        ex.gibbs("mpg ~ hp", CARS, prior={"mean": 0})
