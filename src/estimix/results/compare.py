"""A table of several fits, side by side."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from estimix.design.table import listed
from estimix.report.comparison import Entry, SideBySide
from estimix.report.numbers import format_fixed, format_p_value, format_value
from estimix.report.summary import Summary
from estimix.results.hypothesis import (
    DIFFERENT_MEASURES,
    DIFFERENT_OBSERVATIONS,
    mixes_measures,
    same_observation,
    same_responses,
)
from estimix.results.likelihood import LikelihoodFit
from estimix.results.restrictions import parameter_position

# The attribute, its label, and how it is written.
STATISTICS = (
    ("_absorbed_label", "Absorbed", str),
    ("nobs", "Observations", format_value),
    ("r2", "R-squared", lambda value: format_fixed(value, 4)),
    ("r2_within", "Within R-squared", lambda value: format_fixed(value, 4)),
    ("loglik", "Log-likelihood", lambda value: format_fixed(value, 2)),
    ("aic", "AIC", lambda value: format_fixed(value, 2)),
    ("bic", "BIC", lambda value: format_fixed(value, 2)),
    ("j_stat", "J statistic", lambda value: format_fixed(value, 3)),
    ("j_pvalue", "p-value of J", format_p_value),
    ("log_marginal_likelihood", "Log marginal likelihood", lambda value: format_fixed(value, 2)),
)
LIKELIHOODS = {"Log-likelihood", "Log marginal likelihood"}
LOCATION, SECOND_COMPONENT = re.compile(r"location(\[\d+\])?:"), re.compile(r"\w+\[1\](:|$)")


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
    rows = _row_names(labelled)
    entries = {label: _entry(fit, rows[label]) for label, fit in labelled.items()}
    names = _merged([list(entry.parameters) for entry in entries.values()])
    if parameters is not None:
        chosen = [parameters] if isinstance(parameters, str) else parameters
        aliases = {name: row for own in rows.values() for name, row in own.items() if name not in names}
        names = [names[parameter_position(aliases.get(name, name), names, "parameters")] for name in chosen]
    labels = ["Response", *(label for _, label, _ in STATISTICS)]
    statistics = [label for label in labels if any(label in e.statistics for e in entries.values())]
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


def _row_names(fits: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Each fit's parameters' rows. Beside a plain regression, a model with one line takes its names."""
    names = {label: fit.params.index.tolist() for label, fit in fits.items()}
    has_plain = any(not any(map(LOCATION.match, own)) for own in names.values())
    rows = {}
    for label, own in names.items():
        has_several = any(SECOND_COMPONENT.match(name) for name in own)
        prefix = "location:" if has_several else "location[0]:"
        short = [name.removeprefix(prefix) for name in own]
        rows[label] = dict(zip(own, short if has_plain and len(set(short)) == len(own) else own, strict=True))
    return rows


def _entry(fit: Any, rows: dict[str, str]) -> Entry:
    pairs = zip(fit.params.tolist(), fit.se.tolist(), strict=True)
    response = getattr(fit, "_response_name", None)
    statistics = {"Response": response} if response else {}
    for attribute, label, write in STATISTICS:
        try:
            value = getattr(fit, attribute, None)
        except ValueError:  # not defined for this model, as with BIC when nobs is unknown
            continue
        is_untested = attribute == "j_stat" and not getattr(fit, "j_df", 1)  # 0 by construction
        if value is not None and value == value and not is_untested:
            statistics[label] = write(value)
    return Entry(dict(zip(rows.values(), pairs, strict=True)), statistics)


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


def _differ(fits: list[Any]) -> bool:
    """Whether the fits are of different data: by their values where those are known, and else by name."""
    known = [fit for fit in fits if isinstance(fit, LikelihoodFit) and fit._response_moments is not None]
    names = {getattr(fit, "_response_name", None) for fit in fits} - {None}
    return (
        len({fit.nobs for fit in fits} - {None}) > 1
        or not all(same_responses(known[0], fit) for fit in known[1:])
        or (len(known) < len(fits) and len(names) > 1)
    )


def _notes(fits: dict[str, Any], entries: dict[str, Entry]) -> list[str]:
    notes = ["Standard errors are in parentheses."]
    if posteriors := [label for label, fit in fits.items() if hasattr(fit, "draws")]:
        notes.append(f"For {', '.join(posteriors)}, the figures are posterior means and standard deviations.")
    scored = [label for label, entry in entries.items() if LIKELIHOODS & entry.statistics.keys()]
    likelihoods = [fit for fit in fits.values() if isinstance(fit, LikelihoodFit)]
    if not all(
        same_observation(likelihoods[0], fit) or fit.nobs != likelihoods[0].nobs for fit in likelihoods[1:]
    ):
        notes.append(DIFFERENT_OBSERVATIONS)
    elif _differ([fits[label] for label in scored]):
        responses = dict.fromkeys(entries[label].statistics.get("Response") for label in scored)
        what = (
            f"responses ({listed([*filter(None, responses)])})"
            if len(responses.keys() - {None}) > 1
            else "data"
        )
        notes.append(f"Likelihoods, AIC and BIC cannot be compared between fits to different {what}.")
    if mixes_measures(*likelihoods):
        notes.append(DIFFERENT_MEASURES)
    notes += [
        f"{label} did not converge: {fit.message}"
        for label, fit in fits.items()
        if not getattr(fit, "converged", True)
    ]
    return notes
