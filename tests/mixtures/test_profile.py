"""Profiles of mixtures, against SciPy's maximisation of the NumPy twin with the parameter held."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimix as ex
from tests.mixtures.twin import rows_at, simulate
from tests.reference import frame

CUTOFF = stats.chi2.ppf(0.95, 1)


def held_maximum(fit, name, value, y, X, H, G):
    """The twin's maximum. The free proportions are searched as logits, and df as 1 / x^2."""
    shares = [each for each in fit.names if each.startswith("proportion") and each != name]
    free = [each for each in fit.names if each != name and each not in shares[:1]]

    def params(x):
        values = {
            each: 1 / max(v * v, 1e-8) if each.startswith("df") else v
            for each, v in zip(free, x, strict=True)
        }
        if shares:
            left = 1 - value if name.startswith("proportion") else 1
            split = left * special.softmax([0, *(values[each] for each in shares[1:])])
            values.update(zip(shares, split, strict=True))
        return {**values, name: value}

    def start(each):
        if each in shares:
            return np.log(fit.params[each] / fit.params[shares[0]])
        return max(fit.params[each] ** -0.5, 0.1) if each.startswith("df") else fit.params[each]

    found = optimize.minimize(
        lambda x: -rows_at(fit, params(x), y, X, H, G).sum(),
        list(map(start, free)),
        method="SLSQP",
        options={"ftol": 1e-9, "maxiter": 300},
    )
    return -found.fun


CASES = [
    ("location[1]:x1", {}),
    ("scale[0]:x1", {}),
    ("skew[1]", {}),
    ("df", {}),
    ("df[0]", {"df": "separate"}),
    ("proportion[0]", {}),
    ("proportion[1]", {"k": 3, "family": "t", "df": 4}),
    ("proportion[0]", {"k": 3, "family": "normal"}),
    ("gate[1]:x1", {"gate": True, "family": "t"}),
    ("gate[2]:x0", {"gate": True, "k": 3, "family": "normal"}),
    ("scale:x0", {"shared": "scale:x0", "family": "t"}),
    ("scale[1]:x1", {"shared": "scale:x0", "family": "t"}),
    ("skew", {"shared": "skew", "df": 4}),
]


@pytest.mark.parametrize(("name", "options"), CASES, ids=[name for name, _ in CASES])
def test_limits_are_where_an_independent_deviance_meets_the_cutoff(name, options):
    tails = np.inf if options.get("family") == "normal" else 4
    y, X, H, G = simulate(300, options.get("k", 2), df=tails, skew=1.5 * ("family" not in options), seed=3)
    G = G if options.get("gate") else None
    fit = ex.mixture(y, X, scale=H, penalty=False, **{**options, "gate": G})
    profile = fit.profile(name)
    assert profile.lower < fit.params[name] < profile.upper < np.inf
    for limit in profile.interval:
        assert_allclose(2 * (fit.loglik - held_maximum(fit, name, limit, y, X, H, G)), CUTOFF, atol=1e-4)


def test_a_proportion_whose_two_rivals_are_hard_to_tell_apart():
    y = frame("faithful.csv")["eruptions"].to_numpy()
    ones = np.ones((len(y), 1))
    fit = ex.mixture(y, ones, k=3, family="normal", penalty=False)
    upper = fit.profile("proportion[0]").upper
    deviance = 2 * (fit.loglik - held_maximum(fit, "proportion[0]", upper, y, ones, ones, None))
    assert_allclose(deviance, CUTOFF, atol=1e-4)


def test_infinite_df_has_a_lower_limit():
    y, X, H, _ = simulate(300, df=np.inf, skew=0, seed=1)
    fit = ex.mixture(y, X, scale=H, family="t", penalty=False)
    profile = fit.profile("df")
    assert fit.df[0] == profile.upper == np.inf
    assert_allclose(
        2 * (fit.loglik - held_maximum(fit, "df", profile.lower, y, X, H, None)), CUTOFF, atol=1e-4
    )


def test_other_parameters_may_take_df_away_from_infinity():
    y, X, H, _ = simulate(300, df=np.inf, skew=0, seed=1)
    fit = ex.mixture(y, X, scale=H, family="t", penalty=False)
    lower = fit.profile("scale[0]:x0").lower
    assert_allclose(
        2 * (fit.loglik - held_maximum(fit, "scale[0]:x0", lower, y, X, H, None)), CUTOFF, atol=1e-4
    )


def test_a_finite_df_can_have_no_upper_limit():
    cars = frame("mtcars.csv")
    fit, normal = (ex.mle("qsec ~ hp", cars, family=family) for family in ("t", "normal"))
    profile = fit.profile("df", level=0.999)
    assert np.isfinite(fit.df[0])
    assert profile.upper == np.inf
    assert_allclose(profile.table["loglik"].iloc[-1], normal.loglik, atol=1e-9)


def test_a_normal_slope_has_its_exact_profile_interval():
    cars = frame("mtcars.csv")
    exact = ex.ols("mpg ~ hp + wt", cars)
    reach = exact.se["hp"] * np.sqrt(exact.df_resid * np.expm1(CUTOFF / 32))
    interval = ex.mle("mpg ~ hp + wt", cars).profile("location[0]:hp").interval
    assert_allclose(interval, exact.params["hp"] + reach * np.array([-1, 1]), rtol=1e-6)


def test_a_penalised_profile_is_of_the_objective():
    y, X, H, _ = simulate(300, seed=3)
    fit = ex.mixture(y, X, scale=H)
    table = fit.profile("skew[0]").table
    assert_allclose(table["loglik"].max(), fit.objective, atol=1e-8)
    assert table["converged"].all()


def test_units_do_not_change_a_profile():
    data = frame("NOdata.csv")
    scaled = data.assign(Equivalence=data["Equivalence"] * 1e8, NO=data["NO"] * 1e-8)
    one, other = (ex.mixture("Equivalence ~ NO", each, family="t") for each in (data, scaled))
    for name, factor in {"location[1]:NO": 1e16, "proportion[1]": 1, "df": 1}.items():
        assert_allclose(
            other.profile(name).interval, factor * np.array(one.profile(name).interval), rtol=1e-5
        )
