"""Where the chains of a model with smooths start: near its fit, or where the user says."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.bayes.smooths.space import SmoothSpace
from estimix.inputs.parameters import numbers
from estimix.mixtures.estimator import MixtureModel
from estimix.mixtures.model.parameters import plain_theta, read_start


def fitted_point(space: SmoothSpace, model: MixtureModel, fitted: Floats) -> Floats:
    """The point of the ``model``'s theta, with many levels at zero; or least squares, if that fit failed."""
    theta, own = space.layout.blank(), space.sample.coordinates
    for name, span in model.layout.span.items():
        values = fitted[:, span]
        if name in own.expansions:
            values = model.sample.coordinates.bases[name].to_user(values)[:, : len(own.bases[name].shift)]
            values = own.bases[name].to_whitened(values)
        theta[:, space.layout.span[name]][:, : values.shape[1]] = values
    for each in (theta, plain_theta(space.layout, space.sample)):
        if space.density.value(point := space.point(each)) > -math.inf:
            return point
    raise ValueError("The posterior density is not finite at any start. Look for extreme values.")


def read_state(space: SmoothSpace, start: Any) -> Floats:
    """Curves that the user's start leaves out are zero, and sds that it leaves out suit the curves."""
    names = space.drawn.names
    if not isinstance(start, Mapping | pd.Series):
        if (values := numbers("start", start)).shape != (len(names),):
            raise ValueError(f"start must have {len(names)} values, for {list(names)}, or be a dict.")
        start = dict(zip(names, values, strict=True))
    start = dict(start.items())
    sds = {at: start.pop(names[row]) for at, row in enumerate(space.sd_rows) if names[row] in start}
    with np.errstate(all="ignore"):
        point = space.point(read_start(start, space.layout, space.sample))
    logs = space.first_logs(point)
    for at, value in sds.items():
        if not 0 < (sd := float(numbers("start", value))) < math.inf:
            raise ValueError(
                f"start gives {names[space.sd_rows[at]]!r} the value {sd}, but it must be positive."
            )
        logs[at] = math.log(sd)
    if not space.joint(logs).value(point) > -math.inf:
        raise ValueError("The posterior density is zero at start. Give a less extreme one, or none.")
    return np.append(point, logs)
