import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from estimix.design import build_design, new_rows
from tests.reference import frame

TIED = pd.DataFrame({"x": [0, 0, 1, 1, 1, 1, 1, 2, 2, 3, 5, 8, 13, 21], "y": range(14)})
# From R 4.2.2: predict(ns(x, ...), c(-2, 0.5, 4, 30)), and lm on airquality.
NS = {
    "ns(x, 3": [
        [0.616287363426, -1.288600850800, 0.672313487374],
        [-0.146524446034, 0.311036504046, -0.162279915154],
        [0.0471151395438, 0.6183365854403, -0.3035036730360],
        [-0.880352644836, 0.368010075567, 1.512342569270],
    ],
    "ns(x, df=1": [[-0.0763603548321], [0.019090088708], [0.152720709664], [1.14540532248]],
    "ns(x, df=3, intercept=True": [
        [-0.638694821258, 0.646301325806, -0.335119205974],
        [-0.250479533830, 0.564338770300, -0.292522121539],
        [0.179104604773, 0.466160164309, -0.204735937110],
        [-0.833149692477, 0.348214429888, 1.486111036354],
    ],
    "ns(x, knots=[2, 5], lower_bound=1, upper_bound=13": [
        [0.604295696038, -1.435202278091, 0.830906582052],
        [0.100715949340, -0.239200379682, 0.138484430342],
        [0.0465689854072, 0.6192755535974, -0.3457687814288],
        [-2.963369963370, 0.663003663004, 3.300366300366],
    ],
}
OZONE = [
    5.47401228397,
    1.91584115348,
    56.80877225748,
    57.01650864683,
    67.64198310554,
    41.91328051779,
    3.62076327033,
]


@pytest.mark.parametrize("call", NS)
def test_ns_has_the_columns_of_r(call):
    design = build_design(f"y ~ 0 + {call}, extrapolation='extend')", TIED)
    built, _ = new_rows(design.encoders, {"x": [-2, 0.5, 4, 30]})
    assert_allclose(built["location"], NS[call], atol=1e-10)


def test_ns_places_its_knots_before_rows_are_dropped_as_r_does():
    fit = ex.ols("Ozone ~ ns(Temp, df=4) + ns(Solar_R, 2)", frame("airquality.csv"))
    assert_allclose(fit.estimates, OZONE, rtol=1e-9)


def test_ns_moves_a_knot_off_the_boundary():
    data = {"x": [0, 0, 0, 0, 0, 0, 1, 2, 3, 5, 8, 13], "y": range(12)}  # quartiles 0, 0.5 and 3.5
    moved, stated = (
        build_design(f"y ~ ns(x, {size})", data).blocks["location"].matrix
        for size in ("4", "knots=[0.0625, 0.5, 3.5]")
    )
    assert_allclose(moved, stated)
    with pytest.raises(ValueError, match="every knot falls on a boundary"):
        build_design("y ~ ns(np.floor(x / 8), 2)", data)


@pytest.mark.parametrize("basis", ["bs", "cr", "cs", "cc", "ns"])
@pytest.mark.parametrize("argument", ["x", "x.fillna(1)"])
def test_no_spline_extrapolates_unasked(basis, argument):
    fit = ex.ols(f"y ~ 0 + {basis}({argument}, df=3)", TIED)
    assert np.isfinite(fit.predict({"x": [0, 21]})).all()
    with pytest.raises(ValueError, match="144 is outside the fitted range, 0 to 21"):
        fit.predict({"x": [3, 144]})
    asked = ex.ols(f"y ~ 0 + {basis}({argument}, df=3, extrapolation='extend')", TIED)
    assert np.isfinite(asked.predict({"x": [144]})).all()


def test_stated_bounds_widen_the_range_and_give_a_period():
    assert np.isfinite(ex.ols("y ~ 0 + cr(x, df=3, upper_bound=30)", TIED).predict({"x": [30]})).all()
    cyclic = ex.ols("y ~ 0 + cc(x, df=3, lower_bound=0, upper_bound=24)", TIED)
    assert_allclose(*cyclic.predict({"x": [3, 27]}))
