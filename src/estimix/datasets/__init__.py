"""Three small classic data sets."""

from importlib import resources

import pandas as pd

__all__ = ["ais", "chicks", "mtcars"]


def ais() -> pd.DataFrame:
    """Body and blood measurements of 202 athletes at the Australian Institute of Sport.

    Returns
    -------
    pandas.DataFrame
        100 women and 102 men: ``sex``, ``sport``, red and white cell counts (``RCC``, ``WCC``),
        haematocrit (``Hc``), haemoglobin (``Hg``), plasma ferritin (``Fe``), body mass index (``BMI``),
        sum of skin folds (``SSF``), percentage of body fat (``Bfat``), lean body mass in kg (``LBM``),
        height in cm (``Ht``) and weight in kg (``Wt``).

    References
    ----------
    Collected by Richard Telford and Ross Cunningham, and published in Cook and Weisberg (1994),
    *An Introduction to Regression Graphics*, Wiley. The values are those of the R package sn.
    """
    return _read("ais.csv")


def chicks() -> pd.DataFrame:
    """The growth of 50 chicks on four diets, each weighed up to twelve times in its first three weeks.

    Returns
    -------
    pandas.DataFrame
        ``weight`` in grams, ``Time`` in days since birth, and the numbers of the ``Chick`` and its ``Diet``.

    References
    ----------
    Crowder and Hand (1990), *Analysis of Repeated Measures*, Chapman and Hall. The values are those of
    ChickWeight in R's datasets package.
    """
    return _read("chicks.csv")


def mtcars() -> pd.DataFrame:
    """Fuel consumption and design of 32 cars, from *Motor Trend* magazine in 1974.

    Returns
    -------
    pandas.DataFrame
        ``model``, miles per US gallon (``mpg``), cylinders (``cyl``), displacement in cubic inches
        (``disp``), horsepower (``hp``), rear axle ratio (``drat``), weight in 1,000 lb (``wt``),
        quarter-mile time (``qsec``), straight engine (``vs``), manual gearbox (``am``), forward gears
        (``gear``) and carburettors (``carb``).

    References
    ----------
    Henderson and Velleman (1981), "Building multiple regression models interactively", *Biometrics* 37,
    391-411. The values are those of R's datasets package.
    """
    return _read("mtcars.csv")


def _read(file_name: str) -> pd.DataFrame:
    with resources.files(__name__).joinpath(file_name).open("rb") as file:
        return pd.read_csv(file)
