"""Whatever holds the data, every estimator gives the clean result or names the cause, and shares nothing."""

import functools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from tests.robustness.estimators import FUNCTIONS, REGRESSIONS, SHORT, line

pytestmark = pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")  # the chains are short
every_regression = pytest.mark.parametrize("name", REGRESSIONS)

COLUMNS = line()
FLAG = COLUMNS["z"] > 9
CLEAN = pd.DataFrame(COLUMNS | {"z": FLAG.astype(float)})
FORMULA = "y ~ x + z"
DAYS = pd.to_datetime(CLEAN["x"], unit="D")
LABELS = np.where(FLAG, "été", "hiver").astype(object)
SEASONS = ["hiver", "été"]

FRAMES = {
    "dict of lists": CLEAN.to_dict("list"),
    "records": CLEAN.to_records(),
    "polars": pl.from_pandas(CLEAN),
    "polars types": pl.DataFrame({"y": CLEAN["y"].astype("int16"), "x": DAYS.dt.date.tolist(), "z": FLAG}),
    "polars enum": pl.from_pandas(CLEAN).with_columns(z=pl.Series(LABELS.tolist(), dtype=pl.Enum(SEASONS))),
    "arrow table": pa.concat_tables([pa.table(CLEAN[:7]), pa.table(CLEAN[7:])]),
    "arrow-backed": CLEAN.assign(z=FLAG).convert_dtypes(dtype_backend="pyarrow"),
    "nullable": CLEAN.assign(z=FLAG).convert_dtypes(),
    "float32": CLEAN.astype("float32"),
    "small integers": CLEAN.astype("uint8"),
    "objects": CLEAN.astype(object),
    "dates and text": CLEAN.assign(x=DAYS, z=LABELS),
    "categorical": CLEAN.assign(z=pd.Categorical(LABELS, [*SEASONS, "unused"])),
    "repeated index": CLEAN.set_axis(["row"] * len(CLEAN)),
}


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


