"""Clusters in several ways."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.panels import panel
from tests.reference import frame

WAYS, SLOPES = ["firm", "year"], ["value", "capital"]
EFFECTS = "inv ~ value + capital + C(firm) + C(year)"


def by_pairs(influence, ways):
    """Inclusion and exclusion, from the matrices of which rows share a cluster."""
    total = 0
    for subset in range(1, 2 ** ways.shape[1]):
        chosen = ways.iloc[:, [at for at in range(ways.shape[1]) if subset >> at & 1]].to_numpy()
        count, same = len(np.unique(chosen, axis=0)), (chosen[:, None] == chosen).all(axis=2)
        total -= (-1) ** chosen.shape[1] * count / (count - 1) * influence.T @ same @ influence
    return total


def test_matches_sandwich():
    """The values are those of vcovCL(fit, cluster = ~ firm + year), in R's sandwich."""
    d = frame("Grunfeld.csv")
    fit = ex.ols("inv ~ value + capital", d, cluster=WAYS)
    assert_allclose(fit.se, [19.716680683803, 0.016395149450, 0.079543189287], rtol=1e-8)
    assert fit.wald_test(SLOPES).df_resid == 9 and "10 by 20 clusters" in str(fit.summary())
    logit = ex.mle("I(inv > 60) ~ log(value)", d, family="binomial", cluster=WAYS, penalty=False)
    assert_allclose(logit.se, [2.64508144324, 0.40291025318], rtol=1e-6)


def test_slopes_beside_the_clusters_dummies_keep_their_errors():
    """R gives these for the slopes, and NaN for some of the dummies."""
    fit = ex.ols(EFFECTS, frame("Grunfeld.csv"), cluster=WAYS)
    assert_allclose(fit.se[SLOPES], [0.01280936, 0.05022377], rtol=1e-6)
    assert np.linalg.eigvalsh(fit.cov / np.outer(fit.se, fit.se))[0] > -1e-10
    assert "C(firm)[T.2]" in fit.message and "'value'" not in fit.message


@pytest.mark.parametrize("ways", [WAYS, [*WAYS, "other"]])
def test_every_estimator_has_the_same_sandwich(ways):
    d = panel(years=12)
    X = np.column_stack([np.ones(len(d)), d.x])
    fit = ex.ols("y ~ x", d, cluster=ways)
    want = by_pairs(np.linalg.pinv(X).T * fit.residuals.to_numpy()[:, None], d[ways])
    assert_allclose(fit.cov, want * (len(d) - 1) / (len(d) - 2))

    def errors(b, d):
        return d.y.to_numpy() - X @ b[:2]

    others = [
        ex.gmm("y ~ x", d, cluster=ways),
        ex.gmm(lambda b, d: X * errors(b, d)[:, None], d, start=[0, 0], cluster=ways),
        ex.mle(lambda b, d: -(errors(b, d) ** 2) / 2, d, start=[0, 0], cluster=ways),
        ex.mle("y ~ x", d, family="normal", cluster=ways, penalty=False),
        ex.select("y ~ x", d, k=[1], family="normal", cluster=ways, penalty=False, progress=False).best,
    ]
    for other in others:
        assert_allclose(other.covariance[:2, :2], want, rtol=1e-5)
        assert "30 by 12" in str(other.summary())


def test_instruments():
    d = panel(years=12)
    X, Z = (np.column_stack([np.ones(len(d)), d[each]]) for each in (["x"], ["z1", "z2"]))
    first = ex.gmm("y ~ 1 + [x ~ z1 + z2]", d, method="2sls", cluster=WAYS)
    residuals = first.residuals.to_numpy()[:, None]
    assert_allclose(first.cov, by_pairs(np.linalg.pinv(Z @ np.linalg.pinv(Z) @ X).T * residuals, d[WAYS]))
    weighted = X.T @ Z @ np.linalg.inv(by_pairs(Z * residuals - (Z * residuals).mean(axis=0), d[WAYS])) @ Z.T
    second = ex.gmm("y ~ 1 + [x ~ z1 + z2]", d, cluster=WAYS)
    assert_allclose(second.params, np.linalg.solve(weighted @ X, weighted @ d.y))
    with pytest.raises(ValueError, match="more clusters than moments, and there are 3 for 3.*'2sls'"):
        ex.gmm("y ~ 1 + [x ~ z1 + z2]", d[d.year < 3], cluster=WAYS)


