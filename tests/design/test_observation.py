"""Reading censored, truncated and rounded responses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from estimix.design import build_design

INF = np.inf


@pytest.fixture
def data():
    columns = {
        "y": [-1.0, 0.0, 1.0, 2.0, 5.0],
        "x": [0.3, 0.1, 0.4, 0.2, 0.9],
        "t": [1.0, 2.0, 3.0, 4.0, 6.0],
        "died": [1, 0, 1, 1, 0],
        "low": [-INF, 1.0, 2.0, 3.0, 0.0],
        "high": [1.0, 1.0, 5.0, INF, 2.0],
    }
    return pd.DataFrame(columns, index=list("abcde"))


def read(formula, data, **options):
    design = build_design(formula, data, intervals=True, **options)
    assert_array_equal(design.y, design.observation.y)
    return design.observation


def assert_ends(seen, low, high):
    assert_allclose([seen.y + seen.below, seen.y + seen.above], [low, high], rtol=0, atol=1e-15)


def test_a_value_at_or_past_a_limit_is_censored_there(data):
    seen = read("y ~ x", data, censor=(0, 4))
    assert_array_equal(seen.y, [0, 0, 1, 2, 4])
    assert_ends(seen, [-INF, -INF, 1, 2, 4], [0, 0, 1, 2, INF])
    assert seen.floor is None
    assert data["y"].iloc[0] == -1


def test_a_limit_is_a_column_or_a_vector_and_a_missing_one_drops_its_row(data):
    data["limit"] = [0, np.nan, 1.5, 0, 0]
    for limit in ("limit", data["limit"].iloc[::-1], data["limit"].tolist()):
        design = build_design("y ~ x", data, censor=(limit, None))
        assert (design.n_dropped, list(design.index)) == (1, list("acde"))
        assert_array_equal(design.y, [0, 1.5, 2, 5])


@pytest.mark.parametrize(
    "response",
    ["Surv(t, died)", "Surv(t, died == 1)", "Surv(t, died + 1)", "Surv(time=`t`, event=died, type='right')"],
)
def test_codings_of_an_event(data, response):
    assert_ends(read(f"{response} ~ x", data), data["t"], [1, INF, 3, 4, INF])


def test_other_forms_of_surv(data):
    assert read("Surv(t) ~ x", data).exact.all()
    assert_ends(read("Surv(t, died, type='left') ~ x", data), [1, -INF, 3, 4, -INF], data["t"])
    seen = read("Surv(x, t, died) ~ x", data, truncate=(0.25, None))
    assert_array_equal([seen.floor, seen.ceiling], [[0.3, 0.25, 0.4, 0.25, 0.9], [INF] * 5])


def test_a_dot_leaves_out_every_column_of_the_response(data):
    design = build_design("Surv(t, died) ~ .", data[["t", "died", "x"]], intervals=True)
    assert design.blocks["location"].names == ("Intercept", "x")


def test_intervals_from_a_formula_and_from_arrays(data):
    ends = data[["low", "high"]]
    for given in [
        ("interval(low, high) ~ x", data),
        (ends, data[["x"]]),
        (ends.to_numpy().tolist(), data["x"]),
    ]:
        seen = read(*given)
        assert_array_equal(seen.y, [1, 1, 3.5, 3, 1])
        assert_ends(seen, data["low"], data["high"])
    logged = read("interval(np.log(low), np.log(high)) ~ x", data.iloc[1:])
    assert_array_equal(logged.sides["left"], [False, False, False, True])


def test_missing_ends_drop_rows_unless_they_stand_for_open_ones(data):
    many = pd.concat([data] * 3, ignore_index=True)
    gaps = many.assign(low=many.low.mask(many.index < 5))
    assert build_design("interval(low, high) ~ x", gaps, intervals=True).n_dropped == 5
    as_in_r = many.replace([-INF, INF], np.nan)
    for given in [("interval(low, high) ~ x", as_in_r), (as_in_r[["low", "high"]], many.x)]:
        with pytest.raises(ValueError, match=r"one end missing in rows 0 \(nan, 1\), 3 .*np.inf"):
            read(*given)


def test_intervals_are_cut_to_the_truncation_limits(data):
    seen = read("interval(low, high) ~ x", data, truncate=(0.5, 3.2))
    assert_ends(seen, [0.5, 1, 2, 3, 0.5], [1, 1, 3.2, 3.2, 2])


def test_a_narrow_rounding_keeps_its_digits(data):
    seen = read("y ~ x", data, rounded=1e-20)
    assert_array_equal(seen.above - seen.below, 1e-20)


def test_rounded_and_censored_rows_leave_no_gap(data):
    assert_ends(
        read("y ~ x", data, rounded=1, censor=(0, 5)), [-INF, -INF, 0.5, 1.5, 4.5], [0.5, 0.5, 1.5, 2.5, INF]
    )
    assert_ends(
        read("y ~ x", data, rounded=1, censor=(0.7, None)),
        [-INF, -INF, 0.7, 1.5, 4.5],
        [0.7, 0.7, 1.5, 2.5, 5.5],
    )


def test_limits_of_counts_are_whole_and_inclusive(data):
    seen = read("t ~ x", data, discrete=True, censor=(None, 3.5), truncate=(0, 9.5))
    assert_ends(seen, [1, 2, 3, 4, 4], [1, 2, 3, 9, 9])
    assert_array_equal(seen.floor, 1)
    assert_array_equal(read("I(t - 1) ~ x", data, discrete=True, truncate=(0, None)).floor, 0)


def test_designs_carry_their_observation(data):
    design = build_design("Surv(x, t, died) ~ x", data, intervals=True)
    for other in (design.owned(), design.stacked(), pickle.loads(pickle.dumps(design))):
        taken = other.take(np.array([4, 0])).observation
        assert_ends(taken, [6, 1], [INF, 1])
        assert_array_equal(taken.floor, [0.9, 0.3])
    assert design.with_response(design.y + 1).observation is None


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("interval(t, high) ~ x", {}, r"low end above its high end in rows b \(2, 1\), e \(6, 2\)"),
        ("interval(low, high * np.inf) ~ x", {}, "no finite end in row a "),
        ("y ~ x", {"truncate": (0, 4)}, r"outside the truncation limits in rows a \(-1\), e \(5\)"),
        ("interval(low, high) ~ x", {"truncate": (1, None)}, "outside the truncation limits in row a "),
        ("Surv(t, y) ~ x", {}, r"not binary in rows a \(-1\), d \(2\), e \(5\)"),
        ("Surv(t, y, died) ~ x", {}, "entry after its exit in rows a "),
        ("Surv(t, died, type='interval2') ~ x", {}, r"or interval\(low, high\)"),
        ("interval(low) ~ x", {}, r"Write interval\(low, high\)"),
        ("Surv(t, died) ~ t", {}, "also a location term"),
        ("y ~ x", {"censor": ("t", 5)}, r"not below its upper limit in row e \(6, 5\)"),
        ("y ~ x", {"truncate": (9, -9)}, "not below its upper limit"),
        ("y ~ x", {"censor": (9, None)}, "Every row of 'y' is censored on the left"),
        ("y ~ x", {"censor": (np.nan, None)}, "Write None"),
        ("y ~ x", {"censor": ("limit", None)}, "no column 'limit'"),
        ("y ~ x", {"rounded": 0}, "must be positive"),
        ("y ~ x", {"rounded": "y"}, "negative or infinite in row a "),
        ("t ~ x", {"rounded": 1, "family": "poisson"}, "continuous family"),
        ("t ~ x", {"censor": (None, 20_000), "family": "poisson"}, "more than 10,000"),
        ("interval(t + 0.1, t + 0.2) ~ x", {"family": "poisson"}, "no whole number"),
        ("interval(low, high) ~ x", {"family": "binomial"}, "trials="),
    ],
)
def test_errors(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        ex.mle(formula, data, **options)


@pytest.mark.parametrize(
    "options", [{"censor": 0}, {"truncate": (0, 1, 2)}, {"censor": "lo"}, {"rounded": True}]
)
def test_options_of_the_wrong_type(data, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        ex.mle("y ~ x", data, **options)


@pytest.mark.parametrize("estimator", [ex.ols, ex.gmm])
def test_least_squares_points_to_mle(data, estimator):
    for given in [
        ("Surv(t, died) ~ x", data),
        ("interval(low, high) ~ x", data),
        (data[["low", "high"]], data["x"]),
    ]:
        with pytest.raises(ValueError, match="Use mle"):
            estimator(*given)
