"""The skew-t-normal log-density and its derivatives in NumPy and SciPy, for scalar parameters."""

import numpy as np
from scipy import special

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def log_constant(df):
    """log 2 plus the log of the constant of Student's t."""
    return np.log(2) + special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - 0.5 * np.log(df * np.pi)


def logpdf(x, df, skew, loc, scale):
    z = (x - loc) / scale
    constant = log_constant(df) - np.log(scale)
    return constant - (df + 1) / 2 * np.log1p(z * z / df) + special.log_ndtr(skew * z)


def mills_ratio(u):
    """phi(u) / Phi(u), by one special function that is stable in both tails."""
    return np.sqrt(2 / np.pi) / special.erfcx(u * -np.sqrt(0.5))


def score(x, df, skew, loc, scale):
    """Rows of derivatives in (df, skew, loc, scale)."""
    z = (x - loc) / scale
    square = z * z
    mills = mills_ratio(skew * z)
    weight = (df + 1) / (df + square)
    slope = skew * mills - weight * z
    constant = special.digamma((df + 1) / 2) - special.digamma(df / 2) - 1 / df
    out = np.empty((4, z.size))
    out[0] = 0.5 * (constant - np.log1p(square / df) + weight * square / df)
    out[1] = z * mills
    out[2] = slope / -scale
    out[3] = (1 + z * slope) / -scale
    return out.T


def hessian(x, df, skew, loc, scale):
    """A 4 by 4 matrix of second derivatives for each value."""
    z = (x - loc) / scale
    square, u = z * z, skew * z
    mills = mills_ratio(u)
    bend = -mills * (u + mills)
    inverse = 1 / (df + square)
    inverse2 = inverse * inverse
    slope = skew * mills - (df + 1) * inverse * z
    z_z = skew**2 * bend - (df + 1) * (df - square) * inverse2
    z_df = z * (1 - square) * inverse2
    z_skew = mills + u * bend
    constant = (special.polygamma(1, (df + 1) / 2) - special.polygamma(1, df / 2)) / 4 + 0.5 / df
    out = np.empty((4, 4, z.size))
    out[0, 0] = constant - inverse + (df + 1) / 2 * inverse2
    out[0, 1] = out[1, 0] = 0
    out[0, 2] = out[2, 0] = z_df / -scale
    out[0, 3] = out[3, 0] = z * out[0, 2]
    out[1, 1] = square * bend
    out[1, 2] = out[2, 1] = z_skew / -scale
    out[1, 3] = out[3, 1] = z * out[1, 2]
    out[2, 2] = z_z / scale**2
    out[2, 3] = out[3, 2] = (slope + z * z_z) / scale**2
    out[3, 3] = (1 + 2 * z * slope + square * z_z) / scale**2
    return out.transpose(2, 0, 1)
