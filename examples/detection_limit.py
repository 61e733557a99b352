"""Separates background from polluted wells, when many concentrations are under a detection limit.

    python examples/detection_limit.py

The wells are simulated, so that the answers can be checked. One fit treats the nondetects as censored. The
other takes the limit for a measurement, as is often done.
"""

import warnings

import numpy as np
import pandas as pd

import estimix as ex

TRUTH = pd.DataFrame([[0.0, -0.5], [2.5, -0.8]], ["background", "polluted"], ["log level", "slope in depth"])


def simulate(n=1000, seed=0):
    """Three wells in ten are polluted. Two laboratories, with different limits, share the work."""
    rng = np.random.default_rng(seed)
    depth, limit = rng.uniform(0, 2, n), rng.choice([0.6, 0.8], n)
    level, slope = TRUTH.to_numpy()[rng.binomial(1, 0.3, n)].T
    nitrate = np.exp(level + slope * depth + rng.normal(0, 0.5, n))
    return pd.DataFrame({"nitrate": np.maximum(nitrate, limit), "depth": depth, "limit": limit})


def main():
    wells = simulate()
    print(f"{(wells.nitrate == wells.limit).mean():.0%} of {len(wells):,} wells are under their limit.\n")

    censored = ex.mixture("nitrate ~ depth", wells, family="log-normal", censor=("limit", None))
    print(censored.summary())

    with warnings.catch_warnings(action="ignore", category=ex.ConvergenceWarning):
        substituted = ex.mixture("nitrate ~ depth", wells, family="log-normal")
    answers = {"truth": TRUTH.assign(share=[0.7, 0.3])}
    for name, fit in {"censored": censored, "limit substituted": substituted}.items():
        answers[name] = pd.DataFrame(fit.location, TRUTH.index, TRUTH.columns).assign(share=fit.proportions)
    print(f"\n{pd.concat(answers).round(2)}\n\nWith the limit substituted: {substituted.message}")

    deep = {"depth": [2.0], "limit": [0.6]}
    true, reported = (censored.predict(deep, observed=each).item() for each in (False, True))
    print(f"\nAt a depth of 2 the mean is {true:.2f}. Reports with a limit of 0.6 average {reported:.2f}.")
    return censored, substituted


if __name__ == "__main__":
    main()
