"""The fields that the files of ``ols`` and ``gmm`` share: the kind of errors, and the fitted line."""

from typing import Any

import numpy as np

from estimix.design.stored.absorbed import absorbed_record, read_absorbed
from estimix.design.stored.encoders import encoders_record, read_encoders
from estimix.results.errors import MAX_LAGS, Errors
from estimix.results.linear import LinearSolution
from estimix.results.stored import left_out_record, read_left_out, read_ways
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Rowless

_KINDS = ("classical", "iid", "robust", "HC0", "HC1", "HC2", "HC3", "HAC", "newey-west", "cluster")


def errors_record(fit: Any) -> Fields:
    errors = {"type": fit.cov_type, "width": fit._width, "prewhite": fit.model.errors.prewhite}
    return {"errors": errors, **left_out_record(fit.model.design)}


def read_errors(fit: Any, record: Record) -> None:
    """Gives a restored fit its kind of errors, and a model with a design."""
    own, ways = record.record("errors"), read_ways(record)
    fit.cov_type = own.choice("type", _KINDS)
    fit._width = (
        own.number("width", 0, MAX_LAGS if fit.cov_type == "newey-west" else np.inf)
        if own.has("width")
        else None
    )
    record.require(fit.nobs is not None, "nobs", "a number")
    errors = Errors(fit.cov_type, fit._width, own.flag("prewhite"), ways)
    fit.model = Rowless(errors=errors, ways=ways, design=Rowless(**read_left_out(record)))


def line_record(fit: Any) -> Fields:
    design, solution = fit.model.design, fit._solution
    return {
        "response": design.response,
        "response_is_column": fit._response_transform is None,
        "encoders": encoders_record(design.encoders),
        "absorbed": design.absorbed and absorbed_record(design.absorbed, fit._to_fixed_effects()),
        "column_variables": fit._column_variables,
        "weighted": fit._is_weighted,
        "mean_weight": solution.weighting.unit,
        "intercept": fit._intercept,
        "squares": {"residual": solution.rss, "total": fit._total_squares, "within": fit._within_squares},
        "perfect": solution.is_perfect,
        "root": solution.R,
        "inverse_root": solution.inverse,
        "whitened_covariance": solution.middle,
    }


def read_line(fit: Any, record: Record) -> None:
    """Gives a fit that `read_errors` has seen all that it needs to predict."""
    size, encoders, squares = len(fit.names), read_encoders(record, "encoders"), record.record("squares")
    is_valid = list(encoders) in (["location"], ["location", "instruments"])
    is_valid = is_valid and encoders["location"].names == fit.names
    is_plain = not any(each.smooths or each.offset for each in encoders.values())
    record.require(is_valid and is_plain, "encoders", "those of the coefficients")
    record.number("df_resid", 1)
    absorbed = (
        read_absorbed(record.record("absorbed"), encoders["location"]) if record.has("absorbed") else None
    )
    df_absorbed = 0 if absorbed is None else absorbed.counts.rank
    vars(fit.model.design).update(
        response=record.text("response"),
        encoders=encoders,
        absorbed=absorbed,
        df_absorbed=df_absorbed,
        nobs_within=fit.nobs - df_absorbed,
    )
    fit._read_column_variables(record)
    fit._response_transform = None if record.flag("response_is_column") else record.text("response")
    fit._is_weighted = record.flag("weighted")
    fit._intercept = record.integer("intercept", 0, size - 1) if record.has("intercept") else None
    fit._total_squares = np.float64(squares.number("total", 0))
    fit._within_squares = None if absorbed is None else np.float64(squares.number("within", 0))
    weighting: Any = Rowless(unit=record.positive("mean_weight"))
    fit._solution = LinearSolution(
        weighting,
        record.floats("root", (size, size)),
        record.floats("inverse_root", (size, size)),
        record.floats("whitened_covariance", (size, size), finite=False),
        np.empty(0),
        squares.number("residual", 0),
        record.flag("perfect"),
    )
