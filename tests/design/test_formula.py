import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from estimix.design import build_design


def location(formula, data, **options):
    return build_design(formula, data, **options).blocks["location"]


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x + z",
        "x - 1",
        "x * z * w",
        "(x + z + w)**2",
        "g",
        "0 + g + h",
        "g * h * x",
        "g:h",
        "x:g",
        "g / x",
        "flag + i",
        "C(i) * x",
        "C(g, contr.sum) * h",
        "0 + C(g, contr.sum)",
        "C(g, Treatment('b'))",
        "C(g, contr.helmert)",
        "C(g, levels=['c', 'a', 'b'])",
        "np.log(x) + I(z**2) + {x + z}",
        "scale(x) + center(z)",
        "poly(x, 3) * g",
        "bs(x, df=5) + cr(z, df=3)",
        "bs(x, df=4, include_intercept=True)",
        "0 + bs(x, df=4, include_intercept=True)",
        ".",
        ". - g + x:z",
    ],
)
def test_columns_and_names_agree_with_formulaic(data, right):
    expected = formulaic.model_matrix(f"y ~ {right}", data).rhs
    block = location(f"y ~ {right}", data)
    assert block.names == tuple(expected.columns)
    assert_allclose(block.matrix, expected.to_numpy(float), rtol=1e-14)


@pytest.mark.parametrize(
    ("right", "names"),
    [  # from R's model.matrix
        ("x:z + w + z", "w z x:z"),
        ("z + x:z", "z z:x"),
        ("x * z * w", "x z w x:z x:w z:w x:z:w"),
        ("(x + z) * (w + i)", "x z w i x:w x:i z:w z:i"),
        ("(x + z + w)^2", "x z w x:z x:w z:w"),
    ],
)
def test_terms_come_in_the_order_of_r(data, right, names):
    assert location(f"y ~ {right}", data).names == ("Intercept", *names.split())


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(i^2)", lambda d: d.i**2),
        ("I(i^2 + 1)", lambda d: d.i**2 + 1),
        ("I(i^(2 + 1))", lambda d: d.i**3),
        ("I(-i^2)", lambda d: -(d.i**2)),
        ("I(i**-1)", lambda d: 1 / d.i),
        ("I((x > 1.5) + flag)", lambda d: 1 * (d.x > 1.5) + 1 * d.flag),
        ("I((x > 1.5) & ~flag)", lambda d: (d.x > 1.5) & ~d.flag),
        ("log(x, 2)", lambda d: np.log2(d.x)),
        ("log(x, w)", lambda d: np.log(d.x) / np.log(d.w)),
        ("sqrt(x)", lambda d: d.x**0.5),
        ("I(g == 'a^b')", lambda d: 0 * d.x),
    ],
)
def test_arithmetic_means_what_it_does_in_r(data, term, expected):
    assert_allclose(location(f"y ~ {term}", data).columns[1], expected(data).to_numpy(float), rtol=1e-15)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ x + offset(z)", "offsets"),
        ("y ~ x | z", "Instruments"),
        ("y ~ x + (1 | g)", r"re\(g\)"),
        ("y ~ x %in% g", "a/b"),
        ("y ~ 2:x", "number"),
        ("y + z ~ x", "one response"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("y^2 ~ x", "one response"),
        ("~ x", "no response"),
        ("y ~", "nothing after"),
        ("y ~ 0", "no terms"),
        ("y ~ x ~ z", "Cannot read"),
        ("y ~ x +", "Cannot read"),
        ("y ~ I(x", "Cannot read"),
        ("y ~ x + y", "response 'y' is also"),
        ("y ~ pmax(x, 0)", "Did you mean np.maximum"),
        ("y ~ flg", "no column 'flg'. Did you mean 'flag'"),
        ("y ~ . - flg", "no column 'flg'"),
        ("y ~ np.log(flg)", "no column 'flg'. Did you mean 'flag'"),
        ("y ~ sin(x)", "np.sin"),
        ("y ~ np.log(z)", r"np.log\(z\) is infinite or undefined .* 'z'"),
        ("np.log(i - 1) ~ x", "infinite or undefined"),
        ("y ~ poly(i, 3)", "distinct values"),
        ("y ~ C(g, levels=['a'])", "not among its levels"),
        ("y ~ C(g, Treatment('q'))", "contrasts"),
        ("g ~ x", "'g' must hold numbers"),
        ("C(i) ~ x", "not categories"),
        ("poly(y, 2) ~ x", "2 columns"),
        ("y ~ x + [z ~ w]", "only gmm"),
    ],
)
def test_formulas_that_would_mislead_are_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        build_design(formula, data)


