"""Average effects, against statsmodels' margins and against differences of predictions."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimix as ex
from estimix.mixtures.fit import MixtureFit

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "margins.json").read_text())


def data(n=300, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.uniform(0.5, 3, n), "z": rng.normal(size=n), "g": rng.choice(list("abc"), n)})
    d["flag"], d["w"], d["id"] = rng.random(n) < 0.4, rng.integers(1, 4, n), np.arange(n) // 4
    line = 0.4 * d.x + 0.3 * d.z * d.flag + 0.4 * (d.g == "b")
    d["y"] = line + np.exp(0.2 * d.x) * (rng.standard_t(6, n) + np.abs(rng.normal(size=n))) / 2
    d["two"] = line + 5 * (rng.random(n) < 1 / (1 + np.exp(1.5 - d.x))) + rng.normal(size=n)
    d["positive"] = np.exp(line + rng.normal(size=n) * np.exp(0.1 * d.x) / 2)
    d["visits"] = rng.poisson(d.positive * 2) * (rng.random(n) < 0.6 + 0.1 * d.x)
    d["spent"], d["capped"] = d.positive * (d.visits > 0), d.y.clip(lower=1)
    d["hits"] = rng.binomial(d.w, 1 / (1 + np.exp(1 - line)))
    d["panel"] = d.y + rng.normal(size=n)[d.id] + d.x * rng.normal(size=n)[d.id] / 2
    return d


D = data()


def predicted(fit, rows, of, **options):
    own = fit.distribution(rows, **options)
    if of == "membership":
        return own.proportions.to_numpy()
    return np.asarray(own.quantile(of) if isinstance(of, float) else getattr(own, of)())[:, None]


def differences(fit, rows, of, weights=None, **options):
    """The slope of x, and the contrasts of g."""

    def mean(**values):
        return np.average(predicted(fit, rows.assign(**values), of, **options), axis=0, weights=weights)

    slope = (mean(x=rows.x + 1e-4) - mean(x=rows.x - 1e-4)) / 2e-4
    return np.concatenate([slope, mean(g="b") - mean(g="a"), mean(g="c") - mean(g="a")])


def differenced_error(fit, function):
    """The effects, and their covariance from differences along each axis of theta's."""
    solution, effects = fit.solution, function(fit)

    def moved(shift):
        theta = solution.theta + shift.reshape(solution.theta.shape)
        return function(MixtureFit(fit.model, dataclasses.replace(solution, theta=theta))).estimates

    values, vectors = np.linalg.eigh(solution.covariance)
    axes = (vectors * np.sqrt(values.clip(0))).T[values > 1e-12 * values.max()]
    slopes = np.array([(moved(1e-3 * axis) - moved(-1e-3 * axis)) / 2e-3 for axis in axes])
    return effects, slopes.T @ slopes


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["family"] + str(case["at"]))
def test_statsmodels_margins(case):
    fit = ex.mle(case["formula"], ex.datasets.mtcars(), family=case["family"])
    effects = fit.effects(at=case["at"])
    assert sorted(effects.names) == sorted(case["estimates"])
    assert_allclose(effects.params[list(case["estimates"])], list(case["estimates"].values()), rtol=2e-6)
    assert_allclose(effects.se[list(case["estimates"])], case["errors"], rtol=2e-5)


MODELS = {
    "skewed": (
        "y ~ log(x) + z*flag + g",
        {"family": "skew-t-normal", "scale": "~ x + g", "skew": "~ x"},
        0.9,
    ),
    "gated": ("two ~ x*g", {"k": 2, "family": "normal", "gate": "~ x + g", "shared": "scale"}, "membership"),
    "mixed": ("two ~ poly(x, 2) + g", {"k": 2, "family": "normal", "gate": "~ x"}, "median"),
    "inflated": ("visits ~ x + g + offset(log(x))", {"family": "negative-binomial", "zero": "~ x"}, "std"),
    "hurdle": ("spent ~ x + g", {"family": "gamma", "zero": "~ x", "scale": "~ z + offset(x / 9)"}, "std"),
    "trials": ("hits ~ x:g + z", {"family": "binomial", "trials": "w"}, "std"),
    "smooth": ("positive ~ s(x, k=5) + g", {"family": "log-normal", "scale": "~ s(x, k=4)"}, 0.25),
    "random": ("panel ~ x + g", {"group": "id", "random": "~ x"}, 0.8),
    "censored": ("capped ~ x + g", {"censor": (1, None), "scale": "~ x"}, "std"),
    "weighted": ("positive ~ x + g", {"family": "weibull", "weights": "w", "scale": "~ x"}, 0.7),
}


