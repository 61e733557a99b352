import pytest

pytest.importorskip("linearmodels")

from benchmarks import calls
from benchmarks.catalogue.entry import Call
from benchmarks.catalogue.scene import untimed
from benchmarks.catalogue.table import CALLS


@pytest.mark.filterwarnings("ignore")
def test_every_public_call_is_timed_and_a_missing_one_is_named():
    others = [call for call in CALLS if "first_stage" not in call.ours]
    assert untimed(others) == [
        f"IVFit.{name}" for name in ("cragg_donald", "effective_f", "first_stage", "first_stage_f", "message")
    ]


def test_an_entry_that_fails_does_not_lose_the_rest(monkeypatch):
    monkeypatch.setattr(calls, "CALLS", [Call("np.zeros(1)[1]", "0"), Call("np.ones(1)", "np.ones(1)")])
    assert [row.failure for row in calls.run("np")] == ["FAILED", ""]
