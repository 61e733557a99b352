"""Says in words how a search ended."""

import re

import numpy as np
import pandas as pd

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.design.table import listed
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.divergence import Divergence
from estimix.mixtures.search.explore import MANY_COMPONENTS
from estimix.mixtures.search.pile_advice import pile_advice
from estimix.mixtures.search.piles import rests_on_repeats
from estimix.mixtures.search.repeats import Repeats
from estimix.mixtures.search.search import Found
from estimix.mixtures.search.skew_starts import LARGE_SKEW

MOST_NAMED = 5
NEAREST_VALUE = re.compile(r" If \S+ was filled in for a limit nearer \S+, give that limit\.")
NO_ERRORS = 1e8  # 1 / sigma^2 past this, in whitened units, means that random effects fit the rows exactly
AT_BOUND = {
    "df": "df is infinite{}: the tails are no heavier than normal ones.",
    "scale": "Sigma is zero{}: the counts vary no more than Poisson ones.",
}


def at_bounds(theta: Floats, layout: Layout) -> list[str]:
    """The parts that are estimated at the end of their range."""
    return [layout.part_at[at].name for at in np.flatnonzero(layout.bounded & (theta == 0).any(axis=0))]


def _bound_remark(name: str, theta: Floats, layout: Layout) -> str:
    which = np.flatnonzero(theta[:, layout.span[name].start] == 0).tolist()
    where = f" in component{'s' * (len(which) > 1)} {', '.join(map(str, which))}"
    return AT_BOUND[name].format(where * (len(which) < layout.k))


def row_labels(found: Divergence, index: pd.Index) -> str:
    labels = ", ".join(f"{label!s:.40}" for label in index[found.rows[:MOST_NAMED]])
    return f" ({labels}{', ...' * (len(found.rows) > MOST_NAMED)})"


def words_of_rows(message: str, found: Divergence | None, index: pd.Index) -> tuple[str, ...]:
    """The parts of a message that give a row's label or its response, which a saved model leaves out."""
    return (*([row_labels(found, index)] if found else []), *NEAREST_VALUE.findall(message))


def divergence_message(
    found: Divergence, component: int, layout: Layout, index: pd.Index, penalised: bool
) -> str:
    """``component`` is the reported number of the one that diverges, and ``index`` labels the rows."""
    part, count = found.part, len(found.rows)
    names = listed([layout.entry_names[component][part.span][at] for at in found.columns])
    rows = (
        "every row" if count == len(index) else f"{count:,} row{'s' * (count > 1)}{row_labels(found, index)}"
    )
    remedy = "" if penalised else " The penalty (penalty=True) keeps it finite."
    if part.name == "gate":
        return (
            f"The gate of component {component} has no finite maximum: it separates the components.{remedy}"
        )
    if part.name == "location" and found.is_censored:
        side = "right" if found.is_rising else "left"
        cause = (
            f"the response is censored on {rows}, and the fit gains without end as the location there runs "
            f"off to the {side}. Drop those rows, or merge their level with another."
        )
    elif part.name == "location" and layout.k > 1 and not penalised:
        cause = (
            f"component {component} fits {rows} ever better at the end of the response's range, as under "
            f"separation or an all-zero level. For a mass at zero, use zero=.{remedy}"
        )
    elif part.name == "location" and layout.family.has_trials:
        cause = (
            f"there is separation, as the covariates predict the outcome of {rows} perfectly. Drop or merge "
            "those terms, or give them a prior in gibbs."
        )
    elif part.name == "location":
        least = "as low as truncation allows" if found.is_truncated else "zero"
        cause = (
            f"the counts are all {least} on {rows}, as in an all-zero level, so the mean there runs to zero. "
            "Drop those rows, or merge the level with another."
        )
    elif part.name == "zero":
        cause = (
            f"the chance of an extra zero runs to 0 or 1 on {rows}. There may be no excess of zeros, or a "
            f"covariate may separate them.{remedy}"
        )
    else:
        what, end = "df" if part.name == "df" else "sigma", "infinity" if found.is_rising else "zero"
        cause = f"{what} runs to {end} on {rows}. Try a simpler formula for {part.name}=.{remedy}"
    return f"No finite estimate exists for {names}: {cause}"


