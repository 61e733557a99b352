"""Wald tests of a whole term."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.panels import panel

D = panel().assign(kind=lambda d: np.where(d.firm < 15, "a", "b"))


@pytest.mark.parametrize(
    ("larger", "term", "smaller"),
    [
        ("x + C(year)", "C(year)", "x"),
        ("x + C(year)", "C(year) = 0", "x"),
        ("x + C(year)", {"C(year)": 0}, "x"),
        ("x*C(year)", "C(year)", "x + C(year):x"),
        ("x*C(year)", "C(year) : x", "x + C(year)"),
        ("x + w + kind + poly(z1, 2)", "poly(z1,2), w; kind", "x"),
        ("x + w + C(year, Treatment(2))", ["w", "C(year, Treatment(2))"], "x"),
        ("x + kind:C(year)", "kind:C(year)", "x"),
    ],
)
def test_is_the_f_test_of_nested_fits(larger, term, smaller):
    big, small = (ex.ols(f"y ~ {each}", D) for each in (larger, smaller))
    test, df = big.wald_test(term), small.df_resid - big.df_resid
    assert test.df == df
    assert_allclose(test.statistic, (small.rss - big.rss) / df / big.sigma**2)


@pytest.mark.parametrize(
    ("others", "term", "options"),
    [
        ("x + C(firm) + C(age)", "C(year)", {}),
        ("x + C(firm) + C(year)", "C(age)", {}),
        ("x + C(age)", "C(year)", {"absorb": "firm"}),
        ("x + C(year) + C(sector)", "C(age)", {"absorb": "firm"}),
        ("x + C(sector)", "C(firm)", {}),
        ("C(sector):x", "C(firm):x + C(year):big", {}),
    ],
)
def test_does_not_depend_on_which_dummies_were_dropped(others, term, options):
    d = D.assign(age=D.year + D.sector, y=D.y + 3 * D.year, big=1e9 * D.w)
    big, small = (ex.ols(f"y ~ {each}", d, **options) for each in (f"{others} + {term}", others))
    test, df = big.wald_test(term.split(" + ")), small.df_resid - big.df_resid
    assert test.df == df
    assert_allclose(test.statistic, (small.rss - big.rss) / df / big.sigma**2)
    if not options and "+" not in term:
        assert ex.mle(f"y ~ {others} + {term}", d).wald_test(term).df == df


def test_parts_and_components():
    d = D.assign(y=D.y + 20 * (D.z1 > 0))
    fit = ex.mixture("y ~ C(sector)", d, scale="~ C(sector) + kind", family="normal", n_starts=4, seed=0)
    for term, start in {
        "C(sector)": ("location[0]:C", "location[1]:C"),
        "location[1]:C(sector)": "location[1]:C",
        "scale:C(sector)": ("scale[0]:C", "scale[1]:C"),
        "kind": ("scale[0]:k", "scale[1]:k"),
    }.items():
        assert fit.wald_test(term) == fit.wald_test([name for name in fit.names if name.startswith(start)])
    assert fit.wald_test("location[0]:Intercept = location[1]:Intercept").df == 1


def test_what_is_no_term():
    fit = ex.gmm("y ~ C(sector) + C(firm) + [x ~ z1 + C(year)]", D, method="2sls")
    with pytest.raises(ValueError, match=r"every column of 'C\(sector\)' was dropped"):
        fit.wald_test("C(sector)")
    with pytest.raises(ValueError, match="no parameter"):
        fit.wald_test("C(year)")
