"""Writes and reads a `MixtureFit`. A loaded one works on new rows by the same code as any other."""

from typing import Any

import numpy as np

from estimix.design.stored.observation import observation_record, read_observation
from estimix.mixtures.description import ERRORS
from estimix.mixtures.fit import MixtureFit, RowFacts
from estimix.mixtures.inference.small_sample import SmallSample
from estimix.mixtures.stored.coefficients import (
    StoredCoefficients,
    coefficients_record,
    read_coefficients,
    theta_root,
)
from estimix.mixtures.stored.intervals import intervals_record, read_intervals
from estimix.mixtures.stored.reports import (
    classes_record,
    facts_record,
    findings_record,
    read_classes,
    read_facts,
    read_findings,
)
from estimix.mixtures.stored.structure import LoadedSource, read_structure, structure_record
from estimix.mixtures.stored.terms import levels_record, read_levels, read_terms, terms_record
from estimix.parallel.threads import blas_threads
from estimix.results.hypothesis import RatioFigures
from estimix.results.stored import estimates_record, read_ways, restored
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Rowless


def mixture_record(fit: MixtureFit) -> Fields:
    model, solution, layout, seen = fit.model, fit.solution, fit._layout, fit._observation()
    with blas_threads(1), np.errstate(all="ignore"):
        coordinates, root = model.sample.coordinates, theta_root(solution.covariance)
        rows, small = fit._row_facts(), fit._small_sample()
        marginal_loglik, marginal_parameters = fit._marginal_figures()
        return {
            "kind": "mixture",
            **estimates_record(fit),
            **structure_record(layout, model.source),
            "column_variables": fit._column_variables,
            "observation": observation_record(seen, None if seen is None else fit._recorder(seen)),
            "coefficients": coefficients_record(
                StoredCoefficients(fit._table, solution.theta, coordinates, root), layout
            ),
            "levels": levels_record(model.sample.level_effects, coordinates.unit, root),
            "terms": terms_record(fit._terms(), fit._term_tables()),
            "errors": model.cov,
            "profile": intervals_record(fit),
            "prediction": {"rows": small.rows, "residual_df": small.spare, "t_df": small.df},
            "likelihood": {
                "penalised": model.penalised,
                "objective": fit.objective,
                "marginal": marginal_loglik,
                "marginal_parameters": marginal_parameters,
                **({"integrated": fit._ratio_figures()._asdict()} if layout.is_smooth else {}),
                "icl": fit.icl,
                "units": model.sample.n_units,
                "measure": rows.measure,
                "mean_trials": rows.mean_trials,
            },
            "search": {
                "starts": fit.n_starts,
                "reached": fit.starts_reached,
                "collapsed": fit.starts_collapsed,
                "history": solution.history,
            },
            "proportions": solution.proportions,
            "classes": classes_record(fit._classes),
            **findings_record(fit),
            "facts": facts_record(fit._own_facts()),
            "notes": fit._notes(),
        }


def read_mixture(record: Record) -> MixtureFit:
    layout, source = read_structure(record)
    likelihood, search, k = record.record("likelihood"), record.record("search"), layout.k
    seen, recorder = read_observation(record, "observation", layout.family.discrete)
    with blas_threads(1):
        working = read_coefficients(record.record("coefficients"), layout)
        effects = read_levels(record, "levels", layout, source["encoders"], working.root)
        with np.errstate(all="ignore"):
            covariance = working.covariance()
    sample = Rowless(
        coordinates=working.coordinates,
        columns={name: Rowless() if part.varies else None for name, part in layout.parts.items()},
        groups=source["groups"],
        observation=seen,
        level_effects=effects,
        level_terms={run.part: Rowless() for run in (effects.runs if effects else ())},
        n_units=likelihood.number("units", 1),
    )
    model = Rowless(
        layout=layout,
        sample=sample,
        source=LoadedSource(**source, level_effects=effects),
        cluster=Rowless() if record.has("clusters") else None,
        ways=read_ways(record),
        penalised=likelihood.flag("penalised"),
        cov=record.choice("errors", ERRORS),
    )
    fit = restored(MixtureFit, record, model)
    record.require(fit.names == layout.names, "names", "those of the parts' coefficients")
    record.require(fit.nobs is not None, "nobs", "a number")
    fit.k, fit.family, fit._layout, fit._table = k, layout.family.name, layout, working.table
    is_same = np.array_equal(fit._estimates, working.table.ravel()[layout.positions], equal_nan=True)
    record.require(is_same, "estimates", "the same as the parts' coefficients")
    fit._variances = np.full(layout.slots.shape, np.nan)
    fit._variances.flat[layout.positions] = fit._covariance.diagonal()
    fit._variances[:, layout.tied_in_table] = fit._variances[0, layout.tied_in_table]
    fit.objective = likelihood.number("objective", finite=False)
    fit.n_starts, fit.starts_reached, fit.starts_collapsed = map(
        search.integer, ("starts", "reached", "collapsed")
    )
    fit.solution = Rowless(  # type: ignore[assignment]
        theta=working.theta,
        covariance=covariance,
        proportions=record.floats("proportions", (k,), finite=False, low=0),
        history=search.floats("history", (None,), finite=False),
        marginal_loglik=likelihood.number("marginal", finite=False),
    )
    vars(fit).update(read_findings(record, k), _classes=read_classes(record.record("classes"), k))
    fit._read_column_variables(record)
    fit._kept = {**_read_kept(record, fit), "recorder": recorder}
    return fit


def _read_kept(record: Record, fit: MixtureFit) -> dict[str, Any]:
    """What a fit works out from its rows on first use."""
    likelihood, small = record.record("likelihood"), record.record("prediction")
    curves, tests = read_terms(record, "terms", fit.model.source.encoders, fit.k)
    small.require(small.number("t_df", finite=False) > 0, "t_df", "positive")
    kept = {
        "terms": curves,
        "term table": tests,
        "facts": read_facts(record, "facts"),
        "notes": record.texts("notes"),
        "icl": likelihood.number("icl", finite=False),
        "marginal parameters": likelihood.number("marginal_parameters", 0, finite=False),
        "small sample": SmallSample(
            small.positive("rows"), small.positive("residual_df"), small.number("t_df", finite=False)
        ),
        "row facts": RowFacts(
            likelihood.choice("measure", ("density", "probability", "hurdle")),
            likelihood.number("mean_trials", 0),
        ),
    }
    if fit._layout.is_smooth:
        figures = likelihood.record("integrated")
        kept["ratio figures"] = RatioFigures(
            figures.number("loglik", finite=False),
            figures.integer("parameters", 1),
            figures.number("slack", 0),
        )
    if fit._has_profiles():
        kept["intervals"] = read_intervals(record.record("profile"), fit.names)
    return kept
