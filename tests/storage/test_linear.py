"""Saved fits of ``ols``, ``gmm`` and ``mle`` on a function: the same answers, and none of the rows."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import estimix as ex
from tests.storage.files import patients

DATA = patients()
DATA["noise"], DATA["noise2"] = np.random.default_rng(1).normal(size=(2, len(DATA)))
DATA["beds"] = DATA.ward.str[-2:].astype(float) ** 2  # which ward's effects explain
DATA["team"] = DATA["count"] + 10 * (DATA.beds > 200)  # in two sets of wards
GAPPY = DATA.assign(x=DATA.x.mask(DATA.w > 1.9), w=DATA.w.mask(DATA.w < 0.6, 0))
LONELY = DATA.assign(ward=DATA.ward.mask(np.arange(len(DATA)) < 3, DATA.index))
X = DATA[["x", "z"]].assign(one=1.0).to_numpy()


def normal_rows(p, data):
    return -np.log(p[2]) - ((data.y - p[0] - p[1] * data.x) / p[2]) ** 2 / 2


def conditions(p, data):
    return (data.y - p[0] - p[1] * data.e).to_numpy()[:, None] * data[["z", "w", "x"]].to_numpy()


START = {"a": 0.0, "b": 0.0, "sd": 1.0}
FITS = {
    "classical": lambda: ex.ols("y ~ x * g", DATA),
    "no intercept": lambda: ex.ols("np.log(w) ~ 0 + x", DATA, cov="HC3"),
    "weights": lambda: ex.ols("y ~ x + g", GAPPY, weights="w", freq_weights="count"),
    "few clusters": lambda: ex.ols("y ~ x + flag", DATA, cluster="g"),
    "two ways": lambda: ex.ols("y ~ x", DATA, cluster=["site", "ward"]),
    "HAC": lambda: ex.ols("y ~ x", DATA, cov="HAC"),
    "newey-west": lambda: ex.ols("y ~ x", DATA, cov="newey-west", lags=3, prewhite=False),
    "redundant": lambda: ex.ols("y ~ C(site) + C(site > 5) + x", DATA),
    "perfect": lambda: ex.ols("I(2 * x) ~ x", DATA),
    "arrays": lambda: ex.ols(DATA.y.to_numpy(), X),
    "absorb": lambda: ex.ols("y ~ x + beds", DATA, absorb="ward", weights="w"),
    "absorb three": lambda: ex.ols("y ~ x", DATA, absorb="g + site:flag + ward"),
    "absorb clustered": lambda: ex.ols("y ~ x", DATA, absorb="ward + site", cluster="ward"),
    "two sets": lambda: ex.ols("y ~ x", DATA, absorb="ward + team"),
    "two-step": lambda: ex.gmm("y ~ x + [e ~ z + w]", DATA),
    "liml": lambda: ex.gmm("y ~ x + [e ~ z + w]", DATA, method="liml", cov="HC1"),
    "iv HAC": lambda: ex.gmm("y ~ [e ~ z + w]", DATA, cov="HAC"),
    "iv absorb": lambda: ex.gmm("y ~ [e ~ z + w]", DATA, absorb="site", cluster="ward"),
    "weak": lambda: ex.gmm("y ~ x + [e ~ noise + w]", DATA, method="2sls", cov="iid"),
    "two weak": lambda: ex.gmm("y ~ g + [e + x ~ noise + noise2 + w]", DATA),
    "no instruments": lambda: ex.gmm("y ~ x", DATA),
    "gmm function": lambda: ex.gmm(conditions, DATA, start=[0.0, 1.0], cluster="site"),
    "mle function": lambda: ex.mle(normal_rows, DATA, start=START, bounds={"sd": (0.01, None), "b": (0, 9)}),
    "mle held": lambda: ex.mle(normal_rows, DATA, start=START, fixed={"sd": 2}, cluster=["site", "ward"]),
    "effects": lambda: ex.ols("np.log(w) ~ x * g + z", DATA).effects(at={"z": 1}),
    "delta": lambda: ex.ols("y ~ x + z", DATA, cluster="g").delta(lambda p: {"ratio": p["x"] / p["z"]}),
}
NEED_ROWS = {"fitted", "residuals"}


def reloaded(fit, folder):
    fit.save(folder / "model.estimix")
    return ex.load(folder / "model.estimix")


def outcome(call):
    """Its result in full, or its complaint."""
    try:
        result = call()
    except ValueError as error:
        return str(error)
    if isinstance(result, dict):
        return {key: outcome(lambda own=own: own) for key, own in result.items()}
    return (
        result.to_csv() if isinstance(result, pd.Series | pd.DataFrame) else repr(np.asarray(result).tolist())
    )


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_answers_as_the_original(name, tmp_path):
    fit = FITS[name]()
    loaded = reloaded(fit, tmp_path)
    assert type(loaded) is type(fit)
    for member in dir(fit):
        if not (
            member.startswith("_")
            or member in {"model", *NEED_ROWS}
            or callable(getattr(type(fit), member, 0))
        ):
            assert outcome(lambda m=member: getattr(loaded, m)) == outcome(lambda m=member: getattr(fit, m))
    calls = [
        lambda f: [getattr(f.summary(0.9), to)() for to in ("to_text", "to_html", "to_latex")],
        lambda f: f.conf_int(0.8),
        lambda f: f.conf_int(method="wald"),
        lambda f: f.wald_test(f.names[0]),
        lambda f: f.delta(lambda p: p[0] ** 2),
        lambda f: ex.compare([f, fit]),
        lambda f: f.__maketables_coef_table__,
        lambda f: hasattr(f, "first_stage") and f.first_stage(),
        lambda f: hasattr(f, "effects") and f.effects(at=X if name == "arrays" else DATA[:50]),
        lambda f: hasattr(f, "f_test") and f.f_test(),
    ]
    for call in calls:
        assert outcome(lambda call=call: call(loaded)) == outcome(lambda call=call: call(fit))
    if hasattr(fit, "predict"):
        new = X if name == "arrays" else GAPPY[:60]
        pd.testing.assert_series_equal(loaded.predict(new), fit.predict(new), check_exact=True)
        options = {"interval": "prediction", "weights": 2}
        pd.testing.assert_frame_equal(loaded.predict(new, **options), fit.predict(new, **options), rtol=1e-11)
    first = (tmp_path / "model.estimix").read_bytes()
    reloaded(pickle.loads(pickle.dumps(copy.deepcopy(loaded))), tmp_path)
    assert (tmp_path / "model.estimix").read_bytes() == first


def test_what_needs_the_rows_says_so(tmp_path):
    fit = reloaded(FITS["absorb three"](), tmp_path)
    calls = {
        "fitted": lambda: fit.fitted,
        "residuals": lambda: fit.residuals,
        "predict": fit.predict,
        "effects": fit.effects,
        "bootstrap": fit.bootstrap,
        "profile": lambda: fit.profile("x"),
        "connected_sets": lambda: fit.connected_sets("g", "ward"),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"^{name}.* needs the training rows"):
            call()


def test_loaded_fits_tell_whether_they_share_their_data(tmp_path):
    small, large = ex.ols("y ~ x", DATA), ex.ols("y ~ x + g", DATA)
    loaded = reloaded(large, tmp_path)
    for other in small, reloaded(small, tmp_path):
        assert str(loaded.lr_test(other)) == str(large.lr_test(small))
    assert str(loaded.wald_test("g")) == str(large.wald_test("g"))
    elsewhere = ex.ols("y ~ x", patients(seed=1))
    with pytest.raises(ValueError, match="different data"):
        loaded.lr_test(elsewhere)
    assert "different data" in str(ex.compare([loaded, elsewhere]))


@pytest.mark.parametrize(
    ("name", "change"),
    [("absorb", {"beds": -1.0}), ("absorb", {"ward": "new"}), ("two sets", {"team": 0})],
)
def test_unidentified_predictions_are_still_refused(name, change, tmp_path):
    with pytest.raises(ValueError, match="not identified"):
        reloaded(FITS[name](), tmp_path).predict(DATA.assign(**change))


def test_a_singleton_is_predicted_without_its_row(tmp_path):
    fit = ex.ols("y ~ x + z", LONELY, absorb="ward")
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_series_equal(loaded.predict(LONELY.assign(x=1.0)), fit.predict(LONELY.assign(x=1.0)))
    assert not found_values((tmp_path / "model.estimix").read_bytes(), LONELY[["x", "y", "z"]])
    with pytest.raises(ValueError, match="single row needs the training rows"):
        loaded.predict(LONELY, interval="confidence")


def found_values(content, frame):
    values = frame.to_numpy(float).ravel()
    return [v for v in values if v.tobytes() in content or repr(float(v))[:13].encode() in content]


def private_fits(data):
    dose = data.w * 3  # noqa: F841
    return [
        ex.ols("y ~ scale(x) + poly(z, 2) + np.log(dose) + g", data, weights="w", cluster="ward"),
        ex.ols("y ~ x", data, absorb="g + site", cluster=data.index.to_numpy()),
        ex.ols(data.y, data[["x", "z"]], cov="HC3"),
        ex.gmm("y ~ x + [e ~ z + w]", data, cluster="ward"),
        ex.gmm(conditions, data, start=[0.0, 1.0]),
        ex.mle(normal_rows, data, start=START, bounds={"sd": (0.01, None)}, weights="w"),
    ]


def test_a_file_holds_no_row_and_does_not_grow_with_them(tmp_path):
    for few, many in zip(private_fits(DATA), private_fits(patients(6_000)), strict=True):
        few.save(tmp_path / "few")
        many.save(tmp_path / "many")
        content = (tmp_path / "few").read_bytes()
        assert b"PATIENT" not in content
        assert b"WARD" not in content
        assert not found_values(content, DATA[["x", "y", "z", "w", "e"]].assign(dose=DATA.w * 3))
        assert (tmp_path / "many").stat().st_size < len(content) + 100 < 12_000
