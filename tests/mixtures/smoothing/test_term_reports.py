"""What a fit says about its smooth terms: values, tests, notes and plots."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimix as ex
from estimix.mixtures.terms.significance import Modes, term_test

N = 500


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.random((N, 4)), columns=["x", "z", "a", "b"])
    d["g"], d["site"], d["noise"] = rng.choice(["$p$", "<q>"], N), rng.integers(0, 15, N), rng.normal(size=N)
    d["effect"] = rng.normal(size=15)[d.site]
    d["y"] = np.sin(6 * d.x) * (d.g == "<q>") + d.z * d.a + d.a * d.b + d.effect + 0.3 * d.noise
    return d


@pytest.fixture(scope="module")
def fit(data):
    formula = "y ~ s(x, by=g, k=8) + s(z, by=a, k=5) + te(a, b, k=4) + re(site)"
    return ex.mle(formula, data, scale="~ s(sqrt(x), k=5)")


def test_terms_add_up_to_the_predictor(fit, data):
    new = data.head(20).assign(site=[99, *data.site[1:20]], z=[*data.z[:19], np.nan])
    names = ["s(x, by=g, k=8)", "s(z, by=a, k=5)", "te(a, b)", "re(site)"]
    total = sum(fit.term(name, new).estimate for name in names)
    assert_allclose(total + fit.location[0] @ [np.ones(20), new.g == "<q>"], fit.predict(new))
    logs = fit.scale[0, 0] + fit.term("scale", data).estimate
    assert_allclose(logs, 2 * np.log(fit.sigma[0]))


def test_grids_are_in_the_datas_own_units(fit, data):
    for name in ("scale", "te(a, b)", "s(x, by=g, k=8)", "re(site)"):
        table = fit.term(name)
        assert_allclose(table, fit.term(name, table.index.to_frame()), atol=1e-9)
    assert fit.term("scale").index[[0, -1]].tolist() == [data.x.min(), data.x.max()]
    slopes = fit.term("s(z, by=a, k=5)")
    assert_allclose(slopes, fit.term("s(z, by=a, k=5)", {"z": slopes.index, "a": np.ones(len(slopes))}))


def test_a_terms_error_is_the_predictions_when_it_is_the_whole_model(data):
    fit = ex.mle("y ~ 0 + s(x)", data)
    term, limits = fit.term("s(x)", data), fit.predict(data, interval="confidence")
    assert_allclose(term[["estimate", "lower", "upper"]], limits)


def test_the_summary_has_a_line_a_curve_in_every_markup(fit):
    table, summary = fit.smooths, fit.summary(method="wald")
    assert table.index.tolist() == fit.edf.index.tolist()
    assert (table.p < 1e-3).tolist() == [False, True, True, True, True, False]
    assert summary.to_text().count("s(x, by=g, k=8)") == 2
    assert "[&lt;q&gt;]" in summary.to_html()
    assert r"{[}\$p\${]}" in summary.to_latex()
    assert "basis" not in summary.to_text()


@pytest.mark.parametrize(("lines", "strengths"), [(1, np.arange(1.0, 19) ** -4), (0, np.ones(60))])
def test_p_values_are_uniform_under_the_null(lines, strengths):
    rng = np.random.default_rng(2)
    draws = rng.normal(size=(400, lines + len(strengths)))
    p = np.array(
        [
            term_test(z[:lines], np.eye(lines), Modes(strengths, z[lines:] ** 2, 1, 30), math.inf)[1]
            for z in draws
        ]
    )
    for level in (0.05, 0.2):
        assert stats.binomtest(int((p < level).sum()), len(p), level).pvalue > 0.01


def test_a_small_basis_is_named_and_the_advice_cures_it(data):
    wavy = data.assign(y=np.sin(20 * data.x) + data.z + 0.5 * data.noise)
    notes = ex.mle("y ~ s(x, k=6) + s(z)", wavy).summary().notes
    note = next(note for note in notes if "basis" in note)
    assert note.startswith("The basis of location[0]:s(x, k=6)")
    assert "k=12" in note
    assert "basis" not in str(ex.mle("y ~ s(x, k=12) + s(z)", wavy))


def test_the_plot_draws_what_term_gives(fit):
    by, _, surface, slices, effects, scale, _ = fit.plot_terms(level=0.9).axes
    assert [text.get_text()[:5] for text in by.get_legend().get_texts()] == [r"\$p\$", "<q> ("]
    table = fit.term("scale", level=0.9)
    assert_allclose(scale.lines[0].get_xydata(), np.c_[table.index, table.estimate])
    assert_allclose(scale.collections[0].get_paths()[0].vertices[:, 1].max(), table.upper.max())
    assert_allclose(effects.lines[0].get_ydata(), np.sort(fit.term("re(site)").estimate))
    assert (surface.get_xlabel(), surface.get_ylabel(), len(slices.collections)) == ("a", "b", 3)


def test_charts_hold_re_at_the_population_value(data):
    fit = ex.mle("y ~ s(x) + re(site)", data)
    for at, site in (({}, -1), ({"site": 3}, 3)):
        x, y = fit.plot_centiles("x", [50], at=at).axes[0].lines[0].get_data()
        assert_allclose(y, fit.predict({"x": x, "site": np.full(len(x), site)}))
    assert len(fit.plot().axes) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, d: f.term("location"), "could be any of"),
        (lambda f, d: f.term("s(w)"), "not among the terms"),
        (lambda f, d: f.term("scale", {"x": [9]}), "extrapolate=True"),
        (lambda f, d: ex.mle("y ~ x", d).plot_terms(), r"no s\(\), te\(\) or re\(\)"),
    ],
)
def test_errors_name_the_cause(call, message, fit, data):
    with pytest.raises(ValueError, match=message):
        call(fit, data)


def test_the_sd_of_re_is_that_of_a_balanced_analysis_of_variance():
    rng = np.random.default_rng(1)
    y = 10 * (rng.normal(size=(30, 1)) + rng.normal(size=(30, 8)))
    fit = ex.mle("y ~ re(g)", {"y": y.ravel(), "g": np.arange(240) // 8})
    expected = math.sqrt(y.mean(axis=1).var(ddof=1) - y.var(axis=1, ddof=1).mean() / 8)
    assert fit.smooths.sd.item() == pytest.approx(expected, rel=0.01)
