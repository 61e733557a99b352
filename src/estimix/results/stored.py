"""The fields that the file of every fit has: estimates, their covariance, and how to test them."""

from typing import Any, NamedTuple, TypeVar

from estimix.design.ways import MAX_WAYS, describe_sizes
from estimix.results.calibration import Calibration
from estimix.storage.record import Fields, Record

AnyFit = TypeVar("AnyFit")


class WaySizes(NamedTuple):
    """What a loaded fit has in place of its `Ways`."""

    sizes: list[int]

    def describe(self) -> str:
        return describe_sizes(self.sizes)


def estimates_record(fit: Any, message: str | None = None) -> Fields:
    """``message`` replaces the fit's own, which must name no row."""
    calibration = fit._calibration
    fields = {
        "names": fit.names,
        "estimates": fit._estimates,
        "covariance": fit._covariance,
        "nobs": fit.nobs,
        "df_resid": fit.df_resid,
        "use_t": fit.use_t,
        "clusters": fit._n_clusters,
        "ways": ways.sizes if (ways := getattr(fit.model, "ways", None)) else None,
        "small_sample": calibration and {"scale": calibration.scale, "df": calibration.df},
        "converged": fit.converged,
        "message": without_rows(fit, fit._verdict) if message is None else message,
    }
    if hasattr(fit, "loglik"):
        fields |= {"loglik": fit.loglik, "n_parameters": fit.n_parameters}
        fields["response_moments"] = fit._response_moments
    return fields


def without_rows(result: Any, message: str) -> str:
    for words in result._of_rows:
        message = message.replace(words, "")
    return message


def restored(kind: type[AnyFit], record: Record, model: Any) -> AnyFit:
    """A fit with what `estimates_record` wrote. The caller adds what its own class holds."""
    fit: Any = object.__new__(kind)
    fit.model, fit.names = model, record.names("names")
    size = len(fit.names)
    fit._estimates = record.floats("estimates", (size,), finite=False)
    fit._covariance = record.floats("covariance", (size, size), finite=False)
    fit.nobs = record.number("nobs", 1) if record.has("nobs") else None
    fit.df_resid = record.number("df_resid") if record.has("df_resid") else None
    fit._n_clusters = record.integer("clusters", 2) if record.has("clusters") else None
    fit.use_t, fit.converged = record.flag("use_t"), record.flag("converged")
    record.require(fit._n_clusters or not fit.use_t or fit.df_resid is not None, "df_resid", "a number")
    fit._verdict, fit._calibration = record.text("message"), None
    if record.has("small_sample"):
        own = record.record("small_sample")
        fit._calibration = Calibration(*(own.floats(key, (size,), False, 0) for key in ("scale", "df")))
    if hasattr(kind, "aic"):
        fit.loglik = record.number("loglik", finite=False)
        fit.n_parameters = record.number("n_parameters", 0, finite=False)
        has_moments = record.has("response_moments")
        fit._response_moments = record.floats("response_moments", (2,), finite=False) if has_moments else None
    return fit


def read_ways(record: Record) -> Any:
    if not record.has("ways"):
        return None
    sizes = record.items("ways", most=MAX_WAYS)
    return WaySizes([sizes.integer(at) for at in sizes])


def left_out_record(design: Any) -> Fields:
    """How many rows were not used."""
    return {
        "n_missing": design.n_dropped if design else 0,
        "n_zero_weight": design.n_zero_weight if design else 0,
    }


def read_left_out(record: Record) -> Fields:
    return {"n_dropped": record.integer("n_missing"), "n_zero_weight": record.integer("n_zero_weight")}
