"""The simulation study of Zhu, Wu and Dai (2016): a mixture of two skew-t-normal location-and-scale models.

    python examples/simulation_study.py [--replications 1000] [--plain]

x and h each have three independent U(-1, 1) columns, and no intercept. df is known. Every fit begins from the
default starts, not from the truth. --plain adds plain maximum likelihood beside the default, penalised fit.
"""

import argparse
import itertools
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import estimix as ex

COEFFICIENTS = np.array([[0.0, 1.0, 1.0], [0.0, -1.0, -1.0]])  # of both location and log(sigma^2)
SKEWS = np.array([0.5, -0.5])
DFS, PROPORTIONS, SIZES = (3, 4, 5), (0.25, 0.5), (400, 600, 800)

# The paper's symbols, and the parameters that each stands for. It numbers the components from 1.
GROUPS = {
    **{
        f"{symbol}{j + 1}": names
        for j in range(2)
        for symbol, names in [
            ("beta", [f"location[{j}]:x{column}" for column in range(3)]),
            ("gamma", [f"scale[{j}]:x{column}" for column in range(3)]),
            ("lambda", [f"skew[{j}]"]),
        ]
    },
    "pi1": ["proportion[0]"],
}


class Cell(NamedTuple):
    df: int
    proportion: float  # of the first component
    n: int


CELLS = [Cell(*cell) for cell in itertools.product(DFS, PROPORTIONS, SIZES)]
HARDEST = Cell(3, 0.25, 400)


def simulate(cell, rng):
    X, H = rng.uniform(-1, 1, (2, cell.n, 3))
    component = (rng.random(cell.n) >= cell.proportion).astype(int)
    t = rng.standard_t(cell.df, cell.n)
    errors = np.where(rng.standard_normal(cell.n) < SKEWS[component] * t, t, -t)
    own = COEFFICIENTS[component]
    return np.vecdot(X, own) + np.exp(np.vecdot(H, own) / 2) * errors, X, H


def estimate(cell, penalty, data):
    y, X, H = data
    return ex.mixture(y, X, scale=H, k=2, df=cell.df, penalty=penalty)


def truth(cell):
    values = [
        *(value for j in range(2) for value in [*COEFFICIENTS[j], *COEFFICIENTS[j], SKEWS[j]]),
        cell.proportion,
    ]
    return dict(zip(itertools.chain(*GROUPS.values()), values, strict=True))


def run_cell(cell, replications, penalty=True, **options):
    """Each cell has its own seed, so both estimators see the same data sets. Wald's intervals save time."""
    steps = partial(simulate, cell), partial(estimate, cell, penalty), truth(cell)
    return ex.study(*steps, replications=replications, seed=CELLS.index(cell), method="wald", **options)


def summed_mse(study):
    mse = study.table["mse"]
    return pd.Series({symbol: mse[names].sum() for symbol, names in GROUPS.items()})


def cell_table(study):
    """For each of the paper's symbols, the mean estimate and the MSE summed over its entries."""
    means = study.table["mean"]
    shown = {symbol: " ".join(f"{mean:z6.3f}" for mean in means[names]) for symbol, names in GROUPS.items()}
    return pd.DataFrame({"mean": shown, "MSE": summed_mse(study).map("{:.4f}".format)})


def df_table(df, estimators):
    """``estimators`` maps a label to its studies, by cell."""
    columns = {
        label: pd.concat(
            {cell[1:]: cell_table(study) for cell, study in studies.items() if cell.df == df},
            names=["pi1", "n", "parameter"],
        )
        for label, studies in estimators.items()
    }
    return pd.concat(columns, axis=1)


def goals(studies):
    """What the estimator should achieve: a description, what was measured, and whether that is enough."""
    fits, failed = (
        sum(getattr(study, count) for study in studies.values()) for count in ("replications", "n_failed")
    )
    yield "every fit converges", f"{fits - failed:,} of {fits:,}", failed == 0

    mse = {cell: summed_mse(study) for cell, study in studies.items()}
    falls = np.concatenate(
        [
            mse[Cell(df, proportion, larger)] < mse[Cell(df, proportion, smaller)]
            for df, proportion in itertools.product(DFS, PROPORTIONS)
            for smaller, larger in itertools.pairwise(SIZES)
        ]
    )
    yield "MSE falls with n", f"{falls.sum()} of {len(falls)} steps", bool(falls.all())
    for symbol, most in {"beta1": 0.5, "gamma1": 0.9}.items():
        reached = mse[HARDEST][symbol]
        yield f"hardest cell: MSE of {symbol} under {most}", f"{reached:.3f}", bool(reached < most)

    coverage = np.array([study.table["coverage"][GROUPS["beta2"]] for study in studies.values()])
    low, high = coverage.min(), coverage.max()
    measured = f"{low:.1%} to {high:.1%}, mean {coverage.mean():.1%}"
    yield "Wald intervals for beta2 cover 92% to 97%", measured, bool(low >= 0.92 and high <= 0.97)


def main(replications=1000, plain=False, **options):
    estimators, seconds = {}, {}
    for label, penalty in [("default", True), ("plain ML", False)][: 1 + plain]:
        began = time.perf_counter()
        estimators[label] = {cell: run_cell(cell, replications, penalty, **options) for cell in CELLS}
        seconds[label] = time.perf_counter() - began
    for df in DFS:
        print(f"\ndf = {df}: mean estimates and summed MSE, over the fits that converged")
        print(df_table(df, estimators).to_string())
    for label, studies in estimators.items():
        print(f"\n{label}: {len(CELLS) * replications:,} fits in {seconds[label]:.1f} s")
        for goal, measured, met in goals(studies):
            print(f"  {goal:<42}{measured:<30}{'met' if met else 'missed'}")
    return estimators


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--replications", type=int, default=1000, help="data sets in each of the 18 cells")
    parser.add_argument("--plain", action="store_true", help="also fit by plain maximum likelihood")
    main(**vars(parser.parse_args()))
