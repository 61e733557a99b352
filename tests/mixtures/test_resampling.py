"""Bootstraps of mixtures, and the matching of components that they and studies rest on."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from tests.mixtures.twin import simulate

QUIET = {"seed": 0, "threads": 1}


def even_lines(n=400, seed=0):
    """Two components of the same size, so that their order by proportion is a toss-up in any resample."""
    rng = np.random.default_rng(seed)
    x, sign = rng.uniform(-1, 1, n), np.resize([1, -1], n)
    return {"x": x, "y": sign * (2 + x) + 0.5 * rng.normal(size=n)}


def swapped(params):
    return {
        name.replace("[0]", "[_]").replace("[1]", "[0]").replace("[_]", "[1]"): v
        for name, v in params.items()
    }


@pytest.mark.parametrize("method", ["cases", "parametric"])
def test_components_keep_their_identity_and_errors_agree_with_the_information(method):
    fit = ex.mixture("y ~ x", even_lines(), family="normal")
    boot = fit.bootstrap(400, method=method, **QUIET)
    assert boot.n_failed == 0
    assert 0.2 < (boot.estimates["proportion[0]"] < 0.5).mean() < 0.8
    assert_allclose(boot.se, fit.se, rtol=0.2)


@pytest.mark.parametrize("method", ["cases", "parametric"])
def test_gated_skewed_and_shared_models(method):
    y, X, H, G = simulate(1500, 3, seed=1)
    fit = ex.mixture(y, X, scale=H, gate=G, k=3, df=4, shared="scale:x0")
    boot = fit.bootstrap(200, method=method, **QUIET)
    assert_allclose(boot.se, fit.se, rtol=0.3)
    assert (boot.bias.abs() < 0.5 * fit.se).all()


def test_clusters_of_copies_carry_no_more_information_than_the_originals():
    data = even_lines(200)
    copies = {name: np.repeat(values, 4) for name, values in {**data, "id": np.arange(200)}.items()}
    fit = ex.mixture("y ~ x", copies, family="normal", cluster="id", penalty=False)
    boot = fit.bootstrap(400, **QUIET)
    assert boot.method == "clusters"
    assert_allclose(boot.se, fit.se, rtol=0.2)
    assert_allclose(fit.bootstrap(400, method="cases", **QUIET).se, fit.se / 2, rtol=0.2)


@pytest.mark.parametrize("method", ["cases", "parametric"])
def test_relative_weights_agree_with_the_sandwich(method):
    data = even_lines(800)
    fit = ex.mixture("y ~ x", data, family="normal", weights=np.random.default_rng(1).gamma(1, size=800))
    assert_allclose(fit.bootstrap(400, method=method, **QUIET).se, fit.se, rtol=0.3)


@pytest.mark.parametrize("method", ["cases", "parametric"])
def test_frequency_weights_bootstrap_like_repeated_rows(method):
    data, counts = even_lines(100), np.resize([1, 2, 5], 100)
    repeated = {name: np.repeat(values, counts) for name, values in data.items()}
    counted = ex.mixture("y ~ x", data, family="normal", freq_weights=counts)
    plain = ex.mixture("y ~ x", repeated, family="normal").aligned(counted)
    one, other = (fit.bootstrap(20, method=method, **QUIET).estimates for fit in (counted, plain))
    assert_allclose(one, other, atol=1e-6)


def test_a_refit_is_the_fit_to_those_rows():
    y, X, H, _ = simulate(400, seed=2)
    rng = np.random.default_rng(0)
    weights, rows = rng.uniform(0.5, 2, 400), rng.integers(400, size=400)
    fit = ex.mixture(y, X, scale=H, weights=weights)
    direct = ex.mixture(y[rows], X[rows], scale=H[rows], weights=weights[rows], start=fit)
    assert_allclose(fit.model.refit(fit, rows).params, direct.params, atol=1e-6)


@pytest.mark.parametrize("gated", [False, True])
def test_aligned_finds_every_order_and_changes_nothing_else(gated):
    y, X, H, G = simulate(600, 3, seed=1)
    options = {"scale": H, "gate": G if gated else None}
    fit = ex.mixture(y, X, k=3, df="separate", **options)
    for order in map(list, itertools.permutations(range(3))):
        truth = {f"location[{j}]:x{c}": fit.location[order[j], c] + 0.1 for j in range(3) for c in range(2)}
        moved = fit.aligned(truth)
        assert_allclose(moved.location, fit.location[order])
        assert_allclose(moved.location_se, fit.location_se[order])
        assert_allclose(moved.df, fit.df[order])
        assert_allclose(moved.proportions, fit.proportions[order])
        assert_allclose(moved.membership, fit.membership.to_numpy()[:, order], atol=1e-12)
        assert_allclose(moved.predict(interval="confidence"), fit.predict(interval="confidence"))
        # By a fit in the same coordinates, by one in others, and by its parameters.
        for reference in (moved, pickle.loads(pickle.dumps(moved)), moved.params):
            assert_allclose(fit.aligned(reference).params, moved.params)
        assert_allclose(moved.aligned(fit).cov, fit.cov, atol=1e-12)


@pytest.mark.parametrize(
    "kept", ["location", "location scale", "location proportion[0]", "]:x", "scale", "location scale[0]:x"]
)
def test_a_reference_may_give_only_some_parameters(kept):
    y, X, H, _ = simulate(600, seed=1)
    fit = ex.mixture("y ~ x", {"y": 1e6 * y, "x": X[:, 1], "xh": H[:, 1]}, scale="~ xh", family="t")
    for order, params in (([0, 1], dict(fit.params)), ([1, 0], swapped(fit.params))):
        some = {name: v for name, v in params.items() if any(word in name for word in kept.split())}
        assert_allclose(fit.aligned(some).location, fit.location[order])


def test_components_that_differ_only_in_scale_are_told_apart():
    rng = np.random.default_rng(0)
    fit = ex.mixture("y ~ 1", {"y": rng.normal(size=600) * np.resize([1, 8], 600)}, family="normal")
    for wide in (0, 1):
        truth = {f"location[{j}]:Intercept": 0 for j in (0, 1)}
        truth |= {f"scale[{wide}]:Intercept": np.log(64), f"scale[{1 - wide}]:Intercept": 0}
        assert fit.aligned(truth).scale.argmax() == wide


def test_large_data_whose_rows_alternate_between_components():
    fit = ex.mixture("y ~ x", even_lines(20_000), family="normal")
    assert_array_equal(fit.aligned(swapped(fit.params)).location, fit.location[::-1])


def test_a_bad_reference_is_named():
    data = even_lines()
    fit = ex.mixture("y ~ x", data, family="normal")
    with pytest.raises(ValueError, match="reference must have 2 components"):
        fit.aligned(ex.mle("y ~ x", data))
    with pytest.raises(TypeError, match="reference"):
        fit.aligned([1, 2])