@pytest.mark.parametrize("name", MODELS)
def test_effects_are_differences_of_predictions(name):
    formula, options, other = MODELS[name]
    fit = (ex.mixture if "k" in options else ex.mle)(formula, D, **options)
    seen, rows = ({"observed": True}, D[:10]) if name == "censored" else ({}, D)
    for of in ("mean", other):
        expected = differences(fit, rows, of, D.w if "weights" in options else None, **seen)
        effects = fit.effects(["x", "g"], of=of, at=rows if seen else None, **seen)
        assert_allclose(effects.estimates, expected, rtol=2e-5, atol=1e-8)
    effects, covariance = differenced_error(fit, lambda f: f.effects("x", of=other, at=D[:4], **seen))
    assert_allclose(effects.covariance, covariance, rtol=2e-3, atol=1e-4 * covariance.max())


def test_many_levels_keep_their_effects():
    fit = ex.mle("visits ~ x + g + re(id)", D, family="poisson")
    assert_allclose(fit.effects().estimates, differences(fit, D, "mean"), rtol=1e-6)
    assert_allclose(fit.effects("x").statistics, fit.statistics["location[0]:x"], rtol=0.1)
    with pytest.raises(ValueError, match="only groups the rows"):
        fit.effects("id")


def test_a_line():
    fit = ex.ols("y ~ x + I(x**2) + z*flag + C(g, Treatment('b'))", D, weights="w", cov="HC3")
    x, z, flag = (np.average(D[name], weights=D.w) for name in ("x", "z", "flag"))
    expected = fit.delta(
        lambda b: [b[1] + 2 * x * b[2], b["z"] + flag * b["z:flag"], b["flag"] + z * b["z:flag"]]
    )
    effects = fit.effects()
    assert effects.names == ("x", "z", "flag", "g[T.a]", "g[T.c]")
    assert_allclose(effects.estimates[:3], expected.estimates, rtol=1e-8)
    assert_allclose(effects.conf_int()[:3], expected.conf_int(), rtol=1e-7)
    assert_allclose(fit.effects("x", at={"x": 2}).estimates, fit.estimates[1] + 4 * fit.estimates[2])
    assert pickle.loads(pickle.dumps(effects)).summary().to_text() == effects.summary().to_text()
    with pytest.raises(ValueError, match="only the mean"):
        fit.effects(of="std")


def test_instruments_and_absorbed_effects():
    d = D.assign(v=D.x + data(seed=1).z / 3, size=D.id % 7)
    iv = ex.gmm("y ~ z + [log(x) ~ v]", d)
    assert_allclose(iv.effects("x").estimates, iv.params["log(x)"] * (1 / d.x).mean())
    within, dummies = ex.ols("y ~ x*z + size", d, absorb="id"), ex.ols("y ~ x*z + C(id)", d)
    assert_allclose(within.effects().cov, dummies.effects(["x", "z"]).cov)
    assert_allclose(within.effects().params, dummies.effects(["x", "z"], at=d).params)
    assert "size is not identified" in within.effects().summary().to_text().replace("\n", " ")
    with pytest.raises(ValueError, match="not identified"):
        within.effects("size")


