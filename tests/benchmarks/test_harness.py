import numpy as np
import pytest

from benchmarks.harness import Comparison, Figure, Timing, print_table


def test_the_ratio_is_against_the_fastest_peer():
    peers = {"slow": Timing(9.0, [1, 2]), "quick": Timing(2.0, [1, 2])}
    row = Comparison("work", Timing(0.5, [1, 2]), peers, goal=5)
    assert row.ratio == 4
    assert "missed" in row.cells()
    assert not row.failure


@pytest.mark.parametrize(("ours", "theirs"), [([1, 2], [1, 2.1]), ([1, 1], 1), (np.nan, np.nan), ([], [])])
def test_different_or_absent_answers_fail(ours, theirs, capsys):
    row = Comparison("work", Timing(1.0, ours), {"peer": Timing(100.0, theirs)}, goal=2)
    assert print_table([row, Figure("memory", "1 MB", met=True)]) == 1
    assert "DISAGREES with peer" in capsys.readouterr().out
