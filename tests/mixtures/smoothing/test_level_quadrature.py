"""``re`` of one factor has the marginal likelihood itself: against glmer, and a sum over a fine grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from estimix.mixtures.levels import rules
from tests import reference
from tests.many_levels import many_levels

PANEL = reference.frame("quadrature.csv")
LINE = " ~ x + z + re(g)"
GLMER = {
    "binary": ("binary" + LINE, {"family": "binomial"}),
    "few levels": ("binary" + LINE, {"family": "binomial"}),
    "trials": ("successes" + LINE, {"family": "binomial", "trials": "exposure"}),
    "count": ("count" + LINE + " + offset(log(exposure))", {"family": "poisson"}),
}


@pytest.mark.parametrize("case", reference.cases("quadrature"))
def test_agrees_with_glmer(case):
    formula, options = GLMER[case["id"]]
    fit = ex.mle(formula, PANEL[PANEL.g <= case["levels"]], **options)
    assert fit.converged
    assert np.abs((fit.location[0] - case["location"]) / case["se"]).max() < 0.01
    assert_allclose(fit.location_se[0], case["se"], rtol=5e-3)
    assert_allclose(fit.smooths["sd"], case["sd"], rtol=2e-3)
    assert_allclose(fit.marginal_loglik, case["loglik"], atol=0.01)


D = many_levels(np.random.default_rng(4), 60, 3, sd=2)
D = D.assign(n=1 + D.index % 2, spread=D.spread + (D.y - D.u) * D.u / 4)
X = D.x.to_numpy()[:, None]


def column(name):
    return D[name].to_numpy()[:, None]


def tobit(p, u):
    z = (np.maximum(column("y"), 0) - p[0] - p[1] * X - u) / (sigma := np.exp(p[2] / 2))
    return np.where(column("y") <= 0, special.log_ndtr(z), -(z**2 + np.log(2 * np.pi * sigma**2)) / 2)


def truncated(p, u):
    mean, sigma = p[0] + p[1] * X + u, np.exp(p[2] / 2)
    return stats.norm.logpdf(column("y"), mean, sigma) - special.log_ndtr((mean - D.y.min() + 0.1) / sigma)


def inflated(p, u):
    chance, y = special.expit(p[2] + u), column("inflated")
    return np.log(chance * (y == 0) + (1 - chance) * stats.poisson.pmf(y, np.exp(p[0] + p[1] * X)))


def binary(p, u):
    return special.log_expit((2 * column("binary") - 1) * (p[0] + p[1] * X + u))


# The formula, the options, and the rows' log-densities from the parameters and the effects.
TWINS = {
    "counted rows": (
        "binary ~ x + re(g)",
        {"family": "binomial", "freq_weights": "n"},
        lambda p, u: column("n") * binary(p, u),
    ),
    "censored, by group": ("y ~ x + re(g)", {"censor": (0, None), "group": "g"}, tobit),
    "truncated": ("y ~ x + re(g)", {"truncate": (D.y.min() - 0.1, None)}, truncated),
    "zero": ("inflated ~ x", {"family": "poisson", "zero": "~ re(g)"}, inflated),
    "t": (
        "heavy ~ x + re(g)",
        {"family": "t", "df": 4},
        lambda p, u: stats.t.logpdf((column("heavy") - p[0] - p[1] * X - u) / np.exp(p[2] / 2), 4) - p[2] / 2,
    ),
}


def level_logliks(density, point, step=0.15):
    """The last entries of ``point`` are the log sds."""
    z = np.arange(-6, 6, step)
    logs = density(point, np.exp(point[-1]) * z).reshape(60, 3, -1).sum(axis=1)
    return special.logsumexp(logs + stats.norm.logpdf(z) + np.log(step), axis=1)


def differentiated(function, point, step=2e-3):
    """Each level's scores, and the information."""
    moves, size = step * np.eye(len(point)), len(point)
    middle, (up, down) = (
        function(point),
        ([function(point + side * move) for move in moves] for side in (1, -1)),
    )
    bends = np.sum(np.add(up, down) - 2 * middle, axis=1)
    hessian = np.diag(bends)
    for a, b in zip(*np.tril_indices(size, -1), strict=True):
        both = sum(function(point + side * (moves[a] + moves[b])) - middle for side in (1, -1)).sum()
        hessian[a, b] = hessian[b, a] = (both - bends[a] - bends[b]) / 2
    return np.subtract(up, down) / (2 * step), -hessian / step**2


def assert_is_maximum(fit, function, tolerance):
    point = np.append(fit.estimates, np.log(fit.smooths["sd"]))
    scores, information = differentiated(function, point)
    covariance = np.linalg.inv(information)
    errors = np.sqrt(covariance.diagonal())
    assert fit.converged
    assert_allclose(fit.marginal_loglik, function(point).sum(), atol=tolerance)
    assert np.abs(covariance @ scores.sum(axis=1) / errors).max() < 2 * tolerance
    assert_allclose(fit.se, errors[: len(fit.se)], rtol=2 * tolerance)


@pytest.mark.parametrize("name", TWINS)
def test_is_the_maximum_of_the_integral(name):
    formula, options, density = TWINS[name]
    assert_is_maximum(ex.mle(formula, D, **options), lambda point: level_logliks(density, point), 2e-3)


