"""How a plot's axis shows a response: as it is, on a log scale, as a rate or proportion, or by its levels."""

import math
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.inputs.arguments import check_flag
from estimix.report.plots.mixture import ResponseAxis

LONG_TAIL = 6  # with its top this many medians up, a linear axis leaves half the data a sixth of its length
FEW_COUNTS = 50  # up to here, each count has room on a linear axis


def is_binary(model: Any) -> bool:
    return model.layout.family.has_trials and bool((model.sample.row_trials == 1).all())


def response_axis(model: Any, y: Floats, log: bool | None, per: str = "") -> ResponseAxis:
    """The axis for ``y``, which is the response over ``per`` if that is given."""
    family, name = model.layout.family, model.source.response
    if log is not None and check_flag("log", log) and not family.has_log_link:
        raise ValueError(f"log=True is for positive responses and counts, not the {family.name} family.")
    if is_binary(model):
        levels = model.source.response_levels or (0, 1)
        return ResponseAxis(name, is_whole=True, levels=[str(level) for level in levels])
    axis = ResponseAxis(f"{name} / {per}" if per else name, is_whole=family.discrete and not per)
    positive = y[(y > 0) & (y < np.inf)]
    if not family.has_log_link or not len(positive):
        return axis
    if log is None:
        middle, top = np.quantile(positive, [0.5, 0.995])
        log = top > LONG_TAIL * middle and not (axis.is_whole and top <= FEW_COUNTS)
    if not log:
        return axis
    shows_zero = (y == 0).any()
    return axis._replace(
        is_log=True, linear_below=shows_zero * 10.0 ** math.floor(math.log10(positive.min()))
    )
