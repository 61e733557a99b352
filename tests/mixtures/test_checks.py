"""``check``, and what the summary and ``message`` say of a model that does not fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from benchmarks.checks import RIGHT, failure_rate, rows
from tests.reference import frame


def test_spending_needs_a_scale_model():
    data = frame("CreditCard.csv")
    fit = ex.mle("expenditure ~ income", data, family="skew-t-normal")
    assert fit.converged
    assert not fit.check().passed
    for text in fit.message, str(fit.summary()), pickle.loads(pickle.dumps(fit)).message:
        assert 'try scale="~ income".' in text
    mended = ex.mle("expenditure ~ income", data, family="skew-t-normal", scale="~ income")
    assert mended.check().passed
    assert mended.message == "Converged."


@pytest.mark.parametrize(
    ("drawn", "fitted", "change"),
    [
        ({"bend": 2}, {}, r"mean changes along x: try s\(x\) in the formula"),
        ({"wedge": 0.5}, {}, 'spread changes along x: try scale="~ x"'),
        ({"wedge": 0.5}, {"scale": "~ w"}, "try adding x to scale="),
        ({"family": "skew-normal"}, {}, 'skewed to the (right|left): try family="skew-t-normal"'),
        ({"family": "t"}, {}, 'heavy tails: try family="t"'),
        ({"per_group": 5, "sd": 0.5}, {"group": "id"}, 'correlated: try random="~ 1"'),
        ({"per_group": 5, "family": "t"}, {"group": "id", "random": "~ 1"}, 'family="t".*dropping random='),
        ({"classes": 5}, {"family": "skew-t-normal"}, "try a mixture with k=2"),
        ({"family": "negative-binomial"}, {"family": "poisson"}, 'try family="negative-binomial"'),
    ],
)
def test_a_failure_names_the_change(drawn, fitted, change):
    data = rows(np.random.default_rng(0), 4_000, **drawn)
    assert pd.Series(ex.mle("y ~ x + w + g", data, **fitted).message).str.count(change)[0] == 1


def test_a_gate_is_advised_only_for_what_belongs_to_a_group():
    message = ex.mixture("weight ~ Time", ex.datasets.chicks(), family="normal", group="Chick").message
    assert 'try scale="~ Time".' in message
    assert "gate" not in message


def test_right_models_pass():
    assert np.mean([failure_rate(*design, 150, 4) for design in RIGHT.values()]) <= 0.02


def test_the_test_of_a_line_is_a_rank_correlation():
    data = rows(np.random.default_rng(1), 30)
    fit = ex.mle("y ~ 1", data, scale="~ x")
    scores = stats.norm.ppf((stats.rankdata(fit.quantile_residuals) - 0.5) / 30)
    found = fit.check().table.set_index(["along", "aspect"]).loc["x", "mean"]
    assert_allclose(found["statistic"], 30 * np.corrcoef(scores, stats.rankdata(data.x))[0, 1] ** 2)


def test_row_order_units_and_arrays_change_nothing():
    data = rows(np.random.default_rng(2), 300, wedge=0.5)
    want = ex.mle("y ~ x", data).check().table["statistic"]
    other = data[::-1].assign(x=data.x * 1e6 + 3, y=data.y / 100)
    assert_allclose(ex.mle("y ~ x", other).check().table["statistic"], want)
    on_arrays = ex.mle(data.y, np.column_stack([np.ones(300), data.x])).check()
    assert_allclose(on_arrays.table["statistic"], want)
    assert "among the columns of scale=" in on_arrays.message


def test_a_table_of_counts_is_checked_as_its_observations():
    rng = np.random.default_rng(3)
    for counts, is_right in (rng.poisson(3, 3_000), True), (rng.negative_binomial(3, 0.5, 3_000), False):
        table = pd.Series(counts, name="y").value_counts().reset_index()
        assert ex.mle("y ~ 1", table, family="poisson", freq_weights="count").check().passed == is_right


def test_a_slight_misfit_on_many_rows_is_no_failure():
    found = ex.mle("y ~ x", rows(np.random.default_rng(4), 20_000, wedge=0.1)).check()
    assert found.passed
    assert found.pvalue < 0.01


@pytest.mark.parametrize("options", [{}, {"family": "t"}, {"group": "id", "random": "~ 1"}])
def test_a_posterior_is_checked_too(options):
    rng = np.random.default_rng(5)
    right, wrong = (
        ex.gibbs("y ~ x", rows(rng, 300, wedge=wedge, per_group=5, sd=0.5), seed=0, **options)
        for wedge in (0, 0.8)
    )
    assert right.message == ""
    assert wrong.converged
    assert 'scale="~ x"' in wrong.message
    assert wrong.message in str(wrong.summary())


@pytest.mark.parametrize(
    ("formula", "options", "change"),
    [
        ("y ~ 0 + x + w", {}, "try an intercept in the formula"),
        ("y ~ I(x**2) + w + g", {}, "try s(x) in the formula"),
        ("y ~ x:w + g", {}, "try s(x) in the formula"),
        ("y ~ 1", {"scale": "~ x"}, "try adding x to the formula"),
    ],
)
def test_a_line_that_the_location_lacks_is_not_blamed_on_the_scale(formula, options, change):
    data = rows(np.random.default_rng(0), 1_000)
    data = data.assign(x=data.x - data.x.mean())
    data = data.assign(y=data.y + 3 * data.x)
    if "0 +" in formula:
        data = data.assign(x=data.x + 3, y=data.y + 50)
    assert change in ex.mle(formula, data, family="normal", **options).message


def test_arrays_without_an_intercept_are_told_so():
    data = rows(np.random.default_rng(0), 500)
    fit = ex.mle(data.y + 50, data[["x", "w"]].to_numpy() + 3, family="normal")
    assert "try a column of ones in X" in fit.message


@pytest.mark.parametrize("term", ["lists.str.len()", "gaps.fillna(0)", "lag(w)"])
def test_awkward_variables_leave_a_summary(term):
    data = rows(np.random.default_rng(0), 200)
    data = data.assign(lists=[[0] * (row % 3) for row in range(200)], gaps=data.w.mask(data.w > data.w[0]))
    fit = ex.mle(f"y ~ s(x) + {term}", data, scale=np.column_stack([np.ones(200), data.x]), family="normal")
    assert "Converged" in fit.message
    assert "x" in set(fit.check().table["along"]) and "x1" not in set(fit.check().table["along"])


def test_coarse_readings_do_not_hide_a_trend():
    """A tenth of the crash test's accelerations share one value, and their spread varies tenfold."""
    fit = ex.mle("accel ~ s(times)", frame("mcycle.csv"))
    assert 'spread changes along times: try scale="~ times"' in fit.message


def test_coarse_steps_do_not_hide_the_correlation_of_a_group():
    rng, ids = np.random.default_rng(0), np.arange(120) // 4
    y = np.round(1.2 * rng.normal(size=30)[ids] + rng.normal(size=120) / 2) / 2 + 20
    assert 'random="~ 1"' in ex.mle("y ~ 1", {"y": y, "id": ids}, group="id").check().message
