"""Redundant dummies, in fits, predictions and resamples."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.panels import panel
from tests.reference import frame
from tests.robustness.estimators import REGRESSIONS

CELLS = "log(wage) ~ education + occupation*sector"
QUIET = {"seed": 0, "threads": 1, "progress": False}


def cells():
    """There are no rows in the cell (b, 2)."""
    d = panel().assign(kind=lambda d: np.where(d.firm < 15, "a", "b"))
    d = d[(d.kind == "a") | (d.sector < 2)]
    return d.assign(y=d.y + 20 * (d.z1 > 0))


def test_empty_cells_match_r():
    d = frame("CPS1985_sectors.csv")
    fit = ex.ols(CELLS, d)
    assert fit.dropped == tuple(
        f"occupation[T.{each}]:sector[T.other]" for each in ("sales", "services", "worker")
    )
    assert_allclose(fit.params["education"], 0.05104897639, rtol=1e-9)
    assert_allclose(fit.wald_test("occupation:sector").statistic, 1.77949, rtol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(d), fit.fitted)
    # Managers are the baseline, and none is in construction.
    new = {
        "education": [12, 12, np.nan],
        "occupation": "management",
        "sector": ["other", "construction", "other"],
    }
    with pytest.raises(ValueError, match="not identified for the new rows at positions 1:"):
        fit.predict(new)


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
@pytest.mark.parametrize("name", REGRESSIONS)
def test_every_estimator_drops_lists_and_refuses(name):
    fit, gone = REGRESSIONS[name]("y ~ x + kind*C(sector)", cells()), "kind[T.b]:C(sector)[T.2]"
    assert fit.dropped == (gone,) and not any(gone in each for each in fit.names)
    assert gone in str(fit.summary(**({} if "gibbs" in name else {"method": "wald"})))
    assert np.isfinite(fit.predict({"x": [0], "kind": "b", "sector": 1})).all()
    with pytest.raises(ValueError, match="not identified"):
        fit.predict({"x": [0], "kind": "b", "sector": 2})


def test_other_parts_and_the_table_of_select():
    d = cells().assign(cell=lambda d: d.kind + d.sector.astype(str))
    fit, want = (ex.mle("y ~ x", d, scale=each, family="normal") for each in ("~ kind*C(sector)", "~ cell"))
    assert fit.dropped == ("scale:kind[T.b]:C(sector)[T.2]",)
    assert_allclose([fit.loglik, fit.aic], [want.loglik, want.aic])
    grid = ex.select("y ~ x", d, gate="~ kind + cell", k=[2], family="normal", n_starts=2, **QUIET)
    assert "Dropped from the gate as redundant: 'kind[T.b]'" in str(grid.summary())


@pytest.mark.parametrize("treated", ["treated", "C(treated)"])
@pytest.mark.parametrize("base", [0, 1, 3])
def test_an_event_study_loses_its_named_baseline(treated, base):
    d = panel(firms=20, years=4, kept=1).assign(treated=lambda d: (d.firm < 8) * 1.0)
    means = d.groupby(["treated", "year"]).y.mean()
    gap = means[1.0] - means[0.0]
    fit = ex.ols(f"y ~ C(firm) + C(year) + {treated}:C(year, Treatment({base}))", d)
    assert_allclose(fit.estimates[-3:], (gap - gap[base]).drop(base))


@pytest.mark.parametrize(
    ("formula", "plain", "gone"),
    [
        ("C(sector) + C(firm)", "C(firm)", ("C(sector)[T.1]", "C(sector)[T.2]")),
        ("C(firm) + C(sector)", "C(firm)", ("C(sector)[T.1]", "C(sector)[T.2]")),
        ("C(law) + C(sector):C(year)", "C(sector):C(year)", ("C(law)[T.True]",)),
    ],
)
def test_a_factor_that_finer_ones_explain_goes_whole(formula, plain, gone):
    d = panel().assign(law=lambda d: d.year > d.sector + 1)
    fit = ex.ols(f"y ~ x + {formula}", d)
    assert fit.dropped == gone
    pd.testing.assert_series_equal(fit.se, ex.ols(f"y ~ x + {plain}", d).se)


@pytest.mark.parametrize("shift", [0, 1e6])
def test_a_slope_for_a_level_in_which_x_is_constant(shift):
    d = panel().assign(x=lambda d: np.where(d.sector == 0, 2, d.x) + shift)
    fit = ex.ols("y ~ C(sector) + x:C(sector)", d)
    assert fit.dropped == ("C(sector)[0]:x",)
    assert_allclose(fit.predict({"sector": [0], "x": 2 + shift}), d.y[d.sector == 0].mean(), rtol=1e-7)
    with pytest.raises(ValueError, match="not identified"):
        fit.predict({"sector": [0], "x": 3 + shift})


@pytest.mark.parametrize("name", ["ols", "gmm", "mle"])
@pytest.mark.parametrize(
    "right", ["educ + x + C(year) + C(firm)", "C(firm) + educ*C(year)", "educ + C(sector) + C(firm)"]
)
def test_a_collinear_number_is_blamed_before_any_dummy(name, right):
    with pytest.raises(ValueError, match="collinear: 'educ' is"):
        REGRESSIONS[name](f"y ~ {right}", panel().assign(educ=lambda d: d.firm % 7))


@pytest.mark.parametrize("right", ["x:C(sector) + I(2 * x):C(sector)", "x + I(2 * x):C(sector)"])
def test_collinear_numbers_inside_interactions_stay_an_error(right):
    with pytest.raises(ValueError, match="collinear"):
        ex.ols(f"y ~ {right}", panel())


def test_redundant_instruments():
    """As in Angrist and Krueger (1991), where age is a function of the instruments' cells."""
    d = panel().assign(age=lambda d: d.year + d.sector**2 / 4)
    fit = ex.gmm("y ~ age + C(year) + [x ~ z1 + C(sector):C(year)]", d, method="2sls")
    X = np.column_stack([np.ones(len(d)), d.age, pd.get_dummies(d.year).iloc[:, 1:], d.x])
    Z = np.column_stack([d.z1, pd.get_dummies(d.year * 3 + d.sector)])
    assert_allclose(fit.params, np.linalg.lstsq(Z @ np.linalg.pinv(Z) @ X, d.y)[0])
    assert (fit.n_moments, len(fit.dropped), list(fit.first_stage_f.index)) == (19, 1, ["x"])
    assert "Dropped from the instruments" in str(fit.summary(method="wald"))
    with pytest.raises(ValueError, match=r"Too few moments.*Dropped from the instruments.*C\(sector\)"):
        ex.gmm("y ~ C(firm) + [x ~ C(sector)]", d)