def test_a_negative_variance_gives_way_to_the_larger_one_way_variance():
    firm, year = np.divmod(np.arange(36), 6)
    d = {"firm": firm, "year": year, "y": (-1.0) ** (firm + year) + firm / 10 + year / 20}
    assert by_pairs((d["y"] - d["y"].mean())[:, None], pd.DataFrame(d)[WAYS]) < 0
    fit = ex.ols("y ~ 1", d, cluster=WAYS)
    assert_allclose(fit.se, ex.ols("y ~ 1", d, cluster="firm").se)
    assert "not positive definite" in fit.message and fit.message in fit.summary().notes


def test_a_repair_is_free_of_units_and_order():
    d, formula = panel(firms=6, years=5), "y ~ x + w + z1 + z2"
    fit = ex.ols(formula, d, cluster=WAYS)
    moved = ex.ols(formula, d.assign(x=1e6 * d.x + 1e7).iloc[::-1], cluster=WAYS[::-1])
    assert "not positive definite" in fit.message
    assert_allclose(moved.se[1:] * [1e6, 1, 1, 1], fit.se[1:], rtol=1e-7)


@pytest.mark.parametrize("estimator", [ex.ols, ex.gmm, ex.mle])
def test_frequency_weights_are_repeated_rows(estimator):
    d = panel()
    fit = estimator("y ~ x", d, cluster=WAYS, weights="weight", freq_weights="count")
    want = estimator("y ~ x", d.loc[d.index.repeat(d["count"])], cluster=WAYS, weights="weight")
    assert_allclose(fit.se, want.se, rtol=1e-4)


def test_ways_of_writing_the_clusters():
    d = panel()
    want, indexed = ex.ols("y ~ x", d, cluster=WAYS).se, d.set_index(WAYS)
    for given in (("year", "firm"), d[WAYS].iloc[::-1], d[WAYS].to_numpy(), [d.firm.astype(str), "year"]):
        assert_allclose(ex.ols("y ~ x", d, cluster=given).se, want)
    for given in (WAYS, indexed.index):
        assert_allclose(ex.ols("y ~ x", indexed, cluster=given).se, want)
    for given in (["sector"], ["firm", "sector"], ["sector", "sector"]):  # firms lie within sectors
        assert_allclose(ex.ols("y ~ x", d, cluster=given).se, ex.ols("y ~ x", d, cluster="sector").se)
    assert ex.ols("y ~ x", d.assign(year=d.year.where(d.year > 0)), cluster=WAYS).nobs == (d.year > 0).sum()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["firm", "yaer"], "Did you mean 'year'"),
        (["firm", "one"], "'one'.*two clusters"),
        (WAYS * 5, "limit of 8"),
    ],
)
def test_bad_ways(given, message):
    with pytest.raises(ValueError, match=message):
        ex.ols("y ~ x", panel().assign(one=1), cluster=given)


def test_the_bootstrap_of_clusters_is_refused():
    fit = ex.ols("y ~ x", panel(), cluster=WAYS)
    with pytest.raises(ValueError, match="several ways"):
        fit.bootstrap(10)
    assert "ignores" in str(fit.bootstrap(10, method="cases", seed=0, threads=1))


@pytest.mark.parametrize("spelt", ["carb + gear", "~carb+gear", "carb, gear"])
def test_ways_written_as_a_formula_get_our_spelling(spelt):
    with pytest.raises(ValueError, match=r"cluster=\['carb', 'gear'\]"):
        ex.ols("mpg ~ hp", ex.datasets.mtcars(), cluster=spelt)


def test_a_cluster_that_is_typed_in_two_ways_is_refused():
    cars = ex.datasets.mtcars().assign(firm=["Acme", " Acme ", "Bolt", "Cog"] * 8)
    for cluster in ("firm", cars.firm.tolist(), ["gear", "firm"]):
        with pytest.raises(ValueError, match="'Acme' and ' Acme ', which differ only"):
            ex.ols("mpg ~ hp", cars, cluster=cluster)
    declared = ex.ols("mpg ~ hp", cars, cluster=cars.firm.astype("category"))
    assert_allclose(declared.se, ex.ols("mpg ~ hp", cars, cluster=np.arange(32) % 4).se)
