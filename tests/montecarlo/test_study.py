import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import estimix as ex
from estimix.exceptions import warn_unconverged
from estimix.parallel import batch
from estimix.results.fit import Fit

X = np.column_stack([np.ones(8), np.arange(8.0)])
TRUTH = {"x1": 2, "x0": 1}


def line(rng):
    return X @ [1, 2] + rng.normal(size=8)


def least_squares(y):
    return ex.ols(y, X)


def test_least_squares_has_its_exact_bias_error_and_coverage():
    table = ex.study(line, least_squares, TRUTH, replications=2000, seed=0, level=0.9, threads=1).table
    variances = np.diag(np.linalg.inv(X.T @ X))[::-1]
    assert (abs(table.bias) < 3.5 * table.bias_mcse).all()
    assert (abs(table.mse - variances) < 3.5 * table.mse_mcse).all()
    assert (abs(table.coverage - 0.9) < 3.5 * table.coverage_mcse).all()
    assert_allclose(table.bias_mcse, np.sqrt(variances / 2000), rtol=0.06)
    assert_allclose(table.mse_mcse, variances * np.sqrt(2 / 2000), rtol=0.15)
    assert_allclose(table.coverage_mcse, np.sqrt(0.09 / 2000), rtol=0.1)


def test_each_replication_can_be_repeated():
    result = ex.study(line, least_squares, TRUTH, replications=30, seed=1, level=0.5)
    fits = [least_squares(line(result.rng(number))) for number in range(30)]
    assert_allclose(result.estimates, [fit.params[["x1", "x0"]] for fit in fits])
    assert_allclose(result.standard_errors, [fit.se[["x1", "x0"]] for fit in fits])
    covered = [fit.conf_int(0.5).lower["x1"] < 2 < fit.conf_int(0.5).upper["x1"] for fit in fits]
    assert result.summary().to_frame().loc["x1", "coverage"] == np.mean(covered)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_plain_numbers_show_the_bias_of_the_ml_variance(container):
    result = ex.study(
        lambda rng: rng.normal(size=5), lambda y: container({"v": y.var()}), container({"v": 1}), seed=0
    )
    row = result.table.loc["v"]
    assert row.bias == pytest.approx(-1 / 5, abs=3.5 * row.bias_mcse)
    assert row.mse == pytest.approx(9 / 25, abs=3.5 * row.mse_mcse)
    assert np.isnan(row.coverage) and "no coverage" in str(result)


def test_a_posterior_is_studied_by_its_mean_and_interval():
    def sample(y):
        return ex.gibbs(y, X, seed=0)

    result = ex.study(line, sample, {"x1": 2}, replications=4, seed=0)
    posteriors = [sample(line(result.rng(number))) for number in range(4)]
    assert_allclose(result.estimates["x1"], [posterior.params["x1"] for posterior in posteriors])
    assert result.table.coverage["x1"] == np.mean(
        [np.prod(p.conf_int().loc["x1"] - 2) < 0 for p in posteriors]
    )


def test_every_kind_of_failure_is_counted_and_shown():
    def estimate(u):
        if u < 0.1:
            raise RuntimeError(f"broke at {u}")
        if u < 0.2:
            warn_unconverged("Stuck.")
            return Fit(
                model=None,
                names=["u"],
                estimates=np.ones(1),
                covariance=np.eye(1),
                nobs=1,
                converged=False,
                message="Stuck.",
            )
        return {"u": np.nan} if u < 0.3 else {"other": 1} if u < 0.4 else {"u": u}

    result = ex.study(lambda rng: rng.random(), estimate, {"u": 0.7}, replications=200, seed=0)
    draws = np.array([result.rng(number).random() for number in range(200)])
    assert_allclose(result.estimates["u"], np.where(draws < 0.4, np.nan, draws))
    assert result.n_failed == len(result.failures) == np.sum(draws < 0.4)
    assert result.table.bias["u"] == pytest.approx(draws[draws >= 0.4].mean() - 0.7)
    shown = " ".join(str(result).split())
    assert f"{np.sum(draws < 0.1)} failed like replication {np.argmax(draws < 0.1)}. RuntimeError" in shown
    assert "Not converged: Stuck." in shown and "NaN" in shown and "no parameter 'u'" in shown


