"""A fit's smooth terms, and the effects of an ``re`` with many levels, in the user's units."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import linalg, sparse

from estimix.aliases import Floats
from estimix.design import Encoder
from estimix.mixtures.levels.effects import LevelEffects, Run
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.smoothing.fitted import FittedSmooth
from estimix.mixtures.terms.summary import table_of_tests
from estimix.report.table import Table
from estimix.storage.record import Fields, Record


def terms_record(curves: Sequence[FittedSmooth], tables: Sequence[Table]) -> list[Fields]:
    return [
        {
            "name": each.name,
            "part": each.part,
            "component": each.component,
            "curve": each.curve.label,
            "coefficients": each.coefficients,
            "covariance": each.covariance,
            "edf": each.edf,
            "sd": each.sd,
            "statistic": tables[0].columns["LR"].values[at],
            "pvalue": tables[0].columns["p"].values[at],
        }
        for at, each in enumerate(curves)
    ]


def read_terms(
    record: Record, key: str, encoders: Mapping[str, Encoder], k: int
) -> tuple[list[FittedSmooth], Table]:
    known = {
        (part, curve.label): (term.smooth, curve)
        for part, encoder in encoders.items()
        for term in encoder.smooths
        for curve in term.smooth.curves
    }
    curves, records = [], record.records(key, most=k * len(known))
    for own in records:
        part, label = own.text("part"), own.text("curve")
        own.require((part, label) in known, "curve", "one of its part's formula")
        smooth, curve = known[part, label]
        size = len(curve.columns) + curve.free.stop - curve.free.start
        curves.append(
            FittedSmooth(
                name=own.text("name"),
                part=part,
                component=own.integer("component", 0, k - 1) if own.has("component") else None,
                smooth=smooth,
                curve=curve,
                coefficients=own.floats("coefficients", (size,), finite=False),
                covariance=own.floats("covariance", (size,) * (1 if smooth.kind == "re" else 2), False),
                edf=own.number("edf", finite=False),
                sd=own.number("sd", finite=False) if own.has("sd") else None,
            )
        )
    tests = ([own.number(name, finite=False) for own in records] for name in ("statistic", "pvalue"))
    return curves, table_of_tests(curves, *tests)


def levels_record(effects: LevelEffects | None, unit: float, root: Floats | None) -> Fields | None:
    """``root`` is that of theta's covariance, and ``unit`` that of the location."""
    if effects is None:
        return None
    runs = effects.runs
    units = np.repeat([unit if run.part == "location" else 1 for run in runs], [run.size for run in runs])
    given = sparse.triu(effects.covariance, format="coo")
    return {
        "sets": [{"part": run.part, "term": run.label, "loadings": np.array(run.loading)} for run in runs],
        "means": units * effects.means,
        "root": None if root is None or effects.follow is None else -units[:, None] * (effects.follow @ root),
        "covariance": {
            "rows": given.row,
            "columns": given.col,
            "values": given.data * units[given.row] * units[given.col],
        },
    }


def read_levels(
    record: Record, key: str, layout: Layout, encoders: Mapping[str, Encoder], root: Floats | None
) -> LevelEffects | None:
    """Each smooth term that has no coefficients in its part must be among them."""
    apart = {
        (name, term.smooth.label): term.smooth
        for name, part in layout.parts.items()
        if part.varies
        for term in encoders[name].smooths
        if all(curve.term != term.smooth.label for curve in part.curves)
    }
    if not apart:
        return None
    own, runs, count = record.record(key), [], 0
    for at, each in enumerate(own.records("sets", most=layout.k * len(apart))):
        name = each.text("part"), each.text("term")
        each.require(name in apart and apart[name].kind == "re", "term", "an re() of its part's formula")
        span = slice(count, count := count + apart[name].size)
        runs.append(Run(*name, tuple(each.floats("loadings", (layout.k,)).tolist()), at, span))
    own.require({(run.part, run.label) for run in runs} == apart.keys(), "sets", "those of every such term")
    means, given, follow = own.floats("means", (count,), finite=False), own.record("covariance"), None
    values = given.floats("values", (None,), finite=False)
    places = tuple(given.integers(name, values.shape, 0, count - 1) for name in ("rows", "columns"))
    upper = sparse.csr_array((values, places), shape=(count, count))
    if root is not None and own.has("root"):
        own.require(np.isfinite(root).all(), "root", "null, as the coefficients have no errors")
        with np.errstate(all="ignore"):
            follow = -own.floats("root", (count, root.shape[1])) @ linalg.pinv(root)
    covariance = sparse.csr_array(upper + sparse.triu(upper, 1).T)
    # Only a refit reads the populations' variances and the divergence.
    return LevelEffects(tuple(runs), means, np.full(len(runs), np.nan), covariance, np.nan, follow)
