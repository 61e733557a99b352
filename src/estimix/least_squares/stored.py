"""Reads the file of a least-squares fit."""

from estimix.least_squares.fit import OLSFit
from estimix.results.stored import restored
from estimix.results.stored_linear import read_errors, read_line
from estimix.storage.record import Record


def read_ols(record: Record) -> OLSFit:
    fit = restored(OLSFit, record, None)
    record.require(fit.use_t, "use_t", "true")
    read_errors(fit, record)
    read_line(fit, record)
    fit._log_weights = record.number("sum_log_weights")
    return fit