def test_cluster_bootstrap_with_cluster_effects():
    d = panel(firms=40, kept=1)
    within = d[["x", "y"]] - d.groupby("firm")[["x", "y"]].transform("mean")
    xy, xx = np.bincount(d.firm, within.x * within.y), np.bincount(d.firm, within.x**2)
    picks = np.random.default_rng(0).integers(0, 40, (20_000, 40))
    boot = ex.ols("y ~ x + C(firm)", d, cluster="firm").bootstrap(200, **QUIET)
    assert boot.converged and boot.n_failed == 0
    assert_allclose(boot.se["x"], (xy[picks].sum(1) / xx[picks].sum(1)).std(), rtol=0.15)
    # Whole clusters cannot show the noise in a cluster's own effect.
    assert boot.se.drop("x").isna().all() and "no figures for 'Intercept'" in str(boot)


@pytest.mark.parametrize("missing", [0, 2])
@pytest.mark.parametrize(
    ("estimator", "formula", "options"),
    [
        (ex.ols, "y ~ x + C(sector)", {}),
        (ex.gmm, "y ~ C(sector) + [x ~ z1 + z2]", {}),
        (ex.gmm, "y ~ C(sector) + [x ~ z1 + z2]", {"method": "liml"}),
        (ex.mle, "y ~ x + C(sector)", {"family": "normal", "scale": "~ C(sector)", "penalty": False}),
        (ex.mle, "count ~ x + C(sector)", {"family": "poisson"}),
    ],
)
def test_a_refit_without_a_level_is_the_fit_to_those_rows(estimator, formula, options, missing):
    d = panel()
    fit, rows = estimator(formula, d, **options), np.flatnonzero(d.sector != missing)
    again, want = fit.model.refit(fit, rows), estimator(formula, d.iloc[rows], **options)
    known = again.params[~again._unidentified]
    assert list(known.index) == [name for name in want.names if missing or name.endswith("x")]
    assert_allclose(known, want.params[known.index], rtol=1e-5)


def test_beside_a_smooth():
    d, formula = panel(), "y ~ x + C(sector) + C(sector > 0) + s(w)"
    d["y"] += np.sin(2 * d.w)
    fit, rows = ex.mle(formula, d, family="normal"), np.flatnonzero(d.sector < 2)
    assert fit.dropped == ("C(sector > 0)[T.True]",)
    assert_allclose(fit.predict(d), ex.mle("y ~ x + C(sector) + s(w)", d, family="normal").fitted, atol=1e-6)
    again, want = fit.model.refit(fit, rows), ex.mle(formula, d.iloc[rows], family="normal")
    assert np.array(fit.names)[again._unidentified].tolist() == ["location[0]:C(sector)[T.2]"]
    # The two bases have different knots.
    assert abs(again.params - want.params)["location[0]:x"] < want.se["location[0]:x"] / 10


def test_a_rare_level_rests_on_the_resamples_that_have_it():
    d = panel().assign(kind=lambda d: np.where(d.index < 3, "rare", "common"))
    d["y"] += 20 * (d.z1 > 0) * (d.kind == "common")
    boot = ex.ols("y ~ x + kind", d).bootstrap(200, **QUIET)
    assert boot.n_failed == 0 and boot.estimates.isna().any().tolist() == [False, False, True]
    assert_allclose(boot.se, boot.estimates.std())
    assert_allclose(np.diag(boot.cov), boot.se**2)
    assert_allclose(boot.conf_int(), boot.estimates.quantile([0.025, 0.975]).T)


def test_a_mixture_with_shared_effects_bootstraps():
    d = panel(firms=12, years=20).assign(y=lambda d: d.y + 30 * (d.z1 > 0))
    shared = [f"location:C(firm)[T.{at}]" for at in range(1, 12)]
    fit = ex.mixture("y ~ x + C(firm)", d, family="normal", shared=shared, cluster="firm", n_starts=4, seed=0)
    boot, slopes = fit.bootstrap(20, **QUIET), ["location[0]:x", "location[1]:x"]
    assert boot.n_failed == 0 and boot.estimates[slopes].notna().all(axis=None)
    assert (boot.bias[slopes].abs() < fit.se[slopes]).all()


def test_default_plots_show_only_what_is_identified():
    pytest.importorskip("matplotlib")
    fit = ex.mle("y ~ x + C(sector) + C(firm)", panel(), family="normal")
    assert [ax.get_xlabel() for ax in fit.plot().axes] == ["x"]
