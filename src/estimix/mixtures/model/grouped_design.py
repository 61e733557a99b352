"""Checks that a model's gate, clusters and number of components make sense for its groups."""

import numpy as np

from estimix.design import Design
from estimix.design.groups import Groups

ROUNDING = 1e-12  # of a column's largest value. A transform may round equal rows differently


def check_groups(design: Design) -> None:
    if (groups := design.groups) is None:
        return
    gate = design.blocks["gate"]
    smooths = [(term.smooth.label, term.times(np.ones(term.smooth.n_free).cumsum())) for term in gate.smooths]
    for name, column in [*smooths, *zip(gate.names, gate.columns, strict=True)]:
        if column.strides != (0,) and (where := groups.first_varying(column, ROUNDING * abs(column).max())):
            raise ValueError(
                f"gate has {name!r}, which varies within a group ({where}). All the rows of a group share "
                "one component, so the gate takes only the group's own covariates. Use each group's first "
                "value or its mean, or move the term to the location's formula."
            )
    for cluster in design.ways.codes if design.ways else [design.cluster]:
        if cluster is not None and (where := groups.first_varying(cluster)):
            raise ValueError(f"cluster splits a group ({where}). Each group must lie within one cluster.")


def require_groups(groups: Groups | None, k: int) -> None:
    if groups is not None and (count := len(groups.labels)) < k:
        raise ValueError(f"There are {k} components for {count} group{'s' * (count > 1)}. Each needs one.")