def test_arrays_share_a_column_between_parts():
    X, y = np.column_stack([np.ones(len(D)), D.z, D.x]), D.positive.to_numpy()
    fit = ex.mle(y, X, scale=X[:, [0, 2]], family="log-normal")
    expected = ex.mle("positive ~ z + x", D, scale="~ x", family="log-normal").effects()
    assert_allclose(fit.effects().cov, expected.cov, rtol=1e-5)
    assert_allclose(fit.effects(at=X, scale=X[:, [0, 2]]).estimates, expected.estimates, rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("np.maximum(x - 2, 0)", lambda x: np.heaviside(x - 2, 0.5)),
        ("I(x * (x > 2))", lambda x: x > 2),
        ("np.log(x)", lambda x: 1 / x),
        ("I(x**1.5)", lambda x: 1.5 * x**0.5),
    ],
)
def test_kinks_jumps_and_tiny_values(term, slope):
    d = D.assign(x=np.where(D.index < 3, 1e-7, D.x.round()))
    fit = ex.ols(f"y ~ {term}", d)
    assert_allclose(fit.effects("x").estimates, fit.estimates[1] * slope(d.x).mean(), rtol=1e-6)


def test_the_ends_of_a_spline():
    fit = ex.ols("y ~ bs(x, df=5)", D)
    for end, step in (D.x.min(), 1e-7), (D.x.max(), -1e-7):
        slope = np.diff(fit.predict({"x": [end, end + step]})) / step
        assert_allclose(fit.effects("x", at={"x": [end]}).estimates, slope, rtol=1e-4)
    with pytest.raises(ValueError, match="outside the fitted range"):
        fit.effects("x", at={"x": 9})


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_do_not_matter_even_on_one_row(unit, origin):
    def at_zero(d, x):
        return ex.mle("visits ~ x", d, family="poisson").effects("x", at=pd.DataFrame({"x": [x]}))

    plain, moved = at_zero(D, 0), at_zero(D.assign(x=D.x * unit + origin), origin)
    assert_allclose([moved.estimates * unit, moved.se * unit], [plain.estimates, plain.se], rtol=1e-4)


def test_frequency_weights_are_repeated_rows():
    counted = ex.mle("visits ~ x*g", D, family="poisson", freq_weights="w").effects()
    repeated = ex.mle("visits ~ x*g", D.loc[D.index.repeat(D.w)], family="poisson").effects()
    assert_allclose(counted.conf_int(), repeated.conf_int(), rtol=1e-6)


def test_a_counts_quantile_is_that_of_the_jittered_count():
    fit = ex.mle("visits ~ x + g", D, family="poisson")

    def jittered(g):
        law = stats.poisson(fit.predict(D.assign(g=g)))
        count = law.ppf(0.8)
        return np.mean(count + (0.8 - law.cdf(count - 1)) / law.pmf(count))

    assert_allclose(fit.effects("g", of=0.8).estimates[0], jittered("b") - jittered("a"))
    assert_allclose(fit.effects("x", of="median").conf_int(), fit.effects("x").conf_int(), rtol=0.03)


def test_the_scale_is_named():
    assert "scale of np.log(positive)" in ex.ols("np.log(positive) ~ x", D).effects().summary().to_text()
    tobit = ex.mle("capped ~ x", D, censor=(1, None))
    assert "latent response" in tobit.effects().summary().to_text()
    assert_allclose(tobit.effects().estimates, tobit.params["location[0]:x"])


@pytest.mark.parametrize(
    ("formula", "call", "message"),
    [
        ("y ~ x", {"variables": "xx"}, "not among the model's variables"),
        ("y ~ log(x)", {"variables": "log(x)"}, "Did you mean 'x'"),
        ("y ~ x", {"of": 1.5}, "probability between"),
        ("y ~ x", {"of": "membership"}, "gate="),
        ("y ~ x + z", {"at": {"z": [1, 2]}}, "one value for 'z'"),
        ("y ~ x + g", {"at": {"g": "q"}}, "not seen in fitting"),
        ("y ~ x", {"at": {"x": [np.nan]}}, "no row without"),
        ("y ~ I(x > 2)", {"variables": "x"}, "only by the steps"),
        ("y ~ x + x.shift()", {"variables": "x"}, "depends on the other rows"),
        ("y ~ sqrt(hits)", {}, "no finite slope at 0"),
        ("y ~ 1", {}, "no variable"),
    ],
)
def test_refusals(formula, call, message):
    with pytest.raises(ValueError, match=message):
        ex.mle(formula, D).effects(**call)


def test_no_mean():
    fit = ex.mle("positive ~ x", D, family="log-t", df=5)
    with pytest.raises(ValueError, match=r"no mean.*of='median'"):
        fit.effects()
    assert_allclose(fit.effects(of="median").estimates, fit.predict().mean() * fit.params["location[0]:x"])


