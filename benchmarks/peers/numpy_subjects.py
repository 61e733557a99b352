"""What a user would write, in pandas, to classify subjects under a fitted mixture of normal lines."""

import numpy as np
import pandas as pd
from scipy import special, stats


def lines(fit, data):
    return fit.location[:, 0] + np.outer(data["t"], fit.location[:, 1])


def log_joint(fit, data):
    logs = stats.norm.logpdf(data[["y"]], lines(fit, data), np.exp(fit.scale[:, 0] / 2))
    return pd.DataFrame(logs).groupby(data["id"]).sum() + np.log(fit.proportions)


def membership(fit, data):
    return special.softmax(log_joint(fit, data), axis=1)


def intercepts(fit, data):
    """The means and standard deviations of one class's random intercepts."""
    noise, spread = np.exp(fit.scale[0, 0]), fit.params["random:sd(Intercept)"] ** 2
    residuals = (data["y"] - lines(fit, data)[:, 0]).groupby(data["id"])
    variances = spread * noise / (noise + spread * residuals.size())
    return variances * residuals.sum() / noise, np.sqrt(variances)
