"""The files of GMM fits, with what the tests that allow for weak instruments need."""

import math
from typing import Any

import numpy as np

from estimix.moments.first_stage import CoefficientTest
from estimix.moments.methods import METHODS
from estimix.moments.weak import GRID, Exogenous, InvertedTest, ReducedForm
from estimix.results.stored import estimates_record
from estimix.results.stored_linear import errors_record, line_record, read_errors, read_line
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Rowless


def moments_record(fit: Any) -> Fields:
    return {
        **estimates_record(fit),
        **errors_record(fit),
        "method": fit.method,
        "n_moments": fit.n_moments,
        "j_stat": fit.j_stat,
        "bandwidth_weighting": fit.bandwidth_weighting,
    }


def read_moments(fit: Any, record: Record) -> None:
    read_errors(fit, record)
    fit.method, fit.n_moments = record.choice("method", METHODS), record.integer("n_moments", len(fit.names))
    fit.j_stat, fit.j_df = record.number("j_stat", finite=False), fit.n_moments - len(fit.names)
    fit.bandwidth_weighting = (
        record.number("bandwidth_weighting") if record.has("bandwidth_weighting") else None
    )


def instruments_record(fit: Any) -> Fields:
    tests = fit._weak_tests
    form = next((test.form for test in tests if isinstance(test, InvertedTest)), None)
    return line_record(fit) | {
        "endogenous": np.array(fit._factors.endogenous, int),
        "first_stage_f": fit._classical_f,
        "robust_f": fit._robust_f,
        "effective_f": fit.effective_f,
        "cragg_donald": fit.cragg_donald,
        "kappa": fit.kappa,
        "weak": form
        and {
            "slopes": form.slopes,
            "residual_root": form.residual_root,
            "covariance": form.covariance,
            "units": form.units,
            "tests": [_test_record(test) for test in tests],
        },
    }


def _test_record(test: CoefficientTest) -> Fields:
    if isinstance(test, InvertedTest):
        return {"contrast": test.contrast, "unit": test.unit}
    return {"centres": test.centres, "errors": test.errors, "pvalues": test.scan_pvalues}


def read_instruments(fit: Any, record: Record) -> None:
    read_line(fit, record)
    size = len(fit.names)
    endogenous = record.integers("endogenous", (None,), 0, size - 1).tolist()
    record.require(endogenous == sorted(set(endogenous)), "endogenous", "in ascending order")
    record.require(fit.model.design.nobs_within >= fit.n_moments, "n_moments", "no more than the rows")
    exogenous, count = sorted(set(range(size)) - set(endogenous)), len(endogenous)
    fit._factors = Rowless(q=fit.n_moments, endogenous=endogenous, exogenous=exogenous)
    fit._classical_f, fit._robust_f = (
        record.floats(key, (count,), False) for key in ("first_stage_f", "robust_f")
    )
    for key in ("effective_f", "cragg_donald", "kappa"):
        setattr(fit, key, record.number(key, finite=False))
    fit._weak_tests = []
    if record.has("weak"):
        record.require(count, "weak", "null with no endogenous regressor")
        fit._weak_tests = _read_tests(record.record("weak"), size, count, fit.n_moments - len(exogenous))


def _read_tests(record: Record, size: int, m: int, k: int) -> list[CoefficientTest]:
    form = ReducedForm(
        record.floats("slopes", (k, m + 1)),
        record.floats("residual_root", (None, m + 1)),
        record.floats("covariance", (m + 1, k, m + 1, k)),
        record.number("units", 2, finite=False),
    )
    record.require(
        len(form.residual_root) <= m + 1 and not math.isnan(form.units), "units", "those of a reduced form"
    )
    listed, tests = record.records("tests", size), list[CoefficientTest]()
    record.require(
        sum(own.has("contrast") for own in listed) == m, "tests", "a scan for each endogenous regressor"
    )
    for own in listed:
        if own.has("contrast"):
            own.require((contrast := own.floats("contrast", (m,))).any(), "contrast", "other than zero")
            tests.append(InvertedTest(form, contrast, own.positive("unit")))
        else:
            tests.append(
                Exogenous(*(own.floats(key, (GRID + 1,), False) for key in ("centres", "errors", "pvalues")))
            )
    return tests
