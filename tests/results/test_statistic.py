"""The bootstrap of a function of the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex

RNG = np.random.default_rng(0)
D = pd.DataFrame({"v": RNG.normal(size=240), "z": RNG.normal(size=240), "firm": np.arange(240) % 6})
D["x"] = np.exp((D.v + RNG.normal(size=240)) / 3)
D["y"] = np.log(D.x) + D.z + D.firm / 3 + RNG.normal(size=240)
D["two"] = np.where(np.arange(240) % 2, D.x, 9 - D.x) + RNG.normal(size=240) / 3
NEW = pd.DataFrame({"x": [1.0, 2.0], "z": 0.0, "firm": [1, 4]}, index=["low", "high"])
RUN = {"seed": 1, "progress": False, "threads": 1}
FITS = {
    "ols": lambda: ex.ols("y ~ log(x) + z", D, cov="HC3"),
    "serial": lambda: ex.ols("y ~ log(x) + z", D, cov="HAC"),
    "absorbed": lambda: ex.ols("y ~ log(x) + z", D, absorb="firm"),
    "gmm": lambda: ex.gmm("y ~ z + [log(x) ~ v]", D),
    "absorbed gmm": lambda: ex.gmm("y ~ z + [log(x) ~ v]", D, absorb="firm"),
    "mle": lambda: ex.mle("y ~ log(x) + z", D),
}


@pytest.mark.parametrize("name", FITS)
def test_refits_are_whole_fits(name):
    fit = FITS[name]()
    slope = next(each for each in fit.names if each.endswith("log(x)"))

    def statistic(f):
        return {**f.predict(NEW), "effect": f.effects("x", at={"x": 2}).estimates[0], "se": f.se[slope]}

    found, plain = fit.bootstrap(6, statistic=statistic, **RUN), fit.bootstrap(6, **RUN).estimates[slope]
    assert_allclose(found.params, list(statistic(fit).values()))
    assert_allclose(found.estimates.effect, plain / 2, rtol=1e-6)
    if "absorbed" not in name:
        assert_allclose(found.estimates.high - found.estimates.low, plain * np.log(2))
    assert_allclose(found.estimates.se, fit.se[slope], rtol=0.6)
    assert "effect" in found.summary().to_text()


@pytest.mark.parametrize("method", ["cases", "parametric"])
def test_absorbed_effects_are_refitted_as_dummies_are(method):
    fits = FITS["absorbed"](), ex.ols("y ~ log(x) + z + C(firm)", D)
    within, dummies = (
        fit.bootstrap(4, statistic=lambda f: [*f.predict(NEW), f.r2], method=method, **RUN) for fit in fits
    )
    assert_allclose(within.estimates, dummies.estimates)


PANEL = D.assign(firm=np.arange(240) // 4, y=D.y + 3 * RNG.normal(size=60).repeat(4))


@pytest.mark.parametrize("model", ["absorbed", "re"])
def test_a_prediction_for_a_level_has_that_levels_error(model):
    fit = ex.mle("y ~ x + re(firm)", PANEL) if model == "re" else ex.ols("y ~ x", PANEL, absorb="firm")
    found = fit.bootstrap(30, statistic=lambda f: f.predict(NEW), **RUN)
    limits = fit.predict(NEW, interval="confidence")
    assert found.method == "parametric"
    assert_allclose(found.se, (limits.upper - limits.lower) / 3.92, rtol=0.3)


@pytest.mark.parametrize(
    ("fit", "method"),
    [
        (lambda: ex.ols("y ~ x", PANEL, absorb="firm"), "groups"),
        (lambda: ex.ols("y ~ x", PANEL, absorb="firm", cluster="firm"), None),
        (lambda: ex.mle("y ~ x + re(firm)", D, cov="sandwich"), None),
    ],
)
def test_whole_levels_cannot_show_one_levels_error(fit, method):
    with pytest.raises(ValueError, match="needs the effect of a level of"):
        fit().bootstrap(3, statistic=lambda f: f.predict(NEW), method=method, **RUN)


def test_only_known_levels_need_draws_from_the_model():
    fit = ex.mle("y ~ x + re(firm)", PANEL)
    found = fit.bootstrap(3, statistic=lambda f: f.predict({"x": 0, "firm": -1}), **RUN)
    assert_allclose(found.estimates.iloc[:, 0], fit.bootstrap(3, **RUN).estimates.iloc[:, 0])
    for method, statistic in [
        ("groups", lambda f: f.effects("x")),
        ("parametric", lambda f: f.effects("x", at={"firm": 3})),
        ("parametric", lambda f: f.term("re(firm)").estimate[3]),
    ]:
        assert fit.bootstrap(2, statistic=statistic, **RUN).method == method


def test_fixed_effects_keep_their_labels_when_a_level_is_missing():
    fit = ex.ols("y ~ x", D.assign(firm=np.r_[9, 9, D.firm[2:]]), absorb="firm")
    assert fit.bootstrap(30, statistic=lambda f: f.fixed_effects["firm"].iloc[:2], **RUN).n_failed == 0


@pytest.mark.parametrize("estimator", [ex.ols, ex.mle])
@pytest.mark.parametrize("index", [np.arange(240), np.arange(240) // 2])
def test_a_resamples_rows_do_not_pass_for_the_datas(estimator, index):
    with pytest.raises(ValueError, match=r"f\.predict\(data\)"):
        estimator("y ~ x", D.set_axis(index)).bootstrap(3, statistic=lambda f: f.predict(), **RUN)


@pytest.mark.parametrize("method", ["groups", "parametric"])
def test_a_refits_groups_do_not_pass_for_the_datas(method):
    fit, options = ex.mle("y ~ x", PANEL, group="firm", random="~ 1"), {"method": method, **RUN}
    for statistic in (lambda f: f.random_effects.loc[1], lambda f: f.predict(NEW, given="fitted")):
        with pytest.raises(ValueError, match="No replication"):
            fit.bootstrap(2, statistic=statistic, **options)
    found = fit.bootstrap(4, statistic=lambda f: f.predict(NEW, given=PANEL), **options)
    assert_allclose(found.bias, 0, atol=0.2)


def test_a_refit_of_an_event_study_predicts_as_dummies_do():
    d = D.assign(year=np.arange(240) // 60, treated=1.0 * (D.firm < 3))
    term = "treated:C(year, Treatment(1))"
    fits = ex.ols(f"y ~ {term}", d, absorb="firm + year"), ex.ols(f"y ~ {term} + C(firm) + C(year)", d)
    within, dummies = (fit.bootstrap(3, statistic=lambda f: f.predict(d[::61]), **RUN) for fit in fits)
    assert_allclose(within.estimates, dummies.estimates, equal_nan=False)


@pytest.mark.parametrize("errors", [{"cluster": "unit"}, {}])
def test_each_copy_of_a_unit_has_its_own_absorbed_effect(errors):
    d = D.assign(unit=np.arange(240) // 3, year=np.arange(240) % 3)

    def statistic(f):
        rows = d.loc[f.residuals.index]
        relabelled = ex.ols("y ~ z", rows.assign(unit=d.unit.to_numpy()), absorb="unit + year")
        return [f.df_resid - relabelled.df_resid, f.sigma - relabelled.sigma]

    found = ex.ols("y ~ z", d, absorb="unit + year", **errors).bootstrap(3, statistic=statistic, **RUN)
    assert_allclose(found.estimates, 0, atol=1e-10)


@pytest.mark.parametrize(
    ("estimator", "formula", "options"),
    [
        (ex.ols, "y ~ z + C(firm)", {}),
        (ex.ols, "y ~ z + C(firm):v", {"absorb": "firm"}),
        (ex.gmm, "y ~ z + C(firm) + [x ~ v:C(firm)]", {"method": "2sls"}),
        (ex.mle, "y ~ z + C(firm)", {}),
    ],
)
def test_a_resample_that_lacks_a_level_keeps_what_it_identifies(estimator, formula, options):
    fit = estimator(formula, D, cluster="firm", **options)
    slope, own = (next(name for name in fit.names if part in name) for part in ("z", "3]"))

    def statistic(f):
        # A sum and a comparison would both pass over a NaN.
        values = {
            "twice": 2 * f.params[slope],
            "sum": f.params[[slope, own]].sum(),
            "sign": f.params[own] > 0,
        }
        if estimator is not ex.mle:
            copies = dict.fromkeys({"cluster", *options} - {"method"}, np.arange(240) // 40)
            by_hand = estimator(formula, D.loc[f.residuals.index], **options | copies)
            values |= {"effect": f.effects("z").estimates[0], "se": f.se[slope] / by_hand.se[slope]}
        return {name: float(value) for name, value in values.items()}

    found, plain = fit.bootstrap(8, statistic=statistic, **RUN).estimates, fit.bootstrap(8, **RUN).estimates
    assert 0 < plain[own].isna().sum() < 8
    assert_allclose(found.twice, 2 * plain[slope], equal_nan=False)
    assert_allclose(found["sum"], plain[slope] + plain[own])
    assert found.sign.isna().equals(plain[own].isna())
    if estimator is not ex.mle:
        assert_allclose(found.effect, plain[slope], rtol=1e-6)
        assert_allclose(found.se, 1)


def test_components_are_aligned():
    fit = ex.mixture("two ~ x", D, family="normal", k=2)
    found = fit.bootstrap(12, statistic=lambda f: f.location[:, 1], **RUN)
    assert (np.sign(found.estimates) == np.sign(found.params)).all(axis=None)


def test_effects_are_averaged_over_the_resample():
    fit = ex.mle("y ~ log(x)", D)
    ratios = fit.bootstrap(5, statistic=lambda f: f.effects().estimates / f.estimates[1], **RUN).estimates
    assert_allclose(ratios, (1 / D.x).mean(), rtol=0.15)
    assert ratios.std().iloc[0] > 0.005


@pytest.mark.parametrize(
    ("statistic", "error"), [(3, TypeError), (lambda f: "a", TypeError), (lambda f: np.nan, ValueError)]
)
def test_refusals(statistic, error):
    with pytest.raises(error, match="statistic"):
        FITS["ols"]().bootstrap(5, statistic=statistic)
