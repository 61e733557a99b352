"""Simulation-based calibration of ``ex.gibbs`` (Talts et al. 2018), for each family and for two components.

Parameters are drawn from the prior and data from them. If the sampler is right, the rank of the truth among
the posterior draws is uniform, for every statistic. Those used here do not depend on the components' labels.
"""

import numpy as np
from numpy.polynomial import legendre
from scipy import special, stats

import estimix as ex
from benchmarks.harness import Figure

PRIOR = ex.Prior(
    mean=0,
    variance=[9, 1],
    scale_mean=0,
    scale_variance=0.3,
    skew_mean=0,
    skew_variance=16,
    df_shape=3,
    df_rate=0.5,
    concentration=4,
    gate_variance=1,
)
# Rows are few, so that the posteriors are far from normal.
MODELS = {
    "normal": {"rows": 15, "family": "normal"},
    "t": {"rows": 20, "family": "t"},
    "skew-normal": {"rows": 20, "family": "skew-normal"},
    "skew-t-normal": {"rows": 25, "family": "skew-t-normal"},
    "normal, k = 2": {"rows": 60, "family": "normal", "k": 2},
    "skew-t-normal, k = 2": {"rows": 80, "family": "skew-t-normal", "k": 2},
    "normal, k = 2, gated": {"rows": 60, "family": "normal", "k": 2, "gated": True},
}
DEGREES = 3  # of the smooth test: a shift, a change of spread, and a lean
LEVEL = 0.001


def draw_truth(rng, family, k, gated):
    """Arrays with a leading axis of one draw. ``gate`` holds each component's logit coefficients."""
    proportions = rng.dirichlet(np.full(k, PRIOR.concentration))
    gate = np.column_stack([np.log(proportions), np.zeros(k)])
    truth = {
        "location": rng.normal(0, np.sqrt(PRIOR.variance), (k, 2)),
        "scale": rng.normal(0, np.sqrt(PRIOR.scale_variance), (k, 2)),
        "gate": rng.normal(0, np.sqrt(PRIOR.gate_variance / 2), (k, 2)) if gated else gate,
        "skew": rng.normal(0, np.sqrt(PRIOR.skew_variance), (k, 1)) * family.startswith("skew"),
        "df": np.full((k, 1), rng.gamma(PRIOR.df_shape, 1 / PRIOR.df_rate)),
    }
    if family in ("normal", "skew-normal"):
        truth["df"][:] = np.inf
    return {part: values[None] for part, values in truth.items()}


def laws(parameters, X):
    """df, skew, location, sigma and log proportions, which broadcast to draws x components x rows."""
    location, log_variance, logits = (parameters[part] @ X.T for part in ("location", "scale", "gate"))
    shares = special.log_softmax(logits, axis=1)
    return parameters["df"], parameters["skew"], location, np.exp(log_variance / 2), shares


def simulate(rng, truth, X):
    *shape, log_proportions = laws(truth, X)
    chosen = (log_proportions[0] + rng.gumbel(size=log_proportions[0].shape)).argmax(axis=0)
    return ex.skewtnorm.rvs(*shape, size=log_proportions.shape, random_state=rng)[
        0, chosen, np.arange(len(X))
    ]


def read_draws(posterior, gated):
    """In the form of ``draw_truth``."""
    draws = {name: values.ravel() for name, values in posterior.draws.items()}
    ones, k = np.ones(posterior.schedule.chains * posterior.schedule.draws), posterior.k

    def gather(templates, absent=0.0):
        rows = [[draws.get(name.format(j), absent * ones) for name in templates] for j in range(k)]
        return np.moveaxis(rows, 2, 0)

    found = {part: gather([part + "[{}]:x0", part + "[{}]:x1"]) for part in ("location", "scale", "gate")}
    if not gated:
        found["gate"][..., :1] = np.log(gather(["proportion[{}]"], 1.0))
    return found | {"skew": gather(["skew[{}]"]), "df": gather(["df"], np.inf)}


def statistics(parameters, X, y):
    """Draws x statistics: the log-likelihood, and each parameter, with components ordered by intercept."""
    *shape, log_proportions = laws(parameters, X)
    loglik = special.logsumexp(ex.skewtnorm.logpdf(y, *shape) + log_proportions, axis=1).sum(axis=1)
    order = parameters["location"][..., :1].argsort(axis=1)
    ordered = {part: np.take_along_axis(values, order, axis=1) for part, values in parameters.items()}
    ordered["gate"] = np.diff(ordered["gate"], axis=1)
    ordered["df"] = ordered["df"][:, 0]
    return np.column_stack([loglik, *(values.reshape(len(loglik), -1) for values in ordered.values())])


def ranks(replications, *, rows, family, k=1, gated=False, prior=PRIOR, seed=0, **schedule):
    """The share of draws below the truth, spread evenly within its step, as replications x statistics."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(replications):
        X = np.column_stack([np.ones(rows), rng.normal(0.5, 1, rows)])
        truth = draw_truth(rng, family, k, gated)
        y = simulate(rng, truth, X)
        options = {"scale": X, "gate": X if gated else None, "family": family, "k": k, "prior": prior}
        posterior = ex.gibbs(y, X, **options, **schedule, check=False, seed=rng, threads=1, progress=False)
        true, drawn = statistics(truth, X, y), statistics(read_draws(posterior, gated), X, y)
        below = (drawn < true).sum(axis=0)[(drawn != true).any(axis=0)]
        found.append((below + rng.random(len(below))) / (len(drawn) + 1))
    return np.array(found)


def p_value(shares):
    """Neyman's smooth test of uniformity, for the worst statistic, with Bonferroni's correction."""
    means = legendre.legvander(2 * shares - 1, DEGREES)[..., 1:].mean(axis=0)
    squares = len(shares) * means**2 @ (2 * np.arange(1, DEGREES + 1) + 1)
    return min(1.0, shares.shape[1] * stats.chi2.sf(squares.max(), DEGREES))


def run():
    for name, model in MODELS.items():
        replications = 200 if model.get("k") else 1000
        shares = ranks(replications, **model, chains=2, draws=200, warmup=200)
        found, covered = p_value(shares), (np.abs(shares - 0.5) < 0.45).mean(axis=0)
        yield Figure(
            f"calibration of {name}: {replications:,} data sets of {model['rows']} rows",
            f"p = {found:.3f}",
            f"p > {LEVEL}",
            True,
            f"90% intervals cover {covered.min():.1%} to {covered.max():.1%}",
            "" if found > LEVEL else "RANKS ARE NOT UNIFORM",
        )
