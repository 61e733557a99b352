"""The likelihood under random effects, from each group's whole covariance matrix, and data to try it on."""

import numpy as np
import pandas as pd
from scipy import special


def group_logliks(y, X, H, Z, G, codes, location, scale, gate, covariance):
    """Coefficients have one row a component. ``G`` has a row for each row of the data."""
    out = []
    for code in range(codes.max() + 1):
        own = codes == code
        densities = []
        for beta, gamma in zip(location, scale, strict=True):
            V, e = Z[own] @ covariance @ Z[own].T + np.diag(np.exp(H[own] @ gamma)), y[own] - X[own] @ beta
            densities.append(-(np.linalg.slogdet(2 * np.pi * V)[1] + e @ np.linalg.solve(V, e)) / 2)
        out.append(special.logsumexp(densities + special.log_softmax(gate @ G[own][0])))
    return np.array(out)


def growth(sizes, lines=((0, 0),), root=((1, 0), (0.2, 0.5)), sigmas=1.0, seed=0):
    """Groups of these sizes, each on one of the ``lines`` in t, with effects of covariance root root'."""
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    classes = rng.integers(len(lines), size=len(sizes))
    paths = (np.array(lines)[classes] + rng.normal(size=(len(sizes), 2)) @ np.transpose(root))[codes]
    t, x = rng.uniform(0, 4, len(codes)), rng.normal(size=len(codes))
    errors = np.broadcast_to(sigmas, len(lines))[classes][codes] * rng.normal(size=len(codes))
    return pd.DataFrame({"y": paths[:, 0] + paths[:, 1] * t + errors, "t": t, "x": x, "id": codes})
