"""Effective draws a second of the worst parameter: ``ex.gibbs`` against NumPyro's NUTS, and nutpie.

Both sides have the same priors and schedule, and count their warm-up. estimix also counts its search for
modes and its relabelling. The peers start at the truth, and their compilation is not counted. nutpie runs
only if it and PyMC are installed.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np

import estimix as ex
from benchmarks.harness import Comparison, Figure, Timing, format_seconds, timed
from benchmarks.mixture_data import COMPONENTS, DF, simulate
from benchmarks.peers.numpyro_mixture import compile_nuts, make_model

PRIOR = ex.Prior(
    mean=0,
    variance=25,
    scale_mean=0,
    scale_variance=4,
    skew_mean=0,
    skew_variance=25,
    df_shape=2,
    df_rate=0.1,
    concentration=4,
)
SCHEDULE = {"warmup": 500, "draws": 1000}
SIZES = [(1_500, 1, 4, 3), (100, 1, 4, 5), (50_000, 1, 1, 1), (1_500, 2, 4, 3)]  # rows, k, chains, seeds
ONE_CALL = 1e-9  # a budget in seconds
FAMILY = "skew-t-normal"


def truth(k):
    intercept, slope, scale_slope, skew, weight = COMPONENTS[:k].T
    return {
        "location": np.column_stack([intercept, slope, slope]),
        "scale": np.column_stack([0 * slope, scale_slope, scale_slope]),
        "skew": skew,
        "df": np.array([DF]),
        "proportion": weight / weight.sum(),
    }


def median_cost(runs, effective):
    """The median over runs, since one of a peer's can stick. The answer is that run's draws."""
    costs = [Timing(run.seconds / effective(run.answer).min(), run.answer) for run in runs]
    return sorted(costs, key=lambda cost: cost.seconds)[len(runs) // 2]


def per_effective_draw(sample, chains, seeds):
    runs = [timed(partial(sample, seed, chains), budget=ONE_CALL) for seed in range(seeds)]
    return median_cost(runs, ex.diagnostics.ess_bulk)


def standardised(timing, reference):
    """With each posterior mean as the answer, in posterior standard deviations of ``reference``."""
    means = [timing.answer[name].mean() / values.std() for name, values in reference.answer.items()]
    return Timing(timing.seconds, means)


def compare(n, k, chains, seeds):
    y, X, H = simulate(n, k)
    options = {"scale": H, "family": FAMILY, "k": k, "prior": PRIOR, "threads": 1, "progress": False}
    sample = partial(ex.gibbs, y, X, **options, **SCHEDULE)
    samplers = {"NumPyro": compile_nuts(make_model(y, X, H, PRIOR, family=FAMILY, k=k), truth(k), **SCHEDULE)}
    if find_spec("nutpie") and find_spec("pymc"):
        from benchmarks.peers.nutpie_mixture import compile_nutpie

        samplers["nutpie"] = compile_nutpie(y, X, H, PRIOR, truth(k), **SCHEDULE)
    checked = timed(partial(sample, chains=chains, seed=0), lambda posterior: posterior.converged)
    ours = per_effective_draw(
        lambda seed, count: sample(chains=count, seed=seed, check=False).draws, chains, seeds
    )
    own = standardised(ours, ours)
    peers = {
        name: standardised(per_effective_draw(peer, chains, seeds), ours) for name, peer in samplers.items()
    }
    rates = f"{1 / own.seconds:,.0f} a second, against " + "; ".join(
        f"{1 / peer.seconds:,.0f}" for peer in peers.values()
    )
    work = f"an effective draw, n = {n:,}, k = {k}"
    yield Comparison(work, own, peers, goal=10, rtol=0, atol=0.4 / np.sqrt(chains), note=rates)
    failure = "" if checked.answer else "NOT CONVERGED"
    yield Figure("the whole call, with its diagnostics", format_seconds(checked.seconds), failure=failure)


def whole_call(n=1_500, draws=4_000, seeds=7):
    """One long chain, with its diagnostics. The sides take turns, so that both meet the same load."""
    y, X, H = simulate(n, 1)
    options = {"scale": H, "family": FAMILY, "prior": PRIOR, "threads": 1, "progress": False}
    schedule = SCHEDULE | {"draws": draws}
    peer = compile_nuts(make_model(y, X, H, PRIOR, family=FAMILY), truth(1), **schedule)

    def own(seed, chains):
        return ex.gibbs(y, X, **options, **schedule, chains=chains, seed=seed).draws

    own(0, 1)  # pays for imports
    pairs = [
        [timed(partial(side, seed, 1), budget=ONE_CALL) for side in (own, peer)] for seed in range(seeds)
    ]
    for kind, effective in (("", ex.diagnostics.ess_bulk), (" in the tails", ex.diagnostics.ess_tail)):
        ours, theirs = (median_cost(runs, effective) for runs in zip(*pairs, strict=True))
        yield Comparison(
            f"an effective draw{kind}, the whole call, n = {n:,}, one chain of {draws:,}",
            standardised(ours, ours),
            {"NumPyro": standardised(theirs, ours)},
            goal=None if kind else 20,
            rtol=0,
            atol=0.1,
        )


def run():
    yield from whole_call()
    for size in SIZES:
        yield from compare(*size)
