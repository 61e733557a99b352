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
    assert "rests on tied" in ex.mle("y ~ s(x)", d.assign(y=d.y.clip(-0.5)), scale="~ s(x)").message
