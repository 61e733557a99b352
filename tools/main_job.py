"""Checks an installed estimix: fits a mixture to the athletes, and runs each other compiled routine once.

It needs only the run-time dependencies. An optional argument names the kernel that must have been chosen.
"""

import platform
import sys
import tempfile
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import estimix as ex


def check_mixture() -> float:
    """A small model, since emulated vector arithmetic is hundreds of times slower."""
    fit = ex.mixture("BMI ~ SSF + LBM", ex.datasets.ais(), scale="~ SSF", k=2, n_starts=10)
    assert fit.converged, fit.message
    assert np.isfinite(fit.location_se).all() and np.isfinite(fit.scale_se).all()
    assert_allclose(fit.loglik, -337.0238, atol=1e-3)  # every platform must reach the same maximum
    assert "LBM" in str(fit.summary())
    return fit.loglik


def check_distribution() -> None:
    z = np.linspace(-30, 30, 101)
    skew_normal = np.log(2 / np.pi) / 2 - z**2 / 2 + special.log_ndtr(2 * z)
    assert_allclose(ex.skewtnorm.logpdf(z, np.inf, 2), skew_normal, rtol=1e-13)
    assert_allclose(ex.skewtnorm.cdf(z, 4, 0), special.stdtr(4, z), rtol=1e-10)


def check_line() -> None:
    cars, line = ex.datasets.mtcars(), [30.09886054, -0.06822828]
    assert_allclose(ex.ols("mpg ~ hp", cars).params, line, rtol=1e-7)
    assert_allclose(ex.gibbs("mpg ~ hp", cars, seed=0).params.iloc[:2], line, rtol=0.02)


def check_subjects() -> None:
    chicks, curve = ex.datasets.chicks(), "weight ~ Time + I(Time**2)"
    assert_allclose(ex.mle(curve, chicks, group="Chick", random="~ Time").loglik, -2365.814736)  # as in lme4
    absorbed, dummies = ex.ols(curve, chicks, absorb="Chick"), ex.ols(f"{curve} + C(Chick)", chicks)
    assert_allclose(absorbed.params["Time"], dummies.params["Time"])
    smooth = ex.mle("weight ~ s(Time) + re(Chick)", chicks, family="gamma")
    assert smooth.converged, smooth.message
    with tempfile.TemporaryDirectory() as folder:
        smooth.save(path := Path(folder) / "smooth.estimix")
        assert_allclose(ex.load(path).predict(chicks), smooth.fitted)


if __name__ == "__main__":
    assert resources.files("estimix").joinpath("py.typed").is_file()
    assert sys.argv[1:] in ([], [ex.kernel_level()]), f"The {ex.kernel_level()} kernel was chosen."
    check_distribution()
    check_line()
    check_subjects()
    loglik = check_mixture()
    print(
        f"Python {platform.python_version()}, NumPy {np.__version__}, {ex.kernel_level()} kernel: "
        f"log-likelihood {loglik:.6f}"
    )
