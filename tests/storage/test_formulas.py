"""A saved formula makes the same columns on new rows, and can do nothing else."""

import datetime as dt
import math
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy import log1p
from scipy import special, stats

import estimix as ex
from estimix.design.stored.operations import OPERATIONS
from tests.storage.files import FOLDER, hinge, packed, patients, places, unpacked

DATA = patients()
DATA["Solar.R"] = DATA["body mass"] = DATA.w
DATA["gappy"] = DATA.z.where(DATA.w > 0.7)
NEW = DATA.iloc[5:45].assign(y=0.0)
# Those that the formulas use.
CUT, KNOTS, SCORES, TABLE = (
    2.5,
    np.array([2.0, 3.0]),
    {"north": 1, "south": 4, "east": 9},
    np.array([1.0, 5, 2, 7]),
)
NAMES = math, log1p, special, stats


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.estimix"


def same_after_saving(fit, path, new=NEW, functions=None):
    fit.save(path)
    first, loaded = path.read_bytes(), ex.load(path, functions)
    pd.testing.assert_series_equal(loaded.predict(new), fit.predict(new), rtol=1e-13)
    loaded.save(path)
    assert path.read_bytes() == first
    return loaded


TERMS = r"""
x * g + g:flag + C(site)
0 + g:x + C(count):z
np.log(x) + log(w, 2) + sqrt(x) + log1p(x) + abs(z) + special.expit(z) + I(x**2 / 3 - z // 1 + -w % 1)
I((x > CUT) + flag) + I(~flag & (z < 0) | (g == 'east')) + I(2**x) + np.sin(2 * math.pi * x) + round(z, 1)
np.where(z > 0, x, 0) + np.clip(x, 2, 3) + x.clip(upper=np.quantile(x, 0.8)) + np.maximum(z, 0) + z.pow(2)
np.select([x > 4, x > 2], [5, 1], default=0) + np.digitize(w, [1, 1.5]) + np.interp(x, [1, 2, 5], [0, 3, 4])
I((x - x.mean()) / x.std()) + I(z > np.median(z)) + I(w > np.quantile(w, [0.2, 0.7])[1])
np.clip(x, *KNOTS) + z.clip(*z.quantile([0.1, 0.9])) + poly(w, *[2])
scale(x) + center(z) + standardize(w) + scale(np.log(x), center=False)
poly(x, 3) + poly(z, 2, raw=True) + scale(poly(w, 2))
bs(x, df=5) + bs(z, 4, degree=2, extrapolation='extend') + ns(w, df=3)
0 + bs(x, knots=KNOTS, include_intercept=True) + cr(z, df=4, constraints='center')
cc(x, df=4, lower_bound=1, upper_bound=5, constraints='center') + ns(np.log(w), knots=[0])
C(g, Treatment('south')) * x + C(count, Sum) + C(site, contr.helmert)
C(count, Poly) + C(g, [[1, 0], [2, 1], [5, 0]]) + factor(site, levels=list(range(11, -1, -1)))
0 + C(g, Diff) + interaction(flag, count)
pd.cut(x, [0, 2, 3, np.inf]) + pd.cut(w, bins=[0, 1, 2], labels=['low', 'high']) + z.between(0, 1)
g.map(SCORES) + I(TABLE[count]) + site.isin([1, 2]) + flag.astype(int) + x.apply(np.log)
g.str.contains('or|ea') + C(ward.str[-1]) + I(g.str.len() * x) + I(g.replace({'east': 'north'}) + '!'):z
C(day.dt.year) + day.dt.month + I((day - pd.Timestamp('2020-06-01')).dt.days**2) + C(day.dt.to_period('Q')):z
I((day - day.min()) / pd.Timedelta(days=7)) + I(day > '2020-08-01') + day.dt.day_name()
gappy.fillna(gappy.mean()) + gappy.isna() + np.nan_to_num(gappy**2)
lag(x) + z.diff(2) + w.groupby(g).shift() + x.rolling(3).mean() + z.groupby(g).rolling(2).max()
np.c_[x, z] + pow(w, 2) + day.dt.isocalendar().week + np.searchsorted(KNOTS, x) + np.equal(count, 1)
np.log(Solar.R) + I(`body mass` ** 2) + Q('body mass')
g.map(z.groupby(g).mean()) + scale(x.groupby(g).rolling(2).mean())
"""


