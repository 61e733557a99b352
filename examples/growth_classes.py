"""Sorts patients into classes by the course of a test score, and forecasts it for new patients.

    python examples/growth_classes.py [folder for the plot]

The patients are simulated, so that the answers can be checked.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import estimix as ex

TRUTH = pd.DataFrame(
    [[28, -0.1, 0], [26, -1.0, 0], [28, 0.2, -0.3]], ["stable", "slow", "late"], ["level", "slope", "curve"]
)
FORMULA = "score ~ year + I(year**2)"


def simulate(patients=400, seed=0):
    """Each patient has a level and a slope of their own, and three to eight visits at irregular times."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, patients, p=[0.55, 0.3, 0.15])
    curves = TRUTH.to_numpy()[kind] + rng.normal(size=(patients, 3)) * [1.2, 0.15, 0]
    patient = np.repeat(np.arange(patients), rng.integers(3, 9, patients))
    year = rng.uniform(0, 8, len(patient))
    score = (curves[patient] * year[:, None] ** [0, 1, 2]).sum(axis=1) + rng.normal(size=len(year))
    visits = pd.DataFrame({"patient": patient, "year": year, "score": score, "kind": kind[patient]})
    return visits.sort_values(["patient", "year"], ignore_index=True)


def main(folder="."):
    visits = simulate()
    model = {"family": "normal", "group": "patient", "random": "~ 1 + year", "shared": "scale"}
    choice = ex.select(FORMULA, visits, k=range(1, 5), **model)
    fit = choice.best
    print(choice.summary(), fit.summary(), sep="\n\n", end="\n\n")
    print(pd.crosstab(visits.groupby("patient").kind.first().rename("true class"), fit.group_labels))
    fit.plot().savefig(Path(folder) / "growth_classes.png")

    new, forecasts = simulate(1000, seed=1), {}
    late = new[new.year > 6]
    for years in 0, 3, 6:
        found = fit.predict(late, given=new[new.year < years], interval="prediction")
        forecasts[years] = {
            "mean error": (late.score - found["mean"]).abs().mean(),
            "width": (found.upper - found.lower).mean(),
            "coverage": late.score.between(found.lower, found.upper).mean(),
        }
    table = pd.DataFrame(forecasts).T.rename_axis("years followed")
    print(f"\nNew patients' scores after year 6, with 95% intervals:\n{table.round(2)}")
    return fit, table


if __name__ == "__main__":
    main(*sys.argv[1:])
