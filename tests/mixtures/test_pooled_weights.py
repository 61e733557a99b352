"""Sampling weights in models that pool the rows of a group or a level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from estimix.inputs.weights import Weighting
from estimix.mixtures.model import pooled_weights


def survey(groups, rows, sd=1.0, spread=0.7):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(groups), rows)
    effects, errors = sd * rng.normal(size=groups)[ids], rng.normal(size=len(ids))
    w, whole = rng.lognormal(0, spread, len(ids)), rng.lognormal(0, spread, groups)[ids]
    return pd.DataFrame(
        {"id": ids, "w": w, "whole": whole, "y": effects + errors, "mean": effects + errors / np.sqrt(w)}
    )


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (ex.mle, {"random": "~ 1"}),
        (ex.mixture, {"k": 2}),
        (ex.select, {"k": [1, 2], "family": "normal"}),
        (ex.gibbs, {"k": 2}),
        (ex.gibbs, {"random": "~ 1"}),
    ],
)
def test_weights_that_vary_within_a_group_are_refused(estimator, options):
    with pytest.raises(ValueError, match=r"weights vary within a group \(id 0\).*groupby\('id'\)"):
        estimator("y ~ 1", survey(30, 4), group="id", weights="w", **options)


def test_they_stand_where_groups_change_only_the_errors():
    data = survey(30, 4)
    fit = ex.mle("y ~ 1", data, group="id", weights="w")
    assert_allclose(fit.location[0], np.average(data.y, weights=data.w))


def test_what_the_refusal_advises_is_unbiased():
    data, model = survey(5_000, 4), {"group": "id", "random": "~ 1"}
    sampled = ex.mle("y ~ 1", data, weights=data.groupby("id")["w"].transform("mean"), **model)
    precise = ex.mle("mean ~ 1", data, scale="~ offset(-log(w))", **model)
    assert_allclose([sampled.params, precise.params], [[0, 0, 1]] * 2, atol=0.035)


@pytest.mark.parametrize("estimator", [ex.mle, ex.gibbs])
@pytest.mark.parametrize(("rows", "weights"), [(4, "w"), (4, "whole"), (50, "whole")])
def test_weights_that_would_bias_many_levels_are_refused(estimator, rows, weights):
    with pytest.raises(ValueError, match=r"weights would bias the sd of re\(id\)"):
        estimator("y ~ re(id)", survey(200, rows), weights=weights)


@pytest.mark.parametrize(("rows", "spread"), [(50, 0.7), (4, 0.2)])
def test_long_levels_and_mild_weights_are_fitted(rows, spread):
    data = survey(200, rows, spread=spread)
    weighted, plain = (ex.mle("y ~ re(id)", data, weights=weights) for weights in ("w", None))
    assert_allclose(weighted.smooths["sd"], plain.smooths["sd"], rtol=0.02)


def test_a_sampler_does_not_discount_long_levels_so_refuses_them():
    with pytest.raises(ValueError, match="weights would bias"):
        ex.gibbs("y ~ re(id)", survey(200, 50), weights="w")


def test_the_bound_is_near_the_bias_that_it_prevents(monkeypatch):
    monkeypatch.setattr(pooled_weights, "MOST_BIAS", np.inf)
    data = survey(5_000, 4, sd=3)
    fit = ex.mle("y ~ re(id)", data, weights="w")
    weighting = Weighting.of(data.w.to_numpy(), None)
    bound = pooled_weights.worst_bias(data.id.to_numpy(), weighting, weighting.design_effect())
    assert_allclose((fit.params / fit.se)["scale[0]:Intercept"], bound, rtol=0.3)


def test_a_few_levels_are_not_taken_for_a_row_of_leverage_one():
    data = survey(50, 40, sd=0.3)
    weighted, plain = (ex.mle("y ~ re(id)", data, weights=w, cov="sandwich") for w in ("w", None))
    assert "leverage" not in weighted.message
    assert_allclose(weighted.location_se, plain.location_se, rtol=0.15)
