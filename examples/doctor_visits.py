"""Finds classes of patients in counts of visits to the doctor.

    python examples/doctor_visits.py [folder]

The patients are simulated, so that the classes found can be checked against the true ones. Each is followed
for part of a year or all of it. The plots are saved in the folder, by default build/figures.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import estimix as ex

FORMULA = "visits ~ chronic + insured + offset(log(years))"
# Visits a year when healthy and uninsured, and the ratios for each chronic illness and for insurance.
TRUTH = pd.DataFrame(
    [[1.0, 1.4, 1.6], [9.0, 1.15, 1.0]],
    index=["occasional", "frequent"],
    columns=["visits a year", "x chronic", "x insured"],
)


def simulate(n=2000, seed=1):
    """Older patients are likelier to be frequent visitors."""
    rng = np.random.default_rng(seed)
    age, chronic, insured = rng.integers(20, 86, n), rng.binomial(5, 0.25, n), rng.binomial(1, 0.7, n)
    years = np.minimum(rng.uniform(0.3, 2, n), 1)
    kind = rng.binomial(1, 1 / (1 + np.exp(3.5 - 0.045 * age)))
    base, illness, insurance = TRUTH.to_numpy()[kind].T
    visits = rng.poisson(years * base * illness**chronic * insurance**insured)
    return pd.DataFrame(
        {
            "visits": visits,
            "years": years,
            "age": age,
            "chronic": chronic,
            "insured": insured == 1,
            "kind": kind,
        }
    )


def main(folder):
    patients = simulate()
    mean, variance = patients.visits.agg(["mean", "var"])
    print(f"{len(patients):,} patients, whose visits have mean {mean:.1f} and variance {variance:.1f}.")

    print("\nOne overdispersed population, or several classes?")
    choice = ex.select(FORMULA, patients, k=[1, 2, 3], family=["poisson", "negative-binomial"], gate="~ age")
    print(choice.table[["family", "k", "loglik", "bic"]].round(1).to_string(index=False))

    fit = choice.best
    print(f"\n{fit.summary()}")

    found = pd.DataFrame(np.exp(fit.location), columns=TRUTH.columns).rename("component {}".format)
    print("\nAs rates and ratios, beside the truth")
    print(pd.concat([found, TRUTH]).round(2))
    print(f"\n{(fit.labels == patients.kind).mean():.0%} of the patients are put in their true class.")

    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in {
        "rates": fit.plot(),
        "counts": fit.plot_density(),
        "residuals": fit.plot_qq(),
    }.items():
        figure.savefig(folder / f"doctor_visits_{name}.png")
        plt.close(figure)
    print(f"The plots are in {folder}.")
    return fit


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/figures"))
