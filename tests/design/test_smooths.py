import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import estimix as ex
from estimix.design import build_design, new_rows, new_smooths

TERMS = [
    "s(x)",
    "s(np.log(x), k=6)",
    "s(x, by=g)",
    "s(x, by=z)",
    "s(x, by=z > 0)",
    "s(day, period=365)",
    "te(x, z)",
    "te(x, day, k=(4, 5), period=(None, 365), by=g)",
    "re(site) + s(few)",
    "re(interaction(g, site)) + s(x, by='g')",
    "x + s(x)",
    "0 + s(x)",
    "s(x) + s(z) + te(x, z)",
    "te(x, z, k=4) + te(x, day, k=4)",
    "C(g) + s(x, by=g)",
]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 600
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.lognormal(size=n),
            "z": rng.normal(size=n),
            "day": rng.integers(0, 1000, n),
            "few": rng.integers(0, 3, n),
            "g": rng.choice(list("abc"), n),
            "site": rng.integers(0, 12, n),
        }
    )


def block_of(right, data, **options):
    return build_design(f"y ~ {right}", data, smooths=True, **options).blocks["location"]


def whole(block):
    return np.hstack([block.matrix, *(rows.dense() for rows in block.smooths)])


def on_new(block, new, extrapolate=False):
    encoders = {"location": block.encoder}
    smooths = new_smooths(encoders, new, extrapolate)["location"]
    return np.hstack([new_rows(encoders, new)[0]["location"], *(rows.dense() for rows in smooths)])


def test_the_basis_is_scipys_and_the_penalty_is_diagonal(data):
    (rows,) = block_of("s(x, k=9)", data).smooths
    (margin,) = rows.smooth.margins
    knots = np.r_[0, 0, 0, margin.breaks, 1, 1, 1]
    spline = BSpline(knots, rows.smooth.transform, 3)
    np.testing.assert_allclose(rows.dense(), spline(margin.places(data.x.to_numpy())), atol=1e-12)
    nodes, weights = np.polynomial.legendre.leggauss(2)
    widths = np.diff(margin.breaks)[:, None]
    curvature = spline((margin.breaks[:-1, None] + widths * (nodes + 1) / 2).ravel(), nu=2)
    penalty = curvature.T * (widths**2 * weights).ravel() @ curvature
    np.testing.assert_allclose(penalty / penalty[0, 0], np.diag(rows.smooth.penalties[0]), atol=1e-7)


@pytest.mark.parametrize("right", TERMS)
def test_terms_are_identified_and_rebuilt_on_new_rows(right, data):
    block = block_of(right, data)
    assert np.linalg.matrix_rank(block.matrix) == len(block.names)
    if "re(" not in right and "by=" not in right:  # the penalty covers a level's empty stretches
        assert np.linalg.matrix_rank(whole(block)) == whole(block).shape[1]
    assert all((rows.smooth.penalties.sum(axis=0) > 0).all() for rows in block.smooths)
    copy, rows = pickle.loads(pickle.dumps(block)), np.array([5, 3, 3, 77])
    np.testing.assert_allclose(on_new(copy, data.iloc[rows]), whole(copy.take(rows)), atol=1e-12)


@pytest.mark.parametrize("right", TERMS)
def test_order_units_and_repeats_do_not_matter(right, data):
    counts = 1 + np.arange(len(data)) % 3
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(data)), counts))
    other = data.iloc[rows].assign(x=lambda d: d.x * 1e6, z=lambda d: d.z / 1e3)
    one, two = block_of(right, data, freq_weights=counts), block_of(right, other)
    assert one.names == two.names
    for first, second in zip(one.take(rows).smooths, two.smooths, strict=True):
        # The prior covariance of the curve, which a rotation of equally rough modes leaves alone.
        a, b = (each.dense()[:40] / np.sqrt(each.smooth.penalties.sum(axis=0)) for each in (first, second))
        np.testing.assert_allclose(a @ a.T, b @ b.T, atol=1e-7)


def test_unpenalised_columns_are_those_that_the_formula_lacks(data):
    assert block_of("s(x)", data).names == ("Intercept", "s(x)[linear]")
    assert block_of("x + s(x)", data).names == ("Intercept", "x")
    assert block_of("0 + s(x)", data).names == ("s(x)[constant]", "s(x)[linear]")
    assert block_of("te(x, z) + s(x)", data).names[1:] == ("te(x, z)[z]", "te(x, z)[x:z]", "s(x)[linear]")
    both = block_of("s(x) + s(x, by=g)", data)
    assert both.names[2:] == ("g[T.b]", "s(x, by=g)[b][linear]", "g[T.c]", "s(x, by=g)[c][linear]")
    assert [curve.columns for curve in both.smooths[1].smooth.curves] == [(), (3,), (5,)]
    assert not any(name.startswith("g[") for name in block_of("re(g) + s(x, by=g)", data).names)


