"""The sparse pass, against the same model with its whitened columns written out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimix._core.linalg.whitening import padded_columns
from estimix.families.registry import find_family
from estimix.mixtures.estimator import build_model
from estimix.mixtures.model.layout import layout_of
from estimix.mixtures.model.options import Options
from estimix.mixtures.model.parameters import plain_theta
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.smoothing.penalties import Penalties

SMALL = "~ s(x, k=5)"
MODELS = {
    "every part": (
        "y ~ z + s(x, k=6)",
        "skew-t-normal",
        1,
        dict.fromkeys(["scale", "skew", "df", "zero"], SMALL),
    ),
    "every term": (
        "y ~ te(x, z, k=4) + re(g) + s(w, by=g, k=4)",
        "normal",
        1,
        {"scale": "~ re(g) + s(z, k=5)"},
    ),
    "no dense": ("y ~ s(x, period=1, k=6)", "gamma", 1, {"scale": "~ re(g)", "censor": (None, 3)}),
    "mixture": (
        "y ~ z + s(x, k=5)",
        "t",
        3,
        {"scale": SMALL, "gate": SMALL, "shared": ["location:z", "scale"]},
    ),
    "truncated": ("y ~ s(x, k=5)", "normal", 2, {"truncate": (0, None), "gate": "~ re(g)"}),
}


def model_of(name):
    rng, (formula, family, k, given) = np.random.default_rng(1), MODELS[name]
    data = pd.DataFrame(rng.random((301, 3)), columns=["x", "z", "w"])
    data = data.assign(g=rng.choice(list("abc"), 301), y=rng.gamma(4, 0.5, 301))
    if "zero" in given:
        data.loc[::7, "y"] = 0
    options, law = Options(**given), find_family(family)
    design = options.design(formula, data, [law], weights=rng.uniform(0.5, 2, 301))
    model = build_model(design, options, law, k, True, "hessian", 1)
    theta = plain_theta(model.layout, model.sample)
    theta += (model.layout.spread @ rng.normal(0, 0.01, model.layout.free)).reshape(theta.shape)
    return model.sample, model.layout, theta


@pytest.mark.parametrize("name", MODELS)
def test_sums_and_scores_are_those_of_dense_columns(name, level):
    sample, layout, theta = model_of(name)
    columns = dict(sample.columns)
    for part in sample.smooths:
        columns[part] = padded_columns(len(layout.columns[part]), sample.rows)
        columns[part][:, : sample.rows] = sample.matrix(part)
    sparse = Surface(sample, layout, False).likelihood
    dense = Surface(
        replace(sample, columns=columns, smooths={}), layout_of(layout.structure._replace(curves=())), False
    ).likelihood
    used = layout.slots.ravel() >= 0
    (value, gradient, hessian), wanted = (each.evaluate(theta.ravel(), 2) for each in (sparse, dense))
    assert_allclose(value, wanted[0], rtol=1e-12)
    assert_allclose(gradient[used], wanted[1][used], atol=1e-7)
    assert_allclose(hessian[used][:, used], wanted[2][used][:, used], atol=1e-6)
    assert_allclose(*(each.scores(theta.ravel(), 8, 290) for each in (sparse, dense)), atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_the_penalised_objective_has_its_differences_for_derivatives(name):
    sample, layout, theta = model_of(name)
    penalties, rng = Penalties(layout, sample), np.random.default_rng(2)
    precisions = rng.uniform(10, 100, len(penalties.roughness)) @ (penalties.roughness > 0)
    plain = Surface(sample, layout, True).objective
    objective = Surface(replace(sample, ridge=penalties.ridge(precisions)), layout, True).objective
    value, gradient, information = objective.derivatives(theta.ravel())
    assert_allclose(plain.value(theta.ravel()) - value, precisions @ penalties.coefficients(theta) ** 2 / 2)
    step = rng.normal(0, 1e-6, layout.free)
    high, low = (objective.gradient(theta.ravel() + side * layout.spread @ step) for side in (1, -1))
    assert_allclose((high[0] - low[0]) / 2, gradient @ step, rtol=1e-5)
    assert_allclose((low[1] - high[1]) / 2, information @ step, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_scales_correction_has_its_differences_for_derivatives(side):
    (sample, layout, theta), rng = model_of("every term"), np.random.default_rng(3)
    size = len(layout.columns["scale"])
    tilt = rng.normal(size=(size + 2, size))
    tilt[0] = theta[0, layout.span["scale"]] + 0.2 * side * tilt[1]
    objective = Surface(replace(sample, tilt=tilt), layout, False).objective
    _, gradient, information = objective.derivatives(theta.ravel())
    step = rng.normal(0, 1e-6, layout.free)
    high, low = (objective.gradient(theta.ravel() + way * layout.spread @ step) for way in (1, -1))
    assert_allclose((high[0] - low[0]) / 2, gradient @ step, rtol=1e-5)
    assert_allclose((low[1] - high[1]) / 2, information @ step, rtol=1e-5, atol=1e-10)
