"""Builds a reference for body mass index by age and sex, checks it, and scores new children against it.

    python examples/growth_reference.py [folder]

The children are simulated, so that the centiles can be checked. It saves the table and the figures in the
folder, by default the current one, and needs the ``plot`` extra.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import estimix as ex

CENTILES = [3, 10, 25, 50, 75, 90, 97]


def true_centile(age, sex, p):
    """BMI peaks in infancy, dips, and then rises. It spreads and grows more skewed with age."""
    girl = np.asarray(sex) == "girl"
    rise = 7 / (1 + np.exp((13.5 - girl - age) / 2.5))
    median = 15.2 - 0.4 * girl - 2.2 * np.exp(-5 * age) + 8 * age * np.exp(-1.3 * age) + rise
    sigma, power = 0.075 + 0.045 / (1 + np.exp((7 - age) / 2)), 0.3 - 1.8 * (1 - np.exp(-age / 4))
    return median * (1 + power * sigma * stats.t.ppf(p, 15)) ** (1 / power)


def simulate(n=8000, seed=0):
    """As in most growth studies, infants are measured most often."""
    rng = np.random.default_rng(seed)
    age, sex = 0.02 + 18 * rng.random(n) ** 1.5, rng.choice(["boy", "girl"], n)
    return pd.DataFrame(
        {"age": age, "sex": sex, "bmi": true_centile(age, sex, rng.uniform(1e-4, 1 - 1e-4, n))}
    )


def main(folder="."):
    children, others = simulate(), simulate(2000, seed=1)

    # A cube root stretches infancy, where the curves bend most.
    formula, by_age = "bmi ~ sex + s(age^(1/3), by=sex)", "~ s(age^(1/3))"
    fits = {
        "normal": ex.mle(formula, children, scale=by_age),
        "LMS": ex.mle(formula, children, scale=by_age, skew=by_age, df=np.inf, family="box-cox-t"),
        "Box-Cox t": ex.mle(formula, children, scale=by_age, skew=by_age, df=by_age, family="box-cox-t"),
    }
    scores = {
        name: {
            "edf": fit.n_parameters,
            "BIC": fit.bic,
            "held-out log-likelihood": fit.distribution(others).logpdf().sum(),
        }
        for name, fit in fits.items()
    }
    print(pd.DataFrame(scores).T.round(1), end="\n\n")
    reference = min(fits.values(), key=lambda fit: fit.bic)
    print(reference.summary())

    ages = [0.25, 0.5, 1, 2, 4, 6, 8, 10, 12, 14, 16, 18]
    table = reference.centiles({"sex": np.repeat(["boy", "girl"], len(ages)), "age": ages * 2}, CENTILES)
    table.round(2).to_csv(Path(folder) / "growth_centiles.csv")
    print(f"\n{table.round(1).to_string()}\n")

    clinic = pd.DataFrame({"sex": ["girl", "boy", "boy"], "age": [0.5, 7, 15], "bmi": [14.2, 15.8, 29.0]})
    clinic["z"] = reference.z_scores(clinic)
    print(clinic.assign(centile=100 * stats.norm.cdf(clinic.z)).round(2))

    figures = {
        "terms": reference.plot_terms(),
        "centiles": reference.plot_centiles("age", CENTILES, by="sex"),
        "worms_normal": fits["normal"].plot_worm(by="age"),
        "worms": reference.plot_worm(by="age"),
    }
    for name, figure in figures.items():
        figure.savefig(Path(folder) / f"growth_{name}.png", dpi=100)
        plt.close(figure)
    return reference, table


if __name__ == "__main__":
    main(*sys.argv[1:])
