"""The words in a mixture's summary."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from estimix.aliases import Floats
from estimix.design import Observation
from estimix.design.groups import Groups
from estimix.mixtures.inference.intervals import LikelihoodIntervals
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import SHARES
from estimix.mixtures.model.random_effects import boundary_remark
from estimix.mixtures.search.verdict import at_bounds
from estimix.mixtures.solution import Solution
from estimix.report.table import Sections
from estimix.results.linear import dropped_facts

MOST_NAMED = 6
ERRORS = {
    "hessian": "observed information",
    "opg": "outer product of scores",
    "sandwich": "sandwich",
    "cluster": "clustered sandwich",
}
GROUP_PREDICTION = "predict() and fitted are for a new group; predict(given='fitted') uses each group's rows."
AT_BOUND = {
    "df": "df is infinite (normal tails), so it has no standard error; the other errors take it as known.",
    "scale": "Sigma is zero (Poisson counts), so its log has no standard error; the others take it as known.",
}
SINGULAR = (
    "That is a proper estimate. A parameter at the end of its range has no standard error, and the other "
    "errors take it as known; the intervals do not."
)


def title(layout: Layout, response: str) -> str:
    family = layout.family
    if layout.effects:
        kind = "Linear mixed model" if layout.k == 1 else f"Growth mixture of {layout.k} linear mixed models"
        return f"{kind} of {response if family.additive else f'log({response})'}"
    if layout.k == 1 and family.additive and not layout.parts["zero"].free:
        return f"Location-and-scale regression of {response}, with {family.name} errors"
    zeros = (", zero-inflated" if family.discrete else ", with a hurdle at zero") * layout.parts["zero"].free
    if layout.k == 1:
        return f"{family.name.capitalize()} regression of {response}{zeros}"
    return f"Mixture of {layout.k} {family.name} regressions of {response}{zeros}"


def outcome_facts(levels: tuple[Any, ...] | None) -> list[tuple[str, Any]]:
    return [] if levels is None else [("Counted as 1", f"{levels[1]} (against {levels[0]})")]


def group_facts(groups: Groups | None) -> list[tuple[str, Any]]:
    if groups is None:
        return []
    return [(f"Groups ({groups.name})" if groups.name else "Groups", len(groups.labels))]


def group_notes(model: Any) -> list[str]:
    if model.groups is not None:
        return ["BIC and ICL take n as the number of groups.", GROUP_PREDICTION]
    if model.cluster is None or model.layout.k == 1:
        return []
    return [
        "Rows are classified one by one: cluster= changes only the standard errors. To put all the rows of a "
        "subject in one component, use group=."
    ]


def observation_facts(seen: Observation | None, counts: Floats | None) -> list[tuple[str, Any]]:
    """``counts`` holds any frequency weights."""
    if seen is None:
        return []
    listed: list[tuple[str, Any]] = [
        (f"{side.capitalize()}-censored", round(rows.sum() if counts is None else counts[rows].sum()))
        for side, rows in seen.sides.items()
        if rows.any()
    ]
    if not listed and (seen.scheme.kind != "value" or seen.limits.keys() & {"censor_low", "censor_high"}):
        listed.append(("Censored", 0))
    if "step" in seen.limits:
        listed.append(("Rounded to", _limit(seen.limits["step"], "a step for each row")))
    if seen.floor is not None and seen.ceiling is not None:
        low = f"{_limit(seen.floor)} <= " * bool(np.isfinite(seen.floor).any())
        high = f" <= {_limit(seen.ceiling)}" * bool(np.isfinite(seen.ceiling).any())
        listed.append(("Truncated to", f"{low}y{high}" if low or high else "no limit"))
    return listed


def _limit(values: Floats, varying: str = "row's limit") -> str:
    return f"{values[0]:.10g}" if (values == values[0]).all() else varying


def observation_notes(seen: Observation | None) -> list[str]:
    if seen is None or not seen.limits.keys() - {"step"}:
        return []
    return ["Coefficients and predict() describe the latent response; predict(observed=True), what is seen."]


def fixed_shapes(layout: Layout) -> list[tuple[str, Any]]:
    has = {"skew": layout.family.skewed, "df": layout.family.heavy_tailed}
    return [
        (f"{name} (fixed)", f"{part.held:g}")
        for name, part in layout.parts.items()
        if has.get(name) and not part.free
    ]


def link_notes(layout: Layout) -> list[str]:
    """What the coefficients mean."""
    family, listed = layout.family, []
    if family.location_meaning:
        listed.append(f"The location is {family.location_meaning}.")
    if family.scaled:
        listed.append("The scale link is log(sigma^2): its coefficients are twice those of log(sigma).")
    if family.sigma_meaning:
        listed.append(f"Sigma is {family.sigma_meaning}.")
    if family.centre == "median":
        listed.append("predict(), fitted and residuals use the median, since this family often has no mean.")
    elif family.slanted:
        listed.append("Location is not the mean when skew is not 0. predict() gives the conditional mean.")
    return listed


def facts(model: Any, solution: Solution) -> list[tuple[str, Any]]:
    layout, count = model.layout, solution.n_parameters(model.layout) + solution.level_edf
    listed: list[tuple[str, Any]] = [
        ("Parameters", f"{count:,.2f}" if layout.is_smooth or solution.levels else layout.free),
        *dropped_facts(model.source),
    ]
    if solution.levels is not None:
        listed.insert(0, ("Marginal log-likelihood", f"{solution.levels.loglik:.3f}"))
    listed += group_facts(model.source.groups)
    listed += observation_facts(model.sample.observation, model.freq_weights)
    listed += [*outcome_facts(model.source.response_levels), *fixed_shapes(layout)]
    listed.append(
        ("Penalty", f"{solution.marginal_loglik - solution.objective:.3f}" if model.penalised else "none")
    )
    listed.append(("Standard errors", ERRORS[model.cov]))
    if model.cluster is not None:
        listed.append(("Clusters", model.ways.describe() if model.ways else int(model.cluster.max()) + 1))
    listed.append(("Converged", "yes" if solution.converged else "no"))
    if solution.n_starts > 1:
        listed.append(("Starts at this maximum", f"{solution.starts_reached} of {solution.n_starts}"))
    return listed


def sections(layout: Layout) -> Sections:
    """Groups the parameters by component and part. Rows are labelled by their columns."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, position in layout.reported.items():
        component, entry = divmod(position, layout.width)
        part = layout.part_at[entry]
        if part.link is SHARES:
            groups.setdefault("Proportions", []).append((f"component {component}", name))
            continue
        heading = part.heading
        if layout.k == 1:
            heading = heading[0].upper() + heading[1:]
        else:
            heading = (
                f"All components: {heading}"
                if layout.tied_in_table[entry]
                else f"Component {component}: {heading}"
            )
        label = part.label or part.columns[entry - part.span.start]
        groups.setdefault(heading, []).append((label, name))
    return list(groups.items())


