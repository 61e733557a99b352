"""How often default 95% intervals cover where robust errors are fragile.

Each design draws data, fits them, and returns the result with the true values of the parameters to check.
"""

import warnings
from functools import partial

import numpy as np
from scipy import signal, special

import estimix as ex
from benchmarks.harness import Figure

GOAL = 0.9


def normal_loglik(p, d):
    return -p[3] - 0.5 * ((d["y"] - p[0] - p[1] * d["x"] - p[2] * d["w"]) / np.exp(p[3])) ** 2


def normal_equations(p, d):
    X = np.column_stack([np.ones(len(d["y"])), d["x"], d["w"]])
    return X * (np.asarray(d["y"]) - X @ p)[:, None]


def regress(estimator, d, **options):
    """Fits y on x and w, none of which matters."""
    truth = {"Intercept": 0, "x": 0, "w": 0}
    if estimator == "mle":
        fit = ex.mle("y ~ x + w", d, family="normal", **options)
        return fit, {f"location[0]:{name}": 0 for name in truth}
    if estimator == "mle, function":
        return ex.mle(normal_loglik, d, start=truth | {"log_sd": 0}, **options), truth
    if estimator == "gmm, function":
        return ex.gmm(normal_equations, d, start=truth, **options), truth
    return getattr(ex, estimator)("y ~ x + w", d, **options), truth


