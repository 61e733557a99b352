import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex

CARS = ex.datasets.mtcars()
MODEL = {"scale": "~ wt", "family": "skew-t-normal", "seed": 0, "check": False}
BRIEF = {"draws": 20, "warmup": 0}


def prior_table(posterior):
    return posterior.model.tables()[0].to_frame()


@pytest.mark.parametrize(("unit", "origin"), [(1e8, 0), (1e-8, 0), (1, 1e8)])
def test_defaults_are_free_of_units(unit, origin):
    moved = CARS.assign(mpg=CARS.mpg * unit + origin, hp=CARS.hp / unit + origin, wt=CARS.wt * unit + origin)
    plain, other = (ex.gibbs("mpg ~ hp", data, **MODEL, draws=4000) for data in (CARS, moved))
    factors = {"location[0]:hp": unit**2, "scale[0]:wt": 1 / unit, "skew[0]": 1, "df": 1}
    for name, factor in factors.items():
        assert abs(other.params[name] / factor - plain.params[name]) < 0.06 * plain.se[name]
        assert_allclose(other.se[name] / factor, plain.se[name], rtol=0.06)
    assert_allclose((other.fitted - origin) / unit, plain.fitted, atol=0.1)


def test_the_summary_prints_every_default():
    posterior = ex.gibbs("mpg ~ 1", CARS, k=2, **MODEL, **BRIEF)
    table, spread = prior_table(posterior), CARS.wt.std(ddof=0)
    assert_allclose(table.loc["scale:wt", "SD"], 1 / spread)
    assert_allclose(table.loc["scale:Intercept", "SD"], np.hypot(3, CARS.wt.mean() / spread))
    assert_allclose(table.loc["scale:Intercept", "Mean"], np.log(CARS.mpg.var(ddof=0)))
    with pytest.warns(ex.ConvergenceWarning):
        text = str(posterior.summary())
    for words in (
        "location:Intercept",
        "scale:wt",
        "skew",
        "df: gamma, shape 1.5",
        "Dirichlet, concentration 4",
    ):
        assert words in text


def test_tight_priors_hold_each_parameter_where_the_user_says():
    prior = ex.Prior(
        mean={"location:Intercept": 28},
        variance={"Intercept": 1e-6},
        scale_mean={"scale[0]:wt": -0.4},
        scale_variance={"wt": 1e-6},
        skew_mean=2,
        skew_variance=1e-6,
        df_shape=36e6,
        df_rate=6e6,
    )
    posterior = ex.gibbs("mpg ~ hp", CARS, **MODEL, prior=prior)
    held = ["location[0]:Intercept", "scale[0]:wt", "skew[0]", "df"]
    assert posterior.converged
    assert_allclose(posterior.params[held], [28, -0.4, 2, 6], atol=1e-4)
    assert_allclose(posterior.se[held], 1e-3, rtol=0.07)
    assert prior_table(posterior)["Source"].tolist() == ["given", "default", "default", "given", "given"]


def test_a_prior_on_a_scale_slope_leaves_the_level_centred():
    prior = ex.Prior(scale_mean={"wt": 0.5}, scale_variance={"wt": 0.04})
    intercept = prior_table(ex.gibbs("mpg ~ 1", CARS, **MODEL, **BRIEF, prior=prior)).loc["scale:Intercept"]
    assert_allclose(intercept["Mean"], np.log(CARS.mpg.var(ddof=0)) - 0.5 * CARS.wt.mean())
    assert_allclose(intercept["SD"], np.hypot(3, 0.2 * CARS.wt.mean()))


@pytest.mark.parametrize(
    ("prior", "options", "text"),
    [
        ({"scale_mean": {"hp": 0}}, MODEL, "scale_mean names 'hp'"),
        ({"scale_variance": [1, 2, 3]}, MODEL, "scale_variance has the wrong length"),
        ({"scale_variance": [[1, 2], [2, 1]]}, MODEL, "scale_variance is not positive definite"),
        ({"mean": {"location[1]:hp": 0}}, {"k": 2}, "all components have one prior"),
        ({"sigma2_shape": 2}, {"scale": "~ 0 + wt"}, "need an intercept"),
        ({"sigma2_shape": 2, "scale_mean": {"Intercept": 0}}, MODEL, "both sigma2"),
        ({"scale_mean": 0}, {}, "for a scale model"),
        ({"variance": 1e-200}, MODEL, "location prior and the data differ"),
        ({"skew_variance": 0}, MODEL, "skew_variance is not positive"),
        ({"skew_mean": np.nan}, MODEL, "skew_mean must be finite"),
        ({"skew_mean": 1e7}, MODEL, "skew_mean must be within"),
        ({"log_df_mean": {"hp": 1}}, MODEL, "log_df_mean names 'hp'"),
        ({"df_shape": 2}, MODEL | {"df": "~ 0 + wt"}, "need an intercept in the df model"),
        ({"zero_variance": -1}, MODEL, "zero_variance is not positive"),
        ({"df_rate": -1}, MODEL, "df_rate must be positive"),
        ({"concentration": [1, 2]}, MODEL, "concentration must be a number"),
    ],
)
def test_bad_priors(prior, options, text):
    with pytest.raises(ValueError, match=text):
        ex.gibbs("mpg ~ hp", CARS, **options, prior=ex.Prior(**prior))
