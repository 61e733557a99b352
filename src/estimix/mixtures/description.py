"""The words in a mixture's summary."""

import math
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.mixtures.model.layout import SKEW, TAIL, Layout
from estimix.mixtures.solution import Solution
from estimix.report.table import Sections
from estimix.results.linear import dropped_facts

ERRORS = {
    "hessian": "observed information",
    "opg": "outer product of scores",
    "sandwich": "sandwich",
    "cluster": "clustered sandwich",
}


def title(layout: Layout, response: str) -> str:
    if layout.k == 1:
        return f"Location-and-scale regression of {response}, with {layout.family.name} errors"
    return f"Mixture of {layout.k} {layout.family.name} regressions of {response}"


def facts(model: Any, solution: Solution) -> list[tuple[str, Any]]:
    layout = model.layout
    listed: list[tuple[str, Any]] = [("Parameters", layout.free), *dropped_facts(model.source)]
    if layout.family.heavy_tailed and not layout.estimates_df:
        listed.append(("df (fixed)", f"{layout.df:g}"))
    listed.append(("Penalty", f"{solution.loglik - solution.objective:.3f}" if model.penalised else "none"))
    listed.append(("Standard errors", ERRORS[model.cov]))
    if model.cluster is not None:
        listed.append(("Clusters", int(model.cluster.max()) + 1))
    listed.append(("Converged", "yes" if solution.converged else "no"))
    if solution.n_starts > 1:
        listed.append(("Starts at this maximum", f"{solution.starts_reached} of {solution.n_starts}"))
    return listed


def sections(layout: Layout) -> Sections:
    """Groups the parameters by component and part. Rows are labelled by their columns."""
    headings = {
        "location": "location",
        "scale": "scale, log(sigma^2)",
        "gate": "log odds against component 0",
    }
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, position in layout.reported.items():
        component, entry = divmod(position, layout.width)
        part = next((part for part, span in layout.span.items() if span.start <= entry < span.stop), "shape")
        if name.startswith("proportion"):
            groups.setdefault("Proportions", []).append((f"component {component}", name))
            continue
        heading = headings.get(part, "shape")
        if layout.k == 1:
            heading = heading[0].upper() + heading[1:]
        else:
            heading = (
                f"All components: {heading}"
                if layout.tied_in_table[entry]
                else f"Component {component}: {heading}"
            )
        label = name.partition("[")[0] if part == "shape" else name.partition(":")[2]
        groups.setdefault(heading, []).append((label, name))
    return list(groups.items())


def notes(model: Any, table: Floats) -> list[str]:
    layout = model.layout
    listed = ["The scale link is log(sigma^2): its coefficients are twice those of log(sigma)."]
    if table[:, SKEW].any():
        listed.append("Location is not the mean when skew is not 0. predict() gives the conditional mean.")
    if layout.estimates_df and np.isinf(table[:, TAIL]).any():
        listed.append(
            "df is infinite (normal tails), so it has no standard error; the others take it as known."
        )
    if (table[:, TAIL] <= 1).any():
        listed.append("With df at or below 1, the response has no mean.")
    if model.penalised:
        listed.append(
            f"Penalised likelihood: a weak penalty on {_penalised_parts(model)} keeps the estimates finite. "
            "Standard errors include its curvature; the log-likelihood, AIC and BIC leave it out."
        )
    return listed


def _penalised_parts(model: Any) -> str:
    layout = model.layout
    parts = ["scale"] + ["skewness"] * layout.family.skewed + ["the gate"] * layout.gated
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)


def lr_cautions(larger: Any, smaller: Any) -> list[str]:
    """``smaller`` may be another estimator's model, which has normal errors."""
    cautions = []
    if larger.penalised or getattr(smaller, "penalised", False):
        cautions.append("A fit is penalised, so its log-likelihood is a little under the maximum.")
    if (
        larger.layout.estimates_df
        and (smaller.layout.df if hasattr(smaller, "layout") else math.inf) == math.inf
    ):
        cautions.append("Infinite df is on the boundary of the larger model, so the p-value is too large.")
    return cautions
