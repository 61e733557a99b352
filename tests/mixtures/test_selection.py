import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from benchmarks.search_data import many_lines, one_line, two_lines
from tests.mixtures.twin import rows_at, simulate
from tests.reference import cases, frame

CARS, NO, FAITHFUL = frame("mtcars.csv"), frame("NOdata.csv"), frame("faithful.csv")
INSIDE = {
    "normal": {"normal"},
    "t": {"normal", "t"},
    "skew-normal": {"normal", "skew-normal"},
    "skew-t-normal": {"normal", "t", "skew-normal", "skew-t-normal"},
}


def select(*arguments, **options):
    return ex.select(*arguments, **{"threads": 1, "progress": False, **options})


def assert_never_falls(table):
    fitted = table.dropna(subset="parameters")
    for small, large in itertools.permutations(fitted.itertuples(), 2):
        if small.k <= large.k and small.family in INSIDE[large.family] and not np.isnan(small.loglik):
            assert large.loglik >= small.loglik, (small, large)


@pytest.mark.parametrize("case", cases("mixture"))
def test_each_reference_maximum_is_in_the_table(case):
    call = {**case["call"], "k": range(1, case["call"]["k"] + 1)}
    result = select(call.pop("formula"), frame(case["data"]), family="normal", penalty=False, **call)
    assert_allclose(result.table["loglik"].iloc[-1], case["expect"]["loglik"], atol=1e-4)


def test_the_true_model_is_chosen_and_the_criteria_follow_their_definitions():
    y, X, H, _ = simulate(1500, df=3, skew=2)
    result = select(y, X, scale=H, k=[3, 1, 2])
    table, best = result.table, result.best
    assert (best.k, best.family) == (2, "skew-t-normal")
    assert table["k"].tolist() == [1] * 4 + [2] * 4 + [3] * 4
    assert_allclose(table["aic"], 2 * table["parameters"] - 2 * table["loglik"])
    assert_allclose(table["bic"], np.log(1500) * table["parameters"] - 2 * table["loglik"])
    assert_allclose(best.loglik, rows_at(best, best.params, y, X, H).sum())
    assert_allclose(table["penalty"], [fit.loglik - fit.objective for fit in result.fits.values()])
    assert best.penalty > 0
    assert_allclose(best.params, ex.mixture(y, X, scale=H).params, atol=1e-6)


def test_icl_is_the_bic_of_the_likeliest_labels():
    counts = np.resize([1, 3], len(NO))
    fit = ex.mixture("Equivalence ~ NO", NO, family="normal", freq_weights=counts)
    means = fit.location[:, 0] + NO[["NO"]].to_numpy() * fit.location[:, 1]
    joint = np.log(fit.proportions) + stats.norm.logpdf(
        NO[["Equivalence"]], means, np.exp(fit.scale[:, 0] / 2)
    )
    assert_allclose(fit.icl, 7 * np.log(counts.sum()) - 2 * counts @ joint.max(axis=1))


