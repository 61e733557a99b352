"""A smooth scale, on rows that are awkward for one."""

import numpy as np
import pandas as pd
import pytest

import estimix as ex


@pytest.mark.parametrize("seed", [10, 27])
def test_a_small_pile_spoils_straight_curves_no_more_than_it_does_lines(seed):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.random(300), "y": np.maximum(rng.normal(size=300), -1.75)})
    assert ex.mle("y ~ s(x)", d, scale="~ s(x)").converged
    with pytest.warns(ex.ConvergenceWarning, match="rests on tied"):
        ex.mle("y ~ s(x)", d.assign(y=d.y.clip(-0.5)), scale="~ s(x)")


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ x"])
def test_the_scale_does_not_collapse_on_a_lone_row(formula):
    rng = np.random.default_rng(26)
    d = pd.DataFrame({"x": np.append(rng.random(199), 4), "y": rng.normal(size=200)})
    fit = ex.mle(formula, d, scale="~ s(x)")
    assert fit.converged
    assert 0.4 < np.ptp(fit.centiles({"x": [4]}, [16, 84]).values) < 10  # the truth is 2
    assert np.isfinite(fit.conf_int()).all(axis=None)


def test_smoothness_settles_where_the_scale_all_but_stands_for_the_skew():
    rng = np.random.default_rng(5)
    d = pd.DataFrame({"x": rng.random(300), "y": rng.random(300) ** 1.2})
    fit = ex.mle("y ~ s(x)", d, scale="~ s(x)", skew="~ s(x)", family="box-cox-t", df=np.inf)
    assert fit.converged
    assert fit.edf.sum() < 8
