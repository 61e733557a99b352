"""Says in words how a search ended."""

from estimix._core.fit.climb import Outcome
from estimix.aliases import Floats
from estimix.mixtures.model.layout import SKEW, TAIL, Layout
from estimix.mixtures.search.search import Found
from estimix.mixtures.search.skew_starts import LARGE_SKEW


def describe(found: Found, theta: Floats, culprit: int, layout: Layout, penalised: bool) -> str:
    """``theta`` and ``culprit``, a position in it, are in the reported order of components."""
    ascent = found.maxima[0].ascent
    component, at = divmod(culprit, layout.width)
    remedy = "" if penalised else " The penalty (penalty=True) keeps it finite."
    if ascent.outcome == Outcome.CONVERGED:
        infinite = layout.estimates_df and (theta[:, TAIL] == 0).any()
        remarks = ["df is infinite: the tails are no heavier than normal ones."] * bool(infinite)
        return " ".join(["Converged.", *remarks, *cautions(found, layout, penalised)])
    if ascent.outcome == Outcome.COLLAPSED:
        return _collapse(found, component, layout, penalised)
    if ascent.outcome == Outcome.NOT_FINITE:
        return "The log-likelihood or its derivatives are not finite at any start. Look for extreme values."
    if ascent.outcome == Outcome.UNFINISHED:
        return (
            "The iteration limit was reached before a maximum. The data may not support so many parameters."
        )
    name, value = layout.entry_names[component][at], theta[component, at]
    if at - layout.width == SKEW and abs(value) > LARGE_SKEW:
        return (
            f"{name} is running away to {'' if value > 0 else 'minus '}infinity: the likelihood keeps rising "
            f"as the errors' distribution is cut off on one side.{remedy}"
        )
    if at - layout.width == TAIL and ascent.outcome == Outcome.RUNAWAY:
        return f"{name} is running away to zero. Look for tied responses, or fix df."
    if layout.gated and layout.span["gate"].start <= at < layout.span["gate"].stop:
        return (
            f"The gate of component {component} has no finite maximum: it separates the components.{remedy}"
        )
    what = name.partition(":")[0]
    return (
        f"The end point is no strict maximum: the objective is level along {what}. "
        "Components may coincide, or the data may not support so many parameters."
    )


def cautions(found: Found, layout: Layout, penalised: bool) -> tuple[str, ...]:
    """What a reader should know about a maximum that is sound in itself."""
    ascent = found.maxima[0].ascent
    if ascent.outcome != Outcome.CONVERGED:
        return ()
    listed = []
    if ascent.merit < ascent.value:  # handicapped for a thin component
        listed.append(
            f"Component {layout.k - 1} holds only {ascent.counts.min():.1f} rows, which may be outliers, so "
            "the penalty sets its scale."
        )
    if 2 * found.collapsed > found.tried:
        cause = "The response may have" if penalised else "The penalty may help, unless the response has"
        listed.append(
            f"{found.collapsed} of {found.tried} starts collapsed, and this is only the best of the rest. "
            f"{cause} many tied values, which no density can fit, or too few rows for the model."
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
