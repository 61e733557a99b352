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
from estimix.families.base import Family, Values
from estimix.families.registry import ERROR_FAMILIES, FAMILIES

NEW_ROWS = 200
KINDS = ("location", "scale", "skew", "df", "proportion", "gate", "zero")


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


@dataclass(frozen=True)
class FamilyDesign:
    """A family at its own example, with a slope in x. The ``varying`` parts have a slope in h.

    A second component lies ``gap`` higher on the link's scale. With ``shared``, it has the same slope in x.
    """

    family: Family
    n: int
    k: int = 1
    varying: tuple[str, ...] = ()
    gap: float = 2.0
    shared: bool = False
    offset: bool = False

    def _lines(self):
        """The intercept and slope of each part that the family has, but for the location."""
        _, sigma, skew, df, _ = self.family.example
        lines = {"gate": (np.log(0.4 / 0.6), 1.0)} if self.k > 1 else {}
        lines |= {"zero": (-1.0, 0.8)} if "zero" in self.varying else {}
        lines |= {"scale": (2 * np.log(sigma), 0.6)} if self.family.scaled else {}
        lines |= {"skew": (skew, skew / 2)} if self.family.skewed else {}
        lines |= {"df": (np.log(df), 0.6)} if self.family.heavy_tailed else {}
        return {part: (level, slope * (part in self.varying)) for part, (level, slope) in lines.items()}

    def _slopes(self):
        return np.array([0.5, 0.5 if self.shared else -0.3])

    def simulate(self, rng, n):
        x, h, w = rng.uniform(-1, 1, (3, n))
        linear = {"gate": -np.inf, "zero": -np.inf, "scale": 0, "skew": 0, "df": np.inf}
        linear |= {
            part: level + slope * h if slope else level for part, (level, slope) in self._lines().items()
        }
        second, is_zero = (rng.logistic(size=n) < linear[part] for part in ("gate", "zero"))
        first, *_, trials = self.family.example
        location = first + self.gap * second + self._slopes()[1 * second] * x + self.offset * w
        at = location, np.exp(linear["scale"] / 2), linear["skew"], np.exp(linear["df"]), trials
        y = self.family.draw(rng, Values(*(np.array(each, dtype=float, ndmin=1) for each in at)))
        return {"x": x, "h": h, "w": w, "y": np.where(is_zero, 0, y)}

    def fit(self, data):
        formula = "y ~ x + offset(w)" if self.offset else "y ~ x"
        options = {part: "~ h" for part in self._lines() if part in self.varying}
        options |= {"trials": self.family.example[-1]} if self.family.has_trials else {}
        options |= {"family": self.family.name, "threads": 1}
        if self.k == 1:
            return ex.mle(formula, data, **options)
        return ex.mixture(formula, data, shared="location:x" if self.shared else None, **options)

    def truth(self):
        values, slopes = {}, self._slopes()
        for j in range(self.k):
            values[f"location[{j}]:Intercept"] = self.family.example[0] + self.gap * j
            values["location:x" if self.shared else f"location[{j}]:x"] = slopes[j]
            for part, (level, slope) in self._lines().items():
                name = part if part in ("zero", "df") else f"{part}[{j}]"
                if slope and name != "gate[0]":
                    values |= {f"{name}:Intercept": level, f"{name}:h": slope}
                elif part == "scale":
                    values[f"{name}:Intercept"] = level
                elif part in ("skew", "df"):
                    values[name] = np.exp(level) if part == "df" else level
                elif not slope:
                    values[f"proportion[{j}]"] = (0.6, 0.4)[j]
        return values


def family_designs(family):
    """Every option on few rows and on many. The four error families have only what the others leave out."""
    designs = {}
    if family not in ERROR_FAMILIES:
        designs = {
            "n 50": FamilyDesign(family, 50),
            "zero, scale, offset, n 150": FamilyDesign(family, 150, 1, ("zero", "scale"), offset=True),
            "k 2, n 150": FamilyDesign(family, 150, 2),
            "k 2, gate, zero, shared, n 2000": FamilyDesign(family, 2000, 2, ("gate", "zero"), shared=True),
        }
    if family.skewed or family.heavy_tailed:
        designs["shapes, n 300"] = FamilyDesign(family, 300, 1, ("skew", "df"))
        designs["shapes, k 2, n 2000"] = FamilyDesign(family, 2000, 2, ("skew", "df"))
    return {f"{family.name}: {name}": design for name, design in designs.items()}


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
    **{name: design for family in FAMILIES.values() for name, design in family_designs(family).items()},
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
