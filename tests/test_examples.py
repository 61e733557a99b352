"""The examples on mixtures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import estimix as ex
from examples import (
    athletes,
    detection_limit,
    doctor_visits,
    growth_classes,
    growth_reference,
    simulation_study,
    tour,
)


def test_the_tour_is_a_screenful(tmp_path, capsys):
    assert all(fit.converged and "does not fit" not in fit.message for fit in tour.main(tmp_path))
    assert 25 < len(capsys.readouterr().out.splitlines()) <= 45
    assert len(list(tmp_path.glob("*.png"))) == 3


@pytest.mark.slow
def test_athletes(tmp_path, capsys):
    fits = athletes.main(tmp_path)
    assert [fit.nobs for fit in fits.values()] == [202, 100, 102]
    for fit in fits.values():
        assert fit.converged
        assert np.isfinite([fit.location_se, fit.scale_se]).all()
        assert fit.proportions.min() > 0.05
        assert fit.sigma.min(axis=None) > 1e-3
    printed = capsys.readouterr().out
    assert f"Kernel in use: {ex.kernel_level()}" in printed
    ranking = printed.partition("elpd_loo")[2].splitlines()[1:4]
    assert ["with scale" in line for line in ranking] == [True, True, False]
    assert len(list(tmp_path.glob("athletes_*.png"))) >= 4


def test_doctor_visits_finds_the_two_classes(tmp_path, capsys):
    fit = doctor_visits.main(tmp_path)
    assert (fit.family, fit.k, fit.converged) == ("poisson", 2, True)
    assert (np.abs(fit.location - np.log(doctor_visits.TRUTH.to_numpy())) < 3 * fit.location_se).all()
    assert (fit.labels == doctor_visits.simulate().kind).mean() > 0.9
    assert "true class" in capsys.readouterr().out
    assert len(list(tmp_path.glob("doctor_visits_*.png"))) == 3


def test_detection_limit_recovers_what_substitution_misses(capsys):
    censored, substituted = detection_limit.main()
    truth = detection_limit.TRUTH.to_numpy()
    assert censored.converged
    assert (np.abs(censored.location - truth) < 3 * censored.location_se).all()
    assert substituted.location[0, 1] - truth[0, 1] > 5 * censored.location_se[0, 1]
    assert "limit substituted" in capsys.readouterr().out


def test_growth_reference_finds_the_true_centiles(tmp_path, capsys):
    fit, table = growth_reference.main(tmp_path)
    assert (fit.family, fit.converged) == ("box-cox-t", True)
    sex, age = (table.index.get_level_values(name).to_numpy()[:, None] for name in ("sex", "age"))
    assert_allclose(table, growth_reference.true_centile(age, sex, table.columns.to_numpy() / 100), rtol=0.04)
    assert "held-out" in capsys.readouterr().out
    assert len(list(tmp_path.glob("growth_*"))) == 5


def test_growth_classes_finds_the_three_courses(tmp_path, capsys):
    fit, forecasts = growth_classes.main(tmp_path)
    assert (fit.k, fit.converged) == (3, True)
    assert (np.abs(fit.location - growth_classes.TRUTH.to_numpy()) < 3.5 * fit.location_se).all()
    assert_allclose(forecasts["coverage"], 0.95, atol=0.02)
    assert forecasts["width"].is_monotonic_decreasing
    assert "entropy" in capsys.readouterr().out
    assert (tmp_path / "growth_classes.png").exists()


def test_the_simulated_data_follow_the_stated_truth():
    cell = simulation_study.Cell(df=4, proportion=0.25, n=40_000)
    truth = simulation_study.truth(cell)
    data = simulation_study.simulate(cell, np.random.default_rng(0))
    fit = simulation_study.estimate(cell, True, data).aligned(truth)
    assert_allclose(fit.location, [[0, 1, 1], [0, -1, -1]], atol=0.1)
    assert max(abs(fit.params[name] - value) / fit.se[name] for name, value in truth.items()) < 3.5


def test_a_short_simulation_study(capsys):
    studies = simulation_study.main(2, plain=True, threads=1, progress=False)
    assert [len(cells) for cells in studies.values()] == [18, 18]
    assert sum(study.n_failed for study in studies["default"].values()) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("df = 3", "df = 4", "df = 5", "plain ML", "36 of 36"))
