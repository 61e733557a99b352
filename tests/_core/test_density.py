"""The density kernel against mpmath, on every CPU level."""

import platform
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimix._core import dispatch
from estimix._core.families import density
from tests.reference import cases

pytestmark = pytest.mark.usefixtures("level")


def arrays(*values):
    return [np.array(value, dtype=float, ndmin=1) for value in values]


def exact(x, df, skew, loc, scale):
    z = (x - loc) / scale
    constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2
    skewing = mp.log(2 * mp.ncdf(skew * z)) if skew * z < 1e3 else mp.log(2)
    return constant - (df + 1) / 2 * mp.log1p(z * z / df) + skewing - mp.log(scale)


@pytest.mark.parametrize("case", cases("stn", lambda case: "logpdf" in case["expect"]))
def test_reference_values(case):
    call = case["call"]
    got = density.log_density(*arrays(call["z"], float(call["df"]), call["skew"], 0, 1))
    assert_allclose(got, case["expect"]["logpdf"], rtol=case["rtol"], atol=case["atol"])


@mp.workdps(60)
def test_every_argument_may_vary():
    rng = np.random.default_rng(0)
    n = 300  # more than a block, and not whole registers
    point = [rng.normal(0, 5, n), 10 ** rng.uniform(-3, 18, n), rng.normal(0, 3, n), rng.normal(size=n)]
    point.append(10 ** rng.uniform(-2, 2, n))
    want = [float(exact(*map(mp.mpf, row))) for row in zip(*point, strict=True)]
    assert_allclose(density.log_density(*point), want, rtol=1e-14, atol=1e-14)


@mp.workdps(60)
def test_extreme_values():
    got = density.log_density(*arrays([1e200, 1e308, np.inf, -np.inf, np.nan], 0.01, 2, 0, 1))
    want = [float(exact(mp.mpf(x), mp.mpf(0.01), 2, 0, 1)) for x in (1e200, 1e308)]
    assert_allclose(got, [*want, -np.inf, -np.inf, np.nan], rtol=1e-14)
    assert_array_equal(density.log_density(*arrays([-1e200, np.inf], np.inf, 0, 0, 1)), -np.inf)


@pytest.mark.parametrize("df", [0.3, 4, 31, 33, 1e4, 1e18])
@pytest.mark.parametrize(("x", "skew"), [(0.4, 1.5), (-3, 2), (40, -9), (7, 0)])
@mp.workdps(120)
def test_derivatives(x, df, skew):
    point = [mp.mpf(value) for value in (df, skew, 0.1, 1.3)]
    unit = np.eye(4, dtype=int)

    def derivative(orders):
        return float(mp.diff(lambda *p: exact(mp.mpf(x), *p), point, orders.tolist(), h=mp.mpf(10) ** -15))

    arguments = arrays(x, df, skew, 0.1, 1.3)
    assert_allclose(density.derivatives(*arguments, 1)[0], [derivative(a) for a in unit], rtol=1e-11)
    want = [[derivative(a + b) for b in unit] for a in unit]
    assert_allclose(density.derivatives(*arguments, 2)[0], want, rtol=1e-10, atol=1e-75)


def test_derivatives_far_out_are_right_or_nan():
    def at(x, df, order):
        return density.derivatives(*arrays(x, df, 2, 0, 1), order)[0]

    assert_allclose(at(1e100, np.inf, 1), [0, 0, 1e100, 1e200])
    assert_array_equal(at(1e100, np.inf, 2)[0], 0)
    assert_allclose(at(1e149, 4.0, 1)[2:], [5e-149, 4])
    assert np.isnan(at(1e200, 4.0, 1)).all()


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="reads Linux's list of x86 features",
)
def test_the_cpus_features_are_those_that_linux_lists():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    asked = dispatch.REQUIREMENTS["avx512"] - set(dispatch.SAVED)
    assert dispatch.features() & asked == listed & asked
    assert ("avx2" in dispatch.available()) == (dispatch.REQUIREMENTS["avx2"] & asked <= listed)
    assert ("avx512" in dispatch.available()) == (asked <= listed)


def test_unknown_level_is_refused():
    with pytest.raises(ValueError, match="ESTIMIX_CPU"):
        dispatch.use("avx3")
