"""Classes of subjects against flexmix and lme4; time and memory up to a million subjects; and coverage.

Each time runs from the data frame to the standard errors, on the AVX2 kernel.
"""

from functools import partial

import numpy as np

import estimix as ex
from benchmarks.group_data import trajectories, true_effects, true_values, with_effects
from benchmarks.harness import Comparison, Figure, coverage_figure, format_seconds, peak_bytes, timed, timed_r
from estimix._core import dispatch

SUBJECTS, ROWS = 5_000, 8
# The family, k, subjects, rows of each, the gap between classes, and the gate's slope.
COVERED = [
    ("normal", 2, 50, 5, 1.0, 0),
    ("normal", 3, 50, (1, 10), 1.5, 0),
    ("normal", 2, 50, 5, 0.6, 1),
    ("normal", 3, 1_000, 4, 0.6, 1),
    ("skew-t-normal", 2, 50, 8, 1.0, 0),
    ("poisson", 2, 50, 5, 0.4, 0),
    ("negative-binomial", 3, 200, (2, 8), 0.6, 0),
    ("gamma", 2, 100, 3, 0.4, 1),
]
EFFECTS = (0.6, 0.4), 0.3  # the standard deviations of intercepts and slopes, and their correlation
# With random effects: k, subjects, rows of each, the gap between classes, and the effects.
COVERED_WITH_EFFECTS = [
    (1, 50, 5, 1.0, EFFECTS),
    (1, 50, (1, 8), 1.0, ((2.0, 0.2), -0.9)),
    (1, 50, 5, 1.0, ((0.6, 0.0), 0.0)),
    (1, 2_000, 4, 1.0, EFFECTS),
    (2, 50, 6, 1.5, EFFECTS),
    (2, 200, (2, 8), 1.0, EFFECTS),
    (3, 50, 8, 2.0, EFFECTS),
    (3, 500, 6, 1.0, EFFECTS),
]
REPLICATIONS = 200


def run():
    original = dispatch.level()
    dispatch.use("avx2")
    try:
        yield against_flexmix()
        yield from scaling("three classes", partial(trajectories, rows=ROWS, k=3), k=3)
        yield from against_lme4()
        for k, work in (1, "one class"), (3, "three classes"):
            yield from scaling(f"{work} with random slopes", partial(growth, k=k), k=k, random="~ 1 + t")
        yield from (coverage(*design) for design in COVERED)
        for k, subjects, rows, gap, effects in COVERED_WITH_EFFECTS:
            yield coverage("normal", k, subjects, rows, gap, 0, effects)
    finally:
        dispatch.use(original)


def fit_classes(data, **options):
    return ex.mixture("y ~ t", data, group="id", threads=1, **{"family": "normal", **options})


def against_flexmix():
    data = trajectories(np.random.default_rng(0), SUBJECTS, ROWS, 3)
    code = """
        library(flexmix)
        timed(function() {
          set.seed(1)
          stepFlexmix(y ~ t | id, data = d, k = 3, nrep = 10, verbose = FALSE)
        }, logLik)
    """
    ours = timed(partial(fit_classes, data, k=3, n_starts=10, penalty=False), lambda fit: fit.loglik)
    work = f"three classes, 10 starts, {SUBJECTS:,} subjects of {ROWS} rows"
    return Comparison(work, ours, {"flexmix": timed_r(code, d=data)}, 100, rtol=1e-6)


def growth(rng, subjects, k):
    return with_effects(rng, partial(trajectories, subjects=subjects, rows=ROWS, k=k), *EFFECTS)


def against_lme4():
    """lme4 fits one class to each set of data."""
    code = "library(lme4); timed(function() lmer(y ~ t + (1 + t | id), d, REML = FALSE), logLik)"
    for k, work, goal in (1, "one class", 30), (3, "three classes, the default search,", 2):
        data = growth(np.random.default_rng(0), SUBJECTS, k)
        fit = partial(fit_classes, data, random="~ 1 + t", k=k, penalty=k > 1)
        ours = timed(fit, lambda _: fit(k=1, penalty=False).loglik)  # noqa: B023
        work = f"{work} with random slopes, {SUBJECTS:,} subjects of {ROWS} rows"
        yield Comparison(work, ours, {"lme4's one class": timed_r(code, d=data)}, goal, rtol=1e-6)


def scaling(work, simulate, **options):
    for subjects in 10_000, 100_000, 1_000_000:
        data = simulate(np.random.default_rng(0), subjects)
        fit = partial(fit_classes, data, **options)
        time, peak = timed(fit), peak_bytes(fit)
        yield Figure(
            f"{work}, the default search, {subjects:,} subjects",
            f"{format_seconds(time.seconds)} and {peak / 1e6:,.0f} MB",
            note=f"{1e9 * time.seconds / len(data):.0f} ns and {peak / len(data):.0f} bytes a row",
            failure="" if time.answer.converged else "DID NOT CONVERGE",
        )


def coverage(family, k, subjects, rows, gap, gate, effects=None, seed=1):
    simulate = partial(trajectories, subjects=subjects, rows=rows, k=k, family=family, gap=gap, gate=gate)
    fit = partial(fit_classes, k=k, family=family, gate="~ z" if gate else None)
    truth = true_values(k, family, gap, gate)
    if effects:
        simulate = partial(with_effects, simulate=simulate, sds=effects[0], correlation=effects[1])
        fit, truth = partial(fit, random="~ 1 + t", penalty=k > 1), truth | true_effects(*effects)
        family = f"random sds {effects[0]}"
    study = ex.study(simulate, fit, truth, replications=REPLICATIONS, seed=seed, threads=1, progress=False)
    return coverage_figure(
        f"{family}, k = {k}{', gated' * bool(gate)}, {subjects:,} subjects of {rows} rows", study
    )