@pytest.mark.parametrize("terms", TERMS.strip().splitlines())
def test_listed_transforms_give_the_same_predictions(terms, path):
    fit = ex.ols(f"y ~ {terms}", DATA)
    loaded = same_after_saving(fit, path)
    shuffled = NEW.set_axis(np.random.default_rng(0).permutation(len(NEW)))
    pd.testing.assert_series_equal(loaded.predict(shuffled), fit.predict(shuffled), rtol=1e-13)


def test_transforms_keep_what_they_learnt_and_their_refusals(path):
    loaded = same_after_saving(ex.ols("y ~ bs(x, df=4) + g + scale(z)", DATA), path, NEW[:1])
    with pytest.raises(ValueError, match="outside the fitted range"):
        loaded.predict(NEW.assign(x=9))
    with pytest.raises(ValueError, match="'west', which was not seen"):
        loaded.predict(NEW.assign(g="west"))


DAYS = pd.date_range("2021-03-01", periods=3)
LABELS = {
    "floats": [0.5, 1e300, -2.0],
    "huge": np.array([1, 2**63 + 5, 2**63 + 6], np.uint64),
    "unicode": ["Zoë", "東京", 'a"\\\n\0b'],
    "mixed": [1, "one", 2.5],
    "categorical": pd.Categorical(["b", "a", "c"], ["c", "unused", "b", "a"], ordered=True),
    "datetimes": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=2))),
    "dates": DAYS.date,
    "times": [dt.time(hour) for hour in (1, 2, 3)],
    "durations": DAYS - DAYS[0],
    "periods": pd.period_range("2020Q1", periods=3, freq="Q-MAR"),
    "intervals": pd.interval_range(0, 3),
    "tuples": pd.Index([(1, "a"), (1, "b"), (2, "a")], tupleize_cols=False),
    "bytes": [b"a", b"\xff", b"c"],
    "decimals": pd.Categorical([Decimal("1.5"), Decimal("2.25"), Decimal(3)]),
    "nullable": pd.array([1, 2, 3], "Int64"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_levels_of_any_type(kind, path):
    data = DATA.assign(v=pd.Series(LABELS[kind]).array.take(DATA.site % 3))
    same_after_saving(ex.ols("y ~ x + C(v)", data), path, data)
    fit = ex.ols("y ~ x", data, absorb="v")
    loaded = same_after_saving(fit, path, data)
    assert loaded.fixed_effects["v"].to_dict() == fit.fixed_effects["v"].to_dict()


def test_own_functions_are_asked_for_by_name(path):
    fit = ex.ols("y ~ hinge(x, at=CUT) + z.pipe(hinge) + stats.norm.cdf(w)", DATA)
    same_after_saving(fit, path, functions={"hinge": hinge, "stats.norm.cdf": stats.norm.cdf})
    with pytest.raises(ValueError, match=r"calls hinge\(\), stats.norm.cdf\(\).*functions=\{'hinge': hinge"):
        ex.load(path)
    with pytest.raises(TypeError, match="functions must be a dict"):
        ex.load(path, [hinge])


def test_a_function_that_hides_a_listed_name_is_still_the_users(path):
    def log(values):
        return values**2

    fit = ex.ols("y ~ log(x)", DATA)
    same_after_saving(fit, path, functions={"log": log})
    with pytest.raises(ValueError, match=r"calls log\(\)"):
        ex.load(path)


def test_a_term_that_new_rows_cannot_have_keeps_its_summary(path):
    fit = ex.ols("y ~ x.rank()", DATA)
    fit.save(path)
    assert str(ex.load(path)) == str(fit)
    with pytest.raises(ValueError, match="depends on the other rows"):
        ex.load(path).predict(NEW)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("x.map(lambda v: v * v)", "lambda"),
        ("I([v * v for v in x])", "comprehension"),
        ("np.clip(x, *x.head(2).sort_values())", "would put values of the rows"),
        ("np.sinc(x)", "np.sinc is not on the list"),
        ("x.agg('sqrt')", r"\.agg\(\) is not on the list"),
        ("x.apply('sqrt')", "only a function"),
        ("g.str.contains('n+o')", "plain text"),
        ("ward.isin(ward.head(9))", r"head\(\) would put values of the rows"),
    ],
)
def test_what_cannot_be_stored_is_refused_at_save(term, cause, path):
    fit = ex.ols(f"y ~ {term}", DATA)
    with pytest.raises(ValueError, match=f"Cannot save the term .*{cause}"):
        fit.save(path)
    assert not list(path.parent.iterdir())


