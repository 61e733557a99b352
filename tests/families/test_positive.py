"""Moments that have no closed form."""

import numpy as np
import pytest

from estimix.families.base import Values
from estimix.families.registry import FAMILIES


@pytest.mark.parametrize("name", ["box-cox-t", "log-skew-t-normal"])
def test_moments_of_many_scales_are_those_of_each(name):
    family, sigma = FAMILIES[name], np.append(np.geomspace(0.05, 0.4, 150), np.nan)[None]
    skew, df = np.array([[-3.0], [1.5], [-0.5]]), np.array([[8.0], [5.0], [30.0]])
    at = Values(np.zeros((3, 151)), sigma, skew, df, np.ones(1))
    some = at._replace(location=at.location[:, ::25], sigma=sigma[:, ::25])
    np.testing.assert_allclose(family.mean(at)[:, ::25], family.mean(some), rtol=1e-9)
