"""Plots of subjects join each one's rows, in the colour of its class."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose

from estimix.report.plots.figure import color
from tests.mixtures.test_subjects import cohort, two_classes


def paths_of(axes):
    return [each for each in axes.collections if isinstance(each, LineCollection)]


def test_each_path_is_a_whole_subject_in_its_colour():
    d = cohort(2500, spread=0.2)
    fit = two_classes(d, random="~ 1 + t", gate="~ age", n_starts=2)
    along_time, along_age = fit.plot().axes
    (lines,), rows = paths_of(along_time), d.sort_values("t")
    assert not paths_of(along_age)
    assert 1000 < len(lines.get_segments()) < 1500
    for path, shade in list(zip(lines.get_segments(), lines.get_colors(), strict=True))[::50]:
        label = rows.id.iloc[np.abs(rows.t - path[0, 0]).argmin()]
        assert_allclose(path, rows.loc[rows.id == label, ["t", "y"]])
        depth = (1 - shade[:3]) / (1 - np.array(to_rgb(color(fit.group_labels[label]))))
        assert np.ptp(depth) < 1e-9  # a tint of its class's colour
    band = along_time.collections[2].get_paths()[0].vertices
    law = fit.distribution({"t": band[:, 0], "age": 0.0})
    assert_allclose(np.abs(band[:, 1] - law.location[0]), 1.959964 * law.sigma[0], rtol=1e-6)


def test_diagnostic_plots_use_the_independent_residuals():
    d = cohort()
    fit = two_classes(d)
    expected = np.sort(fit.quantile_residuals)
    assert_allclose(fit.plot_qq("residuals").axes[0].lines[0].get_ydata(), expected)
    for new in (None, d):
        (worm,) = (line for line in fit.plot_worm(new=new).axes[0].lines if len(line.get_xdata()) == len(d))
        normal, gaps = worm.get_data()
        assert_allclose(normal + gaps, expected, atol=1e-9)
