"""A saved mixture or posterior answers as the original does, or says that it needs the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import estimix as ex
from estimix.families.registry import FAMILIES
from estimix.report.summary import Summarized, Summary
from estimix.results.fit import Fit
from estimix.storage.saveable import NoRowsError
from tests.storage.mixture_models import MODELS, SHORT, fitted, matrix, saved, visits

pytestmark = pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")

NEW = visits(12, 1)
# These are objects of the engine, or return figures; `test_plots` has the latter.
UNCOMPARED = {"model", "solution", "save", "to_arviz"}
OF_ROWS = {"bootstrap": (3,), "components_test": (3,)}


def reloaded(result, tmp_path):
    result.save(tmp_path / "model.estimix")
    return ex.load(tmp_path / "model.estimix")


def assert_same(found, expected, rtol=1e-8):
    assert type(found) is type(expected) or np.isscalar(expected)
    if isinstance(expected, Fit):
        assert_same(found.params, expected.params, 1e-5)
        assert_same(found.se, expected.se, 1e-4)
    elif isinstance(expected, Summary):
        for form in ("to_text", "to_html", "to_latex"):
            assert getattr(found, form)() == getattr(expected, form)()
    elif isinstance(expected, Summarized):
        assert_same(found.summary(), expected.summary())
    elif isinstance(expected, pd.DataFrame | pd.Series):
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=rtol, atol=1e-11)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for key, value in expected.items():
            assert_same(found[key], value, rtol)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(found, expected, rtol, 1e-11)
    else:
        assert found == expected


def outcome(ask, result):
    try:
        return ask(result)
    except NoRowsError:
        raise
    except (ValueError, AttributeError) as error:
        return f"{type(error).__name__}: {error}"


def questions(result):
    """What must be answered without the rows."""
    first, is_fit = result.names[0], not hasattr(result, "draws")
    asked = {
        "summary": lambda r: r.summary(),
        "conf_int": lambda r: r.conf_int(0.9),
        "wald_test": lambda r: r.wald_test(first),
        "delta": lambda r: r.delta(lambda p: p[0] * p[1]),
        "compare": lambda r: ex.compare([r, result]),
        "predict": lambda r: r.predict(NEW),
        "predict: confidence": lambda r: r.predict(NEW, interval="confidence"),
        "predict: prediction": lambda r: r.predict(NEW, interval="prediction", level=0.8),
        "predict: observed": lambda r: r.predict(NEW, observed=True),
        "predict: quantile": lambda r: r.predict(NEW, of=0.8, interval="confidence"),
        "predict: given": lambda r: r.predict(NEW, given=NEW[::2], interval="confidence"),
        "distribution": lambda r: r.distribution(NEW).logpdf(),
        "log_likelihood": lambda r: r.log_likelihood(NEW),
        "posterior_mean": lambda r: r.posterior_mean(NEW),
        "centiles": lambda r: r.centiles(NEW),
        "z_scores": lambda r: r.z_scores(NEW),
        "classify": lambda r: r.classify(NEW),
        "group_loglik": lambda r: r.group_loglik(NEW),
        "term": lambda r: {name: r.term(name, NEW) for name in r.edf.index},
        "effects": lambda r: r.effects(at=NEW),
    }
    if is_fit:
        asked["summary: wald"] = lambda r: r.summary(0.8, method="wald")
    return {
        name: ask
        for name, ask in asked.items()
        if hasattr(result, name.partition(":")[0]) or name == "compare"
    }


def simulated(result):
    return (result.posterior_predictive if hasattr(result, "draws") else result.simulate)(NEW, seed=1)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_saved_twice_over_gives_the_same_answers(name, tmp_path):
    result = fitted(name)
    loaded = pickle.loads(pickle.dumps(reloaded(reloaded(result, tmp_path), tmp_path)))
    assert type(loaded) is type(result)
    for question, ask in questions(result).items():
        # These intervals are found on columns that are collinear to ten digits.
        is_rough = name == "collinear" and ":" in question
        expected = outcome(ask, result)
        assert_same(outcome(ask, loaded), expected, 1e-5 if is_rough else 1e-8)
        assert question not in ("summary", "predict", "distribution") or not isinstance(expected, str)
    if name == "survival":  # the times of censoring are each one patient's
        with pytest.raises(NoRowsError, match=r"distribution\(new\).simulate"):
            simulated(loaded)
    else:
        assert_same(simulated(loaded), simulated(result))


@pytest.mark.parametrize("name", ["gate", "growth", "levels", "linear", "drawn growth", "drawn smooths"])
def test_everything_public_is_the_same_or_needs_the_rows(name, tmp_path):
    result = fitted(name)
    loaded, refused = reloaded(result, tmp_path), set()
    arguments = {**OF_ROWS, "profile": result.names[:1], "aligned": (result,)}
    for member in sorted({each for each in dir(result) if not each.startswith(("_", "plot"))} - UNCOMPARED):

        def ask(each, member=member):
            value = getattr(each, member)
            return value(*arguments.get(member, ())) if callable(value) else value

        try:
            found = outcome(ask, loaded)
        except NoRowsError as error:
            assert "loaded from a file" in str(error)
            refused.add(member)
        except TypeError:  # it takes arguments
            assert member in {*questions(result), "lr_test"}
        else:
            assert_same(found, outcome(ask, result))
    assert {"fitted", "residuals", "predict", "check"} <= refused
    assert not refused & {
        "components",
        "class_sizes",
        "entropy",
        "proportions",
        "icl",
        "edf",
        "message",
        "gate",
    }


@pytest.mark.parametrize("name", ["centiles", "drawn smooths"])
def test_plots(name, tmp_path):
    figure = pytest.importorskip("matplotlib.figure")
    loaded, drawn = reloaded(fitted(name), tmp_path), set()
    for member in (each for each in dir(loaded) if each.startswith("plot")):
        try:
            assert isinstance(getattr(loaded, member)(), figure.Figure)
            drawn.add(member)
        except NoRowsError:
            pass
    assert drawn >= {"plot_terms", *["plot_trace", "plot_posterior"] * hasattr(loaded, "draws")}
    assert isinstance(loaded.plot_worm(new=visits(80, 1)), figure.Figure)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(family, tmp_path):
    own = FAMILIES[family]
    response, options = (
        ("wins", {"trials": "tries"}) if own.has_trials else ("count" if own.discrete else "size", {})
    )
    fit = ex.mle(f"{response} ~ x", visits(), family=family, **options)
    loaded = reloaded(fit, tmp_path)
    for ask in (simulated, lambda r: r.summary(), lambda r: r.predict(NEW, interval="prediction")):
        assert_same(ask(loaded), ask(fit))


@pytest.mark.parametrize(("random", "unit", "origin"), [("~ t", 3600, 1.7e9), ("~ t + I(t**2)", 1, 2005)])
def test_limits_do_not_depend_on_the_origin_of_a_random_slope(random, unit, origin, tmp_path):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(80), 5)
    t, effects = rng.integers(0, 12, len(ids)), rng.normal(0, [1, 0.1], (80, 2))[ids]
    near = pd.DataFrame({"id": ids, "t": t, "y": effects[:, 0] + t * effects[:, 1] + rng.normal(size=len(t))})
    far = near.assign(t=origin + unit * t)
    plain, fit = (ex.mle("y ~ t", data, group="id", random=random) for data in (near, far))
    expected = plain.predict(near, given=near, interval="prediction")
    for each in fit, reloaded(fit, tmp_path):
        np.testing.assert_allclose(each.predict(far, given=far, interval="prediction"), expected, atol=3e-5)


def test_arrays(tmp_path):
    data, new = visits(), {"new": matrix(NEW), "scale": matrix(NEW, "z")}
    given = {"family": "normal", "scale": matrix(data, "z"), "censor": (None, np.full(len(data), 30.0))}
    for estimator, options in (ex.mle, {}), (ex.gibbs, SHORT):
        result = estimator(data["y"].to_numpy(), matrix(data), **given, **options)
        loaded = reloaded(result, tmp_path)
        assert_same(loaded.summary(), result.summary())
        assert_same(
            loaded.predict(**new, interval="prediction"), result.predict(**new, interval="prediction")
        )
        with pytest.raises(ValueError, match="their own limits"):
            loaded.predict(**new, observed=True)


def test_the_draws_alone_go_to_arviz(tmp_path):
    pytest.importorskip("arviz")
    loaded = reloaded(fitted("linear"), tmp_path)
    exported = loaded.to_arviz(log_likelihood=False, predictive=False)
    np.testing.assert_array_equal(exported.posterior["x"], loaded.draws["x"])
    with pytest.raises(NoRowsError, match="log_likelihood=False"):
        loaded.to_arviz()


def test_metropolis(tmp_path):
    posterior = ex.metropolis(lambda p: -p @ p / 2, {"a": 0, "b": 1}, bounds={"b": (0, None)}, **SHORT)
    loaded = reloaded(reloaded(posterior, tmp_path), tmp_path)
    assert type(loaded) is type(posterior)
    for ask in (lambda r: r.summary(), lambda r: r.draws, lambda r: r.warmup_draws, lambda r: r.message):
        assert_same(ask(loaded), ask(posterior), 0)


def test_a_profile_has_the_levels_that_were_asked_for(tmp_path):
    fit = ex.mle("y ~ x", visits(), family="t")
    expected = fit.conf_int(0.5)
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded.conf_int(0.5), expected)
    with pytest.raises(NoRowsError, match=r'level 0.8 .* 0.5, 0.9, 0.95, 0.99, and method="wald"'):
        loaded.summary(0.8)


def test_likelihood_ratios(tmp_path):
    larger = fitted("classes")
    smaller = ex.mixture("y ~ 1", visits(), k=2, family="t", group="id")
    assert_same(reloaded(larger, tmp_path).lr_test(reloaded(smaller, tmp_path)), larger.lr_test(smaller))
    with pytest.raises(ValueError, match="different data"):
        reloaded(larger, tmp_path).lr_test(ex.mixture("y ~ 1", visits(seed=2), k=2, family="t", group="id"))


@pytest.mark.parametrize("name", MODELS)
def test_no_row_is_in_the_file(name):
    content, data = saved(name), visits()
    assert b"secret" not in content
    # A smooth's knots and range are values of its covariate.
    for column in (
        "y",
        "size",
        "w",
        "stop",
        "entry",
        "age",
        *["x", "z"] * (not len(getattr(fitted(name), "edf", ()))),
    ):
        for value in data[column].to_numpy():
            assert value.tobytes() not in content
            assert repr(float(value)).encode() not in content


@pytest.mark.parametrize("name", ["growth", "survival", "own limits", "linear", "drawn growth"])
def test_size_does_not_grow_with_rows_or_groups(name, tmp_path):
    MODELS[name](visits(1200)).save(large := tmp_path / "large")
    assert large.stat().st_size < 1.05 * len(saved(name))


def test_messages_lose_their_rows(tmp_path):
    data = visits().assign(count=lambda d: (d["count"] + 1) * (d["site"] != "a"))
    data = data.assign(filled=np.where(data["size"] < 2.5, 0.1, data["size"]))
    separated = ex.mle("count ~ site", data, family="poisson")
    results = {
        "secret-row": [
            separated,
            separated.delta(lambda p: p[1]),
            ex.gibbs("count ~ site", data, family="poisson", **SHORT),
        ],
        "nearer": [ex.mixture("filled ~ x", data, k=2, family="normal")],
    }
    for words, some in results.items():
        for result in some:
            assert words in result.message
            loaded = reloaded(result, tmp_path)
            assert words.encode() not in (tmp_path / "model.estimix").read_bytes()
            assert not loaded.converged
            assert loaded.message[:40] == result.message[:40]
            assert_same(loaded.summary().to_frame(), result.summary().to_frame())


def test_the_check_of_the_rows_is_still_reported(tmp_path):
    fit = ex.mle("y ~ x", visits(), family="normal")
    assert "does not fit" in reloaded(fit, tmp_path).message == fit.message
