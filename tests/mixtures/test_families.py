"""Fits of the families for counts and positive responses, against R and exact answers."""

import pytest
from numpy.testing import assert_allclose

import estimix as ex
from tests.reference import cases, frame


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("case", [*cases("families"), *cases("shapes")])
def test_reference_fits(case):
    call, want = dict(case["call"]), case["expect"]
    fit = (ex.mixture if "k" in call else ex.mle)(
        call.pop("formula"), frame(case["data"]), penalty=False, **call
    )
    assert fit.converged
    assert_allclose(fit.loglik, want["loglik"], rtol=0, atol=1e-4)
    if "location" in want:
        assert_allclose(fit.location[0], want["location"], rtol=1e-5)
    if "location_se" in want:  # R uses the expected information in places
        assert_allclose(fit.location_se[0], want["location_se"], rtol=0.1)
