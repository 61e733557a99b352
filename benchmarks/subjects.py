"""What follows a fit by group: the time of each call, and the coverage of a new subject's later values."""

import warnings
from copy import copy
from functools import partial

import numpy as np
from matplotlib import pyplot as plt

import estimix as ex
from benchmarks.group_data import trajectories
from benchmarks.harness import Figure, format_seconds, timed

ROWS = 8
# ``first`` and ``last`` are each subject's earlier rows and its latest one.
CALLS = [
    "fit.group_membership",
    "fit.classification, fit.entropy, fit.class_sizes",
    "fit.random_effects, fit.random_effects_sd",
    "fit.quantile_residuals",
    "fit.simulate(seed=0)",
    "fit.predict(given='fitted')",
    "fit.classify(data)",
    "fit.group_loglik(data)",
    "fit.predict(last, given=first)",
    "fit.predict(last, given=first, interval='prediction')",
    "fit.predict(last[:1], given='fitted', interval='prediction')",
    "plt.close(fit.plot())",
]
POSTERIOR_CALLS = [
    "fit.classify(data)",
    "fit.log_likelihood(draws=100)",
    "fit.predict(last, given=first, interval='prediction')",
]
# The family, k, subjects in the fit, the gap between classes, and the random effects' size.
COVERED = [
    ("normal", 2, 50, 0.3, 0),
    ("normal", 3, 300, 0.3, 0),
    ("t", 2, 100, 0.3, 0),
    ("gamma", 2, 100, 0.3, 0),
    ("poisson", 2, 100, 0.3, 0),
    ("normal", 1, 20, 1, 0.5),
    ("normal", 1, 50, 1, 0.5),
    ("normal", 2, 50, 1, 0.5),
    ("log-normal", 2, 200, 1, 0.5),
]
REPLICATIONS, NEW_SUBJECTS, MEASURED = 100, 200, (0, 2, 5)


def run():
    for subjects in 5_000, 1_000_000:
        yield from times(subjects, partial(ex.mixture, n_starts=4), CALLS)
    yield from times(5_000, partial(ex.gibbs, seed=0, progress=False), POSTERIOR_CALLS)
    yield from (coverage(*design) for design in COVERED)


def growth(rng, subjects, rows, k, family="normal", gap=1.0, spread=0.5):
    """Trajectories with correlated random intercepts and slopes, in order of time."""
    data = trajectories(rng, subjects, rows, k, family, gap).sort_values(["id", "t"], ignore_index=True)
    effects = (spread * rng.normal(size=(subjects, 2)) @ [[1, 0.2], [0, 0.6]])[data["id"]]
    shift = effects[:, 0] + effects[:, 1] * data["t"]
    return data.assign(y=data["y"] * np.exp(shift) if family == "log-normal" else data["y"] + shift)


def times(subjects, estimator, calls):
    data = growth(np.random.default_rng(0), subjects, ROWS, 3)
    fit = estimator("y ~ t", data, k=3, family="normal", group="id", random="~ 1 + t", threads=1)
    is_last = data.index % ROWS == ROWS - 1
    names = {"data": data, "first": data[~is_last], "last": data[is_last], "plt": plt}
    for call in calls:
        # A copy of a fit keeps none of its results.
        seconds = timed(lambda call=call: eval(call, {"fit": copy(fit), **names}), budget=0.3).seconds
        work = (
            f"`{call}`, {estimator.func.__name__} of three classes with random slopes, {subjects:,} subjects"
        )
        yield Figure(work, format_seconds(seconds), note=f"{1e9 * seconds / len(data):,.0f} ns a row")


def coverage(family, k, subjects, gap, spread, seed=1):
    """Of each new subject's sixth and last value, given its first few."""
    rng, hits = np.random.default_rng(seed), []
    simulate = partial(growth, rng, rows=6, k=k, family=family, gap=gap, spread=spread)
    model = {"k": k, "family": family, "group": "id", "random": "~ 1 + t" if spread else None}
    for _ in range(REPLICATIONS):
        with warnings.catch_warnings(action="ignore", category=ex.ConvergenceWarning):
            fit = ex.mixture("y ~ t", simulate(subjects), threads=1, **model)
        if fit.converged:
            new = simulate(NEW_SUBJECTS)
            last = new[new.index % 6 == 5]
            found = (fit.predict(last, given=new[new.index % 6 < n], interval="prediction") for n in MEASURED)
            hits.append([last["y"].between(each["lower"], each["upper"]).mean() for each in found])
    shares = np.mean(hits, axis=0)
    return Figure(
        f"{family}, k = {k}{', random slopes' * bool(spread)}, fitted to {subjects} subjects",
        ", ".join(f"{share:.1%} given {n}" for share, n in zip(shares, MEASURED, strict=True)),
        "93%",
        shares.min() >= 0.93,
        note=f"{len(hits)} of {REPLICATIONS} fits converged",
    )
