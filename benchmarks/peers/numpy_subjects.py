"""What a user would write, in pandas, to classify subjects under a fitted mixture of normal lines."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def lines(fit, data):
    return fit.location[:, 0] + np.outer(data["t"], fit.location[:, 1])


def log_joint(fit, data):
    logs = stats.norm.logpdf(data[["y"]], lines(fit, data), np.exp(fit.scale[:, 0] / 2))
    return pd.DataFrame(logs).groupby(data["id"].to_numpy()).sum() + np.log(fit.proportions)


def membership(fit, data):
    return special.softmax(log_joint(fit, data), axis=1)


def intercepts(fit, data):
    """The means and standard deviations of one class's random intercepts."""
    noise, spread = np.exp(fit.scale[0, 0]), fit.params["random:sd(Intercept)"] ** 2
    residuals = (data["y"] - lines(fit, data)[:, 0]).groupby(data["id"])
    variances = spread * noise / (noise + spread * residuals.size())
    return variances * residuals.sum() / noise, np.sqrt(variances)


def forecast(fit, new, given):
    """The new rows' means, given their subjects' other rows."""
    if fit.k == 1:
        return lines(fit, new)[:, 0] + intercepts(fit, given)[0].to_numpy()[new["id"]]
    return (lines(fit, new) * membership(fit, given)[new["id"]]).sum(axis=1)


def _subject_sums(data):
    """Each subject's cross-products of 1, t and y."""
    columns = np.ones(len(data)), data["t"].to_numpy(), data["y"].to_numpy()
    return np.array([[np.bincount(data["id"], a * b) for a in columns] for b in columns])


def em(data, rng):
    """The log-likelihood of two classes, by EM on the subjects' sums from one start, with no errors."""
    sums, last = _subject_sums(data), -np.inf
    shares = rng.dirichlet([1, 1], sums.shape[-1]).T
    while True:
        joint = []
        for share in shares:
            cross = sums @ share
            b = np.append(-np.linalg.solve(cross[:2, :2], cross[:2, 2]), 1)
            variance, squares = b @ cross @ b / cross[0, 0], np.tensordot(np.outer(b, b), sums)
            joint.append(
                np.log(share.mean()) - (sums[0, 0] * np.log(2 * np.pi * variance) + squares / variance) / 2
            )
        total = np.logaddexp(*joint)
        if total.sum() - last < 1e-7:
            return total.sum()
        shares, last = np.exp(joint - total), total.sum()


def random_intercepts(data):
    """The greatest log-likelihood, by a search in the ratio of the variances, with no errors."""
    sums, n = _subject_sums(data), len(data)

    def loss(ratio):
        cross = sums.sum(axis=-1) - (sums[0] * ratio / (1 + ratio * sums[0, 0])) @ sums[0].T
        variance = 1 / np.linalg.inv(cross)[2, 2] / n
        return (n * np.log(2 * np.pi * np.e * variance) + np.log1p(ratio * sums[0, 0]).sum()) / 2

    return -optimize.minimize_scalar(loss, bounds=(0, 20), options={"xatol": 1e-8}).fun
