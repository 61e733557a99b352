"""``ex.gibbs`` with smooth terms: calibration, the bands' coverage, and default runs on real data."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import estimix as ex
from benchmarks.calibration import LEVEL, p_value
from benchmarks.harness import Figure
from estimix.design import build_design

DATA = Path(__file__).parents[1] / "tests" / "reference" / "data"
QUIET = {"threads": 1, "progress": False}
SHORT = {"chains": 1, "draws": 300, "warmup": 150, "check": False, **QUIET}
PRIOR = ex.Prior(mean=0, variance=1, scale_mean=0, scale_variance=0.5, smooth_sd=0.6, smooth_df=8)
# Each model has a location formula, options, and a response given its location and its log sigma^2.
MODELS = {
    "binary, s(x) and 60 levels": (
        "~ s(x, k=10) + re(g)",
        {"family": "binomial"},
        lambda rng, location, scale: rng.binomial(1, special.expit(location)),
    ),
    "t, smooth location and scale": (
        "~ s(x, k=10)",
        {"family": "t", "df": 4, "scale": "~ s(x, k=10)"},
        lambda rng, location, scale: location + np.exp(scale / 2) * rng.standard_t(4, len(location)),
    ),
}
CURVES = {
    "a sine": lambda x: np.sin(2 * np.pi * x),
    "a peak": lambda x: 2 * np.exp(-(((x - 0.4) / 0.1) ** 2)),
    "a logarithm": lambda x: np.log1p(10 * x),
    "a straight line": lambda x: x,
}
AGE = "~ s(age^(1/3))"
REAL = [
    ("mcycle", "accel ~ s(times)", {"scale": "~ s(times)"}),
    ("abdom", "y ~ s(x)", {"scale": "~ s(x)"}),
    ("rent99", "rentsqm ~ s(area) + s(yearc) + re(zone)", {}),
    ("rent99", "rentsqm ~ te(area, yearc)", {}),
    ("dbbmi", "bmi ~ s(age)", {"scale": "~ s(age)"}),
    ("dbbmi", f"bmi {AGE}", {"scale": AGE, "skew": AGE, "df": AGE, "family": "box-cox-t"}),
]


def from_prior(rng, block, variance):
    """A part's predictor on the rows, and its terms' sds."""
    values, sds = block.matrix @ rng.normal(0, np.sqrt(variance), len(block.names)), []
    for term in block.smooths:
        (penalty,) = term.smooth.penalties
        sds.append(PRIOR.smooth_sd * abs(rng.standard_t(PRIOR.smooth_df)))
        size = 1 if term.smooth.kind == "re" else np.sum(1 / penalty)
        values += term.times(rng.normal(0, sds[-1] / np.sqrt(size * penalty)))
    return values, sds


def ranks(replications, formula, options, respond, rows=120):
    """The share of draws below the truth, for the sds and the response's mean on three rows."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(rows), "g": np.arange(rows) % 60, "y": rng.random(rows)})
    block, found = build_design(f"y {formula}", data, smooths=True).blocks["location"], []
    for _ in range(replications):
        location, sds = from_prior(rng, block, PRIOR.variance)
        scale, more = from_prior(rng, block, PRIOR.scale_variance) if "scale" in options else (None, [])
        data["y"] = respond(rng, location, scale)
        posterior = ex.gibbs(f"y {formula}", data, **options, prior=PRIOR, seed=rng, **SHORT)
        drawn = [draws[0] for name, draws in posterior.draws.items() if ":sd" in name]
        drawn = np.array([*drawn, *posterior.posterior_mean(data[:3])[0].T])[:, ::3]
        means = special.expit(location[:3]) if options["family"] == "binomial" else location[:3]
        below = (drawn < np.r_[sds, more, means][:, None]).sum(axis=1)
        found.append((below + rng.random(len(below))) / (drawn.shape[1] + 1))
    return np.array(found)


def coverage(replications, curve, family, rows=200):
    """That of the default 95% band, averaged over the rows."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(replications):
        truth = curve(x := rng.random(rows))
        data = {"x": x, "y": rng.poisson(np.exp(truth)) if family == "poisson" else rng.normal(truth, 0.5)}
        band = ex.gibbs("y ~ s(x)", data, family=family, seed=rng, **SHORT).term("s(x)", data)
        covered.append(
            (truth - truth.mean() - band["estimate"]).abs().le(band["upper"] - band["estimate"]).mean()
        )
    return np.mean(covered)


def run():
    for name, model in MODELS.items():
        found = p_value(ranks(500, *model))
        fault = "" if found > LEVEL else "RANKS ARE NOT UNIFORM"
        yield Figure(
            f"calibration of {name}: 500 data sets", f"p = {found:.3f}", f"p > {LEVEL}", True, "", fault
        )
    for family in ("normal", "poisson"):
        for name, curve in CURVES.items():
            found = coverage(100, curve, family)
            yield Figure(f"95% band of {name}, {family}", f"{found:.1%}", "92% to 98%", 0.92 <= found <= 0.98)
    for name, formula, options in REAL:
        data, start = pd.read_csv(DATA / f"{name}.csv"), time.process_time()
        posterior = ex.gibbs(formula, data, **options, seed=0, **QUIET)
        seconds, size = time.process_time() - start, posterior.diagnostics["ess_bulk"].min()
        label = f"{name}: {formula}, {options.get('family', 'normal')}"
        yield Figure(label, f"{seconds:.1f} s", "converges", posterior.converged, f"least ESS {size:,.0f}")
