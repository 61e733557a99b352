"""The criteria that ``select`` minimises."""

import math

from estimix.mixtures.fit import MixtureFit
from estimix.mixtures.model.rows import Sample

CRITERIA = ("bicc", "bic", "aic", "icl")


def criterion_value(name: str, fit: MixtureFit) -> float:
    if name == "bicc":
        # A charge of log(n) for each level's share would favour the model that explains the levels worst.
        loglik, parameters = fit._marginal_figures()
        return charge(name, parameters, fit.model.sample) - 2 * loglik
    return float(getattr(fit, name))


def charge(name: str, parameters: float, sample: Sample) -> float:
    """What a criterion adds to minus twice the log-likelihood; for ICL, the least that it adds.

    BICc inflates BIC's charge by the factor that turns AIC into AICc. With few rows for each parameter,
    chance lines up enough of them to pay BIC's charge for a component. Groups are BIC's units, but it is
    still the rows that the parameters use up.
    """
    if name == "aic":
        return 2.0 * parameters
    rows = sample.total
    spare = max(rows - parameters - 1, 0.5)  # kept positive, so that the largest models are still in order
    return parameters * math.log(sample.n_units) * (rows / spare if name == "bicc" else 1)
