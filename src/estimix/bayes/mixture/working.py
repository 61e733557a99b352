"""The response on its link's scale, where the location's default prior is scaled to it."""

import numpy as np

from estimix.bayes.sketch import Sketch
from estimix.design import Design
from estimix.mixtures.model.intervals import find_intervals
from estimix.mixtures.model.rows import Sample

# Rare events hardly vary on the link's scale, however strong their causes. A log or log odds has no units.
LEAST_COUNT_SPREAD = 1.0


def working_sketch(design: Design, sample: Sample) -> Sketch:
    """A hurdle's zeros are left out, since they say nothing of the location."""
    family, trials = sample.family, sample.row_trials
    if design.observation is not None:
        design = design.with_response(find_intervals(family, design.observation, trials).y)
    if (inside := sample.in_family) is not None:
        design = design.take(np.flatnonzero(inside))
    y = family.working(design.y, trials).y
    if not family.discrete:
        return Sketch(design.with_response(y))
    # A working response puts a stand-in for each zero, so it is shifted to give the data's own mean. One
    # more row at the stand-ins' mean keeps that finite when every count is zero.
    weights, rows = design.weighting().total, design.nobs
    mean, stand_in, size = (
        np.average(np.broadcast_to(values, y.shape), weights=weights, keepdims=True)
        for values in (design.y, family.inverse_link(y, trials), trials)
    )
    shift = family.link((rows * mean + stand_in) / (rows + 1), size) - family.link(stand_in, size)
    return Sketch(design.with_response(y + shift), LEAST_COUNT_SPREAD)
