"""Writes tests/reference/numpyro.json. Run ``python -m tools.numpyro_reference``, with the bench extra."""

import json
from pathlib import Path

import numpy as np

import estimix as ex
from benchmarks.peers.numpyro_mixture import compile_nuts, make_model

OUTPUT = Path(__file__).parents[1] / "tests" / "reference" / "numpyro.json"
PROBABILITIES = [0.05, 0.25, 0.5, 0.75, 0.95]
PRIOR = {
    **{"mean": 0.5, "variance": 25, "scale_mean": -0.2, "scale_variance": 2},
    **{"skew_mean": 0.5, "skew_variance": 25, "df_shape": 2, "df_rate": 0.1},
    **{"concentration": 3, "gate_variance": 4},
}
INVERSE_GAMMA = {"scale_mean": None, "scale_variance": None, "sigma2_shape": 2, "sigma2_scale": 1}

# Rows, each component's intercept, the errors' df and skew, the model, and changes to the prior.
CASES = {
    "small-strongly-skewed": (25, [1], np.inf, 8, {"family": "skew-normal"}, {}),
    "skew-normal-round-zero": (80, [1], np.inf, 0, {"family": "skew-normal"}, {}),
    "small-skew-t-normal": (30, [1], 3, -6, {"family": "skew-t-normal", "scaled": True}, {}),
    "normal-with-scale": (40, [1], np.inf, 0, {"family": "normal", "scaled": True}, {}),
    "t-inverse-gamma": (20, [1], 2, 0, {"family": "t"}, INVERSE_GAMMA),
    "two-skewed": (200, [4, -5], 8, 2, {"family": "skew-t-normal", "scaled": True}, {}),
    "three-normal": (120, [8, 0, -8], np.inf, 0, {"family": "normal"}, {}),
    "three-gated": (150, [8, 0, -8], np.inf, 0, {"family": "normal", "gated": True}, {}),
    "shared-slope": (150, [6, -6], 5, 0, {"family": "t", "df": "separate", "shared_slopes": True}, {}),
}


def reference(name, rows, intercepts, df, skew, model, changes):
    rng, k, options = np.random.default_rng(1), len(intercepts), dict(model)
    x = rng.normal(1, 1, rows).round(3)
    shares = np.arange(k, 0, -1) / (k * (k + 1) / 2)
    errors = ex.skewtnorm.rvs(df, skew, size=rows, random_state=rng)
    y = (rng.choice(intercepts, rows, p=shares) + x + np.exp(0.2 * x) * errors).round(3)
    X, prior = np.column_stack([np.ones(rows), x]), PRIOR | changes
    H, G = X[:, : 1 + options.pop("scaled", False)], X if options.pop("gated", False) else None
    location = np.column_stack([intercepts, np.ones(k)])[:, : 2 - options.get("shared_slopes", False)]
    start = {"location": location, "slopes": np.ones(1), "scale": np.zeros((k, H.shape[1]))}
    density = make_model(y, X, H, ex.Prior(**prior), k=k, G=G, **options)
    draws = compile_nuts(density, start, warmup=2000, draws=25_000, acceptance=0.95)(seed=0, chains=4)
    worst = max(ex.diagnostics.rhat(draws))
    if worst > 1.002:
        raise RuntimeError(f"NumPyro did not converge on {name}: R-hat is {worst}.")
    quantiles = {key: np.quantile(values, PROBABILITIES).round(5).tolist() for key, values in draws.items()}
    return {
        "id": name,
        "call": {"k": k, **model},
        "prior": prior,
        "x": x.tolist(),
        "y": y.tolist(),
        "probabilities": PROBABILITIES,
        "smallest_ess": round(min(*ex.diagnostics.ess_bulk(draws), *ex.diagnostics.ess_tail(draws))),
        "expect": quantiles,
    }


if __name__ == "__main__":
    lines = [json.dumps(reference(name, *case)) for name, case in CASES.items()]
    OUTPUT.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