@pytest.mark.parametrize(
    "name", ["body mass", "größe", "µg", "class", "a^b", "a~b", "1st", "w(kg)", ".", "C"]
)
def test_awkward_names_work_bare_and_inside_code(data, name):
    design = build_design(f"y ~ `{name}` + np.log(`{name}`) + C(i)", data.rename(columns={"x": name}))
    block = design.blocks["location"]
    assert block.names[1] == name
    assert_array_equal(block.matrix[:, 1:3], np.c_[data.x, np.log(data.x)])


@pytest.mark.parametrize(("name", "written"), [("Solar.R", "Solar.R"), ("µg", "µg"), ("e\u0301", "\u00e9")])
def test_names_that_need_no_backticks(data, name, written):
    block = location(f"y ~ {written} + log({written})", data.rename(columns={"x": name}))
    assert_array_equal(block.matrix[:, 1:], np.c_[data.x, np.log(data.x)])


def test_dot_leaves_out_the_response_in_every_part(data):
    design = build_design("np.exp(y) ~ .", data[["x", "y", "z"]], parts={"scale": "~ . - x"})
    assert design.blocks["location"].names == ("Intercept", "x", "z")
    assert design.blocks["scale"].names == ("Intercept", "z")


def test_formulas_see_the_names_of_enclosing_functions(data):
    power, extra = 3, np.arange(60.0)

    def inner():
        return build_design("y ~ I(x**power) + extra", data)

    assert_array_equal(inner().blocks["location"].matrix[:, 1:], np.c_[data.x**power, extra])


def test_columns_come_before_the_callers_names_and_values_do_not_hide_transforms(data):
    context = {"x": np.zeros(60), "scale": 2.0, "C": print}
    block = location("y ~ x + scale(z) + C(i)", data, context=context)
    assert_allclose(block.matrix[:, 1:3], np.c_[data.x, (data.z - data.z.mean()) / data.z.std()])


def test_a_function_cannot_change_the_data(data):
    def spoil(values):
        values[:] = 1.0
        return values

    before = data.copy()
    build_design("y ~ spoil(x)", data, context={"spoil": spoil})
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    ("formula", "regressors", "instruments", "endogenous"),
    [
        ("y ~ w + [x ~ z + i]", "Intercept w x", "Intercept w z i", "x"),
        ("y ~ [x ~ z] + w:i", "Intercept w:i x", "Intercept w:i z", "x"),
        ("y ~ [x ~ z]", "Intercept x", "Intercept z", "x"),
        ("y ~ [x ~ z + w] + w - 1", "w x", "w z", "x"),
        ("y ~ 1+[h + x ~ g]", "Intercept h[T.yes] x", "Intercept g[T.b] g[T.c]", "h[T.yes] x"),
        ("y ~ . - g - h - flag + [x ~ z]", "Intercept w i x", "Intercept w i z", "x"),
        ("y ~ x", "Intercept x", "Intercept x", ""),
    ],
)
def test_instrumental_formulas(data, formula, regressors, instruments, endogenous):
    design = build_design(formula, data, instrumental=True)
    assert design.blocks["location"].names == tuple(regressors.split())
    assert design.blocks["instruments"].names == tuple(instruments.split())
    assert design.endogenous == tuple(endogenous.split())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + [x ~ z]", "'x' is endogenous"),
        ("y ~ [x ~ z + x]", "'x' is endogenous"),
        ("y ~ w * [x ~ z]", "must be added"),
        ("y ~ [x ~ z - 1]", "outside the bracket"),
        ("y ~ [x ~ z] + [w ~ i]", "Cannot read"),
        ("y ~ [x ~ y]", "response"),
    ],
)
def test_bad_instrumental_formulas(data, formula, message):
    with pytest.raises(ValueError, match=message):
        build_design(formula, data, instrumental=True)


def test_other_parts_are_one_sided(data):
    with pytest.raises(ValueError, match="scale must be a one-sided formula"):
        build_design("y ~ x", data, parts={"scale": "y ~ x"})