@pytest.mark.parametrize("n", [200, 2000])
@pytest.mark.parametrize("options", [{}, {"family": "log-normal", "scale": "~ x"}], ids=["linear", "general"])
def test_a_posterior_gives_the_effect_under_each_draw(n, options):
    d = data(n)
    posterior = ex.gibbs("positive ~ log(x) + g", d, draws=50, warmup=50, seed=0, check=False, **options)
    posterior._message = ""
    high, low = (posterior.posterior_mean(d.assign(x=d.x + step)).mean(axis=2) for step in (1e-5, -1e-5))
    expected, effects = (high - low) / 2e-5, posterior.effects()
    assert_allclose(effects.draws["x"], expected, atol=(1e-5 if n < 500 else 0.02) * expected.std())
    assert_allclose(effects.conf_int().loc["x"], np.quantile(expected, [0.025, 0.975]), rtol=2e-3)
    assert "Contrasts are against g = a" in effects.summary().to_text()
    assert posterior.effects("x", of=0.9).params["x"] >= effects.params["x"] - 1e-9


def test_a_formula_may_fill_in_missing_values():
    cars = ex.datasets.mtcars()
    cars = cars.assign(
        wt=cars.wt.mask(cars.carb == 2), kind=cars.am.map({0: "a", 1: "m"}).mask(cars.carb == 1)
    )
    fit = ex.ols("mpg ~ wt.fillna(0) + wt.isna() + kind.fillna('z')", cars, weights="hp")
    for at in (None, cars.iloc[:9]):
        effects = fit.effects(at=at)
        assert effects.params["wt"] == pytest.approx(fit.params["wt.fillna(0)"])
        assert effects.se["wt"] == pytest.approx(fit.se["wt.fillna(0)"])
        assert effects.params["kind[T.m]"] == pytest.approx(fit.params["kind.fillna('z')[T.m]"])
    with pytest.raises(ValueError, match="wt is missing in all these rows"):
        fit.effects("wt", at=cars[cars.wt.isna()])


@pytest.mark.parametrize("term", ["pair[:, 0]", "lists.str.len()", "text.astype(float)"])
def test_a_variable_that_is_no_number_or_factor_is_left_out(term):
    cars = ex.datasets.mtcars()
    pair = cars[["hp", "qsec"]].to_numpy()  # noqa: F841
    cars = cars.assign(lists=[[0] * int(each) for each in cars.carb], text=cars.qsec.astype(str))
    effects = ex.ols(f"mpg ~ wt + {term}", cars).effects()
    assert list(effects.params.index) == ["wt"] and "Left out" in str(effects.summary())


@pytest.mark.parametrize(
    "term",
    [
        "np.where(x > 2, 1, 0)",
        "I((x > 2).astype(int))",
        "I((`x` > 2) * z)",
        "np.floor(x)",
        "I(x // 2)",
        "x.astype(int)",
        "np.ceil(x).map({1: 0, 2: 5, 3: 6})",
    ],
)
def test_a_step_written_as_a_number_is_no_slope_of_zero(term, tmp_path):
    fit = ex.ols(f"y ~ {term}", D)
    fit.save(tmp_path / "fit")
    for model, at in (fit, None), (ex.load(tmp_path / "fit"), D.iloc[:1]):
        with pytest.raises(ValueError, match="x enters only by the steps"):
            model.effects("x", at=at)
    beside = ex.ols(f"y ~ x + {term}", D)
    assert_allclose(beside.effects("x").params, beside.params["x"])
    assert "leave out any jumps" in str(beside.effects("x").summary())


def test_jumps_between_the_rows_are_noted():
    def high(x):
        return (x > 2) * 1.0

    for term in "high(x)", "np.where(x > 2, x, 0)":
        assert "leave out any jumps" in str(ex.ols(f"y ~ {term}", D).effects().summary())


