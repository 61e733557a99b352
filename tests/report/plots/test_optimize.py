import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimix as ex
from tests.optimize.problems import rosenbrock


def drawn(figure):
    figure.canvas.draw()
    plt.close(figure)
    return figure.axes[0]


def test_the_path_is_drawn_over_contours_with_names_as_text():
    found = ex.optim(rosenbrock, {r"$\oops$": -1.2, "b": 1})
    panel = drawn(found.plot())
    assert_array_equal(panel.lines[0].get_xydata(), found.trace.iloc[:, :2])
    assert panel.collections and panel.get_xlabel() == r"\$\oops\$"


def test_the_curve_stays_in_bounds_and_ignores_later_changes_to_args():
    centre = np.array([2.0])
    found = ex.optim(lambda p, c: -((p - c) ** 2), 0, args=(centre,), bounds=(0, 9), maximize=True)
    centre[0] = 100
    x, y = drawn(found.plot()).lines[0].get_data()
    assert x.min() == 0
    assert_allclose(y, -((x - 2) ** 2))


def test_many_parameters_show_progress():
    found = ex.optim(rosenbrock, [0, 0, 0])
    assert drawn(found.plot()).lines[0].get_ydata()[0] == pytest.approx(2)


def test_a_grid_shows_the_best_over_hidden_parameters():
    found = ex.grid_search(lambda p: p @ p, {"a": [-1, 0, 1], "b": [2, -1, 0], "c": [-1, 0.5, 1]})
    assert_allclose(drawn(found.plot("b")).lines[0].get_xydata(), [[-1, 1.25], [0, 0.25], [2, 4.25]])
    assert drawn(found.plot()).get_ylabel() == "b"


@pytest.mark.filterwarnings("ignore::estimix.ConvergenceWarning")
@pytest.mark.parametrize("fn", [lambda p: np.nan, lambda p: 1.0, lambda p: p[0]])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_failures_can_be_plotted(fn, size):
    assert drawn(ex.optim(fn, [0] * size).plot()).lines