def test_a_study_in_which_everything_fails_says_why():
    with pytest.warns(ex.ConvergenceWarning, match="ZeroDivisionError"):
        result = ex.study(line, lambda y: 1 / 0, TRUTH, replications=30)
    assert result.n_failed == 30 and result.table.bias.isna().all() and "30 of 30" in str(result)


def test_infinite_estimates_are_kept_and_explained():
    result = ex.study(lambda rng: rng.random(), lambda u: {"df": np.inf if u < 0.2 else 4}, {"df": 4}, seed=0)
    assert (result.n_failed, result.table.mse["df"], result.table["median"]["df"]) == (0, np.inf, 4)
    assert "df is infinite" in str(result)


def test_a_generator_copied_to_each_worker_is_noticed():
    class Copying(ThreadPoolExecutor):
        """One worker, which a second replaces near the end."""

        def submit(self, function, order):
            order = pickle.loads(pickle.dumps(order))

            def run():
                if 900 in order.numbers and not order.deliver:
                    batch._received.clear()
                return function(order)

            return super().submit(run)

    own = np.random.default_rng(0)
    with Copying(1) as pool, pytest.warns(ex.ConvergenceWarning, match="Draw from that rng"):
        ex.study(lambda rng: own.random(), lambda u: {"u": u}, {"u": 0.5}, executor=pool)
    assert ex.study(lambda rng: own.integers(6), lambda u: {"u": u}, {"u": 2.5}, threads=1).converged


def test_dask_gives_the_same_study_though_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    serial = ex.study(line, least_squares, TRUTH, replications=120, seed=7, threads=1)
    fatal, killed = line(serial.rng(60))[0], tmp_path / "killed"

    def estimate(y):
        if y[0] == fatal and not killed.exists():
            killed.touch()
            os._exit(1)
        return least_squares(y)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        shared = ex.study(line, estimate, TRUTH, replications=120, seed=7, executor=client.get_executor())
    assert killed.exists() and shared.n_failed == 0
    assert_frame_equal(shared.estimates, serial.estimates, check_exact=True)
    assert_frame_equal(shared.table, serial.table, check_exact=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"truth": {"x11": 2}}, ValueError, "Did you mean 'x1'"),
        ({"truth": [1, 2]}, TypeError, "truth"),
        ({"truth": {"x1": "2"}}, TypeError, "truth"),
        ({"truth": {}}, ValueError, "truth"),
        ({"estimate": np.mean}, TypeError, "estimate must return"),
        ({"estimate": lambda y: {"x0": y, "x1": y}}, TypeError, "one number"),
        ({"simulate": X}, TypeError, "simulate"),
        ({"replications": 10**9}, ValueError, "limit"),
        ({"level": 95}, ValueError, "level"),
    ],
)
def test_mistakes_are_explained(change, error, message):
    with pytest.raises(error, match=message):
        ex.study(**{"simulate": line, "estimate": least_squares, "truth": TRUTH, **change})


def test_components_are_matched_to_the_truth_and_not_ordered_by_size():
    def two_groups(rng):
        return {"y": 10 * (rng.random(100) < 0.6) + rng.normal(size=100)}

    truth = {"location[0]:Intercept": 0, "location[1]:Intercept": 10, "proportion[0]": 0.4}
    result = ex.study(
        two_groups,
        lambda data: ex.mixture("y ~ 1", data, k=2, family="normal"),
        truth,
        replications=60,
        seed=0,
    )
    assert result.n_failed == 0
    assert_allclose(result.table.rmse, np.sqrt([1 / 40, 1 / 60, 0.24 / 100]), rtol=0.3)
