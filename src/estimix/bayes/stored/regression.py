"""Writes and reads the posteriors of regressions: the normal linear model's, and a mixture's."""

from typing import Any

import numpy as np

from estimix.bayes.linear.model import VARIANCE, GivenVariance, NormalLinear
from estimix.bayes.mixture.drawn import drawn_of
from estimix.bayes.mixture.group_posterior import GroupPosterior
from estimix.bayes.mixture.model import BayesianMixture
from estimix.bayes.mixture.posterior import MixturePosterior
from estimix.bayes.regression import RegressionPosterior
from estimix.bayes.stored.posterior import Described, draws_record, read_described, restored
from estimix.design import Encoder
from estimix.design.stored.encoders import encoder_record, encoders_record, read_encoders
from estimix.design.stored.observation import observation_record, read_observation
from estimix.mixtures.stored.reports import classes_record, findings_record, read_classes, read_findings
from estimix.mixtures.stored.structure import (
    LoadedSource,
    check_values,
    read_response_formula,
    read_structure,
    structure_record,
)
from estimix.results.stored import left_out_record, read_left_out
from estimix.storage.record import Fields, Record
from estimix.storage.saveable import Rowless


class _LoadedLinear(Rowless, Described, NormalLinear):
    def log_marginal_likelihood(self) -> float:
        return super().log_marginal_likelihood() if self.weights is not None else self.evidence


class _LoadedMixture(Rowless, Described, BayesianMixture):
    pass


def _regression_record(posterior: RegressionPosterior) -> Fields:
    design = posterior.model.design
    return {
        **draws_record(posterior),
        **findings_record(posterior),
        **left_out_record(design),
        "column_variables": posterior._column_variables,
    }


def _read_model(record: Record, encoders: dict[str, Encoder], **design: Any) -> dict[str, Any]:
    """The attributes that the models of both kinds have."""
    nobs = record.number("nobs", 1)
    return {
        **vars(read_described(record)),
        "n_coefficients": nobs - record.number("df_resid", high=nobs),
        "weights": Rowless() if record.flag("weighted") else None,
        "design": Rowless(
            response=record.text("response"),
            encoders=encoders,
            blocks={part: Rowless(smooths=encoder.smooths) for part, encoder in encoders.items()},
            nobs=nobs,
            **read_left_out(record),
            **design,
        ),
    }


def linear_record(posterior: RegressionPosterior) -> Fields:
    model: Any = posterior.model
    design, exact = model.design, None
    if model.weights is None:
        own = model.given_variance
        exact = {
            "log_marginal_likelihood": model.log_marginal_likelihood(),
            "sigma": own.sigmas,
            "probabilities": own.probabilities,
            "means": own.means,
            "directions": own.directions,
            "variances": own.spreads,
        }
    return {
        "kind": "linear posterior",
        **_regression_record(posterior),
        "response_formula": design.response_encoder and encoder_record(design.response_encoder),
        "formulas": encoders_record(design.encoders),
        "weighted": model.weights is not None,
        "exact": exact,
    }


def read_linear(record: Record) -> RegressionPosterior:
    encoders = read_encoders(record, "formulas")
    record.require(list(encoders) == ["location"], "formulas", "that of the location alone")
    columns = encoders["location"].names
    record.require(columns and not encoders["location"].smooths, "formulas", "of plain columns")
    response = read_response_formula(record)
    known = _read_model(record, encoders, observation=None, response_encoder=response)
    record.require(known["names"] == (*columns, VARIANCE), "names", f"the formula's columns, and {VARIANCE}")
    record.require(not known["hidden"], "other_names", "empty")
    if known["weights"] is None:
        own = record.record("exact")
        sigmas, directions = own.floats("sigma", (None,)), own.floats("directions", (len(columns), None))
        own.require(len(sigmas) and (sigmas > 0).all(), "sigma", "positive")
        probabilities = own.floats("probabilities", sigmas.shape, low=0)
        own.require(abs(probabilities.clip(0, 2).sum() - 1) < 1e-9, "probabilities", "shares of 1")
        known["evidence"] = own.number("log_marginal_likelihood", finite=False)
        known["given_variance"] = GivenVariance(
            sigmas,
            probabilities,
            own.floats("means", (len(columns), len(sigmas))),
            directions,
            own.floats("variances", (directions.shape[1], len(sigmas)), low=0),
        )
    known["source"] = LoadedSource(
        response=record.text("response"), encoders=encoders, response_encoder=response, groups=None
    )
    posterior = restored(RegressionPosterior, record, _LoadedLinear(**known))
    record.require(not (posterior._draws[-1] < 0).any(), "draws", f"positive for {VARIANCE}")
    vars(posterior).update(read_findings(record, 1))
    posterior._read_column_variables(record)
    return posterior


def mixture_record(posterior: MixturePosterior) -> Fields:
    model = posterior.model
    return {
        "kind": "mixture posterior",
        **_regression_record(posterior),
        **structure_record(model.layout, model.source),
        "observation": observation_record(model.design.observation, model._recorder),
        "units": model.n_units,
        "edf": model.edf,
        "proportions": posterior.proportions,
        "classes": classes_record(posterior._classes),
    }


def read_mixture(record: Record) -> MixturePosterior:
    layout, source = read_structure(record, is_sampled=True)
    drawn, encoders, k = drawn_of(layout), source["encoders"], layout.k
    seen, recorder = read_observation(record, "observation", layout.family.discrete)
    known = _read_model(
        record,
        encoders,
        observation=seen,
        response_encoder=source["response_encoder"],
        groups=source["groups"],
    )
    record.require(known["names"] == drawn.names, "names", "those of the parts' coefficients")
    record.require(known["hidden"] == drawn.hidden, "other_names", "those of the smooths' coefficients")
    model = _LoadedMixture(
        **known,
        layout=layout,
        source=LoadedSource(**source),
        centre=layout.family.centre,
        n_units=record.number("units", 1),
        edf=record.floats("edf", (drawn.sds.stop - drawn.sds.start,), finite=False),
        _recorder=recorder,
    )
    posterior = restored(MixturePosterior if source["groups"] is None else GroupPosterior, record, model)
    for part in layout.parts.values():
        if not part.varies and part.free:
            for rows in np.unique(drawn.sources[:, part.span], axis=0):
                if (rows >= 0).all():
                    check_values(record, "draws", posterior._pooled[rows].T, part)
    vars(posterior).update(
        read_findings(record, k),
        k=k,
        family=layout.family.name,
        _classes=read_classes(record.record("classes"), k),
        _mean_membership=record.floats("proportions", (k,), finite=False, low=0),
    )
    posterior._read_column_variables(record)
    return posterior
