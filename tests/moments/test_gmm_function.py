import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import estimix as ex
from tests.reference import cases, frame


def line(b, x):
    return (x[:, 0] - b[0] - b[1] * x[:, 1])[:, None] * np.c_[np.ones(len(x)), x[:, 1]]


def normal(b, x):
    e = x[:, 0] - b[0]
    return np.c_[e, e**2 - b[1] ** 2, e**3, e**4 - 3 * b[1] ** 4]


def euler(b, x):
    return (b[0] * x[:, 0] ** -b[1] * x[:, 1] - 1)[:, None] * np.c_[np.ones(len(x)), x[:, 2:]]


def instruments(data):
    return np.c_[np.ones(len(data)), data.z1, data.z2]


def instrumented(b, data):
    return (data.y.to_numpy() - b[0] - b[1] * data.x.to_numpy())[:, None] * instruments(data)


@pytest.mark.parametrize("case", cases("gmm", lambda case: "moments" in case["call"]))
def test_matches_r(case):
    call = dict(case["call"])
    moments = {"line": line, "normal": normal, "euler": euler}[call.pop("moments")]
    fit = ex.gmm(moments, frame(case["data"])[call.pop("columns")].to_numpy(), **call)
    assert fit.converged
    for name, want in case["expect"].items():
        if name != "names":
            assert_allclose(getattr(fit, name), want, rtol=case["rtol"], atol=case["atol"], err_msg=name)


@pytest.mark.parametrize("method", ["one-step", "two-step", "iterated", "cue"])
@pytest.mark.parametrize("options", [{}, {"cluster": "group", "weights": "weight", "freq_weights": "count"}])
def test_linear_moments_match_the_formula(data, method, options):
    options = {"method": method, "weight_matrix": np.diag([1.0, 2, 3]), **options}
    fit = ex.gmm(instrumented, data, start={"Intercept": 0, "x": 0}, **options)
    want = ex.gmm("y ~ 1 + [x ~ z1 + z2]", data, **options)
    assert (fit.names, fit.nobs) == (want.names, want.nobs)
    assert_allclose([*fit.params, *fit.se, fit.j_stat], [*want.params, *want.se, want.j_stat], rtol=1e-6)


@pytest.mark.parametrize(("shift", "factor"), [(1e5, 1), (1e8, 1), (0, 1e8), (0, 1e-8)])
@pytest.mark.parametrize(("columns", "method"), [([0, 1], "two-step"), ([0, 1, 2], "iterated")])
def test_units_do_not_matter(shift, factor, columns, method):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 300))
    counts = rng.poisson(np.exp(0.5 + 0.3 * x))

    def poisson(b, Z):
        return (counts - np.exp(b[0] + b[1] * Z[:, 1]))[:, None] * Z[:, columns]

    fit, want = (
        ex.gmm(poisson, np.c_[np.ones(300), each, z], start=[0, 0], method=method)
        for each in (x * factor + shift, x)
    )
    assert_allclose(fit.params.iloc[1] * factor, want.params.iloc[1], rtol=1e-6)
    assert_allclose(fit.se.iloc[1] * factor, want.se.iloc[1], rtol=1e-4)


def test_moments_of_very_different_sizes_converge():
    x = np.random.default_rng(0).normal(2, 3, size=(300, 1))
    fit, want = (ex.gmm(normal, x * each, start=[each, each], method="iterated") for each in (1e6, 1))
    assert_allclose([fit.params / 1e6, fit.se / 1e6], [want.params, want.se], rtol=1e-6)


def raw_moments(b, v):
    return np.c_[b[0] - v, b[1] ** 2 - (v - b[0]) ** 2, v**3 - b[0] * (b[0] ** 2 + 3 * b[1] ** 2)]


def test_iteration_that_drifts_to_a_local_minimum_is_not_converged():
    with pytest.warns(ex.ConvergenceWarning, match="local minimum, where J is 25.1"):
        ex.gmm(raw_moments, np.random.default_rng(5).normal(4, 2, 200), start=[0, 1], method="iterated")


