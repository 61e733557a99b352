"""Gibbs sampling for a mean and for a line, from two distant starts, with diagnostics and plots.

    python examples/gibbs.py [folder]

The plots are saved in the folder, by default build/figures.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import estimix as ex

N = 1000
PRIOR = ex.Prior(mean=0, variance=1000, sigma2_shape=2, sigma2_scale=1)


def analyse(label, formula, data, truth, folder):
    starts = [dict.fromkeys(truth, 0) | {"sigma2": 1}, dict.fromkeys(truth, 100)]
    posterior = ex.gibbs(formula, data, prior=PRIOR, chains=2, start=starts, warmup=100, draws=1000, seed=1)
    print(posterior.summary())

    factors = ex.diagnostics.gelman_rubin(posterior)
    print("\nGelman-Rubin factors (upper limits)")
    for name in posterior.names:
        print(f"  {name:<13}{factors.point[name]:.4f} ({factors.upper[name]:.4f})")
    print(f"  multivariate {factors.multivariate:.4f}\n")

    figures = {
        "warmup": posterior.plot_trace(warmup=True),
        "trace": posterior.plot_trace(),
        "autocorrelation": posterior.plot_autocorr(),
        "posterior": posterior.plot_posterior(truth=truth),
        "predictive": posterior.plot_predictive(seed=1),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"gibbs_{label}_{name}.png")
        plt.close(figure)
    return posterior


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)

    sample = {"y": rng.normal(10, 2, N)}  # a variance of 4
    mean = analyse("mean", "y ~ 1", sample, {"Intercept": 10, "sigma2": 4}, folder)

    x = rng.normal(size=N)
    pairs = {"x": x, "y": 10 + 2 * x + rng.normal(0, 2, N)}
    line = analyse("line", "y ~ x", pairs, {"Intercept": 10, "x": 2, "sigma2": 4}, folder)

    print(f"The plots are in {folder}.")
    return mean, line


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/figures"))