def notes(model: Any, theta: Floats, table: Floats) -> list[str]:
    layout, df = model.layout, model.layout.parts["df"]
    listed = link_notes(layout) + [AT_BOUND[name] for name in at_bounds(theta, layout)]
    listed += [*observation_notes(model.sample.observation), *group_notes(model)]
    if layout.effects and (remark := boundary_remark(table[0, layout.span["random"]], layout.effects)):
        listed.append(f"{remark} {SINGULAR}")
    if layout.family.additive and not df.varies and (table[:, df.span] <= 1).any():
        listed.append("With df at or below 1, the response has no mean.")
    listed += level_notes(model)
    if model.penalised:
        listed.append(
            f"Penalised likelihood: a weak penalty on {_penalised_parts(model)} keeps the estimates finite. "
            "Standard errors include its curvature; the log-likelihood, AIC and BIC leave it out."
        )
    return listed


def level_notes(model: Any) -> list[str]:
    if model.sample.level_terms and model.cluster is not None:
        return ["The clusters of the standard errors hold whole levels of the largest re()."]
    return []


def interval_method(profiled: Sequence[bool]) -> str:
    return "profile likelihood" if all(profiled) else "profile likelihood, Wald" if any(profiled) else "Wald"


def interval_notes(model: Any, intervals: LikelihoodIntervals) -> list[str]:
    names, profiled = model.layout.names, intervals.profiled
    wald = [not each for each in profiled]
    if all(profiled):
        method = "come from the profile likelihood, not from z"
    elif all(wald):
        method = "are Wald's, as the likelihood is close to quadratic"
    elif sum(wald) < sum(profiled):
        method = (
            f"come from the profile likelihood, but are Wald's where it is quadratic: {_some(names, wald)}"
        )
    else:
        method = f"are Wald's, but come from the profile likelihood for {_some(names, profiled)}"
    scaled = "" if model.cov == "hessian" or all(wald) else " The deviance is scaled to the standard errors."
    listed = [f"Intervals and p-values {method}. They allow for the sample's size, as t does.{scaled}"]
    if any(intervals.undetermined):
        listed.append(
            f"The data do not determine {_some(names, intervals.undetermined)}: the rows in question may all "
            "belong to other components."
        )
    return listed


def _some(names: Sequence[str], chosen: Sequence[bool]) -> str:
    listed = list(compress(names, chosen))
    rest = len(listed) - MOST_NAMED
    return ", ".join(listed[:MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def _penalised_parts(model: Any) -> str:
    layout = model.layout
    parts = ["the gaps between components" if layout.family.discrete else "scale"]
    parts += ["skewness"] * layout.parts["skew"].free + ["the gate"] * layout.gated
    parts += ["the chance of a zero"] * layout.parts["zero"].free
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)


def lr_cautions(larger: Any, smaller: Any) -> list[str]:
    """``smaller`` may be another estimator's model, which has normal errors."""
    cautions = []
    if larger.penalised or getattr(smaller, "penalised", False):
        cautions.append("A fit is penalised, so its log-likelihood is a little under the maximum.")
    # Each of these parts vanishes at a bound: its name there, and the value at which a model would hold it.
    bounds = {
        "df": ("Infinite df", math.inf),
        "scale": ("A sigma of zero", 0.0),
        "zero": ("No extra zero", 0.0),
    }
    for name, (what, value) in bounds.items():
        within = smaller.layout.parts[name] if hasattr(smaller, "layout") else None
        is_absent = name != "scale" if within is None else not within.free and within.held == value
        if larger.layout.parts[name].free and is_absent:
            cautions.append(f"{what} is on the boundary of the larger model, so the p-value is too large.")
    if len(larger.layout.effects) > len(smaller.layout.effects if hasattr(smaller, "layout") else ()):
        cautions.append(
            "A random effect's variance of zero is on the boundary of the larger model, so the p-value is "
            "too large: for a lone intercept, by a factor of 2."
        )
    return cautions
