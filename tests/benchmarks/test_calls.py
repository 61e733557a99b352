import pytest

pytest.importorskip("linearmodels")

from benchmarks.catalogue.scene import untimed
from benchmarks.catalogue.table import CALLS


@pytest.mark.filterwarnings("ignore")
def test_every_public_call_is_timed_and_a_missing_one_is_named():
    others = [call for call in CALLS if "first_stage" not in call.ours]
    assert untimed(others) == [
        f"IVFit.{name}" for name in ("cragg_donald", "effective_f", "first_stage", "first_stage_f", "message")
    ]
