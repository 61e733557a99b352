"""Makes requests past every limit, under a memory cap, and prints each one's error as JSON."""

import json
import resource
from functools import partial

import numpy as np
import pandas as pd
import psutil

import estimix as ex
from tests.robustness.estimators import FUNCTIONS, REGRESSIONS, line

HEADROOM = 400 * 2**20
HUGE = 10**12

rows = np.arange(1_000_000)
big = pd.DataFrame({"y": np.sin(rows), "x": np.cos(rows), "id": pd.Categorical(rows), "number": rows})
big = big.assign(a=pd.Categorical(rows % 999), b=pd.Categorical(rows % 997), c=pd.Categorical(rows % 600))
small = pd.DataFrame(line())
wide = np.broadcast_to(rows[:, None] * 1.0, (len(rows), 6000))
LIKELIHOODS = ("mixture", "select", "gibbs-mixture")


def on_small(name, **options):
    return partial(REGRESSIONS[name], "y ~ x", small, **options)


def counted(name, observations, **options):
    return on_small(name, freq_weights=np.full(len(small), observations // len(small)), **options)


def study(**options):
    truth = {f"p{j}": 0 for j in range(100)}
    return ex.study(lambda rng: 0, lambda data: truth, truth, threads=1, **options)


# Each request, by a word that its error must hold and then its own name.
REQUESTS = {
    **{("levels", f"id in {n}"): partial(f, "y ~ id", big) for n, f in REGRESSIONS.items()},
    **{("a:b", f"crossed in {n}"): partial(f, "y ~ a:b", big) for n, f in REGRESSIONS.items()},
    **{("columns", f"matrix in {n}"): partial(f, big["y"], wide) for n, f in REGRESSIONS.items()},
    **{("memory", f"600 levels in {n}"): partial(f, "y ~ c", big) for n, f in REGRESSIONS.items()},
    **{
        ("levels", f"id in {part} of {name}"): partial(REGRESSIONS[name], "y ~ x", big, **{part: "~ x:id"})
        for name in LIKELIHOODS
        for part in ("scale", "gate")
    },
    ("levels", "id as an instrument"): partial(ex.gmm, "y ~ [x ~ id]", big),
    ("levels", "id in instruments="): partial(ex.gmm, "y ~ x", big, instruments="~ C(number)"),
    ("limit", "degree"): partial(ex.ols, "y ~ poly(x, 100000)", big),
    ("limit", "knots"): partial(ex.ols, "y ~ bs(x, df=100000)", big),
    ("limit", "natural knots"): partial(ex.ols, "y ~ cr(x, df=100000)", big),
    ("memory", "many knots"): partial(ex.ols, "y ~ bs(x, df=900)", big),
    ("limit", "components"): on_small("mixture", k=HUGE),
    ("limit", "sampled components"): on_small("gibbs", k=HUGE),
    ("limit", "selected components"): partial(ex.select, "y ~ x", small, k=range(1, HUGE)),
    ("limit", "mixture parameters"): partial(ex.mixture, "y ~ C(number % 25)", big[:9999], k=50),
    ("limit", "starts"): on_small("mixture", n_starts=HUGE),
    ("limit", "chains"): on_small("gibbs", chains=HUGE),
    ("memory", "draws"): on_small("gibbs", draws=10**8),
    ("memory", "mixture draws"): on_small("gibbs-mixture", draws=10**8),
    ("memory", "metropolis draws"): partial(FUNCTIONS["metropolis"], small, draws=10**8),
    ("limit", "lags"): on_small("ols", cov="newey-west", lags=HUGE),
    ("limit", "threads"): on_small("ols", threads=HUGE),
    ("limit", "metropolis parameters"): partial(ex.metropolis, np.sum, rows),
    ("limit", "optim parameters"): partial(ex.optim, np.sum, rows),
    ("limit", "optim starts"): partial(ex.optim, np.sum, rows[:, None]),
    ("limit", "mle parameters"): partial(ex.mle, np.sum, start=rows),
    ("limit", "gmm parameters"): partial(ex.gmm, np.sum, start=rows),
    ("at most", "moments"): partial(ex.gmm, lambda params, data: wide, small, start=[0]),
    ("limit", "grid points"): partial(ex.grid_search, np.sum, {"a": rows, "b": rows}),
    ("limit", "grid range"): partial(ex.grid_search, np.sum, {"a": range(HUGE)}),
    ("limit", "replications"): partial(study, replications=HUGE),
    ("limit", "stored estimates"): partial(study, replications=10**7),
    ("limit", "bootstrap"): lambda: on_small("ols")().bootstrap(HUGE),
    ("memory", "HAC of counts"): counted("ols", 50_000_000, cov="HAC"),
    ("memory", "HAC of counted moments"): counted("gmm", 50_000_000, cov="newey-west"),
    ("memory", "blocks of counts"): lambda: counted("ols", 50_000_000)().bootstrap(
        2, method="blocks", threads=1
    ),
    **{
        ("memory", f"simulated counts in {name}"): lambda name=name: counted(name, 40_000_000)().bootstrap(
            2, method="parametric", threads=1
        )
        for name in ("ols", "mixture")
    },
    ("limit", "components test"): lambda: on_small("mixture")().components_test(replications=HUGE),
    ("limit", "simulations"): lambda: on_small("mixture")().simulate(replications=HUGE),
    ("memory", "many simulations"): lambda: on_small("mixture")().simulate(replications=10**7),
    ("memory", "posterior predictions"): lambda: on_small("gibbs")().posterior_predictive(big),
}


def outcome(request):
    try:
        request()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "accepted"


if __name__ == "__main__":
    on_small("gibbs-mixture")()  # loads every library before the cap is measured
    cap = psutil.Process().memory_info().vms + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    print(json.dumps([[*key, outcome(request)] for key, request in REQUESTS.items()]))