def clustered(rng, sizes):
    """Half the variance of x and y is common to a cluster, and all that of w."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, y = rng.normal(size=(2, len(sizes)))[:, g] + rng.normal(size=(2, len(g)))
    return {"g": g, "x": x, "y": y, "w": rng.normal(size=len(sizes))[g]}


def few_clusters(rng, estimator, sizes):
    return regress(estimator, clustered(rng, sizes), cluster="g")


def few_clusters_mixture(rng, sizes):
    d = clustered(rng, sizes)
    d["y"] += 12 * (rng.random(len(d["y"])) < 0.3)
    fit = ex.mixture("y ~ x", d, k=2, family="normal", cluster="g", n_starts=2, seed=0, threads=1)
    return fit, {"location[0]:Intercept": 0, "location[0]:x": 0, "location[1]:x": 0}


def cluster_bootstrap(rng, sizes):
    fit, truth = few_clusters(rng, "ols", sizes)
    return fit.bootstrap(199, seed=rng, threads=1, progress=False), truth


def two_ways(rng, estimator, firms, years, by_year):
    """Each variable has a firm's effect, ``by_year`` times a year's, and noise."""
    firm, year = np.divmod(np.arange(firms * years), years)
    effects = rng.normal(size=(6, firms))[:, firm] + by_year * rng.normal(size=(6, years))[:, year]
    x, w, y, *z = effects + rng.normal(size=(6, len(firm)))
    d, cluster = {"firm": firm, "year": year, "x": x, "w": w, "y": y}, ["firm", "year"]
    if estimator not in ("2sls", "two-step"):
        return regress(estimator, d, cluster=cluster)
    d |= {"x": sum(z) + (x + y) / 2, "z": np.transpose(z)}
    return ex.gmm("y ~ 1 + [x ~ z]", d, method=estimator, cluster=cluster), {"Intercept": 0, "x": 0}


def row_dummy(rng, estimator, n, rows, cov):
    d = {"x": rng.normal(size=n), "w": (np.abs(np.arange(n) - n // 2 - rows / 2 + 0.5) < rows / 2) * 1.0}
    return regress(estimator, d | {"y": rng.normal(size=n)}, cov=cov)


def cluster_dummy(rng, estimator, sizes, treated):
    d = clustered(rng, sizes)
    return regress(estimator, d | {"w": (d["g"] < treated) * 1.0}, cluster="g")


def one_treated_state(rng, states, years):
    g, t = np.divmod(np.arange(states * years), years)
    y = autoregression(rng, 0.8, (states, years)).ravel()
    d = {"g": g, "t": t, "y": y, "law": (g == 1) * (t >= years // 2) * 1.0}
    return ex.ols("y ~ law + C(g) + C(t)", d, cluster="g"), {"law": 0}


def autoregression(rng, rho, shape):
    shocks = rng.normal(size=shape)
    shocks[..., 0] /= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def block_bootstrap(rng, estimator, n, rho):
    d = dict(zip("xwy", autoregression(rng, rho, (3, n)), strict=True))
    fit, truth = regress(estimator, d, cov="HAC")
    return fit.bootstrap(199, seed=rng, threads=1, progress=False), truth


def instrumented(rng, n, k, strength, endogeneity=0.9, clusters=0, rho=0.0, uneven=False, m=1, **options):
    """``strength`` is the mean classical first-stage F of each of m regressors, for independent rows."""
    noise = autoregression(rng, rho, (k + m + 2, n)) * np.sqrt(1 - rho**2)
    if clusters:
        options["cluster"] = g = np.arange(n) % clusters
        noise = (noise + rng.normal(size=(len(noise), clusters))[:, g]) / np.sqrt(2)
    z, v, (w, u) = noise[:k], noise[k:-2], noise[-2:]
    if uneven:
        u, v = u * np.abs(z[0]), v * np.abs(z[0])
    v = endogeneity * u + np.sqrt(1 - endogeneity**2) * v
    x = [1 + w / 2 + z[j::m].sum(axis=0) * np.sqrt((strength - 1) * m / n) + v[j] for j in range(m)]
    X, Z = np.column_stack([np.ones(n), w, *x]), np.column_stack([np.ones(n), w, *z])
    return ex.gmm(u, X, instruments=Z, **options), {f"x{j}": 0 for j in range(2 + m)}


def survey(rng, n, **model):
    """Rows with a large y, or a large x, are far more likely to be sampled."""
    x, y = rng.normal(size=(2, 40 * n))
    if model.get("k"):
        y += 8 * (rng.random(len(y)) < 0.3)
    chance = 0.05 + special.expit(2 * (y + x) - 1)
    rows = rng.choice(len(y), n, replace=False, p=chance / chance.sum())
    d = {"x": x[rows], "y": y[rows], "w": 1 / chance[rows]}
    run = {"chains": 1, "draws": 500, "warmup": 200, "check": False, "threads": 1, "progress": False}
    posterior = ex.gibbs("y ~ x", d, weights="w", seed=rng, **run, **model)
    if not model:
        return posterior, {"Intercept": 0, "x": 0, "sigma2": 1}
    return posterior, {"location[0]:Intercept": 0, "location[0]:x": 0, "scale[0]:Intercept": 0}


def designs():
    """Each label's design, and its number of replications."""
    table = {}

    def add(label, design, replications=400, **options):
        table[label] = partial(design, **options), replications

    for estimator in ("ols", "mle", "mle, function", "gmm", "gmm, function"):
        for label, sizes in (("20", [20] * 5), ("400", [400] * 5), ("10 to 160", [10, 20, 40, 80, 160])):
            add(f"5 clusters of {label}: {estimator}", few_clusters, estimator=estimator, sizes=sizes)
        robust = "sandwich" if "mle" in estimator else "HC1" if estimator == "ols" else "robust"
        for n, rows, cov in ((30, 1, robust), (2000, 1, robust), (200, 2, robust), (200, 5, robust)):
            add(
                f"dummy for {rows} of {n} rows: {estimator}",
                row_dummy,
                estimator=estimator,
                n=n,
                rows=rows,
                cov=cov,
            )
        for label, sizes, treated in (
            ("1 of 8 clusters", [10] * 8, 1),
            ("1 large cluster of 40", [150] + [30] * 39, 1),
            ("2 of 40 clusters", [30] * 40, 2),
        ):
            add(
                f"dummy for {label}: {estimator}",
                cluster_dummy,
                estimator=estimator,
                sizes=sizes,
                treated=treated,
            )
    for estimator in ("ols", "mle", "2sls", "two-step"):
        for firms, years, by_year in ((50, 10, 1), (10, 10, 1), (60, 5, 0), (30, 30, 0)):
            label = f"{firms} firms by {years} years{', with year effects' * by_year}: {estimator}"
            add(label, two_ways, estimator=estimator, firms=firms, years=years, by_year=by_year)
    for cov in ("HAC", "newey-west"):
        add(f"dummy for 1 of 200 rows: ols, {cov}", row_dummy, estimator="ols", n=200, rows=1, cov=cov)
    add("1 treated state of 20, AR(1) at 0.8: ols", one_treated_state, states=20, years=12)
    for size in (40, 400):
        add(f"5 clusters of {size}: mixture", few_clusters_mixture, 200, sizes=[size] * 5)
    add("5 clusters of 20: bootstrap", cluster_bootstrap, 200, sizes=[20] * 5)
    for estimator, n, rho in (
        ("ols", 100, 0.9),
        ("ols", 200, 0.9),
        ("ols", 2000, 0.9),
        ("ols", 200, 0),
        ("gmm", 300, 0.7),
    ):
        add(
            f"blocks, AR(1) at {rho}, n = {n}: {estimator}",
            block_bootstrap,
            200,
            estimator=estimator,
            n=n,
            rho=rho,
        )
    for n, k, strength, options in (
        (500, 20, 12, {}),
        (500, 20, 12, {"method": "2sls", "cov": "iid"}),
        (500, 20, 12, {"method": "2sls", "clusters": 25}),
        (5000, 20, 12, {"uneven": True}),
        (500, 20, 125, {}),
        (150, 30, 200, {}),
        (50, 1, 2, {}),
        (5000, 1, 2, {}),
        (500, 1, 30, {}),
        (500, 3, 20, {"uneven": True}),
        (500, 4, 3, {"m": 2}),
        (500, 3, 8, {"rho": 0.7, "cov": "HAC"}),
        (500, 1, 20, {"clusters": 30}),
        (200, 2, 200, {"clusters": 5}),
        (200, 2, 5000, {"clusters": 5, "endogeneity": 0.5}),
    ):
        details = "".join(f", {name} = {value}" for name, value in options.items())
        add(
            f"instruments: {k}, F = {strength}, n = {n}{details}",
            instrumented,
            n=n,
            k=k,
            strength=strength,
            **options,
        )
    for n in (100, 2000):
        add(f"sampling weights, n = {n}: gibbs", survey, n=n)
        add(f"sampling weights, n = {n}: gibbs, scale", survey, 200, n=n, scale="~ 1")
    add("sampling weights, n = 600: gibbs, k = 2", survey, 200, n=600, k=2)
    return table


def coverage(design, replications, seed=0):
    """For each parameter checked, the share of intervals that cover it, and their median width."""
    covered, widths = [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ex.ConvergenceWarning)
        for rng in np.random.default_rng(seed).spawn(replications):
            result, truth = design(rng)
            lower, upper = result.conf_int().loc[list(truth)].to_numpy().T
            values = np.array(list(truth.values()))
            covered.append((lower <= values) & (values <= upper))
            widths.append(upper - lower)
    return np.mean(covered, axis=0), np.median(widths, axis=0)


def run():
    for label, (design, replications) in designs().items():
        shares, widths = coverage(design, replications)
        value = ", ".join(f"{share:.1%}" for share in shares)
        note = f"{replications} data sets; median widths {', '.join(f'{width:.2g}' for width in widths)}"
        yield Figure(label, value, f"{GOAL:.0%}", bool(shares.min() >= GOAL), note)
