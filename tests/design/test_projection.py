import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimix.design.absorb import dummies as dummies_module
from estimix.design.absorb import schur
from estimix.design.absorb.dummies import Dummies
from estimix.design.absorb.projection import Projection
from estimix.design.categories import factorize


def coded(labels):
    pairs = [pd.factorize(each) for each in labels]
    return Dummies([codes for codes, _ in pairs], [len(levels) for _, levels in pairs])


def dense(dummies):
    matrix = np.zeros((dummies.codes.shape[1], dummies.n_levels))
    matrix[np.arange(len(matrix)), dummies.codes] = 1
    return matrix


@pytest.mark.parametrize("solver", ["dense", "sparse", "iterative"])
def test_random_designs_against_dense_algebra(solver, monkeypatch):
    if solver == "sparse":
        monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
    elif solver == "iterative":
        monkeypatch.setattr(schur.SchurSystem, "_spend", lambda *_: False)
    rng = np.random.default_rng(0)
    for trial in range(20):
        n = rng.integers(5, 120)
        dummies = coded(rng.integers(rng.integers(1, n // 2 + 2), size=n) for _ in range(trial % 5 + 1))
        weights, D = rng.lognormal(size=n), dense(dummies)
        roots, rank = np.sqrt(weights), np.linalg.matrix_rank(D)
        assert dummies.rank() == (rank, True)
        basis = np.linalg.svd(D * roots[:, None])[0][:, :rank]
        given = rng.normal(size=(trial % 11 + 1, n))
        columns, projection = given.copy(), Projection(dummies, weights, dummies.totals(weights))
        found = projection.remove(columns)
        assert found.converged
        assert_allclose(columns, given - given * roots @ basis @ basis.T / roots, atol=1e-8)
        assert_allclose(columns, given - (D @ found.effects).T, atol=1e-8)
        assert_allclose(
            projection.variances(dummies.codes, "") * weights, np.sum(basis**2, axis=1), atol=1e-8
        )
        new = np.array([rng.integers(span.start, span.stop, 20) for span in dummies.spans])
        rows = np.eye(dummies.n_levels)[new].sum(axis=0)
        is_spanned = np.abs(rows - rows @ np.linalg.pinv(D, 1e-10) @ D).max(axis=1) < 1e-8
        assert projection.identifies(new).tolist() == is_spanned.tolist()


def test_a_long_chain_is_solved_exactly():
    """Alternating projections would take about a billion steps. In a tree of cells, each is fitted."""
    rows = np.arange(100_000)
    dummies = coded([rows // 4, (rows + 2) // 4])
    given = np.random.default_rng(0).normal(size=(1, len(rows)))
    columns = given.copy()
    assert Projection(dummies, None, dummies.totals(None)).remove(columns).converged
    assert_allclose(columns[0], (given[0] - given[0, rows ^ 1]) / 2, atol=1e-8)


def test_rank_beyond_what_pairs_of_factors_show(monkeypatch):
    exporter, importer, year = np.indices((7, 8, 5)).reshape(3, -1)
    dummies = coded([exporter * 8 + importer, exporter * 5 + year, importer * 5 + year])
    rank = 7 * 8 * 5 - 6 * 7 * 4
    assert dummies.rank() == (rank, True)
    monkeypatch.setattr(dummies_module, "RANK_WORK", 0)
    monkeypatch.setattr(dummies_module, "TERMS_FOR_A_CODE", 0)
    assert dummies.rank() == (dummies.n_levels - 7 - 8, False)


def test_rank_with_many_rows_a_level_needs_the_rare_ones():
    rng = np.random.default_rng(1)
    period, cohort = rng.integers(8, size=(2, 2_000))
    age = period - cohort
    assert coded([age, period, cohort]).rank() == (15 + 8 + 8 - 3, True)
    age[1_001] = 0 if age[1_001] else 1
    assert coded([age, period, cohort]).rank() == (15 + 8 + 8 - 2, True)


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_whole_numbers_are_coded_as_by_pandas(dtype, sort):
    values = np.random.default_rng(0).integers(-128, 128, 400).astype(dtype)[::-2]
    for got, want in zip(factorize(values, "g", sort), pd.factorize(values, sort=sort), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