@pytest.mark.parametrize(
    "term",
    [
        "w.astype('category')",
        "pd.Categorical(w)",
        "C(w.astype(str))",
        "C(2 * w)",
        "w.map({1: 'a', 2: 'b', 3: 'c'})",
        "pd.cut(w, [0, 1, 2, 3])",
    ],
)
def test_a_number_that_code_makes_a_factor_has_contrasts(term):
    fit = ex.ols(f"y ~ x * {term}", D)
    means = [fit.predict(D.assign(w=level)).mean() for level in (1, 2, 3)]
    found = fit.effects("w").params
    assert found.index.tolist() == ["w[T.2]", "w[T.3]"]
    assert_allclose(found, np.subtract(means[1:], means[0]))


def test_a_cast_keeps_its_levels_on_any_rows_and_a_category_its_type():
    cast, marked = (ex.ols(f"y ~ {term} + w:x", D) for term in ("w.astype('category')", "C(w)"))
    assert_allclose(cast.effects("w", at=D[:1]).params, marked.effects("w", at=D[:1]).params)
    fit = ex.ols("y ~ x * grade.cat.codes", D.assign(grade=D.g.astype("category")))
    b = fit.estimates
    assert_allclose(fit.effects("grade").params, np.array([1, 2]) * (b[2] + b[3] * D.x.mean()))
    assert_allclose(fit.effects("x", at={"grade": "c"}).params, b[1] + 2 * b[3])


def test_a_factors_contrasts_are_tested_by_its_name():
    fit = ex.ols("y ~ x + g", D)
    assert fit.effects().wald_test("g").statistic == pytest.approx(fit.wald_test("g").statistic)


def test_a_quantile_near_a_trough_gets_an_interval_as_long_as_its_longer_side(tmp_path):
    rng = np.random.default_rng(1)
    flag = np.arange(300) % 2 == 0
    y = 4 * (rng.random(300) < np.where(flag, 0.15, 0.4)) + rng.normal(size=300)
    fit = ex.mixture("y ~ 1", {"y": y, "flag": flag}, family="normal", gate="~ flag")

    def contrast(b):
        def quantile(share):
            def below(q):
                return stats.norm.cdf(q, b[[0, 2]], np.exp(b[[1, 3]] / 2)) @ [1 - share, share]

            return optimize.brentq(lambda q: below(q) - 0.9, -9, 9)

        return quantile(special.expit(b[4] + b[5])) - quantile(special.expit(b[4]))

    b, z = fit.estimates, stats.norm.ppf(0.975)
    gradient = optimize.approx_fprime(b, contrast, 1e-7)
    error = np.sqrt(gradient @ fit.covariance @ gradient)
    up, down = (contrast(b + sign * z * fit.covariance @ gradient / error) - contrast(b) for sign in (1, -1))
    scale = max(up, -down) / max((up - down) / 2, z * error)
    assert scale > 1.1
    fit.save(tmp_path / "model")
    for own in fit.effects(of=0.9), ex.load(tmp_path / "model").effects(of=0.9, at={"flag": [True]}):
        assert_allclose(own.conf_int().T.squeeze(), contrast(b) + z * error * scale * np.r_[-1, 1], rtol=1e-4)
        assert_allclose(np.diff(own.conf_int(method="wald")), 2 * z * error, rtol=1e-4)
        assert "bends sharply" in str(own.summary())


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("model", ["ols", "mle", "gibbs", "gibbs with a scale"])
def test_a_loaded_model_on_arrays_knows_its_variables_whatever_the_rows(model, value, tmp_path):
    rng = np.random.default_rng(0)
    X, H = (np.column_stack([np.ones(200), rng.random(200) < 0.5]) for _ in range(2))
    y, has_scale = (
        np.exp(X[:, 1] + np.exp(H[:, 1] - 1) * rng.normal(size=200)),
        model in ("mle", "gibbs with a scale"),
    )
    options = {"scale": H, "family": "log-normal"} if has_scale else {}
    if "gibbs" in model:
        options |= {"draws": 20, "warmup": 20, "chains": 2, "seed": 0, "check": False, "progress": False}
    fit, rows = getattr(ex, model.split()[0])(y, X, **options), np.tile([1.0, value], (5, 1))
    fit.save(tmp_path / "model")
    own, loaded = (
        each.effects(at=rows, **({"scale": rows} if has_scale else {})).params
        for each in (fit, ex.load(tmp_path / "model"))
    )
    assert list(loaded.index) == ["x1", "scale:x1"][: 1 + has_scale]
    assert_allclose(loaded, own)


