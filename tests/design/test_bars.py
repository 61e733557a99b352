import re

import numpy as np
import pytest

import estimix as ex

DATA = {
    name: np.random.default_rng(0).permutation(2_500) * (at + 1) % 2_503 for at, name in enumerate("yxzg")
}


@pytest.mark.parametrize("estimator", [ex.ols, ex.gmm])
@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("y ~ x | firm", "ols('y ~ x', data, absorb='firm')"),
        ("y ~ x|firm + sector^year", "ols('y ~ x', data, absorb='firm + sector:year')"),
        ("y ~ w | firm | x ~ z", "gmm('y ~ w + [x ~ z]', data, absorb='firm')"),
        ("y ~ w + [x ~ z] | firm", "gmm('y ~ w + [x ~ z]', data, absorb='firm')"),
        ("y ~ w | x ~ z", "gmm('y ~ w + [x ~ z]', data)"),
    ],
)
def test_a_bar_is_answered_with_our_spelling(estimator, formula, spelling):
    with pytest.raises(ValueError, match=re.escape(spelling)):
        estimator(formula, DATA)


@pytest.mark.parametrize(
    ("terms", "spelling"),
    [
        ("(1 | a) + (1 | b)", "'y ~ x + re(a)' with group='b' and random='~ 1',"),
        ("(x | a) + (1 | b)", "'y ~ x + re(b)' with group='a' and random='~ x',"),
        ("(1 | a / b)", "'y ~ x + re(a)' with group=data.groupby(['a', 'b']).ngroup() and random='~ 1',"),
        ("(1 | a) + (0 + x | a)", "'y ~ x' with group='a' and random='~ 1 + x',"),
        ("(x || a)", "correlations are always estimated"),
        ("(x | a) + (x | b)", "Only one factor can have random slopes"),
    ],
)
def test_no_random_term_is_lost_in_our_spelling(terms, spelling):
    with pytest.raises(ValueError, match=re.escape(spelling)):
        ex.mle(f"y ~ x + {terms}", DATA)


@pytest.mark.parametrize(
    ("formula", "options", "spelling"),
    [
        ("y ~ i(g, x, ref=3)", {}, "treated:C(year, Treatment(2013))"),
        ("y ~ l(x)", {}, "x.groupby(firm).shift(1)"),
        ("y ~ x", {"cluster": "~ g^z"}, "cluster=data.groupby(['g', 'z']).ngroup()"),
    ],
)
def test_other_panel_shorthand_is_answered_too(formula, options, spelling):
    with pytest.raises(ValueError, match=re.escape(spelling)):
        ex.ols(formula, DATA, **options)


def test_a_bar_inside_code_is_or():
    assert len(ex.ols("y ~ I((x > 2000) | (z > 2000))", DATA).names) == 2


def test_a_factor_past_the_limit_is_pointed_to_absorb():
    with pytest.raises(ValueError, match=r"past the limit of 2,000.*absorb='g'"):
        ex.ols("y ~ x + C(g)", DATA)
