"""Every family, by the name that users give. Listing one here enrols it in each estimator and test."""

from estimix.families.base import Family
from estimix.families.binomial import Binomial
from estimix.families.box_cox_t import BoxCoxT
from estimix.families.gamma import Gamma
from estimix.families.logged import Logged
from estimix.families.negative_binomial import NegativeBinomial
from estimix.families.poisson import Poisson
from estimix.families.skew_t_normal import SkewTNormalFamily
from estimix.families.weibull import Weibull
from estimix.inputs.arguments import check_choice

ERROR_FAMILIES = (
    SkewTNormalFamily("normal", skewed=False, heavy_tailed=False),
    SkewTNormalFamily("t", skewed=False, heavy_tailed=True),
    SkewTNormalFamily("skew-normal", skewed=True, heavy_tailed=False),
    SkewTNormalFamily("skew-t-normal", skewed=True, heavy_tailed=True),
)

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        *ERROR_FAMILIES,
        *map(Logged, ERROR_FAMILIES),
        BoxCoxT(),
        Gamma(),
        Weibull(),
        Poisson(),
        NegativeBinomial(),
        Binomial(),
    )
}


def find_family(name: str) -> Family:
    return FAMILIES[check_choice("family", name, FAMILIES)]