def op(name, *args, **options):
    def step(value):
        return value if isinstance(value, dict) else {"op": "constant", "value": value}

    return {"op": name, "args": [*map(step, args)], "options": {k: step(v) for k, v in options.items()}}


X = {"op": "column", "name": "x", "exact": False}


def with_tree(path, tree):
    ex.ols("y ~ np.log(x)", DATA).save(path)
    document = unpacked(path)
    next(holder for holder, key in places(document) if key == "tree")["tree"] = tree
    path.write_bytes(packed(document))
    return path


@pytest.mark.parametrize(
    "tree",
    [
        "np.log(x)",
        op("eval", "1"),
        op("np.load", X),
        op(".__class__", X),
        op(".to_csv()", X),
        op(".apply()", X, "to_csv"),
        op(".map()", X, "to_csv"),
        op(".pipe()", X, {"op": "function", "name": "print", "own": False}),
        op("+", X, op("**", 9, op("**", 9, 9))),
        op("np.log", X, X),
        op("np.log", X, out=X),
        op(".astype()", X, "U999999999"),
        op(".replace()", X, "a", "b", regex=True),
        op("np.round", X, 10**12),
        op("pd.cut", X, 10**12),
        op(".mean()", X),
        op(".groupby()", X, X),
        op("*", X, {"op": "constant", "value": {"type": "list", "items": [1]}}),
        {"op": "poly", "degree": 10**9, "args": [X]},
        {"op": "column", "name": "secret", "exact": False},
    ],
)
def test_a_file_cannot_step_outside_the_list(tree, path):
    with pytest.raises(ValueError, match="Cannot load"):
        ex.load(with_tree(path, tree))


def test_a_listed_step_cannot_be_made_to_grow_its_input(path):
    for tree in (
        op("*", op(".astype()", op(">", X, 0), "str"), 10**9),
        op("%", "%999999999d", X),
        op("*", op("np.column_stack", op("list", X)), op("np.asarray", X)),
    ):
        with pytest.raises(ValueError, match="Cannot evaluate"):
            ex.load(with_tree(path, tree)).predict(NEW)


def test_the_text_of_a_term_is_only_its_name(path):
    fit = ex.ols("y ~ np.log(x)", DATA)
    fit.save(path)
    document = unpacked(path)
    for holder, key in places(document):
        if isinstance(holder[key], str) and holder[key] == "np.log(x)":
            holder[key] = "1 / 0"
    path.write_bytes(packed(document))
    pd.testing.assert_series_equal(ex.load(path).predict(NEW), fit.predict(NEW))


def test_the_manual_lists_every_transform():
    page = (FOLDER.parents[1] / "docs" / "saving.md").read_text(encoding="utf-8")
    names = {name.rstrip("()").rpartition(".")[2] for name in OPERATIONS if re.search(r"\w", name)}
    assert names - set(re.findall(r"`(?:cat\.)?(\w+)`", page)) == {"item", "matrix_column", "not", "positive"}