def test_curves_are_centred_in_each_level(data):
    block = block_of("g + s(x, by=g)", data)
    np.testing.assert_allclose(pd.DataFrame(whole(block)[:, 3:]).groupby(data.g).sum(), 0, atol=1e-9)


def test_a_cycle_joins_smoothly(data):
    block = block_of("s(day, period=365)", data)
    start, step = data.day.min(), 1e-3
    before, at, after, later = on_new(block, {"day": start + np.array([-step, 0, step, 3650])})
    np.testing.assert_allclose(at, later, atol=1e-9)
    np.testing.assert_allclose(at - before, after - at, atol=1e-7)


def test_far_rows_need_extrapolate_and_then_go_straight(data):
    block = block_of("s(z)", data)
    top, width = data.z.max(), np.ptp(data.z)
    on_new(block, {"z": [top + 0.05 * width]})
    with pytest.raises(ValueError, match=r"far outside.*extrapolate=True"):
        on_new(block, {"z": [top + 0.5 * width]})
    inside, end, near, far = on_new(block, {"z": top + np.array([-1e-6, 0, 10, 20])}, True)
    np.testing.assert_allclose(far - near, near - end, atol=1e-9)
    np.testing.assert_allclose((end - inside) / 1e-6, (near - end) / 10, atol=1e-3)


def test_few_values_shrink_the_basis(data):
    assert [block_of(f"s({name})", data).smooths[0].smooth.n_free for name in ("few", "site")] == [1, 10]


def test_re_takes_many_levels_and_new_ones():
    ids = np.arange(100_000)
    block = block_of("re(id)", {"y": ids % 7, "id": ids[::-1] * 2})
    (rows,) = new_smooths({"location": block.encoder}, {"id": [4, 5, np.nan]})["location"]
    assert rows.times(ids + 1.0).tolist() == [3, 0, 0]
    with pytest.raises(ValueError, match="held numbers in fitting"):
        new_smooths({"location": block.encoder}, {"id": ["4"]})


def test_an_interaction_has_a_level_for_each_pair(data):
    block = block_of("re(interaction(g, few))", data.assign(few=[np.nan, *data.few[1:]]))
    assert block.smooths[0].smooth.levels.tolist() == [f"{g}:{few}" for g in "abc" for few in range(3)]
    assert on_new(block, {"g": ["b", "b"], "few": [1, 7]})[:, 1:].tolist() == [np.eye(9)[4].tolist(), [0] * 9]


def test_a_missing_value_gives_nan_on_its_row_alone(data):
    block = block_of("s(x, by=g) + re(site)", data)
    built = on_new(block, data.head(3).assign(x=[data.x[0], np.nan, data.x[2]]))
    assert np.isnan(built[1, 0])
    np.testing.assert_allclose(built[::2], whole(block)[:3:2], atol=1e-12)


def test_options_read_the_callers_names_and_its_own_s_comes_first(data):
    assert block_of("s(x, k=size)", data, context={"size": 5}).smooths[0].smooth.size == 5
    assert block_of("te(x, z, k=c(4, 5))", data).smooths[0].smooth.size == 20
    assert block_of("s(x)", data, context={"s": np.sqrt}).names == ("Intercept", "s(x)")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(site, bs='re')", r"write re\(g\)"),
        ("s(day, bs='cc')", "period=365"),
        ("s(x, bs='cr')", "leave it out"),
        ("s(x, sp=1)", "automatically"),
        ("pb(x)", r"write s\(x\)"),
        ("ti(x, z)", r"te\(a, b\)"),
        ("s(x, z)", r"te\(a, b\)"),
        ("te(x)", "two variables"),
        ("te(x, x)", "twice"),
        ("s(x):g", "interaction"),
        ("I(2 * s(x))", "term of its own"),
        ("s(g)", "holds categories"),
        ("s(z > 0)", "only 2 distinct"),
        ("s(x, k=2)", "at least 3"),
        ("s(x, period=0)", "positive"),
        ("te(x, day, period=365)", "each variable"),
        ("te(x, z, k=50)", "past the limit"),
        ("s(x) + s(x, k=5)", "same term"),
        ("s(y)", "response"),
        ("re(g:site)", "interaction"),
        ("s(np.where(z > 2.5, 1e9, x))", "code that means missing"),
        ("s(few, by=few > 0)", r"\[False\] cannot be fitted"),
        ("0 + re(g)", "needs an intercept"),
        ("re(x > 0)", "only the level"),
    ],
)
def test_errors_name_the_cause(right, message, data):
    with pytest.raises(ValueError, match=message):
        block_of(right, data)


@pytest.mark.parametrize(("fit", "right"), [(ex.ols, "s(x)"), (ex.gmm, "re(g) + [x ~ z]")])
def test_least_squares_points_to_mle(fit, right, data):
    with pytest.raises(ValueError, match=r"penalised term.*Use mle"):
        fit(f"y ~ {right}", data)
