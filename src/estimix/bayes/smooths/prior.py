"""The half-t priors of the smoothing sds, and how the sds set the coefficients' precisions."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.bayes.mixture.drawn import Smoothed, drawn_of
from estimix.bayes.prior import Prior
from estimix.design import Design
from estimix.design.table import listed
from estimix.inputs.arguments import suggestion
from estimix.mixtures.model.layout import Layout
from estimix.report.summary import Table

DF = 3.0  # a curve with many bends needs an sd far above its own size, which a lighter tail would resist
SCALE_RANGE = 1e9  # of a given scale, to either side of the default


class SdPrior(NamedTuple):
    """In the user's units, a curve's free coefficients have the precisions ``sds**-2 @ roughness``."""

    roughness: Floats
    scale: float
    df: float
    is_default: bool


def sd_priors(prior: Prior, design: Design, layout: Layout, widths: Mapping[str, float]) -> list[SdPrior]:
    """One for each of ``Drawn.curves``. ``widths`` has each part's default scale."""
    curves, given = drawn_of(layout).curves, prior.smooth_sd
    named = {_bare(str(key)): value for key, value in given.items()} if isinstance(given, dict) else {}
    if curves:  # one Prior can serve models without smooths too
        _check_names(given, curves)
    priors = []
    for each in curves:
        usual = widths[each.part.name]
        own = next((named[name] for name in map(_bare, _spellings(each)) if name in named), None)
        scale = given if isinstance(given, float) else own
        if scale is not None and not 1 / SCALE_RANGE < scale / usual < SCALE_RANGE:
            raise ValueError(
                f"The prior's smooth_sd for {each.curve.label} and the data differ too much in size."
            )
        is_default = scale is None and prior.smooth_df is None
        priors.append(SdPrior(_roughness(design, each), scale or usual, prior.smooth_df or DF, is_default))
    return priors


def with_knees(priors: list[SdPrior], layout: Layout, knees: Mapping[tuple[str, str], int]) -> list[SdPrior]:
    """Makes a curve's prior level as far as the mode at which its fit's penalty has a knee."""
    out = list(priors)
    for at, each in enumerate(drawn_of(layout).curves):
        if knee := knees.get((each.part.name, each.curve.label)):
            roughness = priors[at].roughness
            out[at] = priors[at]._replace(roughness=_scaled(roughness + roughness[0, knee]))
    return out


def knee_note(knees: Mapping[tuple[str, str], int]) -> str:
    terms = listed([f"{part}:{label}" for part, label in knees])
    return f"The prior of {terms} expects fine bends as large as broad ones, since the fit found such bends."


def prior_table(layout: Layout, priors: list[SdPrior]) -> Table:
    pairs = zip(drawn_of(layout).curves, priors, strict=True)
    rows = {f"{each.part.name}:{each.curve.label}": own for each, own in pairs}
    columns = {
        "Scale": [own.scale for own in rows.values()],
        "df": [f"{own.df:g}" for own in rows.values()],
        "Source": ["default" if own.is_default else "given" for own in rows.values()],
    }
    return Table(list(rows), columns, heading="Half-t priors of the smoothing sds")


def _roughness(design: Design, smoothed: Smoothed) -> Floats:
    smooth, curve = smoothed.learnt(design)
    if smooth.kind == "re":
        return np.ones((1, smoothed.curve.size))
    penalties = smooth.penalties[:, curve.free]
    return _scaled(penalties[penalties.any(axis=1)])


def _scaled(penalties: Floats) -> Floats:
    """So that the sd is about the root mean square of the curve's bends, whatever its basis."""
    return penalties * (1 / penalties.sum(axis=0)).sum()


def _spellings(smoothed: Smoothed) -> list[str]:
    """The most particular first."""
    part, labels = smoothed.part.name, [smoothed.curve.label, smoothed.curve.term]
    return [*(f"{part}:{label}" for label in labels), *labels, part]


def _check_names(given: object, curves: list[Smoothed]) -> None:
    known = {_bare(name) for each in curves for name in _spellings(each)}
    terms = list(dict.fromkeys(f"{each.part.name}:{each.curve.term}" for each in curves))
    for key in given if isinstance(given, dict) else ():
        if _bare(str(key)) not in known:
            raise ValueError(
                f"The prior's smooth_sd names {key!r}, which is not among the terms, {listed(terms)}."
                f"{suggestion(str(key), terms)}"
            )


def _bare(name: str) -> str:
    return re.sub(r"\s", "", name).replace("^", "**")
