"""Finds location coefficients that only the prior keeps finite, as under separation."""

from threading import Event
from typing import NamedTuple

import numpy as np

from estimix._core.fit.penalty import Quadratic, Ridge, Term
from estimix.aliases import Floats
from estimix.bayes.mixture.coordinates import climber_of, objective_of
from estimix.design.table import listed
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.model.penalties import default_penalty
from estimix.mixtures.search.divergence import Divergence, find_divergence
from estimix.mixtures.search.verdict import divergence_message, row_labels

MOST_STEPS = 1000  # a divergent climb takes one for each unit of log odds


class Separation(NamedTuple):
    """``is_restrained`` if the priors that the user gave would keep the coefficients finite on their own."""

    text: str
    is_restrained: bool
    labels: str = ""  # the part of the text that names rows


def find_separation(model: MixtureModel, theta: Floats, stated: np.ndarray, stop: Event) -> Separation | None:
    """Climbs the likelihood from ``theta``, and then again under the user's ``stated`` priors."""
    layout, sample = model.layout, model.sample
    can_diverge = layout.family.discrete or sample.bounds is not None
    if not can_diverge or (found := _divergence(model, theta, [], stop)) is None:
        return None
    left: Divergence | None = found
    if stated.any():
        # Whether a maximum exists does not depend on the prior's centre or width, so any will do.
        span, rows = (
            layout.span["location"],
            sample.coordinates.bases["location"].matrix[np.flatnonzero(stated)],
        )
        root = np.ascontiguousarray(rows / np.hypot.reduce(rows, axis=1, keepdims=True))
        left = _divergence(model, theta, [Quadratic(span, theta[0, span].copy(), root)], stop)
    if left is None:
        names = listed([layout.columns["location"][at] for at in found.columns])
        cause = "separation" if layout.family.has_trials else "an all-zero level"
        cause = "a level that is all censored" if found.is_censored else cause
        text = f"The likelihood has no maximum in {names}, because of {cause}: your prior sets their size."
        return Separation(text, True)
    text = divergence_message(left, left.component, layout, model.source.index, True)
    advice = "Only the default prior holds these draws: state your own, with ex.Prior(variance=...)."
    return Separation(f"{text} {advice}", False, row_labels(left, model.source.index))


def _divergence(model: MixtureModel, theta: Floats, terms: list[Term], stop: Event) -> Divergence | None:
    """The default penalty holds every other part, as it does in ``ex.mixture``."""
    layout, sample = model.layout, model.sample
    terms = terms if sample.ridge is None else [*terms, Ridge(sample.ridge)]
    climber = climber_of(
        sample, objective_of(sample, layout, [*default_penalty(sample, layout), *terms], stop)
    )
    ascent = climber.climb(theta.ravel(), 0, MOST_STEPS, 1e-14 * sample.total)
    ascent.theta = ascent.theta.reshape(theta.shape)
    found = find_divergence(ascent, layout, sample)
    return found if found and found.part.name == "location" else None
