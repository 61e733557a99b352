"""How often the default intervals of `mixture` and `mle` hold the truth, beside Wald's.

    python -m benchmarks.coverage [--replications 400] [--seed 0] [word ...]

Words choose the designs whose names contain them. Each line gives the lowest coverage among the parameters of
one kind, at a nominal 95%, and that of a prediction interval for new rows.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import estimix as ex

NEW_ROWS = 200
KINDS = ("location", "scale", "skew", "df", "proportion")


@dataclass(frozen=True)
class Design:
    """Lines ``gap`` apart, whose slopes and skews alternate in sign. log sigma^2 is ``tilt`` times h."""

    n: int
    family: str
    shares: tuple[float, ...] = (1.0,)
    gap: float = 20
    skew: float = 0
    df: float = np.inf
    tilt: float | None = None
    draw_h: Callable = np.random.Generator.standard_normal
    null_columns: int = 0
    dummy_rows: int = 0  # all in the first component, and with no effect
    slopes: tuple[float, ...] = (1, -1, 1)
    clusters: int = 0  # each adds its own effect to x and to the error
    weighted: bool = False
    options: dict = field(default_factory=dict)

    def simulate(self, rng, n):
        component = rng.choice(len(self.shares), n, p=self.shares)
        data = {name: rng.normal(size=n) for name in ["x", *self._nulls()]}
        data["h"], data["w"] = self.draw_h(rng, size=n), np.zeros(n)
        data["w"][np.flatnonzero(component == 0)[: self.dummy_rows * (n == self.n)]] = 1
        z = rng.standard_t(self.df, n) if self.df < np.inf else rng.normal(size=n)
        z = np.where(rng.normal(size=n) < self.skew * (-1) ** component * z, z, -z)
        if self.clusters:
            data["g"] = rng.integers(self.clusters if n == self.n else 10 * n, size=n)
            z, data["x"] = ((each + rng.normal(size=10 * n)[data["g"]]) / 2**0.5 for each in (z, data["x"]))
        data["weight"] = rng.lognormal(0, 0.7, n)
        line = self.gap * component + np.take(self.slopes, component) * data["x"]
        return {**data, "y": line + np.exp((self.tilt or 0) * data["h"] / 2) * z}

    def fit(self, data):
        formula = " + ".join(["y ~ x", *self._nulls(), *["w"] * bool(self.dummy_rows)])
        options = {"family": self.family, "threads": 1, **self.options}
        options |= {"scale": "~ h"} if self.tilt is not None else {}
        options |= {"cluster": "g"} if self.clusters else {"weights": "weight"} if self.weighted else {}
        if len(self.shares) == 1:
            return ex.mle(formula, data, **options)
        return ex.mixture(formula, data, k=len(self.shares), **options)

    def truth(self):
        values = {"df": self.df}
        for j, share in enumerate(self.shares):
            values |= {f"location[{j}]:{name}": 0 for name in [*self._nulls(), "w"]}
            values |= {f"location[{j}]:Intercept": self.gap * j, f"location[{j}]:x": self.slopes[j]}
            values |= {f"scale[{j}]:Intercept": 0, f"scale[{j}]:h": self.tilt or 0}
            values |= {f"skew[{j}]": self.skew * (-1) ** j, f"proportion[{j}]": share}
        return values

    def _nulls(self):
        return [f"u{column}" for column in range(self.null_columns)]


TWO, LOGNORMAL = (0.6, 0.4), np.random.Generator.lognormal
DESIGNS = {
    "skew 4, df 5, k 2, n 100": Design(100, "skew-t-normal", TWO, skew=4, df=5),
    "skew 4, df 5, k 2, n 200": Design(200, "skew-t-normal", TWO, skew=4, df=5),
    "normal as skew-normal, n 500": Design(500, "skew-normal"),
    "lognormal h, k 2, n 100": Design(100, "normal", TWO, tilt=-0.5, draw_h=LOGNORMAL),
    "lognormal h, skew-t, k 2, n 100": Design(100, "skew-t-normal", TWO, tilt=-0.5, draw_h=LOGNORMAL),
    "lognormal h, penalised, n 100": Design(
        100, "normal", tilt=-0.5, draw_h=LOGNORMAL, options={"penalty": True}
    ),
    "t 5, n 100": Design(100, "t", df=5),
    "small: skew-t, k 2, n 30": Design(30, "skew-t-normal", TWO, gap=6),
    "small: skew-t, k 2, n 50": Design(50, "skew-t-normal", TWO, gap=6),
    "small: normal, k 2, n 30": Design(30, "normal", TWO, gap=6),
    "null dummy, k 2, n 300": Design(300, "normal", (0.7, 0.3), gap=6, dummy_rows=20),
    "null dummy, parallel, k 2, n 300": Design(300, "t", (0.8, 0.2), gap=8, dummy_rows=20, slopes=(1, 1)),
    # The designs from here on confirm the constants, which were chosen on those above.
    "other: skew 8, k 2, n 150": Design(150, "skew-normal", (0.5, 0.5), skew=8),
    "other: skew 1, df 3, k 2, n 400": Design(
        400, "skew-t-normal", (0.7, 0.3), gap=8, skew=1, df=3, tilt=0.5
    ),
    "other: skew 2, df 8, n 60": Design(60, "skew-t-normal", skew=2, df=8),
    "other: normal as skew-t, k 2, n 1000": Design(1000, "skew-t-normal", TWO, gap=8),
    "other: overlap, k 2, n 200": Design(200, "normal", TWO, gap=2),
    "other: t 4, k 3, n 150": Design(150, "t", (0.5, 0.3, 0.2), gap=10, df=4),
    "other: 10 columns, n 60": Design(60, "normal", null_columns=8, tilt=0.5),
    "other: lognormal h, 5 columns, k 2, n 200": Design(
        200, "t", TWO, df=6, tilt=-0.4, draw_h=LOGNORMAL, null_columns=3
    ),
    "other: null dummy, skew-t, k 2, n 1000": Design(1000, "skew-t-normal", TWO, gap=6, dummy_rows=40),
    "other: weighted, t 5, k 2, n 300": Design(300, "t", TWO, df=5, weighted=True),
    "other: 30 clusters, k 2, n 600": Design(600, "normal", TWO, clusters=30),
}


def coverage(design, replications, seed=0):
    """Each parameter's coverage, and that of predictions, by method; over the fits that converge."""
    hits = {"auto": [], "wald": []}
    for replication in range(replications):
        rng = np.random.default_rng([seed, replication])
        with warnings.catch_warnings(action="ignore", category=ex.ConvergenceWarning):
            fit = design.fit(design.simulate(rng, design.n))
        if not fit.converged:
            continue
        truth = pd.Series(design.truth())[list(fit.names)]
        fit, new = fit.aligned(truth), design.simulate(rng, NEW_ROWS)
        predictions = {
            "auto": fit.predict(new, interval="prediction"),
            "wald": fit.distribution(new).interval(),
        }
        for method, found in hits.items():
            limits, band = fit.conf_int(method=method), predictions[method]
            held = (limits["lower"] <= truth) & (truth <= limits["upper"])
            found.append(
                {**held, "prediction": np.mean((band["lower"] <= new["y"]) & (new["y"] <= band["upper"]))}
            )
    return pd.DataFrame({method: pd.DataFrame(found).mean() for method, found in hits.items()}), len(
        hits["auto"]
    )


def main(words=(), replications=400, seed=0):
    columns = (*KINDS, "prediction")
    print("| Design | Fits |", " | ".join(columns), "| Seconds |\n" + "|---" * (len(columns) + 3) + "|")
    for name, design in DESIGNS.items():
        if words and not any(word in name for word in words):
            continue
        began = time.process_time()
        table, fits = coverage(design, replications, seed)
        lowest = (100 * table[table.index.str.startswith(kind)].min() for kind in columns)
        cells = ["" if low.isna().any() else f"{low['auto']:.0f} ({low['wald']:.0f})" for low in lowest]
        print(f"| {name} | {fits} |", " | ".join(cells), f"| {time.process_time() - began:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