@pytest.mark.parametrize("seed", [45, 58, 67, 74])
def test_iteration_reaches_its_fixed_point_where_plain_updates_cycle(seed):
    values = np.random.default_rng(seed).normal(4, 2, 200)
    fit = ex.gmm(raw_moments, values, start=[0, 1], method="iterated")
    weights = np.linalg.inv(np.cov(raw_moments(fit.estimates, values).T))
    again = ex.gmm(raw_moments, values, start=[4, 2], method="one-step", weight_matrix=weights)
    assert_allclose(again.params, fit.params, rtol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_distant_start_with_uneven_moments(seed):
    def gamma(b, w):
        logs = np.log(w) - special.digamma(b[0]) - np.log(b[1])
        return np.c_[w - b[0] * b[1], w**2 - b[0] * (b[0] + 1) * b[1] ** 2, logs]

    values = np.random.default_rng(seed).gamma(3, 200, 200)
    fit, want = (ex.gmm(gamma, values, start=start) for start in ([1, 1], [3, 200]))
    assert_allclose(fit.params, want.params, rtol=1e-6)


def test_search_backs_away_from_the_edge_of_the_domain(data):
    fit = ex.gmm(lambda b, y: np.log(b[0]) + 8 - y, data.y.to_numpy(), start=5)
    want = np.exp(data.y.mean() - 8)
    assert_allclose([*fit.params, *fit.se], [want, want * data.y.std(ddof=0) / np.sqrt(len(data))], rtol=1e-7)


def test_search_leaves_a_stationary_start():
    x = np.random.default_rng(0).normal(2, 3, size=(300, 1))
    fit = ex.gmm(lambda b, x: normal(b, x)[:, :2], x, start=[x.mean(), 0])
    assert_allclose(fit.params.abs(), [x.mean(), x.std()])


@pytest.mark.parametrize("n", range(100, 160, 5))
def test_a_moment_without_noise_defines_a_parameter(data, n):
    data = data.head(n)

    def moments(b, d):
        return np.c_[d.y - b[0], d.x - b[1], np.full(len(d), b[2] - b[0] * b[1])]

    fit = ex.gmm(moments, data, start=[0, 0, 0])
    slopes = data[["x", "y"]].mean()
    assert_allclose(fit.params.iloc[2], slopes.prod())
    assert_allclose(
        fit.se.iloc[2], np.std(data[["y", "x"]].to_numpy() @ slopes.to_numpy()) / np.sqrt(len(data))
    )


@pytest.mark.parametrize(
    ("moments", "start"),
    [
        pytest.param(lambda b, y, Z: (y - b[0] - b[1])[:, None] * Z, [0, 0], id="only a sum is identified"),
        pytest.param(lambda b, y, Z: (y - b[0] * b[1])[:, None] * Z[:, :2], [1, 2], id="only a product is"),
        pytest.param(lambda b, y, Z: (y - b[0])[:, None] * Z, [0, 0], id="unused parameter"),
        pytest.param(lambda b, y, Z: y**2 + b[0] ** 2, [1], id="no root"),
        pytest.param(lambda b, y, Z: y**2 * np.exp(b[0]), [1], id="root at infinity"),
        pytest.param(lambda b, y, Z: (y < b[0]) - 0.5, [0], id="step function"),
        pytest.param(lambda b, y, Z: y - b[0] if b[0] == 9 else y * np.nan, [9], id="NaN all round"),
    ],
)
def test_failures_warn_once_and_say_why(data, moments, start):
    with pytest.warns(ex.ConvergenceWarning) as caught:
        fit = ex.gmm(lambda b, d: moments(b, *d), (data.y.to_numpy(), instruments(data)), start=start)
    assert len(caught) == 1 and not fit.converged
    assert "Not converged" in str(fit.summary())


def test_perfect_fit_says_so(data):
    fit = ex.gmm(instrumented, data.assign(y=0.1 + 0.7 * data.x), start=[0, 0], method="one-step")
    assert_allclose(fit.params, [0.1, 0.7])
    assert "perfect" in fit.message


@pytest.mark.parametrize(
    ("moments", "options", "match"),
    [
        (lambda b, d: instrumented(b, d)[:, 0], {}, "Too few moments: 1 .* for 2"),
        (lambda b, d: instrumented(b, d)[:, [0, 1, 1]], {}, "singular.*'m2' is a multiple of 'm1'"),
        (lambda b, d: instrumented(b, d)[:, [1, 1]], {}, "singular.*'m1' is a multiple of 'm0'"),
        (
            lambda b, d: pd.DataFrame(instrumented(b, d)).assign(fixed=1),
            {},
            "singular.*'fixed' does not vary",
        ),
        (lambda b, d: instrumented(b, d.shift()), {}, "not finite at start.* 1 of 160 rows, first in row 0"),
        (lambda b, d: instrumented(b, d).T, {}, "a row for each observation"),
        (lambda b, d: instrumented(b, d).sum(), {}, "matrix of rows by moments"),
        (lambda b, d: instrumented(b, d)[: 100 if b.any() else 160], {}, "at start"),
        (instrumented, {"start": None}, "needs start"),
        (instrumented, {"method": "2sls"}, "needs a linear model"),
        (instrumented, {"instruments": "~ z1"}, "instruments is for"),
        (instrumented, {"cluster": "grop"}, "Did you mean 'group'"),
        (instrumented, {"weights": [1, 2]}, "weights has 2 rows"),
    ],
)
def test_bad_moments(data, moments, options, match):
    with pytest.raises(ValueError, match=match):
        ex.gmm(moments, data, **{"start": [0, 0], **options})


def test_fit_owns_its_data_pickles_and_refits(data):
    rows = np.arange(120) // 2
    want = ex.gmm(instrumented, data.iloc[rows], start=[0, 0])
    fit = ex.gmm(lambda b, d: instrumented(b, d), data, start=[0, 0])
    data["y"] = 0.0
    fit = pickle.loads(pickle.dumps(fit))
    assert_allclose(fit.model.refit(fit, rows).params, want.params, rtol=1e-7)


def test_with_no_data_the_function_may_take_only_the_parameters():
    y = np.random.default_rng(0).normal(3, 1, 100)
    fit = ex.gmm(lambda params: y - params[0], start=[0])
    assert_allclose([fit.estimates[0], fit.standard_errors[0]], [y.mean(), y.std() / 10])