@pytest.mark.parametrize("seed", range(12))
def test_the_likelihood_never_falls_on_small_awkward_data(seed):
    """With one random start and few, tied rows, most new starts collapse or run away."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(15, 70))
    x, z = rng.normal(size=(2, n))
    data = {"x": x, "z": z, "y": np.round(x + rng.gamma(1, size=n), seed % 3)}
    options = [{}, {"scale": "~ x"}, {"gate": "~ z"}, {"df": "separate"}, {"shared": ["scale", "skew"]}][
        seed % 5
    ]
    result = select("y ~ x", data, k=[1, 2, 4], n_starts=1, penalty=False, seed=seed, **options)
    assert_never_falls(result.table)
    for fit in result.fits.values():
        assert_allclose(fit.distribution(data).logpdf().sum(), fit.loglik, rtol=1e-7)
        assert (np.diff(fit.proportions) < 1e-9).all()
        assert not fit.converged or np.isfinite(fit.location_se).all()


def test_a_model_whose_starts_all_collapse_shows_the_smaller_one_and_has_not_converged():
    result = select("mpg ~ hp + wt", CARS, scale="~ hp", k=[3, 5], family="normal", penalty=False)
    three, five = result.fits.values()
    assert five.loglik == three.loglik == result.table["loglik"][1]
    assert not five.converged
    assert "smaller model (k = 3, normal)" in five.message
    assert five.se.isna().all()
    assert_allclose(five.distribution().pdf(), three.distribution().pdf())
    assert result.best is three


def test_components_that_coincide_have_not_converged():
    table = select("y ~ 1", {"y": np.repeat([1.0, 2, 3], 10)}, k=[1, 3], family="normal", penalty=False).table
    assert_allclose(table["loglik"][1], table["loglik"][0])
    assert table["converged"].tolist() == [True, False]


@pytest.mark.parametrize("seed", range(6))
def test_a_penalty_does_not_pass_two_equal_components_as_a_maximum(seed):
    """Components that share their location can only make tails heavier, and uniform tails are light."""
    data = {"y": np.random.default_rng(seed).uniform(size=60)}
    table = select("y ~ 1", data, k=[1, 2, 3], family="normal", shared="location").table
    assert_allclose(table["loglik"], table["loglik"][0])
    assert table["converged"].tolist() == [True, False, False]


def test_a_collapse_has_no_likelihood_and_nothing_converged_is_said_once():
    with pytest.warns(ex.ConvergenceWarning, match="No model converged") as caught:
        result = select("y ~ 1", {"y": np.repeat([1.0, 2], 10)}, k=[2, 3], family="normal", penalty=False)
    assert len(caught) == 1
    assert result.table[["loglik", "bic"]].isna().all(axis=None)
    assert "collapsed" in str(result)
    with pytest.raises(ValueError, match="no best fit"):
        result.best  # noqa: B018


def test_best_passes_over_a_runaway_with_a_lower_bic():
    result = select("Equivalence ~ NO", NO, k=1, family=["normal", "skew-normal"], penalty=False)
    assert result.table["bic"].idxmin() == 1
    assert result.best.family == "normal"


def test_smaller_models_rescue_a_poor_search():
    options = {"family": "normal", "n_starts": 1, "penalty": False}
    for seed in range(5):
        table = select("eruptions ~ 1", FAITHFUL, k=[1, 2], seed=seed, **options).table
        assert_allclose(table["loglik"][1], -276.360, atol=1e-3)


def test_large_data_are_split_on_a_subsample():
    y, X, _, _ = simulate(21_000, df=np.inf, skew=0)
    result = select(y, X, k=[1, 2, 3], family="normal", n_starts=2, penalty=False)
    assert_never_falls(result.table)
    assert result.table["converged"][:2].all()


def test_a_model_too_large_for_the_data_is_a_row():
    result = select("mpg ~ hp + wt", CARS, k=[1, 7], family="normal")
    assert list(result.fits) == [(1, "normal")]
    assert "34 parameters for 32 rows" in result.table["message"][1]
    assert not result.table["converged"][1]
    assert "Not fitted" in result.summary().to_html()
    with pytest.raises(ValueError, match="more parameters than rows"):
        select("mpg ~ hp + wt", CARS, k=[7, 8])


def test_one_component_ignores_the_gate_but_keeps_to_the_same_rows():
    data = FAITHFUL.assign(waiting=FAITHFUL["waiting"].mask(FAITHFUL.index < 5))
    for k in (1, [1, 2]):
        one = select("eruptions ~ 1", data, gate="~ waiting", k=k, family="normal").fits[1, "normal"]
        assert_allclose(one.params, ex.mle("eruptions ~ 1", data[5:]).params)
        assert_allclose(one.predict(data[["eruptions"]]), data["eruptions"][5:].mean())
    y, X, _, G = simulate(200)
    fits = select(y, X, gate=G, k=[1, 2], family="t").fits
    assert fits[1, "t"].predict(X, gate=G).equals(fits[1, "t"].predict(X))
    assert fits[1, "t"].bootstrap(5, method="parametric", seed=0).n_failed == 0
    assert_allclose(fits[2, "t"].params, ex.mixture(y, X, gate=G, family="t").params, atol=1e-6)


def test_options_apply_where_they_can():
    y, X, H, _ = simulate(400)
    result = select(y, X, scale=H, k=[1, 2], df=4, shared=["location:x0", "skew"], criterion="AIC")
    assert result.table["parameters"].tolist() == [4, 4, 5, 5, 8, 8, 9, 9]
    assert [fit.df[0] for fit in result.fits.values()] == [np.inf, 4] * 4
    assert result.best.aic == result.table.query("converged")["aic"].min()
    assert_allclose(result.fits[1, "t"].params, ex.mle(y, X, scale=H, family="t", df=4, penalty=True).params)


def test_two_names_for_one_model_do_not_wait_for_each_other():
    table = select("waiting ~ 1", FAITHFUL, k=[1, 2], family=["t", "normal"], df=np.inf, penalty=False).table
    assert_allclose(table["loglik"][::2], table["loglik"][1::2])


def test_frequency_weights_equal_repeated_rows():
    counts, options = np.resize([1, 2, 3], len(NO)), {"k": [1, 2], "family": ["normal", "t"]}
    counted = select("Equivalence ~ NO", NO, freq_weights=counts, **options).table
    repeated = select("Equivalence ~ NO", NO.loc[NO.index.repeat(counts)], **options).table
    pd.testing.assert_frame_equal(counted, repeated, rtol=1e-7)


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, loky.ProcessPoolExecutor])
def test_any_executor_gives_the_same_bits(executor):
    def run(**where):
        result = select("waiting ~ 1", FAITHFUL, k=[1, 2, 3], seed=np.random.default_rng(5), **where)
        return result, result.best.components_test(9, seed=1, **{"threads": 1, **where})

    with executor(1 if executor is loky.ProcessPoolExecutor else 3) as pool:
        (there, tested_there), (here, tested_here) = run(executor=pool), pickle.loads(pickle.dumps(run()))
    assert there.table.equals(here.table)
    assert there.best.params.equals(here.best.params)
    assert tested_there.statistics.equals(tested_here.statistics)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"k": []}, ValueError, "k is empty"),
        ({"k": range(0, 3)}, ValueError, "k must be at least 1"),
        ({"k": range(1, 10**12)}, ValueError, "past the limit"),
        ({"k": 2.5}, TypeError, "k must be an integer"),
        ({"family": ["normal", "skewt"]}, ValueError, "family"),
        ({"criterion": "dic"}, ValueError, "criterion"),
        ({"df": -1}, ValueError, "df must be positive"),
        ({"df": 4, "family": "normal"}, ValueError, "df is for"),
        ({"shared": "locaton"}, ValueError, "Did you mean 'location'"),
        ({"seed": -1}, ValueError, "seed"),
        ({"executor": 2}, TypeError, "executor"),
    ],
)
def test_a_bad_option_is_an_error_and_not_a_row(options, error, words):
    with pytest.raises(error, match=words):
        select("mpg ~ hp", CARS, **options)


def test_thirty_rows_of_one_line_are_seldom_split():
    tables = [select(*one_line(seed, 30)[0], k=[1, 2, 3], family="normal").table for seed in range(30)]
    assert sum(table["bicc"].idxmin() > 0 for table in tables) <= 1
    table = tables[0]
    charges = table["parameters"] * np.log(30) * 30 / (29 - table["parameters"])
    assert_allclose(table["bicc"], charges - 2 * table["loglik"])


def test_a_best_k_at_the_end_of_the_grid_is_pointed_out():
    data, _ = many_lines(0, 3, n=300)
    short, long = (select(*data, k=range(1, most + 1), family="normal") for most in (2, 4))
    assert (
        short.best.k == 2
        and "largest of the grid" in short.message
        and short.message in " ".join(str(short).split())
    )
    assert long.best.k == 3 and not long.message


def test_on_large_data_only_hopeless_models_are_left_unfinished():
    data, _ = two_lines(0, 60_000)
    result = select(*data, family="normal")
    table = result.table.set_index("k")
    assert table["converged"][[1, 2]].all() and "short of its maximum" in table["message"][4]
    assert_allclose(result.best.params, ex.mixture(*data, family="normal").params, atol=1e-7)
    assert_allclose(result.fits[4, "normal"].distribution().logpdf().sum(), table["loglik"][4])
