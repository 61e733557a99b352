"""``gibbs`` in every registered family, against the likelihood's fit and against exact posteriors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import estimix as ex
from benchmarks.family_data import FORMULA, formulas, needed, simulate
from estimix.families.base import Values
from estimix.families.registry import FAMILIES

QUICK = {"chains": 1, "warmup": 100, "check": False, "seed": 0, "threads": 1, "progress": False}
NEW = pd.DataFrame({"x": [-1.0, 0.5], "exposure": [1.0, -0.7], "size": [5, 40]}, index=["a", "b"])


@pytest.mark.parametrize("name", FAMILIES)
def test_agrees_with_the_likelihood_fit_on_many_rows(name):
    family, data = FAMILIES[name], simulate(name, 5000, zero=0.2)
    options = {"family": name, "zero": "~ x", **needed(name)}
    fit, posterior = ex.mle(FORMULA, data, **options), ex.gibbs(FORMULA, data, **options, **QUICK)
    assert posterior.names == fit.names
    # Medians, since the mean of df lies well above its mode.
    assert_allclose((posterior.to_frame().median() - fit.params) / fit.se, 0, atol=0.4)
    assert_allclose(posterior.se, fit.se, rtol=0.2)
    for block in ("location", "scale", "skew", "df", "zero", "proportions"):
        assert getattr(posterior, block).shape == getattr(fit, block).shape
    wanted, predicted = fit.distribution(NEW), posterior.predict(NEW, interval="prediction", level=0.5)
    assert_allclose(predicted[family.centre], getattr(wanted, family.centre)(), rtol=0.01)
    assert_allclose(predicted[["lower", "upper"]], wanted.interval(0.5), rtol=0.03, atol=1 * family.discrete)
    simulated = posterior.posterior_predictive(NEW.iloc[[1] * 10], seed=0)
    limit = predicted.loc["b", "upper"]
    assert_allclose((simulated <= limit).mean(), wanted.cdf(limit)["b"], atol=0.02)
    # The deviance is on average as far above its least value as there are parameters.
    deviance = 2 * (fit.loglik - posterior.log_likelihood(draws=200).sum(axis=2).mean())
    assert_allclose(deviance, len(fit.names), rtol=0.25)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_part_at_once_gives_the_density_that_the_draws_name(name):
    family, data = FAMILIES[name], simulate(name, 200, zero=0.2, gap=2.5)
    options = {
        "family": name,
        "k": 2,
        "gate": "~ x",
        "shared": "location:x",
        **formulas(name),
        **needed(name),
    }
    posterior = ex.gibbs(FORMULA, data, **options, **QUICK | {"draws": 3, "warmup": 0})
    draw, (y, x, exposure, size) = posterior.to_frame().iloc[-1], data.to_numpy().T

    def linear(part, absent=0.0):
        def value(j, column, default):
            return draw.get(f"{part}[{j}]:{column}", draw.get(f"{part}:{column}", default))

        return np.array([value(j, "Intercept", absent) + value(j, "x", 0) * x for j in range(2)])

    shapes = np.exp(linear("scale") / 2), linear("skew"), np.exp(linear("df", np.inf))
    at, zero = Values(linear("location") + exposure, *shapes, size), special.expit(linear("zero"))
    own = np.exp(family.log_density(y, at)) * (family.discrete | (y != 0))
    density = (special.softmax(linear("gate"), axis=0) * ((1 - zero) * own + zero * (y == 0))).sum(axis=0)
    assert_allclose(posterior.log_likelihood()[0, -1], np.log(density), rtol=1e-8)
    assert_allclose(posterior.membership.sum(axis=1), 1)


def assert_follows(draws, grid, log_density):
    masses = special.softmax(log_density).reshape(len(grid), -1).sum(axis=1)
    below = np.searchsorted(np.sort(draws, axis=None), grid) / draws.size
    assert np.abs(below - (masses.cumsum() - masses / 2)).max() < 0.02


@pytest.mark.parametrize(
    ("name", "y", "log_density"),
    [
        ("poisson", [0, 0, 1, 0, 2, 0], lambda y, eta, _: stats.poisson.logpmf(y, np.exp(eta))),
        ("binomial", [0, 0, 0, 1, 0, 0], lambda y, eta, _: stats.bernoulli.logpmf(y, special.expit(eta))),
        (
            "negative-binomial",
            [3, 2, 4, 3, 1, 3],
            lambda y, eta, level: stats.nbinom.logpmf(y, np.exp(-level), special.expit(-eta - level)),
        ),
        (
            "gamma",
            [0.2, 1.4, 0.6, 3.0, 0.1, 0.9],
            lambda y, eta, level: stats.gamma.logpdf(y, np.exp(-level), scale=np.exp(eta + level)),
        ),
        (
            "weibull",
            [0.2, 1.4, 0.6, 3.0, 0.1, 0.9],
            lambda y, eta, level: stats.weibull_min.logpdf(y, np.exp(-level / 2), scale=np.exp(eta)),
        ),
    ],
)
def test_small_samples_against_quadrature(name, y, log_density):
    data = {"y": np.array(y, dtype=float), "exposure": np.linspace(-0.5, 1, 6)}
    locations, levels = np.linspace(-7, 5, 481), np.linspace(-7, 5, 121)
    location, level = np.meshgrid(locations, levels, indexing="ij")
    total = stats.norm.logpdf(location, 0.5, 1.5) + stats.norm.logpdf(level, -1, 2**0.5)
    with np.errstate(over="ignore"):
        total += sum(
            log_density(each, location + shift, level) for each, shift in zip(*data.values(), strict=True)
        )
    prior = ex.Prior(0.5, 2.25, scale_mean=-1, scale_variance=2)
    draws = ex.gibbs("y ~ offset(exposure)", data, family=name, prior=prior, draws=4000, seed=0).draws
    assert_follows(draws["location[0]:Intercept"], locations, total)
    if FAMILIES[name].scaled:
        assert_follows(draws["scale[0]:Intercept"], levels, total.T)


def test_the_normal_linear_model_takes_an_offset():
    data = simulate("normal", 50)
    moved = data.assign(y=data.y - data.exposure)
    posterior, plain = ex.gibbs(FORMULA, data, **QUICK), ex.gibbs("y ~ x", moved, **QUICK)
    assert_allclose(posterior.to_frame(), plain.to_frame())
    assert_allclose(posterior.log_marginal_likelihood, plain.log_marginal_likelihood)
    assert_allclose(posterior.log_likelihood(), plain.log_likelihood())
    assert_allclose(posterior.residuals, plain.residuals)
    predicted, wanted = (each.predict(NEW, interval="prediction") for each in (posterior, plain))
    assert_allclose(predicted, wanted.add(NEW.exposure, axis=0))


@pytest.mark.parametrize("name", FAMILIES)
def test_default_priors_are_free_of_units(name):
    family, data = FAMILIES[name], simulate(name, 30)
    moved = data.assign(x=data.x * 1e4 + 1e6, exposure=data.exposure + 20)
    if not family.discrete:
        moved["y"] = data.y + 1e3 if family.additive else data.y * 1e6
    options = {"family": name, **needed(name), **QUICK, "draws": 5, "warmup": 0}
    options |= {"scale": "~ 1"} if family.scaled else {}
    plain, other = (ex.gibbs(FORMULA, each, **options).model.tables()[0].to_frame() for each in (data, moved))
    shift = (0 if family.discrete else 1e3 if family.additive else np.log(1e6)) - 20
    assert_allclose(other["Mean"], plain["Mean"] + shift * (plain.index == "location:Intercept"), atol=1e-8)
    assert_allclose(other["SD"], plain["SD"] / np.where(plain.index == "location:x", 1e4, 1))


@pytest.mark.parametrize("name", ["poisson", "binomial"])
def test_the_default_prior_does_not_hold_back_rare_events(name):
    x = np.arange(20_000) % 2
    data = {"y": 1.0 * (np.arange(20_000) < 20) + x * (np.arange(20_000) > 19_400), "x": x}
    fit, posterior = ex.mle("y ~ x", data, family=name), ex.gibbs("y ~ x", data, family=name, **QUICK)
    assert_allclose((posterior.params - fit.params) / fit.se, 0, atol=0.3)


def test_held_shapes_reach_the_sampler_and_the_predictions():
    data, options = simulate("box-cox-t", 2000), {"family": "box-cox-t", "skew": 0.5, "df": 4}
    fit, posterior = ex.mle(FORMULA, data, **options), ex.gibbs(FORMULA, data, **options, **QUICK)
    assert_allclose((posterior.params - fit.params) / fit.se, 0, atol=0.2)
    assert_allclose(posterior.fitted, fit.distribution().median(), rtol=2e-3)
    assert_array_equal([posterior.skew, posterior.df], [[0.5], [4]])


def test_a_text_response_names_the_level_that_counts():
    data = simulate("normal", 200).assign(y=lambda d: np.where(d.y > 1, "yes", "no"))
    posterior = ex.gibbs("y ~ x", data, family="binomial", seed=0)
    assert "yes (against no)" in str(posterior.summary())
    assert_allclose(posterior.fitted.mean(), (data.y == "yes").mean(), atol=0.005)
    assert set(np.unique(posterior.to_arviz(seed=0).posterior_predictive["y"])) == {0, 1}


def test_new_rows_need_their_trials():
    posterior = ex.gibbs(FORMULA, simulate("binomial", 50), family="binomial", trials="size", **QUICK)
    assert_allclose(posterior.predict(NEW, trials=1) * NEW["size"], posterior.predict(NEW))
    with pytest.raises(ValueError, match="numbers of trials"):
        posterior.predict(NEW.drop(columns="size"))
    with pytest.raises(AttributeError, match="no sigma"):
        _ = posterior.sigma


@pytest.mark.parametrize("name", FAMILIES)
def test_sampling_weights_widen_the_draws_to_the_sandwich(name):
    data, weights = simulate(name, 1500), np.random.default_rng(1).choice([1, 6], 1500, p=[0.8, 0.2])
    options = {"family": name, "weights": weights, **needed(name)}
    fit, posterior = ex.mle(FORMULA, data, **options), ex.gibbs(FORMULA, data, **options, **QUICK)
    assert_allclose(posterior.se.iloc[1], fit.se.iloc[1], rtol=0.15)


def test_draws_in_which_a_varying_df_leaves_no_mean_are_passed_over():
    data = simulate("t", 300)
    posterior = ex.gibbs(FORMULA, data, family="t", df="~ x", **QUICK, draws=400)
    draws = posterior.to_frame()
    # Each draw's df passes 1 at some x. Just past the nearest few, only those draws have no mean.
    crossings = -draws["df:Intercept"] / draws["df:x"]
    side = np.sign(crossings.median())
    near, far = side * np.sort(side * crossings[side * crossings > 0])[[5, 100]] * (1 + 1e-9)
    new = pd.DataFrame({"x": [near, np.nan], "exposure": 0.0})
    means = posterior.posterior_mean(new)[0, :, 0]
    assert 0 < np.isnan(means).sum() <= 20
    predicted = posterior.predict(new, interval="credible")
    assert_allclose(predicted.iloc[0], [np.nanmean(means), *np.nanquantile(means, [0.025, 0.975])])
    assert predicted.iloc[1].isna().all()
    with pytest.raises(ValueError, match="no mean"):
        posterior.predict(new.assign(x=far))


def separated():
    """Levels b and c have nothing but zeros."""
    rng, level = np.random.default_rng(0), np.repeat(list("abc"), [60, 15, 15])
    return pd.DataFrame(
        {"y": rng.integers(0, 2, 90) * (level == "a"), "level": level, "x": rng.normal(size=90)}
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("binomial", "separation"), ("poisson", "all-zero"), ("negative-binomial", "all-zero")],
)
def test_a_coefficient_that_only_the_default_prior_holds_is_not_converged(name, cause):
    def sample(**variances):
        prior = ex.Prior(variance={f"level[T.{level}]": each for level, each in variances.items()})
        return ex.gibbs("y ~ x + level", separated(), family=name, prior=prior, seed=0)

    with pytest.warns(ex.ConvergenceWarning, match=rf"level\[T.b\].*{cause}"):
        assert not sample().converged
    with pytest.warns(ex.ConvergenceWarning, match=rf"exists for \S*level\[T.c\]\S* .*{cause}"):
        assert not sample(b=4).converged
    posterior = sample(b=4, c=4)
    assert posterior.converged
    assert "your prior sets their size" in " ".join(str(posterior.summary()).split())
