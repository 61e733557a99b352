"""A table of several fits, side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from estimix.report.comparison import Entry, SideBySide
from estimix.report.numbers import format_fixed, format_p_value, format_value
from estimix.report.summary import Summary
from estimix.results.restrictions import parameter_position

# The attribute, its label, and how it is written.
STATISTICS = (
    ("nobs", "Observations", format_value),
    ("r2", "R-squared", lambda value: format_fixed(value, 4)),
    ("loglik", "Log-likelihood", lambda value: format_fixed(value, 2)),
    ("aic", "AIC", lambda value: format_fixed(value, 2)),
    ("bic", "BIC", lambda value: format_fixed(value, 2)),
    ("j_stat", "J statistic", lambda value: format_fixed(value, 3)),
    ("j_pvalue", "p-value of J", format_p_value),
    ("log_marginal_likelihood", "Log marginal likelihood", lambda value: format_fixed(value, 2)),
)


def compare(
    fits: Sequence[Any] | Mapping[str, Any],
    *,
    parameters: Sequence[str] | None = None,
    title: str = "Comparison of fits",
) -> Summary:
    """A table of several fits side by side, with each estimate above its standard error.

    Parameters
    ----------
    fits : list or dict
        Fits, posteriors or bootstraps. A dict's keys head the columns, which are otherwise numbered.
    parameters : list of str, optional
        The rows to show, in order. By default, every parameter of any fit.
    title : str

    Returns
    -------
    Summary
        It prints as text, and has ``to_frame``, ``to_html``, ``to_markdown`` and ``to_latex``.

    Examples
    --------
    >>> import estimix as ex
    >>> cars = ex.datasets.mtcars()
    >>> table = ex.compare({"short": ex.ols("mpg ~ hp", cars), "long": ex.ols("mpg ~ hp + wt", cars)})
    """
    labelled = _labelled(fits)
    entries = {label: _entry(fit) for label, fit in labelled.items()}
    names = _merged([list(entry.parameters) for entry in entries.values()])
    if parameters is not None:
        chosen = [parameters] if isinstance(parameters, str) else parameters
        names = [names[parameter_position(name, names, "parameters")] for name in chosen]
    statistics = [label for _, label, _ in STATISTICS if any(label in e.statistics for e in entries.values())]
    return Summary(title, (), [SideBySide(entries, names, statistics)], _notes(labelled, entries))


def _labelled(fits: Any) -> dict[str, Any]:
    if isinstance(fits, Mapping):
        labelled = {str(label): fit for label, fit in fits.items()}
        if len(labelled) < len(fits):
            raise ValueError("fits has two labels that read the same.")
    elif isinstance(fits, str) or not hasattr(fits, "__iter__"):
        raise TypeError(f"fits must be a list or dict of fits, not {type(fits).__name__}.")
    else:
        labelled = {f"({number})": fit for number, fit in enumerate(fits, start=1)}
    if not labelled:
        raise ValueError("fits is empty.")
    for label, fit in labelled.items():
        if not (hasattr(fit, "params") and hasattr(fit, "se")):
            raise TypeError(f"fits: {label} must be a fit or a posterior, not {type(fit).__name__}.")
    return labelled


def _entry(fit: Any) -> Entry:
    params = fit.params
    pairs = zip(params.tolist(), fit.se.tolist(), strict=True)
    statistics = {}
    for attribute, label, write in STATISTICS:
        try:
            value = getattr(fit, attribute, None)
        except ValueError:  # not defined for this model, as with BIC when nobs is unknown
            continue
        if value is not None and value == value:
            statistics[label] = write(value)
    return Entry(dict(zip(params.index.tolist(), pairs, strict=True)), statistics)


def _merged(lists: list[list[str]]) -> list[str]:
    """Every name once. A new name goes before whichever known name follows it in its own fit, or last."""
    merged: list[str] = []
    for names in lists:
        known, waiting = set(merged), []
        for name in names:
            if name not in known:
                waiting.append(name)
            elif waiting:
                place = merged.index(name)
                merged[place:place], waiting = waiting, []
        merged += waiting
    return merged


def _notes(fits: dict[str, Any], entries: dict[str, Entry]) -> list[str]:
    notes = ["Standard errors are in parentheses."]
    if posteriors := [label for label, fit in fits.items() if hasattr(fit, "draws")]:
        notes.append(f"For {', '.join(posteriors)}, the figures are posterior means and standard deviations.")
    if (
        len({entry.statistics.get("Observations") for entry in entries.values() if "AIC" in entry.statistics})
        > 1
    ):
        notes.append("Likelihoods, AIC and BIC cannot be compared between fits to different data.")
    notes += [
        f"{label} did not converge: {fit.message}"
        for label, fit in fits.items()
        if not getattr(fit, "converged", True)
    ]
    return notes