LAYOUTS = {
    "read-only": read_only,
    "strided": lambda values: np.repeat(values, 2, axis=0)[::2],
    "reversed": lambda values: values[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda values: values.astype(">f8"),
    "integer": lambda values: values.astype(np.int32),
    "list": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
}
Y, X = CLEAN["y"].to_numpy(), np.column_stack([np.ones(len(CLEAN)), CLEAN[["x", "z"]]]).copy(order="C")


@functools.cache
def clean_fit(name, on_arrays=False):
    return REGRESSIONS[name](Y, X) if on_arrays else REGRESSIONS[name](FORMULA, CLEAN)


def assert_same(fit, new, expected, expected_new):
    assert fit.nobs == expected.nobs
    assert_allclose(fit.params, expected.params, rtol=1e-7)
    assert_allclose(fit.se, expected.se, rtol=1e-7)
    assert_allclose(fit.predict(new), expected.predict(expected_new), rtol=1e-7)


@every_regression
@pytest.mark.parametrize("kind", FRAMES)
def test_frames(name, kind):
    assert_same(REGRESSIONS[name](FORMULA, FRAMES[kind]), FRAMES[kind], clean_fit(name), CLEAN)


@every_regression
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays(name, layout):
    convert = LAYOUTS[layout]
    assert_same(REGRESSIONS[name](convert(Y), convert(X)), convert(X), clean_fit(name, True), X)


@every_regression
def test_names_with_spaces_and_accents(name):
    data = CLEAN.set_axis(["poids (kg)", "âge moyen", "größe"], axis=1)
    fit = REGRESSIONS[name]("`poids (kg)` ~ `âge moyen` + größe", data)
    assert_same(fit, data, clean_fit(name), CLEAN)
    assert "âge moyen" in str(fit.summary())


@every_regression
def test_a_missing_value_drops_its_row_and_predicts_nan(name):
    data = pd.concat([pd.DataFrame({"y": [1], "z": [0]}), CLEAN], ignore_index=True).convert_dtypes()
    fit = REGRESSIONS[name](FORMULA, data)
    assert_same(fit, data[1:], clean_fit(name), CLEAN)
    assert fit.residuals.index.equals(data.index[1:])
    assert fit.predict(data, interval="prediction").isna().sum(axis=1).tolist() == [3] + [0] * len(CLEAN)


@every_regression
@pytest.mark.parametrize("interval", [None, "confidence", "prediction"])
def test_prediction_on_one_row_and_on_none(name, interval):
    predict = functools.partial(clean_fit(name).predict, interval=interval)
    assert_allclose(predict(CLEAN[5:6]), predict(CLEAN)[5:6], rtol=1e-7)
    assert predict(CLEAN[:0]).empty
    with pytest.raises(ValueError, match="new holds values so large"):
        predict({"x": 1.7e308, "z": -1.7e308})


SINGLE = np.random.default_rng(0).normal(size=(2, len(CLEAN))).astype("float32")
TOTALLED = pd.concat([CLEAN, CLEAN.sum().to_frame().T])
REFUSED = {
    "empty": (FORMULA, CLEAN[:0], "empty"),
    "empty polars": (FORMULA, pl.from_pandas(CLEAN[:0]), "empty"),
    "empty arrays": (Y[:0], X[:0], "empty"),
    "no columns": (FORMULA, pd.DataFrame(), "no column 'y'"),
    "one row": (FORMULA, CLEAN[:1], "only one row"),
    "all missing": (FORMULA, CLEAN.assign(x=pd.NA), "missing value in 'x'"),
    "infinite": (FORMULA, CLEAN.replace({"z": {1: np.inf}}), "'z' has an infinite"),
    "decimal commas": (FORMULA, CLEAN.assign(x=CLEAN["x"].map("{:.0f},5".format)), "'x' is text"),
    "totals": (FORMULA, TOTALLED, "total of the others"),
    "totals of the response alone": ("y ~ 1", TOTALLED, "total of the others"),
    "huge response": (FORMULA, CLEAN.assign(y=Y * 1e200), "response.*[Rr]escale"),
    "tiny response": (FORMULA, CLEAN.assign(y=Y * 1e-200), "response.*[Rr]escale"),
}


@every_regression
@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_cause(name, case):
    first, second, cause = REFUSED[case]
    with pytest.raises(ValueError, match=cause):
        REGRESSIONS[name](first, second)


@pytest.mark.parametrize("name", [name for name in REGRESSIONS if name != "gibbs"])  # its prior copes
def test_columns_collinear_in_float32(name):
    a, b = SINGLE
    with pytest.raises(ValueError, match="float32: 'c' is a linear combination of 'a', 'b'"):
        REGRESSIONS[name]("y ~ x + a + b + c", CLEAN.assign(a=a, b=b, c=a + b))
    with pytest.raises(ValueError, match="float32: 'x3'"):
        REGRESSIONS[name](Y, np.column_stack([X[:, 0], a, b, a + b]))


def test_columns_that_only_look_like_float32_rounding_are_kept():
    shifted = ex.ols("y ~ x + z", CLEAN.assign(z=CLEAN["z"] + 16e6).astype("float32"))
    assert_allclose(shifted.params[1:], clean_fit("ols").params[1:], rtol=1e-7)
    data = CLEAN.assign(year=2000 + SINGLE[0])
    raw = ex.ols("y ~ year + I(year^2) + I(year^3)", data)
    assert_allclose(raw.fitted, ex.ols("y ~ poly(year, 3)", data).fitted, rtol=1e-4)


@pytest.mark.parametrize("name", ["ols", "gmm", "mle", "mixture", "select", "gmm-function", "mle-function"])
def test_a_list_of_weight_columns(name):
    fit = FUNCTIONS.get(name) or functools.partial(REGRESSIONS[name], FORMULA)
    with pytest.raises(ValueError, match="weights takes one column's name"):
        fit(CLEAN, weights=["x", "z"])


SEEDED = {
    **{name: functools.partial(REGRESSIONS[name], FORMULA, CLEAN) for name in list(REGRESSIONS)[2:]},
    "metropolis": functools.partial(FUNCTIONS["metropolis"], CLEAN),
    "optim": functools.partial(FUNCTIONS["optim"], CLEAN, method="sann"),
    "simulate": lambda seed: clean_fit("mixture").simulate(seed=seed),
    "posterior_predictive": lambda seed: clean_fit("gibbs").posterior_predictive(seed=seed),
}


@pytest.mark.parametrize("name", SEEDED)
@pytest.mark.parametrize(("seed", "error"), [(-1, ValueError), (0.5, TypeError)])
def test_bad_seeds(name, seed, error):
    with pytest.raises(error, match="seed must be"):
        SEEDED[name](seed=seed)


def views(fit):
    """What a result shows of its data, some of which it works out only when asked."""
    values = [fit.predict(interval="prediction"), fit.residuals, fit.params, fit.se]
    return [*(np.array(each) for each in values), list(fit.fitted.index), str(fit.summary())]


@every_regression
@pytest.mark.parametrize("route", ["formula", "arrays"])
def test_a_regression_shares_nothing_with_its_caller(name, route):
    def run():
        data = CLEAN.to_numpy(copy=True), X.copy(), COLUMNS["z"].copy()
        frame = pd.DataFrame(data[0], columns=CLEAN.columns, copy=False)
        arguments = (FORMULA, frame) if route == "formula" else (data[0][:, 0], data[1])
        options = {} if name in ("ols", "gmm", "gibbs") else {"scale": data[1][:, :2]}
        return REGRESSIONS[name](*arguments, weights=data[2], **options), data

    expected, (fit, data) = views(run()[0]), run()
    for given, original in zip(data, (CLEAN, X, COLUMNS["z"]), strict=True):
        assert_array_equal(given, original)
        given[:] = -1
    for found in (fit, pickle.loads(pickle.dumps(fit))):
        for value, wanted in zip(views(found), expected, strict=True):
            assert_array_equal(value, wanted)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("kind", ["dict of lists", "polars", "arrow table", "nullable"])
def test_functions_get_the_data_in_the_form_given(name, kind):
    assert_array_equal(FUNCTIONS[name](FRAMES[kind]).params, FUNCTIONS[name](CLEAN).params)


@pytest.mark.parametrize("name", ["gmm-function", "mle-function"])
def test_a_function_fit_shares_nothing_with_its_caller(name):
    def resample(fit):
        return fit.bootstrap(5, seed=0, threads=1, progress=False).se

    data = line()
    expected, fit = resample(FUNCTIONS[name](line())), FUNCTIONS[name](data)
    data["y"][:] = 0
    assert_array_equal(resample(fit), expected)


VECTORS = {name: LAYOUTS[name] for name in ("read-only", "reversed", "big-endian", "integer", "list")} | {
    "polars": pl.Series,
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
}
TAKING_VECTORS = {
    "logpdf": lambda values: ex.skewtnorm.logpdf(values, 4, 1, scale=values),
    "cdf": lambda values: ex.skewtnorm.cdf(values, values, 1),
    "score": lambda values: ex.skewtnorm.score(values, 4, 1),
    "rhat": ex.diagnostics.rhat,
    "ess_bulk": ex.diagnostics.ess_bulk,
    "hpd": ex.diagnostics.hpd,
    "geweke": ex.diagnostics.geweke,
    "grid": lambda values: ex.grid_search(lambda p: (p[0] - 30) ** 2, {"a": values}).params,
    "optim": lambda values: ex.optim(lambda p: ((p - 1) ** 2).sum(), values[:2]).params,
    "metropolis": lambda values: ex.metropolis(lambda p: -p @ p, values[:2], **SHORT).params,
}


@pytest.mark.parametrize("name", TAKING_VECTORS)
@pytest.mark.parametrize("kind", VECTORS)
def test_vectors(name, kind):
    values = np.random.default_rng(0).permutation(60) + 1.0
    given = VECTORS[kind](values.copy())
    assert_array_equal(TAKING_VECTORS[name](given), TAKING_VECTORS[name](values.copy()))
    assert_array_equal(given, values)
