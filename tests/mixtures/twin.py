"""The mixture's likelihood in plain NumPy and SciPy, and data to try it on."""

import numpy as np
from scipy import special, stats


def row_logliks(y, X, H, G, location, scale, gate, skew, df):
    """Coefficients have one row a component."""
    log_variance = H @ scale.T
    z = (y[:, None] - X @ location.T) * np.exp(-log_variance / 2)
    log_density = np.log(2) + stats.t.logpdf(z, df) + special.log_ndtr(skew * z) - log_variance / 2
    return special.logsumexp(log_density + special.log_softmax(G @ gate.T, axis=1), axis=1)


def rows_at(fit, params, y, X, H, G=None):
    """Each row's log-likelihood under the fit's model, with these parameters by name."""

    def table(part, width):
        columns = fit.model.layout.columns[part]
        assert len(columns) == width
        return np.array(
            [
                [params.get(f"{part}[{j}]:{c}", params.get(f"{part}:{c}", 0)) for c in columns]
                for j in range(k)
            ]
        )

    k = fit.k
    skew = np.array([params.get(f"skew[{j}]", params.get("skew", 0)) for j in range(k)])
    df = np.array([params.get(f"df[{j}]", params.get("df", fit.df[j])) for j in range(k)])
    if G is None:
        rest = [params[f"proportion[{j}]"] for j in range(1, k)]
        G, gate = np.ones((len(y), 1)), np.log([1 - sum(rest), *rest])[:, None]
    else:
        gate = table("gate", G.shape[1])
    return row_logliks(y, X, H, G, table("location", X.shape[1]), table("scale", H.shape[1]), gate, skew, df)


def differences(function, x, steps):
    """Five-point derivatives of ``function``, with the differenced axis last."""
    slopes = [
        (8 * (function(x + e) - function(x - e)) - function(x + 2 * e) + function(x - 2 * e)) / (12 * e.sum())
        for e in np.diag(np.broadcast_to(steps, x.shape))
    ]
    return np.moveaxis(np.array(slopes), 0, -1)


def simulate(n, k=2, *, df=4.0, skew=1.5, seed=0):
    """y, X, H and G. Components are 6 apart, with alternating slopes and skews; G's slope tilts the gate."""
    rng = np.random.default_rng(seed)
    X, H, G = (np.column_stack([np.ones(n), rng.uniform(-1, 1, n)]) for _ in range(3))
    component = (np.arange(k) * (G[:, 1:] - 0.4) + rng.gumbel(size=(n, k))).argmax(axis=1)
    sign = (-1.0) ** component
    z = rng.standard_t(df, n) if np.isfinite(df) else rng.standard_normal(n)
    z = np.where(rng.standard_normal(n) < -skew * sign * z, z, -z)
    return 6 * component + 2 * sign * X[:, 1] + np.exp(0.4 * sign * H[:, 1]) * z, X, H, G