def test_one_factor_in_location_and_scale():
    """Given the scale's effect, that of the location has a closed form."""
    y, x = (D[name].to_numpy().reshape(60, 3, 1) for name in ("spread", "x"))
    z = np.arange(-6, 6, 0.2)

    def function(p):
        errors, variance = y - p[0] - p[1] * x, np.exp(p[2] + np.exp(p[4]) * z)
        mean, between = errors.mean(axis=1), variance + 3 * np.exp(2 * p[3])
        squares = 3 * errors.var(axis=1) / variance + 3 * mean**2 / between
        logs = -(squares + np.log((2 * np.pi) ** 3 * variance**2 * between)) / 2
        return special.logsumexp(logs + stats.norm.logpdf(z) + np.log(0.2), axis=1)

    assert_is_maximum(ex.mle("spread ~ x + re(g)", D, scale="~ re(g)"), function, 0.02)


def test_the_sandwich_is_that_of_the_levels_integrals():
    fit = ex.mle("binary ~ x + re(g)", D, family="binomial", cov="sandwich")
    point = np.append(fit.estimates, np.log(fit.smooths["sd"]))
    scores, information = differentiated(lambda point: level_logliks(binary, point), point)
    influence = np.linalg.solve(information, scores)[:2]
    assert_allclose(fit.se, np.sqrt((influence**2).sum(axis=1) * 60 / 59), rtol=5e-3)


def test_weights_count_for_their_effective_rows():
    fit = ex.mle("binary ~ x + re(g)", D, family="binomial", weights="w")
    weights = column("w") * D.w.sum() / (D.w**2).sum()
    point = np.append(fit.estimates, np.log(fit.smooths["sd"]))
    scores, _ = differentiated(lambda point: level_logliks(lambda p, u: weights * binary(p, u), point), point)
    assert_allclose(scores.sum(axis=1), 0, atol=5e-3)


def test_a_profile_is_that_of_the_integral():
    fit = ex.mle("binary" + LINE, PANEL, family="binomial")
    test = fit.lr_test(ex.mle("binary ~ x + re(g)", PANEL, family="binomial"))
    held = fit.model.profile_point(fit, "location[0]:z", 0.0, None)
    assert_allclose(2 * (fit.objective - held[0]), test.statistic, atol=5e-3)


def test_a_smooth_that_stays_straight_changes_nothing():
    line, curve = (ex.mle(f"binary ~ x + {z} + re(g)", PANEL, family="binomial") for z in ("z", "s(z)"))
    assert curve.converged
    assert_allclose(curve.smooths["sd"].dropna(), line.smooths["sd"], rtol=1e-3)
    assert_allclose(curve.fitted, line.fitted, atol=1e-3)


def test_many_rows_keep_the_bound_with_the_integrals_value():
    data = many_levels(np.random.default_rng(0), 60, 60, sd=0.7)
    fit = ex.mle("binary ~ x + re(g)", data, family="binomial")
    u, (a, b) = fit.smooths["sd"].iloc[0] * (z := np.arange(-6, 6, 0.1)), fit.estimates
    sign, x = (each.to_numpy().reshape(60, 60, 1) for each in (2 * data.binary - 1, data.x))
    logs = special.log_expit(sign * (a + b * x + u)).sum(axis=1) + stats.norm.logpdf(z) + np.log(0.1)
    assert fit.solution.levels.effects.order == 0
    assert_allclose(fit.marginal_loglik, special.logsumexp(logs, axis=1).sum(), atol=1e-3)


def test_the_marginal_loglik_is_saved(tmp_path):
    fit = ex.mle("binary" + LINE, PANEL[PANEL.g <= 45], family="binomial")
    fit.save(tmp_path / "fit")
    loaded = ex.load(tmp_path / "fit")
    assert loaded.marginal_loglik == fit.marginal_loglik < fit.loglik
    assert_allclose(loaded.predict(PANEL, interval="confidence"), fit.predict(PANEL, interval="confidence"))


def test_too_few_nodes_are_not_converged(monkeypatch):
    monkeypatch.setitem(rules.ORDERS, 1, (5, 8))
    with pytest.warns(ex.ConvergenceWarning, match="still changes at the finest quadrature.*gibbs"):
        assert not ex.mle("binary" + LINE, PANEL, family="binomial").converged


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("binary" + LINE + " + re(h)", {"k": 1, "family": "binomial"}, "several re"),
        ("gated ~ x", {"k": 2, "family": "normal", "gate": "~ re(g)"}, "a mixture needs"),
    ],
)
def test_a_biased_bound_is_not_converged(formula, options, cause):
    assert ex.mixture(formula, many_levels(np.random.default_rng(0), 300, 2), **options).converged
    with pytest.warns(ex.ConvergenceWarning, match=rf"re\(g\).*too few rows.*{cause}.*Use gibbs"):
        assert not ex.mixture(
            formula, many_levels(np.random.default_rng(0), 300, 2, sd=3), **options
        ).converged


@pytest.mark.slow
def test_a_slight_bias_in_an_sd_does_not_fail_a_large_fit():
    rng = np.random.default_rng(1)
    d = {"g": np.repeat(np.arange(8000), 5), "h": rng.integers(0, 60, 40_000)}
    d["y"] = rng.poisson(np.exp(0.5 * rng.normal(size=8000)[d["g"]] + 0.4 * rng.normal(size=60)[d["h"]]))
    fit = ex.mle("y ~ re(g) + re(h)", d, family="poisson")
    assert fit.converged
    exact = ex.mle("y ~ re(g) + C(h)", d, family="poisson")  # one factor, so by quadrature
    assert_allclose(fit.smooths["sd"].iloc[0], exact.smooths["sd"].item(), rtol=0.03)


def test_a_biased_mode_is_not_converged():
    with pytest.warns(ex.ConvergenceWarning, match="too few events.*Use gibbs"):
        assert not ex.mle("binary" + LINE, PANEL[PANEL.g <= 100], family="binomial", cov="opg").converged