def describe(found: Found, theta: Floats, culprit: int, layout: Layout, penalised: bool) -> str:
    """``theta`` and ``culprit``, a position in it, are in the reported order of components."""
    ascent = found.maxima[0].ascent
    component, at = divmod(culprit, layout.width)
    remedy = "" if penalised else " The penalty (penalty=True) keeps it finite."
    if ascent.outcome == Outcome.CONVERGED:
        remarks = [_bound_remark(name, theta, layout) for name in at_bounds(theta, layout)]
        return " ".join(["Converged.", *remarks, *cautions(found, layout, penalised)])
    if ascent.outcome == Outcome.COLLAPSED:
        return _collapse(found, component, layout, penalised)
    if ascent.outcome == Outcome.NOT_FINITE:
        return "The log-likelihood or its derivatives are not finite at any start. Look for extreme values."
    if ascent.outcome == Outcome.ABANDONED:
        return "Left short of its maximum, as it could not rival a smaller model. ex.mixture fits it in full."
    if found.cut_off and not penalised:
        return (
            f"sigma * |skew| grew without reaching a maximum, cutting off ever more of the density.{remedy}"
        )
    if ascent.outcome == Outcome.UNFINISHED:
        return (
            "The iteration limit was reached before a maximum. The data may not support so many parameters."
        )
    name, value = layout.entry_names[component][at], theta[component, at]
    part = layout.part_at[at]
    if part.name == "skew" and abs(value) > LARGE_SKEW:
        return (
            f"{name} is running away to {'' if value > 0 else 'minus '}infinity: the likelihood keeps rising "
            f"as the errors' distribution is cut off on one side.{remedy}"
        )
    if part.name == "df" and not part.varies and ascent.outcome == Outcome.RUNAWAY:
        return f"{name} is running away to zero. Look for tied responses, or fix df."
    if part.name == "gate" and part.varies:
        return (
            f"The gate of component {component} has no finite maximum: it separates the components.{remedy}"
        )
    if layout.effects and ascent.precisions.max() > NO_ERRORS * ascent.counts[ascent.precisions.argmax()]:
        return (
            "Sigma runs to zero, as the random effects can fit the rows of the groups exactly. Drop one of "
            f"them from random=, or use groups with more rows.{remedy * (layout.k > 1)}"
        )
    what = name.partition(":")[0]
    return (
        f"The end point is no strict maximum: the objective is level along {what}. "
        "Components may coincide, or the data may not support so many parameters."
    )


def judge_ties(repeats: Repeats | None, ascent: Ascent, sample: Sample, layout: Layout, failure: str) -> str:
    """The message for a fit that tied responses spoil, or ''. ``failure`` is any other fault in it."""
    if repeats is None or ascent.outcome == Outcome.ABANDONED:
        return ""
    if failure:
        return f"{failure} {pile_advice(repeats)}" if repeats.is_plainly_discrete else ""
    if rests_on_repeats(repeats, ascent.theta, sample, layout):
        return (
            f"This maximum rests on tied responses, which a density cannot describe. {pile_advice(repeats)}"
        )
    return ""


def cautions(found: Found, layout: Layout, penalised: bool) -> tuple[str, ...]:
    """What a reader should know about a maximum that is sound in itself."""
    ascent = found.maxima[0].ascent
    if ascent.outcome != Outcome.CONVERGED:
        return ()
    listed = []
    if ascent.merit < ascent.value and ascent.counts.min() < found.fewest_rows:
        listed.append(
            f"Component {layout.k - 1} holds only {ascent.counts.min():.1f} rows, which may be outliers, so "
            "the penalty sets its scale."
        )
    if found.cut_off:
        listed.append(
            f"sigma * |skew| is over {layout.family.cut_width:g}, so the density is cut off well inside its "
            "tail, and the location is not close to the median. Quantiles and predictions allow for that."
        )
    if found.in_doubt:
        listed.append(
            f"The best maximum is in doubt: only {len(found.maxima[0].starts)} of {found.tried} starts "
            "reached this one, so more may find a higher. Try a larger n_starts, or simplify the model."
        )
    if 2 * found.collapsed > found.tried and layout.k < MANY_COMPONENTS:  # with more, that is usual
        listed.append(
            f"{found.collapsed} of {found.tried} starts collapsed, and this is only the best of the rest. "
            f"There may be too few rows for the model.{'' if penalised else ' The penalty may help.'}"
        )
    return tuple(listed)


def _collapse(found: Found, component: int, layout: Layout, penalised: bool) -> str:
    which = "The start collapsed" if found.tried == 1 else f"All {found.tried} starts collapsed"
    if layout.k == 1:
        cause = "the scale shrank to zero on rows that the location fits exactly"
    else:
        cause = f"component {component} of this one shrank onto a few rows, or onto rows that it fits exactly"
    advice = ["fewer components"] * (layout.k > 1) + ["fewer covariates"]
    advice += ["the penalty (penalty=True)"] * (not penalised)
    return (
        f"{which}, so no maximum is left: {cause}. Look for ties and outliers, or try {' or '.join(advice)}."
    )
