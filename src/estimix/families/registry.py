"""The four error families: restrictions of the skew-t-normal."""

from typing import NamedTuple

from estimix.inputs.arguments import check_choice

SMALLEST_DF = 1e-20  # much below this, the kernels overflow far out in the tails


class Family(NamedTuple):
    """Which of skew and df a family lets differ from 0 and infinity."""

    name: str
    skewed: bool
    heavy_tailed: bool


FAMILIES = {
    family.name: family
    for family in (
        Family("normal", skewed=False, heavy_tailed=False),
        Family("t", skewed=False, heavy_tailed=True),
        Family("skew-normal", skewed=True, heavy_tailed=False),
        Family("skew-t-normal", skewed=True, heavy_tailed=True),
    )
}


def find_family(name: str) -> Family:
    return FAMILIES[check_choice("family", name, FAMILIES)]