def test_rare_dummies_in_two_matrices_are_two_variables():
    n, rng = 100_000, np.random.default_rng(0)
    X, H = (np.column_stack([np.ones(n), np.arange(n) // 4 == at]) for at in (100, 900))
    fit = ex.mle(rng.normal(size=n), X, scale=H)
    assert fit.effects(at=X[:1], scale=H[:1]).names == ("x1", "scale:x1")


@pytest.mark.parametrize(
    ("family", "options", "of"),
    [
        ("gamma", {"scale": "~ v"}, "std"),
        ("normal", {"censor": (1, None)}, "mean"),
        ("negative-binomial", {"zero": "~ v"}, 0.9),
    ],
)
def test_variables_asked_for_together_have_the_effects_that_they_have_alone(family, options, of):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(300, 4)) * [1, 1e6, 1e-6, 1], columns=list("abcv"))
    y = np.exp(1 + d.a / 3 - d.b / 5e6) * rng.gamma(3, 1 / 3, 300)
    d["y"] = rng.poisson(y) * (rng.random(300) < 0.8) if "zero" in options else y
    fit = ex.mle("y ~ a + b + c + v", d, family=family, **options)
    together = fit.effects(of=of, observed=True)
    alone = pd.concat([fit.effects(name, of=of, observed=True).conf_int() for name in "abcv"])
    assert_allclose(together.conf_int(), alone, rtol=1e-5)


def test_plain_variables_beside_one_that_absorbing_drops():
    d = D.assign(firm=np.arange(len(D)) % 7, size=np.arange(len(D)) % 7 / 100)
    fit = ex.ols("positive ~ size + x + z", d, absorb="firm")
    pd.testing.assert_series_equal(fit.effects().params, fit.params)


def test_a_posteriors_plain_variables_have_each_draws_effect():
    d = D.assign(count=D.positive.round())
    posterior = ex.gibbs("count ~ x + z", d, family="poisson", seed=0, progress=False, threads=1)
    together, alone = posterior.effects(), [posterior.effects(name) for name in ("x", "z")]
    assert_allclose(together.conf_int(), pd.concat([each.conf_int() for each in alone]), rtol=1e-6)


def hurdle_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=1500)
    return pd.DataFrame({"x": x, "y": rng.lognormal(1 + 0.3 * x, 0.5) * (rng.logistic(size=1500) < 0.5 + x)})


def test_the_error_of_a_median_that_leaves_zero_does_not_hang_on_a_few_rows():
    # Over many responses at the same x, the estimates have a standard deviation of about 0.043.
    fits = (ex.mle("y ~ x", hurdle_data(seed), family="log-normal", zero="~ x") for seed in range(8))
    assert_allclose([fit.effects(of="median").se.x for fit in fits], 0.043, rtol=0.2)


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
def test_a_posteriors_median_that_leaves_zero_has_the_spread_of_all_the_rows(monkeypatch):
    options = {"chains": 2, "draws": 30, "warmup": 50, "seed": 0, "check": False, "progress": False}
    posterior = ex.gibbs("y ~ x", hurdle_data(0), family="log-normal", zero="~ x", **options)
    sampled = posterior.effects(of="median").se
    monkeypatch.setattr("estimix.bayes.mixture.effects.EXACT_ROWS", 1500)
    assert_allclose(sampled, posterior.effects(of="median").se, rtol=0.1)


def test_a_log_t_with_normal_tails_has_the_errors_of_a_log_normal():
    d = D.assign(y=np.exp(D.z / 3 + np.random.default_rng(0).uniform(size=len(D))))
    heavy, normal = (ex.mle("y ~ z", d, family=family) for family in ("log-t", "log-normal"))
    assert heavy.params["df"] == np.inf
    for of in ("mean", "std"):
        assert_allclose(heavy.effects(of=of).se, normal.effects(of=of).se, rtol=1e-4)
    limits = (fit.predict(d[:3], of="mean", interval="confidence") for fit in (heavy, normal))
    assert_allclose(*limits, rtol=1e-4)
