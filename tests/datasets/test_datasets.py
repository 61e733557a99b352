import pandas as pd
import pytest

import estimix as ex
from tests.reference import frame


@pytest.mark.parametrize("name", ["ais", "mtcars"])
def test_data_sets_equal_the_reference_files(name):
    pd.testing.assert_frame_equal(getattr(ex.datasets, name)(), frame(f"{name}.csv"))


def test_each_call_gives_a_fresh_frame():
    first = ex.datasets.mtcars()
    first.loc[0, "mpg"] = -1
    assert ex.datasets.mtcars().loc[0, "mpg"] == 21
