import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3000))
    return {"x": x, "y": x + y, "w": np.where(rng.random(3000) < 0.2, 10.0, 1.0)}


@pytest.mark.parametrize("model", [{}, {"scale": "~ 1"}])
def test_the_spread_is_the_sandwichs_whatever_the_model(survey, model):
    posterior = ex.gibbs("y ~ x", survey, weights="w", seed=0, threads=1, **model)
    robust = ex.ols("y ~ x", survey, weights="w", cov="HC0")
    assert_allclose(posterior.estimates[:2], robust.estimates, atol=0.003)
    assert_allclose(posterior.standard_errors[:2], robust.standard_errors, rtol=0.07)
    line, row = (posterior.predict(interval=kind) for kind in ("credible", "prediction"))
    expected = robust.predict(interval="confidence")
    assert_allclose(line.upper - line.lower, expected.upper - expected.lower, rtol=0.1)
    assert_allclose(row.upper - row.lower, 2 * 1.96, rtol=0.05)  # the same in heavy rows and light ones
    assert "sampling weights" in str(posterior.summary())
    assert not hasattr(posterior, "log_marginal_likelihood")


def test_equal_weights_change_no_draw(survey):
    plain, equal = (ex.gibbs("y ~ x", survey, weights=w, seed=0) for w in (None, np.full(3000, 7.0)))
    assert_allclose(equal.to_frame(), plain.to_frame(), rtol=1e-9)


def test_a_tight_prior_is_not_widened(survey):
    posterior = ex.gibbs(
        "y ~ x", survey, weights="w", prior=ex.Prior(mean={"x": 1}, variance={"x": 1e-6}), seed=0
    )
    assert_allclose(posterior.se["x"], 1e-3, rtol=0.05)


def test_widened_proportions_still_add_up(survey):
    apart = {name: values[:400] for name, values in survey.items()}
    apart["y"] = apart["y"] + 9 * (np.arange(400) % 3 == 0)
    posterior = ex.gibbs("y ~ x", apart, k=2, weights="w", chains=2, check=False, seed=0, threads=1)
    assert_allclose(posterior.draws["proportion[0]"] + posterior.draws["proportion[1]"], 1)
    shares = apart["w"] / apart["w"].sum()
    is_high = np.arange(400) % 3 == 0
    assert_allclose(
        posterior.se["proportion[1]"], np.linalg.norm(shares * (is_high - shares @ is_high)), rtol=0.15
    )
